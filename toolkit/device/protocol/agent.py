"""What the host can ask of the agent on a board."""

import re
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from tinykiln.device.protocol.fault import REMEDY, fault_error
from tinykiln.device.protocol.frames import Command
from tinykiln.device.protocol.link import ATTEMPTS, DisturbedError, FaultReport, Link, NoReplyError
from tinykiln.device.protocol.notes import EmulatorNotes
from tinykiln.device.protocol.npu_status import npu_error
from tinykiln.device.protocol.silence import explain_silence
from tinykiln.errors import BoardError
from tinykiln.firmware import Image
from tinykiln.firmware.image import LAYER_COUNTER

REPLY_SECONDS = 5.0
HANDSHAKE_SECONDS = 1.0
CHECKSUM_SECONDS_PER_BYTE = 4e-6
"""A Cortex-M0 at 16 MHz needs about half of this."""
SESSIONS = 4
CALL_WORDS = 8
GUARD_BROKEN = 0x4755_4152
APPLICATION_REMEDY = "Check the task's stack, the arena's size and alignment, the FPU, and any watchdog."
IDENTITY = struct.Struct("<32sII")
FIRMWARE_INFO = re.compile(rb"(.{4})([A-Za-z]\w*) ([\w-]+)( traced)?", re.DOTALL)

T = TypeVar("T")


@dataclass(frozen=True)
class FirmwareInfo:
    """What the agent in the user's own firmware says in place of a board's name."""

    clock_hz: int | None
    name: str
    cpu: str
    traced: bool


@dataclass(frozen=True)
class Identity:
    board: str
    digest: bytes
    checksum: int
    """The CRC-32 of what is in flash now."""
    size: int
    """The bytes that the checksum covers."""
    firmware_info: FirmwareInfo | None = None


@dataclass(frozen=True)
class Counters:
    """The cost of the last counted run, with None where the board cannot count, and the deepest stack."""

    instructions: int | None
    cycles: int | None
    stack: int


@dataclass(frozen=True)
class LayerCost:
    """Either is 0 where the board cannot count it."""

    instructions: int
    cycles: int


class Agent:
    """A session with a board. It starts with `identify`.

    `image` is what the board should be running, if that is known. It puts names to a fault's addresses.
    `in_application` words the advice for firmware that we did not build.
    """

    def __init__(
        self,
        link: Link,
        image: Image | None = None,
        in_application: bool = False,
        notes: EmulatorNotes | None = None,
    ) -> None:
        self._notes = notes or EmulatorNotes()
        self._in_application = in_application
        self._link = link
        self._image = image
        self._identity: Identity | None = None

    def identify(self) -> Identity:
        try:
            return self._identify(ATTEMPTS)
        except NoReplyError as error:
            raise explain_silence(self._link, error.heard, self._in_application) from None

    def probe(self) -> Identity | None:
        """A brief `identify`, for a board that may hold anything."""
        try:
            return self._identify(attempts=3)
        except BoardError:
            return None

    def retry_after_reset(self, work: Callable[[], T]) -> T:
        """Do `work` within one unbroken session, starting it again after a restart or a burst of noise.

        It must depend on nothing that the board held before. A restarted agent refuses every request
        but IDENTIFY, so results from before and after a restart cannot mix.
        """
        sessions = 1
        while True:
            try:
                self._link.speed_up()
                return work()
            except DisturbedError:
                if (sessions := sessions + 1) > SESSIONS:
                    raise
            except FaultReport as report:
                raise fault_error(report.payload, self._image) from None
            before = self._identity
            if self.identify() != before and before:
                raise BoardError(
                    "The board's firmware changed in the middle of the session.",
                    "Check that no other program flashes it.",
                )

    def reset(self, fill: int = 0) -> None:
        """Reset the model's state, and set every byte of the arena to `fill`."""
        self._request(Command.RESET, fill)

    def write(self, offset: int, data: bytes) -> None:
        done = 0
        while chunk := data[done : done + self._link.chunk]:
            self._request(Command.WRITE, offset + done, len(chunk), chunk)
            done += len(chunk)

    def read(self, offset: int, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            data += self._request(Command.READ, offset + len(data), min(self._link.chunk, size - len(data)))
        return bytes(data)

    def run(self, *, seconds: float, counted: bool = False) -> None:
        """Run the model once. Counting slows a virtual board down.

        Raises NpuFaultError if the NPU cannot run the library's command stream or weights.
        """
        try:
            reply = self._request(Command.RUN, counted, seconds=seconds)
        except NoReplyError:
            message = (
                f"The model did not finish a run within {seconds:.0f} s, or the board stopped answering."
            )
            advice = APPLICATION_REMEDY if self._in_application else REMEDY
            raise BoardError(message, f"Check its cable and its power. {advice}") from None
        if result := int.from_bytes(reply[:4], "little", signed=True):
            if result == GUARD_BROKEN and not self._in_application:
                raise BoardError("The model wrote past the end of one of its arenas.", REMEDY)
            if error := npu_error(result, reply[4:], self._image.npu if self._image else None, self._notes):
                raise error
            raise BoardError(f"The model's run function returned the error {result}.", REMEDY)

    def call(self, address: int, arguments: Sequence[int], *, seconds: float) -> None:
        """Call one of the library's kernels."""
        if len(arguments) > CALL_WORDS:
            raise BoardError(f"The agent cannot pass a kernel more than {CALL_WORDS} arguments.", REMEDY)
        words = struct.pack(f"<{CALL_WORDS}I", *arguments, *[0] * (CALL_WORDS - len(arguments)))
        self._request(Command.CALL, address, len(words), words, seconds)

    def counters(self) -> Counters:
        instructions, cycles, stack = struct.unpack("<QQI", self._request(Command.COUNTERS))
        if modelled := self._notes.last_run():
            cycles = modelled.cycles
        return Counters(instructions or None, cycles or None, stack)

    def layer_costs(self) -> list[LayerCost]:
        """After a counted run of a profiling image. The overhead of measuring is taken off."""
        layer_counters = self._image.layer_counters if self._image else None
        assert layer_counters, "the image has no tracing"
        rows = list(LAYER_COUNTER.iter_unpack(self.read(layer_counters.start, len(layer_counters))))
        if modelled := self._notes.last_run():
            rows = [(row[0], modelled.by_counter[index], row[2]) for index, row in enumerate(rows)]
        _outside, *layers, empty = rows
        *overheads, empty_turns = empty
        return [
            LayerCost(
                *(
                    max(0, round(count - overhead * turns / empty_turns))
                    for count, overhead in zip(counts, overheads, strict=True)
                )
            )
            for *counts, turns in layers
        ]

    def _identify(self, attempts: int) -> Identity:
        flash = len(self._image.flash.data) if self._image else 0
        seconds = HANDSHAKE_SECONDS + flash * CHECKSUM_SECONDS_PER_BYTE
        reply = self._request(Command.IDENTIFY, seconds=seconds, attempts=attempts)
        digest, checksum, size = IDENTITY.unpack_from(reply)
        board, _, rest = reply[IDENTITY.size :].partition(b"\0")
        self._identity = Identity(
            board.decode(errors="replace"), digest, checksum, size, _firmware_info(rest)
        )
        return self._identity

    def _request(
        self,
        command: Command,
        argument: int = 0,
        length: int = 0,
        data: bytes = b"",
        seconds: float = REPLY_SECONDS,
        attempts: int = ATTEMPTS,
    ) -> bytes:
        try:
            return self._link.request(command, argument, length, data, seconds=seconds, attempts=attempts)
        except FaultReport as report:
            raise fault_error(report.payload, self._image) from None


def _firmware_info(data: bytes) -> FirmwareInfo | None:
    if not (found := FIRMWARE_INFO.match(data)):
        return None
    clock_hz, name, cpu, traced = found.groups()
    return FirmwareInfo(int.from_bytes(clock_hz, "little") or None, name.decode(), cpu.decode(), bool(traced))
