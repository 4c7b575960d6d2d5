"""The pictures of a task: its trade-off over thresholds, scores over waveforms, and confused classes."""

import math
from typing import TYPE_CHECKING

from tinykiln.flows.spelling import number
from tinykiln.report.charts import Chart, Mark, Plot
from tinykiln.report.layers import Column
from tinykiln.report.pictures import COLOURS, mask_legend, picture_rows
from tinykiln.report.quantize_charts import heat_map
from tinykiln.report.scores import outcome

if TYPE_CHECKING:
    from tinykiln.metrics import Scorecard
    from tinykiln.metrics.scorecard import CurvePoint, Trace

_MOST_DRAWN_CLASSES = 36
_MARKS = {"hit": "series-2", "false accept": "clipped", "repeat": "other", "detection": "series-3"}
_PERCENT = "{:.0%}".format
_OF_CLASSES = {
    "recall": ("Recall", "{:.1%}".format),
    "ap": ("AP50-95", "{:.3f}".format),
    "iou": ("IoU", "{:.3f}".format),
}


class ScoreSections:
    """What templates/scores.html.j2 draws. `before` is the float model's scorecard."""

    def __init__(self, card: "Scorecard", before: "Scorecard | None", *, with_confusion: bool) -> None:
        self.card = card
        self.curve = trade_off(card, before) if card.curve else None
        self.traces = [
            (each.recording, outcome(each.recording), waveform(each, card)) for each in card.traces
        ]
        is_drawn = with_confusion and len(card.classes) <= _MOST_DRAWN_CLASSES
        self.heat_map = heat_map(card.confusion) if card.confusion and is_drawn else []
        self.recordings = [
            Column("Recording", [each.name for each in card.recordings]),
            Column("Seconds", [f"{each.seconds:,.1f}" for each in card.recordings], numeric=True),
            Column("Highest score", [f"{each.peak:.3f}" for each in card.recordings], numeric=True),
            Column("Outcome", list(map(outcome, card.recordings))),
        ]
        group = next((name for name in _OF_CLASSES if name in card.metrics), "recall")
        (title, form), figures = _OF_CLASSES[group], card.metrics.get(group, {})
        self.by_class = [
            Column("Class", list(figures)),
            Column(title, list(map(form, figures.values())), numeric=True),
        ]
        self.pictures, self.mask_legend, self.colours = picture_rows(card, before), mask_legend(card), COLOURS


def trade_off(card: "Scorecard", before: "Scorecard | None") -> Chart:
    """Recall against false alarms or, with no events to recall, false alarms against the threshold."""
    curves = {"series-1": before.curve} if before and before.curve else {}
    curves["series-0"] = card.curve
    is_events, has_recall = card.task == "events", card.curve[0].recall is not None
    most = max(point.false_alarms for curve in curves.values() for point in curve) or 1

    def place(point: "CurvePoint") -> tuple[float, float]:
        if point.recall is None:
            return point.threshold, point.false_alarms
        return math.log1p(point.false_alarms) if is_events else point.false_alarms, point.recall

    if not has_recall:
        across = card.curve[0].threshold, card.curve[-1].threshold
        chart = Plot("False accepts an hour, by threshold", "Threshold", across, (0, most), number, 280)
    elif is_events:
        powers = [10**power for power in range(math.ceil(math.log10(max(1, most))) + 1)]
        chart = Plot("Hit rate", "False accepts an hour", (0, math.log1p(powers[-1])), (0, 1), _PERCENT, 280)
        chart.x_ticks = [(chart.x(math.log1p(rate)), f"{rate:,}") for rate in (0, *powers)]
    else:
        chart = Plot("True positive rate", "False positive rate", (0, 1), (0, 1), _PERCENT, 280)
    for style, curve in curves.items():
        chart.add_line([*[(0.0, 0.0)] * (not is_events), *map(place, curve)], style)
    for point in card.curve:
        alarms = (
            f"{number(point.false_alarms)} false accepts an hour"
            if is_events
            else f"{point.false_alarms:.1%} false"
        )
        found = "" if point.recall is None else f", {point.recall:.1%} found"
        chart.add_dot(*place(point), "series-0", f"Threshold {number(point.threshold)}: {alarms}{found}")
    if is_events and (own := next((x for x in card.curve if x.threshold == card.threshold), None)):
        chart.add_dot(*place(own), "series-2", f"The threshold in force, {own.threshold:g}", radius=6)
        chart.legend["series-2"] = f"At the threshold in force, {own.threshold:g}"
    chart.legend = {
        "series-0": chart.title,
        **({"series-1": "In float"} if len(curves) > 1 else {}),
        **chart.legend,
    }
    return chart


def waveform(trace: "Trace", card: "Scorecard") -> Chart:
    """The waveform's envelope is scaled to fill the plot."""
    levels = [*trace.scores, *([] if card.threshold is None else [card.threshold])]
    low, high = (
        (0.0, 1.0) if min(levels) >= 0 and 0.01 <= max(levels) <= 1 else (min(0, *levels), max(levels) or 1)
    )
    chart = Plot(
        f"The score over {trace.recording.name}",
        "Seconds",
        (trace.start, trace.stop),
        (low, high),
        number,
        170,
    )
    step = (trace.stop - trace.start) / len(trace.scores)
    times = [trace.start + step * (at + 1) for at in range(len(trace.scores))]
    for start, stop, is_hit in trace.events:
        style, words = (
            ("heard", "An event that was hit") if is_hit else ("missed", "An event that was missed")
        )
        chart.add_area([(start, min(stop, trace.stop), low, high)], style, f"{words}, from {start:,.2f} s")
        chart.legend[style] = words
    middle, gain = (low + high) / 2, (high - low) / 2 / (max(trace.amplitudes) or 1)
    reaches = [gain * each for each in trace.amplitudes]
    chart.add_area(
        [(t - step, t, middle - x, middle + x) for t, x in zip(times, reaches, strict=True)], "wave other"
    )
    if card.threshold is not None:
        chart.marks.append(
            Mark(f"M{chart.x(trace.start)} {chart.y(card.threshold)}H{chart.x(trace.stop)}", "peak")
        )
    chart.add_line(list(zip(times, trace.scores, strict=True)), "series-0")
    chart.legend |= {"other": "Waveform", "series-0": "Smoothed score"}
    for each in trace.detections:
        words = f"{each.outcome.capitalize()} at {each.seconds:,.2f} s: {each.label}, {each.score:.3f}"
        chart.add_dot(each.seconds, each.score, _MARKS[each.outcome], words, radius=5)
        chart.legend[_MARKS[each.outcome]] = each.outcome.capitalize()
    return chart
