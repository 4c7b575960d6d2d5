"""The rule for convolutions and pools: pad the stream, and keep the frames that a pulse's windows span."""

from dataclasses import replace

import numpy as np

from tinykiln import ops
from tinykiln.graph import Node, Output
from tinykiln.passes.streaming.movement import padded, under_windows
from tinykiln.passes.streaming.pointwise import Operands, Outcome, each_frame, only_stream
from tinykiln.passes.streaming.pulser import Pulsed, Pulser, refuse, resized, sliced

Windowed = ops.Conv2D | ops.DepthwiseConv2D | ops.Pool
_SWAP = ops.Transpose((0, 2, 1, 3))


def windowed(pulser: Pulser, op: Windowed, node: Node, operands: Operands) -> Outcome:
    x, constants = only_stream(node, operands), [each for each in operands if isinstance(each, Output)]
    if x.axis == 0 or (x.axis == 3 and isinstance(op, ops.Pool)):
        return each_frame(pulser, op, node, operands)
    if x.axis == 3:
        refuse(node, "the streamed axis is its channel axis", "Give --stream the axis of time.")
    if node.output.shape[x.axis] == 1:
        return None
    if x.axis == 1:
        return [_along_rows(pulser, op, node, x, constants)]
    # Kernels read a ring by rows, so time is turned to run down them.
    graph, window = pulser.graph, op.window
    turned = ops.Window(
        *(pair[::-1] for pair in (window.size, window.stride, window.dilation, window.before, window.after))
    )
    if constants:
        constants[0] = graph.add_constant(constants[0].value.swapaxes(1, 2).copy(), constants[0].quantization)
    result = _along_rows(
        pulser, replace(op, window=turned), node, x.holding(graph.add(_SWAP, x.tensor), 1), constants
    )
    return [result.holding(graph.add(_SWAP, result.tensor), 2)]


def _along_rows(pulser: Pulser, op: Windowed, node: Node, x: Pulsed, constants: list[Output]) -> Pulsed:
    window = op.window
    x = padded(pulser, x, node, window.before[0], window.after[0], _padding_value(op, x.tensor))
    spanned = under_windows(pulser, x, node, window.extent(0), window.stride[0])
    result = spanned.holding(pulser.like(node, _unpadded(op, window.size[0]), spanned.tensor, *constants))
    if window.before[0] and isinstance(op, ops.AveragePool | ops.L2Pool):
        return _with_short_averages(pulser, op, node, spanned.tensor, result)
    return result


def _padding_value(op: Windowed, x: Output) -> float:
    if not isinstance(op, ops.MaxPool):
        return x.type.zero
    return -np.inf if x.element_type.dtype.kind == "f" else x.element_type.limits[0]


def _unpadded(op: Windowed, rows: int) -> Windowed:
    size, before, after = op.window.size, op.window.before, op.window.after
    return replace(
        op, window=replace(op.window, size=(rows, size[1]), before=(0, before[1]), after=(0, after[1]))
    )


def _with_short_averages(pulser: Pulser, op: Windowed, node: Node, spanned: Output, result: Pulsed) -> Pulsed:
    """An average leaves padding out of its count, so each of a stream's first results has its own pool."""
    graph, (size, _), (stride, _), (before, _) = (
        pulser.graph,
        op.window.size,
        op.window.stride,
        op.window.before,
    )
    count, chosen = -(-before // stride), result.tensor
    numbers = graph.add(ops.Reshape(resized((1,) * 4, 1, result.pulse)), pulser.frame_numbers(result, count))
    for frame in range(count):
        top, missing = (frame + result.delay) % result.pulse * stride, before - frame * stride
        short = pulser.like(
            node, _unpadded(op, size - missing), sliced(spanned, 1, range(top + missing, top + size))
        )
        is_it = graph.add(ops.Equal(), numbers, graph.add_constant(np.array(frame, np.int32)))
        chosen = pulser.like(node, ops.Select(), is_it, short, chosen)
    return result.holding(chosen)
