import json
import random
from dataclasses import replace

import numpy as np
import pytest

import tinykiln
from support import needs, random_graphs, random_loops
from support.boards import small_board
from support.desk import FileFlash, plug_in, real_board, serving
from support.example import MODEL, run_json
from tinykiln import ops
from tinykiln.boards.board import ManualFlasher
from tinykiln.cli import main
from tinykiln.cores import FlashTiming, find_core
from tinykiln.flows import kernel_file
from tinykiln.formats import tflite
from tinykiln.graph import Graph
from tinykiln.report.summary import deploy_summary
from tinykiln.targets.choices import Assumption, ChosenKernel, KernelChoices, KernelSignature
from tinykiln.targets.compiler import compile_graph
from tinykiln.targets.mixing import mixed
from tinykiln.targets.options import BuildOptions
from tinykiln.targets.trials import Trials, variations

NO_WAITS = {"wait_states": 0}
SLOW = {"wait_states": 6, "width": 8, "code_cache": 768, "data_cache": 64}
"""It is none of the timings that autotuning assumes."""
CRAMPED = {"wait_states": 9, "width": 4, "code_cache": 384, "data_cache": 0}


def board_file(path, told, actual):
    lines = ["format = 1", 'extends = "virtual-m4"']
    for table, keys in (("flash", told), ("emulator", actual)):
        lines += [f"{table}.timing.{key} = {value}" for key, value in keys.items()]
    path.write_text("\n".join(lines))
    return path


def saved_network(path):
    graph, rng = Graph(), np.random.default_rng(0)
    x = random_graphs.add_input(graph, (1, 10, 10, 12), rng)
    x = random_graphs.add_conv(graph, x, rng, channels=16, window=ops.Window((3, 3)))
    x = random_graphs.add_depthwise(graph, x, rng, multiplier=1, window=ops.Window((3, 3)))
    graph.outputs = [random_graphs.add_conv(graph, x, rng, channels=32, window=ops.Window())]
    path.write_bytes(tflite.serialize(graph))
    return path


@pytest.mark.slow
@pytest.mark.parametrize(
    ("told", "actual"), [(NO_WAITS, SLOW), (CRAMPED, NO_WAITS)], ids=["slower", "faster"]
)
def test_it_recovers_what_a_correct_description_would_gain(tmp_path, told, actual):
    model = saved_network(tmp_path / "network.tflite")
    wrong, right = (
        board_file(tmp_path / "wrong.toml", told, actual),
        board_file(tmp_path / "right.toml", actual, {}),
    )
    untuned, informed = (tinykiln.deploy(model, board=each, samples=1).cycles for each in (wrong, right))
    tuned = tinykiln.deploy(model, board=wrong, samples=2, autotune=True, output=tmp_path / "out")
    assert tuned.passed
    assert informed < 0.99 * untuned
    assert untuned - tuned.cycles >= 0.9 * (untuned - informed)
    assert tuned.autotune.cycles_before == pytest.approx(untuned, rel=0.02)
    assert tuned.autotune.cycles_after == pytest.approx(tuned.cycles, rel=0.02)
    assert tuned.autotune.file.parent == tmp_path / "out"
    assert str(tmp_path) not in (tmp_path / "out" / "verdict.json").read_text()
    again = tinykiln.compile_model(
        model, cpu="cortex-m4", kernels=tuned.autotune.file, output=tmp_path / "again"
    )
    assert again.library_sha256 == tuned.library_sha256


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """The example, tuned within a budget on a board that tinykiln takes for real."""
    folder, steps = tmp_path_factory.mktemp("tuned"), []
    flash = FileFlash(folder)
    board, limit = real_board(flash.flasher), tinykiln.inspect_model(MODEL, optimize="ram").ram + 200
    with pytest.MonkeyPatch.context() as patch, serving(board, flash.path.read_bytes) as url:
        plug_in(patch)
        unit = {"board": board, "port": url, "samples": 2, "kernels": folder / "kernels.json"}
        result = tinykiln.deploy(
            MODEL, **unit, max_ram=limit, autotune=True, progress=lambda *x: steps.append(x)
        )
        assert tinykiln.validate(MODEL, **unit).library_sha256 == result.library_sha256
    assert result.inspection.ram <= limit
    assert flash.times_flashed == result.autotune.trials + 1 <= 11
    assert {done for step, done, _ in steps if step == "Timing kernels"} >= set(range(result.autotune.trials))
    return result


@pytest.mark.slow
def test_a_real_board_is_tuned_and_the_summary_says_how_to_repeat_it(tuned, tmp_path):
    assert (tuned.verdict, tuned.timing) == ("pass", "measured")
    assert tuned.autotune.cycles_after <= tuned.autotune.cycles_before
    assert tuned.autotune.kernels > 2 * len(tuned.inspection.layers)
    tinykiln.write_report(tuned, tmp_path / "report.html")
    for text in ("\n".join(deploy_summary(tuned)), (tmp_path / "report.html").read_text(encoding="utf-8")):
        assert f"--kernels {tuned.autotune.file}" in text


@pytest.mark.slow
def test_the_file_serves_other_commands_however_it_was_saved(tuned, tmp_path):
    text, path = tuned.autotune.file.read_text(), tmp_path / "kernels.json"
    expected = kernel_file.read_kernel_file(tuned.autotune.file).choices
    for data in (
        text.replace("\n", "\r\n").encode("utf-8-sig"),
        json.dumps(json.loads(text)).encode("utf-16"),
    ):
        path.write_bytes(data)
        assert kernel_file.read_kernel_file(path).choices == expected
    profiled = tinykiln.profile(MODEL, kernels=path)
    assert profiled.same_plan
    assert profiled.inspection.layers == tuned.inspection.layers
    assert (profiled.inspection.tuned_on, profiled.estimated_cycles) == ("desk", tuned.autotune.cycles_after)


@pytest.mark.slow
def test_a_file_for_something_else_is_refused(tuned, monkeypatch):
    other, path = needs.CHECKOUT / "tests" / "models" / "keras_conv1d_int8.tflite", tuned.autotune.file
    for model, keywords, words in [
        (other, {}, "another model"),
        (MODEL, {"cpu": "cortex-m7"}, "not for a cortex-m7"),
        (MODEL, {"optimize": "ram"}, "--optimize speed"),
        (MODEL, {"io": "float"}, "does not match the layers"),
        (MODEL, {"board": "virtual-u55"}, "has an NPU"),
        (MODEL, {"board": "nrf52840-dk", "max_latency": "1s"}, "measured on desk"),
    ]:
        with pytest.raises(tinykiln.InputError, match=words):
            tinykiln.inspect_model(model, kernels=path, **keywords)
    with pytest.raises(tinykiln.BudgetError, match="plan of --kernels"):
        tinykiln.inspect_model(MODEL, kernels=path, max_ram=tuned.inspection.ram - 1)
    monkeypatch.setattr(kernel_file, "FORMAT", 0)
    with pytest.raises(tinykiln.InputError, match="has format 1"):
        tinykiln.inspect_model(MODEL, kernels=path)
    monkeypatch.undo()
    monkeypatch.setattr(kernel_file.metadata, "version", lambda _: "99.0")
    with pytest.raises(tinykiln.InputError, match=r"this is 99\.0"):
        tinykiln.inspect_model(MODEL, kernels=path)


@pytest.mark.slow
def test_damage_is_refused_or_changes_nothing(tuned, tmp_path):
    data, path, rng = tuned.autotune.file.read_bytes(), tmp_path / "kernels.json", random.Random(0)
    expected, refused = kernel_file.read_kernel_file(tuned.autotune.file).choices, 0
    for _ in range(300):
        at = rng.randrange(len(data))
        rest = rng.choice([b"", data[at + 1 :], data[at + rng.randrange(200) :]])
        path.write_bytes(data[:at] + rng.choice([b"", b"7", b"null", b"\xff", b"[" * 9999]) + rest)
        try:
            assert kernel_file.read_kernel_file(path).choices == expected
        except tinykiln.InputError:
            refused += 1
    assert refused > 200


@pytest.mark.slow
def test_a_model_that_fills_the_board_is_tuned_within_it(tmp_path, monkeypatch):
    monkeypatch.setattr("tinykiln.targets.trials.FLASH_TIMINGS", ())
    model = saved_network(tmp_path / "network.tflite")
    board = small_board(tmp_path, ram=tinykiln.deploy(model, samples=1).ram // 8 * 8)
    result = tinykiln.deploy(model, board=board, samples=1, autotune=True, output=tmp_path)
    assert result.passed
    assert result.ram <= result.board_ram


@pytest.mark.slow
def test_wrong_outputs_save_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("tinykiln.targets.trials.FLASH_TIMINGS", ())
    monkeypatch.setattr("tinykiln.targets.trials.variations", lambda _: [])
    monkeypatch.setattr("tinykiln.flows.validation.compare.differing_calls", lambda *_: [True])
    monkeypatch.setattr("tinykiln.flows.validation.compare.first_difference", lambda *_: "it differs")
    result = tinykiln.deploy(MODEL, samples=1, autotune=True, kernels=tmp_path / "kernels.json")
    assert (result.verdict, result.autotune.file, list(tmp_path.iterdir())) == ("fail", None, [])


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--board", "virtual-m0"], "needs cycles"),
        (["--board", "virtual-u55"], "jobs for the NPU"),
        (["--board", "virtual-m4", "--port", "loop://"], "cannot flash"),
        (["--kernels", MODEL], "would replace it"),
    ],
)
def test_what_cannot_be_tuned_is_refused_at_once(capfd, flags, words):
    status, result = run_json(capfd, "deploy", MODEL, "--autotune", *flags)
    assert (status, words in result["error"]) == (2, True)


@pytest.mark.slow
def test_a_board_that_is_flashed_by_hand_and_a_folder_are_refused(exported, capfd):
    with pytest.raises(tinykiln.InputError, match="cannot flash desk"):
        tinykiln.deploy(MODEL, board=real_board(ManualFlasher.model_construct(kind="manual")), autotune=True)
    assert main(["deploy", str(exported), "--name", "digits", "--autotune"]) == 2
    assert "--autotune cannot apply" in capfd.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cpu", "optimize"), [("cortex-m0plus", "ram"), ("cortex-m7", "speed"), ("cortex-m55", "ram")]
)
def test_any_trial_can_be_built_again_from_its_choices(cpu, optimize):
    rng = np.random.default_rng(len(cpu + optimize))
    graph = random_graphs.random_network(rng) if optimize == "ram" else random_loops.random_program(rng)[0]
    options = BuildOptions(find_core(cpu), optimize=optimize)
    trials, tried = Trials(graph, options), []
    slow = replace(trials.told, flash=replace(trials.told.flash, wait_states=4, code_cache=1024))
    for assumption in (trials.told, *variations(slow)):
        choices = trials.assuming(assumption, options).choices
        layers = (replace(each, cycles=int(rng.integers(1000, 99999))) for each in choices.layers)
        tried.append(replace(choices, layers=tuple(layers)))
    mix = trials.mixing(tried[0], tried, options)
    assert mix.choices.cycles <= tried[0].cycles
    assert (
        compile_graph(graph, replace(options, choices=mix.choices, trace=True)).archive == mix.build().archive
    )


@pytest.mark.parametrize("seed", range(5))
def test_a_kernel_that_does_not_fit_costs_no_other_layer_its_gain(seed):
    rng, assumption = random.Random(seed), Assumption(FlashTiming(), "cortex-m4")

    def trial(number):
        kernels = (KernelSignature(f"{number}", 1, rng.randrange(100) if number else 0, 0) for _ in range(12))
        layers = (ChosenKernel("layer", assumption, kernel, 0, rng.randrange(10**6)) for kernel in kernels)
        return KernelChoices(assumption, tuple(layers))

    trials = [trial(number) for number in range(6)]
    best = mixed(trials[0], trials, lambda each: all(layer.kernel.scratch < 50 for layer in each.layers))
    for chosen, *tried in zip(best.layers, *(each.layers for each in trials), strict=True):
        assert chosen.cycles == min(each.cycles for each in tried if each.kernel.scratch < 50)
