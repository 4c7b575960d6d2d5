"""Reads RFFT2D and what follows it. A complex64 tensor becomes float32 with a last axis of 2."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tinykiln import ops
from tinykiln.formats.resource_limits import admitted
from tinykiln.formats.tflite.codec import Codec
from tinykiln.formats.tflite.container import OMITTED, Operator, TfliteSubgraph
from tinykiln.formats.tflite.layer import TfliteLayer
from tinykiln.graph import Output, require
from tinykiln.ops import signal
from tinykiln.ops.rules import require_supported

_RESHAPES = ("EXPAND_DIMS", "RESHAPE", "SQUEEZE")
BY_PARTS = (*_RESHAPES, "CONCATENATION", "GATHER", "PACK", "PAD", "SLICE", "STRIDED_SLICE", "TRANSPOSE")
"""These do to a complex tensor what they do to each of its parts."""


def _is_complex(subgraph: TfliteSubgraph, index: int) -> bool:
    return index != OMITTED and subgraph.tensors[index].type == schema.TensorType.COMPLEX64


def _parts_of(layer: TfliteLayer, position: int) -> Output:
    z = layer.input(position)
    is_complex = _is_complex(layer.subgraph, layer.operator.inputs[position])
    require(is_complex and z.shape[-1:] == (2,), f"input {position} must be complex")
    return z


def _part(layer: TfliteLayer, z: Output, index: int) -> Output:
    kept = layer.step(ops.Slice((*map(range, z.shape[:-1]), range(index, index + 1))), z)
    return layer.step(ops.Reshape(z.shape[:-1]), kept)


def _joined(layer: TfliteLayer, real: Output, imaginary: Output) -> Output:
    parts = (layer.step(ops.Reshape((*x.shape, 1)), x) for x in (real, imaginary))
    return layer.step(ops.Concatenation(len(real.shape)), *parts)


def _read_rfft(layer: TfliteLayer) -> Output:
    x, lengths = layer.input(0), layer.integers(1)
    require(
        len(x.shape) > 1 and len(lengths) == 2 and min(lengths) > 0, "it needs two axes, and their lengths"
    )
    require(all(_is_complex(layer.subgraph, i) for i in layer.operator.outputs), "its result must be complex")
    (rows, columns), leading = lengths, tuple(map(range, x.shape[:-2]))
    kept = (*leading, *map(range, map(min, x.shape[-2:], lengths)))
    x = x if kept == tuple(map(range, x.shape)) else layer.step(ops.Slice(kept), x)
    z = layer.step(signal.Rfft(columns), x)
    return z if rows == 1 else _down_the_columns(layer, z, rows)


def _down_the_columns(layer: TfliteLayer, z: Output, length: int) -> Output:
    """The real part's transform plus i times the other's. The upper bins of each mirror its lower."""
    axis = len(z.shape) - 3
    turned = layer.step(ops.Transpose((*range(axis), axis + 1, axis + 2, axis)), z)
    lower = layer.step(signal.Rfft(length), turned)
    bins = np.arange(length)
    places = layer.graph.add_constant(np.minimum(bins, length - bins).astype(np.int32))
    signs = np.stack([np.ones(length), np.where(2 * bins > length, -1, 1)], axis=1).astype(np.float32)
    whole = layer.step(
        ops.Mul(), layer.step(ops.Gather(axis + 2), lower, places), layer.graph.add_constant(signs)
    )
    whole = layer.step(ops.Transpose((*range(axis), axis + 2, axis, axis + 1, axis + 3)), whole)
    (a, c), (b, d) = (
        (_part(layer, x, 0), _part(layer, x, 1)) for x in (_part(layer, whole, i) for i in (0, 1))
    )
    return _joined(layer, layer.step(ops.Sub(), a, d), layer.step(ops.Add(), b, c))


def _read_magnitude(layer: TfliteLayer) -> Output:
    return layer.add(ops.Sqrt(), layer.step(signal.Power(), _parts_of(layer, 0)))


def _read_part(index: int, layer: TfliteLayer) -> Output:
    x = _part(layer, _parts_of(layer, 0), index)
    return layer.add(ops.Reshape(x.shape), x)


def _read_by_parts(codec: Codec, layer: TfliteLayer) -> Output:
    operator, tensors = layer.operator, list(layer.subgraph.tensors)
    given = {
        i: _parts_of(layer, at) for at, i in enumerate(operator.inputs) if _is_complex(layer.subgraph, i)
    }
    for index in (i for i in (*given, *operator.outputs) if _is_complex(layer.subgraph, i)):
        tensors[index] = copy.copy(tensors[index])
        tensors[index].type = schema.TensorType.FLOAT32

    def of(part: int) -> Output:
        known = layer.known | {index: _part(layer, z, part) for index, z in given.items()}
        result = codec.read(replace(layer, subgraph=replace(layer.subgraph, tensors=tensors), known=known))
        require_supported(
            isinstance(result, Output), "it has several complex results", "Take their parts first."
        )
        assert isinstance(result, Output)
        return result

    if operator.name in _RESHAPES:
        return admitted(layer.graph.add(ops.Reshape((*of(0).shape, 2)), _parts_of(layer, 0)))
    return _joined(layer, of(0), of(1))


def by_parts(codec: Codec, subgraph: TfliteSubgraph, operator: Operator) -> Codec | None:
    """For an operator that only moves complex numbers."""
    gives_complex = any(_is_complex(subgraph, index) for index in operator.outputs)
    return (
        replace(codec, read=partial(_read_by_parts, codec))
        if gives_complex and operator.name in BY_PARTS
        else None
    )


_READERS: dict[str, Callable[[TfliteLayer], Output]] = {
    "COMPLEX_ABS": _read_magnitude,
    "IMAG": partial(_read_part, 1),
    "REAL": partial(_read_part, 0),
}
CODECS = {"RFFT2D": Codec("Rfft2dOptions", _read_rfft, version=1)} | {
    name: Codec("", read, version=1) for name, read in _READERS.items()
}
