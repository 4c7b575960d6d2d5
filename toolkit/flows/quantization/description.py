"""Says what precision each layer of a quantized model has and why, and what other mixes would give."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from tinykiln import ops
from tinykiln.flows.quantization.accuracy_search import AccuracySearch
from tinykiln.flows.quantization.mixer import Finished, Mixer, with_trade
from tinykiln.flows.results import LayerChoice, Mix, MixPoint
from tinykiln.graph import ElementType, Node
from tinykiln.ops.loop import all_nodes
from tinykiln.quantize.convert import QuantizedGraph
from tinykiln.quantize.outcome import Measurement
from tinykiln.quantize.precision import assign_precisions, recurrent_nodes
from tinykiln.quantize.values import decibels

_CURVE_STEPS = 4


def describe_mix(mixer: Mixer, search: AccuracySearch, *, with_points: bool) -> Mix | None:
    """None for a model that has no budget, and no other precision than the defaults or flags give."""
    budget, starts_at_int4 = mixer.budget, mixer.asked.weights == "int4"
    is_mixed = mixer.has_traded or starts_at_int4 or bool(search.tried)
    if not (budget or is_mixed):
        return None
    points = sorted(_points(mixer, search), key=lambda point: point.size) if with_points and is_mixed else []
    is_measured = mixer.has_traded or (starts_at_int4 and bool(points or search.tried))
    sensitivities = mixer.sensitivity.of_int4 if is_measured else {}
    return Mix(
        cpu=budget.build.cpu.name if budget and budget.build else None,
        max_flash=budget.limit if budget else None,
        max_accuracy_drop=mixer.evaluation.max_drop,
        size=search.model.size,
        chosen_on="data" if search.chosen_on_data else "calibration",
        data_measurements=search.data_measurements,
        layers=tuple(_choices(mixer, search.model, sensitivities)) if is_mixed else (),
        points=tuple(points),
        point_samples=mixer.scorer.count if points else 0,
    )


def _choices(mixer: Mixer, model: Finished, int4_sensitivities: Mapping[str, float]) -> Iterator[LayerChoice]:
    graph, asked, chosen, conversion = mixer.calibration.graph, mixer.asked, model.settings, model.conversion
    before, after = assign_precisions(graph, asked), assign_precisions(graph, chosen)
    promoted, recurrent = chosen.int16[len(asked.int16) :], recurrent_nodes(graph)

    def reason(node: Node) -> str:
        grid = conversion.grids.get(node)
        if node.name in conversion.left_float:
            return "it cannot be quantized to that type"
        if node in asked.widening.int16 or node in asked.widening.float32:
            return "widened to reach --min-fidelity"
        if before[node] is not after[node]:
            is_named = any(x.name in promoted for x in node.outputs)
            return "widened to keep the accuracy" if is_named else "it reads a widened layer"
        if node in recurrent and after[node] is ElementType.INT16:
            return "it is recurrent, so its errors build up"
        if grid is None or after[node] is ElementType.INT16:
            return "as asked"
        if grid.bits == 4:
            return "the least error for the bytes saved" if mixer.has_traded else "as asked"
        if node.name in chosen.int8_weights:
            return "widened to keep the accuracy"
        if not mixer.has_traded and asked.weights == "int8":
            return "the budget has room" if mixer.budget and mixer.budget.allows_int4 else "as asked"
        if isinstance(node.op, ops.DepthwiseConv2D):
            return "depthwise weights stay int8"
        return (
            "the budget has room" if node.name in mixer.trades[-1].layers else "four bits save nothing here"
        )

    for node in all_nodes(graph):
        grid, is_linear = conversion.grids.get(node), isinstance(node.op, ops.Linear)
        if is_linear or (node.inputs and before[node] is not after[node]):
            yield LayerChoice(
                name=node.name,
                operator=node.op.kind,
                weights=f"int{grid.bits}" if grid else "float32" if is_linear else None,
                activations="float32" if node.name in conversion.left_float else after[node].value,
                weight_count=node.inputs[1].value.size if is_linear else 0,
                reason=reason(node),
                int4_snr_db=decibels(1, int4_sensitivities[node.name])
                if node.name in int4_sensitivities
                else None,
            )


def _points(mixer: Mixer, search: AccuracySearch) -> Iterator[MixPoint]:
    """The mixes that the accuracy's search measured or, with none, some from all int8 to all int4."""
    model, mixes = search.model, search.tried
    if not mixes:
        trades = mixer.trades
        goals = (trades[-1].saving * step / _CURVE_STEPS for step in range(_CURVE_STEPS + 1))
        mixes = [with_trade(min(trades, key=lambda x: abs(x.saving - goal)), mixer.asked) for goal in goals]
    mixer.report("Measuring accuracy against size", 0, 0)
    for mix in dict.fromkeys(mixes):
        if mixer.file(mix) != model.candidate.file:
            yield _point(mixer.sketch(mix), mixer.size(mix), mixer.score(mix))
    chosen = _point(model.conversion, model.size, mixer.scorer.outcome(model.conversion.graph))
    yield replace(chosen, chosen=True)


def _point(conversion: QuantizedGraph, size: int, outcome: Measurement) -> MixPoint:
    grids = conversion.grids.values()
    return MixPoint(
        size=size,
        int4_layers=sum(grid.bits == 4 for grid in grids),
        int16_layers=sum(grid.x.element_type is ElementType.INT16 for grid in grids),
        chosen=False,
        accuracy=outcome.accuracy,
        agreement=outcome.agreement,
        snr_db=min(output.snr_db for output in outcome.outputs),
    )
