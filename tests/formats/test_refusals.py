"""Refusals that name a cause which the user can act on."""

import numpy as np
import pytest

from support import onnx_models
from support.tflite_files import dense_graph, operator_code, packed, saved, unpacked
from tinykiln import deploy, ops
from tinykiln.errors import InputError, UnsupportedError
from tinykiln.formats import load_model, onnx, tflite
from tinykiln.graph import ElementType, Graph, TensorType


@pytest.mark.parametrize(
    ("name", "cause", "remedy"),
    [
        ("ethos-u", "Vela has already compiled", "from before Vela, with --npu"),
        ("FlexTensorListReserve", "SELECT_TF_OPS", "fixed batch size"),
        ("FlexErfc", "SELECT_TF_OPS", "TFLITE_BUILTINS"),
    ],
)
def test_another_tools_operator_is_named_as_that(name, cause, remedy):
    model = unpacked(dense_graph([[1, 2]]))
    model.operatorCodes = [operator_code("CUSTOM", name)]
    with pytest.raises(UnsupportedError, match=cause) as caught:
        tflite.parse(packed(model))
    assert remedy in caught.value.remedy


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_weights_must_be_finite(bad):
    with pytest.raises(InputError, match="weights of 'y' hold NaN"):
        tflite.parse(tflite.serialize(dense_graph([[1, bad]])))
    with pytest.raises(InputError, match="hold NaN"):
        onnx.parse(onnx_models.model("(float[1,2] x) => (y) { y = MatMul(x, w) }", w=[[1.0], [bad]]))


def test_a_mask_may_be_infinite_but_not_nan():
    text = "(float[1,2] x) => (y) { y = Add(x, w) }"
    onnx_models.assert_like_runtime(onnx_models.model(text, w=[0, -np.inf]), [np.ones((1, 2), "f")])
    with pytest.raises(InputError, match="hold NaN"):
        onnx.parse(onnx_models.model(text, w=[0, np.nan]))


def test_a_tflite_input_that_must_be_constant_is_named_and_can_be_fixed(tmp_path):
    graph, x = Graph(), np.arange(24, dtype="f").reshape(2, 3, 4)
    source = graph.add_input(TensorType(ElementType.FLOAT32, x.shape), "x")
    graph.outputs = [graph.add(ops.Transpose((2, 0, 1)), source)]
    model = unpacked(graph)
    (main,) = model.subgraphs
    main.inputs = main.operators[0].inputs
    order = main.tensors[main.inputs[1]]
    order.name, order.buffer = "order", 0
    path = saved(model, tmp_path / "m.tflite")
    with pytest.raises(UnsupportedError) as caught:
        load_model(path)
    assert "with: --input-value order=VALUE\n" in caught.value.remedy
    (y,) = ops.execute(load_model(path, input_values=["order=2,0,1"]), [x])
    np.testing.assert_array_equal(y, x.transpose(2, 0, 1))


def test_a_refusal_is_short_however_much_is_unsupported():
    kinds = ["Atan"] * 300 + [f"own.Op{number}" for number in range(100)]
    layers = " ".join(f"v{at + 1} = {kind}(v{at})" for at, kind in enumerate(kinds))
    with pytest.raises(UnsupportedError) as caught:
        onnx.parse(onnx_models.model(f"(float[2] v0) => (v400) {{ {layers} }}"))
    first, *lines, rest = caught.value.message.splitlines()
    assert first == "tinykiln does not support these parts of the model:"
    assert lines[0] == "  Atan: the operator is not supported ('v1', 'v2', 'v3' and 297 more)"
    assert rest.startswith("  and 93 more: own:Op7, own:Op8,")
    assert len(str(caught.value)) < 1000
    assert len(caught.value.remedy.splitlines()) == 1


def test_a_model_with_no_inputs_is_refused(tmp_path):
    with pytest.raises(InputError, match="the model has no inputs"):
        deploy(onnx_models.saved(onnx_models.model("() => (y) { y = Neg(w) }", w=(3,)), tmp_path))
