"""The way to a unit's agent: a serial port, or the debug probe. Only the second imports pyOCD."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING

from tinykiln.boards.board import PyocdFlasher
from tinykiln.device.protocol.link import Link
from tinykiln.device.transport import Transport, ports
from tinykiln.device.transport.ports import Port
from tinykiln.device.transport.serial import open_serial
from tinykiln.device.unit import RTT_PORT, BoardUnit, UserFirmware, is_rtt
from tinykiln.firmware import Image

if TYPE_CHECKING:
    from pyocd.probe.debug_probe import DebugProbe

RESET_CLOCK_SLOWNESS = 8
"""An STM32L0 starts at 2 MHz."""
FLASH_IT = (
    "Flash it with `tinykiln deploy`. If that was just done, check --chip, the boot pins and any watchdog."
)
SERVE_IT = (
    "Check that the firmware opens the RTT buffers of `tinykiln compile --agent` and runs the agent on "
    "them. If they lie outside the chip's usual RAM, give their address: rtt://CHIP/0xADDRESS."
)


def find_port(unit: BoardUnit | UserFirmware) -> Port:
    """A probe counts as one, so that it is waited for and locked in the same way."""
    if _uses_probe(unit):
        serial_number = _probe(unit).unique_id
        return Port(f"probe {serial_number}", serial_number=serial_number)
    return ports.find_port(unit) if isinstance(unit, BoardUnit) else ports.named_port(unit.port)


@contextmanager
def open_link(
    unit: BoardUnit | UserFirmware, port: Port, image: Image | None = None, search: bool = False
) -> Iterator[Link]:
    """Without `search`, a probe looks for a board's agent only where `image` has it."""
    board = unit.board if isinstance(unit, BoardUnit) else None
    slowness = RESET_CLOCK_SLOWNESS if board and board.is_on_reset_clock else 1
    with _transport(unit, port, image, search) as transport:
        yield Link(transport, slowness=slowness)


def _transport(
    unit: BoardUnit | UserFirmware, port: Port, image: Image | None, search: bool
) -> AbstractContextManager[Transport]:
    if not _uses_probe(unit):
        baud = unit.board.baud if isinstance(unit, BoardUnit) else unit.baud
        return open_serial(port.name, baud, may_reconnect=not unit.starts_emulator)
    from tinykiln.device.flash.pyocd import identify
    from tinykiln.device.transport.probe import open_rtt

    probe = _probe(unit)
    if isinstance(unit, UserFirmware):
        named = RTT_PORT.fullmatch(unit.port)
        assert named
        chip = PyocdFlasher(kind="pyocd", target=named[1], pack=unit.pack)
        address = int(named[2], 16) if named[2] else None
        return open_rtt(probe, chip, address, None if address is None else [], SERVE_IT)
    flasher, ram = unit.board.flasher, unit.board.ram
    assert isinstance(flasher, PyocdFlasher)
    assert image
    identify(probe, unit, flasher)
    return open_rtt(probe, flasher, image.objects["rtt"], [range(ram.origin, ram.end)] * search, FLASH_IT)


def _uses_probe(unit: BoardUnit | UserFirmware) -> bool:
    return unit.board.link == "probe" if isinstance(unit, BoardUnit) else is_rtt(unit.port)


def _probe(unit: BoardUnit | UserFirmware) -> "DebugProbe":
    from tinykiln.device.probes import named_probe

    return named_probe(unit.probe, unit.board.name if isinstance(unit, BoardUnit) else unit.port)
