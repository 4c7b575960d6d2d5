"""What a chain's network is checked on alone, beside the run of the whole chain on a DUT."""

import itertools
from dataclasses import replace

import numpy as np

from tinykiln.flows.model import Model
from tinykiln.flows.recordings import seeded_recording
from tinykiln.flows.validation.blocks import Calls, recordings_of
from tinykiln.flows.validation.stream_check import StreamCheck
from tinykiln.graph import Array

CHAIN_CALLS = 512
_RECORDINGS = 64
_LEAST_CALLS = 128
"""Of one recording, so that they reach past the silence before it."""


def excerpts(calls: Calls) -> list[list[list[Array]]]:
    """The starts of some recordings, evenly spread. The work does not grow with the hours that are heard."""
    every = recordings_of(calls)
    longest = min(max(map(len, every)), _LEAST_CALLS)
    count = min(len(every), _RECORDINGS, CHAIN_CALLS // longest)
    chosen = (every[int(at)] for at in np.linspace(0, len(every) - 1, count))
    return [list(itertools.islice(each, CHAIN_CALLS // count)) for each in chosen]


def pulsing_check(model: Model, calls: Calls) -> StreamCheck:
    """On the features of `calls`, which are repeated if they do not fill the longest ring."""
    network, stream, joined = model.network, model.pulsed, model.joined
    assert stream
    assert joined
    seeded = seeded_recording(network, stream, None)
    pulses = [pulse for each in excerpts(calls) for pulse in joined.pulses(network, each)]
    frames = range(seeded.inputs[0].shape[stream.axis])
    inputs = [
        np.concatenate(values, stream.axis).take(frames, stream.axis, mode="wrap")
        if x in stream.facts
        else values[0]
        for x, values in zip(stream.windowed.inputs, zip(*pulses, strict=True), strict=True)
    ]
    return StreamCheck(network, stream, replace(seeded, inputs=inputs))
