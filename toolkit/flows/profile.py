"""What each layer costs on a board.

The total comes from the library that would ship. The layers come from a second build of it, which
calls the firmware whenever a layer takes over. Of the `calls` that follow a reset, the last is measured.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace

from tinykiln.boards import Board
from tinykiln.device.connect import await_flasher, connect
from tinykiln.device.protocol.agent import Agent, Counters, LayerCost
from tinykiln.device.unit import BoardUnit
from tinykiln.errors import BudgetError, InputError
from tinykiln.firmware import Image
from tinykiln.firmware.fit import check_fit, fits
from tinykiln.flows.build import Build, build_library
from tinykiln.flows.build_cache import link_image
from tinykiln.flows.describe import describe_layers, describe_npu, describe_plan, estimate_beside_run
from tinykiln.flows.dut import Dut
from tinykiln.flows.model import Model
from tinykiln.flows.request import Request
from tinykiln.flows.results import ProfiledLayer, ProfileResult, StreamResult
from tinykiln.flows.validation.checks import OutputCheck
from tinykiln.flows.validation.compare import DutRun, require_intact
from tinykiln.flows.validation.running import Sample, measure_sample, run_once
from tinykiln.formats import seeded_samples
from tinykiln.graph import Graph
from tinykiln.targets.library import Library

TRACE_STACK = 64
TRACE_FLASH_PER_LAYER = 32
"""What the calls may add to a library that only just met its budgets."""
NO_LAYERS = "for the cost of each layer, export the library with `tinykiln compile --agent --profile`"
SUMMED = "the total is the sum of the layers, without the cost of timing them"
NOT_FLASHED = "the cost of each layer needs a second image, and the board could not be given one"
NOT_RESTORED = "the board still holds the image that times each layer, until it is next flashed"
MOST_MEASURED_MACS = 30_000_000
"""A stream's window with more takes an emulator too long to count."""


def profile_on_dut(
    request: Request, model: Model, build: Build, dut: Dut, calls: Sequence[Sample]
) -> ProfileResult:
    request.announce(f"Running on {dut.name}")
    with connect(dut.unit, build.image, request.announce) as agent:
        require_intact(agent, build.image)
        if not build.board:
            return profile_as_built(model, build, dut, agent, calls)
        total = _counted(measure_sample(agent, build.library, calls[-1], calls[:-1])[1], dut)
    return _profile_traced(request, model, build, dut, calls, total)


def profile_after_run(
    request: Request, model: Model, build: Build, dut: Dut, check: OutputCheck, run: DutRun
) -> ProfileResult | None:
    """A real board with no room for tracing still gets its verdict."""
    with suppress(BudgetError):
        if build.board and run.counters:
            return _profile_traced(request, model, build, dut, check.until_first_result, run.counters)
    return None


def _counted(total: Counters, dut: Dut) -> Counters:
    if total.cycles or total.instructions:
        return total
    if dut.board is None:
        message = f"The clock of {dut.name} did not advance during a run, so it cannot be profiled."
        raise InputError(message, "Give the agent's port a faster clock, such as the DWT's cycle counter.")
    message = f"{dut.name} counts neither cycles nor instructions, so it cannot be profiled."
    raise InputError(message, "Give its driver a cycle counter (docs/boards.md), or use virtual-m4.")


def profile_as_built(
    model: Model, build: Build, dut: Dut, agent: Agent, calls: Sequence[Sample]
) -> ProfileResult:
    """For a library that cannot be built again here. Only a traced one gives its layers."""
    library = build.library

    def measure() -> tuple[Counters, list[LayerCost]]:
        run_once(agent, library, calls[-1], 0, calls[:-1])
        return agent.counters(), agent.layer_costs() if library.traced else []

    total, costs = agent.retry_after_reset(measure)
    _counted(total, dut)
    if costs:
        total = Counters(
            total.instructions and sum(measured.instructions for measured in costs),
            total.cycles and sum(measured.cycles for measured in costs),
            total.stack,
        )
    result = _result(model, build, dut, total, library, costs)
    return replace(result, note=SUMMED if library.traced else NO_LAYERS)


def _profile_traced(
    request: Request, model: Model, build: Build, dut: Dut, calls: Sequence[Sample], total: Counters
) -> ProfileResult:
    """`total` is what the call cost in the untraced build."""
    request.announce("Measuring each layer")
    board, unit = build.board, dut.unit
    assert board
    assert isinstance(unit, BoardUnit)
    library, image = _traced_build(model.to_compile, build, board)

    def measure(on: BoardUnit) -> ProfileResult:
        with connect(on, image, request.announce) as agent:
            agent.identify()
            return _result(model, build, dut, total, library, layer_costs(agent, library, calls))

    if board.emulator:  # one that is behind --port cannot be given another image
        return measure(BoardUnit(_with_room_for(image, board)))
    if not await_flasher(unit, request.announce):
        return replace(_result(model, build, dut, total, build.library, ()), note=NOT_FLASHED)
    try:
        result = measure(unit)
    finally:
        if restores := await_flasher(unit, request.announce):
            with connect(unit, build.image, request.announce):
                pass
    return result if restores else replace(result, note=NOT_RESTORED)


def _result(
    model: Model, build: Build, dut: Dut, total: Counters, traced: Library, counted: Sequence[LayerCost]
) -> ProfileResult:
    has_clock = total.cycles is not None and not dut.untimed_npu
    costs = [measured.cycles if has_clock else measured.instructions for measured in counted]
    layers = []
    for layer, measured, cost in zip(describe_layers(traced) if counted else (), counted, costs, strict=True):
        own = dut.cost(Counters(measured.instructions, measured.cycles if has_clock else None, 0))
        is_whole = not (dut.untimed_npu and layer.npu_cycles is not None)
        layers.append(
            ProfiledLayer(
                **asdict(layer),
                cost=cost,
                cost_per_mac=cost / layer.macs if layer.macs and is_whole else None,
                share=cost / max(sum(costs), 1),
                instructions=None if total.instructions is None else measured.instructions,
                cycles=own["cycles"],
                milliseconds=own["milliseconds"],
            )
        )
    return ProfileResult(
        model=model.path,
        board=dut.board.name if dut.board else None,
        cpu=dut.cpu,
        emulator=dut.emulator,
        replanned=build.replanned,
        same_plan=traced.layers == build.library.layers,
        unit="instructions" if not has_clock else "cycles" if dut.board else "ticks",
        cost=(total.cycles if has_clock else total.instructions) or 0,
        **dut.cost(total),
        **estimate_beside_run(build),
        layers=tuple(layers),
        inspection=describe_plan(model, build),
        npu=describe_npu(build.library, dut.board),
        note=dut.note,
    )


def layer_costs(agent: Agent, library: Library, calls: Sequence[Sample]) -> list[LayerCost]:
    def measure() -> list[LayerCost]:
        run_once(agent, library, calls[-1], 0, calls[:-1])
        return agent.layer_costs()

    return agent.retry_after_reset(measure)


def _traced_build(graph: Graph, build: Build, board: Board) -> tuple[Library, Image]:
    """A real board has no memory to lend, so there the layer counters can force another plan."""
    library = _traced_library(graph, build)
    image = link_image(library, board, traced=True)
    if board.emulator or fits(board, image):
        return library, image
    ram = library.ram + board.ram.size - image.ram
    flash = library.flash + board.flash.size - len(image.flash.data)
    with suppress(BudgetError):
        options = replace(build.options, trace=True, max_ram=max(0, ram), max_flash=max(0, flash))
        library = build_library(graph, options)
        image = link_image(library, board, traced=True)
    remedy = (
        "The model fits only without the code that times each layer. Profile it on an emulated or a "
        "larger board."
    )
    check_fit(board, library, image, remedy)
    return library, image


def _traced_library(graph: Graph, build: Build) -> Library:
    options = replace(build.options, trace=True)
    if options.max_flash is not None:
        calls = TRACE_FLASH_PER_LAYER * (len(build.library.layers) + 1)
        options = replace(options, max_flash=max(options.max_flash, build.library.flash + calls))
    try:
        return build_library(graph, options)
    except BudgetError:
        return build_library(graph, replace(options, max_ram=build.library.ram + TRACE_STACK))


def _with_room_for(image: Image, board: Board) -> Board:
    """An emulator can lend the counters their memory, so a model that fills the board keeps its plan."""
    ram = board.ram.model_copy(update={"size": max(board.ram.size, image.ram)})
    flash = board.flash.model_copy(update={"size": max(board.flash.size, len(image.flash.data))})
    return board.model_copy(update={"ram": ram, "flash": flash})


def with_measured_saving(
    result: StreamResult, model: Model, build: Build, instructions: int | None
) -> StreamResult:
    """The fastest library for a whole window runs on another emulator of the board, if it fits that."""
    board, windowed = build.board, model.reference
    if not (board and board.emulator and instructions) or build.library.npu:
        return result
    if result.window_macs > MOST_MEASURED_MACS:
        return result
    unlimited = replace(
        build.options, optimize="speed", max_ram=None, max_flash=None, memory=(), flash_memory=()
    )
    library = build_library(windowed, replace(unlimited, stream=None, self_test=False, choices=None))
    if not fits(board, image := link_image(library, board)):
        return result
    with connect(BoardUnit(board), image) as agent:
        agent.identify()
        whole = measure_sample(agent, library, next(iter(seeded_samples(windowed, 1))))[1].instructions
    assert whole
    return replace(result, saving=whole / instructions, saving_basis="measured", window_instructions=whole)
