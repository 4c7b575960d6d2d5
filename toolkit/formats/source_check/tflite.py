"""Compares an imported graph with its TFLite file.

The runtimes are asked in turn until one runs the file: tflite-runtime, LiteRT, TensorFlow Lite Micro. The
last defines quantized LSTM and SVDF layers, so a second pass compares those alone.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from importlib import util

import numpy as np

from tinykiln import ops
from tinykiln.formats.input_values import Fixed
from tinykiln.formats.quirks import aborting_samples, authority, is_approximated, needs_litert
from tinykiln.formats.runtime import Runtime, RuntimeFailure
from tinykiln.formats.runtime_worker import LITERT, TFLITE_RUNTIME, TFLM
from tinykiln.formats.source_check.comparison import FLOAT_BOUND, TfliteComparison, is_float, only_floats
from tinykiln.formats.source_check.result import ONLY_FLAT, ONLY_NAN, SourceCheck, first_opinion, refusal
from tinykiln.formats.tflite.container import custom_name, unpack
from tinykiln.formats.tflite.hybrid import with_float_weights
from tinykiln.formats.tflite.signal_library import READERS as SIGNAL_LIBRARY
from tinykiln.formats.tflite.tensors import read_type
from tinykiln.graph import Array, Graph
from tinykiln.ops.loop import all_nodes

_CELL_BOUND = 2.0
"""How many steps another runtime's quantized LSTM or SVDF may lie from TFLM's, on average."""


def check_against_tflite_runtimes(
    model: bytes, graph: Graph, samples_inputs: Sequence[Array], sequence: bool, fixed: Fixed
) -> SourceCheck:
    if aborting := aborting_samples(graph, samples_inputs, sequence):
        numbers = np.arange(len(samples_inputs[0]))
        sound = numbers[: aborting[0]] if sequence and graph.updates else np.delete(numbers, aborting)
        if not sound.size:
            return SourceCheck(LITERT, "not run", ONLY_FLAT)
        # Each gives way to the next that is sound, so that the others keep their numbers.
        kept = sound[np.searchsorted(sound, numbers[: sound[-1] + 1])]
        samples_inputs = [each[kept] for each in samples_inputs]
    return first_opinion(_opinions(TfliteComparison(model, graph, samples_inputs, sequence, fixed)))


def compare(runtime: Runtime, model: bytes, graph: Graph, samples_inputs: Sequence[Array]) -> SourceCheck:
    return _check(runtime, TfliteComparison(model, graph, samples_inputs, sequence=False, fixed={}))


def _opinions(comparison: TfliteComparison) -> Iterator[SourceCheck]:
    yield (first := _ask(comparison, only_litert=any(map(needs_litert, all_nodes(comparison.graph)))))
    if not first.runtime.startswith(LITERT):
        yield _ask(comparison, only_litert=True)
    if util.find_spec("tflite_micro"):
        last = _ask(comparison, tflm=True)
        # It computes garbage for many a type that it lacks, so its word alone does not convict the importer.
        doubt = f"{last.runtime}, which is not always right, differs in {last.detail}"
        yield SourceCheck(last.runtime, "not run", doubt) if last.status == "differs" else last


def _ask(comparison: TfliteComparison, only_litert: bool = False, tflm: bool = False) -> SourceCheck:
    try:
        with closing(Runtime(only_litert=only_litert, tflm=tflm)) as runtime:
            return _check(runtime, comparison)
    except RuntimeFailure as failure:
        return refusal(TFLM if tflm else LITERT, failure)


def _check(runtime: Runtime, given: TfliteComparison) -> SourceCheck:
    graph, dequantized = given.graph, with_float_weights(given.model)
    cells = _defined_by_tflm(given.model)
    apart = {} if runtime.name.startswith(TFLM) else cells
    comparison = replace(given, model=dequantized or given.model)
    try:
        difference = next(comparison.differences(runtime, lambda index: index not in apart), None)
    except RuntimeFailure as failure:
        return refusal(runtime.name, failure)
    if difference:
        return SourceCheck(runtime.name, "differs", difference)
    if not comparison.has_seen_numbers:
        return SourceCheck(runtime.name, "not run", ONLY_NAN)
    detail, otherwise = "every layer is identical", " and ".join(sorted(comparison.rounded_otherwise))
    if any(is_float(node.output) for node in graph.layers):
        detail = f"every float layer is within {FLOAT_BOUND:g} of its largest magnitude"
        detail += "" if only_floats(graph) else ", and every other is identical"
    if otherwise:
        detail += f", given {runtime.name.rpartition(' ')[0]}'s own rounding of {otherwise}"
    if any(is_approximated(node, runtime.name) for node in graph.layers):
        detail += ", apart from int16 RSQRT, which the runtime only approximates and is not compared"
    if dequantized:
        detail += f", with the weights dequantized; {given.hybrid_gap(runtime)}"
    equals = _authorities(graph, cells.values())
    if equals and any(op.name in map(custom_name, SIGNAL_LIBRARY) for op in unpack(given.model).operators):
        equals = TFLM
    if equals and otherwise:
        equals += f"; {runtime.name} rounds {otherwise} differently"
    check = SourceCheck(runtime.name, "match", detail, equals)
    return _with_cells(check, comparison, apart) if apart else check


def _with_cells(rest: SourceCheck, comparison: TfliteComparison, cells: Mapping[int, str]) -> SourceCheck:
    """`rest` is of the other layers. Where TFLM cannot judge, its runtime does, within a bound."""
    what = f"the quantized {' and '.join(sorted(set(cells.values())))} layers"
    if util.find_spec("tflite_micro"):
        try:
            with closing(Runtime(tflm=True)) as runtime:
                difference = next(replace(comparison).differences(runtime, cells.__contains__), None)
        except RuntimeFailure:
            pass
        else:
            if difference:
                return SourceCheck(runtime.name, "differs", difference)
            detail = (
                f"{what} are identical in {runtime.name}; of the others, in {rest.runtime}, {rest.detail}"
            )
            return replace(rest, runtime=f"{rest.runtime} and {runtime.name}", detail=detail)
    for layer, steps in comparison.unjudged_gaps.items():
        if steps > _CELL_BOUND:
            detail = f"{layer} is {steps:.1f} steps away on average, and only {TFLM} can judge it exactly"
            return SourceCheck(rest.runtime, "not run", detail)
    near = f"{what}, which only {TFLM} computes alike, are within {_CELL_BOUND:g} steps on average"
    return replace(rest, detail=f"{near}; of the others, {rest.detail}")


def _defined_by_tflm(model: bytes) -> dict[int, str]:
    """The results of quantized LSTM and SVDF layers, where the runtimes disagree, with each one's kind."""
    main, kinds = unpack(model), {"UNIDIRECTIONAL_SEQUENCE_LSTM": "LSTM", "SVDF": "SVDF"}
    results = ((index, kinds[op.name]) for op in main.operators if op.name in kinds for index in op.outputs)
    return {index: kind for index, kind in results if read_type(main.tensors[index]).quantization}


def _authorities(graph: Graph, cells: Iterable[str]) -> str:
    """Whose bits the graph gives. Floats that are computed have none."""
    layers = [node for node in all_nodes(graph) if node.inputs]
    exact = (ops.Quantize, ops.Dequantize, ops.Movement)
    if any(is_float(node.output) and not isinstance(node.op, exact) for node in layers) or only_floats(graph):
        return ""
    kinds: dict[str, set[str]] = {TFLM: set(cells), LITERT: set(), TFLITE_RUNTIME: set()}
    for node in layers if not kinds[TFLM] else ():  # the parts of a cell are no layers of the file
        kinds[authority(node)].add(node.op.kind)
    usual = f"{TFLITE_RUNTIME} 2.14 on its reference kernels"
    others = [f"{name} in {' and '.join(sorted(kinds[name]))}" for name in (TFLM, LITERT) if kinds[name]]
    return f"{', '.join(others)}, and elsewhere {usual}" if others else usual
