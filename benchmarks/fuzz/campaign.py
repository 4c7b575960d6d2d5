"""Takes cases through the commands."""

import gc
import io
import tempfile
from collections.abc import Iterable, Iterator, Sequence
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


def run_cases(numbers: Iterable[int], groups: Sequence[Seeds], deploy_every: int) -> Iterator[Trial]:
    """Each is inspected. Of those that pass, one in `deploy_every` is compiled and deployed too."""
    _warm_up(groups)
    survivors = 0
    for number in numbers:
        case = make_case(number, groups)
        with tempfile.TemporaryDirectory(prefix="tinykiln-fuzz-") as folder:
            model = Path(folder, f"case{case.suffix}")
            model.write_bytes(case.data)
            inspected = capped.run(partial(main, ["inspect", str(model)]))
            yield Trial(number, case, "inspect", inspected)
            if inspected.kind != capped.SUCCESS:
                continue
            survivors += 1
            if survivors % deploy_every == 0:
                output = ["--cpu", _CPUS[number % len(_CPUS)], "-o", str(Path(folder, "library"))]
                for command, flags in (("compile", output), ("deploy", ["--samples", "2"])):
                    yield Trial(
                        number, case, command, capped.run(partial(main, [command, str(model), *flags]))
                    )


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
