"""A model with its regions handed to the NPU: the graph that is left to plan, and its summary."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib import metadata
from itertools import chain

from tinykiln import ops
from tinykiln.errors import UnsupportedError
from tinykiln.graph import ElementType, Graph, Node
from tinykiln.ops.unary import Sigmoidal
from tinykiln.passes import simplify
from tinykiln.targets.banks import overflow
from tinykiln.targets.ethos_u.costs import float_edge_warnings, layer_costs
from tinykiln.targets.ethos_u.job import CACHE_LINE, Job
from tinykiln.targets.ethos_u.partition import Partition
from tinykiln.targets.ethos_u.region_op import NpuJob, macs_of
from tinykiln.targets.ethos_u.settings import read_settings
from tinykiln.targets.ethos_u.subgraph import TOLERATED_GROWTH
from tinykiln.targets.ethos_u.summary import CpuLayer, NpuRegion, NpuSummary
from tinykiln.targets.ethos_u.support import objection
from tinykiln.targets.ethos_u.vela import Aim, Vela
from tinykiln.targets.library import Library
from tinykiln.targets.options import BuildOptions

_EDGE_WORK = (ops.Quantize, ops.Dequantize, ops.Reshape)
_ATTEMPTS = 3


def offloaded_library(
    imported: Graph, simplified: Graph, options: BuildOptions, build: Callable[[Graph], Library]
) -> Library:
    """`build` compiles a simplified graph, as near to the budgets as it can."""
    assert options.npu
    aim = Aim(smallest=options.optimize == "ram")
    with Vela(read_settings(options.npu)) as vela:
        partition = Partition(simplified, vela, aim)
        partition = _as_imported(imported, partition, options) or partition
        is_simple = partition.graph is simplified
        library = _fitted(partition, options, build if is_simple else lambda graph: build(simplify(graph)))
        limit = 0 if aim.smallest else _ram_limit(library, options)
        if library.ram <= limit or not (choices := list(_wide_sigmoids(simplified))):
            return library

        def without(held_back: dict[Node, str]) -> Library:
            return _fitted(Partition(simplified, vela, aim, held_back), options, build)

        least = without(choices[-1])
        fewer = chain([library], map(without, choices[:-1]))
        return next((each for each in fewer if each.ram <= max(limit, least.ram)), least)


def _wide_sigmoids(graph: Graph) -> Iterator[dict[Node, str]]:
    """Ever more of them, from the largest. On the NPU, their passes hold several tensors of that size."""
    sizes = {
        node: math.prod(node.output.shape)
        for node in graph.layers
        if isinstance(node.op, Sigmoidal) and node.output.element_type is ElementType.INT16
    }
    for least in sorted(set(sizes.values()), reverse=True):
        yield {node: "in int16 it needs less RAM there" for node, size in sizes.items() if size >= least}


def _ram_limit(library: Library, options: BuildOptions) -> int:
    limit = library.ram - overflow([*library.arenas.values()], options.memory)
    return limit if options.max_ram is None else min(limit, options.max_ram)


def _fitted(partition: Partition, options: BuildOptions, build: Callable[[Graph], Library]) -> Library:
    """Each job's schedule is tightened until the library fits."""

    def attempt(aims: Sequence[Aim]) -> Library:
        jobs = list(map(partition.job, partition.regions, aims))
        library = build(_with_jobs(partition, jobs))
        return replace(library, npu=_summary(partition, jobs, library))

    aims = [partition.aim] * len(partition.regions)
    library = attempt(aims)
    for remaining in reversed(range(_ATTEMPTS)):
        max_ram = _ram_limit(library, options)
        if library.ram <= max_ram or all(x.smallest for x in aims):
            break
        tighter = _tightened(aims, library, max_ram)
        may_help = remaining and tighter != aims and not partition.vela.settings.has_fast_memory
        aims = tighter if may_help else [Aim(smallest=True)] * len(aims)
        library = attempt(aims)
    return library


def _as_imported(imported: Graph, simplified: Partition, options: BuildOptions) -> Partition | None:
    """The rewrites are made for the CPU's kernels. Most help the NPU too; where they do not, none is used."""

    def outline(graph: Graph) -> list[object]:
        return [(node.op, node.output.shape) for node in graph.layers]

    def figures(partition: Partition) -> tuple[int, int]:
        jobs = [partition.job(region, partition.aim) for region in partition.regions]
        arena = max(job.scratch for job in jobs)
        costs = {"speed": [x.cycles for x in jobs], "flash": [len(x.record()) for x in jobs], "ram": [arena]}
        return arena, sum(costs[options.optimize])

    def is_whole(partition: Partition) -> bool:
        return len(partition.regions) == 1 and all(isinstance(x.op, _EDGE_WORK) for x in partition.reasons)

    npu = simplified.vela.settings.npu
    hopeless = any(objection(node, npu) for node in imported.layers if not isinstance(node.op, _EDGE_WORK))
    if hopeless or outline(imported) == outline(simplified.graph):
        return None
    with suppress(UnsupportedError):
        if is_whole(plain := Partition(imported, simplified.vela, simplified.aim)):
            if not is_whole(simplified):
                return plain if simplified.regions or any(map(macs_of, simplified.reasons)) else None
            (arena, cost), (new_arena, new_cost) = figures(plain), figures(simplified)
            return plain if new_cost > cost or new_arena > TOLERATED_GROWTH * arena else None
    return None


def _region_name(index: int) -> str:
    return f"npu_region_{index + 1}"


def _with_jobs(partition: Partition, jobs: Sequence[Job]) -> Graph:
    graph = partition.graph.copy()
    twins = {
        output: output.for_node(twin)
        for node, twin in zip(partition.graph.nodes, graph.nodes, strict=True)
        for output in node.outputs
    }
    for index, (region, job) in enumerate(zip(partition.regions, jobs, strict=True)):
        node = graph.add(
            NpuJob(region.graph, job, partition.vela.settings.npu.name), *(twins[x] for x in region.inputs)
        ).node
        for old, new in zip(region.outputs, node.outputs, strict=True):
            twins[old].replace(new)
            twins[old] = new
            new.annotations.setdefault("output_name", old.name)
            if old.type.layout:
                new.set_layout(old.layout)
        node.output.annotations["name"] = _region_name(index)
    graph.prune()
    return graph


def _tightened(aims: Sequence[Aim], library: Library, max_ram: int) -> list[Aim]:
    """Each job gives up as much as the arena is too large by while that job runs."""
    assert library.npu
    live = {layer.name: layer.live for layer in library.layers}
    spare = max(live.values()) - (library.ram - max_ram)
    tighter = []
    for aim, region in zip(aims, library.npu.regions, strict=True):
        limit = (region.scratch - (live[region.name] - spare)) // CACHE_LINE * CACHE_LINE
        out_of_reach = limit <= 0 or (aim.limit is not None and region.scratch > aim.limit)
        tighter.append(aim if limit >= region.scratch else Aim(True) if out_of_reach else Aim(limit=limit))
    return tighter


def _summary(partition: Partition, jobs: Sequence[Job], library: Library) -> NpuSummary:
    settings = partition.vela.settings
    regions = tuple(
        NpuRegion(
            name=_region_name(index),
            layers=tuple(node.name for node in region.layers),
            operators=tuple(node.op.kind for node in region.layers),
            macs=sum(map(macs_of, region.layers)),
            cycles=job.cycles,
            scratch=job.scratch_size,
            fast_memory=job.fast_size,
            weights=len(job.weights),
            stream=len(job.payload),
            costs=layer_costs(region.layers, job, settings.npu, sum(each.cycles for each in jobs)),
        )
        for index, (region, job) in enumerate(zip(partition.regions, jobs, strict=True))
    )
    cpu_layers = tuple(
        CpuLayer(x.name, x.op.kind, macs_of(x), reason) for x, reason in partition.reasons.items()
    )
    return NpuSummary(
        name=settings.npu.name,
        driver=settings.options.driver,
        system_config=settings.system_config,
        memory_mode=settings.memory_mode,
        vela_config=settings.file,
        vela_version=metadata.version("ethos-u-vela"),
        clock=settings.clock,
        regions=regions,
        cpu_layers=cpu_layers,
        warnings=float_edge_warnings(partition.graph, library, jobs)
        if regions
        else (_idle_warning(partition),),
    )


def _idle_warning(partition: Partition) -> str:
    """The cause is the reason that holds back the most work."""
    start = f"Nothing runs on the {partition.vela.settings.npu.name}, so the library uses the CPU alone."
    work = Counter[str]()
    for node, reason in partition.reasons.items():
        work[reason] += 1 + macs_of(node)
    if not work:
        return f"{start} The model computes nothing."
    ((reason, _),) = work.most_common(1)
    node = max((x for x in partition.reasons if partition.reasons[x] == reason), key=macs_of)
    if node.output.element_type is ElementType.FLOAT32:
        return (
            f"{start} The model computes in float32, and the NPU in integers. Quantize it with --calibration."
        )
    return (
        f"{start} {node.op.kind} {node.name!r} stays on the CPU because {reason}. "
        "Rebuild the model from int8 layers that the NPU has, or compile it for the CPU alone."
    )
