"""What the function of an operator is given.

That function takes a `Layer`, then the node's inputs in order (None where one is left out), then its
attributes by keyword. An operand that was an attribute in older opsets thus arrives in the same parameter.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from onnx import GraphProto

from tinykiln.errors import UnsupportedError
from tinykiln.formats.refusals import UNKNOWN_TYPE
from tinykiln.graph import ElementType, Graph, Op, Output, Shape, TensorType, require
from tinykiln.ops import LoopBuilder

SOURCE = "source_tensor"
"""The annotation that holds a tensor's name in the file."""
STEPS = "weight_scales"
"""The annotation that holds the scales with which a float constant was dequantized."""
FILE_TYPE = "file_type"
"""The annotation that holds the code of a constant's element type in the file."""
SEQUENCE = "sequence"
"""The annotation that marks a list of tensors."""
ZERO_FILLED = "zero_filled"
"""The annotation that names the loop whose early end leaves zeros here, where ONNX has a shorter tensor."""
FILL = "fill"
"""Beside it, the annotation that holds another value in place of those zeros."""

Reader = Callable[..., Output | Sequence[Output]]
Numbers = Output | Sequence[int] | Sequence[float] | float | None


class NotFixed(UnsupportedError):
    """A refusal that would not be needed if an operand were a constant."""


@dataclass(frozen=True)
class Unread(Op):
    """A layer that cannot be judged, because nothing is known of a refused layer before it or inside it."""

    kind = "UNREAD"

    def infer(self, *inputs: Output) -> Sequence[TensorType]:
        return [UNKNOWN_TYPE]


class Bodies(Protocol):
    """The reader, as an operator with subgraphs sees it."""

    def read(self, body: GraphProto, inputs: Sequence[Output | None], *loops: LoopBuilder) -> list[Output]:
        """Into the last of these nested loops, or else into the layer's own graph. Gives its results."""

    def capture(self, loop: LoopBuilder, x: Output) -> Output: ...

    def outside(self, x: Output) -> Output | None:
        """The tensor that was captured as this input of a body."""


@dataclass(frozen=True)
class OnnxLayer:
    graph: Graph
    opset: int
    wanted: tuple[bool, ...]
    """Whether the node names each of its results."""
    shapes: tuple[Shape | None, ...]
    """Of the results, by ONNX's own shape inference."""
    element_type: ElementType | None
    name: str
    bodies: Bodies

    @property
    def shape(self) -> Shape:
        shape = self.shapes[0]
        if shape is None:
            remedy = "Compute it from constants and input shapes alone, or export with fixed sizes."
            raise NotFixed("the shape of its result depends on data", remedy)
        return shape


def constant(x: Output) -> Output:
    if not x.is_constant:
        raise NotFixed(
            "its weights, scales, shapes and axes must be constants", "Freeze such operands before export."
        )
    return x


def floats(numbers: Numbers) -> list[float]:
    if isinstance(numbers, Output):
        return list(constant(numbers).value.ravel().tolist())
    return [] if numbers is None else [numbers] if isinstance(numbers, int | float) else list(numbers)


def ints(numbers: Numbers) -> list[int]:
    return [int(number) for number in floats(numbers)]


def axis_of(x: Output, axis: int) -> int:
    require(-len(x.shape) <= axis < len(x.shape), f"{x.type} has no axis {axis}")
    return axis % len(x.shape)


def axes_of(x: Output, axes: Numbers) -> list[int]:
    """All of them, if none is given."""
    return [axis_of(x, axis) for axis in ints(axes)] or list(range(len(x.shape)))


def copy_marks(old: Output, new: Output) -> None:
    new.annotations.update(
        {key: old.annotations[key] for key in old.annotations.keys() & {SEQUENCE, ZERO_FILLED, FILL}}
    )
