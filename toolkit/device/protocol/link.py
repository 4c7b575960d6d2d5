"""Requests and replies over a transport: retries, timeouts and the baud rate.

The agent carries out each sequence number once, so sending again is always safe. Both ends drop to the
slow rate at any trouble, and a board starts there, so they cannot stay apart. docs/dev/protocol.md has more.
"""

import secrets
import time
from collections.abc import Callable

from tinykiln.device.protocol import frames
from tinykiln.device.protocol.frames import END, Command, Reply, Status
from tinykiln.device.transport import Transport
from tinykiln.errors import BoardError

ATTEMPTS = 8
RETRY_SECONDS = 1.0
PROBE_SECONDS = 0.5
QUIET_SECONDS = 0.05
SPEED_UPS = 3
LARGEST_CHUNK, SMALLEST_CHUNK = 4096, 64
COMMON_BAUDS = (115_200, 9600, 19_200, 38_400, 57_600, 230_400, 460_800, 921_600, 1_000_000)
HEARD_BYTES = 256


class NoReplyError(BoardError):
    """The board gave no frame in time."""

    heard = b""
    """The start of whatever else it sent."""


class DisturbedError(BoardError):
    """The session is lost, but the board is there, and a new one may succeed."""


class FaultReport(Exception):
    """The board answered with a CPU fault."""

    def __init__(self, payload: bytes) -> None:
        self.payload = payload


class Link:
    """The host's end of the protocol. `slowness` stretches each wait, for a core under 16 MHz."""

    def __init__(
        self, transport: Transport, clock: Callable[[], float] = time.monotonic, slowness: float = 1
    ) -> None:
        self._transport, self._clock, self._slowness = transport, clock, slowness
        self.slow_baud = transport.baud
        self.chunk = LARGEST_CHUNK
        """How many bytes to move in a frame. It shrinks while frames are being damaged."""
        self._speed_ups = SPEED_UPS if self._transport.can_set_baud else 0
        # A reply left over from an earlier session must not pass for one of ours.
        self._sequence = secrets.randbelow(0x10000)
        self._partial_frame = self._heard = b""

    def request(
        self,
        command: Command,
        argument: int = 0,
        length: int = 0,
        data: bytes = b"",
        *,
        seconds: float,
        attempts: int = ATTEMPTS,
    ) -> bytes:
        """The payload of the reply. `seconds` is for the board's work, and the time on the wire is added."""
        self._sequence = (self._sequence + 1) % 0x10000
        frame = frames.encode_request(command, self._sequence, argument, length, data)
        wire_bytes = len(frame) + (2 * length if command is Command.READ else 0) + HEARD_BYTES
        self._heard, damaged, seconds = b"", 0, seconds * self._slowness
        for attempt in range(attempts):
            # If the first was lost, a later one starts the work, and the last must outwait it.
            is_last = attempt == attempts - 1
            wait = seconds if is_last or not attempt else min(seconds, RETRY_SECONDS)
            try:
                self._transport.write(frame)
                reply, is_damaged = self._listen(wait + self._transport.transfer_seconds(wire_bytes), is_last)
                if reply is None:
                    self._slow_down()
            except OSError as error:
                raise BoardError(
                    f"The link to the board broke: {error}.", "Check its cable and its power, and try again."
                ) from None
            if reply:
                self.chunk = min(LARGEST_CHUNK, self.chunk + self.chunk // 16)
                return _accepted(command, reply)
            damaged += is_damaged
            self.chunk = max(SMALLEST_CHUNK, self.chunk // 2)
        if 2 * damaged > attempts and command is not Command.IDENTIFY:
            raise DisturbedError(
                "The link keeps damaging frames.",
                "Try another cable or USB port, and close any other program that reads the port.",
            )
        silence = NoReplyError("The board stopped answering.", "Check its cable and its power, and reset it.")
        silence.heard = self._heard
        raise silence

    def speed_up(self) -> None:
        """Move to the fastest rate that both ends can keep. Needs an open session."""
        if not self._speed_ups or self._transport.baud != self.slow_baud:
            return
        fast = int.from_bytes(self.request(Command.FASTER, seconds=RETRY_SECONDS), "little")
        self._speed_ups = self._speed_ups - 1 if fast else 0
        if fast:
            self._transport.set_baud(fast)
            self.request(Command.COUNTERS, seconds=RETRY_SECONDS)

    def find_baud(self) -> int | None:
        """Another rate at which an agent answers."""
        try:
            for baud in COMMON_BAUDS if self._transport.can_set_baud else ():
                if baud != self.slow_baud and self._transport.set_baud(baud) and self._answers():
                    return baud
            return None
        finally:
            self._slow_down()

    def _answers(self) -> bool:
        """Even a refusal will do, and the agent gives one at once."""
        try:
            self._transport.write(frames.encode_request(Command.COUNTERS, self._sequence, 0, 0, b""))
            deadline = self._clock() + PROBE_SECONDS
            while self._clock() < deadline:
                reply = frames.decode_reply(self._transport.read(until=END))
                if reply and reply.status >= Status.OK:
                    return True
        except OSError:
            pass
        return False

    def _slow_down(self) -> None:
        if self.slow_baud is not None:
            self._transport.set_baud(self.slow_baud)

    def _listen(self, seconds: float, to_the_end: bool) -> tuple[Reply | None, bool]:
        """The reply, and whether damage was seen.

        Damage ends the wait once the line is quiet: the agent is deaf while it sends.
        """
        deadline, is_damaged = self._clock() + seconds, False
        last_byte = self._clock()
        while self._clock() < deadline:
            if data := self._transport.read(until=END):
                last_byte = self._clock()
            elif is_damaged and not to_the_end and self._clock() - last_byte >= QUIET_SECONDS:
                break
            self._heard += data[: HEARD_BYTES - len(self._heard)]
            self._partial_frame = self._partial_frame[-4 * LARGEST_CHUNK :] + data
            if not data.endswith(END):
                continue
            frame, self._partial_frame = self._partial_frame, b""
            reply = frames.decode_reply(frame)
            if reply is None or reply.status == Status.DAMAGED:
                is_damaged |= frame != END
            elif reply.version != frames.VERSION:
                message = (
                    f"The board's firmware uses protocol version {reply.version}, and this tinykiln uses "
                    f"{frames.VERSION}."
                )
                raise BoardError(message, "Deploy again, to replace its firmware.")
            elif reply.status == Status.FAULT or (reply.sequence == self._sequence and reply.status & 0x80):
                return reply, is_damaged
        return None, is_damaged


def _accepted(command: Command, reply: Reply) -> bytes:
    if reply.status == Status.OK:
        return reply.payload
    if reply.status == Status.FAULT:
        raise FaultReport(reply.payload)
    if reply.status == Status.OUT_OF_SEQUENCE:
        raise DisturbedError(
            "The board restarted in the middle of the session.", "Check its power supply and any watchdog."
        )
    raise BoardError(f"The board refused a {command.name} request.", "Deploy again, to replace its firmware.")
