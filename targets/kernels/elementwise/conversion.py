"""Casts, and the way into and out of a quantization."""

import math
from functools import partial

import numpy as np

from tinykiln import ops
from tinykiln.graph import ElementType, TensorType
from tinykiln.targets.codegen.context import KernelContext
from tinykiln.targets.codegen.tir import Code, Expr, cast, clamp, maximum, minimum
from tinykiln.targets.kernel import LayerSpec
from tinykiln.targets.kernels.elementwise.floats import SOFT_FLOAT_COST
from tinykiln.targets.kernels.elementwise.loops import ElementFunction, Function
from tinykiln.targets.kernels.math import float_bits
from tinykiln.targets.kernels.math.fixed_point import requantize
from tinykiln.targets.kernels.math.float_bits import bits, equal, from_bits, is_nan, magnitude, where
from tinykiln.targets.kernels.math.long_integers import nearest_float

_FLOAT = ElementType.FLOAT32
_ROUNDER = 1.5 * 2**23
_VECTOR_DIVISION_COST = 50
"""No instruction divides a vector, so its lanes take the FPU's slow divider in turn."""


def _float_cost(spec: LayerSpec, operations: int) -> float:
    return operations * (1.5 if spec.has_fpu else SOFT_FLOAT_COST)


def casting(spec: LayerSpec) -> ElementFunction:
    op, source = spec.node.op, spec.inputs[0].type.element_type
    assert isinstance(op, ops.Cast)

    def convert(code: Code, x: Expr) -> Expr:
        if source is ElementType.UINT64 and op.to is _FLOAT:
            return nearest_float(code, x)
        if op.to is ElementType.BOOL:
            return cast(equal(magnitude(x) if source is _FLOAT else x, 0), "int32") ^ 1
        if source is _FLOAT and op.to is not _FLOAT:
            inside = where(is_nan(x), 0.0, float_bits.clamp(x, *op.float_limits()))
            return _to_int64(inside) if op.to is ElementType.INT64 else cast(inside, "int32")
        return x

    cost = 2 + _float_cost(spec, _FLOAT in (source, op.to))
    return ElementFunction(
        "cast", lambda context: partial(convert, context.code), cost, vectors=max(source.size, op.to.size) < 8
    )


def _to_int64(x: Expr) -> Expr:
    """The compiler's own helper would bring double precision in."""
    shift, mantissa = (magnitude(x) >> 23) - 150, cast((bits(x) & 0x7FFFFF) | (1 << 23), "int64")
    size = mantissa << cast(maximum(shift, 0), "int64") >> cast(clamp(-shift, 0, 24), "int64")
    sign = cast(bits(x) >> 31, "int64")
    return where(magnitude(x) >= bits(2.0**63), cast(1, "int64") << 63, (size ^ sign) - sign)


def _dequantizer(spec: LayerSpec, code: Code) -> Function:
    """LLVM turns a vector's conversion and a known power of two into an instruction that does not exist."""
    source = spec.inputs[0].type
    scale = from_bits(code.opaque(bits(source.scale))) if spec.has_vectors else source.scale
    return lambda x: cast(x - source.zero_point, "float32") * scale


def dequantization(spec: LayerSpec) -> ElementFunction:
    return ElementFunction(
        "dequantize", lambda context: _dequantizer(spec, context.code), _float_cost(spec, 2), True
    )


def _has_exact_inverse(scale: float) -> bool:
    return bool(math.frexp(scale)[0] == 0.5 and np.isfinite(np.float32(1) / np.float32(scale)))


def _quantize(code: Code, x: Expr, result: TensorType, half_to_even: bool) -> Expr:
    """The division is a true one, as the runtimes' is. The rounding works on the quotient's bits."""
    low, high = (limit - result.zero_point for limit in result.element_type.limits)
    ratio = code.let(x * (1 / result.scale) if _has_exact_inverse(result.scale) else x / result.scale)
    ratio = code.let(where(is_nan(ratio), 0.0, float_bits.clamp(ratio, low, high)))
    if half_to_even:
        return bits(ratio + _ROUNDER) - (bits(_ROUNDER) - result.zero_point)
    halves = ((bits(ratio) & 0x7FFFFF) | (1 << 23)) >> minimum(149 - (magnitude(ratio) >> 23), 31)
    sign = code.let(bits(ratio) >> 31)
    return (((halves + 1) >> 1) ^ sign) - sign + result.zero_point


def quantization(spec: LayerSpec) -> ElementFunction:
    op, source, result = spec.node.op, spec.inputs[0].type, spec.output.type
    assert isinstance(op, ops.Quantize)
    if not op.goes_through_float(spec.node):
        to, cost = op.requantization(spec.node), spec.overheads.requantization / 2
        return ElementFunction(
            "requantize",
            lambda context: lambda x: requantize(context.code, x - source.zero_point, to),
            cost,
            True,
        )

    def prepare(context: KernelContext) -> Function:
        real: Function = (lambda x: x) if source.element_type is _FLOAT else _dequantizer(spec, context.code)
        return lambda x: _quantize(context.code, real(x), result, op.half_to_even)

    division = _VECTOR_DIVISION_COST * (spec.has_vectors and not _has_exact_inverse(result.scale))
    return ElementFunction("quantize", prepare, 12 + _float_cost(spec, 4) + division, vectors=True)
