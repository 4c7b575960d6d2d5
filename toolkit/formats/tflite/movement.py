"""Reads and writes the operators that move data."""

import itertools
import math
from dataclasses import replace
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tinykiln import ops
from tinykiln.formats.refusals import Refused
from tinykiln.formats.tflite import computed_slices
from tinykiln.formats.tflite.computed_slices import entries_of, fixed
from tinykiln.formats.tflite.container import integers
from tinykiln.formats.tflite.layer import EMPTY, TfliteLayer
from tinykiln.graph import Array, ElementType, Node, Output, Shape, TensorType, require
from tinykiln.graph.verify import verify_quantization
from tinykiln.ops.fixed_point import round_half_away
from tinykiln.ops.rules import require_supported


def read_reshape(layer: TfliteLayer) -> Output:
    x = layer.input(0)
    if layer.has_input(1) and len(layer.input(1, may_be_empty=True).shape) == 1:
        sizes = layer.integers(1)
    else:
        sizes = integers(layer.options.newShape) or list(layer.declared.shape)
    if sizes.count(-1) == 1 and all(sizes):
        sizes[sizes.index(-1)] = math.prod(x.shape) // -math.prod(sizes)
    return layer.add(ops.Reshape(tuple(sizes)), x)


def read_transpose(layer: TfliteLayer) -> Output:
    x = layer.input(0)
    return layer.add(ops.Transpose(tuple(axis_of(x, axis) for axis in layer.integers(1))), x)


def axis_of(x: Output, axis: int) -> int:
    """Counted from the front."""
    require(-len(x.shape) <= axis < len(x.shape), f"{x.type} has no axis {axis}")
    return axis % len(x.shape)


def one_integer(layer: TfliteLayer, position: int) -> int:
    found = layer.integers(position)
    require(len(found) == 1, f"it needs one axis, not {len(found)}")
    return found[0]


def pairs(layer: TfliteLayer, position: int) -> tuple[tuple[int, int], ...]:
    """An amount before and after each axis."""
    amounts = layer.integers(position)
    require(len(amounts) % 2 == 0, f"{amounts} are not pairs")
    return tuple(zip(amounts[::2], amounts[1::2], strict=True))


def read_concatenation(layer: TfliteLayer) -> Output:
    layer.choice("fusedActivationFunction", {schema.ActivationFunctionType.NONE: None})
    operands = [layer.input(i, may_be_empty=True) for i in range(len(layer.operator.inputs))]
    if updated := computed_slices.updated_list(layer, operands):
        return updated
    parts = [x for x in operands if all(x.shape)]
    require_supported(parts, *EMPTY)
    parts = [_rescaled(layer, x) for x in parts]
    return layer.add(ops.Concatenation(axis_of(parts[0], layer.options.axis)), *parts)


def _rescaled(layer: TfliteLayer, x: Output) -> Output:
    """A legacy uint8 concatenation brings its inputs to the result's scale, in float32."""
    result = layer.declared
    legacy = x.element_type is result.element_type is ElementType.UINT8
    if not (legacy and x.quantization and result.quantization) or x.quantization == result.quantization:
        return x
    verify_quantization(result)
    ratio = np.float32(x.type.scale) * (1 / np.float32(result.scale))
    steps = round_half_away(np.arange(256, dtype=np.float32) * ratio - x.type.zero_point * ratio)
    table = np.clip(steps + result.zero_point, 0, 255).astype(np.uint8)
    return layer.graph.add(ops.Lookup(table), x, quantization=result.quantization, name=f"{x.name}/rescaled")


def _zero(result: TensorType) -> int:
    return int(result.quantization.zero_points[0]) if result.quantization else 0


def read_pad(layer: TfliteLayer) -> Output:
    x, value = layer.input(0), _zero(layer.declared)
    if layer.has_input(2):
        given = layer.constant(2)
        require(given.size == 1 and given.dtype == x.element_type.dtype, f"it needs one {x.element_type}")
        value = given.item()
    return layer.add(ops.Pad(pairs(layer, 1), value), x)


def pad_name(op: ops.Pad, node: Node) -> str:
    return "PAD" if op.value == _zero(node.output.type) else "PADV2"


def pad_operands(op: ops.Pad, node: Node) -> list[Output]:
    operands = indices(node, op.padding)
    if pad_name(op, node) == "PADV2":
        value: Array = np.array(op.value, node.output.element_type.dtype)
        operands.append(node.graph.add_constant(value, node.output.quantization, f"{node.name}/value"))
    return operands


def indices(node: Node, *values: Any) -> list[Output]:
    """Attributes as the constant operands that the file has for them."""
    return [
        node.graph.add_constant(np.array(value, np.int32), name=f"{node.name}/{number}")
        for number, value in enumerate(values, start=1)
    ]


def sliced(
    layer: TfliteLayer, x: Output, ranges: list[range], shape: Shape | None = None, at: int = 0
) -> Output:
    """Result `at` of the layer. An empty one is refused only if something comes to read it."""
    if shape is None:
        shape = tuple(map(len, ranges))
    if not all(ranges):
        reason, remedy = EMPTY
        empty = replace(x.type, partial_shape=shape)
        return layer.graph.add(Refused(f"{layer.operator.name}: {reason}", remedy, (empty,)), x)
    return layer.add(ops.Slice(tuple(ranges)), x, result=at, shape=shape)


def read_slice(layer: TfliteLayer) -> Output:
    if unsized := computed_slices.open_slice(layer):
        return unsized
    sizes = layer.integers(2)
    x, starts = computed_slices.with_fixed_starts(layer, layer.input(0), sizes)
    require(min(sizes, default=0) >= -1, f"it cannot take the sizes {sizes}")
    ranges = [
        range(start, whole if size == -1 else start + size)
        for start, size, whole in zip(starts, sizes, x.shape, strict=True)
    ]
    inside = all(0 <= kept.start <= kept.stop <= size for kept, size in zip(ranges, x.shape, strict=True))
    require(inside, f"a slice of {sizes} from {starts} does not lie inside {x.type}")
    return sliced(layer, x, ranges)


def _strided_index(layer: TfliteLayer) -> list[Any]:
    """The operands and masks as the numpy index that they stand for."""
    starts, stops, steps = (*(entries_of(layer, position) for position in (1, 2)), layer.integers(3))
    require(len(starts) == len(stops) == len(steps), "its starts, ends and strides differ in number")
    options = layer.options
    index: list[Any] = []
    for position, (start, stop, step) in enumerate(zip(starts, stops, steps, strict=True)):
        bit = 1 << position
        if options.ellipsisMask & bit:
            index.append(...)
        elif options.newAxisMask & bit:
            index.append(None)
        elif options.shrinkAxisMask & bit:
            require(step > 0, "an axis that is dropped needs a stride above 0")
            index.append(0 if options.beginMask & bit else start)
        else:
            require(step, "a stride cannot be 0")
            end = None if options.endMask & bit else fixed(stop) + (fixed(start) if options.offset else 0)
            index.append(slice(None if options.beginMask & bit else fixed(start), end, step))
    return index


def read_strided_slice(layer: TfliteLayer) -> Output:
    x, index = layer.input(0), _strided_index(layer)
    index += [] if ... in index else [...]
    spare = len(x.shape) - sum(entry not in (None, ...) for entry in index)
    require(spare >= 0 and index.count(...) == 1, f"its index does not fit {x.type}")
    index[index.index(...) : index.index(...) + 1] = [slice(None)] * spare
    ranges: list[range] = []
    shape = []
    for entry in index:
        if entry is None:
            shape.append(1)
            continue
        whole = range(x.shape[len(ranges)])
        if isinstance(entry, slice):
            ranges.append(whole[entry])
            shape.append(len(ranges[-1]))
        elif isinstance(entry, Output):
            x = computed_slices.gathered(layer, x, len(ranges), entry, 1)
            ranges.append(range(1))
        else:
            require(-len(whole) <= entry < len(whole), f"{entry} is outside an axis of size {len(whole)}")
            ranges.append(range(whole[entry], whole[entry] + 1))
    return sliced(layer, x, ranges, tuple(shape))


def slice_name(op: ops.Slice, node: Node) -> str:
    return "SLICE" if all(kept.step == 1 for kept in op.ranges) else "STRIDED_SLICE"


def slice_operands(op: ops.Slice, node: Node) -> list[Output]:
    return indices(node, [kept.start for kept in op.ranges], node.output.shape)


def strided_slice_operands(op: ops.Slice, node: Node) -> list[Output]:
    return indices(node, *zip(*((r.start, max(r.stop, 0), r.step) for r in op.ranges), strict=True))


def strided_slice_options(op: ops.Slice, node: Node) -> dict[str, Any]:
    return {"endMask": sum(1 << axis for axis, kept in enumerate(op.ranges) if kept.stop < 0)}


def _pieces(layer: TfliteLayer, x: Output, axis: int, sizes: list[int]) -> list[Output]:
    fits = min(sizes, default=-1) >= 0 and sum(sizes) == x.shape[axis]
    require(fits, f"an axis of size {x.shape[axis]} cannot be split into {sizes}")
    require(len(sizes) == len(layer.operator.outputs), "it has the wrong number of results")
    ranges, pieces = [range(size) for size in x.shape], []
    for number, ends in enumerate(itertools.pairwise([0, *itertools.accumulate(sizes)])):
        ranges[axis] = range(*ends)
        pieces.append(sliced(layer, x, ranges, at=number))
    return pieces


def read_split(layer: TfliteLayer) -> list[Output]:
    x, count = layer.input(1), len(layer.operator.outputs)
    axis = axis_of(x, one_integer(layer, 0))
    return _pieces(layer, x, axis, [x.shape[axis] // count for _ in range(count)])


def read_split_v(layer: TfliteLayer) -> list[Output]:
    x, sizes = layer.input(0), layer.integers(1)
    axis = axis_of(x, one_integer(layer, 2))
    if sizes.count(-1) == 1:
        sizes[sizes.index(-1)] = x.shape[axis] - sum(sizes) - 1
    return _pieces(layer, x, axis, sizes)


def read_densify(layer: TfliteLayer) -> Output:
    """Its constant was made dense as it was read."""
    return layer.graph.add_constant(
        layer.constant(0), layer.declared.quantization or layer.input(0).quantization
    )
