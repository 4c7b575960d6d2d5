"""Elementwise operators on quantized values, other than sums."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from tinykiln import ops
from tinykiln.graph import Op
from tinykiln.ops.fixed_point import Requantization
from tinykiln.ops.tables import sigmoid_knots
from tinykiln.targets.codegen.context import KernelContext
from tinykiln.targets.codegen.tir import Code, Expr, cast, clamp, lanes_of, maximum, minimum
from tinykiln.targets.kernel import LayerSpec
from tinykiln.targets.kernels.elementwise.floats import SOFT_FLOAT_COST
from tinykiln.targets.kernels.elementwise.integers import compare, on_integers
from tinykiln.targets.kernels.elementwise.loops import ElementFunction, Function
from tinykiln.targets.kernels.math import float_math
from tinykiln.targets.kernels.math.fixed_point import (
    high_multiply,
    requantize,
    requantize_product,
    rescale,
    rescale_product,
    rounding_shift,
)
from tinykiln.targets.kernels.math.float_bits import clamp as clamp_float
from tinykiln.targets.kernels.math.float_bits import where


def _centred(spec: LayerSpec, write: Callable[..., Expr], rescalings: float) -> ElementFunction:
    """`write` takes the code, and the operands less their zero points."""

    def prepare(context: KernelContext) -> Function:
        zeros = [x.type.zero_point for x in spec.inputs]
        return lambda *values: write(
            context.code, *(context.code.let(value - zero) for value, zero in zip(values, zeros, strict=True))
        )

    op = spec.node.op
    name = "multiply" if isinstance(op, ops.Mul | ops.MixedMul) else op.kind.lower().replace("_", " ")
    return ElementFunction(name, prepare, 3 + rescalings * spec.overheads.requantization / 2, True)


def _multiply(op: ops.Mul | ops.MixedMul, spec: LayerSpec) -> ElementFunction:
    to = op.requantization(spec.node)
    if any(x.element_size > 1 for x in (*spec.inputs, spec.output)):
        halfwords = spec.inputs[0].element_size == 2
        return _centred(spec, lambda code, a, b: requantize(code, a * b, to), 0.6 if halfwords else 1)
    a, b = (math.prod(x.layout.shape) for x in spec.inputs)
    steadier, cost = int(b <= a), 0.3 if spec.backend.halfword_multiply else 0.7
    return _centred(
        spec, lambda code, *xs: requantize_product(code, xs[1 - steadier], xs[steadier], to), cost
    )


def _add_all(op: ops.AddN, spec: LayerSpec) -> ElementFunction:
    to, zero = op.requantization(spec.node), spec.inputs[0].type.zero_point
    return _centred(
        spec,
        lambda code, *xs: requantize(code, reduce(lambda a, b: a + b, xs, -zero) << op.LEFT_SHIFT, to),
        1,
    )


def _squared_difference(op: ops.SquaredDifference, spec: LayerSpec) -> ElementFunction:
    rescaling = op.rescaling(spec.node)

    def write(code: Code, *values: Expr) -> Expr:
        a, b = (
            rescale(code, x << rescaling.left_shift, by)
            for x, by in zip(values, rescaling.inputs, strict=True)
        )
        difference = code.let(a - b)
        return requantize(code, difference * difference, rescaling.output)

    return _centred(spec, write, 3)


def _comparison(op: ops.Comparison, spec: LayerSpec) -> ElementFunction:
    multipliers = op.multipliers(spec.node)
    first, second = (x.type for x in spec.inputs)
    if multipliers is None or (first.quantization == second.quantization and 2**-7 <= first.scale < 2**14):
        return on_integers(spec)

    def write(code: Code, *values: Expr) -> Expr:
        pairs = zip(values, multipliers, strict=True)
        return compare(op, *(rescale(code, x << op.LEFT_SHIFT, by) for x, by in pairs))

    return _centred(spec, write, 2)


def _two_slopes(code: Code, x: Expr, above: Requantization, product: Expr, below: Requantization) -> Expr:
    if lanes_of(x) > 1:
        return where(x >= 0, requantize(code, x, above), requantize(code, product, below))
    result = code.cell(0)
    for holds in code.branches(x >= 0):
        result.set(requantize(code, x, above) if holds else requantize(code, product, below))
    return result.value


def _prelu(op: ops.PRelu, spec: LayerSpec) -> ElementFunction:
    """For bytes, the side above zero is a table. Each side is 0 where the other counts, so they add up."""
    (above, below), (x, slope) = op.requantizations(spec.node), (each.type for each in spec.inputs)
    if x.element_type.size > 1:
        return _centred(spec, lambda code, a, b: _two_slopes(code, a, above, a * b, below), 1.5)
    rising = above.apply(np.arange(x.element_type.limits[1] - x.zero_point + 1)).astype(x.element_type.dtype)

    def prepare(context: KernelContext) -> Function:
        code, table = context.code, context.table(rising)

        def write(stored: Expr, factor: Expr) -> Expr:
            centred = code.let(stored - x.zero_point)
            index = code.let(maximum(centred, 0))
            falling = rescale_product(code, minimum(centred, 0), factor - slope.zero_point, below.multiplier)
            entry = table.load(index) if lanes_of(index) == 1 else table.gather(index)
            return clamp(entry + falling, above.low, above.high)

        return write

    cost = 11 if spec.backend.halfword_multiply else 5 + 0.7 * spec.overheads.requantization
    return ElementFunction("prelu", prepare, cost, vectors=True, flash=rising.nbytes)


def _leaky_relu(op: ops.LeakyRelu, spec: LayerSpec) -> ElementFunction:
    above, below = op.requantization(spec.node), op.below_zero(spec.node)
    return _centred(spec, lambda code, x: _two_slopes(code, x, above, x, below), 1.5)


def _rescaled(op: ops.Abs | ops.Rectifier, spec: LayerSpec) -> ElementFunction:
    to = op.requantization(spec.node)
    return _centred(
        spec, lambda code, x: requantize(code, maximum(x, -x) if isinstance(op, ops.Abs) else x, to), 1
    )


def _divide(op: ops.Div, spec: LayerSpec) -> ElementFunction:
    to, (zero_a, zero_b) = op.requantization(spec.node), (x.type.zero_point for x in spec.inputs)
    inverses, shifts = op.reciprocals(np.arange(256))

    def prepare(context: KernelContext) -> Function:
        code, inverse = context.code, context.table(inverses.astype(np.int32))
        shift, room = (
            context.table(shifts.astype(np.int8)),
            context.table(op.headroom(np.arange(256)).astype(np.int8)),
        )

        def divide(a: Expr, b: Expr) -> Expr:
            a, b = (
                code.let(where(b < zero_b, zero_a - a, a - zero_a)),
                code.let(maximum(b - zero_b, zero_b - b)),
            )
            headroom = room.load(a ^ (a >> 31))
            quotient = high_multiply(code, a << headroom, inverse.load(b))
            scaled = high_multiply(code, quotient, int(to.multiplier.mantissa))
            bits = clamp(shift.load(b) + headroom - int(to.multiplier.exponent), 1, 32)
            return clamp(rounding_shift(code, scaled, bits) + to.zero_point, to.low, to.high)

        return divide

    return ElementFunction("divide", prepare, 12 + spec.overheads.requantization, flash=1536)


def _sigmoidal(op: ops.Sigmoidal, spec: LayerSpec) -> ElementFunction:
    """The knots are mirrored and their ends made flat, which leaves no case for the sign or the ceiling."""
    (factor, shift), bits, (above, _, down) = op.input_scaling(spec.node), op.fraction_bits, op.finish
    zeros = min(shift, (factor & -factor).bit_length() - 1) if factor else shift
    factor, shift = factor >> zeros, shift - zeros
    needed = (((factor << 15) + (1 << shift >> 1)) >> (shift + bits)) + 1
    side = min(needed, 256)
    upper = np.minimum(np.append(sigmoid_knots(), 65535), op.ceiling >> bits)[: side + 1]
    table = np.concatenate([65536 - upper[:0:-1], upper]).astype(np.uint16)

    def prepare(context: KernelContext) -> Function:
        code, address = context.code, context.constant(table)
        starts, ends = (code.memory(address + 2 * step, "uint16") for step in (0, 1))
        middle = code.memory(code.opaque(address + 2 * side), "uint16")

        def interpolate(value: Expr) -> Expr:
            x = (value * factor + (1 << shift >> 1)) >> shift
            x = code.let(clamp(x, -side << bits, (side << bits) - 1) if needed > side else x)
            if lanes_of(x) > 1:
                index = code.let((x >> bits) + side)
                start, end = starts.gather(index), ends.gather(index)
            else:
                start, end = (cast(middle.load((x >> bits) + step), "int32") for step in (0, 1))
            return ((start << bits) + (x & ((1 << bits) - 1)) * (end - start) + (x >> 31) + above) >> down

        return interpolate

    return ElementFunction("interpolated table", prepare, 12, vectors=True, flash=table.nbytes)


def _square_root(op: ops.Sqrt, spec: LayerSpec) -> ElementFunction:
    source, result = spec.inputs[0].type, spec.output.type

    def root(code: Code, x: Expr) -> Expr:
        real = float_math.sqrt(code, cast(maximum(x - source.zero_point, 0), "float32") * source.scale)
        steps = cast(clamp_float(real / result.scale, 0, 2**16), "int32")
        return minimum(steps + result.zero_point, result.element_type.limits[1])

    return ElementFunction(
        "square root", lambda context: partial(root, context.code), 250 + 7 * SOFT_FLOAT_COST
    )


def _inverse_root(op: ops.Rsqrt, spec: LayerSpec) -> ElementFunction:
    to, zero = op.requantization(spec.node), spec.inputs[0].type.zero_point

    def root(code: Code, value: Expr) -> Expr:
        x, guess = code.let(value - zero), code.cell(1 << 28)
        scaled, exponent = code.cell(x << 12), code.cell(15)
        for _ in code.loop(8):
            with code.when(scaled.value < 1 << 27):
                scaled.set(scaled.value << 2)
                exponent.set(exponent.value + 1)
        for _ in code.loop(5):
            old = guess.value
            cube = minimum(high_multiply(code, high_multiply(code, old, old), old), 2**25 - 1) << 6
            guess.set((high_multiply(code, old, 3 << 27) - high_multiply(code, scaled.value >> 2, cube)) << 3)
        mantissa = high_multiply(code, guess.value, round(2**30.5))
        in_q20 = where(x > 1, ((mantissa >> (30 - exponent.value)) + 1) >> 1, 1 << 20)
        return where(x > 0, requantize(code, in_q20, to), to.high)

    cost = 60 + 6 * spec.overheads.requantization
    return ElementFunction("inverse root", lambda context: partial(root, context.code), cost)


def _interpolated(op: ops.Unary, spec: LayerSpec) -> ElementFunction:
    table = op.interpolation(spec.node)

    def prepare(context: KernelContext) -> Function:
        knots = context.table(table.knots)

        def interpolate(x: Expr) -> Expr:
            start, end = knots.load((x >> 7) + 256), knots.load((x >> 7) + 257)
            return start + ((cast(cast(end - start, "int16"), "int32") * (x & 127) + 64) >> 7)

        return interpolate

    return ElementFunction("interpolated table", prepare, 12, flash=table.knots.nbytes)


_KERNELS: dict[type[Op], Callable[[Any, LayerSpec], ElementFunction]] = {
    ops.Abs: _rescaled,
    ops.AddN: _add_all,
    ops.Comparison: _comparison,
    ops.Div: _divide,
    ops.LeakyRelu: _leaky_relu,
    ops.MixedMul: _multiply,
    ops.Mul: _multiply,
    ops.PRelu: _prelu,
    ops.Rectifier: _rescaled,
    ops.Rsqrt: _inverse_root,
    ops.Sigmoidal: _sigmoidal,
    ops.Sqrt: _square_root,
    ops.SquaredDifference: _squared_difference,
    ops.Unary: _interpolated,
}
"""The first that fits. Functions of one byte never come here, since they are tables."""


def on_quantized(spec: LayerSpec) -> ElementFunction:
    op = spec.node.op
    family = next((family for kind, family in _KERNELS.items() if isinstance(op, kind)), None)
    return family(op, spec) if family else on_integers(spec)
