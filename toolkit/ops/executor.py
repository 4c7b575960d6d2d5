"""Runs a graph with each operator's reference arithmetic."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from tinykiln.errors import InputError
from tinykiln.graph import Array, Graph, Node, Op, Output


class Rowwise(Op):
    """Its `evaluate` also works if every operand but the constants has one more leading axis."""


def execute(graph: Graph, inputs: Sequence[Array], state: dict[Output, Array] | None = None) -> list[Array]:
    """The graph's outputs for one sample, which has an array of the exact shape and type for each input.

    `state` carries the variables from one call to the next. An empty one, or none, is a reset.
    """
    values = trace(graph, inputs, state)
    return [values[output] for output in graph.outputs]


def trace(
    graph: Graph,
    inputs: Sequence[Array],
    state: dict[Output, Array] | None = None,
    variant: Callable[[Node], Op] | None = None,
) -> dict[Output, Array]:
    """Like `execute`, but gives every tensor, in the order of computation.

    `variant` gives the operator with which to evaluate each node, in place of its own.
    """
    check_inputs(graph, inputs)
    values = dict(zip(graph.inputs, map(np.asarray, inputs), strict=True)) | (state or {})
    evaluate_nodes(graph.nodes, values, variant)
    if state is not None:
        state |= {variable: values[new] for variable, new in graph.updates.items()}
    return values


def check_inputs(graph: Graph, inputs: Sequence[Array]) -> None:
    if len(inputs) != len(graph.inputs):
        raise InputError(f"the model takes {len(graph.inputs)} inputs, not {len(inputs)}")
    for tensor, value in zip(graph.inputs, map(np.asarray, inputs), strict=True):
        if (value.dtype, value.shape) != (tensor.element_type.dtype, tensor.shape):
            raise InputError(f"input {tensor.name!r} is {tensor.type}, not {value.dtype}{list(value.shape)}")


def evaluate_nodes(
    nodes: Iterable[Node], values: dict[Output, Array], variant: Callable[[Node], Op] | None = None
) -> None:
    """Add the results of each node that `values` lacks."""
    for node in nodes:
        if node.output not in values:
            op = variant(node) if variant else node.op
            results = op.evaluate(node, *(values[source] for source in node.inputs))
            values.update(zip(node.outputs, results, strict=True))
