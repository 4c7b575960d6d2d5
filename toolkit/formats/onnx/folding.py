"""ONNX's own word on a node: the types of its results, their values given constants, and its definition."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import (
    GraphProto,
    NodeProto,
    TypeProto,
    ValueInfoProto,
    helper,
    inliner,
    numpy_helper,
    shape_inference,
)

from tinykiln.errors import GraphError
from tinykiln.formats.onnx.container import as_supported, operator_name
from tinykiln.formats.resource_limits import check_size, spend
from tinykiln.graph import Array, Output, Shape, require

_SHAPE_OPERAND_SIZE = 1024
_RANDOM = ("Random", "Bernoulli", "Multinomial")
_FLAGS = {
    *("allowzero", "antialias", "ceil_mode", "count_include_pad", "exclude_outside", "exclusive", "fmod"),
    *("input_forget", "is_causal", "keepdims", "layout", "noop_with_empty_axes", "reverse"),
    *("select_last_index", "storage_order", "training_mode", "upper"),
}
"""Runtimes disagree on what any other value of these means."""
_WINDOWED = ("Conv", "Pool", "Resize", "Upsample", "LRN", "Col2Im", "RoiAlign", "Attention")
"""Parts of the names of operators whose reference takes time and memory that their results do not show."""
_PRODUCTS = ("MatMul", "Gemm")
_LOOPING = ("GRU", "LSTM", "RNN", "Einsum", "Det", "DFT", "STFT", "GridSample", "NonMaxSuppression")
_BY_ELEMENT = ("Scatter", "GatherND", "GatherElements", "Erf", "Gelu", "Cum", "TopK", "Unique", "Tf")
_PYTHON_STEP = 256
"""As many operations as numpy does while Python does one."""
_SELECTING = ("Compress", "NonZero", "NonMaxSuppression", "Unique")
"""Inference cannot size their results, which grow no faster than their operands."""


def infer(node: NodeProto, opset: int, operands: Sequence[Output | None]) -> list[TypeProto]:
    """Checks the node against its schema. What cannot be inferred is left empty."""
    if operator_name(node) != node.op_type or not onnx.defs.has(node.op_type, opset) or _has_body(node):
        return [TypeProto() for _ in node.output]
    named = {name: x for name, x in zip(node.input, operands, strict=True) if x}
    types = {name: _type_of(x) for name, x in named.items()}
    small = {
        name: x.value for name, x in named.items() if x.is_constant and x.value.size <= _SHAPE_OPERAND_SIZE
    }
    if node.op_type == "Pad":  # Its inference misreads int32 axes, which its schema allows.
        small = {name: value for name, value in small.items() if name not in node.input[3:]}
    if node.op_type == "STFT" and len(named[node.input[0]].shape) == 2:  # as PyTorch exports it
        types[node.input[0]].tensor_type.shape.dim.add(dim_value=1)
    data = {name: numpy_helper.from_array(value) for name, value in small.items()}
    if node.op_type == "DequantizeLinear":  # QLinearConv has scales per channel since before opset 13.
        opset = max(opset, 13)
    try:
        schema, imports = onnx.defs.get_schema(node.op_type, opset), [helper.make_opsetid("", opset)]
        found = shape_inference.infer_node_outputs(schema, node, types, data, opset_imports=imports)
    except (shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError) as error:
        raise GraphError(" ".join(str(error).split())) from None
    return [found.get(name, TypeProto()) for name in node.output]


def check_operands(node: NodeProto, opset: int) -> None:
    """Also for what `infer` leaves alone: bodies, lists, and operators that are newer than the opset."""
    if operator_name(node) != node.op_type or not onnx.defs.has(node.op_type):
        return
    version = opset if onnx.defs.has(node.op_type, opset) else onnx.defs.onnx_opset_version()
    schema: Any = onnx.defs.get_schema(node.op_type, version)
    require(
        schema.min_input <= len(node.input) <= schema.max_input, f"it cannot take {len(node.input)} inputs"
    )
    require(schema.min_output <= len(node.output), "it has too few results")
    for place, name in enumerate(node.input):
        formal = None if name else schema.inputs[min(place, len(schema.inputs) - 1)]
        require(not formal or formal.option == formal.option.Optional, f"input {place} is missing")
    given = {attribute.name: attribute.type for attribute in node.attribute}
    for name, wanted in schema.attributes.items():
        found = given.get(name, None if wanted.required else wanted.type.value)
        require(found == wanted.type.value, f"its attribute {name} is missing, or of another type")
    for flag in (attribute for attribute in node.attribute if attribute.name in _FLAGS):
        require(flag.i in (0, 1), f"its attribute {flag.name} must be 0 or 1, not {flag.i}")


def _type_of(x: Output) -> TypeProto:
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.element_type.dtype), x.shape)


def definition(node: NodeProto, opset: int, operands: Sequence[Output | None]) -> GraphProto:
    """The simpler nodes by which the standard defines this one."""
    typed = {name: _type_of(x) for name, x in zip(node.input, operands, strict=True) if x}
    inputs = [helper.make_value_info(name, type) for name, type in typed.items()]
    outputs = [ValueInfoProto(name=name) for name in node.output if name]
    graph = helper.make_graph([node], node.op_type, inputs, outputs)
    for attribute in (a for a in graph.node[0].attribute if a.name == "softmax_precision"):
        attribute.i = onnx.TensorProto.FLOAT  # The only precision that the targets have.
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
    try:
        body = inliner.inline_selected_functions(
            model, [("", node.op_type)], inline_schema_functions=True
        ).graph
    except (RuntimeError, onnx.checker.ValidationError, shape_inference.InferenceError) as error:
        raise GraphError(" ".join(str(error).split())) from None
    if any(part.op_type == node.op_type for part in body.node):
        raise GraphError("the standard does not define it for these operands")
    return body


def shape_of(type: TypeProto) -> Shape | None:
    sizes = type.tensor_type.shape.dim
    if not type.tensor_type.HasField("shape") or not all(size.HasField("dim_value") for size in sizes):
        return None
    shape = tuple(size.dim_value for size in sizes)
    if min(shape, default=0) < 0:
        raise GraphError(f"its result would have the shape {list(shape)}")
    check_size(shape)
    return shape


def _has_body(node: NodeProto) -> bool:
    return any(attribute.HasField("g") or attribute.graphs for attribute in node.attribute)


def _work(operator: str, operands: Sequence[Shape], written: int) -> int:
    """A bound on what ONNX's reference does."""
    sizes = [math.prod(shape) for shape in operands]
    if any(part in operator for part in _PRODUCTS):
        return sum(sizes) + written * max(operands[0][-2:], default=1)
    if operator in _LOOPING:
        return (written + sum(sizes)) ** 2 + math.prod(sizes) * (operator == "Einsum")
    return (written + sum(sizes)) * (_PYTHON_STEP if operator.startswith(_BY_ELEMENT) else 1)


def fold(
    node: NodeProto, opset: int, operands: Sequence[Output | None], shapes: Sequence[Shape | None]
) -> list[Array] | None:
    """The results of a node that reads only constants, unless ONNX's reference cannot give them."""
    from onnx.reference import ReferenceEvaluator

    if operator_name(node) != node.op_type or _has_body(node) or node.op_type.startswith(_RANDOM):
        return None
    given = [x.shape for x in operands if x]
    sizes = [
        math.prod(shape)
        for shape, name in zip(shapes, node.output, strict=True)
        if name and shape is not None
    ]
    if node.op_type in _SELECTING:
        sizes = [math.prod(given[0]) * max(len(given[0]), 4)]
    elif len(sizes) < sum(map(bool, node.output)) or any(part in node.op_type for part in _WINDOWED):
        return None
    spend(constant_bytes=4 * sum(sizes), folding_work=_work(node.op_type, given, sum(sizes)))
    feeds = {name: x.value for name, x in zip(node.input, operands, strict=True) if x}
    try:
        with warnings.catch_warnings(action="ignore"):
            results: Any = ReferenceEvaluator(node, opsets={"": opset}).run(None, feeds)
    except Exception:  # Each of its operators has its own way to say that it lacks a case.
        return None
    if not all(isinstance(result, np.ndarray | np.generic) for result in results):
        return None
    return [as_supported(np.asarray(result)) for result in results]
