"""The loops of every operator whose output element needs only the same element of each input."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from tvm import tirx

from tinykiln.cores import Counts
from tinykiln.targets.codegen.context import KernelContext, Tensor
from tinykiln.targets.codegen.tir import Expr, spread
from tinykiln.targets.kernel import Candidates, Kernel, LayerSpec, bands
from tinykiln.targets.kernels.generic import Element, plain
from tinykiln.targets.kernels.movement import moves
from tinykiln.targets.operand import Operand, Rows

Function = Callable[..., Expr]
_LANES = 4
_LONG_RUN = 32


class _Stream:
    """A tensor's elements along a run. One that is broadcast is loaded once, ahead of the loop."""

    def __init__(self, tensor: Tensor, address: Expr, stride: int) -> None:
        self._tensor, self._address, self._stride = tensor, address, stride
        self._memory = tensor.memory(address)
        self._value = None if stride else self._memory.load(0)

    def load(self, index: Expr, lanes: int) -> Expr:
        if not self._stride:
            return spread(self._value, lanes)
        if lanes == 1 or self._stride == 1:
            return self._memory.load(index * self._stride, lanes)
        first = self._address + index * self._stride * self._tensor.operand.element_size
        return self._tensor.memory(first).gather(tirx.Ramp(0, self._stride, lanes))

    def store(self, index: Expr, value: Expr) -> None:
        self._memory.store(index * self._stride, value)


@dataclass(frozen=True)
class ElementFunction:
    name: str
    prepare: Callable[[KernelContext], Function]
    """Gives the function from the inputs' values to the output's."""
    cost: float
    """Of one call of that function."""
    vectors: bool = False
    """The function takes vectors too."""
    flash: int = 0
    lanes: int = _LANES
    """The most in a vector. A function from bytes to bytes may take 16.

    Those count twice in the cost, since a gather of so many takes longer.
    """

    def candidates(self, spec: LayerSpec) -> Candidates:
        spec = _aligned(spec)
        if spec.is_blocked:
            yield self._by_index(spec)
        else:
            for band in bands(spec.output.height, 1, 4, spec.output.height):
                yield self.kernel(spec, band)

    def kernel(self, spec: LayerSpec, band: int) -> Kernel:
        spec = _banded(_aligned(spec), band)
        *_, (count, strides) = _axes([*spec.inputs, spec.output], band)
        lanes, streams = self._widths(spec, count, strides)[0], sum(map(bool, strides))
        group = 1 if self.cost > 12 or spec.backend.few_registers else 4 if lanes == 1 else 2
        # A batch is loaded before any of it is stored. It must leave registers for the function's constants.
        batch = min(group, 2 if streams > 2 else 4)
        group *= 2 if group > 1 and streams == 2 and count >= _LONG_RUN * lanes else 1

        def emit(context: KernelContext) -> None:
            code, function, tensors = context.code, self.prepare(context), (*context.inputs, context.output)
            for run in runs(context, tensors):
                *sources, to = (
                    _Stream(tensor, at, stride)
                    for tensor, at, stride in zip(tensors, run.addresses, run.strides, strict=True)
                )
                start = 0
                for width in self._widths(spec, run.count, run.strides):
                    length = (run.count - start) // width * width
                    for indices in moves.groups(code, length, width, group if start == 0 else 1):
                        for some in (indices[at : at + batch] for at in range(0, len(indices), batch)):
                            values = [[x.load(start + index, width) for x in sources] for index in some]
                            results = [code.let(function(*operands)) for operands in values]
                            for index, result in zip(some, results, strict=True):
                                to.store(start + index, result)
                    start += length

        elements, steps = math.prod(spec.output.layout.shape), -(-spec.output.height // band)
        gathered = _LANES * sum(stride > 1 for stride in strides) * (lanes > 1)
        each = self.cost + 1.3 * streams + gathered + spec.overheads.elementwise_loop / group
        calls = count // lanes + sum(divmod(count % lanes, _LANES))
        cost = (
            elements / count * (calls * each * (2 if lanes > _LANES else 1) + 8) + steps * spec.overheads.step
        )
        flash = self.flash + 80 + int(4 * group * (self.cost + len(strides)))
        name = spec.named(self.name, lanes)
        return Kernel(name, spec.inputs, spec.output, steps, emit, Counts(cost), flash, in_place=True)

    def _widths(self, spec: LayerSpec, count: int, strides: Sequence[int]) -> list[int]:
        """The lanes that take a run, and then those that take what each leaves over."""
        apart = [x for x, stride in zip(spec.inputs, strides, strict=False) if stride > 1]
        if not (self.vectors and spec.has_vectors and strides[-1] == 1) or any(
            x.element_size > 2 for x in apart
        ):
            return [1]
        return [each for each in (16, _LANES, 1) if each <= min(count, _LANES if apart else self.lanes)]

    def _by_index(self, spec: LayerSpec) -> Kernel:
        def prepare(context: KernelContext) -> Element:
            function = self.prepare(context)
            return lambda index: function(*(_broadcast_load(x, index) for x in context.inputs))

        name = f"plain {self.name}"
        return plain(spec, name, prepare, self.cost + 10, self.flash, lambda x, band: _rows(x, spec, band))


def copy(spec: LayerSpec) -> Candidates:
    """Between any two layouts."""
    yield from ElementFunction("copy", lambda context: lambda x: x, 0, vectors=True).candidates(spec)
    spec = _aligned(spec)
    for band in [] if spec.is_blocked else bands(spec.output.height, 1, 4, spec.output.height):
        banded = _banded(spec, band)
        *outer, (count, strides) = _axes([*banded.inputs, banded.output], band)
        if strides == (1, 1):
            steps, size = -(-spec.output.height // band), count * spec.output.element_size
            alignment = run_alignment([*spec.inputs, spec.output])
            each = moves.copy_cost(spec.backend, size, alignment) + 4
            cost = steps * (math.prod(extent for extent, _ in outer) * each + spec.overheads.step)
            yield Kernel("copy", banded.inputs, banded.output, steps, _copy_runs, Counts(cost), 100)


def _copy_runs(context: KernelContext) -> None:
    tensors = (*context.inputs, context.output)
    alignment = run_alignment([tensor.operand for tensor in tensors])
    size = context.output.operand.element_size
    for run in runs(context, tensors):
        source, to = run.addresses
        if run.strides == (1, 1):
            moves.copy(context.code, to, source, run.count * size, alignment)
            continue
        for index in context.code.loop(run.count):
            value = context.inputs[0].memory(source).load(index * run.strides[0])
            context.output.memory(to).store(index * run.strides[1], value)


def run_alignment(operands: Sequence[Operand]) -> int:
    """What divides the address of every contiguous run."""
    alignment = math.gcd(*(operand.alignment for operand in operands))
    for operand in operands:
        for axis, (size, stride) in enumerate(zip(operand.layout.shape, operand.layout.strides, strict=True)):
            if size > 1 and (stride > 1 or axis == 1):
                alignment = math.gcd(alignment, stride * operand.element_size)
    return alignment


@dataclass(frozen=True)
class InnerLoop:
    """The innermost loop, with an address and a stride in elements for each tensor.

    In a band of one row it can be along another axis than in the other bands.
    """

    addresses: Sequence[Expr]
    count: int
    strides: tuple[int, ...]


def runs(context: KernelContext, tensors: Sequence[Tensor]) -> Iterator[InnerLoop]:
    """Loop over this step's band in the last tensor's order, merging the axes that all tensors allow."""
    operands = [tensor.operand for tensor in tensors]
    for top, rows in _unbroken_rows(context, tensors):
        starts = [tensor.row(top if tensor.operand.height > 1 else 0) for tensor in tensors]
        *outer, (count, strides) = _axes(operands, rows)
        for index in context.code.nest([extent for extent, _ in outer]):
            offsets = [
                sum(i * axis[1][n] for i, axis in zip(index, outer, strict=True)) for n in range(len(tensors))
            ]
            placed = zip(starts, offsets, operands, strict=True)
            yield InnerLoop(
                [start + offset * operand.element_size for start, offset, operand in placed], count, strides
            )


def _unbroken_rows(context: KernelContext, tensors: Sequence[Tensor]) -> Iterator[tuple[Expr, int]]:
    """The step's band, or its rows one by one if a ring can wrap inside it."""
    band = tensors[-1].operand.rows.advance
    wraps = any(x.ring and (x.turn is not None or x.ring % band or x.first_row % band) for x in tensors)
    for top, rows in context.fixed_bands(tensors[-1].operand):
        yield from ((top + row, 1) for row in context.code.loop(rows)) if wraps else [(top, rows)]


def _axes(operands: Sequence[Operand], rows: int) -> list[tuple[int, tuple[int, ...]]]:
    """Each loop's extent and strides, outermost first."""
    extents = [rows if axis == 1 else size for axis, size in enumerate(operands[-1].layout.shape)]
    axes = [
        (extent, tuple(o.layout.strides[axis] if o.layout.shape[axis] > 1 else 0 for o in operands))
        for axis, extent in enumerate(extents)
        if extent > 1
    ]
    merged: list[tuple[int, tuple[int, ...]]] = []
    for extent, strides in sorted(axes, key=lambda axis: -axis[1][-1]):
        if merged and merged[-1][1] == tuple(extent * stride for stride in strides):
            extent *= merged.pop()[0]
        merged.append((extent, strides))
    return merged or [(1, (1,) * len(operands))]


def _aligned(spec: LayerSpec) -> LayerSpec:
    rank = max(3, len(spec.output.layout.shape))
    return replace(
        spec, inputs=tuple(x.with_rank(rank) for x in spec.inputs), output=spec.output.with_rank(rank)
    )


def _rows(x: Operand, spec: LayerSpec, band: int) -> Rows:
    return Rows(band, 0, band) if x.height == spec.output.height else Rows()


def _banded(spec: LayerSpec, band: int) -> LayerSpec:
    inputs = tuple(x.taking(_rows(x, spec, band)) for x in spec.inputs)
    return replace(spec, inputs=inputs, output=spec.output.taking(_rows(spec.output, spec, band)))


def _broadcast_load(x: Tensor, index: Sequence[Expr]) -> Expr:
    return x.load([i if size > 1 else 0 for i, size in zip(index, x.operand.layout.shape, strict=True)])
