"""Vela in a child process, where neither its logging, a crash nor a hang can reach the caller."""

import base64
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any, Self

from tinykiln.targets.ethos_u import vela_worker
from tinykiln.targets.ethos_u.job import Job, OperatorCost
from tinykiln.targets.ethos_u.settings import Settings

_SECONDS = 120
_SECONDS_A_MEGABYTE = 60
_SCRATCH_REGION = 1


class Refusal(Exception):
    """Some of the layers cannot run on the NPU, for this reason."""


class VelaFailure(Exception):
    """Vela crashed, raised or hung. The message continues a sentence that starts with "Vela"."""

    def __init__(self, message: str, *, hung: bool = False) -> None:
        super().__init__(message)
        self.hung = hung


@dataclass(frozen=True)
class Aim:
    """The fastest schedule within `limit` bytes of SRAM, or else the one that needs the least."""

    smallest: bool = False
    limit: int | None = None


class Vela:
    """One process serves every request, from the first until the `with` block ends."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._process: subprocess.Popen[bytes] | None = None
        self._resources = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def compile(self, model: bytes, aim: Aim) -> Job:
        """`model` is a .tflite file, all of which must go to the NPU."""
        request = {
            "family": f"Ethos{self.settings.npu.family.upper()}",
            "model": base64.b64encode(model).decode(),
            "system": self._system(),
            "options": self._schedule(aim),
        }
        reply, log = self._exchange(request, _SECONDS + _SECONDS_A_MEGABYTE * len(model) / 1e6)
        if error := " ".join(reply.get("error", "").split()):
            if "passthrough" in error:  # Vela's word for an operator that it leaves to the CPU
                raise Refusal(_reason(log))
            if rule := error.partition("valid TFLite Semantics. - ")[2]:
                raise Refusal(f"Vela refuses it: {rule}")
            raise VelaFailure(f"failed with the message {error!r}")
        if any(
            region != _SCRATCH_REGION or offset % 4 for region, offset in reply["inputs"] + reply["outputs"]
        ):
            raise Refusal("Vela puts its input or its result where the CPU's kernels cannot take it")
        return Job(
            payload=base64.b64decode(reply["payload"]),
            weights=base64.b64decode(reply["weights"]),
            scratch=reply["scratch"],
            fast_memory=reply["fast"],
            inputs=tuple(offset for _, offset in reply["inputs"]),
            outputs=tuple(offset for _, offset in reply["outputs"]),
            cycles=reply["cycles"],
            weights_in_sram=self.settings.weights_in_sram,
            scratch_on_axi1=self.settings.scratch_on_axi1,
            costs=tuple(OperatorCost(*row) for row in reply["costs"]),
        )

    def _system(self) -> str:
        settings, npu = self.settings, self.settings.npu
        return (
            f"[architecture]\nmacs={npu.macs // npu.cores}\ncores={npu.cores}\n"
            f"[vela]\nsystem_config_name={settings.system_config}\nmemory_mode_name={settings.memory_mode}\n"
            + settings.sections()
        )

    def _schedule(self, aim: Aim) -> str:
        limit = self.settings.cache_size if aim.limit is None else min(aim.limit, self.settings.cache_size)
        return (
            "[compiler]\noutput_format=Raw\ncop_format=COP1\nenable_db=true\n"
            f"[scheduler]\noptimize={'Size' if aim.smallest else 'Performance'}\narena_size_limit={limit}\n"
            "cpu_tensor_alignment=16\ntensor_allocator=HillClimb\n"
        )

    def _start(self) -> subprocess.Popen[bytes]:
        self._log = self._resources.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
        command, pipe = [sys.executable, "-P", vela_worker.__file__], subprocess.PIPE
        process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=self._log)
        self._resources.enter_context(process)
        self._resources.callback(process.kill)
        return process

    def _stop(self) -> None:
        self._process = None
        with suppress(OSError):
            self._resources.close()

    def _exchange(self, request: dict[str, str], seconds: float) -> tuple[dict[str, Any], str]:
        """The reply, and what Vela printed meanwhile."""
        process = self._process = self._process or self._start()
        assert process.stdin
        assert process.stdout
        line, start, late = b"", self._log.seek(0, os.SEEK_END), threading.Event()

        def give_up() -> None:
            late.set()
            process.kill()

        watchdog = threading.Timer(seconds, give_up)
        watchdog.start()
        try:
            with suppress(OSError):
                process.stdin.write(json.dumps(request).encode() + b"\n")
                process.stdin.flush()
                line = process.stdout.readline()
            status = None if line.endswith(b"\n") else process.wait()
        finally:
            watchdog.cancel()
        self._log.seek(start)
        log = self._log.read().decode(errors="replace")
        if status is None:
            return json.loads(line), log
        self._stop()
        if late.is_set():
            raise VelaFailure(f"gave no answer in {seconds:.0f} seconds", hung=True)
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        last_words = log.strip().splitlines()[-1:]
        raise VelaFailure(f"crashed ({cause})" + "".join(f" after printing {x[:200]!r}" for x in last_words))


def _reason(log: str) -> str:
    """Vela prints what it found, if anything, and then the rule."""
    found = re.search(r"^Reason: (.*?)(?=^Warning|\Z)", log, re.MULTILINE | re.DOTALL)
    if not found or found[1].startswith("Unsupported opType"):
        return "Vela does not support it on this NPU"
    first, *rule = (" ".join(line.split()).rstrip(".") for line in found[1].strip().splitlines())
    return f"Vela refuses it: {first}" + (f" ({' '.join(filter(None, rule))})" if rule else "")
