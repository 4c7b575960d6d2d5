"""The loops over a signal operator's leading axes. What they repeat sees only contiguous vectors."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from tinykiln.cores import Counts
from tinykiln.graph import Array, ElementType, FeatureLayout
from tinykiln.ops.signal.base import SignalOp
from tinykiln.targets.codegen.context import KernelContext, Tensor
from tinykiln.targets.codegen.tir import Code, Expr
from tinykiln.targets.kernel import Candidates, Kernel, LayerSpec
from tinykiln.targets.kernels.elementwise.floats import SOFT_FLOAT_COST
from tinykiln.targets.kernels.movement.moves import groups
from tinykiln.targets.operand import Operand, Rows

Body = Callable[..., None]
"""It takes the context, then the address of each input's vector, and that of the result's."""
_COPY_COST = 6


def vectorwise(
    spec: LayerSpec,
    name: str,
    body: Body,
    cost: Counts | float,
    flash: int,
    *,
    scratch: int = 0,
    in_words: bool = False,
    padding: int = 0,
    in_place: bool = False,
) -> Kernel:
    """`cost` is that of one vector. One that lies otherwise than the body needs passes through scratch.

    With `in_words`, vectors start on a word boundary. So many zeros as `padding` follow the first input's.
    """
    op = spec.node.op
    assert isinstance(op, SignalOp)
    given = len(spec.inputs[0].layout.shape) - op.axes
    leading = max(given, 2)
    operands = [
        x.with_rank(len(x.layout.shape) + leading - given).taking(Rows.band(1))
        for x in (*spec.inputs, spec.output)
    ]
    places, end, copied = dict[int, int](), -(-scratch // 4) * 4, 0
    for index, x in enumerate(operands):
        extra, count = padding * (index == 0), math.prod(x.layout.shape[leading:])
        if extra or not _is_vector(x, leading, 4 if in_words else 1):
            places[index], copied = end, copied + count
            end += -(-(count + extra) * x.element_size // 4) * 4
    batches, rows, *others = operands[0].layout.shape[:leading]

    def emit(context: KernelContext) -> None:
        code, tensors = context.code, (*context.inputs, context.output)
        for batch, *rest in code.nest([batches, *others]):
            index = (batch, context.step, *rest)
            addresses = [
                code.let(context.scratch + places[n] if n in places else address_of(x, index))
                for n, x in enumerate(tensors)
            ]
            for n in places.keys() - {len(context.inputs)}:
                memory = tensors[n].memory(addresses[n])
                for place, at in _elements(tensors[n], index):
                    memory.store(place, tensors[n].load(at))
                for zero in code.loop(padding * (n == 0)):
                    memory.store(math.prod(operands[n].layout.shape[leading:]) + zero, 0)
            body(context, *addresses)
            if len(context.inputs) in places:
                memory = context.output.memory(addresses[-1])
                for place, at in _elements(context.output, index):
                    context.output.store(at, memory.load(place))

    each = Counts(_COPY_COST * copied) + cost
    counts = batches * rows * math.prod(others) * each + rows * spec.overheads.step
    flash += 60 + 40 * len(places)
    return Kernel(name, tuple(operands[:-1]), operands[-1], rows, emit, counts, flash, end, in_place=in_place)


def _is_vector(x: Operand, leading: int, alignment: int) -> bool:
    shape, strides = x.layout.shape, x.layout.strides
    own = replace(x.layout, shape=shape[leading:], strides=strides[leading:])
    return own.matches(FeatureLayout.ordered(own.shape)) and alignment_of(x, leading) % alignment == 0


def alignment_of(x: Operand, leading: int) -> int:
    """What divides the address of every vector."""
    axes = zip(x.layout.shape[:leading], x.layout.strides, strict=False)
    return math.gcd(x.alignment, *(stride * x.element_size for size, stride in axes if size > 1))


def address_of(x: Tensor, index: Sequence[Expr]) -> Expr:
    """Of the first element whose index starts so."""
    layout = x.operand.layout
    within = layout.position([index[0], 0, *index[2:], *[0] * (len(layout.shape) - len(index))])
    return x.code.let(x.row(index[1]) + within * x.operand.element_size)


def _elements(x: Tensor, leading: Sequence[Expr]) -> Iterator[tuple[Expr, list[Expr]]]:
    own = FeatureLayout.ordered(x.operand.layout.shape[len(leading) :])
    for index in x.code.nest(own.shape):
        yield own.position(index), [*leading, *index]


def by_microkernel(spec: LayerSpec) -> Candidates:
    op, x = spec.node.op, spec.inputs[0]
    assert isinstance(op, SignalOp)
    if x.type.element_type is ElementType.FLOAT32 and not spec.has_fpu:
        return
    found = spec.backend.signal.microkernel(op, x.type.element_type, math.prod(x.layout.shape[-op.axes :]))
    if not found:
        return

    def body(context: KernelContext, source: Expr, result: Expr) -> None:
        context.code.run(
            found.block, source, result, context.constant(found.table) if found.table.size else 0
        )

    cost, flash = found.block.counts() + 12, found.block.size + found.table.nbytes
    yield vectorwise(
        spec, found.name, body, cost, flash, in_words=True, padding=found.padding, in_place=found.in_place
    )


def strips(code: Code, count: int, lanes: int = 1) -> Iterator[tuple[Expr, int]]:
    """The start and the lanes of accesses that cover so many elements once, a few to a pass of their loop."""
    whole = count - count % lanes
    for starts in groups(code, whole, lanes, 8 if lanes == 1 and not code.backend.few_registers else 4):
        yield from ((start, lanes) for start in starts)
    yield from ((start, 1) for start in code.loop(whole, count))


def reading(*tables: Array) -> Counts:
    """Each entry once, between loads from RAM."""
    return Counts(flash_bytes=sum(x.nbytes for x in tables), flash_turns=sum(x.size for x in tables))


def float_cost(spec: LayerSpec) -> float:
    return 1 if spec.has_fpu else SOFT_FLOAT_COST


def long_cost(spec: LayerSpec) -> float:
    return 1 if spec.backend.long_multiply else 20
