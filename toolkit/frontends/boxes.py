"""The layers from a detector's outputs to a list of boxes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logit

from tinykiln import ops
from tinykiln.errors import InputError
from tinykiln.formats.samples.geometry import Geometry, Rectangle
from tinykiln.frontends.heads import Field, Head
from tinykiln.frontends.rule import Rule
from tinykiln.graph import ElementType, Op, Output, TensorType
from tinykiln.ops.ranking import NO_BOX, NonMaxSuppression

USUAL_BOXES, MOST_BOXES = 20, 1000
CANDIDATES = 1024
"""Only so many of the best boxes are looked at, which bounds the time."""
_FLOAT, _INT32 = ElementType.FLOAT32, ElementType.INT32


@dataclass(frozen=True)
class BoxDecoder:
    head: Head
    names: tuple[str, ...]
    thresholds: tuple[float, ...]
    """One for each class, or one for all."""
    overlap: float
    count: int
    geometry: Geometry
    """Boxes are in the pixels of its source, and are cut off at that one's edges."""

    @classmethod
    def of(
        cls,
        head: Head,
        labels: Sequence[str],
        rule: Rule | None = None,
        overlap: float | None = None,
        count: int | None = None,
        geometry: Geometry | None = None,
    ) -> "BoxDecoder":
        """What is not given is as usual for the head."""
        names, whole = head.class_names(labels), Rectangle(0, 0, *head.size)
        thresholds: tuple[float, ...] = (head.threshold,)
        if rule:
            scores = TensorType(_FLOAT, (len(names) or head.classes or 1,))
            thresholds = rule.fitted(0, scores, None, names, 0).thresholds
        if not all(0 <= x < 1 or x == math.inf for x in thresholds):
            raise InputError("--threshold must be from 0 to 1, as a box's score is.", "Try 0.25, or 25%.")
        if count and count > MOST_BOXES:
            raise InputError(f"--max-boxes is {count:,}, and the limit is {MOST_BOXES:,}.", "Lower it.")
        return cls(
            head,
            names,
            thresholds if len(set(thresholds)) > 1 else thresholds[:1],
            head.overlap if overlap is None else overlap,
            count or USUAL_BOXES,
            geometry or Geometry(whole, whole),
        )

    @property
    def kind(self) -> str:
        return self.head.kind

    @property
    def note(self) -> str:
        above = f"{self.thresholds[0]:g}" if len(self.thresholds) == 1 else "their class's threshold"
        apart = f", with an IoU of at most {self.overlap:g}" * (self.overlap < 1)
        classes = f" with {count} class{'es' * (count > 1)}" if (count := self.head.classes) else ""
        return (
            f"the library decodes {self.kind}{classes}: "
            f"up to {self.count} boxes that score above {above}{apart}"
        )

    def add(self, outputs: Sequence[Output]) -> list[Output]:
        """Gives corners [count, 4], scores and classes, the best first. Spare rows are 0, of class NO_BOX."""
        head, graph, count = self.head, outputs[0].node.graph, self.count
        boxes, scores = (_joined([_table(x, outputs) for x in each]) for each in (head.boxes, head.scores))
        if head.anchors is not None:
            anchors = graph.add_constant(head.anchors)
            boxes = _add(ops.Add(), _real(boxes), anchors) if boxes else anchors
        assert boxes
        assert scores
        labels = _table(head.labels, outputs) if head.labels else None
        objectness = [_table(head.objectness, outputs)] if head.objectness else []
        ranked, thresholds = scores, self.thresholds
        if labels and len(thresholds) > 1:
            own = _add(ops.Gather(), graph.add_constant(np.array(thresholds, np.float32)), _whole(labels))
            ranked, thresholds = (
                _add(ops.Select(), _add(ops.Greater(), _real(scores), own), _real(scores), 0),
                (0,),
            )
        if head.has_logits:
            thresholds = tuple(float(logit(min(x, 1))) for x in thresholds)
        thresholds *= scores.shape[1] // len(thresholds)
        op = NonMaxSuppression(
            count, thresholds, self.overlap, head.centred, one_class=True, candidates=CANDIDATES
        )
        picks = graph.add(op, boxes, ranked, *objectness, name="decode/suppression")

        rows, classes = (
            _add(ops.Reshape((count,)), _columns(picks, 1, range(at, at + 1))) for at in range(2)
        )
        is_kept = _add(ops.Greater(), rows, NO_BOX)

        def picked(x: Output) -> Output:
            return _add(ops.Reshape((count,)), _add(ops.Gather(), x, rows))

        best = _real(_add(ops.GatherNd(), scores, picks))
        best = _add(ops.Mul(), best, _real(picked(*objectness))) if objectness else best
        best = _add(ops.Logistic(), best) if head.has_logits else best
        corners = self._corners(_real(_add(ops.Gather(), boxes, rows)))
        results = {
            "boxes": _add(ops.Select(), _add(ops.Reshape((count, 1)), is_kept), corners, 0),
            "box_scores": _add(ops.Select(), is_kept, best, 0),
            "box_classes": _add(ops.Select(), is_kept, _whole(picked(labels)) if labels else classes, NO_BOX),
        }
        for name, x in results.items():
            x.annotations["output_name"] = name
        return list(results.values())

    def _corners(self, boxes: Output) -> Output:
        """Every step from the model's four values to the frame's pixels is linear, so one matrix does all."""
        head, geometry, seen = self.head, self.geometry, self.geometry.source
        pair = np.array([[1, -head.shrink / 2], [1, head.shrink / 2]]) if head.centred else np.eye(2)
        axes = np.diag(np.multiply(head.unit, geometry.scale))[:, :: -1 if head.y_first else 1]
        corners = _add(ops.FullyConnected(), boxes, np.kron(pair, axes), np.tile(geometry.offset, 2))
        corners = _add(ops.Maximum(), corners, (seen.x, seen.y) * 2)
        return _add(ops.Minimum(), corners, (seen.columns.stop, seen.rows.stop) * 2)

    def for_scoring(self) -> "BoxDecoder":
        """As COCO's figures are taken: a hundred boxes, however faint. They are in the input's pixels."""
        whole = Rectangle(0, 0, *self.head.size)
        return replace(self, thresholds=(0.001,), count=max(100, self.count), geometry=Geometry(whole, whole))


def _add(op: Op, *operands: Output | ArrayLike) -> Output:
    """Numbers become constants of the last tensor's type."""
    like = [x for x in operands if isinstance(x, Output)][-1]
    graph, dtype = like.node.graph, like.element_type.dtype
    inputs = (x if isinstance(x, Output) else graph.add_constant(np.asarray(x, dtype)) for x in operands)
    return graph.add(op, *inputs, name=f"decode/{op.kind.lower()}")


def _real(x: Output) -> Output:
    return (
        x if x.element_type is _FLOAT else _add(ops.Dequantize() if x.quantization else ops.Cast(_FLOAT), x)
    )


def _whole(x: Output) -> Output:
    return _add(ops.Cast(_INT32), _add(ops.Round(), _real(x)))


def _columns(x: Output, axis: int, kept: range) -> Output:
    """As they were stored before they were joined with others or became floats, where that can be had."""
    op = x.node.op
    if isinstance(op, ops.Dequantize):
        return _columns(x.node.inputs[0], axis, kept)
    if isinstance(op, ops.Concatenation) and op.axis == axis and x.element_type is _FLOAT:
        start = 0
        for part in x.node.inputs:
            if start <= kept.start and kept.stop <= start + part.shape[axis]:
                return _columns(part, axis, range(kept.start - start, kept.stop - start))
            start += part.shape[axis]
    ranges = tuple(kept if at == axis else range(size) for at, size in enumerate(x.shape))
    return x if len(kept) == x.shape[axis] else _add(ops.Slice(ranges), x)


def _table(field: Field, outputs: Sequence[Output]) -> Output:
    """With a row for each box."""
    x, width = _columns(outputs[field.output], field.axis, field.columns), len(field.columns)
    rows = math.prod(x.shape) // width
    if width == 1 or field.axis == len(x.shape) - 1:
        return _add(ops.Reshape((rows, width)), x)
    return _add(ops.Transpose((1, 0)), _add(ops.Reshape((width, rows)), x))


def _joined(tables: Sequence[Output]) -> Output | None:
    return _add(ops.Concatenation(0), *map(_real, tables)) if len(tables) > 1 else next(iter(tables), None)
