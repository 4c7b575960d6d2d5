"""The C header of a library."""

import math
import re
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from tinykiln.formats.samples.values import InputNormalization
from tinykiln.graph import FeatureLayout, TensorType
from tinykiln.graph.layout import CHANNEL_BLOCK
from tinykiln.targets.backends.arm.requirements import requirements
from tinykiln.targets.export.templates import render
from tinykiln.targets.library import Library


class ChainFacts(Protocol):
    """What a library computes around its network. A detection, boxes or a class map come last."""

    @property
    def signal(self) -> object: ...
    @property
    def frames(self) -> object: ...
    @property
    def boxes(self) -> object: ...
    @property
    def class_map(self) -> object: ...
    @property
    def decision(self) -> object: ...
    @property
    def anomaly_output(self) -> int | None: ...
    @property
    def warm_up(self) -> int: ...


def _comment(text: str) -> str:
    """A name from the model, with nothing left in it that could end or continue a comment."""
    return re.sub(r"[^A-Za-z0-9_.:;/ -]", "_", text)[:80]


def _string(text: str) -> str:
    """UTF-8 in a string literal. Octal escapes end after three digits, and ? could start a trigraph."""
    characters = (chr(byte) for byte in text.encode(errors="replace"))
    return (
        '"'
        + "".join(c if re.fullmatch(r"[A-Za-z0-9_ .,:+-]", c) else f"\\{ord(c):03o}" for c in characters)
        + '"'
    )


def _float(value: float) -> str:
    """Nine digits give back the same float32."""
    return f"{float(np.float32(value)):.8e}f"


def _position(type: TensorType) -> str:
    """Where element `i` of the row-major order lies, as a C expression."""
    layout, plain = type.layout, FeatureLayout.ordered(type.shape)
    if layout is None or layout.matches(plain):
        return "i"
    indices = [f"i / {step} % {size}" for step, size in zip(plain.strides, type.shape, strict=True)]
    terms = list(zip(indices, layout.strides, strict=True))
    if layout.block_stride is not None:
        channel, stride = terms.pop()
        terms += [
            (f"{channel} / {CHANNEL_BLOCK}", layout.block_stride),
            (f"{channel} % {CHANNEL_BLOCK}", stride),
        ]
    return " + ".join(f"{index} * {stride}" for index, stride in terms)


def write_header(
    library: Library,
    labels: Sequence[str] = (),
    normalizations: Sequence[InputNormalization | None] = (),
    chain: ChainFacts | None = None,
) -> str:
    return render(
        __package__,
        "model.h.j2",
        library,
        {
            "comment": _comment,
            "c_string": _string,
            "c_float": _float,
            "position": _position,
            "product": math.prod,
        },
        requirements=requirements(library),
        chain=chain,
        labels=labels,
        normalizations=normalizations or [None] * len(library.inputs),
    )
