"""Reads the custom operators of TFLM's Signal library. What one keeps between calls becomes a variable."""

import math
from collections.abc import Callable

import numpy as np

from tinykiln import ops
from tinykiln.formats.resource_limits import check_size, spend
from tinykiln.formats.tflite.layer import TfliteLayer
from tinykiln.graph import Array, ElementType, Op, Output, Shape, TensorType, require
from tinykiln.ops import signal

HAS_GAPS = "has_gaps"
"""The annotation of a result that is 0 wherever TFLM writes nothing."""


def _with_gaps(x: Output) -> Output:
    x.annotations[HAS_GAPS] = True
    return x


def _last(x: Output) -> int:
    require(x.shape, f"{x.type} has no axis")
    return x.shape[-1]


def _span(x: Output, start: int, stop: int) -> ops.Slice:
    """Along the last axis."""
    return ops.Slice((*map(range, x.shape[:-1]), range(start, stop)))


def _reshaped(layer: TfliteLayer, x: Output, *shape: int) -> Output:
    return layer.step(ops.Reshape(shape), x)


def _with_number(layer: TfliteLayer, op: Op, x: Output, number: int | Array) -> Output:
    return layer.step(op, x, layer.graph.add_constant(np.asarray(number, x.element_type.dtype)))


class _State:
    def __init__(
        self, layer: TfliteLayer, role: str, type: ElementType, shape: Shape, initial: int = 0
    ) -> None:
        check_size(shape)
        spend(constant_bytes=math.prod(shape) * type.size)
        self._scope, self._key = layer.scope, (layer.subgraph.number, *layer.operator.outputs, role)
        layer.scope.initial.setdefault(self._key, np.full(shape, initial, type.dtype))
        self.value = layer.scope.read(self._key, TensorType(type, shape))
        self.value.annotations.setdefault("name", f"{layer.name}/{role}")

    def keep(self, value: Output) -> None:
        self._scope.assign(self._key, value)


def _after_history(layer: TfliteLayer, x: Output, count: int) -> Output:
    """With so many of the samples that came before in front."""
    if not count:
        return x
    past = _State(layer, "history", x.element_type, (*x.shape[:-1], count))
    joined = layer.step(ops.Concatenation(len(x.shape) - 1), past.value, x)
    past.keep(layer.step(_span(joined, _last(x), _last(joined)), joined))
    return joined


def _delay(layer: TfliteLayer) -> Output:
    x = layer.input(0)
    joined = _after_history(layer, x, layer.custom("delay_length"))
    return layer.add(_span(joined, 0, _last(x)), joined)


def _framer(layer: TfliteLayer) -> list[Output]:
    x, size, step = layer.input(0), layer.custom("frame_size"), layer.custom("frame_step")
    require(0 < step <= size and _last(x) % step == 0, f"{x.type} has no frames of {size}, {step} apart")
    early = 0 if layer.custom("prefill") else (size - 1) // step
    joined = _after_history(layer, x, early * step if early else size - step)
    if not early:
        return [layer.add(signal.Frame(size, step), joined), layer.graph.add_constant(np.array(True))]
    frames, waiting = (
        layer.step(signal.Frame(size, step), joined),
        _State(layer, "wait", ElementType.INT32, (), early),
    )
    count = frames.shape[-2]
    waiting.keep(_with_number(layer, ops.Maximum(), _with_number(layer, ops.Sub(), waiting.value, count), 0))
    whole = _with_number(layer, ops.LessEqual(), waiting.value, np.arange(count)[:, None])
    is_valid = _with_number(layer, ops.Less(), waiting.value, 1)
    return [_only_where(layer, whole, frames), layer.add(ops.Reshape(()), is_valid, result=1)]


def _only_where(layer: TfliteLayer, condition: Output, x: Output) -> Output:
    zero = layer.graph.add_constant(np.zeros((), x.element_type.dtype), x.quantization)
    return _with_gaps(layer.add(ops.Select(), condition, x, zero))


def _stacker(layer: TfliteLayer) -> list[Output]:
    """The first frame stands for those before it."""
    left, right, step = (layer.custom(f"stacker_{x}") for x in ("left_context", "right_context", "step"))
    x = stack = layer.input(0)
    require(x.shape == (layer.custom("num_channels"),), f"{x.type} does not have its number of channels")
    require(min(left, right) >= 0 and 0 < step <= left + right + 1, "its step does not fit its contexts")
    if left + right:
        past = _State(layer, "history", x.element_type, ((left + right) * _last(x),))
        started = _State(layer, "started", ElementType.BOOL, ())
        before = layer.step(ops.Select(), started.value, past.value, layer.step(ops.Tile((left + right,)), x))
        stack = layer.step(ops.Concatenation(0), before, x)
        past.keep(layer.step(_span(stack, _last(x), _last(stack)), stack))
        started.keep(layer.graph.add_constant(np.array(True)))
    waiting = _State(layer, "wait", ElementType.INT32, (), right)
    is_valid = _with_number(layer, ops.Less(), waiting.value, 1)
    following = layer.step(
        ops.Select(), is_valid, layer.graph.add_constant(np.array(step, np.int32)), waiting.value
    )
    waiting.keep(_with_number(layer, ops.Sub(), following, 1))
    return [_only_where(layer, is_valid, stack), layer.add(ops.Reshape(()), is_valid, result=1)]


def _overlap_add(layer: TfliteLayer) -> Output:
    """The unfinished sums come back as one more frame, before the others."""
    x, step = layer.input(0), layer.custom("frame_step")
    require(len(x.shape) > 1 and 0 < step <= _last(x), f"{x.type} has no frames that lie {step} apart")
    *leading, frames, size = x.shape
    if step == size:
        return layer.add(signal.OverlapAdd(step), x)
    tail = _State(layer, "sums", x.element_type, (*leading, 1, size - step))
    earlier = layer.step(ops.Pad((*[(0, 0)] * (len(leading) + 1), (step, 0)), 0), tail.value)
    sums = layer.step(signal.OverlapAdd(step), layer.step(ops.Concatenation(len(leading)), earlier, x))
    finished = (frames + 1) * step
    tail.keep(_reshaped(layer, layer.step(_span(sums, finished, _last(sums)), sums), *tail.value.shape))
    return layer.add(_span(sums, step, finished), sums)


def _window(layer: TfliteLayer) -> Output:
    return layer.add(signal.ApplyWindow(layer.constant(1), layer.custom("shift")), layer.input(0))


def _auto_scale(layer: TfliteLayer) -> list[Output]:
    bits = layer.step(signal.Headroom(), x := layer.input(0))
    return [layer.add(signal.ShiftLeft(), x, bits), layer.add(ops.Reshape(()), bits, result=1)]


def _rfft(layer: TfliteLayer) -> Output:
    x, op = layer.input(0), signal.Rfft(layer.custom("fft_length"))
    return layer.add(op, x, shape=(*x.shape[:-1], 2 * op.bins))


def _pairs(layer: TfliteLayer) -> Output:
    x = layer.input(0)
    return _reshaped(layer, x, *x.shape[:-1], _last(x) // 2, 2)


def _irfft(layer: TfliteLayer) -> Output:
    return layer.add(signal.Irfft(layer.custom("fft_length")), _pairs(layer))


def _energy(layer: TfliteLayer) -> Output:
    z, start, end = _pairs(layer), layer.custom("start_index"), layer.custom("end_index")
    fits = len(z.shape) == 2 and 0 <= start < end <= z.shape[0]
    require(fits, f"{layer.input(0).type} has no bins from {start} to {end}")
    powers = layer.step(signal.Power(), layer.step(ops.Slice((range(start, end), range(2))), z))
    return _with_gaps(layer.add(ops.Pad(((start, z.shape[0] - end),), 0), powers))


def _filter_bank(layer: TfliteLayer) -> Output:
    """The file lists the bins between two peaks: their weights in the band below, and in the one above."""
    x, bands = layer.input(0), layer.custom("num_channels")
    falling, rising = (layer.constant(position).ravel() for position in (1, 2))
    spans = [layer.integers(position) for position in (3, 4, 5)]
    fits = bands > 0 and falling.dtype == rising.dtype == np.int16 and min(map(len, spans)) > bands
    require(fits, f"its tables do not describe {bands} bands")
    check_size(shape := (bands + 2, _last(x)))
    spend(constant_bytes=2 * math.prod(shape))
    weights = np.zeros(shape, np.int32)
    for band, start, first, width in zip(range(bands + 1), *spans, strict=False):
        fits = start + width <= _last(x) and first + width <= min(len(falling), len(rising))
        require(fits and min(start, first, width) >= 0, f"band {band} leaves its input or its weights")
        weights[band, start : start + width] += falling[first : first + width]
        weights[band + 1, start : start + width] += rising[first : first + width]
    require(weights.min() >= 0 and weights.max() < 2**15, "a weight is out of range")
    return layer.add(signal.FilterBank(weights[1:-1].astype(np.int16)), x)


def _square_root(layer: TfliteLayer) -> Output:
    return layer.add(signal.IntegerSqrt(), layer.input(0), _reshaped(layer, layer.input(1), 1))


def _subtraction(layer: TfliteLayer) -> list[Output]:
    x, bits = layer.input(0), (layer.custom("smoothing_bits"), layer.custom("spectral_subtraction_bits"))
    require(x.shape == (layer.custom("num_channels"),), f"{x.type} does not have its number of channels")
    smoothing, retention = (
        (layer.custom(name), layer.custom(f"alternate_{name}"))
        for name in ("smoothing", "one_minus_smoothing")
    )
    before = _State(layer, "noise", x.element_type, (1, *x.shape))
    estimate = signal.NoiseEstimate(smoothing, retention, *bits, clamping=bool(layer.custom("clamping")))
    before.keep(after := layer.step(estimate, _reshaped(layer, x, 1, *x.shape), before.value))
    noise = layer.add(ops.Reshape(x.shape), after, result=1)
    return [
        layer.add(signal.SpectralSubtraction(layer.custom("min_signal_remaining"), *bits), x, noise),
        noise,
    ]


def _pcan(layer: TfliteLayer) -> Output:
    return layer.add(
        signal.Pcan(layer.constant(2), layer.custom("snr_shift")), layer.input(0), layer.input(1)
    )


def _log(layer: TfliteLayer) -> Output:
    op = signal.IntegerLog(layer.custom("output_scale"), layer.custom("input_correction_bits"))
    return layer.add(op, layer.input(0))


READERS: dict[str, Callable[[TfliteLayer], Output | list[Output]]] = {
    "SignalDelay": _delay,
    "SignalEnergy": _energy,
    "SignalFftAutoScale": _auto_scale,
    "SignalFilterBank": _filter_bank,
    "SignalFilterBankLog": _log,
    "SignalFilterBankSpectralSubtraction": _subtraction,
    "SignalFilterBankSquareRoot": _square_root,
    "SignalFramer": _framer,
    "SignalIrfft": _irfft,
    "SignalOverlapAdd": _overlap_add,
    "SignalPCAN": _pcan,
    "SignalRfft": _rfft,
    "SignalStacker": _stacker,
    "SignalWindow": _window,
}
