"""Reads and writes pools, reductions, normalisations, products, gathers and resizes."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tinykiln import ops
from tinykiln.formats.resource_limits import check_size
from tinykiln.formats.tflite import linear, shapes
from tinykiln.formats.tflite.codec import Codec
from tinykiln.formats.tflite.container import OMITTED
from tinykiln.formats.tflite.layer import TfliteLayer
from tinykiln.formats.tflite.movement import axis_of, indices, one_integer, pairs
from tinykiln.formats.tflite.windows import (
    Options,
    activation_options,
    read_activation,
    read_window,
    window_options,
)
from tinykiln.graph import ElementType, Node, Output, require
from tinykiln.ops.blocks import Blocks
from tinykiln.ops.reduction import ArgExtreme


def _pool(kind: type[ops.Pool], version: int = 2) -> Codec:
    def read(layer: TfliteLayer) -> Output:
        window = read_window(layer, (layer.options.filterHeight, layer.options.filterWidth))
        return layer.add(kind(window, activation=read_activation(layer)), layer.input(0))

    def options(op: ops.Pool, node: Node) -> Options:
        return {
            "filterHeight": op.window.size[0],
            "filterWidth": op.window.size[1],
            **window_options(op, node),
        }

    return Codec("Pool2DOptions", read, options, version=version)


def _reduction(kind: type[ops.Reduction], version: int = 2) -> Codec:
    def read(layer: TfliteLayer) -> Output:
        x = layer.input(0)
        axes = sorted({axis_of(x, axis) for axis in layer.integers(1)})
        others = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
        return layer.add(kind(tuple(axes)), x, shape=None if layer.options.keepDims else others)

    return Codec(
        "ReducerOptions",
        read,
        lambda op, node: {"keepDims": True},
        lambda op, node: indices(node, op.axes),
        version,
    )


def _arg_extreme(kind: type[ArgExtreme]) -> Codec:
    def read(layer: TfliteLayer) -> Output:
        result = layer.add(kind(axis_of(layer.input(0), one_integer(layer, 1))), layer.input(0))
        other = (
            schema.TensorType.INT64 if result.element_type is ElementType.INT32 else schema.TensorType.INT32
        )
        require(layer.options.outputType != other, f"its result is {result.element_type}, unlike its options")
        return result

    return Codec(
        f"{kind.__name__}Options",
        read,
        lambda op, node: {"outputType": getattr(schema.TensorType, node.output.element_type.name)},
        lambda op, node: indices(node, op.axis),
    )


def _read_cumsum(layer: TfliteLayer) -> Output:
    x, options = layer.input(0), layer.options
    return layer.add(ops.CumSum(axis_of(x, one_integer(layer, 1)), options.exclusive, options.reverse), x)


def _read_l2_normalization(layer: TfliteLayer) -> Output:
    layer.choice("fusedActivationFunction", {schema.ActivationFunctionType.NONE: None})
    return layer.add(ops.L2Normalization(), layer.input(0))


def _read_batch_matmul(layer: TfliteLayer) -> Output:
    a, b = layer.input(0), layer.input(1)
    if a.element_type is ElementType.FLOAT32 and b.is_constant and b.quantization:
        b = layer.step(ops.Dequantize(), b)
        b.annotations[linear.HYBRID] = True
    operands = []
    for x, turned in ((a, layer.options.adjX), (b, layer.options.adjY)):
        rank = len(x.shape)
        operands.append(layer.step(ops.Transpose((*range(rank - 2), rank - 1, rank - 2)), x) if turned else x)
    return layer.add(ops.BatchMatMul(), *operands)


def _read_transpose_conv(layer: TfliteLayer) -> Output:
    shape, given = tuple(layer.integers(0)), [*layer.operator.inputs, *[OMITTED] * 3]
    require(len(shape) == 4 and min(shape) >= 1, f"the result cannot have the shape {list(shape)}")
    check_size(shape)
    usual = replace(layer, operator=replace(layer.operator, inputs=[given[2], given[1], given[3]]))
    x, weights, bias = linear.read_operands(usual, ops.TransposeConv)
    window = ops.Window((weights.shape[1], weights.shape[2]), (layer.options.strideH, layer.options.strideW))
    check_size((*x.shape[1:3], *window.stride))
    paddings = {schema.Padding.VALID: window, schema.Padding.SAME: window.padded_same(shape)}
    op = ops.TransposeConv(
        layer.choice("padding", paddings), (shape[1], shape[2]), activation=read_activation(layer)
    )
    return layer.add(op, x, weights, bias)


def crops_like_tflite(op: ops.TransposeConv, node: Node) -> bool:
    return op.window.before in ((0, 0), op.window.padded_same(node.output.shape).before)


def _transpose_conv_options(op: ops.TransposeConv, node: Node) -> Options:
    (down, across), padding = (
        op.window.stride,
        schema.Padding.SAME if any(op.window.before) else schema.Padding.VALID,
    )
    return {"padding": padding, "strideH": down, "strideW": across, **activation_options(op, node)}


def _read_gather(layer: TfliteLayer) -> Output:
    x, places, shared = layer.input(0), layer.input(1), layer.options.batchDims
    shared += len(places.shape) * (shared < 0)
    return layer.add(ops.Gather(axis_of(x, layer.options.axis), shared), x, places)


def _read_embedding_lookup(layer: TfliteLayer) -> Output:
    places, table = layer.input(0), layer.input(1)
    if table.quantization and layer.declared.element_type is ElementType.FLOAT32:
        if table.quantization.axis is None:
            return layer.add(ops.Dequantize(), layer.step(ops.Gather(), table, places))
        if table.is_constant and table.quantization.axis == 0 and not any(table.quantization.zero_points):
            return _scaled_rows(layer, table, places)
        table = layer.step(ops.Dequantize(), table)
    return layer.add(ops.Gather(), table, places)


def _scaled_rows(layer: TfliteLayer, table: Output, places: Output) -> Output:
    """A table with a scale for each row stays int8, and the scales are looked up too."""
    assert table.quantization
    scales = np.reshape(np.array(table.quantization.scales, np.float32), (-1, *[1] * (len(table.shape) - 1)))
    rows, steps = (
        layer.step(ops.Gather(), layer.graph.add_constant(x), places) for x in (table.value, scales)
    )
    return layer.add(ops.Mul(), layer.step(ops.Cast(ElementType.FLOAT32), rows), steps)


def _read_reverse(layer: TfliteLayer) -> Output:
    x = layer.input(0)
    axes = {axis_of(x, axis) for axis in layer.integers(1)}
    ranges = (range(size)[:: -1 if axis in axes else 1] for axis, size in enumerate(x.shape))
    return layer.add(ops.Slice(tuple(ranges)), x)


def _read_mirror_pad(layer: TfliteLayer) -> Output:
    symmetric = layer.choice(
        "mode", {schema.MirrorPadMode.REFLECT: False, schema.MirrorPadMode.SYMMETRIC: True}
    )
    return layer.add(ops.MirrorPad(pairs(layer, 1), symmetric), layer.input(0))


def _resize(kind: type[ops.ResizeBilinear | ops.ResizeNearest], table: str) -> Codec:
    def read(layer: TfliteLayer) -> Output:
        size, options = layer.integers(1), layer.options
        require(len(size) == 2, f"it needs rows and columns, not {size}")
        return layer.add(
            kind((size[0], size[1]), options.alignCorners, options.halfPixelCenters), layer.input(0)
        )

    def options(op: Any, node: Node) -> Options:
        return {"alignCorners": op.align_corners, "halfPixelCenters": op.half_pixel_centers}

    return Codec(table, read, options, lambda op, node: indices(node, op.size), version=3)


def _blocks(kind: type[Blocks]) -> Codec:
    return Codec(
        f"{kind.__name__}NDOptions",
        lambda layer: layer.add(kind(tuple(layer.integers(1)), pairs(layer, 2)), layer.input(0)),
        operands=lambda op, node: indices(node, op.block, op.margins),
    )


def _tile_name(op: ops.Tile, node: Node) -> str:
    broadcasts = all(1 in pair for pair in zip(node.inputs[0].shape, op.multiples, strict=True))
    return "BROADCAST_TO" if broadcasts else "TILE"


def _read_plainly(kind: type[ops.Indexing | ops.LogSoftmax], count: int, layer: TfliteLayer) -> Output:
    return layer.add(kind(), *map(layer.input, range(count)))


CODECS = {
    "ARG_MAX": _arg_extreme(ops.ArgMax),
    "ARG_MIN": _arg_extreme(ops.ArgMin),
    "AVERAGE_POOL_2D": _pool(ops.AveragePool),
    "BATCH_MATMUL": Codec("BatchMatMulOptions", _read_batch_matmul),
    "BATCH_TO_SPACE_ND": _blocks(ops.BatchToSpace),
    "BROADCAST_ARGS": Codec("", shapes.read_broadcast_args),
    "BROADCAST_TO": Codec(
        "BroadcastToOptions",
        shapes.read_broadcast_to,
        operands=lambda op, node: indices(node, node.output.shape),
        version=3,
    ),
    "CUMSUM": Codec(
        "CumsumOptions",
        _read_cumsum,
        lambda op, node: {"exclusive": op.exclusive, "reverse": op.reverse},
        lambda op, node: indices(node, op.axis),
        version=1,
    ),
    "DEPTH_TO_SPACE": Codec("DepthToSpaceOptions", shapes.read_depth_to_space),
    "DYNAMIC_UPDATE_SLICE": Codec(
        "DynamicUpdateSliceOptions", partial(_read_plainly, ops.DynamicUpdateSlice, 3), version=1
    ),
    "EMBEDDING_LOOKUP": Codec("", _read_embedding_lookup),
    "EXPAND_DIMS": Codec("ExpandDimsOptions", shapes.read_expand_dims),
    "FILL": Codec("FillOptions", shapes.read_fill),
    "GATHER": Codec(
        "GatherOptions", _read_gather, lambda op, node: {"axis": op.axis, "batchDims": op.batch_dims}
    ),
    "GATHER_ND": Codec("GatherNdOptions", partial(_read_plainly, ops.GatherNd, 2), version=1),
    "L2_NORMALIZATION": Codec("L2NormOptions", _read_l2_normalization),
    "L2_POOL_2D": _pool(ops.L2Pool, version=1),
    "LOG_SOFTMAX": Codec("LogSoftmaxOptions", partial(_read_plainly, ops.LogSoftmax, 1)),
    "MAX_POOL_2D": _pool(ops.MaxPool),
    "MEAN": _reduction(ops.Mean),
    "MIRROR_PAD": Codec(
        "MirrorPadOptions",
        _read_mirror_pad,
        lambda op, node: {"mode": int(op.symmetric)},
        lambda op, node: indices(node, op.padding),
    ),
    "PACK": Codec("PackOptions", shapes.read_pack),
    "RANGE": Codec("RangeOptions", shapes.read_range),
    "RANK": Codec("RankOptions", shapes.read_rank),
    "REDUCE_ALL": _reduction(ops.ReduceAll, version=1),
    "REDUCE_ANY": _reduction(ops.ReduceAny, version=1),
    "REDUCE_MAX": _reduction(ops.ReduceMax),
    "REDUCE_MIN": _reduction(ops.ReduceMin),
    "REDUCE_PROD": _reduction(ops.ReduceProd, version=1),
    "RESIZE_BILINEAR": _resize(ops.ResizeBilinear, "ResizeBilinearOptions"),
    "RESIZE_NEAREST_NEIGHBOR": _resize(ops.ResizeNearest, "ResizeNearestNeighborOptions"),
    "REVERSE_V2": Codec("ReverseV2Options", _read_reverse),
    "SHAPE": Codec("ShapeOptions", shapes.read_shape),
    "SOFTMAX": Codec(
        "SoftmaxOptions",
        lambda layer: layer.add(ops.Softmax(layer.options.beta), layer.input(0)),
        lambda op, node: {"beta": op.beta},
    ),
    "SPACE_TO_BATCH_ND": _blocks(ops.SpaceToBatch),
    "SPACE_TO_DEPTH": Codec("SpaceToDepthOptions", shapes.read_space_to_depth),
    "SQUEEZE": Codec("SqueezeOptions", shapes.read_squeeze),
    "SUM": _reduction(ops.Sum),
    "TILE": Codec(
        "TileOptions",
        lambda layer: layer.add(ops.Tile(tuple(layer.integers(1))), layer.input(0)),
        operands=lambda op, node: indices(node, op.multiples),
        written_as=_tile_name,
        version=1,
    ),
    "TRANSPOSE_CONV": Codec(
        "TransposeConvOptions",
        _read_transpose_conv,
        _transpose_conv_options,
        lambda op, node: indices(node, node.output.shape),
        version=3,
        input_order=(3, 1, 0, 2),
    ),
    "UNPACK": Codec("UnpackOptions", shapes.read_unpack),
}
