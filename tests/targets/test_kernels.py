"""Every kernel, on every instruction set, equals the executor."""

import itertools

import numpy as np
import pytest

from support import cores
from support import random_graphs as draw
from tinykiln import ops
from tinykiln.graph import Graph
from tinykiln.targets.kernels.elementwise.add import fit_plane

LAYERS_IN_A_LIBRARY = 12


def side_by_side(kind, rng):
    """Independent layers in one graph, so that one build tests them all."""
    graph = Graph()
    add_layer, draw_shape = draw.LAYERS[kind]
    graph.outputs = [
        add_layer(graph, draw.add_input(graph, draw_shape(rng), rng), rng) for _ in range(LAYERS_IN_A_LIBRARY)
    ]
    for number, output in enumerate(graph.outputs):
        output.annotations["name"] = f"layer{number}"
    return graph


def samples_with_extremes(graph, rng):
    extremes = [[np.full(x.shape, value, np.int8) for x in graph.inputs] for value in (-128, 127)]
    return [draw.random_inputs(graph, rng), draw.random_inputs(graph, rng), *extremes]


@pytest.mark.sampled
@pytest.mark.parametrize(
    "seed", [seed if seed == 0 else pytest.param(seed, marks=pytest.mark.slow) for seed in cores.seeds(2)]
)
@pytest.mark.parametrize("cpu", cores.CORES)
@pytest.mark.parametrize("kind", draw.KINDS)
def test_kernel_equals_executor(kind, cpu, seed, monkeypatch):
    rng = np.random.default_rng([seed, cores.CORES.index(cpu)])
    if seed % 2:
        cores.take_any_kernel(monkeypatch, rng)
    graph = side_by_side(kind, rng)
    cores.assert_exact(graph, cores.build(graph, cpu), samples_with_extremes(graph, rng))


@pytest.mark.slow
@pytest.mark.parametrize("cpu", cores.CORES)
def test_addition_is_exact_on_every_pair_of_values(cpu):
    rng, graph = np.random.default_rng(1), Graph()
    for _ in range(8):
        a, b = (draw.add_input(graph, (1, 256, 256), rng) for _ in range(2))
        graph.outputs.append(draw.add_add(graph, a, rng, other=b))
    pairs = np.meshgrid(*[np.arange(-128, 128, dtype=np.int8)] * 2)
    assert any(fit_plane(output.node) for output in graph.outputs)
    cores.assert_exact(graph, cores.build(graph, cpu), [[each[None] for each in pairs] * 8])


@pytest.mark.slow
@pytest.mark.parametrize("cpu", cores.CORES)
def test_long_reductions_tall_maps_and_wide_rows(cpu):
    rng, graph = np.random.default_rng(2), Graph()
    windows = (ops.Window((3, 3), (2, 1), (1, 2)), ops.Window((5, 1), dilation=(3, 1)))
    for shape, window in itertools.product(((1, 1100, 1, 6), (1, 3, 300, 5), (1, 5, 7, 700)), windows):
        x, same = draw.add_input(graph, shape, rng), window.padded_same(shape)
        graph.outputs.append(draw.add_conv(graph, x, rng, window=same, channels=7))
        graph.outputs.append(draw.add_depthwise(graph, x, rng, window=same, multiplier=1))
    graph.outputs.append(draw.add_fully_connected(graph, draw.add_input(graph, (1, 9001), rng), rng))
    graph.outputs.append(draw.add_softmax(graph, draw.add_input(graph, (2, 1500), rng), rng))
    cores.assert_exact(graph, cores.build(graph, cpu), samples_with_extremes(graph, rng))
