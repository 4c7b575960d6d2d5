"""What the NPUs' ways of storing a convolution's weights and scales have in common."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tinykiln.device.emulators.ethos_u.commands import Registers
from tinykiln.device.emulators.ethos_u.faults import Fault, WeightFault
from tinykiln.device.emulators.ethos_u.memory import NpuMemory

SUB_KERNEL = 8


class KernelGeometry(NamedTuple):
    height: int
    width: int
    inputs: int
    """1 for a depthwise kernel."""
    dilation: tuple[int, int]
    stride: tuple[int, int]
    is_depthwise: bool
    is_part_kernel: bool
    input_bits: int

    def row_spans(self) -> list[range]:
        """Of the sub-kernels, into which a large kernel is cut."""
        return spans(self.height, SUB_KERNEL // self.dilation[0])

    def column_spans(self) -> list[range]:
        return spans(self.width, SUB_KERNEL // self.dilation[1])


def round_up(count: int, step: int) -> int:
    return count + -count % step


def spans(count: int, step: int) -> list[range]:
    return [range(start, min(start + step, count)) for start in range(0, count, step)]


def read_stream(registers: Registers, memory: NpuMemory, core: int) -> bytes:
    name = f"WEIGHT{core or ''}"
    base, length = registers[f"{name}_BASE"], registers[f"{name}_LENGTH"]
    if base % 16 or length % 16:
        raise Fault("the weights' address or length is no multiple of 16")
    return memory.read(registers["WEIGHT_REGION"], base, length)


def require_zero_padding(weights: NDArray[np.int16], stored: NDArray[np.int16]) -> None:
    if np.count_nonzero(weights) != np.count_nonzero(stored):
        raise WeightFault("the padding of the weights is not zero")


def read_records(
    registers: Registers, memory: NpuMemory, core: int, count: int, record: np.dtype[Any]
) -> NDArray[Any]:
    """Each channel's bias, multiplier and shift."""
    name = f"SCALE{core or ''}"
    size, length = count * record.itemsize, registers[f"{name}_LENGTH"]
    if length < size:
        raise Fault(f"the scales have {length:,} bytes, and the channels take {size:,}")
    data = memory.read(registers["SCALE_REGION"], registers[f"{name}_BASE"], length)
    records = np.frombuffer(data, record, count)
    if records["shift"].max() > 63:
        raise Fault("a channel's shift has more than 6 bits")
    return records
