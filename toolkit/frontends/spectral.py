"""Stages from frames to spectra and mel bands, and from a spectrum back to samples."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from tinykiln import ops
from tinykiln.frontends.flow import Flow
from tinykiln.frontends.stage import Count, NotNegative, Positive, Stage, require
from tinykiln.frontends.waveform import Window
from tinykiln.graph import Array
from tinykiln.ops import signal
from tinykiln.ops.signal.fixed import band_energies


def fft_size(size: int | None, length: int) -> int:
    """By default, the least power of two that holds a frame."""
    size = size or 1 << (length - 1).bit_length()
    require(size >= max(length, 2), f"an FFT of {size} points cannot take a frame of {length} samples")
    return size


def suits_integers(flow: Flow, size: int) -> bool:
    return flow.stays_integer and size >= 4 and size.bit_count() == 1


def integer_bands(frames: Flow, window: Array, size: int, weights: Array, power: int) -> Flow:
    """Weighted sums of a spectrum's magnitudes or powers. Only the sums are floats."""
    x = band_energies(frames.x, window, size, weights, power == 2, frames.peak)
    gain = frames.gain
    if gain and power == 2:
        gain = frames.graph.add(ops.Square(), gain, name=frames.name)
    return frames.changed(x=x, domain="values", step=abs(frames.step) ** power, gain=gain, fft_size=size)


class Fft(Stage):
    kind = "fft"
    takes = ("frames",)
    size: Count | None = None

    def add(self, flow: Flow) -> Flow:
        size = fft_size(self.size, flow.shape[-1])
        flow = flow.real().then(signal.Rfft(size), domain="spectrum", fft_size=size)
        return flow.changed(spectrum=flow.x)


class Power(Stage):
    kind = "power"
    takes = ("spectrum",)

    def add(self, flow: Flow) -> Flow:
        return flow.then(signal.Power(), domain="bins")


class Magnitude(Stage):
    kind = "magnitude"
    takes = ("spectrum",)

    def add(self, flow: Flow) -> Flow:
        return flow.then(signal.Power(), domain="bins").then(ops.Sqrt())


class Mel(Stage):
    """TensorFlow's and Kaldi's triangles are the same, and straight in mel. The others' are so in Hz."""

    kind = "mel"
    takes = ("bins",)
    bands: Count
    form: Literal["tensorflow", "kaldi", "librosa", "htk"]
    low: NotNegative = 0
    high: Positive | None = None
    equal_area: bool | None = None
    """By default, only librosa's triangles have it."""

    def weights(self, size: int, rate: float) -> Array:
        high = self.high or rate / 2
        require_band(self.low, high, rate)
        require(self.bands <= size, f"an FFT of {size} points is too small for {self.bands} bands")
        to_mel, to_hz = (_slaney_mel, _slaney_hz) if self.form == "librosa" else (_htk_mel, _htk_hz)
        lowest, highest = to_mel(np.array([self.low, high]))
        corners = np.linspace(lowest, highest, self.bands + 2)
        bins, hertz = np.fft.rfftfreq(size, 1 / rate), to_hz(corners)
        places, edges = (to_mel(bins), corners) if self.form in ("tensorflow", "kaldi") else (bins, hertz)
        weights = np.array([np.interp(places, edges[at : at + 3], (0, 1, 0)) for at in range(self.bands)])
        if self.form == "librosa" if self.equal_area is None else self.equal_area:
            weights *= (2 / (hertz[2:] - hertz[:-2]))[:, None]
        return weights

    def add(self, flow: Flow) -> Flow:
        weights = self.weights(flow.fft_size, flow.sample_rate).astype(np.float32)
        return flow.then(signal.FilterBank(weights), domain="values")


def require_band(low: float, high: float, rate: float) -> None:
    rule = f"low ({low:g} Hz) must be below high ({high:g} Hz), and high at most half the sample rate"
    require(low < high <= rate / 2, rule)


def _htk_mel(hertz: Array) -> Array:
    return np.asarray(1127 * np.log1p(hertz / 700))


def _htk_hz(mel: Array) -> Array:
    return np.asarray(700 * np.expm1(mel / 1127))


def _slaney_mel(hertz: Array) -> Array:
    """15 mel to 1 kHz on a line, and then 27 for each factor of 6.4."""
    return np.where(hertz < 1000, hertz * 0.015, 15 + 27 * np.log(np.maximum(hertz, 1) / 1000) / np.log(6.4))


def _slaney_hz(mel: Array) -> Array:
    return np.where(mel < 15, mel / 0.015, 1000 * 6.4 ** ((mel - 15) / 27))


class _MelInOneStep(Stage):
    """Stands for a window, an FFT, magnitudes or powers and mel bands, in integers if it can."""

    kind = "mel"
    takes = ("frames",)
    window: Window | None
    fft: Fft
    size_of: Power | Magnitude
    mel: Mel

    def add(self, flow: Flow) -> Flow:
        length = flow.shape[-1]
        if not suits_integers(flow, size := fft_size(self.fft.size, length)):
            for stage in filter(None, (self.window, self.fft, self.size_of, self.mel)):
                flow = stage.add(flow)
            return flow
        window = self.window.weights(length) if self.window else np.ones(length)
        power = 2 if isinstance(self.size_of, Power) else 1
        return integer_bands(flow, window, size, self.mel.weights(size, flow.sample_rate), power)


def in_fixed_point(stages: Sequence[Stage]) -> Iterator[tuple[int, Stage]]:
    """With the position of the last stage that each stands for."""
    at = 0
    while at < len(stages):
        match stages[at:]:
            case [Window() as window, Fft() as fft, Power() | Magnitude() as size_of, Mel() as mel, *_]:
                stage: Stage = _MelInOneStep(window=window, fft=fft, size_of=size_of, mel=mel)
                at += 4
            case [Fft() as fft, Power() | Magnitude() as size_of, Mel() as mel, *_]:
                stage, at = _MelInOneStep(window=None, fft=fft, size_of=size_of, mel=mel), at + 3
            case _:
                stage, at = stages[at], at + 1
        yield at - 1, stage


class Mask(Stage):
    """The network's output times the front end's spectrum."""

    kind = "mask"
    takes = ("bins",)

    def add(self, flow: Flow) -> Flow:
        require(flow.spectrum, "the front end has no complex spectrum to mask", "Give it an fft stage.")
        assert flow.spectrum
        return flow.real().reshaped(*flow.shape, 1).then(ops.Mul(), flow.spectrum, domain="spectrum")


class InverseFft(Stage):
    kind = "inverse-fft"
    takes = ("spectrum",)

    def add(self, flow: Flow) -> Flow:
        return flow.then(signal.Irfft(flow.fft_size), domain="frames").part(2, range(flow.length))


class OverlapAdd(Stage):
    """A stream gives the samples that no later frame adds to, so they are late by a frame less a hop."""

    kind = "overlap-add"
    takes = ("frames",)

    def add(self, flow: Flow) -> Flow:
        require(flow.hop <= flow.length, "frames with gaps between them cannot be joined")
        finished, open_ = flow.shape[1] * flow.hop, flow.length - flow.hop
        flow = flow.real().then(signal.OverlapAdd(flow.hop), domain="samples")
        if not (flow.is_continuous and open_):
            return flow
        tail = flow.state(flow.shape[0], open_)
        flow = flow.then(ops.Add(), flow.changed(x=tail).padded(1, 0, finished))
        flow.keep(tail, flow.part(1, range(finished, finished + open_)).x)
        return flow.part(1, range(finished))
