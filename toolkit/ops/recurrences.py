"""A variable's value before each of many calls, found without stepping through them.

Each rule takes the nodes of the variable's cycle, and the stacks that are known. It gives None for a cycle
of another kind.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tinykiln.graph import Array, Node, Op, Output
from tinykiln.ops.elementwise import Elementwise
from tinykiln.ops.movement import Concatenation, Slice
from tinykiln.ops.ring import RingAdvance, RingWrite
from tinykiln.ops.signal import NoiseEstimate

_CALLS_FOR_A_ROUND = 6
"""A round over a stack costs about as much as stepping through so many calls."""


@dataclass(frozen=True)
class Cycle:
    variable: Output
    ops: Mapping[Node, Op]
    """In order, without the variable."""
    operands: Mapping[Output, Array]
    """What they take from outside it, with a row for each call."""
    first: Array
    count: int

    @property
    def update(self) -> Output:
        return self.variable.node.graph.updates[self.variable]

    def solved(self, evaluate: Callable[..., Sequence[Array]]) -> Array | None:
        """`evaluate` takes an operator, its node and a stack for each input."""
        for rule in (self._delayed, self._scanned, self._of_a_ring):
            if (found := rule()) is not None:
                return found
        return self._settled(evaluate)

    def _tail_of(self, kind: type[Op]) -> tuple[Node, int] | None:
        """If the variable keeps the end of such a node's result: that node, and the axis of time."""
        if list(map(type, self.ops.values())) != [kind, Slice]:
            return None
        (node, op), (kept, cut) = self.ops.items()
        assert isinstance(cut, Slice)
        axis = op.axis if isinstance(op, Concatenation) else len(node.output.shape) - 2
        ranges = list(map(range, node.output.shape))
        ranges[axis] = ranges[axis][-self.variable.shape[axis] :]
        fits = kept.output == self.update and kept.inputs[0] == node.output and list(cut.ranges) == ranges
        return (node, axis) if fits and list(node.inputs).count(self.variable) == 1 else None

    def _in_one_call(self, x: Output, axis: int) -> Array:
        stack = np.moveaxis(self.operands[x], 0, axis)
        return stack.reshape(*x.shape[:axis], -1, *x.shape[axis + 1 :])

    def _windows(self, line: Array, axis: int, step: int) -> Array:
        """Of the first value, followed by `line`."""
        whole = np.concatenate([self.first, line], axis)
        windows = np.moveaxis(sliding_window_view(whole, self.first.shape[axis], axis), axis, 0)
        return np.moveaxis(windows[::step][: self.count], -1, axis + 1)

    def _delayed(self) -> Array | None:
        """A delay line holds a window of all that has entered it."""
        if not (found := self._tail_of(Concatenation)):
            return None
        node, axis = found
        if len(node.inputs) != 2 or node.inputs[0] != self.variable:
            return None
        return self._windows(self._in_one_call(node.inputs[1], axis), axis, node.inputs[1].shape[axis])

    def _scanned(self) -> Array | None:
        """An operator that steps through frames can take those of all calls."""
        if not (found := self._tail_of(NoiseEstimate)):
            return None
        node, axis = found
        if node.inputs[1] != self.variable or not isinstance(op := self.ops[node], NoiseEstimate):
            return None
        line = op.compute(self._in_one_call(node.inputs[0], axis), self.first).astype(self.first.dtype)
        return self._windows(line, axis, node.output.shape[axis])

    def _of_a_ring(self) -> Array | None:
        """Its cursor goes round, and each of its rows holds the last frame that was written there."""
        node = self.update.node
        if list(self.ops) != [node] or node.inputs[0] != self.variable:
            return None
        if isinstance(op := self.ops[node], RingAdvance) and max(op.pulse - 1, self.first.item()) < op.rows:
            moved = self.first.item() + op.pulse * np.arange(self.count)[:, None]
            return np.asarray(np.where(moved < 0, moved, moved % op.rows), self.first.dtype)
        if not isinstance(op, RingWrite) or self.variable in node.inputs[1:]:
            return None
        (_, frames, cursor), size = node.inputs, self.first.shape[1]
        rows = self.operands[cursor][:-1] + np.arange(frames.shape[1])
        calls, places = np.nonzero(rows >= 0)
        sources = np.tile(np.arange(size), (self.count, 1))
        sources[calls + 1, rows[calls, places] % size] = size + calls * frames.shape[1] + places
        every = np.concatenate([self.first, self._in_one_call(frames, 1)], axis=1)
        return np.moveaxis(every[:, np.maximum.accumulate(sources)], 1, 0)

    def _settled(self, evaluate: Callable[..., Sequence[Array]]) -> Array | None:
        """A counter rests for most of the time. A guess that leads to itself is right, call by call."""
        if self.first.dtype.kind == "f" or not all(isinstance(op, Elementwise) for op in self.ops.values()):
            return None
        guess = np.repeat(self.first[None], self.count, axis=0)
        for _ in range(self.count // _CALLS_FOR_A_ROUND):
            values = {**self.operands, self.variable: guess}
            for node, op in self.ops.items():
                (values[node.output],) = evaluate(op, node, *(values[x] for x in node.inputs))
            following = np.concatenate([self.first[None], values[self.update][:-1]])
            if np.array_equal(following, guess):
                return guess
            guess = following
        return None
