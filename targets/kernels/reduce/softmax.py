"""Softmaxes and L2 normalisation. The exponentials of quantized values are in tables."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tinykiln import ops
from tinykiln.cores import Counts
from tinykiln.graph import ElementType
from tinykiln.ops import softmax as rules
from tinykiln.ops.fixed_point import INT32_MAX
from tinykiln.ops.l2_normalization import LEAST_LENGTH
from tinykiln.ops.softmax import SQRT_HALF, SUM_INTEGER_BITS, Exponential
from tinykiln.targets.codegen.context import KernelContext
from tinykiln.targets.codegen.tir import Code, Elements, Expr, cast, clamp, maximum, minimum, select, spread
from tinykiln.targets.kernel import Candidates, Kernel, LayerSpec, bands
from tinykiln.targets.kernels.generic import Index
from tinykiln.targets.kernels.math import float_math
from tinykiln.targets.kernels.math.fixed_point import high_multiply, rescale, rounding_shift
from tinykiln.targets.kernels.math.float_bits import bits, from_bits
from tinykiln.targets.kernels.part import Part
from tinykiln.targets.kernels.pixels import Pixel, by_pixel, lanes_across, pixel_address
from tinykiln.targets.kernels.reduce.folds import extreme, float_cost
from tinykiln.targets.matrices import SOFTMAX_LENGTHS, SoftmaxShape

_FEWEST_TO_TUNE = 64
"""A classifier's few scores are not worth the whole table that a microkernel needs."""


@dataclass(frozen=True)
class _Vector:
    """One pixel of the input and of the output."""

    spec: LayerSpec
    context: KernelContext
    at: Index

    @property
    def length(self) -> int:
        return self.spec.output.layout.shape[-1]

    def indices(self) -> Iterator[Expr]:
        return self.context.code.loop(self.length)

    def load(self, index: Expr, lanes: int = 1) -> Expr:
        return self.context.inputs[0].load([*self.at, index], lanes)

    def stored(self, index: Expr) -> Expr:
        return self.context.output.load([*self.at, index])

    def store(self, index: Expr, value: Expr) -> None:
        self.context.output.store([*self.at, index], value)

    def greatest(self) -> Expr:
        fold = extreme(self.spec.inputs[0].type.element_type)
        best = self.context.code.cell(fold.start())
        for index in self.indices():
            best.set(fold.combine(best.value, self.load(index)))
        return self.context.code.let(fold.result(best.value))


def _reciprocal(code: Code, half: Expr) -> Expr:
    x = code.cell(
        rules.FORTY_EIGHT_SEVENTEENTHS + high_multiply(code, half, rules.MINUS_THIRTY_TWO_SEVENTEENTHS)
    )
    for _ in code.loop(3):
        x.set(x.value + (high_multiply(code, x.value, 2**29 - high_multiply(code, half, x.value)) << 2))
    return code.let(select(x.value >= 2**30, INT32_MAX, x.value << 1))


def _normalised(code: Code, total: Expr, strides: tuple[int, ...] = (8, 4, 2, 1)) -> tuple[Expr, Expr]:
    """Shift a positive value up to bit 30, and say by how much. Not every core can count leading zeros."""
    shift = 0
    for stride in strides:
        small = total < 2 ** (31 - stride)
        total = code.let(select(small, total << stride, total))
        shift = code.let(shift + select(small, stride, 0))
    return total, shift


def _logarithm(code: Code, x: Expr) -> Expr:
    """As `ops.softmax.logarithm`."""

    def multiply(a: Expr, b: Expr) -> Expr:
        return high_multiply(code, a, b)

    numerator, square, constant, linear = rules.LOG_COEFFICIENTS
    (raised, whole), (_, half) = _normalised(code, x), _normalised(code, multiply(x, SQRT_HALF))
    lowered = multiply(raised, SQRT_HALF)
    first = select(lowered >= 2**30, INT32_MAX, lowered << 1)
    rest = code.let(minimum(first, select(half > whole, INT32_MAX, x << half)))
    power = maximum(4 * (SUM_INTEGER_BITS - whole) - 3, 4 * (SUM_INTEGER_BITS - half) - 1) * 2**23
    offset = code.let(rest - rules.FOURTH_ROOT_OF_HALF)
    p, q = ((offset + 1) >> 1) + rules.FOURTH_ROOT_OF_HALF, code.let(2 * offset)
    q2 = multiply(q, q)
    above = multiply(q, rest) + multiply(multiply(q, q2), numerator)
    below = multiply(p, constant + q + multiply(q2, square)) + multiply(q, linear)
    quotient = multiply(rounding_shift(code, above, 6), _reciprocal(code, code.let((below >> 1) + 2**30)))
    return code.let((multiply(power, rules.LOG_2) + quotient) << 1)


def _of_bytes(op: Exponential, vector: _Vector) -> None:
    code, node, result = vector.context.code, vector.spec.node, vector.spec.output.type.element_type
    exponentials, (low, high) = op.exponentials(node), result.limits
    table = exponentials[: np.count_nonzero(exponentials) + 1]
    terms, greatest, total = vector.context.table(table), vector.greatest(), code.cell(0)

    def entry(index: Expr) -> Expr:
        return minimum(greatest - vector.load(index), len(table) - 1)

    for index in vector.indices():
        share = code.let(rounding_shift(code, terms.load(entry(index)), SUM_INTEGER_BITS, signed=False))
        total.set(minimum(total.value, INT32_MAX - share) + share)
    if isinstance(op, ops.LogSoftmax):
        bounded, logarithm = op.bounded_exponents(node), _logarithm(code, total.value)
        exponents = vector.context.table(bounded)
        for index in vector.indices():
            exponent = exponents.load(minimum(greatest - vector.load(index), len(bounded) - 1))
            vector.store(index, clamp(rounding_shift(code, exponent - logarithm, 22) + high, low, high))
        return
    (half, shift), surplus = _normalised(code, total.value), SUM_INTEGER_BITS + 30 - 8 * result.size
    scale, places = _reciprocal(code, half), code.let(minimum(surplus - shift, 32))
    for index in vector.indices():
        share = rounding_shift(
            code, high_multiply(code, scale, terms.load(entry(index))), places, signed=False
        )
        vector.store(index, minimum(select(shift < surplus - 31, 0, share) + low, high))


def _interpolated(code: Code, knots: Elements, position: Expr) -> Expr:
    position = code.let(clamp(position, 0, 65535))
    low, high = knots.load(position >> 7), knots.load((position >> 7) + 1)
    return code.let(low + (((high - low) * (position & 127) + 64) >> 7))


def _of_int16(op: ops.Softmax, vector: _Vector) -> None:
    context, code, step = vector.context, vector.context.code, op.position_step(vector.spec.node)
    knots, greatest, total = context.table(rules.EXP_KNOTS), vector.greatest(), code.cell(0)
    for index in vector.indices():
        term = _interpolated(code, knots, rescale(code, vector.load(index) - greatest, step) + 65535)
        vector.store(index, term)
        total.set(total.value + term)
    raised, shift = _normalised(code, total.value, (16, 8, 4, 2, 1))
    position = rounding_shift(code, raised, 14, signed=False) - 65536
    scale = _interpolated(code, context.table(rules.RECIPROCAL_KNOTS), position)
    for index in vector.indices():
        share = rounding_shift(code, vector.stored(index) * scale, 30 - shift, signed=False)
        vector.store(index, minimum(share, 32767))


def _of_floats(op: Exponential, vector: _Vector) -> None:
    code, spec = vector.context.code, vector.spec
    greatest, total = vector.greatest(), code.cell(cast(0.0, "float32"))
    logarithmic, lanes = isinstance(op, ops.LogSoftmax), lanes_across(spec, *spec.inputs, spec.output)
    whole = 0 if logarithmic or lanes == 1 else vector.length // lanes

    def term(index: Expr, lanes: int = 1) -> Expr:
        return float_math.exp(code, (vector.load(index, lanes) - spread(greatest, lanes)) * float(op.beta))

    for group in code.loop(whole):
        vector.store(group * lanes, term(group * lanes, lanes))
        for lane in range(lanes):
            total.set(total.value + vector.stored(group * lanes + lane))
    for index in code.loop(whole * lanes, vector.length):
        value = term(index)
        total.set(total.value + value)
        if not logarithmic:
            vector.store(index, value)
    by = code.let(float_math.log(code, total.value) if logarithmic else 1.0 / total.value)
    for index in vector.indices():
        vector.store(index, vector.load(index) - greatest - by if logarithmic else vector.stored(index) * by)


def _unit_floats(op: ops.L2Normalization, vector: _Vector) -> None:
    code = vector.context.code
    total = code.cell(cast(0.0, "float32"))
    for index in vector.indices():
        value = vector.load(index)
        total.set(total.value + value * value)
    length = float_math.sqrt(code, total.value, vector.spec.has_fpu)
    scale = code.let(1.0 / from_bits(maximum(bits(length), bits(LEAST_LENGTH))))
    for index in vector.indices():
        vector.store(index, vector.load(index) * scale)


def _inverse_root(code: Code, x: Expr) -> tuple[Expr, Expr]:
    """As `ops.fixed_point.inverse_square_root`: a mantissa, and how far to shift its products right."""
    pairs = code.let((_normalised(code, code.let(maximum(x, 2)), (16, 8, 4, 2, 1))[1] - 2) >> 1)
    moved = select(pairs < 0, x >> 2, maximum(x, 2) << 2 * maximum(pairs, 0))
    half, root = code.let(rounding_shift(code, moved >> 1, 1)), code.cell(1 << 28)
    for _ in code.loop(5):
        cube = high_multiply(code, high_multiply(code, root.value, root.value), root.value)
        cube = select(cube >= 2**25, INT32_MAX, cube << 6)
        root.set((high_multiply(code, root.value, 3 << 27) - high_multiply(code, half, cube)) << 3)
    mantissa = high_multiply(code, root.value, SQRT_HALF) << maximum(pairs - 11, 0)
    return code.let(select(x < 2, INT32_MAX, mantissa)), code.let(maximum(11 - pairs, 0))


def _unit_bytes(op: ops.L2Normalization, vector: _Vector) -> None:
    code, x = vector.context.code, vector.spec.inputs[0].type
    total = code.cell(0)
    for index in vector.indices():
        value = code.let(vector.load(index) - x.zero_point)
        total.set(total.value + value * value)
    mantissa, shift = _inverse_root(code, total.value)
    up = code.let(7 if x.element_type is ElementType.UINT8 else maximum(7 - shift, 0))
    down = code.let(shift + up - 7)
    for index in vector.indices():
        product = high_multiply(code, (vector.load(index) - x.zero_point) << up, mantissa)
        steps = select(down > 0, rounding_shift(code, product, maximum(down, 1)), product)
        vector.store(index, clamp(steps, -128, 127) + vector.spec.output.type.zero_point)


def tuned_softmax(spec: LayerSpec, widens: bool = False) -> Part | None:
    """The back end's softmax of one row, if that serves. `widens` is as for its shape."""
    (x,), op, family = spec.inputs, spec.node.op, spec.backend.matrices
    length, stride = x.layout.shape[-1], 2 if widens else spec.output.layout.strides[-1]
    is_bytes = x.type.element_type is spec.output.type.element_type is ElementType.INT8
    if not (family and isinstance(op, ops.Softmax) and is_bytes and length in SOFTMAX_LENGTHS):
        return None
    if spec.is_blocked or x.layout.strides[-1] != 1:
        return None
    part = Part.of_block(family.softmax(SoftmaxShape(spec.target.core, length, widens, stride)), spec)
    terms = op.exponentials(spec.node)[::-1]

    def emit(context: KernelContext, source: Expr, to: Expr) -> None:
        part.emit(context, source, to, context.constant(terms) + terms.nbytes - terms.itemsize)

    return Part(emit, part.counts + Counts(flash_bytes=terms.itemsize * length), part.code_size, terms.nbytes)


def row_softmax(spec: LayerSpec) -> Part:
    """For any row of bytes."""
    return tuned_softmax(spec) or Part.of_kernel(_plain(spec), spec, _table_size(spec))


def _table_size(spec: LayerSpec) -> int:
    assert isinstance(spec.node.op, Exponential)
    return 4 * min(int(np.count_nonzero(spec.node.op.exponentials(spec.node))) + 1, 256)


def normalization(spec: LayerSpec) -> Candidates:
    yield _plain(spec)
    if math.prod(spec.output.layout.shape) < _FEWEST_TO_TUNE or not (part := tuned_softmax(spec)):
        return

    def prepare(context: KernelContext) -> Pixel:
        tensors = context.inputs[0], context.output
        return lambda at: part.emit(context, *(pixel_address(tensor, at) for tensor in tensors))

    name, flash = spec.named("softmax", 4) if spec.has_vectors else "dsp softmax", 60 + part.code_size
    for band in bands(spec.output.with_rank(3).height, 1, 8):
        kernel = by_pixel(
            spec, name, prepare, part.counts, flash + part.constants, same_rows=True, in_place=True, band=band
        )
        counts = (
            replace(kernel.counts, code_bytes=flash) if flash <= spec.target.code_cache else kernel.counts
        )
        yield replace(kernel, counts=counts, constants=part.constants)


def _plain(spec: LayerSpec) -> Kernel:
    op: Any = spec.node.op
    type = spec.inputs[0].type.element_type
    real, multiply = type is ElementType.FLOAT32, spec.overheads.requantization
    write: Callable[..., None]
    if not isinstance(op, Exponential):
        write, each, flash = (
            _unit_floats if real else _unit_bytes,
            12 + (3 * float_cost(spec) or multiply),
            500,
        )
    elif real:
        write, each, flash = _of_floats, 30 + 24 * float_cost(spec), 600
    elif type is ElementType.INT16:
        write, each, flash = _of_int16, 45 + multiply, 2500
    else:
        write, each, flash = _of_bytes, 24 + multiply, 350 + _table_size(spec)

    def prepare(context: KernelContext) -> Pixel:
        return lambda at: write(op, _Vector(spec, context, at))

    cost, name = spec.output.layout.shape[-1] * each + 3 * multiply + 30, op.kind.lower().replace("_", " ")
    in_place = type is spec.output.type.element_type
    return by_pixel(spec, name, prepare, cost, flash, same_rows=True, in_place=in_place)
