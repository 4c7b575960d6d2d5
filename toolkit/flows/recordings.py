"""One long recording for a stream: seeded windows, or the user's data in the form that they have it."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tinykiln import ops
from tinykiln.errors import InputError
from tinykiln.formats import SampleOptions, SampleSet, limits, open_samples
from tinykiln.formats.samples.arrays import array_sizes
from tinykiln.formats.samples.images import FORMATS
from tinykiln.formats.samples.opening import is_audio
from tinykiln.graph import Array, Graph
from tinykiln.metrics import Top1, find_classifier
from tinykiln.ops.ring import RingAdvance
from tinykiln.passes.streaming import Stream
from tinykiln.passes.streaming.pulser import resized
from tinykiln.stimulus import default_samples

SPARE_CALLS = 64
"""A seeded recording goes on for so long after the longest ring has wrapped."""
NO_LABEL = -1


@dataclass(frozen=True)
class Recording:
    inputs: list[Array]
    """An array for each input. Those that are streamed have all the frames, on the streaming axis."""
    calls: int | None = None
    """The most that are to give a result."""
    starts: range = range(0)
    """The first frame of each sample, if it is whole windows joined end to end."""
    labels: Array | None = None
    """For each frame, the class of the window which starts there, or NO_LABEL."""
    label_names: tuple[str, ...] | None = None
    classifier: Top1 | None = None
    is_seeded: bool = False


def first_result(stream: Stream) -> int:
    """The first call, from 0, of which some output is defined."""
    along_time = any(map(stream.runs_along_time, stream.windowed.outputs))
    return stream.delay // stream.pulse if along_time else -(-stream.delay // stream.pulse)


def _of_a_window(classifier: Top1 | None, stream: Stream) -> Top1 | None:
    """An output that runs along time names no class."""
    along_time = classifier and stream.runs_along_time(stream.windowed.outputs[classifier.output])
    return None if along_time else classifier


def seeded_recording(graph: Graph, stream: Stream, calls: int | None) -> Recording:
    """`graph` is the model of a window, here and below."""
    rings = [node.op for node in stream.graph.layers if isinstance(node.op, RingAdvance)]
    calls = calls or max((ring.rows // ring.pulse for ring in rings), default=0) + SPARE_CALLS
    _check_length(stream, frames := _frames_for(stream, calls))
    windows = default_samples(graph, -(-frames // stream.window))
    classifier = _of_a_window(find_classifier(graph), stream)
    return Recording(_joined(stream, list(windows), frames), calls, classifier=classifier, is_seeded=True)


def open_recording(
    path: Path, graph: Graph, stream: Stream, options: SampleOptions, calls: int | None
) -> Recording:
    """The samples' readers see a model that takes a piece of the recording, and the pieces are joined."""
    if options.task not in (None, "classify"):
        raise InputError(
            f"--task {options.task} needs a front end to go with --stream.",
            "Add --frontend, or leave out --stream.",
        )
    options = replace(options, hop=None)
    pieces, length = _open_pieces(path, graph, stream, options)
    if calls:
        pieces = pieces.head(-(-_frames_for(stream, calls) // length))
    pieces.check()
    frames, least = len(pieces) * length, _frames_for(stream, 1)
    if frames < least:
        raise InputError(
            f"{path}: the recording has {frames:,} frames, and the stream needs {least:,}: its window is "
            f"{stream.window:,} and its delay {stream.delay:,}.",
            "Give a longer recording, or more windows.",
        )
    frames = min(frames, _frames_for(stream, calls)) if calls else frames
    _check_length(stream, frames)
    samples = list(pieces)
    for position, x in enumerate(stream.windowed.inputs):
        if x not in stream.facts and any((each[position] != samples[0][position]).any() for each in samples):
            raise InputError(
                f"{path}: input {x.name!r} is not streamed, and it changes from one sample to another.",
                "Give it one value for the whole recording.",
            )
    inputs = _joined(stream, samples, frames)
    starts = range(0, frames, length) if length == stream.window else range(0)
    classifier = _of_a_window(pieces.classifier, stream)
    if not classifier or (classes := pieces.labels) is None:
        return Recording(inputs, calls, starts, label_names=options.labels or None, classifier=classifier)
    labels = _window_labels(classes, length, stream)
    return Recording(inputs, calls, starts, labels, pieces.label_names, classifier)


def holds_windows(path: Path, graph: Graph, options: SampleOptions) -> bool:
    try:
        open_samples(path, graph, options)
    except InputError:
        return False
    return True


def _frames_for(stream: Stream, calls: int) -> int:
    return max(stream.window, (first_result(stream) + calls) * stream.pulse)


def _check_length(stream: Stream, frames: int) -> None:
    """The reference holds each of its tensors for the whole recording."""
    widest = max(math.prod(fact.shape) for fact in stream.facts.values())
    most = max(limits.TENSOR_ELEMENTS // widest * stream.pulse, _frames_for(stream, 1))
    remedy = f"Check a part of it, with --samples {most // stream.pulse - first_result(stream)} or fewer."
    limits.enforce(frames, most, "frames in one recording", remedy)


def _joined(stream: Stream, samples: Sequence[list[Array]], frames: int) -> list[Array]:
    kept = (slice(None),) * stream.axis + (slice(frames),)
    return [
        np.concatenate(values, stream.axis)[kept] if x in stream.facts else values[0]
        for x, values in zip(stream.windowed.inputs, zip(*samples, strict=True), strict=True)
    ]


def _window_labels(classes: Array, length: int, stream: Stream) -> Array:
    """A window has a label if it starts with a piece, and all its pieces have that label."""
    labels, span = np.full(len(classes) * length, NO_LABEL), -(-stream.window // length)
    runs = np.cumsum(np.diff(classes, prepend=classes[0]) != 0)
    firsts = np.flatnonzero(runs[: len(runs) - span + 1] == runs[span - 1 :])
    labels[firsts * length] = classes[firsts]
    return labels


def _open_pieces(path: Path, graph: Graph, stream: Stream, options: SampleOptions) -> tuple[SampleSet, int]:
    """With the frames in each piece."""
    errors = []
    for length in _piece_lengths(path, stream, options.intake is not None):
        try:
            return open_samples(path, _taking(length, graph, stream), options), length
        except InputError as error:
            errors.append(error)
    if len({error.message for error in errors}) == 1:
        raise errors[0]
    shape = resized(graph.inputs[0].shape, stream.axis, 0)
    whole = ", ".join(str(size or "frames") for size in shape)
    forms = f"A recording is one array of [{whole}], a table with a frame in each row, or whole windows."
    raise InputError(errors[0].message, f"{errors[0].remedy} {forms}")


def _piece_lengths(path: Path, stream: Stream, takes_audio: bool) -> Iterator[int]:
    """One frame, a row that the model cuts from a flat input, a window, or all of one array."""
    rates = (stream.rate(x) for x in stream.facts if isinstance(x.node.op, ops.Reshape))
    rows = dict.fromkeys([1, *sorted(int(rate) for rate in rates if rate.denominator == 1)])
    files = list(path.rglob("*")) if os.path.isdir(path) else [path]  # noqa: PTH112
    if any(map(is_audio, files)) and takes_audio:
        yield stream.window
        return
    has_images = any(file.suffix.lower() in FORMATS for file in files)  # which would be resized to a frame
    if not has_images and path.suffix.lower() not in (".npy", ".npz"):
        yield from (*rows, stream.window)
        return
    yield from (stream.window, *rows)
    frame = math.prod(stream.windowed.inputs[0].shape) // stream.window
    with suppress(InputError, OSError):  # the samples' reader explains those
        yield from (size // frame for size in array_sizes(path) if size and size % frame == 0)


def _taking(length: int, graph: Graph, stream: Stream) -> Graph:
    """Only the edges of a model that takes so many frames."""
    edges = Graph()
    for x, twin in zip(graph.inputs, stream.windowed.inputs, strict=True):
        shape = resized(x.shape, stream.axis, length) if twin in stream.facts else x.shape
        edges.add_input(replace(x.type, partial_shape=shape, layout=None)).annotations.update(x.annotations)
    edges.outputs = graph.outputs
    return edges
