"""One operator of a file, as the function that imports it sees it."""

import math
import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from flatbuffers import flexbuffers

from tinykiln.errors import GraphError
from tinykiln.formats.refusals import Refused
from tinykiln.formats.resource_limits import admitted, spend, worked_out
from tinykiln.formats.tflite.container import OMITTED, Operator, TfliteSubgraph
from tinykiln.formats.tflite.tensors import name_of, read_data, read_type
from tinykiln.formats.tflite.variables import Handle, VariableScope, retyped
from tinykiln.graph import Array, ElementType, Graph, Op, Output, Shape, TensorType, require
from tinykiln.graph.verify import require_same_type, verify_quantization
from tinykiln.ops import Loop, Reshape
from tinykiln.ops.rules import require_supported

EMPTY = "empty tensors are not supported", "Export the model with fixed sizes."
FIXED_REMEDY = (
    "Export the model with fixed sizes, axes and paddings, which do not depend on its inputs' values."
)
_SOURCE, _NESTED = "source_tensor", "nested_tensor"
"""Annotations with a tensor's index in the main subgraph, or in another."""


def annotate(output: Output, subgraph: TfliteSubgraph, index: int) -> Output:
    output.annotations["name"] = name_of(subgraph.tensors[index]) or f"tensor {index}"
    output.annotations[_NESTED if subgraph.number else _SOURCE] = index
    if index in subgraph.channels_first and len(output.partial_shape) > 2:
        output.annotations["channel_axis"] = 1
    return output


def is_from_file(tensor: Output) -> bool:
    return _SOURCE in tensor.annotations or _NESTED in tensor.annotations


def read_constant(
    scope: VariableScope, subgraph: TfliteSubgraph, index: int, *, quantized: bool = True
) -> Output:
    """A tensor that no operator gives: a constant, or the current value of a variable tensor."""
    tensor = subgraph.tensors[index]
    type, data = read_type(tensor), subgraph.buffers[tensor.buffer]
    type = type if quantized else replace(type, quantization=None)
    verify_quantization(type)
    if not tensor.isVariable:
        constant = scope.graph.add_constant(read_data(tensor, type, data), type.quantization)
        return annotate(constant, subgraph, index)
    key = subgraph.number, index
    if key in scope.current:
        return scope.current[key]
    spend(constant_bytes=math.prod(type.shape) * type.element_type.size)
    scope.initial.setdefault(key, _reset_value(type))
    return annotate(scope.read(key, type), subgraph, index)


def _reset_value(type: TensorType) -> Array:
    """Runtimes fill a variable tensor with zero bytes or, if it is int8, with its zero point."""
    return (type if type.element_type is ElementType.INT8 else replace(type, quantization=None)).zeros()


def folded(tensor: Output) -> Output:
    """A constant, if that is what one layer's nodes make of constants. Shape arithmetic ends here."""
    node = tensor.node
    if not node.inputs or isinstance(node.op, Refused | Loop) or is_from_file(tensor):
        return tensor
    inputs = [folded(x) for x in node.inputs]
    if not all(x.is_constant for x in inputs):
        return tensor
    value = worked_out(node, [x.value for x in inputs])[tensor.index]
    return node.graph.add_constant(value, tensor.quantization, tensor.name)


@dataclass(frozen=True)
class TfliteLayer:
    scope: VariableScope
    subgraph: TfliteSubgraph
    operator: Operator
    known: dict[int, Output]
    """The tensors that are in the graph already, by their index in the file."""
    options: Any
    called: Callable[[int], TfliteSubgraph]
    """Gives the subgraph that has this number."""
    call: Callable[[int, Sequence[Output], VariableScope], list[Output]]
    """Reads a subgraph into a scope, with these inputs, and gives its outputs."""

    @property
    def graph(self) -> Graph:
        return self.scope.graph

    @property
    def declared(self) -> TensorType:
        """The first result as the file describes it. Runtimes infer its shape anew, and so does `add`."""
        return self.declared_result(0)

    @property
    def name(self) -> str:
        return "".join(name_of(self.subgraph.tensors[index]) for index in self.operator.outputs[:1])

    def declared_result(self, result: int) -> TensorType:
        require(result < len(self.operator.outputs), "it has no result")
        declared = read_type(self.subgraph.tensors[self.operator.outputs[result]])
        verify_quantization(declared)
        return declared

    def has_input(self, position: int) -> bool:
        return position < len(self.operator.inputs) and self.operator.inputs[position] != OMITTED

    def input(self, position: int, *, may_be_empty: bool = False) -> Output:
        require(self.has_input(position), f"input {position} is missing")
        index = self.operator.inputs[position]
        tensor = self.known.get(index) or read_constant(self.scope, self.subgraph, index)
        if tensor.is_constant:
            self.known[index] = tensor
        require_supported(may_be_empty or all(tensor.shape), *EMPTY)
        return tensor

    def assign(self, position: int, value: Output) -> None:
        """Give the variable tensor at this input its next value. `input` reads the current one."""
        old, index = self.input(position), self.operator.inputs[position]
        require(self.subgraph.tensors[index].isVariable, f"input {position} must be a variable")
        require_same_type(f"the next value of {old.name!r}", value.type, old.type)
        self.scope.assign((self.subgraph.number, index), value)

    def constant(self, position: int) -> Array:
        tensor = self.input(position, may_be_empty=True)
        require_supported(tensor.is_constant, f"input {position} must be a constant", FIXED_REMEDY)
        return tensor.value

    def integers(self, position: int) -> list[int]:
        """The axes, sizes or indices that an operand holds."""
        value = self.constant(position)
        require(value.dtype.kind == "i", f"input {position} must hold integers, not {value.dtype}")
        return [int(item) for item in value.flat]

    def custom(self, option: str) -> int:
        """One of a custom operator's options, which are a FlexBuffers map."""
        return int(self.custom_number(option))

    def custom_number(self, option: str, default: float | None = None) -> float:
        try:
            options = flexbuffers.GetRoot(self.operator.custom_options).AsMap
            if default is not None and option not in options.Keys.Value:
                return default
            value = options[option]
            number: float = value.AsFloat if value.IsFloat else value.AsInt
            require(math.isfinite(number), f"its option {option} is {number}")
            return number
        except (ArithmeticError, LookupError, TypeError, ValueError, struct.error):
            raise GraphError(f"its option {option} is missing or damaged") from None

    def bias(self, position: int) -> Output:
        """Its scales are dropped: they follow from the input's and the weights'."""
        index = self.operator.inputs[position]
        return self.known.get(index) or read_constant(self.scope, self.subgraph, index, quantized=False)

    def choice(self, option: str, meanings: Mapping[int, Any]) -> Any:
        """What the value of an enumerated option stands for."""
        code = getattr(self.options, option)
        require_supported(
            code in meanings,
            f"its {option} of {code} is not supported",
            "Export that layer with another setting.",
        )
        return meanings[code]

    def as_result(self, x: Output, result: int) -> Output:
        """A value whose bytes are copied to one of the operator's results."""
        return x if isinstance(x.node.op, Handle) else retyped(x, self.declared_result(result))

    def step(self, op: Op, *inputs: Output) -> Output:
        """Add a node on the way to a result."""
        require(self.operator.outputs, "it has no result")
        return folded(admitted(self.graph.add(op, *inputs, name=f"{self.name}/{op.kind.lower()}")))

    def add(self, op: Op, *inputs: Output, result: int = 0, shape: Shape | None = None) -> Output:
        """Add the node that gives one of the operator's results, and a reshape if `shape` differs."""
        declared = self.declared_result(result)
        output = self.graph.add(
            op, *inputs, element_type=declared.element_type, quantization=declared.quantization
        )
        if shape is not None and shape != output.shape:
            # The node that does the work bears the layer's name too, since the reshape is usually free.
            name = name_of(self.subgraph.tensors[self.operator.outputs[result]])
            output.annotations["name"] = f"{name}/{op.kind.lower()}"
            output = self.graph.add(Reshape(shape), output)
        return admitted(output)
