"""Operators that rearrange elements of any type without changing them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tinykiln.graph import Array, Node, Op, Output, Shape, TensorType, require
from tinykiln.ops.rules import require_supported


@dataclass(frozen=True)
class Movement(Op):
    """Copies stored values. A file may give the result another scale, which changes only their meaning."""

    def output_shape(self, *shapes: Shape) -> Shape:
        raise NotImplementedError

    def infer(self, *inputs: Output) -> Sequence[TensorType]:
        shape = self.output_shape(*(x.shape for x in inputs))
        return [TensorType(inputs[0].element_type, shape, inputs[0].quantization)]

    def check(self, node: Node) -> None:
        result = node.output.element_type
        for x in node.inputs:
            require(x.element_type == result, f"it cannot turn {x.element_type} into {result}")
            uniform = x.quantization is None or x.quantization.axis is None
            require_supported(uniform, "its input has a scale for each channel", "Fold it before export.")
        scales = node.output.quantization
        require(scales is None or scales.axis is None, "its result cannot have a scale for each channel")


@dataclass(frozen=True)
class Reshape(Movement):
    """The same elements in row-major order. Every size is given; none is -1."""

    kind = "RESHAPE"
    shape: Shape

    def output_shape(self, *shapes: Shape) -> Shape:
        (x,) = shapes
        fits = min(self.shape, default=0) >= 0 and math.prod(self.shape) == math.prod(x)
        require(fits, f"{list(x)} cannot take the shape {list(self.shape)}")
        return tuple(self.shape)

    def evaluate(self, node: Node, *values: Array) -> Sequence[Array]:
        return [values[0].reshape(self.shape)]


@dataclass(frozen=True)
class Transpose(Movement):
    """Axis i of the result is axis `permutation[i]` of the input."""

    kind = "TRANSPOSE"
    permutation: tuple[int, ...]

    def output_shape(self, *shapes: Shape) -> Shape:
        (x,) = shapes
        fits = sorted(self.permutation) == list(range(len(x)))
        require(fits, f"{list(self.permutation)} is not a permutation of the axes of {list(x)}")
        return tuple(x[axis] for axis in self.permutation)

    def evaluate(self, node: Node, *values: Array) -> Sequence[Array]:
        return [values[0].transpose(self.permutation).copy()]


@dataclass(frozen=True)
class Concatenation(Movement):
    kind = "CONCATENATION"
    axis: int

    def infer(self, *inputs: Output) -> Sequence[TensorType]:
        require(inputs, "it has nothing to join")
        return super().infer(*inputs)

    def output_shape(self, *shapes: Shape) -> Shape:
        first, axis = shapes[0], self.axis
        require(0 <= axis < len(first), f"{list(first)} has no axis {axis}")
        before, after = first[:axis], first[axis + 1 :]
        for x in shapes:
            fits = (len(x), x[:axis], x[axis + 1 :]) == (len(first), before, after)
            require(fits, f"{list(first)} and {list(x)} cannot be joined along axis {axis}")
        return (*before, sum(x[axis] for x in shapes), *after)

    def check(self, node: Node) -> None:
        super().check(node)
        require_supported(
            all(x.quantization == node.output.quantization for x in node.inputs),
            "the inputs must have the result's scale and zero point",
            "Requantize them first, as the TFLite converter does for int8.",
        )

    def evaluate(self, node: Node, *values: Array) -> Sequence[Array]:
        return [np.concatenate(values, self.axis)]


@dataclass(frozen=True)
class Pad(Movement):
    """`padding` counts the elements before and after each axis, and `value` is what they store."""

    kind = "PAD"
    padding: tuple[tuple[int, int], ...]
    value: int | float

    def output_shape(self, *shapes: Shape) -> Shape:
        (x,) = shapes
        require(len(self.padding) == len(x), f"{list(x)} cannot be padded along {len(self.padding)} axes")
        require(all(min(pair) >= 0 for pair in self.padding), "padding cannot be negative")
        return tuple(size + sum(pair) for size, pair in zip(x, self.padding, strict=True))

    def check(self, node: Node) -> None:
        super().check(node)
        type = node.output.element_type
        if type.dtype.kind in "iu":
            low, high = type.limits
            require(low <= self.value <= high and self.value % 1 == 0, f"{type} cannot hold {self.value}")

    def evaluate(self, node: Node, *values: Array) -> Sequence[Array]:
        return [np.pad(values[0], self.padding, constant_values=self.value) if self.padding else values[0]]


@dataclass(frozen=True)
class Slice(Movement):
    """The indices that are kept along each axis. No range is empty, and a step may be negative."""

    kind = "SLICE"
    ranges: tuple[range, ...]

    def output_shape(self, *shapes: Shape) -> Shape:
        (x,) = shapes
        require(len(self.ranges) == len(x), f"{list(x)} cannot be sliced along {len(self.ranges)} axes")
        for kept, size in zip(self.ranges, x, strict=True):
            require(kept, "the result is empty")
            require(
                0 <= kept[0] < size and 0 <= kept[-1] < size, f"{kept} goes outside an axis of size {size}"
            )
        return tuple(map(len, self.ranges))

    @property
    def slices(self) -> tuple[slice, ...]:
        """The same as a numpy index."""
        return tuple(slice(r.start, r.stop if r.stop >= 0 else None, r.step) for r in self.ranges)

    def evaluate(self, node: Node, *values: Array) -> Sequence[Array]:
        return [np.array(values[0][self.slices])]
