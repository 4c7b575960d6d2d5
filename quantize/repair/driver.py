"""Tries the repairs, the cheapest first, and says what it did or why it could not.

They are judged with eight-bit weights rounded to nearest. Four-bit weights and tuning come after.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from tinykiln import ops
from tinykiln.graph import Array, Graph, Node, Output
from tinykiln.metrics import output_name
from tinykiln.quantize.calibrate import Calibration, measured
from tinykiln.quantize.convert import QuantizedGraph
from tinykiln.quantize.fidelity import Kept, weakest
from tinykiln.quantize.options import HEADROOM, QuantizerSettings, Widening
from tinykiln.quantize.parts import Anatomy
from tinykiln.quantize.repair import inputs
from tinykiln.quantize.repair.grids import box_layers
from tinykiln.quantize.repair.layers import widen_layers
from tinykiln.quantize.repair.measures import Hints, Measure, find_measures
from tinykiln.quantize.repair.probe import Probe
from tinykiln.quantize.values import is_real

__all__ = ["Hints", "Repaired", "last_resort", "repair", "shortfall"]

_LEAST_STEPS = 32
"""A part of an output that gets fewer is repaired."""
_AMPLE_STEPS = 128
_CHANCE = 0.25
"""Over the root of the number of samples: how far a sound model's fidelity may fall short by chance."""
_FAITHFUL = 0.97
"""Above this, no slow second look is taken."""
_FREE_EDGES = "Leave out --io, or give --io float."
_STAY_FLOAT = "Calibrate on other samples, or deploy the float model without --calibration."
_FREE_LAYERS = "Leave out --activations int8."
_FREE_WEIGHTS = "Leave out --weights int4."
_IF_LOGITS = " If it is a class score, give labels or --accuracy-output to keep it int8."


@dataclass(frozen=True)
class Repaired:
    calibration: Calibration
    settings: QuantizerSettings
    repairs: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    failures: tuple[str, ...] = ()


def shortfall(part: str, share: float, floor: float) -> str:
    return (
        "The quantized model differs too much from the float model: its fidelity is "
        f"{math.floor(100 * share)}% in {part}, and the least allowed is {100 * floor:.4g}%."
    )


def last_resort(remedies: Iterable[str]) -> str:
    return " ".join([*dict.fromkeys(remedies), "To accept the model as it is, lower --min-fidelity."])


def repair(
    original: Graph,
    calibration: Calibration,
    settings: QuantizerSettings,
    hints: Hints,
    on_step: Callable[[str], None] = lambda step: None,
) -> Repaired:
    """`original` is the float graph as imported, in which a normalisation is still to be seen."""
    if not settings.min_fidelity:
        return Repaired(calibration, settings)
    on_step("Checking each output")
    probe, aim = Probe(calibration, hints.classifier), math.sqrt(settings.min_fidelity)
    attempt = _Attempt(calibration, settings, hints, probe)
    raw = inputs.raw_inputs(calibration.graph, calibration.moments)
    if raw and attempt.fidelity() < max(aim, _FAITHFUL * inputs.normalises(original)):
        on_step("Normalising the inputs")
        attempt = _with_float_inputs(attempt, raw, aim)
    is_doubtful = attempt.fidelity() < _FAITHFUL
    attempt.widen_layers(aim, on_step)
    if is_doubtful and calibration.sequence and calibration.graph.updates:
        # Errors may build up in the state for longer than a clip lasts.
        attempt.judge_by(Probe(calibration, hints.classifier, unbroken=True))
        attempt.widen_layers(aim, on_step)
    return attempt.result()


def _with_float_inputs(plain: "_Attempt", raw: list[int], aim: float) -> "_Attempt":
    old, settings = plain.calibration, plain.settings
    names = " and ".join(repr(old.graph.inputs[at].name) for at in raw)
    cause = "its channels differ too much in size, or lie too far from zero, to share one scale"
    if settings.fixed_edges:
        plain.obstacles[f"Input {names} cannot be an integer: {cause}."] = _FREE_EDGES
        return plain
    graph = inputs.standardised(old.graph, old.moments, raw)
    new = measured(graph, old.samples, old.count, settings, sequence=old.sequence)
    floats = frozenset(x.node for x in inputs.front(new.graph.inputs[at] for at in raw))
    attempt = _Attempt(new, settings, plain.hints, plain.probe, Widening(float32=floats))
    attempt.repairs.insert(0, f"Input {names} is float32, and is normalised before it is quantized: {cause}.")
    before, after = plain.fidelity(), attempt.fidelity()
    return attempt if 1 - after < (1 - before) * (0.75 if before < aim else 0.5) else plain


class _Attempt:
    """The repairs to one calibration. Making it mends the outputs."""

    def __init__(
        self,
        calibration: Calibration,
        settings: QuantizerSettings,
        hints: Hints,
        probe: Probe,
        widening: Widening | None = None,
    ) -> None:
        self.calibration, self.settings, self.hints = calibration, settings, hints
        self.repairs, self._warnings, self._failures = list[str](), list[str](), list[str]()
        self._measures: dict[Output, tuple[str, str]] = {}
        """What to say before and after each one's type, which a later repair may change."""
        self.obstacles: dict[str, str] = {}
        """What the flags forbid to mend, and the remedy."""
        self._widening, self._graph = widening or Widening(), calibration.graph
        self._plain = replace(settings, weights="int8", tune=False)
        self.judge_by(probe)
        unlike = {part.output for part, steps in self._parts().items() if steps < _LEAST_STEPS}
        for measure in find_measures(self._graph, probe.outputs, hints, unlike):
            if not hints.whole_domain:
                self._give_headroom(measure)
        self._place_boxes()
        for position in range(len(self._graph.outputs)):
            self._part_output(position)
        self._mended = self._widening

    def judge_by(self, probe: Probe) -> None:
        self.probe, self._judged = probe, lru_cache(8)(self._judge)

    def _converted(self, widening: Widening) -> QuantizedGraph:
        return self.calibration.sketched(replace(self._plain, widening=widening))

    def _sketch(self, more: Widening) -> QuantizedGraph:
        return self._converted(self._widening | more)

    def _judge(self, widening: Widening) -> dict[Kept, float]:
        """Each part, and the steps that its output's scale gives it. Too few of them bound its fidelity."""
        conversion = self._converted(widening)
        steps = [_step(conversion, x) for x in conversion.graph.outputs]
        found = {}
        for part in self.probe.parts(conversion.graph):
            count = part.span / steps[part.output] if steps[part.output] else math.inf
            found[replace(part, share=min(part.share, max(0, 1 - 1 / count)))] = count
        return found

    def _parts(self, more: Widening | None = None) -> dict[Kept, float]:
        return self._judged(self._widening | (more or Widening()))

    def fidelity(self, more: Widening | None = None) -> float:
        return weakest(list(self._parts(more))).share

    def _type_of(self, output: Output) -> str:
        return self._sketch(Widening()).graph.outputs[self._graph.outputs.index(output)].element_type.value

    def _give_headroom(self, measure: Measure) -> None:
        settings, name = self.settings, f"Output {output_name(measure.output)!r}"
        what = "is a score that anomalies raise" if measure.is_distance else "is a score or a regression"
        what = "may be a score or a regression" if measure.may_be_logit else what
        forbidding = {
            _FREE_EDGES: settings.fixed_edges,
            _FREE_LAYERS: settings.fixed_activations and not measure.is_distance,
            _FREE_WEIGHTS: settings.weights == "int4" and measure.may_be_logit,
        }
        if remedy := next(filter(forbidding.get, forbidding), None):
            text = (
                f"{name} {what}, and in {settings.activations} it saturates just past its calibrated range."
            )
            if measure.may_be_logit:
                self._warnings.append(f"{text} {remedy}")
            else:
                self._failures.append(f"{text} {last_resort([remedy])}")
            return
        whole = not (self.hints.bounded_inputs or settings.fixed_activations)
        self._widening |= measure.widening(whole=whole)
        room = f", and the layers before it are int16 with room for {HEADROOM} times their range" * whole
        advice = _IF_LOGITS * (measure.may_be_logit and self.hints.logit is None)
        self._measures[measure.output] = (
            f"{name} {what}, so it is ",
            f"{room}. This keeps values far past the calibrated range from saturating.{advice}",
        )

    def _place_boxes(self) -> None:
        layers, settings = box_layers(self._graph), self.settings
        outputs = [x for x in self._graph.outputs if x.node in layers and is_real(x)]
        if (
            not outputs
            or settings.fixed_edges
            or settings.fixed_activations
            or settings.activations != "int8"
        ):
            return
        self._widening |= Widening(float32=layers, outputs=frozenset(outputs))
        self.repairs.append(
            "Box coordinates are computed in float32, because in int8 the grid offsets would use up most "
            f"of the resolution. This applies to {_layers(layers)}, and to output "
            f"{' and '.join(repr(output_name(x)) for x in outputs)}."
        )

    def _part_output(self, position: int) -> None:
        def judged(more: Widening) -> dict[Kept, float]:
            return {part: steps for part, steps in self._parts(more).items() if part.output == position}

        def error(more: Widening) -> float:
            return 1 - weakest(list(judged(more))).share

        output, parts = self._graph.outputs[position], judged(Widening())
        worst = min(parts, key=parts.__getitem__, default=None)
        if worst is None or parts[worst] >= _LEAST_STEPS:
            return
        steps = (
            f"{parts[worst]:.0f} quantization steps" if parts[worst] >= 2 else "barely one quantization step"
        )
        cause = f"with one {self.settings.activations} scale, {worst.name} gets {steps}"
        if self.settings.fixed_edges:
            self.obstacles[f"{cause[0].upper()}{cause[1:]}."] = _FREE_EDGES
            return
        *cheaper, dearest = _partings(Anatomy(output))
        enough = (
            each
            for each in cheaper
            if min(judged(each).values()) >= _AMPLE_STEPS and error(each) <= 1.5 * error(dearest) + 0.01
        )
        self._widening |= next(enough, dearest)
        self.repairs.append(
            f"Output {output_name(output)!r} is {self._type_of(output)}, so that each part of it keeps its "
            f"own resolution: {cause}."
        )

    def widen_layers(self, aim: float, on_step: Callable[[str], None]) -> None:
        start = max(self.settings.min_fidelity, aim - _CHANCE / math.sqrt(self.calibration.count))
        if self._failures or self.fidelity() >= start:
            return
        if self.settings.fixed_activations:
            self.obstacles["Some layers need more than 8 bits."] = _FREE_LAYERS
            return
        on_step("Widening the layers with the most error")
        cached = self.calibration.cached.in_units(self._units())
        more = widen_layers(cached, self._sketch, self.fidelity, aim, fixed_edges=self.settings.fixed_edges)
        if self.fidelity(more) >= max(self.fidelity(), self.settings.min_fidelity):
            self._widening |= more

    def _widened_layers(self) -> Iterator[str]:
        old, new = self._mended, self._widening
        if old == new:
            return
        kinds = ((new.int16 - new.float32 - old.int16, "int16"), (new.float32 - old.float32, "float"))
        unchanged = self._edges(old)
        changes = [
            *(f"{_layers(nodes)} in {type}" for nodes, type in kinds if any(node.inputs for node in nodes)),
            *(each for each in self._edges(new) if each not in unchanged),
        ]
        before = weakest(list(self._judged(old))).share
        yield f"The fidelity rises from {before:.0%} to {self.fidelity():.1%} with {', '.join(changes)}."

    def _edges(self, widening: Widening) -> list[str]:
        graph = self._converted(widening).graph
        return [
            *(f"input {x.name!r} as {x.element_type}" for x in graph.inputs),
            *(f"output {output_name(x)!r} as {x.element_type}" for x in graph.outputs),
        ]

    def _units(self) -> dict[Output, Array]:
        """The span of each element's part, so that a quiet part's error counts as much as a loud one's."""
        units: dict[Output, Array] = {}
        for kept in self._parts():
            if kept.part and math.isfinite(kept.span):
                x = self._graph.outputs[kept.output]
                units.setdefault(x, np.full(x.shape, np.inf)).flat[kept.part.places] = kept.span
        return units

    def result(self) -> Repaired:
        floor, part = self.settings.min_fidelity, weakest(list(self._parts()))
        if part.share < floor:
            causes = self.obstacles or {"Giving its layers wider types does not help enough.": _STAY_FLOAT}
            self._failures.append(
                " ".join([shortfall(part.name, part.share, floor), *causes, last_resort(causes.values())])
            )
        self.repairs += (self._type_of(x).join(words) for x, words in self._measures.items())
        self.repairs += self._widened_layers()
        settings = replace(self.settings, widening=self._widening)
        return Repaired(
            self.calibration, settings, *map(tuple, (self.repairs, self._warnings, self._failures))
        )


def _step(conversion: QuantizedGraph, x: Output) -> float:
    """The coarsest of an output and the forms that it was converted from. 0 if all are float."""
    is_converted = x.node.inputs and conversion.origins.get(x.node.inputs[0]) == conversion.origins.get(x)
    return max(
        x.type.scale if x.quantization else 0, _step(conversion, x.node.inputs[0]) if is_converted else 0
    )


def _partings(anatomy: Anatomy) -> list[Widening]:
    """From the cheapest: the parts are only joined in a wider type, or are computed in one too."""
    outputs, none = frozenset([anatomy.output]), frozenset[Node]()
    joins, makers = (
        frozenset(anatomy.mixing),
        frozenset([*anatomy.layers, *(x.node for x in anatomy.sources)]),
    )
    steps = ((joins, none), (none, joins), (makers, none), (makers, joins), (none, makers))
    return [Widening(wide, floats, outputs) for wide, floats in dict.fromkeys(steps)]


def _layers(nodes: Iterable[Node]) -> str:
    computing = [node for node in sorted(nodes) if node.inputs and not isinstance(node.op, ops.Movement)]
    names = [repr("/".join(node.name.split("/")[-2:])) for node in computing or sorted(nodes)]
    return f"{len(names)} layer{'s' * (len(names) > 1)} ({', '.join(names[:3])}{', ...' * (len(names) > 3)})"
