"""From samples to overlapping frames, and back."""

import math

from tinykiln.cores import Counts
from tinykiln.graph import ElementType
from tinykiln.ops.signal import Frame, OverlapAdd
from tinykiln.targets.codegen.context import KernelContext
from tinykiln.targets.codegen.tir import Expr, clamp
from tinykiln.targets.kernel import Candidates, Kernel, LayerSpec
from tinykiln.targets.kernels.movement import moves
from tinykiln.targets.kernels.signal.vectors import address_of, alignment_of, float_cost, strips, vectorwise
from tinykiln.targets.operand import Rows


def frame(spec: LayerSpec) -> Candidates:
    """Where it can, a step gives one frame, so that the later layers need not hold them all."""
    op, rank = spec.node.op, max(len(spec.output.layout.shape), 3)
    assert isinstance(op, Frame)
    x, output = spec.inputs[0].with_rank(max(rank - 1, 3)), spec.output.with_rank(rank).taking(Rows.band(1))
    (batches, rows, *others, _), size = output.layout.shape, x.element_size
    is_contiguous = not spec.is_blocked and x.layout.strides[-1] == output.layout.strides[-1] == 1
    alignment = math.gcd(
        alignment_of(x, len(x.layout.shape) - 1), alignment_of(output, rank - 1), op.hop * size
    )

    def emit(context: KernelContext) -> None:
        code, source = context.code, context.inputs[0]
        for batch, *rest in code.nest([batches, *others]):
            index = [batch, context.step, *rest]
            vector, start = [0] * (rank == 3) + index[:-1], code.let(index[-1] * op.hop)
            if is_contiguous:
                first = code.let(address_of(source, vector) + start * size)
                moves.copy(code, address_of(context.output, index), first, op.length * size, alignment)
                continue
            for at in code.loop(op.length):
                context.output.store([*index, at], source.load([*vector, start + at]))

    each = moves.copy_cost(spec.backend, op.length * size, alignment) if is_contiguous else 7 * op.length
    counts = Counts(rows * (batches * math.prod(others) * each + spec.overheads.step))
    yield Kernel("frames", (x.taking(Rows.band(1)) if rank > 3 else x,), output, rows, emit, counts, 120)


def overlap_add(spec: LayerSpec) -> Candidates:
    op, type = spec.node.op, spec.output.type.element_type
    assert isinstance(op, OverlapAdd)
    (frames, length), is_float = spec.inputs[0].layout.shape[-2:], type is ElementType.FLOAT32
    shared, lanes = length - op.hop, 4 if spec.has_vectors and (spec.has_fpu or not is_float) else 1

    def body(context: KernelContext, source: Expr, result: Expr) -> None:
        code = context.code
        moves.copy(code, result, source, length * type.size, type.size)
        for index in code.loop(1, frames):
            first, to = (
                code.let(source + index * length * type.size),
                code.let(result + index * op.hop * type.size),
            )
            x, y = code.memory(first, type.value), code.memory(to, type.value)
            for at, width in strips(code, shared, lanes):
                total = y.load(at, width) + x.load(at, width)
                y.store(at, total if is_float else clamp(total, *type.limits))
            moves.copy(
                code, to + shared * type.size, first + shared * type.size, op.hop * type.size, type.size
            )

    cost = frames * (length * 4 + shared * (float_cost(spec) if is_float else 2)) / lanes
    yield vectorwise(spec, spec.named("overlap-add", lanes), body, cost, 300)
