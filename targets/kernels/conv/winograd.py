"""3 x 3 convolutions by Winograd's F(2x2, 3x3), with exactly the sums of the direct method."""

import itertools
from dataclasses import dataclass

import numpy as np

from tinykiln.cores import Counts
from tinykiln.graph import ElementType
from tinykiln.ops import Conv2D, Window
from tinykiln.targets.codegen.context import KernelContext
from tinykiln.targets.codegen.tir import Expr, all_of, clamp, divide, minimum, select
from tinykiln.targets.kernel import Candidates, Kernel, LayerSpec, bands
from tinykiln.targets.kernels.conv.gemm import LOOP_SIZE
from tinykiln.targets.microkernel import WinogradMicrokernel, WinogradShape, block_starts
from tinykiln.targets.operand import Rows
from tinykiln.targets.weights import Filters

_TILES = (4, 8, 12, 16, 32)
"""That may be transformed at once. Each batch transforms all the filters again."""
_SUM_BITS = 29
"""The sums are four times as large before their last shift."""
_PIXEL_TABLE = 16 * 4
_TABLE_COST, _TABLE_SIZE = 120, 330


def winograd(spec: LayerSpec) -> Candidates:
    op, (x,), output = spec.node.op, spec.inputs, spec.output
    assert isinstance(op, Conv2D)
    window, (_, height, width, channels), depth = op.window, output.layout.shape, x.layout.shape[3]
    if (window.size, window.stride, window.dilation) != ((3, 3), (1, 1), (1, 1)) or spec.is_blocked:
        return
    if (
        x.type.element_type is not ElementType.INT8
        or x.layout.strides[3] != 1
        or depth % 4
        or min(height, width) < 2
    ):
        return
    filters = Filters.of(spec.node)
    if filters.sharers > 1 or output.element_size > 1 or not filters.sums_fit(_SUM_BITS):
        return
    if filters.nine_bit.any():
        return
    _, by_row, by_column, by_channel = output.layout.strides
    if not (epilogue := filters.by_lines.epilogue(by_channel)):
        return
    shape = WinogradShape(
        spec.target.core, depth, (by_row, by_column), epilogue, filters.int4, spec.target.code_cache
    )
    if not (microkernel := spec.backend.winograd(shape)) or channels < microkernel.width:
        return
    for band in bands(height, 2, 4, 6, 8):
        tiles = _tiles(band, width)
        for batch in sorted({min(each, tiles + tiles % 2) for each in _TILES}) if height % band != 1 else ():
            yield _WinogradPlan(spec, window, filters.by_lines, microkernel, band, batch).kernel()


def _tiles(rows: Expr, columns: int) -> Expr:
    """At an odd end, a tile steps back over the one before."""
    return ((rows + 1) >> 1) * ((columns + 1) >> 1)


@dataclass(frozen=True)
class _WinogradPlan:
    spec: LayerSpec
    window: Window
    filters: Filters
    microkernel: WinogradMicrokernel
    band: int
    batch: int
    """An even number of tiles. An odd one at the end is done twice."""

    @property
    def blocks(self) -> list[int]:
        return block_starts(self.filters.channels, self.microkernel.width)

    @property
    def places(self) -> list[int]:
        """In scratch, of the tiles, the filters, the tiles' outputs, one tile's pixels, and the end."""
        sizes = (self.batch // 2 * self.microkernel.pair_size, self.microkernel.filters_size, 4 * self.batch)
        return [0, *itertools.accumulate((*sizes, _PIXEL_TABLE))]

    def _band_counts(self, rows: int) -> Counts:
        each, cache, counts = self.microkernel, self.spec.target.code_cache, Counts()
        count, call = _tiles(rows, self.spec.output.layout.shape[2]), self.spec.overheads.gemm_call
        for first in range(0, count, self.batch):
            pairs = (min(self.batch, count - first) + 1) // 2
            tile = each.input_transform.counts() + Counts(_TABLE_COST + call, code_bytes=_TABLE_SIZE)
            counts += tile.repeated(2 * pairs, each.input_transform.size + _TABLE_SIZE <= cache)
            block = each.filter_transform.counts() + each.product.counts(pairs) + 2 * call
            size = each.filter_transform.size + each.product.size + LOOP_SIZE
            counts += block.repeated(len(self.blocks), size <= cache)
        return counts

    def kernel(self) -> Kernel:
        spec, each = self.spec, self.microkernel
        batches, height, _, _ = spec.output.layout.shape
        steps = -(-height // self.band)
        counts = height // self.band * self._band_counts(self.band) + self._band_counts(height % self.band)
        code = 200 + _TABLE_SIZE + each.input_transform.size + each.filter_transform.size + each.product.size
        return Kernel(
            "winograd 2x2" + " int4" * self.filters.int4,
            (spec.inputs[0].taking(Rows.under(self.window, self.band)),),
            spec.output.taking(Rows.band(self.band)),
            steps,
            self.emit,
            batches * counts + steps * spec.overheads.step,
            code + len(self.blocks) * each.record_size,
            scratch=self.places[-1],
            roomy=True,
        )

    def emit(self, context: KernelContext) -> None:
        code, each, filters, output = context.code, self.microkernel, self.filters, self.spec.output
        batches, _, columns, _ = output.layout.shape
        by_batch, by_row, by_column, by_channel = output.layout.strides
        records = context.constant(each.pack(filters.weights, filters.folded_bias, filters.scaling))
        tiles, transformed, outputs, pixels, _ = (context.scratch + place for place in self.places)
        top, rows = context.band(context.output.operand)
        count, most, across = code.let(_tiles(rows, columns)), _tiles(self.band, columns), (columns + 1) // 2
        for image, turn in code.nest(
            [batches, divide(count + self.batch - 1, self.batch, most + self.batch)]
        ):
            first = code.let(turn * self.batch)
            pairs = code.let((minimum(count - first, self.batch) + 1) >> 1)
            for index in code.loop(2 * pairs):
                tile = code.let(minimum(first + index, count - 1))
                tile_row = code.let(divide(tile, across, most + 1))
                row = code.let(minimum(2 * tile_row, rows - 2))
                column = code.let(minimum(2 * (tile - tile_row * across), columns - 2))
                out = context.output.row(top) + image * by_batch + row * by_row + column * by_column
                code.memory(outputs, "int32").store(index, out)
                self._list_pixels(context, pixels, image, top + row, column)
                code.run(
                    each.input_transform, pixels, tiles + (index >> 1) * each.pair_size + (index & 1) * 4
                )
            for block in code.loop(len(self.blocks)):
                record = code.let(records + block * each.record_size)
                start = minimum(block * each.width, self.blocks[-1]) * by_channel
                code.run(each.filter_transform, record, transformed)
                code.run(
                    each.product, tiles, tiles + pairs * each.pair_size, record, transformed, outputs, start
                )

    def _list_pixels(self, context: KernelContext, table: Expr, image: Expr, row: Expr, column: Expr) -> None:
        """The address of each of a tile's pixels, or of a pixel of padding."""
        code, (x,), (above, before) = context.code, context.inputs, self.window.before
        (_, height, width, depth), (by_batch, _, by_column, _) = (
            x.operand.layout.shape,
            x.operand.layout.strides,
        )
        padding = context.constant(np.full(depth, self.filters.zero_point, np.int8))
        left = code.let(column - before)
        for tap_row in code.loop(4):
            y = code.let(row + tap_row - above)
            line = code.let(
                x.row(clamp(y, 0, height - 1) if x.ring else y) + image * by_batch + left * by_column
            )
            written = code.memory(table + 16 * tap_row, "int32")
            for is_inside in code.branches(all_of(y >= 0, y < height)):
                for tap in range(4):
                    within = all_of(
                        tap >= before or left + tap >= 0,
                        3 - tap >= self.window.after[1] or left + tap < width,
                    )
                    written.store(tap, select(all_of(is_inside, within), line + tap * by_column, padding))
