"""The faults that are not bugs. Each says what is wrong and what to do about it."""

import difflib
from collections.abc import Collection, Iterable
from typing import ClassVar


class KilnError(Exception):
    """The base of all these errors. Each has a `message`, a `remedy` and the command line's `exit_status`."""

    exit_status: ClassVar[int] = 2

    def __init__(self, message: str, remedy: str = "") -> None:
        super().__init__(message, remedy)
        self.message = message
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.message}\n{self.remedy}".rstrip()


class InputError(KilnError):
    """A file, a flag or an argument cannot be used."""


class GraphError(InputError):
    """A graph breaks a rule of one of its operators."""


class UnsupportedError(InputError):
    """A valid model needs something that tinykiln lacks. It is a kind of `InputError`."""


class BudgetError(KilnError):
    """The model does not fit the board, `max_ram` or `max_flash`, or `compile_model` misses `max_latency`."""

    exit_status = 1


class VerdictError(KilnError):
    """`compile_model` found that quantizing ruins the model, or that the import fails its check."""

    exit_status = 1


class BoardError(KilnError):
    """The board, its emulator or the link to it failed."""

    exit_status = 3


def a_few(names: Collection[str], most: int = 8) -> str:
    """A list that is short enough for a message."""
    return ", ".join(list(names)[:most]) + f" and {len(names) - most} more" * (len(names) > most)


def did_you_mean(typed: object, known: Iterable[str], cutoff: float = 0.6) -> str:
    """The start of a remedy, which is empty if no name is close."""
    close = difflib.get_close_matches(str(typed)[:100].strip().lower(), list(known), 1, cutoff)
    return f"Did you mean {close[0]}? " if close else ""
