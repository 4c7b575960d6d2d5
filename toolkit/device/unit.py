"""One board on a desk or in a rack, or the user's own firmware at a port."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from tinykiln.boards import Board
from tinykiln.errors import InputError

DEFAULT_BAUD = 115_200
BAUDS = range(300, 50_000_001)
RTT_PORT = re.compile(r"rtt://(\w[\w.-]*)(?:/(0x[0-9a-f]{1,8})?)?", re.IGNORECASE)


@dataclass(frozen=True)
class BoardUnit:
    board: Board
    """At a port or a probe, it loses an emulator that only stands in for it."""
    port: str | None = None
    """A device name or a pyserial URL. By default the one USB port that fits the board."""
    probe: str | None = None
    """The probe's serial number, or the folder of a drag-and-drop drive."""
    unlock: bool = False
    """Whether a locked chip may be erased."""
    power_cycle: tuple[str, ...] = ()
    """A program and its arguments, run once if the unit does not respond."""
    overwrite_bootloader: bool = False
    """Whether an image may be flashed over a boot loader or a SoftDevice."""

    def __post_init__(self) -> None:
        _check_name("--port", self.port)
        _check_name("--probe", self.probe)
        if self.board.has_stand_in and (self.port or self.probe):
            object.__setattr__(self, "board", self.board.model_copy(update={"emulator": None}))
        if self.board.is_host and (self.port or self.probe or self.unlock or self.overwrite_bootloader):
            raise InputError(
                f"{self.board.name} runs on this computer, so it has no port and is not flashed.",
                "Name a real board with --board, or leave out --port and the flags for flashing.",
            )
        if self.board.link == "probe" and self.port:
            raise InputError(
                f"{self.board.name} is reached through its debug probe, so --port cannot apply.",
                "Leave it out. --probe chooses among several probes.",
            )
        if self.board.emulator and (self.probe or self.unlock):
            raise InputError(
                f"{self.board.name} is emulated, so it has no debug probe and cannot be locked.",
                "Name a real board with --board, or leave out --probe and --unlock.",
            )

    @property
    def starts_emulator(self) -> bool:
        return self.board.emulator is not None and self.port is None


@dataclass(frozen=True)
class UserFirmware:
    """Firmware that we did not build, with the exported agent inside. It is never flashed."""

    port: str
    baud: int = DEFAULT_BAUD
    probe: str | None = None
    pack: Path | None = None
    """Both only for a port of the form rtt://CHIP."""
    starts_emulator: ClassVar[bool] = False

    def __post_init__(self) -> None:
        _check_name("--port", self.port)
        _check_name("--probe", self.probe)
        if is_rtt(self.port) and not RTT_PORT.fullmatch(self.port):
            raise InputError(
                f"The port {self.port} cannot be used.", "Write it as rtt://CHIP, or as rtt://CHIP/0xADDRESS."
            )
        if self.baud not in BAUDS:
            raise InputError(
                f"The baud rate cannot be {self.baud!r}.", "Give the UART's rate, such as 115200."
            )


def is_rtt(port: str) -> bool:
    """Whether it names a chip to reach through a debug probe."""
    return port.lower().startswith("rtt://")


def _check_name(flag: str, value: str | None) -> None:
    if value is not None and not (value.strip() and value.isprintable()):
        raise InputError(f"{flag} cannot be {value!r}.", "`tinykiln doctor` lists ports and probes.")
