"""Attention, products of computed matrices and softmax give the executor's bytes on every core."""

import math

import numpy as np
import pytest

from support import cores
from support import random_graphs as draw
from support.attention import SHARES, add_attention, add_bytes, steps
from support.options import build_options
from support.typed_layers import random_values
from tinykiln import ops
from tinykiln.graph import ElementType, Graph, Quantization, TensorType
from tinykiln.targets.compiler import simplified_for

pytestmark = pytest.mark.slow


def generator(cpu, seed):
    return np.random.default_rng([cores.CORES.index(cpu), seed])


def samples(graph, rng):
    """Noise, and the extremes."""
    ends = [[np.full(x.shape, end, np.int8) for x in graph.inputs] for end in (-128, 127)]
    return [[random_values(rng, x.type) for x in graph.inputs], *ends]


@pytest.mark.parametrize("seed", cores.seeds(1))
@pytest.mark.parametrize("cpu", cores.CORES)
def test_attention_is_one_exact_layer(cpu, seed):
    rng, graph = generator(cpu, seed), Graph()
    graph.outputs = [add_attention(graph, rng) for _ in range(2)]
    library = cores.build(graph, cpu)
    assert sum("attention" in layer.kernel for layer in library.layers) == 2
    cores.assert_exact(graph, library, samples(graph, rng))


@pytest.mark.parametrize("seed", cores.seeds(1))
@pytest.mark.parametrize("cpu", ["cortex-m4", "cortex-m55"])
def test_products_and_softmaxes(cpu, seed, monkeypatch):
    rng, graph = generator(cpu, seed), Graph()
    for _ in range(3):
        rows, columns = draw.between(rng, 1, 9), draw.pick(rng, [1, 2, 4, 7, 8, 18, 130])
        depth = draw.pick(rng, [1, 2, 5, 16, 31, 48, 70, 256, 300, 1100])
        a = add_bytes(graph, rng, draw.pick(rng, [1, 2]), 1, rows, depth)
        b = add_bytes(graph, rng, draw.pick(rng, [1, 3]), depth, columns)
        scale = draw.pick(rng, [depth**0.5 / 32] * 3 + [depth / 8, 1 / 3000, 3000])
        graph.outputs.append(graph.add(ops.BatchMatMul(), a, b, quantization=steps(rng, scale)))
        shape = (draw.between(rng, 1, 12), draw.between(rng, 4, draw.pick(rng, [20, 70, 500])))
        x = graph.add_input(TensorType(a.element_type, shape, steps(rng, draw.log_uniform(rng, 1e-3, 2))))
        graph.outputs.append(graph.add(ops.Softmax(), x, quantization=SHARES))
    cores.take_any_kernel(
        monkeypatch, rng, ["helium product" if cpu == "cortex-m55" else "smlad", "dsp", "helium soft"]
    )
    cores.assert_exact(graph, cores.build(graph, cpu), samples(graph, rng))


def test_the_scores_are_never_whole_and_their_macs_count():
    graph = Graph()
    graph.outputs = [add_attention(graph, np.random.default_rng(1), queries=400, keys=400, depth=8)]
    library = cores.build(graph, "portable")
    products = [node for node in graph.layers if isinstance(node.op, ops.BatchMatMul)]
    assert sum(layer.macs for layer in library.layers) == sum(node.op.macs(node) for node in products)
    assert library.arena < math.prod(products[0].output.shape) / 4


def test_an_npu_gets_the_separate_layers():
    graph = Graph()
    graph.outputs = [add_attention(graph, np.random.default_rng(1), keys=16, depth=8)]
    options = build_options("cortex-m55", {"npu": "ethos-u55-128"})
    kinds = [node.op.kind for node in simplified_for(graph, options).layers]
    assert (kinds.count("BATCH_MATMUL"), kinds.count("SOFTMAX")) == (2, 1)


@pytest.mark.parametrize("seed", cores.seeds(1))
@pytest.mark.parametrize("cpu", ["cortex-m4", "cortex-m55"])
def test_the_layers_around_it_with_any_scales_and_strides(cpu, seed):
    rng, graph = generator(cpu, seed), Graph()

    def operand(shape):
        order = rng.permutation(4) if rng.random() < 0.3 else np.arange(4)
        stored = TensorType(ElementType.INT8, tuple(shape[axis] for axis in order), any_steps())
        return graph.add(ops.Transpose(tuple(np.argsort(order).tolist())), graph.add_input(stored))

    def any_steps():
        return Quantization.per_tensor(draw.log_uniform(rng, 2e-3, 1), draw.between(rng, -128, 127))

    for op in (ops.Add(), ops.Sub(), ops.Mul(), ops.PRelu(), ops.SquaredDifference()):
        shape = (1, draw.between(rng, 1, 5), draw.between(rng, 1, 5), draw.between(rng, 1, 70))
        x, other = operand(shape), operand([draw.pick(rng, [1, size]) for size in shape])
        graph.outputs.append(graph.add(op, x, other, quantization=any_steps()))
    size = draw.between(rng, 1, 11), draw.between(rng, 1, 11)
    graph.outputs.append(graph.add(ops.ResizeBilinear(size, half_pixel_centers=rng.random() < 0.5), x))
    graph.outputs.append(graph.add(ops.Mean((3,)), x, quantization=any_steps()))
    graph.outputs.append(graph.add(ops.HardSwish(), x, quantization=x.quantization))
    cores.assert_exact(graph, cores.build(graph, cpu), samples(graph, rng))
