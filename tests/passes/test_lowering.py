import numpy as np
import pytest

from support import oracle
from support import random_graphs as draw
from support.simplified import kinds, simplified
from tinykiln import ops
from tinykiln.graph import ElementType, Graph, Quantization, TensorType


@pytest.mark.sampled
@pytest.mark.parametrize("seed", range(40))
def test_any_transposed_convolution_becomes_convolutions_and_can_be_written(seed):
    rng, graph = np.random.default_rng(seed), Graph()
    size, stride, (rows, columns) = (tuple(rng.integers(1, 5, 2).tolist()) for _ in range(3))
    x = draw.add_input(graph, (1 + seed % 2, rows, columns, 2), rng, Quantization.per_tensor(1, 5))
    window = ops.Window(size, stride, before=tuple(rng.integers(0, 4, 2).tolist()))
    weights = graph.add_constant(draw.random_int8(rng, (3, *size, 2)), Quantization.per_axis([1, 2, 3], 0))
    bias = graph.add_constant(rng.integers(-9000, 9000, 3).astype(np.int32))
    op = ops.TransposeConv(window, tuple(rng.integers(1, 14, 2).tolist()))
    graph.outputs = [graph.add(op, x, weights, bias, quantization=Quantization.per_tensor(500, -3))]
    assert set(kinds(simplified(graph))) <= {"CONV_2D", "CONCATENATION", "RESHAPE", "SLICE"}
    sample = draw.random_inputs(graph, rng)
    np.testing.assert_array_equal(oracle.run(graph, sample), ops.execute(graph, sample))


@pytest.mark.parametrize(("zero_point", "kind"), [(0, "FULLY_CONNECTED"), (3, "BATCH_MATMUL")])
def test_a_product_with_a_symmetric_constant_is_a_dense_layer(zero_point, kind):
    rng, graph = np.random.default_rng(0), Graph()
    x = draw.add_input(graph, (2, 3, 9), rng)
    matrix = graph.add_constant(draw.random_int8(rng, (1, 9, 4)), Quantization.per_tensor(0.002, zero_point))
    graph.outputs = [graph.add(ops.BatchMatMul(), x, matrix)]
    assert kinds(simplified(graph)) == [kind]


@pytest.mark.parametrize(
    ("indices", "is_slice"),
    [(2, True), ([[0, 2], [4, 6]], True), ([1, 1], False), ([-1], False), ([5, 9], False)],
)
def test_evenly_spaced_indices_are_a_slice(indices, is_slice):
    graph = Graph()
    x = draw.add_input(graph, (2, 7, 3), np.random.default_rng(0))
    graph.outputs = [graph.add(ops.Gather(1), x, graph.add_constant(np.int32(indices)))]
    assert ("SLICE" in kinds(simplified(graph))) == is_slice


@pytest.mark.parametrize("kind", [ops.AveragePool, ops.L2Pool, ops.MaxPool])
def test_a_float_pool_with_any_padding_can_be_written(kind):
    graph = Graph()
    x = graph.add_input(TensorType(ElementType.FLOAT32, (1, 5, 6, 2)))
    graph.outputs = [graph.add(kind(ops.Window((3, 3), (2, 1), before=(2, 0), after=(1, 2))), x)]
    sample = [np.random.default_rng(0).standard_normal(x.shape, np.float32)]
    np.testing.assert_allclose(oracle.run(graph, sample), ops.execute(graph, sample), atol=1e-5)


def test_a_stride_past_the_result_costs_no_layers():
    rng, graph = np.random.default_rng(0), Graph()
    x = draw.add_input(graph, (1, 3, 3, 2), rng, Quantization.per_tensor(1, 5))
    weights = graph.add_constant(draw.random_int8(rng, (3, 5, 5, 2)), Quantization.per_axis([1, 2, 3], 0))
    bias = graph.add_constant(np.int32([1, -900, 900]))
    op = ops.TransposeConv(ops.Window((5, 5), (1000, 1000), before=(1, 0)), (3, 7))
    graph.outputs = [graph.add(op, x, weights, bias, quantization=Quantization.per_tensor(500, -3))]
    assert kinds(simplified(graph)).count("CONV_2D") <= 4
