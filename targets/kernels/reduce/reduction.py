"""Reductions, the places of extremes, and running sums."""

import math

from tinykiln import ops
from tinykiln.cores import Counts
from tinykiln.graph import ElementType
from tinykiln.ops.reduction import ArgExtreme, Total, is_scaled
from tinykiln.targets.codegen.context import KernelContext
from tinykiln.targets.codegen.tir import Expr, cast, clamp, minimum, quotient_of, select
from tinykiln.targets.kernel import Candidates, Kernel, LayerSpec, bands
from tinykiln.targets.kernels.generic import Element, Index, plain
from tinykiln.targets.kernels.math.fixed_point import requantize, rescale_wide
from tinykiln.targets.kernels.math.float_bits import ordered
from tinykiln.targets.kernels.pixels import Pixel, by_pixel, lanes_across, padded, pixel_address, unpadded
from tinykiln.targets.kernels.reduce.folds import Finisher, Fold, extreme, float_cost, multiplying, summing
from tinykiln.targets.kernels.reduce.rows import sum_cost, sum_of_bytes
from tinykiln.targets.operand import Operand, Rows


def _arithmetic(op: ops.Reduction, spec: LayerSpec) -> tuple[Fold, Finisher]:
    node, x = spec.node, spec.inputs[0].type
    count, type = op.count(node), x.element_type
    if isinstance(op, ops.ReduceProd):
        return multiplying(type), lambda code, product: product
    if not isinstance(op, Total):
        return extreme(type, isinstance(op, ops.ReduceMax | ops.ReduceAny)), lambda code, best: best
    if is_scaled(node):
        to = op.requantization(node)
        return summing(type), lambda code, total: requantize(code, total - count * x.zero_point, to)
    if isinstance(op, ops.Sum):
        return summing(type), lambda code, total: total
    if type is ElementType.FLOAT32:
        return summing(type), lambda code, total: total * (1 / count)
    wide = ElementType.INT64 if type.size >= 4 else type
    return summing(wide), lambda code, total: cast(quotient_of(total, count), summing(type).element)


def reduction(spec: LayerSpec) -> Candidates:
    op, (x,) = spec.node.op, spec.inputs
    assert isinstance(op, ops.Reduction)
    shape, name = x.with_rank(3).layout.shape, op.kind.lower().replace("_", " ")
    axes = [axis + len(shape) - len(x.layout.shape) for axis in op.axes]
    (fold, finish), rescales = _arithmetic(op, spec), op.depends_on_order(spec.node)

    def prepare(context: KernelContext) -> Element:
        code = context.code

        def element(index: Index) -> Expr:
            result = code.cell(fold.start())
            for reduced in code.nest([shape[axis] for axis in axes]):
                along = dict(zip(axes, reduced, strict=True))
                value = context.inputs[0].load([along.get(axis, i) for axis, i in enumerate(index)])
                if rescales:
                    factor = code.let(value - x.type.zero_point)
                    result.set(select(sum(reduced) < 1, factor, rescaled_product(result.value, factor)))
                else:
                    result.set(fold.combine(result.value, value))
            if rescales:
                zero, (low, high) = spec.output.type.zero_point, x.type.element_type.limits
                return clamp(rescaled_product(result.value, 1), low - zero, high - zero) + zero
            return finish(code, fold.result(result.value))

        return element

    def rescaled_product(a: Expr, b: Expr) -> Expr:
        assert isinstance(op, ops.ReduceProd)
        return rescale_wide(cast(a, "int64") * cast(b, "int64"), op.step(spec.node))

    def reads(_: Operand, band: int) -> Rows:
        return Rows() if 1 in axes else Rows.band(band)

    over_pixels = spec.output.layout.shape == (shape[0], *[1] * (len(shape) - 2), shape[-1])
    if over_pixels and len(shape) <= 4 and not rescales and fold.element != "int64":
        lanes = lanes_across(spec, x, spec.output)
        yield from over_all_pixels(spec.as_feature_maps(), f"global {name}", fold, finish, lanes)
    if axes == [len(shape) - 1] and isinstance(op, Total) and x.element_size == 1 and not spec.is_blocked:
        yield from _along_rows(spec, name, finish) if x.layout.strides[-1] == 1 else ()
    cost = (7 + float_cost(spec)) * op.count(spec.node) + spec.overheads.requantization
    yield plain(spec, f"plain {name}", prepare, cost, reads=reads)


def _along_rows(spec: LayerSpec, name: str, finish: Finisher) -> Candidates:
    """Totals of the last axis, as a layer norm takes them."""
    x, length = spec.inputs[0], spec.inputs[0].layout.shape[-1]

    def prepare(context: KernelContext) -> Pixel:
        def write(at: Index) -> None:
            start = pixel_address(context.inputs[0], at)
            total = sum_of_bytes(context.code, start, length, x.type.element_type)
            context.output.store([*at, 0], finish(context.code, total))

        return write

    cost = sum_cost(spec.backend, length) + spec.overheads.requantization
    for band in bands(x.with_rank(3).height, 1, 8):
        yield by_pixel(spec, f"{name} of rows", prepare, cost, 200, same_rows=True, band=band)


def over_all_pixels(spec: LayerSpec, name: str, fold: Fold, finish: Finisher, lanes: int) -> Candidates:
    """Folds each channel over all rows and columns, at once or as the rows arrive."""
    x = spec.inputs[0]
    batches, height, width, channels = x.layout.shape
    for band in bands(height, 1, height):
        steps = -(-height // band)
        partial = steps > 1

        def emit(context: KernelContext, steps: int = steps, partial: bool = partial) -> None:
            code, (top, rows) = context.code, context.band(context.inputs[0].operand)
            kept, groups = code.memory(context.scratch, fold.element), -(-channels // lanes)
            for batch, group in code.nest([batches, groups]):
                channel = code.let(minimum(group * lanes, channels - lanes))
                total, slot = code.cell(fold.start(lanes)), (batch * groups + group) * lanes
                with code.when(partial and context.step > 0):
                    total.set(kept.load(slot, lanes))
                for row in code.loop(rows):
                    for column in code.loop(width, unroll=8):
                        value = context.inputs[0].load([batch, top + row, column, channel], lanes)
                        total.set(fold.combine(total.value, value))
                for more in code.branches(partial and context.step < steps - 1):
                    if more:
                        kept.store(slot, total.value)
                    else:
                        context.output.store([batch, 0, 0, channel], finish(code, fold.result(total.value)))

        each = height * (width * (spec.overheads.reduction + float_cost(spec)) + 4) + 12 * steps + 20
        yield Kernel(
            spec.named(name, lanes),
            (x.taking(Rows.band(band)),),
            spec.output.taking(Rows(1, 1 - steps, 1)),
            steps,
            emit,
            counts=Counts(batches * channels / lanes * each + steps * spec.overheads.step),
            flash=250,
            scratch=4 * batches * (channels + -channels % lanes) * partial,
            keeps_scratch=partial,
            in_order=partial,
        )


def arg_extreme(spec: LayerSpec) -> Candidates:
    op, shape = spec.node.op, spec.inputs[0].layout.shape
    assert isinstance(op, ArgExtreme)
    real = spec.inputs[0].type.element_type is ElementType.FLOAT32

    def prepare(context: KernelContext) -> Element:
        code = context.code

        def element(index: Index) -> Expr:
            others = unpadded(index, len(shape) - 1)

            def key(place: Expr) -> Expr:
                value = context.inputs[0].load(padded([*others[: op.axis], place, *others[op.axis :]]))
                return ordered(code, value) if real else value

            best, found = code.cell(key(0)), code.cell(0)
            for place in code.loop(1, shape[op.axis]):
                value = key(place)
                with code.when(value > best.value if isinstance(op, ops.ArgMax) else value < best.value):
                    best.set(value)
                    found.set(cast(place, "int32"))
            return found.value

        return element

    yield plain(spec, op.kind.lower().replace("_", " "), prepare, 9 * shape[op.axis])


def running_sum(spec: LayerSpec) -> Candidates:
    op, x = spec.node.op, spec.inputs[0].with_rank(3)
    assert isinstance(op, ops.CumSum)
    shape, fold = x.layout.shape, summing(x.type.element_type)
    axis = op.axis + len(shape) - len(spec.output.layout.shape)
    to, zero = (op.requantization(spec.node), x.type.zero_point) if is_scaled(spec.node) else (None, 0)

    def emit(context: KernelContext) -> None:
        code = context.code
        for others in code.nest(shape[:axis] + shape[axis + 1 :]):
            total = code.cell(-zero if to else fold.start())
            for place in code.loop(shape[axis]):
                index = (*others[:axis], shape[axis] - 1 - place if op.reverse else place, *others[axis:])
                value, before = context.inputs[0].load(index), total.value
                total.set(fold.combine(before, value - zero if to else value))
                result = before if op.exclusive else total.value
                context.output.store(
                    index, requantize(code, result << op.fraction_bits, to) if to else result
                )

    each = 8 + float_cost(spec) + (spec.overheads.requantization if to else 0)
    whole = Rows.band(x.height)
    operands = (x.taking(whole),), spec.output.with_rank(3).taking(whole)
    yield Kernel(
        "running sum",
        *operands,
        1,
        emit,
        Counts(math.prod(shape) * each + spec.overheads.step),
        200,
        in_place=True,
    )
