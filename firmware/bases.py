"""How the agent serves a library whose entry takes more pointers than the arena and the state."""

from collections.abc import Collection

from tinykiln.targets.bases import ARENA
from tinykiln.targets.export.templates import render
from tinykiln.targets.library import Address, Library

_BASE_SHIFT = 28
"""As in c/agent.h."""


def agent_address(library: Library, address: Address) -> int:
    """Where WRITE and READ find a byte."""
    return [ARENA, *(base.name for base in library.bases)].index(address[0]) << _BASE_SHIFT | address[1]


def lone_arena(library: Library) -> int:
    """The library's bytes in the agent's base 0. With several arenas, that has only layers' counters."""
    return library.arenas.get(ARENA, 0)


def run_symbol(library: Library) -> str:
    """The function that the agent calls with the arena and the state."""
    return "kiln_run_with_bases" if library.bases else library.entry


def bases_source(library: Library, placed: Collection[str] = ()) -> str:
    """C that gives an image that function, and those blocks that the linker script has not `placed`."""
    return render(__package__, "c/bases.c.j2", library, placed=placed)
