"""Runs commands or readers in a forked process, which saves importing everything for each case."""

import faulthandler
import json
import os
import re
import resource
import signal
import sys
import tempfile
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import NoReturn

MEMORY = 2 * 10**9
"""Bytes of address space, with the libraries' own."""
CPU_SECONDS = 30
"""For each case."""
BATCH = 100
"""The cases that share a fork, which costs more than most of them."""
_STALLED_SECONDS = 300
"""On the clock, for a process that waits for ever and so uses no CPU."""
_EXCERPT = 2000
_UNCAUGHT = 70
_STALE_SHAPE = re.compile(
    r"not always right, differs in .*?: it is (\w+)\[[\d, ]*\], but \1\[[\d, ]*\] in the"
)
"""TFLM keeps the shape that a file declares, even one that does not follow from the layer's operands."""
SUCCESS, REFUSED, TOO_LARGE, FAULT = "success", "status 2", "does not fit the board", "fault"
UNCHECKED = "no runtime runs it"
Work = Callable[[], int]
"""Gives an exit status."""


@dataclass(frozen=True)
class Outcome:
    status: int
    """Negative for a signal."""
    output: str
    cpu_seconds: float
    peak_bytes: int
    """Of its process, so earlier cases count too."""

    @property
    def kind(self) -> str:
        if self.cpu_seconds > CPU_SECONDS or re.search(
            r"Traceback \(most recent call|MemoryError", self.output
        ):
            return FAULT
        if self.status == 1 and re.search(r"^Error: .*does not fit", self.output, re.M):
            return TOO_LARGE
        if (
            self.status == 1
            and "The import could not be checked" in self.output
            and "differs" not in _STALE_SHAPE.sub("", self.output)
        ):
            return UNCHECKED
        if self.status == 2 and re.search(r"^Error: \S", self.output, re.M):
            return REFUSED
        return FAULT if self.status else SUCCESS

    @property
    def needs_a_look(self) -> bool:
        return self.kind == FAULT or "Warning: " in self.output

    @property
    def excerpt(self) -> str:
        """A traceback has its cause at the end, and the stack of a process that was killed at the start."""
        return self.output[:_EXCERPT] if self.status < 0 else self.output[-_EXCERPT:]


def run(works: Sequence[Work]) -> Iterator[Outcome]:
    """One outcome for each. A fault ends the fork, and the rest go on in a new one."""
    while works:
        outcomes = _in_one_fork(works)
        yield from outcomes
        works = works[len(outcomes) :]


def _in_one_fork(works: Sequence[Work]) -> list[Outcome]:
    with tempfile.TemporaryDirectory(prefix="tinykiln-fuzz-") as folder:
        log, journal = Path(folder, "log"), Path(folder, "journal")
        journal.touch()
        sys.stdout.flush()
        if not (child := os.fork()):
            _be_the_child(works, log, journal)
        _, status, usage = os.wait4(child, 0)
        outcomes = [Outcome(*json.loads(line)) for line in journal.read_text().splitlines()]
        if len(outcomes) < len(works) and not (outcomes and outcomes[-1].kind == FAULT):
            seconds = usage.ru_utime + usage.ru_stime - sum(each.cpu_seconds for each in outcomes)
            status = os.waitstatus_to_exitcode(status) or _UNCAUGHT
            outcomes.append(Outcome(status, log.read_text(errors="replace"), seconds, usage.ru_maxrss * 1024))
    return outcomes


def _be_the_child(works: Sequence[Work], log: Path, journal: Path) -> NoReturn:
    try:
        output = os.open(log, os.O_CREAT | os.O_WRONLY | os.O_APPEND)
        os.dup2(output, 1)
        os.dup2(output, 2)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
        faulthandler.register(signal.SIGPROF, output, chain=True)
        with journal.open("w", buffering=1) as ends:
            for work in works:
                outcome = _timed(work, log)
                print(json.dumps(astuple(outcome)), file=ends)
                if outcome.kind == FAULT:
                    break
                os.ftruncate(output, 0)
    finally:
        os._exit(0)


def _timed(work: Work, log: Path) -> Outcome:
    """Either timer kills the process, even inside a library's native code."""
    before, status = sum(os.times()[:4]), _UNCAUGHT
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    signal.alarm(_STALLED_SECONDS)
    try:
        with warnings.catch_warnings():  # which forgets those that earlier cases have shown
            status = work()
    except BaseException:
        traceback.print_exc()
    sys.stdout.flush()
    sys.stderr.flush()
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return Outcome(status, log.read_text(errors="replace"), sum(os.times()[:4]) - before, peak * 1024)


def batches(numbers: range) -> Iterator[range]:
    return (numbers[at : at + BATCH] for at in range(0, len(numbers), BATCH))
