"""The two ways to a quantized model: making one, and reading one that another tool made."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tinykiln.errors import InputError
from tinykiln.flows.blas import one_blas_thread
from tinykiln.flows.options import Progress
from tinykiln.flows.quantization.evaluation import Candidate, Evaluation
from tinykiln.formats import SampleOptions, load_model, tflite
from tinykiln.formats.models import self_contained
from tinykiln.formats.opened_model import Pair, with_pairs
from tinykiln.formats.samples.classes import listed
from tinykiln.formats.samples.fit import accepted_range
from tinykiln.formats.tflite.preprocessing import with_preprocessing
from tinykiln.graph import ElementType, Graph, Output
from tinykiln.ops import Add, Linear, Lookup, Loop
from tinykiln.ops.loop import all_nodes
from tinykiln.passes import simplify
from tinykiln.passes.elementwise import join_tables
from tinykiln.passes.io_types import with_io_types
from tinykiln.quantize.activation_cache import ActivationCache
from tinykiln.quantize.advice import Advice, advise, worst_layers
from tinykiln.quantize.calibrate import Calibration
from tinykiln.quantize.convert import QuantizedGraph
from tinykiln.quantize.diagnosis import LayerError, diagnose
from tinykiln.quantize.matching import check_comparable, match_tensors
from tinykiln.quantize.options import QuantizerSettings

FEW_SAMPLES = 20


def saved_file(conversion: QuantizedGraph, io: ElementType | None, options: SampleOptions) -> bytes:
    return with_preprocessing(tflite.serialize(with_io_types(conversion.graph, io)), options)


def own_candidate(
    calibration: Calibration, conversion: QuantizedGraph, evaluation: Evaluation, io: ElementType | None
) -> Candidate:
    file = saved_file(conversion, io, evaluation.options)
    moments, graph = calibration.moments, calibration.graph
    count = len(evaluation.calibration or ())
    return Candidate(
        file,
        tflite.parse(file),
        input_ranges={position: moments[x].range for position, x in enumerate(graph.inputs) if x in moments},
        warnings=[
            *_warnings(count, _computed_in_float(conversion)),
            *_unsettled(evaluation.imported, evaluation.sequence),
        ],
    )


def examined(
    calibration: Calibration, settings: QuantizerSettings, conversion: QuantizedGraph
) -> tuple[list[LayerError], list[Advice]]:
    """Beside four-bit weights, wider activations are no remedy to recommend."""
    methods = {tensor: ranges.method for tensor, ranges in calibration.ranges(settings).items()}
    layers = diagnose(calibration.cached, conversion.graph, conversion.origins, methods)
    if not (narrow := {node.name for node, grid in conversion.grids.items() if grid.bits == 4}):
        return layers, advise(calibration, settings, conversion.graph, layers)
    return layers, [
        replace(each, cause="its weights have four bits") if each.layer in narrow else each
        for each in worst_layers(layers)
    ]


def _computed_in_float(conversion: QuantizedGraph) -> dict[str, str]:
    """Without the functions of one byte, which are float in the file but are compiled as tables."""
    if not conversion.left_float:
        return {}
    join_tables(graph := conversion.graph.copy())
    names = {node.name for node in all_nodes(graph) if not isinstance(node.op, Lookup)}
    return {name: reason for name, reason in conversion.left_float.items() if name in names}


def _warnings(count: int, left_float: Mapping[str, str]) -> Iterator[str]:
    if count < FEW_SAMPLES:
        yield (
            f"The ranges come from only {count} calibration sample{'s' * (count > 1)}, so other inputs may "
            "be clipped. Give 100 or more that cover every class and condition."
        )
    by_reason = defaultdict(list)
    for name, reason in left_float.items():
        by_reason[reason.rstrip(".")].append(name)
    for reason, names in by_reason.items():
        layers = f"Layer {names[0]!r} stays" if len(names) == 1 else f"Layers {listed(names, 4)} stay"
        yield f"{layers} float, which is slower: {reason}."


def _unsettled(graph: Graph, sequence: bool) -> Iterator[str]:
    """A model that takes a whole sequence in one run may well be meant to start each from a reset."""
    steps = any(isinstance(node.op, Loop) and node.op.trips > 1 for node in all_nodes(graph))
    if graph.updates and not (sequence or steps):
        yield (
            "The state was reset before each calibration sample, so in use it may outgrow its range. "
            "If the samples are one recording, add --sequence."
        )


@one_blas_thread()
def read_candidate(
    path: Path, evaluation: Evaluation, has_open_sizes: bool, pairs: Sequence[Pair], report: Progress
) -> Candidate:
    """`pairs` are the float model's inputs and outputs that became state."""
    reference, samples = evaluation.reference, evaluation.calibration or evaluation.samples
    if is_quantized(reference):
        raise InputError(
            "MODEL is quantized already.", "Give the float model as MODEL, and the other to --compare."
        )
    # By position, since converters rename inputs.
    shapes = [",".join(map(str, x.shape)) for x in reference.inputs] if has_open_sizes else ()
    theirs = load_model(path, shapes)
    if (
        len(theirs.inputs) - len(reference.inputs)
        == len(theirs.outputs) - len(reference.outputs)
        == len(pairs)
    ):
        theirs = with_pairs(theirs, pairs)
    check_comparable(reference, theirs)
    if not is_quantized(theirs):
        raise InputError(
            f"{path} has no quantized activations.", "Give --compare a model with full-integer quantization."
        )
    report("Examining each layer", 0, 0)
    cached, plain = (
        ActivationCache(reference, samples, len(samples), evaluation.sequence),
        simplify(theirs, remove_dead_channels=False),
    )
    origins = match_tensors(cached, plain)
    layers, warnings = diagnose(cached, plain, origins, {}), list(_unmatched(plain, origins))
    ranges = {position: limits for position, x in enumerate(plain.inputs) if (limits := accepted_range(x))}
    return Candidate(self_contained(path), theirs, ranges, warnings, layers, worst_layers(layers))


def _unmatched(graph: Graph, origins: Mapping[Output, Output]) -> Iterator[str]:
    weighted = [node for node in all_nodes(graph) if isinstance(node.op, Linear)]
    if count := sum(not _is_matched(node.output, origins) for node in weighted):
        yield (
            f"{count} of the {len(weighted)} layers with weights resemble no float layer, so their error is "
            "counted in the next layer that does. Check that both models have the same trained weights."
        )


def _is_matched(x: Output, origins: Mapping[Output, Output]) -> bool:
    """Itself, or as a term of a sum: a cell's gates may be one dense layer in float, and two here."""
    user = x.sole_user
    return x in origins or bool(user and isinstance(user.op, Add) and user.output in origins)


def is_quantized(graph: Graph) -> bool:
    return any(x.quantization for node in all_nodes(graph) if node.inputs for x in node.outputs)
