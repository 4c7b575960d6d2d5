"""Runs a decision rule over one recording's scores, and holds its detections to the labelled events.

The rule runs at its own thresholds and at those of a sweep, a block of calls at a time. What is kept grows
with the labels, and not with the length of the audio.
"""

from dataclasses import dataclass

import numpy as np

from tinykiln.frontends.decision import Decision
from tinykiln.graph import Array
from tinykiln.metrics.scorecard import Detection, Outcome, RecordingScore, Trace

LATEST_HIT = 0.5
"""Seconds after an event's end."""
LATEST_EXCUSED = 1.0
"""Until then a detection is no hit, but it is not false either."""
ANY_CLASS = -1
MOST_LISTED = 200
_TRACE_STEPS = 460

Event = tuple[float, float, int]
"""From when, to when, and which class."""


@dataclass(frozen=True)
class Recording:
    name: str
    calls: int
    lead: int
    """The calls of silence that are played before it."""
    seconds: float
    events: tuple[Event, ...] | None
    """In order. None if it has no labels."""

    def negative_seconds(self, classes: tuple[int, ...]) -> float:
        """Those in which a detection of one of `classes` would be false."""
        excused = reached = 0.0
        for start, stop, wanted in self.events or ():
            if wanted == ANY_CLASS or classes == (wanted,):
                start, reached = max(start, reached), max(reached, min(stop + LATEST_EXCUSED, self.seconds))
                excused += max(0, reached - start)
        return round(self.seconds - excused, 9)


@dataclass(frozen=True)
class Listening:
    """What all recordings share."""

    rules: tuple[Decision, ...]
    """The library's, and then those of the sweep. None has a hold-off of its own."""
    hold_off: int
    """The calls after a reset in which nothing is detected."""
    class_names: tuple[str, ...]
    call_seconds: float


class Listener:
    """One recording. Row 0 of each count is for the rule itself, and the others are for the sweep."""

    def __init__(self, setting: Listening, recording: Recording) -> None:
        self._setting, self._rules, self.recording = setting, (rules := setting.rules), recording
        self._starts, self._stops, self._classes = np.array(recording.events or ()).reshape(-1, 3).T
        self.done = self._detected = 0
        self._history = np.zeros((0, len(rules[0].thresholds)))
        self._earliest = [setting.hold_off] * len(rules)
        self.is_hit = np.zeros((len(rules), len(self._starts)), bool)
        self.false_accepts = np.zeros(len(rules), np.int64)
        self.listed: list[Detection] = []
        steps = min(_TRACE_STEPS, recording.calls)
        self._amplitudes, self._peaks = np.zeros(steps), np.full(steps, -np.inf)

    def add(self, samples: Array, scores: Array) -> None:
        own, known = self._rules[0], np.concatenate([self._history, scores])
        sums, means = (each[len(self._history) :] for each in (own.sums(known), own.means(known)))
        self._history = known[max(0, len(known) - own.smoothing + 1) :]
        for row, rule in enumerate(self._rules):
            held = max(0, self._earliest[row] - self.done)
            calls, classes = rule.detections_in(sums[held:])
            if not len(calls):
                continue
            calls = calls + held
            self._earliest[row] = self.done + int(calls[-1]) + rule.refractory + 1
            times = (self.done + calls + 1 - self.recording.lead) * self._setting.call_seconds
            outcomes = self._judge(row, times, classes)
            self.false_accepts[row] += len(calls) - len(outcomes)
            if row == 0:
                self._list(times, classes, means[calls, classes], outcomes)
        steps = (self.done + np.arange(len(scores))) * len(self._peaks) // self.recording.calls
        np.fmax.at(self._peaks, steps, means[:, own.classes].max(axis=1))
        np.fmax.at(self._amplitudes, steps, np.abs(samples.reshape(len(samples), -1)).max(axis=1))
        self.done += len(scores)

    def _judge(self, row: int, times: Array, classes: Array) -> dict[int, Outcome]:
        """For the detections that are not false. Each is a hit for at most one event."""
        near = np.flatnonzero((self._starts <= times[-1]) & (self._stops + LATEST_EXCUSED >= times[0]))
        since_end, wanted = np.round(times[:, None] - self._stops[near], 9), self._classes[near]
        fits = (np.round(times[:, None] - self._starts[near], 9) > 0) & (since_end <= LATEST_EXCUSED)
        fits &= (wanted == ANY_CLASS) | (wanted == classes[:, None])
        outcomes: dict[int, Outcome] = {}
        for at in np.flatnonzero(fits.any(axis=1)).tolist():
            waiting = near[fits[at] & (since_end[at] <= LATEST_HIT) & ~self.is_hit[row, near]]
            self.is_hit[row, waiting[:1]] = True
            outcomes[at] = "hit" if len(waiting) else "repeat"
        return outcomes

    def _list(self, times: Array, classes: Array, scores: Array, outcomes: dict[int, Outcome]) -> None:
        self._detected += len(times)
        other: Outcome = "detection" if self.recording.events is None else "false accept"
        for at in range(min(len(times), MOST_LISTED - len(self.listed))):
            label, score = self._setting.class_names[classes[at]], float(np.nan_to_num(scores[at]))
            when = round(float(times[at]), 6)
            self.listed.append(Detection(self.recording.name, when, label, score, outcomes.get(at, other)))

    def score(self) -> RecordingScore:
        hits, is_labelled = int(self.is_hit[0].sum()), self.recording.events is not None
        return RecordingScore(
            self.recording.name,
            self.recording.seconds,
            float(np.nan_to_num(self._peaks.max(), neginf=0)),
            self._detected,
            hits if is_labelled else None,
            len(self._starts) - hits if is_labelled else None,
            int(self.false_accepts[0]) if is_labelled else None,
        )

    def trace(self) -> Trace:
        recording, step = self.recording, self._setting.call_seconds
        events = zip(self._starts.tolist(), self._stops.tolist(), self.is_hit[0].tolist(), strict=True)
        return Trace(
            self.score(),
            -recording.lead * step,
            (recording.calls - recording.lead) * step,
            tuple(self._amplitudes.tolist()),
            tuple(np.nan_to_num(self._peaks, posinf=0, neginf=0).tolist()),
            tuple(events),
            tuple(self.listed),
        )
