"""From a graph to a library, and to firmware that fits a board."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from tinykiln.boards import Board, find_board, list_boards
from tinykiln.boards.files import HOST
from tinykiln.cores import PORTABLE, find_core
from tinykiln.errors import BudgetError, InputError
from tinykiln.firmware import Image
from tinykiln.firmware.application import application_image
from tinykiln.firmware.fit import check_fit, fits, library_in_ram
from tinykiln.flows.banks import for_board, with_board_facts
from tinykiln.flows.build_cache import cached_library, link_image
from tinykiln.flows.dut import Dut
from tinykiln.flows.kernel_file import KernelFile, read_kernel_file
from tinykiln.flows.npu import LEAST_HOST, USUAL_HOST, named_npu, npu_options
from tinykiln.flows.options import Options, set_values
from tinykiln.graph import Graph
from tinykiln.targets.library import Library
from tinykiln.targets.options import BuildOptions


@dataclass(frozen=True)
class BuildSpec:
    """What to compile for, and how."""

    options: BuildOptions
    board: Board | None
    may_replan: bool
    """The user set no goal or budget, so the board's memory can."""
    is_guessed: bool = False
    """Only an NPU was named, and no core."""
    kernels: KernelFile | None = None
    held_digest: bytes | None = None
    """Of the library in the user's own firmware."""


@dataclass(frozen=True)
class Build:
    library: Library
    options: BuildOptions
    """With the board's budgets, if the model was planned again."""
    linked: Image | None = None
    board: Board | None = None
    """Only for a library that was compiled here for a board, and so can be compiled again another way."""
    replanned: bool = False
    note: str = ""
    tuned_on: str | None = None

    @cached_property
    def image(self) -> Image:
        """What the DUT must hold. With no board, that is what the user's own firmware says of it."""
        return self.linked or application_image(self.library)


def spec_for_flags(options: Options) -> BuildSpec:
    """For a command that runs nothing."""
    cpu, board = options.device.cpu, options.device.board
    if cpu is not None and board is None:
        return _spec(options, cpu, None)
    if cpu is None and board is not None:
        found = find_board(board)
        return _spec(options, found.cpu, None if found.is_host else found)
    if cpu is None and named_npu(options):
        return replace(_spec(options, USUAL_HOST, None), is_guessed=True)
    raise InputError("Give either a CPU or a board.", "For example: --cpu cortex-m4")


def spec_for_dut(options: Options, dut: Dut) -> BuildSpec:
    """The user's own firmware says what its library is called, and whether it is traced."""
    if held := dut.firmware_info:
        options = options.updated({"name": options.build.name or held.name, "profile": held.traced})
    return replace(_spec(options, dut.cpu, dut.board), held_digest=dut.held_digest)


def spec_for_host() -> BuildSpec:
    """To score a model beside a board. Nothing that shapes the board's library changes its results."""
    return BuildSpec(BuildOptions(PORTABLE), find_board(HOST), may_replan=False)


def _spec(options: Options, cpu: str, board: Board | None) -> BuildSpec:
    """The one place where the user's options and a board's properties become the compiler's options."""
    asked, npu = options.build, npu_options(options, board)
    build = BuildOptions(find_core(cpu), npu=npu, trace=options.export.profile, **set_values(asked))
    build = with_board_facts(
        replace(build, flash_timing=board.flash_timing if board else build.cpu.flash), board
    )
    if board and not board.fpu and build.cpu.fpu and not build.float_abi:
        build = replace(build, float_abi="soft")
    if options.tuning.kernels and not options.tuning.autotune:
        kernels = read_kernel_file(options.tuning.kernels)
        kernels.check_options(build, asked.optimize)
        return BuildSpec(build, board, may_replan=False, kernels=kernels)
    return BuildSpec(build, board, may_replan=not (asked.optimize or asked.max_ram or asked.max_flash))


def build_graph(graph: Graph, spec: BuildSpec) -> Build:
    """Where the core was guessed, Helium is asked for only if the CPU has work."""
    if spec.board:
        return _build_for_board(graph, spec.options, spec.board, spec.may_replan)
    options, library = spec.options, build_library(graph, spec.options)
    if spec.held_digest not in (None, library.digest) and not options.choices:
        return _as_held(graph, spec) or Build(library, options)
    if not spec.is_guessed:
        return Build(library, options)
    if library.npu and library.npu.cpu_layers:
        note = f"the CPU's layers are for a {options.cpu.name}, as no --cpu was given"
        return Build(library, options, note=note)
    options = replace(options, cpu=find_core(LEAST_HOST))
    note = "the NPU runs every layer, so the library suits a Cortex-M33, M55 or M85"
    return Build(build_library(graph, options), options, note=note)


def _as_held(graph: Graph, spec: BuildSpec) -> Build | None:
    """The user's own firmware names no board, but its library may have been compiled for a built-in one."""
    usual = spec.options
    timings = dict.fromkeys(board.flash_timing for board in list_boards() if board.cpu == usual.cpu.name)
    for options in (replace(usual, flash_timing=each) for each in timings if each != usual.flash_timing):
        with suppress(BudgetError):
            if (library := build_library(graph, options)).digest == spec.held_digest:
                return Build(library, options)
    return None


def link_exported(library: Library, spec: BuildSpec) -> Build:
    if (board := spec.board) is None:
        return Build(library, spec.options)
    # The board's own C is for its core, which may be a later one than the library's.
    npu = library.npu if library.npu and library.npu.regions else None
    image = link_image(replace(library, cpu=find_core(board.cpu), npu=npu), board, library.traced)
    check_fit(board, library, image, f"Compile it with --board {board.name}, or use a larger board.")
    return Build(library, spec.options, image)


def build_library(graph: Graph, options: BuildOptions) -> Library:
    return cached_library(_compile, graph, options)


def _compile(graph: Graph, options: BuildOptions) -> Library:
    from tinykiln.targets.compiler import compile_graph  # TVM takes seconds to import
    from tinykiln.targets.export.self_test import with_self_test

    if options.stream is None:
        return compile_graph(graph, options)
    library = replace(compile_graph(graph, replace(options, self_test=False)), stream=options.stream)
    return with_self_test(library, graph) if options.self_test else library


def _build_for_board(graph: Graph, options: BuildOptions, board: Board, may_replan: bool) -> Build:
    """Raises BudgetError if the board cannot hold the library with the agent."""
    library = build_library(graph, options)
    if library.frame >= board.ram.size:
        raise BudgetError(
            f"A camera frame takes {library.frame:,} bytes, and {board.name} has {board.ram.size:,} bytes "
            "of RAM.",
            "Use a smaller frame or a larger board. If the frame is in external memory, compile with --cpu "
            f"{board.cpu}.",
        )
    image, replanned = link_image(library, board, library.traced), False
    on_banks = ""
    if not board.is_host and (banked := for_board(options, board, library, image, may_replan)) != options:
        try:
            library, options = build_library(graph, banked), banked
            image = link_image(library, board, library.traced)
        except BudgetError as error:  # the banks were given a margin, so one of them alone may yet do
            on_banks = error.message
    # Padding makes the agent's share vary a little with the plan, so a second round can be needed.
    while may_replan and not fits(board, image):
        agent_ram = image.ram - library_in_ram(library, image)
        agent_flash = image.total_flash - library.flash
        ram = board.ram.size + library.ram - image.ram
        flash = board.flash.size + library.flash - len(image.flash.data)
        if min(ram - library.ram, flash - library.flash) >= 0:  # it is another bank that is too small
            break
        options = replace(
            options,
            max_ram=max(0, min(ram, options.max_ram or ram)),
            max_flash=max(0, min(flash, options.max_flash or flash)),
        )
        try:
            library = build_library(graph, options)
        except BudgetError as error:
            frame = f", and the camera frame takes {library.frame:,} bytes of RAM" if library.frame else ""
            raise BudgetError(
                f"The model does not fit {board.name}: the board has {board.ram.size:,} bytes of RAM and "
                f"{board.flash.size:,} of flash, of which the agent takes {agent_ram - library.frame:,} and "
                f"{agent_flash:,}{frame}. {on_banks or error.message}",
                "Use a larger board (see `tinykiln boards`) or a smaller model. "
                f"`tinykiln inspect MODEL --cpu {board.cpu} --optimize ram` shows where the memory goes.",
            ) from None
        image, replanned = link_image(library, board, library.traced), True
    flags = "--kernels" if options.choices else "--optimize, --max-ram and --max-flash"
    check_fit(
        board, library, image, f"Leave out {flags} so that the compiler can fit the model to the board."
    )
    return Build(library, options, image, board, replanned)
