"""The executor on many samples at once, which spares numpy's cost for each call.

A stack holds a tensor's value for each sample along a new first axis. That axis has a size of 1 where all
samples have the same value. An operator with no rule here is evaluated for one sample after another.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from tinykiln.graph import Array, Graph, Node, Op, Output
from tinykiln.graph.state import initial_value
from tinykiln.ops.conversion import Conversion
from tinykiln.ops.elementwise import Elementwise
from tinykiln.ops.executor import Rowwise, check_inputs
from tinykiln.ops.linear import FullyConnected, Linear
from tinykiln.ops.mixed import MixedDense
from tinykiln.ops.movement import Concatenation, Pad, Reshape, Slice, Transpose
from tinykiln.ops.pool import Pool
from tinykiln.ops.products import BatchMatMul
from tinykiln.ops.recurrences import Cycle
from tinykiln.ops.reduction import ReduceProd, Reduction
from tinykiln.ops.ring import RingAdvance, RingRead, RingWrite
from tinykiln.ops.softmax import Exponential
from tinykiln.ops.variants import Variant

_CACHED_ELEMENTS = 1 << 17
_HELD_ELEMENTS = 1 << 23
_MOST_SAMPLES = 1024

Stacks = dict[Output, Array]


def stack_size(graph: Graph) -> int:
    """How many samples to take at once, so that a layer's arrays stay in the processor's cache.

    A stream has many small layers, whose cost for each stack counts for more than its largest one.
    """
    sizes = [1, *(math.prod(x.shape) for node in graph.nodes for x in node.outputs if not x.is_constant)]
    cached = _CACHED_ELEMENTS * len(sizes) // sum(sizes) if graph.updates else _CACHED_ELEMENTS // max(sizes)
    return max(1, min(cached, _HELD_ELEMENTS // sum(sizes), _MOST_SAMPLES))


def stacks_of(samples: Iterable[Sequence[Array]], size: int) -> Iterator[list[Array]]:
    """A stack for each input, of `size` samples at a time."""
    rest = iter(samples)
    while batch := list(islice(rest, size)):
        yield [np.stack(values) for values in zip(*batch, strict=True)]


def execute_stacked(graph: Graph, inputs: Sequence[Array], state: Stacks | None = None) -> list[Array]:
    """As `execute` on each sample in turn. Without `state`, each starts from a reset."""
    size, parts = stack_size(graph), []
    for start in range(0, len(inputs[0]), size):
        taken = [x[start : start + size] for x in inputs]
        values = trace_stacked(graph, taken, state)
        parts.append([repeated(values[x], len(taken[0])) for x in graph.outputs])
    return [np.concatenate(stacks) for stacks in zip(*parts, strict=True)]


def trace_stacked(
    graph: Graph, inputs: Sequence[Array], state: Stacks | None = None, variant: Variant | None = None
) -> Stacks:
    """As `trace`, with a stack for every tensor."""
    check_inputs(graph, [x[0] for x in inputs])
    count, values = len(inputs[0]), dict(zip(graph.inputs, inputs, strict=True))
    updates = graph.updates if state is not None else {}
    before = {x: (state or {}).get(x, initial_value(x)) for x in updates}
    ops = {node: variant(node) if variant else node.op for node in graph.nodes if node.output not in values}
    while ops:
        left = len(ops)
        for node, op in list(ops.items()):
            if node.output in updates:
                if (new := values.get(updates[node.output])) is None:
                    continue
                values[node.output] = np.concatenate([before[node.output][None], repeated(new, count)[:-1]])
            elif all(x in values for x in node.inputs):
                results = evaluate_stacked(op, node, *(values[x] for x in node.inputs))
                values.update(zip(node.outputs, results, strict=True))
            else:
                continue
            del ops[node]
        if len(ops) == left:
            waiting = (_needed_by(x, updates, values) for x in updates if x not in values)
            cycle = min(waiting, key=len)
            found = _recurrence(
                {node: op for node, op in ops.items() if node in cycle}, values, before, count
            )
            values |= found
            ops = {node: op for node, op in ops.items() if node.output not in found}
    if state is not None:
        state |= {variable: values[new][-1] for variable, new in updates.items()}
    return values


def _needed_by(variable: Output, updates: dict[Output, Output], known: Stacks) -> set[Node]:
    """The nodes that are still to be evaluated before a variable's values are known. It is one of them."""
    found, waiting = set(), [variable]
    while waiting:
        if (x := waiting.pop()) not in known and x.node not in found:
            found.add(x.node)
            waiting += [updates[x]] if x in updates else x.node.inputs
    return found


def _recurrence(ops: dict[Node, Op], known: Stacks, before: Stacks, count: int) -> Stacks:
    """Each sample needs the last one's result. It gives at least the variables' stacks."""
    given = {x: repeated(known[x], count) for node in ops for x in node.inputs if x in known}
    variable, *others = (node.output for node in ops if node.output in before)
    if not others:
        layers = {node: op for node, op in ops.items() if node.inputs}
        stack = Cycle(variable, layers, given, before[variable], count).solved(evaluate_stacked)
        if stack is not None:
            return {variable: stack}
    return _in_turn(ops, given, before, count)


def _in_turn(ops: dict[Node, Op], given: Stacks, before: Stacks, count: int) -> Stacks:
    rows: dict[Output, list[Array]] = {x: [] for node in ops for x in node.outputs}
    made = list(rows)
    rows |= {x: [stack[at, ...] for at in range(count)] for x, stack in given.items()}
    carried = [(rows[x], rows[x.node.graph.updates[x]], before[x]) for x in made if x in before]
    steps = [
        (op.evaluate, node, [rows[x] for x in node.inputs], [rows[x] for x in node.outputs])
        for node, op in ops.items()
        if node.inputs
    ]
    for at in range(count):
        for own, new, first in carried:
            own.append(new[at - 1] if at else first)
        for evaluate, node, operands, results in steps:
            for own, value in zip(results, evaluate(node, *[x[at] for x in operands]), strict=True):
                own.append(value)
    return {x: np.array(rows[x]) for x in made}


def evaluate_stacked(op: Op, node: Node, *values: Array) -> Sequence[Array]:
    count = max(map(len, values), default=1)
    if count == 1:
        return [np.asarray(x)[None] for x in op.evaluate(node, *(x[0, ...] for x in values))]
    rule = _rowwise if isinstance(op, Rowwise) else _RULES.get(type(op).evaluate)
    if rule and (results := rule(op, node, *values)):
        return results
    stacks = [repeated(x, count) for x in values]
    each = [op.evaluate(node, *(x[at, ...] for x in stacks)) for at in range(count)]
    return [np.stack(results) for results in zip(*each, strict=True)]


def repeated(stack: Array, count: int) -> Array:
    return stack if len(stack) == count else np.broadcast_to(stack, (count, *stack.shape[1:]))


def _broadcast(op: Op, node: Node, *values: Array) -> Sequence[Array]:
    rank = len(node.output.shape) + 1
    raised = (
        x.reshape(len(x), *[1] * (rank - x.ndim), *x.shape[1:]) if len(x) > 1 else x[0, ...] for x in values
    )
    return op.evaluate(node, *raised)


def _rowwise(op: Op, node: Node, *values: Array) -> Sequence[Array]:
    count, pairs = max(map(len, values)), zip(node.inputs, values, strict=True)
    return op.evaluate(
        node, *(stack[0, ...] if x.is_constant else repeated(stack, count) for x, stack in pairs)
    )


def _batched(op: Op, node: Node, x: Array, *constants: Array) -> Sequence[Array]:
    """The samples join the batch axis."""
    batches = x.reshape(-1, *x.shape[-1 if isinstance(op, FullyConnected | MixedDense) else 2 :])
    (result,) = op.evaluate(node, batches, *(each[0] for each in constants))
    return [result.reshape(len(x), *node.output.shape)]


def _reduced(op: Reduction, node: Node, x: Array) -> Sequence[Array] | None:
    from_last = tuple(axis - len(node.output.shape) for axis in op.axes)
    return None if isinstance(op, ReduceProd) else replace(op, axes=from_last).evaluate(node, x)


def _joined(op: Concatenation, node: Node, *values: Array) -> Sequence[Array]:
    count = max(map(len, values))
    return [np.concatenate([repeated(x, count) for x in values], op.axis + 1)]


def _ring_written(op: RingWrite, node: Node, *values: Array) -> Sequence[Array]:
    ring, frames, cursor = (repeated(x, max(map(len, values))) for x in values)
    rows, written = cursor + np.arange(frames.shape[2]), ring.copy()
    calls, places = np.nonzero(rows >= 0)
    written[calls, :, rows[calls, places] % ring.shape[2]] = frames[calls, :, places]
    return [written]


def _ring_read(op: RingRead, node: Node, *values: Array) -> Sequence[Array]:
    ring, cursor = (repeated(x, max(map(len, values))) for x in values)
    rows = (np.maximum(cursor + op.start, -ring.shape[2]) + np.arange(op.count)) % ring.shape[2]
    return [ring[np.arange(len(ring))[:, None], :, rows].swapaxes(1, 2)]


_RULES: dict[object, Callable[..., Sequence[Array] | None]] = {
    BatchMatMul.evaluate: _broadcast,
    Concatenation.evaluate: _joined,
    Conversion.evaluate: _broadcast,
    Elementwise.evaluate: _broadcast,
    Exponential.evaluate: _broadcast,
    Linear.evaluate: _batched,
    Pad.evaluate: lambda op, node, x: replace(op, padding=((0, 0), *op.padding)).evaluate(node, x),
    Pool.evaluate: _batched,
    Reduction.evaluate: _reduced,
    Reshape.evaluate: lambda op, node, x: [x.reshape(len(x), *op.shape)],
    RingAdvance.evaluate: _broadcast,
    RingRead.evaluate: _ring_read,
    RingWrite.evaluate: _ring_written,
    Slice.evaluate: lambda op, node, x: [np.array(x[:, *op.slices])],
    Transpose.evaluate: lambda op, node, x: [x.transpose(0, *(1 + axis for axis in op.permutation)).copy()],
}
"""By method, so that no rule applies to an operator that was given another arithmetic."""
