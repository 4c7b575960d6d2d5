"""A camera's front end: how it is spelled, and how it is fitted to a network's input."""

import re
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from tinykiln import ops
from tinykiln.errors import InputError
from tinykiln.formats import SampleOptions, limits
from tinykiln.formats.samples.fit import RangeFit, accepted_range
from tinykiln.formats.samples.frames import Frames
from tinykiln.formats.samples.geometry import BORDER, Rectangle
from tinykiln.formats.samples.images import picture_size
from tinykiln.formats.samples.shapes import channel_axis, without_units
from tinykiln.formats.samples.values import InputNormalization, normalization_for, to_stored
from tinykiln.frontends.stage import Record
from tinykiln.graph import ElementType, Graph, Output, TensorType
from tinykiln.ops.camera import ColourMatrix, Interpolation, ReadFrame, Taps
from tinykiln.ops.conversion import TYPE_IN_FILE, convert_values
from tinykiln.ops.pixels import LUMA, PIXEL_FORMATS, PixelFormat
from tinykiln.targets.bases import BASE, FRAME

SHORT_FORM = re.compile(r"\s*([a-z][\w-]+)\s*[:@,= ]\s*(\d{1,9})\s*[x*×]\s*(\d{1,9})\s*", re.IGNORECASE)  # noqa: RUF001
_OTHER_NAMES = {
    "rgb565le": "rgb565",
    "rgb565x": "rgb565be",
    **dict.fromkeys(("yuv422", "yuy2"), "yuyv"),
    **dict.fromkeys(("rgb", "rgb24"), "rgb888"),
    **dict.fromkeys(("bgr", "bgr24"), "bgr888"),
    **dict.fromkeys(("gray", "grey8", "gray8", "greyscale", "grayscale", "mono", "y8"), "grey"),
}
_MOST_PIXELS = 4096
"""Along a side."""
_Side = Annotated[int, Field(ge=1, le=_MOST_PIXELS)]
_PLAIN_RANGES = ((0, 1), (0, 255), (-128, 127))
"""Of 8-bit inputs that can only mean black to white. One from -1 to 1 may have been trained on 0 to 1."""


class CameraKeys(Record):
    pixels: str
    width: _Side
    height: _Side
    stride: Annotated[int, Field(ge=1)] | None = None
    window: Annotated[list[Annotated[int, Field(ge=0)]], Field(min_length=4, max_length=4)] | None = None
    interpolation: Interpolation = "bilinear"
    border: Annotated[int, Field(ge=0, le=255)] = BORDER
    range: Literal["full", "limited"] = "full"


def pixel_format_named(text: str) -> PixelFormat | None:
    name = re.sub(r"[\s_-]", "", text.lower())
    return PIXEL_FORMATS.get(_OTHER_NAMES.get(name, name))


@dataclass(frozen=True)
class CameraFile:
    name: str
    """For messages."""
    keys: CameraKeys
    contents: bytes

    def frames(self, input: Rectangle, options: SampleOptions) -> Frames:
        keys = self.keys
        if (pixels := pixel_format_named(keys.pixels)) is None:
            raise self._fault(
                f"there is no pixel format {keys.pixels!r:.40}", f"Give one of {', '.join(PIXEL_FORMATS)}."
            )
        row, window = keys.width * pixels.size, Rectangle(*keys.window or (0, 0, keys.width, keys.height))
        stride = keys.stride or row
        if pixels.is_yuv and keys.width % 2:
            raise self._fault(
                f"{pixels.name} holds pairs of pixels, and the width is {keys.width}", "Give an even width."
            )
        if keys.range == "limited" and not pixels.is_yuv:
            raise self._fault(
                f"a limited range is for YUV, and the pixels are {pixels.name}", "Remove the key range."
            )
        if stride < row or (pixels.size == 2 and stride % 2):
            even = "an even number, " * (pixels.size == 2)
            remedy = f"Give the bytes from one row to the next: {even}at least {row}."
            raise self._fault(f"the stride cannot be {stride}", remedy)
        limits.enforce(
            stride * keys.height, limits.PLANNED_TENSOR_BYTES, "bytes in a frame", "Use a smaller frame."
        )
        if not (window.x < window.columns.stop <= keys.width and window.y < window.rows.stop <= keys.height):
            fault = f"the window {keys.window} is not inside the frame of {keys.width}x{keys.height} pixels"
            raise self._fault(fault, "Give it as [x, y, width, height].")
        if options.resize == "none" and (window.width, window.height) != (input.width, input.height):
            fault = (
                f"it gives {window.width}x{window.height}, but the model takes {input.width}x{input.height}"
            )
            raise self._fault(fault, "Pass --resize stretch, crop or letterbox.")
        pixels = replace(pixels, is_limited=keys.range == "limited")
        return Frames(pixels, keys.width, keys.height, stride, window, input, options.resize, keys.border)

    def _fault(self, fault: str, remedy: str) -> InputError:
        return InputError(f"{self.name}: {fault}.", remedy)

    def fitted(self, x: Output, options: SampleOptions) -> "Camera":
        """To the input of a network as it came from its file."""
        size = picture_size(x, options.colour)
        if size is None or size[2] == 4 or max(size) > _MOST_PIXELS:
            fault = f"a camera gives pictures of 1 or 3 channels, and input {x.name!r} is {x.type}"
            raise self._fault(fault, "Use a model whose first input is one picture.")
        rows, columns, channels = size
        plain = None if options.mean or options.std else _plain_scaling(x)
        mean, std = plain or (options.mean or (0.0,), options.std or (1.0,))
        scaling = replace(normalization_for(x, mean, std), run=1)
        if not options.is_remembered:
            _require_fit(x, scaling)
        is_grey = channels == 1 or options.colour == "grey"
        mixing = [LUMA] * channels if is_grey else np.eye(3)[:: -1 if options.colour == "bgr" else 1]
        frames = self.frames(Rectangle(0, 0, columns, rows), options)
        is_planar = channels > 1 and len(without_units(x.shape[channel_axis(x) :])) > 1
        return Camera(self, frames, ColourMatrix.of(frames.pixels, np.array(mixing)), scaling, is_planar)


def _plain_scaling(x: Output) -> tuple[tuple[float], tuple[float]] | None:
    """The mean and the deviation with which black and white are the ends of the input's range."""
    own = x.annotations.get(TYPE_IN_FILE, x.type).element_type
    if (taken := accepted_range(x) or (own.limits if own.size == 1 else None)) is None:
        return None
    low, high = taken
    is_plain = any(np.allclose(taken, each, rtol=0, atol=0.01 * (high - low)) for each in _PLAIN_RANGES)
    if not (is_plain or own is ElementType.UINT8):
        return None
    return (float(f"{-low * 255 / (high - low) + 0.0:.6g}"),), (float(f"{255 / (high - low):.6g}"),)


def _require_fit(x: Output, scaling: InputNormalization) -> None:
    fit = RangeFit(x)
    fit.add(np.repeat(np.arange(256), len(scaling.mean)), scaling)
    if misfit := fit.misfit():
        raise InputError(f"With a camera's pixels from 0 to 255, {misfit.message}.", misfit.remedy)


@dataclass(frozen=True)
class Camera:
    file: CameraFile
    frames: Frames
    colours: ColourMatrix
    scaling: InputNormalization
    is_planar: bool
    """The network takes the channels first."""

    def add(self, graph: Graph, x: Output) -> Output:
        """Adds the frame as an input, and gives the value for the network's input `x`."""
        frames, geometry, interpolation = self.frames, self.frames.geometry, self.file.keys.interpolation
        source, target = geometry.source, geometry.target
        # The colours pass through the file's own type, so that --io cannot change how they are rounded.
        own = x.annotations.get(TYPE_IN_FILE, x.type)
        colours = np.repeat(np.arange(256, dtype=np.float32)[:, None], len(self.colours.biases), axis=1)
        op = ReadFrame(
            frames.pixels,
            Taps.between(source.rows, target.rows, frames.input.height, interpolation),
            Taps.between(source.columns, target.columns, frames.input.width, interpolation),
            self.colours,
            frames.border,
            convert_values(to_stored(colours, own, self.scaling), own, x.type),
        )
        frame = graph.add_input(TensorType(ElementType.UINT8, (frames.height, frames.stride)), "frame")
        frame.annotations[BASE] = FRAME
        picture = graph.add(op, frame, quantization=x.quantization, name="frontend/picture")
        if self.is_planar:
            picture = graph.add(ops.Transpose((0, 3, 1, 2)), picture, name="frontend/planes")
        return (
            picture
            if picture.shape == x.shape
            else graph.add(ops.Reshape(x.shape), picture, name="frontend/input")
        )

    @property
    def note(self) -> str:
        frames, numbers = self.frames, (self.scaling.mean, self.scaling.std)
        how = {"stretch": "stretched", "crop": "cropped", "letterbox": "letterboxed", "none": "converted"}
        mean, std = (",".join(f"{x:g}" for x in each) for each in numbers)
        return (
            f"{frames.width}x{frames.height} {frames.pixels.name} frames are {how[frames.resize]} to "
            f"{frames.input.width}x{frames.input.height}, and scaled with --mean {mean} --std {std}"
        )
