"""The table of layers, as text that the terminal and the page both lay out."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from tinykiln.cores import PORTABLE
from tinykiln.flows.results import InspectResult, Layer, ProfileResult
from tinykiln.report.names import short_names
from tinykiln.report.units import counts_only_the_cpu, milliseconds, size


@dataclass(frozen=True)
class Column:
    title: str
    cells: list[str]
    numeric: bool = False


def layer_names(layers: Sequence[Layer]) -> list[str]:
    return short_names([layer.name for layer in layers], [layer.operator for layer in layers])


def identity_columns(layers: Sequence[Layer]) -> list[Column]:
    return [
        Column("#", [str(layer.index) for layer in layers], numeric=True),
        Column("Layer", layer_names(layers)),
        Column("Operator", [layer.operator for layer in layers]),
        Column("Kernel", [layer.kernel + (" (!)" if layer.remark else "") for layer in layers]),
        *([Column("Loop", loop_cells(layers))] if any(layer.loop for layer in layers) else []),
    ]


def loop_cells(layers: Sequence[Layer]) -> list[str]:
    numbers = _loop_numbers(layers)
    return [f"{numbers[layer.loop]} x{layer.repeats:,}" if layer.loop else "" for layer in layers]


def loop_notes(layers: Sequence[Layer]) -> list[str]:
    if not (numbers := _loop_numbers(layers)):
        return []
    key = (
        "Loop shows the loop that a layer is in, and the most times that it runs. MACs and cost cover "
        "all of those runs."
    )
    return [key, *(f"Loop {number} is {name!r}." for name, number in numbers.items())]


def _loop_numbers(layers: Sequence[Layer]) -> dict[str, str]:
    names = dict.fromkeys(layer.loop for layer in layers if layer.loop)
    return {name: f"L{number}" for number, name in enumerate(names, 1)}


def plan_columns(layers: Sequence[Layer]) -> list[Column]:
    rings = [f"{layer.ring_rows}" if layer.ring_rows else "" for layer in layers]
    return [
        Column("Shape", ["x".join(map(str, layer.shape)) for layer in layers]),
        Column("Layout", [layer.layout for layer in layers]),
        macs_column(layers),
        Column("Weights", [size(layer.weights) if layer.weights else "" for layer in layers], numeric=True),
        *([Column("Ring", rings, numeric=True)] if any(rings) else []),
        Column("Live RAM", [size(layer.live_ram) for layer in layers], numeric=True),
    ]


def macs_column(layers: Sequence[Layer]) -> Column:
    return Column("MACs", [f"{layer.macs:,}" if layer.macs else "" for layer in layers], numeric=True)


def estimate_column(layers: Sequence[Layer]) -> Column:
    cells = [f"{layer.estimate:,}" if layer.npu_cycles is None else "" for layer in layers]
    return Column("Est. cycles", cells, numeric=True)


def time_columns(result: InspectResult) -> list[Column]:
    layers, clock_hz, total = result.layers, result.clock_hz, result.estimated_milliseconds
    if result.cpu == PORTABLE.name:
        return []
    if not clock_hz:
        return [estimate_column(layers)]
    times = [milliseconds(1000 * x.estimate / clock_hz, like=total) * (x.npu_cycles is None) for x in layers]
    return [estimate_column(layers), Column("Est. ms", times, numeric=True)]


def cost_columns(result: ProfileResult) -> list[Column]:
    layers = result.layers
    per_mac = ["" if layer.cost_per_mac is None else f"{layer.cost_per_mac:.2f}" for layer in layers]
    times = [milliseconds(layer.milliseconds or 0, like=result.milliseconds) for layer in layers]
    jobs = ["" if layer.npu_cycles is None else f"{layer.npu_cycles:,}" for layer in layers]
    title = f"CPU {result.unit}" if counts_only_the_cpu(result) else result.unit.capitalize()
    return [
        *([Column("Estimated NPU cycles", jobs, numeric=True)] if any(jobs) else []),
        *([estimate_column(layers)] if result.timing == "measured" and result.estimated_cycles else []),
        Column(title, [f"{layer.cost:,}" for layer in layers], numeric=True),
        Column("Per MAC", per_mac, numeric=True),
        *([Column("ms", times, numeric=True)] if result.milliseconds else []),
        Column(
            "CPU share" if counts_only_the_cpu(result) else "Share",
            [f"{layer.share:.1%}" for layer in layers],
            numeric=True,
        ),
    ]


def depth_first_stages(layers: Sequence[Layer]) -> list[range]:
    """The indices of each run of layers that take turns."""
    first = {layer.stage: layer.index for layer in reversed(layers)}
    counts = Counter(layer.stage for layer in layers)
    return [range(first[stage], first[stage] + count) for stage, count in counts.items() if count > 1]


def remarks(layers: Sequence[Layer]) -> list[str]:
    """Each remark once, after the layers that it is about."""
    about: dict[str, list[str]] = {}
    for layer in layers:
        if layer.remark:
            about.setdefault(layer.remark, []).append(str(layer.index))
    return [f"Layer{'s' * (len(at) > 1)} {', '.join(at)}: {remark}" for remark, at in about.items()]
