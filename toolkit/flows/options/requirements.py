"""--require: a limit on any of a task's figures."""

import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass

from tinykiln.errors import InputError

_RELATIONS = {
    "<=": (operator.le, "at most"),
    ">=": (operator.ge, "at least"),
    "==": (operator.eq, "exactly"),
    "<": (operator.lt, "below"),
    ">": (operator.gt, "above"),
}
_SPELLINGS = {"=": "==", "≤": "<=", "≥": ">=", "=<": "<=", "=>": ">="}
_FORM = re.compile(
    r"([^<>=≤≥]+?)\s*([<>=≤≥]=?|=[<>])\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?)\s*(%?)"
)


@dataclass(frozen=True)
class Requirement:
    figure: str
    relation: str
    limit: float

    def failure(self, value: float | None) -> str | None:
        holds, words = _RELATIONS[self.relation]
        if value is None:
            return f"The run gave no {self.figure}, which must be {words} {self.limit:g}."
        if holds(round(value, 12), self.limit):
            return None
        return f"The metric {self.figure} is {value:.6g}, and it must be {words} {self.limit:g}."


def requirements(value: str | Sequence[str], flag: str) -> tuple[Requirement, ...]:
    return tuple(_requirement(str(text), flag) for text in ([value] if isinstance(value, str) else value))


def _requirement(text: str, flag: str) -> Requirement:
    if not (found := _FORM.fullmatch(text.strip().strip("'\""))):
        raise InputError(
            f"{flag} cannot be {text!r}.",
            f"Give a metric, a comparison and a number, in quotes: {flag} 'false_accepts_per_hour<=0.5'",
        )
    name, relation, number, percent = found.groups()
    group, dot, member = name.partition(".")
    figure = re.sub(r"[-\s]+", "_", group.lower()) + dot + member
    limit = round(float(number) / 100, 12) if percent else float(number)
    return Requirement(figure, _SPELLINGS.get(relation, relation), limit)
