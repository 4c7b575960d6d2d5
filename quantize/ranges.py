"""The range that each tensor's 255 steps cover."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from tinykiln import ops
from tinykiln.graph import ElementType, Graph, Node, Output
from tinykiln.ops.loop import all_nodes
from tinykiln.quantize import forms
from tinykiln.quantize.activation_cache import ActivationCache
from tinykiln.quantize.loops import Link, carried, crossings, inside, is_recurrent
from tinykiln.quantize.observe import MASKED, Moments, ValueHistogram
from tinykiln.quantize.options import HEADROOM, RangeMethod
from tinykiln.quantize.precision import recurrent_nodes
from tinykiln.quantize.values import Range, rounded

_INT8, _INT16 = ElementType.INT8, ElementType.INT16
_PERCENTILE = 99.99
_CLEAR_GAIN = 1.25
"""A few samples measure sensitivity only roughly, so another method must beat least-error by this factor."""
_SHRINKS = np.geomspace(1, 0.02, 40)
_HEADROOM = 2.0
_FEEDBACK_HEADROOMS = (_HEADROOM, 1.25)
"""Where rounding errors build up, a tensor gets the most of these that costs nothing."""
_STATE_HEADROOMS = (4.0, *_FEEDBACK_HEADROOMS)
"""A cell state is a running sum, which grows for as long as an input keeps its gates open."""
_INSENSITIVE = 1e-5
"""Of the outputs' power: about what rounding them to int8 costs."""


@dataclass(frozen=True)
class Ranges:
    """Of a tensor and all that share its scale."""

    chosen: Range
    """For int8."""
    roomy: Range
    """For int16: all that was seen, and headroom."""
    method: str


def _percentile(histogram: ValueHistogram) -> Range:
    cumulative, tail = np.cumsum(histogram.counts), histogram.counts.sum() * (1 - _PERCENTILE / 100)
    first, last = (
        np.searchsorted(cumulative, tail, "right"),
        np.searchsorted(cumulative, cumulative[-1] - tail),
    )
    return float(histogram.edges[min(first, last)]), float(histogram.edges[last + 1])


def _least_error(histogram: ValueHistogram) -> Range:
    """The least squared error of clipping and rounding together."""
    low, high = min(histogram.limits[0], 0), max(histogram.limits[1], 0)
    centres = (histogram.edges[:-1] + histogram.edges[1:]) / 2
    lows, highs = low * _SHRINKS[:, None], high * _SHRINKS[:, None]
    below, above = (
        np.square(np.maximum(beyond, 0)) @ histogram.counts for beyond in (lows - centres, centres - highs)
    )
    rounding = np.square((highs.T - lows) / 255) / 12 * histogram.counts.sum()
    i, j = np.unravel_index(np.argmin(below[:, None] + above + rounding), rounding.shape)
    return float(lows[i, 0]), float(highs[j, 0])


_METHODS: dict[str, Callable[[ValueHistogram], Range]] = {
    "least-error": _least_error,
    "percentile": _percentile,
    "min-max": lambda histogram: histogram.limits,
}


def _groups(links: Iterable[Link], known: Mapping[Output, object]) -> list[list[Output]]:
    """The float tensors, constants too, that the links join."""
    groups = {tensor: [tensor] for tensor in known}
    for before, after in links:
        if after not in known:
            continue
        if before.is_constant and before.value.dtype.kind == "f":
            groups[after].append(before)
        elif before in known and (joined := groups[before]) is not groups[after]:
            joined += groups[after]
            groups |= dict.fromkeys(groups[after], joined)
    return list({id(group): group for group in groups.values()}.values())


def _links(graph: Graph, apart: Collection[Node]) -> tuple[list[Link], list[Link]]:
    """The tensors that share a scale in any type, and those that do so only in 16 bits.

    An 8-bit tensor beside a recurrent loop is converted anyway, and so is better off with its own range.
    """
    always, in_int16 = [(new, held) for held, new in carried(graph)], list[Link]()
    for node in all_nodes(graph):
        if forms.shares_scale(node):
            always += ((x, node.output) for x in node.inputs if node not in apart)
        elif is_recurrent(node):
            in_int16 += (link for link, recurs in crossings(node) if recurs)
        else:
            always += (link for link, _ in crossings(node))
    return always, in_int16


def _useful(tensor: Output, moments: Moments, limits: Range) -> Range:
    """Without the values that the tensor's only reader cannot tell apart."""
    user = tensor.sole_user
    low, high = moments.softmax_range or (user and forms.saturation(user)) or limits
    least = moments.range[0] if MASKED in tensor.annotations else limits[0]
    return max(least, min(low, limits[1])), min(limits[1], max(high, limits[0]))


def _union(ranges: Sequence[Range]) -> Range:
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def _fixed_values(group: Sequence[Output]) -> list[Range]:
    """Constants and padding. Masks of vast values are left to saturate."""
    values = [x.value.ravel() for x in group if x.is_constant]
    values += [np.array([x.node.op.value]) for x in group if isinstance(x.node.op, ops.Pad)]
    ordinary = [each[np.abs(each) < 1e4] for each in values]
    return [(float(each.min()), float(each.max())) for each in ordinary if each.size]


def _sensitivity(
    cached: ActivationCache, tensors: Sequence[Output], limits: Range, type: ElementType
) -> float:
    return cached.sensitivity(
        lambda _: dict.fromkeys(tensors, lambda values, _: rounded(values, limits, type))
    )


def _sources(group: Sequence[Output]) -> list[Output]:
    """The tensors that do more than pass on the values of others in the group."""
    computed = [x for x in group if not x.is_constant]
    return [x for x in computed if not forms.shares_scale(x.node) or not set(x.node.inputs) & set(computed)]


class RangeChooser:
    """Which tensors share a scale depends on the layers' precisions. Each group is measured only once."""

    def __init__(
        self,
        cached: ActivationCache,
        moments: Mapping[Output, Moments],
        histograms: Mapping[Output, ValueHistogram],
        method: RangeMethod,
    ) -> None:
        self._cached, self._moments, self._histograms, self._method = cached, moments, histograms, method
        graph = cached.graph
        self._held, self.recurrent = {x for x, _ in carried(graph)}, recurrent_nodes(graph)
        self._never_int8 = {each for node in all_nodes(graph) if is_recurrent(node) for each in inside(node)}
        self._for_int8, self._for_int16 = cache(self._choose), cache(self._with_headroom)

    def ranges(
        self, wide: Collection[Node] = (), floats: Collection[Node] = (), roomy: Collection[Node] = ()
    ) -> dict[Output, Ranges]:
        """A layer that is `wide`, or one of the `floats`, leaves its 8-bit operands their own scales."""
        graph, for_int16, found = self._cached.graph, dict[Output, Range](), dict[Output, Ranges]()
        always, in_int16 = _links(graph, floats)
        for group in _groups(always + in_int16, self._histograms):
            is_roomy = any(x.node in roomy for x in group)
            for_int16 |= dict.fromkeys(group, self._for_int16(tuple(group), is_roomy))
        for group in _groups(_links(graph, {*wide, *floats})[0], self._histograms):
            chosen, method = self._for_int8(tuple(group))
            found |= {x: Ranges(chosen, for_int16[x], method) for x in group if not x.is_constant}
        return found

    def _with_headroom(self, group: Sequence[Output], is_roomy: bool) -> Range:
        sources = _sources(group)
        low, high = _union([*(self._moments[x].range for x in sources), *_fixed_values(group)])
        headrooms: Sequence[float] = [HEADROOM if is_roomy else _HEADROOM]
        if any(x.node in self.recurrent and not forms.prescribed(x.node, _INT16) for x in sources):
            headrooms = _FEEDBACK_HEADROOMS if self._held.isdisjoint(group) else _STATE_HEADROOMS
        *ample, least = ((each * low, each * high) for each in headrooms)
        return next(
            (each for each in ample if _sensitivity(self._cached, sources, each, _INT16) < _INSENSITIVE),
            least,
        )

    def _choose(self, group: Sequence[Output]) -> tuple[Range, str]:
        """With "auto", a group takes the method that disturbs the model's outputs least."""
        sources, fixed = _sources(group), _fixed_values(group)
        options: dict[Range, str] = {}
        for name in _METHODS if self._method == "auto" else [self._method]:
            found = [_useful(x, self._moments[x], _METHODS[name](self._histograms[x])) for x in sources]
            options.setdefault(_union(found + fixed), name)
        best = usual = next(iter(options))
        if len(options) > 1 and sources[0].node not in self._never_int8:
            sensitivities = {limits: _sensitivity(self._cached, sources, limits, _INT8) for limits in options}
            best = min(
                options, key=lambda limits: sensitivities[limits] * (1 if limits == usual else _CLEAR_GAIN)
            )
        return best, options[best]
