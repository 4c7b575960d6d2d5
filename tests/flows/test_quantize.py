import hashlib
import shlex
import shutil
import tracemalloc

import numpy as np
import pytest

import tinykiln
from support import float_graphs, onnx_models, oracle
from support.example import MODEL, SAMPLES, run_json
from support.quantizing import CALIBRATION, FLOAT_MODEL, outlier_arguments, save_samples
from tinykiln.cli import main
from tinykiln.formats import load_model, load_samples
from tinykiln.formats.tflite import serialize
from tinykiln.graph import Graph


@pytest.fixture(scope="module")
def images():
    with np.load(SAMPLES) as file:
        return file["x"][:40], file["y"][:40]


@pytest.fixture
def few(tmp_path, images):
    np.savez(tmp_path / "few.npz", x=images[0][:24], y=images[1][:24])
    return tmp_path / "few.npz"


def test_the_figures_are_those_of_the_saved_file_on_tflite_runtime(tmp_path, capfd, few):
    saved = tmp_path / "new" / "q.tflite"
    status, result = run_json(
        capfd, "quantize", FLOAT_MODEL, "--calibration", few, "--data", SAMPLES, "-o", saved
    )
    assert (status, result["evaluated_on"], result["samples"], result["warnings"]) == (0, "data", 200, [])
    assert result["sha256"] == hashlib.sha256(saved.read_bytes()).hexdigest()
    samples, confusion = load_samples(SAMPLES, load_model(saved)), np.zeros((10, 10), int)
    _, (output,) = oracle.runtime().load(saved.read_bytes())
    for sample, label in zip(samples, samples.labels, strict=True):
        confusion[label, oracle.runtime().run(sample, [output.tensor])[0].argmax()] += 1
    assert result["confusion"] == confusion.tolist()
    assert result["accuracy"] == confusion.trace() / 200 > 0.96


@pytest.mark.slow
def test_the_advice_on_a_planted_outlier_recovers_the_accuracy(tmp_path, capfd):
    name, saved, page = "it's $planted", tmp_path / "q.tflite", tmp_path / "r.html"
    command = ["quantize", *outlier_arguments(tmp_path, name), "-o", saved, "--max-accuracy-drop", "3%"]
    assert main([*map(str, command), "--report", str(page)]) == 1
    lines = capfd.readouterr().out.splitlines()
    assert (lines[0].split()[0], saved.exists(), page.exists()) == ("FAIL", False, True)
    worst = next(index for index, line in enumerate(lines) if line.startswith("The worst layers")) + 1
    assert name in lines[worst]
    status, result = run_json(capfd, *command, *shlex.split(lines[worst + 1])[1:])
    assert (status, result["verdict"], saved.exists()) == (0, "pass", True)
    assert result["accuracy"] >= 0.97


@pytest.mark.parametrize(
    ("factor", "warning"),
    [(1, None), (255, "far outside the calibrated"), (1 / 255, "little of the calibrated")],
)
def test_other_data_is_warned_of_and_changes_no_choice(tmp_path, images, few, factor, warning):
    np.savez(tmp_path / "data.npz", x=images[0] * factor)
    alone = tinykiln.quantize_model(FLOAT_MODEL, calibration=few)
    result = tinykiln.quantize_model(FLOAT_MODEL, calibration=few, data=tmp_path / "data.npz")
    assert (alone.evaluated_on, alone.sha256, alone.layers) == ("calibration", result.sha256, result.layers)
    assert [warning in each for each in result.warnings] == [True] * bool(warning)


def test_unusable_labels_stop_only_what_needs_them(tmp_path, images):
    np.savez(path := tmp_path / "odd.npz", x=images[0][:3], y=[50, 60, 70])
    result = tinykiln.quantize_model(FLOAT_MODEL, calibration=path)
    assert (result.accuracy, result.agreement) == (None, 1)
    assert ["only 3" in result.warnings[0], "labels are not used" in result.warnings[1]] == [True, True]
    for needs_them in ({"data": path}, {"max_accuracy_drop": 0.01}):
        with pytest.raises(tinykiln.InputError, match="'50'"):
            tinykiln.quantize_model(FLOAT_MODEL, calibration=path, **needs_them)


def test_a_model_with_no_classes_gets_errors_and_float_layers_a_warning(tmp_path):
    text = "(float[1,8] x) => (float[1,8] y) { a = MatMul(x, w)  b = Sqrt(a)  y = MatMul(b, w) }"
    model = onnx_models.saved(onnx_models.model(text, w=np.eye(8)), tmp_path)
    np.savez(tmp_path / "x.npz", x=np.random.default_rng(0).normal(size=(30, 8)), y=[0, 1] * 15)
    result = tinykiln.quantize_model(model, calibration=tmp_path / "x.npz")
    assert (result.accuracy, result.agreement, result.confusion) == (None, None, None)
    assert any("float, which is slower" in each for each in result.warnings)
    tinykiln.write_report(result, tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert ("RMS error" in page, "Confusion" in page) == (True, False)


@pytest.mark.parametrize(
    ("flags", "edges"),
    [(["--io", "float"], "float32"), (["--io", "UINT8"], "uint8"), (["--activations", "int16"], "int16")],
)
def test_edges_follow_the_flags(tmp_path, capfd, few, flags, edges):
    saved = tmp_path / "q.tflite"
    _, result = run_json(capfd, "quantize", FLOAT_MODEL, "--calibration", few, "-o", saved, *flags)
    graph = load_model(saved)
    assert (graph.inputs[0].element_type, graph.outputs[0].element_type, result["agreement"]) == (
        edges,
        edges,
        1,
    )


def test_compare_finds_the_outlier_without_names(tmp_path, capfd):
    model, _, calibration, _, data, *_ = outlier_arguments(tmp_path, "planted")
    ours = tinykiln.quantize_model(
        model, calibration=calibration, data=data, output=tmp_path / "q.tflite", min_fidelity=0
    )
    graph = load_model(tmp_path / "q.tflite")
    for node in graph.layers:
        node.output.annotations["name"] = node.name[::-1]
    (tmp_path / "theirs.tflite").write_bytes(serialize(graph))
    status, result = run_json(
        capfd, "quantize", model, "--compare", tmp_path / "theirs.tflite", "--data", data
    )
    assert (status, result["accuracy"], result["files"]) == (0, ours.accuracy, [])
    assert result["worst_layers"][0]["layer"] == "detnalp"
    assert result["changed"][0]["name"] == f"{data}, sample {ours.changed[0].index}"


def test_compare_warns_of_a_model_with_other_weights(tmp_path):
    model, _, calibration, *_ = outlier_arguments(tmp_path, "planted")
    (other := tmp_path / "other.tflite").write_bytes(
        serialize(float_graphs.with_an_outlier(np.random.default_rng(1)))
    )
    tinykiln.quantize_model(other, calibration=calibration, output=tmp_path / "q.tflite", ranges="min-max")
    result = tinykiln.quantize_model(model, calibration=calibration, compare=tmp_path / "q.tflite")
    assert any("resemble no float layer" in each for each in result.warnings)


USUAL = ["quantize", FLOAT_MODEL, "--calibration", CALIBRATION, "-o", "q.tflite"]


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (USUAL[:4], "'-o'"),
        (["quantize", FLOAT_MODEL, "-o", "q.tflite"], "--calibration"),
        (["quantize", "int8.tflite", *USUAL[2:]], "quantized already"),
        (["quantize", "int8.tflite", *USUAL[2:5], "./int8.tflite"], "overwrite the model"),
        ([*USUAL[:5], CALIBRATION], "overwrite the calibration data"),
        ([*USUAL[:5], "q.onnx"], ".tflite"),
        ([*USUAL, "--max-accuracy-drop", "1%"], "needs labels"),
        ([*USUAL, "--max-accuracy-drop", "2"], "90%"),
        ([*USUAL, "--ranges", "best"], "least-error"),
        ([*USUAL, "--weights", "int2"], "int4"),
        ([*USUAL, "--weights", "int4", "--activations", "int16"], "cannot be used with"),
        ([*USUAL, "--max-flash", "lots"], "40K"),
        ([*USUAL, "--cpu", "cortex-m4"], "Add --max-flash"),
        ([*USUAL, "--max-flash", "9K", "--cpu", "cortex-m4", "--board", "virtual-m4"], "either"),
        ([*USUAL[:4], "--compare", MODEL, "--max-flash", "9K"], "--max-flash has no effect"),
        (["inspect", FLOAT_MODEL, "--tune"], "Add --calibration"),
        ([*USUAL, "--io", "int16"], "int8 activations"),
        ([*USUAL, "--int16", "dence"], "'dense'"),
        ([*USUAL, "--keep-float", ""], "empty"),
        ([*USUAL, "--compare", MODEL], "-o has no effect"),
        (["quantize", FLOAT_MODEL, "--compare", MODEL], "--data or --calibration"),
        ([*USUAL[:4], "--compare", FLOAT_MODEL], "no quantized"),
        (["quantize", MODEL, "--compare", FLOAT_MODEL, "--data", SAMPLES], "float model as MODEL"),
        (["deploy", FLOAT_MODEL, "--max-accuracy-drop", "1%"], "Add --calibration"),
        (["inspect", FLOAT_MODEL, "--int16", "dense"], "Add --calibration"),
    ],
)
def test_misuse_is_refused_and_writes_nothing(tmp_path, monkeypatch, capfd, arguments, words):
    monkeypatch.chdir(tmp_path)
    shutil.copy(MODEL, "int8.tflite")
    status, result = run_json(capfd, *arguments)
    assert (status, words in f"{result['error']} {result['remedy']}") == (2, True), result
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [MODEL.read_bytes()]


@pytest.mark.slow
def test_peak_memory_is_flat_at_ten_times_the_samples(tmp_path):
    rng, graph = np.random.default_rng(0), Graph()
    graph.outputs = [float_graphs.dense(graph, float_graphs.float_input(graph, (1, 8192)), 4, rng)]
    (tmp_path / "m.tflite").write_bytes(serialize(graph))

    def peak(count):
        samples = save_samples(tmp_path / "x.npz", graph, count, rng)
        tracemalloc.start()
        try:
            tinykiln.quantize_model(tmp_path / "m.tflite", calibration=samples, data=samples)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    tinykiln.quantize_model(
        tmp_path / "m.tflite", calibration=save_samples(tmp_path / "x.npz", graph, 2, rng)
    )
    assert peak(1000) < 1.15 * peak(100)
