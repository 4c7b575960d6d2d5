"""Bilinear resizing, with each row's and column's neighbours and weights in tables."""

from tinykiln.graph import ElementType
from tinykiln.ops import ResizeBilinear
from tinykiln.ops.resampling import WEIGHT_BITS
from tinykiln.targets.codegen.context import KernelContext
from tinykiln.targets.codegen.tir import Code, Expr, cast, lanes_of, spread
from tinykiln.targets.kernel import Candidates, LayerSpec
from tinykiln.targets.kernels.generic import Index
from tinykiln.targets.kernels.math.fixed_point import rounding_shift
from tinykiln.targets.kernels.math.float_bits import bits, from_bits
from tinykiln.targets.kernels.movement.indexing import narrowed
from tinykiln.targets.kernels.movement.moves import groups
from tinykiln.targets.kernels.pixels import Pixel, by_pixel, covering, lanes_across, pixel_address
from tinykiln.targets.kernels.reduce.folds import float_cost


def _blend(code: Code, type: ElementType, corners: list[Expr], down: Expr, across: Expr) -> Expr:
    """The corners are top left, bottom left, top right and bottom right."""
    if type is ElementType.UINT8:
        # Each product is hidden, so that it is rounded before it is added, as in TFLite.
        weights = [(row, column) for column in (1.0 - across, across) for row in (1.0 - down, down)]
        products = (
            cast(x, "float32") * row * column for x, (row, column) in zip(corners, weights, strict=True)
        )
        first, *others = (from_bits(code.opaque(bits(product))) for product in products)
        return cast(sum(others, first) + 0.5, "int32")

    def between(a: Expr, b: Expr, weight: Expr) -> Expr:
        start = a if type is ElementType.FLOAT32 else a * 2**WEIGHT_BITS
        return code.let(start + (b - a) * spread(weight, lanes_of(a)))

    left, right = between(corners[0], corners[1], down), between(corners[2], corners[3], down)
    if type is not ElementType.FLOAT32:
        left, right, across = (cast(value, "int64") for value in (left, right, across))
    total = between(left, right, across)
    return total if type is ElementType.FLOAT32 else _rounded(total, 63)


def _rounded(total: Expr, sign_bit: int) -> Expr:
    return (total + (total >> sign_bit) + 2 ** (2 * WEIGHT_BITS - 1)) >> 2 * WEIGHT_BITS


def _blend_bytes(
    context: KernelContext, at: Index, corners: list[Index], down: Expr, across: Expr, lanes: int
) -> None:
    """A pixel of int8, whose channels share the corners' four weights."""
    code, (x,), output, one = context.code, context.inputs, context.output, 2**WEIGHT_BITS
    weights = [code.opaque(row * column) for column in (one - across, across) for row in (one - down, down)]
    sources, to = (
        [code.memory(pixel_address(x, each)) for each in corners],
        code.memory(pixel_address(output, at)),
    )
    by_source, by_output = (each.operand.layout.strides[3] for each in (x, output))
    for channels in groups(
        code, output.operand.layout.shape[3], lanes, 1 if code.backend.few_registers else 2
    ):
        for channel in channels:
            first, *others = (
                source.load(channel * by_source, lanes) * spread(weight, lanes)
                for source, weight in zip(sources, weights, strict=True)
            )
            total = code.let(sum(others, first))
            to.store(
                channel * by_output,
                rounding_shift(code, total, 2 * WEIGHT_BITS) if lanes > 1 else _rounded(total, 31),
            )


def bilinear(spec: LayerSpec) -> Candidates:
    op, type, channels = spec.node.op, spec.output.type.element_type, spec.output.layout.shape[3]
    assert isinstance(op, ResizeBilinear)
    is_bytes = type is ElementType.INT8 and not spec.is_blocked
    lanes = lanes_across(
        spec, *spec.inputs, spec.output, most=4 if is_bytes or type is ElementType.FLOAT32 else 1
    )

    def prepare(context: KernelContext) -> Pixel:
        rows, columns = (
            [context.table(table) for table in (narrowed(before), narrowed(after), weights)]
            for before, after, weights in (op.neighbours(spec.node, axis) for axis in (1, 2))
        )

        def pixel(at: Index) -> None:
            (*ys, down), (*xs, across) = (t.load(at[1]) for t in rows), (t.load(at[2]) for t in columns)
            if is_bytes:
                _blend_bytes(context, at, [(at[0], y, x) for x in xs for y in ys], down, across, lanes)
                return
            for channel in covering(context.code, channels, lanes):
                corners = [context.inputs[0].load([at[0], y, x, channel], lanes) for x in xs for y in ys]
                context.output.store([*at, channel], _blend(context.code, type, corners, down, across))

        return pixel

    cost = 25 + channels / lanes * ((16 if is_bytes else 28) + 9 * float_cost(spec))
    yield by_pixel(spec, spec.named("bilinear", lanes), prepare, cost, 300 + 6 * sum(op.size))
