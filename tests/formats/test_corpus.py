"""Published models, against outside runtimes and the vectors that those made."""

import numpy as np
import pytest

from support import needs, oracle
from support.recordings import assert_same, in_runtime, recording
from tinykiln.formats import load_model, load_samples
from tinykiln.formats.source_check import check_against_source
from tinykiln.formats.source_check.tflite import compare
from tinykiln.formats.tflite import parse, serialize
from tinykiln.ops import execute

MODELS = [
    *(f"mlperf_{name}_int8" for name in ("ad01", "kws", "resnet", "sww", "vww")),
    "tflm_hello_world_int8",
    "tflm_micro_speech_int8",
    "tflm_person_detect_int8",
]


def model_path(name):
    return needs.corpus() / "models" / f"{name}.tflite"


def vectors(name):
    with np.load(needs.corpus() / "vectors" / f"{name}.npz") as file:
        return file["in0"][:4], file["out0"][:4]


@pytest.mark.parametrize("name", MODELS)
def test_outputs_equal_the_vectors(name):
    graph = load_model(model_path(name))
    for x, expected in zip(*vectors(name), strict=True):
        np.testing.assert_array_equal(execute(graph, [x])[0], expected, strict=True)


@pytest.mark.parametrize("name", MODELS)
def test_every_layer_equals_tflite_runtime(name):
    model = model_path(name).read_bytes()
    check = compare(oracle.runtime(), model, parse(model), [vectors(name)[0]])
    assert check.status == "match", check.detail


@pytest.mark.sampled
@pytest.mark.parametrize("name", MODELS)
def test_the_source_check(name):
    check = check_against_source(model_path(name), load_model(model_path(name)), [vectors(name)[0]])
    assert check.status == "match", check.detail
    assert len(check.detail) < 160


@pytest.mark.slow
def test_every_file_loads():
    for path in needs.corpus().glob("models/*.tflite"):
        assert load_model(path).layers


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mww_okay_nabu_v2", "mww_okay_nabu_v2_cut"])
def test_resource_variables_carry_from_step_to_step_also_after_saving(name):
    graph = load_model(model_path(name))
    with np.load(needs.corpus() / "vectors" / f"{name}.npz") as file:
        samples, expected = file["in0"][:, None], file["out0"][:, None]
    assert_same(recording(graph, samples), expected)
    assert_same(in_runtime(oracle.runtime(), serialize(graph), samples), expected)


def test_real_samples_give_about_the_published_accuracy():
    graph = load_model(model_path("mlperf_kws_int8"))
    samples = load_samples(needs.corpus() / "data" / "kws_test.npz", graph)
    guesses = [execute(graph, [x])[0].argmax() for x in samples.inputs[0][::40]]
    assert np.mean(guesses == samples.labels[::40]) > 0.85
