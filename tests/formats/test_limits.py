"""A small file that asks for too much is refused before anything is allocated."""

import re
import tracemalloc

import flatbuffers
import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from operators.rows import Case, Tensor, constant, model_file

from support import needs
from support.onnx_models import model, saved
from tinykiln import deploy, inspect_model, ops
from tinykiln.errors import GraphError, InputError
from tinykiln.formats import limits, load_model, tflite
from tinykiln.formats.onnx import parse
from tinykiln.graph import ElementType, Graph, TensorType


def assert_refused_early(read, named):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=named):
            read()
        assert tracemalloc.get_traced_memory()[1] < 64 * 2**20
    finally:
        tracemalloc.stop()


def nested_loops(depth):
    inner = nested_loops(depth - 1).replace("y", f"r{depth}", 1) if depth > 1 else "r1 = Neg(v1)"
    edges = f"(int64 i{depth}, bool c{depth}, float[2] v{depth}) => (bool c{depth}, float[2] r{depth})"
    return f"y = Loop(n, t, x) <body = g {edges} {{ {inner} }}>"


@pytest.mark.parametrize(
    ("shape", "body", "constants", "named"),
    [
        ("2", nested_loops(2), {"n": 100_000, "t": True}, "operations in one run"),
        ("4096, 4096", "y = MatMul(x, x)", {}, "operations in one run"),
        ("1, 1, 999, 999", "y = MaxPool<kernel_shape = [500, 500]>(x)", {}, "operations in one run"),
        ("1, 1, 4, 4", "y = MaxPool<kernel_shape = [1, 1], strides = [2147483647, 1]>(x)", {}, "window"),
        ("67108864", "a = Neg(x) b = Abs(a) c = Neg(b) y = Abs(c)", {}, "all of its computed tensors"),
        ("1", "c = ConstantOfShape(s) d = MatMul(c, c) y = Add(x, d)", {"s": [2048] * 2}, "on constants"),
        ("1, 4096, 1", "y = Conv<group = 2048>(x, w)", {"w": (2048, 2, 1)}, "groups"),
        ("1, 1, 2", "y = ConvTranspose<strides = [5000]>(x, w)", {"w": (1, 1, 3)}, "steps in the stride"),
    ],
    ids=["loops", "product", "pool", "stride", "memory", "folding", "groups", "transposed"],
)
def test_onnx_that_asks_for_too_much(shape, body, constants, named):
    made = model(f"(float[{shape}] x) => (y) {{ {body} }}", **constants)
    assert_refused_early(lambda: parse(made), named)


def pool(size, stride):
    options = schema.Pool2DOptionsT(schema.Padding.SAME, stride, stride, size, size)
    return Case("MAX_POOL_2D", [Tensor("float32", (1, 999, 999, 1))], [Tensor("float32")], options)


@pytest.mark.parametrize(
    "case",
    [
        pool(999, 1),
        pool(1, 2**31 - 1),
        Case("TILE", [constant([[1]]), constant([2**20, 2**20])], [Tensor("int32")]),
        Case("PAD", [constant([[1]]), constant([[2**20, 0]] * 2)], [Tensor("int32")]),
        Case("BATCH_MATMUL", [Tensor("float32", (4096, 4096))] * 2, [Tensor("float32")]),
    ],
    ids=lambda case: case.operator,
)
def test_tflite_that_asks_for_too_much(case):
    assert_refused_early(lambda: tflite.parse(model_file({"layer": case})), "limit")


def test_constants_add_up_within_one_import_only(monkeypatch):
    monkeypatch.setattr(limits, "CONSTANT_BYTES", 10_000)
    for _ in range(3):
        parse(model("(float[1000] x) => (y) { a = Neg(w) y = Add(x, a) }", w=(1000,)))
    with pytest.raises(InputError, match="bytes of constants"):
        parse(model("(float[1000] x) => (y) { a = Neg(w) b = Abs(a) y = Add(x, b) }", w=(1000,)))


def test_a_tensor_that_is_too_large_to_plan(tmp_path):
    with pytest.raises(InputError, match=r"bytes in 'x', which is float32\[1,4194304\]"):
        inspect_model(saved(model("(float[1, 4194304] x) => (y) { y = Relu(x) }"), tmp_path))


def test_a_long_name_counts_for_each_tensor_that_shares_it():
    builder = flatbuffers.Builder()
    tensor = schema.TensorT([1], name="n" * 2**20).Pack(builder)

    class Shared:
        def Pack(self, builder):
            return tensor

    root = schema.ModelT(3, [], [schema.SubGraphT([Shared()] * 5000, [0], [0], [])], "", [schema.BufferT()])
    builder.Finish(root.Pack(builder), file_identifier=b"TFL3")
    assert_refused_early(lambda: tflite.parse(bytes(builder.Output())), "entries in its names")


def test_fields_are_counted_before_they_are_parsed(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MODEL_FIELDS", 1000)
    monkeypatch.setattr(onnx, "load_model_from_string", None)
    made = onnx.ModelProto(ir_version=9, graph=onnx.GraphProto(node=[onnx.NodeProto()] * 1000))
    with pytest.raises(InputError, match="fields in the file"):
        load_model(saved(made, tmp_path))


@pytest.mark.parametrize("name", [b"left", b"Relu", b"step", b"right"])
def test_a_name_that_is_not_text(tmp_path, name):
    path = saved(model("(float[2] left) => (right) { [step] right = Relu(left) }"), tmp_path)
    path.write_bytes(path.read_bytes().replace(name, b"\xff" + name[1:]))
    with pytest.raises(InputError, match="not UTF-8"):
        load_model(path)


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ("y = SequenceAt(x)", "1 inputs"),
        ('y = SequenceAt(x, "")', "input 1 is missing"),
        ('y = Concat<axis = 0>(x, "")', "input 1 is missing"),
        ("y = ReduceL1<keepdims = 2>(x)", "keepdims must be 0 or 1"),
        ("y = Gelu(x, x)", "2 inputs"),
        ("y = If(x)", "_branch is missing"),
        ("y = Scan<body = 1, num_scan_inputs = 1>(x)", "body is missing, or of another type"),
    ],
)
def test_every_node_is_held_to_its_schema(body, named):
    with pytest.raises(GraphError, match=named):
        parse(model(f"(float[2] x) => (y) {{ {body} }}"))


def test_a_window_over_constants_is_worked_out_by_our_own_operator():
    text = "(float[1] x) => (y) { c = MaxPool<kernel_shape = [2]>(w) y = Add(x, c) }"
    graph = parse(model(text, w=np.float32([[[1, 3, 2]]])))
    assert len(graph.layers) == 1
    assert ops.execute(graph, [np.float32([1])])[0].tolist() == [[[4, 4]]]


def test_the_manual_states_every_limit():
    stated = set()
    for number, unit in re.findall(
        r"(\d[\d,]*) ?([KMG]iB)?", (needs.CHECKOUT / "docs/limits.md").read_text()
    ):
        stated.add(int(number.replace(",", "")) << {"": 0, "KiB": 10, "MiB": 20, "GiB": 30}[unit])
    assert [name for name, limit in vars(limits).items() if name.isupper() and limit not in stated] == []


def test_an_endless_loop_is_refused_before_the_board_runs_it(tmp_path, monkeypatch):
    file = schema.ModelT.InitFromPackedBuf((needs.CHECKOUT / "tests/models/loops/until.tflite").read_bytes())
    tests = (schema.BuiltinOperator.LESS, schema.BuiltinOperator.GREATER)
    for code in (code for code in file.operatorCodes if code.builtinCode in tests):
        code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.NOT_EQUAL
    builder = flatbuffers.Builder()
    builder.Finish(file.Pack(builder), file_identifier=b"TFL3")
    (tmp_path / "endless.tflite").write_bytes(builder.Output())
    monkeypatch.setattr(ops.loop, "MOST_OPEN_STEPS", 100)
    with pytest.raises(InputError, match="not ended after 100 steps"):
        deploy(tmp_path / "endless.tflite", samples=1)


@pytest.mark.parametrize("scale", [0.0, np.nan, np.inf])
def test_scales_are_checked_before_they_are_used(scale):
    x, y = Tensor("int8", (1, 2, 2, 4), 1.0), Tensor("int8", (1, 2, 2, 2), scale)
    weights = constant(np.ones((2, 1, 1, 2)), "int8", 1.0)
    grouped = Case("CONV_2D", [x, weights, constant([0, 0])], [y], schema.Conv2DOptionsT(0, 1, 1))
    with np.errstate(all="raise"), pytest.raises(GraphError, match="positive and finite"):
        tflite.parse(model_file({"layer": grouped}))


@pytest.mark.parametrize("op", [ops.Softmax(), ops.BatchMatMul()], ids=lambda op: op.kind)
def test_floats_that_are_not_finite_raise_no_warning(op):
    graph = Graph()
    x = graph.add_input(TensorType(ElementType.FLOAT32, (2, 2)))
    graph.outputs = [graph.add(op, *[x] * (1 + isinstance(op, ops.BatchMatMul)))]
    with np.errstate(all="raise"):
        assert np.isnan(ops.execute(graph, [np.float32([[np.inf, 0], [-np.inf, 3e38]])])[0]).any()
