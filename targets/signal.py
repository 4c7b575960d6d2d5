"""What the signal operators' kernels ask of a back end."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tinykiln.graph import Array, ElementType, Op
from tinykiln.targets.microkernel import AsmBlock


@dataclass(frozen=True, eq=False)
class SignalMicrokernel:
    """An operator on one vector. It takes the input, the result and the table, each on a word boundary."""

    name: str
    block: AsmBlock
    table: Array
    padding: int = 0
    """The zeros that must follow the input."""
    in_place: bool = False


@dataclass(frozen=True)
class SignalFamily:
    microkernel: Callable[[Op, ElementType, int], SignalMicrokernel | None] = lambda op, type, size: None
    """From the type and the size of the input's vector."""
    leading_zeros: Callable[[Any], Any] | None = None
    """Of a uint32 in TIR."""
