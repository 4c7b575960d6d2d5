"""Take seeded mutations of every other file that users give through its reader, and count how they end."""

import argparse
import gc
import os
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.fuzz import capped
from benchmarks.fuzz.readers import Reader, readers
from tinykiln.errors import KilnError
from tinykiln.report.text import table

_KINDS = (capped.SUCCESS, capped.REFUSED, capped.FAULT)


def _read(reader: Reader, path: Path, number: int) -> int:
    path.write_bytes(reader.damaged(number))
    try:
        reader.read(path)
    except KilnError as error:
        print(f"Error: {error}")
        return error.exit_status
    return 0


def run_cases(reader: Reader, numbers: range) -> Iterator[tuple[int, capped.Outcome]]:
    with tempfile.TemporaryDirectory(prefix="tinykiln-fuzz-") as folder:
        path = reader.laid_out(Path(folder, "case"))
        reader.read(path)  # which also loads what every fork needs
        gc.freeze()
        for batch in capped.batches(numbers):
            yield from zip(batch, capped.run([partial(_read, reader, path, n) for n in batch]), strict=True)


def main() -> int:
    os.environ["TINYKILN_NO_CACHE"] = "1"
    known = {reader.name: reader for reader in readers()}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fuzz.files", description=__doc__)
    parser.add_argument("--count", type=int, default=-(-90_000 // len(known)), help="for each reader")
    parser.add_argument("--first", type=int, default=0, help="the number of each reader's first case")
    parser.add_argument("--only", nargs="+", choices=known, default=known, metavar="FILE", help="readers")
    parser.add_argument("--keep", type=Path, help="a folder for the files that show a fault")
    arguments = parser.parse_args()
    rows, total, slowest, largest = [], Counter[str](), 0.0, 0
    for reader in map(known.__getitem__, arguments.only):
        counts, seconds = Counter[str](), 0.0
        for number, outcome in run_cases(reader, range(arguments.first, arguments.first + arguments.count)):
            counts[outcome.kind] += 1
            seconds += outcome.cpu_seconds
            slowest, largest = max(slowest, outcome.cpu_seconds), max(largest, outcome.peak_bytes)
            if outcome.needs_a_look:
                print(f"case {number} of {reader.name}: {outcome.kind} ({outcome.status})")
                print(outcome.excerpt, flush=True)
                if arguments.keep:
                    arguments.keep.mkdir(parents=True, exist_ok=True)
                    (arguments.keep / f"{number}-{reader.name}").write_bytes(reader.damaged(number))
        rows.append([reader.name, *(str(counts[kind]) for kind in _KINDS), f"{seconds:.1f}"])
        print(*rows[-1], file=sys.stderr)
        total += counts
    last = ["all", *(str(total[kind]) for kind in _KINDS), ""]
    print(*table([["file", *_KINDS, "CPU seconds"], *rows, last]), sep="\n")
    print(f"At most {slowest:.1f} s of CPU and {largest / 1e6:.0f} MB resident.")
    return total[capped.FAULT] > 0


if __name__ == "__main__":
    sys.exit(main())
