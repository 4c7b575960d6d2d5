"""Operators that stretch axes: by repeating elements, or by interpolating between them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tinykiln.graph import Array, ElementType, Node, Op, Output, Shape, TensorType, require
from tinykiln.ops.fixed_point import round_half_away, rounding_shift
from tinykiln.ops.movement import Movement
from tinykiln.ops.rules import require_one_type
from tinykiln.ops.window import Pair

WEIGHT_BITS = 10
"""The fraction bits of a position, when int8 or int16 values are interpolated."""


@dataclass(frozen=True)
class Selection(Movement):
    """Each index along each axis of the result stands for a fixed index along that axis of the input."""

    def sources(self, axis: int, size: int) -> Array:
        """Those indices, for an axis that has this size in the input."""
        raise NotImplementedError

    def evaluate(self, node: Node, *values: Array) -> Sequence[Array]:
        (x,) = values
        return [np.asarray(x[np.ix_(*(self.sources(axis, size) for axis, size in enumerate(x.shape)))])]


@dataclass(frozen=True)
class Tile(Selection):
    """Repeats each whole axis. After a reshape, this is also how a tensor is broadcast."""

    kind = "TILE"
    multiples: tuple[int, ...]

    def output_shape(self, *shapes: Shape) -> Shape:
        (x,) = shapes
        fits = len(self.multiples) == len(x) and min(self.multiples, default=1) >= 1
        require(fits, f"{list(x)} cannot be repeated {list(self.multiples)} times")
        return tuple(size * times for size, times in zip(x, self.multiples, strict=True))

    def sources(self, axis: int, size: int) -> Array:
        return np.arange(size * self.multiples[axis]) % size


@dataclass(frozen=True)
class MirrorPad(Selection):
    """Pads with a mirror image, which repeats the element at the edge only if it is `symmetric`."""

    kind = "MIRROR_PAD"
    padding: tuple[tuple[int, int], ...]
    symmetric: bool = False

    def output_shape(self, *shapes: Shape) -> Shape:
        (x,) = shapes
        require(len(self.padding) == len(x), f"{list(x)} cannot be padded along {len(self.padding)} axes")
        for size, pair in zip(x, self.padding, strict=True):
            fits = min(pair) >= 0 and max(pair) < size + self.symmetric
            require(fits, f"an axis of size {size} is too short for a mirror padding of {list(pair)}")
        return tuple(size + sum(pair) for size, pair in zip(x, self.padding, strict=True))

    def sources(self, axis: int, size: int) -> Array:
        return np.pad(np.arange(size), self.padding[axis], "symmetric" if self.symmetric else "reflect")


@dataclass(frozen=True)
class Resize(Op):
    """Gives a feature map `size` rows and columns. Stored values are not rescaled."""

    size: Pair
    align_corners: bool = False
    half_pixel_centers: bool = False

    def output_shape(self, *shapes: Shape) -> Shape:
        (x,) = shapes
        require(len(x) == 4, f"the input must be (batch, rows, columns, channels), not {list(x)}")
        require(min(self.size) >= 1, f"the result cannot have the size {list(self.size)}")
        return x[0], *self.size, x[3]

    def spans(self, axis: int, size: int) -> Pair:
        """The lengths of the input and the result that are laid over each other, along axis 1 or 2."""
        new = self.size[axis - 1]
        return (size - 1, new - 1) if self.align_corners and new > 1 else (size, new)

    def centres(self, axis: int, size: int) -> Array:
        """Where each index of the result lies in the input, in TFLite's float32 arithmetic."""
        old, new = map(np.float32, self.spans(axis, size))
        indices = np.arange(self.size[axis - 1], dtype=np.float32)
        return np.asarray((indices + np.float32(self.half_pixel_centers / 2)) * (old / new))


@dataclass(frozen=True)
class ResizeNearest(Resize, Selection):
    kind = "RESIZE_NEAREST_NEIGHBOR"

    def sources(self, axis: int, size: int) -> Array:
        if axis not in (1, 2):
            return np.arange(size)
        rounded = (round_half_away if self.align_corners else np.floor)(self.centres(axis, size))
        return np.asarray(np.minimum(rounded, size - 1).astype(np.int64))


@dataclass(frozen=True)
class ResizeBilinear(Resize):
    kind = "RESIZE_BILINEAR"

    def infer(self, *inputs: Output) -> Sequence[TensorType]:
        (x,) = inputs
        return [TensorType(x.element_type, self.output_shape(x.shape), x.quantization)]

    def check(self, node: Node) -> None:
        types = (ElementType.FLOAT32, ElementType.INT8, ElementType.UINT8, ElementType.INT16)
        require_one_type(types, *node.inputs, node.output)
        both = self.align_corners and self.half_pixel_centers
        require(not both, "it cannot both align the corners and use half-pixel centres")

    def neighbours(self, node: Node, axis: int) -> tuple[Array, Array, Array]:
        """For each index along axis 1 or 2: the input's indices on either side, and the later's weight.

        Signed integers get int32 weights. uint8, like float32, is interpolated in float32.
        """
        size = node.inputs[0].shape[axis]
        places: Array
        if node.output.element_type.dtype.kind == "i":
            (old, new), one = self.spans(axis, size), 1 << WEIGHT_BITS
            step = (one * old + new // 2) // new
            places = np.arange(self.size[axis - 1]) * step + self.half_pixel_centers * (step // 2 - one // 2)
            places = places.astype(np.int32)
        else:
            places, one = self.centres(axis, size) - np.float32(self.half_pixel_centers / 2), 1
        before, after = (
            np.clip(end, 0, size - 1).astype(np.int32) for end in (places // one, -(-places // one))
        )
        return before, after, places - before.astype(places.dtype) * one

    def evaluate(self, node: Node, *values: Array) -> Sequence[Array]:
        (top, bottom, down), (left, right, across) = self.neighbours(node, 1), self.neighbours(node, 2)
        dtype, down, across = values[0].dtype, down[:, None, None], across[:, None]
        x, one = (values[0].astype(np.int64), 1 << WEIGHT_BITS) if dtype.kind == "i" else (values[0], 1)
        total: Array = sum(
            (
                x[:, rows][:, :, columns] * row_weights * column_weights
                for columns, column_weights in ((left, one - across), (right, across))
                for rows, row_weights in ((top, one - down), (bottom, down))
            ),
            np.zeros(1, down.dtype),
        )
        if dtype.kind == "i":
            total = rounding_shift(total, 2 * WEIGHT_BITS)
        return [(total + np.float32(0.5) if dtype.kind == "u" else total).astype(dtype)]
