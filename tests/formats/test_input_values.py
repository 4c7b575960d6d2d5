"""Inputs that are fixed at import."""

import numpy as np
import pytest

from support.onnx_models import model, saved
from tinykiln import ops
from tinykiln.errors import InputError
from tinykiln.formats import load_model
from tinykiln.formats.input_values import with_fixed
from tinykiln.formats.models import import_model
from tinykiln.formats.onnx import parse
from tinykiln.formats.tflite import serialize

TEXT = """(int32[2] count, float[2] x, bool flag, float gain) => (y) {
    a = Cast<to = 1>(count) b = Mul(x, gain) y = Where(flag, a, b) }"""


@pytest.fixture(params=["onnx", "tflite"])
def path(request, tmp_path):
    if request.param == "onnx":
        return saved(model(TEXT), tmp_path)
    (tmp_path / "model.tflite").write_bytes(serialize(parse(model(TEXT))))
    return tmp_path / "model.tflite"


@pytest.mark.slow
def test_values_as_people_type_them(path):
    for count, wanted in {
        "7": [7, 7],
        "1,-2": [1, -2],
        " [1, 2] ": [1, 2],
        "1.6e4;3.0": [16000, 3],
        "1 2": [1, 2],
    }.items():
        graph, fixed = import_model(path, (), ["gain = .5", f"count={count}", "flag=True"])
        x = np.float32([4, 6])
        assert ops.execute(graph, [x])[0].tolist() == wanted
        whole = with_fixed([x], fixed)
        assert [value.dtype.name for value in whole] == ["int32", "float32", "bool", "float32"]
        assert ops.execute(load_model(path), whole)[0].tolist() == wanted


@pytest.mark.parametrize(
    ("values", "named"),
    [
        (["16000"], "names no input"),
        (["rate=1"], "'rate', which is not an input"),
        (["gain=1", "gain=2"], "twice"),
        (["count=1,2,3"], "3 values"),
        *(([f"count={word}"], "whole number") for word in ("0.5", "3e9", "1e999999999", "16k", "", "snan")),
        *(([f"gain={word}"], "finite") for word in ("nan", "1e39")),
        (["flag=2"], "true or false"),
        (["count=1", "x=1", "flag=0", "gain=1"], "every input"),
    ],
)
def test_refusals(path, values, named):
    with pytest.raises(InputError, match=named):
        load_model(path, input_values=values)
