"""Layouts and memory plans change where values lie, and never what they are."""

from dataclasses import replace

import numpy as np
import pytest

from support import cores
from support import random_graphs as draw
from support.branching_graphs import random_branching_graph
from tinykiln import ops
from tinykiln.cores import find_core
from tinykiln.errors import BudgetError, InputError
from tinykiln.graph import FeatureLayout, Graph
from tinykiln.targets.backends.lookup import target_for
from tinykiln.targets.options import BuildOptions
from tinykiln.targets.plan.checker import BrokenPlanError, check_plan
from tinykiln.targets.plan.choice import Chooser
from tinykiln.targets.plan.ordering import order_layers
from tinykiln.targets.plan.planner import Planner
from tinykiln.targets.plan.relayout import lay_out

LAYOUTS = {
    "chosen": None,
    "bchw": lambda b, h, w, c: FeatureLayout.bchw(b, c, h, w),
    "nhcwb16": lambda b, h, w, c: FeatureLayout.nhcwb16(b, c, h, w),
    "strided": lambda b, h, w, c: FeatureLayout((b, h, w, c), (w * (2 * c * h + 3), 2 * c, 2 * c * h + 3, 2)),
}


def planner_of(graph, cpu="cortex-m4"):
    return Planner(lay_out(graph, order_layers(graph), Chooser(target_for(BuildOptions(find_core(cpu))), 1)))


def same(size, x, stride=1):
    return ops.Window((size, size), (stride, stride)).padded_same(x.shape)


def residual_classifier(rng, size=24):
    graph = Graph()
    x = draw.add_input(graph, (1, size, size, 3), rng)
    x = draw.add_conv(graph, x, rng, channels=16, window=same(3, x))
    y = draw.add_depthwise(graph, x, rng, multiplier=1, window=same(3, x))
    x = draw.add_add(graph, x, rng, other=draw.add_conv(graph, y, rng, channels=16, window=ops.Window()))
    x = draw.add_conv(graph, x, rng, channels=24, window=same(3, x))
    graph.outputs = [draw.add_pool(graph, x, rng, kind=ops.AveragePool, window=ops.Window((size, size)))]
    for number, node in enumerate(graph.layers):
        node.output.annotations["name"] = f"layer{number}"
    return graph


@pytest.mark.slow
@pytest.mark.parametrize("seed", cores.seeds(2))
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_and_memory_mode_gives_the_same_outputs(layout, seed):
    rng = np.random.default_rng([seed, position := list(LAYOUTS).index(layout)])
    graph, cpu = random_branching_graph(rng), cores.CORES[(seed + position) % len(cores.CORES)]
    for node in graph.nodes if LAYOUTS[layout] else ():
        if len(node.output.shape) == 4 and not node.output.is_constant and rng.random() < 0.8:
            node.output.set_layout(LAYOUTS[layout](*node.output.shape))
    samples = [draw.random_inputs(graph, rng) for _ in range(2)]
    fast, small = (cores.build(graph, cpu, optimize=goal) for goal in ("speed", "ram"))
    between = cores.build(graph, cpu, max_ram=max(small.ram, (fast.ram + small.ram) // 2))
    for library in (fast, small, between, cores.build(graph, cpu, optimize="flash")):
        cores.assert_exact(graph, library, samples)
    assert small.arena <= fast.arena


@pytest.mark.sampled
@pytest.mark.parametrize("seed", cores.seeds(25))
def test_plans_of_random_graphs_pass_the_checker_and_pack_closely(seed):
    planner = planner_of(random_branching_graph(np.random.default_rng([seed, 99])))
    for plan in (planner.fastest(), planner.smallest()):
        check_plan(plan)
        assert plan.arena < sum(plan.sizes.values()) + 4 * len(plan.sizes) + 16


@pytest.mark.slow
@pytest.mark.parametrize("goal", ["fastest", "smallest"])
def test_checker_catches_every_broken_conflict_of_a_chain(goal):
    plan = getattr(planner_of(residual_classifier(np.random.default_rng(0))), goal)()
    check_plan(plan)
    for layer in plan.program.layers[:-1]:
        moved = plan.offsets | {layer.output.buffer: plan.offsets[layer.inputs[0].buffer]}
        with pytest.raises(BrokenPlanError, match="needs"):
            check_plan(replace(plan, offsets=moved))


def test_checker_catches_a_wrong_direction_and_a_short_ring():
    planner = planner_of(residual_classifier(np.random.default_rng(0)))
    plan = planner.fastest()
    with pytest.raises(BrokenPlanError):
        check_plan(replace(plan, backward=frozenset(plan.stages[:-1]) - plan.backward))
    plan = planner.smallest()
    stage = max(plan.stages, key=lambda stage: len(stage.rings))
    buffer, (rows, size) = max(stage.rings.items(), key=lambda ring: ring[1][0])
    stage.rings[buffer] = (rows - 1, size)
    with pytest.raises(BrokenPlanError):
        check_plan(plan)


@pytest.mark.slow
def test_depth_first_runs_across_a_residual_branch_into_global_pooling():
    graph, largest_map = residual_classifier(np.random.default_rng(0), size=32), 32 * 32 * 24
    planner, without_staging = planner_of(graph), planner_of(graph, "cortex-m3")
    assert without_staging.fastest().arena < 1.5 * largest_map
    assert planner.fastest().arena < 2 * without_staging.fastest().arena
    assert planner.smallest().arena < 0.45 * largest_map
    assert len(planner.smallest().stages) == 1


def test_splits_concatenations_and_reshapes_are_views():
    rng, graph = np.random.default_rng(0), Graph()
    x = draw.add_input(graph, (1, 8, 8, 16), rng)
    whole = [range(1), range(8), range(8)]
    halves = [graph.add(ops.Slice((*whole, range(start, start + 8))), x) for start in (0, 8)]
    pooled = [graph.add(ops.MaxPool(ops.Window((2, 2))), half) for half in halves]
    graph.outputs = [graph.add(ops.Reshape((1, 49 * 16)), graph.add(ops.Concatenation(3), *pooled))]
    assert [layer.operator for layer in planner_of(graph).fastest().program.layers] == ["MAX_POOL_2D"] * 2


def test_the_branch_that_shrinks_its_input_runs_first():
    rng, graph = np.random.default_rng(0), Graph()
    x = draw.add_input(graph, (1, 8, 8, 2), rng)
    early = draw.add_conv(graph, x, rng, channels=32, window=ops.Window())
    wide = draw.add_conv(graph, x, rng, channels=64, window=ops.Window())
    narrow = draw.add_conv(graph, wide, rng, channels=1, window=ops.Window())
    graph.outputs = [draw.add_add(graph, early, rng, other=narrow), early]
    assert order_layers(graph)[:3] == [wide.node, narrow.node, early.node]


@pytest.mark.slow
def test_a_ram_budget_gives_a_plan_that_fits_or_the_least_size():
    graph = residual_classifier(np.random.default_rng(0))
    fast, small = (cores.build(graph, "cortex-m4", optimize=goal) for goal in ("speed", "ram"))
    assert cores.build(graph, "cortex-m4", max_ram=fast.ram).archive == fast.archive
    for limit in (small.ram, (small.ram + fast.ram) // 2, fast.ram - 1):
        assert cores.build(graph, "cortex-m4", max_ram=limit).ram <= limit
    with pytest.raises(BudgetError, match=rf"at least {small.ram:,} bytes of RAM.*'layer\d'"):
        cores.build(graph, "cortex-m4", max_ram=small.ram // 2)


@pytest.mark.slow
def test_a_flash_budget_gives_a_library_that_fits_or_the_least_size():
    graph = residual_classifier(np.random.default_rng(0))
    fast, small = (cores.build(graph, "cortex-m4", optimize=goal) for goal in ("speed", "flash"))
    assert small.flash <= cores.build(graph, "cortex-m4", max_flash=fast.flash - 1).flash < fast.flash
    with pytest.raises(BudgetError, match=r"bytes of flash.*'layer4'"):
        cores.build(graph, "cortex-m4", max_flash=1000)


@pytest.mark.slow
@pytest.mark.parametrize("cpu", ["cortex-m4", "cortex-m55"])
def test_planar_edges_need_no_copy(cpu):
    rng, graph = np.random.default_rng(1), Graph()
    x = draw.add_input(graph, (1, 16, 16, 3), rng)
    graph.outputs = [draw.add_conv(graph, x, rng, channels=8, window=same(3, x, 2))]
    library = cores.build(graph, cpu, input_layout="bchw", output_layout="bchw")
    assert [layer.operator for layer in library.layers] == ["CONV_2D"]
    assert not library.layers[0].remark, "the seed must draw a layer that the tile can finish"
    assert "#define MODEL_INPUT0_STRIDES { 768, 16, 1, 256 }" in library.header
    cores.assert_exact(graph, library, [draw.random_inputs(graph, rng)])


def test_a_layout_for_a_vector_is_refused():
    graph = draw.random_layer("SOFTMAX", np.random.default_rng(0))
    graph.outputs = [graph.add(ops.Reshape((1, int(np.prod(graph.outputs[0].shape)))), graph.outputs[0])]
    with pytest.raises(InputError, match="--output-layout"):
        cores.build(graph, "cortex-m4", output_layout="bchw")


@pytest.mark.slow
def test_transposes_around_every_convolution_leave_none_inside():
    rng, graph = np.random.default_rng(0), Graph()

    def wrapped(x, add_layer, **options):
        interleaved = graph.add(ops.Transpose((0, 2, 3, 1)), x)
        return graph.add(
            ops.Transpose((0, 3, 1, 2)),
            add_layer(graph, interleaved, rng, window=same(3, interleaved), **options),
        )

    x = wrapped(draw.add_input(graph, (1, 3, 10, 12), rng), draw.add_conv, channels=8)
    x = draw.add_add(graph, x, rng, other=wrapped(wrapped(x, draw.add_depthwise), draw.add_conv, channels=8))
    graph.outputs = [wrapped(x, draw.add_conv, channels=4)]
    library = cores.build(graph, "cortex-m4")
    assert not {"TRANSPOSE", "RELAYOUT"} & {layer.operator for layer in library.layers}
    cores.assert_exact(graph, library, [draw.random_inputs(graph, rng)])


@pytest.mark.slow
@pytest.mark.parametrize("cpu", ["cortex-m0plus", "cortex-m55"])
def test_a_long_sequence_with_cropped_residuals_runs_through_rings(cpu):
    rng, graph = np.random.default_rng(0), Graph()
    x = draw.add_conv(
        graph, draw.add_input(graph, (1, 2000, 1, 1), rng), rng, channels=16, window=ops.Window((3, 1))
    )
    for dilation in (1, 7):
        y = draw.add_conv(graph, x, rng, channels=16, window=ops.Window((4, 1), dilation=(dilation, 1)))
        cropped = graph.add(ops.Slice((range(1), range(3 * dilation, x.shape[1]), range(1), range(16))), x)
        x = draw.add_add(graph, y, rng, other=cropped)
    graph.outputs = [draw.add_conv(graph, x, rng, channels=1, window=ops.Window())]
    library = cores.build(graph, cpu, optimize="ram")
    assert library.arena < 2000 * 16 / 4
    cores.assert_exact(graph, library, [draw.random_inputs(graph, rng)])
