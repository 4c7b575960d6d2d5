"""The pointers that a library's addresses start from. Every buffer lies at an offset from one of them."""

from collections.abc import Sequence
from dataclasses import dataclass

ARENA, STATE, CONSTANTS = "arena", "state", "constants"
"""Every library has these."""
FRAME = "frame"
"""A camera's, which a run only reads."""
BASE = "base"
"""The annotation of a graph's input that lies alone behind a pointer of its own. It holds that one's name."""


@dataclass(frozen=True)
class Base:
    """A further block of the caller's. The entry takes a pointer to each, after the arena and the state."""

    name: str
    size: int

    @property
    def c_type(self) -> str:
        return "const void *" if self.name == FRAME else "void *"


def entry_symbol(name: str, bases: Sequence[Base]) -> str:
    """NAME_run always takes two pointers, so a caller that knows of no others fails to link."""
    return "_".join([name, "run", *(base.name for base in bases)])
