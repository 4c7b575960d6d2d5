"""A linear layer's constants, and the short cuts that their ranges allow."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from tinykiln.graph import Array, ElementType, Node
from tinykiln.ops import Activation, Linear
from tinykiln.ops.fixed_point import Multiplier, Requantization
from tinykiln.targets.lines import Lines, fit_lines, fit_whole_lines
from tinykiln.targets.microkernel import Epilogue, RoundingMode, Scaling

_NEGLIGIBLE = 2.0**-100


@dataclass(frozen=True, eq=False)
class Filters:
    element_type: ElementType
    """Of the input."""
    weights: Array
    """A row for each output channel."""
    bias: Array
    activation: Activation
    zero_point: int = 0
    """The input's."""
    requantization: Requantization | None = None
    int4: bool = False
    """The model stores its weights in four bits, so flash does too."""
    sharers: int = 1
    """The layers that have these weights, as the steps of an unrolled loop do."""
    result_size: int = 1
    """In bytes."""
    lines: Lines | None = None
    """Where they take the place of `requantization`. The bias then includes their nudges."""
    steps: Array | None = None
    """Of a hybrid layer, whose int8 weights and float bias count in these. A sum is scaled at its end."""

    @classmethod
    def of(cls, node: Node) -> Self:
        assert isinstance(node.op, Linear)
        x, weights, bias = node.inputs
        filters = cls(
            x.element_type,
            node.op.filters(node),
            bias.value,
            node.op.activation,
            sharers=len(weights.target_inputs),
            result_size=node.output.element_type.size,
        )
        if not weights.quantization:
            return filters._hybrid(*form) if (form := node.op.int8_weights(node)) else filters
        filters = replace(
            filters,
            bias=bias.value.astype(np.int64),
            zero_point=x.type.zero_point,
            requantization=node.op.requantization(node),
            int4=weights.quantization.bits == 4,
        )
        if not filters.nine_bit.any():
            filters = replace(filters, weights=filters.weights.astype(np.int8, copy=False))
        return filters if filters.sharers > 1 else filters._tamed()

    def _hybrid(self, weights: Array, steps: Array) -> Self:
        """A channel whose bias drowns its weights, or is a mask, keeps only that."""
        drowned = np.abs(self.bias) * _NEGLIGIBLE > np.abs(steps)
        steps = np.where(drowned, np.float32(1), steps)
        return replace(self, weights=weights * ~drowned[:, None], bias=self.bias / steps, steps=steps)

    def _tamed(self) -> Self:
        """A channel that can give only one value gets plain constants, in place of the vast bias and
        vanishing multiplier that training leaves it with.
        """
        to = self.to
        least, greatest = (to.apply(bound) for bound in self.bounds)
        fixed = (least == greatest) & (self.reach << np.maximum(to.multiplier.exponent, 0) < 2**31)
        mantissas, exponents = (
            np.where(fixed, 2**30, to.multiplier.mantissa),
            np.where(fixed, -2, to.multiplier.exponent),
        )
        return replace(
            self,
            weights=self.weights * ~fixed[:, None],
            bias=np.where(fixed, 8 * (least - to.zero_point), self.bias),
            requantization=replace(to, multiplier=Multiplier(mantissas, exponents)),
        )

    @property
    def to(self) -> Requantization:
        assert self.requantization
        return self.requantization

    @property
    def channels(self) -> int:
        return len(self.bias)

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        """The least and greatest sum of each channel."""
        positive, negative = (
            side(self.weights, 0).sum(axis=1, dtype=np.int64) for side in (np.maximum, np.minimum)
        )
        low, high = (limit - self.zero_point for limit in self.element_type.limits)
        return self.bias + positive * low + negative * high, self.bias + positive * high + negative * low

    @cached_property
    def reach(self) -> Array:
        return np.asarray(np.abs(self.bounds).max(axis=0))

    @cached_property
    def accumulator(self) -> str:
        """The type of the sums. A 64-bit sum that the weights keep within 32 bits needs no more."""
        if not self.requantization:
            return "float32"
        narrow = self.reach.max() < 2**31 and self.to.multiplier.exponent.max() <= -2
        return "int64" if self.to.wide and not narrow else "int32"

    @cached_property
    def symmetric(self) -> bool:
        """No weight is -128, as TFLite's specification asks."""
        return bool(self.weights.min() > -128)

    @cached_property
    def offsets(self) -> Array:
        """What must come off each channel's weights for them to fit int8, as uint8 weights may not."""
        if self.weights.dtype != np.int16:
            return np.zeros(self.channels, np.int16)
        least, greatest = self.weights.min(axis=1), self.weights.max(axis=1)
        return np.asarray(np.maximum(np.minimum(least + 128, 0), greatest - 127))

    @property
    def nine_bit(self) -> Array:
        """For each channel, whether a weight lies beyond int8."""
        return np.asarray(self.offsets != 0)

    @cached_property
    def less_offsets(self) -> Self:
        """Its sums lack each channel's offset times the sum of the stored inputs."""
        weights = (self.weights - self.offsets[:, None]).astype(np.int8)
        return replace(self, weights=weights, bias=self.folded_bias, zero_point=0)

    @cached_property
    def without_nine_bit(self) -> Self:
        """Those channels' results are wrong, and must be computed again."""
        if self.weights.dtype == np.int8:
            return self
        return replace(self, weights=(self.weights * ~self.nine_bit[:, None]).astype(np.int8))

    def sums_fit(self, bits: int) -> bool:
        return self._furthest < 1 << bits - 1

    @cached_property
    def _furthest(self) -> float:
        return float(self.reach.max())

    def runs_fit(self, inputs: int, bits: int) -> bool:
        """Whether the products of any so many neighbouring weights with bytes have a sum that fits."""
        totals = np.pad(np.abs(self.weights, dtype=np.int32), [(0, 0), (inputs, 0)]).cumsum(axis=1)
        return bool(128 * (totals[:, inputs:] - totals[:, :-inputs]).max() < 2 ** (bits - 1))

    @property
    def folded_bias(self) -> Array:
        """The bias for sums over the stored inputs, with their zero point left on."""
        if not self.zero_point:
            return self.bias
        return np.asarray(self.bias - self.zero_point * self.weights.sum(axis=1, dtype=np.int64))

    @cached_property
    def bare(self) -> Self:
        """Only what all the sharers have in common: sums of the stored inputs, with no bias."""
        return replace(self, bias=np.zeros_like(self.bias), zero_point=0)

    @cached_property
    def by_lines(self) -> Self:
        """With the shorter requantization, if that is exact for every sum."""
        return self._fitted(fit_lines)

    @cached_property
    def by_whole_lines(self) -> Self:
        return self._fitted(fit_whole_lines)

    def _fitted(self, fit: Callable[[Requantization, Array, Array], Lines | None]) -> Self:
        epilogue = self.short_epilogue(1)
        if not epilogue or epilogue.size > 1 or epilogue.shows_negatives:
            return self
        lines = fit(self.to, *self.bounds)
        return replace(self, bias=self.bias + lines.nudges, lines=lines) if lines else self

    @property
    def scaling(self) -> Scaling:
        return self.lines or self.to.multiplier

    def epilogue(self, channel_stride: int) -> Epilogue | None:
        """The microkernels' own requantization, if it can serve."""
        if channel_stride not in self._epilogues:
            self._epilogues[channel_stride] = self._epilogue(channel_stride)
        return self._epilogues[channel_stride]

    @cached_property
    def _epilogues(self) -> dict[int, Epilogue | None]:
        return {}

    def _epilogue(self, channel_stride: int) -> Epilogue | None:
        to, exponents = self.to, self.to.multiplier.exponent
        if self.element_type is ElementType.UINT8 or self.accumulator != "int32":
            return None
        if self.lines:
            return Epilogue(
                to.zero_point, (to.low, to.high), channel_stride, 1, RoundingMode.LINE, self.lines.shift
            )
        if to.wide:
            rounding, fits = RoundingMode.ONCE, exponents.max() <= -2
        elif exponents.max() < 0:
            rounding, fits = RoundingMode.TWICE, self.sums_fit(31)
        else:
            rounding, fits = (
                RoundingMode.SHIFTED,
                (self.reach * 2.0 ** np.maximum(exponents, 0)).max() < 2**29,
            )
        epilogue = Epilogue(to.zero_point, (to.low, to.high), channel_stride, self.result_size, rounding)
        # A comparison takes only a small constant.
        clamps = epilogue.size == 1 or (to.low in (0, epilogue.widest[0]) and to.high == epilogue.widest[1])
        return epilogue if fits and clamps else None

    def short_epilogue(self, channel_stride: int) -> Epilogue | None:
        """The form that the depthwise microkernels have registers for."""
        epilogue = self.epilogue(channel_stride)
        return epilogue if epilogue and epilogue.rounding in (RoundingMode.TWICE, RoundingMode.LINE) else None

    @property
    def epilogue_remark(self) -> str:
        slow = self.element_type is ElementType.INT8 and not self.short_epilogue(1)
        return "a multiplier of 0.5 or more, or a sum near overflow, needs the general requantization" * slow

    def select(self, channels: slice) -> Self:
        multiplier = Multiplier(self.to.multiplier.mantissa[channels], self.to.multiplier.exponent[channels])
        chosen = replace(self.to, multiplier=multiplier)
        return replace(
            self,
            weights=self.weights[channels],
            bias=self.bias[channels],
            requantization=chosen,
            lines=self.lines and self.lines.select(channels),
        )


def two_to_a_byte(weights: Array) -> Array:
    """Along the last axis, with the earlier of each two in the low half."""
    even = np.pad(weights, [(0, 0)] * (weights.ndim - 1) + [(0, weights.shape[-1] % 2)])
    return np.asarray(even[..., ::2] & 15 | even[..., 1::2] << 4).astype(np.int8)
