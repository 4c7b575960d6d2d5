"""Reads TensorFlow's AudioSpectrogram and Mfcc, which its converter leaves as custom operators."""

import math
from collections.abc import Callable

import numpy as np

from tinykiln import ops
from tinykiln.formats.resource_limits import check_size, spend
from tinykiln.formats.tflite.layer import TfliteLayer
from tinykiln.graph import Array, Output, require
from tinykiln.ops import signal

_LEAST_ENERGY = 1e-12


def _constant(layer: TfliteLayer, value: Array | float) -> Output:
    return layer.graph.add_constant(np.asarray(value, np.float32))


def _spectrogram(layer: TfliteLayer) -> Output:
    """From [samples, channels] to [channels, frames, bins], through a periodic Hann window."""
    x, size = layer.step(ops.Transpose((1, 0)), layer.input(0)), layer.custom("window_size")
    frames = layer.step(signal.Frame(size, layer.custom("stride")), x)
    windowed = layer.step(ops.Mul(), frames, _constant(layer, np.hanning(size + 1)[:-1]))
    bins = layer.step(signal.Rfft(1 << (size - 1).bit_length()), windowed)
    if layer.custom("magnitude_squared"):
        return layer.add(signal.Power(), bins)
    return layer.add(ops.Sqrt(), layer.step(signal.Power(), bins))


def _mel_weights(bands: int, bins: int, rate: int, low: int, high: int) -> Array:
    """Triangles that are straight in mel. Any bin within half a step of the lower limit is left out."""
    spacing = rate / 2 / (bins - 1)
    mels, corners = (
        np.log1p(np.arange(bins) * spacing / 700),
        np.linspace(math.log1p(low / 700), math.log1p(high / 700), bands + 2),
    )
    weights = np.array([np.interp(mels, corners[at : at + 3], (0, 1, 0)) for at in range(bands)], np.float32)
    weights[:, : int(1.5 + low / spacing)] = 0
    return weights


def _mfcc(layer: TfliteLayer) -> Output:
    x, rates = layer.input(0), layer.integers(1)
    require(
        len(x.shape) == 3 and x.shape[2] > 1 and len(rates) == 1, "it takes a spectrogram and a sample rate"
    )
    low, high = (layer.custom(f"{edge}_frequency_limit") for edge in ("lower", "upper"))
    bands, count = layer.custom("filterbank_channel_count"), layer.custom("dct_coefficient_count")
    require(
        0 <= low < high <= rates[0] / 2,
        f"its band, {low} to {high} Hz, must rise and stay within half of the sample rate, {rates[0]} Hz",
    )
    require(0 < count <= bands, f"it asks for {count} coefficients from {bands} bands")
    check_size((bands, x.shape[2] + count))
    spend(constant_bytes=4 * bands * (x.shape[2] + count), nodes=bands // 64)
    bank = signal.FilterBank(_mel_weights(bands, x.shape[2], rates[0], low, high))
    energies = layer.step(bank, layer.step(ops.Sqrt(), x))
    logs = layer.step(ops.Log(), layer.step(ops.Maximum(), energies, _constant(layer, _LEAST_ENERGY)))
    cosines = np.cos(np.pi / bands * np.outer(np.arange(count), np.arange(bands) + 0.5)) * math.sqrt(
        2 / bands
    )
    rows = layer.step(ops.Reshape((x.shape[0] * x.shape[1], bands)), logs)
    constants = _constant(layer, cosines), _constant(layer, np.zeros(count))
    return layer.add(ops.FullyConnected(), rows, *constants, shape=(*x.shape[:2], count))


READERS: dict[str, Callable[[TfliteLayer], Output]] = {"AudioSpectrogram": _spectrogram, "Mfcc": _mfcc}
