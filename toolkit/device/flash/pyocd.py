"""Flashing through a debug probe, with pyOCD."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress

from pyocd.core import exceptions
from pyocd.core.session import Session
from pyocd.flash.loader import MemoryLoader
from pyocd.probe.debug_probe import DebugProbe

from tinykiln.boards.board import PyocdFlasher
from tinykiln.boards.targets import new_session
from tinykiln.device.flash import chips
from tinykiln.device.flash.boot_loaders import check_nothing_is_lost
from tinykiln.device.probes import FAILURES, describe, find_probe
from tinykiln.device.transport.ports import Port
from tinykiln.device.unit import BoardUnit
from tinykiln.errors import BoardError, InputError
from tinykiln.firmware.image import Image, Segment

ANY_CHIP = PyocdFlasher(kind="pyocd", target="cortex_m")
MODES = ("halt", "under-reset")
"""Firmware that sleeps deeply or takes over the debug pins lets a probe in only during a reset."""
RDP_REMEDY = (
    "--unlock cannot open this kind of chip. On an STM32, set the option byte RDP to level 0 with "
    "STM32CubeProgrammer, which erases all of the flash for good."
)


def flash(unit: BoardUnit, port: Port, flasher: PyocdFlasher, image: Image) -> None:
    """Program the sectors that the image covers, read them back, and start it."""
    probe = find_probe(unit, port)
    try:
        identify(probe, unit, flasher)
        with _opened(probe, unit, flasher) as session:
            chips.check_chip(session.target, unit.board, flasher)
            chips.check_fpu(session.target, unit.board, image)
            session.target.reset_and_halt()
            _check_flash(session, unit, image)
            if not unit.overwrite_bootloader:
                check_nothing_is_lost(session.target, unit.board, image)
            loader = MemoryLoader(session)
            for segment in image.segments:
                loader.add_data(segment.address, segment.data)
            loader.commit()
            for segment in image.segments:
                _read_back(session, segment)
            session.target.reset()
    except FAILURES as error:
        cause = str(error) or type(error).__name__
        raise BoardError(
            f"Flashing {unit.board.name} through {describe(probe)} failed: {cause}.",
            "Close any debugger on the probe, and check that the board has power and is the right one.",
        ) from None


def identify(probe: DebugProbe, unit: BoardUnit, flasher: PyocdFlasher) -> None:
    """With no target, since opening a target's session writes to the chip, and may unlock it."""
    if chips.identity(flasher.target):
        try:
            with _opened(probe, unit, ANY_CHIP, ["attach"]) as session:
                chips.check_chip(session.target, unit.board, flasher)
        except exceptions.Error:  # it is locked or asleep, and is checked once its own target has opened it
            if unit.unlock:
                chips.check_probes_board(probe, unit.board, flasher)


@contextmanager
def _opened(
    probe: DebugProbe, unit: BoardUnit, chip: PyocdFlasher, modes: Sequence[str] = MODES
) -> Iterator[Session]:
    for mode in modes:
        session = new_session(probe, chip.target, chip.pack, auto_unlock=unit.unlock, connect_mode=mode)
        with closing(session):
            try:
                session.open()
            except (exceptions.Error, KeyError, AssertionError) as error:  # no core, or another chip
                _refuse_if_locked(session, unit)
                if mode != modes[-1]:
                    continue
                raise exceptions.TargetError(str(error) or type(error).__name__) from None
            _refuse_if_locked(session, unit)
            yield session
            return


def _refuse_if_locked(session: Session, unit: BoardUnit) -> None:
    locked = False
    with suppress(exceptions.Error, AttributeError):  # pyOCD did not get far enough to tell
        locked = session.target.is_locked()
    if locked and session.target.vendor == "STMicroelectronics":  # pyOCD's targets ignore auto_unlock
        raise BoardError(
            f"The chip on {unit.board.name} is locked against reading. Nothing was changed.", RDP_REMEDY
        )
    if locked and unit.unlock:
        message = f"The chip on {unit.board.name} is still locked after --unlock."
        raise BoardError(message, "Cycle its power and try again, or use the vendor's tool.")
    if locked:
        raise BoardError(
            f"The chip on {unit.board.name} is locked against debug probes. Nothing was changed.",
            "--unlock opens it by erasing the whole chip for good: all firmware, any bootloader, stored keys "
            "and data, and its configuration (UICR on an nRF).",
        )


def _check_flash(session: Session, unit: BoardUnit, image: Image) -> None:
    memory = session.target.memory_map
    for segment in image.segments:
        for address in (segment.address, segment.address + len(segment.data) - 1):
            region = memory.get_region_for_address(address)
            if region is None or not region.is_flash:
                message = f"pyOCD's target for {unit.board.name} has no flash at {address:#010x}."
                raise InputError(message, "Check flash and flasher.target in the board file.")
    region = memory.get_region_for_address(image.flash.address)
    if not (region.is_powered_on_boot and region.are_erased_sectors_readable):
        return
    try:
        session.target.read32(image.flash.address)
    except exceptions.TransferFaultError:
        raise BoardError(
            f"The flash of {unit.board.name} is locked against reading. Nothing was changed.",
            RDP_REMEDY,
        ) from None


def _read_back(session: Session, segment: Segment) -> None:
    """pyOCD itself reports success without looking."""
    found = bytes(session.target.read_memory_block8(segment.address, len(segment.data)))
    if found != segment.data:
        at = next(index for index, byte in enumerate(found) if byte != segment.data[index])
        raise BoardError(
            f"The flash does not match the image after writing: {segment.address + at:#010x} reads "
            f"{found[at]:#04x}, not {segment.data[at]:#04x}.",
            "Try again. If it happens again, check the board's power, and that the flash is not protected "
            "or worn.",
        )
