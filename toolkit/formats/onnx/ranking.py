"""TopK, GatherElements and NonMaxSuppression, with which detectors end."""

import math

import numpy as np

from tinykiln import ops
from tinykiln.formats import limits
from tinykiln.formats.onnx.compose import apply, beside, cast, joined, moved, reshaped, sliced
from tinykiln.formats.onnx.layer import FILL, ZERO_FILLED, Numbers, OnnxLayer, Reader, axis_of, floats, ints
from tinykiln.graph import ElementType, Output, require
from tinykiln.ops.ranking import NO_BOX, NonMaxSuppression, TopK


def _along_last(x: Output, indices: Output) -> Output:
    last = len(x.shape) - 1
    return apply(ops.Gather(last, last), x, indices)


def _top_k(
    layer: OnnxLayer, x: Output, k: Numbers, axis: int = -1, largest: int = 1, sorted: int = 1
) -> list[Output]:
    """The result is always sorted, which the standard allows."""
    rows = moved(x, axis := axis_of(x, axis), -1)
    indices = apply(TopK(ints(k)[0], bool(largest)), rows)
    return [moved(_along_last(rows, indices), -1, axis), cast(moved(indices, -1, axis), ElementType.INT64)]


def _gather_elements(layer: OnnxLayer, x: Output, indices: Output, axis: int = 0) -> Output:
    axis = axis_of(x, axis)
    others = {at: range(size) for at, size in enumerate(indices.shape) if at != axis}
    fits = len(x.shape) == len(indices.shape) and all(len(kept) <= x.shape[at] for at, kept in others.items())
    require(fits, f"{x.type} cannot take the indices {list(indices.shape)}")
    return moved(_along_last(moved(sliced(x, others), axis, -1), moved(indices, axis, -1)), -1, axis)


def _non_max_suppression(
    layer: OnnxLayer,
    boxes: Output,
    scores: Output,
    most: Numbers = None,
    overlap: Numbers = None,
    threshold: Numbers = None,
    center_point_box: int = 0,
) -> Output:
    """It has a row for every box that could be selected. Those that were not are NO_BOX, and come last."""
    require(len(scores.shape) == len(boxes.shape) == 3, "its boxes and scores must have three axes")
    batches, classes, count = scores.shape
    if (per_class := min(*ints(most) or [0], count)) <= 0:
        return beside(boxes, np.zeros((0, 3)), np.int64)
    rows = classes * per_class
    limits.enforce(batches * rows, limits.KEPT_BOXES, "selected boxes", "Lower max_output_boxes_per_class.")
    op = NonMaxSuppression(
        rows,
        tuple(floats(threshold) or [-math.inf]) * classes,
        (floats(overlap) or [0.0])[0],
        centred=bool(center_point_box),
        per_class=per_class,
    )
    found = []
    for batch in range(batches):
        own_boxes, own_scores = (
            reshaped(sliced(x, {0: range(batch, batch + 1)}), x.shape[1:]) for x in (boxes, scores)
        )
        picks = apply(op, own_boxes, moved(own_scores, 0, 1))
        box, kind = (sliced(picks, {1: range(at, at + 1)}) for at in range(2))
        found.append(joined([apply(ops.Select(), apply(ops.Less(), kind, 0), kind, batch), kind, box], 1))
    result = joined(found, 0)
    if batches * classes > 1:  # ONNX lists one picture after another, and within it one class after another
        batch_of, kind = (reshaped(sliced(result, {1: range(at, at + 1)}), (-1,)) for at in range(2))
        group = apply(ops.Add(), apply(ops.Mul(), batch_of, classes), kind)
        group = apply(ops.Select(), apply(ops.Less(), kind, 0), batches * classes, group)
        result = apply(ops.Gather(), result, apply(TopK(batches * rows, largest=False), group))
    result = cast(result, ElementType.INT64)
    result.annotations.update({ZERO_FILLED: layer.name, FILL: NO_BOX})
    return result


RANKING: dict[str, Reader] = {
    "GatherElements": _gather_elements,
    "NonMaxSuppression": _non_max_suppression,
    "TopK": _top_k,
}
