from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from onnx import TensorProto, defs, helper, load_model_from_string

from support import needs, oracle
from support import random_graphs as draw
from tinykiln import ops
from tinykiln.formats import load_model, seeded_samples
from tinykiln.formats.runtime import Runtime
from tinykiln.formats.source_check import check_against_source
from tinykiln.formats.source_check.tflite import compare
from tinykiln.formats.tflite import parse, serialize, writer
from tinykiln.graph import Constant, ElementType, Graph, Input, Quantization, TensorType


@pytest.fixture(scope="module")
def litert():
    with closing(Runtime(only_litert=True)) as started:
        yield started


@pytest.fixture(params=["LiteRT", "tflite-runtime"])
def runtime(request, litert):
    return litert if request.param == "LiteRT" else oracle.runtime()


def two_towers():
    rng, graph = np.random.default_rng(0), Graph()
    inputs = [draw.add_input(graph, (8, 20), rng, Quantization.per_tensor(0.1)) for _ in range(2)]
    plain = ops.Activation.NONE
    left, right = (draw.add_fully_connected(graph, x, rng, channels=20, activation=plain) for x in inputs)
    total = draw.add_add(graph, left, rng, other=right, activation=plain)
    graph.outputs = [graph.add(ops.Softmax(), total, name="classes"), total]
    for name, tensor in {"left": left, "right": right, "total": total}.items():
        tensor.annotations["name"] = name
    return serialize(graph)


def layer(graph, name):
    return next(node for node in graph.layers if node.name == name)


def misread_a_filter(graph):
    weights = layer(graph, "right").inputs[1]
    value = weights.value.copy()
    value[3] = ~value[3]
    weights.node.op = Constant(value)


def add_an_activation(graph):
    layer(graph, "total").op = ops.Add(activation=ops.Activation.RELU)


def miswire(graph):
    Input(layer(graph, "left"), 0).replace_source(graph.inputs[1])


def skip_a_layer(graph):
    Input(layer(graph, "classes"), 0).replace_source(layer(graph, "left").output)


def misread_a_shape(graph):
    graph.inputs[0].node._types[0] = replace(graph.inputs[0].type, partial_shape=(1, 8, 20))


def misread_a_scale(graph):
    graph.inputs[0].node._types[0] = replace(graph.inputs[0].type, quantization=Quantization.per_tensor(0.2))


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("plant", "named"),
    [
        (misread_a_filter, "FULLY_CONNECTED 'right'"),
        (add_an_activation, "ADD 'total'"),
        (miswire, "FULLY_CONNECTED 'left'"),
        (skip_a_layer, "SOFTMAX 'classes'"),
        (misread_a_shape, "int8[1,8,20]"),
        (misread_a_scale, "another scale"),
        (lambda graph: graph.inputs.reverse(), "input 0"),
        (lambda graph: graph.outputs.reverse(), "output 0"),
        (lambda graph: graph.outputs.pop(), "2 outputs"),
    ],
)
def test_an_importer_fault_is_found(runtime, plant, named):
    model = two_towers()
    graph = parse(model)
    samples = seeded_samples(graph, 4).inputs
    assert compare(runtime, model, graph, samples).status == "match"
    plant(graph)
    check = compare(runtime, model, graph, samples)
    assert check.status == "differs"
    assert named in check.detail


@pytest.mark.sampled
@pytest.mark.parametrize("kind", draw.KINDS)
def test_litert_differs_only_in_the_known_way(litert, kind):
    for seed in range(150 if kind == "FULLY_CONNECTED" else 25):
        model = serialize(draw.random_layer(kind, np.random.default_rng(seed)))
        graph = parse(model)
        check = compare(litert, model, graph, seeded_samples(graph, 2).inputs)
        assert check.status == "match", f"seed {seed}: {check.detail}"


@pytest.mark.slow
def test_inner_layers_are_not_overwritten(runtime):
    for seed in range(10):
        model = serialize(draw.random_network(np.random.default_rng(seed)))
        graph = parse(model)
        assert compare(runtime, model, graph, seeded_samples(graph, 2).inputs).status == "match"


def test_a_layer_that_tflite_runtime_gets_wrong_goes_to_litert(tmp_path, monkeypatch):
    rng, graph = np.random.default_rng(0), Graph()
    x = draw.add_input(graph, (1, 3, 8), rng)
    graph.outputs = [draw.add_fully_connected(graph, x, rng, channels=5, per_channel=True)]
    monkeypatch.setattr(writer, "breaks_tflite_runtime", lambda node: False)
    model = serialize(graph)
    (tmp_path / "model").write_bytes(model)
    graph = parse(model)
    samples = seeded_samples(graph, 2).inputs
    assert compare(oracle.runtime(), model, graph, samples).status == "differs"
    check = check_against_source(tmp_path / "model", graph, samples)
    assert (check.runtime.split()[0], check.status) == ("LiteRT", "match")


def test_the_runtime_prints_nothing(tmp_path, capfd):
    (tmp_path / "model").write_bytes(two_towers())
    graph = parse(two_towers())
    assert check_against_source(tmp_path / "model", graph, seeded_samples(graph, 1).inputs).status == "match"
    assert capfd.readouterr() == ("", "")


def test_a_native_abort_is_reported():
    rng, graph = np.random.default_rng(0), Graph()
    x = draw.add_input(graph, (1, 4), rng, Quantization.per_tensor(0.1))
    graph.outputs = [graph.add(ops.Softmax(3.0), x)]
    model = serialize(graph)
    beta_of_zero = model.replace(np.float32(3).tobytes(), bytes(4))
    with closing(Runtime(needs.oracle_python())) as doomed:
        check = compare(doomed, beta_of_zero, parse(model), seeded_samples(graph, 1).inputs)
    assert check.status == "not run"
    assert "died" in check.detail


@pytest.mark.parametrize(
    ("error", "layers", "status"), [(1e-4, 1, "match"), (3e-3, 1, "differs"), (6e-4, 4, "differs")]
)
def test_floats_keep_their_bound_in_each_layer_and_overall(litert, error, layers, status):
    graph = Graph()
    x = graph.add_input(TensorType(ElementType.FLOAT32, (8,)))
    factor = graph.add_constant(np.float32(1))
    for _ in range(layers):
        x = graph.add(ops.Mul(), x, factor)
    graph.outputs = [x]
    model = serialize(graph)
    graph = parse(model)
    graph.layers[0].inputs[1].node.op = Constant(np.array(1 + error, np.float32))
    assert compare(litert, model, graph, seeded_samples(graph, 2).inputs).status == status


def test_a_hybrid_model_is_held_to_its_dequantized_weights(runtime):
    path = needs.corpus() / "models" / "mlperf_kws_float32_hybrid.tflite"
    graph = load_model(path)
    samples = seeded_samples(graph, 1).inputs
    check = compare(runtime, path.read_bytes(), graph, samples)
    assert check.status == "match"
    assert "hybrid arithmetic moves" in check.detail
    weights = graph.layers[0].inputs[1]
    weights.node.op = Constant(weights.value * np.float32(1.01))
    assert compare(runtime, path.read_bytes(), graph, samples).status == "differs"


def test_seeded_indices_are_in_range(runtime):
    graph = Graph()
    words = graph.add(ops.Cast(ElementType.INT32), graph.add_input(TensorType(ElementType.FLOAT32, (1, 30))))
    graph.outputs = [graph.add(ops.Gather(), graph.add_constant(np.eye(5, dtype=np.float32)), words)]
    model = serialize(graph)
    samples = seeded_samples(graph := parse(model), 2).inputs
    assert set(samples[0].flat) == set(range(5))
    assert compare(runtime, model, graph, samples).status == "match"


def onnx_file(folder, operator, opset=17):
    edges = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 6])] for name in "xy"]
    graph = helper.make_graph([helper.make_node(operator, ["x"], ["y"])], "g", *edges)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)
    (path := folder / "m.onnx").write_bytes(model.SerializeToString())
    return path


@pytest.mark.slow
def test_what_onnx_runtime_refuses_goes_to_the_reference_evaluator(tmp_path):
    path = onnx_file(tmp_path, "Tanh", defs.onnx_opset_version())
    graph = load_model(path)
    samples = seeded_samples(graph, 2).inputs
    model = load_model_from_string(path.read_bytes())
    model.opset_import.add(domain="ai.onnx.ml", version=999)
    path.write_bytes(model.SerializeToString())
    check = check_against_source(path, graph, samples)
    assert (check.status, "reference evaluator" in check.runtime) == ("match", True), check.detail
    graph.layers[0].op = ops.Logistic()
    assert check_against_source(path, graph, samples).status == "differs"

    model.graph.node[0].op_type = "Unknown"
    path.write_bytes(model.SerializeToString())
    check = check_against_source(path, graph, samples)
    assert check.status == "not run"
    assert "it reads opsets up to" in check.detail
    assert "::" not in check.detail


@pytest.mark.parametrize("suffix", ["onnx", "tflite"])
def test_nan_alone_is_no_match(tmp_path, suffix):
    path = onnx_file(tmp_path, "Log")
    if suffix == "tflite":
        path.with_suffix(".tflite").write_bytes(serialize(load_model(path)))
    path = path.with_suffix(f".{suffix}")
    graph, samples = load_model(path), np.full((2, 1, 6), -1, np.float32)
    check = check_against_source(path, graph, [samples])
    assert (check.status, "NaN" in check.detail) == ("not run", True)
    samples[1] = 2
    assert check_against_source(path, graph, [samples]).status == "match"


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["onnx", "tflite"])
def test_a_last_bit_before_a_rounding_is_no_difference(tmp_path, suffix):
    edges = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 2])] for name in "xy"]
    nodes = [helper.make_node(*each) for each in (("Exp", "x", "e"), ("Log", "e", "l"), ("Floor", "l", "y"))]
    opsets, path = [helper.make_opsetid("", 17)], tmp_path / "m.onnx"
    model = helper.make_model(helper.make_graph(nodes, "g", *edges), opset_imports=opsets, ir_version=9)
    path.write_bytes(model.SerializeToString())
    if suffix == "tflite":
        path.with_suffix(".tflite").write_bytes(serialize(load_model(path)))
    graph = load_model(path := path.with_suffix(f".{suffix}"))

    class SlightlyLow(ops.Log):
        def function(self, x):
            return super().function(x) - np.float32(1e-5)

    graph.layers[1].op = SlightlyLow()
    samples = [np.full((1, 1, 2), 3.000002, np.float32)]
    assert check_against_source(path, graph, samples).status == "match"
    graph.layers[2].op = ops.Ceil()
    assert check_against_source(path, graph, samples).status == "differs"


@pytest.mark.parametrize("scale", [1e-9, 0.03, 30.0])
def test_a_quotient_that_the_runtime_leaves_undefined_is_no_difference(litert, scale):
    graph, steps = Graph(), np.arange(-128, 128, dtype=np.int8)
    a = graph.add_input(TensorType(ElementType.INT8, (256, 1), Quantization.per_tensor(0.03, 0)), "a")
    b = graph.add_constant(steps[steps != 0], Quantization.per_tensor(scale, 0))
    graph.outputs = [graph.add(ops.Div(), a, b, quantization=a.quantization, name="y")]
    model, samples = serialize(graph), [steps.reshape(1, 256, 1)]
    assert compare(litert, model, parse(model), samples).status == "match"
    misread = parse(model)
    misread.outputs[0].node.op = ops.Div(activation=ops.Activation.RELU)
    assert compare(litert, model, misread, samples).status == "differs"


@pytest.mark.parametrize(("classes", "flat"), [(511, [0, 1, 2]), (512, [1]), (999, [0, 2]), (600, [0, 1, 2])])
def test_samples_on_which_the_runtimes_softmax_aborts_are_left_out(classes, flat, tmp_path):
    graph = Graph()
    x = graph.add_input(TensorType(ElementType.INT8, (1, classes), Quantization.per_tensor(0.1)))
    graph.outputs = [graph.add(ops.Softmax(), x)]
    (path := tmp_path / "model.tflite").write_bytes(serialize(graph))
    samples, graph = draw.random_int8(np.random.default_rng(0), (3, 1, classes)), load_model(path)
    samples[flat] = 7
    check = check_against_source(path, graph, [samples])
    if classes >= 512 and len(flat) == len(samples):
        assert check.status == "not run"
        assert "no class more than 1/512" in check.detail
        return
    assert check.status == "match"
    graph.layers[0].op = ops.Softmax(beta=0.5)
    graph.layers[0]._derived.clear()
    assert check_against_source(path, graph, [samples]).status == ("differs" if len(flat) < 3 else "match")
