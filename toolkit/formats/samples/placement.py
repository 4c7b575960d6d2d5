"""Where a labelled picture lies in a network's input, so that its boxes and its mask can follow it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from tinykiln.formats.files import reading
from tinykiln.formats.samples.geometry import Geometry, Rectangle
from tinykiln.formats.samples.images import picture_size, stored_image
from tinykiln.formats.samples.options import SampleOptions
from tinykiln.formats.samples.shapes import without_units
from tinykiln.graph import Array, Graph, Shape
from tinykiln.metrics.overlap import Boxes

LAST_CLASS = 2**53
"""A float holds every whole number up to it."""
UNLABELLED = -1
"""In a mask, where a letterbox has its border."""


@dataclass(frozen=True)
class Placement:
    size: tuple[int, int]
    """The picture's width and height."""
    steps: tuple[Geometry, ...]
    input: Rectangle

    @classmethod
    def of(cls, size: tuple[int, int] | None, graph: Graph, options: SampleOptions) -> Self:
        """By default, the picture has the size of what the library takes."""
        if frames := options.frames:
            size = size or (frames.width, frames.height)
            return cls(size, (frames.placing(*size), frames.geometry), frames.input)
        rows, columns, _ = picture_size(graph.inputs[0], None) or (1, 1, 1)
        size, whole = size or (columns, rows), Rectangle(0, 0, columns, rows)
        return cls(size, (Geometry.fitting(Rectangle(0, 0, *size), whole, options.resize),), whole)

    @classmethod
    def of_image(cls, path: Path, graph: Graph, options: SampleOptions) -> Self:
        from PIL.ExifTags import Base

        with reading(path), stored_image(path) as image:
            is_turned = image.getexif().get(Base.Orientation) in (5, 6, 7, 8)
        return cls.of((image.height, image.width) if is_turned else image.size, graph, options)

    @classmethod
    def of_array(cls, shape: Shape, graph: Graph, options: SampleOptions) -> Self:
        """Only a camera's front end takes arrays of another size than the input's."""
        sizes, frames = without_units(shape), options.frames
        if frames and len(sizes) == 3 and 3 in sizes[::2]:
            sizes = sizes[:2] if sizes[2] == 3 else sizes[1:]
        elif not frames or sizes != (frames.input.height, frames.input.width):
            return cls.of(None, graph, options)
        return cls.of((sizes[1], sizes[0]), graph, options)

    def boxes(self, classes: ArrayLike, corners: Array, crowds: ArrayLike = False) -> Boxes:
        """What the model cannot see of them is cut off."""
        for step in self.steps:
            seen = step.source
            corners = np.clip(corners, (seen.x, seen.y) * 2, (seen.columns.stop, seen.rows.stop) * 2)
            corners = (corners - np.tile(step.offset, 2)) / np.tile(step.scale, 2)
        scores = np.broadcast_to(np.logical_not(crowds), len(corners)).astype(np.float32)
        return Boxes(np.asarray(classes, np.int64), corners, scores)[
            np.asarray((corners[:, 2:] > corners[:, :2]).all(axis=1))
        ]

    def mask(self, mask: Array, height: int, width: int) -> Array:
        """The label under the middle of each pixel of a map that covers the input."""
        places = []
        for axis, (count, whole) in enumerate(((width, self.input.width), (height, self.input.height))):
            at = (np.arange(count) + 0.5) * whole / count
            for step in reversed(self.steps):
                drawn = (step.target.columns, step.target.rows)[axis]
                at = np.where(
                    (drawn.start <= at) & (at < drawn.stop), at * step.scale[axis] + step.offset[axis], np.nan
                )
            places.append(np.nan_to_num(at * mask.shape[1 - axis] / self.size[axis], nan=-1).astype(np.int64))
        columns, rows = places
        return np.where(
            (rows[:, None] < 0) | (columns < 0), UNLABELLED, mask[np.ix_(rows, columns)].astype(np.int32)
        )
