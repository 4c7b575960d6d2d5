"""The recurrent operators beyond their rows: random quantized layers, hybrid weights and refusals."""

from dataclasses import replace

import numpy as np
import pytest
from operators import cases_recurrent as layers
from operators.rows import constant, model_file
from operators.test_suite import in_a_row, run_outside

from support import cores
from tinykiln.errors import GraphError, UnsupportedError
from tinykiln.formats.tflite import parse


def assert_runs_as(case, reference):
    samples = case.samples(12)
    expected = run_outside(reference.oracle, model_file({"layer": reference}), samples, 1)
    for (got,), (wanted,) in zip(
        in_a_row(parse(model_file({"layer": case})), samples), expected, strict=True
    ):
        cores.assert_agrees(got, wanted)


def with_input(case, position, tensor):
    return replace(case, inputs=[*case.inputs[:position], tensor, *case.inputs[position + 1 :]])


@pytest.mark.sampled
@pytest.mark.parametrize("seed", cores.seeds(4))
@pytest.mark.parametrize("type", ["int8", "int16"])
@pytest.mark.parametrize("make", [layers.integer_lstm, layers.svdf])
def test_random_quantized_layers_equal_tflm(make, type, seed):
    case = make(np.random.default_rng(seed), type)
    assert_runs_as(case, case)


@pytest.mark.parametrize("name", ["lstm", "svdf"])
def test_hybrid_layers_equal_their_dequantized_form(name):
    rng = np.random.default_rng(0)
    hybrid = real = layers.float_lstm(rng, "", shown=4) if name == "lstm" else layers.svdf(rng, "float32")
    for position, x in enumerate(real.inputs):
        if x and x.value is not None and len(x.shape) == 2:
            steps = np.round(x.value * 32)
            hybrid = with_input(hybrid, position, constant(steps, "int8", 1 / 32))
            real = with_input(real, position, constant(steps / 32, "float32"))
    assert_runs_as(hybrid, real)


@pytest.mark.parametrize(
    ("position", "tensor", "error", "message"),
    [
        (1, None, UnsupportedError, "cannot have coupled gates"),
        (2, constant(np.zeros((3, 3)), "int8", 1), GraphError, r"input 2 must be \[\d+, \d+\], not \[3, 3\]"),
        (13, None, GraphError, "input 13 is missing"),
    ],
)
def test_an_lstm_that_cannot_run_says_why(position, tensor, error, message):
    case = with_input(layers.integer_lstm(np.random.default_rng(0), "int8"), position, tensor)
    with pytest.raises(error, match=message):
        parse(model_file({"layer": case}))
