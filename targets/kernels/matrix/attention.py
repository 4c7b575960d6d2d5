"""Attention, one head and a few queries at a time, so that only those queries' scores exist."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from tinykiln import ops
from tinykiln.graph import Array, Node, Output
from tinykiln.ops.attention import Attention
from tinykiln.ops.elementwise import every_value
from tinykiln.targets.codegen.context import KernelContext
from tinykiln.targets.codegen.tir import Expr, minimum
from tinykiln.targets.kernel import Candidates, Kernel, LayerSpec
from tinykiln.targets.kernels.elementwise.dispatch import pointwise
from tinykiln.targets.kernels.matrix.batches import Matrices, taken_whole
from tinykiln.targets.kernels.matrix.panels import Panels
from tinykiln.targets.kernels.movement.moves import fill_words
from tinykiln.targets.kernels.part import Part, in_a_loop, single_row
from tinykiln.targets.kernels.reduce.softmax import row_softmax, tuned_softmax

_QUERIES_BEHIND_A_CACHE = 8
"""Each phase takes so many in turn, since no small cache holds the code of them all."""


def _behind_table(x: Output) -> tuple[Array | None, Output]:
    return (x.node.op.table, x.node.inputs[0]) if isinstance(x.node.op, ops.Lookup) else (None, x)


@dataclass(frozen=True)
class _RowLayer:
    part: Part
    operands: tuple[Matrices | None, ...]
    """None stands for the row of scores."""
    is_last: bool = False
    """It writes the row of the second product's panel. The others work in place."""


class _Phases:
    def __init__(self, op: Attention, spec: LayerSpec) -> None:
        self.spec, self._inputs, (first, second) = spec, op.body.inputs, op.products
        self.scoring, self.mixing = (Panels(replace(spec, node=node)) for node in (first, second))
        *self.batch, self.queries, self.length = first.output.shape
        self.score_stride = self.length + -self.length % 4
        (q_table, q), (k_table, k), (v_table, v) = map(_behind_table, (*first.inputs, second.inputs[1]))
        self.q, self.k, self.v = self._matrices(q, first), self._matrices(k, first), self._matrices(v, second)
        self.out = Matrices.of(spec, len(spec.inputs), second.output.shape[:-2])
        self.pack_queries = self.scoring.left_packer(q_table, self.scoring.rows, self.q.strides)
        self.pack_keys = self.scoring.right_packer(k_table, self.k.strides)
        self.pack_values = self.mixing.right_packer(v_table, self.v.strides)
        self.score = self.scoring.multiplier((self.score_stride, 1))
        self.mix = self.mixing.multiplier(self.out.strides)
        self.row_layers = list(self._row_layers(first.output, second))

    def _matrices(self, x: Output, user: Node) -> Matrices:
        return Matrices.of(self.spec, self._inputs.index(x), user.output.shape[:-2])

    def _on_a_row(self, node: Node, operands: tuple[Matrices | None, ...]) -> LayerSpec:
        *inputs, output = (
            single_row(x.type, [self.length], [each.strides[1] if each else 1])
            for x, each in zip((*node.inputs, node.output), (*operands, None), strict=True)
        )
        return LayerSpec(node, tuple(inputs), output, self.spec.target)

    def _row_layers(self, scores: Output, second: Node) -> Iterator[_RowLayer]:
        while (node := scores.sole_user) and not isinstance(node.op, ops.Softmax):
            is_idle = isinstance(node.op, ops.Reshape) or (
                isinstance(node.op, ops.Lookup)
                and np.array_equal(node.op.table, every_value(scores.element_type))
            )
            if not is_idle:
                operands = tuple(None if x == scores else self._matrices(x, node) for x in node.inputs)
                function = pointwise(spec := self._on_a_row(node, operands))
                yield _RowLayer(Part.of_kernel(function.kernel(spec, 1), spec, function.flash), operands)
            scores = node.output
        assert node
        spec, (table, _) = self._on_a_row(node, (None,)), _behind_table(second.inputs[0])
        if table is None and (direct := tuned_softmax(spec, self.mixing.widens)):
            yield _RowLayer(direct, (None,), is_last=True)
        else:
            yield _RowLayer(row_softmax(spec), (None,))
            yield _RowLayer(self.mixing.left_packer(table, 1, (0, 1)), (None,), is_last=True)


def attention(spec: LayerSpec) -> Candidates:
    assert isinstance(spec.node.op, Attention)
    phases = _Phases(spec.node.op, spec)
    rows = phases.scoring.rows
    wanted = (rows, _QUERIES_BEHIND_A_CACHE) if spec.target.flash.wait_states else (rows,)
    for group in sorted({min(each, phases.queries // rows * rows) for each in wanted}):
        yield _kernel(phases, group)


def _kernel(phases: _Phases, group: int) -> Kernel:
    """With an odd number of queries, the last group steps back by one."""
    spec, scoring, mixing, queries = phases.spec, phases.scoring, phases.mixing, phases.queries
    rows, heads = scoring.rows, math.prod(phases.batch)
    covered, groups = queries + -queries % rows, -(-queries // group)
    sizes = [scoring.right_size, mixing.right_size, rows * scoring.stride, group * mixing.stride]
    *starts, scratch = accumulate([*sizes, group * phases.score_stride], initial=0)

    def emit(context: KernelContext) -> None:
        code = context.code
        keys, values, asked, weights, scores = (context.scratch + start for start in starts)
        if any(each.padded_depth > each.depth for each in (scoring, mixing)):
            fill_words(code, context.scratch, b"\0", starts[-1])

        def row_of(matrices: Matrices, head: Expr, query: Expr) -> Expr:
            return matrices.address(context, head) + query * matrices.strides[0]

        for head in code.loop(heads):
            phases.pack_keys.emit(context, phases.k.address(context, head), keys)
            phases.pack_values.emit(context, phases.v.address(context, head), values)
            for turn in code.loop(groups):
                count = code.let(minimum(group, covered - turn * group)) if covered % group else group
                first, pairs = code.let(minimum(turn * group, queries - count)), count >> rows - 1
                for pair in code.loop(pairs):
                    phases.pack_queries.emit(context, row_of(phases.q, head, first + pair * rows), asked)
                    phases.score.emit(context, asked, keys, scores + pair * rows * phases.score_stride)
                for row in code.loop(count):
                    own = code.let(scores + row * phases.score_stride)
                    for layer in phases.row_layers:
                        sources = (row_of(x, head, first + row) if x else own for x in layer.operands)
                        layer.part.emit(
                            context, *sources, weights + row * mixing.stride if layer.is_last else own
                        )
                for pair in code.loop(pairs):
                    out = row_of(phases.out, head, first + pair * rows)
                    phases.mix.emit(context, weights + pair * rows * mixing.stride, values, out)

    by_row = [layer.part for layer in phases.row_layers]
    loops = (
        ([phases.pack_queries, phases.score], group // rows),
        (by_row, group),
        ([phases.mix], group // rows),
    )
    inner = [part for parts, _ in loops for part in parts]
    each_group = sum((in_a_loop(*loop, spec) for loop in loops[1:]), in_a_loop(*loops[0], spec))
    is_cached = sum(part.code_size for part in inner) <= spec.target.code_cache
    each_head = (
        each_group.repeated(covered / group, is_cached) + phases.pack_keys.counts + phases.pack_values.counts
    )
    parts = [*inner, phases.pack_keys, phases.pack_values]
    operands = [
        phases.q,
        phases.k,
        phases.v,
        phases.out,
        *(x for each in phases.row_layers for x in each.operands if x),
    ]
    constants = sum(part.constants for part in parts) + sum(x.constants for x in operands)
    return Kernel(
        f"{scoring.name} attention x{group}",
        *taken_whole(spec),
        1,
        emit,
        counts=heads * each_head + spec.overheads.step,
        flash=200 + sum(part.code_size for part in parts) + constants,
        scratch=scratch,
        constants=constants,
    )
