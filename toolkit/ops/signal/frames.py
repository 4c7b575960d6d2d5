"""From samples to overlapping frames, and back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tinykiln.graph import Array, ElementType, Output, Shape, TensorType, require
from tinykiln.ops.signal.base import SignalOp, unchanged


@dataclass(frozen=True)
class Frame(SignalOp):
    """[..., samples] to [..., frames, length]. Samples after the last whole frame are left out."""

    kind = "FRAME"
    types = unchanged(*ElementType)
    length: int
    hop: int

    def infer(self, *inputs: Output) -> Sequence[TensorType]:
        return [replace(super().infer(*inputs)[0], quantization=inputs[0].quantization)]

    def last_axes(self, *inputs: Output) -> Shape:
        samples = inputs[0].shape[-1]
        require(self.hop > 0, f"its hop must be positive, not {self.hop}")
        require(0 < self.length <= samples, f"{samples} samples are too few for a frame of {self.length}")
        return (samples - self.length) // self.hop + 1, self.length

    def compute(self, *values: Array) -> Array:
        return sliding_window_view(values[0], self.length, axis=-1)[..., :: self.hop, :].copy()


@dataclass(frozen=True)
class OverlapAdd(SignalOp):
    """[..., frames, length] to [..., (frames - 1) * hop + length].

    The oldest frame is added first, and int16 saturates after each.
    """

    kind = "OVERLAP_ADD"
    types = unchanged(ElementType.FLOAT32, ElementType.INT16)
    axes = 2
    hop: int

    def last_axes(self, *inputs: Output) -> Shape:
        frames, length = inputs[0].shape[-2:]
        require(0 < self.hop <= length, f"its hop must be from 1 to {length}, not {self.hop}")
        return ((frames - 1) * self.hop + length,)

    def compute(self, *values: Array) -> Array:
        (x,) = values
        *leading, frames, length = x.shape
        parts, is_float = -(-length // self.hop), x.dtype.kind == "f"
        total = np.zeros((*leading, frames + parts - 1, self.hop), np.float32 if is_float else np.int32)
        for part in reversed(range(parts)):
            piece = x[..., part * self.hop : (part + 1) * self.hop]
            total[..., part : part + frames, : piece.shape[-1]] += piece
            if not is_float:
                np.clip(total, *ElementType.INT16.limits, out=total)
        return total.reshape(*leading, -1)[..., : (frames - 1) * self.hop + length]
