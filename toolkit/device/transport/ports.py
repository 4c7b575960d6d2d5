"""Finding and opening a unit's serial port."""

import errno
import os
import re
import sys
from dataclasses import dataclass
from urllib.parse import urlsplit

import serial

from tinykiln.boards import Board
from tinykiln.device.unit import BoardUnit
from tinykiln.errors import BoardError, InputError

SEGGER = 0x1366


@dataclass(frozen=True)
class Port:
    name: str
    usb_id: tuple[int, int] | None = None
    serial_number: str | None = None
    product: str | None = None
    interface: int = 0
    """Its number within the USB device, where the system tells."""

    def __str__(self) -> str:
        usb_id = self.usb_id and "USB {:04x}:{:04x}".format(*self.usb_id)
        serial_number = self.serial_number and f"serial number {self.serial_number}"
        details = ", ".join(filter(None, (self.product, usb_id, serial_number)))
        return f"{self.name} ({details})" if details else self.name

    @property
    def is_url(self) -> bool:
        return "://" in self.name

    def fits(self, board: Board) -> bool:
        return any(self.usb_id == (usb.vendor, usb.product) for usb in board.usb)


class MissingPortError(BoardError):
    """The port is not there, as is usual for a moment after a board gets power."""


def usb_ports() -> list[Port]:
    from serial.tools.list_ports import comports

    return [
        Port(port.device, (port.vid, port.pid), port.serial_number, port.product, _interface(port.location))
        for port in sorted(comports())
        if port.vid is not None and port.pid is not None
    ]


def _interface(location: str | None) -> int:
    """A location such as 1-4:1.2 ends with it."""
    found = re.search(r":\w+\.(\d+)$", location or "")
    return int(found[1]) if found else 0


def _without_further_ports(ports: list[Port], board: Board) -> list[Port]:
    """A J-Link may show several serial ports, of which one is the chip's UART."""
    first: dict[str, Port] = {}
    for port in sorted(ports, key=lambda port: port.interface, reverse=board.j_link_port == "last"):
        is_j_link = port.usb_id and port.usb_id[0] == SEGGER
        first.setdefault((is_j_link and port.serial_number) or port.name, port)
    return [port for port in ports if port in first.values()]


def canonical(name: str) -> str:
    """One spelling for a port that has several, such as a link in /dev/serial/by-id."""
    if "://" in name:
        return name.partition("?")[0].lower()
    return name.removeprefix("\\\\.\\").upper() if sys.platform == "win32" else os.path.realpath(name)


def plain_serial(serial_number: str) -> str:
    """A J-Link's port pads with zeros the number that its probe gives bare."""
    return serial_number.lower().lstrip("0")


def named_port(name: str) -> Port:
    if "://" in name:
        return Port(name)
    return next((port for port in usb_ports() if canonical(port.name) == canonical(name)), Port(name))


def find_port(unit: BoardUnit) -> Port:
    if unit.port is not None:
        return named_port(unit.port)
    ports, board = usb_ports(), unit.board
    fitting = [port for port in ports if port.fits(board)]
    if not board.usb and not unit.probe:
        message = f"{board.name} has no USB id by which to find its serial port. {_present(ports)}"
        raise BoardError(message, "Name the port that its UART is wired to with --port.")
    if unit.probe:
        wanted = plain_serial(unit.probe.rpartition(":")[2])
        of_probe = [port for port in ports if wanted and wanted in plain_serial(port.serial_number or "")]
        # A drive's folder says nothing about the port, but another board's port must not stand in.
        fitting = fitting if os.path.isdir(unit.probe) else of_probe  # noqa: PTH112 (Path.is_dir can raise)
    if not fitting:
        of_what = f"the probe {unit.probe}" if unit.probe else board.name
        raise MissingPortError(
            f"No serial port of {of_what} was found. {_present(ports)}",
            "Plug the board in by its debug USB socket, with a cable that carries data, or give --port.",
        )
    fitting = _without_further_ports(fitting, board)
    if len(fitting) > 1:
        raise BoardError(
            "\n  ".join([f"{len(fitting)} serial ports fit {board.name}:", *map(str, fitting)]),
            "Choose one with --port NAME, or with --probe SERIAL_NUMBER where those differ.",
        )
    return fitting[0]


def open_port(name: str, baud: int) -> serial.SerialBase:
    try:
        if name.lower().startswith(("socket://", "rfc2217://")) and urlsplit(name).port is None:
            raise ValueError("it has no port number")
        return serial.serial_for_url(name, baud, timeout=0.1, write_timeout=10, exclusive=True)
    except (ValueError, NotImplementedError) as error:
        raise InputError(
            f"The port {name} cannot be used: {error}.",
            "Give a name such as /dev/ttyACM0 or COM3, or a pyserial URL such as socket://HOST:PORT.",
        ) from None
    except OSError as error:
        raise _open_error(name, error) from None


def permission_remedy(name: str) -> str:
    if sys.platform == "win32":
        return "Ask an administrator for access to it."
    import grp

    try:
        group = grp.getgrgid(os.stat(name).st_gid).gr_name  # noqa: PTH116
    except (OSError, KeyError):
        group = "root"
    if group == "root":
        return "Give your user access to it, with a udev rule on Linux."
    return f"Join the group {group} (`sudo usermod -aG {group} $USER`), then log in again."


def _open_error(name: str, error: OSError) -> BoardError:
    if "://" in name:
        remedy = "Check the address, and that the serial server there is running and has no other client."
        return MissingPortError(f"Cannot reach {name}: {error.__context__ or error}.", remedy)
    # On Windows, pyserial gives only the text of the cause, and a port in use denies access.
    if error.errno in (errno.ENOENT, errno.ENODEV, errno.ENXIO) or "FileNotFoundError" in str(error):
        message = f"The port {name} does not exist. {_present(usb_ports())}"
        return MissingPortError(message, "Check the name and the cable. `tinykiln doctor` lists the ports.")
    if error.errno in (errno.EBUSY, errno.EAGAIN) or "PermissionError" in str(error):
        remedy = "Close the serial monitor, terminal or IDE that has it open."
        return BoardError(f"The port {name} is in use by another program.", remedy)
    if error.errno in (errno.EACCES, errno.EPERM):
        return BoardError(f"You have no permission to open the port {name}.", permission_remedy(name))
    return BoardError(
        f"{name} does not work as a serial port: {error}.", "`tinykiln doctor` lists the ports."
    )


def _present(ports: list[Port]) -> str:
    return "\n  ".join(["The USB ports are:", *map(str, ports)]) if ports else "There is no USB serial port."
