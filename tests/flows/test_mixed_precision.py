import json
import re
from functools import partial, reduce

import numpy as np
import pytest

import tinykiln
from support import float_graphs
from support.example import SAMPLES, run_json
from support.quantizing import CALIBRATION, FLOAT_MODEL, save_samples
from tinykiln import ops
from tinykiln.cli import main
from tinykiln.formats import load_model
from tinykiln.formats.tflite import serialize
from tinykiln.graph import Graph
from tinykiln.quantize.calibrate import Calibration

INPUTS, CLASSES = 256, 8


def dense(x, weights, bias=0, name="<twin>"):
    graph = x.node.graph
    constants = (np.float32(weights), np.full(len(weights), bias, np.float32))
    y = graph.add(ops.FullyConnected(), x, *map(graph.add_constant, constants))
    y.annotations["name"] = name
    return y


def files(folder, build):
    rng, graph = np.random.default_rng(0), Graph()
    graph.outputs = [build(float_graphs.float_input(graph, (1, INPUTS)), rng)]
    (folder / "m.tflite").write_bytes(serialize(graph))
    samples = {
        each: save_samples(folder / f"{each}.npz", graph, 100, rng) for each in ("calibration", "data")
    }
    return {"model": folder / "m.tflite", **samples}


def summed(*gains):
    """Dense layers of one size and one name, each as loud as its gain."""

    def build(x, rng):
        parts = [dense(x, gain * rng.normal(size=(CLASSES, INPUTS)) / 16) for gain in gains]
        return reduce(partial(x.node.graph.add, ops.Add()), parts)

    return build


@pytest.fixture(scope="module")
def branches(tmp_path_factory):
    return files(tmp_path_factory.mktemp("branches"), summed(0.1, 1, 0.02))


def saved_bits(path):
    layers = [node for node in load_model(path).layers if isinstance(node.op, ops.Linear)]
    return {node.name: node.inputs[1].quantization.bits or 8 for node in layers}


def narrow(result):
    return [layer.weights == "int4" for layer in result.mix.layers]


@pytest.mark.slow
def test_a_shrinking_budget_takes_bits_from_the_least_sensitive_layers_first(branches, tmp_path):
    plain, saved = tinykiln.quantize_model(**branches), tmp_path / "q.tflite"
    roomy = tinykiln.quantize_model(**branches, max_flash=plain.size)
    assert (plain.mix, roomy.sha256, roomy.mix.points) == (None, plain.sha256, ())
    for short, expected in ((1, [False, False, True]), (900, [True, False, True])):
        result = tinykiln.quantize_model(**branches, max_flash=plain.size - short, output=saved)
        assert narrow(result) == expected
        assert saved_bits(saved) == {layer.name: int(layer.weights[3:]) for layer in result.mix.layers}
        assert saved.stat().st_size == result.mix.size <= plain.size - short
        assert (result.mix.chosen_on, result.mix.data_measurements) == ("calibration", 1)
    blind = tinykiln.quantize_model(**branches | {"data": None}, max_flash=plain.size - short)
    assert blind.sha256 == result.sha256
    tinykiln.write_report(result, tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert page.count("<circle") == 2 * len(result.mix.points) > 4
    assert ("Accuracy against size" in page, "&lt;twin&gt;" in page, "<twin>" in page) == (True, True, False)


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--weights", "int8"], ["--activations", "int16"]])
def test_a_budget_that_nothing_meets_gives_the_least_that_would_do(branches, tmp_path, capfd, flags):
    command = ["quantize", branches["model"], "--calibration", branches["calibration"], *flags]
    command += ["-o", tmp_path / "q.tflite", "--max-flash"]
    status, refusal = run_json(capfd, *command, "1K")
    assert (status, "four-bit" in refusal["error"], list(tmp_path.iterdir())) == (1, not flags, [])
    least = re.search(r"at least ([\d,]+) bytes", refusal["error"])[1].replace(",", "")
    status, result = run_json(capfd, *command, least)
    assert (status, result["size"]) == (0, int(least))


@pytest.mark.slow
@pytest.mark.parametrize("has_labels", [True, False])
def test_an_accuracy_limit_raises_only_the_layer_that_matters(branches, tmp_path, has_labels):
    with np.load(branches["calibration"]) as file:
        np.savez(tmp_path / "c.npz", **{key: file[key] for key in "xy"[: 1 + has_labels]})
    keywords = branches | {"calibration": tmp_path / "c.npz", "weights": "int4"}
    result = tinykiln.quantize_model(**keywords, max_accuracy_drop="4%")
    assert (result.passed, narrow(result)) == (True, [True, False, True])
    assert (result.mix.chosen_on, result.mix.data_measurements, result.warnings) == ("calibration", 2, ())
    assert result.mix.layers[1].reason == "widened to keep the accuracy"


def test_a_layer_that_int8_ruins_gets_int16_and_the_edges_stay(tmp_path, capfd):
    def build(x, rng):
        offset = dense(dense(x, rng.normal(size=(CLASSES, INPUTS)) / 16), np.eye(CLASSES), 300, "offset")
        return dense(dense(offset, np.eye(CLASSES), -300), np.eye(CLASSES))

    (model, calibration, data), saved = files(tmp_path, build).values(), tmp_path / "q.tflite"
    command = ["quantize", model, "--calibration", calibration, "--data", data, "-o", saved]
    command += ["--max-accuracy-drop", "5%", "--min-fidelity", "0"]
    assert main(list(map(str, command))) == 0
    out = capfd.readouterr().out
    assert re.search(r"offset .* int16 .*widened to keep the accuracy", out)
    assert "after the first model missed the limit on --data" in out
    graph = load_model(saved)
    assert [x.element_type for x in (*graph.inputs, *graph.outputs)] == ["int8", "int8"]


@pytest.mark.slow
def test_a_choice_that_needed_the_data_says_so(tmp_path):
    """The calibration labels are the least likely classes, so there no mix seems to lose anything."""
    keywords = files(tmp_path, summed(1, 1, 1))
    with np.load(keywords["calibration"]) as file:
        x, graph = file["x"], load_model(keywords["model"])
    np.savez(keywords["calibration"], x=x, y=[ops.execute(graph, [each])[0].argmin() for each in x])
    result = tinykiln.quantize_model(**keywords, weights="int4", max_accuracy_drop="3%")
    assert (result.passed, result.mix.chosen_on) == (True, "data")
    assert f"{result.mix.data_measurements} models were tried on --data" in result.warnings[0]


@pytest.mark.slow
def test_the_flash_budget_outranks_the_accuracy(branches, tmp_path):
    least = tinykiln.quantize_model(**branches, weights="int4").size
    result = tinykiln.quantize_model(
        **branches, max_flash=least + 200, max_accuracy_drop="1%", output=tmp_path / "q.tflite"
    )
    assert (result.passed, all(narrow(result)), list(tmp_path.iterdir())) == (False, True, [])
    assert "within --max-flash" in result.failures[-1]


@pytest.mark.slow
def test_only_the_chosen_mix_is_tuned(branches, monkeypatch):
    finish, tuned, steps = Calibration.quantized, [], set()

    def counting(self, settings, *rest):
        tuned.append(settings.tune)
        return finish(self, settings, *rest)

    monkeypatch.setattr(Calibration, "quantized", counting)
    result = tinykiln.quantize_model(
        **branches, max_flash="8K", tune=True, progress=lambda step, done, total: steps.add(step)
    )
    assert (sum(tuned), any(narrow(result)), any("Tuning" in step for step in steps)) == (1, True, True)
    assert result.tuning.snr_after_db >= result.tuning.snr_before_db


@pytest.mark.slow
def test_a_library_is_held_to_its_real_flash(tmp_path):
    keywords = {"calibration": CALIBRATION, "optimize": "flash"}
    plain = tinykiln.compile_model(FLOAT_MODEL, cpu="cortex-m4", output=tmp_path / "a", **keywords)
    roomy = tinykiln.compile_model(
        FLOAT_MODEL, cpu="cortex-m4", output=tmp_path / "b", max_flash=plain.flash, **keywords
    )
    assert roomy.library_sha256 == plain.library_sha256
    assert "tune" not in json.loads((tmp_path / "b" / "model.json").read_bytes())["options"]
    tight = tinykiln.deploy(FLOAT_MODEL, data=SAMPLES, samples=8, max_flash=plain.flash - 1, **keywords)
    assert (tight.passed, tight.mismatches, any(narrow(tight.quantization))) == (True, 0, True)
    assert tight.inspection.flash == tight.quantization.mix.size < plain.flash
