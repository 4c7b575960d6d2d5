"""From a unit and an image to a session with its agent. A bare Board stands for its only unit."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Literal, TypeVar

from tinykiln.boards.board import Board, DriveFlasher, ManualFlasher, Qemu
from tinykiln.device import host
from tinykiln.device.emulators import qemu, unicorn
from tinykiln.device.emulators.qemu_npu import QemuNpu
from tinykiln.device.emulators.qemu_timing import QemuTimer
from tinykiln.device.emulators.timer import models_cycles
from tinykiln.device.flash import flash
from tinykiln.device.flash.drives import find_drive, wait_until
from tinykiln.device.links import find_port, open_link
from tinykiln.device.programs import run_program
from tinykiln.device.protocol.agent import Agent, Identity
from tinykiln.device.protocol.notes import EmulatorNotes
from tinykiln.device.transport import NoAgentError
from tinykiln.device.transport.lock import holding
from tinykiln.device.transport.ports import MissingPortError, Port
from tinykiln.device.unit import BoardUnit, UserFirmware
from tinykiln.errors import BoardError
from tinykiln.firmware import Image

T = TypeVar("T")
OnStep = Callable[[str], None]
POWER_CYCLE_SECONDS, RETURN_SECONDS, POLL_SECONDS = 60.0, 15.0, 0.25
BOOT_LOADER_SECONDS = 60.0


def _silent(_step: str) -> None:
    pass


def check_available(unit: BoardUnit | UserFirmware | Board) -> None:
    """Fail now, before any slow work, if this machine cannot start the board or has no port for it."""
    if isinstance(unit, UserFirmware):
        return
    unit = _as_unit(unit)
    if not unit.starts_emulator:
        if not unit.power_cycle:
            find_port(unit)
    elif isinstance(unit.board.emulator, Qemu):
        qemu.find_qemu()
    elif not unit.board.is_host:
        unicorn.check_board(unit.board)


def timing(board: Board) -> Literal["modelled", "measured"] | None:
    """Where a board's cycles come from, if it counts any."""
    if board.emulator is None:
        return "measured"
    if board.is_host:
        return None
    return "modelled" if not board.driver.for_silicon and models_cycles(board) else None


@contextmanager
def start_board(board: Board, image: Image) -> Iterator[tuple[str, EmulatorNotes]]:
    """Run the image in the board's emulator, and give its port as a pyserial URL."""
    if isinstance(board.emulator, Qemu):
        notes = EmulatorNotes(lacks_npu=f"QEMU's {board.emulator.machine}")
        timer = QemuTimer(board, image) if timing(board) else None
        if npu := QemuNpu(board) if board.npu and image.npu and not board.emulator.stand_in else None:
            notes = replace(notes, npu_fault=npu.fault)
        with qemu.running(board.emulator.machine, image, timer, npu) as url:
            yield url, replace(notes, last_run=timer.last_run) if timer else notes
    else:
        machine = unicorn.Machine(board, image)
        with unicorn.running(machine) as url:
            yield url, EmulatorNotes(npu_fault=machine.npu_fault)


@contextmanager
def reserve(
    unit: BoardUnit | UserFirmware | Board, on_step: OnStep = _silent, wait: bool = True
) -> Iterator[None]:
    """Keep other processes off a unit over several sessions. `connect` and `attach` hold it for one."""
    unit = BoardUnit(unit) if isinstance(unit, Board) else unit
    with ExitStack() as stack:
        if not unit.starts_emulator:
            stack.enter_context(holding(_locate(unit, on_step), unit.probe, on_step, wait))
        yield


@contextmanager
def connect(
    unit: BoardUnit | UserFirmware | Board, image: Image, on_step: OnStep = _silent
) -> Iterator[Agent]:
    """A session with the unit running `image`. A real board is flashed unless it runs that already."""
    unit = BoardUnit(unit) if isinstance(unit, Board) else unit
    if isinstance(unit, UserFirmware):
        with _open_user_firmware(unit, image, on_step) as agent:
            yield agent
    elif unit.board.is_host:
        with host.running(unit.board.name, image) as agent:
            yield agent
    elif unit.starts_emulator:
        with start_board(unit.board, image) as (url, notes), _session(unit, Port(url), image, notes) as agent:
            yield agent
    else:
        with _open_unit(unit, _attached if unit.board.emulator else _flashed, image, on_step) as agent:
            if unit.board.emulator and agent.identify().digest != image.digest:
                raise BoardError(
                    f"The firmware at {unit.port} holds another library, and an emulator cannot be flashed.",
                    "Start it with the firmware from `tinykiln compile --firmware`, or leave out --port.",
                )
            yield agent


def attach(
    unit: BoardUnit | UserFirmware | Board, image: Image, on_step: OnStep = _silent
) -> AbstractContextManager[Agent]:
    """A session with whatever the unit runs, which has answered once. An emulator starts with `image`."""
    if isinstance(unit, UserFirmware):
        return _open_user_firmware(unit, image, on_step)
    unit = _as_unit(unit)
    return connect(unit, image) if unit.starts_emulator else _open_unit(unit, _attached, image, on_step)


def await_flasher(unit: BoardUnit, on_step: OnStep) -> bool:
    """Whether a real board can take another image now.

    A boot loader's drive leaves with each image, so the user is asked to bring it back.
    """
    flasher = unit.board.flasher
    if not isinstance(flasher, DriveFlasher):
        return not isinstance(flasher, ManualFlasher)

    def is_mounted() -> bool:
        with suppress(BoardError):
            return bool(find_drive(unit, find_port(unit), flasher.labels))
        return False

    if not is_mounted():
        on_step(
            f"Waiting up to {BOOT_LOADER_SECONDS:.0f} s for the drive {flasher.labels[0]}: "
            "start the boot loader again (on a Pico, hold BOOTSEL while plugging it in)"
        )
    return wait_until(is_mounted, BOOT_LOADER_SECONDS)


def identify_firmware(firmware: UserFirmware) -> Identity:
    with _open_user_firmware(firmware, None, _silent) as agent:
        return agent.identify()


@contextmanager
def _open_user_firmware(firmware: UserFirmware, image: Image | None, on_step: OnStep) -> Iterator[Agent]:
    port = _locate(firmware, on_step)
    with holding(port, firmware.probe, on_step), open_link(firmware, port) as link:
        yield Agent(link, image, in_application=True)


def _as_unit(unit: BoardUnit | Board) -> BoardUnit:
    return unit if isinstance(unit, BoardUnit) else BoardUnit(unit)


@contextmanager
def _open_unit(
    unit: BoardUnit,
    start: Callable[[BoardUnit, Port, Image, OnStep], AbstractContextManager[Agent]],
    image: Image,
    on_step: OnStep,
) -> Iterator[Agent]:
    with ExitStack() as stack:
        port = _locate(unit, on_step)
        stack.enter_context(holding(port, unit.probe, on_step))
        try:
            agent = stack.enter_context(start(unit, port, image, on_step))
        except BoardError:
            if not unit.power_cycle:
                raise
            _cycle_power(unit, on_step)

            def restart() -> Agent:
                port = find_port(unit)  # which may have come back under another name
                return stack.enter_context(start(unit, port, image, on_step))

            agent = _once_back(restart)
        yield agent


@contextmanager
def _session(
    unit: BoardUnit, port: Port, image: Image, notes: EmulatorNotes | None = None, search: bool = False
) -> Iterator[Agent]:
    with open_link(unit, port, image, search) as link:
        yield Agent(link, image, notes=notes)


@contextmanager
def _attached(unit: BoardUnit, port: Port, image: Image, _on_step: OnStep) -> Iterator[Agent]:
    with _session(unit, port, image, search=True) as agent:
        agent.identify()
        yield agent


@contextmanager
def _flashed(unit: BoardUnit, port: Port, image: Image, on_step: OnStep) -> Iterator[Agent]:
    with ExitStack() as stack:
        held = None
        with suppress(NoAgentError):
            held = stack.enter_context(_session(unit, port, image))
        if held and _is_of(held.probe(), image):
            yield held
            return
    on_step(f"Flashing {unit.board.name}")
    flash(unit, port, image)
    with ExitStack() as stack:
        agent = _once_back(lambda: stack.enter_context(_session(unit, port, image)))
        if not _is_of(agent.identify(), image):
            raise BoardError(
                f"After flashing, the board at {port.name} does not hold the image that was built.",
                "Check that --port and --probe name the same board, and that its flasher restarts it.",
            )
        yield agent


def _is_of(identity: Identity | None, image: Image) -> bool:
    return identity is not None and (identity.checksum, identity.digest) == (image.checksum, image.digest)


def _locate(unit: BoardUnit | UserFirmware, on_step: OnStep) -> Port:
    if isinstance(unit, UserFirmware):
        return find_port(unit)
    try:
        return find_port(unit)
    except MissingPortError:
        if not unit.power_cycle:
            raise
    # Whoever holds the unit may be cycling its power right now, and a probe is one of its lock's names.
    with holding(Port(unit.board.name), unit.probe, on_step):
        with suppress(MissingPortError):
            return find_port(unit)
        _cycle_power(unit, on_step)
        return _once_back(lambda: find_port(unit))


def _cycle_power(unit: BoardUnit, on_step: OnStep) -> None:
    on_step(f"Cycling the power of {unit.board.name}")
    run_program(
        unit.power_cycle,
        "power-cycle",
        POWER_CYCLE_SECONDS,
        "Check its power_cycle command in the rack file.",
    )


def _once_back(reach: Callable[[], T]) -> T:
    """USB takes a few seconds to show a port again."""
    deadline = time.monotonic() + RETURN_SECONDS
    while time.monotonic() < deadline:
        with suppress(MissingPortError):
            return reach()
        time.sleep(POLL_SECONDS)
    return reach()
