"""What every task has in common.

A `Task` is what a model is for, with the truth for each sample. Its `Tally` is shown a run in blocks, from a
board or from the executor, and ends in a `Scorecard`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import numpy as np

from tinykiln.errors import InputError
from tinykiln.formats import SampleSet
from tinykiln.graph import Array, Graph
from tinykiln.metrics.scorecard import Finding, Scorecard

if TYPE_CHECKING:
    from tinykiln.flows.model import Model

ADD_LABELS = (
    "Add labels to --data: y in an .npz, a label column, a subfolder for each class, or boxes or masks."
)
_MOST_LISTED_CLASSES = 12
Figures = Mapping[str, float]


@dataclass(frozen=True, eq=False)
class Trial:
    """What a task is made from."""

    model: "Model"
    graph: Graph
    """It gives the outputs that are scored: the model's reference, or its network alone."""
    samples: SampleSet

    @cached_property
    def labels(self) -> list[str]:
        """As they are written: one for each recording that was played, or else for each of `calls`."""
        samples = self.samples
        if not samples.played:
            return [samples.written_labels[at] for at in self.calls.tolist()] if samples.is_labelled else []
        found = [each.label for each in samples.played if each.label is not None]
        if found and (bare := next((each for each in samples.played if each.label is None), None)):
            raise InputError(
                f"{bare.name}: it has no label, though other files have",
                "Put it in a class's subfolder, or pass --labels none.",
            )
        return found

    @property
    def warm_up(self) -> int:
        """How many calls before it a call's result depends on."""
        return self.model.joined.warm_up if self.model.joined and self.model.is_continuous else 0

    @cached_property
    def calls(self) -> Array:
        """Those that are scored: their window lies within one recording, and has one label."""
        samples, calls = self.samples, np.arange(len(self.samples))
        if not self.warm_up:
            return calls
        is_first = np.isin(calls, np.cumsum([0, *map(len, samples.recordings)]))
        if samples.is_labelled:
            labels = np.array(samples.written_labels[: len(samples)])
            is_first[1:] |= labels[1:] != labels[:-1]
        if not len(calls := calls[calls - np.maximum.accumulate(calls * is_first) >= self.warm_up]):
            raise InputError(
                f"No result can be scored, as each needs {self.warm_up + 1:,} calls in a row with one label.",
                "Give longer recordings, or pass --labels none.",
            )
        return calls

    @property
    def output_sizes(self) -> list[int]:
        """Of the network's own outputs."""
        return [math.prod(x.shape) for x in self.graph.outputs[: len(self.model.opened.graph.outputs)]]

    @property
    def spans(self) -> "Spans":
        """For each of `labels`."""
        if not self.samples.played:
            return Spans(self.calls, self.calls + 1)
        stops = np.cumsum([len(each) for each in self.samples.recordings])
        return Spans(np.minimum(np.append(0, stops[:-1]) + self.warm_up, stops - 1), stops)


class Tally(Protocol):
    def add(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        """The next calls, along the first axis of each array, in real values."""

    def scorecard(self) -> Scorecard:
        """After the last call."""


class Task(ABC):
    """It keeps no state, so one value serves every run and can be part of a cache's key."""

    kind: ClassVar[str]
    """Its name for --task."""
    headline: ClassVar[str]
    """The figure that stands for accuracy. It is at most 1, and more is better."""
    headline_title: ClassVar[str]

    @staticmethod
    @abstractmethod
    def suits(trial: Trial) -> bool:
        """Whether the outputs and the labels show that this is the task."""

    @classmethod
    @abstractmethod
    def of(cls, trial: Trial) -> "Task | None":
        """None if `trial.graph` lacks what is scored. Unsuitable labels or outputs raise InputError."""

    @property
    @abstractmethod
    def output_name(self) -> str: ...

    @property
    @abstractmethod
    def names(self) -> Sequence[str]:
        """Of the figures that its labels allow."""

    @abstractmethod
    def tally(self) -> Tally: ...

    def findings(self, figures: Figures) -> Iterator[Finding]:
        return (Finding(name, f"{value:.4g}") for name, value in figures.items() if "." not in name)

    def scorecard(self, figures: Figures, **details: Any) -> Scorecard:
        known = {name: value for name, value in figures.items() if math.isfinite(value)}
        return Scorecard(
            task=self.kind,
            output=self.output_name,
            headline=self.headline,
            headline_title=self.headline_title,
            figures=known,
            findings=tuple(self.findings(known)),
            **details,
        )


class BlockTask(Task):
    """One that can look at each block of calls by itself."""

    @abstractmethod
    def observe(self, first: int, inputs: Sequence[Array], outputs: Sequence[Array]) -> Array:
        """The few rows to keep of a block, whose first call has the place `first` in the run."""

    @abstractmethod
    def score(self, rows: Array) -> Scorecard:
        """From those of all blocks."""

    def tally(self) -> Tally:
        return _Observations(self)


class _Observations:
    def __init__(self, task: BlockTask) -> None:
        self._task, self._done, self._rows = task, 0, list[Array]()

    def add(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        self._rows.append(self._task.observe(self._done, inputs, outputs))
        self._done += len(outputs[0])

    def scorecard(self) -> Scorecard:
        return self._task.score(np.concatenate(self._rows))


@dataclass(frozen=True, eq=False)
class Spans:
    """The calls that count for each labelled thing, such as a recording. They rise, and do not overlap."""

    starts: Array
    stops: Array

    def owners(self, first: int, count: int) -> tuple[Array, Array]:
        """Which of so many calls count, and the span of each of those."""
        calls = np.arange(first, first + count)
        spans = np.searchsorted(self.starts, calls, "right") - 1
        counts = (spans >= 0) & (calls < self.stops[spans])
        return counts, spans[counts]


def as_rows(calls: Array) -> Array:
    return calls.reshape(len(calls), -1).astype(np.float64)


def by_class(figures: Figures, group: str, form: str) -> str:
    """The figures that are named like `recall.yes`, in words."""
    found = [(name.partition(".")[2], x) for name, x in figures.items() if name.startswith(f"{group}.")]
    which = "by class"
    if len(found) > _MOST_LISTED_CLASSES:
        found, which = sorted(found, key=lambda x: x[1])[: _MOST_LISTED_CLASSES // 2], "the worst"
    return ", ".join([which, *(f"{name}: {form.format(x)}" for name, x in found)])


def area_findings(figures: Figures) -> Iterator[Finding]:
    if "auc" in figures:
        yield Finding("AUC", f"{figures['auc']:.4f}")
        yield Finding("Partial AUC", f"{figures['partial_auc']:.4f}", "up to 10% false positives")
