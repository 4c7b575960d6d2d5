"""A model that estimates real values."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tinykiln.errors import InputError
from tinykiln.flows.spelling import number
from tinykiln.flows.tasks.task import BlockTask, Figures, Trial, as_rows
from tinykiln.formats.samples.numbers import any_number
from tinykiln.graph import Array
from tinykiln.metrics import Scorecard, output_name, target_sizes
from tinykiln.metrics.classes import output_position
from tinykiln.metrics.scorecard import Finding


@dataclass(frozen=True, eq=False)
class Regress(BlockTask):
    kind, headline, headline_title = "regress", "r2", "R²"

    outputs: tuple[int, ...]
    """The positions of those that are joined, to match a row of `targets`."""
    output_names: tuple[str, ...]
    targets: Array
    """A row for each sample. A value that is not finite is missing, and is left out."""

    @staticmethod
    def suits(trial: Trial) -> bool:
        if trial.samples.has_targets:
            return True
        labels = () if trial.samples.played else set(trial.labels)
        are_numbers = bool(labels) and all(any_number(label) is not None for label in labels)
        return are_numbers and 1 in target_sizes(trial.graph)

    @classmethod
    def of(cls, trial: Trial) -> Self | None:
        targets, options, sizes = trial.samples.targets, trial.samples.options, trial.output_sizes
        if targets is None:
            raise InputError(
                "--task regress needs real values as labels.", "Give y in an .npz, or a label column."
            )
        if trial.warm_up:
            targets = np.where(np.isin(np.arange(len(targets)), trial.calls)[:, None], targets, np.nan)
        choices = [*((at,) for at in range(len(sizes))), tuple(range(len(sizes)))]
        if options.accuracy_output:
            choices = [(output_position(trial.graph, options.accuracy_output),)]
        for each in choices:
            if sum(math.prod(trial.graph.outputs[at].shape) for at in each) == targets.shape[1]:
                return cls(each, tuple(output_name(trial.graph.outputs[at]) for at in each), targets)
        raise InputError(
            f"A sample's label has {targets.shape[1]} values, and the model's outputs have "
            f"{' and '.join(map(str, sizes))}.",
            "Give a value for each element of the output that --accuracy-output names, or of all outputs.",
        )

    @property
    def output_name(self) -> str:
        return " and ".join(self.output_names)

    @property
    def _spread(self) -> float:
        """The squared error of always giving each target's mean."""
        known = np.ma.masked_invalid(self.targets).astype(np.float64)
        return float(((known - known.mean(axis=0)) ** 2).filled(0).sum())

    @property
    def names(self) -> list[str]:
        return ["mae", "rmse", "max_error", *["r2"] * (self._spread > 0)]

    def observe(self, first: int, inputs: Sequence[Array], outputs: Sequence[Array]) -> Array:
        got = np.hstack([as_rows(outputs[at]) for at in self.outputs])
        wanted = self.targets[first : first + len(got)]
        known = np.isfinite(wanted)
        errors = np.abs(got[known] - wanted[known])
        return np.array([[errors.size, errors.sum(), errors @ errors, errors.max(initial=0)]])

    def score(self, rows: Array) -> Scorecard:
        count, absolute, squared = rows[:, :3].sum(axis=0).tolist()
        figures = {
            "mae": absolute / (count or math.nan),
            "rmse": math.sqrt(squared / (count or math.nan)),
            "max_error": float(rows[:, 3].max()) if count else math.nan,
            "r2": 1 - squared / (self._spread or math.nan),
        }
        return self.scorecard(figures)

    def findings(self, figures: Figures) -> Iterator[Finding]:
        if not figures.keys() >= {"mae", "rmse"}:
            yield Finding("Mean error", "none", "the outputs or the labels are not all numbers")
            return
        source = f"absolute, of output {self.output_name!r} against the labels"
        yield Finding("Mean error", number(figures["mae"]), source)
        yield Finding("RMS error", number(figures["rmse"]), f"the largest is {number(figures['max_error'])}")
        if "r2" in figures:
            yield Finding("R²", f"{figures['r2']:.4f}")
