"""The executor equals tflite-runtime, bit for bit."""

import numpy as np
import pytest

from support import oracle
from support import random_graphs as draw
from tinykiln import ops
from tinykiln.graph import Graph, Quantization


def assert_identical(graph, inputs, note=""):
    for ours, theirs in zip(ops.execute(graph, inputs), oracle.run(graph, inputs), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True, err_msg=note)


@pytest.mark.slow
@pytest.mark.parametrize("kind", draw.KINDS)
def test_random_layers(kind):
    for seed in range(200):
        rng = np.random.default_rng(seed)
        graph = draw.random_layer(kind, rng)
        assert_identical(graph, draw.random_inputs(graph, rng), f"seed {seed}")


def test_random_networks():
    for seed in range(30):
        rng = np.random.default_rng(seed)
        graph = draw.random_network(rng)
        assert_identical(graph, draw.random_inputs(graph, rng), f"seed {seed}")


@pytest.mark.slow
@pytest.mark.parametrize("add", [draw.add_add, draw.add_mul])
def test_every_pair_of_values(add):
    """It takes this many to tell a multiplier formed in float32, as MUL's is, from one in float64."""
    every = np.arange(-128, 128, dtype=np.int8)
    for seed in range(100):
        rng, graph = np.random.default_rng(seed), Graph()
        a, b = draw.add_input(graph, (256, 1), rng), draw.add_input(graph, (256,), rng)
        graph.outputs = [add(graph, a, rng, other=b)]
        assert_identical(graph, [every[:, None], every], f"seed {seed}")


def test_mean_on_many_sums():
    """A multiplier that is off in its last bits moves few results."""
    for seed in range(60):
        rng, graph = np.random.default_rng(seed), Graph()
        x = draw.add_input(graph, (1, draw.between(rng, 1, 7), draw.between(rng, 1, 7), 3000), rng)
        graph.outputs = [draw.add_mean(graph, x, rng, axes=(1, 2))]
        assert_identical(graph, draw.random_inputs(graph, rng), f"seed {seed}")


@pytest.mark.parametrize("depth", [1, 2, 10, 511])
@pytest.mark.parametrize("scale", [2e-8, 1e-4, 0.02, 0.06, 0.125, 0.9, 15.9, 100.0])
def test_softmax_at_extreme_scales(scale, depth):
    rng, graph = np.random.default_rng(0), Graph()
    x = draw.add_input(graph, (500, depth), rng, Quantization.per_tensor(scale))
    graph.outputs = [graph.add(ops.Softmax(), x)]
    assert_identical(graph, draw.random_inputs(graph, rng))


def test_dense_multiplier_comes_from_a_float32_product():
    """The float64 product moves about one value in 100,000, so this takes many values."""
    for seed in range(20):
        rng, graph = np.random.default_rng(seed), Graph()
        x = draw.add_input(graph, (2000, 8), rng)
        graph.outputs = [draw.add_fully_connected(graph, x, rng, channels=64, per_channel=False)]
        assert_identical(graph, draw.random_inputs(graph, rng), f"seed {seed}")


@pytest.mark.parametrize("kind", [ops.AveragePool, ops.MaxPool])
def test_pools_do_not_rescale(kind):
    rng, graph = np.random.default_rng(0), Graph()
    x = draw.add_input(graph, (1, 6, 6, 3), rng, Quantization.per_tensor(0.1, 5))
    pool = kind(ops.Window((2, 2)), activation=ops.Activation.RELU6)
    graph.outputs = [graph.add(pool, x, quantization=Quantization.per_tensor(0.07, -40))]
    assert_identical(graph, draw.random_inputs(graph, rng))
