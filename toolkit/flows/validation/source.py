"""Compares a model as it was imported with its file, in the file's own runtime."""

import itertools
import math
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from tinykiln.flows.dataset import Dataset
from tinykiln.flows.model import Model
from tinykiln.flows.request import Request
from tinykiln.flows.validation.chain import CHAIN_CALLS, excerpts
from tinykiln.flows.validation.checks import Calls, OutputCheck, QuantizedSamples, SampleCheck
from tinykiln.formats.opened_model import OpenedModel
from tinykiln.formats.source_check import UNSUITED_SAMPLES, SourceCheck, check_against_source
from tinykiln.frontends.chain import Joined
from tinykiln.graph import Array, Graph
from tinykiln.ops.conversion import convert_values
from tinykiln.stimulus import default_samples

IMPORT_SAMPLES = 4
SOURCE_WINDOWS = 16
"""Of a recording."""
_BATCH_ELEMENTS = 2**22


def check_import(
    request: Request, model: Model, data: Dataset, ran: OutputCheck | None = None
) -> SourceCheck:
    """On the samples that `ran` on a DUT, or else on a few. A file that was quantized here is checked too."""
    request.announce("Checking against the model's own runtime")
    if model.joined:
        return _check_chain(model, model.joined, ran)
    return _check_network(model, *_samples(model, data, ran))


def _check_chain(model: Model, joined: Joined, ran: OutputCheck | None) -> SourceCheck:
    """The network takes what its front end gives. A front end that is a model file is checked too."""
    recordings = excerpts(ran.calls if ran else default_samples(model.reference, IMPORT_SAMPLES))
    sequence = model.is_continuous or (ran.sequence if ran else bool(model.network.updates))
    windows = [window for each in recordings for window in joined.windows(model.network, each)]
    check = _check_network(
        model, windows[:: -(-len(windows) // SOURCE_WINDOWS) if model.pulsed else 1], sequence
    )
    if not (file := joined.chain.front_end and joined.chain.front_end.model):
        return check
    frames = [frame for each in recordings for frame in joined.imported_inputs(each)][:CHAIN_CALLS]
    return _joined({"front end": check_source(file, file.graph, frames, sequence=True), "model": check})


def _check_network(model: Model, samples: Calls, sequence: bool) -> SourceCheck:
    graph = model.network
    if isinstance(samples, QuantizedSamples):
        check = check_source(model.opened, model.opened.graph, samples.real, sequence)
    else:
        check = check_source(model.opened, graph, samples, sequence)
    if model.quantized_file is None:
        return check
    with tempfile.TemporaryDirectory(prefix="tinykiln-") as folder:
        saved = Path(folder, "quantized.tflite")
        saved.write_bytes(model.quantized_file)
        quantized = check_source(OpenedModel(saved, graph, graph), graph, samples, sequence)
    return _joined({"float model": check, "quantized model": quantized})


def _samples(model: Model, data: Dataset, ran: OutputCheck | None) -> tuple[Calls, bool]:
    """With whether they are one recording."""
    graph = model.reference
    if isinstance(ran, SampleCheck) and ran.played:
        real = ran.calls.real if isinstance(ran.calls, QuantizedSamples) else ran.calls
        some = [call for each in excerpts(real) for call in each]
        return some if real is ran.calls else QuantizedSamples(some, graph), ran.sequence
    if isinstance(ran, SampleCheck):
        return ran.calls, ran.sequence
    if ran:
        windows, is_real = ran.windows(SOURCE_WINDOWS), model.quantization and not ran.recording.is_seeded
        return QuantizedSamples(windows, graph) if is_real else windows, False
    if calibration := data.evaluation and data.evaluation.calibration:
        return QuantizedSamples(calibration.head(IMPORT_SAMPLES), graph), data.sequence
    return default_samples(graph, IMPORT_SAMPLES), bool(graph.updates)


def import_failures(check: SourceCheck, allow_unchecked: bool) -> list[str]:
    if check.status == "differs":
        return [f"The imported model differs from the file in {check.runtime}: {check.detail}"]
    if check.status == "not run" and not allow_unchecked:
        cause = check.detail.rstrip(".")
        if not cause.endswith(UNSUITED_SAMPLES):
            cause += ". Export the model in a form that its runtime can run"
        return [
            f"The import could not be checked: {cause}, or accept the risk with --allow-unchecked-import."
        ]
    return []


def _joined(parts: Mapping[str, SourceCheck]) -> SourceCheck:
    """The last is the network that is compiled."""
    checks = [replace(check, detail=f"in the {part}, {check.detail}") for part, check in parts.items()]
    status = max((check.status for check in checks), key=("match", "not run", "differs").index)
    decisive = [check for check in checks if check.status == status]
    runtimes = " and ".join(dict.fromkeys(check.runtime for check in decisive))
    return SourceCheck(runtimes, status, "; ".join(check.detail for check in decisive), checks[-1].equals)


def check_source(
    model: OpenedModel, graph: Graph, samples: Iterable[list[Array]], sequence: bool = False
) -> SourceCheck:
    """Holds the import to its file, a batch at a time. The samples have the types of `graph`'s inputs."""
    imported, edges = model.imported, list(zip(graph.inputs, model.graph.inputs, strict=True))
    in_own_types = (
        [convert_values(value, ours.type, own.type) for value, (ours, own) in zip(sample, edges, strict=True)]
        for sample in samples
    )
    size = max(1, _BATCH_ELEMENTS // sum(math.prod(tensor.shape) for tensor in imported.inputs))
    unbroken = sequence and bool(imported.updates)  # the runtime's own state must last the recording
    rest, start, plain = model.with_state_inputs(in_own_types, sequence), 0, model.plain
    checks = []
    while batch := list(itertools.islice(rest, None if unbroken else size)):
        inputs = [np.stack(values) for values in zip(*batch, strict=True)]
        check = check_against_source(plain, imported, inputs, sequence=sequence, fixed=model.fixed)
        if check.status != "match" and check.detail not in UNSUITED_SAMPLES:
            return replace(check, detail=f"{check.detail} (counting from sample {start})") if start else check
        checks.append(check)
        start += size
    # The longest account names the most that the runtime rounds differently.
    return max(checks, key=lambda check: (check.status == "match", len(check.detail)))
