"""From a graph to a TFLite file's bytes."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tinykiln.formats.input_shapes import TENSOR_NAME
from tinykiln.formats.quirks import breaks_tflite_runtime
from tinykiln.formats.refusals import refuse_trees
from tinykiln.formats.tflite import complex_numbers
from tinykiln.formats.tflite.codec import Codec
from tinykiln.formats.tflite.container import CHANNELS_FIRST, IDENTIFIER, VERSION
from tinykiln.formats.tflite.control import CONTROL
from tinykiln.formats.tflite.elementwise import replace_unwritable
from tinykiln.formats.tflite.four_bit import make_runnable
from tinykiln.formats.tflite.operators import OPERATORS
from tinykiln.formats.tflite.ranking import spell_out_rankings
from tinykiln.formats.tflite.signal_form import RfftParts, spell_out_signals
from tinykiln.formats.tflite.signatures import DEFAULT
from tinykiln.formats.tflite.structure import crops_like_tflite
from tinykiln.formats.tflite.tensors import write_data, write_type
from tinykiln.formats.tflite.while_form import ComputedSlice, While, spell_out_loops
from tinykiln.formats.tflite.windows import has_tflite_padding
from tinykiln.graph import Array, ElementType, Graph, Node, Output, Quantization, TensorType, verify
from tinykiln.graph.graph import blamed_on
from tinykiln.graph.state import initial_value
from tinykiln.ops import (
    Activation,
    AveragePool,
    Cast,
    Conv2D,
    DepthwiseConv2D,
    Gather,
    L2Pool,
    Linear,
    Lookup,
    MaxPool,
    Mul,
    Pad,
    Pool,
    Reshape,
    Slice,
    TransposeConv,
)
from tinykiln.ops.rules import require_supported

_BUFFER_ALIGNMENT = 16


def serialize(graph: Graph) -> bytes:
    """The graph as a .tflite file. The same graph gives the same bytes."""
    verify(graph)
    refuse_trees(graph)
    builder = flatbuffers.Builder()
    builder.Finish(_OutputFile().model(graph.copy()).Pack(builder), file_identifier=IDENTIFIER)
    return bytes(builder.Output())


def _make_writable(graph: Graph) -> None:
    spell_out_signals(graph)
    spell_out_rankings(graph)
    make_runnable(graph)
    _flatten_dense_layers(graph)
    separate_padding(graph, graph.layers)
    replace_unwritable(graph)
    _separate_crops(graph)
    _gather_from_tables(graph)
    spell_out_loops(graph)


def _flatten_dense_layers(graph: Graph) -> None:
    for node in filter(breaks_tflite_runtime, graph.layers):
        (x, *constants), result = node.inputs, node.output
        rows = graph.add(Reshape((math.prod(x.shape[:-1]), x.shape[-1])), x, name=f"{node.name}/rows")
        flat = graph.add(
            node.op, rows, *constants, quantization=result.quantization, name=f"{node.name}/flat"
        )
        result.replace(graph.add(Reshape(result.shape), flat))


def separate_padding(graph: Graph, layers: Iterable[Node]) -> None:
    """Padding that is neither SAME nor VALID becomes a layer. A float average is then scaled back."""
    for node in layers:
        op, (x, *constants) = node.op, node.inputs
        real = x.element_type is ElementType.FLOAT32
        averages = isinstance(op, AveragePool | L2Pool)
        if not isinstance(op, Conv2D | DepthwiseConv2D | Pool) or (averages and not real):
            continue
        if has_tflite_padding(op.window, node):
            continue
        least = -math.inf if real else x.element_type.limits[0]
        value = least if isinstance(op, MaxPool) else x.type.zero_point if x.quantization else 0.0
        padded = graph.add(Pad(op.window.padding, value), x, name=f"{node.name}/padded")
        valid = replace(op, window=replace(op.window, before=(0, 0), after=(0, 0)))
        if not averages:
            node.output.replace(graph.add(valid, padded, *constants, quantization=node.output.quantization))
            continue
        counts = op.window.patches(np.ones((1, *x.shape[1:3], 1), np.float32)).sum(axis=(3, 4))
        factors = (math.prod(op.window.size) / counts) ** (0.5 if isinstance(op, L2Pool) else 1)
        diluted = graph.add(replace(valid, activation=Activation.NONE), padded, name=f"{node.name}/diluted")
        mended = graph.add(Mul(activation=op.activation), diluted, graph.add_constant(np.asarray(factors)))
        node.output.replace(mended)


def _separate_crops(graph: Graph) -> None:
    """A transposed convolution that is cropped in neither of TFLite's ways is followed by a slice."""
    for node in graph.layers:
        if isinstance(op := node.op, TransposeConv) and not crops_like_tflite(op, node):
            (top, left), (batch, rows, columns, channels) = op.window.before, node.output.shape
            whole = replace(op, window=replace(op.window, before=(0, 0)), size=(top + rows, left + columns))
            result = graph.add(
                whole, *node.inputs, quantization=node.output.quantization, name=f"{node.name}/whole"
            )
            kept = (range(batch), range(top, top + rows), range(left, left + columns), range(channels))
            node.output.replace(graph.add(Slice(kept), result))


def _gather_from_tables(graph: Graph) -> None:
    """A legacy concatenation rescales its inputs through tables."""
    for node in graph.layers:
        if isinstance(node.op, Lookup) and node.inputs[0].element_type is ElementType.UINT8:
            places = graph.add(Cast(ElementType.INT32), *node.inputs, name=f"{node.name}/places")
            table = graph.add_constant(node.op.table, node.output.quantization, f"{node.name}/table")
            node.output.replace(graph.add(Gather(), table, places))


class AlignedBuffer:
    """A `schema.BufferT` with the alignment that the schema asks for and its Python code ignores."""

    def __init__(self, data: bytes) -> None:
        self.data = data

    def Pack(self, builder: Any) -> Any:
        builder.Prep(_BUFFER_ALIGNMENT, len(self.data))
        vector = builder.CreateByteVector(self.data)
        schema.BufferStart(builder)
        schema.BufferAddData(builder, vector)
        return schema.BufferEnd(builder)


class _OutputFile:
    def __init__(self) -> None:
        self.buffers: list[Any] = [schema.BufferT()]
        self.subgraphs: list[_Writer] = []

    def model(self, graph: Graph) -> Any:
        self.add_subgraph(graph, "main")
        kinds = sorted({kind for each in self.subgraphs for kind, _ in each.operators})
        subgraphs = [each.subgraph(kinds) for each in self.subgraphs]
        model = schema.ModelT(VERSION, [_code(kind) for kind in kinds], subgraphs, "tinykiln", self.buffers)
        main = subgraphs[0]
        infos = zip([*main.inputs, *main.outputs], [*graph.inputs, *graph.outputs], strict=True)
        if planar := [index for index, info in infos if info.annotations.get("channel_axis") == 1]:
            model.metadata = [schema.MetadataT(CHANNELS_FIRST, len(self.buffers))]
            self.buffers.append(AlignedBuffer(np.array(planar, "<i4").tobytes()))
        if any(TENSOR_NAME in x.annotations for x in (*graph.inputs, *graph.outputs)):
            sides = _named(main.inputs, graph.inputs), _named(main.outputs, graph.outputs)
            model.signatureDefs = [schema.SignatureDefT(*sides, DEFAULT)]
        return model

    def add_subgraph(self, graph: Graph, name: str) -> int:
        _make_writable(graph)
        writer = _Writer(self, name)
        writer.write(graph)
        return writer.number


def _named(indices: list[int], infos: list[Output]) -> list[Any]:
    names = (x.annotations.get("output_name", x.name) for x in infos)
    return list(map(schema.TensorMapT, names, indices))


class _Writer:
    """Writes one subgraph."""

    def __init__(self, file: _OutputFile, name: str) -> None:
        self.file, self.name, self.number = file, name, len(file.subgraphs)
        file.subgraphs.append(self)
        self.tensors: list[Any] = []
        self.operators: list[tuple[str, Any]] = []
        self.inputs: list[int] = []
        self.outputs: list[int] = []
        self.edge_names: dict[Output, str] = {}
        self.indices: dict[tuple[Output, TensorType], int] = {}

    def subgraph(self, kinds: list[str]) -> Any:
        for kind, operator in self.operators:
            operator.opcodeIndex = kinds.index(kind)
        operators = [operator for _, operator in self.operators]
        return schema.SubGraphT(self.tensors, self.inputs, self.outputs, operators, name=self.name)

    def write(self, graph: Graph) -> None:
        self.edge_names = {
            x: x.annotations.get("output_name", x.name) for x in graph.outputs if x.node.inputs
        }
        infos = (x for x in (*graph.inputs, *graph.outputs) if TENSOR_NAME in x.annotations)
        self.edge_names |= {x: x.annotations[TENSOR_NAME] for x in infos}
        self.inputs = [self._index(tensor) for tensor in graph.inputs]
        handles = self._read_variables(list(graph.updates))
        for node in graph.layers:
            if isinstance(node.op, RfftParts):
                self._transform(node, node.op.length)
            else:
                self._layer(node)
        for handle, value in zip(handles, graph.updates.values(), strict=True):
            self._operator("ASSIGN_VARIABLE", [handle, self._index(value)], [])
        self.outputs = [self._index(tensor) for tensor in graph.outputs]

    def _read_variables(self, variables: list[Output]) -> list[int]:
        """A subgraph that runs once assigns the initial values. Gives the handles."""
        if not variables:
            return []
        initializer, handles = _Writer(self.file, "initial values"), []
        self._operator("CALL_ONCE", [], [], initSubgraphIndex=initializer.number)
        for number, variable in enumerate(variables):
            name = f"state {number}"
            value = initializer._tensor(variable.type, variable.name, initial_value(variable))
            initializer._operator("ASSIGN_VARIABLE", [initializer._handle(name), value], [])
            handles.append(self._handle(name))
            self._operator("READ_VARIABLE", handles[-1:], [self._index(variable)])
        return handles

    def _handle(self, name: str) -> int:
        self.tensors.append(schema.TensorT([], schema.TensorType.RESOURCE, name=name))
        self._operator("VAR_HANDLE", [], [len(self.tensors) - 1], container="", sharedName=name)
        return len(self.tensors) - 1

    def _transform(self, node: Node, length: int) -> None:
        lengths = self._tensor(
            TensorType(ElementType.INT32, (2,)), f"{node.name}/lengths", np.array([1, length], np.int32)
        )
        spectrum = self._tensor(node.output.type, f"{node.name}/complex", None)
        self.tensors[spectrum].type = schema.TensorType.COMPLEX64
        self._operator("RFFT2D", [self._index(node.inputs[0]), lengths], [spectrum])
        for kind, part in zip(("REAL", "IMAG"), node.outputs, strict=True):
            self._operator(kind, [spectrum], [self._index(part)])

    def _layer(self, node: Node) -> None:
        op = node.op
        inputs = [self._index(*operand) for operand in zip(node.inputs, _input_types(node), strict=True)]
        options: dict[str, Any] = {}
        if isinstance(op, While):
            kind = op.kind
            options["condSubgraphIndex"] = self.file.add_subgraph(op.condition, f"{node.name}/condition")
            options["bodySubgraphIndex"] = self.file.add_subgraph(op.body, f"{node.name}/body")
        elif isinstance(op, ComputedSlice):
            kind = "SLICE"
        else:
            codec = OPERATORS[kind := _written_as(node)]
            with blamed_on(op.kind, node.name):
                options.update(codec.options(op, node))
            inputs += map(self._index, codec.operands(op, node))
            inputs = [inputs[position] for position in codec.input_order] or inputs
        self._operator(kind, inputs, [self._index(output) for output in node.outputs], **options)

    def _operator(self, kind: str, inputs: list[int], outputs: list[int], **options: Any) -> None:
        codec = _codec(kind)
        table = getattr(schema.BuiltinOptions, codec.options_table or "NONE")
        self.operators.append(
            (kind, schema.OperatorT(0, inputs, outputs, table, codec.make_options(**options)))
        )

    def _index(self, output: Output, type: TensorType | None = None) -> int:
        key = output, type or output.type
        if key not in self.indices:
            name = self.edge_names.get(output, output.name)
            self.indices[key] = self._tensor(key[1], name, output.value if output.is_constant else None)
        return self.indices[key]

    def _tensor(self, type: TensorType, name: str, value: Array | None) -> int:
        tensor = write_type(type)
        tensor.name = name
        if value is not None:
            tensor.buffer = len(self.file.buffers)
            self.file.buffers.append(AlignedBuffer(write_data(type, value)))
        self.tensors.append(tensor)
        return len(self.tensors) - 1


def _codec(kind: str) -> Codec:
    return OPERATORS.get(kind) or complex_numbers.CODECS.get(kind) or CONTROL[kind]


def _written_as(node: Node) -> str:
    with blamed_on(node.op.kind, node.name):
        require_supported(
            node.op.kind in OPERATORS,
            "TFLite has no such operator",
            "Replace it with operators that TFLite has.",
        )
    return OPERATORS[node.op.kind].written_as(node.op, node)


def _input_types(node: Node) -> list[TensorType]:
    """Runtimes want a bias to state its scales, which are the input's times the weights'."""
    types = [tensor.type for tensor in node.inputs]
    if isinstance(node.op, Linear) and types[1].quantization:
        scales = types[0].scale * np.array(types[1].quantization.scales)
        types[2] = replace(types[2], quantization=Quantization.per_axis(scales, 0))
    return types


def _code(kind: str) -> Any:
    number = getattr(schema.BuiltinOperator, kind)
    one_byte = min(number, schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES)
    return schema.OperatorCodeT(one_byte, version=_codec(kind).version, builtinCode=number)
