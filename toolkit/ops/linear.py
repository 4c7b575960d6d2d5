"""Convolutions and dense layers: operators of (input, weights, bias) with constant weights and bias."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from tinykiln.graph import (
    Array,
    ElementType,
    Graph,
    Node,
    Op,
    Output,
    Quantization,
    Shape,
    TensorType,
    require,
)
from tinykiln.graph.graph import per_node
from tinykiln.ops.activation import Activation
from tinykiln.ops.fixed_point import INT32_MAX, Multiplier, Requantization, wrap32
from tinykiln.ops.hybrid import Int8Form, int8_form
from tinykiln.ops.movement import Concatenation, Slice
from tinykiln.ops.rules import require_supported
from tinykiln.ops.window import Window

MOST_GROUPS = 1024
_MOST_PATCH_ELEMENTS = 1 << 22
_LEAST_ROWS_TO_TILE = 12
_TYPES = {
    ("float32", "float32", "float32"),
    ("int8", "int8", "int32"),
    ("uint8", "uint8", "int32"),
    ("int16", "int8", "int32"),
    ("int16", "int8", "int64"),
}
"""Of the input and the result, the weights, and the bias."""
_TYPES_REMEDY = "Export the model as float32, or with int8 weights and int8 or int16 activations."


@dataclass(frozen=True)
class Linear(Op):
    weight_rank: ClassVar[int] = 4
    channel_axis: ClassVar[int] = 0
    """The axis of the weights that counts output channels."""
    activation: Activation = field(default=Activation.NONE, kw_only=True)

    def output_shape(self, x: Shape, weights: Shape) -> Shape:
        raise NotImplementedError

    def accumulate(self, x: Array, weights: Array) -> Array:
        """The sums of products, in a new array, for an input whose zero point has been taken off."""
        raise NotImplementedError

    def infer(self, *inputs: Output) -> Sequence[TensorType]:
        x, weights, bias = inputs
        rank = len(weights.shape)
        require(rank == self.weight_rank, f"the weights must have {self.weight_rank} axes, not {rank}")
        shape = self.output_shape(x.shape, weights.shape)
        require(bias.shape == shape[-1:], f"{shape[-1]} channels cannot take a bias of {list(bias.shape)}")
        return [TensorType(x.element_type, shape, x.quantization)]

    def check(self, node: Node) -> None:
        x, weights, bias = node.inputs
        fixed = weights.is_constant and bias.is_constant
        require_supported(fixed, "the weights and the bias must be constants", "Freeze them before export.")
        types = tuple(tensor.element_type.value for tensor in node.inputs)
        known = types in _TYPES and node.output.element_type == x.element_type
        reason = "an input of {}, weights of {} and a bias of {}".format(*types)
        require_supported(known, f"{reason} cannot give {node.output.element_type}", _TYPES_REMEDY)
        if x.element_type is ElementType.FLOAT32:
            return
        scales = weights.quantization
        require(scales, "the weights have no scales")
        assert scales
        symmetric = weights.element_type is ElementType.UINT8 or not any(scales.zero_points)
        require_supported(symmetric, "the weights need zero points of 0", "Quantize weights symmetrically.")
        require(scales.axis in (None, self.channel_axis), "scales must be per output channel")
        require(
            scales.bits != 4 or -8 <= weights.value.min() <= weights.value.max() <= 7, "a weight is not int4"
        )
        centred = (
            x.element_type is not ElementType.INT16 or x.type.zero_point == node.output.type.zero_point == 0
        )
        require(centred, "int16 activations need zero points of 0")
        to = self.requantization(node)
        require(to.multiplier.exponent.max() <= (7 if to.wide else 30), "the output scale is too small")

    def real_multipliers(self, node: Node) -> Array:
        x, weights, _ = node.inputs
        assert weights.quantization
        scales = np.array(weights.quantization.scales)
        if len(scales) == 1 and (self.weight_rank == 2 or x.element_type is ElementType.UINT8):
            # In these kernels, tflite-runtime forms the product in float32.
            return np.array(float(np.float32(x.type.scale) * np.float32(scales[0])) / node.output.type.scale)
        return np.asarray(x.type.scale * scales / node.output.type.scale)

    @per_node
    def requantization(self, node: Node) -> Requantization:
        """With a multiplier for each output channel."""
        result, wide = node.output.type, node.inputs[2].element_type is ElementType.INT64
        multiplier = Multiplier.of(np.broadcast_to(self.real_multipliers(node), result.shape[-1:]))
        return Requantization(multiplier, result.zero_point, *self.activation.limits(result), wide)

    def centred_weights(self, node: Node, weights: Array) -> Array:
        """Legacy uint8 weights have a zero point."""
        if weights.dtype != np.uint8 or not (quantization := node.inputs[1].quantization):
            return weights
        shape = [-1 if axis == self.channel_axis else 1 for axis in range(weights.ndim)]
        return weights - np.array(quantization.zero_points, np.int16).reshape(shape)

    def filters(self, node: Node) -> Array:
        """The weights with a row for each output channel."""
        weights = np.moveaxis(self.centred_weights(node, node.inputs[1].value), self.channel_axis, 0)
        return weights.reshape(len(weights), -1)

    @per_node
    def int8_weights(self, node: Node) -> Int8Form | None:
        """Of a hybrid layer, which computes in float and keeps its weights as int8."""
        return int8_form(self.filters(node))

    def macs(self, node: Node) -> int:
        return math.prod(node.output.shape[:-1]) * math.prod(node.inputs[1].shape)

    @per_node
    def _reach(self, node: Node) -> int:
        """No sum of products is greater."""
        magnitudes = np.abs(self.filters(node), dtype=np.int32).sum(axis=1)
        return int(256 ** node.inputs[0].element_type.size) * int(magnitudes.max())

    def accumulators(self, node: Node, x: Array, weights: Array, bias: Array) -> Array:
        # The sums are exact in such a float, whose matrix product is far faster than an integer one.
        exact = np.float32 if (reach := self._reach(node)) < 2**24 else np.float64
        centred: Array = x.astype(exact)
        centred -= node.inputs[0].type.zero_point
        sums = self.accumulate(centred, self.centred_weights(node, weights).astype(exact)).astype(np.int64)
        wide = bias.astype(np.int64)
        sums += wide
        may_wrap = bias.dtype != np.int64 and reach + int(np.abs(wide).max()) > INT32_MAX
        return wrap32(sums) if may_wrap else sums

    def evaluate(self, node: Node, *values: Array) -> Sequence[Array]:
        x, weights, bias = values
        if x.dtype == np.float32:
            with np.errstate(over="ignore", invalid="ignore"):
                result = self.accumulate(x, weights)
                result += bias
                result.clip(*self.activation.value, out=result)
        else:
            result = self.requantization(node).apply(self.accumulators(node, *values))
        return [result.astype(node.output.element_type.dtype, copy=False)]


@dataclass(frozen=True)
class Conv2D(Linear):
    """Weights are (output channels, rows, columns, input channels)."""

    kind = "CONV_2D"
    window: Window = field(default_factory=Window)

    def output_shape(self, x: Shape, weights: Shape) -> Shape:
        wanted = (*self.window.size, *x[3:])
        require(weights[1:] == wanted, f"each filter must be {list(wanted)}, not {list(weights[1:])}")
        return self.window.output_shape(x, weights[0])

    def accumulate(self, x: Array, weights: Array) -> Array:
        patches, filters = self.window.patches(x), weights.reshape(len(weights), -1).T

        def sums(part: Array) -> Array:
            return np.asarray(part.reshape(-1, len(filters)) @ filters).reshape(*part.shape[:3], len(weights))

        if (parts := -(-patches.size // _MOST_PATCH_ELEMENTS)) == 1:
            return sums(patches)
        return np.concatenate([sums(part) for part in np.array_split(patches, parts, axis=1)], axis=1)


@dataclass(frozen=True)
class DepthwiseConv2D(Linear):
    """Weights are (1, rows, columns, output channels). Output channel c reads input c // multiplier."""

    kind = "DEPTHWISE_CONV_2D"
    channel_axis = 3
    window: Window = field(default_factory=Window)

    def output_shape(self, x: Shape, weights: Shape) -> Shape:
        shape = self.window.output_shape(x, weights[3])
        fits = weights[:3] == (1, *self.window.size) and weights[3] % x[3] == 0
        require(fits, f"weights of {list(weights)} do not fit a {self.window.size} window on {list(x)}")
        return shape

    def accumulate(self, x: Array, weights: Array) -> Array:
        multiplier = weights.shape[3] // x.shape[3]
        # einsum is quick only where its innermost loop is long, and runs through adjacent elements.
        x = np.ascontiguousarray(np.repeat(x, multiplier, axis=3) if multiplier > 1 else x)
        patches, taps = self.window.patches(x), np.ascontiguousarray(weights[0])
        batch, rows, columns, *_, channels = patches.shape
        if self.window.stride[1] > 1 or rows < _LEAST_ROWS_TO_TILE:
            return np.asarray(np.einsum("bhwijc,ijc->bhwc", patches, taps))
        lines = patches.transpose(0, 1, 3, 4, 2, 5).reshape(batch, rows, *self.window.size, -1)
        sums = np.einsum("bhijn,ijn->bhn", lines, np.tile(taps, columns))
        return np.asarray(sums).reshape(batch, rows, columns, channels)


@dataclass(frozen=True)
class FullyConnected(Linear):
    """Weights are (output channels, input channels), and the input's last axis holds its channels."""

    kind = "FULLY_CONNECTED"
    weight_rank = 2

    def output_shape(self, x: Shape, weights: Shape) -> Shape:
        require(x[-1:] == weights[1:], f"weights of {list(weights)} do not fit an input of {list(x)}")
        return (*x[:-1], weights[0])

    def accumulate(self, x: Array, weights: Array) -> Array:
        return np.asarray(x @ weights.T)


def grouped_convolution(
    graph: Graph,
    x: Output,
    weights: Output,
    bias: Output,
    window: Window,
    *,
    activation: Activation = Activation.NONE,
    quantization: Quantization | None = None,
    name: str | None = None,
) -> Output:
    """Weights are (output channels, rows, columns, a group's input channels). Groups of one channel are a
    depthwise layer, and any others are convolutions between slices and a concatenation, which cost nothing.
    """
    require(len(x.shape) == len(weights.shape) == 4, "the input and the weights must have 4 axes")
    channels, depth, scales = weights.shape[0], weights.shape[3], weights.quantization
    groups = max(1, x.shape[3] // depth)
    require(channels % groups == 0 and groups * depth == x.shape[3], f"{weights.type} does not fit {x.type}")
    op: Linear = Conv2D(window, activation=activation)
    if groups > 1 and depth == 1:
        op, groups = DepthwiseConv2D(window, activation=activation), 1
        moved = replace(scales, axis=3) if scales and scales.axis is not None else scales
        weights = graph.add_constant(weights.value.swapaxes(0, 3).copy(), moved, weights.name)
    require_supported(groups <= MOST_GROUPS, f"it has more than {MOST_GROUPS:,} groups", "Use fewer groups.")
    if groups == 1:
        return graph.add(op, x, weights, bias, quantization=quantization, name=name)
    parts, size = [], channels // groups
    for group in range(groups):
        own = list(range(group * size, (group + 1) * size))
        inputs = graph.add(Slice((*map(range, x.shape[:3]), range(group * depth, (group + 1) * depth))), x)
        constants = (
            graph.add_constant(weights.value[own], scales and scales.select(own)),
            graph.add_constant(bias.value[own]),
        )
        parts.append(
            graph.add(op, inputs, *constants, quantization=quantization, name=name and f"{name}/{group}")
        )
    return graph.add(Concatenation(3), *parts, name=name)
