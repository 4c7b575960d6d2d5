"""Whole libraries for an Ethos-U, on the virtual boards."""

import numpy as np
import pytest

from support import cores, needs, npu_boards, npu_layers
from support import random_graphs as draw
from tinykiln import ops
from tinykiln.errors import BudgetError
from tinykiln.formats import load_model
from tinykiln.graph import ElementType, Graph, TensorType
from tinykiln.targets.ethos_u.vela import Aim


def mlperf(name):
    return needs.corpus() / "models" / f"mlperf_{name}_int8.tflite"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "npu", "goal"),
    [
        ("ad01", "u65-256", "speed"),
        ("kws", "u55-128", "speed"),
        ("sww", "u55-128", "ram"),
        ("resnet", "u65-256", "ram"),
        ("vww", "u55-128", "speed"),
        ("kws", "u85-256", "speed"),
    ],
)
def test_mlperf_models_are_one_job_as_small_as_velas_own(name, npu, goal):
    library = npu_boards.build(load_model(mlperf(name)), npu_boards.options(npu), optimize=goal)
    with npu_boards.vela(npu) as vela:
        alone = vela.compile(mlperf(name).read_bytes(), Aim(smallest=goal == "ram"))
    assert ([layer.operator for layer in library.layers], library.npu.cpu_layers) == (["ETHOS_U"], ())
    assert library.arena <= 1.05 * alone.scratch
    assert library.flash <= 1.05 * (len(alone.weights) + len(alone.payload))


@pytest.mark.slow
@pytest.mark.parametrize("seed", cores.seeds(2))
def test_mixed_graphs_are_exact_on_a_board(seed):
    graphs = (npu_layers.mixed_graph(np.random.default_rng([seed, n])) for n in range(99))
    graph = next(each for each in graphs if any(isinstance(x.op, ops.Dequantize) for x in each.layers[2:-4]))
    options = [{"input_layout": "bchw"}, {"optimize": "ram"}][seed % 2]
    library = npu_boards.build(graph, npu_boards.options(["u55-128", "u65-256"][seed % 2]), **options)
    assert library.npu.regions
    assert all(layer.reason for layer in library.npu.cpu_layers)
    assert (library.alignment, library.arena % 32) == (32, 0)
    assert "#define MODEL_ALIGNMENT 32\n" in library.header
    assert f"#define MODEL_NPU_REGION_COUNT {len(library.npu.regions)}\n" in library.header
    npu_boards.assert_exact(graph, library)


@pytest.mark.slow
def test_state_is_a_seam():
    graph, rng = Graph(), np.random.default_rng(0)
    x = draw.add_input(graph, (1, 1, 4, 8), rng)
    past = graph.add_variable(np.zeros((1, 2, 4, 8), np.int8), x.quantization, "past")
    window = graph.add(ops.Concatenation(1), past, x)
    graph.updates[past] = graph.add(ops.Slice((range(1), range(1, 3), range(4), range(8))), window)
    graph.outputs = [draw.add_conv(graph, window, rng, window=ops.Window((3, 1)))]
    library = npu_boards.build(graph)
    assert (len(library.npu.regions), library.state) == (1, 64)
    npu_boards.assert_exact(graph, library, count=4, sequence=True)


@pytest.mark.slow
def test_a_ram_limit_costs_only_as_much_speed_as_it_must():
    graph = load_model(mlperf("kws"))
    fastest, smallest = (npu_boards.build(graph, optimize=goal) for goal in ("speed", "ram"))
    between = npu_boards.build(graph, max_ram=fastest.ram - 1)
    assert smallest.ram < between.ram < fastest.ram
    assert fastest.npu.cycles <= between.npu.cycles < smallest.npu.cycles
    with pytest.raises(BudgetError, match=f"at least {smallest.ram:,} bytes"):
        npu_boards.build(graph, max_ram=1000)


def test_a_float_model_is_compiled_for_the_cpu_with_a_warning():
    graph = Graph()
    graph.outputs = [graph.add(ops.Relu(), graph.add_input(TensorType(ElementType.FLOAT32, (1, 8))))]
    library = npu_boards.build(graph)
    (warning,) = library.npu.warnings
    assert "float32" in warning
    assert "--calibration" in warning
    assert not library.npu.regions
    assert b"tinykiln_npu_run" not in library.archive
