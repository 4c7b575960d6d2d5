"""Stages that work on samples, before or after they are cut into frames."""

import math
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from tinykiln import ops
from tinykiln.frontends.flow import FLOAT, Flow
from tinykiln.frontends.stage import Count, Number, Positive, Stage, require, require_clip
from tinykiln.graph import Array, ElementType
from tinykiln.ops import signal

_WORD_BITS = 30
_Section = Annotated[list[Number], Field(min_length=6, max_length=6)]
_WindowShape = Literal["hann", "hamming", "blackman", "povey", "root-hann", "rectangular"]


class Frame(Stage):
    kind = "frame"
    takes = ("samples",)
    length: Count
    hop: Count | None = None
    """By default the length."""
    centre: bool = False
    """A clip gets half a frame of zeros at each end."""

    @property
    def stride(self) -> int:
        return self.hop or self.length

    def rows_for(self, rows: int, is_continuous: bool) -> int:
        if is_continuous:
            return rows * self.stride
        return max(1, (rows - 1) * self.stride + (self.length % 2 if self.centre else self.length))

    def add(self, flow: Flow) -> Flow:
        history, half = max(self.length - self.stride, 0), self.length // 2 * self.centre
        flow = flow.after_history(history) if flow.is_continuous else flow.padded(1, half, half)
        require(flow.shape[1] >= self.length, f"a clip of {flow.shape[1]:,} samples is shorter than a frame")
        facts = {"length": self.length, "hop": self.stride, "warm_up": flow.warm_up + history}
        return flow.then(signal.Frame(self.length, self.stride), domain="frames", **facts)


class Window(Stage):
    kind = "window"
    takes = ("frames",)
    shape: _WindowShape = "hann"
    periodic: bool = True

    def weights(self, length: int) -> Array:
        angles = 2 * np.pi * np.arange(length) / max(1, length - (not self.periodic))
        hann = 0.5 - 0.5 * np.cos(angles)
        shapes = {
            "hann": hann,
            "hamming": 0.54 - 0.46 * np.cos(angles),
            "blackman": 0.42 - 0.5 * np.cos(angles) + 0.08 * np.cos(2 * angles),
            "povey": hann**0.85,
            "root-hann": np.sqrt(hann),
            "rectangular": np.ones(length),
        }
        return np.asarray(shapes[self.shape])

    def add(self, flow: Flow) -> Flow:
        return flow.real(self.weights(flow.shape[-1]))


class PreEmphasis(Stage):
    """Along the recording or, as in Kaldi, within each frame, whose first sample precedes itself."""

    kind = "pre-emphasis"
    takes = ("samples", "frames")
    coefficient: Annotated[float, Field(gt=0, le=1)] = 0.97

    def add(self, flow: Flow) -> Flow:
        axis, count = len(flow.shape) - 1, flow.shape[-1]
        if flow.domain == "samples":
            before = flow.after_history(1).part(axis, range(count))
        else:
            before = flow.part(axis, range(1)).then(ops.Concatenation(axis), flow).part(axis, range(count))
        if not flow.stays_integer:
            return flow.cast(FLOAT).then(ops.Sub(), before.cast(FLOAT).then(ops.Mul(), self.coefficient))
        bits = max(_spare_bits(flow) - 1, 0)
        if (factor := self.coefficient * 2**bits).is_integer():
            before = before.cast(ElementType.INT32).then(ops.Mul(), factor)
        else:
            wide = before.cast(ElementType.INT64).then(ops.Mul(), round(self.coefficient * 2**_WORD_BITS))
            before = wide.then(ops.FloorDiv(), 2 ** (_WORD_BITS - bits)).cast(ElementType.INT32)
        return _shifted(flow, bits).then(ops.Sub(), before, peak=flow.peak << bits + 1)


class RemoveDc(Stage):
    """Subtracts each frame's mean, or a clip's."""

    kind = "remove-dc"
    takes = ("samples", "frames")

    def add(self, flow: Flow) -> Flow:
        if flow.domain == "samples":
            require_clip(flow)
        bits = _spare_bits(flow) - (flow.shape[-1] - 1).bit_length()
        flow = _shifted(flow, bits) if flow.stays_integer and bits >= 0 else flow.cast(FLOAT)
        return flow.then(ops.Sub(), flow.mean(), peak=2 * flow.peak)


def _spare_bits(flow: Flow) -> int:
    return _WORD_BITS - (flow.peak - 1).bit_length()


def _shifted(flow: Flow, bits: int) -> Flow:
    facts = {"step": flow.step / 2**bits, "peak": flow.peak << bits}
    return flow.cast(ElementType.INT32).then(ops.Mul(), 2**bits, **facts)


class DivideByPeak(Stage):
    """By the clip's largest magnitude or, if `signed`, by its largest sample. Silence stays silence."""

    kind = "divide-by-peak"
    takes = ("samples",)
    signed: bool = False

    def add(self, flow: Flow) -> Flow:
        require_clip(flow)
        flow = flow.real() if flow.gain or flow.step < 0 else flow
        peak = flow.then(ops.ReduceMax((1,))).cast(FLOAT)
        if not self.signed:
            peak = peak.then(ops.Maximum(), flow.then(ops.ReduceMin((1,))).cast(FLOAT).then(ops.Neg()))
        peak = peak.then(ops.Maximum(), 1e-12 if flow.x.element_type is FLOAT else 1)
        return flow.changed(step=1.0, gain=peak.changed(x=peak.constant(1)).then(ops.Div(), peak).x)


class Filter(Stage):
    """Butterworth, or any second-order sections. It starts at rest: in each frame, if it takes frames."""

    kind = "filter"
    takes = ("samples", "frames")
    highpass: Positive | None = None
    lowpass: Positive | None = None
    order: Annotated[int, Field(ge=1, le=16)] = 2
    sections: list[_Section] = Field(default=[], max_length=32)
    """Each is b0, b1, b2, a0, a1, a2."""

    def add(self, flow: Flow) -> Flow:
        sections, flow = self._sections(flow.sample_rate), flow.real()
        own = flow if flow.domain == "samples" else flow.changed(is_continuous=False)
        delays = own.state(*flow.shape[:-1], 2 * len(sections))
        filtered, following = signal.filtered(flow.x, sections, delays, flow.name)
        own.keep(delays, following)
        return flow.changed(x=filtered)

    def _sections(self, rate: float) -> Array:
        from scipy.signal import butter

        edges = [each for each in (self.highpass, self.lowpass) if each]
        require(bool(edges) != bool(self.sections), "it needs highpass, lowpass or both, or else sections")
        if self.sections:
            given = np.array(self.sections)
            require(given[:, 3].all(), "the fourth number of a section, a0, cannot be 0")
            is_stable = all((np.abs(np.roots(each[3:])) <= 1 + 1e-9).all() for each in given)
            require(is_stable, "a section is unstable", "Give each as b0, b1, b2, a0, a1, a2, as SciPy does.")
            return np.asarray(given / given[:, 3:4])
        require(
            max(edges) < rate / 2, f"{max(edges):g} Hz is not below half the sample rate, {rate / 2:g} Hz"
        )
        require((self.highpass or 0) < (self.lowpass or math.inf), "highpass must be below lowpass")
        band = "bandpass" if len(edges) == 2 else "highpass" if self.highpass else "lowpass"
        return np.asarray(butter(self.order, np.squeeze(edges), band, output="sos", fs=rate))
