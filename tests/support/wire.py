"""A serial port or a probe to the real agent, built for the host, with a simulated clock and faults."""

import ctypes
import subprocess
from collections import deque

from serial import SerialException

from support import needs
from tinykiln.device.protocol.link import Link
from tinykiln.device.transport.rtt import AccessError, RttTransport
from tinykiln.device.transport.serial import SerialTransport

SIZE, CYCLES = 1500, 1234
SLOW, FAST = 115_200, 1_000_000
TIMEOUT = 0.1
LONGEST_SECONDS = 600
BANNER = b"\0*** Bootloader 2.1 ***\r\n"


def build_for_host(source, target, *flags):
    path, agent = needs.CHECKOUT / "tests/device/c" / source, needs.CHECKOUT / "firmware/c"
    strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-O1"]
    includes = [f"-I{agent}", f"-I{needs.CHECKOUT / 'boards/include'}"]
    subprocess.run([needs.program("cc"), *strict, *flags, *includes, path, "-o", target], check=True)
    return target


def load_board(folder, *flags):
    return ctypes.CDLL(
        str(build_for_host("simulated_board.c", folder / "board.so", "-shared", "-fPIC", *flags))
    )


class Wire:
    """`disturb(direction, data)` gives what arrives instead. It may also call `boot`, `delay` or `unplug`."""

    name = "simulated"

    def __init__(self, board, slow=SLOW, fast=FAST, run_seconds=0.01):
        self.board, self._rates, self._run_seconds = board, (slow, fast), run_seconds
        self.baudrate, self.now, self.plugged = SLOW, 0.0, True
        self.disturb = lambda direction, data: data
        self._arriving, self._busy_until, self._late = deque(), 0.0, 0.0
        self._sent = ctypes.create_string_buffer(1 << 16)
        self.boot()

    def link(self):
        return Link(SerialTransport(self), clock=lambda: self.now)

    def boot(self, banner=b"", digest=0):
        self.board.boot(*self._rates, digest)
        self._busy_until = 0.0
        self.say(banner)

    def delay(self, seconds):
        self._late = seconds

    def unplug(self):
        self.plugged = False

    def say(self, data):
        start = max(self.now, self._busy_until, self._arriving[-1][0] if self._arriving else 0)
        cut, late, self._late = len(data) // 2, self._late, 0.0
        end = start + 10 * len(data) / self.baudrate
        self._arriving += [piece for piece in ((start, data[:cut]), (end + late, data[cut:])) if piece[1]]

    def variable(self, name):
        return ctypes.c_uint32.in_dll(self.board, name).value

    def write(self, data):
        self._check()
        self.now += 10 * len(data) / self.baudrate
        if self.now < self._busy_until:  # a running model hears nothing
            return
        data, runs = self.disturb("request", data), self.variable("runs")
        size = self.board.feed(data, len(data), self.baudrate, self._sent)
        if self.variable("runs") != runs:
            self._busy_until = self.now + self._run_seconds
        self.say(self.disturb("reply", self._sent[:size]))

    def read_until(self, end):
        self._check()
        data, deadline = b"", self.now + TIMEOUT
        while self._arriving and self._arriving[0][0] <= deadline:
            time, piece = self._arriving.popleft()
            head, found, rest = piece.partition(end)
            data, self.now = data + head + found, max(self.now, time)
            if found:
                self._arriving.extendleft([(time, rest)] if rest else [])
                return data
        self.now = deadline
        return data

    def _check(self):
        assert self.now < LONGEST_SECONDS, "the host hangs"
        if not self.plugged:
            raise SerialException("device disconnected")


class DebugPort:
    """The same for a board built with RTT. Each piece that crosses a ring can be disturbed, positions too."""

    BLOCK_SIZE = 600

    def __init__(self, board, run_seconds=0.01, **_rates):
        self.board, self._run_seconds, self.now, self.plugged = board, run_seconds, 0.0, True
        self.disturb = lambda direction, data: data
        self._block = (ctypes.c_uint8 * self.BLOCK_SIZE).in_dll(board, "rings")
        self.address = ctypes.addressof(self._block) % (1 << 32)
        self.boot()
        self._busy_until = self._in_reset_until = 0.0

    def link(self):
        return Link(RttTransport(self, self.address, clock=self), clock=self.monotonic)

    def monotonic(self):
        assert self.now < LONGEST_SECONDS, "the host hangs"
        return self.now

    def sleep(self, seconds):
        self.now += max(seconds, 0.05)

    def boot(self, _banner=b"", digest=0):
        self.board.boot(SLOW, 0, digest)
        self._busy_until = self._in_reset_until = self.now + 0.1

    def delay(self, seconds):
        self._busy_until = self.now + seconds

    def unplug(self):
        self.plugged = False

    def read(self, address, size):
        at = self._access(address, size)
        data = bytes(self._block[at : at + size])
        return self.disturb("reply", data)[:size].ljust(size, b"\0") if at else data

    def write(self, address, data):
        at = self._access(address, len(data))
        arriving = self.disturb("request", data)[: len(data)]
        self._block[at : at + len(arriving)] = arriving

    def _access(self, address, size):
        assert 0 <= address - self.address <= self.BLOCK_SIZE - size, "the host strays from the block"
        self.now += 0.001
        if not self.plugged:
            raise OSError("device disconnected")
        if self.now < self._in_reset_until:
            raise AccessError("no acknowledgement")
        if self.now >= self._busy_until:
            runs = ctypes.c_uint32.in_dll(self.board, "runs")
            before = runs.value
            self.board.feed(None, 0, 0, None)
            self._busy_until = self.now + self._run_seconds * (runs.value != before)
        return address - self.address
