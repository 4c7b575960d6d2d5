"""Keeps two processes from using one unit at once. The system frees the locks of a process that dies."""

import hashlib
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tinykiln.device.transport.ports import Port, canonical, plain_serial
from tinykiln.errors import BoardError

WAIT_SECONDS = 3600.0


class HeldError(BoardError):
    """Another process has the unit."""


@contextmanager
def holding(
    port: Port, probe: str | None, on_step: Callable[[str], None], wait: bool = True
) -> Iterator[None]:
    """Wait for the unit, and hold it under each of its names. The thread that holds it may enter again."""
    from filelock import FileLock, Timeout  # it is slow to import, and an emulator needs no lock

    names = {canonical(port.name), *map(plain_serial, filter(None, (port.serial_number, probe)))}
    with ExitStack() as held:
        for name in sorted(names):  # one order for all, so that no two wait for each other
            digest = hashlib.sha256(name.encode()).hexdigest()[:16]
            path = Path(tempfile.gettempdir(), f"tinykiln-{digest}.lock")
            lock = FileLock(path, mode=0o666, is_singleton=True)
            try:
                try:
                    lock.acquire(blocking=False)
                except Timeout:
                    if not wait:
                        raise HeldError(f"Another tinykiln holds {port.name}.") from None
                    on_step(f"Waiting for another tinykiln to finish with {port.name}")
                    lock.acquire(timeout=WAIT_SECONDS)
            except Timeout:
                message = f"Another tinykiln has held {port.name} for {WAIT_SECONDS / 60:.0f} minutes."
                raise BoardError(message, "Let it finish, stop it, or use another board.") from None
            except OSError as error:
                remedy = "Remove that file, or set TMPDIR to a folder that you can write."
                raise BoardError(f"Cannot lock {path}: {error.strerror}.", remedy) from None
            held.callback(lock.release)
        yield
