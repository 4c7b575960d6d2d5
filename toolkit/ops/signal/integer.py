"""The steps of TFLM's integer front end, bit for bit, overflows included."""

import math
from dataclasses import dataclass

import numpy as np

from tinykiln.graph import Array, ElementType, Output, Shape, require
from tinykiln.ops.signal.base import SignalOp, require_operand, unchanged
from tinykiln.ops.signal.fourier import WIDE

LN2 = 45426
"""With 16 fraction bits."""
LOG_CORRECTIONS = np.array([round(65536 * (math.log2(1 + i / 128) - i / 128)) for i in range(129)], np.int16)
"""log2(1 + x) - x at steps of 1/128, with 16 fraction bits."""
GAINS = 125
SNR_BITS, PCAN_BITS = 12, 6
"""The fraction bits of PCAN's ratio of signal to noise, and of its result."""


def _bit_lengths(x: Array) -> Array:
    return np.asarray(np.frexp(x.astype(np.float64))[1], np.int64)


def _require_shift(bits: int, role: str, most: int = 31) -> None:
    require(0 <= bits <= most, f"{role} must be from 0 to {most}, not {bits}")


def _require_shifts(x: Output, shifts: Output) -> None:
    require_operand(shifts, ElementType.INT32, (*x.shape[:-1], 1), "its shifts")


@dataclass(frozen=True, eq=False)
class ApplyWindow(SignalOp):
    """(x * weights) >> shift along the last axis, saturated."""

    kind = "APPLY_WINDOW"
    types = unchanged(ElementType.INT16, ElementType.INT32)
    weights: Array
    shift: int

    @property
    def saturates(self) -> bool:
        return not -(1 << self.shift) < int(self.weights.min()) <= int(self.weights.max()) <= 1 << self.shift

    def last_axes(self, *inputs: Output) -> Shape:
        shape = inputs[0].shape[-1:]
        fits = self.weights.dtype == np.int16 and self.weights.shape == shape
        require(fits, f"its weights must be int16{list(shape)}")
        _require_shift(self.shift, "its shift")
        return shape

    def compute(self, *values: Array) -> Array:
        type = ElementType(values[0].dtype.name)
        products = values[0] * self.weights.astype(WIDE[type].dtype)
        products >>= self.shift
        return np.asarray(np.clip(products, *type.limits, out=products))


@dataclass(frozen=True)
class Headroom(SignalOp):
    """[..., samples] to [..., 1]: the bits by which the largest magnitude can be shifted left.

    TFLM has two libraries, and neither can hold the magnitude of -32768. The Signal library forgets the
    samples up to it, and those that then rise below zero, and gives 0 if nothing is left but zeros. The older
    microfrontend passes over it, and gives 15 then.
    """

    kind = "HEADROOM"
    types = {ElementType.INT16: ElementType.INT32}  # noqa: RUF012
    microfrontend: bool = False

    def last_axes(self, *inputs: Output) -> Shape:
        return (1,)

    def compute(self, *values: Array) -> Array:
        rows = values[0].reshape(-1, values[0].shape[-1])
        peaks = np.maximum(np.abs(rows).max(axis=1), 0)
        if not self.microfrontend:
            clipped = rows.min(axis=1) == -32768
            peaks[clipped] = _peaks_after_clipping(rows[clipped])
        bits = np.where((peaks > 0) | self.microfrontend, 15 - _bit_lengths(peaks), 0)
        return bits.reshape(*values[0].shape[:-1], 1)


def _peaks_after_clipping(rows: Array) -> Array:
    forgotten = np.logical_or.accumulate(rows[:, ::-1] == -32768, axis=1)[:, ::-1]
    rising = (rows < 0) & (rows > np.roll(rows, 1, axis=1))
    return np.asarray(
        np.where(np.logical_and.accumulate(forgotten | rising, axis=1), 0, np.abs(rows)).max(axis=1)
    )


@dataclass(frozen=True)
class ShiftLeft(SignalOp):
    """[..., samples] by the low four bits of int32 [..., 1]. The results wrap."""

    kind = "SHIFT_LEFT"
    types = unchanged(ElementType.INT16)

    def last_axes(self, *inputs: Output) -> Shape:
        _require_shifts(*inputs)
        return super().last_axes(*inputs)

    def compute(self, *values: Array) -> Array:
        return np.asarray(values[0] * (1 << (values[1] & 15)).astype(np.int16))


@dataclass(frozen=True)
class IntegerSqrt(SignalOp):
    """The nearest root that has half as many bits as a uint32 or uint64 that holds x.

    It is shifted right by the low five bits of a second input, int32 [..., 1], if there is one.
    """

    kind = "INTEGER_SQRT"
    types = {ElementType.UINT64: ElementType.UINT32}  # noqa: RUF012

    def last_axes(self, *inputs: Output) -> Shape:
        if len(inputs) > 1:
            _require_shifts(*inputs)
        return super().last_axes(*inputs)

    def compute(self, *values: Array) -> Array:
        x, *shifts = values
        most = np.where(x >> 32, np.uint64(0xFFFFFFFF), np.uint64(0xFFFF))
        root = np.minimum(np.sqrt(x.astype(np.float64)).astype(np.uint64), most)
        root -= root * root > x
        root = np.minimum(root + (x - root * root > root), most)
        return np.asarray(root >> (shifts[0] & 31).astype(np.uint64) if shifts else root)


@dataclass(frozen=True)
class NoiseEstimate(SignalOp):
    """The moving average after each of [..., frames, bands], from the one before them, [..., 1, bands].

    estimate = ((x << smoothing_bits) * smoothing + estimate * retention) >> bits
    """

    kind = "NOISE_ESTIMATE"
    types = unchanged(ElementType.UINT32)
    axes = 2
    smoothing: tuple[int, int]
    """For the even bands, and for the odd."""
    retention: tuple[int, int]
    smoothing_bits: int = 10
    bits: int = 14
    clamping: bool = False
    """The estimate never exceeds the signal."""

    def last_axes(self, *inputs: Output) -> Shape:
        x, before = inputs
        require_operand(before, x.element_type, (*x.shape[:-2], 1, x.shape[-1]), "its first estimate")
        require(
            all(0 <= each < 2**31 for each in self.smoothing + self.retention), "a factor is out of range"
        )
        _require_shift(self.smoothing_bits, "its smoothing bits")
        _require_shift(self.bits, "its fraction bits")
        return x.shape[-2:]

    def compute(self, *values: Array) -> Array:
        x, before = (np.moveaxis(each, -2, 0) for each in values)
        smoothing, retention = (
            np.resize(np.array(pair, np.uint64), x.shape[-1]) for pair in (self.smoothing, self.retention)
        )
        signal = (x << self.smoothing_bits).astype(np.uint64)
        estimates, last = signal * smoothing, before[0].astype(np.uint64)
        bits, mask = np.full_like(last, self.bits), np.full_like(last, 0xFFFFFFFF)
        for index, estimate in enumerate(estimates):
            estimate += last * retention
            estimate >>= bits
            estimate &= mask
            last = np.minimum(estimate, signal[index], out=estimate) if self.clamping else estimate
        return np.moveaxis(estimates, 0, -2)


@dataclass(frozen=True)
class SpectralSubtraction(SignalOp):
    """A signal less its `NoiseEstimate`, but at least (signal * floor) >> bits."""

    kind = "SPECTRAL_SUBTRACTION"
    types = unchanged(ElementType.UINT32)
    floor: int
    smoothing_bits: int = 10
    bits: int = 14

    def last_axes(self, *inputs: Output) -> Shape:
        x, noise = inputs
        require_operand(noise, x.element_type, x.shape, "its noise estimate")
        require(0 <= self.floor < 2**31, f"its floor is out of range: {self.floor}")
        _require_shift(self.smoothing_bits, "its smoothing bits")
        _require_shift(self.bits, "its fraction bits")
        return x.shape[-1:]

    def compute(self, *values: Array) -> Array:
        x, noise = values
        signal, least = x << self.smoothing_bits, (x * np.uint64(self.floor) >> self.bits).astype(np.uint32)
        return np.asarray(np.maximum(signal - np.minimum(noise, signal) >> self.smoothing_bits, least))


@dataclass(frozen=True, eq=False)
class Pcan(SignalOp):
    """Per-channel amplitude normalization: a signal times a gain that falls with its `NoiseEstimate`."""

    kind = "PCAN"
    types = unchanged(ElementType.UINT32)
    gains: Array
    """int16: those for estimates of 0 and 1, then for each octave a parabola's three terms and a gap."""
    snr_shift: int

    def last_axes(self, *inputs: Output) -> Shape:
        x, noise = inputs
        require_operand(noise, x.element_type, x.shape, "its noise estimate")
        fits = self.gains.dtype == np.int16 and self.gains.ndim == 1 and len(self.gains) >= GAINS
        require(fits, f"its table of gains must be int16[{GAINS}]")
        _require_shift(self.snr_shift, "its shift")
        return x.shape[-1:]

    def compute(self, *values: Array) -> Array:
        (x, noise), gains = values, self.gains.astype(np.int32)
        octave = _bit_lengths(np.maximum(noise, 2))
        fraction = ((noise.astype(np.int64) << 11 >> octave) & 1023).astype(np.int32)
        constant, linear, square = (gains[4 * octave - 6 + term] for term in range(3))
        curve = (((square * fraction >> 5) + (linear << 5)) * fraction + (1 << 14) >> 15) + constant
        gain = np.where(noise < 2, gains[noise & 1], curve).astype(np.int16).astype(np.uint32)
        snr = (x * gain.astype(np.uint64) >> self.snr_shift).astype(np.uint32)
        low, high = (
            snr * snr >> 2 + 2 * SNR_BITS - PCAN_BITS,
            (snr >> SNR_BITS - PCAN_BITS) - (1 << PCAN_BITS),
        )
        return np.asarray(np.where(snr < 2 << SNR_BITS, low, high))


@dataclass(frozen=True)
class IntegerLog(SignalOp):
    """scale * ln(x << correction_bits), or 0 for 0."""

    kind = "INTEGER_LOG"
    types = {ElementType.UINT32: ElementType.INT16}  # noqa: RUF012
    scale: int
    correction_bits: int = 0

    def last_axes(self, *inputs: Output) -> Shape:
        require(0 <= self.scale < 2**31, f"its scale is out of range: {self.scale}")
        _require_shift(self.correction_bits, "its correction bits")
        return super().last_axes(*inputs)

    def compute(self, *values: Array) -> Array:
        x = np.maximum(values[0] << self.correction_bits, 1).astype(np.int64)
        whole = _bit_lengths(x) - 1
        fraction = (x << 16 >> whole) & 0xFFFF
        before, after = (LOG_CORRECTIONS.astype(np.int64)[(fraction >> 9) + i] for i in (0, 1))
        log2 = (whole << 16) + fraction + before + ((after - before) * (fraction & 511) >> 16)
        scaled = (self.scale * (LN2 * log2 + 32768 >> 16) + 32768).astype(np.uint32)
        return np.asarray(np.minimum(scaled >> 16, 32767))
