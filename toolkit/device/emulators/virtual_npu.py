"""Puts the functional model of an NPU behind a virtual board's registers, and on its bus."""

from collections.abc import Iterable
from typing import Protocol

import unicorn as uc

from tinykiln.boards import Board
from tinykiln.boards.board import MemoryRange
from tinykiln.device.emulators.ethos_u import BusError, EthosU


class CoreMemory(Protocol):
    def mem_read(self, address: int, size: int) -> bytes | bytearray: ...

    def mem_write(self, address: int, data: bytes) -> None: ...


class BoardBus:
    """The board's memories, at the NPU's addresses for them. It cannot write the flash."""

    def __init__(self, core: CoreMemory, board: Board) -> None:
        self._core = core
        self._windows = board.npu_windows
        self._readable = list(board.memories.values())
        self._writable = [memory for memory in self._readable if memory is not board.flash]

    def read(self, address: int, size: int) -> bytes:
        return bytes(self._core.mem_read(self._locate(address, size, self._readable, "read"), size))

    def write(self, address: int, data: bytes) -> None:
        self._core.mem_write(self._locate(address, len(data), self._writable, "write"), bytes(data))

    def _locate(self, address: int, size: int, memories: Iterable[MemoryRange], verb: str) -> int:
        for window in self._windows:
            start = address - window.npu_origin + window.origin
            if window.holds(start, size) and any(memory.holds(start, size) for memory in memories):
                return start
        raise BusError(f"the NPU cannot {verb} {size:,} bytes at {address:#010x}")


class VirtualNpu:
    def __init__(self, core: uc.Uc, board: Board) -> None:
        assert board.npu
        self._model = EthosU(board.npu.name, BoardBus(core, board))
        core.mmio_map(board.npu.base, board.npu.registers.size, self._read, None, self._write, None)

    @property
    def fault(self) -> str | None:
        return self._model.fault

    def _read(self, _core: uc.Uc, offset: int, _size: int, _: None) -> int:
        return self._model.read_register(offset)

    def _write(self, _core: uc.Uc, offset: int, _size: int, value: int, _: None) -> None:
        self._model.write_register(offset, value)
