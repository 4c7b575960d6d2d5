"""A convolution's weights, biases and scales, from the order in which the NPU consumes them."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tinykiln.device.emulators.ethos_u.commands import Registers
from tinykiln.device.emulators.ethos_u.faults import Fault, require_at_most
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
from tinykiln.device.emulators.ethos_u.weight_stream import decompress

INPUT_GROUP = 8
_RECORD = np.dtype([("bias", "<u4"), ("bias_top", "i1"), ("multiplier", "<u4"), ("shift", "u1")])


class _Order(NamedTuple):
    """Of one core's weights."""

    kernel: KernelGeometry
    outputs: int
    block_depth: int
    output_group: int

    def input_blocks(self) -> list[tuple[range, int]]:
        """The channels of each, and how many are stored."""
        kernel = self.kernel
        if kernel.is_depthwise:
            return [(range(1), 1)]
        if kernel.is_part_kernel:
            return [(block, round_up(len(block), INPUT_GROUP)) for block in spans(kernel.inputs, 16)]
        depth = 32 if kernel.input_bits == 8 else 16
        return [(block, depth) for block in spans(kernel.inputs, depth)]

    def sub_kernels(self) -> list[tuple[range, range, int]]:
        """The rows and columns of each, and how many positions are stored."""
        kernel = self.kernel
        step = 4 if kernel.is_depthwise else 32 // kernel.input_bits if kernel.is_part_kernel else 1
        return [
            (rows, columns, round_up(len(rows) * len(columns), step))
            for rows in kernel.row_spans()
            for columns in kernel.column_spans()
        ]

    def output_blocks(self) -> list[tuple[range, int]]:
        blocks = spans(self.outputs, self.block_depth)
        return [(block, round_up(len(block), self.output_group)) for block in blocks]


@lru_cache(maxsize=2048)
def _unpack(data: bytes, order: _Order) -> NDArray[np.int16]:
    kernel, group = order.kernel, order.output_group
    levels = order.output_blocks(), order.input_blocks(), order.sub_kernels()
    count = 1
    for level in levels:
        count *= sum(part[-1] for part in level)
    require_at_most(count, MAX_ELEMENTS, "weights")
    stream, start = decompress(data, count), 0
    weights = np.zeros((kernel.height, kernel.width, kernel.inputs, order.outputs), np.int16)
    for (outputs, wide), (inputs, deep), (rows, columns, positions) in product(*levels):
        stored = stream[start : start + wide * deep * positions]
        start += len(stored)
        lanes = min(deep, INPUT_GROUP)
        if kernel.is_part_kernel:
            block = stored.reshape(-1, wide // group, positions, group, lanes).transpose(2, 0, 4, 1, 3)
        else:
            block = stored.reshape(wide // group, positions, -1, group, lanes).transpose(1, 2, 4, 0, 3)
        used = block.reshape(positions, deep, wide)[: len(rows) * len(columns), : len(inputs), : len(outputs)]
        place = weights[tuple(slice(span.start, span.stop) for span in (rows, columns, inputs, outputs))]
        place[...] = used.reshape(place.shape)
    require_zero_padding(weights, stream)
    return weights


def _cores(registers: Registers, memory: NpuMemory, depth: int) -> Iterator[tuple[int, slice]]:
    """Each working core, and its output channels."""
    cores = registers.get("PARALLEL_MODE", 0) + 1
    if cores > memory.variant.cores:
        raise Fault("PARALLEL_MODE asks for two cores, and this NPU has one")
    for core in range(min(cores, depth)):
        yield core, slice(core, None, cores)


def read_weights(
    registers: Registers, memory: NpuMemory, kernel: KernelGeometry, depth: int
) -> NDArray[np.float64]:
    """By row, column, input channel and output channel."""
    weights = np.empty((kernel.height, kernel.width, kernel.inputs, depth))
    for core, channels in _cores(registers, memory, depth):
        block_depth = len(range(registers.count("OFM_BLK_DEPTH"))[channels])
        if not block_depth:
            raise Fault("a block of one channel cannot be shared by two cores")
        order = _Order(kernel, len(range(depth)[channels]), block_depth, memory.variant.output_group)
        weights[..., channels] = _unpack(read_stream(registers, memory, core), order)
    return weights


def read_scales(registers: Registers, memory: NpuMemory, depth: int) -> tuple[Values, Values, Values]:
    """The bias, multiplier and shift of each output channel."""
    records = np.empty(depth, _RECORD)
    for core, channels in _cores(registers, memory, depth):
        records[channels] = read_records(registers, memory, core, len(records[channels]), _RECORD)
    bias, bias_top, multiplier, shift = (records[name].astype(np.int64) for name in _RECORD.names or ())
    return bias + (bias_top << 32), multiplier, shift
