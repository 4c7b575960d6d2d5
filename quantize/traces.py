"""Running a graph on many samples at once, with a view of every tensor at every step.

An occasion is one computation of a graph: a sample for the model, and a step of a sample for a loop's body.
Its number is the same in the float model and the quantized one, though a condition may give them different
sets of occasions. Each array here is a batch, with an entry for each occasion.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from tinykiln import ops
from tinykiln.graph import Array, Graph, Node, Output
from tinykiln.graph.state import initial_value
from tinykiln.ops.ranking import NonMaxSuppression, TopK
from tinykiln.quantize.batches import Kernel, batched, repeated
from tinykiln.quantize.loops import all_tensors

Samples = Iterable[Sequence[Array]]
"""It is gone through several times. A sample has an array for each input."""
Values = dict[Output, Array]
Change = Callable[[Array, Array], Array]
"""From a tensor's values and their occasions to the values that its readers get instead."""
_Steps = list[tuple[Node, tuple[Output, ...]]]
_MOST_SAMPLES = 64
_MOST_ELEMENTS = 1 << 16
"""In one tensor. More would leave the processor's cache."""
_MOST_BYTES = 64 << 20


@dataclass(frozen=True, eq=False)
class Trace:
    values: Values
    """Without the tensors of a body that never ran."""
    occasions: dict[Graph, Array]
    """In rising order."""

    def on(self, tensor: Output, occasions: Array) -> tuple[Array, Array]:
        """The tensor's values on these occasions, zero where it has none, and which of them it has."""
        values = np.zeros((len(occasions), *tensor.shape), tensor.element_type.dtype)
        if tensor not in self.values:
            return values, np.zeros(len(occasions), bool)
        known = self.occasions[tensor.node.graph]
        places = np.minimum(np.searchsorted(known, occasions), len(known) - 1)
        found = known[places] == occasions
        values[found] = self.values[tensor][places[found]]
        return values, found


@dataclass
class _Session:
    changes: Mapping[Output, Change]
    watched: Mapping[Graph, Sequence[Output]]
    seen: dict[Graph, list[tuple[Array, list[Array]]]] = field(default_factory=lambda: defaultdict(list))

    def trace(self) -> Trace:
        trace = Trace({}, {})
        for graph, pieces in self.seen.items():
            occasions, values = zip(*pieces, strict=True)
            joined = [_joined(each) for each in (occasions, *zip(*values, strict=True))]
            order = np.argsort(joined[0]) if len(pieces) > 1 else slice(None)
            trace.occasions[graph], *ordered = (each[order] for each in joined)
            trace.values.update(zip(self.watched[graph], ordered, strict=True))
        return trace


def _joined(pieces: Sequence[Array]) -> Array:
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


def picks(graph: Graph) -> list[Output]:
    return [node.output for node in graph.layers if isinstance(node.op, TopK | NonMaxSuppression)]


def same_picks(values: Values, graph: Graph, other: Graph) -> Values:
    """What to give another form of a model, so that it picks the same boxes.

    Near ties change places with any rounding. That would make whole rows differ, though no value is wrong.
    """
    ours, theirs = picks(graph), picks(other)
    is_alike = [x.shape for x in ours] == [x.shape for x in theirs]
    return {twin: values[x] for x, twin in zip(ours, theirs, strict=True)} if is_alike else {}


class Runner:
    """Gives what `ops.execute` does for each sample. The graph must not change while it is in use."""

    def __init__(self, graph: Graph, constants: Values | None = None) -> None:
        """`constants` gives other values to some float constants."""
        self.graph, self._constants = graph, constants or {}
        self._kernels: dict[tuple[Node, int], Kernel] = {}
        self._plans: dict[tuple[Graph, int], tuple[Values, _Steps]] = {}
        self._tensors: dict[Graph, list[Output]] = defaultdict(list)
        for x in dict.fromkeys([*all_tensors(graph), *graph.outputs]):
            self._tensors[x.node.graph].append(x)
        self._tensors, self._results = dict(self._tensors), {graph: [*graph.outputs, *picks(graph)]}

    def play(
        self,
        given: Values,
        runs: int = 1,
        *,
        state: Values | None = None,
        changes: Mapping[Output, Change] | None = None,
        only_outputs: bool = False,
    ) -> Trace:
        """`given` has the inputs, and any tensors that need not be computed again.

        Its samples are recordings of `runs` samples each. They start from `state`, which is updated, or from
        a reset.
        """
        graph, state = self.graph, {} if state is None else state
        session = _Session(changes or {}, self._results if only_outputs else self._tensors)
        occasions = np.arange(len(next(iter(given.values()))))
        for variable in graph.updates.keys() - state.keys():
            state[variable] = repeated(initial_value(variable), len(occasions) // runs)
        with np.errstate(all="ignore"):
            for run in range(runs):
                known = state | {x: values[run::runs] for x, values in given.items()}
                values = self._run(graph, known, occasions[run::runs], session)
                state |= {variable: values[new] for variable, new in graph.updates.items()}
        return session.trace()

    def evaluate(self, node: Node, operands: Sequence[Array]) -> Sequence[Array]:
        """One layer, of the graph or of a body in it."""
        with np.errstate(all="ignore"):
            return self._evaluate(node, operands, np.arange(len(operands[0])), _Session({}, {}))

    def run_part(self, nodes: Sequence[Node], given: Values, changes: Mapping[Output, Change]) -> Values:
        """Some of the graph's layers, in order, from what they read."""
        occasions = np.arange(len(next(iter(given.values()))))
        values = self._plan(self.graph, len(occasions))[0] | given
        with np.errstate(all="ignore"):
            self._fill(values, [(node, node.outputs) for node in nodes], occasions, _Session(changes, {}))
        return values

    def _run(self, graph: Graph, given: Values, occasions: Array, session: _Session) -> Values:
        constants, nodes = self._plan(graph, len(occasions))
        values = constants | given
        self._fill(values, nodes, occasions, session)
        if graph in session.watched:
            session.seen[graph].append((occasions, [values[x] for x in session.watched[graph]]))
        return values

    def _fill(self, values: Values, nodes: _Steps, occasions: Array, session: _Session) -> None:
        for node, outputs in nodes:
            if outputs[0] not in values:
                results = self._evaluate(node, [values[x] for x in node.inputs], occasions, session)
                values.update(zip(outputs, results, strict=True))
            for x in outputs if session.changes else ():
                if change := session.changes.get(x):
                    values[x] = change(values[x], occasions)

    def _plan(self, graph: Graph, count: int) -> tuple[Values, _Steps]:
        if (graph, count) not in self._plans:
            nodes = graph.nodes
            constants = [n.output for n in nodes if n.output.is_constant]
            self._plans[graph, count] = (
                {x: repeated(self._constants.get(x, x.value), count) for x in constants},
                [(n, n.outputs) for n in nodes if not n.output.is_constant],
            )
        return self._plans[graph, count]

    def _evaluate(
        self, node: Node, operands: Sequence[Array], occasions: Array, session: _Session
    ) -> Sequence[Array]:
        if isinstance(node.op, ops.Loop):
            return self._loop(node.op, node, list(operands), occasions, session)
        if (key := (node, len(occasions))) not in self._kernels:
            self._kernels[key] = batched(*key)
        return self._kernels[key](*operands)

    def _loop(
        self, op: ops.Loop, node: Node, held: list[Array], occasions: Array, session: _Session
    ) -> list[Array]:
        """The samples take their steps together, and each drops out when its condition fails."""
        gathered = {
            output: repeated(x.type.zeros(), len(occasions)).copy()
            for output, x in zip(op.outputs, node.outputs, strict=True)
            if isinstance(output, ops.Concatenated)
        }
        for step in range(op.trips):
            live = slice(None) if op.condition is None else held[op.condition].ravel()
            if not len(numbers := occasions[live] * op.trips + step):
                break
            given = {}
            for inner, role, value in zip(op.body.inputs, op.roles, held, strict=True):
                if isinstance(role, ops.LoopIterator):
                    value = np.moveaxis(value, role.axis + 1, 0)[-1 - step if role.reverse else step]
                given[inner] = value[live]
            found = self._run(op.body, given, numbers, session)
            for position in op.recurrences:
                held[position] = held[position].copy()
                held[position][live] = found[op.next_value(position)]
            for output, result in gathered.items():
                place = np.moveaxis(result, output.axis + 1, 0)[output.position(step)]
                place[live] = found[op.body.outputs[output.value]]
        return [
            held[each.recurrence] if isinstance(each, ops.LastValue) else gathered[each]
            for each in op.outputs
        ]


def over_steps(graph: Graph, cost: Callable[[Node], float]) -> float:
    """The sum of each layer's cost, for every time that one sample may run it."""
    return sum(
        cost(node) + (node.op.trips * over_steps(node.op.body, cost) if isinstance(node.op, ops.Loop) else 0)
        for node in graph.layers
    )


def trace_size(graph: Graph) -> int:
    """The most bytes for one sample."""
    return max(1, int(over_steps(graph, lambda node: sum(4 * math.prod(x.shape) for x in node.outputs))))


def batch_size(graph: Graph) -> int:
    largest = max(math.prod(x.shape) for x in all_tensors(graph))
    return max(1, min(_MOST_SAMPLES, _MOST_ELEMENTS // largest, _MOST_BYTES // trace_size(graph)))


class BatchPlayer:
    """Plays batch after batch: each sample from a reset or, as a `sequence`, all as one recording."""

    def __init__(self, graph: Graph, sequence: bool, *, only_outputs: bool = False) -> None:
        self._runner, self._only_outputs = Runner(graph), only_outputs
        self._state: Values | None = {} if sequence and graph.updates else None

    def play(self, inputs: Sequence[Array], known: Values | None = None) -> Values:
        given = dict(zip(self._runner.graph.inputs, inputs, strict=True)) | (known or {})
        runs = 1 if self._state is None else len(inputs[0])
        return self._runner.play(given, runs, state=self._state, only_outputs=self._only_outputs).values
