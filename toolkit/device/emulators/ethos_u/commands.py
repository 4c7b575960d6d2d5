"""The command stream: words that set registers, and words that start an operation with them.

A word has its code in bits 9:0 and a parameter in bits 31:16. With bit 14, a payload word follows.
Names are Arm's, less the NPU_SET_ or NPU_OP_.
"""

import struct
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tinykiln.device.emulators.ethos_u.faults import Fault

PAYLOAD = 0x4000
ANY = 0xFFFF


def numbered(first: int, prefix: str, names: str) -> dict[int, str]:
    return {first + n: prefix + name for n, name in enumerate(names.split()) if name != "-"}


_PLACE = "BASE0 BASE1 BASE2 BASE3 STRIDE_X STRIDE_Y STRIDE_C"
_TILES = "WIDTH0_M1 HEIGHT0_M1 HEIGHT1_M1"
SHARED_OPERATIONS = {
    **numbered(0x000, "", "STOP IRQ CONV DEPTHWISE - POOL ELEMENTWISE"),
    **numbered(0x010, "", "DMA_START DMA_WAIT KERNEL_WAIT PMU_MASK"),
}
SHARED_REGISTERS = {
    **numbered(0x100, "IFM_", "PAD_TOP PAD_LEFT PAD_RIGHT PAD_BOTTOM DEPTH_M1 PRECISION - UPSCALE"),
    **numbered(0x109, "IFM_", f"ZERO_POINT {_TILES} - - REGION"),
    **numbered(0x111, "OFM_", "WIDTH_M1 HEIGHT_M1 DEPTH_M1 PRECISION"),
    **numbered(0x115, "OFM_", f"BLK_WIDTH_M1 BLK_HEIGHT_M1 BLK_DEPTH_M1 ZERO_POINT - {_TILES} - - REGION"),
    **numbered(0x120, "", "KERNEL_WIDTH_M1 KERNEL_HEIGHT_M1 KERNEL_STRIDE - ACC_FORMAT"),
    **numbered(0x125, "", "ACTIVATION ACTIVATION_MIN ACTIVATION_MAX WEIGHT_REGION SCALE_REGION"),
    **numbered(0x12F, "", "BLOCKDEP DMA0_SRC_REGION DMA0_DST_REGION DMA0_SIZE0 DMA0_SIZE1"),
    **numbered(0x180, "IFM2_", f"BROADCAST - - - - PRECISION - - - ZERO_POINT {_TILES} - - REGION"),
    **numbered(PAYLOAD | 0x00, "IFM_", _PLACE),
    **numbered(PAYLOAD | 0x10, "OFM_", _PLACE),
    **numbered(PAYLOAD | 0x20, "", "WEIGHT_BASE WEIGHT_LENGTH SCALE_BASE SCALE_LENGTH OFM_SCALE"),
    **numbered(PAYLOAD | 0x30, "DMA0_", "SRC DST LEN"),
    **numbered(PAYLOAD | 0x80, "IFM2_", _PLACE),
    **numbered(PAYLOAD | 0x90, "WEIGHT1_", "BASE LENGTH"),
}
SHARED_BITS = {
    "DEPTHWISE": 0,
    "DMA_START": 0,
    "PMU_MASK": 1,
    "KERNEL_STRIDE": 0x025F,
    **dict.fromkeys(["IFM_PAD_TOP", "IFM_PAD_LEFT"], 0x7F),
    **dict.fromkeys(["IFM_PAD_RIGHT", "IFM_PAD_BOTTOM"], 0xFF),
}


class Registers(dict[str, int]):
    """What the stream has set. A register with a payload has its parameter above bit 32."""

    def __missing__(self, name: str) -> int:
        raise Fault(f"the stream never set {name}")

    def count(self, name: str) -> int:
        return self[f"{name}_M1"] + 1

    def signed(self, name: str, bits: int = 16) -> int:
        sign = 1 << bits - 1
        return (self[name] + sign) % (2 * sign) - sign

    def field(self, name: str, first: int, bits: int) -> int:
        return self[name] >> first & (1 << bits) - 1

    def scale(self, name: str) -> tuple[int, int]:
        """The multiplier and the shift."""
        return self[name] & 0xFFFF_FFFF, self.field(name, 32, 6)


class NpuCommand(NamedTuple):
    name: str
    value: int
    end: int
    """The offset of the next command."""


class CommandSet(NamedTuple):
    operations: Mapping[int, str]
    registers: Mapping[int, str]
    parameter_bits: Mapping[str, int]
    """The bits that have a meaning here, where that is not all sixteen."""

    def decode(self, stream: bytes) -> Iterator[NpuCommand]:
        words = enumerate(struct.iter_unpack("<HH", stream), 1)
        for count, (code, value) in words:
            name = self.registers.get(code) or self.operations.get(code)
            if name is None:
                raise Fault(f"{code:#06x} is not a command")
            if value & ~self.parameter_bits.get(name, ANY):
                raise Fault(f"{name} with the parameter {value:#06x} is not modelled")
            if code & PAYLOAD:
                if (payload := next(words, None)) is None:
                    raise Fault(f"the stream ends inside {name}")
                count, (low, high) = payload
                value = value << 32 | high << 16 | low
            yield NpuCommand(name, value, 4 * count)
