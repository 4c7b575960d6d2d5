"""A convolution's weights, biases and scales, from the order in which the U85 consumes them."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tinykiln.device.emulators.ethos_u.commands import Registers
from tinykiln.device.emulators.ethos_u.faults import Fault, WeightFault, require_at_most
from tinykiln.device.emulators.ethos_u.feature_map import MAX_ELEMENTS, Values
from tinykiln.device.emulators.ethos_u.kernel import (
    KernelGeometry,
    read_records,
    read_stream,
    require_zero_padding,
    round_up,
    spans,
)
from tinykiln.device.emulators.ethos_u.memory import NpuMemory
from tinykiln.device.emulators.ethos_u.u85.fast_weights import expand
from tinykiln.device.emulators.ethos_u.variants import NpuVariant
from tinykiln.device.emulators.ethos_u.weight_stream import decompress

FAST, SPARSE = 1 << 0, 1 << 4
CORE_CHANNELS = 4
"""The cores take turns at this many output channels."""
_MICROBLOCKS = {0: (1, 1), 1: (1, 2), 2: (1, 4), 3: (2, 2), 4: (2, 4), 5: (4, 4)}
_RECORDS = {
    32: np.dtype([("bias", "<i4"), ("multiplier", "<u4"), ("shift", "<u2")]),
    48: np.dtype([("bias", "<u4"), ("bias_top", "<i2"), ("multiplier", "<u2"), ("shift", "<u2")]),
}
"""By the accumulators' bits."""


class _SubKernel(NamedTuple):
    rows: list[int]
    columns: list[int]
    slots: list[int]
    """Where each of those positions is stored."""
    size: int
    """The slots, with those that are padding."""


class _Order(NamedTuple):
    """From the outermost: output block, input block, sub-kernel, input group, microblock, kernel position,
    run of input channels, output channel, and input channel.
    """

    kernel: KernelGeometry
    outputs: int
    block_depth: int
    microblock_depth: int
    is_sparse: bool
    variant: NpuVariant

    @property
    def lanes(self) -> int:
        """The input channels in a run."""
        return 1 if self.kernel.is_depthwise else 16 if self.is_sparse else 8

    @property
    def input_block(self) -> int:
        kernel = self.kernel
        if kernel.is_depthwise or kernel.is_part_kernel:
            return 1 if kernel.is_depthwise else 16
        if self.is_sparse:
            return 128 if kernel.input_bits == 8 else 64
        return 32 if self.variant.macs <= 256 and self.microblock_depth == 16 else 64

    @property
    def input_group(self) -> int:
        is_halved = self.kernel.is_part_kernel and self.kernel.input_bits == 16 and not self.is_sparse
        return 8 if is_halved else self.input_block

    @property
    def positions_at_once(self) -> int:
        kernel = self.kernel
        if kernel.is_part_kernel:
            return 10 if kernel.input_bits == 16 or self.is_sparse else 5
        return 10 if kernel.is_depthwise else 1

    def sub_kernels(self) -> Iterator[_SubKernel]:
        """Positions that a stride brings together come together, and every other row runs backwards."""
        kernel, macs, step = self.kernel, self.variant.macs, self.positions_at_once
        down, across = kernel.stride if step > 1 else (1, 1)
        is_tight = not kernel.is_depthwise or (kernel.input_bits == 8 and macs <= 256)
        pitch = step + (0 if is_tight else 2 if macs <= 512 else 6)
        for columns, rows in product(kernel.column_spans(), kernel.row_spans()):
            places = [
                (row, column)
                for y, x in product(range(down), range(across))
                for turn, row in enumerate(rows[y::down])
                for column in columns[x::across][:: -1 if turn % 2 else 1]
            ]
            slots = [n // step * pitch + n % step for n in range(len(places))]
            size = round_up(len(places), step) // step * pitch
            yield _SubKernel([y for y, _ in places], [x for _, x in places], slots, size)

    def blocks(self) -> Iterator[tuple[range, range]]:
        """Output and input channels. Every other output block takes the input blocks backwards."""
        inputs = spans(self.kernel.inputs, self.input_block)
        for turn, outputs in enumerate(spans(self.outputs, self.block_depth)):
            yield from product([outputs], inputs[:: -1 if turn % 2 else 1])

    def stored_count(self) -> int:
        wide = sum(round_up(len(x), self.microblock_depth) for x in spans(self.outputs, self.block_depth))
        return wide * round_up(self.kernel.inputs, self.input_group) * sum(x.size for x in self.sub_kernels())


def _merged(streams: tuple[bytes, ...], order: _Order, is_fast: bool) -> NDArray[np.int16]:
    """The cores' shares as one stream."""
    count, cores = order.stored_count(), order.variant.cores
    require_at_most(count, 4 * MAX_ELEMENTS, "stored weights")
    if is_fast:
        turn = order.microblock_depth * order.input_group * order.positions_at_once // cores
        shares = expand(streams[0], count).reshape(-1, cores, turn).swapaxes(0, 1)
    else:
        shares = np.stack([decompress(stream, count // cores) for stream in streams])
    return shares.reshape(cores, -1, CORE_CHANNELS * order.lanes).swapaxes(0, 1).ravel()


@lru_cache(maxsize=2048)
def _unpack(streams: tuple[bytes, ...], order: _Order, is_fast: bool) -> NDArray[np.int16]:
    kernel, group, depth = order.kernel, order.input_group, order.microblock_depth
    stream, start, sub_kernels = _merged(streams, order, is_fast), 0, list(order.sub_kernels())
    if order.is_sparse and np.count_nonzero(stream.reshape(-1, 4), axis=1).max() > 2:
        raise WeightFault("sparse weights have more than two in four that are not zero")
    weights = np.zeros((kernel.height, kernel.width, kernel.inputs, order.outputs), np.int16)
    for (outputs, inputs), part in product(order.blocks(), sub_kernels):
        wide, deep = round_up(len(outputs), depth), round_up(len(inputs), group)
        stored = stream[start : start + wide * deep * part.size]
        start += len(stored)
        block = stored.reshape(deep // group, wide // depth, part.size, -1, depth, order.lanes)
        block = block.transpose(2, 0, 3, 5, 1, 4).reshape(part.size, deep, wide)
        used = block[part.slots, : len(inputs), : len(outputs)]
        weights[part.rows, part.columns, inputs.start : inputs.stop, outputs.start : outputs.stop] = used
    require_zero_padding(weights, stream)
    return weights


def read_weights(
    registers: Registers, memory: NpuMemory, kernel: KernelGeometry, depth: int
) -> NDArray[np.float64]:
    """By row, column, input channel and output channel."""
    variant, form = memory.variant, registers["WEIGHT_FORMAT"]
    microblock = _MICROBLOCKS.get(registers.field("ACC_FORMAT", 8, 3))
    if microblock is None or microblock not in variant.microblocks:
        raise Fault(f"this NPU has no microblock {registers.field('ACC_FORMAT', 8, 3)}")
    if form and kernel.is_depthwise:
        raise Fault("a depthwise convolution has neither fast nor sparse weights")
    microblock_depth, block_depth = (
        variant.macs // (8 * microblock[0] * microblock[1]),
        registers.count("OFM_BLK_DEPTH"),
    )
    if block_depth % microblock_depth:
        raise Fault(f"a block of {block_depth} channels is not made of microblocks of {microblock_depth}")
    order = _Order(kernel, depth, block_depth, microblock_depth, bool(form & SPARSE), variant)
    streams = tuple(
        read_stream(registers, memory, core) for core in range(1 if form & FAST else variant.cores)
    )
    return _unpack(streams, order, bool(form & FAST)).astype(np.float64)


def read_scales(
    registers: Registers, memory: NpuMemory, depth: int, bits: int
) -> tuple[Values, Values, Values]:
    """The bias, multiplier and shift of each output channel, for accumulators of that many bits."""
    records = read_records(registers, memory, 0, depth, _RECORDS[bits])
    bias, multiplier, shift = (records[name].astype(np.int64) for name in ("bias", "multiplier", "shift"))
    if multiplier.max() >> (31 if bits == 32 else 15):
        raise Fault("a channel's multiplier has its top bit set")
    return bias if bits == 32 else bias + (records["bias_top"].astype(np.int64) << 32), multiplier, shift
