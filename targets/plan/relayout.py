"""Picking a layout for every tensor of the graph.

Row-major suits every fast kernel, so it is the start. A choice arises only where something else is in
play: a kernel can write the order that a later transpose or the caller wants, and a strided view can be
read as it lies or be converted first. Each choice is tried against the price of the whole program.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from tinykiln import ops
from tinykiln.graph import FeatureLayout, Graph, Node, Output
from tinykiln.ops.attention import Attention
from tinykiln.ops.ring import RingWrite
from tinykiln.targets.plan import views
from tinykiln.targets.plan.binding import Binding
from tinykiln.targets.plan.choice import Chooser
from tinykiln.targets.plan.layer import Program
from tinykiln.targets.plan.timeline import Timeline

_MOST_APART = 32
_MOST_TRIALS = 96
"""Each trial binds every layer, so their number may not grow with the model."""


def _is_only_packed(tensor: Output) -> bool:
    """Attention copies each head to a panel from wherever it lies, so a copy before that only costs RAM."""
    readers = [target.node for target in tensor.target_inputs]
    return bool(readers) and all(
        isinstance(node.op, Attention) or (views.is_view(node) and _is_only_packed(node.output))
        for node in readers
    )


def _alternatives(tensor: Output, binding: Binding) -> Iterator[FeatureLayout]:
    location, row_major = binding.locations.get(tensor), FeatureLayout.ordered(tensor.shape)
    if location is None or location.turn or isinstance(tensor.node.op, RingWrite):
        return
    if not location.layout.matches(row_major) and not _is_only_packed(tensor):
        yield row_major
    if tensor.node.inputs and not views.is_view(tensor.node):
        for user in (target.node for target in tensor.target_inputs):
            if isinstance(user.op, ops.Transpose):
                wanted = user.output.layout.transposed(np.argsort(user.op.permutation).tolist())
                yield from [wanted] if wanted and not wanted.matches(location.layout) else []


def _groups(tensors: Sequence[Output], binding: Binding) -> list[list[Output]]:
    """Where many tensors have a choice, those in like places make it together, the largest group first."""
    alike = defaultdict(list)
    for x in tensors:
        if alternatives := tuple(_alternatives(x, binding)):
            nodes = (x.node, *(target.node for target in x.target_inputs))
            neighbours = tuple((node.op.kind, *(each.shape for each in node.inputs[:2])) for node in nodes)
            alike[x.node.graph, x.element_type, binding.locations[x].layout, alternatives, neighbours].append(
                x
            )
    if sum(map(len, alike.values())) <= _MOST_APART:
        return [[x] for x in tensors]
    return sorted(alike.values(), key=lambda group: -len(group) * group[0].layout.size)


def lay_out(graph: Graph, order: Sequence[Node], chooser: Chooser) -> Program:
    return best_binding(graph, order, chooser).program


def best_binding(graph: Graph, order: Sequence[Node], chooser: Chooser) -> Binding:
    timeline = Timeline(graph, order)
    tensors = timeline.tensors()
    layouts = {x: x.type.layout for x in tensors if x.type.layout and x not in graph.inputs}
    fixed = layouts.keys() - set(graph.outputs)
    best, trials = Binding(timeline, chooser, layouts), _MOST_TRIALS
    for group in _groups([x for x in tensors if x not in fixed], best):
        for layout in list(_alternatives(group[0], best))[:trials]:
            trials, changed = trials - 1, layouts | dict.fromkeys(group, layout)
            if (tried := Binding(timeline, chooser, changed)).price < best.price:
                best, layouts = tried, changed
    return best
