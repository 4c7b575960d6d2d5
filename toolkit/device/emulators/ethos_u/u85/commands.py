"""The commands of the U85, but for branches and the DMA's strides and indices, which our jobs lack."""

from tinykiln.device.emulators.ethos_u.commands import (
    PAYLOAD,
    SHARED_BITS,
    SHARED_OPERATIONS,
    SHARED_REGISTERS,
    CommandSet,
    numbered,
)

_REGISTERS = SHARED_REGISTERS | {
    **numbered(0x108, "IFM_", "BROADCAST"),
    **numbered(0x12A, "RESIZE_", "X_SCALE_N_M1 Y_SCALE_N_M1 X_OFFSET Y_OFFSET"),
    **numbered(0x12E, "", "WEIGHT_FORMAT"),
    **numbered(PAYLOAD | 0x25, "", "IFM_SCALE IFM2_SCALE OP_SCALAR"),
    **numbered(PAYLOAD | 0x92, "WEIGHT", "2_BASE 2_LENGTH 3_BASE 3_LENGTH"),
    **numbered(PAYLOAD | 0x96, "RESIZE_", "X_STEP Y_STEP"),
}
_BITS = {
    **{name: 0xFF for code, name in _REGISTERS.items() if code & PAYLOAD},
    **{name: 0 for name in _REGISTERS.values() if name.endswith(("_LENGTH", "_SCALAR"))},
    **{name: 7 for name in _REGISTERS.values() if name.endswith("_REGION")},
    "CONV": 1,
    "POOL": 7,
    "ELEMENTWISE": 0x3F,
    "RESIZE": 3,
    "DMA_WAIT": 3,
    "KERNEL_WAIT": 1,
    "IFM_UPSCALE": 3,
    "OFM_PRECISION": 0xFF47,
    "OFM_BLK_DEPTH_M1": 0x3FF,
    "OFM_SCALE": 0xE7FF,
    "ACC_FORMAT": 0x0771,
    "ACTIVATION": 0x10FF,
    "WEIGHT_FORMAT": 0x11,
    "BLOCKDEP": 7,
    "DMA0_DST_REGION": 0x107,
    **dict.fromkeys(["IFM_PRECISION", "IFM2_PRECISION"], 0xC04D),
    **dict.fromkeys(["IFM_BROADCAST", "IFM2_BROADCAST"], 0xF),
    **dict.fromkeys(["IFM_SCALE", "IFM2_SCALE"], 0x27FF),
    **dict.fromkeys(["OFM_BLK_WIDTH_M1", "OFM_BLK_HEIGHT_M1"], 0x7F),
    **dict.fromkeys(["RESIZE_X_SCALE_N_M1", "RESIZE_Y_SCALE_N_M1"], 0x7FF),
    **dict.fromkeys(["RESIZE_X_OFFSET", "RESIZE_Y_OFFSET"], 0xFFF),
    **dict.fromkeys(["RESIZE_X_STEP", "RESIZE_Y_STEP"], 0x7FFF),
}
COMMANDS = CommandSet(SHARED_OPERATIONS | {0x007: "RESIZE"}, _REGISTERS, SHARED_BITS | _BITS)
