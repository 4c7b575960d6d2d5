"""A model on its way from its file to the compiler."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tinykiln.flows.chaining import chain_for
from tinykiln.flows.options import DEFAULT_SAMPLES, Options
from tinykiln.flows.pulsing import describe_stream, pulsed, timing_of
from tinykiln.flows.quantization.candidates import is_quantized
from tinykiln.flows.results import QuantizeResult, StreamResult, joined_notes
from tinykiln.formats.models import self_contained
from tinykiln.formats.opened_model import OpenedModel, open_model
from tinykiln.formats.tflite.linear import HYBRID
from tinykiln.frontends.boxes import BoxDecoder
from tinykiln.frontends.camera import Camera
from tinykiln.frontends.chain import Chain, Joined
from tinykiln.frontends.class_map import ClassMap
from tinykiln.frontends.decision import Decision
from tinykiln.frontends.signal import Signal
from tinykiln.graph import Array, ElementType, Graph
from tinykiln.ops.trees import TreeEnsemble
from tinykiln.passes.io_types import with_io_types
from tinykiln.passes.streaming import Stream
from tinykiln.targets.options import BuildOptions, StreamTiming

_SPARE_CALLS = 32


@dataclass(frozen=True)
class Model:
    opened: OpenedModel
    sha256: str
    """Of the file, as it was when it was opened."""
    network: Graph
    """With --stream, it is the model of a window."""
    pulsed: Stream | None
    quantization: QuantizeResult | None = None
    quantized_file: bytes | None = None
    """The .tflite that `network` was read from, if it was quantized here."""
    chain: Chain | None = None
    """What the library computes before the network and after it."""

    @cached_property
    def joined(self) -> Joined | None:
        return self.chain.around(self.network, self.pulsed) if self.chain else None

    @property
    def reference(self) -> Graph:
        """What the library must equal. With `stream`, it is the model of a window."""
        return self.joined.graph if self.joined else self.network

    @property
    def stream(self) -> Stream | None:
        """None for a chain, whose `reference` holds the pulsed network."""
        return None if self.chain else self.pulsed

    @property
    def signal(self) -> Signal | None:
        """What input 0 holds, if there is a front end."""
        return self.joined.signal if self.joined else None

    @property
    def camera(self) -> Camera | None:
        """If input 0 is a frame. Its `frames.geometry` maps the network's pixels to the frame's."""
        return self.chain.camera if self.chain else None

    @property
    def decoder(self) -> BoxDecoder | ClassMap | None:
        return self.chain.decoder if self.chain else None

    @property
    def has_front_end(self) -> bool:
        return bool(self.signal or self.camera)

    @property
    def decision(self) -> Decision | None:
        return self.joined.decision if self.joined else None

    @property
    def decision_output(self) -> int | None:
        """The position of the detected class, which is NO_DETECTION in most calls."""
        return len(self.reference.outputs) - 1 if self.decision else None

    @property
    def anomaly_output(self) -> int | None:
        return self.joined.anomaly_output if self.joined else None

    @property
    def is_chain(self) -> bool:
        """Whether `reference` has more than the network."""
        return self.chain is not None

    @property
    def is_continuous(self) -> bool:
        """Whether the calls are one recording, even without --sequence."""
        return bool(self.joined and self.joined.is_continuous)

    @property
    def default_calls(self) -> int:
        """A seeded recording goes on until well after a chain's first valid result."""
        return self.joined.lead + _SPARE_CALLS if self.joined and self.is_continuous else DEFAULT_SAMPLES

    def network_inputs(self, calls: Iterable[list[Array]]) -> Iterator[list[Array]]:
        """For each call since a reset, the inputs of `opened.graph` that it leads to."""
        return self.joined.windows(self.opened.graph, calls) if self.joined else iter(calls)

    @property
    def timing(self) -> StreamTiming | None:
        return timing_of(self.pulsed, self.signal)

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
        of_floats = "" if self.quantization else _float_note(self.opened.graph)
        return joined_notes(self.opened.note, *(self.joined.notes if self.joined else ()), of_floats)

    @property
    def stream_result(self) -> StreamResult | None:
        return describe_stream(self.pulsed) if self.pulsed else None


def load_model_file(path: Path, options: Options, target: BuildOptions | None = None) -> Model:
    """A model that is to be quantized gets the types of its inputs and outputs only then."""
    if options.stream.stream is None:
        options.refuse_idle("stream", "--stream", "Add --stream AXIS, or leave it out.")
    opened = open_model(path, **vars(options.model))
    chain = chain_for(options, opened, target)
    graph = with_io_types(opened.graph, None if options.quantizer.calibration else options.build.io)
    return Model(
        opened,
        hashlib.sha256(self_contained(path)).hexdigest(),
        graph,
        pulsed(graph, options.stream),
        chain=chain,
    )


def _float_note(graph: Graph) -> str:
    has_floats = any(node.output.element_type is ElementType.FLOAT32 for node in graph.layers)
    if is_quantized(graph) or not has_floats or any(isinstance(x.op, TreeEnsemble) for x in graph.layers):
        return ""
    is_hybrid = any(HYBRID in node.output.annotations for node in graph.nodes)
    kind = "the weights are int8, but the model" if is_hybrid else "the model"
    return f"{kind} computes in float; quantizing it with --calibration would make it faster"
