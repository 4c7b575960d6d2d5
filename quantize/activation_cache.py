"""A few samples' float values, kept so that the effect of one change on the outputs can be measured."""

import copy
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from tinykiln import ops
from tinykiln.graph import Array, Graph, Node, Output
from tinykiln.ops.stacked import stacks_of
from tinykiln.quantize.horizon import Horizon
from tinykiln.quantize.loops import downstream, inside
from tinykiln.quantize.threads import in_order, threads_for
from tinykiln.quantize.traces import (
    Change,
    Runner,
    Samples,
    Trace,
    Values,
    batch_size,
    over_steps,
    picks,
    same_picks,
    trace_size,
)
from tinykiln.quantize.values import meant, stored

_MOST_SAMPLES = 64
_MOST_BYTES = 192 << 20
_LEAST_BATCH = 4
_CLIP = 32
"""The samples in a row that are taken from a recording, so that errors can build up in the state."""
_EFFORT = 4e10
"""In MACs, for one sweep that changes each layer in turn."""
_LAYER_EFFORT, _STEP_EFFORT = 400_000, 20_000
"""Of a layer besides its arithmetic. A body's layers are small, so that many samples share a batch."""


def comparable(tensor: Output, values: Array) -> Array:
    """An output as its error is measured. Probabilities go by their roots, so that unlikely classes count."""
    while isinstance(tensor.node.op, ops.Reshape):
        tensor = tensor.node.inputs[0]
    real = np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0)
    return np.sqrt(np.abs(real) + 1 / 256) if isinstance(tensor.node.op, ops.Softmax) else real


def affordable(graph: Graph) -> int:
    def effort(node: Node) -> float:
        macs = node.op.macs(node) if isinstance(node.op, ops.Linear) else 0
        overhead = _LAYER_EFFORT if node.graph is graph else _STEP_EFFORT
        return overhead + macs + 40 * math.prod(node.output.shape)

    layers = sum(1 + sum(bool(each.inputs) for each in inside(node)) for node in graph.layers)
    sweep = max(1, layers * over_steps(graph, effort))
    return max(2, min(_MOST_SAMPLES, _MOST_BYTES // trace_size(graph), int(_EFFORT / sweep)))


def spread_over(
    samples: Samples, count: int, wanted: int, is_recording: bool
) -> tuple[Iterator[Sequence[Array]], int]:
    """About `wanted` of the samples, and how many of them in a row make a clip."""
    wanted = min(wanted, count)
    runs = min(count, _CLIP, max(wanted, _CLIP // 4)) if is_recording else 1
    starts = np.linspace(0, count - runs, max(1, wanted // runs)).astype(int).tolist()
    chosen = {start + run for start in starts for run in range(runs)}
    return itertools.compress(samples, (index in chosen for index in range(count))), runs


class ActivationCache:
    """The samples are spread evenly over the set, and their number does not grow with it.

    Those of a `sequence` are short clips, each played from a reset.
    """

    def __init__(self, graph: Graph, samples: Samples, count: int, sequence: bool = False) -> None:
        self.graph, self.runner, self._nodes = graph, Runner(graph), graph.nodes
        picked, runs = spread_over(samples, count, affordable(graph), sequence and bool(graph.updates))
        self._runs, self._units, self._threads = runs, dict[Output, Array](), threads_for(graph)
        self.traces = [
            self.runner.play(dict(zip(graph.inputs, batch, strict=True)), runs)
            for batch in stacks_of(picked, runs * max(_LEAST_BATCH, batch_size(graph)))
        ]
        self._powers = [
            sum(float(np.square(comparable(x, trace.values[x])).sum()) for trace in self.traces) + 1e-30
            for x in graph.outputs
        ]
        deep = runs == 1 and Horizon.suits(graph)
        self._horizon = Horizon(self.runner, self.traces[0], self._output_error) if deep else None

    def in_units(self, units: dict[Output, Array]) -> "ActivationCache":
        """The same samples, with the error in each element of these outputs divided by its unit."""
        twin, samples = copy.copy(self), sum(len(trace.occasions[self.graph]) for trace in self.traces)
        twin._units = units
        twin._powers = [
            samples * units[x].size if x in units else power
            for x, power in zip(self.graph.outputs, self._powers, strict=True)
        ]
        twin._horizon = self._horizon and Horizon(self.runner, self.traces[0], twin._output_error)
        return twin

    def replay(self, other: Runner, trace: Trace, *, only_outputs: bool = False) -> Trace:
        """Another model's trace of the same samples."""
        inputs = zip(self.graph.inputs, other.graph.inputs, strict=True)
        given = {theirs: stored(trace.values[ours], theirs.type) for ours, theirs in inputs}
        given |= same_picks(trace.values, self.graph, other.graph)
        return other.play(given, self._runs, only_outputs=only_outputs)

    def error_of(self, other: Graph) -> float:
        """The power of the error in another model's outputs, over the outputs' own."""
        runner = Runner(other)

        def outputs(trace: Trace) -> list[Array]:
            values = self.replay(runner, trace, only_outputs=True).values
            return [meant(values[x], x.type) for x in other.outputs]

        return self._error(in_order(outputs, self.traces, self._threads))

    def sensitivity(self, changes: Callable[[Trace], Mapping[Output, Change]]) -> float:
        """Likewise for the float model, when some tensors are changed each time that they are computed."""
        if self._horizon:
            return sum(self._horizon.sensitivity(trace, changes(trace)) for trace in self.traces)

        def outputs(batch: tuple[Trace, Mapping[Output, Change]]) -> list[Array]:
            trace, changed = batch
            stale = self._stale(changed)
            kept = {
                x: each for x, each in trace.values.items() if x.node.graph is self.graph and x not in stale
            }
            values = self.runner.play(kept, self._runs, changes=changed, only_outputs=True).values
            return [values[x] for x in self.graph.outputs]

        batches = ((trace, changes(trace)) for trace in self.traces)
        return self._error(in_order(outputs, batches, self._threads))

    def _stale(self, changed: Iterable[Output]) -> set[Output]:
        """The model's tensors that must be computed again."""
        nodes, stale = {x.node for x in changed}, set(self.graph.updates if self._runs > 1 else ())
        if any(node.graph is not self.graph for node in nodes):
            stale.update(
                x for loop in self._nodes if not nodes.isdisjoint(inside(loop)) for x in loop.outputs
            )
        return (stale | downstream(self._nodes, [*changed, *stale])) - set(picks(self.graph))

    def _error(self, outputs: Iterable[Sequence[Array]]) -> float:
        return sum(
            self._output_error(trace, dict(zip(self.graph.outputs, each, strict=True)))
            for trace, each in zip(self.traces, outputs, strict=True)
        )

    def _output_error(self, trace: Trace, values: Values) -> float:
        """One trace's part of the error. Outputs that are not among the values are exact."""

        def error(x: Output) -> Array:
            difference = comparable(x, values[x]) - comparable(x, trace.values[x])
            return np.asarray(difference / self._units.get(x, 1))

        errors = (
            float(np.square(error(x)).sum()) / power
            for x, power in zip(self.graph.outputs, self._powers, strict=True)
            if x in values
        )
        return sum(errors) / len(self._powers)
