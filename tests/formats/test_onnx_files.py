"""Edges, external data, refusals and damage."""

import pickle

import numpy as np
import onnx
import pytest

import tinykiln
from support import cores
from support.onnx_models import EXPORTED, model, saved
from tinykiln import ops
from tinykiln.errors import InputError, UnsupportedError
from tinykiln.formats import load_model
from tinykiln.formats.onnx import parse
from tinykiln.formats.source_check import check_against_source


def dense():
    return model("(float[N, 40] x) => (float[N, 30] y) { y = MatMul(x, w) }", w=(40, 30))


def test_edges_keep_their_order_names_and_types():
    text = """(float[N, 2, T] b, int32[3] a, float[1] unused) => (z, y, same, b2, fixed) {
        y = Conv(b, w)  z = Neg(a)  same = Identity(y)  b2 = Identity(b)  fixed = Shape(b) }"""
    made = model(text, w=(4, 2, 3))
    with pytest.raises(InputError, match="--input-shape b=1,2,T"):
        parse(made)
    graph = parse(made, ["1,2,9"])
    assert [f"{x.name} {x.type}" for x in (*graph.inputs, *graph.outputs)] == [
        *("b float32[1,2,9]", "a int32[3]", "unused float32[1]", "z int32[3]", "y float32[1,4,7]"),
        *("same float32[1,4,7]", "b2 float32[1,2,9]", "fixed int64[3]"),
    ]
    assert graph.inputs[0].annotations["channel_axis"] == graph.outputs[1].annotations["channel_axis"] == 1


def test_an_input_that_the_file_transposes_is_not_channels_first():
    text = "(float[1, 5, 5, 2] x) => (y) { a = Transpose<perm = [0, 3, 1, 2]>(x) y = Conv(a, w) }"
    assert "channel_axis" not in parse(model(text, w=(4, 2, 3, 3))).inputs[0].annotations


def test_local_functions_are_inlined():
    text = '(float[2] x) => (float[2] y) { y = own.Twice(x) } <domain: "own", opset_import: ["": 19]>'
    graph = parse(model(f"{text} Twice (a) => (b) {{ b = Add(a, a) }}"))
    assert ops.execute(graph, [np.float32([1, 2])])[0].tolist() == [2, 4]


@pytest.mark.slow
@pytest.mark.parametrize("operator", ["Sigmoid", "Softplus", "Mish", "Tanh", "Elu", "Selu", "Celu", "Erf"])
def test_a_lone_score_matches_the_runtime_however_small(tmp_path, operator):
    path = saved(model(f"(float[1] x) => (y) {{ a = {operator}(x) y = Neg(a) }}"), tmp_path)
    result = check_against_source(
        path, load_model(path), [np.linspace(-30, 30, 241, dtype=np.float32)[:, None]]
    )
    assert result.status == "match", result.detail


def test_everything_unsupported_is_named_at_once():
    text = """(float[1, 4, 4] x, float[2, 4, 1] w, double[2] d) => (y, z, c) {
        [first] a = own.Magic(x)  b = Relu(a)  [second] y = Atan(b)
        [third] e = Det(x)  [fourth] z = Cast<to = 10>(e)  [fifth] c = Conv(x, w)  [dead] f = Tan(x) }"""
    with pytest.raises(UnsupportedError) as refusal:
        parse(model(text))
    message = str(refusal.value)
    for named in ("own:Magic", "Atan", "Det", "float16", "double", "constants", "docs/operators.md"):
        assert named in message
    assert all(f"'{name}'" in message for name in ("first", "second", "third", "fourth", "fifth", "d"))
    assert "Relu" not in message
    assert "dead" not in message


@pytest.mark.parametrize(
    ("body", "opset", "constants", "named"),
    [
        ("y = Add(x, x)", 6, {}, "opset 6"),
        ("y = Add(x, x)", 99, {}, "opset 99"),
        ("y = Add(x, nowhere)", 13, {}, "'nowhere'"),
        ("y = Neg(x) y = Abs(x)", 13, {}, "two sources"),
        ("y = Reshape(x, s)", 13, {"s": [7]}, "Reshape 'y'"),
        ("y = Gather(x, i)", 13, {"i": [5]}, "index"),
        ("y = Dropout(x, r, t)", 13, {"r": 0.5, "t": True}, r"model.eval\(\)"),
        ("y = RandomUniform<shape = [2]>()", 13, {}, "RandomUniform"),
        ("c = ConstantOfShape(s) y = Add(x, c)", 13, {"s": [2**20, 2**20, 1]}, "limit"),
        ("y = Range(a, b, c)", 13, {"a": 0, "b": 2**40, "c": 1}, "limit"),
        ("y = Tile(x, r)", 13, {"r": [2**20, 2**20]}, "limit"),
    ],
)
def test_refusals(body, opset, constants, named):
    with pytest.raises(InputError, match=named):
        parse(model(f"(float[2, 3] x) => (y) {{ {body} }}", opset, **constants))


@pytest.mark.parametrize(
    "text", ["(float[2] x) => (y) { y = Slice(x, one, one) }", "(float[0, 3] x) => (y) { y = ReduceSum(x) }"]
)
def test_an_empty_edge_is_refused(tmp_path, text):
    with pytest.raises(UnsupportedError, match="empty tensor"):
        tinykiln.deploy(saved(model(text, one=[1]), tmp_path), samples=2)


def test_inputs_that_share_a_name_are_refused(tmp_path):
    made = model("(float[2] x) => (y) { y = Relu(x) }")
    made.graph.input.append(made.graph.input[0])
    with pytest.raises(InputError, match="two of its inputs are named 'x'"):
        load_model(saved(made, tmp_path))


@pytest.fixture
def external(tmp_path):
    (tmp_path / "model").mkdir()
    path = tmp_path / "model" / "dense.onnx"
    onnx.save(dense(), path, save_as_external_data=True, location="dense.data")
    return path


@pytest.mark.slow
def test_a_deployment_keeps_external_data_inside_its_model(external, tmp_path):
    result = tinykiln.deploy(external, samples=2, output=tmp_path / "kept")
    assert (result.verdict, result.source_check) == ("pass", "match")
    (node,) = load_model(tmp_path / "kept" / "dense.onnx").layers
    np.testing.assert_array_equal(
        node.inputs[1].value.T, onnx.numpy_helper.to_array(dense().graph.initializer[0])
    )


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_cannot_leave_the_folder(external, tmp_path, way):
    outside = (external.parent / "dense.data").rename(tmp_path / "dense.data")
    made = onnx.load(external, load_external_data=False)
    if way == "link":
        (external.parent / "dense.data").symlink_to(outside)
    else:
        made.graph.initializer[0].external_data[0].value = (
            str(outside) if way == "absolute" else "../dense.data"
        )
    external.write_bytes(made.SerializeToString())
    with pytest.raises(InputError, match="outside the model's folder"):
        load_model(external)


def test_external_data_that_is_short_or_missing(external):
    (external.parent / "dense.data").write_bytes(b"short")
    with pytest.raises(InputError, match="'w'"):
        load_model(external)
    (external.parent / "dense.data").unlink()
    with pytest.raises(InputError, match=r"'dense\.data', which is missing"):
        load_model(external)


@pytest.mark.parametrize("name", ["MODEL.ONNX", "model.bin", "model.tflite"])
def test_the_contents_tell_the_format(tmp_path, name):
    assert load_model(saved(dense(), tmp_path).rename(tmp_path / name)).outputs[0].shape == (1, 30)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["script_qat", "dynamo_tcn", "script_decoder"])
def test_damage_gives_an_input_error_or_a_graph(tmp_path, name):
    data, refused = (EXPORTED / f"torch_{name}.onnx").read_bytes(), 0
    for seed in cores.seeds(100):
        rng, damaged = np.random.default_rng(seed), bytearray(data)
        for place in rng.integers(len(data), size=2):
            damaged[place] = rng.integers(256 if seed % 2 else 8)
        (tmp_path / "model.onnx").write_bytes(damaged[: None if seed % 20 else rng.integers(1, len(data))])
        try:
            load_model(tmp_path / "model.onnx")
        except InputError:
            refused += 1
    assert refused > 20


class Unpicklable:
    def __reduce__(self):
        return pytest.fail, ("the file was unpickled",)


@pytest.mark.parametrize(
    ("name", "line"),
    [
        *((name, "from_keras_model") for name in ("net.h5", "NET.KERAS")),
        *((name, "torch.onnx.export") for name in ("net.pt", "net.pth", "net.ckpt", "net.safetensors")),
        ("saved_model.pb", "from_saved_model"),
        ("frozen.pb", "from_frozen_graph"),
    ],
)
def test_other_frameworks_get_the_lines_that_export(tmp_path, name, line):
    (tmp_path / name).write_bytes(pickle.dumps(Unpicklable()))
    for path in [tmp_path / name, *[tmp_path] * (name == "saved_model.pb")]:
        with pytest.raises(UnsupportedError) as refusal:
            load_model(path)
        assert line in refusal.value.remedy
        compile("\n".join(row.strip() for row in refusal.value.remedy.splitlines()[1:]), "remedy", "exec")
