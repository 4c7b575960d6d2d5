"""The way from a file to a verdict. Each step takes frozen values and gives new ones.

`reach_verdict` takes every step. The other commands, and the pytest plugin, take those that they need.
"""

from dataclasses import replace
from functools import partial

from tinykiln.device.connect import attach, check_available, connect
from tinykiln.device.protocol.agent import Agent
from tinykiln.device.unit import BoardUnit
from tinykiln.flows.autotune import autotune, check_autotune
from tinykiln.flows.blas import one_blas_thread
from tinykiln.flows.build import (
    Build,
    BuildSpec,
    build_graph,
    build_library,
    link_exported,
    spec_for_dut,
    spec_for_host,
)
from tinykiln.flows.dataset import Dataset, load_dataset
from tinykiln.flows.describe import describe_verdict
from tinykiln.flows.dut import Dut, choose_dut
from tinykiln.flows.folder.export import check_name, keep_verdict
from tinykiln.flows.model import Model, load_model_file
from tinykiln.flows.options.groups import StreamArgs
from tinykiln.flows.profile import profile_after_run, profile_as_built, with_measured_saving
from tinykiln.flows.pulsing import pulsed
from tinykiln.flows.quantization.flash_budget import FlashBudget
from tinykiln.flows.quantization.settings import check_quantizer_options, quantizer_settings
from tinykiln.flows.request import Request
from tinykiln.flows.results import DeployResult, joined_notes
from tinykiln.flows.saved_outputs import check_outputs_path, save_outputs
from tinykiln.flows.validation.background import import_check_beside
from tinykiln.flows.validation.chain import pulsing_check
from tinykiln.flows.validation.checks import OutputCheck, plan_check
from tinykiln.flows.validation.compare import DutRun
from tinykiln.flows.validation.host_score import with_host_score
from tinykiln.flows.validation.limits import check_limits, limit_failures
from tinykiln.flows.validation.source import import_failures
from tinykiln.formats.refusals import refuse_trees
from tinykiln.graph import Graph
from tinykiln.targets.export.header import write_header
from tinykiln.targets.library import Library
from tinykiln.targets.options import BuildOptions


@one_blas_thread()
def reach_verdict(request: Request, *, may_flash: bool, by_layer: bool) -> DeployResult:
    limits = request.options.limits

    # All that was given is checked before any slow work.
    request.announce("Reading the model")
    check_outputs_path(request)
    if request.options.data.data is None:
        request.options.refuse_idle("data", "--data", "Add --data, or use --samples.")
    dut = choose_dut(request)
    spec = spec_for_dut(request.options, dut)
    model, data = load(request, spec)
    check_limits(limits, dut, has_data=request.options.data.data is not None)
    if request.options.tuning.autotune:
        check_autotune(request, dut, spec)
    check_available(dut.unit)

    model = quantize(request, model, data, spec, examine_layers=by_layer)
    check = whole = plan_check(model, data, needs_accuracy=limits.min_accuracy is not None)
    if (count := request.options.data.board_samples) and not dut.is_host:
        check = whole.limited(count)
    build, tuning = build_for_dut(request, model, data, spec), None
    if request.options.tuning.autotune:
        kernels, tuning = autotune(request, model, build, dut, check.until_first_result)
        spec = replace(spec, kernels=kernels, may_replan=False)
        build = replace(build_for_dut(request, model, data, spec), replanned=build.replanned)

    request.announce(f"Starting {dut.name}")
    with import_check_beside(request, model, data, whole) as import_check:
        with (connect if may_flash else attach)(dut.unit, build.image, request.announce) as agent:
            run, layers = run_model(request, check, build, dut, agent), None
            if by_layer and run.has_counted and build.library.traced:
                layers = profile_as_built(model, build, dut, agent, check.until_first_result)
        if check is not whole:
            run = with_host_score(run, run_on_host(request, model, data, whole), check)
        run, source = with_pulsing_checked(request, model, data, whole, run), import_check()

    if run.stream and model.stream:
        request.announce("Measuring what streaming saves")
        run = replace(run, stream=with_measured_saving(run.stream, model, build, run.instructions))
    if by_layer and run.has_counted and (may_flash or dut.emulator):  # a real board needs another image
        layers = profile_after_run(request, model, build, dut, check, run) or layers

    failures = run.failures + import_failures(source, limits.allow_unchecked_import)
    failures += limit_failures(limits, run, dut) + model.failures
    if tuning and not run.failures:
        kernels.write()
        tuning = replace(tuning, file=kernels.path)
        request = replace(request, options=request.options.updated({"kernels": kernels.path}))
    result = describe_verdict(model, data, build, dut, run, source, failures)
    result = keep_verdict(request, model, build, dut.chip, replace(result, profile=layers, autotune=tuning))
    if (path := request.options.export.save_outputs) and run.outputs:
        note = joined_notes(result.note, save_outputs(path, check, run, build.library))
        return replace(result, saved_outputs=path, note=note)
    return result


def load(
    request: Request, spec: BuildSpec | None, *, with_data: bool = True, may_export: bool = True
) -> tuple[Model, Dataset]:
    """Reads the model and every sample, so that a fault in them shows at once."""
    options, exported = request.options, request.exported
    if may_export and spec and options.export.output:
        check_name(options.export.output, exported.library.name if exported else spec.options.name)
    check_quantizer_options(options)
    model = load_model_file(request.path, options, spec.options if spec else None)
    if options.quantizer.calibration and not options.data.compare:
        refuse_trees(model.network)
    return model, load_dataset(model, options, options.data.data if with_data else None)


def quantize(
    request: Request, model: Model, data: Dataset, spec: BuildSpec | None, *, examine_layers: bool = False
) -> Model:
    """Without calibration data, the model stays as it is. Without `spec`, --max-flash counts the file."""
    if data.evaluation is None:
        return model
    from tinykiln.flows.quantization.search import quantize_within_limits  # most runs need no quantizer

    options, budget = request.options, None
    if limit := options.build.max_flash:
        library = partial(_library_around, model, options.stream)
        budget = FlashBudget(limit, spec.options if spec else None, options.quantizer.weights, library)
    settings, io = quantizer_settings(options), options.build.io
    made, result = quantize_within_limits(
        data.evaluation, settings, io, budget, request.progress, examine_layers=examine_layers
    )
    stream = pulsed(made.graph, options.stream)
    return replace(model, network=made.graph, pulsed=stream, quantization=result, quantized_file=made.file)


def _library_around(model: Model, streaming: StreamArgs, network: Graph, options: BuildOptions) -> Library:
    model = replace(model, network=network, pulsed=pulsed(network, streaming))
    return build_library(model.to_compile, replace(options, stream=model.timing))


def build_model(model: Model, data: Dataset, spec: BuildSpec) -> Build:
    """The library's header gets the classes' names, and how raw values are scaled."""
    options = spec.kernels.applied(spec.options, model.compiled_sha256) if spec.kernels else spec.options
    build = build_graph(model.to_compile, replace(spec, options=replace(options, stream=model.timing)))
    header = write_header(build.library, data.class_names, data.normalizations, model.joined)
    tuned_on = spec.kernels.board if spec.kernels else None
    return replace(build, library=replace(build.library, header=header), tuned_on=tuned_on)


def build_for_dut(request: Request, model: Model, data: Dataset, spec: BuildSpec) -> Build:
    """An exported folder's library is taken as it is."""
    request.announce(f"{'Linking' if request.exported else 'Compiling'} for {spec.options.cpu.name}")
    if request.exported is None:
        return build_model(model, data, spec)
    request.exported.check_model(model.to_compile, model.timing)
    return link_exported(request.exported.library, spec)


def run_model(request: Request, check: OutputCheck, build: Build, dut: Dut, agent: Agent) -> DutRun:
    step, total = f"Running on {dut.name}", len(check.calls)
    is_kept = request.options.export.save_outputs is not None
    return check.run(agent, build.image, build.library, lambda at: request.progress(step, at, total), is_kept)


def with_pulsing_checked(
    request: Request, model: Model, data: Dataset, ran: OutputCheck, run: DutRun
) -> DutRun:
    """A chain's reference holds the pulsed network, so that is held to the model of a window on the host."""
    if not (model.chain and model.pulsed):
        return run
    alone = run_on_host(request, replace(model, chain=None), data, pulsing_check(model, ran.calls))
    failures = (
        f"In the network alone, without its front end and post-processing: {each}" for each in alone.failures
    )
    return replace(run, stream=alone.stream, stream_failures=(*run.stream_failures, *failures))


def run_on_host(request: Request, model: Model, data: Dataset, check: OutputCheck) -> DutRun:
    request.announce("Compiling for the host")
    build, step, total = build_model(model, data, spec_for_host()), "Scoring on the host", len(check.calls)
    assert build.board
    with connect(BoardUnit(build.board), build.image) as agent:
        return check.run(agent, build.image, build.library, lambda at: request.progress(step, at, total))
