import hashlib
import json
from dataclasses import replace

import numpy as np
import pytest

import tinykiln
from support import handmade, needs
from support.boards import small_board
from support.example import MODEL, SAMPLES, run_json
from tinykiln.flows import pipeline as flow
from tinykiln.flows.validation.running import run_sample
from tinykiln.formats import load_model, load_samples
from tinykiln.formats.tflite import linear
from tinykiln.graph import ElementType, FeatureLayout, TensorType
from tinykiln.ops import Activation, execute
from tinykiln.targets.library import IoTensor


def damage_flash(monkeypatch, where):
    """Flip bits in the image on its way to the board, after the host has taken its checksum."""
    connect = flow.connect

    def connect_damaged(board, image, _on_step):
        data = bytearray(image.flash.data)
        for position in where(image):
            data[position] ^= 0x40
        return connect(board, replace(image, flash=replace(image.flash, data=bytes(data))))

    monkeypatch.setattr(flow, "connect", connect_damaged)


def middle_of_the_weights(image):
    end_of_code = max(function.addresses.stop for function in image.functions) - image.flash.address
    return (end_of_code + len(image.flash.data)) // 2


@pytest.mark.slow
@pytest.mark.parametrize("board", handmade.BOARDS)
def test_the_example_passes_on_every_board(board):
    if board.startswith("mps"):
        needs.program("qemu-system-arm")
    result = tinykiln.deploy(MODEL, board=board, data=SAMPLES, samples=20, name="digits")
    assert (result.verdict, result.samples, result.mismatches) == ("pass", 20, 0)
    assert result.source_check == "match"
    graph = load_model(MODEL)
    samples = load_samples(SAMPLES, graph)
    predictions = [execute(graph, [x])[0].argmax() for x in samples.inputs[0][:20]]
    assert result.accuracy == np.mean(samples.labels[:20] == predictions)
    assert 0 < result.stack < result.stack_reserved
    assert (result.timing == "modelled") == (result.milliseconds is not None) == (board != "virtual-m0")


@pytest.mark.slow
@pytest.mark.parametrize("board", ["virtual-m4", "mps3-an547"])
def test_keyword_spotting_on_real_data(board, capfd):
    if board.startswith("mps"):
        needs.program("qemu-system-arm")
    model, data = needs.corpus() / "models/mlperf_kws_int8.tflite", needs.corpus() / "data/kws_test.npz"
    status, result = run_json(capfd, "deploy", model, "--data", data, "--samples", 200, "--board", board)
    assert (status, result["verdict"], result["samples"], result["mismatches"]) == (0, "pass", 200, 0)
    assert result["accuracy"] > 0.85


def test_the_output_folder_holds_what_was_validated(tmp_path):
    result = tinykiln.deploy(MODEL, samples=1, output=tmp_path / "new" / "out")
    kept = {path.name: path.read_bytes() for path in (tmp_path / "new" / "out").rglob("*.*")}
    assert set(kept) == {path.name for path in result.files}
    drop_in = {"model.h", "libmodel.a", "model.json", "model.cmake", "CMakeLists.txt", "main.c", "model.c"}
    assert set(kept) == drop_in | {MODEL.name, "verdict.json"} | {
        f"firmware.{kind}" for kind in ("elf", "hex", "bin")
    }
    verdict = json.loads(kept["verdict.json"])
    assert (verdict["format"], verdict["verdict"]) == (1, "pass")
    assert verdict["library_sha256"] == hashlib.sha256(kept["libmodel.a"]).hexdigest()
    assert verdict["model_sha256"] == hashlib.sha256(kept[MODEL.name]).hexdigest()
    compiled = tinykiln.compile_model(MODEL, board="virtual-m4", output=tmp_path)
    assert compiled.library_sha256 == verdict["library_sha256"]


@pytest.mark.slow
def test_corrupted_weights_give_mismatches_and_no_library(monkeypatch, capfd, tmp_path):
    damage_flash(monkeypatch, lambda image: [middle_of_the_weights(image) + i for i in range(256)])
    status, result = run_json(capfd, "deploy", MODEL, "--data", SAMPLES, "--samples", 30, "-o", tmp_path)
    assert (status, result["verdict"]) == (1, "fail")
    assert result["mismatches"] > 0
    assert [path.name for path in tmp_path.iterdir()] == ["verdict.json"]


def test_one_corrupted_weight_fails_whatever_the_samples_show(monkeypatch, capfd):
    damage_flash(monkeypatch, lambda image: [middle_of_the_weights(image)])
    monkeypatch.setattr("tinykiln.flows.validation.compare.first_difference", lambda *outputs: None)
    status, result = run_json(capfd, "deploy", MODEL, "--samples", 1)
    assert (status, result["verdict"], result["mismatches"]) == (1, "fail", 0)
    assert "flash differs" in result["failures"][0]


def test_corruption_that_crashes_the_model_is_still_a_failed_verdict(monkeypatch, capfd):
    def pointer_to_run(image):
        run = next(function for function in image.functions if function.name == "model_run")
        return [image.flash.data.index((run.addresses.start | 1).to_bytes(4, "little")) + 3]

    damage_flash(monkeypatch, pointer_to_run)
    status, result = run_json(capfd, "deploy", MODEL)
    assert (status, result["verdict"], result["samples"]) == (1, "fail", 0)
    assert "CPU faulted" in result["failures"][0]


@pytest.mark.slow
def test_a_fault_in_the_importer_fails_though_the_board_agrees(monkeypatch, capfd):
    monkeypatch.setattr(linear, "read_activation", lambda layer: Activation.RELU6)
    status, result = run_json(capfd, "deploy", MODEL)
    assert (status, result["verdict"]) == (1, "fail")
    assert (result["mismatches"], result["source_check"]) == (0, "differs")


@pytest.mark.slow
def test_a_model_too_large_is_refused_before_the_board_starts(monkeypatch, capfd, tmp_path):
    board = small_board(tmp_path, ram=512)
    monkeypatch.setattr(flow, "connect", lambda *_: pytest.fail("the board was started"))
    status, result = run_json(capfd, "deploy", MODEL, "--board", board)
    assert status == 1
    assert "bytes of RAM" in result["error"]
    assert "the board has 512" in result["error"]


def test_ports_are_arranged_by_their_layout():
    shape = (1, 2, 3, 4)
    planar = TensorType(ElementType.UINT8, shape, layout=FeatureLayout.bchw(1, 4, 2, 3))
    plain = replace(planar, layout=None)
    library = replace(
        handmade.library("cortex-m4"),
        inputs=(IoTensor("in", planar, 0, 24),),
        outputs=(IoTensor("same", planar, handmade.SIZE, 24), IoTensor("raw", plain, handmade.SIZE, 24)),
    )
    x = np.arange(24, dtype=np.uint8).reshape(shape)
    with handmade.session("virtual-m4") as agent:
        same, raw = run_sample(agent, library, [x])
    assert np.array_equal(same, x + 1)
    assert np.array_equal(raw.ravel(), x.transpose(0, 3, 1, 2).ravel() + 1)
