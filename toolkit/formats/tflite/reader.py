"""From a TFLite file's bytes to a verified graph."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from tinykiln.errors import GraphError, InputError, KilnError, UnsupportedError
from tinykiln.formats import limits
from tinykiln.formats.input_shapes import TENSOR_NAME, resolve_input_shapes
from tinykiln.formats.input_values import Imported, advice_to_fix, fix_inputs, is_setting
from tinykiln.formats.refusals import UNKNOWN_TYPE, Refused, raise_refusals, refuse_nan_weights
from tinykiln.formats.resource_limits import check_graph, importing
from tinykiln.formats.spectra import find_signal_operators
from tinykiln.formats.tflite import complex_numbers
from tinykiln.formats.tflite.container import OMITTED, Operator, TfliteSubgraph, damaged, unpack_all
from tinykiln.formats.tflite.control import CONTROL, RefusedInside
from tinykiln.formats.tflite.four_bit import restore_dense_layers
from tinykiln.formats.tflite.layer import (
    FIXED_REMEDY,
    TfliteLayer,
    annotate,
    folded,
    is_from_file,
    read_constant,
)
from tinykiln.formats.tflite.loop_tidying import tidy_loops
from tinykiln.formats.tflite.operators import CUSTOM, OF_CONSTANTS, OPERATORS, unknown_operator
from tinykiln.formats.tflite.signatures import Signature, read_signatures, with_only
from tinykiln.formats.tflite.tensors import name_of, open_shape, read_input_type, read_type
from tinykiln.formats.tflite.variables import Handle, VariableScope, retyped
from tinykiln.graph import Graph, Output, Parameter, Shape, TensorType, require, verify
from tinykiln.graph.verify import verify_quantization
from tinykiln.ops import Reshape

_CODECS = OPERATORS | CONTROL | OF_CONSTANTS | CUSTOM | complex_numbers.CODECS


def parse(data: bytes, input_shapes: Sequence[str] = ()) -> Graph:
    return read_model(data, input_shapes).graph


def read_model(data: bytes, input_shapes: Sequence[str] = (), input_values: Sequence[str] = ()) -> Imported:
    data = with_only(data, None)
    subgraphs, signature = unpack_all(data), next(iter(read_signatures(data)), Signature("", 0, {}, {}))
    with importing():
        reader = _TfliteReader(_InputFile(subgraphs), subgraphs[0], VariableScope(subgraphs))
        return reader.read_model(signature, input_shapes, input_values)


@dataclass
class _InputFile:
    subgraphs: list[TfliteSubgraph]
    layers_read: int = 0
    """A subgraph counts each time that it is called."""


class _TfliteReader:
    """Reads one use of a subgraph."""

    def __init__(
        self, file: _InputFile, subgraph: TfliteSubgraph, scope: VariableScope, callers: tuple[int, ...] = ()
    ) -> None:
        self.file, self.subgraph, self.scope, self.graph = file, subgraph, scope, scope.graph
        self.path = (*callers, subgraph.number)
        self.known: dict[int, Output] = {}
        self.guessed: set[int] = set()
        """Tensors whose shapes rest on what the file declares for a refused layer, which may be stale."""
        self.settings: dict[Output, set[str]] = {}
        """For a tensor that depends only on inputs that a user might fix, their names."""

    def read_model(
        self, signature: Signature, input_shapes: Sequence[str], input_values: Sequence[str]
    ) -> Imported:
        graph, subgraph = self.graph, self.subgraph
        fixed = self._read_inputs(signature, input_shapes, input_values)
        graph.outputs = [*self._read_operators(), *self.scope.refusals]
        self.scope.finish()
        raise_refusals(graph)
        restore_dense_layers(graph)
        find_signal_operators(graph)
        tidy_loops(graph)
        verify(graph)
        check_graph(graph)
        refuse_nan_weights(graph)
        for index, x in zip(subgraph.outputs, graph.outputs, strict=True):
            if x.quantization and not _declared(subgraph.tensors[index]).quantization:
                raise damaged(f"the output {x.name!r} comes from quantized values, but has no scale")
            if index in signature.outputs and x not in graph.inputs:
                x.annotations[TENSOR_NAME] = name_of(subgraph.tensors[index])
                x.annotations["output_name"] = signature.outputs[index]
        return Imported(graph, {place: x.value for place, x in fixed.items()})

    def _read_inputs(
        self, signature: Signature, input_shapes: Sequence[str], input_values: Sequence[str]
    ) -> dict[int, Output]:
        """Gives those that became constants, by position."""
        graph, indices = self.graph, self.subgraph.inputs
        infos = [self.subgraph.tensors[index] for index in indices]
        tensors = list(map(name_of, infos))
        names = list(map(signature.inputs.get, indices, tensors))
        declared = [(name or "", open_shape(info)) for name, info in zip(names, infos, strict=True)]
        graph.inputs += map(self._read_input, indices, resolve_input_shapes(declared, input_shapes, tensors))
        for x, name, tensor in zip(graph.inputs, names, tensors, strict=True):
            if name != tensor:
                x.annotations.update({"name": name, TENSOR_NAME: tensor})
        is_refused = any(isinstance(x.node.op, Refused) for x in graph.inputs)
        fixed = fix_inputs(graph, () if is_refused else input_values)
        self.known |= {indices[position]: x for position, x in fixed.items()}
        self.settings |= {x: {x.name} for x in graph.inputs if is_setting(x)}
        return fixed

    def _read_operators(self) -> list[Output]:
        subgraph = self.subgraph
        self.file.layers_read += len(subgraph.operators) or 1
        limits.enforce(self.file.layers_read, limits.LAYERS, "layers")
        for operator in subgraph.operators:
            self._read_operator(operator)
        return [self.known.get(i) or read_constant(self.scope, subgraph, i) for i in subgraph.outputs]

    def _called(self, number: int) -> TfliteSubgraph:
        if not 0 <= number < len(self.file.subgraphs):
            raise damaged("it refers to a subgraph that does not exist")
        if number in self.path:
            raise InputError(f"subgraph {number} calls itself", "Export the model with a loop instead.")
        remedy = "Export the model with fewer loops and branches inside one another."
        limits.enforce(len(self.path), limits.NESTING, "levels of loops and branches", remedy)
        return self.file.subgraphs[number]

    def _call(self, number: int, inputs: Sequence[Output], scope: VariableScope) -> list[Output]:
        inner = _TfliteReader(self.file, subgraph := self._called(number), scope, self.path)
        require(len(inputs) == len(subgraph.inputs), f"subgraph {number} does not take {len(inputs)} inputs")
        for index, x in zip(subgraph.inputs, inputs, strict=True):
            if isinstance(x.node.op, Refused):
                inner.known[index] = x
                inner.guessed |= set() if isinstance(x.node.op, Handle) else {index}
            else:
                inner.known[index] = retyped(x, read_type(subgraph.tensors[index]))
        return inner._read_operators()

    def _read_input(self, index: int, shape: Shape) -> Output:
        try:
            type = replace(read_input_type(self.subgraph.tensors[index]), partial_shape=shape)
        except UnsupportedError as error:
            stand_in = replace(_declared(self.subgraph.tensors[index]), partial_shape=shape)
            tensor = self.graph.add(Refused(f"input: {error.message}", error.remedy, (stand_in,)))
            self.guessed.add(index)
        else:
            verify_quantization(type)
            tensor = self.graph.add(Parameter(type))
        return self._define(index, tensor)

    def _read_operator(self, operator: Operator) -> None:
        variable = [x for x in map(self.known.get, operator.inputs) if x and not x.is_constant]
        settings = {name for x in variable for name in self.settings.get(x, ())}
        try:
            results = self._convert(operator)
        except RefusedInside as inside:
            reasons = [Refused(op.reason, op.remedy) for op, _ in inside.layers]
            names = (name for _, name in inside.layers)
            self.scope.refusals += (self.graph.add(op, name=x) for op, x in zip(reasons, names, strict=True))
            results = self._stand_in(operator, reasons[0])
        except UnsupportedError as error:
            remedy = advice_to_fix(settings, error.remedy) if error.remedy == FIXED_REMEDY else error.remedy
            results = self._stand_in(operator, Refused(f"{operator.name}: {_rule(error)}", remedy))
        except GraphError as error:
            if self.guessed.isdisjoint(operator.inputs):
                name = "".join(name_of(self.subgraph.tensors[index]) for index in operator.outputs[:1])
                raise GraphError(
                    f"{operator.name} {name!r}: {_rule(error)}", "Export the model again."
                ) from None
            reason = f"{operator.name}: it does not fit what the file says of an unsupported layer's result"
            results = self._stand_in(operator, Refused(reason, "Export the model with fixed sizes."))
        refused = [x for x in results if isinstance(x.node.op, Refused) and not isinstance(x.node.op, Handle)]
        if operator.name in CONTROL or not operator.outputs:
            self.scope.refusals += refused
        if refused or not self.guessed.isdisjoint(operator.inputs):
            self.guessed.update(operator.outputs)
        defined = list(map(self._define, operator.outputs, results))
        if settings and all(x in self.settings for x in variable):
            self.settings |= dict.fromkeys(defined, settings)

    def _stand_in(self, operator: Operator, refused: Refused) -> Sequence[Output]:
        types = tuple(_declared(self.subgraph.tensors[index]) for index in operator.outputs)
        known = (self.known[index] for index in operator.inputs if index in self.known)
        inputs = [x for x in known if not isinstance(x.node.op, Handle)]
        return self.graph.add(
            replace(refused, types=types or refused.types), *inputs, name="unnamed"
        ).node.outputs

    def _convert(self, operator: Operator) -> Sequence[Output]:
        if not (codec := _CODECS.get(operator.name)):
            raise unknown_operator(operator.name)
        if on_complex := complex_numbers.by_parts(codec, self.subgraph, operator):
            codec = on_complex
        elif operator.name in OPERATORS or operator.name in CUSTOM:
            for index in (i for i in (*operator.inputs, *operator.outputs) if i != OMITTED):
                read_type(self.subgraph.tensors[index])
        defaults = codec.make_options()
        options = operator.options if isinstance(operator.options, type(defaults)) else defaults
        layer = TfliteLayer(
            self.scope, self.subgraph, operator, self.known, options, self._called, self._call
        )
        result = codec.read(layer)
        results = result.node.outputs if isinstance(result, Output) else result
        require(len(results) == len(operator.outputs), "it has the wrong number of results")
        return [folded(result) for result in results]

    def _define(self, index: int, output: Output) -> Output:
        if index in self.known:
            raise damaged(f"tensor {index} has two sources")
        if is_from_file(output):
            output = _alias(output)
        self.known[index] = annotate(output, self.subgraph, index)
        return output


def _alias(x: Output) -> Output:
    """Another handle on the same values, for a second tensor of the file."""
    if x.is_constant or isinstance(x.node.op, Handle):
        return x.node.graph.add(x.node.op, quantization=x.quantization)
    return x.node.graph.add(Reshape(x.shape), x)


def _rule(error: KilnError) -> str:
    """The broken rule, without the node's name that the graph put before it."""
    return error.__cause__.message if isinstance(error.__cause__, KilnError) else error.message


def _declared(tensor: Any) -> TensorType:
    try:
        return read_type(tensor)
    except UnsupportedError:
        return UNKNOWN_TYPE
