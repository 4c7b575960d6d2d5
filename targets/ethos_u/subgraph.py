"""Some layers of a graph as a graph of their own, and as the file that Vela reads."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import count

from ai_edge_litert import schema_py_generated as schema

from tinykiln.errors import UnsupportedError
from tinykiln.formats.tflite import serialize
from tinykiln.graph import Graph, Node, Output, TensorType
from tinykiln.ops.unary import Sigmoidal
from tinykiln.targets.ethos_u.job import Job, OperatorCost
from tinykiln.targets.ethos_u.job_check import check_job
from tinykiln.targets.ethos_u.rewrites import CORRECTIONS, REWRITES, Rewrite
from tinykiln.targets.ethos_u.sigmoid import add_sigmoidal
from tinykiln.targets.ethos_u.tables import Tables, is_table
from tinykiln.targets.ethos_u.vela import Aim, Refusal, Vela, VelaFailure

TOLERATED_GROWTH = 1.03
"""Of the arena, in return for a faster or smaller model."""
_NAME = re.compile(r"t\d+\.(\d+)")
_Adder = Callable[[Node, Sequence[Output]], Output]


def _plain(type: TensorType) -> TensorType:
    """Row-major, and with int4 weights widened, on which Vela crashes."""
    return replace(
        type, layout=None, quantization=type.quantization and replace(type.quantization, bits=None)
    )


def _same(node: Node, operands: Sequence[Output]) -> Output:
    return Node(operands[0].node.graph, node.op, operands, [_plain(node.output.type)]).output


class Subgraph:
    def __init__(self, layers: Sequence[Node]) -> None:
        """`layers` are in running order."""
        self.layers, inside, results = layers, set(layers), set(layers[0].graph.results)
        operands = dict.fromkeys(x for node in layers for x in node.inputs)
        self.inputs = [x for x in operands if x.node not in inside and not x.is_constant]
        self.outputs = [
            x
            for x in (node.output for node in layers)
            if x in results or any(target.node not in inside for target in x.target_inputs)
        ]
        self._jobs: dict[Aim, Job] = {}
        self._best: dict[Aim, Job] = {}

    @cached_property
    def graph(self) -> Graph:
        return self._copy(_same)

    def job(self, vela: Vela, aim: Aim) -> Job:
        """Raises Refusal unless the NPU can run every layer. Its costs are by the places of `layers`."""
        if aim not in self._jobs:
            self._jobs[aim] = self._checked(self._compiled(vela, aim, ()), vela)
        return self._jobs[aim]

    def best_job(self, vela: Vela, aim: Aim) -> Job:
        """With each of the rewrites that Vela estimates to be a gain."""
        if aim not in self._best:
            best = plain = self.job(vela, aim)
            kept: list[Rewrite] = []
            for rewrite in REWRITES:
                if any(map(rewrite.fits, self.layers)):
                    with suppress(Refusal, VelaFailure):
                        job = self._compiled(vela, aim, [*kept, rewrite])
                        if _is_gain(job, best, plain, aim):
                            best = self._checked(job, vela)
                            kept.append(rewrite)
            self._best[aim] = best
        return self._best[aim]

    def _compiled(self, vela: Vela, aim: Aim, rewrites: Sequence[Rewrite]) -> Job:
        tables = Tables(lambda graph: vela.compile(serialize(graph), aim).weights)

        def add(node: Node, operands: Sequence[Output]) -> Output:
            if is_table(node):
                return tables.add(node, operands)
            if isinstance(node.op, Sigmoidal):
                return add_sigmoidal(node.op, node, operands[0], tables)
            chosen = next((each for each in (*CORRECTIONS, *rewrites) if each.fits(node)), None)
            return chosen.add(node, operands, tables) if chosen else _same(node, operands)

        try:
            model = serialize(self._copy(add))
        except UnsupportedError as error:
            raise Refusal(f"Vela reads TFLite, and {error.message.partition(': ')[2]}") from None
        job = vela.compile(model, aim)
        if (len(job.inputs), len(job.outputs)) != (len(self.inputs), len(self.outputs)):
            raise Refusal("Vela drops one of its inputs or results")
        return replace(job, weights=tables.filled(job.weights), costs=_by_layer(job.costs, model))

    def _checked(self, job: Job, vela: Vela) -> Job:
        if simulator := vela.settings.options.simulator:
            check_job(job, self.graph, vela.settings.npu.name, simulator)
        return job

    def _copy(self, add: _Adder) -> Graph:
        """Tensors are numbered, since the model's names may repeat, or be anything at all.

        A name ends with the place of the layer that the tensor was made for.
        """
        graph, numbers = Graph(), count()
        twins = {x: graph.add_input(_plain(x.type)) for x in self.inputs}
        for place, node in enumerate(self.layers):
            for x in (x for x in node.inputs if x not in twins):
                twins[x] = graph.add_constant(x.value, _plain(x.type).quantization)
            twins[node.output] = add(node, [twins[x] for x in node.inputs])
            unnamed = [twins[node.output]]
            while unnamed:
                if not _NAME.match((x := unnamed.pop()).annotations.get("name", "")):
                    x.annotations["name"] = f"t{next(numbers)}.{place}"
                    unnamed += x.node.inputs
        graph.outputs = [twins[x] for x in self.outputs]
        graph.prune()
        return graph


def _is_gain(job: Job, best: Job, plain: Job, aim: Aim) -> bool:
    """Only the fastest schedule may grow, and by little."""
    growth = TOLERATED_GROWTH if aim == Aim() else 1
    fits = job.scratch_size <= growth * plain.scratch_size and job.fast_size <= growth * plain.fast_size
    return fits and job.cycles < best.cycles


def _by_layer(costs: Sequence[OperatorCost], model: bytes) -> tuple[OperatorCost, ...]:
    """What cannot be traced to a layer counts with the operation before it."""
    main = schema.Model.GetRootAs(model).Subgraphs(0)
    place, placed = 0, []
    for cost in costs:
        if cost.operator >= 0:
            name = _NAME.match(main.Tensors(main.Operators(cost.operator).Outputs(0)).Name().decode())
            place = int(name[1]) if name else place
        placed.append(cost._replace(operator=place))
    return tuple(placed)
