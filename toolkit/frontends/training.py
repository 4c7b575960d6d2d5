"""A front end on the host, so that a network is trained on the features that its library will compute."""

import math
import os

import numpy as np
from numpy.typing import ArrayLike

from tinykiln.errors import InputError
from tinykiln.frontends.files import read_front_end
from tinykiln.frontends.flow import FLOAT
from tinykiln.frontends.stage_list import StageList
from tinykiln.graph import Array, Graph, Output
from tinykiln.ops.stacked import execute_stacked
from tinykiln.quantize.values import stored

_SAMPLES_A_STEP = 2**14


def compute_features(
    samples: ArrayLike,
    frontend: str | os.PathLike[str],
    *,
    stream: bool = False,
    arithmetic: str = "float",
    rate: int | None = None,
    hop: int | None = None,
) -> Array:
    """Compute the features that a front end gives the network, so that you can train on the same values.

    `frontend` is a preset's name or a file. `samples` is [..., samples] at the front end's rate, and the
    result is float32 [..., frames, values]. With several channels, they are [..., samples, channels] and
    [..., frames, channels, values]. Integer samples are taken as the library's input stores them, and floats
    are real values, which for audio run from -1 to 1.

    Each row starts from a reset. By default it is a clip of any length. With `stream=True` it is a recording
    with silence before it, as in a streaming library. `arithmetic="fixed"` gives what a core with no FPU
    computes, and `rate` and `hop` mean what --frontend-rate and --frontend-hop do.

    An integer front end gives the library's values exactly, and a float one to within rounding. Raises
    `InputError` for unusable input.
    """
    if arithmetic not in ("float", "fixed"):
        raise InputError(f"The arithmetic cannot be {arithmetic!r}.", "Choose float or fixed.")
    if any(each is not None and each < 1 for each in (rate, hop)):
        raise InputError("The rate and the hop must be at least 1.", "Correct them, or leave them out.")
    file = read_front_end(os.fspath(frontend), rate, hop)
    if file.is_hop_open:
        raise InputError(f"{frontend} does not say how far apart its frames are.", "Give hop, such as 320.")
    stages = (file.in_fixed_point() if arithmetic == "fixed" else file).stages
    values, axes = np.asarray(samples), 1 + (stages.channels > 1)
    fits = values.ndim >= axes and values.shape[values.ndim - axes + 1 :] == (stages.channels,) * (axes - 1)
    if not (fits and values.size and values.dtype.kind in "iuf" and np.isfinite(values).all()):
        form = "[..., samples]" if axes == 1 else f"[..., samples, {stages.channels}]"
        raise InputError(
            f"The samples are {values.dtype}{list(values.shape)}.", f"Give finite numbers, as {form}."
        )
    rows = values.reshape(-1, *values.shape[-axes:])
    found = _of_recordings(stages, rows) if stream else _of_clips(stages, rows)
    return found.reshape(*values.shape[:-axes], *found.shape[1:])


def _graph(stages: StageList, samples: int, is_continuous: bool) -> Graph:
    """It gives [frames, values], or [frames, channels, values]."""
    flow = stages.run_on(graph := Graph(), samples, is_continuous).real()
    flow = flow.transposed(1, 0, *range(2, len(flow.shape)))
    graph.outputs = [flow.reshaped(flow.shape[0], *flow.shape[1 + (stages.channels == 1) :]).x]
    graph.prune()
    return graph


def _as_input(values: Array, x: Output) -> Array:
    if values.dtype.kind == "f" or x.element_type is FLOAT:
        return stored(values.astype(np.float32), x.type).reshape(-1, *x.shape)
    low, high = x.element_type.limits
    if values.min() < low or values.max() > high:
        raise InputError(f"The samples are integers beyond {x.element_type}.", "Give real values as floats.")
    return values.astype(x.element_type.dtype).reshape(-1, *x.shape)


def _of_clips(stages: StageList, clips: Array) -> Array:
    graph = _graph(stages, clips.shape[1], False)
    return execute_stacked(graph, [_as_input(clips, graph.inputs[0])])[0]


def _of_recordings(stages: StageList, recordings: Array) -> Array:
    """The samples after the last whole hop are left out."""
    length, hop = recordings.shape[1], stages.samples_for(1, True)
    step = hop * math.ceil(min(length, _SAMPLES_A_STEP) / hop)
    graph, found = _graph(stages, step, True), []
    for recording in recordings:
        padded = np.pad(recording, [(0, -length % step), (0, 0)][: recording.ndim])
        (calls,) = execute_stacked(graph, [_as_input(padded, graph.inputs[0])], {})
        found.append(calls.reshape(-1, *calls.shape[2:])[: length // hop])
    return np.stack(found)
