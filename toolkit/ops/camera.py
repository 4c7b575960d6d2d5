"""From a camera's frame to a network's input. A front end makes this operator; no file holds it.

The camera's own components are resampled, with exact sums. A matrix rounds those to colours from 0 to 255,
and a table for each channel gives what the network stores for each of them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from tinykiln.graph import Array, ElementType, Node, Op, Output, TensorType, require
from tinykiln.ops.pixels import PixelFormat

Interpolation = Literal["nearest", "bilinear", "area"]
WEIGHT_BITS = 7
"""A byte's sum along one axis then fits a signed halfword."""


@dataclass(frozen=True, eq=False)
class Taps:
    """Along one axis, each pixel of the result is a weighted sum of neighbours in the frame."""

    first: Array
    weights: Array
    """A row for each pixel, which sums to 2**WEIGHT_BITS."""
    before: int = 0
    after: int = 0
    """The pixels of the border, which are not counted above."""

    @classmethod
    def between(cls, source: range, target: range, size: int, interpolation: Interpolation) -> Self:
        """From the frame's pixels `source`, to `target` among `size` pixels."""
        step, pixels = len(source) / len(target), np.arange(len(source))
        at = np.arange(len(target))[:, None]
        if interpolation == "nearest":
            shares = 1.0 * (pixels == (2 * at + 1) * len(source) // (2 * len(target)))
        elif interpolation == "bilinear":
            shares = np.maximum(0, 1 - abs(pixels - np.clip((at + 0.5) * step - 0.5, 0, pixels[-1])))
        else:
            shares = np.maximum(0, np.minimum(pixels + 1, (at + 1) * step) - np.maximum(pixels, at * step))
        totals = np.cumsum(shares, axis=1)
        weights = np.diff(np.rint(totals / totals[:, -1:] * 2**WEIGHT_BITS).astype(np.int32), prepend=0)
        starts, stops = (weights > 0).argmax(axis=1), len(source) - (weights[:, ::-1] > 0).argmax(axis=1)
        count = int((stops - starts).max())
        first = np.minimum(starts, len(source) - count)
        kept = np.take_along_axis(weights, first[:, None] + np.arange(count), axis=1)
        return cls(first + source.start, kept.astype(np.int32), target.start, size - target.stop)

    @property
    def count(self) -> int:
        return int(self.weights.shape[1])

    @property
    def size(self) -> int:
        return self.before + len(self.first) + self.after

    @property
    def pixels(self) -> Array:
        return np.asarray(self.first[:, None] + np.arange(self.count))


@dataclass(frozen=True, eq=False)
class ColourMatrix:
    """A colour is (factors @ (sums >> dropped) + biases) >> shift, held to a byte. All of it fits int32."""

    factors: Array
    biases: Array
    dropped: int
    shift: int

    @classmethod
    def of(cls, pixels: PixelFormat, mixing: Array) -> Self:
        """`mixing` has a row for each channel of the network, with its shares of red, green and blue."""
        matrix, offsets = (mixing @ each for each in pixels.colours())
        is_whole = np.allclose(matrix, np.rint(matrix))
        dropped, bits = (0, 0) if is_whole else (0, 8) if pixels.is_packed else (4, 10)
        factors, shift = np.rint(matrix * 2**bits), 2 * WEIGHT_BITS - dropped + bits
        # The factors' rounding then cancels in the middle of the range, where U and V mean grey.
        centred = offsets + (matrix - factors / 2**bits).sum(axis=1) * 128 * pixels.is_yuv
        return cls(
            factors.astype(np.int32), np.rint((centred + 0.5) * 2**shift).astype(np.int32), dropped, shift
        )

    def unclipped(self, sums: Array) -> Array:
        return np.asarray((sums >> self.dropped) @ self.factors.T + self.biases >> self.shift)


@dataclass(frozen=True, eq=False)
class ReadFrame(Op):
    """From bytes of [rows, stride] to [1, rows, columns, channels]."""

    kind = "READ_FRAME"
    pixels: PixelFormat
    rows: Taps
    columns: Taps
    colours: ColourMatrix
    border: int
    """Its colour in every channel."""
    table: Array
    """[256, channels], of the result's type."""

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def infer(self, *inputs: Output) -> Sequence[TensorType]:
        (frame,) = inputs
        require(frame.element_type is ElementType.UINT8 and len(frame.shape) == 2, "a frame is rows of bytes")
        shape = (1, self.rows.size, self.columns.size, self.table.shape[1])
        return [TensorType(ElementType(self.table.dtype.name), shape)]

    def evaluate(self, node: Node, *values: Array) -> Sequence[Array]:
        rows, columns = self.rows, self.columns
        sums = sum(
            np.einsum(
                "r,rctk,ct->rck", down, self.pixels.components(values[0][at], columns.pixels), columns.weights
            )
            for at, down in zip(rows.pixels.T, rows.weights.T, strict=True)
        )
        colours = np.clip(self.colours.unclipped(np.asarray(sums)), 0, 255)
        padding = (rows.before, rows.after), (columns.before, columns.after), (0, 0)
        return [
            self.table[np.pad(colours, padding, constant_values=self.border), range(self.table.shape[1])][
                None
            ]
        ]
