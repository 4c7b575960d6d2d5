"""What scoring a run gives. Summaries, reports and gates read only this, whatever the task."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

Outcome = Literal["hit", "false accept", "repeat", "detection"]
"""A repeat is late, or for an event that was hit already. A plain detection has no labels to judge it."""


class Finding(NamedTuple):
    """A line of the summary, and a tile of the report."""

    title: str
    value: str
    more: str = ""


@dataclass(frozen=True)
class CurvePoint:
    """The recall and the false alarms at one threshold."""

    threshold: float
    false_alarms: float
    """The share of the negative samples or, for events, the false accepts per hour."""
    recall: float | None


@dataclass(frozen=True)
class Detection:
    """One detection in a recording."""

    recording: str
    seconds: float
    """When it happened."""
    label: str
    score: float
    outcome: Outcome
    """"hit", "false accept", "repeat" (late, or for an event already hit), or "detection" without labels."""


@dataclass(frozen=True)
class RecordingScore:
    """How the model did on one recording."""

    name: str
    seconds: float
    """Its length."""
    peak: float
    """The highest smoothed score."""
    detections: int
    hits: int | None
    """`None` without labels, as are `misses` and `false_accepts`."""
    misses: int | None
    false_accepts: int | None


@dataclass(frozen=True)
class Trace:
    """A recording in equal steps, each with its highest amplitude and its highest smoothed score."""

    recording: RecordingScore
    start: float
    stop: float
    amplitudes: tuple[float, ...]
    scores: tuple[float, ...]
    events: tuple[tuple[float, float, bool], ...]
    """From when, to when, and whether it was hit."""
    detections: tuple[Detection, ...]


class Box(NamedTuple):
    """In the pixels of the network's input."""

    number: int
    label: str
    score: float
    x0: float
    y0: float
    x1: float
    y1: float


Overlay = tuple[Box, ...] | bytes
"""Boxes, or a grey PNG with a class in each pixel."""


@dataclass(frozen=True)
class Picture:
    sample: int
    name: str
    quality: float
    """How well the model covered its labels, from 0 to 1."""
    image: bytes
    """A PNG of what the network took."""
    width: int
    height: int
    truth: Overlay


@dataclass(frozen=True, kw_only=True)
class Scorecard:
    """How the model was scored, and the details behind its metrics."""

    task: str
    output: str
    """The name of the output that was read."""
    headline: str
    """The name of the task's main metric, which `min_accuracy` applies to."""
    headline_title: str
    figures: Mapping[str, float]
    """One that the data cannot give is absent. One of a class is named like `recall.yes`."""
    findings: tuple[Finding, ...] = field(default=(), repr=False)
    """The figures in words."""
    classes: tuple[str, ...] = ()
    """The class names, for a classifier of up to 128 classes."""
    confusion: tuple[tuple[int, ...], ...] | None = None
    """Its confusion matrix. Rows are the labels, and columns are the model's classes."""
    threshold: float | None = None
    """The threshold at which the metrics were measured."""
    curve: tuple[CurvePoint, ...] = ()
    recordings: tuple[RecordingScore, ...] = ()
    """The 200 worst recordings."""
    detections: tuple[Detection, ...] = ()
    """The first 200 detections."""
    traces: tuple[Trace, ...] = field(default=(), repr=False)
    pictures: tuple[Picture, ...] = field(default=(), repr=False)
    """The worst, first."""
    overlays: tuple[Overlay, ...] = field(default=(), repr=False)
    """What the model found in each sample."""
    notes: tuple[str, ...] = ()
    """What the summary says about the scoring."""

    @property
    def score(self) -> float | None:
        return self.figures.get(self.headline)

    @property
    def metrics(self) -> dict[str, Any]:
        """The figures, with those of the classes in a mapping under their common name."""
        nested: dict[str, Any] = {}
        for name, value in self.figures.items():
            group, dot, member = name.partition(".")
            (nested.setdefault(group, {}) if dot else nested)[member if dot else name] = value
        return nested
