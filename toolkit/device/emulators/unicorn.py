"""The virtual boards: a Unicorn core with a UART and counters, on a thread, behind a loopback socket.

The core runs until its firmware sleeps in WFI. Only then does the board talk to the host, switch
its counters, or enter the fault handler, which Unicorn does not do by itself.
boards/drivers/virtual.c is the firmware's side of the registers. An NPU runs a whole job within the
write that starts it, so the counters see only the CPU's part.
"""

import socket
import struct
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import unicorn as uc
from unicorn import arm_const as arm

from tinykiln.boards import Board
from tinykiln.boards.board import BoardBank
from tinykiln.device.emulators.bus import Bus
from tinykiln.device.emulators.counters import BlockCounters
from tinykiln.device.protocol import fault
from tinykiln.errors import InputError
from tinykiln.firmware import Image

if TYPE_CHECKING:
    from tinykiln.device.emulators.virtual_npu import VirtualNpu

CORES = {
    "cortex-m0": arm.UC_CPU_ARM_CORTEX_M0,
    "cortex-m0plus": arm.UC_CPU_ARM_CORTEX_M0,
    "cortex-m3": arm.UC_CPU_ARM_CORTEX_M3,
    "cortex-m4": arm.UC_CPU_ARM_CORTEX_M4,
    "cortex-m7": arm.UC_CPU_ARM_CORTEX_M7,
    "cortex-m33": arm.UC_CPU_ARM_CORTEX_M33,
}
PAGE = 1024
PERIPHERALS = 0x4000_0000
EXTERNAL_MEMORY = range(0x6000_0000, 0xA000_0000)
NPU_BASES = range(PERIPHERALS + PAGE, EXTERNAL_MEMORY.start, PAGE)
COUNTER_ENABLE, INSTRUCTIONS, CYCLES = 0x04, 0x08, 0x10
SYSTEM_CONTROL, CFSR, BFAR = 0xE000_E000, 0xE000_ED28, 0xE000_ED38
FRAME = [getattr(arm, f"UC_ARM_REG_{name}") for name in ("R0", "R1", "R2", "R3", "R12", "LR", "PC", "XPSR")]
RETURN_TO_THREAD = 0xFFFF_FFF9
FAULT_STATUS = {
    uc.UC_ERR_INSN_INVALID: fault.UNDEFINED,
    uc.UC_ERR_FETCH_UNMAPPED: fault.BAD_FETCH,
    uc.UC_ERR_FETCH_PROT: fault.BAD_FETCH,
}
POLL_SECONDS = 0.05


def check_board(board: Board) -> None:
    if board.cpu not in CORES:
        raise InputError(f"Unicorn has no {board.cpu}.", f"Use mps3-an547, or one of: {', '.join(CORES)}.")
    external = [
        x for x in board.banks.values() if x.origin in EXTERNAL_MEMORY and x.end <= EXTERNAL_MEMORY.stop
    ]
    if max(memory.end for memory in board.memories.values() if memory not in external) > PERIPHERALS:
        message = f"The memory of {board.name} overlaps its peripherals."
        raise InputError(message, f"Keep a virtual board's flash and RAM below {PERIPHERALS:#x}.")
    if board.npu and board.npu.base not in NPU_BASES:
        span = f"from {NPU_BASES.start:#x} to {NPU_BASES[-1]:#x}"
        raise InputError(
            f"The NPU of {board.name} is outside the address range of its peripherals.",
            f"Give an npu.base {span}.",
        )


@contextmanager
def running(machine: "Machine") -> Iterator[str]:
    """Run a machine, and give the pyserial URL of its UART. Afterwards it is closed."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(POLL_SECONDS)
        thread = threading.Thread(target=machine.serve, args=(server,), name="virtual board", daemon=True)
        thread.start()
        try:
            yield f"socket://127.0.0.1:{server.getsockname()[1]}"
        finally:
            while thread.is_alive():  # a stop is lost if it comes just before the core starts
                machine.stop()
                thread.join(POLL_SECONDS)
            machine.close()


class Machine:
    def __init__(self, board: Board, image: Image) -> None:
        self._board = board
        self._stopping = False
        self._wants_counting = False
        self._latched_high_word = 0
        self._bad_address: int | None = None

        self._core = uc.Uc(uc.UC_ARCH_ARM, uc.UC_MODE_THUMB)  # UC_MODE_MCLASS would make every core an M33
        self._core.ctl_set_cpu_model(CORES[board.cpu])
        self._map_memory(image)
        page = range(PERIPHERALS, PERIPHERALS + PAGE)
        self._bus = Bus(self._core, page, self._read_register, self._write_register)
        self._npu: VirtualNpu | None = None
        if board.npu:
            from tinykiln.device.emulators import virtual_npu

            self._npu = virtual_npu.VirtualNpu(self._core, board)
        for segment in image.segments:
            self._core.mem_write(segment.address, segment.data)
        self._counters = BlockCounters(self._core, board)
        sp, reset, _, self._fault_handler = struct.unpack("<4I", self._core.mem_read(board.boot_address, 16))
        self._core.reg_write(arm.UC_ARM_REG_SP, sp)
        self._core.reg_write(arm.UC_ARM_REG_PC, reset)
        self._context_at_reset = self._core.context_save()

    def npu_fault(self) -> str | None:
        return self._npu.fault if self._npu else None

    def serve(self, server: socket.socket) -> None:
        """Run for one connection, until it closes or `stop` is called."""
        while not self._stopping:
            with suppress(TimeoutError), server.accept()[0] as host, suppress(ConnectionError):
                host.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                while self._run_until_idle() and self._exchange(host):
                    pass
                return

    def stop(self) -> None:
        self._stopping = True
        self._core.emu_stop()

    def close(self) -> None:
        """Free the engine, and the 1 GiB of address space that it holds. The core must have stopped.

        Unicorn leaves that to a finalizer, which its own callbacks keep waiting for the cycle collector.
        """
        for reference in weakref.getweakrefs(self._core):
            if isinstance(finalizer := reference.__callback__, weakref.finalize):
                finalizer()
        del self._core, self._counters, self._bus

    def _run_until_idle(self) -> bool:
        while not self._stopping:
            try:
                self._core.emu_start(self._core.reg_read(arm.UC_ARM_REG_PC) | 1, until=0)
            except uc.UcError as error:
                self._enter_fault_handler(error.errno)
                continue
            if self._wants_counting == self._counters.enabled:
                return True
            self._counters.enable(self._wants_counting)
        return False

    def _exchange(self, host: socket.socket) -> bool:
        host.settimeout(None)
        host.sendall(self._bus.take_sent())
        host.settimeout(POLL_SECONDS)
        while not self._stopping:
            with suppress(TimeoutError):
                data = host.recv(1 << 16)
                self._bus.receive(data)
                return bool(data)
        return False

    def _map_memory(self, image: Image) -> None:
        board, core = self._board, self._core
        code, data = uc.UC_PROT_READ | uc.UC_PROT_EXEC, uc.UC_PROT_READ | uc.UC_PROT_WRITE
        for key, memory in board.memories.items():
            rights = code if key == "flash" else data
            if isinstance(memory, BoardBank):
                rights = uc.UC_PROT_READ if memory.kind == "flash" else data
            if image.hot_code and memory.holds(image.hot_code.address, 1):
                rights |= uc.UC_PROT_EXEC
            core.mem_map(memory.origin, -(-memory.size // PAGE) * PAGE, rights)
        if board.boot_address != board.flash.origin:
            core.mem_map(board.boot_address, PAGE, code)
        core.mem_map(SYSTEM_CONTROL, 4 * PAGE, data)
        core.ctl_exits_enabled(True)  # with no exits listed, no address ends a run
        core.hook_add(uc.UC_HOOK_MEM_READ_INVALID | uc.UC_HOOK_MEM_WRITE_INVALID, self._note_bad_access)

    def _read_register(self, offset: int) -> int:
        if offset in (INSTRUCTIONS, CYCLES):
            timer = self._counters.timer
            count = timer.cycles if offset == CYCLES else timer.instructions
            self._latched_high_word, low_word = divmod(count, 1 << 32)
            return low_word
        return self._latched_high_word

    def _write_register(self, offset: int, value: int) -> None:
        if offset == COUNTER_ENABLE:
            self._wants_counting = bool(value)

    def _note_bad_access(self, _core: uc.Uc, _access: int, address: int, *_: object) -> bool:
        self._bad_address = address
        return False

    def _enter_fault_handler(self, error: int) -> None:
        core = self._core
        if self._bad_address is None:
            core.mem_write(CFSR, struct.pack("<I", FAULT_STATUS.get(error, 0)))
        else:
            core.mem_write(CFSR, struct.pack("<I", fault.BAD_ACCESS | fault.ADDRESS_VALID))
            core.mem_write(BFAR, struct.pack("<I", self._bad_address))
        frame = struct.pack("<8I", *map(core.reg_read, FRAME))
        sp = (core.reg_read(arm.UC_ARM_REG_SP) - len(frame)) & 0xFFFF_FFF8
        if self._board.ram.origin <= sp <= self._board.ram.end - len(frame):
            core.mem_write(sp, frame)
        core.context_restore(self._context_at_reset)  # leaves any IT block
        core.reg_write(arm.UC_ARM_REG_SP, sp)
        core.reg_write(arm.UC_ARM_REG_LR, RETURN_TO_THREAD)
        core.reg_write(arm.UC_ARM_REG_PC, self._fault_handler)
