"""The simulated chips, with a core that also runs what is in their flash while a probe looks on."""

import struct
from functools import cache

import unicorn as uc
from unicorn import arm_const as arm

from support import chips
from support.desk import plug_in
from tinykiln.boards import find_board
from tinykiln.device.emulators.counters import BlockCounters

SYST_CVR, SLICE = 0x018, 20_000


@cache
def _timed_like(origin):
    board = find_board("virtual-m4")
    return board.model_copy(update={"flash": board.flash.model_copy(update={"origin": origin})})


class Running:
    """SysTick counts modelled cycles, but raises no interrupt."""

    cpu = None

    def stop(self):
        self.cpu = None

    def start(self):
        super().start()
        stack, entry = struct.unpack_from("<2I", self.flash)
        if self.cpu or entry - self.origin not in range(self.size):
            return
        cpu = self.cpu = uc.Uc(uc.UC_ARCH_ARM, uc.UC_MODE_THUMB)
        cpu.ctl_set_cpu_model(arm.UC_CPU_ARM_CORTEX_M4)
        cpu.ctl_set_tcg_buffer_size(8 << 20)
        cpu.mem_map(self.origin, self.size, uc.UC_PROT_READ | uc.UC_PROT_EXEC)
        cpu.mem_write(self.origin, bytes(self.flash))
        cpu.mem_map_ptr(chips.RAM, len(self.ram), uc.UC_PROT_READ | uc.UC_PROT_WRITE, self.ram)
        for base in (0x1000_0000, 0x4000_0000):
            cpu.mem_map(base, 1 << 20)
        counters = BlockCounters(cpu, _timed_like(self.origin))
        counters.enable(True)

        def read_system(_cpu, offset, *_):
            return -counters.timer.cycles % (1 << 24) if offset == SYST_CVR else 0

        cpu.mmio_map(chips.SCS, 4096, read_system, None, lambda *_: None, None)
        cpu.reg_write(arm.UC_ARM_REG_SP, stack)
        cpu.reg_write(arm.UC_ARM_REG_PC, entry)

    def run(self):
        if self.cpu and not self.halted:
            self.cpu.emu_start(self.cpu.reg_read(arm.UC_ARM_REG_PC) | 1, until=0xFFFF_FFFE, count=SLICE)

    def load(self, data):
        self.flash[: len(data)] = data
        self.stop()
        self.start()


class Nrf52840(Running, chips.Nrf52840):
    pass


class Stm32f429(Running, chips.Stm32f429):
    pass


def behind_probes(monkeypatch, *attached):
    monkeypatch.setattr("pyocd.coresight.coresight_target.CoreSightTarget.load_svd", lambda _: None)  # slow
    probes = [chips.Probe(chip, f"PROBE{number}") for number, chip in enumerate(attached, 1)]
    plug_in(monkeypatch, probes=probes)
    return probes
