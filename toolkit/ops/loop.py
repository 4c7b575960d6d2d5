"""A graph that runs many times as one layer.

Each operand of the node feeds the body's input at the same position, in one of three roles. Values leave the
body only through the loop's outputs.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tinykiln.errors import InputError
from tinykiln.graph import Array, ElementType, Graph, Node, Op, Output, TensorType, require, verify
from tinykiln.graph.verify import require_same_type
from tinykiln.ops.executor import evaluate_nodes

MOST_TRIPS = 2**31 - 1
MOST_OPEN_STEPS = 100_000
"""The executor takes an open-ended loop that goes on past this for an endless one."""


@dataclass(frozen=True)
class LoopIterator:
    """Each step gets the operand's next entry along `axis`, without that axis."""

    axis: int = 0
    reverse: bool = False
    """From the last entry to the first."""


@dataclass(frozen=True)
class Recurrence:
    """The first step gets the operand, and each later one the body's output `next` from the step before."""

    next: int


@dataclass(frozen=True)
class Invariant:
    """Every step gets the operand."""


@dataclass(frozen=True)
class LastValue:
    """What the recurrence at this operand position holds when the loop ends."""

    recurrence: int


@dataclass(frozen=True)
class Concatenated:
    """The body's output `value` at every step, along a new axis. Steps that do not run leave zero."""

    value: int
    axis: int
    length: int

    def position(self, step: int) -> int:
        return step


@dataclass(frozen=True)
class Reversed(Concatenated):
    """Likewise, with the first step's value last."""

    def position(self, step: int) -> int:
        return self.length - 1 - step


Role = LoopIterator | Recurrence | Invariant
LoopOutput = LastValue | Concatenated


@dataclass(frozen=True, eq=False)
class Loop(Op):
    """The body must not change once it is in a loop. To rewrite it, make a new loop around a copy."""

    kind = "LOOP"
    body: Graph
    roles: tuple[Role, ...]
    outputs: tuple[LoopOutput, ...]
    trips: int
    """The number of steps or, with a condition, the most."""
    condition: int | None = None
    """The operand position of a recurrence that holds one bool. A step runs only if it is true."""

    def infer(self, *inputs: Output) -> Sequence[TensorType]:
        counts = f"{len(inputs)} operands, {len(self.roles)} roles and {len(self.body.inputs)} body inputs"
        require(len(inputs) == len(self.roles) == len(self.body.inputs), f"it has {counts}, which must agree")
        require(0 <= self.trips <= MOST_TRIPS, f"it cannot take {self.trips} steps")
        require(self.outputs, "it has no outputs")
        require(self._body_nodes, "its body is empty")
        for operand, role, inner in zip(inputs, self.roles, self.body.inputs, strict=True):
            require_same_type(f"operand {operand.name!r}", self._step_type(operand, role), inner.type)
            if isinstance(role, Recurrence):
                next_type = self._body_output(role.next).type
                require_same_type(f"the next value of {inner.name!r}", next_type, inner.type)
        if self.condition is not None:
            flag = self._recurrence(self.condition, "the condition").type
            is_flag = flag.element_type is ElementType.BOOL and math.prod(flag.shape) == 1
            require(is_flag, f"the condition is {flag}, and must be one bool")
        return [self._output_type(output) for output in self.outputs]

    def evaluate(self, node: Node, *values: Array) -> Sequence[Array]:
        results = [
            values[output.recurrence] if isinstance(output, LastValue) else tensor.type.zeros()
            for output, tensor in zip(self.outputs, node.outputs, strict=True)
        ]
        for step, found in enumerate(self.steps(*values)):
            for index, output in enumerate(self.outputs):
                if isinstance(output, LastValue):
                    results[index] = found[self.next_value(output.recurrence)]
                else:
                    place = (slice(None),) * output.axis + (output.position(step),)
                    results[index][place] = found[self.body.outputs[output.value]]
        return results

    def steps(self, *values: Array) -> Iterator[dict[Output, Array]]:
        """Every tensor of the body, for each step that runs."""
        held = list(values)
        for step in range(self.trips):
            if self.condition is not None and not held[self.condition].item():
                return
            if step == MOST_OPEN_STEPS and self.is_open_ended:
                raise InputError(
                    f"a loop has not ended after {MOST_OPEN_STEPS:,} steps, which is the limit",
                    "Give samples for which it ends, or export it with a maximum number of steps.",
                )
            found = dict(self._constants)
            for inner, role, value in zip(self.body.inputs, self.roles, held, strict=True):
                if isinstance(role, LoopIterator):
                    value = np.asarray(value.take(-1 - step if role.reverse else step, role.axis))
                found[inner] = value
            evaluate_nodes(self._layers, found)
            yield found
            for position in self.recurrences:
                held[position] = found[self.next_value(position)]

    @property
    def is_open_ended(self) -> bool:
        """Whether only its condition can end it in any reasonable time."""
        iterates = any(isinstance(role, LoopIterator) for role in self.roles)
        return self.condition is not None and self.trips > MOST_OPEN_STEPS and not iterates

    @cached_property
    def recurrences(self) -> tuple[int, ...]:
        """Their operand positions."""
        return tuple(position for position, role in enumerate(self.roles) if isinstance(role, Recurrence))

    def next_value(self, recurrence: int) -> Output:
        role = self.roles[recurrence]
        assert isinstance(role, Recurrence)
        return self.body.outputs[role.next]

    @cached_property
    def _body_nodes(self) -> list[Node]:
        require(not self.body.updates, "its body has variables; make them recurrences")
        verify(self.body)
        return self.body.nodes

    @cached_property
    def _constants(self) -> dict[Output, Array]:
        return {node.output: node.output.value for node in self._body_nodes if node.output.is_constant}

    @cached_property
    def _layers(self) -> list[Node]:
        return self.body.layers

    def _step_type(self, operand: Output, role: Role) -> TensorType:
        if not isinstance(role, LoopIterator):
            return operand.type
        shape, axis, name = operand.shape, role.axis, operand.name
        require(0 <= axis < len(shape), f"{name!r} is {operand.type}, which has no axis {axis} to iterate")
        require(shape[axis] >= self.trips, f"{name!r} has {shape[axis]} entries for {self.trips} steps")
        require(_has_one_scale(operand), f"{name!r} is iterated, and so needs one scale")
        return replace(operand.type, partial_shape=shape[:axis] + shape[axis + 1 :])

    def _output_type(self, output: LoopOutput) -> TensorType:
        if isinstance(output, LastValue):
            return replace(self._recurrence(output.recurrence, "a last value").type, layout=None)
        value = self._body_output(output.value)
        shape, axis, name = value.shape, output.axis, value.name
        require(0 <= axis <= len(shape), f"{name!r} is {value.type}, so its steps cannot go on axis {axis}")
        require(output.length >= self.trips, f"a length of {output.length} cannot hold {self.trips} steps")
        require(_has_one_scale(value), f"{name!r} is concatenated, and so needs one scale")
        return replace(value.type, partial_shape=(*shape[:axis], output.length, *shape[axis:]), layout=None)

    def _body_output(self, index: int) -> Output:
        require(0 <= index < len(self.body.outputs), f"its body has no output {index}")
        return self.body.outputs[index]

    def _recurrence(self, position: int, user: str) -> Output:
        require(position in self.recurrences, f"{user} must be a recurrence, and operand {position} is none")
        return self.body.inputs[position]


def _has_one_scale(tensor: Output) -> bool:
    return tensor.quantization is None or tensor.quantization.axis is None


def all_nodes(graph: Graph) -> Iterator[Node]:
    """The graph's nodes, with those of each loop's body just before the loop."""
    for node in graph.nodes:
        if isinstance(node.op, Loop):
            yield from all_nodes(node.op.body)
        yield node
