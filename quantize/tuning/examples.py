"""The samples that weights are fitted on, and those that are held out to judge the result."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tinykiln import ops
from tinykiln.graph import Array, Graph, Node, Output
from tinykiln.graph.state import initial_value
from tinykiln.ops.stacked import stacks_of
from tinykiln.quantize.batches import repeated
from tinykiln.quantize.convert import QuantizedGraph
from tinykiln.quantize.traces import Runner, Samples, Values, batch_size, over_steps
from tinykiln.quantize.tuning.goals import model_goals
from tinykiln.quantize.values import meant, represented, stored

LEAST_TO_HOLD_OUT = 8
_HELD_OUT = 0.15
_MOST_SAMPLES = 2048
_MOST_BYTES = 256 << 20
"""Of the tensors that are live at once, over all the examples."""
_MOST_EFFORT = 6e10
"""Of one pass over the examples."""
_CLIP = 16


def effort(node: Node) -> float:
    """For one sample, in the time of a MAC."""
    macs = node.op.macs(node) if isinstance(node.op, ops.Linear) else 0
    weight = 20 if isinstance(node.op, ops.DepthwiseConv2D) else 1
    return 10_000 + weight * macs + 50 * math.prod(node.output.shape)


def _peak_bytes(graph: Graph) -> int:
    live, peak = set(graph.results), 1
    for node in reversed(graph.layers):
        live |= {x for x in node.inputs if not x.is_constant}
        peak = max(peak, sum(4 * math.prod(x.shape) for x in live))
        live -= set(node.outputs)
    return peak + sum(4 * math.prod(x.shape) for x in graph.inputs)


@dataclass(frozen=True)
class Examples:
    """An example is a sample or, from a recording, a clip with the float model's state before it."""

    graph: Graph
    runs: int
    """The samples in each."""
    inputs: list[Array]
    """By example and run."""
    state: Values
    fitted: int
    """So many come first, and the rest are held out."""

    @classmethod
    def draw(cls, graph: Graph, samples: Samples, count: int, sequence: bool, seed: int) -> "Examples":
        """At random, and no more than memory and time allow."""
        is_recording = sequence and bool(graph.updates)
        affordable = min(_MOST_BYTES // _peak_bytes(graph), int(_MOST_EFFORT / over_steps(graph, effort)))
        wanted = min(count, _MOST_SAMPLES, max(affordable, 2 * LEAST_TO_HOLD_OUT))
        runs = max(1, min(_CLIP, wanted // (2 * LEAST_TO_HOLD_OUT))) if is_recording else 1
        chosen = np.random.default_rng(seed).permutation(count // runs)[: wanted // runs].tolist()
        places = {number: place for place, number in enumerate(chosen)}
        inputs = [np.empty((len(chosen), runs, *x.shape), x.element_type.dtype) for x in graph.inputs]
        now = {x: initial_value(x)[None] for x in graph.updates}
        state = {x: repeated(value[0], len(chosen)).copy() for x, value in now.items()}
        runner = Runner(graph)
        for number, clip in enumerate(itertools.islice(stacks_of(samples, runs), max(chosen) + 1)):
            if number in places:
                for kept, value in zip([*inputs, *state.values()], [*clip, *now.values()], strict=True):
                    kept[places[number]] = value
            if is_recording:
                runner.play(dict(zip(graph.inputs, clip, strict=True)), runs, state=now, only_outputs=True)
        held_out = math.ceil(_HELD_OUT * len(chosen)) if len(chosen) >= LEAST_TO_HOLD_OUT else 0
        return cls(graph, runs, inputs, state, len(chosen) - held_out)

    def __len__(self) -> int:
        return len(self.inputs[0])

    def error_of(self, conversion: QuantizedGraph) -> float:
        """On those held out: the power of the error in the integer model's goals, over the goals' own."""
        goals, model = model_goals(self.graph), conversion.graph
        versions = {origin: x for x, origin in conversion.origins.items()}
        sums = np.zeros((len(goals), 2))
        for wanted, got in zip(
            self._held_out(self.graph, {}), self._held_out(model, conversion.origins), strict=True
        ):
            for goal, total in zip(goals, sums, strict=True):
                x = versions[goal.tensor]
                real, exact = (
                    each.astype(np.float64) for each in (meant(got[x], x.type), wanted[goal.tensor])
                )
                if goal.beta and x.quantization:  # scores are cut on purpose
                    exact = np.clip(exact, *represented(x.type))
                total += goal.compare(real, exact)[0], goal.power(exact)
        return float((sums[:, 0] / (sums[:, 1] + 1e-30)).sum() / max(1, len(goals)))

    def _held_out(self, model: Graph, origins: dict[Output, Output]) -> Iterator[Values]:
        runner, size = Runner(model), max(1, batch_size(self.graph) // self.runs)
        for start in range(self.fitted, len(self), size):
            part = slice(start, start + size)
            given = {
                x: stored(values[part].reshape(-1, *x.shape), x.type)
                for x, values in zip(model.inputs, self.inputs, strict=True)
            }
            state = {x: stored(self.state[origins.get(x, x)][part], x.type) for x in model.updates}
            yield runner.play(given, self.runs, state=state).values
