"""A spectrogram inside a model streams like any other window."""

import numpy as np
import pytest

from tinykiln import ops
from tinykiln.graph import ElementType, Graph, TensorType
from tinykiln.ops import signal
from tinykiln.ops.stacked import execute_stacked
from tinykiln.passes.streaming import stream


def spectrogram(samples, length, hop):
    graph = Graph()
    x = graph.add(signal.Frame(length, hop), graph.add_input(TensorType(ElementType.FLOAT32, (1, samples))))
    x = graph.add(signal.Power(), graph.add(signal.Rfft(16), x))
    graph.outputs = [graph.add(signal.FilterBank(np.eye(3, 9, dtype=np.float32)), x)]
    return graph


@pytest.mark.parametrize(("length", "hop", "pulse"), [(16, 4, 4), (13, 5, 15), (4, 6, 12)])
def test_a_stream_gives_the_recordings_frames(length, hop, pulse):
    recording = np.random.default_rng(0).normal(size=(1, 20 * pulse)).astype(np.float32)
    (expected,) = ops.execute(spectrogram(recording.size, length, hop), [recording])
    pulsed = stream(spectrogram(60, length, hop), 1, pulse).graph
    got = execute_stacked(pulsed, [recording.reshape(-1, 1, pulse)], {})[0].reshape(-1, 3)
    np.testing.assert_array_equal(got[(length - 1) // hop :], expected[0])
