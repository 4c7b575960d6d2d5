"""Depthwise convolution for the types that have no assembly microkernel."""

import math
from dataclasses import replace

import numpy as np

from tinykiln.cores import Counts
from tinykiln.ops import Window
from tinykiln.targets.codegen.context import KernelContext
from tinykiln.targets.codegen.tir import Expr, all_of, divide, minimum
from tinykiln.targets.kernel import Kernel, LayerSpec
from tinykiln.targets.kernels.conv.epilogue import requantizer, result_cost
from tinykiln.targets.kernels.conv.patches import lies_inside, taps_inside
from tinykiln.targets.kernels.conv.sums import Sums
from tinykiln.targets.microkernel import block_starts
from tinykiln.targets.operand import Rows
from tinykiln.targets.weights import Filters

_MOST_UNROLLED_TAPS = 25


def mended(kernel: Kernel, spec: LayerSpec, window: Window, filters: Filters) -> Kernel:
    """After each of its steps, the channels with nine-bit weights are computed again."""
    again = tir_depthwise(spec, window, filters, only_nine_bit=True)

    def emit(context: KernelContext) -> None:
        kernel.emit(context)
        top, rows = context.band(context.output.operand)
        for row in context.code.loop(rows):
            again.emit(replace(context, step=top + row))

    counts, flash = kernel.counts + again.counts, kernel.flash + again.flash
    return replace(kernel, name=f"{kernel.name} mended", emit=emit, counts=counts, flash=flash, constants=0)


def tir_depthwise(spec: LayerSpec, window: Window, filters: Filters, only_nine_bit: bool = False) -> Kernel:
    sums, (x,), shape = Sums(spec, filters), spec.inputs, spec.output.layout.shape
    _, height, width, channels = x.layout.shape
    adjacent = x.layout.strides[3] == spec.output.layout.strides[3] == 1 and filters.channels == channels >= 4
    lanes, taps = 4 if sums.vectors and adjacent else 1, math.prod(window.size)
    blocks = block_starts(filters.channels, lanes)
    if only_nine_bit:
        blocks = [start for start in blocks if filters.nine_bit[start : start + lanes].any()]

    def first_channel(context: KernelContext, block: Expr) -> Expr:
        if only_nine_bit:
            return context.table(np.array(blocks, np.int32)).load(block)
        return context.code.let(minimum(block * lanes, blocks[-1]))

    def emit(context: KernelContext) -> None:
        code, row = context.code, context.step
        for batch, column in code.nest([shape[0], shape[2]]):
            top = code.let(row * window.stride[0] - window.before[0])
            left = code.let(column * window.stride[1] - window.before[1])
            for inside in code.branches(
                all_of(lies_inside(window, 0, top, height), lies_inside(window, 1, left, width))
            ):
                for block in code.loop(len(blocks)):
                    channel = first_channel(context, block)
                    total = summed(context, inside, (batch, top, left), block, channel)
                    context.output.store(
                        [batch, row, column, channel], requantizer(context, filters, channel, lanes)(total)
                    )

    def summed(
        context: KernelContext, inside: bool, corner: tuple[Expr, Expr, Expr], block: Expr, channel: Expr
    ) -> Expr:
        code, (tensor,), (batch, top, left) = context.code, context.inputs, corner
        packed = filters.weights[np.add.outer(blocks, np.arange(lanes))].swapaxes(1, 2)
        weights = code.memory(
            code.opaque(context.constant(packed) + block * packed[0].nbytes), packed.dtype.name
        )
        bias = (filters.folded_bias if inside else filters.bias).astype(filters.accumulator)
        total, source = (
            code.cell(context.table(bias).load(channel, lanes)),
            divide(channel, filters.channels // channels, filters.channels),
        )
        rows = (0, window.size[0]) if inside else taps_inside(code, window, 0, top, height)
        columns = (0, window.size[1]) if inside else taps_inside(code, window, 1, left, width)
        unroll = taps if taps <= _MOST_UNROLLED_TAPS else 1
        start = x.layout.position([batch, 0, left, source]) * x.element_size
        for row in code.loop(rows[0], rows[1], unroll):
            line = tensor.memory(tensor.row(top + row * window.dilation[0]) + start)
            for column in code.loop(columns[0], columns[1], unroll):
                value = line.load(column * window.dilation[1] * x.layout.strides[2], lanes)
                value = value if inside or not filters.zero_point else value - filters.zero_point
                total.set(
                    sums.add_product(
                        total.value, value, weights.load((row * window.size[1] + column) * lanes, lanes)
                    )
                )
        return total.value

    each = (
        taps * (sums.product_cost + 2 * sums.load_cost + sums.widening_cost)
        + 2 * window.size[0]
        + result_cost(spec, filters)
        + 8
    )
    steps = shape[1]
    return Kernel(
        f"{sums.name(lanes)} depthwise",
        (x.taking(Rows.under(window, 1)),),
        spec.output.taking(Rows.band(1)),
        steps,
        emit,
        counts=Counts(math.prod(shape[:3]) * (len(blocks) * each + 20) + steps * spec.overheads.step),
        flash=400
        + 12 * min(taps, _MOST_UNROLLED_TAPS)
        + min(len(blocks) * lanes, filters.channels) * filters.weights[0].nbytes
        + 9 * filters.channels,
        remark=sums.remark,
    )
