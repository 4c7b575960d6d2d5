"""The window that a convolution or a pool slides over its input."""

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tinykiln.device.emulators.ethos_u.commands import Registers
from tinykiln.device.emulators.ethos_u.faults import Fault, require_at_most
from tinykiln.device.emulators.ethos_u.feature_map import MAX_ELEMENTS, FeatureMap, Values, output_shape
from tinykiln.device.emulators.ethos_u.kernel import KernelGeometry

NEAREST, ZEROS = 1, 2
PART_KERNEL = 1 << 2
MAX_WINDOW = 1 << 16
MAX_STEPS = 1 << 31
"""Output elements times kernel positions."""
MAX_PRODUCTS = 1 << 34


class SlidingWindow:
    """Pairs are rows, then columns. No register holds the input's size, which follows from the rest."""

    def __init__(self, registers: Registers, source: FeatureMap) -> None:
        self.input = source
        self.shape = output_shape(registers)
        self.depth = registers.count("IFM_DEPTH")
        self.upscale = registers["IFM_UPSCALE"]
        if self.upscale > ZEROS:
            raise Fault(f"upscaling mode {self.upscale} is reserved")
        mode = registers["KERNEL_STRIDE"]
        self.stride = 1 + (mode >> 1 & 1 | mode >> 8 & 2), 1 + (mode & 1 | mode >> 5 & 2)
        self.dilation = 1 + (mode >> 4 & 1), 1 + (mode >> 3 & 1)
        self._is_part_kernel = bool(mode & PART_KERNEL)
        self.reach = registers.count("KERNEL_HEIGHT"), registers.count("KERNEL_WIDTH")
        if max(self.stride) > 3:
            raise Fault("a stride of 4 is reserved")
        if any((reach - 1) % step for reach, step in zip(self.reach, self.dilation, strict=True)):
            raise Fault("the kernel's size does not fit its dilation")
        require_at_most(math.prod(self.reach), MAX_WINDOW, "kernel positions")
        require_at_most(math.prod(self.reach) * math.prod(self.shape), MAX_STEPS, "steps of the kernel")
        self.before = registers["IFM_PAD_TOP"], registers["IFM_PAD_LEFT"]
        after = registers["IFM_PAD_BOTTOM"], registers["IFM_PAD_RIGHT"]
        self.is_padded = any(self.before + after)
        self.outer = [(self.shape[n] - 1) * self.stride[n] + self.reach[n] for n in (0, 1)]
        self.inner = [self.outer[n] - self.before[n] - after[n] for n in (0, 1)]
        if min(self.inner) < 1:
            raise Fault("the padding leaves no input")
        require_at_most(math.prod(self.outer) * self.depth, MAX_ELEMENTS, "elements of IFM")

    def require_same_depth(self) -> None:
        if self.depth != self.shape[2]:
            raise Fault(f"the input has {self.depth} channels and the output {self.shape[2]}")

    def read(self) -> Values:
        height, width = self.inner
        if not self.upscale:
            return self.input.read((height, width, self.depth))
        values = self.input.read(((height + 1) // 2, (width + 1) // 2, self.depth)).repeat(2, 0).repeat(2, 1)
        if self.upscale == ZEROS:
            values[1::2] = values[:, 1::2] = 0
        return values[:height, :width]

    def over(self, values: NDArray[Any], padding: int = 0) -> NDArray[Any]:
        """By output row, output column, channel, kernel row and kernel column."""
        if self.is_padded:
            (top, left), (height, width) = self.before, self.inner
            padded = np.full((*self.outer, values.shape[2]), padding, values.dtype)
            padded[top : top + height, left : left + width] = values
            values = padded
        windows = sliding_window_view(values, self.reach, (0, 1))
        (down, across), (skip_down, skip_across) = self.stride, self.dilation
        return np.asarray(windows[::down, ::across, :, ::skip_down, ::skip_across])

    def kernel(self, *, is_depthwise: bool) -> KernelGeometry:
        if self.input.bits > 16:
            raise Fault(f"a convolution of {self.input.bits}-bit values is not modelled")
        if is_depthwise:
            self.require_same_depth()
        height, width = ((self.reach[n] - 1) // self.dilation[n] + 1 for n in (0, 1))
        inputs = 1 if is_depthwise else self.depth
        require_at_most(height * width * inputs * self.shape[2], MAX_ELEMENTS, "weights")
        require_at_most(math.prod(self.shape) * height * width * inputs, MAX_PRODUCTS, "products")
        is_part_kernel = self._is_part_kernel and not is_depthwise
        return KernelGeometry(
            height, width, inputs, self.dilation, self.stride, is_depthwise, is_part_kernel, self.input.bits
        )

    def convolved(self, weights: NDArray[np.float64], *, is_depthwise: bool) -> Values:
        """`weights` are by row, column, input channel and output channel."""
        # Doubles hold these sums exactly, and multiply much faster than integers.
        windows = self.over(self.read().astype(np.float64))
        if is_depthwise:
            sums = np.einsum("yxcij,ijc->yxc", windows, weights[:, :, 0])
        else:
            sums = np.zeros(self.shape)
            for row, column in np.ndindex(weights.shape[:2]):
                products = windows[..., row, column].reshape(-1, self.depth) @ weights[row, column]
                sums += products.reshape(self.shape)
        return np.asarray(sums, np.int64)

    def require_pooling(self, *, over_channels: bool) -> None:
        if self.dilation != (1, 1) or self.upscale == ZEROS:
            raise Fault("pooling with dilation, or with inserted zeros, is not modelled")
        if not over_channels:
            self.require_same_depth()
        elif self.reach != (1, 1) or self.is_padded or self.shape[2] != 1:
            raise Fault("a sum over channels is modelled only for one pixel and one output channel")

    def sums(self, *, over_channels: bool = False) -> Values:
        sums: Values = self.over(self.read()).sum((2, 3, 4) if over_channels else (3, 4))
        return sums.reshape(self.shape)

    def maxima(self, sign: int = 1) -> Values:
        """Or the minima, with a sign of -1."""
        largest: Values = self.over(sign * self.read(), -(1 << 31)).max((3, 4))
        return sign * largest

    def averaged(self, sums: Values) -> Values:
        """Over the pixels that are not padding, with halves rounded away from zero."""
        counts = self.over(np.ones((*self.inner, 1), np.int64)).sum((3, 4))
        if not counts.all():
            raise Fault("a window holds only padding")
        averages: Values = np.sign(sums) * ((abs(sums) + counts // 2) // counts)
        return averages
