"""Kernels that write the whole last axis for one index of the others: a pixel's channels, a matrix's row."""

import math
from collections.abc import Callable, Iterator

from tinykiln.cores import Counts
from tinykiln.targets.codegen.context import KernelContext, Tensor
from tinykiln.targets.codegen.tir import Code, Expr, minimum
from tinykiln.targets.kernel import Kernel, LayerSpec
from tinykiln.targets.kernels.generic import Index
from tinykiln.targets.operand import Operand, Rows

Pixel = Callable[[Index], None]


def by_pixel(
    spec: LayerSpec,
    name: str,
    prepare: Callable[[KernelContext], Pixel],
    cost: float | Counts,
    flash: int,
    *,
    same_rows: bool = False,
    in_place: bool = False,
    band: int = 1,
) -> Kernel:
    """`prepare` gives the function that writes a pixel at `cost`. Operands have at least three axes.

    With `same_rows`, a row of the output needs only that row of the first input.
    """
    output = spec.output.with_rank(3)
    batches, height, *columns, _ = output.layout.shape

    def emit(context: KernelContext) -> None:
        write = prepare(context)
        top, rows = context.band(context.output.operand)
        for row, batch, *rest in context.code.nest([rows, batches, *columns]):
            write((batch, top + row, *rest))

    first, *others = (x.with_rank(3) for x in spec.inputs)
    rows, steps = Rows(band, 0, band), -(-height // band)
    inputs = (first.taking(rows) if same_rows else first, *others)
    total = Counts(steps * spec.overheads.step) + math.prod(output.layout.shape[:-1]) * cost
    return Kernel(name, inputs, output.taking(rows), steps, emit, total, flash, in_place=in_place)


def pixel_address(tensor: Tensor, at: Index) -> Expr:
    """Of the first element along the last axis."""
    operand = tensor.operand
    return tensor.row(at[1]) + operand.layout.position([at[0], 0, *at[2:], 0]) * operand.element_size


def lanes_across(spec: LayerSpec, *operands: Operand, most: int = 4) -> int:
    """How many elements along the last axis of these operands one vector can take."""
    layouts = [operand.with_rank(1).layout for operand in operands]
    adjacent = all(layout.strides[-1] == 1 and not layout.block_stride for layout in layouts)
    if not (spec.has_vectors and adjacent) or any(operand.element_size > 4 for operand in operands):
        return 1
    return next(n for n in (16, 8, 4, 1) if n <= min(most, *(layout.shape[-1] for layout in layouts)))


def covering(code: Code, count: int, width: int) -> Iterator[Expr]:
    """The starts of groups of `width` that cover `count`. The last steps back over the one before."""
    for group in code.loop(-(-count // width)):
        yield code.let(minimum(group * width, count - width) if count % width else group * width)


def padded(index: Index) -> list[Expr]:
    """The index of a tensor, for its operand of at least three axes."""
    return [0] * (3 - len(index)) + list(index)


def unpadded(index: Index, rank: int) -> list[Expr]:
    return list(index[len(index) - rank :])
