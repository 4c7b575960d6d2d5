"""NAME_self_test, which runs a stored sample and compares the outputs with the reference executor's."""

from dataclasses import dataclass, replace

import numpy as np

from tinykiln.formats import seeded_samples
from tinykiln.graph import Array, ElementType, FeatureLayout, Graph
from tinykiln.passes.reference import Reference
from tinykiln.targets.backends.arm.archive import with_c_member
from tinykiln.targets.export.header import write_header
from tinykiln.targets.export.templates import render
from tinykiln.targets.library import FLOAT_TOLERANCE, IoTensor, Library

_NAN_RANK = 0x7FFF_FFFF
_STORED_PULSES = 3
"""A stream is given these in turn until it is past its delay."""
_NOISE = 0x9E37_79B1


@dataclass(frozen=True)
class _Expected:
    is_float: bool
    spans: list[tuple[int, int]]
    """An offset in the arena and a count of bytes, or of floats. A layout's gaps lie between them."""
    numbers: list[int]
    """The bytes, or the least and greatest rank of each float."""


def _layout(port: IoTensor) -> FeatureLayout:
    return port.type.layout or FeatureLayout.ordered(port.type.shape)


def _ranks(values: Array) -> Array:
    """Integers in the order of the floats, so that the test needs no float arithmetic."""
    bits = values.astype(np.float32).view(np.int32)
    return np.where(np.isnan(values), _NAN_RANK, np.where(bits < 0, -(bits & 0x7FFF_FFFF), bits))


def _expected(port: IoTensor, value: Array) -> _Expected:
    order = np.argsort(positions := _layout(port).positions().ravel())
    positions, value = positions[order], value.ravel()[order]
    size, is_float = port.type.element_type.size, port.type.element_type is ElementType.FLOAT32
    runs = np.split(positions, np.flatnonzero(np.diff(positions) > 1) + 1)
    spans = [(port.offset + int(run[0]) * size, len(run) * (1 if is_float else size)) for run in runs]
    if not is_float:
        return _Expected(False, spans, list(value.tobytes()))
    slack = FLOAT_TOLERANCE * np.abs(value).max(where=np.isfinite(value), initial=0)
    return _Expected(True, spans, _ranks(np.stack([value - slack, value + slack], 1)).ravel().tolist())


def _computed_input(port: IoTensor) -> Array:
    """What the test writes to a frame, which would take too much flash to store."""
    i = np.arange(port.size, dtype=np.uint32)
    noise = (i * (i + 1) * np.uint32(_NOISE) >> 24).astype(np.uint8)
    return noise.view(port.type.element_type.dtype).reshape(port.type.shape)


def with_self_test(library: Library, graph: Graph) -> Library:
    """`graph` is the model before any rewrite, with the library's types at its edges."""
    stream, reference = library.stream, Reference(graph, library.float_abi is not None, sequence=True)
    samples = [
        [x if port.in_arena else _computed_input(port) for port, x in zip(library.inputs, each, strict=True)]
        for each in seeded_samples(graph, _STORED_PULSES if stream else 1)
    ]
    calls = stream.delay // stream.pulse + len(samples) if stream else 1
    stored = b"".join(
        FeatureLayout.ordered(value.shape).convert(value, _layout(port)).tobytes().ljust(port.size, b"\0")
        for sample in samples
        for port, value in zip(library.inputs, sample, strict=True)
        if port.in_arena
    )
    for call in range(calls):
        last = reference.outputs(samples[call % len(samples)])
    source = render(
        __package__,
        "self_test.c.j2",
        library,
        sample=stored,
        stored=[port for port in library.inputs if port.in_arena],
        noise=_NOISE,
        stored_calls=len(samples),
        calls=calls,
        outputs=list(map(_expected, library.outputs, last)),
        nan_rank=_NAN_RANK,
    )
    code = (
        library.archive + source.encode()
        if library.is_portable
        else with_c_member(library, "self_test", source)
    )
    library = replace(library, archive=code, self_test=True)
    return replace(library, header=write_header(library))
