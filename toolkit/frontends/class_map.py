"""The layer from a segmenter's scores to a class for each pixel."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tinykiln import ops
from tinykiln.errors import InputError
from tinykiln.formats.samples.images import picture_size
from tinykiln.formats.samples.shapes import without_units
from tinykiln.graph import ElementType, Graph, Output
from tinykiln.metrics.classes import output_name, output_position
from tinykiln.ops.intervals import value_ranges

_MOST_CLASSES = 256
_UINT8 = ElementType.UINT8


@dataclass(frozen=True)
class ClassMap:
    kind = "class-map"

    output: int
    height: int
    width: int
    classes: int
    axis: int | None
    """Of the scores, among the output's axes. None if it has one value for each pixel."""
    threshold: float | None
    """A lone score above this is class 1. None where the value is a class's number already."""

    @property
    def note(self) -> str:
        return (
            f"output {self.output} is decoded as a map of {self.classes} classes, {self.width}x{self.height}"
        )

    def add(self, outputs: Sequence[Output]) -> list[Output]:
        """uint8 [height, width]"""
        x = outputs[self.output]
        x = x.node.inputs[0] if isinstance(x.node.op, ops.Dequantize) else x
        graph, name = x.node.graph, "decode/classes"
        if self.axis is not None:
            x = graph.add(ops.ArgMax(self.axis), x, element_type=_UINT8, name=name)
        else:
            if self.threshold is not None:
                limit = self.threshold
                if x.quantization:
                    limit = np.clip(math.floor(limit / x.type.scale) + x.type.zero, *x.element_type.limits)
                constant = graph.add_constant(np.asarray(limit, x.element_type.dtype), x.quantization)
                x = graph.add(ops.Greater(), x, constant, name="decode/above")
            x = graph.add(ops.Cast(_UINT8), x, name=name)
        x = graph.add(ops.Reshape((self.height, self.width)), x, name="decode/map")
        x.annotations["output_name"] = "class_map"
        return [x]


def find_class_map(graph: Graph, chosen: str | None = None) -> ClassMap | None:
    """Of the first output that is a map, or of the one that the user chose."""
    positions = range(len(graph.outputs)) if chosen is None else [output_position(graph, chosen)]
    found = (_as_map(graph, at) for at in positions if picture_size(graph.inputs[0], None))
    return next(filter(None, found), None)


def require_class_map(graph: Graph, chosen: str | None) -> ClassMap:
    if found := find_class_map(graph, chosen):
        return found
    outputs = ", ".join(f"{output_name(x)!r} ({x.type})" for x in graph.outputs)
    raise InputError(
        f"The model's outputs are not those of a segmenter: {outputs}.",
        f"A segmenter takes a picture, and gives each pixel a class or at most {_MOST_CLASSES} scores.",
    )


def _as_map(graph: Graph, at: int) -> ClassMap | None:
    x = graph.outputs[at]
    sizes = without_units(x.shape)
    if len(sizes) == 3:
        is_planar = (
            x.annotations.get("channel_axis") == 1 or sizes[0] < min(sizes[1:]) == sizes[1] == sizes[2]
        )
        axis = [axis for axis, size in enumerate(x.shape) if size > 1][0 if is_planar else 2]
        height, width = sizes[1:] if is_planar else sizes[:2]
        return (
            ClassMap(at, height, width, x.shape[axis], axis, None) if x.shape[axis] <= _MOST_CLASSES else None
        )
    if len(sizes) != 2:
        return None
    low, high = value_ranges(graph)[x]
    if x.quantization or x.element_type is ElementType.FLOAT32:
        return ClassMap(at, *sizes, 2, None, 0.5 if low >= 0 and high <= 1 else 0.0)
    return ClassMap(at, *sizes, int(high) + 1, None, None) if low >= 0 and high < _MOST_CLASSES else None
