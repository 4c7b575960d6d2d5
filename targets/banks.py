"""The memories that a library is planned for, where a chip has several."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

MOST_BANKS = 4
LEAST_BANK = 64


@dataclass(frozen=True)
class Bank:
    name: str
    size: int
    """What the model may take of it. A user who gives none, which is 0 here, leaves that to the board."""
    wait_states: int = 0
    cached: bool = False
    dma: bool = True
    """An NPU can reach it."""


@dataclass(frozen=True)
class Section:
    """A part of the library that the linker should put in a bank of its own."""

    bank: str
    holds: Literal["weights", "code"]
    size: int

    def name_in(self, library: str) -> str:
        """A linker script that does not know it leaves it in the flash, where it works too."""
        return f"{'.text' if self.holds == 'code' else '.rodata'}.{library}.{self.bank}"


def overflow(sizes: Sequence[int], banks: Sequence[Bank]) -> int:
    """The bytes by which arenas exceed their banks."""
    return sum(max(0, size - bank.size) for size, bank in zip(sizes, banks, strict=False))


def listed(banks: Sequence[Bank]) -> str:
    return ", ".join(f"{bank.name} ({bank.size:,} bytes)" for bank in banks)
