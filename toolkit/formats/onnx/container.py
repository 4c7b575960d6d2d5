"""The protobuf of an ONNX file, its external data, and its tensors as arrays."""

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message
from onnx import (
    GraphProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    external_data_helper,
    helper,
    numpy_helper,
)

from tinykiln.errors import InputError, UnsupportedError
from tinykiln.formats import limits
from tinykiln.formats.onnx import wire
from tinykiln.formats.resource_limits import check_size, spend
from tinykiln.graph import Array, ElementType, require
from tinykiln.ops.elementwise import BOOL, NUMBERS

_SWITCHES = {
    *("align_corners", "allowzero", "antialias", "ceil_mode", "center_point_box", "count_include_pad"),
    *("exclude_outside", "exclusive", "fmod", "input_forget", "interleaved", "inverse", "is_causal"),
    *("keepdims", "largest", "layout", "new_axis", "noop_with_empty_axes", "onesided", "reverse"),
    *("select_last_index", "sorted", "storage_order", "upper"),
}
"""Attributes that are 0 or 1. Runtimes disagree on what another number means."""
_NATIVE: dict[int, ElementType] = {
    helper.np_dtype_to_tensor_dtype(type.dtype): type for type in (*NUMBERS, *BOOL)
}
_WIDENED: dict[int, ElementType] = {
    TensorProto.FLOAT16: ElementType.FLOAT32,
    TensorProto.BFLOAT16: ElementType.FLOAT32,
    TensorProto.DOUBLE: ElementType.FLOAT32,
    TensorProto.INT4: ElementType.INT8,
    TensorProto.UINT4: ElementType.UINT8,
}
"""What a constant of another type becomes."""
_PROSE = ("doc_string", "producer_name", "producer_version")
TYPE_REMEDY = "Export the model as float32, or quantize it to int8, uint8 or int16."


def damaged(what: str) -> InputError:
    return InputError(f"this is not an intact ONNX model: {what}", "Export or download it again.")


def read_file(path: Path) -> ModelProto:
    """The model, with its external data inside it."""
    data = path.read_bytes()
    try:
        _check_fields(data)
        model = onnx.load_model_from_string(data)
    except DecodeError:
        raise damaged("it cannot be decoded") from None
    size = 0
    for tensor in _external_tensors(model):
        try:
            size += _external_size(tensor, path.parent)
            limits.enforce(size, limits.MODEL_BYTES, "bytes of external data")
            external_data_helper.load_external_data_for_tensor(tensor, str(path.parent))
        except (onnx.checker.ValidationError, ValueError, TypeError) as error:
            raise damaged(f"the external data of {tensor.name!r} cannot be read: {error}") from None
        tensor.data_location = TensorProto.DEFAULT
        del tensor.external_data[:]
    return model


def _check_fields(data: bytes) -> None:
    """The parser gives bytes in place of a name that is not UTF-8, and ONNX's C++ then fails on it."""
    for count, (field, contents) in enumerate(wire.fields(memoryview(data), ModelProto.DESCRIPTOR), 1):
        limits.enforce(count, limits.MODEL_FIELDS, "fields in the file")
        if contents and field and field.type == field.TYPE_STRING and field.name not in _PROSE:
            try:
                str(contents, "utf-8")
            except UnicodeDecodeError:
                raise damaged(f"its {field.containing_type.name}.{field.name} is not UTF-8") from None


def with_data_inside(path: Path) -> bytes:
    data = path.read_bytes()
    return (
        read_file(path).SerializeToString() if _external_tensors(onnx.load_model_from_string(data)) else data
    )


def _external_tensors(model: ModelProto) -> list[TensorProto]:
    return list(filter(external_data_helper.uses_external_data, _tensors(model)))


def _tensors(message: Message) -> Iterator[TensorProto]:
    """Wherever they are: in subgraphs, functions, default attributes, sparse tensors or training graphs."""
    if isinstance(message, TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for part in [value] if isinstance(value, Message) else value:
                yield from _tensors(part)


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def _external_size(tensor: TensorProto, folder: Path) -> int:
    place = external_data_helper.ExternalDataInfo(tensor)
    file = Path(os.path.realpath(folder / place.location))  # Path.resolve raises on links in a circle.
    if not file.is_relative_to(folder.resolve()):
        message = f"its external data, {place.location!r}, lies outside the model's folder"
        raise InputError(message, "Save the model again with its data beside it.")
    if not file.is_file():
        raise InputError(
            f"its weights are in {place.location!r}, which is missing", "Put that file beside it."
        )
    return int(place.length or file.stat().st_size)


def element_type(code: int, *, constant: bool = False) -> ElementType:
    found = _NATIVE.get(code) or (_WIDENED.get(code) if constant else None)
    if found is None:
        name = TensorProto.DataType.Name(code).lower() if code in TensorProto.DataType.values() else code
        raise UnsupportedError(f"the element type {name} is not supported", TYPE_REMEDY)
    return found


def as_supported(value: Array) -> Array:
    with np.errstate(over="ignore"):
        return value.astype(element_type(helper.np_dtype_to_tensor_dtype(value.dtype), constant=True).dtype)


def to_array(tensor: TensorProto) -> Array:
    check_size(tuple(tensor.dims))
    spend(constant_bytes=math.prod(tensor.dims) * element_type(tensor.data_type, constant=True).size)
    if external_data_helper.uses_external_data(tensor):
        raise damaged(f"the data of {tensor.name!r} is missing")
    try:
        return as_supported(numpy_helper.to_array(tensor))
    except (ValueError, TypeError):
        raise damaged(f"the data of {tensor.name!r} does not fit its shape") from None


def initializers(graph: GraphProto) -> dict[str, TensorProto]:
    """With the sparse ones made dense."""
    tensors = (*graph.initializer, *map(densified, graph.sparse_initializer))
    return {tensor.name: tensor for tensor in tensors}


def densified(sparse: SparseTensorProto) -> TensorProto:
    """Its indices are places in the flattened tensor, or a row of coordinates for each value."""
    shape, name = tuple(sparse.dims), sparse.values.name
    check_size(shape)
    values = to_array(sparse.values)
    spend(constant_bytes=math.prod(shape) * values.itemsize)
    dense = np.zeros(shape, values.dtype)
    try:
        if values.size:
            indices = to_array(sparse.indices)
            axes = (indices.T, shape) if indices.ndim == 2 else ([indices], (dense.size,))
            places = np.ravel_multi_index(tuple(axes[0]), axes[1])
            dense.flat[places] = values.reshape(places.shape)
    except (ValueError, TypeError):
        raise damaged(f"the indices of {name!r} do not fit its shape") from None
    return numpy_helper.from_array(dense, name)


def attributes(node: NodeProto) -> dict[str, Any]:
    values = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    return {name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()}


def check_switches(node: NodeProto) -> None:
    for switch in (each for each in node.attribute if each.name in _SWITCHES):
        require(switch.i in (0, 1), f"the attribute {switch.name} must be 0 or 1, not {switch.i}")


def operator_name(node: NodeProto) -> str:
    """Fit to stand unquoted in a message."""
    name = str(node.op_type) if node.domain in ("", "ai.onnx") else f"{node.domain}:{node.op_type}"
    return name if name.isprintable() else repr(name)
