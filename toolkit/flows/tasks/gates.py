"""The limits on a task's figures: --min-accuracy, --max-accuracy-drop and --require."""

from collections.abc import Sequence

from tinykiln.errors import InputError, did_you_mean
from tinykiln.flows.options.requirements import Requirement
from tinykiln.flows.tasks.task import ADD_LABELS, Task
from tinykiln.formats.samples.classes import listed
from tinykiln.metrics import Scorecard


def check_headline(flag: str, task: Task | None) -> None:
    if task is None:
        raise InputError(f"{flag} needs labels, and a model with classes or another --task.", ADD_LABELS)
    if task.headline not in task.names:
        raise InputError(
            f"For the task {task.kind}, {flag} applies to the {task.headline_title}, which cannot be "
            "measured with these labels.",
            f"Add samples of the kind that is missing, or use --require with {listed(task.names)}.",
        )


def check_requirements(requirements: Sequence[Requirement], task: Task | None) -> None:
    if requirements and task is None:
        raise InputError("--require needs labels that the model can be scored on.", ADD_LABELS)
    for each in requirements:
        if task and each.figure not in task.names:
            raise InputError(
                f"--require names {each.figure!r}, which the task {task.kind} does not give for this data.",
                f"{did_you_mean(each.figure, task.names)}Choose among {listed(task.names, 24)}."
                if task.names
                else ADD_LABELS,
            )


def requirement_failures(requirements: Sequence[Requirement], card: Scorecard | None) -> list[str]:
    figures = card.figures if card else {}
    return list(filter(None, (each.failure(figures.get(each.figure)) for each in requirements)))


def headline_failures(score: float | None, limit: float | None, title: str = "accuracy") -> list[str]:
    if limit is None or (score is not None and score >= limit):
        return []
    found = "could not be measured" if score is None else f"is {100 * score:.5g}%"
    return [f"The {title} {found}, and the least allowed is {100 * limit:.5g}%."]


def drop_between(before: Scorecard | None, after: Scorecard | None) -> float:
    """A figure that quantizing makes unmeasurable is lost whole."""
    if before is None or before.score is None:
        return 0.0
    return 1.0 if after is None or after.score is None else before.score - after.score


def drop_failures(before: Scorecard | None, after: Scorecard | None, limit: float | None) -> list[str]:
    drop = drop_between(before, after)
    if limit is None or before is None or before.score is None or round(drop, 12) <= limit:
        return []
    return [
        f"The {before.headline_title} drops by {100 * drop:.4g} points, from {100 * before.score:.4g}% to "
        f"{100 * (before.score - drop):.4g}%, and the most allowed is {100 * limit:.4g} points."
    ]
