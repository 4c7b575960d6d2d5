"""A tensor's type, to and from the schema's `TensorT`."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tinykiln.errors import UnsupportedError
from tinykiln.formats.resource_limits import check_size, spend
from tinykiln.formats.tflite.container import damaged, integers, names_of
from tinykiln.formats.tflite.sparsity import stored_places
from tinykiln.graph import Array, ElementType, Quantization, Shape, TensorType
from tinykiln.ops.elementwise import TYPE_REMEDY

_TYPE_NAMES = names_of(schema.TensorType)
_READ_AS = {"FLOAT16": "FLOAT32", "INT4": "INT8"}
"""Types that only constants have."""


def name_of(tensor: Any) -> str:
    return bytes(tensor.name or b"").decode(errors="replace")


def open_shape(tensor: Any) -> list[int | None]:
    """With None for each size that the converter left open, and stored as 1."""
    shape, signature = integers(tensor.shape), integers(tensor.shapeSignature)
    opened = {axis for axis, size in enumerate(signature) if size < 0}
    return [None if axis in opened and size <= 1 else size for axis, size in enumerate(shape)]


def read_type(tensor: Any) -> TensorType:
    name = _TYPE_NAMES.get(tensor.type, f"type {tensor.type}")
    name, bits = _READ_AS.get(name, name), 4 if name == "INT4" else None
    if name not in ElementType.__members__:
        raise UnsupportedError(f"{name.lower()} tensors are not supported", TYPE_REMEDY)
    element_type, shape = ElementType[name], tuple(integers(tensor.shape))
    check_size(shape)
    quantized = element_type.dtype.kind in "iu" and tensor.quantization is not None
    quantization = _quantization(tensor.quantization, shape) if quantized else None
    return TensorType(element_type, shape, quantization and replace(quantization, bits=bits))


def read_input_type(tensor: Any) -> TensorType:
    if (name := _TYPE_NAMES.get(tensor.type, "")) in _READ_AS:
        raise UnsupportedError(f"{name.lower()} is supported only for constants", TYPE_REMEDY)
    return read_type(tensor)


def read_data(tensor: Any, type: TensorType, data: bytes) -> Array:
    """What a sparse tensor leaves out is a stored 0, as in the runtimes."""
    spend(constant_bytes=math.prod(type.shape) * type.element_type.size)
    if not tensor.sparsity:
        return _stored_values(tensor, type, data, math.prod(type.shape)).reshape(type.shape)
    places, dense = stored_places(tensor.sparsity, type.shape), np.zeros(type.shape, type.element_type.dtype)
    dense.flat[places] = _stored_values(tensor, type, data, len(places))
    return dense


def _stored_values(tensor: Any, type: TensorType, data: bytes, count: int) -> Array:
    """int4 has the earlier of two elements in a byte's low half."""
    stored = _TYPE_NAMES[tensor.type].lower()
    if len(data) != ((count + 1) // 2 if stored == "int4" else count * np.dtype(stored).itemsize):
        raise damaged(f"{name_of(tensor)!r} is {type}, but has {len(data)} bytes")
    if stored == "int4":
        pairs = np.frombuffer(data, np.int8)
        return np.stack([pairs << 4 >> 4, pairs >> 4], axis=1).ravel()[:count]
    return np.frombuffer(data, stored).astype(type.element_type.dtype, copy=False)


def write_data(type: TensorType, value: Array) -> bytes:
    if not _is_int4(type):
        return value.tobytes()
    flat = np.pad(value.ravel(), (0, value.size % 2))
    return bytes((flat[::2] & 15 | flat[1::2] << 4).tobytes())


def _is_int4(type: TensorType) -> bool:
    return type.quantization is not None and type.quantization.bits == 4


def _quantization(stored: Any, shape: Shape) -> Quantization | None:
    if stored.scale is None or not len(stored.scale):
        return None
    scales, zero_points = tuple(stored.scale.tolist()), tuple(integers(stored.zeroPoint)) or (0,)
    if len(zero_points) == 1:
        zero_points *= len(scales)
    # Early converters gave a depthwise bias the axis of its weights.
    axis = 0 if len(shape) == 1 else stored.quantizedDimension
    return Quantization(scales, zero_points, axis if len(scales) > 1 else None)


def write_type(type: TensorType) -> Any:
    name = "INT4" if _is_int4(type) else type.element_type.name
    tensor = schema.TensorT(shape=list(type.shape), type=getattr(schema.TensorType, name))
    if type.quantization:
        tensor.quantization = schema.QuantizationParametersT(
            scale=np.array(type.quantization.scales, np.float32),
            zeroPoint=np.array(type.quantization.zero_points, np.int64),
            quantizedDimension=type.quantization.axis if len(type.quantization.scales) > 1 else 0,
        )
    return tensor
