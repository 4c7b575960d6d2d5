"""Which operators have a quantized form that tflite-runtime runs correctly, and how each takes its scales.

A function of one byte that is left out here loses nothing: it is saved as DEQUANTIZE, the float operator and
QUANTIZE, and compiled as one table.
"""

from tinykiln import ops
from tinykiln.graph import ElementType, Node, Quantization
from tinykiln.ops.ranking import TopK
from tinykiln.quantize.values import Range

_SHARING = (
    ops.Movement, ops.AveragePool, ops.MaxPool, ops.ReduceMax, ops.ReduceMin, ops.Maximum, ops.Minimum,
    ops.ResizeBilinear, ops.Gather, ops.GatherNd, ops.Select,
)  # fmt: skip
_IN_BOTH = (
    *_SHARING, ops.Linear, ops.Add, ops.Sub, ops.Mul, ops.Square, ops.Mean, ops.BatchMatMul, ops.Softmax,
    ops.Logistic, ops.Tanh, ops.Relu, ops.Relu6, ops.Relu0To1, ops.LeakyRelu,
)  # fmt: skip
_ONLY_INT8 = (
    ops.HardSwish, ops.Gelu, ops.PRelu, ops.SquaredDifference, ops.L2Normalization, ops.LogSoftmax,
    ops.ArgMax, ops.ArgMin, ops.ReluN1To1, ops.Abs, ops.Rsqrt, ops.Exp, TopK,
)  # fmt: skip
_NOT_INT16 = (ops.Tile, ops.MirrorPad, ops.Select, ops.GatherNd)

_PRESCRIBED = {
    ops.Softmax: (1 / 256, -128),
    ops.Logistic: (1 / 256, -128),
    ops.Relu0To1: (1 / 255, -128),
    ops.Tanh: (1 / 128, 0),
    ops.L2Normalization: (1 / 128, 0),
    ops.LogSoftmax: (1 / 16, 127),
}
_SATURATES_BEYOND: dict[type, Range] = {
    ops.Logistic: (-6.5, 6.5),
    ops.Tanh: (-3.5, 3.5),
    ops.Relu: (0.0, float("inf")),
    ops.Relu6: (0.0, 6.0),
    ops.Relu0To1: (0.0, 1.0),
    ops.HardSwish: (-3.0, float("inf")),
}


def shares_scale(node: Node) -> bool:
    """Its inputs and its result must be quantized alike."""
    return isinstance(node.op, _SHARING)


def has_form(node: Node, element_type: ElementType) -> bool:
    if element_type is ElementType.INT16:
        return isinstance(node.op, _IN_BOTH) and not isinstance(node.op, _NOT_INT16)
    return isinstance(node.op, _IN_BOTH + _ONLY_INT8)


def prescribed(node: Node, element_type: ElementType) -> Quantization | None:
    """The quantization that TFLite demands of the result, or with which a RELU stops at 1."""
    if (fixed := _PRESCRIBED.get(type(node.op))) is None:
        return None
    return Quantization.per_tensor(*fixed if element_type is ElementType.INT8 else (1 / 32768, 0))


def saturation(node: Node) -> Range | None:
    """The range beyond which the node's input no longer changes its 8-bit result."""
    return _SATURATES_BEYOND.get(type(node.op))
