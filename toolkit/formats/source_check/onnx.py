"""Holds an imported graph to its ONNX file in ONNX Runtime or, if that refuses it, ONNX's own evaluator.

Each tensor that came from the file is computed from the runtime's own values of the tensors before it. A
quantized one must come within a step, because the runtime rounds differently, and a float one within the
float bound. A graph with no quantized tensor must also keep that bound from its inputs to each output
that no rounding or comparison precedes.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
from onnx import ModelProto, NodeProto, ValueInfoProto, load_model_from_string

from tinykiln import ops
from tinykiln.formats.input_values import Fixed, with_fixed
from tinykiln.formats.models import PlainModel, plain_model
from tinykiln.formats.onnx.container import attributes
from tinykiln.formats.onnx.layer import FILL, SOURCE, ZERO_FILLED
from tinykiln.formats.runtime import Runtime, RuntimeFailure
from tinykiln.formats.runtime_worker import ONNX_REFERENCE, ONNX_RUNTIME
from tinykiln.formats.source_check.comparison import FLOAT_BOUND, has_numbers
from tinykiln.formats.source_check.result import ONLY_NAN, SourceCheck, first_opinion, refusal
from tinykiln.graph import Array, Graph, Node, Output, Parameter
from tinykiln.ops.core_floats import past_crossings
from tinykiln.ops.loop import all_nodes
from tinykiln.ops.stacked import stack_size, stacks_of

SIGMOID_ERROR = 2.5e-7
"""The runtime's sigmoid is this far off however small its result, which near 0 exceeds the float bound."""


def check_against_onnx_runtime(
    model: Path | PlainModel, graph: Graph, samples: Sequence[Array], fixed: Fixed | None = None
) -> SourceCheck:
    """`fixed` is as `import_model` gave it."""
    data = (model if isinstance(model, PlainModel) else plain_model(model)).data
    is_misread = any(map(_is_dilated_same_pool, load_model_from_string(data).graph.node))
    runtimes = [ONNX_REFERENCE] if is_misread else [ONNX_RUNTIME, ONNX_REFERENCE]
    return first_opinion(_check(name, data, graph, samples, fixed or {}) for name in runtimes)


def _is_dilated_same_pool(node: NodeProto) -> bool:
    """ONNX Runtime pads it as if it were not dilated, and so gives a smaller result than the standard."""
    options = attributes(node) if node.op_type in ("AveragePool", "LpPool", "MaxPool") else {}
    return str(options.get("auto_pad")).startswith("SAME") and max(options.get("dilations") or [1]) > 1


def _check(name: str, model: bytes, graph: Graph, samples: Sequence[Array], fixed: Fixed) -> SourceCheck:
    has_seen_numbers = False
    try:
        with closing(Runtime(onnx=name == ONNX_RUNTIME, onnx_reference=name == ONNX_REFERENCE)) as runtime:
            name = runtime.name
            for found in _findings(runtime, load_model_from_string(model), graph, samples, fixed):
                if isinstance(found, str):
                    return SourceCheck(name, "differs", found)
                has_seen_numbers |= has_numbers(found)
    except RuntimeFailure as failure:
        return refusal(name, failure)
    if not has_seen_numbers:
        return SourceCheck(name, "not run", ONLY_NAN)
    if _is_quantized(graph):
        return SourceCheck(name, "match", "every layer, given the runtime's input to it, is within 1 step")
    return SourceCheck(name, "match", f"every layer is within {FLOAT_BOUND:g} of its largest magnitude")


def _is_quantized(graph: Graph) -> bool:
    return any(node.output.quantization for node in graph.layers)


def _findings(
    runtime: Runtime, model: ModelProto, graph: Graph, samples: Sequence[Array], fixed: Fixed
) -> Iterator[str | Array]:
    """Each difference in words, and each output that was compared."""
    outputs = [output.name for output in model.graph.output]
    defined = {name for node in model.graph.node for name in node.output}
    sources = {x: x.annotations.get(SOURCE) for node in graph.layers for x in node.outputs}
    inner = {tensor: name for tensor, name in sources.items() if name in defined}
    names = list(dict.fromkeys([*outputs, *inner.values()]))
    model.graph.output.extend(ValueInfoProto(name=name) for name in names if name not in outputs)
    places = {output.name: place for place, output in enumerate(model.graph.output)}
    infos, _ = runtime.load(model.SerializeToString())
    # The runtime would refuse other inputs, and that must not read as "not run".
    if [info.element_type for place, info in enumerate(infos) if place not in fixed] != [
        x.element_type for x in graph.inputs
    ]:
        yield "the file has other inputs than the imported graph"
    if len(outputs) != len(graph.outputs):
        yield f"the file has {len(outputs)} outputs, but the imported graph has {len(graph.outputs)}"
    nodes = [node for node in graph.nodes if not isinstance(node.op, Parameter)]
    sigmoids = {x for node in nodes if _has_sigmoid(node) for x in node.outputs}
    inexact = sigmoids.union(graph.outputs) if sigmoids else sigmoids
    unbounded = past_crossings(graph)
    is_ragged = any(ZERO_FILLED in x.annotations for x in (*sources, *graph.outputs))
    calls = (with_fixed(sample, fixed) for sample in zip(*samples, strict=True))
    runs = _runs(runtime, calls, [places[name] for name in names], 1 if is_ragged else stack_size(graph))
    for number, (sample, results_there) in enumerate(zip(zip(*samples, strict=True), runs, strict=True)):
        theirs = dict(zip(names, results_there, strict=True))
        values = dict(zip(graph.inputs, map(np.asarray, sample), strict=True))
        compared = []
        for node in nodes:
            results = node.op.evaluate(node, *(values[x] for x in node.inputs))
            values.update(zip(node.outputs, results, strict=True))
            for x in filter(inner.__contains__, node.outputs):
                expected = _stored_like(x, _filled(x, theirs[inner[x]]))
                if (undefined := _overflows(node, values)) is not None and expected.shape == x.shape:
                    values[x] = np.where(undefined, expected.astype(values[x].dtype), values[x])
                compared.append((x, values[x], expected))
                if expected.shape == x.shape and expected.dtype == x.element_type.dtype:
                    values[x] = expected
        whole = [values[x] for x in graph.outputs] if _is_quantized(graph) else ops.execute(graph, sample)
        for tensor, ours, name in zip(graph.outputs, whole, outputs, strict=True):
            is_bounded = ours.dtype.kind == "f" and tensor not in unbounded
            compared.append((tensor, ours if is_bounded else values[tensor], _filled(tensor, theirs[name])))
        for tensor, ours, expected in compared:
            if difference := _difference(tensor, ours, expected, SIGMOID_ERROR * (tensor in inexact)):
                yield f"{tensor.name!r}, sample {number}: {difference}"
        yield from (theirs[name] for name in outputs)


def _runs(
    runtime: Runtime, calls: Iterator[Sequence[Array]], wanted: Sequence[int], size: int
) -> Iterator[list[Array]]:
    """Each call's results. The runtime takes `size` at a time, so theirs must have the same shapes."""
    for results in runtime.run_ahead(stacks_of(calls, size), wanted, resets=False):
        yield from ([each[at, ...] for each in results] for at in range(len(results[0])))


def _overflows(node: Node, values: Mapping[Output, Array]) -> Array | None:
    """Where ONNX leaves an integer open, or the runtime rounds it by computing in float64."""
    type = node.output.element_type
    if not isinstance(node.op, ops.Pow | ops.Cast) or type.dtype.kind not in "iu":
        return None
    if isinstance(node.op, ops.Cast) and values[node.inputs[0]].dtype.kind != "f":
        return None
    operands = [values[x].astype(np.float64) for x in node.inputs]
    with np.errstate(all="ignore"):
        real = np.trunc(np.power(*operands) if isinstance(node.op, ops.Pow) else operands[0])
    low, high = type.limits
    return np.asarray(~((real >= max(low, -(2**53))) & (real <= min(high, 2**53))))


def _has_sigmoid(node: Node) -> bool:
    parts = all_nodes(node.op.body) if isinstance(node.op, ops.Loop) else [node]
    return any(isinstance(part.op, ops.Logistic) for part in parts)


def _filled(tensor: Output, value: Array) -> Array:
    """The runtime gives only the steps that a loop took, and the graph zeros for the rest."""
    if ZERO_FILLED not in tensor.annotations:
        return value
    fill = tensor.annotations.get(FILL, 0)
    if not value.size:
        return np.full(tensor.shape, fill, value.dtype)
    missing = [(0, max(0, whole - size)) for whole, size in zip(tensor.shape, value.shape, strict=False)]
    return np.pad(value, missing, constant_values=fill) if len(missing) == value.ndim else value


def _stored_like(tensor: Output, value: Array) -> Array:
    """Inside the graph, activations may be shifted to the other type of byte."""
    if tensor.quantization and {value.dtype.name, tensor.element_type.value} == {"uint8", "int8"}:
        return np.asarray(value.view(np.uint8) ^ 0x80).view(tensor.element_type.dtype)
    return value


def _difference(tensor: Output, ours: Array, theirs: Array, least_bound: float) -> str | None:
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        return f"it is {ours.dtype}{list(ours.shape)}, but {theirs.dtype}{list(theirs.shape)} in the runtime"
    if ours.dtype.kind == "f":
        bound = max(FLOAT_BOUND * np.abs(theirs[np.isfinite(theirs)]).max(initial=0), least_bound)
    else:
        bound = 1 if tensor.quantization else 0
    with np.errstate(invalid="ignore"):  # isclose is slow, and only infinities and NaN need it
        if (abs(ours.astype(np.float64) - theirs) <= bound).all():
            return None
    wrong = ~np.isclose(ours.astype(np.float64), theirs, rtol=0, atol=bound, equal_nan=True)
    if not wrong.any():
        return None
    worst = np.abs(ours[wrong].astype(np.float64) - theirs[wrong]).max()
    return f"{np.count_nonzero(wrong)} of {wrong.size} values differ, by up to {worst:g}"
