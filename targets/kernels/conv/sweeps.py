"""Convolutions, depthwise and dense layers of int8, by microkernels that sweep a run of pixels."""

import itertools
from dataclasses import replace

import numpy as np

from tinykiln.cores import Counts
from tinykiln.graph import Array, ElementType
from tinykiln.ops import DepthwiseConv2D, Window
from tinykiln.targets.codegen.context import KernelContext
from tinykiln.targets.codegen.tir import divide, minimum
from tinykiln.targets.kernel import Candidates, Kernel, LayerSpec, bands
from tinykiln.targets.kernels.conv.convolution import as_convolution, even_stride
from tinykiln.targets.kernels.conv.depthwise_tir import mended
from tinykiln.targets.kernels.conv.im2col import Im2col
from tinykiln.targets.kernels.conv.patches import PatchReader
from tinykiln.targets.kernels.conv.runs import Run, SweptLayer
from tinykiln.targets.kernels.conv.strips import Strip, is_on_words, segment_widths
from tinykiln.targets.microkernel import block_starts
from tinykiln.targets.operand import Rows
from tinykiln.targets.sweep import WORD, Packing, StripOrder, StripShape, SweepFamily, SweepShape
from tinykiln.targets.weights import Filters

_SLICES = (8, 16, 24, 32, 64)
"""The channels of a depthwise layer that a strip may hold."""
_MOST_WORDS = 32
"""Of a depthwise patch."""
_SHALLOWEST = 4
_GATHERED = (2, 4, 8)
"""Pixels whose patches may be brought together at once."""


def sweeps(spec: LayerSpec) -> Candidates:
    family = spec.backend.sweeps
    if not family or spec.is_blocked or not (found := as_convolution(spec)):
        return
    (spec, window), filters = found, Filters.of(spec.node)
    if not filters.nine_bit.any():
        yield from _sweeps(spec, window, filters, family)
    elif isinstance(spec.node.op, DepthwiseConv2D) and spec.inputs[0].layout.shape[3] > 1:
        for kernel in _sweeps(spec, window, filters.without_nine_bit, family):
            yield kernel if isinstance(kernel, str) else mended(kernel, spec, window, filters)


def _sweeps(spec: LayerSpec, window: Window, filters: Filters, family: SweepFamily) -> Candidates:
    is_bytes = filters.element_type is ElementType.INT8 and filters.result_size == 1
    adjoin = all(x.layout.strides[3] == 1 or x.layout.shape[3] == 1 for x in (spec.inputs[0], spec.output))
    if not (is_bytes and adjoin and filters.sharers == 1 and filters.epilogue(1)):
        return
    multiplier, channels = filters.to.multiplier, spec.inputs[0].layout.shape[3]
    packing = Packing.BYTES
    if filters.int4:
        packing = Packing.SYMMETRIC_NIBBLES if filters.weights.min() > -8 else Packing.NIBBLES
        if not filters.bare.sums_fit(28):
            return
    is_shared = not (np.ptp(multiplier.mantissa) or np.ptp(multiplier.exponent))
    filters = filters if is_shared else filters.by_whole_lines
    epilogue = filters.epilogue(1)
    assert epilogue
    shape = SweepShape(
        spec.target.core,
        pixels=2,
        channels=filters.channels,
        depth=filters.weights.shape[1],
        patch_stride=0,
        output_stride=spec.output.layout.strides[2],
        epilogue=epilogue,
        aligned=True,
        packing=packing,
        shared_shift=-int(multiplier.exponent[0]) if is_shared else None,
        code_cache=spec.target.code_cache,
    )
    layer = SweptLayer(spec, window, filters, family, shape)
    if isinstance(spec.node.op, DepthwiseConv2D) and channels > 1:
        yield from _depthwise(layer) if Strip.serves(window) and channels == filters.channels else ()
    elif window.size == (1, 1) and not any(window.before + window.after) and channels >= _SHALLOWEST:
        yield from _pointwise(layer)
    elif Strip.serves(window) and spec.output.layout.shape[2] > 1:
        yield from _convolution(layer)
    else:
        yield from _gathered(layer)


def _pointwise(layer: SweptLayer) -> Candidates:
    """The input holds each patch whole."""
    (x,), output = layer.spec.inputs, layer.spec.output
    _, height, columns, _ = output.layout.shape
    for band in bands(height, *((1, 2, 4, 6, 8) if columns < 16 else (1, 2))):
        patch_stride = even_stride(x, layer.window.stride, columns, band)
        output_stride = even_stride(output, (1, 1), columns, band)
        if patch_stride is None or output_stride is None:
            continue
        shape = replace(
            layer.shape, patch_stride=patch_stride, output_stride=output_stride, aligned=is_on_words(x)
        )
        for run in layer.runs(shape, {band * columns, (height % band or band) * columns}):
            yield _pointwise_kernel(run, band)


def _pointwise_kernel(run: Run, band: int) -> Kernel:
    spec, window = run.layer.spec, run.layer.window
    (x,), output = spec.inputs, spec.output
    batches, height, columns, _ = output.layout.shape
    steps, (whole, rest) = -(-height // band), divmod(height, band)

    def emit(context: KernelContext) -> None:
        top, rows = context.band(context.output.operand)
        constants = context.constant(run.pack(run.layer.filters.weights))
        for batch in context.code.loop(batches):
            patches = context.inputs[0].row(top * window.stride[0]) + batch * x.layout.strides[0]
            to = context.output.row(top) + batch * output.layout.strides[0]
            run.emit(context, patches, constants, [to], rows * columns)

    counts = whole * run.counts(band * columns) + run.counts(rest * columns)
    return Kernel(
        run.name,
        (x.taking(Rows.under(window, band)),),
        output.taking(Rows.band(band)),
        steps,
        emit,
        counts=_cached(spec, batches * counts + steps * spec.overheads.step / 2, run.code_size),
        flash=100 + run.code_size + run.data_size,
        constants=run.data_size,
    )


def _gathered(layer: SweptLayer) -> Candidates:
    """Where a strip would hold one patch or be no run of them, im2col serves."""
    spec, shape = layer.spec, layer.spec.output.layout.shape
    reader = PatchReader(spec.backend, spec.inputs[0], layer.window, widens=False)
    for most in sorted({min(most, shape[1] * shape[2]) for most in _GATHERED}):
        band = min(-(-most // shape[2]), shape[1])
        if (output_stride := even_stride(spec.output, (1, 1), shape[2], band)) is None:
            continue
        im2col = Im2col(reader, shape, band, most, _SHALLOWEST, paired=False, input_stride=None)
        swept = replace(
            layer.shape, depth=im2col.depth, patch_stride=im2col.stride, output_stride=output_stride
        )
        lengths = {most, *(rows * shape[2] % most or most for rows in (band, shape[1] % band))}
        yield from (_gathered_kernel(run, im2col) for run in layer.runs(swept, lengths))


def _gathered_kernel(run: Run, im2col: Im2col) -> Kernel:
    spec, band, most = run.layer.spec, im2col.band, im2col.pixels
    (batches, height, columns, _), by_batch = spec.output.layout.shape, spec.output.layout.strides[0]
    steps, code_size = -(-height // band), 100 + run.code_size + im2col.code_size

    def emit(context: KernelContext) -> None:
        code, (top, rows) = context.code, context.band(context.output.operand)
        constants, count = context.constant(run.pack(run.layer.filters.weights)), code.let(rows * columns)
        for batch, turn in code.nest([batches, divide(count + most - 1, most, band * columns + most)]):
            present = code.let(minimum(count - turn * most, most))
            patches = im2col.emit(context, top, 0, batch, turn * most, present)
            to = context.output.row(top) + batch * by_batch + turn * most * run.shape.output_stride
            run.emit(context, patches, constants, [to], present)

    def band_counts(rows: int) -> Counts:
        turns, rest = divmod(rows * columns, most)
        return turns * run.counts(most) + run.counts(rest) + rows * columns * im2col.pixel_cost

    counts = batches * (height // band * band_counts(band) + band_counts(height % band))
    return Kernel(
        run.name + im2col.description,
        (spec.inputs[0].taking(Rows.under(run.layer.window, band)),),
        spec.output.taking(Rows.band(band)),
        steps,
        emit,
        counts=_cached(spec, counts + steps * spec.overheads.step, code_size),
        flash=code_size + run.data_size,
        scratch=im2col.scratch,
        constants=run.data_size,
        roomy=True,
    )


def _cached(spec: LayerSpec, counts: Counts, code_size: int) -> Counts:
    return replace(counts, code_bytes=code_size) if code_size <= spec.target.code_cache else counts


def _convolution(layer: SweptLayer) -> Candidates:
    (x,), (rows, taps) = layer.spec.inputs, layer.window.size
    _, _, width, channels = x.layout.shape
    order = layer.family.order(rows, channels)
    if not order or (order is StripOrder.BY_CHANNEL and width > 1 and x.layout.strides[2] != channels):
        return
    axes = (0, 2, 1, 3) if order is StripOrder.BY_ROW else (0, 2, 3, 1)
    weights = layer.filters.weights.reshape(-1, rows, taps, channels).transpose(axes)
    copied = StripShape(layer.spec.target.core, order, rows, channels, x.layout.strides[2], is_on_words(x), 0)
    stride, depth = copied.column_size * layer.window.stride[1], layer.shape.depth
    if depth < 16:  # In the strip, what lies past a patch meets weights of zero.
        depth = next(size for size in (_SHALLOWEST, 8, 16) if size >= depth)
    shape = replace(layer.shape, depth=depth, patch_stride=stride, aligned=stride % WORD == 0)
    yield from _strip_kernels(
        layer, copied, shape, weights.reshape(len(weights), -1), depth - layer.shape.depth
    )


def _depthwise(layer: SweptLayer) -> Candidates:
    (x,), window, channels = layer.spec.inputs, layer.window, layer.filters.channels
    stacks = window.stride[0] == window.dilation[0] and layer.spec.output.height > 1
    sizes = [size for size in _SLICES if size <= channels and (size % 16 == 0 or channels % 16)]
    taps = layer.filters.weights.reshape(channels, *window.size).swapaxes(1, 2)
    for stacked, size in itertools.product((False, True)[: 1 + stacks], sizes):
        aligned = is_on_words(x) and channels % WORD == 0
        rows, by_column = window.size[0] + stacked, x.layout.strides[2]
        copied = StripShape(
            layer.spec.target.core, StripOrder.WORDS, rows, size, by_column, aligned, 0, stacked
        )
        weights = np.zeros((*taps.shape[:2], len(copied.word_rows), WORD), np.int8)
        for index, word in enumerate(copied.word_rows):
            weights[:, :, index, : len(word) - stacked] = taps[:, :, word.start : word.stop - stacked]
        # Its weights stay bytes, so a layer of four bits keeps them packed unless they fit one vector.
        if weights[0].size <= WORD * (4 if layer.filters.int4 else _MOST_WORDS):
            shape = replace(
                layer.shape,
                channels=size,
                depth=weights[0].size,
                patch_stride=copied.column_size * window.stride[1],
                word_stride=copied.word_stride,
                stacked=stacked,
                packing=Packing.BYTES,
            )
            yield from _strip_kernels(layer, copied, shape, weights.reshape(channels, -1), 0)


def _strip_kernels(
    layer: SweptLayer, copied: StripShape, shape: SweepShape, weights: Array, slack: int
) -> Candidates:
    for outputs in segment_widths(layer.spec.output.layout.shape[2]):
        strip = Strip(
            layer.spec, layer.window, layer.filters.zero_point, layer.family, copied, outputs, slack
        )
        for run in layer.runs(shape, {outputs}):
            yield _strip_kernel(run, strip, weights)


def _strip_kernel(run: Run, strip: Strip, weights: Array) -> Kernel:
    spec, shape, channels = run.layer.spec, run.shape, len(weights)
    slices, band = block_starts(channels, shape.channels), 1 + shape.stacked
    (batches, height, _, _), by_batch = spec.output.layout.shape, spec.output.layout.strides[0]
    steps = -(-height // band)

    def emit(context: KernelContext) -> None:
        code, top = context.code, context.step * band
        packed = np.stack([run.pack(weights, slice(start, start + shape.channels)) for start in slices])
        # A last row that stands alone is written twice, and its own results come second.
        rows = [top, minimum(top + 1, height - 1) if height % 2 else top + 1][:band]
        constants, outs = context.constant(packed), list(map(context.output.row, rows))
        for batch in code.loop(batches):
            for segment in strip.segments(context, top, batch):
                for index in code.loop(len(slices)):
                    channel = code.let(minimum(index * shape.channels, slices[-1]))
                    patches = strip.copy(context, segment, channel)
                    offset = (
                        batch * by_batch + segment.first_output * shape.output_stride + code.opaque(channel)
                    )
                    own = constants + index * run.data_size
                    to = [out + offset for out in outs]
                    run.emit(context, patches, own, to, strip.outputs)

    code_size, data_size = 200 + run.code_size + strip.code_size, len(slices) * run.data_size
    each_step = strip.counts(len(slices), run.counts(strip.outputs))
    return Kernel(
        f"{run.name} of strips",
        (spec.inputs[0].taking(Rows.under(run.layer.window, band)),),
        spec.output.taking(Rows.band(band)),
        steps,
        emit,
        counts=_cached(spec, steps * (batches * each_step + spec.overheads.step), code_size),
        flash=code_size + data_size + strip.padding_size,
        scratch=strip.scratch,
        constants=data_size,
        roomy=True,
    )
