"""Top-k and non-maximum suppression, which both keep a short sorted list while they scan the scores.

Scores are compared as integers. Suppression turns only the listed boxes into floats, and scans again for
the next best when the list runs out, so its memory does not grow with the number of boxes.
"""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

import numpy as np

from tinykiln.cores import Counts
from tinykiln.graph import ElementType
from tinykiln.ops.ranking import INFINITE_KEY, NO_BOX, NonMaxSuppression, TopK
from tinykiln.targets.codegen.context import KernelContext, Tensor
from tinykiln.targets.codegen.tir import Code, Expr, all_of, any_of, cast, is_equal, minimum, select
from tinykiln.targets.kernel import Candidates, Kernel, LayerSpec
from tinykiln.targets.kernels.generic import Index
from tinykiln.targets.kernels.math.float_bits import magnitude, ordered
from tinykiln.targets.kernels.pixels import Pixel, by_pixel

_LISTED = 128
_BOX_WORDS = 5
"""Two corners and the area."""


def _is_float(x: Tensor) -> bool:
    return x.operand.type.element_type is ElementType.FLOAT32


def _float_key(code: Code, value: Expr) -> Expr:
    is_nan = magnitude(value) > INFINITE_KEY
    return code.let(select(is_nan, cast(INFINITE_KEY + 1, "int32"), ordered(code, value)))


def _key(x: Tensor, index: Index) -> Expr:
    return _float_key(x.code, x.load(index)) if _is_float(x) else x.load(index)


def _real(x: Tensor, index: Index) -> Expr:
    type, value = x.operand.type, x.load(index)
    if _is_float(x):
        return value
    steps = cast(value - type.zero, "float32")
    return x.code.let(steps * cast(type.scale, "float32") if type.quantization else steps)


class _Shortlist:
    """The items with the greatest keys, in order. Each takes 4 bytes, and its key."""

    def __init__(self, code: Code, address: Expr, size: int, key: str = "int32") -> None:
        self._code, self._size, self.filled = code, size, code.cell(0)
        self.keys, self.items = (
            code.memory(address, key),
            code.memory(address + np.dtype(key).itemsize * size, "int32"),
        )

    def offer(self, key: Expr, item: Expr) -> None:
        code, filled = self._code, self.filled.value
        place = code.cell(minimum(filled, self._size - 1))
        is_taken = code.cell(1)
        with code.when(filled >= self._size):
            is_taken.set(cast(key > self.keys.load(self._size - 1), "int32"))
        with code.when(is_taken.value > 0):
            with code.while_below(settled := code.cell(0), place):
                at = place.value
                for is_better in code.branches(key > (above := self.keys.load(at - 1))):
                    if is_better:
                        self.keys.store(at, above)
                        self.items.store(at, self.items.load(at - 1))
                        place.set(at - 1)
                    else:
                        settled.set(at)
            self.keys.store(place.value, key)
            self.items.store(place.value, item)
            self.filled.set(minimum(filled + 1, self._size))


def top_k(spec: LayerSpec) -> Candidates:
    op, length = spec.node.op, spec.inputs[0].layout.shape[-1]
    assert isinstance(op, TopK)
    keys = np.dtype("int64" if spec.inputs[0].element_size == 8 else "int32")

    def prepare(context: KernelContext) -> Pixel:
        def write_row(at: Index) -> None:
            best = _Shortlist(context.code, context.scratch, op.count, keys.name)
            for place in context.code.loop(length):
                key = _key(context.inputs[0], [*at, place])
                best.offer(key if op.largest else context.code.let(key ^ -1), place)
            for place in context.code.loop(op.count):
                context.output.store([*at, place], best.items.load(place))

        return write_row

    moves = op.count**2 / 2 * (0.5 + math.log(length / op.count))
    yield replace(
        by_pixel(spec, "top k", prepare, 12 * length + 9 * moves, 250), scratch=(4 + keys.itemsize) * op.count
    )


def suppression(spec: LayerSpec) -> Candidates:
    op = spec.node.op
    assert isinstance(op, NonMaxSuppression)
    rows, classes = spec.inputs[1].layout.shape
    most = min(rows * (1 if op.one_class else classes), op.candidates or rows * classes)
    listed = min(most, _LISTED)
    # The time depends on the picture. This is for one scan that fills half of the list.
    scanned = rows * (8 + 7 * classes * (len(spec.inputs) < 3))
    yield Kernel(
        "non-max suppression",
        tuple(x.with_rank(3) for x in spec.inputs),
        spec.output.with_rank(3),
        1,
        lambda context: _Suppression(context, spec, op, listed, most).emit(),
        Counts(scanned + listed / 2 * (300 if spec.has_fpu else 1500) + 4 * op.count),
        1000 + 4 * classes,
        scratch=8 * listed + 4 * _BOX_WORDS * op.count,
    )


@dataclass(frozen=True)
class _Suppression:
    context: KernelContext
    spec: LayerSpec
    op: NonMaxSuppression
    listed: int
    most: int
    """Of the candidates."""

    @property
    def _bits(self) -> int:
        """An item of the list has a box's number and a class's. The one that decides ties lies higher."""
        return (self.spec.inputs[1].layout.shape[self.op.one_class] - 1).bit_length()

    def emit(self) -> None:
        context, code = self.context, self.context.code
        for place, column in code.nest([self.op.count, 2]):
            context.output.store([0, place, column], NO_BOX)
        kept, wanted, left = code.cell(0), code.cell(self.op.count), code.cell(self.most)
        last_key, last_item = code.cell(INFINITE_KEY), code.cell(-1)
        with code.while_below(kept, wanted):
            best = _Shortlist(code, context.scratch, self.listed)
            for key, item in self._candidates():
                is_later = all_of(is_equal(key, last_key.value), item > last_item.value)
                with code.when(any_of(key < last_key.value, is_later)):
                    best.offer(key, item)
            for at in code.loop(code.let(minimum(best.filled.value, left.value))):
                with code.when(kept.value < self.op.count):
                    last_key.set(best.keys.load(at))
                    last_item.set(best.items.load(at))
                    kept.set(kept.value + self._keep(last_item.value, kept.value))
            left.set(left.value - self.listed)
            with code.when(any_of(best.filled.value < self.listed, left.value <= 0)):
                wanted.set(cast(0, "int32"))

    def _candidates(self) -> Iterator[tuple[Expr, Expr]]:
        """The caller's code is written once, where a key and its item have passed their threshold."""
        code, (_, scores, *objectness) = self.context.code, self.context.inputs
        rows, classes = self.spec.inputs[1].layout.shape
        if not self.op.one_class:
            for kind, row in code.nest([classes, rows]):
                with self._passing(key := _key(scores, [0, row, kind]), kind):
                    yield key, code.let(kind * (1 << self._bits) + row)
            return
        for row in code.loop(rows):
            limit = self.op.objectness_limit(self.spec.node) if objectness else 0
            with code.when(_key(objectness[0], [0, row, 0]) > limit if objectness else True):
                best, found = code.cell(-(2**31)), code.cell(-1)
                factor = [_real(x, [0, row, 0]) for x in objectness]
                for kind in code.loop(classes):
                    at = [0, row, kind]
                    key = (
                        _float_key(code, code.let(_real(scores, at) * factor[0]))
                        if factor
                        else _key(scores, at)
                    )
                    with self._passing(key, kind), code.when(key > best.value):
                        best.set(key)
                        found.set(cast(kind, "int32"))
                with code.when(found.value >= 0):
                    yield best.value, code.let(row * (1 << self._bits) + found.value)

    def _passing(self, key: Expr, kind: Expr) -> AbstractContextManager[None]:
        limits, inputs = self.op.limits(self.spec.node).astype(np.int32), self.context.inputs
        limit = self.context.table(limits).load(kind) if len(set(limits)) > 1 else int(limits[0])
        is_number = key <= INFINITE_KEY if len(inputs) > 2 or _is_float(inputs[1]) else True
        return self.context.code.when(all_of(key > limit, is_number))

    def _keep(self, item: Expr, kept: Expr) -> Expr:
        """Writes the box after those that are kept, unless one of them rules it out. Gives 1 or 0."""
        code, output, op = self.context.code, self.context.output, self.op
        high, low = code.let(item >> self._bits), code.let(item & ((1 << self._bits) - 1))
        row, kind = (high, low) if op.one_class else (low, high)
        boxes, box = code.memory(self.context.scratch + 8 * self.listed, "float32"), self._box(row)
        is_kept, other, end, alike = code.cell(1), code.cell(0), code.cell(kept), code.cell(0)
        with code.while_below(other, end):
            with code.when(is_equal(output.load([0, at := other.value, 1]), kind)):
                alike.set(alike.value + 1)
                overlap = _overlap(code, box, [boxes.load(_BOX_WORDS * at + i) for i in range(_BOX_WORDS)])
                is_over = overlap > cast(op.overlap, "float32")
                with code.when(any_of(is_over, alike.value >= op.per_class) if op.per_class else is_over):
                    is_kept.set(cast(0, "int32"))
                    end.set(cast(0, "int32"))
            other.set(at + 1)
        with code.when(is_kept.value > 0):
            for word, value in enumerate(box):
                boxes.store(_BOX_WORDS * kept + word, value)
            output.store([0, kept, 0], row)
            output.store([0, kept, 1], kind)
        return is_kept.value

    def _box(self, row: Expr) -> list[Expr]:
        code, lows, highs = self.context.code, [], []
        for axis in range(2):
            first, second = (_real(self.context.inputs[0], [0, row, axis + at]) for at in (0, 2))
            if self.op.centred:
                half = code.let(second * cast(0.5, "float32"))
                first, second = code.let(first - half), code.let(first + half)
            else:
                is_turned = code.let(cast(second < first, "int32")) > 0
                first, second = (code.let(select(is_turned, *x)) for x in ((second, first), (first, second)))
            lows.append(first)
            highs.append(second)
        return [*lows, *highs, code.let((highs[0] - lows[0]) * (highs[1] - lows[1]))]


def _overlap(code: Code, a: list[Expr], b: list[Expr]) -> Expr:
    """Intersection over union. Most pairs lie apart, and cost only comparisons."""
    overlap, zero = code.cell(cast(0.0, "float32")), cast(0.0, "float32")
    ends = [
        (select(a[at] > b[at], a[at], b[at]), select(a[at + 2] < b[at + 2], a[at + 2], b[at + 2]))
        for at in range(2)
    ]
    width, height = (high - low for low, high in ends)
    with code.when((width := code.let(width)) > zero), code.when((height := code.let(height)) > zero):
        shared = code.let(width * height)
        overlap.set(shared / (a[4] + b[4] - shared))
    return overlap.value
