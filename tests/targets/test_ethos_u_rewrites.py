"""Layers that Vela is given in another form: each is exact, and those made for speed are faster."""

import numpy as np
import pytest

from support import cores, npu_boards
from support import random_graphs as draw
from tinykiln import ops
from tinykiln.device.emulators.ethos_u import EthosU
from tinykiln.graph import ElementType, Graph, Quantization, TensorType
from tinykiln.targets.ethos_u.job_check import simulate
from tinykiln.targets.ethos_u.partition import Partition
from tinykiln.targets.ethos_u.vela import Aim

EVERY_INT16 = np.arange(-32768, 32768, dtype=np.int16).reshape(1, 64, 64, 16)
Q15 = Quantization.per_tensor(2**-15, 0)
GAINS = [1 / 16, 0.77, 1.01, 1.4, 3, 4.5, 2047]
"""Of the reference's positions in a step of the input. They take each way of splitting it."""


@pytest.fixture(scope="module", params=["u55-128", "u85-256"])
def vela(request):
    with npu_boards.vela(request.param) as vela:
        yield vela


def jobs(graph, vela):
    """Vela's own form, and the one that is used."""
    partition = Partition(graph, vela, Aim())
    assert not partition.reasons
    (region,) = partition.regions
    return region.job(vela, Aim()), partition.job(region, Aim()), region.graph


def assert_exact_on(values, graph, vela):
    _, job, body = jobs(graph, vela)
    got = simulate(job, body, [values], vela.settings.npu.name, EthosU)
    np.testing.assert_array_equal(got, ops.execute(body, [values]))


def of_int16(op, scale, result=Q15):
    graph = Graph()
    x = graph.add_input(TensorType(ElementType.INT16, EVERY_INT16.shape, Quantization.per_tensor(scale, 0)))
    graph.outputs = [graph.add(op, x, quantization=result)]
    return graph


@pytest.mark.slow
@pytest.mark.parametrize("op", [ops.Logistic(), ops.Tanh()], ids=lambda op: op.kind)
def test_int16_sigmoids_are_exact_on_every_input(vela, op):
    drawn = [draw.log_uniform(np.random.default_rng(seed), 0.07, 40) for seed in cores.seeds(1)]
    for gain in GAINS + drawn:
        assert_exact_on(EVERY_INT16, of_int16(op, gain * 1.00001 / 12288), vela)
    assert_exact_on(EVERY_INT16, of_int16(op, 2**-11, Quantization.per_tensor(1 / 32767, 0)), vela)


@pytest.mark.parametrize("shape", [(7,), (1, 6, 6, 8), (2, 5, 3)])
def test_an_int16_silu_between_other_layers_shares_their_job(vela, shape):
    graph, scales = Graph(), Quantization.per_tensor(3e-4, 0)
    x = graph.add_input(TensorType(ElementType.INT16, shape, scales))
    for _ in range(2):
        gate = graph.add(ops.Logistic(), x, quantization=Q15)
        x = graph.add(ops.Mul(), x, gate, quantization=scales)
    graph.outputs = [x, gate]
    gain(graph, vela)


@pytest.mark.slow
def test_a_sigmoid_goes_to_the_cpu_only_to_save_ram():
    graph = of_int16(ops.Logistic(), 3e-4)
    graph.outputs = [graph.add(ops.Mul(), *graph.inputs, *graph.outputs, quantization=Q15)]
    fastest, smallest = npu_boards.build(graph), npu_boards.build(graph, optimize="ram")
    limited = npu_boards.build(graph, max_ram=smallest.ram)
    assert (fastest.npu.cpu_layers, fastest.ram > smallest.ram >= limited.ram) == ((), True)
    assert [x.reason for x in limited.npu.cpu_layers] == ["in int16 it needs less RAM there"]


@pytest.mark.parametrize("gain", [0.01, 5000])
def test_a_sigmoid_past_those_scales_stays_on_the_cpu(vela, gain):
    (reason,) = Partition(of_int16(ops.Logistic(), gain / 12288), vela, Aim()).reasons.values()
    assert "at this int16 input scale" in reason


@pytest.mark.parametrize("op", [ops.Gelu(), ops.Log()], ids=lambda op: op.kind)
def test_other_int16_functions_are_exact_on_every_input(vela, op):
    assert_exact_on(EVERY_INT16, of_int16(op, 3e-4, Quantization.per_tensor(4e-4, 0)), vela)


@pytest.mark.parametrize("steepest", [0.4, 1, 2.5])
@pytest.mark.parametrize("seed", cores.seeds(2))
def test_prelu_is_exact_on_every_input_and_faster(vela, seed, steepest):
    graph, rng, type = Graph(), np.random.default_rng(seed), [ElementType.INT8, ElementType.UINT8][seed % 2]
    low, high = type.limits

    def scales(scale):
        return Quantization.per_tensor(scale * rng.uniform(0.5, 2), int(rng.integers(low, high)))

    x = graph.add_input(TensorType(type, (1, 32, 32, 32), scales(0.05)))
    slopes = np.append(rng.integers(low, high, 31), high).astype(type.dtype)
    slope = graph.add_constant(slopes, Quantization.per_tensor(steepest / 155, low + 100))
    graph.outputs = [graph.add(ops.PRelu(), x, slope, quantization=scales(0.05))]
    assert_exact_on(np.arange(1024).repeat(32).astype(type.dtype).reshape(x.shape), graph, vela)
    plain, job, _ = jobs(graph, vela)
    assert job.cycles <= plain.cycles
    if vela.settings.npu.family == "u55":
        assert job.cycles < 3 * np.prod(x.shape)  # Vela's own form takes 10 for each value


def gain(graph, vela):
    """The rewritten job's share of the cycles and of the commands."""
    plain, job, body = jobs(graph, vela)
    npu_boards.assert_job_is_exact(job, body, vela.settings.npu.name, 1)
    assert job.cycles <= plain.cycles
    assert job.scratch_size <= 1.03 * plain.scratch_size
    return job.cycles / plain.cycles, len(job.payload) / len(plain.payload)


def int8_input(shape, rng):
    graph = Graph()
    return graph, draw.add_input(graph, shape, rng)


@pytest.mark.parametrize("op", [ops.Add(), ops.Sub(), ops.Mul()], ids=lambda op: op.kind)
def test_a_broadcast_constant_is_read_from_the_flash_once(vela, op):
    rng = np.random.default_rng(0)
    graph, x = int8_input((1, 32, 32, 32), rng)
    factors = graph.add_constant(rng.integers(-128, 128, 32, np.int8), Quantization.per_tensor(0.01, 5))
    graph.outputs = [graph.add(op, factors, x, quantization=x.quantization)]
    assert gain(graph, vela)[0] < (0.3 if vela.settings.npu.family == "u55" else 1.01)


@pytest.mark.parametrize("seed", cores.seeds(2))
def test_transpositions_of_many_axes_are_exact(vela, seed):
    rng = np.random.default_rng(seed)
    shape = (1, *rng.integers(1, 6, 4).tolist()) if seed else (1, 33, 3, 4, 16)
    graph, x = int8_input(shape, rng)
    order = tuple(rng.permutation(5).tolist()) if seed else (2, 0, 3, 1, 4)
    graph.outputs = [graph.add(ops.Transpose(order), x), graph.add(ops.Relu(), x)]
    commands = gain(graph, vela)[1]
    assert commands < 0.2 or seed or vela.settings.npu.family == "u85"


@pytest.mark.parametrize("size", [(4, 4), (8, 8), (2, 5)])
def test_a_patch_embedding_is_exact_and_faster(vela, size):
    rng = np.random.default_rng(0)
    graph, x = int8_input((1, 6 * size[0], 7 * size[1], 3), rng)
    embedded = draw.add_conv(graph, x, rng, window=ops.Window(size, size))
    wide = graph.add(ops.Tile((1, 1, 1, 4)), x)  # as in a network, the peak of the arena is elsewhere
    graph.outputs = [embedded, graph.add(ops.Relu(), wide)]
    assert gain(graph, vela)[0] < 1 or size == (2, 5)


@pytest.mark.parametrize("seed", cores.seeds(2))
def test_a_padded_convolution_of_any_stride_runs_on_the_npu(vela, seed):
    rng = np.random.default_rng(seed)
    graph, x = int8_input((1, *rng.integers(9, 30, 2).tolist(), int(rng.integers(1, 9))), rng)
    size, stride = (tuple(rng.integers(*span, 2).tolist()) for span in ((1, 10), (4, 7)))
    graph.outputs = [draw.add_conv(graph, x, rng, window=ops.Window(size, stride).padded_same(x.shape))]
    gain(graph, vela)


@pytest.mark.parametrize("padding", [(0, 4), (3, 1)])
def test_padded_channels_are_exact_and_faster(vela, padding):
    graph, x = int8_input((1, 32, 32, 32 - sum(padding)), np.random.default_rng(sum(padding)))
    padded = graph.add(ops.Pad(((0, 0), (0, 0), (0, 0), padding), x.type.zero_point + padding[0]), x)
    graph.outputs = [graph.add(ops.Add(), padded, padded, quantization=x.quantization)]
    assert gain(graph, vela)[0] < (0.9 if vela.settings.npu.family == "u55" else 1.01)
