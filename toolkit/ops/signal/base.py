"""What the signal operators share."""

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar

import numpy as np

from tinykiln.graph import Array, ElementType, Node, Output, Shape, TensorType, require
from tinykiln.ops.executor import Rowwise
from tinykiln.ops.rules import require_supported

_BATCH = 1 << 16
"""The elements to work on at a time, so that every pass over them finds them in the host's cache."""


class SignalOp(Rowwise):
    """Of stored values: a quantization on an input is ignored, and the result has none."""

    types: ClassVar[Mapping[ElementType, ElementType]]
    """The result's type, for each that the first input may have."""
    axes: ClassVar[int] = 1
    """How many of the first input's last axes it works on."""

    def infer(self, *inputs: Output) -> Sequence[TensorType]:
        x = inputs[0]
        require_supported(
            x.element_type in self.types,
            f"it takes {' or '.join(self.types)}, not {x.element_type}",
            "Cast its input to such a type.",
        )
        require(len(x.shape) >= self.axes and 0 not in x.shape, f"{x.type} has too few axes, or is empty")
        return [TensorType(self.types[x.element_type], (*x.shape[: -self.axes], *self.last_axes(*inputs)))]

    def last_axes(self, *inputs: Output) -> Shape:
        """Check the inputs, and give the result's axes after the leading ones."""
        return inputs[0].shape[-self.axes :]

    def check(self, node: Node) -> None:
        wanted = self.types[node.inputs[0].element_type]
        require(node.output.element_type is wanted, f"the result must be {wanted}")

    def evaluate(self, node: Node, *values: Array) -> Sequence[Array]:
        if len(values) > 1:  # a constant lacks the axis of a stack of samples
            own = [x.shape[len(node.inputs[0].shape) - self.axes :] for x in node.inputs]
            leading = np.broadcast_shapes(
                *(x.shape[: -len(axes)] for x, axes in zip(values, own, strict=True))
            )
            values = tuple(np.broadcast_to(x, leading + axes) for x, axes in zip(values, own, strict=True))
        with np.errstate(all="ignore"):
            return [np.ascontiguousarray(self.compute(*values), node.output.element_type.dtype)]

    def compute(self, *values: Array) -> Array:
        raise NotImplementedError


def unchanged(*types: ElementType) -> dict[ElementType, ElementType]:
    return {each: each for each in types}


def require_operand(x: Output, type: ElementType, shape: Shape, role: str) -> None:
    require((x.element_type, x.shape) == (type, shape), f"{role} must be {type}{list(shape)}, not {x.type}")


def by_columns(function: Callable[[Array], Array], x: Array) -> Array:
    """Along the last axis, of a function that takes and gives one column for each vector."""
    rows = x.reshape(-1, x.shape[-1])
    step = max(_BATCH // x.shape[-1], 32)
    parts = [function(np.ascontiguousarray(rows[i : i + step].T)).T for i in range(0, len(rows), step)]
    return np.concatenate(parts).reshape(*x.shape[:-1], -1)
