"""From a float graph and samples to all that is needed to quantize it, in any mix of precisions."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from tinykiln import ops
from tinykiln.errors import InputError
from tinykiln.graph import ElementType, Graph, Output
from tinykiln.ops.loop import all_nodes
from tinykiln.passes import simplify
from tinykiln.quantize.activation_cache import ActivationCache
from tinykiln.quantize.convert import QuantizedGraph, convert
from tinykiln.quantize.equalize import equalize
from tinykiln.quantize.loops import inside, rewrite_with_bodies
from tinykiln.quantize.masks import soften_masks
from tinykiln.quantize.observe import Moments, measure_histograms, measure_moments
from tinykiln.quantize.options import Progress, QuantizerSettings, no_progress
from tinykiln.quantize.precision import assign_precisions, assign_weight_bits
from tinykiln.quantize.ranges import RangeChooser, Ranges
from tinykiln.quantize.respelling import multiply_by_reciprocals, prefer_quantized_forms
from tinykiln.quantize.splitting import split_unlike_inputs
from tinykiln.quantize.traces import Samples
from tinykiln.quantize.tuning.closed_form import solve_apart
from tinykiln.quantize.tuning.examples import Examples
from tinykiln.quantize.tuning.replica import Fit, Replica
from tinykiln.quantize.tuning.tuner import fitted
from tinykiln.quantize.unpacking import unpack_state
from tinykiln.quantize.weights import Grid, Rounded


@dataclass(frozen=True)
class Calibration:
    graph: Graph
    """The float graph, simplified and equalized. It computes what the original does."""
    moments: dict[Output, Moments]
    chooser: RangeChooser
    cached: ActivationCache
    samples: Samples
    count: int
    sequence: bool

    def ranges(self, settings: QuantizerSettings) -> dict[Output, Ranges]:
        raised = {
            node: precision
            for node, precision in assign_precisions(self.graph, settings).items()
            if precision != settings.activations and node not in self.chooser.recurrent
        }
        floats = {node for node, precision in raised.items() if precision is ElementType.FLOAT32}
        return self.chooser.ranges(raised, floats, settings.widening.roomy)

    def quantized(self, settings: QuantizerSettings, progress: Progress = no_progress) -> QuantizedGraph:
        """Eight-bit weights are rounded to nearest, unless they are tuned or others have four bits."""
        nearest = self._converted(settings, {})
        if not settings.tune and all(grid.bits == 8 for grid in nearest.grids.values()):
            return nearest
        return fitted(self._examples(settings.seed), partial(self._converted, settings), settings, progress)

    def sketched(self, settings: QuantizerSettings) -> QuantizedGraph:
        """Quickly and never tuned, for comparing many mixes of precisions."""

        def rounding(grid: Grid) -> Rounded | None:
            return self._apart.get(grid.node) if grid.bits == 4 else None

        return convert(self.graph, self.ranges(settings), self.moments, settings, rounding)

    @cached_property
    def _apart(self) -> Fit:
        return solve_apart(Replica(self._examples(0), self._converted(QuantizerSettings(weights="int4"), {})))

    def _examples(self, seed: int) -> Examples:
        return Examples.draw(self.graph, self.samples, self.count, self.sequence, seed)

    def _converted(self, settings: QuantizerSettings, fit: Fit) -> QuantizedGraph:
        ranges = self.ranges(settings)
        return convert(self.graph, ranges, self.moments, settings, lambda grid: fit.get(grid.node))


def _name_inner_layers(graph: Graph) -> None:
    """An importer makes a cell of many layers, and a flag must be able to tell each from the others."""
    taken = {node.name for node in graph.nodes}
    for loop in graph.layers:
        for node in inside(loop):
            if not node.output.is_constant:
                stem = node.output.annotations.get("name") or f"{loop.name}/{node.name}"
                names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
                node.output.annotations["name"] = next(name for name in names if name not in taken)
                taken.add(node.name)


def check_quantizable(graph: Graph) -> None:
    layers = [node for node in all_nodes(graph) if node.inputs]
    computing = [node for node in layers if not isinstance(node.op, ops.Dequantize | ops.Movement | ops.Loop)]
    weighted = [node for node in computing if isinstance(node.op, ops.Linear)]
    telling = [node.output for node in weighted or computing] or graph.inputs
    if not any(x.element_type is ElementType.FLOAT32 for x in telling):
        raise InputError(
            "The model has no float weights: it is quantized already.", "Leave out --calibration."
        )
    for node in layers:
        # Elsewhere an infinity is a mask, or a limit that never applies.
        is_unfit = (lambda x: ~np.isfinite(x)) if isinstance(node.op, ops.Linear) else np.isnan
        if any(x.is_constant and is_unfit(x.value).any() for x in node.inputs):
            raise InputError(
                f"Layer {node.name!r} has weights that are NaN or infinite, so it cannot be quantized.",
                "Training may have diverged. Export the model again from a checkpoint with finite weights.",
            )


def calibrate(
    graph: Graph,
    samples: Samples,
    count: int,
    settings: QuantizerSettings,
    on_step: Callable[[str], None] = lambda step: None,
    *,
    sequence: bool = False,
) -> Calibration:
    """`samples` has `count` samples in the float graph's own input types.

    Each starts from a reset, unless `sequence` says that they are one recording.
    """
    check_quantizable(graph)
    graph = simplify(graph, remove_dead_channels=False)
    rewrite_with_bodies(graph, prefer_quantized_forms)
    unpack_state(graph)
    _name_inner_layers(graph)
    assign_weight_bits(graph, settings)  # so that a mistyped name is refused before the slow work
    return measured(graph, samples, count, settings, on_step, sequence=sequence)


def measured(
    graph: Graph,
    samples: Samples,
    count: int,
    settings: QuantizerSettings,
    on_step: Callable[[str], None] = lambda step: None,
    *,
    sequence: bool,
) -> Calibration:
    """Of a graph that is simplified already, and which this may change."""
    on_step("Measuring ranges")
    moments = measure_moments(graph, samples, sequence)
    if soften_masks(graph, moments) | multiply_by_reciprocals(graph, moments):
        moments = measure_moments(graph, samples, sequence)
    equalized = settings.equalize and equalize(graph, moments)
    if split_unlike_inputs(graph, moments) or equalized:
        on_step("Equalizing channels")
        moments = measure_moments(graph, samples, sequence)
    on_step("Measuring histograms")
    histograms = measure_histograms(graph, samples, sequence, moments)
    cached = ActivationCache(graph, samples, count, sequence)
    on_step("Choosing ranges")
    chooser = RangeChooser(cached, moments, histograms, settings.ranges)
    calibration = Calibration(graph, moments, chooser, cached, samples, count, sequence)
    calibration.ranges(settings)
    return calibration
