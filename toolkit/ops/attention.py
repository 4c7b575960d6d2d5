"""The layers of attention as one. The compiler makes it; no file holds it."""

from collections.abc import Sequence
from dataclasses import dataclass

from tinykiln.graph import Array, Graph, Node, Op, Output, TensorType, require
from tinykiln.ops.executor import execute
from tinykiln.ops.products import BatchMatMul


@dataclass(frozen=True, eq=False)
class Attention(Op):
    """A product, elementwise layers on its scores, their softmax, and the product of that with the values.

    Each side of a product may first pass through a table. Reshapes may regroup the leading axes.
    """

    kind = "ATTENTION"
    body: Graph

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    @property
    def products(self) -> list[Node]:
        return [node for node in self.body.layers if isinstance(node.op, BatchMatMul)]

    def infer(self, *inputs: Output) -> Sequence[TensorType]:
        fits = [x.shape for x in inputs] == [x.shape for x in self.body.inputs]
        require(fits, "the inputs must have the shapes of its body's")
        return [self.body.outputs[0].type]

    def macs(self, node: Node) -> int:
        return sum(BatchMatMul().macs(product) for product in self.products)

    def evaluate(self, node: Node, *values: Array) -> Sequence[Array]:
        return execute(self.body, values)
