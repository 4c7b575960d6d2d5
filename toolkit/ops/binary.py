"""Arithmetic on two or more tensors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import ClassVar

import numpy as np

from tinykiln.graph import Array, ElementType, Node, Output, require
from tinykiln.ops.activation import Activation
from tinykiln.ops.elementwise import (
    BYTES,
    FLOAT,
    NARROW,
    NUMBERS,
    SIGNED,
    Elementwise,
    centred,
    is_quantized,
)
from tinykiln.ops.fixed_point import (
    INT32_MAX,
    Multiplier,
    Requantization,
    doubling_high_multiply,
    rounding_shift,
    wrap32,
)
from tinykiln.ops.softmax import reciprocal

_UNIT = Multiplier(np.array(INT32_MAX), np.array(0))


def requantization_to(
    result: Output, real: float, activation: Activation = Activation.NONE
) -> Requantization:
    require(abs(real) < 2**30, "the output scale is too small")
    return Requantization(Multiplier.of(real), result.type.zero_point, *activation.limits(result.type))


@dataclass(frozen=True)
class Rescaling:
    """Each operand, less its zero point, is shifted left and multiplied; `output` takes what they make."""

    left_shift: int
    inputs: tuple[Multiplier, ...]
    output: Requantization

    def operands(self, node: Node, values: Sequence[Array]) -> list[Array]:
        pairs = zip(self.inputs, centred(node, values), strict=True)
        return [multiplier.apply(value << self.left_shift) for multiplier, value in pairs]


@dataclass(frozen=True)
class Arithmetic(Elementwise):
    """The four operators that can clamp their own result."""

    plain_types = NUMBERS
    quantized_types = NARROW
    activation: Activation = field(default=Activation.NONE, kw_only=True)

    def compute(self, *values: Array) -> Array:
        result = np.asarray(self.combine(*values))
        if self.activation is Activation.NONE:
            return result
        return np.asarray(np.clip(result, *self.plain_limits(ElementType(result.dtype.name))))

    def plain_limits(self, type: ElementType) -> tuple[float, float]:
        low, high = self.activation.value
        if type is ElementType.FLOAT32:
            return low, high
        return int(max(low, type.limits[0])), int(min(high, type.limits[1]))

    def combine(self, a: Array, b: Array) -> Array:
        raise NotImplementedError


@dataclass(frozen=True)
class Additive(Arithmetic):
    sign: ClassVar[int]
    """Of the second operand."""
    shifts_only: bool = field(default=False, kw_only=True)
    """TFLite's older int16 form, for scales that are powers of two: each operand is rounded on its own."""

    def check_scales(self, node: Node) -> None:
        rescaling = self.rescaling(node)
        require(rescaling.output.multiplier.exponent <= 0, "the output scale is too small")
        require(all(each.exponent <= 0 for each in rescaling.inputs), "the output scale is too small")

    def rescaling(self, node: Node) -> Rescaling:
        result, scales = node.output.type, [operand.type.scale for operand in node.inputs]
        if self.shifts_only:
            shifts = (round(math.log2(scale)) - round(math.log2(result.scale)) for scale in scales)
            inputs = tuple(Multiplier(_UNIT.mantissa, np.array(max(shift, -31))) for shift in shifts)
            return Rescaling(0, inputs, Requantization(_UNIT, 0, *self.activation.limits(result)))
        left_shift, common = 15 if result.element_type is ElementType.INT16 else 20, 2 * max(scales)
        output = requantization_to(node.output, common / (2**left_shift * result.scale), self.activation)
        return Rescaling(left_shift, tuple(Multiplier.of(scale / common) for scale in scales), output)

    def combine(self, a: Array, b: Array) -> Array:
        return np.asarray(a + b if self.sign > 0 else a - b)

    def compute_quantized(self, node: Node, *values: Array) -> Array:
        rescaling = self.rescaling(node)
        return rescaling.output.apply(self.combine(*rescaling.operands(node, values)))


@dataclass(frozen=True)
class Add(Additive):
    kind = "ADD"
    sign = 1


@dataclass(frozen=True)
class Sub(Additive):
    kind = "SUB"
    sign = -1


@dataclass(frozen=True)
class Mul(Arithmetic):
    kind = "MUL"

    def check_scales(self, node: Node) -> None:
        self.requantization(node)

    def requantization(self, node: Node) -> Requantization:
        """For the product of the operands less their zero points."""
        a, b, result = self.scales(node)
        return requantization_to(node.output, float(a * b / result), self.activation)

    def combine(self, a: Array, b: Array) -> Array:
        return np.asarray(a * b)

    def compute_quantized(self, node: Node, *values: Array) -> Array:
        return self.requantization(node).apply(self.combine(*centred(node, values)))


@dataclass(frozen=True)
class Div(Arithmetic):
    """Plain integers round toward zero, and give 0 over 0. A quantized divisor of 0 counts as one step."""

    kind = "DIV"
    quantized_types = BYTES
    wide_factor_types = (ElementType.INT8,)

    def check_scales(self, node: Node) -> None:
        self.requantization(node)

    def requantization(self, node: Node) -> Requantization:
        a, b, result = self.scales(node)
        return requantization_to(node.output, float(a / (b * result)), self.activation)

    def combine(self, a: Array, b: Array) -> Array:
        return np.asarray(a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b)

    @staticmethod
    def reciprocals(divisors: Array) -> tuple[Array, Array]:
        """1 / divisor as a Q0.31 mantissa and a right shift."""
        divisors = np.maximum(divisors, 1)
        bits = np.frexp(divisors)[1].astype(np.int64)
        return reciprocal(divisors << (31 - bits)), bits - 1

    @staticmethod
    def headroom(values: Array) -> Array:
        """How far left a 32-bit value can be shifted."""
        return np.asarray(31 - np.frexp(np.where(values < 0, ~values, values))[1].astype(np.int64))

    def compute_quantized(self, node: Node, *values: Array) -> Array:
        (a, b), to = centred(node, values), self.requantization(node)
        a = np.where(b < 0, -a, a)
        (inverse, shift), headroom = self.reciprocals(abs(b)), self.headroom(a)
        quotient = doubling_high_multiply(
            doubling_high_multiply(a << headroom, inverse), to.multiplier.mantissa
        )
        steps = rounding_shift(quotient, np.clip(shift + headroom - to.multiplier.exponent, 1, 32))
        return np.asarray(np.clip(steps + to.zero_point, to.low, to.high))


@dataclass(frozen=True)
class FloorDiv(Elementwise):
    kind = "FLOOR_DIV"
    plain_types = NUMBERS
    quantized_types = SIGNED

    def compute(self, *values: Array) -> Array:
        a, b = values
        return np.asarray(np.floor(a / b) if a.dtype.kind == "f" else a // b)


@dataclass(frozen=True)
class FloorMod(Elementwise):
    """The remainder with the divisor's sign."""

    kind = "FLOOR_MOD"
    plain_types = NUMBERS
    quantized_types = SIGNED

    def compute(self, *values: Array) -> Array:
        return np.asarray(np.mod(*values))


@dataclass(frozen=True)
class Pow(Elementwise):
    """An integer to a negative power, which TFLite refuses, is cut toward zero as in ONNX Runtime."""

    kind = "POW"
    plain_types = (*FLOAT, ElementType.INT32, ElementType.INT64)

    def compute(self, *values: Array) -> Array:
        a, b = values
        if a.dtype.kind == "f":
            return np.asarray(np.power(a.astype(np.float64), b))
        return np.where(b < 0, a ** (b & 1) * (abs(a) == 1), a ** np.maximum(b, 0))


@dataclass(frozen=True)
class Maximum(Elementwise):
    kind = "MAXIMUM"
    plain_types = NUMBERS
    quantized_types = NARROW

    def compute(self, *values: Array) -> Array:
        return np.asarray(np.maximum(*values))


@dataclass(frozen=True)
class Minimum(Elementwise):
    kind = "MINIMUM"
    plain_types = NUMBERS
    quantized_types = NARROW

    def compute(self, *values: Array) -> Array:
        return np.asarray(np.minimum(*values))


@dataclass(frozen=True)
class SquaredDifference(Elementwise):
    kind = "SQUARED_DIFFERENCE"
    plain_types = (*FLOAT, ElementType.INT32)
    quantized_types = SIGNED

    def check_scales(self, node: Node) -> None:
        self.rescaling(node)

    def rescaling(self, node: Node) -> Rescaling:
        result, scales = node.output.type, [operand.type.scale for operand in node.inputs]
        left_shift, common = 0 if result.element_type is ElementType.INT16 else 7, 2 * max(scales)
        output = requantization_to(node.output, common**2 / (4**left_shift * result.scale))
        return Rescaling(left_shift, tuple(Multiplier.of(scale / common) for scale in scales), output)

    def compute(self, *values: Array) -> Array:
        return np.asarray(np.square(values[0] - values[1]))

    def compute_quantized(self, node: Node, *values: Array) -> Array:
        rescaling = self.rescaling(node)
        return rescaling.output.apply(self.compute(*rescaling.operands(node, values)))


@dataclass(frozen=True)
class PRelu(Elementwise):
    """The first operand, times the second where it is negative."""

    kind = "PRELU"
    quantized_types = NARROW
    wide_factor_types = (ElementType.INT16,)

    def alike(self, node: Node) -> Sequence[Output]:
        x, slope = node.inputs
        narrower = (x.element_type, slope.element_type) == (ElementType.INT16, ElementType.INT8)
        return (x, node.output) if narrower and is_quantized(x) else super().alike(node)

    def check_scales(self, node: Node) -> None:
        self.requantizations(node)

    def requantizations(self, node: Node) -> tuple[Requantization, Requantization]:
        """For the operand, and for its product with the slope."""
        x, slope, result = self.scales(node)
        above, below = (
            requantization_to(node.output, float(real)) for real in (x / result, x * slope / result)
        )
        return above, below

    def compute(self, *values: Array) -> Array:
        x, slope = values
        return np.where(x >= 0, x, x * slope)

    def compute_quantized(self, node: Node, *values: Array) -> Array:
        (x, slope), (above, below) = centred(node, values), self.requantizations(node)
        return np.where(x >= 0, above.apply(x), below.apply(x * slope))


@dataclass(frozen=True)
class AddN(Elementwise):
    """In int8, TFLM takes the operands' zero point off once more than there are operands, and so do we."""

    kind = "ADD_N"
    arity = None
    plain_types = (*FLOAT, ElementType.INT32)
    quantized_types = (ElementType.INT8,)
    LEFT_SHIFT: ClassVar[int] = 19

    def check_scales(self, node: Node) -> None:
        require(len({x.quantization for x in node.inputs}) == 1, "the inputs must be quantized alike")
        require(self.requantization(node).multiplier.exponent <= 0, "the output scale is too small")

    def requantization(self, node: Node) -> Requantization:
        real = node.inputs[0].type.scale / (2**self.LEFT_SHIFT * node.output.type.scale)
        return requantization_to(node.output, real)

    def compute(self, *values: Array) -> Array:
        return np.asarray(reduce(np.add, values))

    def compute_quantized(self, node: Node, *values: Array) -> Array:
        total = self.compute(*centred(node, values)) - node.inputs[0].type.zero_point
        return self.requantization(node).apply(wrap32(total << self.LEFT_SHIFT))
