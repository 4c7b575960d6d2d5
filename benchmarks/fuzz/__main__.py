"""Take seeded mutations of TFLite and ONNX files through the command line, and count how they end."""

import argparse
import os
import sys
from collections import Counter
from pathlib import Path

from benchmarks.fuzz import capped
from benchmarks.fuzz.campaign import COMMANDS, run_cases
from benchmarks.fuzz.cases import exported_models, single_layers
from tinykiln.report.text import table


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fuzz", description=__doc__)
    parser.add_argument("--count", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0, help="the number of the first case")
    parser.add_argument("--deploy-every", type=int, default=25, help="among the cases that pass `inspect`")
    parser.add_argument("--keep", type=Path, help="a folder for the files that show a fault")
    arguments = parser.parse_args()
    os.environ["TINYKILN_NO_CACHE"] = "1"
    numbers = range(arguments.first, arguments.first + arguments.count)
    groups = [*exported_models(), *single_layers() * 4]
    counts, slowest, largest = Counter[tuple[str, ...]](), (0.0, 0), 0
    for trial in run_cases(numbers, groups, arguments.deploy_every):
        case, outcome = trial.case, trial.outcome
        counts[trial.command, case.suffix, "fields" if case.is_structural else "bytes", outcome.kind] += 1
        slowest, largest = max(slowest, (outcome.cpu_seconds, trial.number)), max(largest, outcome.peak_bytes)
        if trial.command == "inspect" and trial.number % 500 == 0:
            print(f"case {trial.number}...", *_table(counts), sep="\n", file=sys.stderr)
        if outcome.needs_a_look:
            print(
                f"case {trial.number}, from {case.seed}, {trial.command}: {outcome.kind} ({outcome.status})"
            )
            print(outcome.excerpt, flush=True)
            if arguments.keep:
                arguments.keep.mkdir(parents=True, exist_ok=True)
                (arguments.keep / f"{trial.number}{case.suffix}").write_bytes(case.data)
    print(*_table(counts), sep="\n")
    print(f"At most {slowest[0]:.1f} s of CPU, in case {slowest[1]}, and {largest / 1e6:.0f} MB resident.")
    return any(key[-1] == capped.FAULT for key in counts)


def _table(counts: Counter[tuple[str, ...]]) -> list[str]:
    kinds = (capped.SUCCESS, capped.REFUSED, capped.TOO_LARGE, capped.UNCHECKED, capped.FAULT)
    rows = sorted({key[:-1] for key in counts}, key=lambda row: (COMMANDS.index(row[0]), row))
    cells = [[*row, *(str(counts[*row, kind]) for kind in kinds)] for row in rows]
    return table([["command", "format", "mutated", *kinds], *cells])


if __name__ == "__main__":
    sys.exit(main())
