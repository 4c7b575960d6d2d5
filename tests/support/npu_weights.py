"""Seeded layers that are wide and odd enough for a U85 to use each of its weight formats and orders."""

import math

import numpy as np

from support.random_graphs import between, pick
from tinykiln import ops
from tinykiln.graph import ElementType, Graph, Quantization, TensorType


def _weights(rng, shape, levels, is_sparse):
    values = rng.choice(np.arange(-127, 128), levels - 1, replace=False)
    weights = rng.choice([0, *values], shape).astype(np.int8)
    if is_sparse:
        groups = weights.reshape(-1, 4)
        groups[rng.random(groups.shape).argsort() < 2] = 0
    return weights


def wide_layer(rng, *, levels=None, is_sparse=None, stride=None, is_depthwise=False):
    """`levels` is how many values the weights take. With `is_sparse`, two in each four are zero."""
    type = ElementType(pick(rng, ["int8", "int8", "int16", "uint8"]))
    size = pick(rng, [(1, 1), (1, 1), (3, 3), (between(rng, 1, 11), between(rng, 1, 11))])
    stride = stride or pick(rng, [(1, 1), (1, 1), (2, 2), (between(rng, 1, 5), between(rng, 1, 5))])
    dilation = pick(rng, [(1, 1), (1, 1), (2, 1), (2, 2)]) if stride == (1, 1) else (1, 1)
    is_sparse = not is_depthwise and (rng.random() < 0.4 if is_sparse is None else is_sparse)
    most = 300 if math.prod(size) < 10 else 60
    inputs, outputs = (
        pick(rng, [64, 128, between(rng, 1, most)]) if most > 60 else between(rng, 1, most) for _ in "io"
    )
    inputs += -inputs % 4 * is_sparse
    extent = (
        n * skip + step * pick(rng, [0, 1, 3, 9])
        for n, skip, step in zip(size, dilation, stride, strict=True)
    )
    shape, window = (1, *extent, inputs), ops.Window(size, stride, dilation)
    window = pick(rng, [window, window.padded_same(shape)])
    op = ops.DepthwiseConv2D(window) if is_depthwise else ops.Conv2D(window)
    stored = (1, *size, inputs) if is_depthwise else (outputs, *size, inputs)
    weights = _weights(rng, stored, levels or pick(rng, [4, 16, 255]), is_sparse)
    scales = Quantization.per_tensor(0.01)
    spread = 0.01 * (1 + weights.std()) * math.sqrt(weights.size / stored[op.channel_axis])
    if type is ElementType.UINT8:
        zero_point = pick(rng, [128, between(rng, 100, 150)])
        weights = (weights.astype(int) + zero_point).clip(0, 255).astype(np.uint8)
        scales = Quantization.per_tensor(0.01, zero_point)
    bias = rng.integers(-999, 999, stored[op.channel_axis], np.int64 if type.size == 2 else np.int32)
    graph, centre = Graph(), (type.limits[0] + 131) * (type.size == 1)
    x = graph.add_input(TensorType(type, shape, Quantization.per_tensor(0.1, centre)))
    constants = graph.add_constant(weights, scales), graph.add_constant(bias)
    result = Quantization.per_tensor(0.15 * spread, centre)
    graph.outputs = [graph.add(op, x, *constants, quantization=result, name="layer")]
    return graph
