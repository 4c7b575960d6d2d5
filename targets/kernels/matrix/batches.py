"""An operand as a list of matrices, one for each index of a result's leading axes."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from tinykiln.graph import Array, Shape
from tinykiln.targets.codegen.context import KernelContext
from tinykiln.targets.codegen.tir import Expr
from tinykiln.targets.kernel import LayerSpec
from tinykiln.targets.operand import Operand, Rows


def taken_whole(spec: LayerSpec) -> tuple[tuple[Operand, ...], Operand]:
    """The inputs and the output of a kernel that has one step."""
    output = spec.output.with_rank(3)
    return tuple(x.with_rank(3) for x in spec.inputs), output.taking(Rows.band(output.height))


@dataclass(frozen=True, eq=False)
class Matrices:
    """Of bytes. An axis that is broadcast has a stride of 0."""

    position: int
    """Among the kernel's inputs and then its output."""
    offsets: Array
    strides: tuple[int, int]

    @classmethod
    def of(cls, spec: LayerSpec, position: int, batch: Shape) -> Self:
        layout = (*spec.inputs, spec.output)[position].with_rank(len(batch) + 2).layout
        *outer, by_row, by_column = (s * (n > 1) for n, s in zip(layout.shape, layout.strides, strict=True))
        offsets = replace(layout, shape=batch, strides=tuple(outer)).positions().ravel()
        return cls(position, offsets, (by_row, by_column))

    @cached_property
    def _step(self) -> int | None:
        steps = set(np.diff(self.offsets).tolist()) or {0}
        return steps.pop() if len(steps) == 1 else None

    @property
    def constants(self) -> int:
        return 4 * len(self.offsets) * (self._step is None)

    def address(self, context: KernelContext, index: Expr) -> Expr:
        offset = (
            context.table(self.offsets.astype(np.int32)).load(index)
            if self._step is None
            else index * self._step
        )
        return context.code.let((*context.inputs, context.output)[self.position].address + offset)
