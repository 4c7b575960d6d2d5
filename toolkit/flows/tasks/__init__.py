"""What a model is judged on. A new task is a class in this package, and its name in `TASKS`."""

from tinykiln.errors import InputError, did_you_mean
from tinykiln.flows.tasks.anomaly import Anomaly
from tinykiln.flows.tasks.classify import Classify
from tinykiln.flows.tasks.detect import Detect
from tinykiln.flows.tasks.events import Events
from tinykiln.flows.tasks.regress import Regress
from tinykiln.flows.tasks.segment import Segment
from tinykiln.flows.tasks.task import Task, Trial

__all__ = ["Task", "Trial", "choose_task", "task_named"]

TASKS: tuple[type[Task], ...] = (Events, Detect, Segment, Anomaly, Classify, Regress)
"""Without --task, the first that suits is taken."""


def task_named(kind: str) -> type[Task]:
    if found := next((each for each in TASKS if each.kind == kind), None):
        return found
    raise InputError(
        f"--task cannot be {kind!r}.",
        f"{did_you_mean(kind, (x.kind for x in TASKS))}Choose from {', '.join(x.kind for x in TASKS)}.",
    )


def choose_task(trial: Trial) -> Task | None:
    asked = trial.samples.options.task
    chosen = task_named(asked) if asked else next((each for each in TASKS if each.suits(trial)), None)
    return chosen.of(trial) if chosen else None
