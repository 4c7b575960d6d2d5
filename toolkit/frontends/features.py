"""Stages that rescale, compress and arrange values."""

import math
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from tinykiln import ops
from tinykiln.frontends.flow import Flow
from tinykiln.frontends.spectral import fft_size, integer_bands, require_band, suits_integers
from tinykiln.frontends.stage import ROWS, Count, NotNegative, Number, Positive, Stage, require, require_clip
from tinykiln.frontends.waveform import RemoveDc
from tinykiln.graph import Array
from tinykiln.ops import signal

_LEAST_VARIANCE = 1e-18
"""Its square is still a normal float32."""
_LOG_FACTORS = {"e": 1, "2": 1 / math.log(2), "10": 1 / math.log(10), "decibels": 10 / math.log(10)}
_Statistic = Literal["mean", "rms", "std", "skewness", "kurtosis", "min", "max"]


class Scale(Stage):
    kind = "scale"
    factor: Number = 1
    offset: Number = 0

    def add(self, flow: Flow) -> Flow:
        return flow.changed(step=flow.step * self.factor).plus(self.offset)


class Normalise(Stage):
    """By one number, or one for each channel of samples, for each value of a frame, or for each of both."""

    kind = "normalise"
    mean: Number | list[Number] = 0
    std: Positive | list[Positive] = 1

    def add(self, flow: Flow) -> Flow:
        mean, std = (_fitted(np.asarray(each), flow) for each in (self.mean, self.std))
        return flow.plus(-mean).real(1 / std)


def _fitted(numbers: Array, flow: Flow) -> Array:
    channels, width = flow.shape[0], flow.shape[-1]
    shapes = [(channels, *[1] * (len(flow.shape) - 1)), ()]
    if flow.domain in ("bins", "values"):
        shapes = [(width,), (channels, 1, width), *shapes]
    counts = " or ".join(map(str, sorted({math.prod(shape) for shape in shapes})))
    shape = next((shape for shape in shapes if math.prod(shape) == numbers.size), None)
    require(shape is not None, f"its list has {numbers.size} numbers, but it needs {counts}")
    return numbers.reshape(shape or ())


class Standardise(Stage):
    """Each feature gets a mean of 0 over the clip and, with `variance`, a variance of 1."""

    kind = "standardise"
    variance: bool = True

    def add(self, flow: Flow) -> Flow:
        require_clip(flow)
        flow = flow.real()
        flow = flow.then(ops.Sub(), flow.then(ops.Mean((1,))))
        if not self.variance:
            return flow
        variance = flow.then(ops.Square()).then(ops.Mean((1,))).then(ops.Maximum(), 1e-10)
        return flow.then(ops.Div(), variance.then(ops.Sqrt()))


class Clip(Stage):
    kind = "clip"
    low: Number | None = None
    high: Number | None = None

    def add(self, flow: Flow) -> Flow:
        require(self.low is None or self.high is None or self.low < self.high, "low must be below high")
        flow = flow.real()
        flow = flow if self.low is None else flow.then(ops.Maximum(), self.low)
        return flow if self.high is None else flow.then(ops.Minimum(), self.high)


class Log(Stage):
    """Of the value plus `offset`, or of `floor` if that is more."""

    kind = "log"
    takes = ("bins", "values")
    base: Literal["e", 2, 10, "decibels"] = "e"
    offset: NotNegative = 0
    floor: Positive = 1e-30

    def add(self, flow: Flow) -> Flow:
        flow = flow.real().plus(self.offset).then(ops.Maximum(), self.floor)
        return flow.then(ops.Log(), step=float(_LOG_FACTORS[str(self.base)]))


class Dct(Stage):
    """Type II. TensorFlow's first coefficient is the orthonormal one times the root of 2."""

    kind = "dct"
    takes = ("bins", "values")
    count: Count
    form: Literal["orthonormal", "tensorflow"] = "orthonormal"
    lifter: NotNegative = 0
    """As Kaldi's cepstral_lifter."""

    def add(self, flow: Flow) -> Flow:
        width, orders = flow.shape[-1], np.arange(self.count)[:, None]
        require(self.count <= width, f"it asks for {self.count} coefficients, but a frame has {width} values")
        matrix = np.cos(np.pi / width * (np.arange(width) + 0.5) * orders) * math.sqrt(2 / width)
        matrix[0] /= math.sqrt(2) if self.form == "orthonormal" else 1
        if self.lifter:
            matrix *= 1 + self.lifter / 2 * np.sin(np.pi * orders / self.lifter)
        return flow.projected(matrix).changed(domain="values")


class Stack(Stage):
    """Each frame after those before it, the oldest first. Those from before a reset are zeros."""

    kind = "stack"
    takes = ROWS
    frames: Annotated[int, Field(ge=1, le=1024)]

    def rows_for(self, rows: int, is_continuous: bool) -> int:
        return rows if is_continuous else rows + self.frames - 1

    def add(self, flow: Flow) -> Flow:
        flow = flow.real().after_history(self.frames - 1) if flow.is_continuous else flow.real()
        channels, count, width = flow.shape
        require(count >= self.frames, f"it stacks {self.frames} frames, but the clip has only {count}")
        facts = {"domain": "values", "warm_up": flow.warm_up + (self.frames - 1) * flow.hop}
        return flow.reshaped(channels, count * width).then(signal.Frame(self.frames * width, width), **facts)


class Statistics(Stage):
    """For each frame and channel, `values` and then the power in each band between the edges `bands`.

    Moments are those of the population, and kurtosis is the excess. The bands share the variance.
    """

    kind = "statistics"
    takes = ("frames",)
    values: list[_Statistic] = Field(default=["rms", "skewness", "kurtosis"])
    bands: list[NotNegative] = Field(default=[], max_length=1025)
    fft_size: Count | None = None

    def add(self, flow: Flow) -> Flow:
        require(self.values or self.bands, "it needs the key values or bands to list something")
        x = flow.real()
        mean = x.mean()
        centred = x.then(ops.Sub(), mean)
        squares = centred.then(ops.Square())
        variance = squares.mean()
        floored = variance.then(ops.Maximum(), _LEAST_VARIANCE)
        formulas = {
            "mean": lambda: mean,
            "rms": lambda: variance.then(ops.Add(), mean.then(ops.Square())).then(ops.Sqrt()),
            "std": lambda: variance.then(ops.Sqrt()),
            "skewness": lambda: _moment(squares, centred, floored.then(ops.Mul(), floored.then(ops.Sqrt()))),
            "kurtosis": lambda: _moment(squares, squares, floored.then(ops.Square())).plus(-3),
            "min": lambda: x.then(ops.ReduceMin((2,))),
            "max": lambda: x.then(ops.ReduceMax((2,))),
        }
        parts: list[Flow] = [formulas[name]() for name in self.values]
        if self.bands:
            parts.append(self._band_powers(RemoveDc().add(flow) if flow.stays_integer else centred))
        return (parts[0].then(ops.Concatenation(2), *parts[1:]) if parts[1:] else parts[0]).changed(
            domain="values"
        )

    def _band_powers(self, centred: Flow) -> Flow:
        length, rate = centred.shape[-1], centred.sample_rate
        require(len(self.bands) > 1, "bands needs at least two edges")
        size, weights = fft_size(self.fft_size, length), []
        bins = np.arange(size // 2 + 1) * rate / size
        sides = np.where((bins == 0) | (np.arange(len(bins)) * 2 == size), 1, 2)
        for low, high in zip(self.bands, self.bands[1:], strict=False):
            require_band(low, high, rate)
            inside = (bins >= low) & ((bins < high) | (high == rate / 2))
            require(inside.any(), f"no bin lies from {low:g} to {high:g} Hz", "Widen it, or raise fft_size.")
            weights.append(inside * sides / (size * length))
        if suits_integers(centred, size):
            return integer_bands(centred, np.ones(length), size, np.array(weights), 2).real()
        powers = centred.real().then(signal.Rfft(size)).then(signal.Power())
        return powers.then(signal.FilterBank(np.array(weights, np.float32)))


def _moment(first: Flow, second: Flow, divisor: Flow) -> Flow:
    return first.then(ops.Mul(), second).mean().then(ops.Div(), divisor)
