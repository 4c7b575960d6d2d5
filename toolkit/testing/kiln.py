"""What a user's tests call."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from tinykiln.boards import Board
from tinykiln.device.protocol.agent import Counters
from tinykiln.errors import InputError
from tinykiln.flows.build import spec_for_dut
from tinykiln.flows.dataset import Dataset
from tinykiln.flows.dut import suited_dut
from tinykiln.flows.options import StrPath
from tinykiln.flows.options.keywords import BuildKeywords
from tinykiln.flows.options.parsers import sample_count
from tinykiln.flows.pipeline import build_for_dut, load, quantize, run_model, with_pulsing_checked
from tinykiln.flows.request import open_request
from tinykiln.flows.tasks.gates import check_headline, headline_failures
from tinykiln.flows.validation.checks import OutputCheck, plan_check
from tinykiln.flows.validation.compare import DutRun
from tinykiln.flows.validation.limits import latency_failures
from tinykiln.flows.validation.running import measure_sample, run_samples
from tinykiln.flows.validation.source import check_import, import_failures
from tinykiln.graph import Array
from tinykiln.quantities import parse_bytes, parse_milliseconds, parse_share
from tinykiln.testing.bench import Bench

Data = StrPath | ArrayLike | tuple[ArrayLike, ...]
"""A file or folder of samples, an array of them, or a tuple with an array for each input."""


class Kiln:
    """The `kiln` fixture."""

    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._models: dict[object, DeployedModel] = {}

    @property
    def board(self) -> Board:
        if self._bench.board is None:
            raise InputError("This test runs in your own firmware, which has no board.", "Give --kiln-board.")
        return self._bench.board

    def deploy(self, model: StrPath, **options: Unpack[BuildKeywords]) -> "DeployedModel":
        """Compile a model file and put it on the board. The options are those of `tinykiln.deploy`.

        `model` may be a folder from `tinykiln compile`. Your own firmware must hold the model already.
        Asking again for the same file and options compiles nothing.
        """
        path = Path(model).resolve()
        files = sorted(path.glob("*.json")) if path.is_dir() else [path]
        key = (
            path,
            *(file.is_file() and file.stat().st_mtime_ns for file in files),
            repr(sorted(options.items())),
        )
        if key not in self._models:
            self._models[key] = DeployedModel(self._bench, Path(model), options)
        self._models[key]._reach()
        return self._models[key]

    def _start_test(self, fixtures: Sequence[object]) -> None:
        for model in [each for each in self._models.values() if any(each is x for x in fixtures)][:1]:
            model._reach()

    def _finish_test(self) -> list[tuple[str, object]]:
        """The figures for the test's report."""
        used, unit = [model for model in self._models.values() if model._figures], self._bench.unit
        figures: dict[str, object] = {"board": self._bench.board.name} if used and self._bench.board else {}
        if used and unit and (unit.port or unit.probe):
            figures["unit"] = unit.port or unit.probe
        for number, model in enumerate(used, 1):
            prefix = f"{number}." if len(used) > 1 else ""
            figures |= {prefix + name: value for name, value in model._figures.items() if value is not None}
            model._figures.clear()
        self._bench.share()
        return [(f"kiln.{name}", value) for name, value in figures.items()]


class DeployedModel:
    """A model on a board. It comes back by itself if another test has replaced it."""

    def __init__(self, bench: Bench, path: Path, options: BuildKeywords) -> None:
        self._bench = bench
        self._request = request = open_request("plugin", path, options)
        self._dut = suited_dut(request, bench.dut())
        spec = spec_for_dut(request.options, self._dut)
        model, self._data = load(request, spec)
        self._model = quantize(request, model, self._data, spec)
        self._build = build_for_dut(request, self._model, self._data, spec)
        self._library, self._image = self._build.library, self._build.image
        self._figures: dict[str, object] = {}

    @property
    def ram(self) -> int:
        """The bytes of the library's arena, state and stack, without the agent's."""
        return self._library.ram

    @property
    def flash(self) -> int:
        return self._library.flash

    def run(self, *inputs: ArrayLike, sequence: bool | None = None) -> Any:
        """Run one sample or many, given an array for each input. They are read as an .npz's would be.

        The result has the output's own type, with a row for each sample. Several outputs give a tuple.
        With `sequence`, here or in `deploy`, the samples are one recording that starts from a reset.
        A stream takes a recording, and gives the results from its delay on.
        """
        self._note()
        results: list[list[Array]] = []
        with self._opened(inputs, sequence) as dataset, self._bench.running(self._image) as agent:
            check = plan_check(self._model, dataset)
            run_samples(
                agent,
                self._library,
                check.calls,
                check.sequence,
                lambda index, sample, outputs, cost: results.append(outputs),
            )
        outputs = tuple(check.joined(results))
        return outputs if len(outputs) > 1 else outputs[0]

    def assert_exact(
        self,
        data: Data | None = None,
        *,
        samples: int | None = None,
        sequence: bool | None = None,
        allow_unchecked_import: bool = False,
    ) -> None:
        """Both legs of `deploy`'s verdict hold on the first `samples` of `data`, or on seeded ones."""
        __tracebackhide__ = True
        with self._opened(data, sequence, samples) as dataset:
            check = plan_check(self._model, dataset)
            run, source = self._validate(check), check_import(self._request, self._model, dataset, check)
            run = with_pulsing_checked(self._request, self._model, dataset, check, run)
        self._note(source_check=source.status)
        _require_none(run.failures + import_failures(source, allow_unchecked_import) + self._model.failures)

    def assert_accuracy(
        self,
        at_least: float | str,
        data: Data,
        labels: ArrayLike | None = None,
        *,
        samples: int | None = None,
        sequence: bool | None = None,
    ) -> None:
        """The board is exact, and its task's own figure is at least 0.9 or "90%". `labels` go with arrays."""
        __tracebackhide__ = True
        limit = parse_share(at_least, "The least accuracy")
        with self._opened(data, sequence, samples, labels, labelled=True) as dataset:
            check_headline("assert_accuracy", dataset.task(self._model))
            run = self._validate(plan_check(self._model, dataset, needs_accuracy=True))
        self._note(accuracy=run.accuracy)
        card = run.scorecard
        _require_none(
            run.failures + (headline_failures(card.score, limit, card.headline_title) if card else [])
        )

    def assert_cost(
        self,
        *,
        instructions: int | None = None,
        cycles: int | None = None,
        latency: float | str | None = None,
    ) -> None:
        """One inference of a seeded sample takes no more. `latency` is milliseconds, or text: "0.5s".

        Limits that this board cannot count are left out, but at least one must remain.
        """
        __tracebackhide__ = True
        *earlier, sample = plan_check(self._model, replace(self._data, count=1)).until_first_result
        longest = None if latency is None else parse_milliseconds(latency, "latency")
        with self._bench.running(self._image) as agent:
            _, cost = measure_sample(agent, self._library, sample, earlier)
        self._note_cost(cost)
        dut = self._dut
        figures = dut.cost(cost)
        milliseconds = figures["milliseconds"]
        counts = [("instructions", cost.instructions, instructions), ("cycles", figures["cycles"], cycles)]
        checked = [(unit, count, limit) for unit, count, limit in counts if count and limit is not None]
        failures = [
            f"An inference takes {count:,} {unit}, and the limit is {limit:,}."
            for unit, count, limit in checked
            if count > limit
        ]
        if milliseconds is not None and longest is not None:
            failures += latency_failures(milliseconds, longest, dut)
        elif not checked:
            counted = " and ".join(unit for unit, count, _ in counts if count)
            counted = counted or ("only ticks" if figures["ticks"] else "nothing")
            failures.append(f"{dut.name} counts {counted}, so none of the limits can be checked.")
        _require_none(failures)

    def assert_ram(self, at_most: int | str) -> None:
        """`ram` is within so many bytes, or text such as "40K"."""
        __tracebackhide__ = True
        self._assert_size("RAM", self.ram, at_most)

    def assert_flash(self, at_most: int | str) -> None:
        __tracebackhide__ = True
        if self._dut.is_host:
            raise AssertionError(
                "The size of the portable code is up to your compiler, so it cannot be checked."
            )
        self._assert_size("flash", self.flash, at_most)

    def _assert_size(self, memory: str, size: int, at_most: int | str) -> None:
        __tracebackhide__ = True
        self._note()
        if size > (limit := parse_bytes(at_most, f"The limit on {memory}")):
            raise AssertionError(f"The model needs {size:,} bytes of {memory}, and the limit is {limit:,}.")

    def _reach(self) -> None:
        with self._bench.running(self._image):
            self._note()

    def _validate(self, check: OutputCheck) -> DutRun:
        with self._bench.running(self._image) as agent:
            run = run_model(self._request, check, self._build, self._dut, agent)
        self._note(samples=run.samples, mismatches=run.mismatches)
        if run.counters:
            self._note_cost(run.counters)
        if run.stream:
            self._note(delay=run.stream.delay, edge_difference=run.stream.edge_difference)
        return run

    def _note(self, **figures: object) -> None:
        self._figures |= {"model": self._model.path.name, "ram": self.ram, "flash": self.flash} | figures
        if self._dut.is_host:
            self._figures |= {"flash": None, "portable_only": True}

    def _note_cost(self, cost: Counters) -> None:
        self._note(**self._dut.cost(cost))

    @contextmanager
    def _opened(
        self,
        data: Data | None,
        sequence: bool | None,
        count: int | None = None,
        labels: ArrayLike | None = None,
        *,
        labelled: bool = False,
    ) -> Iterator[Dataset]:
        """Arrays pass through a file, so that they mean just what they would in one."""
        count = None if count is None else sample_count(count, "--samples")
        empty = self._data if sequence is None else replace(self._data, sequence=sequence)
        if data is None or isinstance(data, str | os.PathLike):
            if labels is not None:
                raise InputError("Labels can be passed only with arrays.", "Put them in the data's files.")
            yield empty.with_samples(None if data is None else Path(data), count, labelled=labelled)
            return
        inputs = data if isinstance(data, tuple) else (data,)
        if len(inputs) != len(self._library.inputs):
            message = f"The model has {len(self._library.inputs)} inputs, and was given {len(inputs)}."
            raise InputError(message, "Give one array for each input, with all the samples in it.")
        arrays: dict[str, Any] = {f"x{position}": each for position, each in enumerate(inputs)}
        if labels is not None:
            arrays["y"] = labels
        with tempfile.TemporaryDirectory(prefix="tinykiln-") as folder:
            path = Path(folder, "arrays.npz")
            np.savez(path, **arrays)
            try:
                yield empty.with_samples(path, count, labelled=labelled)
            except InputError as error:
                raise InputError(error.message.replace(str(path), "The arrays"), error.remedy) from None


def _require_none(failures: Sequence[str]) -> None:
    __tracebackhide__ = True
    if failures:
        raise AssertionError("\n".join(failures))
