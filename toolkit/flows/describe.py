"""Turns the pipeline's values into the results that the user gets."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

from tinykiln.boards import Board
from tinykiln.flows.banks import bank_uses
from tinykiln.flows.build import Build
from tinykiln.flows.dataset import Dataset
from tinykiln.flows.dut import Dut
from tinykiln.flows.model import Model
from tinykiln.flows.results import CompileResult, DeployResult, InspectResult, Layer, NpuResult, joined_notes
from tinykiln.flows.validation.compare import DutRun
from tinykiln.formats.source_check import SourceCheck
from tinykiln.targets.library import Library

TRACED = "the library was compiled with --profile, and its cost here includes timing each layer"


def describe_verdict(
    model: Model,
    data: Dataset,
    build: Build,
    dut: Dut,
    run: DutRun,
    source: SourceCheck,
    failures: Sequence[str],
) -> DeployResult:
    library, image, board = build.library, build.image, dut.chip
    card, cost, seconds = run.scorecard, dut.cost(run.counters), _call_seconds(model, data)
    notes = (
        model.note,
        *data.notes,
        *(card.notes if card else ()),
        run.note,
        _state_note(library, data.sequence),
    )
    return DeployResult(
        verdict="fail" if failures else "pass",
        failures=tuple(failures),
        model=model.path,
        board=dut.board.name if dut.board else None,
        cpu=dut.cpu,
        portable_only=dut.is_host,
        emulator=dut.emulator,
        replanned=build.replanned,
        samples=run.samples,
        mismatches=run.mismatches,
        first_differing_layer=run.layer_mismatch.layer if run.layer_mismatch else None,
        host=run.host,
        accuracy=run.accuracy,
        accuracy_output=card.output if card and run.accuracy is not None else None,
        metrics=card.metrics if card else {},
        scorecard=card,
        source_check=source.status,
        source_runtime=source.runtime,
        source_detail=source.detail,
        library_equals=source.equals,
        ram=image.total_ram - library.frame,
        frame=library.frame,
        banks=bank_uses(library, build.linked),
        board_ram=board.total_ram if board else None,
        flash=image.total_flash if board else library.flash,
        board_flash=board.total_flash if board else None,
        stack=run.counters.stack if run.counters and board else None,
        stack_reserved=len(image.stack),
        **cost,
        **estimate_beside_run(build),
        model_sha256=model.sha256,
        library_sha256=library.digest.hex(),
        inspection=describe_plan(model, build),
        note=joined_notes(*notes, TRACED * library.traced, dut.note),
        npu=describe_npu(library, board),
        sequence=data.sequence or model.stream is not None,
        stream=run.stream,
        quantization=model.quantization,
        call_seconds=seconds,
        core_share=cost["milliseconds"] / 1000 / seconds if cost["milliseconds"] and seconds else None,
    )


def _call_seconds(model: Model, data: Dataset) -> float | None:
    if data.samples and data.samples.played:
        return data.samples.played[0].step
    intake = data.options.intake
    return intake.samples / intake.sample_rate if intake and intake.sample_rate and not model.stream else None


class Estimate(TypedDict, total=False):
    """Fields of a result."""

    estimated_cycles: int
    estimated_milliseconds: float | None


def estimate(build: Build) -> Estimate:
    cycles = sum(layer.estimate for layer in describe_layers(build.library))
    clock_hz = build.board.clock_hz if build.board else None
    return {
        "estimated_cycles": cycles,
        "estimated_milliseconds": 1000 * cycles / clock_hz if clock_hz else None,
    }


def estimate_beside_run(build: Build) -> Estimate:
    """Nothing for a library whose estimates may be for another chip, or leave out an NPU's part."""
    npu, is_for_chip = build.library.npu, build.board and not build.board.is_host
    return estimate(build) if is_for_chip and not (npu and npu.regions) else {}


def _state_note(library: Library, sequence: bool) -> str:
    if library.stream:
        return ""
    if sequence and not library.state:
        return (
            "the model has no state, so --sequence changes nothing; use --state IN=OUT to feed an "
            "output back to an input"
        )
    if library.state and not sequence:
        return (
            "the model has state, which was reset before each sample; --sequence runs them as one recording"
        )
    return ""


def describe_compiled(
    model: Model, data: Dataset, build: Build, source: SourceCheck, files: tuple[Path, ...]
) -> CompileResult:
    library = build.library
    return CompileResult(
        model=model.path,
        cpu=library.cpu.name,
        replanned=build.replanned,
        float_abi=library.float_abi,
        ram=library.ram,
        arena=library.arena,
        state=library.state,
        stack=library.stack,
        frame=library.frame,
        banks=bank_uses(library, build.linked),
        flash=library.flash,
        library_sha256=library.digest.hex(),
        files=files,
        source_check="match" if source.status == "match" else "not run",
        source_runtime=source.runtime,
        source_detail=source.detail,
        library_equals=source.equals,
        note=joined_notes(model.note, *data.notes, build.note),
        npu=describe_npu(library),
        quantization=model.quantization,
        stream=model.stream_result,
    )


def describe_plan(model: Model, build: Build) -> InspectResult:
    library, board = build.library, None if build.library.is_portable else build.board
    return InspectResult(
        model=model.path,
        cpu=library.cpu.name,
        board=board.name if board else None,
        board_ram=board.total_ram if board else None,
        board_flash=board.total_flash if board else None,
        replanned=build.replanned,
        ram=library.ram,
        arena=library.arena,
        state=library.state,
        stack=library.stack,
        frame=library.frame,
        banks=bank_uses(library, build.linked),
        flash=library.flash,
        macs=sum(layer.macs for layer in library.layers),
        layers=describe_layers(library),
        regions=library.regions,
        **estimate(build),
        clock_hz=board.clock_hz if board else None,
        tuned_on=build.tuned_on,
        call_seconds=model.signal.seconds if model.signal else None,
        npu=describe_npu(library),
    )


def describe_layers(library: Library) -> tuple[Layer, ...]:
    peak = max((layer.live for layer in library.layers), default=0)
    jobs = {region.name: region.cycles for region in library.npu.regions} if library.npu else {}
    return tuple(
        Layer(
            index=index,
            name=layer.name,
            operator=layer.operator,
            shape=tuple(map(int, layer.shape)),
            layout=layer.layout,
            kernel=layer.kernel,
            remark=layer.remark,
            macs=int(layer.macs),
            weights=int(layer.weights),
            live_ram=int(layer.live),
            peak=bool(layer.live == peak),
            stage=layer.stage,
            ring_rows=int(layer.ring_rows),
            estimate=0 if library.is_portable else layer.estimate,
            loop=layer.loop,
            repeats=int(layer.repeats),
            npu_cycles=jobs.get(layer.name),
        )
        for index, layer in enumerate(library.layers)
    )


def describe_npu(library: Library, ran_on: Board | None = None) -> NpuResult | None:
    if (npu := library.npu) is None:
        return None
    jobs = {region.name for region in npu.regions}
    return NpuResult(
        name=npu.name,
        driver=npu.driver,
        system_config=npu.system_config,
        memory_mode=npu.memory_mode,
        vela_config=npu.vela_config,
        vela_version=npu.vela_version,
        clock_hz=npu.clock,
        jobs=npu.regions,
        cpu_layers=npu.cpu_layers,
        macs=npu.macs,
        cpu_macs=sum(int(layer.macs) for layer in library.layers if layer.name not in jobs),
        estimated_cycles=npu.cycles,
        estimated_milliseconds=1000 * npu.cycles / npu.clock,
        fast_memory=npu.fast_memory,
        functional_model=bool(npu.regions and ran_on and ran_on.emulator),
        warnings=npu.warnings,
    )
