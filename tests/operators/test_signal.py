"""The signal operators' reference arithmetic, against numpy, SciPy and TFLM's microfrontend."""

import numpy as np
import pytest
from pymicro_features import MicroFrontend
from scipy.signal import butter, sosfilt

from support.signal_graphs import hard_sounds, integer_front_end
from tinykiln import ops
from tinykiln.graph import ElementType, Graph, TensorType
from tinykiln.ops import signal
from tinykiln.ops.signal import tables
from tinykiln.ops.signal.fixed import band_energies


def computed(build, *values):
    graph = Graph()
    inputs = [graph.add_input(TensorType(ElementType(x.dtype.name), x.shape)) for x in values]
    graph.outputs = [build(*inputs) if callable(build) else graph.add(build, *inputs)]
    (result,) = ops.execute(graph, values)
    assert (result.dtype, result.shape) == (graph.outputs[0].element_type.dtype, graph.outputs[0].shape)
    return result


@pytest.mark.parametrize("seed", range(3))
def test_the_integer_chain_equals_the_microfrontend(seed):
    samples, theirs = hard_sounds(np.random.default_rng(seed)), MicroFrontend()
    results = [theirs.process_samples(chunk.tobytes()).features for chunk in samples.reshape(-1, 160)]
    expected = np.array(results[2:]) * 25.6
    (got,) = ops.execute(integer_front_end(len(expected), 160, microfrontend=True), [samples[None]])
    np.testing.assert_array_equal(got[0], np.round(expected))


@pytest.mark.parametrize("length", [1, 2, 3, 4, 6, 8, 15, 20, 28, 64, 126, 400, 480, 512, 1024])
def test_float_transforms_equal_numpys(length):
    x = np.random.default_rng(length).normal(size=(2, 3, length - length // 5)).astype(np.float32)
    expected = np.fft.rfft(x.astype(np.float64), length)
    bins = computed(signal.Rfft(length), x)
    np.testing.assert_allclose(bins[..., 0] + 1j * bins[..., 1], expected, atol=1e-6 * np.abs(expected).max())
    np.testing.assert_allclose(
        computed(signal.Irfft(length), bins), np.fft.irfft(expected, length), atol=1e-5
    )


def test_biquads_carry_on_where_they_stopped():
    sections = butter(4, 0.2, output="sos").astype(np.float32)
    x = np.random.default_rng(0).normal(size=(3, 40)).astype(np.float32)
    first = computed(signal.Biquads(sections), x[:, :25], np.zeros((3, 4), np.float32))
    second = computed(signal.Biquads(sections), x[:, 25:], first[:, 25:])
    np.testing.assert_allclose(np.hstack([first[:, :25], second[:, :15]]), sosfilt(sections, x), atol=1e-5)


@pytest.mark.parametrize("power", [False, True])
def test_fixed_point_bands_are_near_the_float_ones(power):
    """Within 0.1%, and an amplitude 90 dB below the frame's strongest bin, however quiet it is."""
    frames = hard_sounds(np.random.default_rng(1), 480).reshape(-1, 480)
    window, weights = np.hanning(480), tables.mel_weights(40, 512, 16000, 20, 7000) / 4096
    got = computed(lambda x: band_energies(x, window, 512, weights, power), frames) ** (1 / (1 + power))
    expected = (np.abs(np.fft.rfft(frames * window, 512)) ** (1 + power) @ weights.T) ** (1 / (1 + power))
    strongest = np.abs(np.fft.rfft(frames * window, 512)).max(axis=1, keepdims=True)
    assert (np.abs(got - expected) <= 1e-3 * expected + 10 ** (-90 / 20) * strongest).all()
