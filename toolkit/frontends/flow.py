"""A tensor on its way through the stages, with what later stages must know of it."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from tinykiln import ops
from tinykiln.errors import InputError
from tinykiln.graph import Array, ElementType, Graph, Op, Output, Quantization, Shape, TensorType

Domain = Literal["samples", "frames", "spectrum", "bins", "values"]
"""Samples are [channels, samples], a spectrum is [channels, frames, bins, 2], and the rest have 3 axes."""
FLOAT = ElementType.FLOAT32


@dataclass(frozen=True)
class Flow:
    """Integers stay integers, and their scale stays pending, until a stage asks for `real` values."""

    x: Output
    domain: Domain
    sample_rate: float
    is_continuous: bool
    is_fixed: bool = False
    """Stages keep to integers where they can, for a core with no FPU."""
    step: float = 1.0
    """The real value of a stored 1."""
    gain: Output | None = None
    """float32 [channels, 1], by which `step` is still to be multiplied."""
    peak: int = 2**15
    """No stored integer is larger in magnitude."""
    name: str = "frontend"
    """Of the layers that are added now."""
    length: int = 0
    """Of a frame, in samples."""
    hop: int = 0
    fft_size: int = 0
    warm_up: int = 0
    """The samples from before a call that reach its results."""
    spectrum: Output | None = None
    """The last complex one."""
    usual: "tuple[TensorType, Flow] | None" = None
    """The integers that networks with this input type were trained on, where they are not the nearest."""

    @property
    def graph(self) -> Graph:
        return self.x.node.graph

    @property
    def shape(self) -> Shape:
        return self.x.shape

    @property
    def stays_integer(self) -> bool:
        return self.is_fixed and self.x.element_type is not FLOAT

    def changed(self, **facts: Any) -> "Flow":
        return replace(replace(self, usual=None), **facts)

    def then(self, op: Op, *others: "Flow | Output | ArrayLike", **facts: Any) -> "Flow":
        """With one more layer, whose first operand is this tensor. Numbers become constants of its type."""
        operands = (
            each.x if isinstance(each, Flow) else each if isinstance(each, Output) else self.constant(each)
            for each in others
        )
        return self.changed(x=self.graph.add(op, self.x, *operands, name=self.name), **facts)

    def constant(self, value: ArrayLike) -> Output:
        return self.graph.add_constant(np.asarray(value).astype(self.x.element_type.dtype))

    def reshaped(self, *shape: int) -> "Flow":
        return self if shape == self.shape else self.then(ops.Reshape(shape))

    def transposed(self, *order: int) -> "Flow":
        moved = [axis for axis in order if self.shape[axis] > 1]
        if moved == sorted(moved):
            return self.reshaped(*(self.shape[axis] for axis in order))
        return self.then(ops.Transpose(order))

    def part(self, axis: int, kept: range) -> "Flow":
        ranges = [*map(range, self.shape)]
        ranges[axis] = kept
        return self if kept == range(self.shape[axis]) else self.then(ops.Slice(tuple(ranges)))

    def padded(self, axis: int, before: int, after: int) -> "Flow":
        padding = [(0, 0)] * len(self.shape)
        padding[axis] = (before, after)
        return self.then(ops.Pad(tuple(padding), 0)) if before or after else self

    def state(self, *shape: int) -> Output:
        """What the last call left, or zeros after a reset and for every clip. `keep` gives its next value."""
        add = self.graph.add_variable if self.is_continuous else self.graph.add_constant
        return add(np.zeros(shape, self.x.element_type.dtype), self.x.quantization, f"{self.name}/state")

    def keep(self, state: Output, value: Output) -> None:
        if self.is_continuous:
            self.graph.updates[state] = value

    def after_history(self, count: int) -> "Flow":
        """With the `count` rows that came before in front, along axis 1."""
        if not (count and self.is_continuous):
            return self.padded(1, count, 0)
        past = self.state(self.shape[0], count, *self.shape[2:])
        joined = self.changed(x=past).then(ops.Concatenation(1), self)
        self.keep(past, joined.part(1, range(self.shape[1], joined.shape[1])).x)
        return joined

    def cast(self, type: ElementType) -> "Flow":
        is_so = self.x.element_type is type and not self.x.quantization
        return self if is_so else self.then(ops.Cast(type))

    def real(self, factors: ArrayLike = 1) -> "Flow":
        """The real values in float32, times `factors`."""
        flow, factors = self.cast(FLOAT), np.asarray(factors) * self.step
        if (factors != 1).any():
            flow = flow.then(ops.Mul(), factors)
        if self.gain:
            gain = self.changed(x=self.gain).reshaped(self.shape[0], *[1] * (len(self.shape) - 1))
            flow = flow.then(ops.Mul(), gain)
        return flow.changed(step=1.0, gain=None)

    def plus(self, terms: ArrayLike) -> "Flow":
        return self.real().then(ops.Add(), terms) if np.any(terms) else self

    def mean(self) -> "Flow":
        """Along the last axis, which is left with a size of 1."""
        return self.then(ops.Mean((len(self.shape) - 1,)))

    def projected(self, matrix: Array) -> "Flow":
        """The last axis times a matrix that has a row for each result."""
        rows = self.real().reshaped(math.prod(self.shape[:-1]), self.shape[-1])
        product = rows.then(ops.FullyConnected(), matrix, np.zeros(len(matrix)))
        return product.reshaped(*self.shape[:-1], len(matrix))

    def stored_as(self, type: TensorType) -> Output:
        """The real values in another type and shape."""
        if type.element_type is FLOAT:
            return self.real().reshaped(*type.shape).x
        if type.quantization is None:
            raise InputError(
                f"The model's input is {type} with no scale, so real values cannot be stored in it.",
                "Use a model whose input is float32 or quantized.",
            )
        if self.x.element_type is ElementType.INT16 and not self.gain and self.step > 0:
            x = self.labelled(TensorType(ElementType.INT16, type.shape, Quantization.per_tensor(self.step)))
        else:
            x = self.real().reshaped(*type.shape).x
        return self.graph.add(
            ops.Quantize(), x, element_type=type.element_type, quantization=type.quantization, name=self.name
        )

    def labelled(self, type: TensorType) -> Output:
        """The stored values as they are, with the type's shape and scale."""
        flow = self if self.x.element_type is type.element_type else self.cast(type.element_type)
        return self.graph.add(ops.Reshape(type.shape), flow.x, quantization=type.quantization, name=self.name)


def real_values(x: Output, name: str) -> Flow:
    """A tensor of a network, in float32."""
    flow = Flow(x, "values", 0, is_continuous=True, name=name)
    return flow.then(ops.Dequantize()) if x.quantization else flow.cast(FLOAT)
