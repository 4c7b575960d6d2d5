"""The integer front end of TensorFlow Lite Micro."""

from typing import Annotated, Literal

from pydantic import Field

from tinykiln import ops
from tinykiln.frontends.flow import Flow
from tinykiln.frontends.spectral import fft_size, require_band
from tinykiln.frontends.stage import Count, NotNegative, Positive, Stage, require
from tinykiln.graph import ElementType, Quantization, TensorType
from tinykiln.ops import signal
from tinykiln.ops.signal import tables

_Share = Annotated[float, Field(ge=0, le=1)]
_WINDOW_BITS = _FILTER_BITS = 12
_NOISE_BITS, _SMOOTHING_BITS, _GAIN_BITS, _PCAN_SNR_BITS, _LOG_SCALE = 14, 10, 21, 12, 64
_STEP = 1 / 25.6
"""Training scripts divide the integers by 25.6."""
_SPAN = 666
"""The integers from 0 to this are spread over int8."""
_USUAL = TensorType(ElementType.INT8, (), Quantization.per_tensor(_SPAN / 256 * _STEP, -128))


class Micro(Stage):
    """Hann window, FFT, mel bands, noise subtraction, PCAN and log. TFLM's two libraries differ slightly."""

    kind = "micro"
    takes = ("frames",)
    library: Literal["signal", "microfrontend"]
    bands: Count = 40
    low: NotNegative = 125
    high: Positive = 7500
    even_smoothing: _Share = 0.025
    odd_smoothing: _Share = 0.06
    min_signal_remaining: _Share = 0.05
    pcan: bool = True
    pcan_strength: _Share = 0.95
    pcan_offset: Annotated[float, Field(ge=1, le=1e6)] = 80

    def add(self, flow: Flow) -> Flow:
        require(
            flow.x.element_type is ElementType.INT16, "it takes int16 samples", "Put it straight after frame."
        )
        require(not flow.gain, "it takes the samples as they were recorded", "Put it straight after frame.")
        require_band(self.low, self.high, flow.sample_rate)
        length, is_older = flow.shape[-1], self.library == "microfrontend"
        size = fft_size(None, length)
        require(self.bands < size // 2, f"a frame of {length} samples is too short for {self.bands} bands")
        mel = tables.mel_weights(
            self.bands, size, flow.sample_rate, self.low, self.high, microfrontend=is_older
        )

        def named(part: str, flow: Flow) -> Flow:
            return flow.changed(name=f"{prefix}/{part}")

        prefix, window = flow.name, tables.hann(length, microfrontend=is_older)
        flow = named("window", flow).then(signal.ApplyWindow(window, _WINDOW_BITS))
        bits = named("headroom", flow).then(signal.Headroom(microfrontend=is_older))
        flow = named("fft", named("shift", flow).then(signal.ShiftLeft(), bits)).then(signal.Rfft(size))
        flow = named("mel", named("power", flow).then(signal.Power())).then(signal.FilterBank(mel))
        flow = named("root", flow).then(signal.IntegerSqrt(), bits)

        noise, correction = self._noise(named("noise", flow)), size.bit_length() - 1 - _FILTER_BITS // 2
        floor = int(self.min_signal_remaining * 2**_NOISE_BITS)
        flow = named("subtraction", flow).then(signal.SpectralSubtraction(floor, _SMOOTHING_BITS), noise)
        require(correction >= 0, "its frames must be longer than 32 samples")
        if self.pcan:
            gains = tables.pcan_gains(
                self.pcan_strength,
                self.pcan_offset,
                gain_bits=_GAIN_BITS,
                input_bits=_SMOOTHING_BITS - correction,
            )
            flow = named("pcan", flow).then(
                signal.Pcan(gains, _GAIN_BITS - correction - _PCAN_SNR_BITS), noise
            )
        flow = named("log", flow).then(signal.IntegerLog(_LOG_SCALE, correction), domain="values", step=_STEP)
        return flow.changed(usual=(_USUAL, _in_int8(named("int8", flow))))

    def _noise(self, flow: Flow) -> Flow:
        channels, frames, bands = flow.shape
        even, odd = (int(share * 2**_NOISE_BITS) for share in (self.even_smoothing, self.odd_smoothing))
        before = flow.state(channels, 1, bands)
        retention = (2**_NOISE_BITS - even, 2**_NOISE_BITS - odd)
        noise = flow.then(signal.NoiseEstimate((even, odd), retention, _SMOOTHING_BITS), before)
        flow.keep(before, noise.part(1, range(frames - 1, frames)).x)
        return noise


def _in_int8(flow: Flow) -> Flow:
    """(x * 256 + 333) / 666 - 128, which saturates from 663 on."""
    capped = flow.then(ops.Minimum(), _SPAN - 3).cast(ElementType.INT32)
    return capped.then(ops.Mul(), 256).then(ops.Add(), _SPAN // 2 - 128 * _SPAN).then(ops.FloorDiv(), _SPAN)
