"""QDQ and QOperator models become integer graphs that stay within a step of ONNX Runtime, layer by layer."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

from support import cores, needs
from support.onnx_models import EXPORTED, float_layers, model, saved, session
from tinykiln import ops
from tinykiln.formats import load_model, seeded_samples
from tinykiln.formats.source_check import check_against_source
from tinykiln.passes import simplify


def checked(path, count=10):
    graph = load_model(path)
    result = check_against_source(path, graph, seeded_samples(graph, count).inputs)
    assert result.status == "match", result.detail
    return graph


def assert_runs(graph, cpu="cortex-m4"):
    cores.assert_exact(
        graph, cores.build(graph, cpu), list(zip(*seeded_samples(graph, 2).inputs, strict=True))
    )


@pytest.mark.slow
@pytest.mark.parametrize("form", ["qdq", "qoperator"])
def test_the_corpus(form):
    graph = checked(needs.corpus() / "models" / f"mlonmcu_micro_kws_m_{form}.onnx", 200)
    assert not float_layers(graph)
    assert sum(isinstance(node.op, ops.Dequantize) for node in graph.layers) == 1
    assert not any(isinstance(node.op, ops.Transpose) for node in simplify(graph).layers)
    compared = [node for node in graph.layers if "source_tensor" in node.output.annotations]
    assert sum(node.output.element_type == "int8" for node in compared) >= 14
    assert_runs(graph)


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, path):
        self.samples = iter(seeded_samples(load_model(path), 16).inputs[0])

    def get_next(self):
        return next(({"x": sample} for sample in self.samples), None)


def network():
    body = """
        a = Conv<pads = [1, 1, 1, 1]>(x, w1, b1)  b = Relu(a)
        c = Conv<group = 4, pads = [1, 1, 1, 1]>(b, w2, b2)  d = Sigmoid(c)  e = Mul(c, d)  f = Add(e, b)
        g = Conv<group = 2>(f, w3)  h = LeakyRelu(g)
        i = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(h)
        j = AveragePool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(f)
        k = Concat<axis = 1>(i, j)  l = GlobalAveragePool(k)  m = Flatten(l)
        n = Gemm<transB = 1>(m, w4, b4)  o = MatMul(n, w5)  p = Add(o, b5)  y = Softmax(p)
    """
    rng = np.random.default_rng(1)
    shapes = {"w1": (4, 2, 3, 3), "w2": (4, 1, 3, 3), "w3": (4, 2, 1, 1), "w4": (5, 8), "w5": (5, 5)}
    weights = {name: rng.normal(0.05, 0.3, shape) for name, shape in shapes.items()}
    return model(
        f"(float[1, 2, 6, 6] x) => (float[1, 5] y) {{ {body} }}",
        **weights,
        b1=(4,),
        b2=(4,),
        b4=(5,),
        b5=(5,),
    )


def quantized(source, folder, **options):
    quantization.quantize_static(source, folder / "quantized.onnx", Calibration(source), **options)
    return folder / "quantized.onnx"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("form", "activations", "weights", "per_channel"),
    [
        (QuantFormat.QDQ, QuantType.QInt8, QuantType.QInt8, True),
        (QuantFormat.QDQ, QuantType.QUInt8, QuantType.QInt8, False),
        (QuantFormat.QDQ, QuantType.QUInt8, QuantType.QUInt8, False),
        (QuantFormat.QOperator, QuantType.QInt8, QuantType.QInt8, True),
        (QuantFormat.QOperator, QuantType.QUInt8, QuantType.QUInt8, False),
    ],
)
def test_what_onnx_runtime_quantizes(tmp_path, form, activations, weights, per_channel):
    options = {"activation_type": activations, "weight_type": weights, "per_channel": per_channel}
    graph = checked(quantized(saved(network(), tmp_path), tmp_path, quant_format=form, **options))
    assert not float_layers(graph)
    if weights is QuantType.QInt8:
        assert not any(node.output.element_type == "uint8" for node in graph.layers)
    assert_runs(graph)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["script_cnn", "dynamo_tcn", "script_mlp", "dynamo_decoder", "dynamo_transformer"]
)
def test_exported_models_keep_in_float_only_what_they_must(tmp_path, name):
    graph = checked(quantized(EXPORTED / f"torch_{name}.onnx", tmp_path))
    assert not any(isinstance(node.op, ops.Linear | ops.BatchMatMul) for node in float_layers(graph))


def between_quantizers(body, type="int8", zero=3, **constants):
    body = f"a = DequantizeLinear(x, s, z) {body} y = QuantizeLinear(b, t, z)"
    text = f"({type}[1, 3, 16, 16] x) => (y) {{ {body} }}"
    return model(text, s=0.04, t=0.013, z=np.array(zero, type), **constants)


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("body", "constants"),
    [
        ("b = HardSigmoid(a)", {}),
        ("c = Softplus(a) d = Tanh(c) b = Mul(a, d)", {}),
        ("b = Clip(a, l, h)", {"l": -0.3, "h": 1.2}),
        ("b = BatchNormalization(a, g, g, g, v)", {"g": [0.5, -0.3, 0.0], "v": [1.0, 2, 3]}),
        ("b = Pad(a, p, v)", {"p": [0, 0, 1, 0, 0, 0, 0, 2], "v": 0.5}),
        ("b = MaxPool<kernel_shape = [2, 2], dilations = [2, 2], pads = [1, 1, 1, 1]>(a)", {}),
        ('b = Resize<mode = "linear">(a, "", k)', {"k": [1.0, 1, 2, 2]}),
        (
            "w = DequantizeLinear(q, r) c = Conv(a, w, g) d = BatchNormalization(c, g, g, g, v) b = Relu(d)",
            {
                "q": np.int8(np.arange(-4, 5).reshape(3, 3, 1, 1) * 30),
                "r": 0.002,
                "g": [0.5, -0.3, 0.0],
                "v": [1.0, 2, 3],
            },
        ),
    ],
)
def test_several_float_layers_between_quantizers(tmp_path, body, constants):
    assert not float_layers(checked(saved(between_quantizers(body, **constants), tmp_path), 3))


def test_uint8_edges_stay(tmp_path):
    made = between_quantizers("b = Tanh(a)", "uint8", 100)
    graph = checked(saved(made, tmp_path))
    (x,), (y,) = graph.inputs, graph.outputs
    assert (x.element_type, x.type.zero_point, y.element_type, y.type.zero_point) == ("uint8", 100) * 2
    (sample,) = seeded_samples(graph, 1).inputs[0]
    (ours,), (theirs,) = ops.execute(graph, [sample]), session(made).run(None, {"x": sample})
    assert abs(ours.astype(int) - theirs).max() <= 1


@pytest.mark.parametrize("name", ["torch_script_qat", "torch_dynamo_cnn"])
def test_the_check_sees_a_fault_in_a_layer(name):
    path = EXPORTED / f"{name}.onnx"
    graph = load_model(path)
    node = next(node for node in graph.layers if isinstance(node.op, ops.Conv2D))
    weights = node.inputs[1].node
    weights.op = replace(weights.op, value=weights.op.value[:, ::-1])
    result = check_against_source(path, graph, seeded_samples(graph, 2).inputs)
    assert (result.status, result.runtime.split()[:2]) == ("differs", ["ONNX", "Runtime"])


@pytest.mark.slow
def test_a_file_too_new_for_the_runtime_is_checked_by_the_reference_evaluator(tmp_path):
    made = model("(float[2] x) => (float[2] y) { y = Relu(x) }")
    made.ir_version = onnx.IR_VERSION + 100
    graph = load_model(path := saved(made, tmp_path))
    samples = seeded_samples(graph, 1).inputs
    check = check_against_source(path, graph, samples)
    assert (check.status, "reference evaluator" in check.runtime) == ("match", True)
    graph.layers[0].op = ops.Logistic()
    assert check_against_source(path, graph, samples).status == "differs"
