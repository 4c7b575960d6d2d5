"""From an ONNX model to a verified graph: walks its nodes and bodies, and gathers what is refused."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TypeProto, ValueInfoProto

from tinykiln import ops
from tinykiln.errors import GraphError, KilnError, UnsupportedError
from tinykiln.formats import limits
from tinykiln.formats.input_shapes import resolve_input_shapes
from tinykiln.formats.input_values import Imported, advice_to_fix, fix_inputs, is_setting
from tinykiln.formats.onnx import folding, io
from tinykiln.formats.onnx.compose import unquantized, upstream
from tinykiln.formats.onnx.container import (
    check_switches,
    damaged,
    densified,
    element_type,
    initializers,
    operator_name,
    subgraphs,
    to_array,
)
from tinykiln.formats.onnx.control import one_value
from tinykiln.formats.onnx.convert import convert
from tinykiln.formats.onnx.integer import make_integer
from tinykiln.formats.onnx.intervals import INTERVAL, interval_of
from tinykiln.formats.onnx.layer import (
    FILE_TYPE,
    SEQUENCE,
    SOURCE,
    ZERO_FILLED,
    NotFixed,
    Unread,
    copy_marks,
)
from tinykiln.formats.onnx.names import name_new_layers, name_outputs
from tinykiln.formats.onnx.operators import (
    BY_DEFINITION,
    CONTROL,
    require_known,
)
from tinykiln.formats.onnx.preparation import prepared
from tinykiln.formats.onnx.qoperators import spelled_out
from tinykiln.formats.onnx.scope import NameScope
from tinykiln.formats.onnx.sequences import SEQUENCES
from tinykiln.formats.refusals import UNKNOWN_TYPE, Refused, raise_refusals, refuse_nan_weights
from tinykiln.formats.resource_limits import check_graph, check_size, importing, spend
from tinykiln.formats.spectra import find_signal_operators
from tinykiln.graph import Graph, Node, Output, TensorType, require, verify
from tinykiln.ops.rules import require_supported


def parse(model: ModelProto, input_shapes: Sequence[str] = ()) -> Graph:
    return read_model(model, input_shapes).graph


def read_model(
    model: ModelProto, input_shapes: Sequence[str] = (), input_values: Sequence[str] = ()
) -> Imported:
    with importing():
        return _OnnxReader(*prepared(model)).read_model(input_shapes, input_values)


@dataclass
class _Inside:
    """What the bodies of the node that is being read have shown."""

    first_capture: int = 0
    refused: list[Node] = field(default_factory=list)
    is_unknown: bool = False


class _OnnxReader:
    def __init__(self, source: GraphProto, opset: int) -> None:
        self.source, self.opset = source, opset
        self.nodes = [part for node in source.node for part in spelled_out(node)]
        self.scope = NameScope(Graph(), initializers(source))
        self.unknown: set[Output] = set()
        """Stand-ins whose types are made up."""
        self.named: set[Node] = set()
        self.captured: dict[Output, Output] = {}
        """For an input of a body, the tensor outside."""
        self.settings: dict[Output, frozenset[str]] = {}
        """For a tensor that depends only on inputs that a user might fix, their names."""
        self.inside = _Inside()

    @property
    def graph(self) -> Graph:
        return self.scope.graph

    def read_model(self, input_shapes: Sequence[str], input_values: Sequence[str]) -> Imported:
        graph, stored = self.graph, self.scope.stored
        self._read_inputs([info for info in self.source.input if info.name not in stored], input_shapes)
        fixed = fix_inputs(graph, () if self.unknown else input_values)
        self.scope.known |= {x.name: x for x in fixed.values()}
        self.settings |= {x: frozenset([x.name]) for x in graph.inputs if is_setting(x)}
        self._read_nodes(self.nodes)
        graph.outputs = [self._output(info.name) for info in self.source.output] + graph.outputs
        raise_refusals(graph)
        graph.prune()
        check_graph(graph)
        refuse_nan_weights(graph)
        make_integer(graph)
        find_signal_operators(graph)
        name_outputs(graph, self.source.output)
        first = io.channels_first(self.nodes)
        for tensor in (*graph.inputs, *graph.outputs):
            if tensor.name in first and len(tensor.shape) > 2:
                tensor.annotations["channel_axis"] = 1
        graph.prune()
        verify(graph)
        return Imported(graph, {place: x.value for place, x in fixed.items()})

    def _read_inputs(self, inputs: Sequence[ValueInfoProto], input_shapes: Sequence[str]) -> None:
        types, names = {}, Counter(info.name for info in inputs)
        if twice := [name for name, count in names.items() if count > 1]:
            raise GraphError(f"two of its inputs are named {twice[0]!r}")
        for info in inputs:
            try:
                types[info.name] = io.declared_type(info)
            except UnsupportedError as error:
                self._define(info.name, self._refusal(error, "input", info.name)[0])
                self.graph.outputs.append(self._tensor(info.name))
        declared = [(name, type.partial_shape) for name, type in types.items()]
        if self.unknown:
            shapes = [tuple(size if isinstance(size, int) else 1 for size in sizes) for _, sizes in declared]
        else:
            shapes = resolve_input_shapes(declared, input_shapes)
        literals = {
            node.output[0]: node.attribute[0].t
            for node in self.nodes
            if node.op_type == "Constant" and node.output and [a.name for a in node.attribute] == ["value"]
        }
        for (name, type), shape in zip(types.items(), shapes, strict=True):
            check_size(shape)
            quantization = io.input_quantization(
                name, type.element_type, self.nodes, self.scope.stored | literals
            )
            tensor = self.graph.add_input(TensorType(type.element_type, shape, quantization), name)
            self._define(name, self._unless_empty(tensor))

    def _unless_empty(self, x: Output) -> Output:
        return x if all(x.shape) else self.graph.add_constant(np.zeros(x.shape, x.element_type.dtype))

    def _output(self, name: str) -> Output:
        x = self._tensor(name)
        if SEQUENCE not in x.annotations:
            return x
        return self._refusal(UnsupportedError("it is a list", "Stack it into a tensor."), "output", name)[0]

    def _tensor(self, name: str) -> Output:
        scope = self.scope
        if name in scope.known:
            return scope.known[name]
        if name in scope.stored:
            try:
                self._define(name, self.graph.add_constant(to_array(scope.stored[name]), name=name))
                scope.known[name].annotations[FILE_TYPE] = scope.stored[name].data_type
            except UnsupportedError as error:
                self._define(name, self._refusal(error, "constant", name)[0])
            return scope.known[name]
        if not scope.outer:
            raise damaged(f"nothing gives {name!r} before it is read")
        with self._within(scope.outer):
            x = self._tensor(name)
        for loop in scope.loops:
            x = self.capture(loop, x)
        return x

    def _define(self, name: str, tensor: Output) -> None:
        if name in self.scope.known:
            raise damaged(f"{name!r} has two sources")
        self.scope.known[name] = tensor
        if not self.scope.outer and SEQUENCE not in tensor.annotations:
            tensor.annotations.setdefault(SOURCE, name)

    @contextmanager
    def _within(self, scope: NameScope) -> Iterator[None]:
        before, self.scope = self.scope, scope
        try:
            yield
        finally:
            self.scope = before

    def read(
        self, body: GraphProto, inputs: Sequence[Output | None], *loops: ops.LoopBuilder
    ) -> list[Output]:
        stored = initializers(body)
        scope = NameScope(loops[-1].body if loops else self.graph, stored, self.scope, loops)
        remedy = "Export the model with fewer loops and branches inside one another."
        limits.enforce(scope.depth, limits.NESTING, "levels of loops and branches", remedy)
        scope.known = {info.name: x for info, x in zip(body.input, inputs, strict=False) if x}
        with self._within(scope):
            self._read_nodes(part for node in body.node for part in spelled_out(node))
            results = [self._tensor(info.name) for info in body.output]
        if not loops:
            return results
        self.inside.refused += (node for node in upstream(results) if isinstance(node.op, Refused))
        self.inside.is_unknown |= not self.unknown.isdisjoint(results)
        _require_full(results)
        return [x if SEQUENCE in x.annotations else unquantized(x) for x in results]

    def capture(self, loop: ops.LoopBuilder, x: Output) -> Output:
        inner = loop.capture(x)
        if not x.is_constant and inner not in self.captured:
            self.captured[inner] = x
            copy_marks(x, inner)
            inner.annotations[INTERVAL] = interval_of(x)
            if x in self.unknown:
                self.unknown.add(inner)
            if x in self.settings:
                self.settings[inner] = self.settings[x]
        return inner

    def outside(self, x: Output) -> Output | None:
        return self.captured.get(x)

    def _read_nodes(self, nodes: Iterable[NodeProto]) -> None:
        for node in nodes:
            spend(nodes=1)
            limits.enforce(max(len(node.input), len(node.output)), limits.OPERANDS, "operands of one layer")
            operands = [self._tensor(name) if name else None for name in node.input]
            name, around, self.inside = (
                node.name or "".join(node.output[:1]),
                self.inside,
                _Inside(len(self.captured)),
            )
            try:
                results = self._results(node, name, operands)
                require(not any(node.output[len(results) :]), "it has too many results")
            except (GraphError, ValueError, TypeError, LookupError, ArithmeticError) as error:
                message = f"{operator_name(node)} {name!r}: {_rule(error)}"
                raise GraphError(message, "Check --input-shape, or export the model again.") from None
            finally:
                self.inside = around
            variable = [x for x in operands if x and not x.is_constant]
            if variable and all(x in self.settings for x in variable) and not subgraphs(node):
                names = frozenset[str]().union(*map(self.settings.__getitem__, variable))
                self.settings |= {x: names for x in results if not x.is_constant}
            for output, result in zip(node.output, results, strict=False):
                if output:
                    name_new_layers(result, name, self.named)
                    self._define(output, result)

    def _results(self, node: NodeProto, name: str, operands: list[Output | None]) -> Sequence[Output]:
        given, types = [x for x in operands if x], [TypeProto() for _ in node.output]
        operator = operator_name(node)
        try:
            if not self.unknown.isdisjoint(given):
                require_known(operator)
                unread = self._unread(given)
                found = (x for body in subgraphs(node) for x in self.read(body, [unread] * len(body.input)))
                return [self._unread([unread, *found])] * len(types)
            if operator == "Identity" and len(given) == len(types) == 1:
                return given
            if operator == "Constant" and [a.name for a in node.attribute] == ["sparse_value"]:
                return [self.graph.add_constant(to_array(densified(node.attribute[0].sparse_tensor)))]
            _require_full(given[operator == "ConcatFromSequence" :])
            folding.check_operands(node, self.opset)
            if operator in CONTROL:
                return self._control(node, name, operands)
            if operator == "Range":
                # ONNX Runtime takes vectors of one, and the standard's own functions use them.
                operands = [x and one_value(x, "an operand") for x in operands]
            if operator not in SEQUENCES:
                reason = "it is not supported on a list"
                has_list = any(SEQUENCE in x.annotations for x in given)
                require_supported(not has_list, reason, "Use tensors instead of a list.")
                types = folding.infer(node, self.opset, operands)
            check_switches(node)
            if operator in BY_DEFINITION:
                body = folding.definition(node, self.opset, operands)
                for part in body.node:
                    part.name = f"{name}/{part.op_type}"
                results = iter(self.read(body, []))
                return [next(results) if output else given[0] for output in node.output]
            return convert(self.graph, self.opset, self, node, name, operands, types)
        except UnsupportedError as error:
            return self._refusal(error, operator, name, given, types)

    def _control(self, node: NodeProto, name: str, operands: list[Output | None]) -> Sequence[Output]:
        """What is refused inside the node's bodies comes out, to be named with all else that is."""
        inside, results = self.inside, list[Output]()
        try:
            results = convert(
                self.graph, self.opset, self, node, name, operands, [TypeProto() for _ in node.output]
            )
        except (GraphError, UnsupportedError) as error:
            if not inside.is_unknown:
                if isinstance(error, GraphError):
                    raise
                results = list(self._refusal(error, node.op_type, name, self._operands(operands)))
        else:
            if not (inside.refused or inside.is_unknown):
                return results
        lifted = [self.graph.add(refused.op, name=refused.name) for refused in inside.refused]
        causes = [x for x in results if isinstance(x.node.op, Refused)]
        return [self._unread([*self._operands(operands), *lifted, *causes])] * len(node.output)

    def _operands(self, named: Sequence[Output | None]) -> list[Output]:
        """With those that the node's bodies captured."""
        captured = islice(self.captured.values(), self.inside.first_capture, None)
        return [x for x in (*named, *captured) if x and x.node.graph is self.graph]

    def _unread(self, sources: Sequence[Output]) -> Output:
        self.unknown.add(unread := self.graph.add(Unread(), *sources))
        return unread

    def _refusal(
        self,
        error: KilnError,
        what: str,
        name: str,
        inputs: Sequence[Output] = (),
        types: Sequence[TypeProto] = (),
    ) -> Sequence[Output]:
        known = tuple(map(_known_type, types)) or (UNKNOWN_TYPE,)
        names = (name for x in inputs for name in self.settings.get(x, ()))
        remedy = advice_to_fix(names, error.remedy) if isinstance(error, NotFixed) else error.remedy
        refused = Refused(f"{what}: {_rule(error)}", remedy, known)
        stand_ins = self.graph.add(refused, *inputs, name=name).node.outputs
        self.unknown.update(x for x in stand_ins if x.type is UNKNOWN_TYPE)
        return stand_ins


def _require_full(tensors: Sequence[Output]) -> None:
    """Zeros in place of missing steps would change a mean, a shape or a last entry without a word."""
    for loop in (x.annotations[ZERO_FILLED] for x in tensors if ZERO_FILLED in x.annotations):
        raise NotFixed(
            f"it reads the results of {loop!r}, whose number depends on data",
            "Make those an output, as --end-at does, or write them into a tensor of a fixed size.",
        )


def _known_type(type: TypeProto) -> TensorType:
    shape = folding.shape_of(type)
    try:
        return UNKNOWN_TYPE if shape is None else TensorType(element_type(type.tensor_type.elem_type), shape)
    except UnsupportedError:
        return UNKNOWN_TYPE


def _rule(error: Exception) -> str:
    """The broken rule, without the node's name that the graph put before it."""
    cause = error.__cause__ if isinstance(error.__cause__, KilnError) else error
    return cause.message if isinstance(cause, KilnError) else str(cause)
