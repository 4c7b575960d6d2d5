"""The NPU's flags, what results say of it, and its folders."""

import json
import shutil
import struct
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import tinykiln
from support import random_graphs as draw
from support.application import STRICT, call
from support.example import MODEL, run_json
from support.options import CORTEX_M_PACKAGES, build_options, recorded
from tinykiln import ops
from tinykiln.boards import find_board
from tinykiln.cli import main
from tinykiln.device.connect import connect
from tinykiln.firmware import link_image
from tinykiln.flows.build import build_library
from tinykiln.flows.folder.export import plan_export
from tinykiln.flows.npu import npu_options, virtual_board
from tinykiln.flows.options import Options
from tinykiln.flows.validation.compare import run_and_compare
from tinykiln.formats import load_model, seeded_samples
from tinykiln.formats.tflite import serialize
from tinykiln.graph import Graph
from tinykiln.report.summary import deploy_summary
from tinykiln.targets.ethos_u.target import find_npu
from tinykiln.targets.packages.manifest import read_library


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("npu")
    tinykiln.compile_model(MODEL, output=folder, npu="ethos-u55-64", package=CORTEX_M_PACKAGES)
    return folder


def test_a_board_brings_its_settings_and_flags_override_them():
    board = find_board("virtual-u65")

    def read_npu(keywords):
        return npu_options(Options.parse("compile", keywords), board)

    usual = read_npu({})
    assert (usual.npu.name, usual.memory_mode) == (board.npu.name, board.npu.memory_mode)
    changed = read_npu({"memory_mode": "Shared_Sram", "vela_config": "a.ini", "npu_driver": "Arm"})
    assert changed == replace(usual, memory_mode="Shared_Sram", vela_config=Path("a.ini"), driver="arm")
    assert read_npu({"npu": "ethos-u55-128"}).memory_mode is None
    assert read_npu({"npu": "None"}) is None


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--npu", "ethos-u85-64"], "There is no NPU named"),
        (["--board", "virtual-m4", "--npu", "ethos-u55-128"], "virtual-m4 has no NPU"),
        (["--memory-mode", "Sram_Only"], "--memory-mode has no effect without an NPU"),
        (["--board", "virtual-u55", "--npu-driver", "theirs"], "--npu-driver cannot be"),
        (["--board", "virtual-u55", "--max-latency", "1s"], "does not time the NPU"),
    ],
)
def test_flags_that_cannot_apply_are_refused(capfd, flags, named):
    status, result = run_json(capfd, "deploy", MODEL, *flags)
    assert status == 2
    assert named in result["error"]


@pytest.mark.slow
def test_a_folder_is_validated_on_its_own_npu(folder, capfd):
    result = tinykiln.deploy(folder, samples=2)
    assert (result.verdict, result.board, result.npu.name) == ("pass", "virtual-u55", "ethos-u55-64")
    assert (result.npu.functional_model, result.npu.cpu_layers, result.milliseconds) == (True, (), None)
    assert all(words in str(deploy_summary(result)) for words in ("Vela's estimate", "functional model"))
    for board, named in (("virtual-m33", "no NPU"), ("virtual-u55", "ethos-u55-64")):
        status, refusal = run_json(capfd, "deploy", folder, "--board", board)
        assert (status, named in refusal["error"]) == (2, True)


def damaged(image, address, rubbish):
    at, data = address - image.flash.address, image.flash.data
    return replace(image, flash=replace(image.flash, data=data[:at] + rubbish + data[at + len(rubbish) :]))


def test_damage_to_a_job_fails_the_verdict(folder):
    library, graph = read_library(folder), load_model(MODEL)
    board = virtual_board(find_npu(library.npu.name))
    image = link_image(library, board, False)
    image = damaged(image, image.objects["constants"] + 128, b"\xff" * 16)  # with a checksum to match
    with connect(board, image) as agent:
        run = run_and_compare(agent, image, library, graph, seeded_samples(graph, 1), lambda done: None)
    assert "The NPU" in run.failures[0]


@pytest.mark.slow
def test_every_package_has_the_driver_and_its_example_links(folder, tmp_path):
    homes = {path.parent.relative_to(folder).as_posix() for path in folder.rglob("tinykiln_npu.c")}
    assert homes == {".", "zephyr/model", "arduino/tinykiln_npu/src", "cmsis-pack/model"}
    pack = ElementTree.parse(folder / "cmsis-pack/model/tinykiln.model.pdsc")
    assert pack.find(".//require").get("Csub") in {each.get("Csub") for each in pack.iter("component")}
    (tmp_path / "CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.13)\nproject(app C)\n"
        f'add_subdirectory("{folder.as_posix()}" models)\n'
        f'add_executable(app "{folder.as_posix()}/examples/model/main.c")\n'
        "target_link_libraries(app PRIVATE tinykiln::model)\n"
    )
    flags = " ".join(["-mcpu=cortex-m55", "-mfloat-abi=hard", "--specs=nosys.specs", *STRICT])
    settings = {"SYSTEM_NAME": "Generic", "C_COMPILER": "arm-none-eabi-gcc", "C_FLAGS": flags}
    call("cmake", "-S", tmp_path, "-B", tmp_path / "b", *(f"-DCMAKE_{k}={v}" for k, v in settings.items()))
    call("cmake", "--build", tmp_path / "b")
    assert "T tinykiln_npu_run" in call("arm-none-eabi-nm", tmp_path / "b" / "app")


def test_libraries_share_the_last_driver_written(folder, tmp_path):
    out, library = shutil.copytree(folder, tmp_path / "out"), read_library(folder)
    other = replace(library, name="wake", npu=replace(library.npu, driver="arm"))
    export = plan_export(out, other, MODEL, recorded({"vela_config": tmp_path / "chip.ini"}), {})
    export.write({})
    assert export.notes == ("the driver tinykiln_npu.c was replaced, which also affects model",)
    assert b"ethosu_driver.h" in (out / "tinykiln_npu.c").read_bytes()
    assert json.loads((out / "wake.json").read_text())["options"] == {"vela_config": "chip.ini"}


def test_a_manifest_from_before_npus_opens(exported, tmp_path):
    path = shutil.copytree(exported, tmp_path / "old") / "digits.json"
    manifest = json.loads(path.read_text())
    del manifest["npu"], manifest["alignment"]
    path.write_text(json.dumps(manifest))
    assert read_library(path.parent, "digits") == read_library(exported, "digits")


def alternating():
    rng, graph = np.random.default_rng(1), Graph()
    x = draw.add_conv(graph, draw.add_input(graph, (1, 8, 8, 4), rng), rng, channels=8)
    x = graph.add(ops.L2Normalization(), x, name="<norm>")
    graph.outputs = [draw.add_conv(graph, x, rng, channels=4)]
    return graph


@pytest.mark.slow
def test_the_split_and_the_costs_of_a_model_that_alternates(tmp_path):
    (tmp_path / "m.tflite").write_bytes(serialize(alternating()))
    result = tinykiln.deploy(tmp_path / "m.tflite", board="virtual-u65", samples=2, profile=True)
    (layer,) = result.npu.cpu_layers
    assert (result.verdict, len(result.npu.jobs), layer.name) == ("pass", 2, "<norm>")
    jobs = [each for each in result.profile.layers if each.npu_cycles]
    assert [(job.npu_cycles, job.cost_per_mac) for job in jobs] == [(x.cycles, None) for x in result.npu.jobs]
    tinykiln.write_report(result, tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert all(words in page for words in (layer.reason, "&lt;norm&gt;", "functional model", "CPU share"))


@pytest.mark.slow
def test_the_search_for_a_layer_steps_through_jobs_and_names_the_damaged_one():
    graph, board = alternating(), find_board("virtual-u55")
    library = build_library(graph, build_options(None, {"board": board}))
    image = link_image(library, board, False)
    job = image.objects["constants"] + library.schedule.layers[-1].addresses[0][1]
    weights, _ = struct.unpack_from("<2I", image.flash.data, job - image.flash.address + 12)
    with connect(board, damaged(image, job + weights, b"\x7f" * 4)) as agent:  # a bias
        run = run_and_compare(agent, image, library, graph, seeded_samples(graph, 1), lambda done: None)
    assert run.layer_mismatch.layer == library.npu.regions[-1].name
    assert "one job of the NPU" in run.layer_mismatch.explanation


@pytest.mark.slow
def test_an_idle_npu_is_a_warning_even_with_json(capfd):
    assert main(["inspect", str(MODEL.with_name("digits.onnx")), "--npu", "ethos-u55-128", "--json"]) == 0
    out, err = capfd.readouterr()
    assert (json.loads(out)["cpu"], json.loads(out)["npu"]["jobs"]) == ("cortex-m55", [])
    assert "WARNING  Nothing runs on the ethos-u55-128" in err
