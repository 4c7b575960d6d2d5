"""What Vela makes of a region, and the record that gives it to the driver."""

import struct
from dataclasses import dataclass, field
from typing import NamedTuple

CACHE_LINE = 32
"""The driver cleans and invalidates the scratch, so nothing else may share a line with it."""
_VERSION = 1
_HEADER = struct.Struct("<8I")
_PART_ALIGNMENT = 16
_STREAM_START = 32


def _rounded_up(size: int, multiple: int) -> int:
    return size + -size % multiple


class OperatorCost(NamedTuple):
    """Vela's estimate for one of the operations that it made of an operator."""

    operator: int
    """Its place among those compiled, or -1 for an operation that Vela cannot trace to one."""
    cycles: int
    compute_cycles: int
    """What it would take if it never waited for memory."""
    sram_bytes: int
    external_bytes: int
    """Read and written in flash or DRAM."""


@dataclass(frozen=True)
class Job:
    payload: bytes
    """The command stream, after a header that names the NPU which it is for."""
    weights: bytes
    scratch: int
    fast_memory: int
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    """With `inputs`, offsets in the scratch."""
    cycles: int
    weights_in_sram: bool
    scratch_on_axi1: bool
    costs: tuple[OperatorCost, ...] = field(default=(), compare=False)

    @property
    def stream(self) -> bytes:
        return self.payload[_STREAM_START:]

    @property
    def scratch_size(self) -> int:
        return _rounded_up(self.scratch, CACHE_LINE)

    @property
    def fast_size(self) -> int:
        return _rounded_up(self.fast_memory, CACHE_LINE)

    def record(self) -> bytes:
        """A `struct tinykiln_npu_job`, then the payload and the weights that it points to."""
        payload = self.payload.ljust(_rounded_up(len(self.payload), _PART_ALIGNMENT), b"\0")
        header = _HEADER.pack(
            _VERSION,
            _HEADER.size,
            len(self.payload),
            _HEADER.size + len(payload),
            len(self.weights),
            self.scratch_size,
            self.fast_size,
            self.weights_in_sram | self.scratch_on_axi1 << 1,
        )
        return header + payload + self.weights
