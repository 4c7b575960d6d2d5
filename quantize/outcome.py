"""How the quantized model's outputs compare with the float model's, over a whole data set."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tinykiln.graph import Array, Graph
from tinykiln.metrics import Top1, output_name
from tinykiln.ops.stacked import stacks_of
from tinykiln.quantize.threads import in_order, threads_for
from tinykiln.quantize.traces import BatchPlayer, Samples, Values, batch_size, same_picks
from tinykiln.quantize.values import decibels, meant, stored

MOST_LISTED_CHANGES = 200
_MOST_CLASSES = 1024
Watch = Callable[[Sequence[Array], Sequence[Array], Sequence[Array]], None]
"""It is shown a batch of the inputs, the float model's outputs and the quantized model's."""


@dataclass(frozen=True)
class OutputError:
    """The error in one output of the quantized model."""

    name: str
    snr_db: float
    """The signal-to-noise ratio."""
    rmse: float
    max_error: float
    cosine: float
    """The cosine similarity to the float output."""


@dataclass(frozen=True)
class ChangedSample:
    index: int
    float_class: int
    quantized_class: int
    label: int | None


@dataclass(frozen=True)
class Measurement:
    samples: int
    outputs: tuple[OutputError, ...]
    agreement: float | None = None
    """The share of samples on which both models choose the same class. None for a model with no classes."""
    float_accuracy: float | None = None
    accuracy: float | None = None
    confusion: tuple[tuple[int, ...], ...] | None = None
    """Rows are the labels or, with none, the float model's classes. Columns are the quantized model's."""
    changed: tuple[ChangedSample, ...] = ()
    """The first MOST_LISTED_CHANGES of them."""


def real_outputs(graph: Graph, sequence: bool = False) -> Callable[[Sequence[Array]], list[Array]]:
    """The model as a function from a batch of each input to a batch of each output, all real values."""
    return _RealPlayer(graph, sequence)


class _RealPlayer:
    def __init__(self, graph: Graph, sequence: bool) -> None:
        self._graph, self._player = graph, BatchPlayer(graph, sequence, only_outputs=True)

    def __call__(self, inputs: Sequence[Array], known: Values | None = None) -> list[Array]:
        return self.outputs(self.play(inputs, known))

    def play(self, inputs: Sequence[Array], known: Values | None = None) -> Values:
        given = [stored(batch, x.type) for batch, x in zip(inputs, self._graph.inputs, strict=True)]
        return self._player.play(given, known)

    def outputs(self, values: Values) -> list[Array]:
        return [meant(values[x], x.type) for x in self._graph.outputs]


def compare_outputs(
    reference: Graph,
    quantized: Graph,
    samples: Samples,
    labels: Array | None,
    *,
    sequence: bool = False,
    classifier: Top1 | None = None,
    watch: Watch = lambda inputs, wanted, got: None,
    score: Watch = lambda inputs, wanted, got: None,
) -> Measurement:
    """`watch` and the errors take the quantized model with the float one's picks, `score` with its own."""
    sums, worst = np.zeros((len(reference.outputs), 4)), np.zeros(len(reference.outputs))
    count, chosen = 0, list[tuple[int, int]]()
    exact, rounded, steered = (_RealPlayer(graph, sequence) for graph in (reference, quantized, quantized))

    def played(inputs: list[Array]) -> tuple[list[Array], ...]:
        values, own = exact.play(inputs), rounded(inputs)
        known = same_picks(values, reference, quantized)
        return inputs, exact.outputs(values), own, steered(inputs, known) if known else own

    batches = stacks_of(samples, batch_size(reference))
    for inputs, wanted, own, got in in_order(played, batches, threads_for(reference, sequence)):
        count += len(inputs[0])
        score(inputs, wanted, own)
        if classifier:
            named = (map(classifier.predict, zip(*each, strict=True)) for each in (wanted, own))
            chosen += zip(*named, strict=True)
        watch(inputs, wanted, got)
        for index, pair in enumerate(zip(wanted, got, strict=True)):
            a, b = (np.nan_to_num(each.ravel(), posinf=0, neginf=0).astype(np.float64) for each in pair)
            sums[index] += a @ a, b @ b, a @ b, (a - b) @ (a - b)
            worst[index] = max(worst[index], np.abs(a - b).max())
    errors = tuple(
        OutputError(
            output_name(output),
            decibels(power, noise),
            math.sqrt(noise / count / math.prod(output.shape)),
            float(largest),
            float(product / (math.sqrt(power * theirs) or 1)),
        )
        for output, (power, theirs, product, noise), largest in zip(
            reference.outputs, sums, worst, strict=True
        )
    )
    if classifier is None:
        return Measurement(count, errors)
    classes, (before, after) = classifier.classes, np.array(chosen).T
    confusion = np.zeros((classes, classes), int) if classes <= _MOST_CLASSES else None
    if confusion is not None:
        np.add.at(confusion, (before if labels is None else labels, after), 1)
    changed = np.flatnonzero(before != after)[:MOST_LISTED_CHANGES].tolist()
    return Measurement(
        count,
        errors,
        agreement=float(np.mean(before == after)),
        float_accuracy=None if labels is None else float(np.mean(before == labels)),
        accuracy=None if labels is None else float(np.mean(after == labels)),
        confusion=None if confusion is None else tuple(map(tuple, confusion.tolist())),
        changed=tuple(
            ChangedSample(i, chosen[i][0], chosen[i][1], None if labels is None else int(labels[i]))
            for i in changed
        ),
    )
