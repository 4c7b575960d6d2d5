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
    """Compile a model file, run it on a board, and check its outputs against the reference.

    `model` may be a folder that `compile_model` wrote instead. Its library is then checked as it is.

    A real board is found by its USB id, or by `port` and `probe`. `unlock` allows erasing a locked chip,
    and `overwrite_bootloader` flashing over a boot loader or a SoftDevice.
    With `port`, no emulator is started. A `port` with no `board` is your own firmware, which is checked
    as by `validate`.

    `max_latency` and `min_accuracy` join the verdict. With `calibration`, a float model is quantized first.
    `max_accuracy_drop` then joins it too, and `output` also gets that .tflite.
    `profile` also finds the cost of each layer and, with `calibration`, its quantization error.
    `board_samples` scores all of `data` on the host, and runs only so many on the board.
    `save_outputs` is an .npz for the board's outputs.
    `autotune` times several kernels of each layer first, and saves the fastest in the file `kernels`.

    A failed verdict is returned, not raised. Raises InputError for unusable input, BudgetError if the
    model does not fit the board, and BoardError if the board or the link fails.
    """
    return reach_verdict(open_request("deploy", model, options, progress), may_flash=True, by_layer=profile)


def validate(
    model: StrPath,
    *,
    profile: bool = False,
    progress: Progress | None = None,
    **options: Unpack[keywords.ValidateKeywords],
) -> DeployResult:
    """Like `deploy`, but it never writes to the board's flash.

    A model file is compiled again to learn what the board should hold, so give the options that it was
    deployed with. Raises BoardError if the board holds anything else. `profile` gives no cost by layer on
    a real board, since that needs another image. An emulated board with no `port` starts with this model.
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
    """Compile a model file, and write its library, manifest, CMake target and example to the folder `output`.

    Give either `cpu`, such as "cortex-m4", or `board`: a name, the path of a board.toml, or a Board.
    With `npu`, both can be left out.
    `labels`, `mean` and `std` go into the header. With `calibration`, a float model is quantized
    first, and that .tflite is written too.
    With `firmware`, so is the image that `deploy` would flash on `board`, which need not be attached.
    `package` is "zephyr", "arduino", "cmsis-pack" or "esp-idf", or several: each layout is written too.
    With `agent`, so is the serial agent, as C for your own firmware. With `profile` too, the library
    reports to that agent whenever a layer takes over.
    Raises InputError for unusable input, BudgetError if the library misses a budget or the board, and
    VerdictError if quantizing ruins the model or the import does not pass its check.
    """
    request = open_request("compile", model, {**options, "output": output}, progress)
    spec, wanted = spec_for_flags(request.options), request.options.export
    if spec.options.cpu == PORTABLE and (wanted.firmware or wanted.agent):
        flag = "--firmware" if wanted.firmware else "--agent"
        raise InputError(f"{flag} is for a Cortex-M, not the portable code.", "Name one, or leave it out.")
    if wanted.firmware and spec.board is None:
        raise InputError("--firmware needs a board, not just a CPU.", "For example: --board nrf52840-dk")
    if wanted.profile and not wanted.agent:
        raise InputError("--profile times the layers through the agent.", "Add --agent, or leave it out.")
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
    """Compile a model file, and describe its layers, memory and time. Nothing is run or written.

    Give `cpu` or `board`, or neither for the default board's CPU. Raises as `compile_model` does,
    but an estimate past `max_latency` is returned in `failures`.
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
    """Compile a model file, and measure each layer on a board, for the first sample of `data` or noise.

    `max_latency` is milliseconds, or text such as "0.5s". A miss is returned in `failures`, not raised.
    A real board is left with the image that `deploy` would flash.
    An exported folder, or your own firmware, gives its layers only if it was compiled with `profile`.
    The other arguments and the errors are those of `deploy`.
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
    """Quantize a float model file on the samples in `calibration`, and measure what that costs.

    The figures come from `data`, or else from `calibration`. Layers get more bits until the accuracy drops
    by at most `max_accuracy_drop` (0.01 or "1%"), and the .tflite file `output` is written if it does.
    `max_flash` (bytes, or "60K") gives four-bit weights to the layers where they do the least harm. It counts
    the file or, with `cpu` or `board`, the library that `compile_model` would make of it.
    With `compare`, that file from another tool is measured instead, and nothing is quantized or written.

    A failed verdict is returned, not raised. Raises InputError for unusable input, and BudgetError if no
    mix of precisions is within `max_flash`.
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
            f"{named[0]} only says what --max-flash counts.", "Add --max-flash, or leave it out."
        )
    return spec_for_flags(options) if named else None


def _check_quantize_options(options: Options, model: Path) -> None:
    output, calibration = options.export.output, options.quantizer.calibration
    if options.data.compare:
        own = (("-o", output), ("--io", options.build.io), ("--max-flash", options.build.max_flash))
        if idle := [flag for flag, value in own if value] + options.flags_that_need("calibration"):
            raise InputError(
                f"--compare quantizes nothing, so {idle[0]} has no use.", "Leave one of them out."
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
        raise InputError(f"The output {output} is not named as a .tflite file.", remedy)
