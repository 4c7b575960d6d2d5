"""Runs Vela's compiler as a child process; see vela.py.

Each request and each reply is a line of JSON. What Vela prints goes to standard error. The compiler is
called as Vela's command line calls it, which spares the files and half a second of imports.
"""

import base64
import json
import os
import sys
from typing import Any


def _costs(database: Any) -> list[tuple[int, int, int, int, int]]:
    """The fields of a `job.OperatorCost` for each of the NPU's operations."""

    def rows(name: str) -> dict[str, dict[str, str]]:
        table = database.tables[name]
        return {row[0]: dict(zip(table.header, row, strict=False)) for row in table.data}

    def traffic(row: dict[str, str], direction: str, memory: str = "") -> int:
        uses = tuple(f"{use}_{direction}" for use in ("FeatureMap", "Weights", "Scales", "Lut"))
        return sum(int(row[key] or 0) for key in row if key.endswith(uses) and key.lower().startswith(memory))

    sources, details, costs = rows("source"), rows("perf_debug"), []
    for key, row in rows("perf").items():
        operator = int(sources.get(row["source_id"], {}).get("ext_key", -1))
        sram, external = (
            sum(traffic(details[key], way, memory) for way in ("read", "write") for memory in memories)
            for memories in (("sram",), ("dram", "onchipflash", "offchipflash"))
        )
        costs.append((operator, int(row["op_cycles"]), int(row["npu_cycles"]), sram, external))
    return costs


def _compile(request: dict[str, str]) -> dict[str, Any]:
    from ethosu import regor

    model = base64.b64decode(request["model"])
    job = regor.compile(request["family"], model, "TFLITE", request["system"], options=request["options"])
    return {
        "payload": base64.b64encode(job.command_stream).decode(),
        "weights": base64.b64encode(job.read_only.data).decode(),
        "scratch": job.scratch.size,
        "fast": job.scratch_fast.size,
        "inputs": [(x.region, x.address) for x in job.inputs],
        "outputs": [(x.region, x.address) for x in job.outputs],
        "cycles": job.perf_report.totalCycles,
        "costs": _costs(job.opt_database),
    }


def main() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin:
        try:
            reply = _compile(json.loads(line))
        except Exception as error:
            reply = {"error": str(error).strip() or type(error).__name__}
        sys.stdout.flush()
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
