"""A model that finds boxes, or only where things are."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from tinykiln.errors import InputError
from tinykiln.flows.tasks.pictures import Gallery, Viewer
from tinykiln.flows.tasks.task import Figures, Tally, Task, Trial, by_class
from tinykiln.formats import SampleSet
from tinykiln.formats.samples.classes import folded_label, listed
from tinykiln.frontends.boxes import BoxDecoder
from tinykiln.frontends.heads import find_head, require_head
from tinykiln.graph import Array, ElementType, Graph, TensorType
from tinykiln.metrics import Scorecard, output_name
from tinykiln.metrics.overlap import (
    COCO_OVERLAPS,
    HIT,
    MISS,
    Boxes,
    average_precisions,
    centres_inside,
    match,
    overlaps,
)
from tinykiln.metrics.scorecard import Box, Finding, Overlay
from tinykiln.ops.stacked import execute_stacked

_NAME_THEM = "List the model's classes in its order with --labels, or pass --labels none."


@dataclass(frozen=True, eq=False)
class Detect(Task):
    kind, headline, headline_title = "detect", "map50_95", "mAP50-95"

    decoder: BoxDecoder
    truth: Sequence[Boxes]
    """For each sample, with the model's classes."""
    class_names: tuple[str, ...]
    viewer: Viewer

    @staticmethod
    def suits(trial: Trial) -> bool:
        labels = trial.samples.options.labels or ()
        return trial.samples.has_boxes and bool(find_head(trial.model.opened.graph, None, labels))

    @classmethod
    def of(cls, trial: Trial) -> "Detect | None":
        samples, decoder, labels = trial.samples, trial.model.decoder, trial.samples.options.labels or ()
        if not samples.has_boxes:
            return None
        if not isinstance(decoder, BoxDecoder):
            decoder = BoxDecoder.of(require_head(trial.model.opened.graph, None, labels), labels)
        truth, names = _in_classes(samples, decoder)
        return (Locate if decoder.kind == "fomo" else cls)(decoder, truth, names, Viewer(trial))

    @property
    def output_name(self) -> str:
        return output_name(self.viewer.trial.graph.outputs[self.decoder.head.scores[0].output])

    @cached_property
    def labelled(self) -> dict[int, int]:
        """How many boxes each class has."""
        classes, counts = np.unique(
            np.concatenate([x.classes[x.scores > 0] for x in self.truth]), return_counts=True
        )
        return dict(zip(classes.tolist(), counts.tolist(), strict=True))

    def class_name(self, number: int) -> str:
        return self.class_names[number] if 0 <= number < len(self.class_names) else str(number)

    @property
    def names(self) -> list[str]:
        means = ["map50", "map50_95", *(f"ap.{self.class_name(x)}" for x in self.labelled)]
        return ["f1", "box_precision", "box_recall", *means * (type(self) is Detect)] * bool(self.labelled)

    def fits(self, found: Boxes, truth: Boxes) -> Array:
        return overlaps(found, truth)

    @cached_property
    def _decoding(self) -> Graph:
        """The library's layers, for the real values of the network's outputs."""
        graph = Graph()
        outputs = [
            graph.add_input(TensorType(ElementType.FLOAT32, x.shape))
            for x in self.viewer.trial.model.opened.graph.outputs
        ]
        graph.outputs = self.decoder.for_scoring().add(outputs)
        return graph

    def decoded(self, outputs: Sequence[Array]) -> Iterator[Boxes]:
        real = [x.astype(np.float32) for x in outputs[: len(self._decoding.inputs)]]
        for corners, scores, classes in zip(*execute_stacked(self._decoding, real), strict=True):
            yield Boxes(classes, corners, scores)[classes >= 0]

    def tally(self) -> Tally:
        return _Matches(self)

    def findings(self, figures: Figures) -> Iterator[Finding]:
        if "map50" in figures:
            yield Finding("mAP50-95", f"{figures['map50_95']:.4f}", by_class(figures, "ap", "{:.3f}"))
            yield Finding("mAP50", f"{figures['map50']:.4f}")
        if "f1" in figures:
            right = (
                f"{figures['box_precision']:.1%} of the boxes are right and "
                if "box_precision" in figures
                else ""
            )
            more = f"at the threshold, {right}{figures['box_recall']:.1%} of the labelled ones are found"
            yield Finding("F1", f"{figures['f1']:.4f}", more)


class Locate(Detect):
    """A heat map's cell is right if it lies on a labelled box. It has no size to take a mAP of."""

    headline, headline_title = "f1", "F1"

    def fits(self, found: Boxes, truth: Boxes) -> Array:
        return centres_inside(found, truth)


class _Matches:
    def __init__(self, task: Detect) -> None:
        self._task, self._gallery, self._truth = task, Gallery(task.viewer), iter(task.truth)
        self._rows: list[tuple[Array, Array, Array, Array]] = []

    def add(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        task, decoder = self._task, self._task.decoder
        for at, (found, truth) in enumerate(zip(task.decoded(outputs), self._truth, strict=False)):
            outcomes = match(fits := task.fits(found, truth), truth, COCO_OVERLAPS)
            is_listed = found.scores > np.array(decoder.thresholds, np.float32).take(
                found.classes, mode="clip"
            )
            is_listed &= np.cumsum(is_listed) <= decoder.count
            self._rows.append((found.classes, found.scores, outcomes, is_listed))
            first = outcomes[is_listed, 0]
            covered = fits[is_listed][first == HIT].max(axis=1, initial=0).sum()
            total = np.count_nonzero(first >= MISS) + np.count_nonzero(truth.scores)
            self._gallery.add(
                [x[at] for x in inputs],
                2 * float(covered) / total if total else 1.0,
                self._overlay(found[is_listed]),
                partial(self._overlay, truth),
            )

    def _overlay(self, boxes: Boxes) -> Overlay:
        rows = zip(boxes.classes.tolist(), boxes.scores.tolist(), boxes.corners.tolist(), strict=True)
        return tuple(Box(kind, self._task.class_name(kind), score, *corners) for kind, score, corners in rows)

    def scorecard(self) -> Scorecard:
        task, labelled = self._task, self._task.labelled
        classes, scores, outcomes, is_listed = map(np.concatenate, zip(*self._rows, strict=True))
        hits, wrong = (np.count_nonzero(outcomes[is_listed, 0] == each) for each in (HIT, MISS))
        figures = {}
        if labelled:
            table = np.array(
                [
                    average_precisions(scores[classes == x], outcomes[classes == x], n)
                    for x, n in labelled.items()
                ]
            )
            figures = {
                "map50": table[:, 0].mean(),
                "map50_95": table.mean(),
                "f1": 2 * hits / (hits + wrong + sum(labelled.values())),
                "box_precision": hits / (hits + wrong or math.nan),
                "box_recall": hits / sum(labelled.values()),
                **{f"ap.{task.class_name(x)}": row.mean() for x, row in zip(labelled, table, strict=True)},
            }
        notes = [
            "the model names no class, so every labelled box counts as one"
        ] * task.decoder.head.is_classless
        if task.viewer.trial.model.decoder is None:
            notes.append(
                f"the outputs are scored as {task.decoder.kind}; add --task detect to decode them in the "
                "library"
            )
        return task.scorecard(
            {name: float(value) for name, value in figures.items() if name in task.names},
            threshold=task.decoder.thresholds[0] if len(task.decoder.thresholds) == 1 else None,
            pictures=self._gallery.pictures,
            overlays=tuple(self._gallery.overlays),
            notes=tuple(notes),
        )


def _in_classes(samples: SampleSet, decoder: BoxDecoder) -> tuple[list[Boxes], tuple[str, ...]]:
    """The labels with the model's numbers for their classes, and the names of those."""
    count, names, boxes = len(decoder.names) or decoder.head.classes, decoder.names, samples.boxes
    if decoder.head.is_classless:
        return [replace(x, classes=np.zeros_like(x.classes)) for x in boxes], ()
    if categories := samples.categories:
        numbers = _category_numbers(categories, names, count)
        named = {numbers[x]: name for x, name in categories.items() if x in numbers}
        names = names or tuple(named.get(at, str(at)) for at in range(count or max(named) + 1))
        boxes = [
            replace(x, classes=np.array([numbers.get(each, -1) for each in x.classes.tolist()], int))
            for x in boxes
        ]
        return [x[x.classes >= 0] for x in boxes], names
    for at, each in enumerate(boxes):
        if count and (highest := each.classes.max(initial=0)) >= count:
            raise InputError(
                f"{samples.name_of(at)}: a box has the class {highest}, but the model has {count} classes, "
                "counted from 0",
                "Number the classes as the model does, or pass --labels none.",
            )
    return list(boxes), names


def _category_numbers(
    categories: Mapping[int, str], names: Sequence[str], count: int | None
) -> dict[int, int]:
    """By name, if the model's are known. Other categories are left out then, as for a detector of people."""
    if names:
        places = {folded_label(name): at for at, name in enumerate(names)}
        found = {x: places[key] for x, name in categories.items() if (key := folded_label(name)) in places}
        missing = [name for at, name in enumerate(names) if at not in found.values()]
        if missing and len(found) < len(categories):
            message = (
                f"--labels has names that the COCO file lacks: {listed(missing, 3)}. Its categories are "
                f"{listed(list(categories.values()))}."
            )
            raise InputError(message, "Spell the names as they are in that file.")
        return found
    ids = sorted(categories)
    if count == len(ids) or (count is None and ids[-1] - ids[0] == len(ids) - 1):
        return {x: at for at, x in enumerate(ids)}
    some = listed([categories[x] for x in ids], 4)
    message = f"The COCO file has {len(ids)} categories ({some}), and their order in the model is unknown."
    raise InputError(message, _NAME_THEM)
