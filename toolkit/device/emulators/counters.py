"""A virtual board's instruction and cycle counters: a timer, behind Unicorn's hooks."""

from ctypes import byref, c_size_t, c_uint64, c_void_p, cast

from unicorn import UC_HOOK_BLOCK, UC_HOOK_MEM_READ, UC_HOOK_MEM_WRITE, Uc, UcError
from unicorn import arm_const as arm
from unicorn.unicorn_py3.unicorn import uclib

from tinykiln.boards import Board
from tinykiln.device.emulators.timer import Timer, timer_library


class BlockCounters:
    """The hooks exist only while it is enabled. They are C functions, which `Uc.hook_add` cannot take."""

    def __init__(self, core: Uc, board: Board) -> None:
        self._core, self._flash = core, board.flash
        self._hooks: list[c_size_t] = []
        self.timer = Timer(board, core.mem_read)
        state = self.timer.state
        state.read_register = cast(uclib.uc_reg_read, c_void_p)
        state.write_register = cast(uclib.uc_reg_write, c_void_p)
        state.pc_name, state.status_name = arm.UC_ARM_REG_PC, arm.UC_ARM_REG_CPSR

    @property
    def enabled(self) -> bool:
        return bool(self._hooks)

    def enable(self, enabled: bool) -> None:
        """Call this only while the core is stopped."""
        while self._hooks:
            uclib.uc_hook_del(self._core._uch, self._hooks.pop())
        if enabled:
            self.timer.start()
            self._add_hook(UC_HOOK_BLOCK, "on_unicorn_block", 0, (1 << 32) - 1)
            if self.timer.watches_flash:
                self._add_hook(UC_HOOK_MEM_READ, "on_unicorn_access", self._flash.origin, self._flash.end - 1)
            for bank in self.timer.slow_banks:
                kinds = UC_HOOK_MEM_READ | UC_HOOK_MEM_WRITE * bank.cached
                self._add_hook(kinds, "on_unicorn_access", bank.origin, bank.end - 1)
        self._core.ctl_flush_tb()  # hooks are compiled into the translated code

    def _add_hook(self, kind: int, name: str, first: int, last: int) -> None:
        hook, function = c_size_t(), cast(timer_library()[name], c_void_p)
        arguments = kind, function, c_void_p(self.timer.pointer), c_uint64(first), c_uint64(last)
        if status := uclib.uc_hook_add(self._core._uch, byref(hook), *arguments):
            raise UcError(status)
        self._hooks.append(hook)
