"""Rings in the chip's RAM as a transport. firmware/c/rtt.c has their layout.

The host keeps no position of its own, so a chip that restarts only loses bytes, as it would on a wire.
"""

import struct
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

HEAD = struct.Struct("<24x12xII4x12xII4x8sII")
MARKER, MARKER_AT, RING_SIZE = b"tinykiln", 72, 256
UP_READ, DOWN_WRITTEN, UP_BYTES, DOWN_BYTES = 40, 60, HEAD.size, HEAD.size + RING_SIZE
BYTES_PER_SECOND = 5000
"""What a slow probe and a core at 2 MHz still manage."""
READ_SECONDS, FULL_SECONDS, ALIVE_SECONDS, POLL_SECONDS = 0.1, 1.0, 1.0, 0.001
FAULT_SECONDS, LOOKS = 5.0, 10
SEARCH_STEP = 4096


class AccessError(OSError):
    """One access failed, as it does during a reset. The next may not."""


class Memory(Protocol):
    """Of a running chip. A probe that is gone raises OSError."""

    def read(self, address: int, size: int) -> bytes: ...
    def write(self, address: int, data: bytes) -> None: ...


class Clock(Protocol):
    def monotonic(self) -> float: ...
    def sleep(self, seconds: float, /) -> None: ...


@dataclass(frozen=True)
class _Head:
    up_written: int
    up_read: int
    down_written: int
    down_read: int
    polls: int


def _read_head(memory: Memory, address: int) -> _Head | None:
    """None unless an agent has set up a block there."""
    *positions, marker, own_address, polls = HEAD.unpack(memory.read(address, HEAD.size))
    is_ours = (marker, own_address) == (MARKER, address)
    return _Head(*(at % RING_SIZE for at in positions), polls) if is_ours else None  # type: ignore[call-arg]


def is_served(memory: Memory, address: int) -> bool:
    """Whether firmware is looking at rings there now. Nothing else in a chip's RAM is ever written to."""
    seen = set()
    for look in range(LOOKS):
        time.sleep(ALIVE_SECONDS / (1 << LOOKS - look))
        with suppress(AccessError):
            if head := _read_head(memory, address):
                seen.add(head.polls)
        if len(seen) > 1:
            return True
    return False


def search(memory: Memory, spans: Iterable[range]) -> Iterator[int]:
    """The address of each block. A bank that cannot be read is passed over."""
    for span in spans:
        with suppress(AccessError):
            tail = b""
            for start in span[::SEARCH_STEP]:
                data = tail + memory.read(start, min(SEARCH_STEP, span.stop - start))
                at = -1
                while (at := data.find(MARKER, at + 1)) >= 0:
                    address = start - len(tail) + at - MARKER_AT
                    if data[at + len(MARKER) :][:4] == struct.pack("<I", address % (1 << 32)):
                        yield address
                tail = data[-(len(MARKER) + 3) :]


class RttTransport:
    baud = None
    can_set_baud = False

    def __init__(self, memory: Memory, address: int, clock: Clock = time) -> None:
        self._memory, self._address, self._clock = memory, address, clock
        self._unread = b""
        self._failing_since: float | None = None

    def set_baud(self, baud: int) -> bool:
        return False

    def transfer_seconds(self, size: int) -> float:
        return size / BYTES_PER_SECOND

    def read(self, until: bytes) -> bytes:
        deadline = self._clock.monotonic() + READ_SECONDS
        while not self._unread and self._clock.monotonic() < deadline:
            self._exchange(b"")
        data, end, self._unread = self._unread.partition(until)
        return data + end

    def write(self, data: bytes) -> None:
        """What a busy or stopped chip does not take is lost."""
        deadline = self._clock.monotonic() + FULL_SECONDS
        while data and self._clock.monotonic() < deadline:
            if taken := self._exchange(data):
                data, deadline = data[taken:], self._clock.monotonic() + FULL_SECONDS

    def _exchange(self, data: bytes) -> int:
        """Both ways at once, since an agent that waits to send reads nothing. Gives the bytes sent."""
        taken, before = 0, len(self._unread)
        try:
            if head := _read_head(self._memory, self._address):
                self._receive(head)
                taken = self._send(head, data)
            self._failing_since = None
        except AccessError:
            now = self._clock.monotonic()
            self._failing_since = now if self._failing_since is None else self._failing_since
            if now - self._failing_since > FAULT_SECONDS:
                raise
        if not taken and len(self._unread) == before:
            self._clock.sleep(POLL_SECONDS)
        return taken

    def _receive(self, head: _Head) -> None:
        if head.up_read != head.up_written:
            end = head.up_written if head.up_written > head.up_read else RING_SIZE
            data = self._memory.read(self._address + UP_BYTES + head.up_read, end - head.up_read)
            self._move(UP_READ, end)
            self._unread += data

    def _send(self, head: _Head, data: bytes) -> int:
        room = (head.down_read - head.down_written - 1) % RING_SIZE
        if piece := data[: min(room, RING_SIZE - head.down_written)]:
            self._memory.write(self._address + DOWN_BYTES + head.down_written, piece)
            self._move(DOWN_WRITTEN, head.down_written + len(piece))
        return len(piece)

    def _move(self, position: int, to: int) -> None:
        self._memory.write(self._address + position, struct.pack("<I", to % RING_SIZE))
