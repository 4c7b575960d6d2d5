"""Which float tensor each tensor of another tool's quantized model stands for.

Converters rename and fuse layers, so names cannot tell. Each quantized layer is instead run on the float
values of its inputs, and matched with the float tensor that its result is closest to. Two loops whose results
match have their bodies matched in the same way.
"""

import math

import numpy as np

from tinykiln import ops
from tinykiln.errors import InputError
from tinykiln.graph import Array, ElementType, Graph, Node, Output
from tinykiln.ops.elementwise import is_quantized
from tinykiln.quantize.activation_cache import ActivationCache
from tinykiln.quantize.batches import repeated
from tinykiln.quantize.traces import Runner, Values
from tinykiln.quantize.values import is_real, meant, stored

_MOST_ERROR = 0.7
"""Of the float tensor's power. A layer that is further off than this is taken to have no counterpart."""


def check_comparable(reference: Graph, quantized: Graph) -> None:
    for side in ("inputs", "outputs"):
        ours, theirs = ([x.shape for x in getattr(graph, side)] for graph in (reference, quantized))
        if ours != theirs:
            shapes = f"{[list(shape) for shape in ours]} and {[list(shape) for shape in theirs]}"
            raise InputError(
                f"The two models' {side} have different shapes: {shapes}.",
                "Give --compare a model that was quantized from MODEL.",
            )


def match_tensors(cached: ActivationCache, quantized: Graph) -> dict[Output, Output]:
    matcher = _Matcher(cached, quantized)
    matcher.match(quantized, cached.graph)
    return matcher.origins


class _Matcher:
    def __init__(self, cached: ActivationCache, quantized: Graph) -> None:
        self._runner, self._wanted = Runner(quantized), cached.traces[0]
        self._actual = cached.replay(self._runner, self._wanted)
        self.origins = dict(zip(quantized.inputs, cached.graph.inputs, strict=True))

    def match(self, theirs: Graph, ours: Graph) -> None:
        origins, count = self.origins, len(self._wanted.occasions[ours])
        order = {x: index for index, node in enumerate(ours.nodes) for x in node.outputs}
        results, errors = Values(), dict[Output, float]()

        def operand(x: Output) -> Array:
            if x in origins:
                return stored(self._wanted.values[origins[x]].reshape(count, *x.shape), x.type)
            return repeated(x.value, count) if x.is_constant else results[x]

        def unmatch_terms(node: Node) -> None:
            """The larger term of a sum resembles the float sum, but the sum itself does so better."""
            terms = [x for x in node.inputs if x in errors and x.sole_user]
            values = self._runner.evaluate(
                node, [results[x] if x in terms else operand(x) for x in node.inputs]
            )
            for x in terms:
                if self._closest(node.output, values[0], [origins[x]])[1] < errors[x] / 2:
                    del origins[x], errors[x]

        for node in theirs.nodes:
            if node.output.is_constant or node.output in origins:
                continue
            if isinstance(node.op, ops.Additive):
                unmatch_terms(node)
            if node.inputs:
                found = self._runner.evaluate(node, list(map(operand, node.inputs)))
                earliest = max((order[origins[x]] for x in node.inputs if x in origins), default=0)
                candidates = [x for x, index in order.items() if index >= earliest]
            else:
                found = [self._actual.values[node.output]]
                candidates = [x for x in order if type(x.node.op) is type(node.op)]
            for tensor, values in zip(node.outputs, found, strict=True):
                results[tensor] = values
                origin, error = self._closest(tensor, values, candidates)
                if origin and error < _MOST_ERROR:
                    origins[tensor], errors[tensor] = origin, error
            if isinstance(node.op, ops.Loop) and (body := self._float_body(node, node.op.body)):
                self.match(node.op.body, body)

    def _closest(
        self, tensor: Output, values: Array, candidates: list[Output]
    ) -> tuple[Output | None, float]:
        """With its error."""
        if not is_quantized(tensor) and tensor.element_type is not ElementType.FLOAT32:
            return None, math.inf
        got, errors = meant(values, tensor.type).ravel().astype(np.float64), {}
        for x in candidates:
            if is_real(x) and math.prod(x.shape) == math.prod(tensor.shape):
                wanted = self._wanted.values[x].ravel()
                error = np.square(got - wanted).sum() / (np.square(wanted, dtype=np.float64).sum() + 1e-30)
                errors[x] = (error, x.shape != tensor.shape)
        best = min(errors, key=errors.__getitem__, default=None)
        return best, float(errors[best][0]) if best else math.inf

    def _float_body(self, loop: Node, body: Graph) -> Graph | None:
        """That of a float loop which gives the same results in the same steps."""
        steps = self._actual.occasions.get(body)
        for origin in filter(None, map(self.origins.get, loop.outputs)):
            while isinstance(origin.node.op, ops.Movement):
                origin = origin.node.inputs[0]
            op = origin.node.op
            if isinstance(op, ops.Loop) and steps is not None:
                return op.body if np.array_equal(steps, self._wanted.occasions.get(op.body, ())) else None
        return None
