"""DFT and STFT, as transforms of real samples. A complex number is a last axis of 2, as in ONNX."""

import numpy as np

from tinykiln import ops
from tinykiln.formats.onnx.compose import apply, joined, moved, padded, reshaped, sliced
from tinykiln.formats.onnx.layer import Numbers, OnnxLayer, Reader, axis_of, ints
from tinykiln.graph import Output, require
from tinykiln.ops import signal

_CONJUGATE = np.array([1, -1])


def _part(z: Output, index: int) -> Output:
    return sliced(z, {len(z.shape) - 1: range(index, index + 1)})


def _of_real(x: Output, length: int, onesided: bool) -> Output:
    """Of [..., samples, 1]. The upper bins mirror the lower."""
    axis, bins = len(x.shape) - 2, apply(signal.Rfft(length), reshaped(x, x.shape[:-1]))
    if onesided or length < 3:
        return bins
    mirrored = sliced(bins, {axis: range((length - 1) // 2, 0, -1)})
    return joined([bins, apply(ops.Mul(), mirrored, _CONJUGATE)], axis)


def _forward(x: Output, length: int, onesided: bool) -> Output:
    """Along the axis before the last."""
    first = _of_real(_part(x, 0), length, onesided)
    if x.shape[-1] == 1:
        return first
    require(not onesided, "a complex signal has no one-sided transform")
    second = _of_real(_part(x, 1), length, onesided)
    turned = joined([apply(ops.Neg(), _part(second, 1)), _part(second, 0)], len(x.shape) - 1)
    return apply(ops.Add(), first, turned)


def _require_signal(x: Output) -> None:
    require(len(x.shape) > 1 and x.shape[-1] in (1, 2), f"{x.type} holds neither real nor complex numbers")


def dft(
    layer: OnnxLayer,
    x: Output,
    dft_length: Numbers = None,
    axis: Numbers = None,
    inverse: int = 0,
    onesided: int = 0,
) -> Output:
    _require_signal(x)
    along, last = axis_of(x, (*ints(axis), 1 if layer.opset < 20 else -2)[0]), len(x.shape) - 2
    require(along <= last, "the last axis holds the parts of a number, and has no transform")
    x, to_real = moved(x, along, last), inverse and onesided
    size = x.shape[last]
    length = (*ints(dft_length), 2 * size - 2 if to_real else size)[0]
    require(length > 0, f"its length must be positive, not {length}")
    if to_real:
        bins = padded(x, [*[(0, 0)] * last, (0, length // 2 + 1 - size), (0, 0)])
        samples = apply(signal.Irfft(length), bins)
        return moved(reshaped(samples, (*samples.shape, 1)), last, along)
    x = sliced(x, {last: range(min(size, length))})
    if not inverse:
        return moved(_forward(x, length, bool(onesided)), last, along)
    conjugate = apply(ops.Mul(), x, _CONJUGATE) if x.shape[-1] == 2 else x
    return moved(apply(ops.Mul(), _forward(conjugate, length, False), _CONJUGATE / length), last, along)


def stft(
    layer: OnnxLayer,
    x: Output,
    frame_step: Numbers,
    window: Output | None = None,
    frame_length: Numbers = None,
    onesided: int = 1,
) -> Output:
    x = reshaped(x, (*x.shape, 1)) if len(x.shape) == 2 else x  # as PyTorch exports a real signal
    _require_signal(x)
    (batch, samples, parts), (hop,) = x.shape, ints(frame_step)
    length = (*ints(frame_length), window.shape[0] if window else samples)[0]
    frames = apply(signal.Frame(length * parts, hop * parts), reshaped(x, (batch, -1)))
    if window:
        require(window.shape == (length,), f"its window is {window.type}, for frames of {length}")
        frames = reshaped(frames, (batch, -1, length, 2)) if parts == 2 else frames
        frames = apply(ops.Mul(), frames, reshaped(window, (length, 1)) if parts == 2 else window)
    return _forward(reshaped(frames, (batch, -1, length, parts)), length, bool(onesided))


FOURIER: dict[str, Reader] = {"DFT": dft, "STFT": stft}
