"""The banks that the compiler plans for: those that the user named, or else a board's own."""

from collections.abc import Sequence
from dataclasses import replace

from tinykiln.boards import Board
from tinykiln.boards.board import BoardBank
from tinykiln.errors import InputError
from tinykiln.firmware import Image
from tinykiln.firmware.layout import GUARD, banks_for
from tinykiln.flows.results import BankUse
from tinykiln.targets.banks import LEAST_BANK, MOST_BANKS, Bank
from tinykiln.targets.bases import ARENA, STATE
from tinykiln.targets.library import Library
from tinykiln.targets.options import BuildOptions

_VENEERS = 256
"""Room beside the hottest kernels, for the linker's calls back to the flash."""
_SLACK = 1024
"""For the stack and the agent's share of `ram` and `flash`, which vary a little with the plan."""


def with_board_facts(options: BuildOptions, board: Board | None) -> BuildOptions:
    """A bank that the board has gets its speed and reach. Any other is slower than the one before."""
    board = None if board is None or board.is_host else board

    def known(banks: Sequence[Bank], flag: str, contents: str) -> tuple[Bank, ...]:
        found: list[Bank] = []
        for bank in banks:
            if board and bank.name in board.all_banks:
                found.append(_as_on(board, bank, flag, contents))
            elif bank.size:
                found.append(replace(bank, wait_states=found[-1].wait_states + 1 if found else 0))
            else:
                theirs = f", or name one of {', '.join(banks_for(board, contents))}" if board else ""
                raise InputError(
                    f"{flag} {bank.name} has no size.", f"Give one, as in {bank.name}=64K{theirs}."
                )
        return tuple(found)

    code = known([options.code_memory], "--code-memory", "code")[0] if options.code_memory else None
    memory = known(options.memory, "--memory", "arenas")
    flash_memory = known(options.flash_memory, "--flash-memory", "weights")
    if options.npu and memory and not any(bank.dma for bank in memory):
        raise InputError(
            "The NPU cannot reach any of the banks in --memory.", "Add one that it reaches, such as ram."
        )
    if board and any(bank.name in board.banks for bank in flash_memory[:1]):
        raise InputError(
            "The first bank of --flash-memory holds the code, so it must be the board's main flash.",
            "Put --flash-memory flash before the other banks.",
        )
    return replace(options, memory=memory, flash_memory=flash_memory, code_memory=code)


def _as_on(board: Board, bank: Bank, flag: str, contents: str) -> Bank:
    if (own := (able := banks_for(board, contents)).get(bank.name)) is None:
        message = f"The bank {bank.name} of {board.name} cannot hold {contents}, so {flag} cannot use it."
        raise InputError(message, f"Choose among: {', '.join(able)}.")
    if bank.size > own.size:
        message = (
            f"{flag} asks for {bank.size:,} bytes of {bank.name}, but on {board.name} that bank has "
            f"only {own.size:,}."
        )
        raise InputError(message, f"Give {flag} {bank.name} with no size, to use all of it.")
    return _bank(board, bank.name, own, bank.size or own.size - _VENEERS * (contents == "code"))


def _bank(board: Board, name: str, own: BoardBank, size: int) -> Bank:
    return Bank(
        name, max(LEAST_BANK, size), own.wait_states, own.cached, not board.npu or board.npu_reaches(own)
    )


def for_board(
    options: BuildOptions, board: Board, library: Library, image: Image, may_add: bool
) -> BuildOptions:
    """Leaves in each bank only the room that this image shows to be there.

    With `may_add`, a lone arena that the fastest banks cannot hold is split, and weights that the flash
    cannot hold spill.
    """
    placed = [(size, image.homes[name]) for name, size in library.arenas.items()]
    used = image.banks | {"ram": image.ram, "flash": len(image.flash.data)}
    beside = {name: used[name] - sum(size for size, bank in placed if bank == name) for name in used}
    beside["flash"] = image.total_flash - library.flash
    rams, flashes = banks_for(board, "arenas"), banks_for(board, "weights")

    def roomed(name: str) -> Bank:
        own = board.all_banks[name]
        taken = beside.get(name, 0) * (own.kind == "ram" or name == "flash")
        return _bank(board, name, own, own.size - taken - (_SLACK + 2 * GUARD) * (name in ("ram", "flash")))

    def trimmed(banks: Sequence[Bank]) -> tuple[Bank, ...]:
        overfull = [name for name, own in board.all_banks.items() if used.get(name, 0) > own.size]
        return tuple(min(x, roomed(x.name), key=lambda x: x.size) if x.name in overfull else x for x in banks)

    memory, flash_memory = trimmed(options.memory), trimmed(options.flash_memory)
    if may_add and not memory and len(rams) > 1:
        reached = [bank for bank in rams.values() if not library.npu or board.npu_reaches(bank)]
        is_slowed = rams[image.homes[ARENA]].wait_states > min(bank.wait_states for bank in reached)
        if is_slowed or image.ram > board.ram.size:
            names = [*rams][:MOST_BANKS]
            memory = tuple(map(roomed, names if "ram" in names else [*names[:-1], "ram"]))
    if may_add and not flash_memory and len(flashes) > 1 and used["flash"] > board.flash.size:
        flash_memory = tuple(map(roomed, [*flashes][:MOST_BANKS]))
    return replace(options, memory=memory, flash_memory=flash_memory)


def bank_uses(library: Library, image: Image | None) -> tuple[BankUse, ...]:
    """Nothing for a library that names no bank and lies in a board's `ram` and `flash`."""
    homes = image.homes if image else {}
    named = dict(zip(library.arenas, library.banks, strict=False))
    blocks = library.arenas | {STATE: library.state}
    uses = [
        BankUse(bank=named.get(name) or homes[name], holds=name, size=size)
        for name, size in blocks.items()
        if name in named or homes.get(name, "ram") != "ram"
    ]
    return (*uses, *(BankUse(bank=x.bank, holds=x.holds, size=x.size) for x in library.sections))
