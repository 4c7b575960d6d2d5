"""Operators that combine the elements along some axes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tinykiln.graph import Array, ElementType, Node, Op, Output, TensorType, require
from tinykiln.ops.elementwise import NUMBERS
from tinykiln.ops.fixed_point import Multiplier, Requantization, wrap32
from tinykiln.ops.rules import require_one_type, require_supported


def is_scaled(node: Node) -> bool:
    """Whether the first input holds quantized values, as opposed to floats or plain integers."""
    x = node.inputs[0]
    return x.quantization is not None and x.element_type.size <= 2


def _to_result(node: Node, multiplier: Multiplier) -> Requantization:
    result = node.output.type
    return Requantization(multiplier, result.zero_point, *result.element_type.limits)


def _centred(node: Node, x: Array) -> Array:
    return x.astype(np.int64) - node.inputs[0].type.zero_point


def _widened(x: Array) -> Array:
    return x.astype(np.float64) if x.dtype.kind == "f" else x


@dataclass(frozen=True)
class Reduction(Op):
    """Each of the `axes` is left with a size of 1. Plain integers wrap around."""

    types: ClassVar[tuple[ElementType, ...]] = NUMBERS
    combine: ClassVar[np.ufunc]
    axes: tuple[int, ...]

    def infer(self, *inputs: Output) -> Sequence[TensorType]:
        (x,) = inputs
        fits = list(self.axes) == [axis for axis in range(len(x.shape)) if axis in self.axes]
        require(fits, f"{list(self.axes)} are not axes of {x.type} in rising order")
        shape = tuple(1 if axis in self.axes else size for axis, size in enumerate(x.shape))
        return [TensorType(x.element_type, shape, x.quantization)]

    def check(self, node: Node) -> None:
        require_one_type(self.types, *node.inputs, node.output)

    def count(self, node: Node) -> int:
        """The elements that go into each result."""
        return math.prod(node.inputs[0].shape[axis] for axis in self.axes)

    def depends_on_order(self, node: Node) -> bool:
        """Beyond the rounding of floats."""
        return False

    def reduced(self, node: Node, x: Array) -> Array:
        return np.asarray(self.combine.reduce(_widened(x), self.axes, keepdims=True))

    def evaluate(self, node: Node, *values: Array) -> Sequence[Array]:
        with np.errstate(over="ignore", invalid="ignore"):
            return [np.asarray(self.reduced(node, values[0])).astype(values[0].dtype)]


@dataclass(frozen=True)
class Total(Reduction):
    combine = np.add

    def check(self, node: Node) -> None:
        super().check(node)
        if node.output.quantization and node.output.element_type.size <= 2:
            require(is_scaled(node), "its result has a scale, but its input has none")
        if is_scaled(node):
            require(self.requantization(node).multiplier.exponent <= 30, "the output scale is too small")

    def requantization(self, node: Node) -> Requantization:
        """For the sum of the inputs less their zero point. Its mantissa may be below 2**30."""
        return _to_result(node, Multiplier.of(node.inputs[0].type.scale / node.output.type.scale))

    def reduced(self, node: Node, x: Array) -> Array:
        if is_scaled(node):
            return self.requantization(node).apply(super().reduced(node, _centred(node, x)))
        return super().reduced(node, x)


@dataclass(frozen=True)
class Sum(Total):
    kind = "SUM"


@dataclass(frozen=True)
class Mean(Total):
    """The mean of plain integers is rounded toward zero."""

    kind = "MEAN"

    def requantization(self, node: Node) -> Requantization:
        ratio, count = super().requantization(node).multiplier, self.count(node)
        # TFLite divides the rounded mantissa by the count, and truncates.
        shift = min(count.bit_length() - 1, 32, 31 + int(ratio.exponent))
        mantissa = np.asarray((ratio.mantissa << shift) // count)
        return _to_result(node, Multiplier(mantissa, ratio.exponent - shift))

    def reduced(self, node: Node, x: Array) -> Array:
        total, count = super().reduced(node, x), self.count(node)
        if is_scaled(node):
            return total
        return total / count if x.dtype.kind == "f" else np.sign(total) * (np.abs(total) // count)


@dataclass(frozen=True)
class Extreme(Reduction):
    def check(self, node: Node) -> None:
        super().check(node)
        alike = node.inputs[0].quantization == node.output.quantization
        require(alike, "the result must have the input's scale and zero point")


@dataclass(frozen=True)
class ReduceMax(Extreme):
    kind = "REDUCE_MAX"
    combine = np.maximum


@dataclass(frozen=True)
class ReduceMin(Extreme):
    kind = "REDUCE_MIN"
    combine = np.minimum


@dataclass(frozen=True)
class ReduceAll(Reduction):
    kind = "REDUCE_ALL"
    types = (ElementType.BOOL,)
    combine = np.logical_and


@dataclass(frozen=True)
class ReduceAny(Reduction):
    kind = "REDUCE_ANY"
    types = (ElementType.BOOL,)
    combine = np.logical_or


@dataclass(frozen=True)
class ReduceProd(Reduction):
    """A quantized product is rescaled after each factor, in row-major order, and once more at the end."""

    kind = "REDUCE_PROD"
    types = tuple(type for type in NUMBERS if type is not ElementType.UINT8)
    combine = np.multiply

    def check(self, node: Node) -> None:
        super().check(node)
        if is_scaled(node):
            require(self.step(node).exponent < 8, "the output scale is too small")

    def depends_on_order(self, node: Node) -> bool:
        return is_scaled(node)

    def step(self, node: Node) -> Multiplier:
        return Multiplier.of(node.inputs[0].type.scale / node.output.type.scale ** (1 / self.count(node)))

    def reduced(self, node: Node, x: Array) -> Array:
        if not is_scaled(node):
            return super().reduced(node, x)
        step, result = self.step(node), node.output.type
        factors = np.moveaxis(_centred(node, x), self.axes, range(len(self.axes)))
        product, *others = factors.reshape(-1, *result.shape)
        for factor in (*others, 1):
            product = step.apply_wide(product * factor)
        return np.asarray(np.clip(product + result.zero_point, *result.element_type.limits))


def _require_axis(axis: int, x: Output) -> None:
    require(0 <= axis < len(x.shape), f"{x.type} has no axis {axis}")


@dataclass(frozen=True)
class ArgExtreme(Op):
    """The first index of the extreme along an axis, which is dropped. The result is int32, or int64.

    It may be uint8 too, as a class map is.
    """

    axis: int

    def infer(self, *inputs: Output) -> Sequence[TensorType]:
        (x,) = inputs
        _require_axis(self.axis, x)
        return [TensorType(ElementType.INT32, x.shape[: self.axis] + x.shape[self.axis + 1 :])]

    def check(self, node: Node) -> None:
        narrow = [ElementType.UINT8] * (node.inputs[0].shape[self.axis] <= 256)
        require_one_type((ElementType.INT32, ElementType.INT64, *narrow), node.output)

    def evaluate(self, node: Node, *values: Array) -> Sequence[Array]:
        find = np.argmax if isinstance(self, ArgMax) else np.argmin
        return [np.asarray(find(values[0], self.axis), node.output.element_type.dtype)]


@dataclass(frozen=True)
class ArgMax(ArgExtreme):
    kind = "ARG_MAX"


@dataclass(frozen=True)
class ArgMin(ArgExtreme):
    kind = "ARG_MIN"


@dataclass(frozen=True)
class CumSum(Op):
    """Running sums. An `exclusive` one leaves out the element at its own place."""

    kind = "CUMSUM"
    fraction_bits: ClassVar[int] = 19
    axis: int
    exclusive: bool = False
    reverse: bool = False

    def infer(self, *inputs: Output) -> Sequence[TensorType]:
        (x,) = inputs
        _require_axis(self.axis, x)
        return [TensorType(x.element_type, x.shape, x.quantization)]

    def check(self, node: Node) -> None:
        types = (ElementType.FLOAT32, ElementType.INT8, ElementType.INT32, ElementType.INT64)
        require_one_type(types, *node.inputs, node.output)
        if is_scaled(node):
            fits = self.requantization(node).multiplier.exponent <= 0
            require_supported(fits, "the output scale is too small", "Calibrate the model again.")

    def requantization(self, node: Node) -> Requantization:
        ratio = node.inputs[0].type.scale / (2**self.fraction_bits * node.output.type.scale)
        return _to_result(node, Multiplier.of(ratio))

    def evaluate(self, node: Node, *values: Array) -> Sequence[Array]:
        (x,), backward = values, (self.axis,) if self.reverse else ()
        terms = np.flip(_centred(node, x) if is_scaled(node) else _widened(x), backward)
        sums = np.cumsum(terms, self.axis)
        if self.exclusive:
            sums = np.delete(np.insert(sums, 0, 0, self.axis), -1, self.axis)
        if is_scaled(node):
            # TFLM starts each sum from a stored 0, not from the zero point.
            start = -node.inputs[0].type.zero_point
            sums = self.requantization(node).apply(wrap32((start + sums) << self.fraction_bits))
        return [np.flip(sums, backward).astype(x.dtype)]
