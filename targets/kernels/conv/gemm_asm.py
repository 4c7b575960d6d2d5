"""Products of int8 or int4 weights with int8 or int16 inputs, by the back end's microkernels."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from tinykiln.graph import ElementType
from tinykiln.targets.codegen.context import KernelContext
from tinykiln.targets.codegen.tir import Expr, minimum, spread
from tinykiln.targets.kernel import LayerSpec
from tinykiln.targets.kernels.conv.epilogue import has_short_requantizer, requantizer, result_cost
from tinykiln.targets.kernels.conv.gemm import (
    Gemm,
    GemmConfig,
    GemmVariant,
    PixelGroup,
    group_by_group,
    in_a_loop,
)
from tinykiln.targets.microkernel import UNLIMITED, GemmMicrokernel, GemmShape
from tinykiln.targets.target import GemmFamily
from tinykiln.targets.weights import Filters


def asm_configs(spec: LayerSpec, filters: Filters) -> Iterator[GemmConfig | str]:
    if filters.element_type not in (ElementType.INT8, ElementType.INT16):
        return
    if filters.accumulator != "int32":
        yield "the sums need 64 bits"
        return
    forms = [filters.less_offsets] if filters.nine_bit.any() else [filters, filters.bare][: filters.sharers]
    for packed_in in forms:
        for family in spec.backend.gemms(packed_in):
            yield from [family] if isinstance(family, str) else _configs(spec, filters, packed_in, family)


def _configs(
    spec: LayerSpec, filters: Filters, packed_in: Filters, family: GemmFamily
) -> Iterator[GemmConfig]:
    for pixels, width in family.sizes:
        if width <= max(filters.channels, family.narrowest):
            takes_lines = family.takes_lines and pixels > 1 and packed_in is filters
            both = [filters.by_lines] * 2 if takes_lines else [filters, packed_in]
            build = partial(_product, spec, both[0], both[1], family, width)
            has_tails = family.has_epilogue and not family.paired
            stages = family.stages and pixels > 1 and filters.sharers == 1 and bool(filters.epilogue(1))
            stages &= packed_in is filters
            yield GemmConfig(
                pixels, build, family.unrolls, family.chunk, family.widens, family.paired, has_tails, stages
            )


@lru_cache(maxsize=1024)
def _fitted(family: GemmFamily, shape: GemmShape, most_code: int) -> GemmMicrokernel:
    """The fastest of the longest few unrollings that fit."""
    if most_code == UNLIMITED or not family.short_unrolls:
        return family.generate(shape)
    whole, written = shape.depth // family.chunk, []
    for unroll in (each for each in family.short_unrolls if each <= max(whole, min(family.short_unrolls))):
        if (microkernel := family.generate(replace(shape, unroll=unroll))).block.size <= most_code:
            written.append(microkernel)
            if len(written) == 2 or 2 * unroll > whole:
                break
    return min(written or [microkernel], key=lambda each: each.block.counts().cycles)


def _product(
    spec: LayerSpec,
    filters: Filters,
    packed_in: Filters,
    family: GemmFamily,
    width: int,
    group: PixelGroup,
    variant: GemmVariant,
) -> Gemm:
    """Where `packed_in` is not `filters`, TIR finishes the sums.

    Records with no bias serve every layer with these weights. For nine-bit weights, a last record of ones
    gives the sum of each pixel's inputs.
    """
    im2col, int4 = group.im2col, packed_in.int4
    has_offsets = bool(filters.nine_bit.any())
    shares, sums_size = packed_in is not filters and not has_offsets, 4 * group.pixels * width
    shape = GemmShape(
        spec.target.core,
        group.pixels,
        width,
        im2col.depth,
        filters.channels,
        im2col.form,
        im2col.stride if group.pixels > 1 else 0,
        group.pixel_stride,
        variant.unroll,
        filters.epilogue(group.channel_stride) if family.has_epilogue and packed_in is filters else None,
        small_sums=packed_in.symmetric and packed_in.sums_fit(24),
        int4=int4,
        code_cache=spec.target.code_cache,
        stages=variant.stages,
    )
    microkernel = _fitted(family, shape, variant.most_code)
    adjacent = group.channel_stride == filters.result_size and filters.channels >= width
    lanes, is_short = family.lanes if adjacent else 1, has_short_requantizer(spec.backend, filters)

    def add_records(context: KernelContext) -> Expr:
        packed = microkernel.pack(packed_in.weights, packed_in.folded_bias, filters.scaling)
        if has_offsets:
            ones = microkernel.pack(np.ones_like(packed_in.weights), 0 * filters.bias, filters.scaling)
            packed = np.concatenate([packed, ones[:1]])
        return (context.shared if shares else context.constants).add(packed)

    def emit_staged(context: KernelContext, patches: Expr, to: Expr, scratch: Expr, groups: Expr) -> None:
        end = patches + groups * (group.pixels * im2col.stride)
        context.code.run(microkernel.block, patches, add_records(context), to, scratch, end)

    def emit(context: KernelContext, patches: Expr, to: Expr, scratch: Expr) -> None:
        code, records = context.code, add_records(context)
        if shape.epilogue:
            code.run(microkernel.block, patches, records, to)
            return
        if has_offsets:
            ones = records + len(microkernel.blocks) * microkernel.record_size
            code.run(microkernel.block, patches, ones, scratch + sums_size)
        for block in code.loop(len(microkernel.blocks)):
            code.run(microkernel.block, patches, records + block * microkernel.record_size, scratch)
            start = code.let(minimum(block * width, microkernel.blocks[-1]))
            inputs = code.memory(scratch + sums_size, "int32")
            totals = [
                spread(inputs.load(pixel * width), lanes) for pixel in range(group.pixels * has_offsets)
            ]
            for index in code.loop(min(width, filters.channels) // lanes, unroll=width if is_short else 1):
                channel = index * lanes
                finish, sums = (
                    requantizer(context, filters, start + channel, lanes),
                    code.memory(scratch + 4 * channel, "int32"),
                )
                bias = (
                    context.table(filters.folded_bias.astype(np.int32)).load(start + channel, lanes)
                    if shares
                    else 0
                )
                offset = context.table(filters.offsets).load(start + channel, lanes) if has_offsets else 0
                written = context.output.memory(to + (start + channel) * group.channel_stride)
                for pixel in code.loop(
                    group.pixels,
                    unroll=group.pixels if has_offsets else 1 if spec.backend.few_registers else 2,
                ):
                    position = pixel * (group.pixel_stride // filters.result_size)
                    total = sums.load(pixel * width, lanes) + bias
                    total += offset * totals[pixel] if has_offsets else 0
                    written.store(position, finish(total))

    name, size = (
        f"{family.name} {group.pixels}x{width}" + " int4" * int4 + " nine-bit" * has_offsets,
        microkernel.block.size,
    )
    blocks, call = len(microkernel.blocks) + has_offsets, spec.overheads.gemm_call
    records, tables = (
        blocks * microkernel.record_size,
        0 if shape.epilogue else (5 + 2 * has_offsets) * filters.channels,
    )
    if variant.stages:
        name, scratch = f"{name} staged by block", microkernel.record_size
        return Gemm(
            name, lambda groups: microkernel.block.counts(groups) + call, size, records, emit_staged, scratch
        )
    counts = microkernel.block.counts() + call
    if not shape.epilogue:
        counts += 12 + group.pixels * width / lanes * result_cost(spec, filters)
        counts = counts.repeated(blocks, size + 256 <= spec.target.code_cache)
    return Gemm(
        name,
        in_a_loop(counts, size, spec.target.code_cache),
        size,
        records // (filters.sharers if shares else 1) + tables,
        group_by_group(group, emit),
        scratch=0 if shape.epilogue else sums_size << has_offsets,
        remark="" if not family.has_epilogue or filters.epilogue(1) else filters.epilogue_remark,
        constants=0 if shares else records + (tables and tables + 8 + 4 * has_offsets),
    )
