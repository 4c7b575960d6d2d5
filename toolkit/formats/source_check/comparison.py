"""Compares a graph with its TFLite file in one runtime, tensor by tensor.

The graph is run on its own wiring from inputs given by position. Each tensor that came from the file is
compared with the runtime's, which then takes its place, so that a float's last bit cannot tip a later
rounding. Integers must be equal: where the runtime rounds differently, that rounding is reproduced. Floats
must keep FLOAT_BOUND, and in a graph of floats alone they must also keep it from the inputs to each output
that no rounding or comparison precedes.
"""

import math
import struct
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tinykiln.formats.input_values import Fixed, with_fixed
from tinykiln.formats.quirks import is_approximated, roundings, undefined_results
from tinykiln.formats.runtime import Runtime, RuntimeFailure, TensorDetails
from tinykiln.formats.runtime_worker import TFLM
from tinykiln.formats.source_check.suppression import SOURCE, with_their_ties, without_leftovers
from tinykiln.formats.tflite.container import unpack, with_more_outputs
from tinykiln.formats.tflite.signal_library import HAS_GAPS
from tinykiln.graph import Array, ElementType, Graph, Node, Output, Shape
from tinykiln.ops import AveragePool, BatchMatMul, Linear
from tinykiln.ops.core_floats import past_crossings
from tinykiln.ops.reduction import Total
from tinykiln.ops.stacked import Stacks, evaluate_stacked, execute_stacked, repeated, stack_size
from tinykiln.ops.variants import Variant

FLOAT_BOUND = 1e-3
"""As a share of a tensor's largest magnitude."""
_QUANTIZED_DIMENSION_FIELD = 16


def has_numbers(values: Array) -> bool:
    """NaN stays NaN through any layer, right or wrong, so its match shows nothing."""
    return not np.isnan(values).all()


def is_float(tensor: Output) -> bool:
    return tensor.element_type is ElementType.FLOAT32


def only_floats(graph: Graph) -> bool:
    return all(is_float(node.output) for node in graph.layers)


def _largest(values: Array) -> float:
    return float(np.abs(values[np.isfinite(values)]).max(initial=0))


@dataclass
class _Gap:
    """How far floats lie from the runtime's, over all samples."""

    error: float = 0
    magnitude: float = 0

    def widen(self, ours: Array, theirs: Array, *operands: Array) -> None:
        """A sum may cancel to rounding noise, so its magnitude counts as at least 1% of its operands'."""
        for operand in operands:
            self.magnitude = max(self.magnitude, _largest(operand) / 100)
        finite = np.isfinite(ours) & np.isfinite(theirs)
        self.magnitude = max(self.magnitude, _largest(theirs))
        self.error = max(
            self.error, float(np.abs(ours[finite] - theirs[finite].astype(np.float64)).max(initial=0))
        )
        # TFLite clamps an infinity to the greatest float where it applies an activation.
        limit = np.finfo(np.float32).max
        got, wanted = (np.clip(x[~finite], -limit, limit) for x in (ours, theirs))
        if not np.array_equal(got, wanted, equal_nan=True):
            self.error = math.inf

    @property
    def share(self) -> float:
        return self.error / max(self.magnitude, float(np.finfo(np.float32).tiny) / FLOAT_BOUND)


@dataclass
class TfliteComparison:
    """`replace` gives one that has found nothing yet."""

    model: bytes
    graph: Graph
    samples: Sequence[Array]
    sequence: bool
    fixed: Fixed
    rounded_otherwise: set[str] = field(default_factory=set, init=False)
    """The kinds of layer that matched only with the runtime's own rounding."""
    unjudged_gaps: dict[str, float] = field(default_factory=lambda: defaultdict(float), init=False)
    """How many steps each layer that was not judged lies from the runtime's, on average."""
    has_seen_numbers: bool = field(default=False, init=False)

    @property
    def _count(self) -> int:
        """A model with no inputs runs once."""
        return len(self.samples[0]) if self.samples else 1

    @property
    def _shapes(self) -> list[Shape]:
        return [x.shape for x in with_fixed([x.type.zeros() for x in self.graph.inputs], self.fixed)]

    @cached_property
    def _runnable(self) -> bytes:
        return _with_sound_axes(self.model)

    def differences(self, runtime: Runtime, is_judged: Callable[[int], bool]) -> Iterator[str]:
        """`is_judged` picks, by their indices in the file, the tensors for which this runtime is right."""
        inputs, outputs = runtime.load(self._runnable, self._shapes)
        if runtime.name.startswith(TFLM):  # which knows no tensor's index
            main = unpack(self.model)
            inputs, outputs = (
                [info._replace(tensor=index) for info, index in zip(infos, indices, strict=True)]
                for infos, indices in ((inputs, main.inputs), (outputs, main.outputs))
            )
        inputs = [info for position, info in enumerate(inputs) if position not in self.fixed]
        yield from _io_differences("input", self.graph.inputs, inputs)
        yield from _io_differences("output", self.graph.outputs, outputs)
        yield from self._layer_differences(runtime, is_judged)

    def _layer_differences(self, runtime: Runtime, is_judged: Callable[[int], bool]) -> Iterator[str]:
        graph, unbounded = self.graph, past_crossings(self.graph)
        layers = [x for node in graph.layers for x in node.outputs if SOURCE in x.annotations]
        compared = list(dict.fromkeys([*layers, *graph.outputs]))
        judged = {x for x in compared if is_judged(x.annotations[SOURCE])}
        gaps: dict[str, _Gap] = defaultdict(_Gap)
        state, own_state, ways = Stacks(), Stacks(), roundings(runtime.name)

        def in_layers(values: Stacks, theirs: Stacks) -> Iterator[tuple[str, str]]:
            """Each layer that differs, and how. It completes `values`."""
            unjudged = {}
            for node in (each for each in graph.nodes if each.output not in values):
                op, operands = node.op, [values[source] for source in node.inputs]
                results = dict(zip(node.outputs, evaluate_stacked(op, node, *operands), strict=True))
                if node.output in theirs and HAS_GAPS in node.output.annotations:
                    results[node.output] = _with_gaps_as(results[node.output], theirs[node.output])
                if (picks := with_their_ties(node, operands, theirs)) is not None:
                    results[node.output] = picks
                wanted = {x: theirs[x] for x in results if x in judged and not is_float(x)}
                if any(_difference(results[x], value) for x, value in wanted.items()):
                    results = self._rounded_as_there(node, values, theirs, wanted, ways) or results
                for tensor, ours in results.items():
                    values[tensor] = expected = theirs.get(tensor, ours)
                    layer = f"{op.kind} {tensor.name!r}"
                    if tensor not in theirs or is_approximated(node, runtime.name):
                        continue
                    if tensor not in judged:
                        steps = (
                            np.abs(ours.astype(np.float64) - expected) if _is_alike(ours, expected) else None
                        )
                        unjudged[layer] = math.inf if steps is None else float(steps.mean()) * len(steps)
                    elif is_float(tensor) and _is_alike(ours, expected):
                        sums = isinstance(op, Total | Linear | AveragePool | BatchMatMul)
                        gaps[layer].widen(repeated(ours, len(expected)), expected, *operands[:sums])
                    elif difference := _difference(ours, expected):
                        yield layer, difference
            for layer, total in unjudged.items():
                self.unjudged_gaps[layer] += total / self._count

        for start, inputs, theirs in self._runs(runtime, compared):
            self.has_seen_numbers |= any(has_numbers(theirs[tensor]) for tensor in graph.outputs)
            given = dict(zip(graph.inputs, inputs, strict=True)) | state
            if next(in_layers(values := dict(given), theirs), None):
                for at in range(len(inputs[0]) if inputs else 1):
                    for layer, difference in in_layers(values := _one(given, at), _one(theirs, at)):
                        yield f"{layer}, sample {start + at}: {difference}"
            if self.sequence:
                state = {variable: values[new] for variable, new in graph.updates.items()}
            if inputs and only_floats(graph):
                whole = execute_stacked(graph, inputs, own_state if self.sequence else None)
                for tensor, ours in zip(graph.outputs, whole, strict=True):
                    if tensor not in unbounded:
                        gaps[f"output {tensor.name!r}"].widen(ours, theirs[tensor])
        for name, gap in gaps.items():
            if gap.share > FLOAT_BOUND:
                yield f"{name}: values of up to {gap.magnitude:g} differ by up to {gap.error:g}"

    def _rounded_as_there(
        self,
        node: Node,
        values: Mapping[Output, Array],
        theirs: Mapping[Output, Array],
        wanted: Mapping[Output, Array],
        ways: Sequence[Variant],
    ) -> dict[Output, Array] | None:
        """The node's results by the first of the runtime's roundings that gives exactly `wanted`, if any.

        One layer of the file can be several nodes, so it starts from the tensors that the runtime gave.
        """
        parts, waiting = {node}, [node]
        while waiting:
            made = {x.node for x in waiting.pop().inputs if x not in theirs and x.node.inputs} - parts
            parts |= made
            waiting += made
        as_ours: Variant = attrgetter("op")
        for way in (*ways, as_ours):
            own, kinds = dict(values), set()
            for part in (each for each in self.graph.layers if each in parts):
                op = way(part)
                kinds |= {op.kind} if op is not part.op else set()
                results = evaluate_stacked(op, part, *(own[x] for x in part.inputs))
                own.update(zip(part.outputs, results, strict=True))
                undefined = undefined_results(part, [own[x] for x in part.inputs])
                if undefined is not None and _is_alike(
                    results[0], given := wanted.get(part.output, results[0])
                ):
                    own[part.output] = np.where(undefined, given, results[0])
                    kinds.add(op.kind)
            if not any(_difference(own[x], value) for x, value in wanted.items()):
                self.rounded_otherwise |= kinds
                return {x: own[x] for x in node.outputs}
        return None

    def hybrid_gap(self, runtime: Runtime) -> str:
        """Only reported: the runtime quantizes a hybrid layer's input, which tinykiln does not."""
        gap, outputs, state = _Gap(), self.graph.outputs, dict[Output, Array]()
        try:
            for _, inputs, theirs in self._runs(runtime, outputs):
                whole = execute_stacked(self.graph, inputs, state if self.sequence else None)
                for tensor, ours in zip(outputs, whole, strict=True):
                    gap.widen(ours.astype(np.float32), theirs[tensor].astype(np.float32))
        except RuntimeFailure:
            return "the runtime cannot run the hybrid file itself"
        return f"the runtime's hybrid arithmetic moves the outputs by up to {gap.share:.2g} of their largest"

    def _runs(self, runtime: Runtime, tensors: Sequence[Output]) -> Iterator[tuple[int, list[Array], Stacks]]:
        """Some samples at a time: the first one's number, their inputs, and the runtime's `tensors`."""
        wanted = [tensor.annotations[SOURCE] for tensor in tensors]
        # tflite-runtime overwrites inner tensors even when told to preserve them, but never an output.
        model = with_more_outputs(self._runnable, wanted)
        if runtime.name.startswith(TFLM):
            wanted = list(map(unpack(model).outputs.index, wanted))
        runtime.load(model, self._shapes)
        has_state = bool(self.graph.updates)
        size = 1 if has_state and self.sequence else stack_size(self.graph)
        starts = range(0, self._count, size)
        stacks = [[x[start : start + size] for x in self.samples] for start in starts]
        fixed = {position: np.asarray(value)[None] for position, value in self.fixed.items()}
        whole = ([repeated(x, len(each[0])) for x in with_fixed(each, fixed)] for each in stacks)
        results = runtime.run_ahead(whole, wanted, resets=has_state and not self.sequence)
        for start, inputs, found in zip(starts, stacks, results, strict=True):
            yield start, inputs, without_leftovers(dict(zip(tensors, found, strict=True)))


def _with_gaps_as(ours: Array, theirs: Array) -> Array:
    """Where TFLM writes nothing, it leaves whatever its arena held."""
    return np.where(ours == 0, theirs, ours) if _is_alike(ours, theirs) else ours


def _one(stacks: Stacks, at: int) -> Stacks:
    return {tensor: stack[at : at + 1] for tensor, stack in stacks.items()}


def _with_sound_axes(model: bytes) -> bytes:
    """Old converters gave a depthwise bias the quantized axis of its weights, which only TFLM takes."""
    odd = [
        index
        for index, tensor in enumerate(unpack(model).tensors)
        if np.size(tensor.shape) == 1 and tensor.quantization and tensor.quantization.quantizedDimension
    ]
    main, patched = schema.Model.GetRootAs(model).Subgraphs(0), bytearray(model)
    for table in (main.Tensors(index).Quantization()._tab for index in odd):
        struct.pack_into("<i", patched, table.Pos + table.Offset(_QUANTIZED_DIMENSION_FIELD), 0)
    return bytes(patched)


def _io_differences(role: str, ours: Sequence[Output], theirs: Sequence[TensorDetails]) -> Iterator[str]:
    if len(ours) != len(theirs):
        yield f"the file has {len(theirs)} {role}s, but the imported graph has {len(ours)}"
    for position, (tensor, info) in enumerate(zip(ours, theirs, strict=False)):
        if tensor.annotations.get(SOURCE) != info.tensor:
            yield f"{role} {position} of the file is not {tensor.name!r}"
        # The runtime would refuse such an input, and that must not read as "not run".
        if role == "input" and (tensor.element_type, list(tensor.shape)) != (info.element_type, info.shape):
            yield f"input {tensor.name!r} is {tensor.type}, but {info.element_type}{info.shape} in the file"
        quantization = (tensor.type.scale, tensor.type.zero_point) if tensor.quantization else (0, 0)
        if quantization != (info.scale, info.zero_point):
            yield f"{role} {tensor.name!r} has another scale or zero point in the file"


def _is_alike(ours: Array, theirs: Array) -> bool:
    return (ours.dtype, ours.shape[1:]) == (theirs.dtype, theirs.shape[1:])


def _difference(ours: Array, theirs: Array) -> str | None:
    """Of two stacks."""
    if not _is_alike(ours, theirs):
        own, other = (f"{x.dtype}{list(x.shape[1:])}" for x in (ours, theirs))
        return f"it is {own}, but {other} in the runtime"
    if (ours == theirs).all():
        return None
    errors = np.abs(ours.astype(np.float64) - theirs)
    return f"{np.count_nonzero(errors)} of {errors.size} values differ, by up to {errors.max():g}"
