"""The partition, and each job on the functional model against the executor."""

import zlib
from contextlib import ExitStack

import numpy as np
import pytest

from support import cores, npu_boards, npu_layers
from support import random_graphs as draw
from tinykiln import ops
from tinykiln.device.emulators.ethos_u import EthosU
from tinykiln.graph import ElementType, Graph, Quantization
from tinykiln.passes import simplify
from tinykiln.targets.ethos_u import support
from tinykiln.targets.ethos_u.partition import Partition
from tinykiln.targets.ethos_u.regions import find_regions
from tinykiln.targets.ethos_u.subgraph import Subgraph
from tinykiln.targets.ethos_u.vela import Aim, Refusal

TARGETS = [("u55-128", None), ("u65-512", "Dedicated_Sram"), ("u55-256", "Sram_Only"), ("u55-32", None)]
KINDS = [kind for kind in npu_layers.LAYERS if npu_layers.one_layer(kind, "int8", np.random.default_rng(0))]


@pytest.fixture(scope="module")
def velas():
    with ExitStack() as stack:
        yield [stack.enter_context(npu_boards.vela(npu, memory_mode=mode)) for npu, mode in TARGETS]


def exact_partition(graph, vela, smallest=False):
    aim = Aim(smallest)
    partition = Partition(graph, vela, aim)
    for region in partition.regions:
        npu_boards.assert_job_is_exact(partition.job(region, aim), region.graph, vela.settings.npu.name, 1)
    return partition


def layers_of(kind, type):
    rng = np.random.default_rng(zlib.crc32(f"{kind} {type}".encode()))
    return filter(None, (npu_layers.one_layer(kind, type, rng) for _ in cores.seeds(40)))


@pytest.mark.sampled
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_is_offloaded_and_exact(velas, kind):
    wanted = len(cores.seeds(1))
    for number, type in enumerate(npu_layers.TYPES):
        offloaded, vela = 0, velas[(number + KINDS.index(kind)) % len(velas)]
        for graph in layers_of(kind, type):
            partition = exact_partition(graph, vela)
            offloaded += len(partition.regions)
            assert len(partition.regions) + len(partition.reasons) == 1
            if offloaded == wanted or (type != "int8" and partition.reasons):
                break
        assert offloaded or type != "int8"


def suits_the_older_core(node):
    """Its streams for these two forms differ from the reference, where the newer core's do not."""
    op, is_batched = node.op, len(node.output.shape) == 4 and node.output.shape[0] > 1
    widens = isinstance(op, ops.TransposeConv) and op.window.stride == (1, 1)
    return not (is_batched or widens)


@pytest.mark.slow
def test_velas_older_core_is_exact_too(velas):
    """A second compiler, so that the model and the tables do not agree with one core's habits alone."""
    legacy = npu_boards.LegacyVela(velas[0].settings)
    for kind in sorted(set(KINDS) - {"BATCH_MATMUL", "REDUCE_MAX", "REDUCE_MIN", "SUM", "TILE"}):
        graphs = (graph for graph in layers_of(kind, "int8") if suits_the_older_core(graph.layers[0]))
        assert any(exact_partition(graph, legacy).regions for graph in graphs), kind


@pytest.mark.sampled
@pytest.mark.parametrize("seed", cores.seeds(6))
def test_mixed_graphs_are_cut_into_exact_jobs(velas, seed):
    graph = simplify(npu_layers.mixed_graph(np.random.default_rng(seed)))
    partition = exact_partition(graph, velas[seed % 4], smallest=seed % 3 == 0)
    placed = [*partition.reasons, *(node for region in partition.regions for node in region.layers)]
    assert sorted(placed) == sorted(graph.layers)


@pytest.mark.parametrize("seed", cores.seeds(6))
def test_regions_are_convex(seed):
    rng = np.random.default_rng(seed)
    graph = npu_layers.mixed_graph(rng)
    capable = {node for node in graph.layers if rng.random() < 0.7}
    regions = find_regions(graph, capable)
    inside = {node for region in regions for node in region}
    assert inside <= capable
    assert all(isinstance(node.op, ops.Movement) for node in capable - inside)
    for region in regions:
        later = set()
        for node in graph.layers:
            sources = {x.node for x in node.inputs}
            assert not (node in region and sources & later)
            if node not in region and sources & {*later, *region}:
                later.add(node)


def feature_map(graph, rng, shape=(1, 6, 6, 4)):
    return draw.add_input(graph, shape, rng, Quantization.per_tensor(0.05, 3))


def test_branches_share_a_job_and_lone_moves_get_none(velas):
    graph, rng = Graph(), np.random.default_rng(0)
    x = feature_map(graph, rng)
    left, right = (draw.add_conv(graph, x, rng, window=ops.Window()) for _ in range(2))
    flat = graph.add(
        ops.Reshape((left.shape[3], 36)), graph.add(ops.CumSum(1), graph.add(ops.Dequantize(), left))
    )
    graph.outputs = [flat, right, graph.add(ops.Reshape((144,)), x)]
    partition = exact_partition(graph, velas[0])
    assert [region.outputs for region in partition.regions] == [[left, right]]
    assert "only moves data" in partition.reasons[graph.outputs[2].node]


def test_velas_reason_is_kept(velas):
    graph, rng = Graph(), np.random.default_rng(0)
    x = draw.add_conv(graph, feature_map(graph, rng, (1, 12, 12, 4)), rng, window=ops.Window())
    pooled = graph.add(ops.AveragePool(ops.Window((9, 9)).padded_same(x.shape)), x)
    graph.outputs = [draw.add_conv(graph, pooled, rng)]
    partition = exact_partition(graph, velas[0])
    assert len(partition.regions) == 2
    assert "kernel width: 9 out of range" in partition.reasons[pooled.node]


def test_functions_with_the_same_scales_get_tables_of_their_own(velas):
    graph = Graph()
    x = feature_map(graph, np.random.default_rng(0), (1, 16, 16, 8))
    functions = [ops.LeakyRelu(0.1), ops.Abs(), ops.Elu(), ops.Abs()]
    graph.outputs = [graph.add(op, x, quantization=x.quantization) for op in functions]
    unsigned = Quantization.per_tensor(0.07, 99)
    graph.outputs.append(graph.add(ops.Quantize(), x, element_type=ElementType.UINT8, quantization=unsigned))
    assert not exact_partition(graph, velas[0]).reasons


def test_the_job_check_catches_what_no_rule_does(monkeypatch):
    graph, rng = Graph(), np.random.default_rng(0)
    x = graph.add(
        ops.Slice((range(1), range(0, 12, 2), range(0, 12, 2), range(4))),
        feature_map(graph, rng, (1, 12, 12, 4)),
    )
    wrong = graph.add(ops.AveragePool(ops.Window((3, 3)).padded_same(x.shape)), x)
    graph.outputs = [draw.add_conv(graph, wrong, rng)]
    with npu_boards.vela(simulator=EthosU) as vela:
        assert list(exact_partition(graph, vela).reasons) == [x.node]
        with pytest.raises(Refusal, match="from the reference's"):
            Subgraph(graph.layers).job(vela, Aim())
        monkeypatch.setattr(support, "merged_wrongly", lambda node: None)
        partition = exact_partition(graph, vela)
    assert "after the layers before it" in partition.reasons[wrong.node]
    assert graph.outputs[0].node in partition.regions[-1].layers


@pytest.mark.parametrize("kind", ["ABS", "PRELU", "SUM"])
def test_layers_that_stay_for_one_step_are_within_it(velas, kind):
    """The bound in their reason, and in the manual."""
    worst = 0
    for graph in layers_of(kind, "int16"):
        if "1 step" in (support.objection(graph.layers[0], velas[0].settings.npu) or ""):
            worst = max(worst, npu_boards.steps_off(Subgraph(graph.layers), velas[0]))
        if worst and len(cores.seeds(1)) == 1:
            break
    assert worst == 1
