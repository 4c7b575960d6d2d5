"""A float front end's spectrum and bands in integers, for cores with no FPU."""

import numpy as np

from tinykiln import ops
from tinykiln.graph import Array, ElementType, Op, Output, require
from tinykiln.ops.signal.filters import FilterBank
from tinykiln.ops.signal.fourier import Power, Rfft
from tinykiln.ops.signal.integer import ApplyWindow, IntegerSqrt

_FULL_SCALE = 2**30
"""A transform of such samples cannot overflow, and by Parseval's theorem nor can a sum of its powers."""


def _as_int16(values: Array) -> tuple[Array, Array]:
    """Each row at full scale, and what a step of it is worth."""
    steps = np.abs(values).max(axis=-1, keepdims=True).astype(np.float64) / 32767
    return np.round(values / np.where(steps, steps, 1)).astype(np.int16), steps[..., 0]


def _add(op: Op, x: Output, *others: Output | Array | int, name: str) -> Output:
    graph, dtype = x.node.graph, x.element_type.dtype
    operands = (
        each if isinstance(each, Output) else graph.add_constant(np.asarray(each, dtype)) for each in others
    )
    return graph.add(op, x, *operands, name=name)


def _gains(frames: Output) -> Output:
    """The whole factor that brings each frame nearest to full scale."""
    last, name = (len(frames.shape) - 1,), "gain"
    highest, lowest = (
        _add(ops.Cast(ElementType.INT32), _add(kind(last), frames, name=name), name=name)
        for kind in (ops.ReduceMax, ops.ReduceMin)
    )
    peaks = _add(
        ops.Maximum(),
        _add(ops.Maximum(), highest, 1, name=name),
        _add(ops.Neg(), lowest, name=name),
        name=name,
    )
    return _add(ops.Div(), frames.node.graph.add_constant(np.array(_FULL_SCALE, np.int32)), peaks, name=name)


def band_energies(
    frames: Output, window: Array, length: int, weights: Array, power: bool, peak: float = 32768
) -> Output:
    """Add the layers that give float32 [..., bands] for frames of integers no larger than `peak`.

    They stand for a float `window`, an `Rfft` of `length`, its power or magnitude, and a `FilterBank` of
    float `weights`. Only the result is a float. Each frame is first brought to full scale, so a quiet one is
    as exact as a loud one: the window's 15 bits leave an error about 100 dB below its strongest tone.
    """
    require(weights.min() >= 0, "in fixed point, a filter bank's weights may not be negative")
    require(peak <= _FULL_SCALE, f"in fixed point, samples may not exceed {_FULL_SCALE}")
    (taper, taper_step), (bands, band_steps) = _as_int16(window), _as_int16(weights)
    used, gains = np.flatnonzero(bands.any(axis=0) | (not bands.any())), _gains(frames)
    x = (
        frames
        if frames.element_type is ElementType.INT32
        else _add(ops.Cast(ElementType.INT32), frames, name="gain")
    )
    x = _add(ApplyWindow(taper, 15), _add(ops.Mul(), x, gains, name="gain"), name="window")
    bins, bands = range(used[0], used[-1] + 1), bands[:, used[0] : used[-1] + 1]
    x = _add(
        ops.Slice((*map(range, x.shape[:-1]), bins, range(2))), _add(Rfft(length), x, name="fft"), name="fft"
    )
    x, unit = _add(Power(), x, name="power"), taper_step * 2**15 * length
    gains = _add(ops.Cast(ElementType.FLOAT32), gains, name="gain")
    if power:
        x, unit = _add(FilterBank(bands, 15), x, name="bands"), unit**2 * 2**15
        gains = _add(ops.Square(), gains, name="gain")
    else:
        x = _add(FilterBank(bands), _add(IntegerSqrt(), x, name="magnitude"), name="bands")
    x = _add(ops.Div(), _add(ops.Cast(ElementType.FLOAT32), x, name="energies"), gains, name="energies")
    return _add(ops.Mul(), x, unit * band_steps, name="energies")
