import itertools

import numpy as np
import pytest

from support.float_graphs import network, samples_for
from support.recurrent_graphs import MODELS
from tinykiln.formats.tflite import serialize
from tinykiln.quantize import threads
from tinykiln.quantize.calibrate import calibrate
from tinykiln.quantize.options import QuantizerSettings
from tinykiln.quantize.outcome import compare_outputs


def test_results_come_in_order_and_batches_are_read_only_a_little_ahead():
    batches = itertools.count()
    results = threads.in_order(lambda number: -number, batches, 3)
    assert list(itertools.islice(results, 20)) == [-number for number in range(20)]
    assert next(batches) <= 20 + 3


@pytest.mark.slow
@pytest.mark.parametrize("sequence", [False, True])
def test_threads_change_neither_the_model_nor_its_errors(monkeypatch, sequence):
    rng, settings = np.random.default_rng(0), QuantizerSettings()
    stateful = (graph for make in MODELS.values() if (graph := make(rng)).updates)
    graph = next(stateful) if sequence else network(["residual", "swish"], rng)
    samples = samples_for(graph, 40, rng)
    monkeypatch.setattr("tinykiln.quantize.traces._MOST_SAMPLES", 2)
    monkeypatch.setattr(threads, "_LEAST_LAYER_BYTES", 0)

    def outcome(cores):
        monkeypatch.setattr("os.cpu_count", lambda: cores)
        assert threads.threads_for(graph) == cores
        calibration = calibrate(graph, samples, len(samples), settings, sequence=sequence)
        quantized = calibration.quantized(settings).graph
        measured = compare_outputs(graph, quantized, samples, None, sequence=sequence)
        return serialize(quantized), calibration.cached.error_of(quantized), measured

    assert outcome(3) == outcome(1)
