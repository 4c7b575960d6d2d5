"""The Fourier transform of real samples, and its inverse. A complex number is a last axis of 2."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tinykiln.graph import Array, ElementType, Node, Output, Shape, require
from tinykiln.ops.rules import require_supported
from tinykiln.ops.signal.base import SignalOp, by_columns, unchanged
from tinykiln.ops.signal.butterflies import (
    JOINED,
    Butterflies,
    Complex,
    input_order,
    pass_twiddles,
    phasors,
    radices,
    split_twiddles,
)

LONGEST = 1 << 15
WIDE = {
    ElementType.INT16: ElementType.INT32,
    ElementType.INT32: ElementType.INT64,
    ElementType.FLOAT32: ElementType.FLOAT32,
}
"""The type in which each is computed."""


@dataclass(frozen=True)
class Fourier(SignalOp):
    types = unchanged(*WIDE)
    inverse: ClassVar[bool]
    length: int

    @property
    def bins(self) -> int:
        return self.length // 2 + 1

    def check(self, node: Node) -> None:
        super().check(node)
        require_supported(
            0 < self.length <= LONGEST, f"its length is {self.length}", f"Use one from 1 to {LONGEST}."
        )
        require_supported(
            node.output.element_type is ElementType.FLOAT32
            or (self.length >= 4 and self.length.bit_count() == 1),
            f"a transform of integers needs a length that is a power of two from 4 up, not {self.length}",
            "Use such a length, or float32.",
        )

    def macs(self, node: Node) -> int:
        each = self.length * sum(radices(self.length))
        return each * int(np.prod(node.inputs[0].shape[: -self.axes]))


@dataclass(frozen=True)
class Rfft(Fourier):
    """[..., samples] to [..., length // 2 + 1, 2], with zeros after the samples.

    Floats are not scaled. Integers are divided by the length.
    """

    kind = "RFFT"
    inverse = False

    def last_axes(self, *inputs: Output) -> Shape:
        samples = inputs[0].shape[-1]
        require(samples <= self.length, f"{samples} samples do not fit a transform of {self.length}")
        return self.bins, 2

    def compute(self, *values: Array) -> Array:
        (x,) = values
        transform = _Transform(ElementType(x.dtype.name), self.inverse)

        def of_columns(samples: Array) -> Array:
            if self.length % 2:
                return transform.plain_real(samples, self.length).reshape(2 * self.bins, -1)
            padded = np.pad(samples, ((0, self.length - len(samples)), (0, 0)))
            z = transform.complex(padded.reshape(self.length // 2, 2, -1))
            result = np.zeros((self.bins, *z.shape[1:]), z.dtype)
            result[0, 0], result[-1, 0] = transform.steps.ends(transform.widened(z[0]))
            transform.split(z, result, len(z))
            return result.reshape(2 * self.bins, -1)

        return by_columns(of_columns, x).reshape(*x.shape[:-1], self.bins, 2)


@dataclass(frozen=True)
class Irfft(Fourier):
    """[..., length // 2 + 1, 2] to [..., length], divided by the length."""

    kind = "IRFFT"
    inverse = True
    axes = 2

    def last_axes(self, *inputs: Output) -> Shape:
        x = inputs[0]
        require(x.shape[-2:] == (self.bins, 2), f"its input must end in [{self.bins},2], unlike {x.type}")
        return (self.length,)

    def compute(self, *values: Array) -> Array:
        (x,) = values
        transform = _Transform(ElementType(x.dtype.name), self.inverse)

        def of_columns(parts: Array) -> Array:
            bins = parts.reshape(self.bins, 2, -1)
            if self.length % 2:
                return transform.plain_inverse(bins, self.length)
            z = np.empty_like(bins[:-1])
            z[0, 0], z[0, 1] = transform.steps.ends(transform.widened(bins[[0, -1], 0]))
            transform.split(bins, z, len(z))
            return transform.complex(z).reshape(self.length, -1)

        result = by_columns(of_columns, x.reshape(*x.shape[:-2], -1))
        return result * np.float32(1 / self.length) if x.dtype.kind == "f" else result


@dataclass(frozen=True)
class Power(SignalOp):
    """[..., bins, 2] to [..., bins]: the sum of the two squares."""

    kind = "POWER"
    types = unchanged(ElementType.FLOAT32) | {
        ElementType.INT16: ElementType.UINT32,
        ElementType.INT32: ElementType.UINT64,
    }
    axes = 2

    def last_axes(self, *inputs: Output) -> Shape:
        require(inputs[0].shape[-1] == 2, f"{inputs[0].type} does not hold complex numbers")
        return inputs[0].shape[-2:-1]

    def compute(self, *values: Array) -> Array:
        squares = np.square(values[0], dtype=WIDE[ElementType(values[0].dtype.name)].dtype)
        return np.asarray(squares[..., 0] + squares[..., 1])


class _Transform:
    """On arrays that end in (2, columns)."""

    def __init__(self, type: ElementType, inverse: bool) -> None:
        self._type, self._inverse, self._wide = type, inverse, WIDE[type].dtype
        self.steps = Butterflies(
            type, inverse, lambda x: x.astype(type.dtype, copy=False).astype(self._wide, copy=False)
        )

    def widened(self, z: Array) -> Complex:
        return z[..., 0, :].astype(self._wide, copy=False), z[..., 1, :].astype(self._wide, copy=False)

    def _circle(self, points: int) -> Array:
        return phasors(np.arange(points) / points, self._type, self._inverse)[..., None]

    def complex(self, z: Array) -> Array:
        points, columns = len(z), z.shape[-1]
        z, span = z[input_order(points)], 1
        for radix in radices(points):
            groups = z.reshape(-1, radix, span, 2, columns)
            if radix not in JOINED:
                joined = self._plain_complex(groups[:, :, 0])
            else:
                table = pass_twiddles(radix, span, self._type, self._inverse)[..., None]
                twiddles = [self.widened(table[:, i]) for i in range(radix - 1)] if span > 1 else None
                results = self.steps.join([self.widened(groups[:, i]) for i in range(radix)], twiddles)
                joined = np.empty_like(groups)
                for i, result in enumerate(results):
                    joined[:, i, :, 0], joined[:, i, :, 1] = result
            z, span = joined.reshape(z.shape), span * radix
        return z

    def split(self, source: Array, result: Array, points: int) -> None:
        low = np.arange(1, points // 2 + 1)
        twiddles = split_twiddles(points, self._type, self._inverse)[..., None]
        halves = self.steps.split(*map(self.widened, (source[low], source[points - low], twiddles)))
        for places, half in zip((low, points - low), halves, strict=True):
            result[places, 0], result[places, 1] = half

    def _plain_complex(self, groups: Array) -> Array:
        points = groups.shape[1]
        circle, total = self._circle(points), np.zeros_like(groups)
        for i in range(points):
            twiddles = self.widened(circle[i * np.arange(points) % points])
            total += np.stack(self.steps.times(self.widened(groups[:, i, None]), twiddles), axis=-2)
        return total

    def plain_real(self, samples: Array, length: int) -> Array:
        circle, bins = self._circle(length), np.arange(length // 2 + 1)
        total = np.zeros((len(bins), 2, samples.shape[1]), np.float32)
        for i, sample in enumerate(samples):
            total += sample * circle[i * bins % length]
        return total

    def plain_inverse(self, bins: Array, length: int) -> Array:
        circle, total = self._circle(length), np.zeros((length, bins.shape[-1]), np.float32)
        for i in range(1, len(bins)):
            total += self.steps.times(
                self.widened(bins[i]), self.widened(circle[i * np.arange(length) % length])
            )[0]
        return np.asarray(bins[0, 0] + (total + total))
