"""A model that names one class for each sample."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from tinykiln.errors import InputError
from tinykiln.flows.tasks.task import (
    ADD_LABELS,
    BlockTask,
    Figures,
    Spans,
    Trial,
    area_findings,
    as_rows,
    by_class,
)
from tinykiln.formats.samples.classes import number_classes
from tinykiln.graph import Array
from tinykiln.metrics import Scorecard, Top1
from tinykiln.metrics.scorecard import Finding
from tinykiln.metrics.statistics import Roc

_MOST_CONFUSED_CLASSES = 128


@dataclass(frozen=True, eq=False)
class Classify(BlockTask):
    kind, headline, headline_title = "classify", "accuracy", "accuracy"

    top1: Top1
    labels: Array
    class_names: tuple[str, ...] | None = None
    calls: Array | None = None
    """The call whose result each label is for, unless every call has a label."""

    @staticmethod
    def suits(trial: Trial) -> bool:
        return bool(trial.labels and trial.samples.classifier)

    @classmethod
    def of(cls, trial: Trial) -> Self:
        samples, top1 = trial.samples, trial.samples.classifier
        if not (top1 and trial.labels):
            raise InputError("--task classify needs labels.", ADD_LABELS)
        if samples.labels is not None:
            return cls(top1, samples.labels[trial.calls], samples.label_names, trial.calls)
        numbers, names = number_classes(
            trial.labels, (), top1.classes, samples.options.labels, lambda at: samples.played[at].name
        )
        return cls(top1, numbers, names, trial.spans.stops - 1)

    @property
    def output_name(self) -> str:
        return self.top1.name

    @cached_property
    def _classes(self) -> tuple[str, ...]:
        named = self.class_names or ()
        return (*named[: self.top1.classes], *map(str, range(len(named), self.top1.classes)))

    @property
    def _has_curve(self) -> bool:
        return self.top1.classes == 2 and not self.top1.is_class_number and len(np.unique(self.labels)) == 2

    @property
    def names(self) -> list[str]:
        recalls = [f"recall.{self._classes[each]}" for each in np.unique(self.labels)]
        areas = ["auc", "partial_auc"] * self._has_curve
        return ["accuracy", "balanced_accuracy", "min_recall", *areas, *recalls]

    def observe(self, first: int, inputs: Sequence[Array], outputs: Sequence[Array]) -> Array:
        """For each label, the class that was chosen, and by how much the last class leads the first."""
        scores = as_rows(outputs[self.top1.output])
        if self.calls is not None:
            scores = scores[Spans(self.calls, self.calls + 1).owners(first, len(scores))[0]]
        with np.errstate(invalid="ignore"):
            margins = scores[:, -1] - (scores[:, 0] if scores.shape[1] > 1 else 0)
        return np.column_stack([self.top1.classes_of(scores), margins])

    def score(self, rows: Array) -> Scorecard:
        labels, classes, chosen = self.labels, self._classes, rows[:, 0].astype(np.int64)
        is_right, counts = labels == chosen, np.bincount(labels)
        present = np.flatnonzero(counts)
        recalls = np.bincount(labels, is_right)[present] / counts[present]
        roc, confusion = Roc(rows[:, 1], labels == 1) if self._has_curve else None, None
        if len(classes) <= _MOST_CONFUSED_CLASSES:
            cells = np.bincount(labels * len(classes) + chosen, minlength=len(classes) ** 2)
            confusion = tuple(map(tuple, cells.reshape(len(classes), -1).tolist()))
        figures = {
            "accuracy": float(is_right.mean()),
            "balanced_accuracy": float(recalls.mean()),
            "min_recall": float(recalls.min()),
            **(roc.figures if roc else {}),
            **{f"recall.{classes[at]}": float(x) for at, x in zip(present, recalls, strict=True)},
        }
        return self.scorecard(
            figures, classes=classes if confusion else (), confusion=confusion, curve=roc.curve if roc else ()
        )

    def findings(self, figures: Figures) -> Iterator[Finding]:
        """The accuracy has a line of its own."""
        yield Finding("Worst recall", f"{figures['min_recall']:.1%}", by_class(figures, "recall", "{:.1%}"))
        yield from area_findings(figures)
