"""Where a detector's outputs keep their boxes and scores, found from their shapes and from one run."""

import itertools
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from tinykiln import ops
from tinykiln.errors import InputError
from tinykiln.formats.samples.images import picture_size
from tinykiln.formats.samples.shapes import channel_axis, without_units
from tinykiln.graph import Array, Graph, Output
from tinykiln.metrics import output_name
from tinykiln.metrics.classes import last_layer
from tinykiln.ops.conversion import dequantize
from tinykiln.ops.ranking import NonMaxSuppression, TopK

HeadKind = Literal["yolov8", "yolov5", "nms-free", "ssd", "mediapipe", "fomo"]
_STRIDES = (4, 8, 16, 32, 64)
_MEDIAPIPE_GRIDS = ((8, 2), (16, 6))
"""Each stride, and the anchors in one of its cells."""
_BACKGROUND = re.compile(r"_*background_*|\?+", re.IGNORECASE)


@dataclass(frozen=True)
class Field:
    """Some of the values that an output has for each box."""

    output: int
    axis: int
    """The one that counts those values."""
    columns: range

    def part(self, start: int, stop: int | None = None) -> "Field":
        return replace(self, columns=self.columns[start:stop])


@dataclass(frozen=True, eq=False)
class Head:
    kind: HeadKind
    """Its name for --decode."""
    size: tuple[int, int]
    """The width and the height of the network's input."""
    boxes: tuple[Field, ...]
    scores: tuple[Field, ...]
    """Several follow one another, as `boxes` do."""
    classes: int | None
    """None where each box names its own, and nothing says how many there are."""
    unit: tuple[float, float] = (1, 1)
    """The input's pixels for a step of 1 in x and in y."""
    centred: bool = True
    y_first: bool = False
    objectness: Field | None = None
    labels: Field | None = None
    anchors: Array | None = None
    """These are added to `boxes`, or stand in for them."""
    shrink: float = 1.0
    """A reported box's size, over that with which it suppresses others."""
    has_logits: bool = False
    threshold: float = 0.25
    overlap: float = 0.45
    """With `threshold`, what is usual for its kind. At 1, nothing is suppressed."""
    is_plain: bool = True
    """Hardly any model but a detector has such outputs."""
    is_classless: bool = False
    """Its one score is that of the best class, which it does not name."""

    def class_names(self, labels: Sequence[str]) -> tuple[str, ...]:
        """A list may start with the background, which is no class here."""
        has_spare = self.classes is None or len(labels) == self.classes + 1
        names = tuple(labels[bool(labels and has_spare and _BACKGROUND.fullmatch(labels[0])) :])
        if names and self.classes not in (None, len(names)) and not self.is_classless:
            raise InputError(
                f"--labels names {len(names)} classes, but as {self.kind} the model has {self.classes}.",
                "List every class in the model's order, or name another head with --decode.",
            )
        return () if self.is_classless else names


def find_head(graph: Graph, kind: str | None = None, labels: Sequence[str] = ()) -> Head | None:
    """`graph` is as its file has it. With `kind`, only that is tried."""
    if (picture := picture_size(graph.inputs[0], None)) is None and kind not in (None, "ssd"):
        return None
    search = _Search(graph, (picture[1], picture[0]) if picture else (1, 1), kind, len(labels))
    finders = search.ssd, search.nms_free, search.mediapipe, search.yolo, search.fomo
    found = (find() for find in finders[: None if picture else 1])
    return next((head for head in found if head and kind in (None, head.kind)), None)


def require_head(graph: Graph, kind: str | None, labels: Sequence[str]) -> Head:
    if head := find_head(graph, kind, labels):
        return head
    outputs = ", ".join(f"{output_name(x)!r} ({x.type})" for x in graph.outputs)
    raise InputError(
        f"The outputs are not those of {f'a {kind} head' if kind else 'a known detector'}: {outputs}.",
        "A detector takes a picture, and gives a heat map or decoded boxes with scores from 0 to 1.\n"
        "If each box has more values after its scores, give --decode and --labels. "
        "To take the outputs from other tensors, give --end-at.",
    )


@dataclass(frozen=True)
class _Search:
    graph: Graph
    size: tuple[int, int]
    kind: str | None
    named: int
    """How many classes the user named."""

    @cached_property
    def _grey(self) -> list[Array]:
        """The real outputs for a plain picture."""
        inputs = (
            np.full(x.shape, np.mean(x.element_type.limits) if x.quantization else 0.5, x.element_type.dtype)
            for x in self.graph.inputs
        )
        pairs = zip(ops.execute(self.graph, list(inputs)), self.graph.outputs, strict=True)
        return [dequantize(values, x.type) if x.quantization else values for values, x in pairs]

    def _values(self, field: Field) -> Array:
        return np.moveaxis(self._grey[field.output], field.axis, 0)[list(field.columns)]

    def _are_scores(self, field: Field) -> bool:
        return bool((abs(self._values(field) - 0.5) < 0.52).all())

    def _unit(self, boxes: Field) -> tuple[float, float]:
        """Boxes are in pixels, or in shares of the picture. Ultralytics gives its ONNX files the first."""
        reach = np.abs(self._values(boxes)).max()
        in_pixels = reach > 4 if reach else channel_axis(self.graph.inputs[0]) == 1
        return (1, 1) if in_pixels else self.size

    def _has(self, *kinds: type) -> bool:
        return any(isinstance(node.op, kinds) for node in self.graph.layers)

    def _tables(self, fits: Callable[[int, int], bool]) -> list[tuple[Field, int]]:
        """Each way to read an output as boxes of so many values, with the number of boxes."""
        return [
            (Field(at, axis, range(x.shape[axis])), math.prod(x.shape) // x.shape[axis])
            for at, x in enumerate(self.graph.outputs)
            if len(x.shape) >= 2 and math.prod(x.shape[:-2]) == 1
            for axis in (len(x.shape) - 1, len(x.shape) - 2)
            if fits(math.prod(x.shape) // x.shape[axis], x.shape[axis])
        ]

    def _cells(self, stride: int) -> tuple[int, int]:
        return -(-self.size[0] // stride), -(-self.size[1] // stride)

    @cached_property
    def _anchor_counts(self) -> set[int]:
        """With one anchor in each cell of two or more levels."""
        cells = [math.prod(self._cells(stride)) for stride in _STRIDES]
        return {sum(cells[first : last + 1]) for first, last in itertools.combinations(range(len(cells)), 2)}

    def ssd(self) -> Head | None:
        """The four results of TFLite_Detection_PostProcess, in any order."""
        outputs = list(enumerate(self.graph.outputs))
        boxes = [at for at, x in outputs if len(x.shape) == 3 and x.shape[::2] == (1, 4)]
        lists = [at for at, x in outputs if boxes and x.shape == outputs[boxes[0]][1].shape[:2]]
        if len(outputs) != 4 or len(lists) != 2 or not self._has(NonMaxSuppression):
            return None
        scores, labels = (
            Field(at, 0, range(1)) for at in sorted(lists, key=lambda at: _is_cast(outputs[at][1]))
        )
        head = Head(
            "ssd", self.size, (Field(boxes[0], 2, range(4)),), (scores,), None, self.size, labels=labels
        )
        return replace(head, centred=False, y_first=True, overlap=1)

    def nms_free(self) -> Head | None:
        """Rows of two corners, a score and a class, as YOLOv10 and YOLO26 give them."""
        if self.kind != "nms-free" and not self._has(TopK, NonMaxSuppression):
            return None
        for row, _ in self._tables(lambda _, values: values == 6):
            boxes, scores, labels = row.part(0, 4), row.part(4, 5), row.part(5)
            if self._are_scores(scores):
                head = Head(
                    "nms-free", self.size, (boxes,), (scores,), None, self._unit(boxes), labels=labels
                )
                return replace(head, centred=False, overlap=1)
        return None

    def mediapipe(self) -> Head | None:
        """BlazeFace's and BlazePalm's: logits, and shifts from anchors. The key points are not read."""
        boxes = self._tables(lambda count, values: count > values >= 4 and values % 2 == 0)
        scores = self._tables(lambda count, values: count > values == 1)
        boxes, scores = (sorted(each, key=lambda table: -table[1]) for each in (boxes, scores))
        grids = [
            np.repeat(
                (np.indices(self._cells(stride)[::-1]).reshape(2, -1).T[:, ::-1] + 0.5) * stride, each, 0
            )
            for stride, each in _MEDIAPIPE_GRIDS
        ]
        counts, wanted = [count for _, count in boxes], list(map(len, grids))
        if counts != [count for _, count in scores] or counts not in (wanted, [sum(wanted)]):
            return None
        fields = tuple(x.part(0, 4) for x, _ in boxes), tuple(x for x, _ in scores)
        anchors = np.pad(np.concatenate(grids), ((0, 0), (0, 2))).astype(np.float32)
        return Head(
            "mediapipe", self.size, *fields, 1, anchors=anchors, has_logits=True, threshold=0.5, overlap=0.3
        )

    def yolo(self) -> Head | None:
        """A centre, a size, in version 5 the objectness, and the scores: in one output, or in two."""

        def is_usual(count: int) -> bool:
            return count in self._anchor_counts or count / 3 in self._anchor_counts

        joined = self._tables(lambda count, values: values > 4 and (count > values or is_usual(count)))
        choices = [(row.part(0, 4), row.part(4), count) for row, count in joined]
        choices += [
            (boxes, scores, count)
            for boxes, count in self._tables(lambda count, values: values == 4 < count)
            for scores, alike in self._tables(lambda *_: True)
            if alike == count and scores.output != boxes.output
        ]
        for boxes, scores, count in sorted(choices, key=lambda choice: (not is_usual(choice[2]), -choice[2])):
            is_v5 = self._has_objectness(scores, count)
            scores = scores.part(0, self.named + is_v5) if self.kind and self.named else scores
            if len(scores.columns) > is_v5 and self._are_scores(scores):
                return Head(
                    "yolov5" if is_v5 else "yolov8",
                    self.size,
                    (boxes,),
                    (scores.part(is_v5),),
                    len(scores.columns) - is_v5,
                    self._unit(boxes),
                    objectness=scores.part(0, 1) if is_v5 else None,
                    is_plain=is_usual(count),
                    is_classless=len(scores.columns) == 1 and self._has(TopK),
                )
        return None

    def _has_objectness(self, scores: Field, count: int) -> bool:
        if self.kind:
            return self.kind == "yolov5"
        # Version 5 has a row for each anchor, and three anchors in a cell.
        is_by_rows = (
            scores.axis == len(self.graph.outputs[scores.output].shape) - 1 and scores.columns[0] == 4
        )
        if is_by_rows and self.named and count in self._anchor_counts:
            return self.named == len(scores.columns) - 1
        has_three = count / 3 in self._anchor_counts or count not in self._anchor_counts
        return is_by_rows and has_three and len(scores.columns) > 1

    def fomo(self) -> Head | None:
        """A heat map. A softmax's first channel is the background. A peak suppresses the cells around it."""
        x = self.graph.outputs[0]
        op = last_layer(x).node.op
        if len(x.shape) != 4 or not (self.kind == "fomo" or isinstance(op, ops.Softmax | ops.Logistic)):
            return None
        axis = 1 if x.annotations.get("channel_axis") == 1 else 3
        scores = Field(0, axis, range(not isinstance(op, ops.Logistic), x.shape[axis]))
        cells = without_units((*x.shape[:axis], *x.shape[axis + 1 :]))
        if len(cells) != 2 or not scores.columns or not self._are_scores(scores):
            return None
        centres = 2 * np.indices(cells).reshape(2, -1).T[:, ::-1] + 1  # in halves of a cell
        anchors = np.pad(centres, ((0, 0), (0, 2)), constant_values=4).astype(np.int16)
        unit = self.size[0] / cells[1] / 2, self.size[1] / cells[0] / 2
        head = Head("fomo", self.size, (), (scores,), len(scores.columns), unit, anchors=anchors, shrink=0.5)
        return replace(head, threshold=0.5, overlap=0.1, is_plain=False)


def _is_cast(x: Output) -> bool:
    """Whether its values were whole numbers."""
    while isinstance(op := x.node.op, ops.Reshape | ops.Select | ops.Quantize | ops.Dequantize):
        x = x.node.inputs[isinstance(op, ops.Select)]
    return isinstance(op, ops.Cast)
