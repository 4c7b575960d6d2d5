"""One graph's layers, added to another."""

from collections.abc import Mapping, Sequence

from tinykiln.graph import Graph, Node, Output


def copy_layers(source: Graph, graph: Graph, given: Mapping[Output, Output]) -> dict[Output, Output]:
    """The twin of every tensor. `given` has those of the inputs, and of variables that are not copied."""
    twins = dict(given)
    for node in source.nodes:
        if node.output not in twins:
            twin = Node(graph, node.op, [twins[x] for x in node.inputs], [x.type for x in node.outputs])
            for old, new in zip(node.outputs, twin.outputs, strict=True):
                new.annotations.update(old.annotations)
                twins[old] = new
    return twins


def graft(source: Graph, graph: Graph, inputs: Sequence[Output]) -> list[Output]:
    """Adds all of `source`, with its state, and gives its outputs."""
    twins = copy_layers(source, graph, dict(zip(source.inputs, inputs, strict=True)))
    graph.updates |= {twins[variable]: twins[new] for variable, new in source.updates.items()}
    return [twins[x] for x in source.outputs]
