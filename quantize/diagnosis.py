"""What each layer loses to quantization, and how much of that reaches the outputs.

A layer's own signal-to-noise ratio can mislead: one vast channel makes it look good while the rest are
rounded away. So layers are ranked by sensitivity: the outputs' error when only their own is added to the
float model. A layer in a loop adds its error at every step.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from tinykiln import ops
from tinykiln.graph import Array, Graph, Output, Parameter
from tinykiln.quantize import forms
from tinykiln.quantize.activation_cache import ActivationCache
from tinykiln.quantize.batches import repeated
from tinykiln.quantize.loops import all_tensors, downstream
from tinykiln.quantize.observe import ValueHistogram, by_channel
from tinykiln.quantize.traces import Change, Runner, Trace, Values
from tinykiln.quantize.values import VAST, Range, decibels, is_real, meant, represented, stored

_SHOWN_BINS = 64


@dataclass(frozen=True)
class LayerError:
    """The quantization error of one layer."""

    name: str
    operator: str
    precision: str
    """The type of the layer's output."""
    snr_db: float
    """Its signal-to-noise ratio when its inputs are exact."""
    accumulated_snr_db: float
    """Its signal-to-noise ratio, including the error of the layers before it."""
    output_snr_db: float
    """The signal-to-noise ratio of the model's outputs, if only this layer were quantized."""
    share: float
    """Its share of the outputs' error, when one layer at a time is quantized."""
    clipped: float
    """The share of values outside `range`."""
    range: Range | None
    """The range that was chosen for its output."""
    method: str | None
    """How that range was chosen."""
    channel_spread: float
    """The widest channel's range divided by the median channel's."""
    histogram_range: Range
    histogram: tuple[int, ...]
    """The counts of the float values over `histogram_range`, leaving out exact zeros."""


class _ExaminedLayer:
    """A float tensor, and the quantized graph's way from the tensors before it to its coarsest version."""

    def __init__(self, tensor: Output, versions: list[Output], origins: Mapping[Output, Output]) -> None:
        self.tensor, self.first, self._origins = tensor, versions[0], origins
        self.coarsest = min(
            versions, key=lambda x: (x.element_type.size, -x.type.scale if x.quantization else 0)
        )

    def visible(self, values: Array) -> Array:
        """Without what is clipped on purpose, because the only reader saturates there."""
        user, type = self.tensor.sole_user, self.coarsest.type
        saturates = user and (isinstance(user.op, ops.Softmax) or forms.saturation(user))
        return np.clip(values, *represented(type)) if saturates and type.quantization else values

    def has_row(self, model: Graph) -> bool:
        """What only passes values on has one if it is also where they are rounded."""
        node = self.first.node
        if isinstance(node.op, ops.Loop):
            passes = isinstance(node.op.outputs[self.first.index], ops.LastValue) and self._is_rounding(
                self.first
            )
        else:
            passes = isinstance(node.op, ops.Movement) or not (node.inputs or self.first in model.inputs)
        return not passes or self.coarsest != self.first

    def _is_rounding(self, x: Output) -> bool:
        """Whether it takes values that other layers made, as a loop does whose body has rows of its own."""
        op = x.node.op
        return (
            any(each in self._origins for each in op.body.inputs)
            if isinstance(op, ops.Loop)
            else not x.node.inputs
        )

    def error(self, cached: ActivationCache, quantized: Runner, trace: Trace, unmatched: Trace) -> Array:
        """What the layer adds by itself. The rounding of its inputs is the fault of the layers before."""
        tensor, taken = self.tensor, Values()
        occasions = trace.occasions[tensor.node.graph]
        count = len(occasions)

        @cache
        def computed(x: Output) -> Array:
            origin = self._origins.get(x)
            if x.is_constant:
                return repeated(x.value, count)
            if origin is not None and (origin != tensor or self._is_rounding(x)):
                value = stored(trace.values[origin].reshape(count, *x.shape), x.type)
                taken[origin] = meant(value, x.type).reshape(count, *origin.shape)
                return value
            if not x.node.inputs:
                return unmatched.on(x, occasions)[0]
            return quantized.evaluate(x.node, list(map(computed, x.node.inputs)))[x.index]

        got = meant(computed(self.coarsest), self.coarsest.type).reshape(count, *tensor.shape)
        taken.pop(tensor, None)
        is_direct = all(x in taken or x.is_constant for x in tensor.node.inputs)
        stale = downstream([tensor.node] if is_direct else tensor.node.graph.nodes, taken)

        @cache
        def exact(x: Output) -> Array:
            if x.is_constant:
                return repeated(x.value, count)
            if x in taken or x not in stale:
                return taken.get(x, trace.values[x])
            return cached.runner.evaluate(x.node, list(map(exact, x.node.inputs)))[x.index]

        error = _difference(got, exact(tensor))
        computed.cache_clear()  # each refers to itself, and would keep its arrays until a collection
        exact.cache_clear()
        return error


def _finite(values: Array) -> Array:
    """What a mask made infinite, or nearly so, counts for nothing."""
    return np.where(np.abs(values) < VAST, values, 0)


def _difference(a: Array, b: Array) -> Array:
    with np.errstate(invalid="ignore", over="ignore"):
        return _finite(a - b)


def _power(values: Array) -> float:
    return float(np.square(_finite(values), dtype=np.float64).sum())


def diagnose(
    cached: ActivationCache, quantized: Graph, origins: Mapping[Output, Output], methods: Mapping[Output, str]
) -> list[LayerError]:
    """A row for each input and each layer that computes, in the model's order. `origins` gives the float
    tensor that each of the quantized graph's stands for.
    """
    versions = defaultdict(list)
    for x in all_tensors(quantized):
        origin = origins.get(x)
        if origin and is_real(origin) and any(origin in trace.values for trace in cached.traces):
            versions[origin].append(x)
    layers = [_ExaminedLayer(tensor, each, origins) for tensor, each in versions.items()]
    layers = [layer for layer in layers if layer.has_row(quantized)]
    runner, drift, unmatched = Runner(quantized), dict.fromkeys(layers, 0.0), {}
    for trace in cached.traces:
        actual = cached.replay(runner, trace)
        held = {x: each for x, each in actual.values.items() if not x.node.inputs and x not in origins}
        unmatched[trace] = replace(actual, values=held)
        for layer in layers:
            if (wanted := trace.values.get(layer.tensor)) is not None:
                got, found = actual.on(layer.coarsest, trace.occasions[layer.tensor.node.graph])
                real = meant(got, layer.coarsest.type).reshape(wanted.shape)
                drift[layer] += _power(_difference(real, layer.visible(wanted))[found])
    rows = [
        _row(cached, runner, unmatched, layer, drift[layer], methods.get(layer.tensor)) for layer in layers
    ]
    total = sum(row.share for row in rows) or 1
    return [replace(row, share=row.share / total) for row in rows]


def _row(
    cached: ActivationCache,
    quantized: Runner,
    unmatched: Mapping[Trace, Trace],
    layer: _ExaminedLayer,
    drift: float,
    method: str | None,
) -> LayerError:
    """`unmatched` has, for each trace, the quantized model's state that stands for no float tensor."""
    tensor, noise = layer.tensor, 0.0

    def with_error(trace: Trace) -> dict[Output, Change]:
        nonlocal noise
        if (exact := trace.values.get(tensor)) is None:
            return {}
        error = layer.error(cached, quantized, trace, unmatched[trace])
        noise += _power(_difference(layer.visible(exact + error), layer.visible(exact)))
        errors = replace(trace, values={tensor: error})
        return {tensor: lambda values, occasions: values + errors.on(tensor, occasions)[0]}

    sensitivity = cached.sensitivity(with_error)
    batches = [by_channel(trace.values[tensor]) for trace in cached.traces if tensor in trace.values]
    seen = _finite(np.concatenate(batches))
    histogram = ValueHistogram.over((float(seen.min()), float(seen.max())), _SHOWN_BINS)
    histogram.add(seen)
    seen = layer.visible(seen)
    type, widths = layer.coarsest.type, np.abs(seen).max(axis=0)
    limits = represented(type) if type.quantization else None
    outside = limits and np.mean((seen < limits[0] - type.scale) | (seen > limits[1] + type.scale))
    return LayerError(
        name=layer.first.name,
        operator="INPUT" if isinstance(layer.first.node.op, Parameter) else layer.first.node.op.kind,
        precision=layer.first.element_type.value,
        snr_db=decibels(_power(seen), noise),
        accumulated_snr_db=decibels(_power(seen), drift),
        output_snr_db=decibels(1, sensitivity),
        share=sensitivity,
        clipped=float(outside or 0),
        range=limits,
        method=method if type.element_type.size == 1 else None,
        channel_spread=float(widths.max() / np.median(widths[widths > 0])) if widths.any() else 1.0,
        histogram_range=histogram.limits,
        histogram=tuple(histogram.counts.tolist()),
    )
