"""The arena over time, and the cost of each layer."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from tinykiln.flows.results import InspectResult, ProfileResult
from tinykiln.report.charts import Chart, Span, binary_step, compact, decimal_step
from tinykiln.report.layers import depth_first_stages, layer_names
from tinykiln.report.units import size
from tinykiln.targets.library import Region

KINDS = {
    "tensor": ("series-0", "Tensor"),
    "ring": ("series-1", "Ring of rows"),
    "scratch": ("series-2", "Scratch"),
}
COLOURS = 4


def arena_chart(result: InspectResult) -> Chart:
    layers, arena = result.layers, result.arena
    title = "Offset in the arena against layers"
    chart = Chart(title, len(layers), arena, binary_step(arena), lambda value: size(int(value)), height=380)
    for stage in depth_first_stages(layers):
        chart.add_area([(stage.start, stage.stop, 0, arena)], "band")
        chart.legend["band"] = "Depth-first stage"
    drawn: Counter[str] = Counter()
    for kind, name, spans in _outlines(result.regions):
        style, words = KINDS[kind]
        drawn[kind] += 1
        most = max(high - low for _, _, low, high in spans)
        shade = " thin" if most < arena / 100 else " lighter" * (drawn[kind] % 2 == 0)
        chart.add_area(spans, style + shade, f"{words}, up to {size(int(most))}\n{name}")
    chart.legend = {style: words for kind, (style, words) in KINDS.items() if drawn[kind]} | chart.legend
    start = 0
    for each in (each for each in result.banks if each.holds[-1].isdigit()):
        chart.add_label(0, start, f"{each.holds}, in {each.bank}", "start")
        start += each.size
    if peaks := [layer for layer in layers if layer.peak]:
        for stage_number in dict.fromkeys(layer.stage for layer in peaks):
            indices = [layer.index for layer in peaks if layer.stage == stage_number]
            chart.add_area([(indices[0], indices[-1] + 1, 0, arena)], "peak")
        anchor = "start" if peaks[0].index < 0.85 * len(layers) else "end"
        chart.add_label(peaks[0].index, arena, f"Peak: {size(peaks[0].live_ram)} live", anchor)
    return chart


def cost_chart(result: ProfileResult) -> Chart:
    layers = result.layers
    most = max((layer.cost for layer in layers), default=0)
    chart = Chart(f"{result.unit.capitalize()} by layer", len(layers), most, decimal_step(most), compact, 260)
    by_operator: Counter[str] = Counter()
    for layer in layers:
        by_operator[layer.operator] += layer.cost
    total = by_operator.total() or 1
    leading = [operator for operator, cost in by_operator.most_common(COLOURS) if cost >= total / 200]
    styles = {operator: f"series-{rank}" for rank, operator in enumerate(leading)}
    for layer, name in zip(layers, layer_names(layers), strict=True):
        per_mac = "" if layer.cost_per_mac is None else f", {layer.cost_per_mac:.2f} a MAC"
        title = (
            f"{layer.index} {name}: {layer.kernel}\n{layer.cost:,} {result.unit} ({layer.share:.1%}){per_mac}"
        )
        chart.add_bar(layer.index, layer.cost, styles.get(layer.operator, "other"), title)
    if costliest := max(layers, key=lambda layer: layer.cost, default=None):
        chart.add_label(costliest.index + 0.5, most, f"{costliest.share:.1%}")
    chart.legend = {styles[name]: f"{name} {by_operator[name] / total:.1%}" for name in leading}
    if len(by_operator) > len(leading):
        chart.legend["other"] = "Other"
    return chart


def _outlines(regions: Sequence[Region]) -> Iterator[tuple[str, str, list[Span]]]:
    """A buffer's slices, joined across stages for as long as each touches the one before."""
    slices: dict[tuple[str, str], list[Span]] = {}
    for region in regions:
        slices.setdefault((region.kind, region.name), []).extend(region.slices)
    for (kind, name), spans in slices.items():
        joined: list[Span] = []
        for start, stop, low, high in spans:
            if joined and not (
                math.isclose(joined[-1][1], start) and low <= joined[-1][3] and joined[-1][2] <= high
            ):
                yield kind, name, joined
                joined = []
            if joined and joined[-1][2:] == (low, high):
                start = joined.pop()[0]
            joined.append((start, stop, low, high))
        if joined:
            yield kind, name, joined
