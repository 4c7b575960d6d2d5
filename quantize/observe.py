"""What the calibration data makes of each tensor. Samples stream through, and only sums are kept."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from tinykiln import ops
from tinykiln.graph import Array, Graph, Output
from tinykiln.ops.stacked import stacks_of
from tinykiln.quantize.loops import all_tensors
from tinykiln.quantize.threads import in_order, threads_for
from tinykiln.quantize.traces import BatchPlayer, Samples, batch_size
from tinykiln.quantize.values import VAST, Range, is_real

BINS = 1024
_ROWS_IN_LINE = 64
_SOFTMAX_DEPTH = math.log(512)
"""A score so far below the greatest gets a probability that rounds to nothing in 8 bits."""
MASKED = "masked"
"""Marks a softmax's input in which a mask makes many scores low."""


def mask_depth(scores: Output) -> float:
    """A whole row of scores so far below the greatest still adds up to nothing."""
    return _SOFTMAX_DEPTH + math.log(scores.shape[-1])


def by_channel(batch: Array) -> Array:
    return batch.reshape(-1, batch.shape[-1] if batch.ndim > 1 else 1)


class Moments:
    def __init__(self, tensor: Output) -> None:
        channels = tensor.shape[-1] if tensor.shape else 1
        self.count = 0
        self.lows, self.highs = np.full(channels, np.inf), np.full(channels, -np.inf)
        self._squares = np.zeros(channels)
        self._total = np.zeros(tensor.shape)
        user = tensor.sole_user
        self._beta = user.op.beta if user and isinstance(user.op, ops.Softmax) and channels > 1 else 0.0
        self._depth = mask_depth(tensor) if MASKED in tensor.annotations else _SOFTMAX_DEPTH
        self._least_winner, self._greatest_second = math.inf, -math.inf

    def add(self, batch: Array) -> None:
        rows = by_channel(batch)
        self.count += len(batch)
        # numpy reduces a few long lines much sooner than many short ones.
        lines = rows.reshape(-1, math.gcd(len(rows), _ROWS_IN_LINE) * rows.shape[1])
        self.lows = np.minimum(self.lows, lines.min(axis=0).reshape(-1, rows.shape[1]).min(axis=0))
        self.highs = np.maximum(self.highs, lines.max(axis=0).reshape(-1, rows.shape[1]).max(axis=0))
        self._squares += np.einsum("ij,ij->j", rows, rows) * (len(batch) / len(rows))
        self._total += batch.sum(axis=0, dtype=np.float64) if len(batch) > 1 else batch[0]
        if self._beta > 0:
            seconds, winners = np.sort(rows, axis=1)[:, -2:].T
            self._least_winner = min(self._least_winner, float(winners.min()))
            self._greatest_second = max(self._greatest_second, float(seconds.max()))

    @property
    def range(self) -> Range:
        return float(self.lows.min()), float(self.highs.max())

    @property
    def is_finite(self) -> bool:
        return all(abs(limit) < VAST for limit in self.range)

    @property
    def mean(self) -> Array:
        """Of each element."""
        return np.asarray(self._total / self.count)

    @property
    def powers(self) -> Array:
        """Each channel's mean square."""
        return np.asarray(self._squares / self.count)

    @property
    def softmax_range(self) -> Range | None:
        """For the input of a softmax: beyond this, clipping hardly changes a probability."""
        if self._beta <= 0:
            return None
        return (
            self._least_winner - self._depth / self._beta,
            self._greatest_second + _SOFTMAX_DEPTH / self._beta,
        )


@dataclass
class ValueHistogram:
    limits: Range
    counts: Array

    @classmethod
    def over(cls, limits: Range, bins: int = BINS) -> "ValueHistogram":
        low, high = limits
        return cls((low, max(high, low + 1e-6 * max(abs(low), 1e-6))), np.zeros(bins, np.int64))

    def add(self, values: Array) -> None:
        """Exact zeros are left out: every quantization holds them, and after a ReLU they swamp the rest."""
        (low, high), bins = self.limits, len(self.counts)
        flat = values.ravel()
        places = (flat.compress(flat != 0) - low) * (bins / (high - low))
        places.clip(0, bins - 1, out=places)
        places[np.isnan(places)] = 0
        self.counts += np.bincount(places.astype(np.intp), minlength=bins)

    @property
    def edges(self) -> Array:
        return np.linspace(*self.limits, len(self.counts) + 1)


def _watch(
    graph: Graph, samples: Samples, sequence: bool, observers: Mapping[Output, Callable[[Array], None]]
) -> None:
    stream, batches = BatchPlayer(graph, sequence), stacks_of(samples, batch_size(graph))
    with np.errstate(all="ignore"):
        for values in in_order(stream.play, batches, threads_for(graph, sequence)):
            for tensor, batch in values.items():
                if tensor in observers:
                    observers[tensor](batch)


def measure_moments(graph: Graph, samples: Samples, sequence: bool) -> dict[Output, Moments]:
    """Over every step of every sample. The tensors of a body that never ran are left out."""
    moments = {x: Moments(x) for x in all_tensors(graph) if is_real(x)}
    _watch(graph, samples, sequence, {tensor: each.add for tensor, each in moments.items()})
    return {tensor: each for tensor, each in moments.items() if each.count}


def measure_histograms(
    graph: Graph, samples: Samples, sequence: bool, moments: dict[Output, Moments]
) -> dict[Output, ValueHistogram]:
    histograms = {
        tensor: ValueHistogram.over(each.range) for tensor, each in moments.items() if each.is_finite
    }
    _watch(graph, samples, sequence, {tensor: each.add for tensor, each in histograms.items()})
    return histograms
