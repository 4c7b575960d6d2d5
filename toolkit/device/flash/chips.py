"""Whether the chip behind a debug probe is the one that a board file names."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from pyocd.core import exceptions
from pyocd.core.soc_target import SoCTarget
from pyocd.coresight.core_ids import CORE_TYPE_NAME
from pyocd.probe.debug_probe import DebugProbe

from tinykiln.boards.board import Board, PyocdFlasher
from tinykiln.cores import CORES
from tinykiln.errors import BoardError
from tinykiln.firmware.image import Image

CPUID = 0xE000_ED00
REMEDY = "Name the board that is plugged in with --board, or choose another one with --port or --probe."


@dataclass(frozen=True)
class IdRegister:
    name: str
    address: int
    mask: int
    chips: Mapping[str, tuple[int, ...]]
    """What it reads, by the start of pyOCD's name for the target."""

    def read(self, target: SoCTarget) -> int | None:
        with suppress(exceptions.TransferFaultError):
            return int(target.read32(self.address)) & self.mask
        return None


REGISTERS = (
    # An nRF51 has no part number, and every later nRF has larger pages.
    IdRegister("FICR.CODEPAGESIZE", 0x1000_0010, 0xFFFF_FFFF, {"nrf51": (0x400,)}),
    IdRegister(
        "FICR.INFO.PART",
        0x1000_0100,
        0xFFFF_FFFF,
        {"nrf52832": (0x52832,), "nrf52833": (0x52833,), "nrf52840": (0x52840,)},
    ),
    IdRegister(
        "DBGMCU_IDCODE",
        0xE004_2000,
        0xFFF,
        {
            "stm32f411": (0x431,),
            "stm32f412": (0x441, 0x431),  # pyOCD has no F411 built in, so that is flashed as an F412
            "stm32f429": (0x419,),
            "stm32f439": (0x419,),
            "stm32f446": (0x421,),
            "stm32l4r5": (0x470,),
        },
    ),
    IdRegister("FICR.INFO.PART", 0x00FF_020C, 0xFFFF_FFFF, {"nrf5340": (0x5340,)}),
    IdRegister("DBGMCU_IDCODE", 0xE004_4000, 0xFFF, {"stm32u575": (0x482,)}),
    IdRegister("DBGMCU_IDC", 0x5C00_1000, 0xFFF, {"stm32h743": (0x450,), "stm32h750": (0x450,)}),
)


def identity(target: str) -> tuple[IdRegister, tuple[int, ...]] | None:
    """The register that tells the chip of one of pyOCD's targets, and what it may read."""
    for register in REGISTERS:
        for chip, ids in register.chips.items():
            if target.lower().startswith(chip):
                return register, ids
    return None


def check_chip(target: SoCTarget, board: Board, flasher: PyocdFlasher) -> None:
    """A chip with no known id register is only held to having the instructions of the board's core."""
    cpuid = int(target.read32(CPUID))
    core = CORE_TYPE_NAME.get((cpuid >> 24, cpuid >> 4 & 0xFFF), "core of another kind")
    if known := identity(flasher.target):
        register, ids = known[0], known[1] if flasher.chip_id is None else (flasher.chip_id,)
        if (found := register.read(target)) not in ids:
            reads = "cannot be read" if found is None else f"reads {found:#x}"
            raise BoardError(
                f"The connected chip does not match {board.name}: it is {_chip_name(target)} with a {core}, "
                f"and its {register.name} {reads}, not {ids[0]:#x}. Nothing was changed.",
                f"{REMEDY} For a board of your own, set flasher.target or flasher.chip_id.",
            )
    present, wanted = CORES.get(core.lower().replace("+", "plus")), CORES.get(board.cpu)
    if present and wanted and not present.features >= wanted.features:
        message = f"The chip has a {core}, and {board.name} has a {board.cpu}. Nothing was changed."
        raise BoardError(message, REMEDY)


def check_fpu(target: SoCTarget, board: Board, image: Image) -> None:
    if image.uses_fpu and not target.selected_core.has_fpu:
        message = f"The chip of {board.name} has no FPU, which the library uses. Nothing was changed."
        raise BoardError(message, "Give --float-abi soft.")


def check_probes_board(probe: DebugProbe, board: Board, flasher: PyocdFlasher) -> None:
    """A locked chip tells nothing, but the probe that is built into a board may know that board."""
    own, wanted = probe.associated_board_info, identity(flasher.target)
    found = identity(own.target) if own and own.target else None
    if own and found and wanted and set(found[1]).isdisjoint(wanted[1]):
        message = f"The probe belongs to a {own.name}, not to a {board.name}. Nothing was changed."
        raise BoardError(message, REMEDY)


def _chip_name(target: SoCTarget) -> str:
    for register in REGISTERS:
        found = register.read(target)
        if chip := next((chip for chip, ids in register.chips.items() if found in ids), None):
            return f"an {chip.upper().replace('NRF', 'nRF')} or its like"
    return "another"
