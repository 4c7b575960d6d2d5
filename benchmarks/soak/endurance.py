"""Call `deploy` many times in one process, and fail if its memory, threads, files or children grow."""

import argparse
import gc
import os
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import psutil

import tinykiln

DIGITS = Path(__file__).parents[2] / "examples" / "digits"
CALLS: tuple[dict[str, Any], ...] = (
    {"model": DIGITS / "digits_int8.tflite"},
    {"model": DIGITS / "digits_int8.tflite", "board": "host"},
    {"model": DIGITS / "digits_int8.tflite", "board": "virtual-u55"},
    {"model": DIGITS / "digits_int8.tflite", "board": "mps3-an547", "profile": True},
    {"model": DIGITS / "digits.onnx", "calibration": DIGITS / "calibration.npz", "board": "virtual-m0"},
)
MOST_GROWTH = 0.05
"""Of the memory, from a quarter of the way to the end. Allocators settle before that."""


class Use(NamedTuple):
    mebibytes: float
    threads: int
    files: int
    children: int

    def holds_more_than(self, earlier: "Use") -> bool:
        """Of anything but memory."""
        return any(now > then for now, then in zip(self[1:], earlier[1:], strict=True))


def use_after(calls: int) -> Use:
    with tempfile.TemporaryDirectory(prefix="tinykiln-soak-") as folder:
        for number in range(calls):
            result = tinykiln.deploy(**CALLS[number % len(CALLS)], samples=2, output=folder)
            assert result.passed, result.failures
    gc.collect()
    own = psutil.Process()
    return Use(
        own.memory_info().rss / 2**20, own.num_threads(), own.num_fds(), len(own.children(recursive=True))
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak.endurance", description=__doc__)
    parser.add_argument("--count", type=int, default=200)
    count = parser.parse_args().count
    os.environ["TINYKILN_NO_CACHE"] = "1"
    early, late = use_after(count // 4), use_after(count - count // 4)
    print(f"After {count // 4} calls: {early}", f"After {count} calls: {late}", sep="\n")
    return late.holds_more_than(early) or late.mebibytes > (1 + MOST_GROWTH) * early.mebibytes


if __name__ == "__main__":
    sys.exit(main())
