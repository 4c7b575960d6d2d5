"""A model's runtime in a child process, where neither its logging nor an abort can reach the caller."""

import json
import re
import subprocess
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import ClassVar, NamedTuple

import numpy as np

from tinykiln.formats import runtime_worker
from tinykiln.graph import Array, Shape

_PLAIN_WORDS = {
    r"(?s).*Opset (\d+) is under development.*till opset (\d+).*": r"it reads opsets up to \2, not \1",
    r"\[ONNXRuntimeError\] : \d+ : \w+ : ": "",
    r"\S+\.(?:cc|h):\d+ [^()]*::[^()]*\(.*?\)(?: const)? (?=[A-Z])": "",
    r"\S+\.(?:cc|h):\d+ ": "",
    r"(?s)^(.*?)\.?\s*Node number \d+ \((\w+)\) failed.*": r"it refuses \2 (\1)",
    r"(?s)Didn't find op for builtin opcode '(\w+)' version '(\d+)'.*": r"it lacks version \2 of \1",
    r"TFLM failed to allocate tensors|Interpreter invocation failed": "it lacks a layer, or its type",
}
"""In turn, these take the places in C++ out of a runtime's message, and reword the usual ones."""


class RuntimeFailure(Exception):
    """The runtime refused a request, or died."""


def _cause(message: str) -> str:
    for pattern, words in _PLAIN_WORDS.items():
        message = re.sub(pattern, words, message)
    return textwrap.shorten(message, 160, placeholder=" [...]").removesuffix(".")


class TensorDetails(NamedTuple):
    """An input or output of the file. The scale is 0 if it is not quantized."""

    tensor: int
    element_type: str
    shape: list[int]
    scale: float
    zero_point: int


class Runtimes:
    """The runtimes that one thread starts, so that another thread can end its work."""

    _of_thread: ClassVar[ContextVar["Runtimes | None"]] = ContextVar("runtimes", default=None)

    def __init__(self) -> None:
        self._processes, self._is_abandoned = list[subprocess.Popen[bytes]](), False

    def adopt_thread(self) -> None:
        self._of_thread.set(self)

    @classmethod
    def watch(cls, process: subprocess.Popen[bytes]) -> None:
        if own := cls._of_thread.get():
            own._processes.append(process)
            if own._is_abandoned:
                process.kill()

    def abandon(self) -> None:
        """Each of them, and any that is started later, dies."""
        self._is_abandoned = True
        for process in self._processes:
            process.kill()


class Runtime:
    """tflite-runtime if `python` has it, else LiteRT; on reference kernels. Or the one that is named."""

    def __init__(
        self,
        python: str = sys.executable,
        *,
        only_litert: bool = False,
        onnx: bool = False,
        onnx_reference: bool = False,
        tflm: bool = False,
    ) -> None:
        command = [python, "-P", runtime_worker.__file__, *([runtime_worker.LITERT] if only_litert else [])]
        command += [runtime_worker.ONNX_RUNTIME] if onnx else []
        command += [runtime_worker.ONNX_REFERENCE] if onnx_reference else []
        command += [runtime_worker.TFLM] if tflm else []
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
        Runtimes.watch(self._process)
        self._is_owed = True
        self.name, _ = self._receive()

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def load(
        self, model: bytes, shapes: Sequence[Shape] = ()
    ) -> tuple[list[TensorDetails], list[TensorDetails]]:
        """Give the model's inputs and outputs. Inputs with open sizes first take these shapes."""
        inputs, outputs = (
            [TensorDetails(*row) for row in json.loads(infos.item())]
            for infos in self._request("load", [np.frombuffer(model, np.uint8), *map(np.array, shapes)])
        )
        return inputs, outputs

    def run(self, inputs: Sequence[Array], tensors: Sequence[int]) -> list[Array]:
        """Run the loaded model, and give the outputs that have these tensor indices."""
        return self._request("run", [np.array(tensors, np.int64), *inputs])

    def run_ahead(
        self, stacks: Iterable[Sequence[Array]], tensors: Sequence[int], *, resets: bool
    ) -> Iterator[list[Array]]:
        """As `run`, on arrays with a first axis of samples. The runtime works on the next ones meanwhile."""
        wanted = np.array(tensors, np.int64)
        for inputs in stacks:
            done = self._reply() if self._is_owed else None
            self._send("run_each", [wanted, np.full(len(inputs[0]) if inputs else 1, resets), *inputs])
            if done is not None:
                yield done
        if self._is_owed:
            yield self._reply()

    def close(self) -> None:
        with suppress(OSError), self._process:
            self._process.kill()

    def _request(self, command: str, arrays: Sequence[Array]) -> list[Array]:
        if self._is_owed:  # to a caller that stopped early
            self._receive()
        self._send(command, arrays)
        return self._reply()

    def _send(self, command: str, arrays: Sequence[Array]) -> None:
        assert self._process.stdin
        with self._alive():
            runtime_worker.send(self._process.stdin, command, arrays)
        self._is_owed = True

    def _reply(self) -> list[Array]:
        error, results = self._receive()
        if error:
            raise RuntimeFailure(_cause(error))
        return results

    def _receive(self) -> tuple[str, list[Array]]:
        assert self._process.stdout
        self._is_owed = False
        with self._alive():
            return runtime_worker.receive(self._process.stdout)

    @contextmanager
    def _alive(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, OSError):
            self.close()
            raise RuntimeFailure(f"its process died with status {self._process.returncode}") from None
