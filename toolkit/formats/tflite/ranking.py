"""TOPK_V2, NON_MAX_SUPPRESSION, and the custom operator with which SSD models end."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tinykiln import ops
from tinykiln.formats import limits
from tinykiln.formats.tflite.codec import Codec
from tinykiln.formats.tflite.layer import TfliteLayer
from tinykiln.formats.tflite.movement import indices
from tinykiln.graph import ElementType, Graph, Node, Op, Output, TensorType, require
from tinykiln.ops.ranking import NO_BOX, NonMaxSuppression, TopK
from tinykiln.ops.rules import require_supported

DETECTION_POSTPROCESS = "TFLite_Detection_PostProcess"
UNWRITTEN_ROWS = "unwritten_rows"
"""Annotates a result whose last rows a runtime does not write, with the tensor that counts the rest."""
LISTED_IN = "listed_in"
"""Annotates a suppression with the tensors that have its boxes and, if it has several, its classes."""
_FLOAT, _INT32 = ElementType.FLOAT32, ElementType.INT32
_END_BEFORE = "End the model at its inputs with --end-at."


def _below(value: float) -> float:
    """To exceed this is to reach the value."""
    return float(np.nextafter(np.float32(value), np.float32(-np.inf)))


def _number(layer: TfliteLayer, position: int) -> float:
    require(layer.constant(position).size == 1, f"input {position} must be one number")
    return float(layer.constant(position).item())


def _columns(layer: TfliteLayer, x: Output, start: int, stop: int) -> Output:
    return layer.step(ops.Slice((range(x.shape[0]), range(start, stop))), x)


def _read_top_k(layer: TfliteLayer) -> list[Output]:
    x = layer.input(0)
    places, last = layer.step(TopK(int(_number(layer, 1))), x), len(x.shape) - 1
    is_int32 = layer.declared_result(1).element_type is _INT32
    return [
        layer.add(ops.Gather(last, last), x, places),
        places if is_int32 else layer.add(ops.Cast(layer.declared_result(1).element_type), places, result=1),
    ]


class _Selected:
    """The rows that suppression keeps of other tensors, and zeros after them."""

    def __init__(self, layer: TfliteLayer, op: NonMaxSuppression, boxes: Output, scores: Output) -> None:
        limits.enforce(
            op.count, limits.KEPT_BOXES, "selected boxes", "Export the model with a lower limit on boxes."
        )
        self._layer, self._count, picks = layer, op.count, layer.step(op, boxes, scores)
        picks.annotations[LISTED_IN] = tuple(layer.operator.outputs[: min(2, len(op.thresholds))])
        self._is_kept = layer.step(
            ops.Greater(), _columns(layer, picks, 0, 1), layer.graph.add_constant(np.array(NO_BOX, np.int32))
        )
        self.picks = layer.step(ops.Maximum(), picks, layer.graph.add_constant(np.array(0, np.int32)))
        self.boxes = layer.step(ops.Reshape((op.count,)), _columns(layer, self.picks, 0, 1))

    def zeroed(self, x: Output) -> Output:
        layer = self._layer
        rows = layer.step(ops.Reshape((self._count, math.prod(x.shape[1:]))), x)
        return layer.step(
            ops.Select(), self._is_kept, rows, layer.graph.add_constant(np.array(0, np.float32))
        )

    def count(self, type: ElementType) -> Output:
        return self._layer.step(ops.Sum((0, 1)), self._layer.step(ops.Cast(type), self._is_kept))


def _read_suppression(layer: TfliteLayer) -> list[Output]:
    """Version 5 also gives the scores."""
    boxes, scores, has_scores = layer.input(0), layer.input(1), layer.has_input(5)
    require_supported(
        not (has_scores and _number(layer, 5)), "soft suppression is not supported", _END_BEFORE
    )
    op = NonMaxSuppression(int(_number(layer, 2)), (_number(layer, 4),), _below(_number(layer, 3)))
    kept = _Selected(layer, op, boxes, layer.step(ops.Reshape((math.prod(scores.shape), 1)), scores))
    results = [kept.boxes]
    if has_scores:
        best = kept.zeroed(layer.step(ops.Gather(), scores, kept.boxes))
        results.append(layer.step(ops.Reshape((op.count,)), best))
    return [*results, layer.step(ops.Reshape(()), kept.count(_INT32))]


def _real_rows(layer: TfliteLayer, x: Output) -> Output:
    require(len(x.shape) >= 2 and math.prod(x.shape[:-2]) == 1, f"{x.type} is not a row for each anchor")
    return layer.step(ops.Reshape(x.shape[-2:]), x)


def _real(layer: TfliteLayer, x: Output) -> Output:
    return layer.step(ops.Dequantize(), x) if x.quantization else x


def _stored(x: Output) -> Output:
    return x.node.inputs[0] if isinstance(x.node.op, ops.Dequantize) else x


def _corners(layer: TfliteLayer) -> Output:
    """An anchor is a centre and a size. A box is a shift in units of that size, and a log of a ratio."""
    codes = _real(layer, _columns(layer, _real_rows(layer, _stored(layer.input(0))), 0, 4))
    anchors, constant = _real(layer, _real_rows(layer, layer.input(2))), layer.graph.add_constant
    require(anchors.shape == codes.shape, f"it has {codes.shape[0]} boxes, and the anchors {anchors.type}")
    scales = np.array([layer.custom_number(f"{axis}_scale") for axis in "yxhw"], np.float32)
    codes, sizes = layer.step(ops.Div(), codes, constant(scales)), _columns(layer, anchors, 2, 4)
    shifts = layer.step(ops.Mul(), _columns(layer, codes, 0, 2), sizes)
    centres = layer.step(ops.Add(), shifts, _columns(layer, anchors, 0, 2))
    halves = layer.step(ops.Mul(), sizes, constant(np.array(0.5, np.float32)))
    reaches = layer.step(ops.Mul(), layer.step(ops.Exp(), _columns(layer, codes, 2, 4)), halves)
    return layer.step(
        ops.Concatenation(1), *(layer.step(op, centres, reaches) for op in (ops.Sub(), ops.Add()))
    )


def _read_detections(layer: TfliteLayer) -> list[Output]:
    """The fast form suppresses across classes, by each anchor's best. The regular one does so within each."""
    classes, count = layer.custom("num_classes"), layer.custom("max_detections")
    is_regular = bool(layer.custom_number("use_regular_nms", 0))
    one_each = layer.custom("max_classes_per_detection") == 1
    require_supported(
        one_each, "it gives several classes for a box", "Export the model with max_classes_per_detection=1."
    )
    boxes, scores = _corners(layer), _real_rows(layer, _stored(layer.input(1)))
    require(
        classes > 0 and 0 <= scores.shape[1] - classes <= 1,
        f"its scores are {scores.type}, which does not fit {classes} classes",
    )
    scores = _columns(layer, scores, scores.shape[1] - classes, scores.shape[1])
    ranked = scores
    if not is_regular:
        ranked = layer.step(ops.Reshape((scores.shape[0], 1)), layer.step(ops.ReduceMax((1,)), scores))
    op = NonMaxSuppression(
        count,
        (_below(layer.custom_number("nms_score_threshold")),) * ranked.shape[1],
        layer.custom_number("nms_iou_threshold"),
        per_class=int(layer.custom_number("detections_per_class", 100)) if is_regular else None,
    )
    kept = _Selected(layer, op, boxes, ranked)
    kinds = _columns(layer, kept.picks, 1, 2)
    if not is_regular:
        kinds = layer.step(ops.ArgMax(1), layer.step(ops.Gather(), scores, kept.boxes))
    lists = (
        (layer.step(ops.Gather(), boxes, kept.boxes), (1, count, 4)),
        (layer.step(ops.Cast(_FLOAT), kinds), (1, count)),
        (_real(layer, layer.step(ops.GatherNd(), ranked, kept.picks)), (1, count)),
    )
    results = [layer.step(ops.Reshape(shape), kept.zeroed(x)) for x, shape in lists]
    total = layer.step(ops.Reshape((1,)), kept.count(_FLOAT))
    for x in results:
        x.annotations[UNWRITTEN_ROWS] = layer.operator.outputs[-1]
    return [*results, total]


@dataclass(frozen=True)
class _AsInFile(Op):
    """A layer with the results that TFLite's operator has. It is only written."""

    types: tuple[TensorType, ...]

    def infer(self, *inputs: Output) -> Sequence[TensorType]:
        return self.types


class _TopKWithValues(_AsInFile):
    kind = TopK.kind


class _SuppressionWithCount(_AsInFile):
    kind = NonMaxSuppression.kind


def spell_out_rankings(graph: Graph) -> None:
    for node in graph.layers:
        if isinstance(op := node.op, TopK):
            node.output.replace(_written_top_k(op, node))
        elif isinstance(op, NonMaxSuppression):
            node.output.replace(_written_suppression(op, node))


def _as_float(x: Output) -> Output:
    return x.node.graph.add(ops.Dequantize(), x, name=f"{x.name}/float32") if x.quantization else x


def _written_top_k(op: TopK, node: Node) -> Output:
    graph, (x,) = node.graph, node.inputs
    x = x if op.largest else graph.add(ops.Neg(), _as_float(x), name=f"{node.name}/negated")
    types = TensorType(x.element_type, node.output.shape, x.quantization), node.output.type
    count = indices(node, op.count)
    return graph.add(_TopKWithValues(types), x, *count, name=f"{node.name}/values").node.outputs[1]


def _written_suppression(op: NonMaxSuppression, node: Node) -> Output:
    require_supported(
        len(op.thresholds) == 1 and not op.centred,
        f"{node.name!r} cannot be quantized: TFLite suppresses only boxes of one class, given by corners",
        f"{_END_BEFORE} --task detect then decodes the boxes.",
    )
    graph, constant, rows = node.graph, node.graph.add_constant, op.count

    def add(op: Op, *inputs: Output) -> Output:
        return graph.add(op, *inputs, name=f"{node.name}/{op.kind.lower()}")

    boxes, scores = map(_as_float, node.inputs)
    overlap = np.array(np.nextafter(np.float32(op.overlap), np.float32(1)))
    settings = map(constant, (np.array(rows, np.int32), overlap, np.array(op.thresholds[0], np.float32)))
    layer = _SuppressionWithCount((TensorType(_INT32, (rows,)), TensorType(_INT32, ())))
    places, count = add(layer, boxes, add(ops.Reshape(scores.shape[:1]), scores), *settings).node.outputs
    is_empty = add(ops.GreaterEqual(), constant(np.arange(rows, dtype=np.int32)[:, None]), count)
    picks = add(ops.Mul(), add(ops.Reshape((rows, 1)), places), constant(np.array([1, 0], np.int32)))
    return add(ops.Select(), is_empty, constant(np.array(NO_BOX, np.int32)), picks)


CODECS = {
    "NON_MAX_SUPPRESSION_V4": Codec("NonMaxSuppressionV4Options", _read_suppression, version=1),
    "NON_MAX_SUPPRESSION_V5": Codec("NonMaxSuppressionV5Options", _read_suppression, version=1),
    "TOPK_V2": Codec("TopKV2Options", _read_top_k),
}
READERS: dict[str, Callable[[TfliteLayer], Output | list[Output]]] = {DETECTION_POSTPROCESS: _read_detections}
