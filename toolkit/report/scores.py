"""A task's figures, in the words that the terminal and the page share."""

from typing import TYPE_CHECKING

from tinykiln.flows.results import DeployResult, InspectResult
from tinykiln.flows.spelling import duration
from tinykiln.report.units import counted

if TYPE_CHECKING:
    from tinykiln.metrics.scorecard import RecordingScore, Scorecard

Row = tuple[str, str, str]
"""A title, a value, and what more there is to say."""
_MOST_RECORDINGS = 8
_MOST_TIMES = 5


def score_rows(card: "Scorecard | None", before: "Scorecard | None" = None) -> list[Row]:
    """`before` is the float model's, on the same samples."""
    in_float = {each.title: f"{each.value} in float" for each in before.findings} if before else {}
    return [
        (title, value, "; ".join(filter(None, (in_float.get(title), more))))
        for title, value, more in (card.findings if card else ())
    ]


def score_facts(card: "Scorecard | None", before: "Scorecard | None" = None) -> list[tuple[str, str]]:
    return [(title, value + f" ({more})" * bool(more)) for title, value, more in score_rows(card, before)]


def outcome(score: "RecordingScore") -> str:
    if score.hits is None or score.misses is None or score.false_accepts is None:
        return f"{counted(score.detections, 'detection')}, unlabelled"
    repeats = score.detections - score.hits - score.false_accepts
    parts = [
        score.hits and counted(score.hits, "hit"),
        repeats and counted(repeats, "repeat"),
        score.misses and f"{score.misses:,} missed",
        score.false_accepts and counted(score.false_accepts, "false accept"),
    ]
    return ", ".join(str(each) for each in parts if each) or "no detection"


def recording_facts(card: "Scorecard | None") -> list[tuple[str, str]]:
    """What was heard, and the first recordings, which are the worst."""
    if card is None or not card.recordings:
        return []
    threshold = "" if card.threshold is None else f", with a threshold of {card.threshold:g}"
    rows = [("Heard", f"{duration(3600 * card.figures['hours'])}{threshold}")]
    for each in card.recordings[:_MOST_RECORDINGS]:
        times = [f"{x.seconds:,.2f}" for x in card.detections if x.recording == each.name][:_MOST_TIMES]
        at = f", at {', '.join(times)}{', ...' * (each.detections > len(times))} s" * bool(times)
        rows.append(("", f"{each.name}: {outcome(each)}{at}; highest score {each.peak:.3f}"))
    return [*rows, ("", "and more, which the report lists" * (len(card.recordings) > _MOST_RECORDINGS))]


def real_time(result: DeployResult | InspectResult) -> Row | None:
    """The share of the core that keeping up with the signal needs."""
    if not (seconds := result.call_seconds):
        return None
    counted_share = result.core_share if isinstance(result, DeployResult) else None
    estimated_share = result.estimated_milliseconds and result.estimated_milliseconds / 1000 / seconds
    is_partial = isinstance(result, InspectResult) and bool(result.npu and result.npu.jobs)
    if is_partial or not (share := counted_share or estimated_share):
        return None
    basis = result.timing if counted_share and isinstance(result, DeployResult) else "estimated"
    verdict = ", so it cannot keep up" * (share > 1)
    return "Real time", f"{share:.1%}", f"of the core, {basis}, for a call every {duration(seconds)}{verdict}"


def real_time_facts(result: DeployResult | InspectResult) -> list[tuple[str, str]]:
    return [(row[0], f"{row[1]} {row[2]}")] if (row := real_time(result)) else []
