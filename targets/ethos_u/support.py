"""Our own reasons to keep a layer on the CPU. Vela is asked about the rest.

A kind is offered to Vela only if its command streams have given the reference's results on the functional
model. Vela accepts more than that.
"""

from collections.abc import Callable
from typing import Any

from tinykiln import ops
from tinykiln.graph import ElementType, Node, Op
from tinykiln.ops.elementwise import is_quantized
from tinykiln.targets.ethos_u.merges import merged_wrongly
from tinykiln.targets.ethos_u.sigmoid import out_of_range
from tinykiln.targets.ethos_u.tables import is_table
from tinykiln.targets.ethos_u.target import Npu

_ONE_STEP = "the NPU's result can be 1 step from the reference's"
_WRONG = "Vela's commands for it do not give the reference's results"
_ABSENT = "the NPU has no such operator"

_Rule = Callable[[Any, Node], str | None]


def _always(op: Op, node: Node) -> None:
    return None


def _unless(type: ElementType, reason: str) -> _Rule:
    return lambda op, node: f"in {type}, {reason}" if node.inputs[0].element_type is type else None


def _additive(op: ops.Additive, node: Node) -> str | None:
    return f"with int16 scales that are powers of two, {_ONE_STEP}" if op.shifts_only else None


def _depthwise(op: ops.DepthwiseConv2D, node: Node) -> str | None:
    multiplies = node.output.shape[3] > node.inputs[0].shape[3]
    unsigned = node.output.element_type is ElementType.UINT8
    return f"in uint8 with a depth multiplier, {_WRONG}" if multiplies and unsigned else None


def _narrow_bias(op: Op, node: Node) -> str | None:
    """Vela then keeps only the low 15 bits of each multiplier."""
    types = node.inputs[0].element_type, node.inputs[2].element_type
    return (
        f"in int16 with a 32-bit bias, {_WRONG}" if types == (ElementType.INT16, ElementType.INT32) else None
    )


def _nearest(op: ops.ResizeNearest, node: Node) -> str | None:
    """Vela takes the centres of the pixels, whether or not it is asked to."""
    whole = all(new % old == 0 for new, old in zip(op.size, node.inputs[0].shape[1:3], strict=True))
    agrees = whole or op.align_corners or op.half_pixel_centers
    return None if agrees else f"by a factor that is not whole, {_WRONG}"


def _mirror(op: ops.MirrorPad, node: Node) -> str | None:
    spatial = len(op.padding) <= 4 and op.padding[0] == op.padding[-1] == (0, 0)
    return None if spatial else f"along the batch or the channels, {_WRONG}"


def _quantize(op: ops.Quantize, node: Node) -> str | None:
    rescales = node.inputs[0].type.scale != node.output.type.scale
    return f"it rounds halves to even, so {_ONE_STEP}" if op.half_to_even and rescales else None


def _arg_max(op: ops.ArgMax, node: Node) -> str | None:
    return "its result is bytes, and the NPU's is int32" if node.output.element_type.size == 1 else None


def _sum(op: ops.Sum, node: Node) -> str | None:
    if len(op.axes) != 1:
        return f"over several axes, {_WRONG}"
    return None if node.inputs[0].type.scale == node.output.type.scale else f"with a new scale, {_ONE_STEP}"


_RULES: dict[type[Op], _Rule] = {
    **dict.fromkeys((ops.Conv2D, ops.FullyConnected, ops.TransposeConv, ops.BatchMatMul), _always),
    **dict.fromkeys((ops.AveragePool, ops.MaxPool, ops.ResizeNearest, ops.ResizeBilinear), _always),
    **dict.fromkeys((ops.Mul, ops.Maximum, ops.Minimum, ops.SquaredDifference), _always),
    **dict.fromkeys((ops.Relu, ops.Relu6, ops.Relu0To1, ops.ReluN1To1, ops.LeakyRelu), _always),
    **dict.fromkeys((ops.Exp, ops.Softmax, ops.Mean, ops.ReduceMax, ops.ReduceMin), _always),
    **dict.fromkeys((ops.Reshape, ops.Slice, ops.Concatenation, ops.Pad, ops.Tile), _always),
    **dict.fromkeys((ops.Add, ops.Sub), _additive),
    ops.ArgMax: _arg_max,
    **dict.fromkeys((ops.Abs, ops.Log, ops.PRelu), _unless(ElementType.INT16, _ONE_STEP)),
    **dict.fromkeys((ops.Logistic, ops.Tanh), out_of_range),
    ops.DepthwiseConv2D: _depthwise,
    ops.MirrorPad: _mirror,
    ops.Quantize: _quantize,
    ops.Rsqrt: _unless(ElementType.INT16, _WRONG),
    ops.Sum: _sum,
    ops.Transpose: _unless(ElementType.UINT8, _WRONG),
}
_U85_RULES: dict[type[Op], _Rule] = _RULES | {
    **dict.fromkeys((ops.Conv2D, ops.DepthwiseConv2D, ops.FullyConnected, ops.TransposeConv), _narrow_bias),
    ops.ResizeNearest: _nearest,
    ops.Transpose: _always,
}
_KEEP_STORED_VALUES = (ops.Movement, ops.Pool, ops.ResizeBilinear)


def objection(node: Node, npu: Npu) -> str | None:
    """A clause that follows "because", or None if the layer may go to Vela."""
    op, result = node.op, node.output
    if isinstance(op, ops.Loop):
        return "it is a loop, and the NPU has no control flow"
    operands = node.inputs[:1] if isinstance(op, ops.Linear) else node.inputs
    tensors = [*operands] if isinstance(op, ops.ArgMax) else [*operands, *node.outputs]
    if any(x.element_type is ElementType.FLOAT32 for x in tensors):
        converts = isinstance(op, ops.Quantize | ops.Dequantize | ops.Cast)
        return f"it {'converts to or from' if converts else 'works on'} float32, and the NPU only on integers"
    if all(x.is_constant for x in operands) or any(0 in x.shape for x in tensors):
        return "it has nothing to compute"
    if is_table(node):
        return None
    if type(op) not in _RULES:
        return _ABSENT
    if plain := [x for x in tensors if not is_quantized(x)]:
        return f"it works on unquantized {plain[0].element_type}, and the NPU on quantized 8 or 16 bits"
    if isinstance(op, _KEEP_STORED_VALUES) and any(x.quantization != result.quantization for x in operands):
        return "its input and result have different scales, which the reference ignores and the NPU does not"
    rule = (_U85_RULES if npu.family == "u85" else _RULES)[type(op)]
    return rule(op, node) or merged_wrongly(node)
