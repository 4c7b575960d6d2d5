"""Depthwise convolutions as a row of calls of a microkernel."""

import itertools
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tinykiln.cores import Counts
from tinykiln.graph import ElementType
from tinykiln.ops import DepthwiseConv2D, Window
from tinykiln.targets.codegen.context import KernelContext
from tinykiln.targets.codegen.tir import Expr, all_of, clamp, select
from tinykiln.targets.kernel import Candidates, Kernel, LayerSpec
from tinykiln.targets.kernels.conv.columns import Cover, Stretch, cover
from tinykiln.targets.kernels.conv.convolution import convolution
from tinykiln.targets.kernels.conv.depthwise_tir import mended, tir_depthwise
from tinykiln.targets.kernels.conv.epilogue import requantizer
from tinykiln.targets.kernels.conv.gemm import LOOP_SIZE
from tinykiln.targets.microkernel import DepthwiseMicrokernel, DepthwiseShape, lines_under
from tinykiln.targets.operand import Rows
from tinykiln.targets.target import DepthwiseFamily, DepthwiseLayer
from tinykiln.targets.weights import Filters

_MOST_TAPS = 160


def depthwise(spec: LayerSpec) -> Candidates:
    assert isinstance(spec.node.op, DepthwiseConv2D)
    window, x = spec.node.op.window, spec.inputs[0]
    _, _, width, channels = x.layout.shape
    if channels == 1:
        yield from convolution(spec)
    filters, side_by_side = Filters.of(spec.node), channels if x.layout.strides[3] == 1 else 1
    is_bytes = x.type.element_type is ElementType.INT8
    found = (
        spec.backend.depthwise(DepthwiseLayer(filters, side_by_side, spec.output.layout.shape[2]))
        if is_bytes
        else ()
    )
    families = [each for each in found if isinstance(each, DepthwiseFamily)]
    if spec.is_blocked or any(x.layout.strides[2] > each.reach for each in families):
        yield "the depthwise microkernel cannot address this layout"
    elif not families:
        yield tir_depthwise(spec, window, filters)
    elif (window.before[0] or window.after[0]) and x.row_span > 4 * width * channels:
        yield "a row of padding would be too large in this layout"
    elif window.size[0] * window.size[1] > _MOST_TAPS:
        yield f"the window has more than {_MOST_TAPS} taps"
    else:
        yield from (each for each in found if isinstance(each, str))
        if filters.nine_bit.any():
            yield tir_depthwise(spec, window, filters)
        for family in families:
            taken = filters if family.takes_halfwords else filters.without_nine_bit
            own = taken.by_lines if family.takes_lines else taken
            reachable = not x.turns and x.row_stride * window.dilation[0] <= family.reach
            for direct, (outputs, held_taps) in itertools.product(
                (False, True)[: 1 + reachable], family.sizes
            ):
                kernel = _DepthwisePlan(spec, window, own, family, outputs, held_taps, direct).kernel()
                yield kernel if taken is filters else mended(kernel, spec, window, filters)


class _Addresses(NamedTuple):
    lines: Expr
    records: Expr
    out: Expr


@dataclass(frozen=True)
class _DepthwisePlan:
    spec: LayerSpec
    window: Window
    filters: Filters
    family: DepthwiseFamily
    outputs: int
    held_taps: int
    direct: bool
    """Outside rings and padding, a microkernel finds each row from the first instead of from a table."""

    @property
    def multiplier(self) -> int:
        return len(self.filters.bias) // self.spec.inputs[0].layout.shape[3]

    @property
    def band(self) -> int:
        """A microkernel runs down the rows when they are one pixel wide."""
        _, height, width, _ = self.spec.output.layout.shape
        return min(self.outputs, height) if width == 1 else 1

    @cached_property
    def cover(self) -> Cover:
        return cover(
            self.window, self.spec.inputs[0].layout.shape[2], self.spec.output.layout.shape[2], self.outputs
        )

    @property
    def table_size(self) -> int:
        return 4 * len(lines_under(self.window, self.band))

    def is_direct(self, top: Expr, rows: int) -> Expr:
        window, first = self.window, top * self.window.stride[0] - self.window.before[0]
        last_fits = (
            not window.after[0] or first <= self.spec.inputs[0].height - Rows.under(window, rows).count
        )
        return all_of(self.direct, not window.before[0] or first >= 0, last_fits)

    def microkernel(self, rows: int, stretch: Stretch, direct: bool) -> DepthwiseMicrokernel:
        x, output = self.spec.inputs[0].layout, self.spec.output.layout
        shape = DepthwiseShape(
            self.spec.target.core,
            self.window,
            x.shape[3],
            self.cover.borders,
            rows,
            stretch.columns,
            self.held_taps,
            (x.strides[1] if direct else None, x.strides[2], x.strides[3]),
            (output.strides[1] if rows > 1 else 0, output.strides[2]),
            None
            if not self.family.has_epilogue
            else self.filters.short_epilogue(output.strides[3] * self.multiplier),
            self.filters.int4,
            self.spec.target.code_cache,
        )
        return self.family.generate(shape)

    def _call_cost(self, microkernel: DepthwiseMicrokernel, count: int) -> Counts:
        cost = microkernel.block.counts() + self.spec.overheads.depthwise_call
        finishing = 12 + microkernel.shape.outputs * self.spec.overheads.requantization
        calls = self.multiplier * (1 if microkernel.shape.epilogue else len(microkernel.blocks))
        is_cached = microkernel.block.size + LOOP_SIZE <= self.spec.target.code_cache
        return (cost if microkernel.shape.epilogue else cost + finishing).repeated(calls * count, is_cached)

    def kernel(self) -> Kernel:
        spec, height, steps = (
            self.spec,
            self.spec.output.height,
            -(-self.spec.output.height // self.band),
        )
        spans = [(top, min(self.band, height - top)) for top in range(0, height, self.band)]
        cost, flash = Counts(), 150
        for (rows, direct), times in Counter(
            (rows, self.is_direct(top, rows)) for top, rows in spans
        ).items():
            cost += 0 if direct else times * 2 * self.table_size
            for stretch in self.cover.stretches:
                microkernel = self.microkernel(rows, stretch, direct)
                cost += times * self._call_cost(microkernel, stretch.count)
                flash += microkernel.block.size + (40 if microkernel.shape.epilogue else 160)
        if flash <= spec.target.code_cache:
            cost = replace(cost, code_bytes=flash)
        records = self.multiplier * len(microkernel.blocks) * microkernel.record_size
        padding = spec.inputs[0].row_span + 3 if self.window.before[0] or self.window.after[0] else 0
        return Kernel(
            f"{self.family.name} depthwise x{self.outputs}" + " int4" * self.filters.int4,
            (spec.inputs[0].taking(Rows.under(self.window, self.band)),),
            spec.output.taking(Rows.band(self.band)),
            steps,
            self.emit,
            counts=spec.output.layout.shape[0] * cost + steps * spec.overheads.step,
            flash=flash + records,
            constants=records
            + padding
            + self.table_size
            + (0 if microkernel.shape.epilogue else 5 * self.filters.channels + 8),
            scratch=self.table_size + (0 if microkernel.shape.epilogue else 4 * self.outputs),
            remark="" if not self.family.has_epilogue else self.filters.epilogue_remark,
        )

    def emit(self, context: KernelContext) -> None:
        code, (x,), window, filters = context.code, context.inputs, self.window, self.filters
        any_microkernel = self.microkernel(self.band, self.cover.stretches[0], False)
        parts = [filters.select(slice(part, None, self.multiplier)) for part in range(self.multiplier)]
        packed = [any_microkernel.pack(p.weights, p.bias, p.zero_point, p.scaling) for p in parts]
        records = context.constant(np.stack(packed))
        padded = window.before[0] or window.after[0]
        padding = (
            context.constant(np.full(x.operand.row_span, filters.zero_point, np.int8)) if padded else None
        )
        for top, rows in context.fixed_bands(context.output.operand):
            for batch in code.loop(x.operand.layout.shape[0]):
                first, start = top * window.stride[0] - window.before[0], batch * x.operand.layout.strides[0]
                out = context.output.row(top) + batch * self.spec.output.layout.strides[0]
                for direct in code.branches(all_of(x.ring is None, self.is_direct(top, rows))):
                    lines = (
                        x.row(first) + start
                        if direct
                        else self._fill_table(context, first, rows, start, padding)
                    )
                    for stretch in self.cover.stretches:
                        microkernel = self.microkernel(rows, stretch, direct)
                        self._emit_stretch(context, stretch, microkernel, _Addresses(lines, records, out))

    def _fill_table(
        self, context: KernelContext, first: Expr, rows: int, start: Expr, padding: Expr | None
    ) -> Expr:
        code, (x,), lines = context.code, context.inputs, lines_under(self.window, rows)
        table, height = code.memory(context.scratch, "int32"), x.operand.height
        listed = context.table(np.array(lines, np.int32)) if len(lines) > 3 else None
        for index in code.loop(len(lines), unroll=3):
            row = code.let(first + (listed.load(index) if listed else lines[index]))
            address = x.row(clamp(row, 0, height - 1) if x.ring else row) + start
            table.store(
                index,
                address if padding is None else select(all_of(row >= 0, row < height), address, padding),
            )
        return context.scratch

    def _emit_stretch(
        self, context: KernelContext, stretch: Stretch, microkernel: DepthwiseMicrokernel, row: _Addresses
    ) -> None:
        code, shape, by_channel = context.code, microkernel.shape, self.spec.output.layout.strides[3]
        for index, part in code.nest([stretch.count, self.multiplier]):
            column = stretch.first_column + index * self.outputs
            offset = (column * self.window.stride[1] - self.window.before[1]) * shape.input_strides[1]
            records = row.records + part * len(microkernel.blocks) * microkernel.record_size
            to = row.out + column * shape.output_strides[1] + part * by_channel
            if shape.epilogue:
                code.run(microkernel.block, row.lines, offset, records, to)
                continue
            address, spacing = (
                context.scratch + self.table_size,
                shape.output_strides[0 if shape.rows > 1 else 1],
            )
            for channel in code.loop(shape.channels):
                record = records + channel * microkernel.record_size
                code.run(
                    microkernel.block, row.lines, offset + channel * shape.input_strides[2], record, address
                )
                finish, sums = (
                    requantizer(context, self.filters, channel * self.multiplier + part),
                    code.memory(address, "int32"),
                )
                written = code.memory(to + channel * self.multiplier * by_channel)
                for output in code.loop(microkernel.shape.outputs):
                    written.store(output * spacing, finish(sums.load(output)))
