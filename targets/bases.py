"""The pointers that a library's addresses start from. Every buffer lies at an offset from one of them."""

from collections.abc import Sequence
from dataclasses import dataclass

ARENA, STATE, CONSTANTS = "arena", "state", "constants"
"""A library for several banks has `arena_name`s in place of the first."""
FRAME = "frame"
"""A camera's, which a run only reads."""
BASE = "base"
"""The annotation of a graph's input that lies alone behind a pointer of its own. It holds that one's name."""


@dataclass(frozen=True)
class Base:
    """A block of the caller's, other than the state and a lone arena. The entry takes a pointer to each."""

    name: str
    size: int

    @property
    def is_arena(self) -> bool:
        return self.name != FRAME


def arena_name(index: int) -> str:
    return f"{ARENA}{index}"


def constants_in(bank: str) -> str:
    """The base of the weights that lie in a bank of their own."""
    return f"{CONSTANTS}_{bank}"


def pointers(bases: Sequence[Base]) -> list[str]:
    """What the entry takes, in order."""
    arenas = [base.name for base in bases if base.is_arena] or [ARENA]
    return [*arenas, STATE, *(base.name for base in bases if not base.is_arena)]


def c_parameters(bases: Sequence[Base]) -> str:
    return ", ".join(f"{'const ' * (name == FRAME)}void *{name}" for name in pointers(bases))


def entry_symbol(name: str, bases: Sequence[Base]) -> str:
    """NAME_run always takes two pointers, so a caller that knows of no others fails to link."""
    return "_".join([name, "run", *dict.fromkeys("arenas" if x.is_arena else x.name for x in bases)])
