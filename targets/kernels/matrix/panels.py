"""The product of two int8 matrices through panels, as `targets/matrices.py` describes them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tinykiln.cores import Counts
from tinykiln.graph import Array, ElementType, TensorType
from tinykiln.ops import BatchMatMul
from tinykiln.ops.elementwise import every_value
from tinykiln.ops.fixed_point import Requantization
from tinykiln.targets.codegen.context import KernelContext
from tinykiln.targets.codegen.tir import Expr, cast
from tinykiln.targets.kernel import LayerSpec
from tinykiln.targets.kernels.elementwise.lookup import lookup
from tinykiln.targets.kernels.elementwise.loops import ElementFunction
from tinykiln.targets.kernels.math.fixed_point import requantize
from tinykiln.targets.kernels.part import Part, single_row
from tinykiln.targets.kernels.pixels import covering
from tinykiln.targets.kernels.reduce.rows import sum_of_bytes
from tinykiln.targets.matrices import MOST_DEPTH, PRODUCT_SHIFTS, PRODUCT_WIDTH, MatrixFamily, ProductShape

_BYTES = every_value(ElementType.INT8)


@dataclass(frozen=True)
class Panels:
    """`spec` has the product's node. Its operands are ignored, since each use gives its own strides."""

    spec: LayerSpec

    @cached_property
    def to(self) -> Requantization:
        assert isinstance(self.spec.node.op, BatchMatMul)
        return self.spec.node.op.requantization(self.spec.node)

    @cached_property
    def family(self) -> MatrixFamily | None:
        fits = -int(self.to.multiplier.exponent) in PRODUCT_SHIFTS and self.depth <= MOST_DEPTH
        return self.spec.backend.matrices if fits else None

    @property
    def name(self) -> str:
        return self.family.name if self.family else "plain"

    @property
    def widens(self) -> bool:
        return not self.family or self.family.widens

    @property
    def depth(self) -> int:
        return self.spec.node.inputs[0].shape[-1]

    @property
    def columns(self) -> int:
        return self.spec.node.output.shape[-1]

    @property
    def rows(self) -> int:
        """That one multiplication takes."""
        return min(self.spec.node.output.shape[-2], 2)

    @property
    def padded_depth(self) -> int:
        return self.depth + -self.depth % (self.family.chunk if self.family else 2)

    @property
    def stride(self) -> int:
        """The bytes of a row of the left panel, or a column of the right."""
        return self.padded_depth << self.widens

    @property
    def right_size(self) -> int:
        """With the columns' terms, which follow the panel."""
        terms = 0 if self.widens else 4 * (self.columns + -self.columns % PRODUCT_WIDTH)
        return self.columns * self.stride + terms

    def _packer(self, side: int, table: Array | None, count: int, strides: tuple[int, int]) -> Part:
        values, type = _BYTES if table is None else table, self.spec.node.inputs[side].type
        gain = side if self.family and self.widens else 0
        stored = (values.astype(np.int16) - type.zero_point) << gain if self.widens else values
        shape, panel = (count, self.depth), TensorType(ElementType(stored.dtype.name), ())
        spec = replace(
            self.spec,
            inputs=(single_row(type, shape, strides),),
            output=single_row(panel, shape, (self.padded_depth, 1)),
        )
        offset = int(stored[128])
        if np.array_equal(stored, (_BYTES.astype(np.int16) << gain) + offset):
            lanes = 4 if self.widens else 16
            function = ElementFunction(
                "copy", lambda context: lambda x: (x << gain) + offset, self.widens, True, lanes=lanes
            )
        else:
            function = lookup(spec, 0, stored)
        return Part.of_kernel(function.kernel(spec, 1), spec, function.flash)

    def left_packer(self, table: Array | None, rows: int, strides: tuple[int, int]) -> Part:
        """From so many rows to a panel. `table` is a function to apply on the way."""
        return self._packer(0, table, rows, strides)

    def right_packer(self, table: Array | None, strides: tuple[int, int]) -> Part:
        packer = self._packer(1, table, self.columns, strides[::-1])
        if self.widens:
            return packer
        left_zero, right_zero = (x.type.zero_point for x in self.spec.node.inputs)

        def emit(context: KernelContext, source: Expr, panel: Expr) -> None:
            packer.emit(context, source, panel)
            code, terms = context.code, context.code.memory(panel + self.columns * self.stride, "int32")
            for column in code.loop(self.columns):
                total = sum_of_bytes(code, panel + column * self.stride, self.padded_depth, ElementType.INT8)
                terms.store(column, (total - self.depth * right_zero) * -left_zero)

        counts = packer.counts + self.columns * (6 + self.padded_depth / 8)
        return Part(emit, counts, packer.code_size + 80, packer.constants)

    def multiplier(self, output_strides: tuple[int, int]) -> Part:
        """It takes the two panels and the output."""
        spec, to = self.spec, self.to
        if not self.family:
            return self._plain_multiplier(output_strides)
        shape = ProductShape(
            spec.target.core,
            self.rows,
            self.columns,
            self.padded_depth,
            output_strides,
            0 if self.widens else spec.node.inputs[1].type.zero_point,
            int(to.multiplier.mantissa),
            -int(to.multiplier.exponent),
            to.zero_point,
            spec.target.code_cache,
        )
        part, terms = Part.of_block(self.family.product(shape), spec), self.columns * self.stride

        def with_terms(context: KernelContext, left: Expr, right: Expr, out: Expr) -> None:
            part.emit(context, left, right, out, right + terms)

        return part if self.widens else replace(part, emit=with_terms)

    def _plain_multiplier(self, output_strides: tuple[int, int]) -> Part:
        width = min(self.columns, 1 if self.spec.backend.few_registers else 2)
        tile = [(row, column) for row in range(self.rows) for column in range(width)]

        def emit(context: KernelContext, left: Expr, right: Expr, out: Expr) -> None:
            code, xs = context.code, context.code.memory(left, "int16")
            for first in covering(code, self.columns, width):
                ws = code.memory(right + first * self.stride, "int16")
                totals = [code.cell(cast(0, "uint32")) for _ in tile]
                for pair in code.loop(self.padded_depth // 2):
                    for k in (2 * pair, 2 * pair + 1):
                        x = [xs.load(row * self.padded_depth + k) for row in range(self.rows)]
                        w = [ws.load(column * self.padded_depth + k) for column in range(width)]
                        for (row, column), total in zip(tile, totals, strict=True):
                            total.set(total.value + cast(x[row] * w[column], "uint32"))
                for (row, column), total in zip(tile, totals, strict=True):
                    place = row * output_strides[0] + (first + column) * output_strides[1]
                    code.memory(out).store(place, requantize(code, cast(total.value, "int32"), self.to))

        costs = self.spec.overheads
        each = len(tile) * costs.product + (self.rows + width) * costs.integer_load + costs.product_loop / 2
        counts = -(-self.columns // width) * (self.padded_depth * each + len(tile) * costs.requantization)
        return Part(emit, Counts(counts), 120 + 70 * len(tile))
