from dataclasses import replace

import pytest

import tinykiln
from support.desk import FileFlash, plug_in, real_board, serving
from support.example import MODEL, run_json
from tinykiln.boards import find_board, list_boards
from tinykiln.cli import main
from tinykiln.flows.build import build_graph, spec_for_flags
from tinykiln.flows.options import Options
from tinykiln.formats import tflite
from tinykiln.report.summary import deploy_summary, profile_summary

BOARD = "nrf52840-dk"


def spec(**keywords):
    return spec_for_flags(Options.parse("inspect", keywords))


def test_the_compiler_is_told_the_boards_flash_or_else_the_usual():
    for board in list_boards():
        assert spec(board=board).options.flash_timing == board.flash_timing
    assert spec(cpu="cortex-m4").options.flash_timing.wait_states > 0


@pytest.mark.slow
def test_a_library_for_a_board_is_recognised_in_firmware_that_names_none(tmp_path, monkeypatch):
    (path := tmp_path / "fast.toml").write_text(
        'format = 1\nextends = "virtual-m4"\nflash.timing.wait_states = 0'
    )
    monkeypatch.setattr("tinykiln.flows.build.list_boards", lambda: [find_board(path)])
    graph = tflite.parse(MODEL.read_bytes())
    usual, own = (build_graph(graph, each).library for each in (spec(cpu="cortex-m4"), spec(board=path)))
    assert usual.digest != own.digest
    assert (
        build_graph(graph, replace(spec(cpu="cortex-m4"), held_digest=own.digest)).library.digest
        == own.digest
    )


@pytest.mark.slow
def test_inspect_estimates_each_layer_and_the_total(capfd, tmp_path):
    result = run_json(capfd, "inspect", MODEL, "--board", BOARD)[1]
    assert result["estimated_cycles"] == sum(layer["estimate"] for layer in result["layers"])
    assert result["estimated_milliseconds"] == 1000 * result["estimated_cycles"] / find_board(BOARD).clock_hz
    assert main(["inspect", str(MODEL), "--board", BOARD, "--report", str(tmp_path / "r.html")]) == 0
    for text in (capfd.readouterr().out, (tmp_path / "r.html").read_text(encoding="utf-8")):
        assert all(words in text for words in ("Est. cycles", "Est. ms", "estimate for this board"))
    bare = run_json(capfd, "inspect", MODEL)[1]
    assert (bare["estimated_cycles"] > 0, bare["estimated_milliseconds"]) == (True, None)


@pytest.mark.slow
@pytest.mark.parametrize("command", ["inspect", "compile"])
def test_the_estimate_is_held_to_the_limit(capfd, tmp_path, monkeypatch, command):
    def run(*flags):
        return run_json(capfd, command, MODEL, *["-o", tmp_path / "out"] * (command == "compile"), *flags)

    time = tinykiln.inspect_model(MODEL, board=BOARD).estimated_milliseconds
    status, result = run("--board", BOARD, "--max-latency", 0.999 * time)
    assert (status, "(estimated)" in str(result), (tmp_path / "out").exists()) == (1, True, False)
    assert run("--board", BOARD, "--max-latency", 1.001 * time)[0] == 0
    assert "needs a board" in run("--cpu", "cortex-m4", "--max-latency", "1s")[1]["error"]
    assert "jobs of an NPU" in run("--board", "corstone-300", "--max-latency", "1s")[1]["error"]
    monkeypatch.chdir(tmp_path)
    for table, status in (("", 0), (f"[{command}]", 1)):
        (tmp_path / "tinykiln.toml").write_text(f'format = 1\n{table}\nmax-latency = "1us"\n')
        assert run("--board", BOARD)[0] == status


@pytest.mark.slow
def test_a_real_board_shows_measured_beside_modelled(tmp_path, monkeypatch):
    flash = FileFlash(tmp_path)
    board = real_board(flash.flasher)
    plug_in(monkeypatch)
    with serving(board, flash.path.read_bytes) as url:
        result = tinykiln.deploy(MODEL, board=board, port=url, samples=1, profile=True)
    assert result.estimated_cycles == pytest.approx(result.cycles, rel=0.3)
    for summary in (deploy_summary(result), profile_summary(result.profile)):
        text = "\n".join(summary)
        assert f"{result.cycles:,} measured cycles" in text
        assert f"{result.estimated_cycles:,} cycles" in text
    assert "Est. cycles" in text


def test_a_folder_has_no_estimate_since_it_may_be_for_another_chip(exported):
    assert tinykiln.deploy(exported, name="digits", samples=1).estimated_cycles is None
