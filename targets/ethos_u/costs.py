"""Where the time of a model on the NPU goes, and what a user could do about it."""

from collections import defaultdict
from collections.abc import Sequence

from tinykiln import ops
from tinykiln.graph import ElementType, Graph, Node
from tinykiln.passes.elementwise import before_rearrangements
from tinykiln.targets.ethos_u.job import Job, OperatorCost
from tinykiln.targets.ethos_u.region_op import macs_of
from tinykiln.targets.ethos_u.summary import NpuLayer
from tinykiln.targets.ethos_u.target import Npu
from tinykiln.targets.library import Library

_NOTABLE_SHARE = 0.1
"""Of the NPU's time, for all the layers of one operator that are slow in one way."""
_NOTABLE_EDGES = 0.25
"""The CPU's cycles, for each of the NPU's."""
_MANY_OPERATIONS = 3
_LOW_USE = 1 / 32
"""Of the NPU's multipliers. A depthwise layer at its best uses an eighth."""

_WAITS = "over half of that is spent waiting for flash or DRAM"
_IDLES = (
    "under a thirtieth of the multipliers are busy. Channels in multiples of 16 and strides up to 3 use "
    "more of them"
)
_PASSES = "the NPU has no such operation, and makes several passes over the data"
_INSTEAD = {
    "PRELU": "A RELU or a LEAKY_RELU would cost next to nothing",
    "LOGISTIC": "In int8 it is a single table lookup",
    "TANH": "In int8 it is a single table lookup",
}
_NO_PRODUCT = "this NPU multiplies two tensors one column at a time. An Ethos-U85 has an operation for it"


def _trouble(node: Node, costs: Sequence[OperatorCost], npu: Npu) -> str | None:
    cycles, macs = sum(x.cycles for x in costs), macs_of(node)
    waiting = sum(x.cycles - x.compute_cycles for x in costs if x.external_bytes > x.sram_bytes / 16)
    if isinstance(node.op, ops.BatchMatMul) and npu.family != "u85" and not node.inputs[1].is_constant:
        return _NO_PRODUCT
    if 2 * waiting > cycles:
        return _WAITS
    if macs:
        return _IDLES if macs < _LOW_USE * npu.macs * cycles else None
    if len(costs) >= _MANY_OPERATIONS and not isinstance(node.op, ops.Concatenation | ops.Pad):
        return ". ".join(filter(None, (_PASSES, _INSTEAD.get(node.op.kind))))
    return None


def layer_costs(layers: Sequence[Node], job: Job, npu: Npu, total: int) -> tuple[NpuLayer, ...]:
    """`total` is the cycles of all the jobs."""
    parts: list[list[OperatorCost]] = [[] for _ in layers]
    for cost in job.costs:
        parts[cost.operator].append(cost)
    troubles = [(node.op.kind, _trouble(node, costs, npu)) for node, costs in zip(layers, parts, strict=True)]
    lost = defaultdict[tuple[str, str | None], int](int)
    for cost in job.costs:
        lost[troubles[cost.operator]] += cost.cycles
    return tuple(
        NpuLayer(
            name=node.name,
            operator=node.op.kind,
            macs=macs_of(node),
            cycles=sum(x.cycles for x in costs),
            sram_bytes=sum(x.sram_bytes for x in costs),
            external_bytes=sum(x.external_bytes for x in costs),
            remark=trouble[1] if lost[trouble] >= _NOTABLE_SHARE * total else None,
        )
        for node, costs, trouble in zip(layers, parts, troubles, strict=True)
    )


def _float_edges(graph: Graph) -> list[Node]:
    """The layers that convert float inputs and outputs, which --io removes."""
    inputs = (node for node in graph.layers if isinstance(node.op, ops.Quantize))
    outputs = (before_rearrangements(x)[0].node for x in dict.fromkeys(graph.outputs))
    floats = {x for x in graph.inputs if x.element_type is ElementType.FLOAT32}
    return [
        *(node for node in inputs if before_rearrangements(node.inputs[0])[0] in floats),
        *(node for node in outputs if isinstance(node.op, ops.Dequantize)),
    ]


def float_edge_warnings(graph: Graph, library: Library, jobs: Sequence[Job]) -> tuple[str, ...]:
    edges = _float_edges(graph)
    names, network = {node.name for node in edges}, sum(job.cycles for job in jobs)
    cycles = sum(layer.estimate for layer in library.layers if layer.name in names)
    if cycles < _NOTABLE_EDGES * network:
        return ()
    ends = (x.output if isinstance(x.op, ops.Quantize) else x.inputs[0] for x in edges)
    widest = max((x.element_type for x in ends), key=lambda type: type.size)
    return (
        f"Converting the float inputs and outputs takes the CPU about {cycles:,} cycles, "
        f"{'more than' if cycles > network else 'compared with'} the NPU's {network:,} for the network. "
        f"--io {widest} removes that work, and the header then gives the scales.",
    )
