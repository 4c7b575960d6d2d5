"""The rule for loops over time: each call takes a pulse of steps, and the recurrences become state."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tinykiln import ops
from tinykiln.graph import Array, Graph, Node, Output, Parameter, TensorType
from tinykiln.ops.executor import evaluate_nodes
from tinykiln.ops.loop import LoopOutput, Role
from tinykiln.passes.engine import substitute
from tinykiln.passes.streaming.pointwise import Operands, Outcome
from tinykiln.passes.streaming.pulser import Pulsed, Pulser, refuse, sliced


def with_last_values_as_steps(graph: Graph) -> None:
    """A last value is the last of all the steps' values, which the rule for slices then makes a head."""
    for node in graph.layers:
        op = node.op
        if not isinstance(op, ops.Loop) or op.condition is not None or op.trips < 2:
            continue
        used = [
            (output, tensor)
            for output, tensor in zip(op.outputs, node.outputs, strict=True)
            if tensor.is_used
        ]
        steps = [
            ops.Concatenated(op.body.outputs.index(op.next_value(output.recurrence)), 0, op.trips)
            if isinstance(output, ops.LastValue)
            else output
            for output, _ in used
        ]
        stacked = graph.add(replace(op, outputs=tuple(steps)), *node.inputs, name=node.name).node.outputs
        for (output, tensor), new in zip(used, stacked, strict=True):
            if isinstance(output, ops.LastValue):
                new = graph.add(ops.Reshape(tensor.shape), sliced(new, 0, range(op.trips - 1, op.trips)))
            substitute(tensor, new)


def loop(pulser: Pulser, op: ops.Loop, node: Node, operands: Operands) -> Outcome:
    _check(op, node, operands)
    graph, streams = pulser.graph, pulser.aligned(node, [x for x in operands if isinstance(x, Pulsed)])
    remaining, first = iter(streams), streams[0]
    inputs = [next(remaining).tensor if isinstance(x, Pulsed) else x for x in operands]
    for position in op.recurrences:
        inner = op.body.inputs[position]
        inputs[position] = graph.add_variable(
            _initial_value(node, node.inputs[position]), inner.quantization, inner.name
        )
    body, roles = op.body.copy(), list(op.roles)
    if first.delay:
        numbers = pulser.frame_numbers(first, 0)
        inputs.append(graph.add(ops.GreaterEqual(), numbers, graph.add_constant(np.array(0, np.int32))))
        _hold_until_started(body, roles, replace(inputs[-1].type, partial_shape=()))
    stacks = [
        replace(output, length=first.pulse) for output in op.outputs if isinstance(output, ops.Concatenated)
    ]
    outputs: list[LoopOutput] = [*stacks, *map(ops.LastValue, op.recurrences)]
    results = pulser.like(
        node, ops.Loop(body, tuple(roles), tuple(outputs), first.pulse), *inputs
    ).node.outputs
    graph.updates |= zip(
        (inputs[position] for position in op.recurrences), results[len(stacks) :], strict=True
    )
    if op.recurrences:
        first = replace(first, clean=range(0), causes=(*first.causes, node))
    return [first.holding(tensor, output.axis) for tensor, output in zip(results, stacks, strict=False)]


def restarted(graph: Graph, op: ops.Loop, node: Node, operands: Sequence[Output]) -> list[Output]:
    """With each recurrence as a window starts it."""
    return [
        graph.add_constant(_initial_value(node, node.inputs[position]), x.quantization)
        if position in op.recurrences
        else x
        for position, x in enumerate(operands)
    ]


def _check(op: ops.Loop, node: Node, operands: Operands) -> None:
    if op.condition is not None:
        refuse(node, "it ends on a condition")
    for role, old, x in zip(op.roles, node.inputs, operands, strict=True):
        if isinstance(role, ops.LoopIterator) and role.reverse:
            refuse(node, "it runs backward, so it needs the last frame first", "Use a forward-only layer.")
        over_time = (
            isinstance(x, Pulsed) and role == ops.LoopIterator(x.axis) and old.shape[x.axis] == op.trips
        )
        if not over_time and (isinstance(x, Pulsed) or isinstance(role, ops.LoopIterator)):
            refuse(
                node, f"a loop must take one frame at each step, and this one reads {old.name!r} another way"
            )
    if any(
        output != ops.Concatenated(output.value, output.axis, op.trips)
        for output in op.outputs
        if isinstance(output, ops.Concatenated)
    ):
        refuse(node, "its steps are reversed or padded in its output")


def _initial_value(node: Node, operand: Output) -> Array:
    """A model's own variable counts as it is after a reset."""
    known = Graph()
    known.outputs = [operand]
    if given := next((each for each in known.nodes if isinstance(each.op, Parameter)), None):
        remedy = f"Make it state with --state {given.name}=OUTPUT."
        refuse(node, f"its state starts from the input {given.name!r}, and a stream starts only once", remedy)
    values: dict[Output, Array] = {}
    evaluate_nodes(known.nodes, values)
    return values[operand]


def _hold_until_started(body: Graph, roles: list[Role], flag: TensorType) -> None:
    """The recurrences keep their values at steps whose last operand is false."""
    has_started = body.add_input(flag, "started")
    for position, role in enumerate(roles):
        if isinstance(role, ops.Recurrence):
            old = body.inputs[position]
            body.outputs.append(
                body.add(ops.Select(), has_started, body.outputs[role.next], old, name=f"{old.name}/held")
            )
            roles[position] = ops.Recurrence(len(body.outputs) - 1)
    roles.append(ops.LoopIterator())
