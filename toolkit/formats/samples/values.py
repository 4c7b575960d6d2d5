"""From raw values to those that an input stores. The helpers in model.h repeat this, step for step."""

import math
from dataclasses import dataclass

import numpy as np

from tinykiln.errors import InputError
from tinykiln.formats.samples.options import SampleOptions
from tinykiln.formats.samples.shapes import channel_axis
from tinykiln.graph import Array, Graph, Output, TensorType
from tinykiln.ops.fixed_point import round_half_away


@dataclass(frozen=True)
class InputNormalization:
    """real = (raw - mean) / std in float32. Both have an entry for each channel, or both have one."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    run: int = 1
    """How many neighbouring elements, in row-major order, share a channel."""

    def apply(self, raw: Array) -> Array:
        mean, std = (np.array(each, np.float32)[:, None] for each in (self.mean, self.std))
        return ((raw.reshape(-1, len(mean), self.run) - mean) / std).reshape(raw.shape)


def normalizations(graph: Graph, options: SampleOptions) -> list[InputNormalization | None]:
    """One for each input. Indices and masks, which are integers with no scale, get none beside others."""
    if options.mean is None and options.std is None:
        return [None] * len(graph.inputs)
    real = [x for x in graph.inputs if x.quantization or x.element_type.dtype.kind == "f"] or graph.inputs
    real = [x for x in real if not (options.frames and x == graph.inputs[0])]
    mean, std = options.mean or (0.0,), options.std or (1.0,)
    return [normalization_for(x, mean, std) if x in real else None for x in graph.inputs]


def normalization_for(tensor: Output, mean: tuple[float, ...], std: tuple[float, ...]) -> InputNormalization:
    count, shape = max(len(mean), len(std)), tensor.shape
    if min(len(mean), len(std)) not in (1, count):
        raise InputError(
            f"--mean has {len(mean)} numbers and --std has {len(std)}.",
            "Give each one number, or one for each channel.",
        )
    if count == 1:
        return InputNormalization(mean, std)
    axis = channel_axis(tensor)
    channels = shape[axis] if shape else 1
    # A sensor's axes are often the columns of a one-channel picture.
    if channels == 1 and shape.count(count) == 1:
        axis = shape.index(count)
    elif channels != count:
        raise InputError(
            f"--mean and --std are for {count} channels, but input {tensor.name!r} is {tensor.type}, "
            f"which has {channels}.",
            "Give each one number, or one for each channel.",
        )
    return InputNormalization(
        mean * (count // len(mean)), std * (count // len(std)), math.prod(shape[axis + 1 :])
    )


def to_stored(raw: Array, type: TensorType, normalization: InputNormalization | None) -> Array:
    """Quantized as TFLite's QUANTIZE does it, dividing in float32."""
    dtype = type.element_type.dtype
    if normalization is None and raw.dtype.name == dtype.name:
        return np.array(raw, dtype, order="C")
    # Whole numbers for an input with no scale are indices, which float32 could not hold.
    exact = normalization is None and type.quantization is None and dtype.kind != "f"
    with np.errstate(over="ignore", invalid="ignore"):
        real: Array = raw.astype(np.float64 if exact else np.float32, order="C")
        real = normalization.apply(real) if normalization else real
        if dtype.kind not in "iu":
            return np.asarray(real, dtype)
        scale, zero_point = (type.scale, type.zero_point) if type.quantization else (1, 0)
        steps = round_half_away(real / np.float32(scale)) + zero_point
        low, high = type.element_type.limits
        return np.asarray(np.where(steps >= high, dtype.type(high), np.maximum(steps, low).astype(dtype)))
