"""What a library must give for a sample.

That is the executor's result on the graph as imported. But floats agree only within a bound, and a quantizer
or a comparison can turn their last bit into a whole step. So the floats that reach such a layer are also
computed as the library does, after the same rewrites and with its kernels' roundings. If those lie within the
bound they take the place of the executor's, and the integers that follow must be equal again.
"""

import itertools
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from tinykiln.graph import Array, Graph, Node, Op, Output
from tinykiln.ops import Loop, execute, trace
from tinykiln.ops.core_floats import crossings, on_core
from tinykiln.ops.executor import Rowwise
from tinykiln.ops.stacked import execute_stacked, repeated, stack_size, trace_stacked
from tinykiln.ops.variants import Variant, changed
from tinykiln.passes.elementwise import join_tables
from tinykiln.passes.pipeline import simplify

FLOAT_BOUND = 1e-3
"""As a share of a tensor's largest magnitude."""


class Reference:
    """With `sequence`, the state carries on from each sample to the next."""

    def __init__(self, graph: Graph, has_fpu: bool, sequence: bool = False) -> None:
        self._graph, self._on_core, self._sequence = graph, on_core(has_fpu), sequence and bool(graph.updates)
        self._crossings = set(crossings(graph))
        self._state, self._compiled_state = dict[Output, Array](), dict[Output, Array]()

    @cached_property
    def _compiled(self) -> tuple[Graph, list[Node]]:
        graph = simplify(self._graph)
        join_tables(graph)
        return graph, list(crossings(graph))

    @property
    def variant(self) -> Variant | None:
        """For a graph that has been rewritten already: the arithmetic with which it gives the same."""
        return self._on_core if self._crossings and self._compiled[1] else None

    def reset(self) -> None:
        self._state.clear()
        self._compiled_state.clear()

    def many(self, samples: Sequence[Array], like: Sequence[Array]) -> list[Array]:
        """As `outputs` for each sample in turn, and far faster. Every array has a first axis of samples."""
        if self.variant is None:
            return execute_stacked(self._graph, samples, self._state if self._sequence else None)
        if self._sequence and not any(isinstance(node.op, Loop | Rowwise) for node in self._crossings):
            size = stack_size(self._graph)
            parts = [
                self._recorded([x[at : at + size] for x in samples]) for at in range(0, len(samples[0]), size)
            ]
            return [np.concatenate(stacks) for stacks in zip(*parts, strict=True)]
        found = [x.copy() for x in like] if self._sequence else execute_stacked(self._graph, samples)
        for at in range(len(samples[0])):
            theirs = [x[at, ...] for x in like]
            if self._sequence or not _agree([x[at, ...] for x in found], theirs):
                for stack, value in zip(found, self.outputs([x[at, ...] for x in samples]), strict=True):
                    stack[at] = value
        return found

    def outputs(self, sample: Sequence[Array], like: Sequence[Array] | None = None) -> list[Array]:
        """`like` is what the library gave. It only saves the slower work where that would change nothing."""
        if not self._sequence:
            self.reset()
            if like is not None and self._crossings and _agree(plain := execute(self._graph, sample), like):
                return plain
        if self.variant is None:
            return execute(self._graph, sample, self._state)
        compiled, places = self._compiled
        values = trace(compiled, sample, self._compiled_state, self._on_core)
        on_board = [values[x] for node in places for x in node.inputs if values[x].dtype.kind == "f"]
        values = trace(self._graph, sample, self._state, self._following([on_board]))
        return [values[x] for x in self._graph.outputs]

    def _recorded(self, stacks: Sequence[Array]) -> list[Array]:
        """The next calls of a recording."""
        (compiled, places), count = self._compiled, len(stacks[0])
        values = trace_stacked(compiled, stacks, self._compiled_state, self._on_core)
        floats = [
            repeated(values[x], count) for node in places for x in node.inputs if values[x].dtype.kind == "f"
        ]
        on_board = [[x[at, ...] for x in floats] for at in range(count)]
        values = trace_stacked(self._graph, stacks, self._state, self._following(on_board))
        return [repeated(values[x], count) for x in self._graph.outputs]

    def _following(self, on_board: Sequence[Sequence[Array]]) -> Variant:
        """`on_board` has the library's floats for each call, in the order that a crossing gets them."""
        in_loops = any(isinstance(node.op, Loop) for node in self._compiled[1])

        def following(node: Node) -> Op:
            if node not in self._crossings:
                return node.op
            # Nothing inside a loop can be put in place, so all of it is computed as on the core.
            op = self._on_core(node) if isinstance(node.op, Loop) and in_loops else node.op
            calls = iter(on_board)

            def evaluate(_: Op, node: Node, *operands: Array) -> Sequence[Array]:
                pairs, floats = zip(node.inputs, operands, strict=True), next(calls)
                return op.evaluate(node, *(v if x.is_constant else _nearest(v, floats) for x, v in pairs))

            return changed(op, evaluate=evaluate)

        return following


def _nearest(ours: Array, candidates: Sequence[Array]) -> Array:
    """The same floats as the library has them, if they are there within the bound."""
    if ours.dtype.kind != "f":
        return ours
    arranged = (each for x in candidates if x.size == ours.size for each in _arrangements(x, ours.shape))
    gap, best = min(((_gap(ours, x), x) for x in arranged), key=lambda pair: pair[0], default=(0, ours))
    return best if gap <= FLOAT_BOUND else ours


def _arrangements(x: Array, shape: tuple[int, ...]) -> Iterator[Array]:
    """The rewrites may have moved a layer past a transpose or a reshape."""
    x = np.squeeze(x)
    for order in itertools.permutations(range(x.ndim)):
        yield x.transpose(order).reshape(shape)


def _agree(ours: Sequence[Array], theirs: Sequence[Array]) -> bool:
    return all(_gap(*pair) <= FLOAT_BOUND for pair in zip(ours, theirs, strict=True))


def _gap(ours: Array, theirs: Array) -> float:
    """As a share of the largest magnitude. Integers are equal or not."""
    differ = (ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs))
    if not differ.any():
        return 0
    largest = np.abs(ours).max(where=np.isfinite(ours), initial=0) if ours.dtype.kind == "f" else 0
    errors = np.abs(ours[differ].astype(np.float64) - theirs[differ])
    return float(errors.max() / largest) if largest and np.isfinite(errors).all() else np.inf
