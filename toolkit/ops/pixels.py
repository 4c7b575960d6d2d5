"""The ways in which cameras store pixels, and their colours."""

from dataclasses import dataclass

import numpy as np

from tinykiln.graph import Array

LUMA = np.array([0.299, 0.587, 0.114])
"""Of red, green and blue, by BT.601."""
FIELDS = ((11, 31), (5, 63), (0, 31))
"""The shift and the greatest value of each component of RGB565."""


@dataclass(frozen=True)
class PixelFormat:
    """A pixel has components: red, green and blue, or Y, U and V, or only grey."""

    name: str
    size: int
    """In bytes."""
    offsets: tuple[int, ...] = ()
    """Of each component's byte, unless they are packed. U and V count from the start of a pair of pixels."""
    is_swapped: bool = False
    """Packed, with the high byte first."""
    is_yuv: bool = False
    is_limited: bool = False
    """Y runs from 16 to 235, and U and V to 240."""

    @property
    def is_packed(self) -> bool:
        return not self.offsets

    @property
    def greatest(self) -> Array:
        return np.array([255] * len(self.offsets) or [most for _, most in FIELDS])

    def colours(self) -> tuple[Array, Array]:
        """The matrix and the offsets that take components to red, green and blue from 0 to 255."""
        if not self.is_yuv:
            return np.diag(255 / self.greatest) * np.ones((3, 1)), np.zeros(3)
        blue, red = ((np.eye(3)[at] - LUMA) / (2 - 2 * LUMA[at]) for at in (2, 0))
        spans, zeros = ((219, 224, 224), (16, 128, 128)) if self.is_limited else ((255,) * 3, (0, 128, 128))
        matrix = np.linalg.inv([LUMA, blue, red]) * 255 / spans
        return matrix, -matrix @ zeros

    def _byte_of(self, component: int, columns: Array) -> Array:
        return (columns & -2 if self.is_yuv and component else columns) * self.size + self.offsets[component]

    def components(self, rows: Array, columns: Array) -> Array:
        """Of some pixels in rows of bytes, along a new last axis."""
        if not self.is_packed:
            found = [rows[..., self._byte_of(at, columns)] for at in range(len(self.offsets))]
            return np.stack(found, -1).astype(np.int32)
        low, high = (rows[..., 2 * columns + (at ^ self.is_swapped)].astype(np.int32) for at in (0, 1))
        return np.stack([(low | high << 8) >> shift & most for shift, most in FIELDS], -1)

    def encode(self, picture: Array) -> Array:
        """The rows of bytes that are nearest to a picture of [rows, columns, red green blue]."""
        matrix, offsets = self.colours()
        exact = (picture - offsets) @ (LUMA[:, None] if matrix.shape[1] == 1 else np.linalg.inv(matrix).T)
        if self.is_yuv:
            exact[..., 1:] = np.repeat((exact[:, ::2, 1:] + exact[:, 1::2, 1:]) / 2, 2, axis=1)
        values, (height, width, _) = np.clip(exact + 0.5, 0, self.greatest).astype(np.uint16), picture.shape
        if self.is_packed:
            words = np.bitwise_or.reduce([values[..., at] << shift for at, (shift, _) in enumerate(FIELDS)])
            return np.asarray(words, ">u2" if self.is_swapped else "<u2", order="C").view(np.uint8)
        rows = np.empty((height, width * self.size), np.uint8)
        for at in range(len(self.offsets)):
            rows[:, self._byte_of(at, np.arange(width))] = values[..., at]
        return rows


PIXEL_FORMATS = {
    each.name: each
    for each in (
        PixelFormat("rgb565", 2),
        PixelFormat("rgb565be", 2, is_swapped=True),
        PixelFormat("yuyv", 2, (0, 1, 3), is_yuv=True),
        PixelFormat("uyvy", 2, (1, 0, 2), is_yuv=True),
        PixelFormat("rgb888", 3, (0, 1, 2)),
        PixelFormat("bgr888", 3, (2, 1, 0)),
        PixelFormat("grey", 1, (0,)),
    )
}
