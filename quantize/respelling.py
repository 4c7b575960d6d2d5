"""Rewrites float layers as others that compute the same, and that quantize better."""

import math
from collections.abc import Mapping

import numpy as np

from tinykiln import ops
from tinykiln.formats.tflite.writer import separate_padding
from tinykiln.graph import ElementType, Graph, Node, Output
from tinykiln.passes.engine import Rule, rewrite
from tinykiln.quantize.observe import Moments

_WIDEST_DIVISORS = 16
"""The greatest over the least. Beyond this, eight bits are too few for their reciprocals."""


def _as_mean(op: ops.AveragePool, node: Node) -> Output | None:
    """A pool must keep its input's scale, though a whole map's average is far smaller. A mean need not."""
    (x,), window = node.inputs, op.window
    is_global = window.size == x.shape[1:3] and not any(window.before + window.after)
    plain = op.activation is ops.Activation.NONE and x.element_type is ElementType.FLOAT32
    return node.graph.add(ops.Mean((1, 2)), x) if is_global and plain else None


def _as_product(op: ops.Div | ops.Neg, node: Node) -> Output | None:
    """tflite-runtime has neither in int8, and has MUL."""
    x, *divisors = node.inputs
    if x.element_type is not ElementType.FLOAT32 or not all(each.is_constant for each in divisors):
        return None
    with np.errstate(all="ignore"):
        factor = np.asarray(1 / divisors[0].value if divisors else -1, np.float32)
    if not np.isfinite(factor).all():
        return None
    product = ops.Mul(activation=op.activation) if isinstance(op, ops.Div) else ops.Mul()
    return node.graph.add(product, x, node.graph.add_constant(factor))


def _as_square(op: ops.Pow, node: Node) -> Output | None:
    x, exponent = node.inputs
    is_square = exponent.is_constant and (exponent.value == 2).all() and x.shape == node.output.shape
    return node.graph.add(ops.Square(), x) if is_square and x.element_type is ElementType.FLOAT32 else None


def _without_zeros(op: ops.Add, node: Node) -> Output | None:
    """ONNX's Attention adds a mask and selects rows even where nothing is masked."""
    x, other = node.inputs
    is_idle = other.is_constant and not other.value.any() and op.activation is ops.Activation.NONE
    return _in_place_of(node, x) if is_idle else None


def _always_chosen(op: ops.Select, node: Node) -> Output | None:
    condition, *choices = node.inputs
    if not condition.is_constant or condition.value.any() != condition.value.all():
        return None
    return _in_place_of(node, choices[not condition.value.any()])


def _in_place_of(node: Node, x: Output) -> Output | None:
    fits = x.shape == node.output.shape and x.element_type is ElementType.FLOAT32
    return x if fits and node.output not in node.graph.results else None


def multiply_by_reciprocals(graph: Graph, moments: Mapping[Output, Moments]) -> bool:
    """Where many values share a divisor, as in a layer norm of ONNX before opset 17. Gives whether any do."""
    changed = []

    def as_product(op: ops.Div, node: Node) -> Output | None:
        x, divisor = node.inputs
        if divisor not in moments or math.prod(divisor.shape) >= math.prod(x.shape):
            return None
        low, high = moments[divisor].range
        if not 0 < high <= _WIDEST_DIVISORS * low:
            return None
        changed.append(node)
        if isinstance(divisor.node.op, ops.Sqrt):
            reciprocal = graph.add(ops.Rsqrt(), *divisor.node.inputs)
        else:
            reciprocal = graph.add(ops.Div(), graph.add_constant(np.ones((), np.float32)), divisor)
        reciprocal.annotations["name"] = f"{node.name}/reciprocal"
        return graph.add(ops.Mul(activation=op.activation), x, reciprocal)

    rewrite(graph, [(ops.Div, as_product)])
    graph.prune()
    return bool(changed)


def prefer_quantized_forms(graph: Graph) -> None:
    # TFLite can say an odd padding of an average only with a multiplication, which needs a range too.
    separate_padding(graph, [node for node in graph.layers if isinstance(node.op, ops.AveragePool)])
    graph.prune()
    products: list[Rule] = [(ops.Div, _as_product), (ops.Neg, _as_product), (ops.Pow, _as_square)]
    idle: list[Rule] = [(ops.Add, _without_zeros), (ops.Select, _always_chosen)]
    rewrite(graph, [(ops.AveragePool, _as_mean), *products, *idle])
