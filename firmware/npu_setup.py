"""What an image needs from its board in order to drive an NPU."""

from tinykiln.boards import Board
from tinykiln.errors import InputError
from tinykiln.targets.library import Library

BASE_TIMEOUT_MS = 1000
SLOWEST_MACS_PER_MS, SLOWEST_BYTES_PER_MS = 20_000, 1000
"""Far below what the smallest NPU does on an FPGA."""
VIRTUAL_CPU_HZ = 1_000_000
"""Polling tells the time by it. Each poll of a virtual board's registers is a call into Python."""


def calls_npu(library: Library) -> bool:
    return bool(library.npu and library.npu.regions)


def check_npu(library: Library, board: Board) -> None:
    if library.npu is None:
        return
    name, needed = library.npu.name, library.npu.fast_memory
    compile_again = f"Compile the model with --board {board.name} and no --npu"
    if board.npu is None:
        raise InputError(
            f"The library is for an {name}, and {board.name} has no NPU.",
            f"{compile_again}, or use a board that has one, such as virtual-u55 or virtual-u85.",
        )
    if board.npu.name != name:
        raise InputError(
            f"The library is for an {name}, and {board.name} has an {board.npu.name}.",
            f'{compile_again}, or extend the board with npu.name = "{name}" (docs/boards.md).',
        )
    size = board.npu.fast_memory.size if board.npu.fast_memory else 0
    if needed > size:
        raise InputError(
            f"In the memory mode {library.npu.memory_mode} the library needs {needed:,} bytes of fast "
            f"memory, and {board.name} has {f'{size:,}' if size else 'none'}.",
            "Compile it with the board's own memory mode, or set npu.fast_memory in a board file.",
        )


def npu_macros(library: Library, board: Board) -> dict[str, int | str]:
    """For c/npu_setup.c."""
    assert library.npu
    assert board.npu
    fast = board.npu.fast_memory
    work = library.npu.macs // SLOWEST_MACS_PER_MS + (library.flash + library.arena) // SLOWEST_BYTES_PER_MS
    return {
        "KILN_NPU": 1,
        "NPU_BASE": board.npu.base,
        "NPU_FAST_MEMORY": fast.origin if fast else 0,
        "NPU_FAST_MEMORY_SIZE": fast.size if fast else 0,
        "NPU_TIMEOUT_MS": BASE_TIMEOUT_MS + work,
        "NPU_CPU_HZ": VIRTUAL_CPU_HZ
        if board.emulator and not board.driver.for_silicon
        else board.clock_hz or 0,
        "NPU_NON_SECURE": int(not board.npu.secure),
        "NPU_WINDOWS": ", ".join(f"{{{w.origin}, {w.size}, {w.npu_origin}}}" for w in board.npu_windows),
    }
