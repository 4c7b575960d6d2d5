"""A model that listens to recordings, and detects events in them, such as a wake word."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tinykiln.errors import InputError
from tinykiln.flows.spelling import duration, number
from tinykiln.flows.tasks.event_classes import EventClasses, label_notes, plain_rule
from tinykiln.flows.tasks.listening import MOST_LISTED, Listener, Listening, Recording
from tinykiln.flows.tasks.task import Figures, Tally, Task, Trial, as_rows
from tinykiln.frontends.decision import Decision
from tinykiln.graph import Array
from tinykiln.metrics import Scorecard, output_name
from tinykiln.metrics.scorecard import CurvePoint, Detection, Finding, RecordingScore, Trace
from tinykiln.metrics.statistics import binomial_bound, poisson_bound

_MOST_TRACES = 8
_HOUR = 3600
_OF_EVENTS = ("events", "hits", "misses", "hit_rate", "miss_rate", "miss_rate_bound", "misses_per_hour", "f1")
_OF_NEGATIVES = ("negative_hours", "false_accepts_per_hour", "false_accepts_per_hour_bound")
LABELLED_FIGURES = ("false_accepts", *_OF_EVENTS, *_OF_NEGATIVES)


_SWEEP = (0.01, 0.02, *(step / 20 for step in range(1, 20)), 0.925, 0.96, 0.97, 0.98, 0.99, 0.995)


@dataclass(frozen=True, eq=False)
class Events(Task):
    kind, headline, headline_title = "events", "f1", "F1 score"

    setting: Listening
    score_name: str
    recordings: tuple[Recording, ...]
    sweep: tuple[float, ...]
    notes: tuple[str, ...] = ()

    @staticmethod
    def suits(trial: Trial) -> bool:
        played, model = trial.samples.played, trial.model
        if any(each.listens for each in played):
            return True
        return bool(played and model.decision and model.anomaly_output is None and not trial.labels)

    @classmethod
    def of(cls, trial: Trial) -> Self | None:
        samples, played = trial.samples, trial.samples.played
        if not played:
            raise InputError("--task events needs recordings.", "Give --data WAV or FLAC files.")
        rule = trial.model.decision or plain_rule(trial)
        if rule.output >= len(trial.graph.outputs):
            return None
        is_labelled = any(each.marks is not None or each.label is not None for each in played)
        classes, recordings = EventClasses(rule, samples.options.labels or ()), []
        for each, calls in zip(played, map(len, samples.recordings), strict=True):
            events = classes.events_in(each) if is_labelled else () if each.listens else None
            seconds = min(each.seconds, max(1, calls - each.lead) * each.step)
            heard = events and tuple(event for event in events if event[0] < seconds)
            recordings.append(Recording(each.name, calls, each.lead, seconds, heard))
        notes = tuple(label_notes(rule, played, recordings, is_compiled=trial.model.decision is not None))
        is_probability = rule.output != trial.model.anomaly_output
        sweep, own = _sweep(rule, is_probability) if played[0].listens else (), replace(rule, settling=0)
        setting = Listening((own, *map(own.at, sweep)), rule.settling, classes.names, played[0].step)
        return cls(setting, output_name(trial.graph.outputs[rule.output]), tuple(recordings), sweep, notes)

    @property
    def rule(self) -> Decision:
        return self.setting.rules[0]

    @property
    def output_name(self) -> str:
        return self.score_name

    @property
    def negative_seconds(self) -> float:
        return sum(x.negative_seconds(self.rule.classes) for x in self.recordings if x.events is not None)

    @property
    def names(self) -> list[str]:
        names = ["hours", "detections", "detections_per_hour"]
        if labelled := [each for each in self.recordings if each.events is not None]:
            names += ["false_accepts", *_OF_EVENTS * any(each.events for each in labelled)]
            names += _OF_NEGATIVES * (self.negative_seconds > 0)
        return names

    def tally(self) -> Tally:
        return _Tally(self)

    def findings(self, figures: Figures) -> Iterator[Finding]:
        if "events" in figures:
            misses = f"{figures['misses']:,} miss{'es' * (figures['misses'] != 1)}"
            bound = f"the miss rate is below {figures['miss_rate_bound']:.1%} with 95% confidence"
            yield Finding("Hits", f"{figures['hits']:,} of {figures['events']:,}", f"{misses}; {bound}")
        if "false_accepts" not in figures:
            rate = f"{number(figures['detections_per_hour'])} an hour"
            yield Finding("Detections", f"{figures['detections']:,}", rate)
        else:
            rate = "a rate per hour needs some audio without events"
            if "negative_hours" in figures:
                rate = (
                    f"{number(figures['false_accepts_per_hour'])} an hour in "
                    f"{duration(_HOUR * figures['negative_hours'])} without events; "
                    f"below {number(figures['false_accepts_per_hour_bound'])} an hour with 95% confidence"
                )
            yield Finding("False accepts", f"{figures['false_accepts']:,}", rate)
        if "f1" in figures:
            yield Finding("F1 score", f"{figures['f1']:.4f}")


def _sweep(rule: Decision, is_probability: bool) -> tuple[float, ...]:
    own = {rule.thresholds[at] for at in rule.classes}
    if is_probability and all(0 < each < 1 for each in own):
        return tuple(sorted({*_SWEEP, *own}))
    middle = max(own)
    return tuple(sorted({*(middle + (abs(middle) or 4) * np.arange(-9, 11) / 10).round(9).tolist(), *own}))


def _rank(score: RecordingScore) -> int:
    """The worst come first."""
    return -(score.misses or 0) - (score.false_accepts or 0)


class _Tally:
    def __init__(self, task: Events) -> None:
        self._task = task
        self._hits, self._false = np.zeros((2, len(task.setting.rules)), np.int64)
        self._scores, self._listed, self._traces = list[RecordingScore](), list[Detection](), list[Trace]()
        self._listener: Listener | None = None

    def add(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        samples, scores = inputs[0], as_rows(outputs[self._task.rule.output])
        while len(scores):
            listener = self._listener or Listener(
                self._task.setting, self._task.recordings[len(self._scores)]
            )
            count = listener.recording.calls - listener.done
            listener.add(samples[:count], scores[:count])
            samples, scores, self._listener = samples[count:], scores[count:], listener
            if listener.done == listener.recording.calls:
                self._finish(listener)

    def _finish(self, listener: Listener) -> None:
        self._listener = None
        self._scores.append(listener.score())
        self._listed += listener.listed[: MOST_LISTED - len(self._listed)]
        traces = sorted([*self._traces, listener.trace()], key=lambda each: _rank(each.recording))
        self._traces = traces[:_MOST_TRACES]
        if listener.recording.events is not None:
            self._hits += listener.is_hit.sum(axis=1)
            self._false += listener.false_accepts

    def scorecard(self) -> Scorecard:
        task, names = self._task, self._task.names
        labelled = [each for each in task.recordings if each.events is not None]
        hours = sum(each.seconds for each in labelled or task.recordings) / _HOUR
        negative_hours = task.negative_seconds / _HOUR or math.nan
        events = sum(len(each.events or ()) for each in labelled)
        hits, false = int(self._hits[0]), int(self._false[0])
        detections = sum(each.detections for each in self._scores if each.hits is not None or not labelled)
        figures = {
            "events": events,
            "hits": hits,
            "misses": events - hits,
            "hit_rate": hits / (events or 1),
            "miss_rate": (events - hits) / (events or 1),
            "miss_rate_bound": binomial_bound(events - hits, events),
            "misses_per_hour": (events - hits) / hours,
            "false_accepts": false,
            "false_accepts_per_hour": false / negative_hours,
            "false_accepts_per_hour_bound": poisson_bound(false) / negative_hours,
            "f1": 2 * hits / (events + hits + false or 1),
            "hours": hours,
            "negative_hours": negative_hours,
            "detections": detections,
            "detections_per_hour": detections / hours,
        }
        swept = zip(task.sweep, self._false[1:].tolist(), self._hits[1:].tolist(), strict=True)
        curve = [
            CurvePoint(at, wrong / negative_hours, right / events if events else None)
            for at, wrong, right in swept
        ]
        thresholds = {task.rule.thresholds[at] for at in task.rule.classes}
        return task.scorecard(
            {name: value for name, value in figures.items() if name in names},
            threshold=thresholds.pop() if len(thresholds) == 1 else None,
            curve=tuple(curve) if "negative_hours" in names else (),
            recordings=tuple(sorted(self._scores, key=_rank)[:MOST_LISTED]),
            detections=tuple(self._listed),
            traces=tuple(self._traces),
            notes=task.notes,
        )
