"""Other spellings of a layer, with the same results, that Vela often compiles to faster commands."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from tinykiln import ops
from tinykiln.formats.tflite.windows import has_tflite_padding
from tinykiln.graph import Array, ElementType, Node, Op, Output, Quantization, Shape
from tinykiln.ops.elementwise import BYTES
from tinykiln.targets.ethos_u.tables import Tables

_LEAST_REREADS = 8
_MOST_CHANNELS = 64
"""With more, a convolution costs as much as the padding that it would replace."""
_LONGEST_STRIDE = 3
"""Of a U55 or a U65."""


@dataclass(frozen=True)
class Rewrite:
    fits: Callable[[Node], bool]
    add: Callable[[Node, Sequence[Output], Tables], Output]
    """Takes the layer's operands in the graph for Vela, and gives its result there."""


def _like(node: Node, op: Op, *operands: Output) -> Output:
    return operands[0].node.graph.add(op, *operands, quantization=node.output.quantization)


def _is_reread(x: Output, node: Node) -> bool:
    return x.is_constant and 1 < x.value.size <= math.prod(node.output.shape) // _LEAST_REREADS


def _staged(x: Output, node: Node) -> Output:
    """The NPU reads a broadcast operand again for each block, so it is first copied out of the flash."""
    return x.node.graph.add(ops.Maximum(), x, x, quantization=x.quantization) if _is_reread(x, node) else x


def _rereads_a_constant(node: Node) -> bool:
    is_binary = isinstance(node.op, ops.Add | ops.Sub | ops.Mul | ops.Maximum | ops.Minimum)
    return is_binary and any(_is_reread(x, node) for x in node.inputs)


def _with_staged_constants(node: Node, operands: Sequence[Output], tables: Tables) -> Output:
    return _like(node, node.op, *(_staged(x, node) for x in operands))


def _is_byte_prelu(node: Node) -> bool:
    if not (isinstance(node.op, ops.PRelu) and node.output.element_type in BYTES):
        return False
    x, slope = node.inputs
    return slope.is_constant and x.shape == node.output.shape and len(np.unique(slope.value)) > 1


def _prelu_sides(node: Node) -> tuple[Array, Array, Array]:
    """Each input less its zero point, with its result for a slope of 1 and for the steepest slope."""
    assert isinstance(node.op, ops.PRelu)
    (x, slope), (above, below) = node.inputs, node.op.requantizations(node)
    low, high = x.element_type.limits
    values = np.arange(low, high + 1) - x.type.zero_point
    return values, above.apply(values), below.apply(values * (int(slope.value.max()) - slope.type.zero_point))


def _is_wrong_as_prelu(node: Node) -> bool:
    """With no slope above 1, Vela takes the greater side. Near 1, rounding can make that the wrong one."""
    if not _is_byte_prelu(node):
        return False
    (values, level, steepest), slope = _prelu_sides(node), node.inputs[1]
    is_gentle = (int(slope.value.max()) - slope.type.zero_point) * slope.type.scale <= 1 + 1e-6
    crosses = bool(np.where(values < 0, steepest < level, steepest > level).any())
    return is_gentle and (crosses or node.output.element_type is ElementType.UINT8)


def _prelu_as_maximum(node: Node, operands: Sequence[Output], tables: Tables) -> Output:
    """The greater of the product and a table, which is least below zero. Vela's form ends in a slower ADD."""
    (x, slope), (values, level, steepest) = operands, _prelu_sides(node)
    rising = tables.add_bytes(x, np.where(values < 0, x.element_type.limits[0], level), node.output.type)
    if (steepest > level)[values >= 0].any():
        zero = np.array(x.type.zero_point, x.element_type.dtype)
        x = x.node.graph.add(
            ops.Minimum(), x, x.node.graph.add_constant(zero, x.quantization), quantization=x.quantization
        )
    return _like(node, ops.Maximum(), _like(node, ops.Mul(), x, _staged(slope, node)), rising)


def _merged_axes(node: Node) -> tuple[Shape, tuple[int, ...]]:
    """A transposition's input shape and order, with the axes that stay together as one."""
    assert isinstance(node.op, ops.Transpose)
    shape = node.inputs[0].shape
    axes = [axis for axis in range(len(shape)) if shape[axis] > 1]
    order = [axes.index(axis) for axis in node.op.permutation if axis in axes]
    firsts = [axis for before, axis in pairwise([-2, *order]) if axis != before + 1]
    starts = sorted(firsts)
    sizes = (math.prod(shape[axis] for axis in axes[a:b]) for a, b in pairwise([*starts, len(axes)]))
    return tuple(sizes), tuple(map(starts.index, firsts))


def _has_needless_axes(node: Node) -> bool:
    """As where attention splits its heads. Vela loops over all but the last three axes."""
    if not isinstance(node.op, ops.Transpose):
        return False
    shape = node.inputs[0].shape
    is_looped = len(shape) > 4 or math.prod(shape[:-3]) > 1 or math.prod(node.output.shape[:-3]) > 1
    return is_looped and 1 < len(_merged_axes(node)[0]) < len(shape)


def _with_fewest_axes(node: Node, operands: Sequence[Output], tables: Tables) -> Output:
    (shape, order), graph = _merged_axes(node), operands[0].node.graph
    moved = graph.add(ops.Transpose(order), graph.add(ops.Reshape(shape), *operands))
    return graph.add(ops.Reshape(node.output.shape), moved)


def _strides_far(node: Node) -> bool:
    """As a transformer's first layer does. Vela runs such a convolution one pixel at a time."""
    if not isinstance(op := node.op, ops.Conv2D) or node.output.element_type is ElementType.UINT8:
        return False
    x, weights, *_ = node.inputs
    is_plain = op.window.dilation == (1, 1) and (x.shape[0], x.shape[3]) == (1, weights.shape[3])
    return is_plain and weights.is_constant and max(op.window.stride) > _LONGEST_STRIDE


def _is_refused_for_its_stride(node: Node) -> bool:
    if not (isinstance(op := node.op, ops.Conv2D) and _strides_far(node)):
        return False
    return any(op.window.before + op.window.after) and has_tflite_padding(op.window, node)


def _strides_as_channels(node: Node, operands: Sequence[Output], tables: Tables) -> Output:
    """The pixels of each stride become one pixel's channels, and zeros fill the kernel to whole strides."""
    op, (x, weights, *bias) = node.op, operands
    assert isinstance(op, ops.Conv2D)
    graph, window, (height, width), depth = x.node.graph, op.window, op.window.stride, x.shape[3]
    size = -(-window.size[0] // height), -(-window.size[1] // width)
    rows, columns = (n + taps - 1 for n, taps in zip(node.output.shape[1:3], size, strict=True))
    shape, before = (1, rows * height, columns * width, depth), (0, *window.before, 0)
    kept = tuple(min(n, wanted - first) for n, wanted, first in zip(x.shape, shape, before, strict=True))
    if kept != x.shape:
        x = graph.add(ops.Slice(tuple(map(range, kept))), x)
    if kept != shape:
        padding = tuple((a, wanted - a - n) for n, wanted, a in zip(kept, shape, before, strict=True))
        x = graph.add(ops.Pad(padding, x.type.zero_point), x)
    x = graph.add(ops.Reshape((rows, height, columns, width * depth)), x)
    x = graph.add(ops.Transpose((0, 2, 1, 3)), x)
    x = graph.add(ops.Reshape((1, rows, columns, height * width * depth)), x)
    kernel = np.zeros((weights.shape[0], size[0] * height, size[1] * width, depth), np.int8)
    kernel[:, : window.size[0], : window.size[1]] = weights.value
    kernel = kernel.reshape(-1, size[0], height, size[1], width * depth).swapaxes(2, 3)
    packed = graph.add_constant(kernel.reshape(-1, *size, x.shape[3]), weights.quantization)
    return _like(node, replace(op, window=ops.Window(size)), x, packed, *bias)


def _pads_channels(node: Node) -> bool:
    """As in MediaPipe's residual blocks. Vela copies the new channels from a constant in the flash."""
    if not (isinstance(op := node.op, ops.Pad) and node.output.element_type is ElementType.INT8):
        return False
    return op.padding[:-1] == ((0, 0),) * 3 and node.output.shape[3] <= _MOST_CHANNELS


def _pad_as_convolution(node: Node, operands: Sequence[Output], tables: Tables) -> Output:
    op, (x,) = node.op, operands
    assert isinstance(op, ops.Pad)
    graph, channels = x.node.graph, node.output.shape[3]
    copies = np.eye(channels, x.shape[3], -op.padding[3][0], np.int8)
    weights = graph.add_constant(copies[:, None, None], Quantization.per_tensor(1, 0))
    bias = np.where(copies.any(axis=1), 0, op.value - x.type.zero_point).astype(np.int32)
    return _like(node, ops.Conv2D(ops.Window()), x, weights, graph.add_constant(bias))


CORRECTIONS = (
    Rewrite(_is_wrong_as_prelu, _prelu_as_maximum),
    Rewrite(_is_refused_for_its_stride, _strides_as_channels),
)
"""Without these, Vela refuses the layer or gets it wrong."""
REWRITES = (
    Rewrite(_is_byte_prelu, _prelu_as_maximum),
    Rewrite(_rereads_a_constant, _with_staged_constants),
    Rewrite(_has_needless_axes, _with_fewest_axes),
    Rewrite(_strides_far, _strides_as_channels),
    Rewrite(_pads_channels, _pad_as_convolution),
)
