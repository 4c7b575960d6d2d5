"""Operators that change a tensor's element type or its scale."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tinykiln.graph import Array, ElementType, Graph, Node, Output, Quantization, TensorType, require
from tinykiln.ops.binary import requantization_to
from tinykiln.ops.elementwise import BOOL, FLOAT, NARROW, NUMBERS, TYPE_REMEDY, Elementwise
from tinykiln.ops.fixed_point import Requantization, round_half_away
from tinykiln.ops.rules import require_supported

TYPE_IN_FILE = "type_in_file"
"""Annotates an input whose type was changed, with the type that it has in the model file."""
_SCALED = (*NARROW, ElementType.INT32)


def _scales_and_zero_points(type: TensorType) -> tuple[Array, Array]:
    """Shaped to broadcast over the tensor."""
    quantization = type.quantization
    assert quantization
    shape = () if quantization.axis is None else (-1, *[1] * (len(type.shape) - 1 - quantization.axis))
    return np.array(quantization.scales, np.float32).reshape(shape), np.reshape(
        quantization.zero_points, shape
    )


def dequantize(values: Array, type: TensorType) -> Array:
    scales, zero_points = _scales_and_zero_points(type)
    with np.errstate(over="ignore"):
        return np.asarray((values.astype(np.int64) - zero_points).astype(np.float32) * scales, np.float32)


@dataclass(frozen=True)
class Conversion(Elementwise):
    arity = 1

    def evaluate(self, node: Node, *values: Array) -> Sequence[Array]:
        with np.errstate(all="ignore"):
            return [np.asarray(self.convert(node, values[0])).astype(node.output.element_type.dtype)]

    def convert(self, node: Node, x: Array) -> Array:
        raise NotImplementedError

    def _check_scaled(self, node: Node, x: Output) -> None:
        scaled = x.quantization and x.element_type in _SCALED
        require_supported(scaled, f"unquantized {x.element_type} is not supported", TYPE_REMEDY)
        per_tensor = x.quantization and x.quantization.axis is None
        reason = "a scale for each channel is supported only on constants"
        require_supported(
            per_tensor or node.inputs[0].is_constant, reason, "Quantize activations per tensor."
        )


@dataclass(frozen=True)
class Cast(Conversion):
    """Of the stored values. A float is cut toward zero and saturates in 32 bits, or 64 for int64."""

    kind = "CAST"
    plain_types = (*NUMBERS, *BOOL, ElementType.UINT32, ElementType.UINT64)
    to: ElementType

    def result_type(self, *inputs: Output) -> TensorType:
        return TensorType(self.to, ())

    def check(self, node: Node) -> None:
        require(node.output.element_type is self.to, f"the result must be {self.to}")
        require_supported(
            node.inputs[0].element_type not in FLOAT
            or self.to not in (ElementType.UINT32, ElementType.UINT64),
            f"float32 to {self.to} is not supported",
            "Cast it to int64 first.",
        )

    def float_limits(self) -> tuple[float, float]:
        """The least and greatest float that the cast does not saturate."""
        bound = 2.0 ** (63 if self.to is ElementType.INT64 else 31)
        return -bound, bound * (1 - 2.0**-24)

    def convert(self, node: Node, x: Array) -> Array:
        if x.dtype.kind == "f" and self.to.dtype.kind in "iu":
            return np.asarray(np.clip(np.nan_to_num(x), *self.float_limits())).astype(np.int64)
        return x


@dataclass(frozen=True)
class Quantize(Conversion):
    """From floats, or from another quantization. Give `Graph.add` the result's type and quantization."""

    kind = "QUANTIZE"
    quantized_types = _SCALED
    half_to_even: bool = False
    """As ONNX rounds; a quantized input then goes through float32. TFLite rounds halves away from zero."""

    def result_type(self, *inputs: Output) -> TensorType:
        return TensorType(ElementType.INT8, (), Quantization.per_tensor(1))

    def check(self, node: Node) -> None:
        (x,), result = node.inputs, node.output
        self._check_scaled(node, result)
        if x.element_type not in FLOAT:
            self._check_scaled(node, x)
        if not self.goes_through_float(node):
            self.requantization(node)
        else:
            require_supported(result.element_type in NARROW, "float32 to int32 is not supported", TYPE_REMEDY)

    def goes_through_float(self, node: Node) -> bool:
        return self.half_to_even or node.inputs[0].element_type in FLOAT

    def requantization(self, node: Node) -> Requantization:
        return requantization_to(node.output, node.inputs[0].type.scale / node.output.type.scale)

    def convert(self, node: Node, x: Array) -> Array:
        source, result = node.inputs[0].type, node.output.type
        if not self.goes_through_float(node):
            return self.requantization(node).apply(x.astype(np.int64) - source.zero_point)
        scales, zero_points = _scales_and_zero_points(result)
        real = x if source.element_type in FLOAT else dequantize(x, source)
        ratio = np.nan_to_num(real / scales)
        steps = np.rint(ratio) if self.half_to_even else round_half_away(ratio)
        return np.asarray(np.clip(steps + zero_points, *result.element_type.limits))


@dataclass(frozen=True)
class Dequantize(Conversion):
    kind = "DEQUANTIZE"
    plain_types = ()
    quantized_types = _SCALED

    def result_type(self, *inputs: Output) -> TensorType:
        return TensorType(ElementType.FLOAT32, ())

    def check(self, node: Node) -> None:
        require(node.output.element_type is ElementType.FLOAT32, "the result must be float32")
        self._check_scaled(node, node.inputs[0])

    def convert(self, node: Node, x: Array) -> Array:
        return dequantize(x, node.inputs[0].type)


def converted(x: Output, type: TensorType, name: str | None = None) -> Output:
    """Add the layer that gives the real values of `x` in another type."""
    op = Quantize() if type.quantization else Dequantize()
    return x.node.graph.add(op, x, element_type=type.element_type, quantization=type.quantization, name=name)


def convert_values(values: Array, source: TensorType, target: TensorType) -> Array:
    if (source.element_type, source.quantization) == (target.element_type, target.quantization):
        return values
    node = converted(Graph().add_input(source), target).node
    return node.op.evaluate(node, values)[0]
