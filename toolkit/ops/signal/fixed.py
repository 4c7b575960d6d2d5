"""A float front end's spectrum and bands in integers, for cores with no FPU."""

import math

import numpy as np

from tinykiln.graph import Array, ElementType, Output, require
from tinykiln.ops.binary import Mul
from tinykiln.ops.conversion import Cast
from tinykiln.ops.signal.filters import FilterBank
from tinykiln.ops.signal.fourier import Power, Rfft
from tinykiln.ops.signal.integer import ApplyWindow, IntegerSqrt

_WINDOWED_BITS = 30
"""A transform of such samples cannot overflow, and by Parseval's theorem nor can a sum of its powers."""


def _as_int16(values: Array) -> tuple[Array, Array]:
    """Each row at full scale, and what a step of it is worth."""
    steps = np.abs(values).max(axis=-1, keepdims=True).astype(np.float64) / 32767
    return np.round(values / np.where(steps, steps, 1)).astype(np.int16), steps[..., 0]


def band_energies(
    frames: Output, window: Array, length: int, weights: Array, power: bool, peak: float = 32768
) -> Output:
    """Add the layers that give float32 [..., bands] for frames of integers no larger than `peak`.

    They stand for a float `window`, an `Rfft` of `length`, its power or magnitude, and a `FilterBank` of
    float `weights`. Only the result is a float. The window's 15 bits leave an error about 100 dB below a
    frame's strongest tone.
    """
    graph = frames.node.graph
    require(weights.min() >= 0, "in fixed point, a filter bank's weights may not be negative")
    (taper, taper_step), (bands, band_steps) = _as_int16(window), _as_int16(weights)
    shift = max(math.ceil(math.log2(peak)) + 15 - _WINDOWED_BITS, 0)
    x = frames if frames.element_type is ElementType.INT32 else graph.add(Cast(ElementType.INT32), frames)
    x = graph.add(ApplyWindow(taper, shift), x, name="window")
    x = graph.add(Power(), graph.add(Rfft(length), x, name="fft"), name="power")
    unit = taper_step * 2**shift * length
    if power:
        x, unit = graph.add(FilterBank(bands, 15), x, name="bands"), unit**2 * 2**15
    else:
        x = graph.add(FilterBank(bands), graph.add(IntegerSqrt(), x, name="magnitude"), name="bands")
    x = graph.add(Cast(ElementType.FLOAT32), x)
    return graph.add(Mul(), x, graph.add_constant((unit * band_steps).astype(np.float32)), name="energies")
