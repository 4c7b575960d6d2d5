"""Holds an import to the limits. A few bytes of a file can ask for any amount of memory or work, so each
node is weighed by its shapes when it is made, and before anything is worked out."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from tinykiln.formats import limits
from tinykiln.graph import Array, Graph, Node, Output, Shape, require
from tinykiln.ops.loop import all_nodes
from tinykiln.ops.products import TransposeConv
from tinykiln.ops.work import reach, work

_SMALLER = "Use a smaller model, or a smaller --input-shape."


@dataclass
class _Spent:
    nodes: int = 0
    constant_bytes: int = 0
    folding_work: int = 0


_spent = ContextVar[_Spent]("spent")


@contextmanager
def importing() -> Iterator[None]:
    """What is spent inside adds up."""
    token = _spent.set(_Spent())
    try:
        yield
    finally:
        _spent.reset(token)


def spend(*, nodes: int = 0, constant_bytes: int = 0, folding_work: int = 0) -> None:
    spent = _spent.get(_Spent())
    spent.nodes += nodes
    spent.constant_bytes += constant_bytes
    spent.folding_work += folding_work
    limits.enforce(spent.nodes, limits.NODES, "layers, once they are spelled out,")
    limits.enforce(spent.constant_bytes, limits.CONSTANT_BYTES, "bytes of constants")
    limits.enforce(spent.folding_work, limits.FOLDING_WORK, "operations on constants")


def check_size(shape: Shape) -> None:
    limits.enforce(len(shape), limits.TENSOR_AXES, "axes in one tensor")
    require(min(shape, default=0) >= 0, f"a tensor cannot have the shape {list(shape)}")
    limits.enforce(math.prod(size or 1 for size in shape), limits.TENSOR_ELEMENTS, "elements in one tensor")


def admitted(x: Output) -> Output:
    """For a result of a node that has just been made."""
    spend(nodes=1)
    _check_node(x.node)
    return x


def worked_out(node: Node, values: Sequence[Array] | None = None) -> Sequence[Array]:
    """The results of a node that reads only constants, or these values in their place."""
    _check_node(node)
    spend(constant_bytes=sum(map(_bytes, node.outputs)), folding_work=work(node))
    return node.op.evaluate(node, *(values or (x.value for x in node.inputs)))


def check_graph(graph: Graph) -> None:
    """For what the model asks of each run."""
    for node in all_nodes(graph):
        _check_node(node)
    total = sum(map(_bytes, _computed(graph)))
    limits.enforce(total, limits.COMPUTED_BYTES, "bytes in all of its computed tensors", _SMALLER)
    limits.enforce(sum(map(work, graph.layers)), limits.WORK, "operations in one run", _SMALLER)


def check_plannable(graph: Graph) -> None:
    """For the graph that is compiled, which quantizing or streaming may have made far smaller."""
    tensors = _computed(graph)
    for x in tensors:
        what = f"bytes in {x.name!r}, which is {x.type},"
        limits.enforce(_bytes(x), limits.PLANNED_TENSOR_BYTES, what, _SMALLER)
    limits.enforce(sum(map(_bytes, tensors)), limits.PLANNED_BYTES, "bytes of tensors to plan", _SMALLER)


def _computed(graph: Graph) -> list[Output]:
    return [x for node in all_nodes(graph) for x in node.outputs if not x.is_constant]


def _check_node(node: Node) -> None:
    for x in node.outputs:
        check_size(x.shape)
    if isinstance(node.op, TransposeConv):
        limits.enforce(
            max(node.op.window.stride),
            limits.SPELLED_OUT_STRIDE,
            "steps in the stride of a transposed convolution",
        )
    what = f"elements under the window of a {node.op.kind}, with its padding and strides,"
    limits.enforce(math.prod(reach(node)), limits.TENSOR_ELEMENTS, what)


def _bytes(x: Output) -> int:
    return math.prod(x.shape) * x.element_type.size
