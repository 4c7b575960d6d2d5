"""A model on its way from its file to the compiler."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from tinykiln.flows.options import Options
from tinykiln.flows.pulsing import describe_stream, pulsed
from tinykiln.flows.quantization.candidates import is_quantized
from tinykiln.flows.results import QuantizeResult, StreamResult, joined_notes
from tinykiln.formats.models import self_contained
from tinykiln.formats.opened_model import OpenedModel, open_model
from tinykiln.formats.tflite.linear import HYBRID
from tinykiln.frontends.decision import Decision
from tinykiln.frontends.signal import Signal
from tinykiln.graph import Array, ElementType, Graph
from tinykiln.ops.trees import TreeEnsemble
from tinykiln.passes.io_types import with_io_types
from tinykiln.passes.streaming import Stream


@dataclass(frozen=True)
class Model:
    opened: OpenedModel
    sha256: str
    """Of the file, as it was when it was opened."""
    reference: Graph
    """What the library must equal. With `stream`, it is the model of a window."""
    stream: Stream | None
    quantization: QuantizeResult | None = None
    quantized_file: bytes | None = None
    """The .tflite that `reference` was read from, if it was quantized here."""
    signal: Signal | None = None
    """What input 0 holds, if there is a front end."""
    decision: Decision | None = None
    decision_output: int | None = None
    """The position of the detected class, which is NO_DETECTION in most calls."""
    anomaly_output: int | None = None

    @property
    def is_chain(self) -> bool:
        """Whether `reference` has more than the network."""
        return bool(self.signal or self.decision or self.anomaly_output)

    @property
    def is_continuous(self) -> bool:
        """Whether the calls are one recording, even without --sequence."""
        return bool(self.signal and self.signal.is_continuous)

    def network_inputs(self, calls: Iterable[list[Array]]) -> Iterator[list[Array]]:
        """For each call since a reset, the inputs of `opened.graph` that it leads to."""
        return iter(calls)

    @property
    def path(self) -> Path:
        return self.opened.path

    @property
    def to_compile(self) -> Graph:
        return self.stream.graph if self.stream else self.reference

    @property
    def compiled_sha256(self) -> str:
        return hashlib.sha256(self.quantized_file).hexdigest() if self.quantized_file else self.sha256

    @property
    def files(self) -> dict[str, bytes]:
        return {f"{self.path.stem}_quantized.tflite": self.quantized_file} if self.quantized_file else {}

    @property
    def failures(self) -> list[str]:
        return list(self.quantization.failures) if self.quantization else []

    @property
    def note(self) -> str:
        return joined_notes(self.opened.note, "" if self.quantization else _float_note(self.opened.graph))

    @property
    def stream_result(self) -> StreamResult | None:
        return describe_stream(self.stream) if self.stream else None


def load_model_file(path: Path, options: Options) -> Model:
    """A model that is to be quantized gets the types of its inputs and outputs only then."""
    if options.stream.stream is None:
        options.refuse_idle("stream", "streaming", "Add --stream AXIS, or leave it out.")
    opened = open_model(path, **vars(options.model))
    graph = with_io_types(opened.graph, None if options.quantizer.calibration else options.build.io)
    return Model(
        opened, hashlib.sha256(self_contained(path)).hexdigest(), graph, pulsed(graph, options.stream)
    )


def _float_note(graph: Graph) -> str:
    has_floats = any(node.output.element_type is ElementType.FLOAT32 for node in graph.layers)
    if is_quantized(graph) or not has_floats or any(isinstance(x.op, TreeEnsemble) for x in graph.layers):
        return ""
    is_hybrid = any(HYBRID in node.output.annotations for node in graph.nodes)
    kind = "the weights are int8, but the model" if is_hybrid else "the model"
    return f"{kind} computes in float; quantizing it with --calibration would make it faster"
