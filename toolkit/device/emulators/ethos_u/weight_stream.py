"""The decoder of compressed weights.

A stream is a run of slices. A slice codes indices into a palette, and optionally the runs of zeros between
them, as Golomb-Rice codes: a quotient in unary, and a remainder of a fixed width. The two kinds are
interleaved in chunks, and a chunk's remainders come one chunk late. Only finding the fields has to be done
in order, so one loop notes where they are, and numpy then decodes the whole slice.
"""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from tinykiln.device.emulators.ethos_u.faults import WeightFault

Integers = NDArray[np.int64]

NO_ZERO_RUNS, PADDING = 6, 7
UNCOMPRESSED = 7
CHUNK = 12
MAX_LEAD = 8
"""Weights wait when they are this far ahead of their zero runs."""


class _Bits:
    """Least significant first."""

    def __init__(self, data: bytes) -> None:
        self.position, self.size = 0, 8 * len(data)
        self._windows = np.ndarray(len(data) + 1, "<u4", data + bytes(4), strides=(1,)).astype(np.uint32)
        self._window = self._windows.data

    def skip(self, width: int) -> int:
        """Returns where the field starts."""
        start = self.position
        self.position += width
        if self.position > self.size:
            raise WeightFault("the compressed weights end inside a slice")
        return start

    def take(self, width: int) -> int:
        start = self.skip(width)
        return self._window[start >> 3] >> (start & 7) & (1 << width) - 1

    def gather(self, runs: list[tuple[int, int]], width: int) -> Integers:
        """The fields of `width` bits in some runs, each given as its start and its count of fields."""
        starts, counts = np.array(runs, np.int64).reshape(-1, 2).T
        before = np.cumsum(counts) - counts
        at = np.repeat(starts - before * width, counts) + np.arange(counts.sum()) * width
        fields: Integers = self._windows[at >> 3] >> (at & 7) & (1 << width) - 1
        return fields


@dataclass
class _Codes:
    """Where the fields of a slice's weights, or of its zero runs, lie."""

    count: int
    width: int
    unary: list[tuple[int, int]] = field(default_factory=list)
    remainders: list[tuple[int, int]] = field(default_factory=list)
    begun: int = 0
    finished: int = 0

    def pass_remainders(self, bits: _Bits, up_to: int) -> None:
        if due := min(up_to, self.count) - self.finished:
            self.remainders.append((bits.skip(due * self.width), due))
            self.finished += due

    def values(self, bits: _Bits, steps: Integers, ends: NDArray[np.bool_]) -> Integers:
        """Each step adds to a quotient, and some end it."""
        quotients = np.diff(np.cumsum(steps)[ends][: self.count], prepend=0)
        return (quotients << self.width) + bits.gather(self.remainders, self.width)


def _slice(
    bits: _Bits, weights: _Codes, zeros: _Codes, *, compressed: bool, truncated: bool
) -> tuple[Integers, Integers]:
    """The palette indices and the lengths of the zero runs."""
    zero_chunk = CHUNK if zeros.width < 3 else 8
    seconds: list[tuple[int, int]] = []
    while weights.finished < weights.count or zeros.finished < zeros.count:
        weights_due, zeros_due = weights.begun, zeros.begun
        lead = weights_due - zeros_due if zeros.count else 0
        has_weights = lead < MAX_LEAD and weights_due < weights.count
        if has_weights and compressed:
            weights.unary.append((bits.position, CHUNK))
            ones = bits.take(CHUNK).bit_count()
        if lead >= 0 and zeros_due < zeros.count:
            zeros.unary.append((bits.position, zero_chunk))
            zeros.begun += zero_chunk - bits.take(zero_chunk).bit_count()
        if has_weights and compressed:
            seconds.append((bits.position, ones))
            unfinished = bits.take(ones).bit_count()
            weights.begun += CHUNK if truncated else CHUNK - unfinished
        elif has_weights:
            weights.begun += CHUNK if weights.width <= 5 else 8
        weights.pass_remainders(bits, weights_due)
        zeros.pass_remainders(bits, zeros_due)

    if compressed:
        steps = bits.gather(weights.unary, 1)
        steps[steps == 1] += bits.gather(seconds, 1)
        indices = weights.values(bits, steps, (steps < 2) | truncated)
    else:
        indices = bits.gather(weights.remainders, weights.width)
    steps = bits.gather(zeros.unary, 1)
    return indices, zeros.values(bits, steps, steps == 0)


@dataclass(frozen=True)
class _Palette:
    weights: Integers
    """For each of the 512 indices. Those past the stored entries count up from an offset."""
    index_width: int
    """In an uncompressed slice."""
    has_zero_runs: bool


def _palette(bits: _Bits, has_zero_runs: bool) -> _Palette:
    offset, last, width = bits.take(5), bits.take(5), bits.take(3) + 2
    stored = [bits.take(width) for _ in range(last + 1 if last else 0)]
    codes = np.concatenate([np.array(stored, np.int64), offset + np.arange(512 - len(stored))])
    return _Palette(np.where(codes & 1, -(codes >> 1), codes >> 1), last.bit_length() or width, has_zero_runs)


def decompress(data: bytes, count: int) -> NDArray[np.int16]:
    """The weights, of which there must be exactly `count`."""
    if len(data) > 4 * count + 256:
        raise WeightFault(f"{len(data):,} bytes are too many for {count:,} compressed weights")
    bits, result, filled = _Bits(data), np.zeros(count, np.int16), 0
    palette = None
    while bits.position < bits.size:
        zero_width = bits.take(3)
        if zero_width == PADDING:
            bits.skip(-bits.position % 8)
            palette = None
            continue
        length, width, truncated, is_new = bits.take(15) + 1, bits.take(3), bits.take(1), bits.take(1)
        has_zero_runs, compressed = zero_width != NO_ZERO_RUNS, width != UNCOMPRESSED
        if zero_width in (4, 5) or width == 6:
            raise WeightFault("a slice of the compressed weights has a reserved divisor")
        if is_new:
            palette = _palette(bits, has_zero_runs)
        if palette is None or palette.has_zero_runs != has_zero_runs:
            raise WeightFault("a slice of the compressed weights has no palette")
        weights = _Codes(length, width if compressed else palette.index_width)
        zeros = _Codes(length + is_new if has_zero_runs else 0, zero_width)
        indices, runs = _slice(bits, weights, zeros, compressed=compressed, truncated=bool(truncated))
        if indices.max() >= len(palette.weights):
            raise WeightFault("a compressed weight has more than 9 bits")
        # A run follows each weight, and a new palette has one before its first weight too.
        gaps = np.zeros(length + 1, np.int64)
        gaps[length + 1 - len(runs) :] = runs
        places = filled + np.cumsum(gaps) + np.arange(length + 1)
        filled = int(places[-1])
        if filled > count:
            raise WeightFault(f"there are more compressed weights than the {count:,} that the kernel takes")
        result[places[:-1]] = palette.weights[indices]
    if filled < count:
        raise WeightFault(f"there are {filled:,} compressed weights, and the kernel takes {count:,}")
    return result
