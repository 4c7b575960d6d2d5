"""The steps of a fast Fourier transform, for numpy's arrays and a kernel's expressions alike.

It decimates in time. Integers are rounded exactly as in KISS FFT, which TFLM uses: each step divides by its
radix, so a whole transform divides by its length.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from tinykiln.graph import Array, ElementType

Complex = tuple[Any, Any]
JOINED = (2, 3, 4, 5)
"""The radices that have a butterfly."""


def radices(points: int) -> list[int]:
    """In the order of the passes. The first takes whatever no butterfly can, as a plain transform."""
    found: list[int] = []
    for radix in (4, 2, 3, 5):
        while points % radix == 0:
            found, points = [radix, *found], points // radix
    return [points] * (points > 1 or not found) + found


def input_order(points: int) -> Array:
    """The input that each place holds before the first pass."""
    order = np.zeros(1, np.int64)
    for radix in radices(points):
        order = (np.arange(radix)[:, None] + radix * order).ravel()
    return order


def first_pass_places(points: int) -> Array:
    """Where each butterfly of the first pass puts its results, in the order of their first inputs."""
    radix = radices(points)[0]
    return (radix * np.argsort(input_order(points)[::radix])).astype(np.int16)


def phasors(turns: Array, type: ElementType, inverse: bool) -> Array:
    """(..., 2): the cosine and sine of so many turns, clockwise for a forward transform."""
    angles = (2 if inverse else -2) * np.pi * np.asarray(turns)
    parts = np.stack([np.cos(angles), np.sin(angles)], axis=-1)
    if type is not ElementType.FLOAT32:
        parts = np.floor(0.5 + type.limits[1] * parts)
    return parts.astype(type.dtype)


def pass_twiddles(radix: int, span: int, type: ElementType, inverse: bool) -> Array:
    """(span, radix - 1, 2), for the pass that joins transforms of `span` points."""
    return phasors(np.outer(np.arange(span), np.arange(1, radix)) / (radix * span), type, inverse)


def split_twiddles(points: int, type: ElementType, inverse: bool) -> Array:
    """For bins 1 to points // 2 of a real transform that is done as a complex one of so many points."""
    return phasors((np.arange(1, points // 2 + 1) / points + 0.5) / 2, type, inverse)


@dataclass(frozen=True)
class Butterflies:
    """Integers come and go in a type twice as wide, and wrap when they are stored."""

    type: ElementType
    inverse: bool
    wrap: Callable[[Any], Any]
    """Gives the value that a store would keep, in the wide type."""
    product: Callable[[Any, Any], Any] = operator.mul
    """Of values that the narrow type could hold."""
    keep: Callable[[Any], Any] = lambda x: x
    """Computes an expression once for all its uses."""

    def kept(self, z: Complex) -> Complex:
        return self.keep(z[0]), self.keep(z[1])

    @property
    def _bits(self) -> int:
        return 0 if self.type is ElementType.FLOAT32 else 8 * self.type.size - 1

    def _rounded(self, x: Any) -> Any:
        return (x + (1 << self._bits - 1)) >> self._bits if self._bits else x

    def divided(self, z: Complex, radix: int) -> Complex:
        if not self._bits:
            return z
        factor = self.type.limits[1] // radix
        return self.kept(
            (self._rounded(self.product(z[0], factor)), self._rounded(self.product(z[1], factor)))
        )

    def times(self, z: Complex, w: Complex) -> Complex:
        real = self.product(z[0], w[0]) - self.product(z[1], w[1])
        imaginary = self.product(z[0], w[1]) + self.product(z[1], w[0])
        return self.kept((self._rounded(real), self._rounded(imaginary)))

    def join(self, points: Sequence[Complex], twiddles: Sequence[Complex] | None) -> list[Complex]:
        """A butterfly. A twiddle of 1 changes no integer that has been divided."""
        a, *rest = (self.divided(z, len(points)) for z in points)
        if twiddles is not None:
            rest = [self.times(z, w) for z, w in zip(rest, twiddles, strict=True)]
        if len(rest) == 1:
            return list(_sum_and_difference(a, rest[0]))
        if len(rest) % 2 == 0:
            return self._join_odd(a, rest)
        (even, near), (odd, far) = _sum_and_difference(a, rest[1]), _sum_and_difference(rest[0], rest[2])
        first, third = _sum_and_difference(even, odd)
        second, fourth = self._either_side(near, far)
        return [first, second, third, fourth]

    def _either_side(self, near: Complex, far: Complex) -> tuple[Complex, Complex]:
        """Results k and radix - k: `near`, with `far` turned a quarter one way and the other."""
        behind, ahead = (near[0] + far[1], near[1] - far[0]), (near[0] - far[1], near[1] + far[0])
        return (ahead, behind) if self.inverse else (behind, ahead)

    def _join_odd(self, a: Complex, rest: Sequence[Complex]) -> list[Complex]:
        """Of floats. Points that mirror each other share their cosines, and their sines but for the sign."""
        radix, half = len(rest) + 1, len(rest) // 2
        pairs = [_sum_and_difference(rest[i], rest[-1 - i]) for i in range(half)]
        sums, differences = ([self.kept(pair[side]) for pair in pairs] for side in (0, 1))
        results = [_total([a, *sums])] * radix
        for k in range(1, half + 1):
            cosines, sines = phasors(np.arange(1, half + 1) * k / radix, self.type, True).T.tolist()
            near = _total([a, *((z[0] * c, z[1] * c) for z, c in zip(sums, cosines, strict=True))])
            far = _total([(z[0] * s, z[1] * s) for z, s in zip(differences, sines, strict=True)])
            results[k], results[-k] = self._either_side(self.kept(near), self.kept(far))
        return results

    def ends(self, z: Complex) -> Complex:
        """Between a complex transform's first point and the real one's first and last bins, either way."""
        if self.inverse:
            return self.divided((self.wrap(z[0] + z[1]), self.wrap(z[0] - z[1])), 2)
        a, b = self.divided(z, 2)
        return a + b, a - b

    def split(self, low: Complex, high: Complex, w: Complex) -> tuple[Complex, Complex]:
        """Between points k and n - k of a complex transform and those bins of the real one, either way."""
        mirrored = high[0], self.wrap(-high[1])
        even, odd = _sum_and_difference(self.divided(low, 2), self.divided(mirrored, 2))
        turned = self.times(odd, w)
        a, b = self.wrap(turned[0]), self.wrap(turned[1])
        parts = [even[0] + a, even[1] + b, even[0] - a, b - even[1]]
        if not self.inverse:
            parts = [self._half(x) for x in parts]
        return (parts[0], parts[1]), (parts[2], parts[3])

    def _half(self, x: Any) -> Any:
        if not self._bits:
            return x * 0.5
        return (self.wrap(x) if self.type is ElementType.INT32 else x) >> 1


def _total(terms: Sequence[Complex]) -> Complex:
    return reduce(lambda a, b: (a[0] + b[0], a[1] + b[1]), terms)


def _sum_and_difference(a: Complex, b: Complex) -> tuple[Complex, Complex]:
    return (a[0] + b[0], a[1] + b[1]), (a[0] - b[0], a[1] - b[1])
