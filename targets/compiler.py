"""A graph in, a library out."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

from tinykiln.errors import BudgetError, UnsupportedError
from tinykiln.formats.resource_limits import check_plannable
from tinykiln.graph import ElementType, Graph
from tinykiln.ops.core_floats import crossings
from tinykiln.passes import simplify
from tinykiln.passes.attention import fuse_attention
from tinykiln.passes.camera import fold_into_frames
from tinykiln.passes.elementwise import join_tables
from tinykiln.passes.engine import Pass, run_passes
from tinykiln.passes.io_types import with_io_types
from tinykiln.passes.signed import sign_activations
from tinykiln.targets.backends.lookup import target_for
from tinykiln.targets.banks import listed, overflow
from tinykiln.targets.choices import KernelChoices
from tinykiln.targets.ethos_u.offload import offloaded_library
from tinykiln.targets.export.entry import build_module
from tinykiln.targets.export.header import write_header
from tinykiln.targets.export.self_test import with_self_test
from tinykiln.targets.io import with_edge_layouts
from tinykiln.targets.library import Library
from tinykiln.targets.options import BuildOptions
from tinykiln.targets.plan import summary
from tinykiln.targets.plan.bank_planner import planner_for
from tinykiln.targets.plan.checker import check_plan
from tinykiln.targets.plan.choice import FLASH_PRICES, Chooser
from tinykiln.targets.plan.layer import Program
from tinykiln.targets.plan.ordering import order_layers
from tinykiln.targets.plan.planner import Plan, Planner
from tinykiln.targets.plan.relayout import lay_out
from tinykiln.targets.rechoosing import Rechooser
from tinykiln.targets.sections import compile_for_banks

_LEAST_STACK = 64


def compile_graph(graph: Graph, options: BuildOptions) -> Library:
    """The fastest library within the options' budgets. Raises BudgetError if there is none."""
    for edge in (edge for edge in (*graph.inputs, *graph.outputs) if 0 in edge.shape):
        message = f"{edge.name!r} is {edge.type}, and a library cannot take or give an empty tensor."
        raise UnsupportedError(message, "Remove it from the model's inputs and outputs.")
    library = _within_budgets(with_edges(graph, options), options)
    return with_self_test(library, with_io_types(graph, options.io)) if options.self_test else library


def with_edges(graph: Graph, options: BuildOptions) -> Graph:
    return with_edge_layouts(with_io_types(graph, options.io), options.input_layout, options.output_layout)


def simplified_for(graph: Graph, options: BuildOptions) -> Graph:
    simplified = simplify(graph, remove_dead_channels=options.remove_dead_channels)
    tables: Pass = ("join tables", join_tables)
    for_the_cpu = [("sign activations", sign_activations), tables, ("fuse attention", fuse_attention)]
    frames: Pass = ("fold into frames", fold_into_frames)
    run_passes(simplified, [frames, tables] if options.npu else [frames, *for_the_cpu, frames])
    check_plannable(simplified)
    return simplified


def _within_budgets(graph: Graph, options: BuildOptions) -> Library:
    simplified = simplified_for(graph, options)
    if options.choices:
        return _as_chosen(simplified, options, options.choices)
    if options.npu:
        library = offloaded_library(graph, simplified, options, partial(_planned, options=options))
        library = replace(library, header=write_header(library))
    else:
        library = _planned(simplified, options)
    _check_banks(library, options, "Give a bank more room, or make the model smaller.")
    if options.max_ram is not None and library.ram > options.max_ram:
        raise BudgetError(
            f"The model needs at least {library.ram:,} bytes of RAM, stack included, and the limit is "
            f"{options.max_ram:,}. The peak is at {library.peak_layer}.",
            "Raise --max-ram, or make the feature maps there smaller.",
        )
    if options.max_flash is not None and library.flash > options.max_flash:
        heaviest = max(library.layers, key=lambda layer: layer.weights, default=None)
        raise BudgetError(
            f"The model needs at least {library.flash:,} bytes of flash, and the limit is "
            f"{options.max_flash:,}."
            + (
                f" The largest layer is {heaviest.name!r}, with {heaviest.weights:,} bytes of weights."
                if heaviest
                else ""
            ),
            "Raise --max-flash, or use a model with fewer weights.",
        )
    return library


def _outgrows_flash_bank(library: Library, options: BuildOptions) -> bool:
    return bool(overflow([library.flash - library.external_flash], options.flash_memory))


def _check_banks(library: Library, options: BuildOptions, remedy: str) -> None:
    if overflow(sizes := [*library.arenas.values()], options.memory):
        apart = " A buffer cannot be split across two banks." * (len(sizes) > 1)
        raise BudgetError(
            f"The model does not fit the banks {listed(options.memory)}. The closest plan needs "
            f"{' and '.join(f'{size:,}' for size in sizes)} bytes. The peak is at "
            f"{library.peak_layer}.{apart}",
            remedy,
        )
    if _outgrows_flash_bank(library, options):
        raise BudgetError(
            f"The model does not fit the banks {listed(options.flash_memory)}. The code and the weights "
            f"that no other bank can take need {library.flash - library.external_flash:,} bytes of the "
            "first. A layer's weights cannot be split across two banks.",
            remedy,
        )


def _as_chosen(graph: Graph, options: BuildOptions, choices: KernelChoices) -> Library:
    library = export(graph, Rechooser(graph, options, choices.layouts).plan(choices), options)
    _check_banks(
        library, options, "Run `tinykiln deploy --autotune` with these banks, or leave out --kernels."
    )
    budgets = ("RAM", library.ram, options.max_ram), ("flash", library.flash, options.max_flash)
    for memory, size, limit in budgets:
        if limit is not None and size > limit:
            raise BudgetError(
                f"The plan of --kernels needs {size:,} bytes of {memory}, and the limit is {limit:,}.",
                "Run `tinykiln deploy --autotune` again with this limit, or leave out --kernels.",
            )
    return library


@dataclass(frozen=True)
class Draft:
    """A plan, which is compiled only when its library or its exact size is wanted."""

    graph: Graph
    plan: Plan
    options: BuildOptions
    flash_price: float

    @cached_property
    def library(self) -> Library:
        return export(self.graph, self.plan, self.options)

    @property
    def exceeds_banks(self) -> bool:
        return bool(overflow(self.plan.arena_sizes, self.options.memory))

    @property
    def exceeds_ram(self) -> bool:
        limit = self.options.max_ram
        return self.exceeds_banks or (limit is not None and self.library.ram > limit)

    @property
    def exceeds_flash(self) -> bool:
        if self.options.flash_memory and _outgrows_flash_bank(self.library, self.options):
            return True
        return self.options.max_flash is not None and self.library.flash > self.options.max_flash


def _planned(graph: Graph, options: BuildOptions) -> Library:
    order, target = order_layers(graph), target_for(options)
    return nearest_to_budgets(
        graph, options, lambda price: lay_out(graph, order, Chooser(target, price))
    ).library


def nearest_to_budgets(graph: Graph, options: BuildOptions, program_at: Callable[[float], Program]) -> Draft:
    """The fastest plan that fits, or else the one that misses by least. `program_at` takes a flash price."""
    too_large: list[Draft] = []
    for flash_price in FLASH_PRICES[-1:] if options.optimize == "flash" else FLASH_PRICES:
        drafted = partial(Draft, graph, options=options, flash_price=flash_price)
        draft = _within_ram(planner_for(program_at(flash_price), options.memory), options, drafted)
        if draft.exceeds_ram:
            if too_large:
                continue
            return draft
        if not draft.exceeds_flash:
            return draft
        too_large.append(draft)
    return min(too_large, key=lambda draft: draft.library.flash)


def _within_ram(planner: Planner, options: BuildOptions, drafted: Callable[[Plan], Draft]) -> Draft:
    """The stack is known only once the code is, so a plan that just misses is made again with less room."""
    if options.optimize == "ram" or options.max_ram is None:
        return drafted(planner.smallest() if options.optimize == "ram" else planner.fastest())
    room = options.max_ram - _LEAST_STACK
    while True:
        draft = drafted(planner.within(room))
        if not draft.exceeds_ram or draft.exceeds_banks or draft.plan.arena > room:
            return draft
        room = min(room - 1, options.max_ram - draft.library.stack - draft.plan.state)


def export(graph: Graph, plan: Plan, options: BuildOptions) -> Library:
    check_plan(plan)
    tensors = (x for stage in plan.stages for kernel in stage.kernels for x in kernel.operands)
    floats = any(x.type.element_type is ElementType.FLOAT32 for x in tensors)
    cpu, float_abi = options.cpu, options.library_float_abi(floats)
    backend = target_for(options).backend
    write = partial(build_module, plan, options.name, backend, options.trace)
    compile = partial(backend.compile, float_abi=float_abi, exact_floats=any(crossings(graph)))
    module, compiled = compile_for_banks(plan, options, write, compile)
    library = Library(
        name=options.name,
        cpu=cpu,
        float_abi=float_abi,
        header="",
        archive=compiled.archive,
        inputs=summary.ports(plan, plan.program.inputs),
        outputs=summary.ports(plan, plan.program.outputs),
        layers=tuple(summary.layers(plan)),
        arena=plan.arena,
        state=plan.state,
        alignment=plan.alignment,
        stack=compiled.stack,
        flash=compiled.flash,
        regions=tuple(summary.regions(plan)),
        computes_floats=floats,
        traced=options.trace,
        schedule=summary.schedule(plan, module.calls),
        bases=module.bases,
        banks=tuple(bank.name for bank in options.memory),
        sections=compiled.sections,
    )
    return replace(library, header=write_header(library))
