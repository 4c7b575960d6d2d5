"""Chooses the kernel of an elementwise layer by its types."""

import math

from tinykiln import ops
from tinykiln.graph import ElementType
from tinykiln.ops.elementwise import BYTES, is_quantized, sole_byte_operand, tabulate
from tinykiln.targets.kernel import LayerSpec
from tinykiln.targets.kernels.elementwise.add import addition
from tinykiln.targets.kernels.elementwise.conversion import casting, dequantization, quantization
from tinykiln.targets.kernels.elementwise.floats import on_floats
from tinykiln.targets.kernels.elementwise.integers import on_integers
from tinykiln.targets.kernels.elementwise.lookup import lookup
from tinykiln.targets.kernels.elementwise.loops import ElementFunction
from tinykiln.targets.kernels.elementwise.quantized import on_quantized

_CONVERSIONS = {ops.Cast: casting, ops.Dequantize: dequantization, ops.Quantize: quantization}


def pointwise(spec: LayerSpec) -> ElementFunction:
    node, op = spec.node, spec.node.op
    assert isinstance(op, ops.Elementwise)
    if (position := sole_byte_operand(node)) is not None and _table_pays(spec):
        return lookup(spec, position, tabulate(node))
    if len(set(node.inputs)) == 1 < len(node.inputs) and node.inputs[0].element_type in BYTES:
        return lookup(spec, 0, tabulate(node))
    for kind, conversion in _CONVERSIONS.items():
        if isinstance(op, kind):
            return conversion(spec)
    operand = op.alike(node)[0]
    if is_quantized(operand):
        return addition(spec) if isinstance(op, ops.Additive) else on_quantized(spec)
    computes_floats = operand.element_type is ElementType.FLOAT32 and not isinstance(op, ops.Select)
    return on_floats(spec) if computes_floats else on_integers(spec)


def _table_pays(spec: LayerSpec) -> bool:
    """A table of floats takes a kilobyte, which only many soft-float conversions earn back."""
    if not isinstance(spec.node.op, ops.Dequantize | ops.Cast):
        return True
    floats = spec.output.type.element_type is ElementType.FLOAT32
    return floats and not spec.has_fpu and math.prod(spec.output.layout.shape) >= 256
