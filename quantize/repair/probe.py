"""Measures the fidelity of any quantized form of a model, on part of the calibration data."""

import itertools
import math

import numpy as np

from tinykiln.graph import Array, Graph
from tinykiln.metrics import Top1
from tinykiln.ops.stacked import stacks_of
from tinykiln.quantize.activation_cache import affordable, spread_over
from tinykiln.quantize.calibrate import Calibration
from tinykiln.quantize.fidelity import Fidelity, Kept
from tinykiln.quantize.traces import Runner, batch_size, same_picks
from tinykiln.quantize.values import meant, stored

_LEAST_SAMPLES = 16
_SAMPLES_FACTOR = 4
"""It runs far less often than the activation cache does, and so can take as many times more samples."""
_LONGEST = 2048
_USUAL_VALUES, _MOST_VALUES = 1 << 19, 1 << 23
"""Of the inputs and outputs that it holds: for samples or clips, and for an unbroken recording."""


def _size(graph: Graph) -> int:
    return sum(math.prod(x.shape) for x in (*graph.inputs, *graph.outputs))


class Probe:
    def __init__(self, calibration: Calibration, classifier: Top1 | None, *, unbroken: bool = False) -> None:
        """Of a recording it takes short clips, which run side by side, or the `unbroken` start."""
        graph = self._graph = calibration.graph
        self._classifier = classifier
        wanted = max(_LEAST_SAMPLES, min(_SAMPLES_FACTOR * affordable(graph), _USUAL_VALUES // _size(graph)))
        is_recording = calibration.sequence and bool(graph.updates)
        picked, self._runs = spread_over(calibration.samples, calibration.count, wanted, is_recording)
        if unbroken:
            self._runs = min(calibration.count, _LONGEST, max(self._runs, _MOST_VALUES // _size(graph)))
            picked = itertools.islice(calibration.samples, self._runs)
        self._inputs = list(stacks_of(picked, self._runs * batch_size(graph)))
        runner, self._wanted = Runner(graph), []
        for batch in self._inputs:
            trace = runner.play(dict(zip(graph.inputs, batch, strict=True)), self._runs, only_outputs=True)
            self._wanted.append(trace.values)

    @property
    def outputs(self) -> list[Array]:
        """The float model's, each with a row for every sample."""
        return [np.concatenate([values[x] for values in self._wanted]) for x in self._graph.outputs]

    def parts(self, quantized: Graph) -> list[Kept]:
        runner, fidelity = Runner(quantized), Fidelity(self._graph, self._classifier)
        for batch, wanted in zip(self._inputs, self._wanted, strict=True):
            given = {x: stored(values, x.type) for x, values in zip(quantized.inputs, batch, strict=True)}
            given |= same_picks(wanted, self._graph, quantized)
            values = runner.play(given, self._runs, only_outputs=True).values
            fidelity.add(
                [wanted[x] for x in self._graph.outputs],
                [meant(values[x], x.type) for x in quantized.outputs],
            )
        return fidelity.parts()
