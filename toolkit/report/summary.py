"""Results as text for a terminal."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from tinykiln.boards.files import HOST
from tinykiln.boards.plain import parse_size
from tinykiln.flows.results import CompileResult, DeployResult, HostScore, InspectResult, Layer, ProfileResult
from tinykiln.report import layers as columns
from tinykiln.report import units
from tinykiln.report.layers import Column
from tinykiln.report.npu import cpu_columns, job_columns, layer_columns, npu_facts
from tinykiln.report.quantize_summary import quantization_section
from tinykiln.report.scores import real_time_facts, recording_facts, score_facts
from tinykiln.report.stream import FACTS_KEY, accuracy_basis, fact_columns, stream_facts
from tinykiln.report.text import facts, paragraph, table, written
from tinykiln.report.units import size

if TYPE_CHECKING:
    from tinykiln.flows.results import NpuResult

BAR_WIDTH = 10


def boards_summary(boards: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """From the keys of each board's file."""
    rows = [
        (
            name,
            keys["cpu"],
            keys.get("npu", {}).get("name", ""),
            *(
                "" if name == HOST else size(cast(int, parse_size(keys[memory]["size"])))
                for memory in ("ram", "flash")
            ),
            keys["tested"],
        )
        for name, keys in boards.items()
    ]
    return [
        *table([("Board", "CPU", "NPU", "RAM", "Flash", "Tested"), *rows]),
        "",
        "None of these has been tested on real hardware.",
    ]


def compile_summary(result: CompileResult) -> list[str]:
    totals = facts(
        ("Plan", units.REPLANNED if result.replanned else ""),
        ("Note", result.note),
        (
            "RAM",
            f"{size(result.ram)} ({units.ram_parts(result)})",
        ),
        ("Flash", size(result.flash) + units.without_code(result.cpu)),
        ("Banks", units.in_banks(result)),
        ("Import", units.source_check(result)),
        ("Equals", result.library_equals),
        ("Float ABI", result.float_abi or "any"),
        *stream_facts(result.stream),
        *npu_facts(result.npu),
        ("Wrote", written(result.files)),
    )
    return [
        f"Compiled {result.model.name} for {result.cpu}",
        *totals,
        *_cpu_table(result.npu),
        *quantization_section(result.quantization),
    ]


def deploy_summary(result: DeployResult) -> list[str]:
    """The first line starts with the verdict."""
    in_ram, in_flash = units.memory_notes(result)
    is_signal = bool(result.call_seconds and result.sequence)
    compared, per = ("calls", "Call") if result.stream or is_signal else ("samples", "Inference")
    basis = f"{accuracy_basis(result.stream)}, from output {result.accuracy_output!r}"

    def matches(run: DeployResult | HostScore) -> str:
        return f"{run.samples - run.mismatches:,} of {run.samples:,} {compared} match the reference"

    outputs = [("Outputs", matches(result) + ", as one recording" * (result.sequence and not is_signal))]
    if result.host:
        basis = f" {units.accuracy_source(result)}{basis}"
        outputs = [
            ("Outputs", f"on the board, {matches(result)}, {units.board_share(result)}"),
            ("", f"on the host, as portable C, {matches(result.host)}"),
        ]
    totals = facts(
        ("Scope", units.PORTABLE_ONLY * result.portable_only),
        *outputs,
        ("Import", units.source_check(result)),
        ("Equals", result.library_equals),
        ("Accuracy", "" if result.accuracy is None else f"{result.accuracy:.2%}{basis}"),
        *score_facts(result.scorecard),
        *recording_facts(result.scorecard),
        ("Plan", units.REPLANNED if result.replanned else ""),
        ("Note", result.note),
        ("RAM", units.share(result.ram, result.board_ram) + f", {in_ram}"),
        ("State", size(result.inspection.state) if result.inspection.state else ""),
        ("Stack", f"{size(result.stack)} used of {size(result.stack_reserved)}" if result.stack else ""),
        ("Flash", units.share(result.flash, result.board_flash) + f", {in_flash}"),
        ("Banks", units.in_banks(result)),
        *npu_facts(result.npu),
        (per, units.instructions_taken(result)),
        ("" if result.instructions else per, units.time_taken(result)),
        ("Modelled", units.estimate_beside_run(result)),
        *real_time_facts(result),
        *units.autotune_facts(result),
        *stream_facts(result.stream),
        ("Wrote", written(result.files)),
        ("Saved", f"the board's outputs in {result.saved_outputs}" if result.saved_outputs else ""),
    )
    headline = f"{result.verdict.upper()}  {result.model.name} on {units.where_it_ran(result)}"
    return [
        headline,
        *totals,
        *_cpu_table(result.npu),
        *quantization_section(result.quantization),
        *paragraph(result.failures),
    ]


def inspect_summary(result: InspectResult) -> list[str]:
    layers, parts = result.layers, units.ram_parts(result)
    peak = Column("", ["< peak" if layer.peak else "" for layer in layers])
    has_rings = any(layer.ring_rows for layer in layers)
    totals = facts(
        ("Plan", units.REPLANNED if result.replanned else ""),
        ("Note", result.note),
        ("RAM", f"{units.share(result.ram, result.board_ram)}: {parts}"),
        ("Flash", units.share(result.flash, result.board_flash) + units.without_code(result.cpu)),
        ("Banks", units.in_banks(result)),
        ("MACs", f"{result.macs:,}"),
        (
            "Call" if result.stream else "Inference",
            units.estimated_time(result) if result.estimated_cycles else "",
        ),
        *real_time_facts(result),
        *stream_facts(result.stream),
        *npu_facts(result.npu),
    )
    target = f"{result.board} ({result.cpu})" if result.board else result.cpu
    notes = ["Ring is how many rows of the output are kept at once."] if has_rings else []
    *plan, live_ram = columns.plan_columns(layers)
    rows = _layer_table(layers, [*plan, *columns.time_columns(result), live_ram, peak], notes)
    return [
        f"{'Planned' if result.passed else 'FAIL '} {result.model.name} for {target}",
        "",
        *rows,
        *paragraph([*_aligned(fact_columns(result.stream)), "", FACTS_KEY] if result.stream else []),
        *paragraph(_aligned(job_columns(result.npu)) if result.npu and result.npu.jobs else []),
        *_npu_table(result.npu),
        *_cpu_table(result.npu),
        "",
        *totals,
        *quantization_section(result.quantization),
        *paragraph(result.failures),
    ]


def profile_summary(result: ProfileResult) -> list[str]:
    layers = result.layers
    most = max((layer.cost for layer in layers), default=0) or 1
    bars = Column("", ["#" * round(BAR_WIDTH * layer.cost / most) for layer in layers])
    is_part = units.counts_only_the_cpu(result)
    macs, not_time = 0 if is_part else result.inspection.macs, ", which are not time" * (not is_part)
    totals = facts(
        ("Plan", units.REPLANNED if result.replanned else ""),
        ("Note", result.note),
        ("Note", "" if result.same_plan else units.OTHER_PLAN),
        ("State", size(result.inspection.state) if result.inspection.state else ""),
        *npu_facts(result.npu),
        ("Inference", units.time_taken(result) or f"{units.instructions_taken(result)}{not_time}"),
        ("Modelled", units.estimate_beside_run(result)),
        ("Per MAC", f"{result.cost / macs:.2f} {result.unit}" if macs else ""),
        *stream_facts(result.stream),
    )
    rows = _layer_table(layers, [columns.macs_column(layers), *columns.cost_columns(result), bars])
    headline = (
        f"{'Profiled' if result.passed else 'FAIL '} {result.model.name} on {units.where_it_ran(result)}"
    )
    return [
        headline,
        *(["", *rows] if layers else []),
        *_npu_table(result.npu),
        *([""] if layers or _npu_table(result.npu) else []),
        *totals,
        *_cpu_table(result.npu),
        *quantization_section(result.quantization),
        *paragraph(result.failures),
    ]


def _layer_table(layers: Sequence[Layer], figures: Sequence[Column], notes: Sequence[str] = ()) -> list[str]:
    index, *identity = columns.identity_columns(layers)
    brackets = [""] * len(layers)
    for stage in columns.depth_first_stages(layers):
        brackets[stage.start : stage.stop] = ["/", *"|" * (len(stage) - 2), "\\"]
    if any(brackets):
        identity.insert(0, Column("", brackets))
        notes = ["Bracketed layers run depth first, taking turns a few rows at a time.", *notes]
    remarks = [f"(!) {remark}" for remark in columns.remarks(layers)]
    return [
        *_aligned([index, *identity, *figures]),
        *paragraph([*notes, *columns.loop_notes(layers), *remarks]),
    ]


def _npu_table(npu: "NpuResult | None") -> list[str]:
    return paragraph(_aligned(layer_columns(npu)) if npu and any(job.costs for job in npu.jobs) else [])


def _cpu_table(npu: "NpuResult | None") -> list[str]:
    return paragraph(_aligned(cpu_columns(npu)) if npu and npu.cpu_layers else [])


def _aligned(parts: Sequence[Column]) -> list[str]:
    aligned = []
    for column in parts:
        cells = [column.title, *column.cells]
        width = max(map(len, cells)) if column.numeric else 0
        aligned.append([cell.rjust(width) for cell in cells])
    return table(list(zip(*aligned, strict=True)))
