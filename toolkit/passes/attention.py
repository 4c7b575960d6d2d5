"""Finds attention in int8, however it is spelled, and makes one layer of it."""

import math
from dataclasses import replace

from tinykiln import ops
from tinykiln.graph import ElementType, Graph, Node, Output
from tinykiln.ops.attention import Attention
from tinykiln.ops.elementwise import sole_byte_operand, tabulate
from tinykiln.passes.engine import rewrite, rewrite_bodies, twin

_ON_SCORES = (ops.Add, ops.Sub, ops.Mul, ops.Maximum, ops.Minimum, ops.Select)
"""With a mask, a bias or a scale. Any function of one byte may stand there too."""


def fuse_attention(graph: Graph) -> None:
    """No file can hold the result, so this is the compiler's step and not one of `simplify`'s."""
    layouts = (x.type.layout for node in graph.nodes for x in node.outputs)
    if not any(layout and layout.block_stride for layout in layouts):
        rewrite_bodies(graph, fuse_attention)
        rewrite(graph, [(ops.BatchMatMul, _fused)])


def _is_inner(x: Output) -> bool:
    return x.element_type is ElementType.INT8 and x.quantization is not None and x.sole_user is not None


def _table_input(x: Output) -> Output | None:
    """The tensor of which `x` is a function, byte by byte."""
    if not (_is_inner(x) and isinstance(x.node.op, ops.Elementwise)):
        return None
    position = sole_byte_operand(x.node)
    source = None if position is None else x.node.inputs[position]
    return source if source and (source.element_type, source.shape) == (x.element_type, x.shape) else None


def _swap(rank: int) -> ops.Transpose:
    return ops.Transpose((*range(rank - 2), rank - 1, rank - 2))


def _keeps_matrices(x: Output) -> bool:
    return isinstance(x.node.op, ops.Reshape) and x.node.inputs[0].shape[-2:] == x.shape[-2:]


def _way_from_product(x: Output) -> list[Output] | None:
    """The tensors from a product's result to `x`, which are scores all the way."""
    if not _is_inner(x):
        return None
    op, inputs = x.node.op, x.node.inputs
    if isinstance(op, ops.BatchMatMul):
        return [x]
    if op == _swap(len(x.shape)):
        return [inputs[0], x] if _way_from_product(inputs[0]) == [inputs[0]] else None
    if _keeps_matrices(x) or _table_input(x) or isinstance(op, _ON_SCORES):
        for source in inputs:
            if (source.shape == x.shape or _keeps_matrices(x)) and (way := _way_from_product(source)):
                return [*way, x]
    return None


def _way_to_weights(x: Output) -> list[Output] | None:
    """As `_way_from_product`, but through a softmax, after which one table may follow."""
    after = [x]
    if source := _table_input(x):
        after.insert(0, source)
    while _is_inner(after[0]) and _keeps_matrices(after[0]):
        after.insert(0, after[0].node.inputs[0])
    if not (_is_inner(after[0]) and isinstance(after[0].node.op, ops.Softmax)):
        return None
    way = _way_from_product(after[0].node.inputs[0])
    return way and way + after


class _Body:
    def __init__(self) -> None:
        self.graph = Graph()
        self.operands: list[Output] = []

    def take(self, x: Output) -> Output:
        self.operands.append(x)
        return self.graph.add_input(replace(x.type, layout=None))

    def tabled(self, result: Output, x: Output) -> Output:
        return twin(result.node, self.graph, ops.Lookup(tabulate(result.node)), x)

    def side(self, x: Output, swapped: bool = False) -> Output:
        """One side of a product, with the table before it."""
        source = _table_input(x) or x
        taken = self.take(x.node.graph.add(_swap(len(x.shape)), source) if swapped else source)
        return taken if source == x else self.tabled(x, taken)


def _fused(op: ops.BatchMatMul, node: Node) -> Output | None:
    weights, values = node.inputs
    if not (way := _way_to_weights(weights)) or weights.shape[:-1] != node.output.shape[:-1]:
        return None
    first = way[0].node
    # With so few queries, the scores take less room than the keys and values would in their panels.
    if math.prod(weights.shape[:-1]) < first.inputs[0].shape[-1] + values.shape[-1]:
        return None
    body, swapped = _Body(), isinstance(way[1].node.op, ops.Transpose)
    sides = [body.side(x, swapped) for x in first.inputs[:: -1 if swapped else 1]]
    x = twin(first, body.graph, first.op, *sides)
    for before, result in zip(way[swapped:], way[swapped + 1 :], strict=False):
        if _table_input(result):
            x = body.tabled(result, x)
        else:
            operands = [x if each == before else body.take(each) for each in result.node.inputs]
            x = twin(result.node, body.graph, result.node.op, *operands)
    body.graph.outputs = [twin(node, body.graph, op, x, body.side(values))]
    fused = node.graph.add(Attention(body.graph), *body.operands)
    if node.output.type.layout:
        fused.set_layout(node.output.layout)
    return fused
