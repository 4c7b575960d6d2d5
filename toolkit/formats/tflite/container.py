"""Unpacks a flatbuffer into the schema's plain objects."""

import struct
from collections.abc import Iterator, Sized
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from ai_edge_litert import schema_py_generated as schema

from tinykiln.errors import InputError
from tinykiln.formats import limits

IDENTIFIER = b"TFL3"
VERSION = 3
_OUTPUTS_FIELD = 8
"""Where a SubGraph's vtable has the offset of its outputs."""
CHANNELS_FIRST = "tinykiln.channels_first.1"
"""Our metadata entry, whose name ends in its version: the int32 indices of edges with channels on axis 1."""
OMITTED = -1
"""The tensor index of an optional operand that is left out."""
_CUSTOM_BYTES = 1024
"""Longer options belong to a custom operator that is not read, such as another compiler's whole program."""
_Value = TypeVar("_Value")


def names_of(enumeration: type) -> dict[int, str]:
    return {code: name for name, code in vars(enumeration).items() if name.isupper()}


@dataclass(frozen=True)
class Operator:
    name: str
    inputs: list[int]
    outputs: list[int]
    options: Any
    custom_options: bytes = b""


@dataclass(frozen=True)
class TfliteSubgraph:
    tensors: list[Any]
    """`schema.TensorT` objects."""
    buffers: list[memoryview]
    operators: list[Operator]
    inputs: list[int]
    outputs: list[int]
    channels_first: frozenset[int] = frozenset()
    number: int = 0
    """Its place in the file. The first is the model, and the others are bodies, conditions and branches."""


def damaged(sign: str) -> InputError:
    return InputError(f"the model is truncated or corrupt ({sign})", "Export or download it again.")


def integers(vector: Any) -> list[int]:
    return [] if vector is None else [int(item) for item in vector]


def unpack(data: bytes) -> TfliteSubgraph:
    """The model's main subgraph."""
    return unpack_all(data)[0]


@contextmanager
def unpacking(data: bytes) -> Iterator[None]:
    """Around every read of the file's bytes."""
    if data[4:8] != IDENTIFIER:
        raise InputError("this is not a TFLite or ONNX model", "Give a .tflite or .onnx file.")
    try:
        yield
    except (struct.error, AttributeError, IndexError, TypeError, ValueError):
        # Flatbuffers' Python reader has no verifier; these are the ways in which a wild offset shows.
        raise damaged("a part of it lies outside the file") from None


def unpack_all(data: bytes) -> list[TfliteSubgraph]:
    """Every subgraph, with each index of a tensor or a buffer in range."""
    with unpacking(data):
        subgraphs = _subgraphs(data, schema.Model.GetRootAs(data))
    for subgraph in subgraphs:
        used = [*subgraph.inputs, *subgraph.outputs]
        for operator in subgraph.operators:
            used += [*(index for index in operator.inputs if index != OMITTED), *operator.outputs]
        if not all(0 <= index < len(subgraph.tensors) for index in used):
            raise damaged("it refers to a tensor that does not exist")
        if not all(tensor.buffer < len(subgraph.buffers) for tensor in subgraph.tensors):
            raise damaged("it refers to a buffer that does not exist")
    return subgraphs


def with_more_outputs(data: bytes, tensors: list[int]) -> bytes:
    """The same file with these tensors as outputs too: a longer list is put at its end, and pointed to."""
    main = schema.Model.GetRootAs(data).Subgraphs(0)
    outputs = list(dict.fromkeys([*integers(main.OutputsAsNumpy()), *tensors]))
    pointer = main._tab.Pos + main._tab.Offset(_OUTPUTS_FIELD)
    patched = bytearray(data) + bytes(-len(data) % 4)
    struct.pack_into("<I", patched, pointer, len(patched) - pointer)
    return bytes(patched) + struct.pack(f"<I{len(outputs)}i", len(outputs), *outputs)


def _subgraphs(data: bytes, model: Any) -> list[TfliteSubgraph]:
    if model.Version() != VERSION or not model.SubgraphsLength():
        raise damaged(f"it has no graph of schema version {VERSION}")
    limits.enforce(model.SubgraphsLength(), limits.LAYERS, "subgraphs")
    packed = [model.Subgraphs(i) for i in range(model.SubgraphsLength())]
    limits.enforce(sum(each.OperatorsLength() for each in packed), limits.LAYERS, "layers")
    limits.enforce(model.OperatorCodesLength(), limits.LAYERS, "kinds of layer")
    tensors = sum(each.TensorsLength() for each in packed)
    limits.enforce(max(tensors, model.BuffersLength()), limits.TENSORS, "tensors")
    builtins = names_of(schema.BuiltinOperator)
    tally = Tally()
    names = [tally(_name(model.OperatorCodes(i), builtins)) for i in range(model.OperatorCodesLength())]
    buffers = [_contents(data, model.Buffers(i)) for i in range(model.BuffersLength())]
    subgraphs = []
    for number, each in enumerate(packed):
        operators = [_operator(each.Operators(i), names, tally) for i in range(each.OperatorsLength())]
        described = [_tensor(each.Tensors(i), tally) for i in range(each.TensorsLength())]
        planar = frozenset() if number else _channels_first(model, buffers, tally)
        subgraphs.append(
            TfliteSubgraph(described, buffers, operators, *_operands(each, tally), planar, number)
        )
    return subgraphs


class Tally:
    """Counts the entries of each string and vector, since any number of tables can point to a long one."""

    def __init__(self) -> None:
        self._entries = 0

    def __call__(self, value: _Value) -> _Value:
        self._entries += len(value) if isinstance(value, Sized) else 0
        limits.enforce(self._entries, limits.DESCRIPTION_ENTRIES, "entries in its names, shapes and scales")
        return value

    def vector(self, found: Any) -> Any:
        """The schema's reader gives 0 for one that is absent."""
        return self(found) if isinstance(found, Sized) else None


def _operands(table: Any, tally: Tally) -> tuple[list[int], list[int]]:
    limits.enforce(max(table.InputsLength(), table.OutputsLength()), limits.OPERANDS, "operands of one layer")
    return integers(tally.vector(table.InputsAsNumpy())), integers(tally.vector(table.OutputsAsNumpy()))


def _operator(table: Any, names: list[str], tally: Tally) -> Operator:
    options = schema.BuiltinOptionsCreator(table.BuiltinOptionsType(), table.BuiltinOptions())
    for value in vars(options).values() if options else ():
        tally(value)
    custom = (
        bytes(tally(table.CustomOptionsAsNumpy()))
        if 0 < table.CustomOptionsLength() <= _CUSTOM_BYTES
        else b""
    )
    return Operator(tally(names[table.OpcodeIndex()]), *_operands(table, tally), options, custom)


def _tensor(table: Any, tally: Tally) -> Any:
    """Without the parts that are never read, whose lists of tables may have any length."""
    tensor = schema.TensorT(
        tally.vector(table.ShapeAsNumpy()), table.Type(), table.Buffer(), tally(table.Name())
    )
    tensor.shapeSignature, tensor.isVariable = tally.vector(table.ShapeSignatureAsNumpy()), table.IsVariable()
    tensor.sparsity = table.Sparsity() and _sparsity(table.Sparsity(), tally)
    if scales := table.Quantization():
        tensor.quantization = schema.QuantizationParametersT(
            scale=tally.vector(scales.ScaleAsNumpy()),
            zeroPoint=tally.vector(scales.ZeroPointAsNumpy()),
            quantizedDimension=scales.QuantizedDimension(),
        )
    return tensor


def _sparsity(table: Any, tally: Tally) -> Any:
    """Each level's segments and indices are plain vectors."""

    def vector(kind: int, union: Any) -> Any:
        found = schema.SparseIndexVectorCreator(kind, union)
        return found and tally.vector(found.values)

    limits.enforce(table.DimMetadataLength(), 2 * limits.TENSOR_AXES, "levels in a sparse tensor")
    levels = [
        schema.DimensionMetadataT(
            each.Format(),
            each.DenseSize(),
            arraySegments=vector(each.ArraySegmentsType(), each.ArraySegments()),
            arrayIndices=vector(each.ArrayIndicesType(), each.ArrayIndices()),
        )
        for each in map(table.DimMetadata, range(table.DimMetadataLength()))
    ]
    orders = (tally.vector(x) for x in (table.TraversalOrderAsNumpy(), table.BlockMapAsNumpy()))
    return schema.SparsityParametersT(*orders, levels)


def _channels_first(model: Any, buffers: list[memoryview], tally: Tally) -> frozenset[int]:
    entries = (model.Metadata(i) for i in range(min(model.MetadataLength(), limits.TENSORS)))
    ours = [
        tally(buffers[entry.Buffer()]) for entry in entries if tally(entry.Name()) == CHANNELS_FIRST.encode()
    ]
    return frozenset(index for data in ours for (index,) in struct.iter_unpack("<i", data))


def custom_name(code: str) -> str:
    return f"custom operator {code!r}"


def _name(code: Any, builtins: dict[int, str]) -> str:
    number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
    if number == schema.BuiltinOperator.CUSTOM:
        return custom_name(code.CustomCode().decode(errors="replace"))
    return builtins.get(number, f"operator {number}")


def _contents(data: bytes, buffer: Any) -> memoryview:
    if buffer.Offset() > 1:  # The converter can put data after the flatbuffer.
        return memoryview(data)[buffer.Offset() : buffer.Offset() + buffer.Size()]
    return memoryview(buffer.DataAsNumpy() if buffer.DataLength() else b"")
