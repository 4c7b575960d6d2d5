"""Turns a status of the NPU's driver into a message."""

import struct
from enum import IntEnum

from tinykiln.device.protocol.notes import EmulatorNotes
from tinykiln.errors import BoardError

REPORT = struct.Struct("<3I")
"""struct tinykiln_npu_report, which follows a failed run's result."""
PRODUCTS = ("ethos-u55", "ethos-u65", "ethos-u85")


class NpuFaultError(BoardError):
    """The right NPU is there, and it could not run the library's command stream or weights.

    This fails a validation, as wrong outputs do. Every other status is trouble with the board.
    """


class NpuStatus(IntEnum):
    """As in tinykiln_npu.h."""

    NOT_INITIALIZED = 101
    ABSENT = 102
    WRONG_NPU = 103
    RESET_FAILED = 104
    DENIED = 105
    NO_FAST_MEMORY = 106
    MISALIGNED = 107
    UNREACHABLE = 108
    BAD_JOB = 109
    TIMEOUT = 120
    BUS_FAULT = 121
    BAD_COMMAND = 122
    BAD_WEIGHTS = 123
    ECC_FAULT = 124
    STOPPED_EARLY = 125
    ARM_DRIVER_FAILED = 126


_DAMAGED = "The library is probably damaged: compile the model again."
_MEMORY = "Check that the NPU can reach the arena and the constants; a TCM needs an alias, if it has one."
_BOARD_TROUBLE = {
    NpuStatus.NOT_INITIALIZED: (
        "The firmware has not initialized the NPU's driver",
        "Call tinykiln_npu_init, or ethosu_init for Arm's driver, before the agent serves.",
    ),
    NpuStatus.ABSENT: (
        "The firmware runs, but there is no NPU at its base address",
        "Check that address, and that the NPU has its power and its clock.",
    ),
    NpuStatus.WRONG_NPU: (
        "The driver refused the command stream, which was built for {built}: the board has {found}",
        "Compile for the board's NPU, with --npu or with npu.name in the board file.",
    ),
    NpuStatus.RESET_FAILED: ("The NPU does not come out of reset", "Check its power and its clock."),
    NpuStatus.DENIED: (
        "The NPU refused the security state or the privilege that the driver asked for",
        "Ask for the firmware's own, with npu.secure in the board file or in tinykiln_npu_config.",
    ),
    NpuStatus.NO_FAST_MEMORY: (
        "The model needs more fast memory than the NPU's driver was given",
        "Give it that memory, or compile with --memory-mode Shared_Sram.",
    ),
    NpuStatus.MISALIGNED: (
        "The arena, the constants or the fast memory is not aligned for the NPU",
        "Align each to 32 bytes.",
    ),
    NpuStatus.UNREACHABLE: ("The NPU cannot reach the arena, the constants or the fast memory", _MEMORY),
    NpuStatus.ECC_FAULT: ("The NPU found an ECC error in its own memory", "Check the board's power."),
}
_FAULTS = {
    NpuStatus.BAD_JOB: (
        "The NPU's driver cannot read the header of the command stream",
        "Build the firmware with the library and the driver of one `tinykiln compile`.",
    ),
    NpuStatus.TIMEOUT: ("The NPU did not finish in time{detail}", "Check the timeout, and the NPU's clock."),
    NpuStatus.BUS_FAULT: ("The NPU had a bus fault{detail}", _MEMORY),
    NpuStatus.BAD_COMMAND: ("The NPU met a command that it cannot run{detail}", _DAMAGED),
    NpuStatus.BAD_WEIGHTS: ("The NPU cannot decode the weights{detail}", _DAMAGED),
    NpuStatus.STOPPED_EARLY: ("The NPU stopped too early{detail}", _DAMAGED),
    NpuStatus.ARM_DRIVER_FAILED: ("Arm's driver could not run the command stream", "Its log has the reason."),
}


def npu_error(result: int, report: bytes, built_for: str | None, notes: EmulatorNotes) -> BoardError | None:
    """None if the result of a run is no status of the driver."""
    if result not in set(NpuStatus):
        return None
    status = NpuStatus(result)
    if status is NpuStatus.ABSENT and notes.lacks_npu:
        return BoardError(
            f"The firmware booted on {notes.lacks_npu}, but there is no NPU there, so nothing was validated.",
            "Use --board virtual-m55 or virtual-m55-u85 for a functional model of the NPU, "
            "or give the --port of the real board or of Arm's FVP.",
        )
    config, npu_status, offset = REPORT.unpack(report) if len(report) == REPORT.size else (0, 0, 0)
    text, remedy = (_BOARD_TROUBLE | _FAULTS)[status]
    detail = ""
    if npu_status:
        reason = notes.npu_fault()
        detail = f". The functional model says: {reason}" if reason else f", at byte {offset:,} of the stream"
    built = f"an {built_for}" if built_for else "one NPU"
    message = text.format(built=built, found=_other_npu(config, built_for), detail=detail)
    return (NpuFaultError if status in _FAULTS else BoardError)(f"{message}.", remedy)


def _other_npu(config: int, built_for: str | None) -> str:
    product, macs = config >> 28, 1 << (config & 0xF)
    if not config or product >= len(PRODUCTS):
        return "another"
    name = f"{PRODUCTS[product]}-{macs}"
    return "another revision" if name == built_for else f"an {name}"
