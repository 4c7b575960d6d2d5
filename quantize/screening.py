"""A first look at the calibration data, for what no range should rest on."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tinykiln.errors import InputError
from tinykiln.graph import Array, ElementType, Graph, Output
from tinykiln.quantize.traces import Samples

_GAP = 8.0
"""An outlier reaches so many times further than the ordinary samples, and so would cost them three bits."""
_MOST_OUTLIERS = 0.1
_LEAST_SAMPLES = 5
_MOST_CHANNELS = 1024
_MOST_EXTREMES = 1 << 22
_LIGHT_TAIL = 4.0
"""In a channel with no heavy tail, the ordinary samples reach at most so much further than most do."""
_SPIKE_SIZE = 16
"""In a sample of at least so many values, a few that stand far above the rest are a glitch."""
_AT_THE_LIMIT = 0.05
_EVEN = 0.06
"""Of their span: how far values lie, on average, from an even spacing. A normal distribution's is 0.1."""


@dataclass(frozen=True)
class Screening:
    """Iterating gives the samples that are no outliers."""

    samples: Samples
    count: int
    outliers: dict[int, float]
    """The most extreme value of each, by its index."""
    is_bounded: bool
    """Many samples reach the very same least and greatest value, as pixels do. No input will pass those."""
    is_sweep: bool
    """They cover the range of one variable evenly. That is the model's domain, and not just normal data."""

    def __iter__(self) -> Iterator[Sequence[Array]]:
        return itertools.compress(self.samples, (at not in self.outliers for at in itertools.count()))

    def __len__(self) -> int:
        return self.count - len(self.outliers)


def _by_channel(x: Output, values: Array, count: int) -> Array:
    axis = x.annotations.get("channel_axis", -1)
    if not x.shape or x.shape[axis] > min(_MOST_CHANNELS, _MOST_EXTREMES // count):
        return values.reshape(-1, 1)
    return np.moveaxis(values, axis, -1).reshape(-1, x.shape[axis])


def _bulk(values: Array) -> float:
    """The greatest magnitude, but for a few values."""
    rank = max(0, values.size - 2 - values.size // 50)
    return float(np.partition(np.abs(values).ravel(), rank)[rank])


def _strays(lows: Array, highs: Array, bulks: Array | None = None, tail: float = np.inf) -> dict[int, float]:
    """Those past a gap. Loud samples that tail off from the rest are ordinary, unless they hold spikes."""
    centre = np.median(lows + highs) / 2
    extremes = np.where(highs - centre > centre - lows, highs, lows)
    reaches = np.abs(extremes - centre)
    top = np.sort(reaches)[-1 - math.ceil(_MOST_OUTLIERS * len(reaches)) :]
    if not top[0]:
        return {}
    below_gaps = top[:-1][(top[1:] > _GAP * top[:-1]) & (top[:-1] <= tail * top[0])]
    strays = reaches > below_gaps.min(initial=np.inf)
    if bulks is not None:
        strays |= (reaches > _GAP * top[0]) & (np.abs(extremes) > _GAP * bulks)
    return {int(at): float(extremes[at]) for at in np.flatnonzero(strays)}


def _outliers(x: Output, lows: Array, highs: Array, bulks: Array) -> dict[int, float]:
    """A channel is also judged alone, unless it mostly rests at one value, as a pixel at the edge does."""
    found = _strays(lows.min(axis=1), highs.max(axis=1), bulks if math.prod(x.shape) >= _SPIKE_SIZE else None)
    of_channels: dict[int, float] = {}
    for low, high in zip(lows.T, highs.T, strict=True):
        if len(np.unique(low + high)) > len(low) / 2 >= 10:
            of_channels |= _strays(low, high, tail=_LIGHT_TAIL)
    return of_channels | found if len(of_channels) <= math.ceil(_MOST_OUTLIERS * len(lows)) else found


def _is_bounded(lows: Array, highs: Array) -> bool:
    """Flags and one-hot columns are always at their limits, and say nothing of the readings beside them."""
    is_flag = (lows == highs).all(axis=0) & ((lows == lows.min(axis=0)) | (lows == lows.max(axis=0))).all(
        axis=0
    )
    if not is_flag.all():
        lows, highs = lows[:, ~is_flag], highs[:, ~is_flag]
    ends = (-lows.min(axis=1), highs.max(axis=1))
    return all((each == each.max()).sum() > 2 + _AT_THE_LIMIT * len(each) for each in ends)


def _is_sweep(values: Array) -> bool:
    even = np.linspace(values.min(), values.max(), len(values))
    return bool(np.abs(np.sort(values) - even).mean() < _EVEN * np.ptp(values))


def _without_rare_classes(outliers: dict[int, float], labels: Array) -> dict[int, float]:
    """A class that is loud by its nature, such as a fall among steps, is no outlier."""
    loud, totals = Counter(labels[list(outliers)].tolist()), Counter(labels.tolist())
    classes = {label for label, count in loud.items() if count > max(1, totals[label] / 2)}
    return {at: value for at, value in outliers.items() if labels[at] not in classes}


def screen(graph: Graph, samples: Samples, count: int, labels: Array | None = None) -> Screening:
    """Raises InputError if the samples do not vary."""
    inputs = {at: x for at, x in enumerate(graph.inputs) if x.element_type is ElementType.FLOAT32}
    seen = {
        at: (*np.zeros((2, count, _by_channel(x, x.type.zeros(), count).shape[1])), np.zeros(count))
        for at, x in inputs.items()
    }
    first, varies = next(iter(samples)), False
    for index, sample in enumerate(samples):
        varies = varies or not all(map(np.array_equal, sample, first))
        for at, (lows, highs, bulks) in seen.items():
            rows = _by_channel(inputs[at], sample[at], count)
            lows[index], highs[index], bulks[index] = rows.min(axis=0), rows.max(axis=0), _bulk(rows)
    is_flat = all(each.min() == each.max() for each in first)
    if inputs and not varies and (is_flat or count > 1):
        what = f"every value is {first[0].flat[0]:g}" if is_flat else f"all {count:,} samples are the same"
        raise InputError(
            f"The calibration data is constant: {what}, so no ranges can be measured.",
            "Give --calibration a few hundred real inputs, and check how they were saved and scaled.",
        )
    outliers: dict[int, float] = {}
    for at, each in seen.items() if count >= _LEAST_SAMPLES else ():
        outliers |= _outliers(inputs[at], *each)
    if len(outliers) > count / 2:  # each input has its own loud samples
        outliers = {}
    if labels is not None:
        outliers = _without_rare_classes(outliers, labels)
    is_bounded = all(_is_bounded(lows, highs) for lows, highs, _ in seen.values())
    is_sweep = [x.size for x in first] == [1] and any(_is_sweep(lows[:, 0]) for lows, _, _ in seen.values())
    return Screening(samples, count, dict(sorted(outliers.items())), is_bounded, is_sweep)
