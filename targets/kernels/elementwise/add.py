"""Quantized addition and subtraction.

TFLite rescales each operand and then their sum, rounding six times. Two bytes have only 65,536 pairs of
values, so we look for one multiply-add and shift that gives the same result for every pair.
"""

import itertools
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tinykiln.graph import ElementType, Node
from tinykiln.ops import Additive
from tinykiln.ops.elementwise import BYTES, every_value
from tinykiln.ops.fixed_point import Multiplier
from tinykiln.targets.codegen.context import KernelContext
from tinykiln.targets.codegen.tir import Expr, clamp
from tinykiln.targets.kernel import LayerSpec
from tinykiln.targets.kernels.elementwise.loops import ElementFunction, Function
from tinykiln.targets.kernels.math.fixed_point import (
    requantize,
    requantize_product,
    rescale,
    rescale_doubled,
    rescale_halfword,
    rounding_shift,
)

_NEARBY = sorted(itertools.product(range(-2, 3), repeat=2), key=lambda nudge: nudge[0] ** 2 + nudge[1] ** 2)


@dataclass(frozen=True)
class Plane:
    """(a * factors[0] + b * factors[1] + offset) >> shift, with `dip` off the offset below zero."""

    factors: tuple[int, int]
    offset: int
    dip: int
    shift: int


@lru_cache(maxsize=64)
def fit_plane(node: Node) -> Plane | None:
    """A plane that, with the output's zero point and clamp, equals the layer on every input."""
    assert isinstance(node.op, Additive)
    if node.output.element_type not in BYTES:
        return None
    b = every_value(node.output.element_type).astype(np.int64)
    a = b[:, None]
    to = node.op.rescaling(node).output
    wanted = node.op.evaluate(node, a, b)[0].astype(np.int64) - to.zero_point
    ratios = [x.type.scale / node.output.type.scale for x in node.inputs]
    shift = int(np.log2(2**31 / (256 * sum(ratios) + 260)))
    ratios[1] *= node.op.sign
    if shift < 1:
        return None
    above_low, below_high = wanted > to.low - to.zero_point, wanted < to.high - to.zero_point
    for nudge in _NEARBY:
        first, second = (round(ratio * 2**shift) + step for ratio, step in zip(ratios, nudge, strict=True))
        slack = (wanted << shift) - (a * first + b * second)
        ideal = (
            2 ** (shift - 1)
            - first * node.inputs[0].type.zero_point
            - second * node.inputs[1].type.zero_point
        )
        # Halves round away from zero, so the steps below zero may need a lower offset than those above.
        ranges = [
            (
                int(slack.max(where=above_low & starts, initial=ideal - 2 ** (shift - 2))),
                int((slack + 2**shift - 1).min(where=below_high & ends, initial=ideal + 2 ** (shift - 2))),
            )
            for starts, ends in ((wanted > 0, wanted >= 0), (wanted <= 0, wanted < 0))
        ]
        (upper_least, upper_most), (lower_least, lower_most) = ranges
        if upper_least <= upper_most and lower_least <= lower_most:
            offset = max(upper_least, min(lower_least, upper_most))
            return Plane(
                (first, second),
                offset,
                0 if lower_least <= offset <= lower_most else offset - lower_most,
                shift,
            )
    return None


def addition(spec: LayerSpec) -> ElementFunction:
    node = spec.node
    assert isinstance(node.op, Additive)
    rescaling, plane = node.op.rescaling(node), fit_plane(node)
    to, sign = rescaling.output, node.op.sign

    def on_plane(a: Expr, b: Expr) -> Expr:
        assert plane
        total, rest = a * plane.factors[0] + b * plane.factors[1], (2 * to.zero_point + 1) << plane.shift - 1
        signed = plane.offset - 2 ** (plane.shift - 1)
        if not plane.dip:
            return clamp((total + (signed + rest)) >> plane.shift, to.low, to.high)
        total += signed
        return clamp((total + rest - ((total >> 31) & plane.dip)) >> plane.shift, to.low, to.high)

    zeros = [x.type.zero_point for x in node.inputs]
    halfwords = node.output.element_type is ElementType.INT16 and not any(zeros)
    alike = all(x.quantization == node.output.quantization for x in node.inputs)
    only_shifts = halfwords and (node.op.shifts_only or alike)
    is_short = node.output.element_type in BYTES and spec.backend.halfword_multiply

    def as_tflite(context: KernelContext) -> Function:
        def operand(value: Expr, zero: int, multiplier: Multiplier) -> Expr:
            if only_shifts:
                bits = -int(multiplier.exponent)
                return rounding_shift(context.code, value, bits) if bits else value
            if halfwords:
                return rescale_halfword(context.code, value, multiplier)
            if is_short and multiplier.mantissa == 2**30 and multiplier.exponent == 0:
                return (value - zero) << rescaling.left_shift - 1
            if is_short:
                return rescale_doubled(context.code, (value - zero) << rescaling.left_shift + 1, multiplier)
            return rescale(context.code, (value - zero) << rescaling.left_shift, multiplier)

        def add(*values: Expr) -> Expr:
            a, b = map(operand, values, zeros, rescaling.inputs)
            total = a + b if sign > 0 else a - b
            if is_short:
                return requantize_product(context.code, total, 1, to)
            return clamp(total, to.low, to.high) if only_shifts else requantize(context.code, total, to)

        return add

    if plane:
        return ElementFunction(
            "add", lambda context: on_plane, spec.overheads.addition + 3 * bool(plane.dip), vectors=True
        )
    if only_shifts:
        return ElementFunction("saturating add", as_tflite, 3, vectors=True)
    cost = (0.45 if halfwords or is_short else 1.3) * spec.overheads.requantization
    return ElementFunction("rescaled add", as_tflite, cost, vectors=True)
