"""Applies a rule to each layer, and then joins the heads and outputs at one delay."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any, NoReturn

from tinykiln import ops
from tinykiln.errors import InputError, UnsupportedError
from tinykiln.graph import Graph, Node, Op, Output, StreamLength, Variable, verify
from tinykiln.ops.signal.base import SignalOp
from tinykiln.passes.engine import rewrite
from tinykiln.passes.pipeline import simplify
from tinykiln.passes.streaming import loops, movement, pointwise, signals, windows
from tinykiln.passes.streaming.edges import Edges
from tinykiln.passes.streaming.pulser import MisfitError, Pulsed, Pulser, refuse, resized
from tinykiln.passes.streaming.result import EdgeMode, Stream

MOST_PULSE = 1 << 16
RULES: dict[type[Op], Callable[[Pulser, Any, Node, pointwise.Operands], pointwise.Outcome]] = {
    ops.ArgMax: pointwise.arg_extreme,
    ops.ArgMin: pointwise.arg_extreme,
    ops.BatchMatMul: pointwise.matrix_product,
    ops.Concatenation: movement.concatenation,
    ops.Conv2D: windows.windowed,
    ops.CumSum: pointwise.running_sum,
    ops.DepthwiseConv2D: windows.windowed,
    ops.Elementwise: pointwise.elementwise,
    ops.FullyConnected: pointwise.dense,
    ops.Gather: pointwise.gather,
    ops.L2Normalization: pointwise.normalization,
    ops.LogSoftmax: pointwise.normalization,
    ops.Loop: loops.loop,
    ops.MirrorPad: movement.selection,
    ops.Pad: movement.pad,
    ops.Pool: windows.windowed,
    ops.Reduction: pointwise.reduction,
    ops.Reshape: movement.reshape,
    ops.ResizeBilinear: movement.resize,
    ops.ResizeNearest: movement.resize,
    ops.Slice: movement.slice_,
    ops.Softmax: pointwise.normalization,
    ops.Tile: movement.selection,
    ops.Transpose: movement.transpose,
    SignalOp: signals.signal,
}


def stream(
    graph: Graph, axis: int, pulse: int = 1, *, edges: EdgeMode = "window", remove_dead_channels: bool = True
) -> Stream:
    """A model that takes `pulse` frames along `axis` of the first input, and of others as long there.

    With "continuous" edges, heads take the stream's frames even where a window would have others.
    Raises UnsupportedError, with the layer and the rule, for a model or a pulse that cannot stream.
    """
    axis = _checked_axis(graph.inputs[0], axis)
    if not 1 <= pulse <= MOST_PULSE:
        raise InputError(f"--pulse cannot be {pulse}.", f"Give from 1 to {MOST_PULSE:,} frames.")
    windowed = simplify(graph, remove_dead_channels=remove_dead_channels)
    windowed.updates = {variable: variable for variable in windowed.updates}
    windowed.prune()
    loops.with_last_values_as_steps(windowed)
    rewrite(windowed, [(ops.Reshape, movement.stacked)])
    try:
        return _Streamer(windowed, axis, pulse).finish(edges)
    except MisfitError as error:
        least = _least_pulse(windowed, axis)
        raise UnsupportedError(
            f"{error.node.op.kind} {error.node.name!r} cannot stream with a pulse of {pulse}: {error.rule}.",
            f"Use a multiple of {least}: --pulse {least}, {2 * least}, {3 * least} and so on.",
        ) from None


def _checked_axis(first: Output, axis: int) -> int:
    long = [str(i) for i, size in enumerate(first.shape) if size > 1]
    if not -len(first.shape) <= axis < len(first.shape) or first.shape[axis] == 1:
        raise InputError(
            f"--stream {axis} is not an axis with several frames in {first.name!r}, which is {first.type}.",
            f"Choose among {', '.join(long) or 'none'}, counted from 0, or lengthen it with --input-shape.",
        )
    return axis % len(first.shape)


def _least_pulse(windowed: Graph, axis: int) -> int:
    pulse = 1
    while True:
        try:
            _Streamer(windowed, axis, pulse)
        except MisfitError as error:
            pulse *= error.factor
        else:
            return pulse


def _refuse_state(node: Node) -> NoReturn:
    refuse(
        node, "the model keeps state of its own", "It streams already: give --sequence in place of --stream."
    )


class _Streamer:
    """A tensor is fixed (no frame reaches it), streamed, or late: one result a call, from a window."""

    def __init__(self, windowed: Graph, axis: int, pulse: int) -> None:
        self._windowed, self._axis, self._pulse, self._pulser = windowed, axis, pulse, Pulser()
        self._fixed: dict[Output, Output] = {}
        self._streamed: dict[Output, Pulsed] = {}
        self._late: dict[Node, None] = {}
        self._heads: dict[Output, None] = {}
        self._from_state = set(windowed.updates)
        """Fixed, and computed from the model's own variables."""
        self._flattened = set[Output]()
        """Streamed, with time and the values of a frame merged in the last axis."""
        self._add_inputs()
        for node in windowed.nodes[len(windowed.inputs) :]:
            self._visit(node)

    def _add_inputs(self) -> None:
        axis, frames = self._axis, self._windowed.inputs[0].shape[self._axis]
        for old in self._windowed.inputs:
            streams = old.shape[axis : axis + 1] == (frames,)
            shape = resized(old.shape, axis, self._pulse) if streams else old.shape
            new = self._pulser.graph.add_input(replace(old.type, partial_shape=shape, layout=None))
            new.annotations.update(old.annotations)
            if streams:
                self._streamed[old] = Pulsed(new, axis, StreamLength(), 0, range(frames))
            else:
                self._fixed[old] = new

    def _visit(self, node: Node) -> None:
        if all(x in self._fixed for x in node.inputs):
            self._carry_over(node, self._fixed)
            self._from_state.update(() if self._from_state.isdisjoint(node.inputs) else node.outputs)
            return
        if not (isinstance(node.op, ops.Loop) or self._from_state.isdisjoint(node.inputs)):
            _refuse_state(node)
        running = [x for x in node.inputs if x in self._streamed and not self._is_late(x)]
        try:
            self._apply_rule(node, running)
        except UnsupportedError:
            if not self._flattened.issuperset(running):
                raise
            self._add_head(node)

    def _carry_over(self, node: Node, twins: dict[Output, Output]) -> None:
        """Add the layer as it is, on its inputs' twins, and note its outputs' twins."""
        new = self._pulser.like(node, node.op, *(twins[x] for x in node.inputs))
        twins.update(zip(node.outputs, new.node.outputs, strict=True))

    def _apply_rule(self, node: Node, running: list[Output]) -> None:
        if any(map(self._is_late, node.inputs)):
            if running:
                refuse(node, f"each frame of {running[0].name!r} would need a result of the whole window")
            self._late[node] = None
            return
        rule = next((rule for kind, rule in RULES.items() if isinstance(node.op, kind)), None)
        if rule is None:
            refuse(node, "tinykiln has no rule for streaming this operator")
        results = rule(
            self._pulser, node.op, node, [self._streamed.get(x) or self._fixed[x] for x in node.inputs]
        )
        if results is None:
            self._add_head(node)
            return
        for tensor, x in zip(node.outputs, results, strict=True):
            frames = tensor.shape[x.axis]
            clean = range(max(x.clean.start, 0), min(x.clean.stop, frames))
            self._streamed[tensor] = replace(x, clean=clean, causes=x.causes if len(clean) < frames else ())
            if frames == 1:
                self._heads[tensor] = None
            stays_flat = isinstance(node.op, ops.Elementwise) and self._flattened.issuperset(running)
            if x.axis == len(tensor.shape) - 1 and (stays_flat or self._merges_time(tensor)):
                self._flattened.add(tensor)

    def _merges_time(self, x: Output) -> bool:
        return isinstance(x.node.op, ops.Reshape) and self._rate(x) < self._rate(x.node.inputs[0])

    def _add_head(self, node: Node) -> None:
        """A window is kept in the frames that it came in, before any flatten."""
        for x in node.inputs:
            if x in self._streamed and self._merges_time(x):
                self._add_head(x.node)
            elif x in self._streamed:
                self._heads[x] = None
        self._late[node] = None

    def _is_late(self, x: Output) -> bool:
        if x in self._streamed:
            return self._length(x) == 1
        return x.node in self._late

    def _rate(self, x: Output) -> Fraction:
        return Fraction(self._pulse, self._streamed[x].pulse)

    def finish(self, edges: EdgeMode) -> Stream:
        pulser, windowed = self._pulser, self._windowed
        sequences = [x for x in windowed.outputs if x in self._streamed and not self._is_late(x)]
        heads = list(self._heads)
        if not heads and not sequences:
            raise InputError(f"No output depends on {windowed.inputs[0].name!r}.", "Leave out --stream.")
        recomputed = self._causes(heads) if edges == "window" else ()
        lag = self._lag(windowed.inputs[:1] if recomputed else heads, sequences)

        def start(x: Output) -> int:
            return self._streamed[x].delay - int(lag / self._rate(x))

        if recomputed:
            windows = Edges(pulser, self._streamed, self._fixed, start).windows(heads)
        else:
            windows = [pulser.frames(self._streamed[x], start(x), self._length(x)) for x in heads]
        frames = [pulser.frames(self._streamed[x], start(x), self._streamed[x].pulse) for x in sequences]

        built = self._fixed | dict(zip(heads, windows, strict=True))
        for node in self._late:
            self._carry_over(node, built)
        built |= zip(sequences, frames, strict=True)
        pulser.graph.outputs = [self._named_like(x, built[x]) for x in windowed.outputs]
        self._drop_idle_state()
        verify(pulser.graph)
        facts = {tensor: x.fact for tensor, x in self._streamed.items()}
        causes = self._causes(sequences if recomputed else [*heads, *sequences])
        return Stream(
            pulser.graph, windowed, self._axis, self._pulse, lag, facts, tuple(heads), causes, recomputed
        )

    def _length(self, x: Output) -> int:
        return x.shape[self._streamed[x].axis]

    def _causes(self, tensors: Sequence[Output]) -> tuple[Node, ...]:
        return tuple(dict.fromkeys(node for x in tensors for node in self._streamed[x].causes))

    def _lag(self, whole: Sequence[Output], sequences: Sequence[Output]) -> int:
        """The least at which a call has a window of each of `whole`, and a pulse of each sequence."""
        streamed = self._streamed
        waits = [(streamed[x].delay + self._length(x) - streamed[x].pulse) * self._rate(x) for x in whole]
        waits += (max(streamed[x].delay, 0) * self._rate(x) for x in sequences)
        # A head's window must start in step with every stride, even one that a resize has undone.
        step = math.lcm(*(self._rate(x).numerator for x in (streamed if whole else sequences)))
        return math.ceil(max(waits) / step) * step

    def _named_like(self, old: Output, new: Output) -> Output:
        if new.name != old.name or new in self._pulser.graph.inputs:
            new = self._pulser.graph.add(ops.Reshape(new.shape), new)
        new.annotations.update(old.annotations, name=old.annotations.get("output_name", old.name))
        return new

    def _drop_idle_state(self) -> None:
        """Rules can leave history that no output needs. A variable of the model's own must not be read."""
        graph = self._pulser.graph
        updates, graph.updates = graph.updates, {}
        while found := [
            n for n in graph.nodes if isinstance(n.op, Variable) and n.output not in graph.updates
        ]:
            for node in found:
                if node.output not in updates:
                    _refuse_state(node)
                graph.updates[node.output] = updates[node.output]
        graph.updates = {variable: new for variable, new in updates.items() if variable in graph.updates}
        graph.prune()
