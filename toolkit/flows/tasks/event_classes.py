"""From the labels of recordings to events of the classes that a decision rule detects."""

import math
from collections.abc import Iterator, Sequence

from tinykiln.errors import InputError
from tinykiln.flows.tasks.listening import ANY_CLASS, LATEST_EXCUSED, LATEST_HIT, Event, Recording
from tinykiln.flows.tasks.task import Trial
from tinykiln.formats.samples.classes import folded_label, is_positive, listed
from tinykiln.formats.samples.sample_set import Played
from tinykiln.frontends.decision import NEVER, Decision
from tinykiln.metrics import find_classifier

_REFRACTORY_SECONDS = 1.0
_AROUND_A_POINT = 1.0
"""A label with no length may mark the start of its event or the end."""


def plain_rule(trial: Trial) -> Decision:
    """For a model that has none compiled in. Its front end may have thresholds for a stream."""
    graph, samples, front_end = trial.graph, trial.samples, trial.model.chain and trial.model.chain.front_end
    top1 = find_classifier(graph, 2, samples.options.accuracy_output) or find_classifier(graph, chosen="0")
    assert top1
    size, names = math.prod(graph.outputs[top1.output].shape), samples.options.labels or ()
    refractory = round(_REFRACTORY_SECONDS / samples.played[0].step)
    given = front_end.rule.threshold if front_end and front_end.rule else None
    if isinstance(given, tuple) and len(given) == size:
        return Decision(given, refractory=refractory, output=top1.output)
    marks = (mark.label for each in samples.played for mark in each.marks or ())
    written = {folded_label(label) for label in (*marks, *(each.label or "" for each in samples.played))}
    named = [
        at
        for at, name in enumerate(names)
        if folded_label(name) in written and is_positive(name) is not False
    ]
    if not (wanted := [size - 1] if size <= 2 else named):
        raise InputError(
            f"It is not clear which of the model's {size} scores detects the events in the recordings.",
            "Give a decision rule with --threshold, or use the names of the events in --labels.",
        )
    thresholds = tuple(top1.threshold if at in wanted else NEVER for at in range(size))
    return Decision(thresholds, refractory=refractory, output=top1.output)


class EventClasses:
    def __init__(self, rule: Decision, names: Sequence[str]) -> None:
        count = len(rule.thresholds)
        self._detected, self._are_named = rule.classes, bool(names)
        self.names = tuple(names[-count:]) or (("event",) if count == 1 else tuple(map(str, range(count))))
        self._numbers = {folded_label(name): at + count - len(names) for at, name in enumerate(names)}
        self._numbers = {str(at + (count == 1)): at for at in range(-(count == 1), count)} | self._numbers

    def events_in(self, played: Played) -> tuple[Event, ...] | None:
        if played.marks is None:
            if played.label is None:
                return None
            wanted = self._number(played.label, played.name, is_timed=False)
            return () if wanted is None else ((0.0, played.seconds + LATEST_EXCUSED - LATEST_HIT, wanted),)
        events = []
        for mark in played.marks:
            assert mark.times
            (start, end), wanted = mark.times, self._number(mark.label, mark.place, is_timed=True)
            margin = _AROUND_A_POINT * (start == end)
            events += [] if wanted is None else [(max(0, start - margin), end + margin, wanted)]
        return tuple(sorted(events))

    def _number(self, label: str, place: str, *, is_timed: bool) -> int | None:
        """None for what is not to be detected. Audacity numbers labels, so a lone class takes any text."""
        number, is_lone = self._numbers.get(folded_label(label)), len(self._detected) == 1
        if is_timed and is_lone and label.isdecimal():
            return ANY_CLASS
        if number is not None:
            return number if number in self._detected else None
        if is_positive(label) is False:
            return None
        if is_positive(label) or (is_timed and (is_lone or not label)):
            return ANY_CLASS
        known = f"one of the classes ({listed(self.names)})" if self._are_named else "a class's number"
        fix = "Correct the label" if is_timed else "Name the folders positive and negative"
        raise InputError(
            f"{place}: the label {label[:40]!r} is not positive, negative or {known}",
            f"{fix}, or list the classes in the model's order with --labels.",
        )


def label_notes(
    rule: Decision, played: Sequence[Played], recordings: Sequence[Recording], *, is_compiled: bool
) -> Iterator[str]:
    if not is_compiled:
        yield (
            f"the library has no decision rule, so a score above {min(rule.thresholds):g} counted as a "
            f"detection, with none for {_REFRACTORY_SECONDS:g} s after it; add --threshold to compile a "
            "rule in"
        )
    if not played[0].listens:
        deaf = (
            f"nothing is detected in the first {rule.settling * played[0].step:.2g} s of each, and "
            * bool(rule.settling)
        )
        yield (
            f"the recordings have no labels and were played as they are, so {deaf}no detection is judged; "
            "add --task events to count each as a false accept"
        )
    elif all(each.marks is None and each.label is None for each in played):
        yield "the recordings have no labels, so every detection counts as a false accept"
    elif bare := [each.name for each in recordings if each.events is None]:
        yield (
            f"the figures leave out {listed(bare, 3)} for lack of labels; give an empty label file for a "
            "recording that has no events"
        )
    texts = sorted({folded_label(mark.label) for each in played for mark in each.marks or ()} - {""})
    if len(rule.thresholds) == 1 and len([text for text in texts if not text.isdecimal()]) > 1:
        yield f"the labels have several names ({listed(texts, 4)}), and the model has one score for them all"
