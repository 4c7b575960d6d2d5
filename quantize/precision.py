"""The type that each layer computes in."""

import difflib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from tinykiln import ops
from tinykiln.errors import InputError
from tinykiln.graph import ElementType, Graph, Node, Output
from tinykiln.ops.loop import all_nodes
from tinykiln.quantize import forms
from tinykiln.quantize.loops import all_tensors, carried, crossings, fed_back, inside, is_recurrent
from tinykiln.quantize.options import QuantizerSettings


def find_layer(graph: Graph, name: str) -> Node:
    tensors = all_tensors(graph)
    for fits in (
        name.__eq__,
        lambda known: name in known.split(";"),
        lambda known: name.lower() in known.lower(),
    ):
        found = list(dict.fromkeys(x.node for x in tensors if fits(x.name)))
        within = {each for node in found for each in inside(node)}
        found = [node for node in found if node not in within]  # a loop stands for its body
        computing = [node for node in found if not forms.shares_scale(node)]
        if len(found) == 1 or len(computing) == 1:
            return (computing or found)[0]
        if found:
            listed = ", ".join(repr(node.name) for node in found[:5])
            raise InputError(
                f"{name!r} matches {len(found)} layers, such as {listed}.", "Give more of the name."
            )
    close = difflib.get_close_matches(name, [x.name for x in tensors], 3, cutoff=0.3)
    hint = f"The closest are {', '.join(map(repr, close))}. " if close else ""
    raise InputError(f"No layer is named {name!r}.", f"{hint}`tinykiln inspect` lists the layers.")


def short_name(graph: Graph, name: str) -> str:
    """The shortest part of a converter's joined name that means the same layer."""
    for part in sorted(name.split(";"), key=len):
        with suppress(InputError):
            if find_layer(graph, part).name == name:
                return part
    return name


def readers(graph: Graph, nodes: Iterable[Node]) -> Iterator[Node]:
    """The layers that take these nodes' results, as far as the first that gives each another scale.

    A loop counts only if it gathers such a result.
    """
    onward = defaultdict(list)
    for held, new in carried(graph):
        onward[new].append(held)
    for node in all_nodes(graph):
        for (before, after), _ in crossings(node):
            onward[before].append(after)
    seen, pending = set[Output](), [x for node in nodes for x in node.outputs]
    while pending:
        if (x := pending.pop()) in seen:
            continue
        seen.add(x)
        pending += onward[x]
        yield from (after.node for after in onward[x] if not _is_last_value(after))
        for reader in (each.node for each in x.target_inputs if not isinstance(each.node.op, ops.Loop)):
            yield reader
            pending += reader.outputs * forms.shares_scale(reader)


def _is_last_value(x: Output) -> bool:
    return isinstance(x.node.op, ops.Loop) and isinstance(x.node.op.outputs[x.index], ops.LastValue)


def _find(graph: Graph, names: Sequence[str]) -> list[Node]:
    layers = [find_layer(graph, name) for name in names]
    return [each for node in layers for each in (node, *inside(node))]


def recurrent_nodes(graph: Graph) -> set[Node]:
    """Those whose errors come back to them, through a loop or the state, and would build up in 8 bits.

    A loop's own precision is that in which it gathers its steps' values, so that of many steps is left out.
    """
    cycles = fed_back(graph)
    bodies = {
        each for node in all_nodes(graph) if node in cycles or is_recurrent(node) for each in inside(node)
    }
    return bodies | {node for node in cycles if not (isinstance(node.op, ops.Loop) and node.op.trips > 1)}


def assign_precisions(graph: Graph, settings: QuantizerSettings) -> dict[Node, ElementType]:
    """A raised layer's readers take its result in 16 bits. In 8, they would throw away what was gained."""
    wide, floats = _find(graph, settings.int16), _find(graph, settings.keep_float)
    raised = [*recurrent_nodes(graph), *wide, *readers(graph, wide + floats), *settings.widening.int16]
    return (
        dict.fromkeys(all_nodes(graph), ElementType(settings.activations))
        | dict.fromkeys(raised, ElementType.INT16)
        | dict.fromkeys([*floats, *settings.widening.float32], ElementType.FLOAT32)
    )


def assign_weight_bits(graph: Graph, settings: QuantizerSettings) -> dict[Node, int]:
    """For each linear layer. tflite-runtime computes nonsense from int4 weights and int16 activations."""
    narrow, wide = set(_find(graph, settings.int4_weights)), set(_find(graph, settings.int8_weights))

    def bits(node: Node, precision: ElementType) -> int:
        wanted = (settings.weights == "int4" or node in narrow) and node not in wide
        possible = precision is ElementType.INT8 and not isinstance(node.op, ops.DepthwiseConv2D)
        return 4 if wanted and possible else 8

    precisions = assign_precisions(graph, settings)
    return {node: bits(node, each) for node, each in precisions.items() if isinstance(node.op, ops.Linear)}
