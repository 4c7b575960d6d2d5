"""A plan as people read it: a line for each layer, and the arena's use over time."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile

import numpy as np

from tinykiln.targets.library import Address, IoTensor, LayerCall, LayerSummary, Region, Schedule
from tinykiln.targets.plan.layer import Placed
from tinykiln.targets.plan.planner import Plan, Repeated
from tinykiln.targets.plan.stage import Stage

_MOST_SLICES = 24


def ports(plan: Plan, edge: Sequence[Placed]) -> tuple[IoTensor, ...]:
    def port(placed: Placed) -> IoTensor:
        name, (start, stop) = placed.tensor.annotations.get("output_name", placed.tensor.name), placed.span
        base, offset = plan.address(placed.location.buffer, start)
        return IoTensor(name, placed.tensor.type, offset, stop - start, base)

    return tuple(map(port, edge))


def layers(plan: Plan) -> Iterator[LayerSummary]:
    for number, stage in enumerate(plan.stages):
        for layer, kernel in zip(stage.layers, stage.kernels, strict=True):
            yield LayerSummary(
                name=layer.name,
                operator=layer.operator,
                kernel=kernel.name,
                macs=layer.macs * layer.repeats,
                estimate=round(kernel.cycles * layer.repeats),
                remark=kernel.remark,
                shape=(layer.result or layer.output).layout.shape,
                layout=(layer.result or layer.output).layout.name,
                weights=layer.weights,
                live=stage.peak,
                stage=number,
                ring_rows=stage.rings.get(layer.output.buffer, (0,))[0],
                loop=layer.loops[-1].name if layer.loops else "",
                repeats=layer.repeats,
            )


def schedule(plan: Plan, calls: Mapping[int, tuple[str, tuple[Address, ...]]]) -> Schedule:
    parts = plan.parts
    stages = [
        part for part in takewhile(lambda part: isinstance(part, Stage), parts) if isinstance(part, Stage)
    ]
    loop = next((part.loop.name for part in parts if isinstance(part, Repeated)), "")
    layers = [
        _layer_call(plan, stage, index, *calls[stage.start + index])
        for stage in stages
        for index in range(len(stage.layers))
    ]
    turns = ((stage.start + index, step) for stage in stages for index, step in plan.steps(stage))
    return Schedule(tuple(layers), tuple(turns), loop)


def _layer_call(
    plan: Plan, stage: Stage, index: int, function: str, addresses: tuple[Address, ...]
) -> LayerCall:
    layer, kernel = stage.layers[index], stage.kernels[index]
    at = layer.result or layer.output
    output = (
        at.operand(layer.tensor.type).with_rank(max(3, len(at.layout.shape)))
        if layer.result
        else kernel.output
    )
    ring, first = stage.ring_of(at, output)
    is_final = layer.operator != "FILL" or layer.tensor.is_constant
    return LayerCall(
        function,
        addresses,
        tensor=layer.tensor,
        box=tuple(slice(span.start, span.stop) for span in layer.box),
        result=plan.address(at.buffer, at.offset) if at.buffer.in_arena and is_final else None,
        layout=at.layout,
        row_layout=output.layout,
        rows=tuple(output.rows.of(step, output.height) for step in range(kernel.steps)),
        slots=tuple((row + first) % ring - first if ring else row for row in range(output.height)),
    )


def regions(plan: Plan) -> Iterator[Region]:
    for stage in plan.stages:
        edges = np.linspace(0, len(stage.order), min(len(stage.order), _MOST_SLICES) + 1).astype(int)
        times = (stage.start + len(stage.layers) * edges / len(stage.order)).tolist()
        for buffer, (low, high) in stage.live_as_run(stage in plan.backward).items():
            kind = "scratch" if buffer in stage.scratch else "ring" if buffer in stage.rings else "tensor"
            spans = zip(
                np.minimum.reduceat(low, edges[:-1]).tolist(),
                np.maximum.reduceat(high, edges[:-1]).tolist(),
                strict=True,
            )
            offset = plan.offsets[buffer]
            slices = [
                (*times[i : i + 2], offset + start, offset + end)
                for i, (start, end) in enumerate(spans)
                if start < end
            ]
            yield Region(buffer.name, kind, tuple(slices))
