"""Simulated chips behind a simulated debug probe, on which pyOCD runs its own flash algorithms.

Unicorn is the core. The debug port follows Arm's ADIv5, and the flash controllers follow the nRF52840's
product specification and the STM32F429's reference manual: flash must be unlocked and erased, and a
write can only clear bits.
"""

import ctypes
import itertools
from collections import defaultdict

import unicorn as uc
from pyocd.core.exceptions import TransferFaultError
from pyocd.probe.debug_probe import DebugProbe
from unicorn import arm_const as arm

RAM, ROM_TABLE, SCS = 0x2000_0000, 0xE00F_F000, 0xE000_E000
CPUID, AIRCR, DHCSR, DCRSR, DCRDR, DEMCR = (SCS + at for at in (0xD00, 0xD0C, 0xDF0, 0xDF4, 0xDF8, 0xDFC))
MVFR0 = SCS + 0xF40
CORE_REGISTERS = [
    getattr(arm, f"UC_ARM_REG_{name}")
    for name in (*(f"R{n}" for n in range(13)), "SP", "LR", "PC", "XPSR", "SP")
]


def _component(base, component_class, part):
    identity = [0x04, 0, 0, 0, part & 0xFF, 0xB0 | part >> 8, 0x0B, 0, 0x0D, component_class << 4, 0x05, 0xB1]
    return {base + 0xFD0 + 4 * index: byte for index, byte in enumerate(identity)}


class Chip:
    """It starts full of older firmware. A write at `worn_address` loses a bit."""

    controller = origin = size = None
    access_ports = 1

    def __init__(self, worn_address=None, locked=False):
        self.flash = bytearray(b"\xa5" * self.size)
        self.worn_address, self.locked = worn_address, locked
        self.erased, self.halted, self.starts = [], False, 0
        self.registers = defaultdict(int, _component(ROM_TABLE, 1, 0x4C4) | _component(SCS, 14, 0x00C))
        self.registers |= {ROM_TABLE: 0xFFF0_F003, CPUID: 0x410F_C241, MVFR0: 0x1011_0021}
        self.core = uc.Uc(uc.UC_ARCH_ARM, uc.UC_MODE_THUMB)
        self.core.ctl_set_cpu_model(arm.UC_CPU_ARM_CORTEX_M4)
        self.core.ctl_set_tcg_buffer_size(4 << 20)  # or each chip holds 1 GiB of address space
        self.ram = ctypes.create_string_buffer(256 << 10)
        self.core.mem_map_ptr(RAM, len(self.ram), uc.UC_PROT_ALL, self.ram)
        for base, size in ((self.origin, self.size), (0x4000_0000, 1 << 20)):
            self.core.mmio_map(
                base,
                size,
                lambda _, offset, size, base: self.read(base + offset, size),
                base,
                lambda _, offset, size, value, base: self.write(base + offset, size, value),
                base,
            )
        self.core.hook_add(uc.UC_HOOK_INTR, self._breakpoint)

    def read(self, address, size):
        if 0 <= (offset := address - self.origin) < self.size:
            return int.from_bytes(self.flash[offset : offset + size], "little")
        if address >> 28 == 2:
            return int.from_bytes(self.core.mem_read(address, size), "little")
        if address == DHCSR:
            return 1 << 16 | self.halted << 17 | self.halted << 1 | self.registers[DHCSR] & 0xD
        return self.registers[address]

    def write(self, address, size, value):
        if 0 <= (offset := address - self.origin) < self.size:
            if self.may_program(size):
                for at, byte in enumerate(value.to_bytes(size, "little"), offset):
                    self.flash[at] &= byte ^ (self.origin + at == self.worn_address)
        elif address >> 28 == 2:
            self.core.mem_write(address, value.to_bytes(size, "little"))
        elif 0 <= address - self.controller < 0x600:
            self.control(address - self.controller, value)
        else:
            self.registers[address] = value
            self._debug(address, value)

    def start(self):
        self.starts += 1

    def stop(self):
        pass

    def run(self):
        """For the time of one access by the probe."""

    def erase(self, offset, size):
        self.flash[offset : offset + size] = b"\xff" * size
        self.erased.append(range(offset, offset + size))

    def _debug(self, address, value):
        if address == DHCSR and value & 2:
            self.halted = True
        elif address == DHCSR and self.halted:
            self.halted, pc = False, self.core.reg_read(arm.UC_ARM_REG_PC)
            if pc >> 28 == 2:
                self.core.ctl_flush_tb()
                self.core.emu_start(pc | 1, until=0, count=50_000_000)
            else:
                self.start()
        elif address == DCRSR and (number := value & 0x7F) < len(CORE_REGISTERS):
            if value >> 16:
                self.core.reg_write(CORE_REGISTERS[number], self.registers[DCRDR] | (number == 15))
            else:
                self.registers[DCRDR] = self.core.reg_read(CORE_REGISTERS[number]) | (number == 16) << 24
        elif address == AIRCR and value & 5:
            self.core.reg_write(arm.UC_ARM_REG_PC, self.origin | 1)
            self.halted = bool(self.registers[DEMCR] & 1)
            self.stop()
            if not self.halted:
                self.start()

    def _breakpoint(self, core, _number, _):
        self.halted = True
        core.emu_stop()


class Nrf52840(Chip):
    target, controller, origin, size, access_ports = "nrf52840", 0x4001_E000, 0, 1 << 20, 2

    def __init__(self, **faults):
        super().__init__(**faults)
        part, variant, approtect = 0x1000_0100, 0x1000_0104, 0x1000_1208
        self.registers |= {self.controller + 0x400: 1, part: 0x52840, approtect: 0xFFFF_FFFF}
        self.registers |= {0x1000_0010: 4096, 0x1000_1014: 0xFFFF_FFFF}  # page size, boot loader
        self.registers[variant] = int.from_bytes(b"AAF0", "big")
        self.mode = 0

    def may_program(self, size):
        return self.mode == 1 and size == 4

    def control(self, offset, value):
        if offset == 0x504:
            self.mode = value
        elif offset == 0x508 and self.mode == 2:
            self.erase(value, 4096)
        elif offset == 0x50C and self.mode == 2:
            self.erase(0, self.size)

    def reachable(self, address):
        return not self.locked


class Stm32f429(Chip):
    target, controller, origin, size = "stm32f429xi", 0x4002_3C00, 0x0800_0000, 2 << 20
    SECTORS = [kib << 10 for kib in (16, 16, 16, 16, 64, *[128] * 7)] * 2
    KEYS, LOCK = (0x4567_0123, 0xCDEF_89AB), 1 << 31

    def __init__(self, **faults):
        super().__init__(**faults)
        self.cr, self.last_key = self.controller + 0x10, None
        self.registers |= {self.cr: self.LOCK, self.controller + 0x14: 0x0FFF_AAED, 0xE004_2000: 0x2001_6419}

    def may_program(self, size):
        return self.registers[self.cr] & 1 and size == 1 << (self.registers[self.cr] >> 8 & 3)

    def control(self, offset, value):
        if offset == 0x04:
            if (self.last_key, value) == self.KEYS:
                self.registers[self.cr] &= ~self.LOCK
            self.last_key = value
        elif offset == 0x10 and not self.registers[self.cr] & self.LOCK:
            self.registers[self.cr] = value & ~(1 << 16)
            if value >> 16 & 1 and value & 4:
                self.erase(0, self.size)
            elif value >> 16 & 1 and value & 2:
                sector = (value >> 3 & 15) + 12 * (value >> 7 & 1)
                self.erase([0, *itertools.accumulate(self.SECTORS)][sector], self.SECTORS[sector])

    def reachable(self, address):
        return not (self.locked and address >> 24 == self.origin >> 24)


class Stm32h743(Stm32f429):
    """Only enough of one to be identified, and to be found read-protected."""

    target = "stm32h743xx"

    def __init__(self, **faults):
        super().__init__(**faults)
        level = 0xBB00 if self.locked else 0xAA00
        self.registers |= {CPUID: 0x411F_C271, 0xE004_2000: 0, 0x5C00_1000: 0x2003_6450}
        self.registers |= {0x5200_2020: level, 0x5200_2120: level}


class Probe(DebugProbe):
    """A debug port with a memory access port and, on the nRF52840, Nordic's control port."""

    vendor_name, product_name = "Simulated", "probe"
    supported_wire_protocols = (DebugProbe.Protocol.DEFAULT, DebugProbe.Protocol.SWD)
    wire_protocol = DebugProbe.Protocol.SWD
    capabilities = frozenset({DebugProbe.Capability.MANAGED_AP_SELECTION})
    unique_id, is_open, in_reset, associated_board_info = "", False, False, None

    def __init__(self, chip, unique_id="683000001"):
        super().__init__()
        self.chip, self.unique_id = chip, unique_id
        self.csw, self.tar, self.power = 2, 0, 0

    def open(self):
        self.is_open = True

    def close(self):
        self.is_open = False

    def _ignore(self, *_):
        pass

    connect = disconnect = set_clock = reset = _ignore

    def write_dp(self, addr, data):
        if addr == 4:
            self.power = data & 0x5000_0000

    def assert_reset(self, asserted):
        self.in_reset = bool(asserted)

    def is_reset_asserted(self):
        return self.in_reset

    def read_dp(self, addr, now=True):
        value = {0: 0x2BA0_1477, 4: self.power | self.power << 1}.get(addr, 0)
        return value if now else lambda: value

    def read_ap(self, addr, now=True):
        port, register = addr >> 24, addr & 0xFF
        if port >= self.chip.access_ports:
            value = 0
        elif port == 1:
            value = {0xFC: 0x0288_0000, 0x0C: int(not self.chip.locked)}.get(register, 0)
        elif register == 0x0C:
            address, size = self._step()
            value = self.chip.read(address, size) << 8 * (address & 3)
        else:
            value = {0: self.csw | 0x40, 4: self.tar, 0xF8: ROM_TABLE | 3, 0xFC: 0x2477_0011}.get(register, 0)
        return value if now else lambda: value

    def write_ap(self, addr, data):
        if addr == 0x0100_0004 and data:
            self.chip.erase(0, self.chip.size)
            self.chip.locked = False
        elif addr == 0:
            self.csw = data
        elif addr == 4:
            self.tar = data
            self.chip.run()
        elif addr == 0x0C:
            address, size = self._step()
            self.chip.write(address, size, data >> 8 * (address & 3) & (1 << 8 * size) - 1)

    def read_ap_multiple(self, addr, count=1, now=True):
        values = [self.read_ap(addr) for _ in range(count)]
        return values if now else lambda: values

    def write_ap_multiple(self, addr, values):
        for value in values:
            self.write_ap(addr, value)

    def _step(self):
        address, size = self.tar, 1 << (self.csw & 7)
        if not self.chip.reachable(address):
            raise TransferFaultError
        self.tar += size * bool(self.csw & 0x30)
        return address, size
