"""A model whose score, or whose error in giving its input back, is higher for what is unusual."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tinykiln.errors import InputError
from tinykiln.flows.spelling import number
from tinykiln.flows.tasks.task import BlockTask, Figures, Spans, Trial, area_findings, as_rows
from tinykiln.formats.samples.classes import folded_label, is_normal, listed
from tinykiln.formats.samples.numbers import any_number
from tinykiln.graph import Array, Output
from tinykiln.metrics import Scorecard, output_name
from tinykiln.metrics.classes import output_position
from tinykiln.metrics.scorecard import Finding
from tinykiln.metrics.statistics import Roc

_OF_BOTH = ("auc", "partial_auc", "best_threshold")
_RECONSTRUCTS = "an anomaly score is the mean squared error of the output against the input"


@dataclass(frozen=True, eq=False)
class Anomaly(BlockTask):
    kind, headline, headline_title = "anomaly", "auc", "AUC"

    position: int
    output: Output
    """A score, or else input 0 given back."""
    spans: Spans
    """A sample's score is the mean over its calls."""
    is_anomalous: Array | None
    """For each span."""
    threshold: float | None = None
    """The one that is compiled in."""

    @staticmethod
    def suits(trial: Trial) -> bool:
        if trial.model.anomaly_output is not None:
            return True
        if not (labels := set(trial.labels)) or trial.samples.classifier:
            return False
        are_numbers = all(any_number(label) is not None for label in labels)
        is_two_sided = any(map(is_normal, labels)) and (len(labels) <= 2 or not are_numbers)
        return is_two_sided and _scored_output(trial) is not None

    @classmethod
    def of(cls, trial: Trial) -> Self:
        if (at := _scored_output(trial)) is None:
            raise InputError(
                "--task anomaly needs an output that is a single score, or a reconstruction of the input.",
                "Name it with --accuracy-output. With a front end, add --anomaly-score.",
            )
        rule = trial.model.decision
        threshold = rule.thresholds[0] if rule and rule.output in (at, trial.model.anomaly_output) else None
        return cls(at, trial.graph.outputs[at], trial.spans, _anomalous(trial), threshold)

    @property
    def output_name(self) -> str:
        return output_name(self.output)

    @property
    def _reconstructs(self) -> bool:
        return math.prod(self.output.shape) > 1

    @property
    def names(self) -> list[str]:
        names, truth = ["mean_score"], self.is_anomalous
        if truth is None:
            return names
        has_both = bool(truth.any() and not truth.all())
        has_rates = has_both or self.threshold is not None
        if not truth.all():
            names += ["mean_normal_score", *["false_positive_rate"] * has_rates]
        if truth.any():
            names += ["mean_anomaly_score", *["true_positive_rate"] * has_rates]
        return [*_OF_BOTH * has_both, *names]

    def observe(self, first: int, inputs: Sequence[Array], outputs: Sequence[Array]) -> Array:
        """Each span that the block reaches, with the sum of its scores."""
        rows = as_rows(outputs[self.position])
        scores = ((rows - as_rows(inputs[0])) ** 2 if self._reconstructs else rows).mean(axis=1)
        counts, owners = self.spans.owners(first, len(rows))
        reached, places = np.unique(owners, return_inverse=True)
        return np.column_stack([reached, np.bincount(places, scores[counts])])

    def score(self, rows: Array) -> Scorecard:
        truth, threshold, roc, figures = self.is_anomalous, self.threshold, None, dict[str, float]()
        scores = np.bincount(rows[:, 0].astype(np.int64), rows[:, 1]) / (self.spans.stops - self.spans.starts)
        if truth is not None and "auc" in self.names:
            roc = Roc(scores, truth)
            figures = roc.figures | {"best_threshold": roc.best_threshold}
            if threshold is None and math.isfinite(roc.best_threshold):
                threshold = roc.best_threshold
        figures["mean_score"] = float(scores.mean())
        kinds = () if truth is None else (("normal", "false", ~truth), ("anomaly", "true", truth))
        for kind, verdict, members in kinds:
            if members.any():
                figures[f"mean_{kind}_score"] = float(scores[members].mean())
                if threshold is not None:
                    figures[f"{verdict}_positive_rate"] = float((scores[members] > threshold).mean())
        curve, notes = roc.curve if roc else (), (_RECONSTRUCTS,) * self._reconstructs
        return self.scorecard(figures, threshold=threshold, curve=curve, notes=notes)

    def findings(self, figures: Figures) -> Iterator[Finding]:
        yield from area_findings(figures)
        rates = {"true_positive_rate": "anomalies", "false_positive_rate": "normal samples"}
        if found := [f"{figures[name]:.1%} of {kind}" for name, kind in rates.items() if name in figures]:
            is_best = self.threshold is None
            threshold = figures["best_threshold"] if self.threshold is None else self.threshold
            above = f"{'the best for this data, ' * is_best}with {' and '.join(found)} above it"
            yield Finding("Threshold", number(threshold), above)
        means = {"mean_normal_score": "normal samples", "mean_anomaly_score": "anomalies"}
        if "mean_score" in figures:
            parts = [f"{number(figures[name])} for {kind}" for name, kind in means.items() if name in figures]
            yield Finding("Mean score", number(figures["mean_score"]), ", ".join(parts))


def _scored_output(trial: Trial) -> int | None:
    graph, own, chosen = trial.graph, trial.model.anomaly_output, trial.samples.options.accuracy_output
    if own is not None and own < len(graph.outputs):
        return own
    places = [output_position(graph, chosen)] if chosen else range(len(trial.output_sizes))
    sizes = 1, math.prod(graph.inputs[0].shape)
    return next((at for size in sizes for at in places if math.prod(graph.outputs[at].shape) == size), None)


def _anomalous(trial: Trial) -> Array | None:
    """Every label but that of normal samples names an anomaly."""
    labels, order = trial.labels, trial.samples.options.labels
    if not (names := set(labels)):
        return None
    first = {name for name in names if order and folded_label(name) == folded_label(order[0])}
    normal = first or set(filter(is_normal, names))
    if not normal and len(names) > 1:
        raise InputError(
            f"None of the labels ({listed(sorted(names))}) says that a sample is normal.",
            "Label normal samples 0 or normal, or give their label first in --labels.",
        )
    return np.fromiter((label not in normal for label in labels), bool, len(labels))
