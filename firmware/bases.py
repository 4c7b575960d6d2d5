"""How the agent serves a library whose entry takes more pointers than the arena and the state."""

from tinykiln.targets.bases import ARENA
from tinykiln.targets.export.templates import render
from tinykiln.targets.library import IoTensor, Library

_BASE_SHIFT = 28
"""As in c/agent.h."""


def agent_address(library: Library, port: IoTensor) -> int:
    """Where WRITE and READ find an input or an output."""
    return [ARENA, *(base.name for base in library.bases)].index(port.base) << _BASE_SHIFT | port.offset


def run_symbol(library: Library) -> str:
    """The function that the agent calls with the arena and the state."""
    return "kiln_run_with_bases" if library.bases else library.entry


def bases_source(library: Library) -> str:
    """C that gives an image those blocks, and that function."""
    return render(__package__, "c/bases.c.j2", library)
