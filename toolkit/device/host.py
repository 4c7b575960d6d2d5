"""The board `host`: a portable library in a child process, where a crash or a hang cannot take us along."""

import itertools
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TypeVar

from tinykiln.device import host_worker
from tinykiln.device.host_worker import (
    MANY,
    PLACE,
    READ,
    REQUEST,
    RESET,
    RESULT,
    RUN,
    RUN_MANY,
    TIMED_OUT,
    WRITE,
)
from tinykiln.device.protocol.agent import Agent, Counters, Identity
from tinykiln.errors import BoardError
from tinykiln.firmware import Image
from tinykiln.firmware.host import loadable

T = TypeVar("T")
REMEDY = "Unless the machine ran out of memory, this is a bug in tinykiln. Please report it, with the model."
_MOST_MILLISECONDS = 2**32 - 1


@contextmanager
def running(name: str, image: Image) -> Iterator[Agent]:
    with loadable("model", image.flash.data) as library:
        command = [sys.executable, "-I", "-S", host_worker.__file__, str(library)]
        pipe = subprocess.PIPE
        child = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe)
        try:
            yield HostAgent(child, name, image)
        finally:
            child.kill()
            child.wait()
            for stream in filter(None, (child.stdin, child.stdout, child.stderr)):
                with suppress(OSError):
                    stream.close()


class HostAgent(Agent):
    """A pipe loses nothing and a process does not restart, so it needs no link. It counts nothing."""

    def __init__(self, child: "subprocess.Popen[bytes]", name: str, image: Image) -> None:
        assert child.stdin
        assert child.stdout
        self._child, self._requests, self._replies = child, child.stdin, child.stdout
        self._holds = Identity(name, image.digest, image.checksum, len(image.flash.data))
        self._seconds = 0.0

    def identify(self) -> Identity:
        return self._holds

    def retry_after_reset(self, work: Callable[[], T]) -> T:
        return work()

    def reset(self, fill: int = 0) -> None:
        self._ask(REQUEST.pack(RESET, fill, 0))

    def write(self, offset: int, data: bytes) -> None:
        self._ask(REQUEST.pack(WRITE, offset, len(data)) + data)

    def read(self, offset: int, size: int) -> bytes:
        return self._ask(REQUEST.pack(READ, offset, size), size)

    def run(self, *, seconds: float, counted: bool = False) -> None:
        self._run(RUN, seconds)

    def run_many(
        self,
        inputs: Sequence[tuple[int, bytes]],
        outputs: Sequence[tuple[int, int]],
        fills: bytes,
        *,
        resets: bool,
        seconds: float,
    ) -> list[bytes]:
        """A call for each of `fills`, in one round trip. With `resets`, each starts with that `reset`.

        An input is its offset and its bytes for all calls, and an output its offset and its size in one.
        `seconds` is for each call.
        """
        count = len(fills)
        places = [*((offset, len(data) // count) for offset, data in inputs), *outputs]
        header = [MANY.pack(count, len(inputs), len(outputs), resets), *itertools.starmap(PLACE.pack, places)]
        ends = list(itertools.accumulate((count * size for _, size in outputs), initial=0))
        reply = self._run(RUN_MANY, seconds, b"".join([*header, fills, *(x for _, x in inputs)]), ends[-1])
        return [reply[start:stop] for start, stop in itertools.pairwise(ends)]

    def _run(self, command: int, seconds: float, data: bytes = b"", reply_size: int = 0) -> bytes:
        self._seconds = seconds
        request = REQUEST.pack(command, min(round(1000 * seconds), _MOST_MILLISECONDS), len(data))
        reply = self._ask(request + data, RESULT.size + reply_size)
        (result,) = RESULT.unpack_from(reply)
        if result:
            raise BoardError(f"The model's run function returned the error {result}.", REMEDY)
        return reply[RESULT.size :]

    def counters(self) -> Counters:
        return Counters(None, None, 0)

    def _ask(self, request: bytes, reply_size: int = 0) -> bytes:
        with suppress(OSError):
            self._requests.write(request)
            if not reply_size:
                return b""
            self._requests.flush()
            if len(reply := self._replies.read(reply_size)) == reply_size:
                return reply
        raise BoardError(f"The portable code {self._end()}.", REMEDY)

    def _end(self) -> str:
        assert self._child.stderr
        said, status = self._child.stderr.read(), self._child.wait()
        if said.startswith(TIMED_OUT):
            return f"did not finish a run on the host within {self._seconds:.0f} s"
        if status < 0:
            return f"crashed on the host: {signal.strsignal(-status)}"
        last = said.decode(errors="replace").strip().rpartition("\n")[2]
        return f"stopped on the host: {last or f'its process ended with status {status}'}"
