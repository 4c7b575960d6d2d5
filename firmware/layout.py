"""Which of a board's banks each of a library's arenas and sections goes in."""

from dataclasses import dataclass

from tinykiln.boards import Board
from tinykiln.boards.board import BoardBank, CommandFlasher, DriveFlasher
from tinykiln.errors import InputError
from tinykiln.firmware.npu_setup import calls_npu
from tinykiln.targets.banks import Section
from tinykiln.targets.bases import ARENA, STATE
from tinykiln.targets.library import Library

GUARD = 64
_AGENT_RAM = 1024
"""About what the agent and a driver keep in `ram`."""


@dataclass(frozen=True)
class PlacedArena:
    name: str
    size: int
    bank: str
    guard_before: int = 0
    guard_after: int = 0


@dataclass(frozen=True)
class PlacedSection:
    name: str
    bank: str


@dataclass(frozen=True)
class Layout:
    stack: int
    arenas: tuple[PlacedArena, ...]
    """The first is the agent's base 0."""
    state_bank: str
    sections: tuple[PlacedSection, ...]
    """Those that leave the flash."""
    code: PlacedSection | None
    in_flash: tuple[str, ...]
    """The names of the library's other sections."""

    @property
    def homes(self) -> dict[str, str]:
        arenas, sections = {x.name: x.bank for x in self.arenas}, {x.name: x.bank for x in self.sections}
        return {**arenas, STATE: self.state_bank, **sections}

    @property
    def has_guards(self) -> bool:
        return any(each.guard_after for each in self.arenas)


def banks_for(board: Board, contents: str) -> dict[str, BoardBank]:
    """Those that can hold "arenas", "code" that is copied there, or "weights". The fastest comes first."""
    kind, reach = {"arenas": ("ram", "data"), "code": ("ram", "code"), "weights": ("flash", "data")}[contents]
    return {name: bank for name, bank in board.all_banks.items() if bank.kind == kind and reach in bank.reach}


def lay_out(library: Library, board: Board, base_zero: int, stack: int) -> Layout:
    """Each part goes in the bank that it names, if the board has that, or else in the fastest with room.

    `base_zero` is the size of a lone arena, with any counters for the layers.
    """
    free = {name: bank.size for name, bank in board.all_banks.items()}
    free["ram"] -= stack + library.frame + _AGENT_RAM

    def take(contents: str, wanted: str, size: int, otherwise: str) -> str:
        banks = banks_for(board, contents)
        needs_npu = calls_npu(library) and contents != "code"
        able = (name for name, bank in banks.items() if not needs_npu or board.npu_reaches(bank))
        unasked = "ram" if contents == "code" else None  # where code is seldom faster than in the flash
        roomy = (name for name in able if size <= free[name] and name != unasked)
        bank = wanted if wanted in banks else next(roomy, otherwise)
        free[bank] -= size
        return bank

    def home(section: Section) -> str:
        if section.holds == "weights" and section.bank not in board.banks:
            free["flash"] = 0  # it was planned to be full
        return take(section.holds, section.bank, section.size + library.alignment, "flash")

    homes = {each: PlacedSection(each.name_in(library.name), home(each)) for each in library.sections}
    moved = {each: placed for each, placed in homes.items() if placed.bank != "flash"}
    if any(each.holds == "weights" for each in moved):
        _check_flasher(board)
    is_split = ARENA not in library.arenas
    arenas = [PlacedArena(ARENA, base_zero, "ram")] * is_split
    sizes = library.arenas if is_split else {ARENA: base_zero}
    for (name, size), wanted in zip(sizes.items(), library.banks or [""], strict=True):
        bank = take("arenas", wanted, size, "ram")
        guard = GUARD if board.emulator and (is_split or bank != "ram") else 0
        # Nothing is mapped past the ends of a bank of its own.
        before, after = (guard, guard) if bank == "ram" else (0, max(0, min(guard, free[bank])) // 32 * 32)
        free[bank] -= before + after
        arenas.append(PlacedArena(name, size, bank, before, after))
    staying = [placed.name for each, placed in homes.items() if each not in moved]
    return Layout(
        stack,
        tuple(arenas),
        take("arenas", "", library.state + library.alignment, "ram") if library.state else "ram",
        tuple(moved.values()),
        next((placed for each, placed in moved.items() if each.holds == "code"), None),
        (f".text.{library.name}", f".rodata.{library.name}", *staying),
    )


def _check_flasher(board: Board) -> None:
    flasher = None if board.emulator else board.flasher
    takes_binary = isinstance(flasher, DriveFlasher) and flasher.format == "bin"
    if takes_binary or (isinstance(flasher, CommandFlasher) and any("{bin}" in x for x in flasher.arguments)):
        raise InputError(
            f"Some weights lie in another bank of flash, and the flasher of {board.name} takes a .bin file, "
            "which holds only one.",
            "Change the flasher in the board file to use the .hex or the .elf file.",
        )
