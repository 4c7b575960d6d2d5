"""Boxes and masks over the pictures on which a model did worst."""

import base64
import io
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tinykiln.metrics.scorecard import Box, Overlay, Picture, Scorecard

COLOURS = ("#ff3b30", "#00e5ff", "#ffe100", "#34e05a", "#ff5cf0", "#ff9500", "#8f9bff", "#ffffff")
"""Bright, to stand out on a photograph. Classes take them in turn."""
_MASK_OPACITY = 150


@dataclass(frozen=True)
class Panel:
    title: str
    boxes: "tuple[Box, ...]"
    mask: str
    """A URL with the image in it, or nothing."""


@dataclass(frozen=True)
class PictureRow:
    picture: "Picture"
    name: str
    image: str
    panels: list[Panel]


def picture_rows(card: "Scorecard", before: "Scorecard | None") -> list[PictureRow]:
    """`before` is the float model's, on the same samples."""
    cards = {"Float": before, "Quantized": card} if before and before.overlays else {"Model": card}
    return [
        PictureRow(
            each,
            Path(each.name).name,
            _url(each.image),
            [
                _panel("Labels", each.truth),
                *(_panel(title, x.overlays[each.sample]) for title, x in cards.items()),
            ],
        )
        for each in card.pictures
    ]


def mask_legend(card: "Scorecard") -> list[tuple[str, str]]:
    """Class 0 is usually the background, and is left clear."""
    named = list(enumerate(card.classes))[1:] if card.pictures else []
    return [(name, COLOURS[(at - 1) % len(COLOURS)]) for at, name in named]


def _panel(title: str, overlay: "Overlay") -> Panel:
    return (
        Panel(title, (), _url(_coloured(overlay)))
        if isinstance(overlay, bytes)
        else Panel(title, overlay, "")
    )


def _coloured(mask: bytes) -> bytes:
    from PIL import Image, ImageColor

    image, colours = Image.open(io.BytesIO(mask)), (COLOURS * 32)[:254]
    palette = [
        (0, 0, 0, 0),
        *((*ImageColor.getrgb(x), _MASK_OPACITY) for x in colours),
        (0, 0, 0, _MASK_OPACITY),
    ]
    image.putpalette([value for colour in palette for value in colour], "RGBA")
    image.save(data := io.BytesIO(), "PNG")
    return data.getvalue()


def _url(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()
