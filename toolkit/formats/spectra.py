"""Finds the signal operators that a file has to spell with others.

They are faster and smaller as themselves, they stream, and the quantizer leaves them their range.
"""

import math
from collections.abc import Callable

import numpy as np

from tinykiln import ops
from tinykiln.graph import Array, ElementType, Graph, Node, Op, Output
from tinykiln.ops import signal
from tinykiln.ops.signal.butterflies import phasors

_Found = tuple[Op | None, Output] | None
"""An operator, if any is needed, and its input. Its result has the layer's elements, in the same order."""
_SPARSE = 0.25
LONGEST_MATRIX = 2048


def transform_matrix(length: int, samples: int) -> Array:
    """A row for each part of each bin."""
    turns = np.outer(np.arange(length // 2 + 1), np.arange(samples)) % length / length
    return phasors(turns, ElementType.FLOAT32, inverse=False).swapaxes(1, 2).reshape(-1, samples)


def _matrix(node: Node) -> Array | None:
    """Of a dense layer that does nothing else."""
    if not isinstance(node.op, ops.FullyConnected) or node.op.activation is not ops.Activation.NONE:
        return None
    _, weights, bias = node.inputs
    return weights.value if weights.element_type is ElementType.FLOAT32 and not bias.value.any() else None


def _transform(node: Node) -> _Found:
    if (
        (weights := _matrix(node)) is None
        or not 4 <= len(weights) <= LONGEST_MATRIX + 2
        or (weights[0] != 1).any()
    ):
        return None
    for length in (len(weights) - 2, len(weights) - 1):
        if weights.shape[1] <= length and np.array_equal(weights, transform_matrix(length, weights.shape[1])):
            return signal.Rfft(length), node.inputs[0]
    return None


def _filter_bank(node: Node) -> _Found:
    if (weights := _matrix(node)) is None:
        return None
    bank = signal.FilterBank(weights)
    return (bank, node.inputs[0]) if bank.spans[1].sum() <= _SPARSE * weights.size else None


def _squared(x: Output) -> Output | None:
    op, operands = x.node.op, x.node.inputs
    if isinstance(op, ops.Mul):
        return operands[0] if operands[0] == operands[1] and op.activation is ops.Activation.NONE else None
    if isinstance(op, ops.Pow):
        return operands[0] if operands[1].is_constant and operands[1].value.tolist() in (2, [2]) else None
    return operands[0] if isinstance(op, ops.Square) else None


def _power(node: Node) -> _Found:
    if not isinstance(node.op, ops.Sum) or not (z := _squared(node.inputs[0])):
        return None
    is_of_parts = len(z.shape) > 1 and z.shape[-1] == 2 and node.op.axes == (len(z.shape) - 1,)
    return (signal.Power(), z) if is_of_parts else None


def _unreshaped(x: Output) -> Output:
    return _unreshaped(x.node.inputs[0]) if isinstance(x.node.op, ops.Reshape) else x


def _rejoined(node: Node) -> _Found:
    """A spectrum's two parts, side by side again."""
    if node.op != ops.Concatenation(len(node.output.shape) - 1) or [x.shape[-1] for x in node.inputs] != [
        1,
        1,
    ]:
        return None
    real, imaginary = (_unreshaped(x).node for x in node.inputs)
    if len(real.inputs) != 1 or real.inputs != imaginary.inputs or (z := real.inputs[0]).shape[-1:] != (2,):
        return None
    parts = [ops.Slice((*map(range, z.shape[:-1]), range(i, i + 1))) for i in (0, 1)]
    return (None, z) if [real.op, imaginary.op] == parts else None


def _frames(node: Node) -> _Found:
    """tf.signal.frame gathers runs of pieces, each as long as what divides both a frame and a hop."""
    if not isinstance(node.op, ops.Gather) or node.op.batch_dims:
        return None
    (x, indices), axis = node.inputs, node.op.axis
    if not indices.is_constant or len(indices.shape) != 2 or indices.shape[0] < 2:
        return None
    (frames, length), hop, piece = indices.shape, int(indices.value[1, 0]), math.prod(x.shape[axis + 1 :])
    starts = range(0, x.shape[axis] - length + 1, max(hop, 1))
    if frames != len(starts) or not np.array_equal(indices.value, np.add.outer(starts, range(length))):
        return None
    samples = node.graph.add(ops.Reshape((*x.shape[:axis], x.shape[axis] * piece)), x, name=node.name)
    return signal.Frame(length * piece, hop * piece), samples


def _rewrite(graph: Graph, *rules: Callable[[Node], _Found]) -> None:
    for node in graph.layers:
        if node.output.element_type is ElementType.FLOAT32 and (
            found := next(filter(None, (rule(node) for rule in rules)), None)
        ):
            op, x = found
            result = graph.add(op, x, name=f"{node.name}/{op.kind.lower()}") if op else x
            node.output.replace(graph.add(ops.Reshape(node.output.shape), result))


def find_signal_operators(graph: Graph) -> None:
    _rewrite(graph, _transform)
    if any(isinstance(node.op, signal.Rfft) for node in graph.layers):
        _rewrite(graph, _frames, _rejoined, _power, _filter_bank)
        graph.prune()
