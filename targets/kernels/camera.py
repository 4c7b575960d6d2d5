"""A camera's frame as a network's input, a row at a time.

Each neighbouring column is summed down the rows first. Such a sum fits a halfword, so the red and the blue of
RGB565 share a word until they are summed across.
"""

import itertools
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from tinykiln.cores import Counts
from tinykiln.graph import Array
from tinykiln.ops.camera import WEIGHT_BITS, ReadFrame, Taps
from tinykiln.targets.codegen.context import KernelContext
from tinykiln.targets.codegen.tir import Expr, Local, all_of, cast, clamp, spread
from tinykiln.targets.kernel import Candidates, Kernel, LayerSpec
from tinykiln.targets.kernels.pixels import covering
from tinykiln.targets.operand import Rows

_MOST_UNROLLED = 2
"""Taps along an axis."""
_RED_AND_BLUE = 0x001F_001F


def read_frame(spec: LayerSpec) -> Candidates:
    op, (frame,), output = spec.node.op, spec.inputs, spec.output
    assert isinstance(op, ReadFrame)
    assert not spec.is_blocked, "only an output of the model can be"
    has_lanes = spec.backend.intrinsics.scatter and output.element_size <= 2 and len(op.columns.first) >= 4
    lanes = 4 if has_lanes else 1
    taps, (_, height, _, channels) = op.rows.count * op.columns.count, output.layout.shape
    each = (7 * taps + 6 * channels + 6) * (2 if spec.backend.few_registers else 1)
    counts = Counts(height * spec.overheads.step + len(op.rows.first) * len(op.columns.first) * each / lanes)
    yield Kernel(
        spec.named(f"{op.pixels.name} {op.rows.count}x{op.columns.count} taps", lanes),
        (frame.with_rank(3),),
        output.taking(Rows.band(1)),
        height,
        lambda context: _RowWriter(context, op, lanes).write(),
        counts,
        400 + sum((2 + x.count) * len(x.first) for x in (op.rows, op.columns)),
    )


class _RowWriter:
    def __init__(self, context: KernelContext, op: ReadFrame, lanes: int) -> None:
        self._context, self._code, self._op, self._lanes = context, context.code, op, lanes
        self._channels = op.table.shape[1]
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
        context, code, op, lanes = self._context, self._code, self._op, self._lanes
        (frame,), count = context.inputs, len(op.columns.first)
        stride = frame.operand.layout.shape[-1]
        top = code.let(frame.address + context.table(op.rows.first.astype(np.int16)).load(row) * stride)
        unit = 1 if op.pixels.is_packed else op.pixels.size
        starts = context.table((op.columns.first * unit).astype(np.int16))
        downs = [self._weight(op.rows, at, row, 1) for at in range(min(op.rows.count, _MOST_UNROLLED))]
        for column in covering(code, count, lanes):
            start, sums = starts.load(column, lanes), self._totals(len(self._used))
            for across in code.loop(op.columns.count, unroll=_MOST_UNROLLED):
                words = self._totals(2 if op.pixels.is_packed else len(self._used))
                for down in code.loop(op.rows.count, unroll=_MOST_UNROLLED):
                    weight = downs[down] if isinstance(down, int) else self._weight(op.rows, down, row, 1)
                    self._add(words, self._words(top + down * stride, start, across), spread(weight, lanes))
                parts = self._components([each.value for each in words])
                self._add(sums, parts, self._weight(op.columns, across, column, lanes))
            for channel, value in enumerate(self._values([each.value for each in sums])):
                self._store(address, column, channel, value)

    def _totals(self, count: int) -> list[Local]:
        return [self._code.cell(spread(cast(0, "int32"), self._lanes)) for _ in range(count)]

    @staticmethod
    def _add(totals: Sequence[Local], terms: Sequence[Expr], weight: Expr) -> None:
        for total, term in zip(totals, terms, strict=True):
            total.set(total.value + term * weight)

    def _weight(self, taps: Taps, tap: Expr, pixel: Expr, lanes: int) -> Expr:
        if (taps.weights == taps.weights[0, 0]).all():
            return spread(cast(int(taps.weights[0, 0]), "int32"), lanes)
        table = self._context.table(taps.weights.T.astype(np.uint8))
        return table.load(tap * len(taps.first) + pixel, lanes)

    def _load(self, address: Expr, element: str, index: Expr) -> Expr:
        memory = self._code.memory(address, element)
        return memory.gather(index) if self._lanes > 1 else cast(memory.raw(index), "int32")

    def _words(self, row: Expr, start: Expr, across: Expr) -> list[Expr]:
        """The components of the pixel that lies `across` after `start`."""
        pixels = self._op.pixels
        beside = across * pixels.size
        if pixels.is_packed:
            word = self._load(row + beside, "uint16", start)
            if pixels.is_swapped:
                return [(word >> 3 | word << 8) & _RED_AND_BLUE, (word >> 13 | word << 3) & 63]
            return [(word | word << 5) & _RED_AND_BLUE, word >> 5 & 63]
        pair = self._code.let((start + beside) & -4)
        return [
            self._load(row + pixels.offsets[at], "uint8", pair)
            if pixels.is_yuv and at
            else self._load(row + beside + pixels.offsets[at], "uint8", start)
            for at in self._used
        ]

    def _components(self, words: list[Expr]) -> list[Expr]:
        if not self._op.pixels.is_packed:
            return words
        low, high = cast(cast(words[0], "int16"), "int32"), words[0] >> 16
        return [low, words[1], high] if self._op.pixels.is_swapped else [high, words[1], low]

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
            first, *others = (
                x * int(factors[at]) for at, x in zip(self._used, sums, strict=True) if factors[at]
            )
            value = sum(others, first + (int(bias) + (zero << colours.shift))) >> colours.shift
            value = self._code.let(clamp(value, zero, zero + 255) if self._may_clip else value)
            yield value if self._zero is not None else self._looked_up(self._op.table[:, channel], value)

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
