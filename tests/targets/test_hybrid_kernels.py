"""Float layers whose weights are int8 times a step keep them as int8."""

import numpy as np
import pytest

from support import cores
from support.tflite_files import dense_graph
from tinykiln import ops
from tinykiln.formats import cells
from tinykiln.graph import ElementType, Graph, TensorType
from tinykiln.ops.hybrid import int8_form

FLOAT = ElementType.FLOAT32


def dequantized(rng, *shape, per_channel=True, low=-127):
    steps = rng.uniform(1e-3, 2e-3, (shape[0] if per_channel else 1, *[1] * (len(shape) - 1)))
    return np.float32(rng.integers(low, 128, shape)) * np.float32(steps)


@pytest.mark.parametrize("seed", range(6))
def test_the_int8_form_is_found_and_never_made_up(seed):
    rng = np.random.default_rng(seed)
    weights = dequantized(rng, 40, [3, 9, 200][seed % 3], per_channel=seed % 2, low=-128)
    weights[3] = 0
    weights *= np.float32(rng.normal(size=(40, 1)))
    stored, steps = int8_form(weights)
    np.testing.assert_allclose(stored * steps[:, None], weights, rtol=1e-6)
    assert int8_form(weights * np.float32(rng.normal(1, 1e-4, weights.shape))) is None


def every_layer(rng):
    graph, window = Graph(), ops.Window((3, 3), before=(1, 1), after=(1, 1))

    def add(op, x, weights):
        bias = np.float32(rng.normal(size=weights.shape[op.channel_axis]))
        return graph.add(op, x, graph.add_constant(weights), graph.add_constant(bias))

    x = graph.add_input(TensorType(FLOAT, (1, 4, 5, 3)))
    x = add(ops.Conv2D(window, activation=ops.Activation.RELU), x, dequantized(rng, 10, 3, 3, 3))
    x = add(ops.DepthwiseConv2D(window), x, dequantized(rng, 10, 3, 3, 1).swapaxes(0, 3))
    x = add(ops.FullyConnected(), graph.add(ops.Reshape((1, 200)), x), dequantized(rng, 19, 200, low=-128))
    hidden = graph.add_input(TensorType(FLOAT, (1, 9)))
    gate = cells.Gate(dequantized(rng, 9, 19), dequantized(rng, 9, 9, per_channel=False), np.ones(9))
    graph.outputs = [x, cells.rnn_step(x, hidden, gate, function=lambda y: y)]
    return graph


@pytest.mark.slow
@pytest.mark.parametrize("cpu", ["cortex-m0plus", "cortex-m4", "cortex-m55"])
@pytest.mark.parametrize("seed", cores.seeds(2))
def test_hybrid_layers_equal_the_dequantized_ones(monkeypatch, cpu, seed):
    rng = np.random.default_rng(seed)
    if seed:
        cores.take_any_kernel(monkeypatch, rng)
    library = cores.build(graph := every_layer(rng), cpu)
    weighted = [layer.kernel for layer in library.layers if layer.macs]
    assert len(weighted) == 5
    assert all("by int8" in kernel or kernel.startswith("plain") for kernel in weighted)
    samples = [[rng.standard_normal(x.shape, np.float32) for x in graph.inputs] for _ in range(2)]
    cores.assert_exact(graph, library, samples)


def test_flash_holds_a_byte_for_each_weight():
    rng = np.random.default_rng(0)
    library = cores.build(graph := dense_graph(dequantized(rng, 64, 255)), "cortex-m4")
    assert library.flash < 64 * 255 + 2500
    cores.assert_exact(graph, library, [[rng.standard_normal((1, 255), np.float32)]])
