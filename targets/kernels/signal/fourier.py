"""The transforms, with the steps and the roundings of the reference, and a spectrum's power."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from tinykiln.cores import Counts
from tinykiln.graph import ElementType
from tinykiln.ops.signal.butterflies import (
    JOINED,
    Butterflies,
    Complex,
    first_pass_places,
    pass_twiddles,
    phasors,
    radices,
    split_twiddles,
)
from tinykiln.ops.signal.fourier import WIDE, Fourier
from tinykiln.targets.codegen.context import KernelContext
from tinykiln.targets.codegen.tir import Code, Expr, Local, cast, select
from tinykiln.targets.kernel import Candidates, LayerSpec
from tinykiln.targets.kernels.math.long_integers import long_product, unsigned
from tinykiln.targets.kernels.signal.vectors import float_cost, long_cost, strips, vectorwise


@dataclass(frozen=True)
class _Points:
    """Complex numbers in memory."""

    code: Code
    type: ElementType
    address: Expr

    def at(self, index: Expr) -> "_Points":
        return _Points(self.code, self.type, self.code.let(self.address + index * 2 * self.type.size))

    def __getitem__(self, index: int) -> Complex:
        memory = self.code.memory(self.address, self.type.value)
        real, imaginary = (cast(memory.load(2 * index + i), WIDE[self.type].value) for i in (0, 1))
        return real, imaginary

    def __setitem__(self, index: int, z: Complex) -> None:
        memory = self.code.memory(self.address, self.type.value)
        memory.store(2 * index, z[0])
        memory.store(2 * index + 1, z[1])


class _LongButterflies(Butterflies):
    def divided(self, z: Complex, radix: int) -> Complex:
        """The factor is one less than a power of two, so this takes no product and no wider type."""
        bits = radix.bit_length() - 1

        def part(wide: Expr) -> Expr:
            x = self.keep(cast(wide, "int32"))
            fraction = ((x & radix - 1) << 29 - bits) + (1 << 28) - (x >> 2) - cast(x & 3 > 0, "int32")
            return cast((x >> bits) + (fraction >> 29), "int64")

        return self.kept((part(z[0]), part(z[1])))


class _Transform:
    def __init__(self, context: KernelContext, op: Fourier) -> None:
        self._context, self._code, self._inverse = context, context.code, op.inverse
        self._type = type = context.output.operand.type.element_type
        self.zero = cast(0, WIDE[type].value)

        def product(a: Expr, b: Expr) -> Expr:
            return long_product(self._code, a, b, "int32") if type is ElementType.INT32 else a * b

        def wrap(x: Expr) -> Expr:
            return cast(cast(x, type.value), WIDE[type].value)

        is_slow = type is ElementType.INT32 and not self._code.backend.long_multiply
        self.steps = (_LongButterflies if is_slow else Butterflies)(
            type, op.inverse, wrap, product, self._code.let
        )

    def points(self, address: Expr) -> _Points:
        return _Points(self._code, self._type, address)

    def complex(self, source: _Points, given: int, z: _Points, points: int) -> None:
        """Zeros stand for the points after the `given` ones. The first pass puts them in order."""
        code, (first, *rest) = self._code, radices(points)
        groups, places = points // first, self._context.table(first_pass_places(points))
        ends = [0, groups] if first not in JOINED else sorted({0, given % groups, groups})
        for start, stop in pairwise(ends):
            for group in code.loop(start, stop):
                x, y = source.at(group), z.at(places.load(group))
                if first not in JOINED:
                    self._plain_complex(x, groups, y, first)
                    continue
                taken = [
                    x[i * groups] if i * groups + start < given else (self.zero,) * 2 for i in range(first)
                ]
                for i, result in enumerate(self.steps.join(taken, None)):
                    y[i] = result
        span = first
        for radix in rest:
            self._pass(z, points, radix, span)
            span *= radix

    def _pass(self, z: _Points, points: int, radix: int, span: int) -> None:
        code = self._code
        table = self.points(self._context.constant(pass_twiddles(radix, span, self._type, self._inverse)))

        def butterfly(first: Expr, twiddles: Sequence[Complex]) -> None:
            x = z.at(first)
            for i, result in enumerate(self.steps.join([x[i * span] for i in range(radix)], twiddles)):
                x[i * span] = result

        # The FPU has the registers to keep a butterfly's twiddles for every group.
        keeps = self._type is ElementType.FLOAT32
        for k in code.loop(span):
            own = table.at(k * (radix - 1))
            kept = [own[i] for i in range(radix - 1) if keeps]
            for group in code.loop(points // (radix * span)):
                butterfly(group * radix * span + k, kept or [own[i] for i in range(radix - 1)])

    def split(self, source: _Points, result: _Points, points: int) -> None:
        if points < 2:
            return
        table = self.points(self._context.constant(split_twiddles(points, self._type, self._inverse)))
        for k in self._code.loop(1, points // 2 + 1):
            low, high = self.steps.split(source.at(k)[0], source.at(points - k)[0], table.at(k - 1)[0])
            low, high = self.steps.kept(low), self.steps.kept(high)
            result.at(k)[0], result.at(points - k)[0] = low, high

    def plain_sum(
        self, terms: range, step: Expr, length: int, term: Callable[[Expr, Complex], Complex]
    ) -> Complex:
        """Of a function of each index, and of the phasor at that many `step`s around a circle of `length`."""
        code, turns = self._code, np.arange(length) / length
        circle = self.points(self._context.constant(phasors(turns, self._type, self._inverse)))
        totals: list[Local] = [code.cell(self.zero), code.cell(self.zero)]
        place = code.cell(step * terms.start)
        for i in code.loop(terms.start, terms.stop):
            for total, part in zip(totals, term(i, circle.at(place.value)[0]), strict=True):
                total.set(total.value + part)
            moved = code.let(place.value + step)
            place.set(select(moved >= length, moved - length, moved))
        return totals[0].value, totals[1].value

    def _plain_complex(self, x: _Points, stride: int, y: _Points, points: int) -> None:
        for k in self._code.loop(points):
            y.at(k)[0] = self.plain_sum(
                range(points), k, points, lambda i, w: self.steps.times(x.at(i * stride)[0], w)
            )


def _cost(spec: LayerSpec, op: Fourier) -> float:
    """From the accesses, the sums and the products for each point of a pass."""
    type = spec.output.type.element_type
    each = {
        ElementType.FLOAT32: 5.5 * spec.overheads.float_load + 8.5 * float_cost(spec),
        ElementType.INT16: 24 + 10 * spec.backend.few_registers,
        ElementType.INT32: 35 + 5 * long_cost(spec),
    }[type]
    if op.length % 2:
        return each * op.length * op.bins
    return (
        each * op.length / 2 * (1 + sum(1 if radix in JOINED else radix for radix in radices(op.length // 2)))
    )


def _table_bytes(spec: LayerSpec, op: Fourier) -> int:
    return 2 * op.length * spec.output.element_size


def _flash(spec: LayerSpec, op: Fourier) -> int:
    return 300 * (2 + len(radices(op.length))) + _table_bytes(spec, op)


def rfft(spec: LayerSpec) -> Candidates:
    op, samples = spec.node.op, spec.inputs[0].layout.shape[-1]
    assert isinstance(op, Fourier)
    points = op.length // 2
    padded = samples
    if op.length % 2 == 0:
        padded = samples + samples % 2 if radices(points)[0] in JOINED else op.length

    def body(context: KernelContext, source: Expr, result: Expr) -> None:
        transform = _Transform(context, op)
        z = transform.points(result)
        if op.length % 2:
            x = context.code.memory(source, "float32")
            for k in context.code.loop(op.bins):
                z.at(k)[0] = transform.plain_sum(
                    range(samples), k, op.length, lambda i, w: (x.load(i) * w[0], x.load(i) * w[1])
                )
            return
        transform.complex(transform.points(source), padded // 2, z, points)
        first, last = transform.steps.ends(z[0])
        z[0], z[points] = (first, transform.zero), (last, transform.zero)
        transform.split(z, z, points)

    yield vectorwise(
        spec,
        "fft",
        body,
        Counts(_cost(spec, op), flash_bytes=_table_bytes(spec, op)),
        _flash(spec, op),
        padding=padded - samples,
    )


def irfft(spec: LayerSpec) -> Candidates:
    op, type = spec.node.op, spec.output.type.element_type
    assert isinstance(op, Fourier)
    points, lanes = op.length // 2, 4 if spec.has_vectors and spec.has_fpu else 1

    def body(context: KernelContext, source: Expr, result: Expr) -> None:
        code, transform = context.code, _Transform(context, op)
        bins, z, y = (
            transform.points(source),
            transform.points(context.scratch),
            context.output.memory(result),
        )
        if op.length % 2:
            for at in code.loop(op.length):
                total, _ = transform.plain_sum(
                    range(1, op.bins), at, op.length, lambda i, w: transform.steps.times(bins.at(i)[0], w)
                )
                y.store(at, bins[0][0] + (total + total))
        else:
            z[0] = transform.steps.ends((bins[0][0], bins[points][0]))
            transform.split(bins, z, points)
            transform.complex(z, points, transform.points(result), points)
        if type is ElementType.FLOAT32:
            for at, width in strips(code, op.length, lanes):
                y.store(at, y.load(at, width) * float(np.float32(1 / op.length)))

    yield vectorwise(
        spec, "inverse fft", body, _cost(spec, op), _flash(spec, op), scratch=2 * points * type.size
    )


def power(spec: LayerSpec) -> Candidates:
    type, count = spec.inputs[0].type.element_type, spec.output.layout.shape[-1]

    def square(code: Code, x: Expr) -> Expr:
        if type is ElementType.INT32:
            return cast(long_product(code, x, x, "int32"), "uint64")
        return unsigned(x * x) if type is ElementType.INT16 else x * x

    def body(context: KernelContext, source: Expr, result: Expr) -> None:
        code = context.code
        x, y = code.memory(source, type.value), context.output.memory(result)
        for at, _ in strips(code, count):
            y.store(at, square(code, x.load(2 * at)) + square(code, x.load(2 * at + 1)))

    each = {ElementType.FLOAT32: 3 * float_cost(spec), ElementType.INT32: 2 * long_cost(spec)}.get(type, 2)
    yield vectorwise(spec, "power", body, count * (3.5 + each), 200)
