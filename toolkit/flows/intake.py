"""How a model takes a sensor's raw samples: through its front end, or by itself."""

import copy
import math
from typing import TYPE_CHECKING

from tinykiln import ops
from tinykiln.errors import InputError
from tinykiln.formats.samples.fit import accepted_range
from tinykiln.formats.samples.options import Intake
from tinykiln.formats.samples.shapes import without_units
from tinykiln.graph import ElementType, Graph, Output

if TYPE_CHECKING:
    from tinykiln.flows.model import Model

_USUAL_RATES = (8000, 16000, 22050, 24000, 32000, 44100, 48000)
_LEAST_SAMPLES = 64


def find_intake(model: "Model", sample_rate: float | None) -> Intake | None:
    """None for a model that takes features. `sample_rate` is the user's word that it does not."""
    signal, graph, rule = model.signal, model.reference, model.decision
    common = {"decides": rule is not None, "scores_anomalies": model.anomaly_output is not None}
    hold_off = rule.settling if rule else 0
    if signal:
        if sample_rate not in (None, signal.sample_rate):
            raise InputError(
                f"--sample-rate is {sample_rate:g}, but the front end takes {signal.sample_rate:g} Hz.",
                "Leave it out. Audio files are resampled to the front end's rate.",
            )
        form = signal.sample_rate, signal.channels, signal.samples, signal.is_continuous
        return Intake(*form, signal.warm_up, hold_off, has_frontend=True, **common)
    if model.camera or len(graph.inputs) != 1 or not (sample_rate or _is_waveform(graph.inputs[0])):
        return None
    sizes = without_units(graph.inputs[0].shape)
    channels = sizes[1] if len(sizes) == 2 and sizes[1] < sizes[0] else 1
    if len(sizes) > 1 and channels == 1:
        raise InputError(
            f"--sample-rate is for a model that takes raw samples, and its input is {graph.inputs[0].type}.",
            "Name the front end that makes its features with --frontend.",
        )
    samples = math.prod(sizes) // channels
    return Intake(
        sample_rate or _fixed_rate(model), channels, samples, bool(graph.updates), 0, hold_off, **common
    )


def sample_graph(model: "Model") -> Graph:
    """The edges that samples and labels are read for: what the library takes, and what the network gives."""
    graph = copy.copy(model.reference)
    graph.outputs = graph.outputs[: len(model.opened.graph.outputs)]
    return graph


def _fixed_rate(model: "Model") -> float | None:
    """Some models are told their rate through an input, which --input-value fixes."""
    values = (each.item() for each in model.opened.fixed.values() if each.size == 1)
    return next((float(each) for each in values if each in _USUAL_RATES), None)


def _is_waveform(x: Output) -> bool:
    """One long row of signed values, which is PCM or is filtered along its length before anything else."""
    sizes, (low, high) = without_units(x.shape), accepted_range(x) or (-1, 1)
    if len(sizes) != 1 or sizes[0] < _LEAST_SAMPLES or not -2 * low > high > -low / 2:
        return False
    if x.element_type is ElementType.INT16 and not x.quantization:
        return True
    reached, pending = {x}, [x]
    while pending:
        for node in (target.node for target in pending.pop().target_inputs):
            if isinstance(node.op, ops.Conv2D | ops.DepthwiseConv2D):
                return True
            if not isinstance(node.op, ops.Linear | ops.BatchMatMul):
                rows = {each for each in node.outputs if len(without_units(each.shape)) == 1} - reached
                reached |= rows
                pending += rows
    return False
