"""Random layers and graphs on the smallest and the largest Ethos-U85, against the executor."""

import zlib
from contextlib import ExitStack
from itertools import product

import numpy as np
import pytest

from support import cores, npu_boards, npu_layers
from support import random_graphs as draw
from support.npu_weights import wide_layer
from tinykiln import ops
from tinykiln.device.emulators.ethos_u import EthosU
from tinykiln.device.emulators.ethos_u.faults import WeightFault
from tinykiln.device.emulators.ethos_u.u85 import weights
from tinykiln.device.emulators.ethos_u.u85.commands import COMMANDS
from tinykiln.device.emulators.ethos_u.u85.fast_weights import expand
from tinykiln.graph import Graph
from tinykiln.passes import simplify
from tinykiln.targets.ethos_u.partition import Partition
from tinykiln.targets.ethos_u.subgraph import Subgraph
from tinykiln.targets.ethos_u.vela import Aim

NPUS = ["u85-128", "u85-2048"]


@pytest.fixture(scope="module")
def velas():
    with ExitStack() as stack:
        yield [stack.enter_context(npu_boards.vela(npu)) for npu in NPUS]


def exact_regions(graph, vela, smallest=False):
    partition = Partition(graph, vela, Aim(smallest))
    for region in partition.regions:
        job = partition.job(region, partition.aim)
        npu_boards.assert_job_is_exact(job, region.graph, vela.settings.npu.name, 1)
    return len(partition.regions)


def settings_of(graph, vela, register):
    job = Subgraph(graph.layers).job(vela, Aim())
    return {command.value for command in COMMANDS.decode(job.stream) if command.name == register}


@pytest.mark.slow
@pytest.mark.parametrize("type", npu_layers.TYPES)
def test_each_kind_is_exact(velas, type):
    offloaded = 0
    for number, kind in enumerate(npu_layers.LAYERS):
        rng = np.random.default_rng(zlib.crc32(f"{kind} {type}".encode()))
        for seed in cores.seeds(1):
            if graph := npu_layers.one_layer(kind, type, rng):
                offloaded += exact_regions(graph, velas[(number + seed) % 2])
    assert offloaded > len(npu_layers.LAYERS) * len(cores.seeds(1)) / 2


@pytest.mark.sampled
@pytest.mark.parametrize("seed", cores.seeds(8))
def test_mixed_graphs_are_cut_into_exact_jobs(velas, seed):
    graph = simplify(npu_layers.mixed_graph(np.random.default_rng(seed)))
    assert exact_regions(graph, velas[seed % 2], smallest=seed % 3 == 0) or seed >= 8


@pytest.mark.slow
@pytest.mark.parametrize("seed", cores.seeds(2))
def test_mixed_graphs_are_exact_on_a_board(seed):
    graph = npu_layers.mixed_graph(np.random.default_rng([85, seed]))
    npu = npu_boards.options(NPUS[seed % 2], memory_mode=["Shared_Sram", "Dedicated_Sram_384KB"][seed % 2])
    library = npu_boards.build(graph, npu)
    assert library.npu.regions or seed >= 2
    npu_boards.assert_exact(graph, library)


@pytest.mark.slow
def test_each_format_and_order_of_weights_is_read(monkeypatch):
    widths, formats = set(), set()
    monkeypatch.setattr(weights, "expand", lambda data, count: widths.add(data[0]) or expand(data, count))
    with ExitStack() as stack:
        sizes = [
            stack.enter_context(npu_boards.vela(npu, memory_mode="Sram_Only")) for npu in (*NPUS, "u85-512")
        ]
        for seed, vela in product(cores.seeds(18), sizes):
            graph = wide_layer(
                np.random.default_rng(seed),
                levels=(4, 16, 255)[seed % 3],
                is_sparse=seed % 6 > 3,
                is_depthwise=seed % 9 == 7,
                stride=(1 + seed % 2,) * 2,
            )
            assert exact_regions(graph, vela) == 1
            formats |= settings_of(graph, vela, "WEIGHT_FORMAT")
    assert widths == {0, 1, 2}
    assert formats == {0, weights.FAST, weights.SPARSE, weights.FAST | weights.SPARSE}


def test_fast_weights_of_another_length_or_with_a_reserved_bit_are_a_fault():
    header = b"\1" + bytes(31)
    assert expand(header + bytes(range(32)), 32).tolist() == list(range(32))
    for data in (header, header + bytes(64), b"\3" + bytes(63), b"\1\1" + bytes(62), b""):
        with pytest.raises(WeightFault):
            expand(data, 32)


@pytest.fixture
def strides_as_they_are(monkeypatch):
    """tinykiln would make channels of a long stride before Vela sees it."""
    monkeypatch.setattr("tinykiln.targets.ethos_u.rewrites._LONGEST_STRIDE", 64)


def test_a_long_stride_is_summed_in_the_accumulators(velas, strides_as_they_are):
    graph, rng = Graph(), np.random.default_rng(0)
    x = draw.add_input(graph, (1, 17, 16, 8), rng)
    graph.outputs = [
        draw.add_conv(graph, x, rng, channels=8, window=ops.Window((7, 3), (2, 5)).padded_same(x.shape))
    ]
    assert exact_regions(graph, velas[0]) == 1
    assert {value >> 4 & 7 for value in settings_of(graph, velas[0], "ACC_FORMAT")} >= {0b100, 0b101, 0b001}


def test_the_job_check_refuses_sums_that_vela_splits_by_channel(strides_as_they_are):
    """It then starts a second slice of channels from the sums of the first."""
    graph = wide_layer(np.random.default_rng(174))
    with npu_boards.vela("u85-1024", simulator=EthosU) as vela:
        (reason,) = Partition(graph, vela, Aim()).reasons.values()
    assert "the accumulators hold no sums of this shape" in reason
