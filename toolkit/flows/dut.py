"""The device under test: where a model runs, and what the counts from there mean."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypedDict

from tinykiln.boards import Board, find_board
from tinykiln.device.connect import identify_firmware, timing
from tinykiln.device.protocol.agent import Counters, FirmwareInfo
from tinykiln.device.unit import DEFAULT_BAUD, BoardUnit, UserFirmware, is_rtt
from tinykiln.errors import BoardError, InputError
from tinykiln.flows.npu import chosen_npu, named_npu, virtual_board
from tinykiln.flows.options import DEFAULT_BOARD, StrPath
from tinykiln.flows.request import Request
from tinykiln.flows.results import Timing
from tinykiln.targets.ethos_u.target import find_npu

RESET_CLOCK = (
    "cycles are counted at the chip's reset clock, where the flash has fewer wait states than at full speed"
)


class Cost(TypedDict):
    """Fields of a result."""

    instructions: int | None
    cycles: int | None
    ticks: int | None
    milliseconds: float | None
    timing: Timing | None


@dataclass(frozen=True)
class Dut:
    unit: BoardUnit | UserFirmware
    firmware_info: FirmwareInfo | None = None
    """What an application says of itself."""
    untimed_npu: bool = False
    """The model uses an emulated NPU, whose work takes no time. The CPU's cycles are then only a part."""
    held_digest: bytes | None = None
    """Of the application's library."""

    @property
    def board(self) -> Board | None:
        return self.unit.board if isinstance(self.unit, BoardUnit) else None

    @property
    def is_host(self) -> bool:
        return bool(self.board and self.board.is_host)

    @property
    def chip(self) -> Board | None:
        """The board, if its image is firmware for a microcontroller."""
        return None if self.is_host else self.board

    @property
    def name(self) -> str:
        return self.board.name if self.board else f"the firmware at {self.unit.port}"

    @property
    def cpu(self) -> str:
        knower = self.board or self.firmware_info
        assert knower
        return knower.cpu

    @property
    def emulator(self) -> str | None:
        return self.chip.emulator.kind if self.chip and self.chip.emulator else None

    @property
    def timing(self) -> Timing | None:
        if self.untimed_npu:
            return None
        return timing(self.board) if self.board else "reported"

    @property
    def clock_hz(self) -> int | None:
        knower = self.board or self.firmware_info
        return knower.clock_hz if knower else None

    @property
    def note(self) -> str:
        return RESET_CLOCK if self.board and self.board.is_on_reset_clock else ""

    def refuse_on_host(self, purpose: str) -> None:
        if self.is_host:
            raise InputError(
                f"{purpose} needs a chip's timing, but {self.name} runs the portable code on this computer.",
                "Use a real board, or one that models cycles, such as virtual-m4.",
            )

    def cost(self, counters: Counters | None) -> Cost:
        """An application's clock may count anything, so its ticks are never called cycles."""
        count = counters.cycles if counters and not self.untimed_npu else None
        return {
            "instructions": counters.instructions if counters else None,
            "cycles": count if self.board else None,
            "ticks": None if self.board else count,
            "milliseconds": 1000 * count / self.clock_hz if count is not None and self.clock_hz else None,
            "timing": None if count is None else self.timing,
        }


def choose_dut(request: Request) -> Dut:
    """Where no board or port is named, a library for an NPU runs on the virtual board that has that NPU."""
    asked, board = request.options.device, request.options.device.board
    if board is None and asked.port is None:
        built = request.exported.library.npu if request.exported and request.exported.uses_npu else None
        npu = find_npu(built.name) if built else named_npu(request.options)
        board = virtual_board(npu) if npu else None
    flashing = asked.unlock, asked.overwrite_bootloader
    unit = choose_unit(board, asked.port, asked.baud, asked.probe, *flashing, pack=asked.pack)
    return suited_dut(request, open_dut(unit))


def suited_dut(request: Request, dut: Dut) -> Dut:
    """Refuses a board that cannot run an exported library, and notes whether the NPU's time counts."""
    if (exported := request.exported) and dut.board:
        exported.check_board(dut.board)
    has_npu = exported.uses_npu if exported else chosen_npu(request.options, dut.board) is not None
    return replace(dut, untimed_npu=has_npu and dut.emulator is not None)


def choose_unit(
    board: Board | StrPath | None,
    port: str | None = None,
    baud: int | None = None,
    probe: str | None = None,
    unlock: bool = False,
    overwrite_bootloader: bool = False,
    pack: Path | None = None,
) -> BoardUnit | UserFirmware:
    """A port with no board is the user's own firmware."""
    if board is None and port is not None:
        if (probe is not None and not is_rtt(port)) or unlock or overwrite_bootloader:
            flag = "--unlock" if unlock else "--overwrite-bootloader" if overwrite_bootloader else "--probe"
            raise InputError(f"{flag} is for flashing, which needs a board.", "Name one with --board.")
        return UserFirmware(port, DEFAULT_BAUD if baud is None else baud, probe, pack)
    if baud is not None:
        raise InputError(
            "--baud applies only to your own firmware, which is a --port with no --board.",
            "Leave it out. To change a board's rate, set `baud` in its board file.",
        )
    return BoardUnit(
        find_board(DEFAULT_BOARD if board is None else board),
        port,
        probe,
        unlock,
        overwrite_bootloader=overwrite_bootloader,
    )


def open_dut(unit: BoardUnit | UserFirmware) -> Dut:
    """An application is asked what it holds. The default board needs no naming, even at a port."""
    if isinstance(unit, BoardUnit):
        return Dut(unit)
    identity = identify_firmware(unit)
    if identity.firmware_info:
        return Dut(unit, identity.firmware_info, held_digest=identity.digest)
    if identity.board == DEFAULT_BOARD:
        return Dut(BoardUnit(find_board(DEFAULT_BOARD), unit.port))
    raise BoardError(
        f"{unit.port} runs tinykiln's own firmware for the board {identity.board!r}.",
        "Name that board, or its file, with --board. --port alone is for your own firmware, built with "
        "`compile --agent`.",
    )
