"""Softmaxes, with TFLite's fixed-point arithmetic. Qm.n has m integer bits and n fraction bits."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from tinykiln.graph import Array, ElementType, Node, Op, Output, Quantization, TensorType, require
from tinykiln.graph.graph import per_node
from tinykiln.ops.fixed_point import INT32_MAX, Multiplier, round_half_away, rounding_shift
from tinykiln.ops.fixed_point import doubling_high_multiply as multiply
from tinykiln.ops.rules import require_one_type

SUM_INTEGER_BITS = 12
"""The exponentials are summed in Q12.19."""
FORTY_EIGHT_SEVENTEENTHS = round(48 / 17 * 2**29)
MINUS_THIRTY_TWO_SEVENTEENTHS = round(-32 / 17 * 2**29)
LOG_2, SQRT_HALF, FOURTH_ROOT_OF_HALF = 1488522236, 1518500250, 1805811301
LOG_COEFFICIENTS = 117049297, 127690142, 1057819769, 638450708
"""Of the rational function that stands for log(x) around the fourth root of 1/2, in Q0.31."""
LEAST_EXPONENT = -17 << 26
"""In Q5.26. A quantized log-softmax cannot tell values below -16 apart."""


def _q31(real: float) -> int:
    return round(real * 2**31)


def exp_of_negative(x: Array) -> Array:
    """exp(x) in Q0.31 for x <= 0 in Q5.26: a series around -1/8, times a factor for each higher bit."""
    quarter = 1 << 24
    fraction = (x & (quarter - 1)) - quarter
    t = (fraction << 5) + _q31(1 / 8)
    t2 = multiply(t, t)
    t3, t4 = multiply(t2, t), multiply(t2, t2)
    series = t + rounding_shift(multiply(rounding_shift(t4, 2) + t3, _q31(1 / 3)) + t2, 1)
    result = _q31(math.exp(-1 / 8)) + multiply(_q31(math.exp(-1 / 8)), series)
    for bit in range(7):
        factor = _q31(math.exp(-(2**bit) / 4))
        result = np.where((fraction - x) & (quarter << bit), multiply(result, factor), result)
    return np.where(x == 0, INT32_MAX, result)


def reciprocal(half: Array) -> Array:
    """1 / (2 * half) in Q0.31 for 0.5 <= half < 1 in Q0.31, by three Newton steps in Q2.29."""
    x = FORTY_EIGHT_SEVENTEENTHS + multiply(half, MINUS_THIRTY_TWO_SEVENTEENTHS)
    for _ in range(3):
        x = x + (multiply(x, (1 << 29) - multiply(half, x)) << 2)
    return np.asarray(np.minimum(x << 1, INT32_MAX))


def leading_zeros(x: Array) -> Array:
    return np.asarray(32 - np.frexp(x)[1].astype(np.int64))


def logarithm(x: Array) -> Array:
    """log(x) in Q5.26 for x >= 1 in Q12.19: a power of the root of 2, times a rest near its fourth root."""
    numerator, square, constant, linear = LOG_COEFFICIENTS
    whole, half = leading_zeros(x), leading_zeros(multiply(x, SQRT_HALF)) - 1
    rest = np.minimum(np.minimum(multiply(x << (whole - 1), SQRT_HALF) << 1, x << half), INT32_MAX)
    power = np.maximum(4 * (SUM_INTEGER_BITS - whole) + 1, 4 * (SUM_INTEGER_BITS - half) - 1) << 23
    p, q = (rest + FOURTH_ROOT_OF_HALF + 1) >> 1, 2 * (rest - FOURTH_ROOT_OF_HALF)
    q2 = multiply(q, q)
    above = multiply(q, rest) + multiply(multiply(q, q2), numerator)
    below = multiply(p, constant + q + multiply(square, q2)) + multiply(linear, q)
    quotient = multiply(rounding_shift(above, 6), reciprocal((below >> 1) + 2**30))
    return np.asarray((multiply(power, LOG_2) + quotient) << 1)


def _knots(function: Callable[[Array], Array], low: float, high: float) -> Array:
    """513 values in Q0.15 to interpolate between, each moved to halve the error in its segment's middle."""
    exact = function(np.linspace(low, high, 1025)) * 32768
    knots = round_half_away(exact[::2])
    errors = round_half_away((exact[2::2] + knots[:-1]) / 2) - round_half_away(exact[1::2])
    knots[:-1] -= round_half_away(errors / 2)
    return np.asarray(np.minimum(knots, 32767).astype(np.int16))


EXP_KNOTS = _knots(np.exp, -10, 0)
RECIPROCAL_KNOTS = _knots(np.reciprocal, 1, 2)


def _interpolated(knots: Array, position: Array) -> Array:
    """`position` runs from 0 to 65535, and is held to that."""
    segment, offset = np.divmod(np.clip(position, 0, 65535), 128)
    low, high = knots[segment].astype(np.int64), knots[segment + 1]
    return np.asarray(low + (((high - low) * offset + 64) >> 7))


@dataclass(frozen=True)
class Normalization(Op):
    """Works along the last axis. A quantized result has a scale and zero point that TFLite prescribes."""

    def prescribed(self, result: ElementType, x: ElementType) -> Quantization:
        raise NotImplementedError

    def infer(self, *inputs: Output) -> Sequence[TensorType]:
        (x,) = inputs
        require(x.shape, "the input needs at least one axis")
        type = x.element_type
        return [TensorType(type, x.shape, x.quantization and self.prescribed(type, type))]

    def check(self, node: Node) -> None:
        require_one_type(
            (ElementType.FLOAT32, ElementType.INT8, ElementType.UINT8), *node.inputs, node.output
        )
        self.check_quantization(node)

    def check_quantization(self, node: Node) -> None:
        x, result = node.inputs[0].type, node.output.type
        if x.element_type is not ElementType.FLOAT32:
            require(x.scale, "the input needs a scale")
            wanted = self.prescribed(result.element_type, x.element_type)
            (scale,), (zero,) = wanted.scales, wanted.zero_points
            standard = result.zero_point == zero and abs(result.scale / scale - 1) <= 0.001
            require(standard, f"the output must have a scale of 1/{1 / scale:g} and a zero point of {zero}")


@dataclass(frozen=True)
class Exponential(Normalization):
    """Normalises exp(beta * x)."""

    beta: float = 1.0

    def check_quantization(self, node: Node) -> None:
        super().check_quantization(node)
        if node.inputs[0].element_type.size == 1:
            require(self._step(node) > 1, "beta times the input scale must be above 2**-26")

    def _step(self, node: Node) -> float:
        """What one step of the input adds to the exponent, in Q5.26."""
        return min(float(np.float32(self.beta)) * node.inputs[0].type.scale * 2**26, INT32_MAX)

    def exponents(self, node: Node) -> Array:
        """In Q5.26, for an 8-bit input that lies 0, 1, 2... below the greatest, as far as those count."""
        step = Multiplier.of(self._step(node))
        return step.apply(-np.arange(min(256, ((31 << 26) >> int(step.exponent)) + 1)))

    @per_node
    def exponentials(self, node: Node) -> Array:
        """The term in Q0.31 of an input that lies 0 to 255 below the greatest; 0 where it is skipped."""
        terms = exp_of_negative(self.exponents(node))
        return np.pad(terms, (0, 256 - len(terms))).astype(np.int32)

    def evaluate(self, node: Node, *values: Array) -> Sequence[Array]:
        (x,), result = values, node.output.element_type
        wide = x.astype(np.float64 if x.dtype.kind == "f" else np.int64)
        with np.errstate(all="ignore"):
            below = wide.max(axis=-1, keepdims=True) - wide
            if x.dtype.kind == "f":
                return [self.real(-below * self.beta).astype(np.float32)]
        return [np.clip(self.quantized(node, below), *result.limits).astype(result.dtype)]

    def real(self, exponents: Array) -> Array:
        raise NotImplementedError

    def quantized(self, node: Node, below: Array) -> Array:
        raise NotImplementedError


FLAT_TOTAL = 512
"""From such a sum of exponentials on, every 8-bit share rounds to 0; so the sum may saturate."""


def _total(terms: Array) -> Array:
    return np.asarray(np.minimum(rounding_shift(terms, SUM_INTEGER_BITS).sum(-1, keepdims=True), INT32_MAX))


@dataclass(frozen=True)
class Softmax(Exponential):
    kind = "SOFTMAX"
    wide_factor_types: ClassVar[tuple[ElementType, ...]] = ()
    """As an elementwise operator's."""

    def prescribed(self, result: ElementType, x: ElementType) -> Quantization:
        if x is ElementType.INT16:
            return Quantization.per_tensor(2**-15)
        return Quantization.per_tensor(256.0**-result.size, result.limits[0])

    def check(self, node: Node) -> None:
        if node.output.element_type is not ElementType.INT16:
            super().check(node)
            return
        require_one_type((ElementType.INT8, ElementType.INT16), *node.inputs)
        self.check_quantization(node)
        if node.inputs[0].element_type is ElementType.INT16:
            fits = 0 < self.beta * node.inputs[0].type.scale < 5
            require(fits, "beta times the input scale must lie between 0 and 5")
            require(node.output.shape[-1] <= 65536, "int16 allows at most 65,536 classes")

    def position_step(self, node: Node) -> Multiplier:
        """How far one step of an int16 input moves along EXP_KNOTS."""
        step = node.inputs[0].type.scale * float(np.float32(self.beta))
        wide = node.inputs[0].element_type in self.wide_factor_types
        return Multiplier.of((step if wide else float(np.float32(step))) / (10 / 65535))

    def real(self, exponents: Array) -> Array:
        terms = np.exp(exponents)
        return np.asarray(terms / terms.sum(axis=-1, keepdims=True))

    def is_flat(self, node: Node, x: Array) -> bool:
        """Whether, in some row of bytes, no class gets more than one part in FLAT_TOTAL."""
        terms = self.exponentials(node)[x.max(axis=-1, keepdims=True).astype(np.int64) - x]
        return bool(_total(terms).max() >= FLAT_TOTAL << (31 - SUM_INTEGER_BITS))

    def quantized(self, node: Node, below: Array) -> Array:
        if node.inputs[0].element_type is ElementType.INT16:
            terms = _interpolated(EXP_KNOTS, self.position_step(node).apply(-below) + 65535)
            total = terms.sum(axis=-1, keepdims=True)
            zeros = leading_zeros(total)
            scale = _interpolated(RECIPROCAL_KNOTS, rounding_shift(total << (zeros - 1), 14) - 65536)
            return rounding_shift(terms * scale, 31 - zeros)
        terms, result = self.exponentials(node)[below], node.output.element_type
        total = _total(terms)
        zeros = leading_zeros(total)
        shares = multiply(reciprocal(total << (zeros - 1)), terms)
        return rounding_shift(shares, SUM_INTEGER_BITS - zeros + 31 - 8 * result.size) + result.limits[0]


@dataclass(frozen=True)
class LogSoftmax(Exponential):
    kind = "LOG_SOFTMAX"
    beta: float = field(default=1.0, init=False)

    def prescribed(self, result: ElementType, x: ElementType) -> Quantization:
        return Quantization.per_tensor(1 / 16, result.limits[1])

    def bounded_exponents(self, node: Node) -> Array:
        """As `exponents`, and then one for every input that lies further below."""
        return np.append(np.maximum(self.exponents(node), LEAST_EXPONENT), LEAST_EXPONENT).astype(np.int32)

    def real(self, exponents: Array) -> Array:
        return np.asarray(exponents - np.log(np.exp(exponents).sum(axis=-1, keepdims=True)))

    def quantized(self, node: Node, below: Array) -> Array:
        exponents = self.bounded_exponents(node).take(below, mode="clip")
        logs = exponents - logarithm(_total(self.exponentials(node)[below]))
        return rounding_shift(logs, 22) + node.output.type.zero_point
