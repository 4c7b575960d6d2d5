"""The split between the NPU and the CPU, as text that the terminal and the page both lay out."""

from typing import TYPE_CHECKING

from tinykiln.report.layers import Column
from tinykiln.report.names import short_names
from tinykiln.report.units import counted, milliseconds, size

if TYPE_CHECKING:
    from tinykiln.flows.results import NpuResult

FUNCTIONAL = "from a functional model of the NPU, which has no timing; they are not from silicon"


def split(npu: "NpuResult") -> str:
    if not npu.jobs:
        return "nothing runs on the NPU"
    layers, jobs = sum(len(job.layers) for job in npu.jobs), counted(len(npu.jobs), "job")
    if not npu.cpu_layers:
        return f"{'the one layer' if layers == 1 else f'all {layers:,} layers'} on the NPU, in {jobs}"
    macs = npu.macs + npu.cpu_macs
    share = f" and {npu.macs / macs:.1%} of the MACs" if macs else ""
    return f"{layers:,} of {layers + len(npu.cpu_layers):,} layers{share} on the NPU, in {jobs}"


def estimate(npu: "NpuResult") -> str:
    time = f"{milliseconds(npu.estimated_milliseconds)} ms at {npu.clock_hz / 1e6:g} MHz"
    return f"{npu.estimated_cycles:,} cycles, or {time}, by Vela's estimate"


def npu_facts(npu: "NpuResult | None") -> list[tuple[str, str]]:
    if npu is None:
        return []
    settings = f"{npu.name}, {npu.system_config}, {npu.memory_mode}"
    rows = [("NPU", settings + ", through Arm's driver" * (npu.driver == "arm")), ("Split", split(npu))]
    if not npu.jobs:
        return rows
    weights, stream = (sum(getattr(job, key) for job in npu.jobs) for key in ("weights", "stream"))
    memory = f"{size(max(job.scratch for job in npu.jobs))} of the arena"
    memory += f", {size(npu.fast_memory)} of dedicated SRAM besides" if npu.fast_memory else ""
    return [
        *rows,
        ("NPU memory", f"{memory}; {size(weights)} of weights and {size(stream)} of commands in flash"),
        ("NPU time", estimate(npu)),
        *(("" if number else "Slow layers", remark) for number, remark in enumerate(slow_layers(npu))),
        ("Results", FUNCTIONAL if npu.functional_model else ""),
    ]


def cpu_columns(npu: "NpuResult") -> list[Column]:
    """Decoding is many small layers that the user did not write, so it has one row."""
    layers = [layer for layer in npu.cpu_layers if not layer.name.startswith("decode/")]
    operators, decoding = [layer.operator for layer in layers], len(npu.cpu_layers) - len(layers)
    rows = list(
        zip(
            short_names([x.name for x in layers], operators),
            operators,
            (x.reason for x in layers),
            strict=True,
        )
    )
    rows += [("decode", counted(decoding, "layer"), "the NPU cannot decode boxes or a class map")] * bool(
        decoding
    )
    return [
        Column(title, [row[at] for row in rows]) for at, title in enumerate(("On the CPU", "Operator", "Why"))
    ]


def job_columns(npu: "NpuResult") -> list[Column]:
    jobs = npu.jobs
    kinds = [
        ", ".join(f"{job.operators.count(kind)} {kind}" for kind in dict.fromkeys(job.operators))
        for job in jobs
    ]
    return [
        Column("NPU job", [job.name for job in jobs]),
        Column("Arena", [size(job.scratch) for job in jobs], numeric=True),
        Column("Weights", [size(job.weights) for job in jobs], numeric=True),
        Column("Commands", [size(job.stream) for job in jobs], numeric=True),
        Column("Estimated cycles", [f"{job.cycles:,}" for job in jobs], numeric=True),
        Column("Layers", kinds),
    ]


def layer_columns(npu: "NpuResult") -> list[Column]:
    placed = [(number, layer) for number, job in enumerate(npu.jobs, 1) for layer in job.costs]
    layers = [layer for _, layer in placed]
    operators = [layer.operator for layer in layers]
    total = npu.estimated_cycles or 1
    return [
        Column("On the NPU", short_names([layer.name for layer in layers], operators)),
        *([Column("Job", [str(number) for number, _ in placed], numeric=True)] if len(npu.jobs) > 1 else []),
        Column("Operator", [layer.operator + " (!)" * bool(layer.remark) for layer in layers]),
        Column("MACs", [f"{x.macs:,}" if x.macs else "" for x in layers], numeric=True),
        Column("Estimated cycles", [f"{x.cycles:,}" for x in layers], numeric=True),
        Column("Share", [f"{x.cycles / total:.1%}" for x in layers], numeric=True),
        Column("SRAM traffic", [size(x.sram_bytes) if x.sram_bytes else "" for x in layers], numeric=True),
        Column(
            "Flash or DRAM traffic",
            [size(x.external_bytes) if x.external_bytes else "" for x in layers],
            numeric=True,
        ),
    ]


def slow_layers(npu: "NpuResult") -> list[str]:
    """Each remark once for each operator, the costliest first."""
    marked: dict[tuple[str, str], list[int]] = {}
    for layer in (layer for job in npu.jobs for layer in job.costs):
        if layer.remark:
            marked.setdefault((layer.operator, layer.remark), []).append(layer.cycles)
    return [
        f"{counted(len(cycles), f'{operator} layer')}, {sum(cycles) / npu.estimated_cycles:.0%} of the "
        f"NPU's time: {remark}"
        for (operator, remark), cycles in sorted(marked.items(), key=lambda item: -sum(item[1]))
    ]
