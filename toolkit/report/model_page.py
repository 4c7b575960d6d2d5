"""The HTML report of deploy, inspect and profile."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from tinykiln.flows.options import StrPath
from tinykiln.flows.results import DeployResult, InspectResult, ProfileResult, QuantizeResult
from tinykiln.output.writing import check_report_path
from tinykiln.report import layers as columns
from tinykiln.report import npu, quantize_page, stream, units
from tinykiln.report.model_charts import arena_chart, cost_chart
from tinykiln.report.page import Figure, write_page
from tinykiln.report.quantization import accuracy_change
from tinykiln.report.score_charts import ScoreSections
from tinykiln.report.scores import real_time, score_rows
from tinykiln.report.units import size

if TYPE_CHECKING:
    from tinykiln.metrics import Scorecard


def write_report(result: DeployResult | InspectResult | ProfileResult | QuantizeResult, path: StrPath) -> str:
    """Write a result of `deploy`, `validate`, `quantize_model`, `inspect_model` or `profile` as an HTML page.

    The page of a deployment has the cost and the quantization error of each layer if `deploy` was given
    `profile=True`. If another file has that name, it is kept as a backup, and the returned note says where.
    Raises `InputError` if `path` cannot be written.
    """
    check_report_path(Path(path))
    if isinstance(result, QuantizeResult):
        return quantize_page.write_quantize_page(result, Path(path)) or ""
    if isinstance(result, InspectResult):
        plan, profile, failures = result, None, list(result.failures)
        verdict = "Fail" if failures else "Fits" if result.board else "Planned"
        target = f"{result.board} ({result.cpu})" if result.board else result.cpu
    else:
        plan, failures, target = result.inspection, list(result.failures), units.where_it_ran(result)
        profile = result.profile if isinstance(result, DeployResult) else result
        verdict = "Fail" if failures else "Pass" if isinstance(result, DeployResult) else "Profiled"
    profile = profile if profile and profile.layers else None
    layers = profile.layers if profile else plan.layers
    notes = {
        units.PORTABLE_ONLY: isinstance(result, DeployResult) and result.portable_only,
        units.REPLANNED: plan.replanned,
        units.OTHER_PLAN: profile and not profile.same_plan,
        result.note: result.note,
    }
    quantized = result.quantization
    card = result.scorecard if isinstance(result, DeployResult) else None
    tuned = units.autotune_facts(result) if isinstance(result, DeployResult) else []
    return write_page(
        Path(path),
        "model.html.j2",
        title=result.model.name,
        subtitle=target,
        verdict=verdict,
        failures=failures,
        notes=list(result.npu.warnings if result.npu else ())
        + [note for note, applies in notes.items() if applies]
        + (quantize_page.notes(quantized) if quantized else []),
        figures=list(_figures(result, plan)),
        deployment=result if isinstance(result, DeployResult) else None,
        profile=profile,
        scores=card
        and ScoreSections(
            card, _float_scorecard(result), with_confusion=not (quantized and quantized.accuracy is not None)
        ),
        quantization=quantize_page.Sections(quantized) if quantized else None,
        npu_facts=[row for row in npu.npu_facts(result.npu) if row[1]],
        npu_tables=[table(result.npu) for table in (npu.job_columns, npu.layer_columns, npu.cpu_columns)]
        if result.npu
        else [],
        autotune_facts=[row for row in tuned if row[1]],
        stream_facts=[row for row in stream.stream_facts(result.stream) if row[1]],
        stream_table=stream.fact_columns(result.stream) if result.stream else None,
        stream_key=stream.FACTS_KEY,
        arena=size(plan.arena),
        arena_chart=arena_chart(plan),
        cost_chart=cost_chart(profile) if profile else None,
        layers=layers,
        stages=columns.depth_first_stages(layers),
        columns=[
            *columns.identity_columns(layers),
            *columns.plan_columns(layers),
            *(columns.cost_columns(profile) if profile else columns.time_columns(plan)),
        ],
        loops=columns.loop_notes(layers),
        remarks=columns.remarks(layers),
    )


def _float_scorecard(result: DeployResult | InspectResult | ProfileResult) -> "Scorecard | None":
    """If it is of the same samples."""
    quantized = result.quantization
    return quantized.float_scorecard if quantized and quantized.evaluated_on == "data" else None


def _figures(result: DeployResult | InspectResult | ProfileResult, plan: InspectResult) -> Iterator[Figure]:
    if isinstance(result, DeployResult):
        matches = f"{result.samples - result.mismatches:,} of {result.samples:,}"
        recording = "As one recording. " * (result.sequence and not result.call_seconds)
        are_calls = result.stream or (result.sequence and result.call_seconds)
        title = f"{'Calls' if are_calls else 'Samples'} that match"
        share = f"On the board, {units.board_share(result)}. " if result.host else ""
        yield Figure(title, matches, f"{share}{recording}Import: {units.source_check(result)}")
        if host := result.host:
            matches = f"{host.samples - host.mismatches:,} of {host.samples:,}"
            yield Figure(f"{title} on the host", matches, "as portable C")
        if result.accuracy is not None:
            before = f", from {accuracy_change(result.quantization)}" if result.quantization else ""
            yield Figure(
                "Accuracy",
                f"{result.accuracy:.2%}",
                f"top-1, {units.accuracy_source(result)}{before}{stream.accuracy_basis(result.stream)}",
            )
        yield from (Figure(*row) for row in score_rows(result.scorecard, _float_scorecard(result)))
    if result.quantization:
        yield quantize_page.likeness(result.quantization)
    if isinstance(result, InspectResult):
        yield Figure("MACs", f"{plan.macs:,}", f"in {len(plan.layers)} layers")
    elif result.ticks:
        time = f"{units.milliseconds(result.milliseconds)} ms" if result.milliseconds else f"{result.ticks:,}"
        yield Figure("Inference", time, units.time_taken(result))
    elif result.cycles and result.milliseconds:
        note = (
            f"{result.cycles:,} {result.timing} cycles at {units.clock(result.cycles, result.milliseconds)}"
        )
        yield Figure("Inference", f"{units.milliseconds(result.milliseconds)} ms", note)
    elif result.instructions and units.counts_only_the_cpu(result):
        yield Figure("CPU", f"{result.instructions:,}", "instructions, without the NPU's work")
    elif result.instructions:
        yield Figure("Inference", f"{result.instructions:,}", "instructions, which are not time")
    estimate = (
        units.estimated_time(plan) if isinstance(result, InspectResult) else units.estimate_beside_run(result)
    )
    if estimate and plan.estimated_cycles:
        duration = plan.estimated_milliseconds
        value = f"{units.milliseconds(duration)} ms" if duration else f"{plan.estimated_cycles:,}"
        yield Figure("Estimate", value, estimate)
    if not isinstance(result, ProfileResult) and (row := real_time(result)):
        yield Figure(*row)
    if result.stream:
        yield Figure("Delay", f"{result.stream.delay:,}", "frames before the outputs are valid")
        if result.stream.saving:
            yield Figure("Saving", stream.times(result.stream.saving), stream.saving_basis(result.stream))
    if result.npu and result.npu.jobs:
        time = f"{units.milliseconds(result.npu.estimated_milliseconds)} ms"
        yield Figure("NPU", time, f"by Vela's estimate; {npu.split(result.npu)}")
    if isinstance(result, DeployResult):
        in_ram, in_flash = units.memory_notes(result)
        yield _memory("RAM", result.ram, result.board_ram, in_ram)
        if plan.state:
            yield Figure("State", size(plan.state), "of that RAM, kept from one run to the next")
        yield _memory("Flash", result.flash, result.board_flash, in_flash)
    else:
        yield _memory("RAM", plan.ram, plan.board_ram, units.ram_parts(plan))
        parts = "weights alone" if units.without_code(plan.cpu) else "code and weights"
        yield _memory("Flash", plan.flash, plan.board_flash, parts)
    for each in plan.banks:
        yield Figure(each.bank, size(each.size), f"holds the {each.holds}")


def _memory(label: str, used: int, available: int | None, note: str) -> Figure:
    if not available:
        return Figure(label, size(used), note)
    return Figure(label, size(used), f"of {size(available)}; {note}", used / available)
