"""Models the cycles of a board on QEMU, from the events that c/qemu_plugin.c writes to a pipe.

A plugin cannot write to the guest, so the firmware reports no cycles and the host supplies them.
"""

import os
import selectors
import subprocess
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

import numpy as np

from tinykiln.boards import Board
from tinykiln.device.emulators.timer import SOURCES, Timer
from tinykiln.device.protocol.notes import ModelledRun
from tinykiln.firmware import Image
from tinykiln.firmware.host import host_library
from tinykiln.firmware.image import LAYER_COUNTER

EVENT = np.dtype([("kind", "u2"), ("size", "u2"), ("address", "u4"), ("pc", "u4")])
START, CLOCK, TURN, STOP = range(2, 6)
MARKS = ("kiln_start_counting", "kiln_read_clock", "kiln_stop_counting")
"""Functions of boards/drivers/qemu-mps.c."""
API_VERSIONS = () if sys.platform == "win32" else (1, 2)
"""QEMU 9 refuses the first, and earlier releases the second. What we call is the same in both.
On Windows a plugin needs an import library from QEMU's own build."""
PROBE_SECONDS, POLL_SECONDS = 60, 0.05


@cache
def plugin_version(qemu: str) -> int | None:
    """None if this QEMU takes no plugin of ours."""
    command = [qemu, "-machine", "none", "-nodefaults", "-display", "none", "-plugin"]
    for version in API_VERSIONS:
        with _plugin(version) as plugin, suppress(OSError, subprocess.SubprocessError):
            subprocess.run(
                [*command, plugin],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=PROBE_SECONDS,
                check=True,
            )
            return version
    return None


@contextmanager
def _plugin(version: int) -> Iterator[str]:
    with host_library(SOURCES / "qemu_plugin.c", f"-DAPI_VERSION={version}") as path:
        yield "file=" + str(path).replace(",", ",,")


class QemuTimer:
    def __init__(self, board: Board, image: Image) -> None:
        self._board, self._image = board, image
        self._timer = Timer(board, image.code_at)
        offsets = image.layer_counters
        self._counters = range(0)
        if offsets:
            self._counters = range(
                image.objects["arena"] + offsets.start, image.objects["arena"] + offsets.stop
            )
        self._lock = threading.Lock()
        self._pipe: int | None = None
        self._unread = b""
        self._clocks: list[int] = []
        self._by_counter: Counter[int] = Counter()
        self._last_run: ModelledRun | None = None

    def last_run(self) -> ModelledRun | None:
        """The plugin has written all of a run's events before the firmware answers."""
        self._drain()
        return self._last_run

    @contextmanager
    def listening(self, qemu: str) -> Iterator[tuple[list[str], int | None]]:
        """Gives the options and the standard output for QEMU."""
        functions = {each.name: each.addresses for each in self._image.functions}
        if not (functions.keys() >= set(MARKS) and (version := plugin_version(qemu))):
            yield [], None
            return
        with _plugin(version) as plugin:
            reading, writing = os.pipe()
            os.set_blocking(reading, False)
            self._pipe, stopping = reading, threading.Event()
            reader = threading.Thread(target=self._listen, args=(reading, stopping), daemon=True)
            reader.start()
            try:
                yield ["-plugin", f"{plugin},at={self._addresses(functions)}"], writing
            finally:
                stopping.set()
                reader.join()
                self._pipe = None
                os.close(reading)
                os.close(writing)

    def _addresses(self, functions: dict[str, range]) -> str:
        flash = self._board.flash
        watched = range(flash.origin, flash.end) if self._timer.watches_flash else range(0)
        tracer = next((functions[name] for name in functions if name.endswith("_trace")), range(0))
        numbers = [functions[name].start for name in MARKS]
        numbers += (
            number for each in (watched, tracer, self._counters) for number in (each.start, len(each))
        )
        return ":".join(f"{number:x}" for number in numbers)

    def _listen(self, pipe: int, stopping: threading.Event) -> None:
        with selectors.DefaultSelector() as selector:
            selector.register(pipe, selectors.EVENT_READ)
            while not stopping.is_set():
                if selector.select(POLL_SECONDS):
                    self._drain()

    def _drain(self) -> None:
        with self._lock, suppress(BlockingIOError):
            while self._pipe is not None:
                data = self._unread + os.read(self._pipe, 1 << 16)
                events = np.frombuffer(data, EVENT, len(data) // EVENT.itemsize)
                self._unread = data[events.nbytes :]
                while len(events := events[self._timer.replay(events) :]):
                    self._mark(int(events[0]["kind"]), int(events[0]["address"]))
                    events = events[1:]

    def _mark(self, kind: int, address: int) -> None:
        clocks = self._clocks
        if kind == START:
            self._timer.start()
            self._clocks, self._by_counter, self._last_run = [], Counter(), None
        elif kind == CLOCK:
            clocks.append(self._timer.cycles)
            del clocks[1:-2]
        elif kind == TURN:
            self._by_counter[(address - self._counters.start) // LAYER_COUNTER.size] += (
                clocks[-1] - clocks[-2]
            )
        elif kind == STOP:
            self._last_run = ModelledRun(clocks[-1] - clocks[0], self._by_counter)
