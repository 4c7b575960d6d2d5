"""A serial port, or a pyserial URL, as a transport."""

from collections.abc import Iterator
from contextlib import contextmanager

from serial import SerialBase

from tinykiln.device.transport.ports import open_port

BITS_PER_BYTE = 10
"""With the start and stop bits."""
_MOST_BYTES = 1 << 14


class SerialTransport:
    """The port's own timeout must be short, since it is how long `read` waits."""

    def __init__(self, port: SerialBase) -> None:
        self._port = port

    @property
    def baud(self) -> int:
        return self._port.baudrate

    @property
    def can_set_baud(self) -> bool:
        """A raw socket cannot tell the UART behind it to change its rate."""
        return not _is_socket(self._port)

    def set_baud(self, baud: int) -> bool:
        before = self.baud
        if baud == before:
            return True
        for rate in (baud, before):
            try:
                self._port.baudrate = rate
            except Exception:  # a refusal is an OSError, a ValueError or termios's own error
                continue
            return rate == baud
        return False

    def transfer_seconds(self, size: int) -> float:
        return BITS_PER_BYTE * size / self.baud

    def read(self, until: bytes) -> bytes:
        return self._port.read_until(until)

    def write(self, data: bytes) -> None:
        self._port.write(data)


class SocketTransport(SerialTransport):
    """Takes all that has arrived at once. pyserial's `read_until` makes two system calls for each byte."""

    _unread = b""

    def read(self, until: bytes) -> bytes:
        if not self._unread and (first := self._port.read(1)):
            timeout, self._port.timeout = self._port.timeout, 0
            try:
                self._unread = first + self._port.read(_MOST_BYTES)
            finally:
                self._port.timeout = timeout
        data, end, self._unread = self._unread.partition(until)
        return data + end


def _is_socket(port: SerialBase) -> bool:
    return str(port.name).lower().startswith("socket://")


@contextmanager
def open_serial(name: str, baud: int, *, may_reconnect: bool = True) -> Iterator[SerialTransport]:
    with open_port(name, baud) as port:
        yield SocketTransport(port) if _is_socket(port) else SerialTransport(port)
        if _is_socket(port) and not may_reconnect:
            # pyserial's own close would sleep for 0.3 s, to let the server recover.
            port.is_open = False
            port._socket.close()  # type: ignore[attr-defined]
