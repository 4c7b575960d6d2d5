"""From a linear layer's sums to its results, in TIR."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tinykiln.graph import Array
from tinykiln.ops.fixed_point import Multiplier
from tinykiln.targets.codegen.context import KernelContext
from tinykiln.targets.codegen.tir import Code, Expr, cast, clamp, lanes_of, maximum, minimum, select, spread
from tinykiln.targets.kernel import LayerSpec
from tinykiln.targets.kernels.math.fixed_point import high_multiply, requantize_product, rounding_shift
from tinykiln.targets.target import Backend
from tinykiln.targets.weights import Filters


def has_short_requantizer(backend: Backend, filters: Filters) -> bool:
    """Nine-bit weights miss the microkernels' own. Most have one multiplier, which goes in the code."""
    if not (filters.nine_bit.any() and backend.intrinsics.upper_product and filters.sums_fit(30)):
        return False
    return not (np.ptp(filters.to.multiplier.mantissa) or np.ptp(filters.to.multiplier.exponent))


def result_cost(spec: LayerSpec, filters: Filters) -> float:
    """Of one result, or one vector of them."""
    if not filters.requantization:
        return (8 if spec.has_fpu else 40) * (1 if filters.steps is None else 1.5)
    if has_short_requantizer(spec.backend, filters):
        return 0.5 * spec.overheads.requantization
    return spec.overheads.requantization * (
        2.5 if filters.accumulator == "int64" else 0.8 if filters.to.wide else 1
    )


def requantizer(
    context: KernelContext, filters: Filters, channel: Expr, lanes: int = 1
) -> Callable[[Expr], Expr]:
    """The function that finishes a sum of `channel`, or a vector of sums from that channel on."""
    if filters.steps is not None:
        step = _by_channel(context, filters.steps, channel, lanes)
        return lambda total: _activated(total * step, *filters.activation.value)
    if not filters.requantization:
        return lambda total: _activated(total, *filters.activation.value)
    code, to, multiplier = context.code, filters.to, filters.to.multiplier
    if has_short_requantizer(code.backend, filters):
        shared = replace(to, multiplier=Multiplier(multiplier.mantissa[0], multiplier.exponent[0]))
        return lambda total: requantize_product(code, total, 1, shared)
    mantissas = multiplier.short_mantissa if to.wide else multiplier.mantissa
    mantissa = _by_channel(context, mantissas.astype(np.int32), channel, lanes)
    shift = code.let(_by_channel(context, (-multiplier.exponent).astype(np.int8), channel, lanes))

    def scaled(x: Expr) -> Expr:
        if filters.accumulator == "int64":
            halves = (x * cast(mantissa, "int64")) >> cast(shift + 14, "int64")
            return cast((halves + 1) >> 1, "int32")
        if to.wide:
            return rounding_shift(code, _upper_product(code, x, mantissa), shift - 1, signed=False)
        if multiplier.exponent.max() < 0:
            return rounding_shift(
                code, high_multiply(code, x, mantissa), shift, signed=to.low < to.zero_point
            )
        if multiplier.exponent.min() >= 0:
            return high_multiply(code, x << -shift, mantissa)
        product = high_multiply(code, x << maximum(-shift, 0), mantissa)
        return select(shift > 0, rounding_shift(code, product, maximum(shift, 1)), product)

    return lambda x: (
        clamp(scaled(code.let(x)), to.low - to.zero_point, to.high - to.zero_point) + to.zero_point
    )


def _by_channel(context: KernelContext, values: Array, channel: Expr, lanes: int) -> Expr:
    """A value that all channels have is stored once, in flash and not in the code, which layers share."""
    if (values == values[0]).all():
        return spread(context.table(values[:1]).load(0), lanes)
    return context.table(values).load(channel, lanes)


def _upper_product(code: Code, x: Expr, mantissa: Expr) -> Expr:
    """floor(x * mantissa / 2**16), for a mantissa of 15 bits."""
    if not code.backend.long_multiply:
        return (x >> 16) * mantissa + (((x & 0xFFFF) * mantissa) >> 16)
    return cast((cast(x, "int64") * cast(mantissa << 16, "int64")) >> 32, "int32")


def _activated(total: Expr, low: float, high: float) -> Expr:
    for limit, bound in ((low, maximum), (high, minimum)):
        if math.isfinite(limit):
            total = bound(total, spread(cast(limit, "float32"), lanes_of(total)))
    return total
