from contextlib import suppress

import numpy as np
import pytest

import tinykiln
from support import cores, needs
from support.boards import small_board
from support.example import MODEL, SAMPLES, run_json
from support.random_loops import random_program
from tinykiln.cli import main


@pytest.fixture(scope="module")
def fastest(tmp_path_factory):
    return tinykiln.deploy(MODEL, board=small_board(tmp_path_factory.mktemp("roomy")), samples=1)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "parent", "kib"), [("kws", "virtual-m0", 16), ("vww", "virtual-m4", 48)])
def test_published_models_pass_on_small_boards(tmp_path, capfd, name, parent, kib):
    model = needs.corpus() / "models" / f"mlperf_{name}_int8.tflite"
    board = small_board(tmp_path, parent, ram=f"{kib}K")
    status, result = run_json(capfd, "deploy", model, "--board", board, "--samples", 2)
    assert (status, result["verdict"], result["samples"]) == (0, "pass", 2)
    assert result["ram"] <= result["board_ram"] == kib * 1024


@pytest.mark.slow
@pytest.mark.parametrize("memory", ["ram", "flash"])
def test_a_model_one_byte_too_large_is_planned_again(fastest, tmp_path, capfd, memory):
    room = getattr(fastest, memory) - 1
    board = small_board(tmp_path, **{memory: room})
    result = tinykiln.deploy(MODEL, board=board, samples=2, profile=True)
    assert (fastest.replanned, result.replanned, result.passed) == (False, True, True)
    assert getattr(result, memory) <= room
    assert result.profile.same_plan
    assert tinykiln.compile_model(MODEL, board=board, output=tmp_path).library_sha256 == result.library_sha256
    assert main(["inspect", str(MODEL), "--board", str(board)]) == 0
    assert "the fastest plan does not fit" in capfd.readouterr().out
    with pytest.raises(tinykiln.BudgetError, match=f"the board has {room:,}"):
        tinykiln.inspect_model(MODEL, board=board, optimize="speed")


@pytest.mark.slow
@pytest.mark.parametrize("command", ["deploy", "inspect", "profile"])
def test_a_missed_budget_gives_the_least_that_would_do(capfd, command):
    least = tinykiln.inspect_model(MODEL, optimize="ram").ram
    status, result = run_json(capfd, command, MODEL, "--max-ram", "0x40")
    assert status == 1
    assert f"at least {least:,} bytes" in result["error"]


def test_a_board_too_small_even_for_the_agent_is_refused(tmp_path):
    with pytest.raises(tinykiln.BudgetError, match="the board has 64 bytes of RAM"):
        tinykiln.inspect_model(MODEL, board=small_board(tmp_path, ram=64, flash=64))


@pytest.mark.slow
def test_latency_and_accuracy_join_the_verdict(tmp_path, capfd):
    fastest = tinykiln.deploy(MODEL, data=SAMPLES, samples=10)

    def deploy(*flags):
        return run_json(capfd, "deploy", MODEL, "--data", SAMPLES, "--samples", 10, *flags)

    assert deploy("--max-latency", fastest.milliseconds, "--min-accuracy", fastest.accuracy)[0] == 0
    status, result = deploy("--max-latency", f"{fastest.milliseconds * 0.999}ms", "-o", tmp_path)
    assert (status, result["verdict"], result["mismatches"]) == (1, "fail", 0)
    assert "the limit is" in result["failures"][0]
    assert [path.name for path in tmp_path.iterdir()] == ["verdict.json"]


def test_too_low_an_accuracy_fails(tmp_path):
    with np.load(SAMPLES) as file:
        np.savez(tmp_path / "wrong.npz", x=file["x"][:4], y=(file["y"][:4] + 1) % 10)
    result = tinykiln.deploy(MODEL, data=tmp_path / "wrong.npz", min_accuracy="90%")
    assert (result.verdict, result.mismatches) == ("fail", 0)
    assert "least allowed is 90%" in result.failures[0]


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["planar", "nhcwb16"])
def test_an_input_layout_changes_the_library_and_not_the_results(layout):
    model = needs.corpus() / "models" / "mlperf_resnet_int8.tflite"
    result = tinykiln.deploy(model, samples=1, input_layout=layout)
    assert result.passed
    assert result.inspection.layers != tinykiln.inspect_model(model).layers


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_model_with_state_that_just_misses_the_limit_fits_or_is_refused(seed):
    graph = random_program(np.random.default_rng(seed), loops=0, variables=8)[0]
    limit = cores.build(graph, "cortex-m4").ram - 1
    with suppress(tinykiln.BudgetError):
        assert cores.build(graph, "cortex-m4", max_ram=limit).ram <= limit
