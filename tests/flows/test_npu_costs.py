"""What each layer costs on the NPU, and what the CPU does beside it."""

import numpy as np
import pytest

import tinykiln
from support import needs, npu_boards
from support import random_graphs as draw
from support.example import MODEL, run_json
from tinykiln import ops
from tinykiln.graph import ElementType, Graph, Quantization, TensorType
from tinykiln.passes.io_types import with_io_types
from tinykiln.report.summary import inspect_summary

EXAMPLES = needs.CHECKOUT / "examples"


@pytest.mark.parametrize("npu", ["u55-128", "u65-512", "u85-256"])
def test_the_layers_add_up_to_the_job_and_the_slow_one_is_marked(npu):
    graph, rng = Graph(), np.random.default_rng(4)
    x = draw.add_input(graph, (1, 32, 32, 32), rng)
    # TFLite has no such padding, so Vela gets one operator more than there are layers.
    x = draw.add_conv(graph, x, rng, channels=32, window=ops.Window((3, 3), before=(2, 2)))
    graph.outputs = [graph.add(ops.Softmax(), x, quantization=Quantization.per_tensor(1 / 256, -128))]
    (job,) = npu_boards.build(graph, npu_boards.options(npu)).npu.regions
    conv, softmax = job.costs
    assert (conv.operator, softmax.operator, conv.cycles + softmax.cycles) == (*job.operators, job.cycles)
    assert conv.cycles >= conv.macs / int(npu[4:]) > 0
    assert conv.external_bytes > 32 * 32 * 9 / 2
    assert softmax.sram_bytes > conv.sram_bytes > 2 * 32**3
    assert (conv.remark, "several passes" in softmax.remark) == (None, True)


@pytest.mark.parametrize(("npu", "is_slow"), [("u55-128", True), ("u85-256", False)])
def test_a_product_of_two_tensors_is_slow_where_the_npu_lacks_one(npu, is_slow):
    graph, scales = Graph(), Quantization.per_tensor(0.1, 0)
    a, b = (graph.add_input(TensorType(ElementType.INT8, (2, 32, 32), scales)) for _ in range(2))
    graph.outputs = [graph.add(ops.BatchMatMul(), a, b, quantization=scales)]
    (layer,) = npu_boards.build(graph, npu_boards.options(npu)).npu.regions[0].costs
    assert ("one column at a time" in (layer.remark or "")) == is_slow


@pytest.mark.slow
def test_the_profile_the_json_and_the_report_have_each_layer(capfd, tmp_path):
    status, found = run_json(
        capfd, "profile", MODEL, "--board", "virtual-u55", "--report", tmp_path / "r.html"
    )
    (job,) = found["npu"]["jobs"]
    assert (status, [layer["name"] for layer in job["costs"]]) == (0, job["layers"])
    assert sum(layer["cycles"] for layer in job["costs"]) == found["npu"]["estimated_cycles"]
    texts = (
        (tmp_path / "r.html").read_text(),
        "\n".join(inspect_summary(tinykiln.inspect_model(MODEL, board="virtual-u55"))),
    )
    words = ["SRAM traffic", "FULLY_CONNECTED (!)", "waiting for flash"]
    assert all(x in text for text in texts for x in words + [f"{x['cycles']:,}" for x in job["costs"]])


@pytest.mark.parametrize(("channels", "warns"), [(1, True), (64, False)])
def test_float_edges_are_pointed_out_where_they_cost_much(channels, warns):
    graph, rng = Graph(), np.random.default_rng(0)
    x = draw.add_input(graph, (1, 24, 24, 1), rng)
    for depth in (channels, channels, 1):
        x = draw.add_conv(graph, x, rng, channels=depth, window=ops.Window((1 + 4 * (channels > 1),) * 2))
    graph.outputs = [x]
    warnings = npu_boards.build(with_io_types(graph, ElementType.FLOAT32)).npu.warnings
    assert ["more than the NPU's" in x and "--io int8" in x for x in warnings] == [True] * warns


def assert_shares_one_arena(result, *operators):
    """The CPU's layers reuse the job's memory, or the job theirs."""
    assert (result.verdict, len(result.npu.jobs)) == ("pass", 1)
    assert set(operators) <= {layer.operator for layer in result.npu.cpu_layers}
    scratch, layers = result.npu.jobs[0].scratch, result.inspection.layers
    alone = max(layer.live_ram for layer in layers if not layer.npu_cycles)
    assert scratch <= result.inspection.arena < scratch + alone


@pytest.mark.slow
def test_an_audio_front_end_and_a_decision_run_beside_a_job():
    folder = EXAMPLES / "whistle"
    result = tinykiln.deploy(
        folder / "whistle.onnx",
        frontend=folder / "frontend.toml",
        labels="background,up,down",
        calibration=folder / "calibration.wav",
        data=folder / "recording.wav",
        samples=40,
        board="virtual-u85",
    )
    assert_shares_one_arena(result)
    assert {"CONV_2D", "FULLY_CONNECTED"} & set(result.npu.jobs[0].operators)


@pytest.mark.slow
def test_a_camera_and_box_decoding_run_with_helium_beside_a_job():
    needs.program("qemu-system-arm")
    folder = EXAMPLES / "blocks"
    result = tinykiln.deploy(
        folder / "blocks.onnx",
        task="detect",
        frontend="rgb565:160x120",
        std=255,
        labels="red,green,blue",
        calibration=folder / "calibration.npz",
        data=folder / "pictures",
        samples=1,
        board="virtual-m55",
    )
    assert_shares_one_arena(result, "READ_FRAME")
    assert (result.metrics["f1"], result.npu.cpu_layers[-1].name[:7]) == (1, "decode/")
    assert any(layer.kernel.startswith("helium") for layer in result.inspection.layers)
