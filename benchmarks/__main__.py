"""Measure the MLPerf Tiny models and a sweep of layers, and print the figures beside the baseline's."""

import argparse
import itertools
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks import charts, sweep, tables
from benchmarks.models import BASELINE, CASES, Case, record
from benchmarks.tables import DOCS

SWEEP_SEEDS = 12


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("folder", type=Path, help="holds mlperf_kws_int8.tflite and the other four")
    parser.add_argument("--write", action="store_true", help="also update the manual and the record")
    arguments = parser.parse_args()
    if missing := [name for name in BASELINE if not (arguments.folder / f"{name}.tflite").is_file()]:
        parser.error(f"{arguments.folder} has no .tflite file for {', '.join(missing)}")
    with ProcessPoolExecutor() as pool:
        results = dict(
            zip(CASES, pool.map(Case.measure, CASES, itertools.repeat(arguments.folder)), strict=True)
        )
        layers = itertools.product(sweep.KINDS, range(SWEEP_SEEDS), sweep.SWEPT)
        samples = list(pool.map(sweep.sample, *zip(*layers, strict=True)))
    sections = {
        "speed": tables.speed(results),
        "milliseconds": tables.milliseconds(results),
        "memory": tables.memory(results),
        "dead channels": tables.dead_channels(results),
        "sweep": tables.sweep(samples),
    }
    print("\n\n".join(sections.values()))
    if arguments.write:
        for name, table in sections.items():
            tables.write(name, table)
        charts.speed(results, DOCS / "images" / "speed.png")
        charts.sweep(samples, DOCS / "images" / "sweep.png")
        record(results)


if __name__ == "__main__":
    main()
