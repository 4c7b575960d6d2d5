"""A camera's frame as a network's input, a row at a time.

Two neighbouring pixels share a word for each component. Their sums down the rows still fit its halves, which
are then weighted and added.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from tinykiln.cores import Counts
from tinykiln.graph import Array
from tinykiln.ops.camera import WEIGHT_BITS, ReadFrame
from tinykiln.ops.pixels import FIELDS
from tinykiln.targets.codegen.context import KernelContext
from tinykiln.targets.codegen.tir import Expr, Local, all_of, cast, clamp, spread
from tinykiln.targets.kernel import Candidates, Kernel, LayerSpec
from tinykiln.targets.kernels.pixels import covering
from tinykiln.targets.operand import Rows

_MOST_UNROLLED = 4
"""Rows of taps."""
_WHOLE = 2**WEIGHT_BITS
_Place = tuple[Expr, Expr]
"""An address, and each lane's index from there."""


def read_frame(spec: LayerSpec) -> Candidates:
    op, (frame,), output = spec.node.op, spec.inputs, spec.output
    assert isinstance(op, ReadFrame)
    assert not spec.is_blocked, "only an output of the model can be"
    has_lanes = spec.backend.intrinsics.scatter and output.element_size <= 2 and len(op.columns.first) >= 4
    lanes = 4 if has_lanes else 1
    taps, height = op.rows.count * op.columns.count, output.height
    used = int(op.colours.factors.any(axis=0).sum())
    each: float = (
        (2 + used * (1 if op.pixels.is_packed else 2)) * taps
        + 4 * int(np.count_nonzero(op.colours.factors))
        + 8
    )
    each *= 2 if spec.backend.few_registers else 1.3 if lanes > 1 else 1.1
    counts = Counts(height * spec.overheads.step + len(op.rows.first) * len(op.columns.first) * each / lanes)
    yield Kernel(
        spec.named(f"{op.pixels.name} {op.rows.count}x{op.columns.count} taps", lanes),
        (frame.with_rank(3),),
        output.taking(Rows.band(1)),
        height,
        lambda context: _RowWriter(context, op, lanes).write(),
        counts,
        300 + (2 + op.rows.count) * height + (4 + 2 * op.columns.count) * len(op.columns.first),
    )


def _dot(a: Expr, b: Expr) -> Expr:
    """Of two words' halves."""
    return cast(cast(a, "int16"), "int32") * cast(cast(b, "int16"), "int32") + (a >> 16) * (b >> 16)


class _RowWriter:
    def __init__(self, context: KernelContext, op: ReadFrame, lanes: int) -> None:
        self._context, self._code, self._op, self._lanes = context, context.code, op, lanes
        self._stride = context.inputs[0].operand.layout.shape[-1]
        self._strides = context.output.operand.layout.strides[2:]
        self._used = np.flatnonzero(op.colours.factors.any(axis=0)).tolist()
        """The components that some channel needs."""

    def write(self) -> None:
        context, code, rows, columns = self._context, self._code, self._op.rows, self._op.columns
        address, row = context.output.row(context.step), code.let(context.step - rows.before)
        is_inside = all_of(row >= 0, row < len(rows.first)) if len(rows.first) < rows.size else True
        for inside in code.branches(is_inside):
            if not inside:
                self._fill(address, range(columns.size))
                continue
            self._fill(address, range(columns.before))
            self._fill(address, range(columns.size - columns.after, columns.size))
            size = context.output.operand.element_size
            self._resample(row, code.let(address + columns.before * self._strides[0] * size))

    def _fill(self, address: Expr, columns: range) -> None:
        to = self._context.output.memory(address)
        for column in self._code.loop(columns.start, columns.stop):
            for channel, value in enumerate(self._op.table[self._op.border].tolist()):
                to.store(column * self._strides[0] + channel * self._strides[1], cast(value, to.element))

    def _resample(self, row: Expr, address: Expr) -> None:
        context, code, lanes = self._context, self._code, self._lanes
        rows, taps = self._op.rows, self._op.columns.count
        top = context.inputs[0].address + context.table(rows.first.astype(np.int16)).load(row) * self._stride
        top, downs = code.let(top), self._row_weights(row)
        for column in covering(code, len(self._op.columns.first), lanes):
            start, sums = self._of_column(column, 0), self._totals()
            # Hidden, so that each load is a constant away from it.
            first = (top, start) if lanes > 1 else (code.opaque(top + start), 0)
            for pair, width in itertools.chain(
                ((each, 2) for each in code.loop(taps // 2)), [(taps // 2, 1)] * (taps % 2)
            ):
                places = [self._places(top, start, first, 2 * pair + at) for at in range(width)]
                totals = self._totals()
                for down in code.loop(rows.count, unroll=_MOST_UNROLLED):
                    weight = downs(down)
                    for total, part in zip(
                        totals, self._components(places, down * self._stride), strict=True
                    ):
                        total.set(total.value + part * weight)
                weights = self._of_column(column, pair + 1) if taps > 1 else _WHOLE
                for each, total in zip(sums, totals, strict=True):
                    each.set(
                        each.value + (_dot(total.value, weights) if width == 2 else total.value * weights)
                    )
            for channel, value in enumerate(self._values([each.value for each in sums])):
                self._store(address, column, channel, value)

    def _totals(self) -> list[Local]:
        return [self._code.cell(spread(cast(0, "int32"), self._lanes)) for _ in self._used]

    def _row_weights(self, row: Expr) -> Callable[[Expr], Expr]:
        """Two are held in registers for the whole row."""
        rows = self._op.rows
        if rows.count == 1:
            return lambda _: _WHOLE
        table = self._context.table(rows.weights.astype(np.uint8))
        if rows.count == 2:
            return [table.load(2 * row + at) for at in (0, 1)].__getitem__
        return lambda down: table.load(row * rows.count + down)

    def _of_column(self, column: Expr, word: Expr) -> Expr:
        """Word 0 is where its first pixel lies in a row. Each further one has the weights of two pixels."""
        pixels, columns, lanes = self._op.pixels, self._op.columns, self._lanes
        starts = columns.first * (1 if pixels.is_packed and lanes > 1 else pixels.size)  # a gather's unit
        pairs = np.pad(columns.weights, ((0, 0), (0, columns.count % 2))).astype("<i2").view("<i4")
        words = np.column_stack([starts, pairs[:, : columns.count - 1]]).astype(np.int32)
        if lanes > 1:
            return self._context.table(words.T).load(word * len(words) + column, lanes)
        return self._context.table(words).load(column * words.shape[1] + word)

    def _places(self, top: Expr, start: Expr, first: _Place, across: Expr) -> list[_Place]:
        """Of the halfword, or of each component's byte, of the pixel that lies `across` after the first."""
        pixels, code = self._op.pixels, self._code
        own = first[0] + across * pixels.size, first[1]
        if pixels.is_packed:
            return [own]
        shared = own
        if pixels.is_yuv and self._used != [0]:
            pair = code.let((start + across * pixels.size) & -4)
            shared = (top, pair) if self._lanes > 1 else (code.opaque(top + pair), 0)
        places = ((shared if at else own, pixels.offsets[at]) for at in self._used)
        return [(address + offset, index) for (address, index), offset in places]

    def _components(self, places: Sequence[Sequence[_Place]], down: Expr) -> list[Expr]:
        """Of one pixel, or of two in the halves of each word."""
        code, pixels, words = self._code, self._op.pixels, []

        def load(address: Expr, index: Expr) -> Expr:
            memory = code.memory(address + down, "uint16" if pixels.is_packed else "uint8")
            return memory.gather(index) if self._lanes > 1 else cast(memory.raw(0), "int32")

        for low, *others in zip(*places, strict=True):
            word = load(*low)
            for high in others:
                # LLVM would load two halfwords as one unaligned word, which faults in Device memory.
                hides = pixels.is_packed and self._lanes == 1
                word |= (code.opaque(load(*high)) if hides else load(*high)) << 16
            words.append(code.let(word))
        if not pixels.is_packed:
            return words
        if pixels.is_swapped:
            words = [code.let((words[0] & 0xFF_00FF) << 8 | words[0] >> 8 & 0xFF_00FF)]
        return [words[0] >> shift & most * 0x1_0001 for shift, most in FIELDS]

    @cached_property
    def _zero(self) -> int | None:
        """What is stored for black, if the table only adds that."""
        table = self._op.table
        is_plain = table.dtype.kind != "f" and (table == int(table[0, 0]) + np.arange(256)[:, None]).all()
        return int(table[0, 0]) if is_plain and table.itemsize == 1 else None

    @cached_property
    def _may_clip(self) -> bool:
        corners = itertools.product(*((0, most << 2 * WEIGHT_BITS) for most in self._op.pixels.greatest))
        colours = self._op.colours.unclipped(np.array(list(corners)))
        return bool(colours.min() < 0 or colours.max() > 255)

    def _values(self, sums: list[Expr]) -> Iterator[Expr]:
        colours, zero = self._op.colours, self._zero or 0
        sums = [self._code.let(each >> colours.dropped) for each in sums]
        for channel, (factors, bias) in enumerate(zip(colours.factors, colours.biases, strict=True)):
            terms = [(x, int(factors[at])) for at, x in zip(self._used, sums, strict=True) if factors[at]]
            value = self._rounded(terms, int(bias), zero)
            value = self._code.let(clamp(value, zero, zero + 255) if self._may_clip else value)
            yield value if self._zero is not None else self._looked_up(self._op.table[:, channel], value)

    def _rounded(self, terms: Sequence[tuple[Expr, int]], bias: int, zero: int) -> Expr:
        intrinsics, shift, (x, factor) = self._code.backend.intrinsics, self._op.colours.shift, terms[0]
        if len(terms) == 1 and bias == 1 << shift - 1:
            if self._lanes > 1 and intrinsics.high_multiply:
                return (
                    intrinsics.high_multiply(x, spread(cast(factor << 31 - shift, "int32"), self._lanes))
                    + zero
                )
            if self._lanes == 1 and intrinsics.upper_product:
                return intrinsics.upper_product(x, factor << 32 - shift, zero)
        return sum((x * factor for x, factor in terms), bias + (zero << shift)) >> shift

    def _looked_up(self, values: Array, index: Expr) -> Expr:
        table = self._context.table(values)
        return table.gather(index) if self._lanes > 1 else table.raw(index)

    def _store(self, address: Expr, column: Expr, channel: int, value: Expr) -> None:
        output, (by_column, by_channel) = self._context.output, self._strides
        if self._lanes == 1 or by_column == 1:
            output.memory(address).store(column * by_column + channel * by_channel, value)
            return
        scatter, size = self._code.backend.intrinsics.scatter, output.operand.element_size
        assert scatter
        to = output.memory(address + column * by_column * size)
        self._code.add(scatter(to.buffer.data, size, channel * by_channel, by_column, value))
