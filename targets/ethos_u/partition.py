"""Decides which layers the NPU runs. We rule some out, and Vela has the last word on the others."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence

from tinykiln.errors import UnsupportedError
from tinykiln.graph import Graph, Node
from tinykiln.targets.ethos_u.job import Job
from tinykiln.targets.ethos_u.regions import find_regions
from tinykiln.targets.ethos_u.subgraph import Subgraph
from tinykiln.targets.ethos_u.support import objection
from tinykiln.targets.ethos_u.vela import Aim, Refusal, Vela, VelaFailure

_ONLY_MOVES = "it only moves data, which is not worth a job on the NPU"


class Partition:
    def __init__(
        self, graph: Graph, vela: Vela, aim: Aim, held_back: Mapping[Node, str] | None = None
    ) -> None:
        """`held_back` are layers that must stay on the CPU, with the reasons."""
        self.graph, self.vela, self.aim = graph, vela, aim
        self.reasons = {
            node: reason for node in graph.layers if (reason := objection(node, vela.settings.npu))
        } | dict(held_back or {})
        """Why each of the CPU's layers is there."""
        self.regions = self._settle()
        offloaded = {node for region in self.regions for node in region.layers}
        self.reasons = {x: self.reasons.get(x, _ONLY_MOVES) for x in graph.layers if x not in offloaded}

    def job(self, region: Subgraph, aim: Aim) -> Job:
        """If the job for this aim is refused, the one that was accepted."""
        try:
            return region.best_job(self.vela, aim)
        except Refusal:
            return region.best_job(self.vela, self.aim)
        except VelaFailure as failure:
            raise _failure(failure, region.layers) from None

    def _settle(self) -> list[Subgraph]:
        """Most models go through whole, so single layers are tried only once a region has not."""
        accepted: dict[tuple[Node, ...], Subgraph] = {}
        untried = set(self.graph.layers)
        while True:
            found = [tuple(x) for x in find_regions(self.graph, set(self.graph.layers) - self.reasons.keys())]
            for layers in (layers for layers in found if layers not in accepted):
                if self._problem(region := Subgraph(layers)):
                    self._find_culprits(layers, [node for node in layers if node in untried])
                    untried.difference_update(layers)
                    break
                accepted[layers] = region
            else:
                return [accepted[layers] for layers in found]

    def _problem(self, region: Subgraph) -> Refusal | VelaFailure | None:
        try:
            region.job(self.vela, self.aim)
        except Refusal as refusal:
            return refusal
        except VelaFailure as failure:
            if failure.hung:
                raise _failure(failure, region.layers) from None
            return failure
        return None

    def _find_culprits(self, layers: Sequence[Node], suspects: Sequence[Node]) -> None:
        """Those that fail alone, or else the first that fails together with the layers before it."""
        if [node for node in suspects if self._rules_out([node])]:
            return
        count = bisect_left(
            range(len(layers)), True, 1, key=lambda n: bool(self._problem(Subgraph(layers[:n])))
        )
        if not self._rules_out(layers[:count]):
            raise _failure(VelaFailure("gave different answers to one question"), layers)

    def _rules_out(self, layers: Sequence[Node]) -> bool:
        problem = self._problem(Subgraph(layers))
        if isinstance(problem, VelaFailure):
            raise _failure(problem, layers)
        if problem:
            self.reasons[layers[-1]] = f"{'after the layers before it, ' * (len(layers) > 1)}{problem}"
        return problem is not None


def _failure(failure: VelaFailure, layers: Sequence[Node]) -> UnsupportedError:
    first, last = layers[0], layers[-1]
    what = (
        f"{last.op.kind} {last.name!r}"
        if first is last
        else f"the layers from {first.name!r} to {last.name!r}"
    )
    return UnsupportedError(
        f"Vela, Arm's compiler for the NPU, {failure} on {what}.",
        "Check that ethos-u-vela is installed correctly, and check any --vela-config file. If other models "
        "compile, the fault is Vela's: change that part of the model, or compile with --cpu alone.",
    )
