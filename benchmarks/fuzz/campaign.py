"""Takes cases through the commands."""

import gc
import io
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import typer

from benchmarks.fuzz import capped
from benchmarks.fuzz.cases import FuzzCase, Seeds, make_case
from tinykiln.cli.entry import main

COMMANDS = ("inspect", "compile", "deploy")
_CPUS = ("cortex-m0plus", "cortex-m4", "cortex-m55")


@dataclass(frozen=True)
class Trial:
    number: int
    case: FuzzCase
    command: str
    outcome: capped.Outcome


def run_cases(numbers: range, groups: Sequence[Seeds], deploy_every: int) -> Iterator[Trial]:
    """Each is inspected. Of those that pass, one in `deploy_every` is compiled and deployed too."""
    _warm_up(groups)
    survivors = 0
    for batch in capped.batches(numbers):
        with tempfile.TemporaryDirectory(prefix="tinykiln-fuzz-") as folder:
            cases = [make_case(number, groups) for number in batch]
            models = [Path(folder, f"{n}{case.suffix}") for n, case in zip(batch, cases, strict=True)]
            for model, case in zip(models, cases, strict=True):
                model.write_bytes(case.data)
            outcomes = capped.run([partial(main, ["inspect", str(model)]) for model in models])
            for number, case, model, inspected in zip(batch, cases, models, outcomes, strict=True):
                yield Trial(number, case, "inspect", inspected)
                survivors += inspected.kind == capped.SUCCESS
                if inspected.kind == capped.SUCCESS and survivors % deploy_every == 0:
                    yield from _compile_and_deploy(number, case, model)


def _compile_and_deploy(number: int, case: FuzzCase, model: Path) -> Iterator[Trial]:
    output = ["--cpu", _CPUS[number % len(_CPUS)], "-o", str(model.with_suffix(""))]
    for command, flags in (("compile", output), ("deploy", ["--samples", "2"])):
        (outcome,) = capped.run([partial(main, [command, str(model), *flags])])
        yield Trial(number, case, command, outcome)


def _warm_up(groups: Sequence[Seeds]) -> None:
    """Whatever is imported or cached on first use is then there for every fork."""
    typer.main.get_command = cache(typer.main.get_command)  # Building the flags costs more than a refusal.
    with (
        tempfile.TemporaryDirectory() as folder,
        redirect_stdout(io.StringIO()),
        redirect_stderr(io.StringIO()),
    ):
        for name, data in {min(seeds): seeds[min(seeds)] for seeds in groups}.items():
            Path(folder, name).write_bytes(data)
            main(["inspect", str(Path(folder, name))])
    gc.collect()
    gc.freeze()
