"""Operators that pick the best of many scores, and give their indices. Of equal scores, the first wins."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tinykiln.graph import Array, ElementType, Node, Op, Output, TensorType, require
from tinykiln.ops.conversion import dequantize
from tinykiln.ops.elementwise import FLOAT, NARROW
from tinykiln.ops.rules import require_one_type

INFINITE_KEY = 0x7F800000
NO_BOX = -1


def sort_keys(values: Array) -> Array:
    """Integers in the order of the stored values. NaN lies just above infinity."""
    if values.dtype.kind != "f":
        return values.astype(np.int64)
    bits = np.asarray(values, np.float32).view(np.int32).astype(np.int64)
    return np.where(np.isnan(values), INFINITE_KEY + 1, np.where(bits < 0, -(bits & 0x7FFFFFFF), bits))


def _real(values: Array, x: Output) -> Array:
    return dequantize(values, x.type) if x.quantization else values.astype(np.float32)


@dataclass(frozen=True)
class TopK(Op):
    """The indices of the `count` largest or smallest along the last axis, in order."""

    kind = "TOPK_V2"
    count: int
    largest: bool = True

    def infer(self, *inputs: Output) -> Sequence[TensorType]:
        (x,) = inputs
        require(
            x.shape and 0 < self.count <= x.shape[-1],
            f"it cannot take the top {self.count} entries of {x.type}",
        )
        return [TensorType(ElementType.INT32, (*x.shape[:-1], self.count))]

    def check(self, node: Node) -> None:
        require_one_type((*FLOAT, *NARROW, ElementType.INT32, ElementType.INT64), *node.inputs)

    def evaluate(self, node: Node, *values: Array) -> Sequence[Array]:
        keys = sort_keys(values[0])
        order = np.argsort(~keys if self.largest else keys, axis=-1, kind="stable")
        return [order[..., : self.count].astype(np.int32)]


@dataclass(frozen=True)
class NonMaxSuppression(Op):
    """Greedy, within each class. It gives `count` rows of (box, class), the best first, and then NO_BOX.

    It takes boxes [n, 4] and scores [n, classes]. A third input [n, 1] is YOLOv5's objectness, which must
    pass the least threshold itself, and multiplies the scores. Where a box may have several classes, equal
    scores go by their class first.
    """

    kind = "NON_MAX_SUPPRESSION_V4"
    count: int
    thresholds: tuple[float, ...]
    """The real value that each class's scores must exceed."""
    overlap: float
    """A box is dropped if its intersection over union with a better one is more."""
    centred: bool = False
    """A box is a centre and a size, and not two opposite corners. One of negative size overlaps nothing."""
    one_class: bool = False
    """A box stands only for the best of its classes that pass."""
    per_class: int | None = None
    """The most boxes of one class."""
    candidates: int | None = None
    """Only so many of the best scores are looked at, which bounds the time."""

    def infer(self, *inputs: Output) -> Sequence[TensorType]:
        shapes, rows = [x.shape for x in inputs], math.prod(inputs[0].shape[:1])
        wanted = [(rows, 4), (rows, len(self.thresholds)), (rows, 1)][: max(2, len(inputs))]
        require(shapes == wanted, f"its boxes and scores are {shapes}, not {wanted}")
        require(self.one_class or len(inputs) == 2, "a box with an objectness has one class")
        require(self.count > 0, "it must keep at least one box")
        return [TensorType(ElementType.INT32, (self.count, 2))]

    def check(self, node: Node) -> None:
        for x in node.inputs:
            require_one_type((*FLOAT, *NARROW), x)

    def limits(self, node: Node) -> Array:
        """For each class, the sort key that a score must exceed."""
        is_product = len(node.inputs) > 2
        thresholds = np.array(self.thresholds, np.float32)
        return sort_keys(thresholds) if is_product else _stored_limits(thresholds, node.inputs[1])

    def objectness_limit(self, node: Node) -> int:
        return int(_stored_limits(np.array([min(self.thresholds)], np.float32), node.inputs[2])[0])

    def evaluate(self, node: Node, *values: Array) -> Sequence[Array]:
        return [self.kept(node, values)]

    @np.errstate(all="ignore")
    def kept(
        self, node: Node, values: Sequence[Array], first_of_ties: Sequence[tuple[int, int]] = ()
    ) -> Array:
        """`first_of_ties` has boxes and classes that go before others of the same score, in that order."""
        rows, classes = self._ranked(node, first_of_ties, *values[1:])
        boxes = _real(values[0][rows], node.inputs[0])
        first, second = boxes[:, :2], boxes[:, 2:]
        if self.centred:
            first, second = first - second * np.float32(0.5), first + second * np.float32(0.5)
        is_turned = (second < first) & (not self.centred)
        low, high = np.where(is_turned, second, first), np.where(is_turned, first, second)
        areas, is_left = (high - low).prod(axis=1), np.ones(len(rows), bool)
        kept = np.full((self.count, 2), NO_BOX, np.int32)
        for place in range(self.count):
            if not is_left.any():
                break
            at = int(is_left.argmax())
            kept[place], is_left[at] = (rows[at], classes[at]), False
            sides = np.minimum(high, high[at]) - np.maximum(low, low[at])
            shared = sides.prod(axis=1)
            overlaps = np.where((sides > 0).all(axis=1), shared / (areas + areas[at] - shared), 0)
            is_full = np.count_nonzero(kept[:, 1] == classes[at]) == self.per_class
            is_left &= (classes != classes[at]) | ~(is_full | (overlaps > np.float32(self.overlap)))
        return kept

    def _ranked(
        self,
        node: Node,
        first_of_ties: Sequence[tuple[int, int]],
        scores: Array,
        objectness: Array | None = None,
    ) -> tuple[Array, Array]:
        """The box and the class of each candidate, the best first."""
        if objectness is not None:
            product = _real(scores, node.inputs[1]) * _real(objectness, node.inputs[2])
            scores = np.where(sort_keys(objectness) > self.objectness_limit(node), product, np.nan)
        keys = sort_keys(scores)
        passes = (keys > self.limits(node)) & (keys <= INFINITE_KEY)
        if self.one_class:
            passes &= np.where(passes, keys, -(2**32)).argmax(axis=1)[:, None] == np.arange(keys.shape[1])
        rows, classes = np.nonzero(passes) if self.one_class else np.nonzero(passes.T)[::-1]
        places = np.full(keys.shape, len(first_of_ties))
        for place, pair in reversed(list(enumerate(first_of_ties))):
            if all(0 <= at < size for at, size in zip(pair, keys.shape, strict=True)):
                places[pair] = place
        order = np.lexsort((places[rows, classes], -keys[rows, classes]))[: self.candidates]
        return rows[order], classes[order]


def _stored_limits(thresholds: Array, x: Output) -> Array:
    """The greatest stored value that is not above each, as a sort key."""
    if x.element_type in FLOAT:
        return sort_keys(thresholds)
    low, high = x.element_type.limits
    return np.asarray(low - 1 + np.searchsorted(_real(np.arange(low, high + 1), x), thresholds, "right"))
