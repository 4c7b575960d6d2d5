"""The valid files that are mutated, and the case that each number stands for."""

import importlib
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

from benchmarks.fuzz import onnx, tflite, values

TESTS = Path(__file__).parents[2] / "tests"
_LARGEST_SEED = 12_000
Seeds = dict[str, bytes]
"""By file name."""


@dataclass(frozen=True)
class FuzzCase:
    seed: str
    is_structural: bool
    data: bytes

    @property
    def suffix(self) -> str:
        return Path(self.seed).suffix


def from_tests(module: str) -> Any:
    if str(TESTS) not in sys.path:
        sys.path.append(str(TESTS))
    return importlib.import_module(module)


def exported_models() -> list[Seeds]:
    """Whole models from converters, with loops, state and quantization among them."""
    found = [sorted((TESTS / "models").rglob(f"*.{suffix}")) for suffix in ("tflite", "onnx")]
    return [
        {path.name: path.read_bytes() for path in paths if path.stat().st_size <= _LARGEST_SEED}
        for paths in found
    ]


def single_layers() -> list[Seeds]:
    """Every operator: the rows of the operator suite, and ONNX's own cases."""
    rows, nodes = map(from_tests, ("operators.rows", "formats.test_onnx_node_cases"))
    usable = (case for case in nodes.cases() if not nodes.excuse(case))
    groups = [
        {f"{name}.tflite": rows.model_file({"layer": row}) for name, row in rows.all_cases().items()},
        {f"{case.name}.onnx": nodes.bound(case)[0].SerializeToString() for case in usable},
    ]
    return [{name: data for name, data in group.items() if len(data) <= _LARGEST_SEED} for group in groups]


def make_case(number: int, groups: Sequence[Seeds]) -> FuzzCase:
    """The groups take turns, and so do the two kinds of mutation."""
    rng, seeds = Random(number), groups[number % len(groups)]
    name, is_structural = rng.choice(sorted(seeds)), bool(number // len(groups) % 2)
    aware = onnx.mutate if name.endswith(".onnx") else tflite.mutate
    return FuzzCase(name, is_structural, (aware if is_structural else values.mutate_bytes)(seeds[name], rng))
