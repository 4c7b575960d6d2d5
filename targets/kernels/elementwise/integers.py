"""Elementwise operators on stored values: plain integers, booleans, and choices among quantized values."""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from tinykiln import ops
from tinykiln.graph import ElementType, Op
from tinykiln.targets.codegen.tir import (
    Code,
    Expr,
    all_of,
    any_of,
    cast,
    maximum,
    minimum,
    negation,
    quotient_of,
)
from tinykiln.targets.kernel import LayerSpec
from tinykiln.targets.kernels.elementwise.loops import ElementFunction
from tinykiln.targets.kernels.math.float_bits import equal, where


def _element(x: Expr) -> str:
    return "int64" if str(x.ty.dtype) == "int64" else "int32"


def _like(x: Expr, value: int) -> Expr:
    return cast(value, _element(x))


def _wrapping(combine: Callable[..., Expr], *values: Expr) -> Expr:
    """LLVM assumes that signed arithmetic never overflows."""
    element = _element(values[0])
    return cast(combine(*(cast(value, f"u{element}") for value in values)), element)


def _negated(x: Expr) -> Expr:
    return _wrapping(lambda value: ~value + 1, x)


def _divide(code: Code, a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """The quotient toward zero and the remainder, both 0 for a divisor of 0."""
    special = code.let(all_of(b >= -1, b <= 0))
    divisor = code.let(where(special, _like(a, 1), b))
    quotient = code.let(quotient_of(a, divisor))
    return code.let(where(special, _wrapping(operator.mul, a, b), quotient)), code.let(a - quotient * divisor)


def _floor_divide(code: Code, a: Expr, b: Expr, part: int) -> Expr:
    quotient, rest = _divide(code, a, b)
    down = cast(all_of(negation(equal(rest, 0)), (rest ^ b) < 0), _element(a))
    return (quotient - down, rest + down * b)[part]


def _power(code: Code, base: Expr, exponent: Expr) -> Expr:
    base, exponent = code.let(base), code.let(exponent)
    vanishes = all_of(exponent < 0, any_of(any_of(base < -1, base > 1), equal(base, _like(base, 0))))
    result, square = code.cell(where(vanishes, _like(base, 0), _like(base, 1))), code.cell(base)
    left = code.cell(where(exponent < 0, exponent & 1, exponent))
    for _ in code.loop(63 if _element(base) == "int64" else 31):
        with code.when(left.value > 0):
            result.set(
                where((left.value & 1) > 0, _wrapping(operator.mul, result.value, square.value), result.value)
            )
            square.set(_wrapping(operator.mul, square.value, square.value))
            left.set(left.value >> 1)
    return result.value


def compare(op: ops.Comparison, a: Expr, b: Expr) -> Expr:
    if isinstance(op, ops.Equal | ops.NotEqual):
        return cast(equal(a, b), "int32") ^ int(isinstance(op, ops.NotEqual))
    return cast(type(op).relation(a, b), "int32")


_FORMULAS: dict[type[Op], Callable[..., Expr]] = {
    ops.Abs: lambda code, x: where(x < 0, _negated(x), x),
    ops.Add: lambda code, a, b: _wrapping(operator.add, a, b),
    ops.AddN: lambda code, *values: reduce(partial(_wrapping, operator.add), values),
    ops.Div: lambda code, a, b: _divide(code, a, b)[0],
    ops.FloorDiv: partial(_floor_divide, part=0),
    ops.FloorMod: partial(_floor_divide, part=1),
    ops.LogicalAnd: lambda code, a, b: minimum(minimum(a, b), 1),
    ops.LogicalNot: lambda code, x: cast(x < 1, "int32"),
    ops.LogicalOr: lambda code, a, b: minimum(a | b, 1),
    ops.Maximum: lambda code, a, b: maximum(a, b),
    ops.Minimum: lambda code, a, b: minimum(a, b),
    ops.Mul: lambda code, a, b: _wrapping(operator.mul, a, b),
    ops.Neg: lambda code, x: _negated(x),
    ops.Pow: _power,
    ops.Select: lambda code, condition, a, b: where(condition > 0, a, b),
    ops.Sign: lambda code, x: maximum(minimum(x, 1), -1),
    ops.SquaredDifference: lambda code, a, b: _wrapping(lambda x, y: (x - y) * (x - y), a, b),
    ops.Sub: lambda code, a, b: _wrapping(operator.sub, a, b),
}
_SLOW: dict[type[Op], int] = {ops.Div: 30, ops.FloorDiv: 35, ops.FloorMod: 35, ops.Pow: 150}


def on_integers(spec: LayerSpec) -> ElementFunction:
    op: Any = spec.node.op
    result = spec.output.type.element_type

    def write(code: Code, *values: Expr) -> Expr:
        values = tuple(map(code.let, values))
        if isinstance(op, ops.Comparison):
            return compare(op, *values)
        value = _FORMULAS[type(op)](code, *values)
        if isinstance(op, ops.Arithmetic) and op.activation is not ops.Activation.NONE:
            low, high = (_like(value, int(limit)) for limit in op.plain_limits(result))
            return minimum(maximum(cast(cast(value, result.value), _element(value)), low), high)
        return value

    narrow = all(x.type.element_type is not ElementType.INT64 for x in spec.inputs)
    vectors = narrow and type(op) not in _SLOW and not isinstance(op, ops.Comparison)
    name = op.kind.lower().replace("_", " ")
    return ElementFunction(
        name, lambda context: partial(write, context.code), _SLOW.get(type(op), 2), vectors
    )
