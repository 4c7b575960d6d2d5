"""Random int8 attention, in the many ways that exporters spell it."""

import numpy as np

from support import random_graphs as draw
from tinykiln import ops
from tinykiln.graph import ElementType, Quantization, TensorType

SHARES = Quantization.per_tensor(1 / 256, -128)


def steps(rng, scale):
    return Quantization.per_tensor(scale * draw.log_uniform(rng, 0.7, 1.4), draw.between(rng, -40, 40))


def add_bytes(graph, rng, *shape):
    zero_point = draw.pick(rng, [-128, 0, 127, draw.between(rng, -20, 20), draw.between(rng, -20, 20)])
    return graph.add_input(TensorType(ElementType.INT8, shape, Quantization.per_tensor(1 / 64, zero_point)))


def _scaled(x, rng):
    graph = x.node.graph
    factor = graph.add_constant(np.int8(draw.between(rng, 60, 127)), Quantization.per_tensor(1 / 127))
    return graph.add(ops.Mul(), x, factor, quantization=steps(rng, x.type.scale))


def _masked(x, rng):
    graph, shape = x.node.graph, tuple(draw.pick(rng, [size, size, 1]) for size in x.shape)
    if rng.random() < 0.4:
        kept = graph.add_constant(rng.random(shape) < 0.7)
        return graph.add(ops.Select(), kept, x, graph.add_constant(np.int8(-128), x.quantization))
    values = rng.integers(-128, 128, shape, np.int8)
    mask = (
        add_bytes(graph, rng, *shape) if rng.random() < 0.5 else graph.add_constant(values, steps(rng, 0.02))
    )
    operands = (x, mask)[:: draw.pick(rng, [1, -1])]
    return graph.add(draw.pick(rng, [ops.Add(), ops.Sub()]), *operands, quantization=steps(rng, x.type.scale))


def add_attention(graph, rng, queries=None, keys=None, depth=None):
    """With inputs of its own, which have the heads side by side."""
    heads, batch = draw.between(rng, 1, 3), draw.pick(rng, [1, 1, 2])
    depth = depth or draw.pick(rng, [1, 3, 8, 12, 16, 17, 32, 50])
    width = draw.pick(rng, [depth, draw.between(rng, 1, 20)])
    queries = queries or depth + width + draw.between(rng, 0, 5)
    keys = keys or draw.pick(rng, [2, 3, 4, 7, 16, 33, 50, 65, 130, 290])

    def split(tokens, size, order):
        x = add_bytes(graph, rng, batch, tokens, heads, size)
        x = graph.add(ops.Transpose(order), x)
        return _scaled(x, rng) if rng.random() < 0.3 else x

    if rng.random() < 0.25:  # as Keras has it
        k, q = split(keys, depth, (0, 2, 1, 3)), split(queries, depth, (0, 2, 3, 1))
        x = graph.add(ops.BatchMatMul(), k, q, quantization=steps(rng, depth**0.5 / 32))
        x = graph.add(ops.Transpose((0, 1, 3, 2)), x)
    else:
        q, k = split(queries, depth, (0, 2, 1, 3)), split(keys, depth, (0, 2, 3, 1))
        x = graph.add(ops.BatchMatMul(), q, k, quantization=steps(rng, depth**0.5 / 32))
    for step in (_scaled, _masked):
        x = step(x, rng) if rng.random() < 0.4 else x
    x = graph.add(ops.Softmax(), x, quantization=SHARES)
    if rng.random() < 0.2:
        x = graph.add(ops.Quantize(), x, quantization=steps(rng, 1 / 200))
    x = graph.add(ops.BatchMatMul(), x, split(keys, width, (0, 2, 1, 3)), quantization=steps(rng, 1 / 50))
    return graph.add(ops.Transpose((0, 2, 1, 3)), x) if rng.random() < 0.7 else x
