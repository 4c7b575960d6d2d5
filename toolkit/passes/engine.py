"""Applies tables of rewrites, and verifies the graph after each pass."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from tinykiln.errors import GraphError, UnsupportedError
from tinykiln.graph import Graph, Input, Node, Op, Output
from tinykiln.graph.verify import verify_changes
from tinykiln.ops import Loop

Rule = tuple[type[Op], Callable[[Any, Node], Output | None]]
"""A kind of operator, and a function of (operator, node) that gives the node's replacement.

A function that gives None must have added nothing to the graph.
"""
Pass = tuple[str, Callable[[Graph], None]]


def run_passes(graph: Graph, passes: Iterable[Pass]) -> None:
    sound: dict[Node, tuple[object, ...]] = {}
    for name, apply in passes:
        try:
            apply(graph)
            graph.prune()
            verify_changes(graph, sound)
        except (GraphError, UnsupportedError) as error:
            remedy = "This is a bug in tinykiln. Please report it, with the model."
            raise GraphError(f"the pass {name!r} broke the graph: {error.message}", remedy) from error


def rewrite(graph: Graph, rules: Sequence[Rule]) -> None:
    """Apply the first rule that fits each node, until none fits. Only a change's neighbours are revisited."""
    seen = set(graph.nodes)
    pending, gone = deque(graph.layers), set[Node]()
    while pending:
        node = pending.popleft()
        if node in gone:
            continue
        offers = (function(node.op, node) for kind, function in rules if isinstance(node.op, kind))
        if (replacement := next(filter(None, offers), None)) is None:
            continue
        pending.extend(target.node for target in node.output.target_inputs)
        gone.update(substitute(node.output, replacement))
        added = [replacement.node]
        while added:
            if (new := added.pop()) not in seen:
                seen.add(new)
                pending.appendleft(new)
                added += (source.node for source in new.inputs)


def substitute(old: Output, new: Output) -> set[Node]:
    """Replace a tensor, and disconnect the nodes that only it needed. Gives those nodes."""
    old.replace(new)
    return release(old.node)


def release(unused: Node) -> set[Node]:
    """Disconnect a node if nothing uses it, and likewise those before it. Gives them."""
    released, candidates = set[Node](), [unused]
    while candidates:
        node = candidates.pop()
        if node.inputs and node not in released and not any(output.is_used for output in node.outputs):
            released.add(node)
            for index, source in enumerate(node.inputs):
                source.remove_target_input(Input(node, index))
            candidates += (source.node for source in node.inputs)
    return released


def rewrite_bodies(graph: Graph, apply: Callable[[Graph], None]) -> None:
    """Run a pass on a copy of each loop's body, which takes the body's place."""
    for node in graph.layers:
        if isinstance(node.op, Loop):
            apply(body := node.op.body.copy())
            body.prune()
            new = graph.add(replace(node.op, body=body), *node.inputs).node
            for output in node.outputs:
                substitute(output, output.for_node(new))


def rebuilt(node: Node, op: Op, *inputs: Output) -> Output:
    """A new node whose result has the element type and quantization of `node`'s."""
    old = node.output
    return node.graph.add(op, *inputs, element_type=old.element_type, quantization=old.quantization)


def twin(node: Node, graph: Graph, op: Op, *inputs: Output) -> Output:
    """A layer of another graph that stands for `node`, with its names, element type and quantization."""
    old = node.output
    quantization = None if isinstance(op, Loop) else old.quantization
    new = graph.add(op, *inputs, element_type=old.element_type, quantization=quantization)
    for output, counterpart in zip(node.outputs, new.node.outputs, strict=False):
        counterpart.annotations.update(output.annotations)
    return new


def changed_constant(constant: Output, value: Any, kept: Sequence[int] | None = None) -> Output:
    """A constant with other data. `kept` are the indices that remain along the axis of its scales."""
    scales = constant.quantization
    result = constant.node.graph.add_constant(value, scales.select(kept) if scales and kept else scales)
    result.annotations.update(constant.annotations)
    return result


def only_moves(node: Node) -> bool:
    """Whether a node that moves data also leaves its meaning alone."""
    return node.inputs[0].quantization == node.output.quantization
