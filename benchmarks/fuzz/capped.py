"""Runs a command or a reader in a forked process, which saves importing everything for each case."""

import os
import re
import resource
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

MEMORY = 2 * 10**9
"""Bytes of address space, with the libraries' own."""
CPU_SECONDS = 30
_STALLED_SECONDS = 300
"""On the clock, for a process that waits for ever and so uses no CPU."""
_UNCAUGHT = 70
SUCCESS, REFUSED, TOO_LARGE, FAULT = "success", "status 2", "does not fit the board", "fault"
UNCHECKED = "no runtime runs it"


@dataclass(frozen=True)
class Outcome:
    status: int
    """Negative for a signal."""
    output: str
    cpu_seconds: float
    peak_bytes: int

    @property
    def kind(self) -> str:
        if self.cpu_seconds > CPU_SECONDS or "Traceback (most recent call last)" in self.output:
            return FAULT
        if self.status == 1 and re.search(r"^Error: .*does not fit", self.output, re.M):
            return TOO_LARGE
        if (
            self.status == 1
            and "The import could not be checked" in self.output
            and "differs" not in self.output
        ):
            return UNCHECKED
        if self.status == 2 and re.search(r"^Error: \S", self.output, re.M):
            return REFUSED
        return FAULT if self.status else SUCCESS


def run(work: Callable[[], int]) -> Outcome:
    """`work` gives an exit status."""
    with tempfile.TemporaryFile() as log:
        sys.stdout.flush()
        child = os.fork()
        if not child:
            _be_the_child(work, log.fileno())
        _, status, usage = os.wait4(child, 0)
        log.seek(0)
        output = log.read().decode(errors="replace")
    return Outcome(
        os.waitstatus_to_exitcode(status), output, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024
    )


def _be_the_child(work: Callable[[], int], log: int) -> NoReturn:
    status = _UNCAUGHT
    try:
        os.dup2(log, 1)
        os.dup2(log, 2)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS + 1))
        signal.signal(signal.SIGXCPU, lambda _, frame: traceback.print_stack(frame))
        signal.alarm(_STALLED_SECONDS)
        status = work()
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
