"""From labels as they are written to the numbers of the model's classes."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from tinykiln.errors import InputError
from tinykiln.formats.samples.options import SampleOptions
from tinykiln.formats.samples.shapes import without_units
from tinykiln.graph import Array, Graph
from tinykiln.metrics import class_counts

_ORDER_REMEDY = "List every class in the model's order with --labels, or pass --labels none to ignore them."
_POSITIVE = re.compile("pos(itives?)?|anomal(y|ies|ous)|abnormal")
_NEGATIVE = re.compile("neg(atives?)?|_?background([_ ]noise_?)?|normal")
_NORMAL = ("0", "false", "good", "healthy", "nominal", "ok")


def is_positive(label: str) -> bool | None:
    """Whether it is a name for what is to be detected, or for all else. None for any other name."""
    name = folded_label(label)
    return True if _POSITIVE.fullmatch(name) else False if _NEGATIVE.fullmatch(name) else None


def is_normal(label: str) -> bool:
    return is_positive(label) is False or folded_label(label) in _NORMAL


def most_classes(graph: Graph) -> int:
    """Of any output. A model with a single score tells two classes apart."""
    return max([2, math.prod(graph.outputs[0].shape), *class_counts(graph)])


def implied_classes(labels: Iterable[str], order: Sequence[str] | None) -> int:
    """How many classes the labels show that there are, at least."""
    names = {folded_label(label) for label in labels}
    if order:
        return len(order)
    return max([len(names), *(int(name) + 1 for name in names if re.fullmatch(r"\d{1,9}", name))])


def check_class_names(options: SampleOptions, graph: Graph) -> None:
    """A sequence model has its classes along one axis of some output, and a detector has them after a box."""
    if options.task in ("anomaly", "detect", "segment") or (
        options.intake and options.intake.scores_anomalies
    ):
        return
    names, tables = options.labels, [x.shape for x in graph.outputs if len(without_units(x.shape)) > 1]
    sizes = {
        most_classes(graph),
        *class_counts(graph),
        *(size for tensor in graph.outputs for size in tensor.shape[1:]),
        *(size - before for shape in tables for size in shape for before in (1, 4, 5)),
    }
    if names and len(names) not in sizes:
        raise InputError(
            f"--labels names {len(names)} classes, but the model's output is {graph.outputs[0].type}.",
            "List every class, in the model's order.",
        )


def plain_label(label: str) -> str:
    """3, 03, 3.0 and 3,00 are one label."""
    whole = re.fullmatch(r"\+?(-?\d{1,9})(?:[.,]0*)?", label.strip())
    return str(int(whole[1])) if whole else label.strip()


def folded_label(label: str) -> str:
    """The same for every way of typing a name."""
    return unicodedata.normalize("NFKC", plain_label(label)).casefold()


def listed(names: Sequence[str], most: int = 12) -> str:
    return ", ".join(repr(name[:40]) for name in names[:most]) + (", ..." if len(names) > most else "")


def number_classes(
    labels: Sequence[str],
    unsampled: Iterable[str],
    classes: int,
    order: tuple[str, ...] | None,
    name_of: Callable[[int], str],
) -> tuple[Array, tuple[str, ...] | None]:
    """Each label's class, and the classes' names if they have any. `unsampled` ones count for the order."""
    counts = Counter(labels)
    numbers = {label: plain_label(label) for label in counts}
    numeric = [label for label in counts if re.fullmatch(r"-?\d+([.,]\d+)?|nan", numbers[label])]
    if order is None and 2 * sum(counts[label] for label in numeric) <= len(labels):
        order = _sorted_names(counts + Counter(unsampled), classes, name_of(0))
    found = _by_name(list(counts), order or ())
    if len(found) < len(counts) and len(numeric) >= len(found):
        valid = {label: n for label, n in numbers.items() if n.isdecimal() and int(n) < classes}
        found = {label: int(number) for label, number in valid.items()} or found
    if strays := [label for label in counts if label not in found]:
        known = listed(order) if order else f"the model's {classes} classes, which count from 0"
        where = name_of(labels.index(strays[0]))
        raise InputError(f"{where}: the label {strays[0][:40]!r} is not one of {known}", _ORDER_REMEDY)
    return np.fromiter((found[label] for label in labels), np.int64, len(labels)), order


def _sorted_names(counts: Counter[str], classes: int, where: str) -> tuple[str, ...]:
    """As Keras, torchvision and scikit-learn order them. Letter case counts only if the model needs it to."""
    names = sorted(counts)
    if len(names) != classes:
        names = sorted({folded_label(name): name for name in sorted(names, key=counts.__getitem__)}.values())
    if len(names) != classes:
        raise InputError(
            f"{where}: the data has {len(names)} classes ({listed(names)}) and the model has {classes}, "
            "so their order is unknown",
            _ORDER_REMEDY,
        )
    return tuple(names)


def _by_name(labels: Sequence[str], order: Sequence[str]) -> dict[str, int]:
    exact = {name: number for number, name in enumerate(order)}
    loose = {folded_label(name): number for name, number in exact.items()}
    found = {label: exact.get(label, loose.get(folded_label(label))) for label in labels}
    return {label: number for label, number in found.items() if number is not None}
