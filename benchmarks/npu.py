"""Our libraries for an Ethos-U beside what Vela alone makes of the same files.

It fails if ours takes more estimated cycles, or more RAM once Vela's is rounded up to a cache line.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

from benchmarks import tables
from benchmarks.models import BASELINE
from tinykiln.flows.build import build_library, spec_for_flags
from tinykiln.flows.npu import virtual_board
from tinykiln.flows.options import Options
from tinykiln.formats import load_model
from tinykiln.targets.ethos_u.settings import read_settings
from tinykiln.targets.ethos_u.target import find_npu
from tinykiln.targets.ethos_u.vela import Aim, Vela

NPUS = ["ethos-u55-128", "ethos-u65-256", "ethos-u85-256"]
HEADINGS = (
    "| Model | NPU | Goal | Arena | Vela's | Fast memory | Flash | Vela's | Estimated cycles | Vela's |"
)


def rows(model: Path, npu: str) -> Iterator[tuple[str, bool]]:
    """One for each goal, with whether ours is worse. The settings are those of the family's virtual board."""
    board, graph = virtual_board(find_npu(npu)), load_model(model)
    for goal in ("speed", "ram"):
        options = spec_for_flags(Options.parse("compile", {"board": board, "optimize": goal})).options
        library = build_library(graph, options)
        assert options.npu
        assert library.npu
        with Vela(read_settings(options.npu)) as vela:
            alone = vela.compile(model.read_bytes(), Aim(smallest=goal == "ram"))
        ours = library.npu
        figures = (
            *(library.arena, alone.scratch, ours.fast_memory),
            *(library.flash, len(alone.weights) + len(alone.payload), ours.cycles, alone.cycles),
        )
        names = model.stem.split("_")[1], options.npu.npu.name.removeprefix("ethos-").upper(), goal
        is_worse = (
            library.arena > alone.scratch_size
            or ours.fast_memory > alone.fast_size
            or ours.cycles > alone.cycles
        )
        yield f"| {' | '.join([*names, *(f'{x:,}' if x else '' for x in figures)])} |", is_worse


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.npu", description=__doc__)
    parser.add_argument("folder", type=Path, help="holds mlperf_kws_int8.tflite and the other four")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--npu", nargs="+", default=NPUS, help="others to measure")
    choice.add_argument("--write", action="store_true", help="also update the manual")
    arguments = parser.parse_args()
    models = [arguments.folder / f"{name}.tflite" for name in BASELINE]
    if missing := [model.name for model in models if not model.is_file()]:
        parser.error(f"{arguments.folder} has no {', '.join(missing)}")
    results = [row for npu in arguments.npu for model in models for row in rows(model, npu)]
    table = "\n".join([HEADINGS, "|---" * 3 + "|---:" * 7 + "|", *(row for row, _ in results)])
    print(table)
    if arguments.write:
        tables.write("against vela", table)
    if worse := [row for row, is_worse in results if is_worse]:
        print("\nWorse than Vela alone:", *worse, sep="\n")
    return int(bool(worse))


if __name__ == "__main__":
    raise SystemExit(main())
