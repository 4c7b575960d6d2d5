"""The product of two computed matrices, through panels or as they lie."""

import math

from tinykiln.graph import ElementType
from tinykiln.ops import BatchMatMul
from tinykiln.targets.codegen.context import KernelContext, Tensor
from tinykiln.targets.codegen.tir import Expr, cast, clamp, fused_multiply_add, spread
from tinykiln.targets.kernel import Candidates, Kernel, LayerSpec
from tinykiln.targets.kernels.generic import Index
from tinykiln.targets.kernels.math.fixed_point import requantize, rescale_wide
from tinykiln.targets.kernels.matrix.batches import Matrices, taken_whole
from tinykiln.targets.kernels.matrix.panels import Panels
from tinykiln.targets.kernels.movement.moves import fill_words
from tinykiln.targets.kernels.part import in_a_loop
from tinykiln.targets.kernels.pixels import Pixel, by_pixel, covering, lanes_across
from tinykiln.targets.kernels.reduce.folds import float_cost, summing


def _batch_of(tensor: Tensor, batch: Index) -> list[Expr]:
    sizes = tensor.operand.layout.shape[:-2]
    return [i if size > 1 else 0 for i, size in zip(batch[len(batch) - len(sizes) :], sizes, strict=True)]


def batch_matmul(spec: LayerSpec) -> Candidates:
    yield _as_they_lie(spec)
    if spec.output.type.element_type is ElementType.INT8 and not spec.is_blocked:
        yield _through_panels(spec)


def _through_panels(spec: LayerSpec) -> Kernel:
    panels, (*batch, height, _) = Panels(spec), spec.output.layout.shape
    a, b, out = (Matrices.of(spec, position, tuple(batch)) for position in range(3))
    pack_rows, pack_right = (
        panels.left_packer(None, panels.rows, a.strides),
        panels.right_packer(None, b.strides),
    )
    multiply, scratch = panels.multiplier(out.strides), panels.right_size + panels.rows * panels.stride

    def emit(context: KernelContext) -> None:
        code, right, left = context.code, context.scratch, context.scratch + panels.right_size
        if panels.padded_depth > panels.depth:
            fill_words(code, context.scratch, b"\0", scratch)
        for index in code.loop(math.prod(batch)):
            pack_right.emit(context, b.address(context, index), right)
            for row in covering(code, height, panels.rows):
                pack_rows.emit(context, a.address(context, index) + row * a.strides[0], left)
                multiply.emit(context, left, right, out.address(context, index) + row * out.strides[0])

    each = pack_right.counts + in_a_loop([pack_rows, multiply], -(-height // panels.rows), spec)
    return Kernel(
        f"{panels.name} product of panels",
        *taken_whole(spec),
        1,
        emit,
        counts=math.prod(batch) * each + spec.overheads.step,
        flash=100
        + sum(x.code_size for x in (pack_rows, pack_right, multiply))
        + sum(x.constants for x in (a, b, out)),
        scratch=scratch,
    )


def _as_they_lie(spec: LayerSpec) -> Kernel:
    """A few columns of one row at a time."""
    op, (left, right), type = spec.node.op, spec.inputs, spec.output.type.element_type
    assert isinstance(op, BatchMatMul)
    (depth, columns), wide = right.layout.shape[-2:], type is ElementType.INT16
    to = None if type is ElementType.FLOAT32 else op.requantization(spec.node)
    lanes = lanes_across(spec, right, spec.output, most=1 if wide else 4)
    count = min(columns // lanes, 2 if wide or spec.backend.few_registers else 4)
    fold = summing(ElementType.INT64 if wide else type)

    def add_product(total: Expr, a: Expr, b: Expr) -> Expr:
        if not to and spec.has_fpu:
            return fused_multiply_add(a, b, total)
        return fold.combine(total, cast(a * b, fold.element))

    def prepare(context: KernelContext) -> Pixel:
        code, (a, b) = context.code, context.inputs

        def finish(total: Expr, row_sum: Expr) -> Expr:
            if not to:
                return total
            if wide:
                return clamp(rescale_wide(total, to.multiplier), to.low, to.high)
            return requantize(code, fold.combine(total, spread(row_sum * -right.type.zero_point, lanes)), to)

        def write_row(at: Index) -> None:
            *batch, row = at
            for first in covering(code, columns, count * lanes):
                totals, row_sum = [code.cell(fold.start(lanes)) for _ in range(count)], code.cell(0)
                for k in code.loop(depth):
                    factor = a.load([*_batch_of(a, batch), row, k])
                    if to:
                        factor = code.let(factor - left.type.zero_point)
                        row_sum.set(row_sum.value + factor)
                    for part, total in enumerate(totals):
                        other = b.load([*_batch_of(b, batch), k, first + part * lanes], lanes)
                        total.set(add_product(total.value, spread(factor, lanes), other))
                for part, total in enumerate(totals):
                    context.output.store([*at, first + part * lanes], finish(total.value, row_sum.value))

        return write_row

    results = -(-columns // (count * lanes)) * count
    each = depth * (2.5 + 6 / count + 2 * float_cost(spec)) + (spec.overheads.requantization if to else 3)
    return by_pixel(spec, spec.named("matrix product", lanes), prepare, results * each, 200 + 60 * count)
