"""Samples in image files. Raw values run from 0 to 255."""

import io
import struct
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tinykiln.errors import InputError
from tinykiln.formats import limits
from tinykiln.formats.samples.frames import placed
from tinykiln.formats.samples.geometry import BORDER, Geometry, Rectangle
from tinykiln.formats.samples.options import Colour, SampleOptions
from tinykiln.formats.samples.sample_set import SampleFile
from tinykiln.formats.samples.shapes import Arrange, channels_at, without_units
from tinykiln.graph import Array, Graph, Output

if TYPE_CHECKING:
    from PIL import Image

FORMATS = {
    ".bmp": "BMP",
    ".gif": "GIF",
    ".jpeg": "JPEG",
    ".jpg": "JPEG",
    ".pgm": "PPM",
    ".png": "PNG",
    ".ppm": "PPM",
    ".tif": "TIFF",
    ".tiff": "TIFF",
    ".webp": "WEBP",
}
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_SIXTEEN_BIT_STEP = 65535 / 255


def picture_size(tensor: Output, colour: Colour | None) -> tuple[int, int, int] | None:
    """The rows, columns and channels of an input, if it takes a picture."""
    sizes = without_units(channels_at(tensor, "last")[0])
    if len(sizes) == 1 and (side := round(sizes[0] ** 0.5)) ** 2 == sizes[0]:
        sizes = side, side
    if len(sizes) not in (2, 3) or (channels := (*sizes, 1)[2]) not in _MODES:
        return None
    if colour in ("rgb", "bgr") and channels == 1:
        raise InputError(
            f"--colour {colour} needs 3 channels, but input {tensor.name!r} is {tensor.type}",
            "Leave out --colour.",
        )
    return sizes[0], sizes[1], channels


def image_reader(graph: Graph, options: SampleOptions) -> Callable[[Path], SampleFile]:
    def read(path: Path) -> Iterator[list[Array]]:
        yield [frames.of_image(_decode(path, "RGB")) if frames else as_input(path)]

    if not (frames := options.frames):
        as_input = _InputPicture.for_tensor(graph.inputs[0], options).read
    return lambda path: SampleFile(path, 1, partial(read, path), is_image=True)


@dataclass(frozen=True)
class _InputPicture:
    rows: int
    columns: int
    channels: int
    arrange: Arrange
    options: SampleOptions

    @classmethod
    def for_tensor(cls, tensor: Output, options: SampleOptions) -> "_InputPicture":
        if (size := picture_size(tensor, options.colour)) is None:
            raise InputError(
                f"input {tensor.name!r} is {tensor.type}, which is not an image with 1, 3 or 4 channels",
                "Save the samples as arrays, in an .npz file.",
            )
        return cls(*size, channels_at(tensor, "last" if size[2] > 1 else None)[1], options)

    def read(self, path: Path) -> Array:
        pixels = self._resized(_decode(path, "L" if self.options.colour == "grey" else _MODES[self.channels]))
        if pixels.ndim == 2:
            opaque = [np.full_like(pixels, 255)] * (self.channels == 4)
            pixels = np.stack([pixels] * min(self.channels, 3) + opaque, axis=-1)
        elif self.options.colour == "bgr":
            pixels = pixels[..., [2, 1, 0, 3][: self.channels]]
        return self.arrange(pixels)

    def _resized(self, image: "Image.Image") -> Array:
        from PIL import Image, ImageOps

        size, resize = (self.columns, self.rows), self.options.resize
        if image.size != size and resize == "none":
            raise InputError(
                f"it is {image.width} by {image.height} pixels, but the model takes {size[0]} by {size[1]}",
                "Pass --resize stretch, crop or letterbox.",
            )
        if resize == "crop":
            return np.asarray(ImageOps.fit(image, size, Image.Resampling.BILINEAR))
        geometry = Geometry.fitting(Rectangle(0, 0, *image.size), Rectangle(0, 0, *size), resize)
        return placed(image, geometry, *size, BORDER)


def _decode(path: Path, mode: str) -> "Image.Image":
    """One with more than 8 bits for each pixel stays grey, in floats."""
    from PIL import Image, ImageOps

    with stored_image(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I"):
            return Image.fromarray((np.asarray(image) / _SIXTEEN_BIT_STEP).astype(np.float32))
        return image.copy() if image.mode == "F" else image.convert(mode)


@contextmanager
def stored_image(path: Path) -> Iterator["Image.Image"]:
    """Its pixels are read when they are needed, so it explains the faults of the block too."""
    from PIL import Image

    limits.enforce(path.stat().st_size, limits.IMAGE_BYTES, "bytes in a picture's file", "Scale it down.")
    # From a real file, Pillow would make room for whatever length a damaged chunk claims.
    with io.BytesIO(path.read_bytes()) as file, warnings.catch_warnings(action="ignore"):
        try:
            image = Image.open(file, formats=sorted(set(FORMATS.values())))
            limits.enforce(image.width * image.height, limits.IMAGE_PIXELS, "pixels", "Scale it down.")
            yield image
        except Image.DecompressionBombError:
            message = f"it has more pixels than the limit of {limits.IMAGE_PIXELS:,}"
            raise InputError(message, "Scale it down.") from None
        except (EOFError, OSError, SyntaxError, TypeError, ValueError, struct.error):
            raise InputError("this is not an intact image", "Save it again, or remove it.") from None
