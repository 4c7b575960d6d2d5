"""The tables of TFLM's integer front end, rounded as its Signal library or its older microfrontend does."""

import numpy as np
from numpy.typing import ArrayLike

from tinykiln.graph import Array
from tinykiln.ops.signal.integer import GAINS

WEIGHT_BITS = 12
_SINGLE = np.float32
_ATANH_TERMS = (
    0.66666668653,
    0.40000000596,
    0.28571429849,
    0.22222198546,
    0.1818357259,
    0.15313838422,
    0.1479819864,
)


def _single(function: np.ufunc, *values: ArrayLike) -> Array:
    """Through double precision, because numpy's own float32 functions differ from host to host."""
    return np.asarray(function(*(np.asarray(x, _SINGLE).astype(np.float64) for x in values)), _SINGLE)


def hann(length: int, microfrontend: bool = False) -> Array:
    """For `ApplyWindow`, with a shift of `WEIGHT_BITS`."""
    middles = np.arange(length) + 0.5
    if not microfrontend:
        return np.asarray(
            np.round((0.5 - 0.5 * np.cos(2 * np.pi / length * middles)) * 2**WEIGHT_BITS), np.int16
        )
    cosines = _single(np.cos, _SINGLE(2 * np.pi) / _SINGLE(length) * middles.astype(_SINGLE))
    return np.asarray(np.floor((0.5 - 0.5 * cosines) * 2**WEIGHT_BITS + 0.5), np.int16)


def _log1p(x: Array) -> Array:
    """With the roundings of fdlibm's log1pf, whose last bit decides four of the microfrontend's weights."""
    is_near, whole = x < _SINGLE(0.41422), x + _SINGLE(1)
    octaves = np.where(is_near, 0, np.frexp(whole * np.float64(0.5**0.5))[1])
    f = np.where(is_near, x, np.ldexp(whole, -octaves) - _SINGLE(1))
    lost = np.where(
        is_near, _SINGLE(0), np.where(whole < 2, x - (whole - _SINGLE(1)), _SINGLE(1) - (whole - x)) / whole
    )
    s, half_square, k = f / (f + _SINGLE(2)), _SINGLE(0.5) * f * f, octaves.astype(_SINGLE)
    series = np.zeros_like(s)
    for term in map(_SINGLE, reversed(_ATANH_TERMS)):
        series = s * s * (term + series)
    tail = s * (half_square + series) + (k * _SINGLE(9.0580006145e-06) + lost)
    return np.asarray(k * _SINGLE(0.69313812256) - (half_square - tail - f))


def _mel(hertz: ArrayLike) -> Array:
    return _log1p(np.asarray(hertz, _SINGLE) / _SINGLE(700)) * _SINGLE(1127)


def mel_weights(
    bands: int, length: int, rate: float, low: float, high: float, microfrontend: bool = False
) -> Array:
    """For `FilterBank`, after a transform of `length`. The microfrontend rounds, and the other truncates."""
    bins, spacing = np.arange(length // 2 + 1), _SINGLE(rate / length)
    mels = _mel(bins.astype(_SINGLE) * spacing)
    edges = _mel(low) + (_mel(high) - _mel(low)) / _SINGLE(bands + 1) * np.arange(bands + 2, dtype=_SINGLE)
    first = int(1.5 + low / spacing) if microfrontend else round(1 + low / float(spacing))
    bins = bins[(bins >= first) & (mels <= edges[-1])]
    above = np.maximum(np.searchsorted(edges, mels[bins]), 1)
    falling = (edges[above] - mels[bins]) / (edges[above] - edges[above - 1])
    weights = np.zeros((bands + 2, len(mels)), np.int16)
    for band, share in ((above - 1, falling), (above, 1 - falling)):
        weights[band, bins] = np.floor(share * 2**WEIGHT_BITS + 0.5 * microfrontend)
    return weights[1:-1]


def pcan_gains(strength: float, offset: float, gain_bits: int, input_bits: int) -> Array:
    """For `Pcan`: 2**gain_bits * (estimate / 2**input_bits + offset) ** -strength."""

    def gain(estimates: Array) -> Array:
        with np.errstate(divide="ignore"):
            base = estimates.astype(_SINGLE) / _SINGLE(2.0**input_bits) + _SINGLE(offset)
            gains = _SINGLE(2.0**gain_bits) * _single(np.power, base, -strength)
        return np.asarray(np.minimum(gains + 0.5, 32767), np.int32)

    octaves = 2.0 ** np.arange(1, 32)
    start, middle, end = (gain(octaves * place) for place in (1, 1.5, 2))
    linear = 4 * (middle - start) - (end - start)
    parabolas = np.stack([start, linear, end - start - linear, 0 * start], axis=1)
    return np.concatenate([gain(np.arange(2)), parabolas.ravel()])[:GAINS].astype(np.int16)
