"""How the elementwise operators are read and written."""

import math
from functools import partial

import numpy as np

from tinykiln import ops
from tinykiln.formats.resource_limits import worked_out
from tinykiln.formats.tflite.codec import Codec
from tinykiln.formats.tflite.layer import TfliteLayer
from tinykiln.formats.tflite.windows import Options, activation_options, read_activation
from tinykiln.graph import ElementType, Graph, Node, Output, require

_ERF_AS_TANH = (
    1.1283798,
    0.1027647,
    -0.00018248623,
    -0.00062744741,
    9.0394106e-05,
    -6.1019789e-06,
    1.6590369e-07,
)
"""erf(x) is tanh(x * P(x**2)) for |x| up to 4, within 1e-6. These are P's coefficients."""


def _operands(layer: TfliteLayer) -> list[Output]:
    return [layer.input(position) for position in range(len(layer.operator.inputs))]


def _read(op: ops.Elementwise, layer: TfliteLayer) -> Output:
    return layer.add(op, *_operands(layer))


def _read_arithmetic(kind: type[ops.Mul | ops.Div], layer: TfliteLayer) -> Output:
    return _read(kind(activation=read_activation(layer)), layer)


def _read_additive(kind: type[ops.Additive], layer: TfliteLayer) -> Output:
    types = [*(x.type for x in _operands(layer)), layer.declared]
    # With no table of options, the runtimes take zeros, and not the schema's defaults.
    shifts_only = (layer.options is layer.operator.options and layer.options.potScaleInt16) and all(
        type.element_type is ElementType.INT16 and type.quantization and _is_power_of_two(type.scale)
        for type in types
    )
    return _read(kind(activation=read_activation(layer), shifts_only=bool(shifts_only)), layer)


def _is_power_of_two(scale: float) -> bool:
    return 0 < scale < math.inf and abs(math.log2(scale) - round(math.log2(scale))) < 1e-3


def _additive_options(op: ops.Additive, node: Node) -> Options:
    return {"potScaleInt16": op.shifts_only, **activation_options(op, node)}


def _read_select(layer: TfliteLayer) -> Output:
    """SELECT's condition may be a vector that chooses along the first axis."""
    condition, chosen, otherwise = (layer.input(position) for position in range(3))
    if len(condition.shape) == 1 < len(chosen.shape):
        column = ops.Reshape((*condition.shape, *[1] * (len(chosen.shape) - 1)))
        condition = layer.graph.add(column, condition, name=f"{layer.name}/condition")
    return layer.add(ops.Select(), condition, chosen, otherwise)


def _read_cast(layer: TfliteLayer) -> Output:
    return layer.add(ops.Cast(layer.declared.element_type), layer.input(0))


def _read_dequantize(layer: TfliteLayer) -> Output:
    """float16 weights are float32 already. Others become so here, where a layer can take them as weights."""
    x = layer.input(0)
    if x.is_constant and x.element_type is ElementType.FLOAT32:
        return layer.graph.add_constant(x.value)
    result = layer.add(ops.Dequantize(), x)
    if x.is_constant:
        return layer.graph.add_constant(worked_out(result.node)[0])
    return result


def _read_quantize(layer: TfliteLayer) -> Output:
    require(layer.declared.quantization, "the result has no scale")
    return _read(ops.Quantize(), layer)


def _read_zeros_like(layer: TfliteLayer) -> Output:
    zeros = np.zeros(layer.input(0).shape, layer.declared.element_type.dtype)
    return layer.graph.add_constant(zeros, layer.declared.quantization)


def replace_unwritable(graph: Graph) -> None:
    """TFLite has no erf, and no way from uint8 to int16. ONNX's requantization goes through floats."""
    for node in graph.layers:
        if isinstance(node.op, ops.Erf):
            node.output.replace(_erf_as_tanh(graph, node.inputs[0], node.name))
        elif isinstance(node.op, ops.Quantize) and node.inputs[0].quantization:
            (x,), result = node.inputs, node.output
            if node.op.half_to_even or (x.element_type, result.element_type) == (
                ElementType.UINT8,
                ElementType.INT16,
            ):
                real = graph.add(ops.Dequantize(), x, name=f"{node.name}/real")
                node.output.replace(
                    graph.add(
                        node.op, real, element_type=result.element_type, quantization=result.quantization
                    )
                )


def _erf_as_tanh(graph: Graph, x: Output, name: str) -> Output:
    def step(op: ops.Elementwise, *operands: Output | float) -> Output:
        tensors = (
            each if isinstance(each, Output) else graph.add_constant(np.array(each, np.float32))
            for each in operands
        )
        return graph.add(op, *tensors, name=f"{name}/{op.kind.lower()}")

    x = step(ops.Minimum(), step(ops.Maximum(), x, -4.0), 4.0)
    square = step(ops.Mul(), x, x)
    total: Output | float = _ERF_AS_TANH[-1]
    for coefficient in reversed(_ERF_AS_TANH[:-1]):
        total = step(ops.Add(), step(ops.Mul(), square, total), coefficient)
    return graph.add(ops.Tanh(), step(ops.Mul(), x, total))


_WITHOUT_OPTIONS = (
    *(
        ops.Abs,
        ops.AddN,
        ops.Ceil,
        ops.Cos,
        ops.Elu,
        ops.Equal,
        ops.Exp,
        ops.Floor,
        ops.FloorDiv,
        ops.FloorMod,
    ),
    *(ops.Greater, ops.GreaterEqual, ops.HardSwish, ops.Less, ops.LessEqual, ops.Log, ops.LogicalAnd),
    *(ops.LogicalNot, ops.LogicalOr, ops.Logistic, ops.Maximum, ops.Minimum, ops.Neg, ops.NotEqual, ops.Pow),
    *(
        ops.PRelu,
        ops.Relu,
        ops.Relu0To1,
        ops.Relu6,
        ops.ReluN1To1,
        ops.Round,
        ops.Rsqrt,
        ops.Select,
        ops.Sign,
    ),
    *(ops.Sin, ops.Sqrt, ops.Square, ops.SquaredDifference, ops.Tanh),
)

CODECS = {
    **{kind.kind: Codec("", partial(_read, kind()), version=1) for kind in _WITHOUT_OPTIONS},
    "ADD": Codec("AddOptions", partial(_read_additive, ops.Add), _additive_options),
    "CAST": Codec("", _read_cast, version=1),
    "DEQUANTIZE": Codec("", _read_dequantize),
    "DIV": Codec("DivOptions", partial(_read_arithmetic, ops.Div), activation_options),
    "GELU": Codec(
        "GeluOptions",
        lambda layer: _read(ops.Gelu(bool(layer.options.approximate)), layer),
        lambda op, node: {"approximate": op.approximate},
    ),
    "LEAKY_RELU": Codec(
        "LeakyReluOptions",
        lambda layer: _read(ops.LeakyRelu(layer.options.alpha), layer),
        lambda op, node: {"alpha": op.alpha},
    ),
    "MUL": Codec("MulOptions", partial(_read_arithmetic, ops.Mul), activation_options),
    "QUANTIZE": Codec("", _read_quantize),
    "SELECT": Codec("", _read_select),
    "SUB": Codec("SubOptions", partial(_read_additive, ops.Sub), _additive_options),
    "ZEROS_LIKE": Codec("", _read_zeros_like),
}
