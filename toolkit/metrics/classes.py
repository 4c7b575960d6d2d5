"""Which output names a class, and how. Every figure of accuracy or agreement follows this."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tinykiln import ops
from tinykiln.errors import InputError, a_few
from tinykiln.graph import Array, Graph, Output
from tinykiln.ops.intervals import value_ranges

_CLASS_WORDS = re.compile("class|cls|logit|prob|label|score", re.IGNORECASE)
_TRANSPARENT = (ops.Reshape, ops.Transpose, ops.Quantize, ops.Dequantize, ops.Cast)


@dataclass(frozen=True)
class Top1:
    """How a classifier's class is read."""

    output: int
    """Its position among the model's outputs."""
    name: str
    classes: int
    threshold: float = 0.5
    """A lone score above this is class 1."""
    numbers: tuple[int, ...] = ()
    """For an output that is a class's number, each class's."""

    @property
    def is_class_number(self) -> bool:
        return bool(self.numbers)

    def predict(self, outputs: Sequence[Array]) -> int:
        return int(self.classes_of(outputs[self.output].reshape(1, -1))[0])

    def classes_of(self, rows: Array) -> Array:
        """Like `predict`, from a row of this output's values for each sample."""
        if rows.shape[1] > 1:
            return np.asarray(rows.argmax(axis=1))
        if self.numbers:
            return np.asarray((rows == np.array(self.numbers)).argmax(axis=1))
        return np.asarray(rows[:, 0] > self.threshold, np.int64)


def find_classifier(graph: Graph, label_count: int | None = None, chosen: str | None = None) -> Top1 | None:
    """`label_count` is the number of classes that the data's labels imply. `chosen` is the user's output.

    Without either, only an output whose layers show that it chooses among classes counts.
    """
    if chosen is not None:
        position = output_position(graph, chosen)
        x = graph.outputs[position]
        plain = Top1(position, output_name(x), max(2, math.prod(x.shape)))
        return next((each for each in _readings(graph) if each.output == position), plain)

    def rank(top1: Top1) -> tuple[bool, ...]:
        return (
            max(top1.classes - 1, *top1.numbers, 0) + 1 >= (label_count or 0),
            top1.is_class_number,
            _chooses(graph.outputs[top1.output]),
            top1.classes == label_count,
            bool(_CLASS_WORDS.search(top1.name)),
        )

    plausible = (each for each in _readings(graph) if _is_plausible(graph, each, label_count))
    return max(plausible, key=rank, default=None)


def class_counts(graph: Graph) -> list[int]:
    """For each output that could name a class."""
    return [each.classes for each in _readings(graph)]


def target_sizes(graph: Graph) -> set[int]:
    """How many real values a sample's label may hold, if the model is a regression."""
    measures = (
        x for x in graph.outputs if not _chooses(x) or isinstance(last_layer(x).node.op, ops.Logistic)
    )
    sizes = [math.prod(x.shape) for x in measures]
    return {*sizes, sum(sizes)} - {0}


def output_name(x: Output) -> str:
    return str(x.annotations.get("output_name", x.name))


def output_position(graph: Graph, chosen: str) -> int:
    names = list(map(output_name, graph.outputs))
    for spellings in (names, list(map(str, range(len(names))))):
        if chosen in spellings:
            return spellings.index(chosen)
    listed = a_few([f"{at} {output_name(x)!r} ({x.type})" for at, x in enumerate(graph.outputs)])
    raise InputError(
        f"--accuracy-output names {chosen!r}, which is not an output.", f"The outputs are {listed}."
    )


def _readings(graph: Graph) -> Iterator[Top1]:
    """A lone value that is neither a probability nor a logit is a measure, such as an anomaly score."""
    has_lone_value = any(math.prod(x.shape) == 1 for x in graph.outputs)
    ranges = value_ranges(graph.outputs[0].node.graph) if has_lone_value else {}
    for position, x in enumerate(graph.outputs):
        name, size = output_name(x), math.prod(x.shape)
        if size != 1:
            if 0 < size == max(x.shape):
                yield Top1(position, name, size)
            continue
        low, high = ranges[x]
        if numbers := _class_numbers(x):
            yield Top1(position, name, max(2, len(numbers)), numbers=numbers)
        elif low < 0 < high:
            yield Top1(position, name, 2, threshold=0.0)
        elif 0 <= low < 0.5 < high <= 1:
            yield Top1(position, name, 2, threshold=0.5)


def _is_plausible(graph: Graph, top1: Top1, label_count: int | None) -> bool:
    """A decoder widens, or gives the input back. Its samples may have labels too, but only a few."""
    x = graph.outputs[top1.output]
    if _chooses(x):
        return True
    last, size, taken = last_layer(x).node, math.prod(x.shape), math.prod(graph.inputs[0].shape)
    features = last.inputs[0].shape[-1] if isinstance(last.op, ops.FullyConnected) else None
    if label_count is None:
        return features is not None and 1 < size < min(features, taken)
    if size == 1:  # Two classes may be numbered 1 and 2. More values are those of a regression.
        return label_count <= 3
    if size == taken or size > (features or size):
        return label_count >= size or label_count > max(2, size / 2)
    return True


def last_layer(x: Output) -> Output:
    while isinstance(x.node.op, _TRANSPARENT):
        x = x.node.inputs[0]
    return x


def _class_numbers(x: Output) -> tuple[int, ...]:
    """What an ArgMax can give, or a look-up of its result."""
    node = last_layer(x).node
    if isinstance(node.op, ops.Gather) and node.inputs[0].is_constant and _class_numbers(node.inputs[1]):
        table = node.inputs[0]
        is_whole = table.quantization is None and np.issubdtype(table.value.dtype, np.integer)
        return tuple(table.value.ravel().tolist()) if is_whole else ()
    if isinstance(node.op, ops.ArgMax | ops.ArgMin):
        return tuple(range(node.inputs[0].shape[node.op.axis]))
    return ()


def _chooses(x: Output) -> bool:
    op = last_layer(x).node.op
    if math.prod(x.shape) == 1:
        return isinstance(op, ops.Logistic) or bool(_class_numbers(x))
    return isinstance(op, ops.Softmax | ops.LogSoftmax)
