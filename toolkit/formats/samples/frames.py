"""Samples for a library that takes a camera's frames: raw frames as they are, and pictures as frames."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tinykiln.errors import InputError
from tinykiln.formats.samples.geometry import Geometry, Rectangle
from tinykiln.formats.samples.options import Resize
from tinykiln.formats.samples.shapes import Arrange, without_units
from tinykiln.graph import Array, Shape
from tinykiln.ops.pixels import PixelFormat

if TYPE_CHECKING:
    from PIL import Image


@dataclass(frozen=True)
class Frames:
    """What a camera gives, and which part of it the model sees."""

    pixels: PixelFormat
    width: int
    height: int
    stride: int
    """The bytes from one row to the next."""
    window: Rectangle
    input: Rectangle
    """The whole of the network's."""
    resize: Resize
    border: int

    @property
    def geometry(self) -> Geometry:
        """From the frame to the network's input."""
        return Geometry.fitting(self.window, self.input, self.resize)

    def placing(self, width: int, height: int) -> Geometry:
        """From a picture to its frame. One of another size than a frame's goes where the model looks."""
        whole = Rectangle(0, 0, width, height)
        if (width, height) == (self.width, self.height):
            return Geometry(whole, whole)
        return Geometry.fitting(whole, self.geometry.source, self.resize)

    def of_image(self, image: "Image.Image") -> Array:
        if self.resize == "none" and image.size not in (
            (self.width, self.height),
            (self.input.width, self.input.height),
        ):
            raise InputError(
                f"it is {image.width} by {image.height} pixels, but a frame is {self.width} by {self.height}",
                "Pass --resize stretch, crop or letterbox.",
            )
        picture = placed(image, self.placing(*image.size), self.width, self.height, self.border)
        return self._padded(
            self.pixels.encode(np.broadcast_to(np.atleast_3d(picture), (self.height, self.width, 3)))
        )

    def _padded(self, rows: Array) -> Array:
        return np.pad(rows, ((0, 0), (0, self.stride - rows.shape[1])))

    def arrangement(self, shape: Shape, dtype: np.dtype[Any]) -> Arrange | None:
        """For one sample of an array, if that is a frame or a picture."""
        sizes, item, row = without_units(shape), dtype.itemsize, self.width * self.pixels.size
        is_raw = dtype.kind == "u" and item in (1, self.pixels.size)
        forms = [(self.height, self.width, self.pixels.size // item)]
        forms += [(self.height, length / item) for length in (row, self.stride)]  # type: ignore[misc]
        if is_raw and any(sizes in (without_units(form), (math.prod(form),)) for form in forms):
            return lambda sample: self._padded(
                np.ascontiguousarray(sample).view(np.uint8).reshape(self.height, -1)
            )
        is_grey = sizes in ((self.height, self.width), (self.input.height, self.input.width))
        if (item == 2 and dtype.kind != "f") or not (is_grey or (len(sizes) == 3 and 3 in sizes[::2])):
            return None
        channels_at = -1 if is_grey or sizes[2] == 3 else 0
        return lambda sample: self._of_values(np.moveaxis(sample.reshape(sizes), channels_at, -1))

    def _of_values(self, picture: Array) -> Array:
        from PIL import Image

        with np.errstate(invalid="ignore"):
            if not np.array_equal(picture, whole := picture.astype(np.uint8)):
                raise InputError(
                    f"its pictures run from {picture.min():.4g} to {picture.max():.4g}, and with a camera's "
                    "front end they must hold whole numbers from 0 to 255",
                    "Save them as they were before scaling, and give --mean and --std.",
                )
        return self.of_image(Image.fromarray(whole))

    @property
    def remedy(self) -> str:
        """For an array that holds neither."""
        words = f" or uint16 [samples, {self.height}, {self.width}]" * (self.pixels.size == 2)
        return (
            f"Give frames as uint8 [samples, {self.height}, {self.stride}]{words}, "
            "or pictures as uint8 [samples, rows, columns, 3]."
        )


def placed(image: "Image.Image", geometry: Geometry, width: int, height: int, border: int) -> Array:
    """A picture of this size, with the image where the geometry puts it."""
    from PIL import Image

    source, target = geometry.source, geometry.target
    part = image.crop((source.x, source.y, source.columns.stop, source.rows.stop))
    pixels = np.asarray(part.resize((target.width, target.height), Image.Resampling.BILINEAR))
    padding = (target.y, height - target.rows.stop), (target.x, width - target.columns.stop), (0, 0)
    return np.pad(pixels, padding[: pixels.ndim], constant_values=border)
