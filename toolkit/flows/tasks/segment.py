"""A model that names a class for each pixel."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np

from tinykiln.errors import InputError
from tinykiln.flows.tasks.pictures import Gallery, Viewer, png
from tinykiln.flows.tasks.task import Figures, Tally, Task, Trial, by_class
from tinykiln.formats.samples.placement import UNLABELLED
from tinykiln.frontends.class_map import ClassMap, find_class_map, require_class_map
from tinykiln.graph import Array, ElementType, Graph, TensorType
from tinykiln.metrics import Scorecard, output_name
from tinykiln.metrics.overlap import class_overlaps, pixel_confusion
from tinykiln.metrics.scorecard import Finding
from tinykiln.ops.stacked import execute_stacked

_WHITE = 255


@dataclass(frozen=True, eq=False)
class Segment(Task):
    kind, headline, headline_title = "segment", "mean_iou", "mean IoU"

    map: ClassMap
    white: int
    """What a label of 255 stands for: class 1 in masks of black and white, and otherwise no label."""
    labelled: tuple[int, ...]
    class_names: tuple[str, ...]
    viewer: Viewer

    @staticmethod
    def suits(trial: Trial) -> bool:
        chosen = trial.samples.options.accuracy_output
        return trial.samples.has_masks and bool(find_class_map(trial.model.opened.graph, chosen))

    @classmethod
    def of(cls, trial: Trial) -> Self | None:
        samples, found, names = trial.samples, trial.model.decoder, trial.samples.options.labels or ()
        if not samples.has_masks:
            return None
        if not isinstance(found, ClassMap):
            found = require_class_map(trial.model.opened.graph, samples.options.accuracy_output)
        if names and len(names) != found.classes:
            message = f"--labels names {len(names)} classes, but the model's map has {found.classes}."
            raise InputError(message, "List every class in the model's order, the background too.")
        seen = set[int]()
        for at, mask in enumerate(samples.masks(found.height, found.width)):
            seen.update(np.unique(mask).tolist())
            if strays := seen - {UNLABELLED, _WHITE, *range(found.classes)}:
                raise InputError(
                    f"{samples.name_of(at)}: its mask has the value {min(strays)}, but the model has "
                    f"{found.classes} classes, counted from 0",
                    "Give each pixel its class's number, or 255 to leave it out.",
                )
        white = (
            _WHITE if found.classes > _WHITE else 1 if found.classes == 2 and 1 not in seen else UNLABELLED
        )
        labelled = sorted({white if x == _WHITE else x for x in seen} - {UNLABELLED})
        return cls(found, white, tuple(labelled), names, Viewer(trial))

    @property
    def output_name(self) -> str:
        return output_name(self.viewer.trial.graph.outputs[self.map.output])

    @property
    def classes(self) -> tuple[str, ...]:
        return self.class_names or tuple(map(str, range(self.map.classes)))

    @property
    def names(self) -> list[str]:
        return ["mean_iou", "pixel_accuracy", *(f"iou.{self.classes[x]}" for x in self.labelled)]

    def truth(self) -> Iterator[Array]:
        masks = self.viewer.trial.samples.masks(self.map.height, self.map.width)
        return (np.where(mask == _WHITE, self.white, mask) for mask in masks)

    @cached_property
    def decoding(self) -> Graph:
        graph = Graph()
        types = (
            TensorType(ElementType.FLOAT32, x.shape) for x in self.viewer.trial.model.opened.graph.outputs
        )
        graph.outputs = self.map.add(list(map(graph.add_input, types)))
        return graph

    def tally(self) -> Tally:
        return _Pixels(self)

    def findings(self, figures: Figures) -> Iterator[Finding]:
        if "mean_iou" in figures:
            yield Finding("Mean IoU", f"{figures['mean_iou']:.4f}", by_class(figures, "iou", "{:.3f}"))
            yield Finding("Pixel accuracy", f"{figures['pixel_accuracy']:.2%}")


class _Pixels:
    def __init__(self, task: Segment) -> None:
        self._task, self._gallery, self._truth = task, Gallery(task.viewer), task.truth()
        self._confusion = np.zeros((task.map.classes,) * 2, np.int64)

    def add(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        graph = self._task.decoding
        (maps,) = execute_stacked(graph, [x.astype(np.float32) for x in outputs[: len(graph.inputs)]])
        for at, (found, truth) in enumerate(zip(maps, self._truth, strict=False)):
            self._confusion += (own := pixel_confusion(truth, found, len(self._confusion)))
            quality = float(np.nanmean(class_overlaps(own))) if own.any() else 1.0
            self._gallery.add([x[at] for x in inputs], quality, png(found), partial(png, truth))

    def scorecard(self) -> Scorecard:
        task, confusion, figures = self._task, self._confusion, {}
        if confusion.any():
            each = class_overlaps(confusion)
            figures = {
                "mean_iou": float(np.nanmean(each)),
                "pixel_accuracy": float(np.trace(confusion) / confusion.sum()),
                **{f"iou.{name}": float(x) for name, x in zip(task.classes, each, strict=True)},
            }
        gallery = self._gallery
        return task.scorecard(
            figures, classes=task.classes, pictures=gallery.pictures, overlays=tuple(gallery.overlays)
        )
