"""The public calls. Each takes the steps of the pipeline that it needs."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from tinykiln.boards import find_board
from tinykiln.cores import PORTABLE
from tinykiln.device.connect import check_available
from tinykiln.errors import BudgetError, InputError, VerdictError
from tinykiln.firmware.files import firmware_files
from tinykiln.flows.build import BuildSpec, spec_for_dut, spec_for_flags
from tinykiln.flows.describe import describe_compiled, describe_plan
from tinykiln.flows.dut import choose_dut
from tinykiln.flows.folder.export import extra_files, plan_export, recorded_options
from tinykiln.flows.npu import named_npu
from tinykiln.flows.options import DEFAULT_BOARD, Options, Progress, StrPath, keywords
from tinykiln.flows.pipeline import build_for_dut, build_model, load, quantize, reach_verdict
from tinykiln.flows.profile import profile_on_dut, with_measured_saving
from tinykiln.flows.quantization.candidates import read_candidate
from tinykiln.flows.request import open_request
from tinykiln.flows.results import (
    CompileResult,
    DeployResult,
    InspectResult,
    ProfileResult,
    QuantizeResult,
    joined_notes,
)
from tinykiln.flows.validation.checks import plan_check
from tinykiln.flows.validation.limits import (
    check_estimable,
    check_limits,
    estimate_failures,
    latency_failures,
)
from tinykiln.flows.validation.source import check_import, import_failures
from tinykiln.output.writing import write_output


def deploy(
    model: StrPath,
    *,
    profile: bool = False,
    progress: Progress | None = None,
    **options: Unpack[keywords.DeployKeywords],
) -> DeployResult:
    """Compile a model file, run it on a board, and check every output against the reference.

    `model` can also be a folder that `compile_model` wrote, whose library is then checked as it is. `board`
    is a name, the path of a board file, or a `Board`. Without it, the model runs on virtual-m4 or, given
    `port`, in your own firmware.

    Each option means what the flag of that name does. A path is a string or a path object, and a flag that
    can be repeated takes a list. A limit is text, as on the command line, or a number: bytes, milliseconds,
    or a share from 0 to 1. `memory` and `flash_memory` also take a dict of sizes by name.

    `profile=True` also measures the cost of each layer and, with `calibration`, its quantization error, as
    --report does. `progress(step, done, total)` is called at each step, and before each sample or trial.
    `total` is 0 in a step with nothing to count.

    A failed verdict is returned, not raised. Raises `InputError` for unusable input, `BudgetError` if the
    model does not fit the board, and `BoardError` if the board or the link fails.
    """
    return reach_verdict(open_request("deploy", model, options, progress), may_flash=True, by_layer=profile)


def validate(
    model: StrPath,
    *,
    profile: bool = False,
    progress: Progress | None = None,
    **options: Unpack[keywords.ValidateKeywords],
) -> DeployResult:
    """Check a board that already holds a model, as `deploy` does, but never write to its flash.

    A model file is compiled again to learn what the board should hold, so give the options that it was
    deployed with. Raises `BoardError` if the board holds anything else. An emulated board with no `port`
    starts with this model. On a real board, `profile=True` cannot measure each layer, since that needs
    another image.
    """
    return reach_verdict(
        open_request("validate", model, options, progress), may_flash=False, by_layer=profile
    )


def compile_model(
    model: StrPath,
    *,
    output: StrPath,
    progress: Progress | None = None,
    **options: Unpack[keywords.CompileKeywords],
) -> CompileResult:
    """Compile a model file, and write its library, header, manifest and example to the folder `output`.

    Give `cpu`, such as "cortex-m4", or `board`, `chip` or `npu`. `labels`, `mean` and `std` go into the
    header. With `calibration`, a float model is quantized first, and that .tflite file is written too.
    `firmware=True` adds the image that `deploy` would flash, and the board need not be attached. `package` is
    one name or a list. Other options take the same forms as in `deploy`.

    Raises `InputError` for unusable input, `BudgetError` if the library does not fit the board or a limit,
    and `VerdictError` if the quantized model or the import fails its check. Nothing is written then.
    """
    request = open_request("compile", model, {**options, "output": output}, progress)
    spec, wanted = spec_for_flags(request.options), request.options.export
    if spec.options.cpu == PORTABLE and (wanted.firmware or wanted.agent):
        flag = "--firmware" if wanted.firmware else "--agent"
        raise InputError(
            f"{flag} needs a Cortex-M, and the target is portable C.",
            f"Choose a Cortex-M with --board or --cpu, or leave out {flag}.",
        )
    if wanted.firmware and spec.board is None:
        raise InputError("--firmware needs a board, not just a CPU.", "For example: --board nrf52840-dk")
    if wanted.profile and not wanted.agent:
        raise InputError(
            "--profile needs --agent, which reports the layers' times.",
            "Add --agent, or leave out --profile.",
        )
    loaded, data = load(request, spec)
    check_estimable(latency := request.options.limits.max_latency, spec, loaded.to_compile)
    loaded = quantize(request, loaded, data, spec)
    if loaded.failures:
        raise VerdictError("\n".join(loaded.failures))
    build, source = build_model(loaded, data, spec), check_import(request, loaded, data)
    if failures := import_failures(source, request.options.limits.allow_unchecked_import):
        raise VerdictError("\n".join(failures))
    if slow := estimate_failures(latency, build):
        raise BudgetError(slow[0], "`tinykiln inspect` shows each layer's time, and `deploy` measures it.")
    export = plan_export(
        Path(output),
        build.library,
        loaded.path,
        recorded_options(request.options, loaded.chain),
        loaded.files,
        extras=extra_files(loaded, build),
        packages=wanted.package,
        agent=wanted.agent,
    )
    files = export.write(firmware_files(build.image, build.board) if wanted.firmware and build.board else {})
    result = describe_compiled(loaded, data, build, source, files)
    return replace(result, note=joined_notes(result.note, *export.notes))


def inspect_model(
    model: StrPath, *, progress: Progress | None = None, **options: Unpack[keywords.InspectKeywords]
) -> InspectResult:
    """Compile a model file, and describe its layers, memory and estimated time. Nothing is run or written.

    Give `cpu` or `board`; the default is a Cortex-M4. It raises the same errors as `compile_model`, except
    that an estimate above `max_latency` is returned in `failures`.
    """
    request = open_request("inspect", model, options, progress)
    asked = request.options
    if not (asked.given.keys() & {"cpu", "board"} or named_npu(asked)):
        asked = asked.updated({"cpu": find_board(DEFAULT_BOARD).cpu})
    spec = spec_for_flags(asked)
    loaded, data = load(request, spec)
    check_estimable(asked.limits.max_latency, spec, loaded.to_compile)
    loaded = quantize(request, loaded, data, spec)
    build = build_model(loaded, data, spec)
    return replace(
        describe_plan(loaded, build),
        note=joined_notes(loaded.note, build.note),
        quantization=loaded.quantization,
        stream=loaded.stream_result,
        failures=tuple(estimate_failures(asked.limits.max_latency, build)),
    )


def profile(
    model: StrPath, *, progress: Progress | None = None, **options: Unpack[keywords.ProfileKeywords]
) -> ProfileResult:
    """Compile a model file, and measure each layer on a board, using the first sample of `data` or noise.

    A time above `max_latency` is returned in `failures`, not raised. A real board is left with the image that
    `deploy` would flash. An exported folder, or your own firmware, gives the cost of each layer only if it
    was compiled with `agent=True` and `profile=True`. The other arguments and the errors are those of
    `deploy`.
    """
    request = open_request("profile", model, options, progress)
    request.announce("Reading the model")
    dut, limits = choose_dut(request), request.options.limits
    dut.refuse_on_host("Profiling")
    spec = spec_for_dut(request.options, dut)
    loaded, data = load(request, spec, with_data=False)
    check_limits(limits, dut)
    data = data.with_samples(request.options.data.data, 1)
    check_available(dut.unit)
    loaded = quantize(request, loaded, data, spec)
    calls = plan_check(loaded, data).until_first_result
    build = build_for_dut(request, loaded, data, spec)
    result, stream = profile_on_dut(request, loaded, build, dut, calls), loaded.stream_result
    if stream and loaded.stream:
        stream = with_measured_saving(stream, loaded, build, result.instructions)
    return replace(
        result,
        failures=tuple(latency_failures(result.milliseconds, limits.max_latency, dut)),
        note=joined_notes(loaded.note, result.note),
        quantization=loaded.quantization,
        stream=stream,
    )


def quantize_model(
    model: StrPath, *, progress: Progress | None = None, **options: Unpack[keywords.QuantizeKeywords]
) -> QuantizeResult:
    """Quantize a float model file on the samples in `calibration`, and measure the accuracy that it loses.

    The figures come from `data`, or else from `calibration`. The .tflite file `output` is written only if the
    verdict is "pass", and without `output` the call only measures. `max_flash` applies to that file or, with
    `cpu` or `board`, to the library that `compile_model` would make of it. With `compare`, another tool's
    quantized file is measured, and nothing is quantized or written.

    A failed verdict is returned, not raised. Raises `InputError` for unusable input, and `BudgetError` if no
    mix of precisions fits `max_flash`.
    """
    request = open_request("quantize", model, options, progress)
    asked, output, other = request.options, request.options.export.output, request.options.data.compare
    spec = _counted_library(asked)
    _check_quantize_options(asked, request.path)
    request.announce("Reading the model and the samples")
    loaded, data = load(request, spec, may_export=False)
    opened, evaluation = loaded.opened, data.evaluation
    assert evaluation
    if other:
        theirs = read_candidate(
            other, evaluation, bool(asked.model.input_shape), opened.pairs, request.progress
        )
        return _noting(evaluation.gated(evaluation.measure(theirs, request.progress, other)), opened.note)
    made = quantize(request, loaded, data, spec, examine_layers=True)
    assert made.quantization
    assert made.quantized_file
    result = evaluation.gated(made.quantization)
    if output is None or not result.passed:
        return _noting(result, opened.note)
    backup = write_output(output, made.quantized_file)
    return _noting(replace(result, files=(output,)), opened.note, backup)


def _noting(result: QuantizeResult, *notes: str) -> QuantizeResult:
    sentences = (f"{note[0].upper()}{note[1:].removesuffix('.')}." for note in notes if note)
    return replace(result, warnings=(*result.warnings, *sentences))


def _counted_library(options: Options) -> BuildSpec | None:
    named = [f"--{name}" for name in ("cpu", "board") if name in options.given]
    if named and options.build.max_flash is None:
        raise InputError(
            f"{named[0]} has no effect on quantizing without --max-flash.",
            f"Add --max-flash, or leave out {named[0]}.",
        )
    return spec_for_flags(options) if named else None


def _check_quantize_options(options: Options, model: Path) -> None:
    output, calibration = options.export.output, options.quantizer.calibration
    if options.data.compare:
        own = (("-o", output), ("--io", options.build.io), ("--max-flash", options.build.max_flash))
        if idle := [flag for flag, value in own if value] + options.flags_that_need("calibration"):
            raise InputError(
                f"--compare quantizes nothing, so {idle[0]} has no effect.", "Leave one of them out."
            )
    elif calibration is None:
        raise InputError("Quantizing needs samples.", "Give --calibration a few hundred typical inputs.")
    if output is None:
        return
    remedy = "For example: -o model_int8.tflite"
    for role, source in {"model": model, "calibration data": calibration, "data": options.data.data}.items():
        with suppress(OSError):
            if source and output.samefile(source):
                raise InputError(f"-o {output} would overwrite the {role}.", f"Give another name. {remedy}")
    if output.suffix.lower() != ".tflite":
        raise InputError(f"The output {output} must end in .tflite.", remedy)
