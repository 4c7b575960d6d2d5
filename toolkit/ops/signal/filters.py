"""Filters over a spectrum's bins, and over time."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tinykiln.graph import Array, ElementType, Output, Shape, require
from tinykiln.ops.movement import Slice
from tinykiln.ops.signal.base import SignalOp, by_columns, require_operand, unchanged


@dataclass(frozen=True, eq=False)
class FilterBank(SignalOp):
    """[..., bins] to [..., bands]. The zeros before and after a band's weights cost nothing."""

    kind = "FILTER_BANK"
    types = unchanged(ElementType.FLOAT32, ElementType.UINT64) | {ElementType.UINT32: ElementType.UINT64}
    weights: Array
    """(bands, bins): float32, or for integers int16 and not negative."""
    shift: int = 0
    """Each product of integers is divided by 2**shift and rounded down before it can overflow."""

    def last_axes(self, *inputs: Output) -> Shape:
        (x,), weights = inputs, self.weights
        fits = weights.ndim == 2 and weights.size and weights.shape[1] == x.shape[-1]
        require(fits, f"weights of {list(weights.shape)} do not fit {x.type}")
        if x.element_type is ElementType.FLOAT32:
            require(
                weights.dtype == np.float32 and not self.shift, "floats take float32 weights and no shift"
            )
        else:
            require(weights.dtype == np.int16 and weights.min() >= 0, "its weights must be int16, from 0 up")
            require(0 <= self.shift <= 16, f"its shift must be from 0 to 16, not {self.shift}")
        return (len(weights),)

    @cached_property
    def spans(self) -> tuple[Array, Array]:
        """Each band's first bin, and how many it has."""
        used = self.weights != 0
        starts, ends = used.argmax(axis=1), used.shape[1] - used[:, ::-1].argmax(axis=1)
        return starts, np.where(used.any(axis=1), ends - starts, 0)

    def compute(self, *values: Array) -> Array:
        starts, widths = self.spans
        wide = np.float32 if values[0].dtype.kind == "f" else np.uint64

        def of_columns(bins: Array) -> Array:
            total = np.zeros((len(starts), bins.shape[1]), wide)
            for tap in range(widths.max()):
                bands = np.flatnonzero(widths > tap)
                x, weights = (
                    bins[starts[bands] + tap],
                    self.weights[bands, starts[bands] + tap, None].astype(wide),
                )
                if self.shift:
                    total[bands] += (x & (1 << self.shift) - 1) * weights >> self.shift
                    x = x >> self.shift
                total[bands] += x * weights
            return total

        return by_columns(of_columns, values[0])


@dataclass(frozen=True, eq=False)
class Biquads(SignalOp):
    """Second-order sections in series, each in transposed direct form II.

    It takes [..., samples] and the delays [..., 2 * sections], and gives the filtered samples followed by the
    delays' next values. `filtered` parts the two.
    """

    kind = "BIQUADS"
    types = unchanged(ElementType.FLOAT32)
    sections: Array
    """float32 (sections, 6): b0, b1, b2, 1, a1, a2."""

    def last_axes(self, *inputs: Output) -> Shape:
        (x, delays), sections = inputs, self.sections
        fits = sections.dtype == np.float32 and sections.shape[1:] == (6,) and sections.size
        require(fits and (sections[:, 3] == 1).all(), "each section must be float32 b0, b1, b2, 1, a1, a2")
        require_operand(delays, x.element_type, (*x.shape[:-1], 2 * len(sections)), "its delays")
        return (x.shape[-1] + delays.shape[-1],)

    def compute(self, *values: Array) -> Array:
        from scipy.signal import lfilter

        x, delays = values
        after = []
        for index, section in enumerate(self.sections):
            x, last = lfilter(section[:3], section[3:], x, zi=delays[..., 2 * index : 2 * index + 2])
            after.append(last)
        return np.concatenate([x, *after], axis=-1)


def filtered(x: Output, sections: Array, delays: Output, name: str | None = None) -> tuple[Output, Output]:
    """Add `Biquads`, and give the filtered samples and the delays' next values."""
    graph = x.node.graph
    both = graph.add(Biquads(np.asarray(sections, np.float32)), x, delays, name=name)
    leading, samples = tuple(map(range, x.shape[:-1])), x.shape[-1]
    return (
        graph.add(Slice((*leading, range(samples))), both),
        graph.add(Slice((*leading, range(samples, both.shape[-1]))), both),
    )
