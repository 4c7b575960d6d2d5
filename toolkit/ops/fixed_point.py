"""TFLite's integer arithmetic, on int64 arrays that hold 32-bit values."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from tinykiln.graph import Array

INT32_MAX = 2**31 - 1


def wrap32(values: ArrayLike) -> Array:
    return np.asarray(values).astype(np.int32).astype(np.int64)


def round_half_away(values: ArrayLike) -> Array:
    exact = np.asarray(values, np.float64)
    return np.asarray(np.trunc(exact + np.copysign(0.5, exact)))


def doubling_high_multiply(a: ArrayLike, b: ArrayLike) -> Array:
    """a * b / 2**31, with halves rounded up."""
    product = np.asarray(a, np.int64) * np.asarray(b, np.int64)
    return np.asarray(np.minimum((product + 2**30) >> 31, INT32_MAX))


def rounding_shift(values: ArrayLike, bits: ArrayLike) -> Array:
    """values / 2**bits, with halves rounded away from zero."""
    x, n = np.asarray(values, np.int64), np.asarray(bits, np.int64)
    return np.asarray((x + ((1 << n) >> 1) - ((x < 0) & (n > 0))) >> n)


@dataclass(frozen=True, eq=False)
class Multiplier:
    """Real factors as `mantissa * 2**(exponent - 31)`: one, or one for each channel."""

    mantissa: Array
    exponent: Array

    @classmethod
    def of(cls, real: ArrayLike) -> Self:
        fraction, exponent = np.frexp(np.asarray(real, np.float64))
        mantissa = round_half_away(fraction * 2**31).astype(np.int64)
        carried = mantissa == 2**31
        mantissa, exponent = np.where(carried, 2**30, mantissa), exponent.astype(np.int64) + carried
        vanishes = exponent < -31
        return cls(np.where(vanishes, 0, mantissa), np.where(vanishes, 0, exponent))

    def apply(self, values: ArrayLike, *, below_zero: bool = True) -> Array:
        """Scale along the last axis, rounding twice. Without `below_zero`, negatives may be 1 high."""
        # doubling_high_multiply and then rounding_shift, in place: the executor spends most of its time here.
        x, (left, bits, half, rounded) = np.asarray(values, np.int64), self._shifts
        x = np.asarray((x if left is None else wrap32(x << left)) * self.mantissa)
        if not below_zero:
            x += 2**30 + (half << 31)
            x >>= 31 + bits
            return x
        x += 2**30
        x >>= 31
        x -= (x < 0) if rounded is None else (x < 0) & rounded
        x += half
        x >>= bits
        return x

    @cached_property
    def _shifts(self) -> tuple[Array | None, Array, Array, Array | None]:
        """Leftward if any is, rightward, half of that step, and which go rightward unless all do."""
        left, right = np.maximum(self.exponent, 0), np.maximum(-self.exponent, 0)
        return left if left.any() else None, right, (1 << right) >> 1, None if right.all() else right > 0

    @property
    def short_mantissa(self) -> Array:
        """The mantissa in 15 bits, as it multiplies a 64-bit sum."""
        return np.asarray(np.minimum((self.mantissa + 2**15) >> 16, 2**15 - 1))

    def apply_wide(self, values: ArrayLike) -> Array:
        """Scale 64-bit sums along the last axis, rounding once."""
        shift = 15 - self.exponent
        return wrap32((np.asarray(values, np.int64) * self.short_mantissa + (1 << (shift - 1))) >> shift)


@dataclass(frozen=True, eq=False)
class Requantization:
    """The way from an accumulator to a stored value."""

    multiplier: Multiplier
    zero_point: int
    low: int
    high: int
    wide: bool = False
    """The accumulator has 64 bits."""

    def apply(self, accumulators: ArrayLike) -> Array:
        if self.wide:
            scaled = self.multiplier.apply_wide(accumulators)
        else:
            scaled = self.multiplier.apply(accumulators, below_zero=self.low < self.zero_point)
        scaled += self.zero_point
        return scaled.clip(np.int64(self.low), np.int64(self.high), out=scaled)


def inverse_square_root(x: Array) -> Multiplier:
    """1 / sqrt(x), by five Newton steps in Q3.28 on x moved by pairs of bits to between 2**27 and 2**29."""
    pairs = (29 - np.frexp(np.maximum(x, 2))[1].astype(np.int64)) >> 1
    moved = np.where(pairs < 0, x >> -2 * np.minimum(pairs, 0), np.maximum(x, 2) << 2 * np.maximum(pairs, 0))
    half, root = rounding_shift(moved >> 1, 1), np.full_like(x, 1 << 28)
    for _ in range(5):
        cube = np.minimum(doubling_high_multiply(doubling_high_multiply(root, root), root) << 6, INT32_MAX)
        root = (doubling_high_multiply(3 << 27, root) - doubling_high_multiply(half, cube)) << 3
    mantissa = doubling_high_multiply(root, round(2**30.5)) << np.maximum(pairs - 11, 0)
    return Multiplier(np.where(x <= 1, INT32_MAX, mantissa), np.where(x <= 1, 0, np.minimum(pairs - 11, 0)))
