"""Deploy random graphs with random options, on every back end, flash timing, memory layout and NPU."""

import argparse
import importlib
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

import tinykiln
from benchmarks.fuzz.cases import TESTS
from tinykiln.boards import find_board
from tinykiln.formats.source_check.result import ONLY_FLAT
from tinykiln.formats.tflite import serialize
from tinykiln.report.text import table
from tinykiln.targets.ethos_u.target import NPUS

PASS, REFUSED, FAULT = "pass", "refused", "fault"
TIMED_LIKE = ("nrf52840-dk", "nucleo-f429zi", "nucleo-h743zi", "nucleo-u575zi-q", "pico", "pico2")


def _model(seed: int, folder: Path) -> dict[str, Any]:
    """Two in three are int8 with branches. The others are float, and most of those are quantized."""
    sys.path.append(str(TESTS))
    branching, floats = map(importlib.import_module, ("support.branching_graphs", "support.float_graphs"))
    rng, choose, options = np.random.default_rng(seed), Random(seed), dict[str, Any]()
    if seed % 3:
        graph = branching.random_branching_graph(rng)
    else:
        graph = floats.network(choose.choices(sorted(floats.BLOCKS), k=choose.randint(1, 4)), rng)
        np.savez(folder / "x.npz", x=rng.standard_normal((24, *graph.inputs[0].shape[1:]), np.float32))
        if precision := choose.choice([{}, {"io": "float"}, {"activations": "int16"}, {"weights": "int4"}]):
            options = {"calibration": folder / "x.npz", "min_fidelity": 0, **precision}
    (folder / "model.tflite").write_bytes(serialize(graph))
    return options


def _target(choose: Random) -> dict[str, Any]:
    emulated = [board for board in tinykiln.list_boards() if board.emulator and not board.has_stand_in]
    board, options = choose.choice(emulated), dict[str, Any]()
    if board.is_host:
        return {"board": board}
    if board.name in ("virtual-m0", "virtual-m4") and choose.random() < 0.4:
        cpu = choose.choice(["cortex-m0plus", "cortex-m3"])
        board = board.model_copy(update={"name": f"{board.name} as {cpu}", "cpu": cpu})
    if not board.npu and choose.random() < 0.4:
        timing = find_board(choose.choice(TIMED_LIKE)).flash.timing
        board = board.model_copy(update={"flash": board.flash.model_copy(update={"timing": timing})})
    if board.npu:
        family = board.npu.name.rpartition("-")[0]
        name = choose.choice([each for each in NPUS if each.startswith(family)])
        board = board.model_copy(update={"npu": board.npu.model_copy(update={"name": name})})
    if choose.random() < 0.15:
        options["flash_memory"] = [f"near={choose.choice([8, 16, 32])}K", "far=512K"]
    if choose.random() < 0.1:
        options["code_memory"] = f"hot={choose.choice([1, 4])}K"
    if choose.random() < 0.25:
        options["memory"] = [
            f"bank{at}={choose.choice([1, 2, 4, 12])}K" for at in range(choose.randint(1, 2))
        ]
        options["memory"].append("last=96K")
    return {"board": board, **options}


def _options(choose: Random) -> dict[str, Any]:
    choices: dict[str, list[object]] = {
        "optimize": ["speed", "ram", "ram", "flash"],
        "input_layout": ["bchw", "nhcwb16"],
        "output_layout": ["bchw", "nhcwb16"],
        "max_ram": ["6K", "20K"],
        "self_test": [True],
    }
    chances = {"optimize": 0.7}
    return {
        key: choose.choice(values)
        for key, values in choices.items()
        if choose.random() < chances.get(key, 0.15)
    }


def run_case(seed: int) -> tuple[str, str, str]:
    """The board's name, the outcome, and what was said."""
    choose = Random(f"options {seed}")
    with tempfile.TemporaryDirectory(prefix="tinykiln-soak-") as folder:
        options = _model(seed, Path(folder)) | _target(choose) | _options(choose)
        name = options["board"].name
        shown = options | {"board": options["board"].npu and options["board"].npu.name}
        try:
            result = tinykiln.deploy(Path(folder, "model.tflite"), samples=2, **options)
        except (tinykiln.BudgetError, tinykiln.InputError) as error:
            return name, REFUSED, error.message
        except Exception:
            return name, FAULT, f"{shown}\n{traceback.format_exc()}"
    if len(result.failures) == 1 and ONLY_FLAT in result.failures[0]:
        return name, REFUSED, result.failures[0]
    return name, PASS if result.passed else FAULT, f"{shown}\n{result.failures}"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak.graphs", description=__doc__)
    parser.add_argument("--count", type=int, default=3000)
    parser.add_argument("--first", type=int, default=0, help="the seed of the first case")
    arguments, counts = parser.parse_args(), Counter[tuple[str, str]]()
    for seed in range(arguments.first, arguments.first + arguments.count):
        board, outcome, said = run_case(seed)
        counts[board, outcome] += 1
        if outcome != PASS:
            print(f"seed {seed}, on {board}: {outcome}: {said}", flush=True)
    kinds = (PASS, REFUSED, FAULT)
    rows = [
        [board, *(str(counts[board, kind]) for kind in kinds)] for board in sorted({x for x, _ in counts})
    ]
    print(*table([["board", *kinds], *rows]), sep="\n")
    return any(outcome == FAULT for _, outcome in counts)


if __name__ == "__main__":
    sys.exit(main())
