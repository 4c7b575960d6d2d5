"""The commands of the U55 and the U65."""

from tinykiln.device.emulators.ethos_u.commands import (
    PAYLOAD,
    SHARED_BITS,
    SHARED_OPERATIONS,
    SHARED_REGISTERS,
    CommandSet,
    numbered,
)

_REGISTERS = {
    **numbered(0x123, "", "PARALLEL_MODE"),
    **numbered(0x10D, "IFM_", "IB_END"),
    **numbered(0x12D, "", "AB_START"),
    **numbered(0x181, "IFM2_", "SCALAR"),
    **numbered(0x18D, "IFM2_", "IB_START"),
    **numbered(PAYLOAD | 0x25, "", "OPA_SCALE OPB_SCALE"),
    **numbered(PAYLOAD | 0x33, "DMA0_", "SKIP0 SKIP1"),
    **numbered(PAYLOAD | 0x92, "SCALE1_", "BASE LENGTH"),
}
_BITS = {
    "CONV": 0,
    "DMA_WAIT": 0xF,
    "KERNEL_WAIT": 3,
    "IFM_PRECISION": 0xC34D,
    "IFM2_PRECISION": 0x004D,
    "OFM_PRECISION": 0xC147,
    "IFM2_BROADCAST": 0x00C7,
    "PARALLEL_MODE": 1,
    "BLOCKDEP": 3,
    "OFM_SCALE": 0x3F,
    "OPA_SCALE": 0x3F,
    "OPB_SCALE": 0,
    **dict.fromkeys(["IFM_IB_END", "IFM2_IB_START", "AB_START", "OFM_BLK_WIDTH_M1"], 0x3F),
    "OFM_BLK_HEIGHT_M1": 0x1F,
    "OFM_BLK_DEPTH_M1": 0x7F,
}
COMMANDS = CommandSet(SHARED_OPERATIONS, SHARED_REGISTERS | _REGISTERS, SHARED_BITS | _BITS)
