"""Where the pixels of a picture or of a camera's frame go in a model's input."""

from dataclasses import dataclass
from typing import Self

from tinykiln.formats.samples.options import Resize

BORDER = 114
"""The grey of a letterbox, as YOLO models are trained with."""


@dataclass(frozen=True)
class Rectangle:
    x: int
    y: int
    width: int
    height: int

    @property
    def columns(self) -> range:
        return range(self.x, self.x + self.width)

    @property
    def rows(self) -> range:
        return range(self.y, self.y + self.height)

    def middle_like(self, other: "Rectangle") -> "Rectangle":
        """Its largest central part with the other's proportions."""
        scale = min(self.width / other.width, self.height / other.height)
        width, height = (max(1, round(size * scale)) for size in (other.width, other.height))
        return Rectangle(
            self.x + (self.width - width) // 2, self.y + (self.height - height) // 2, width, height
        )


@dataclass(frozen=True)
class Geometry:
    """The part `source` of one picture is stretched over the part `target` of another.

    Coordinates count the edges of pixels: a point of the target came from point * scale + offset.
    """

    source: Rectangle
    target: Rectangle

    @classmethod
    def fitting(cls, source: Rectangle, target: Rectangle, resize: Resize) -> Self:
        return cls(
            source.middle_like(target) if resize == "crop" else source,
            target.middle_like(source) if resize == "letterbox" else target,
        )

    @property
    def scale(self) -> tuple[float, float]:
        """For x and y."""
        return self.source.width / self.target.width, self.source.height / self.target.height

    @property
    def offset(self) -> tuple[float, float]:
        return self.source.x - self.target.x * self.scale[0], self.source.y - self.target.y * self.scale[1]
