"""Models of the STM32s' clocks and power on Unicorn, which refuse what an emulator lets pass.

Each access must be to a known register whose clock is on, and may change only known fields. A status
field follows its cause only after it has been polled. After each write, the chip must be within its limits,
which are those of ST's headers and HAL for a 3.3 V supply.
"""

from collections import Counter

import unicorn
from unicorn import arm_const

from support import stm32_registers

MHZ = 1_000_000
PAGE = 4096
POLLS_TO_SETTLE = 3


class Chip:
    def __init__(self, board, image, stuck=None, preset=()):
        """`stuck` names a status field that never changes. `preset` gives fields other values at reset."""
        self.values = {name: register.reset for name, register in self.REGISTERS.items()}
        self.writes = []
        self._stuck, self._polls = stuck, Counter()
        self._settled_address = None  # of a register that polling no longer changes, to make long waits quick
        for field, value in dict(preset).items():
            self[field] = value
        self._core = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB)
        self._core.ctl_set_tcg_buffer_size(4 << 20)
        self._core.ctl_set_cpu_model(self.CORE)
        self._core.mem_map(board.flash.origin, board.flash.size)
        self._core.mem_map(board.ram.origin, board.ram.size)
        self._at = {register.address: register for register in self.REGISTERS.values()}
        for page in {address // PAGE * PAGE for address in self._at}:
            self._core.mmio_map(page, PAGE, self._read, page, self._write, page)
        self.restart(image)

    def restart(self, image):
        """Enter an image as a boot loader would, with the registers as they are."""
        self._image = image
        self._core.mem_write(image.flash.address, image.flash.data)
        self._core.ctl_flush_tb()
        self.call("kiln_on_reset")

    def call(self, function, argument=0):
        """Run until the function returns, or the agent waits for a byte."""
        address = {code.name: code.addresses.start for code in self._image.functions}
        self._core.reg_write(arm_const.UC_ARM_REG_SP, self._image.stack.stop)
        self._core.reg_write(arm_const.UC_ARM_REG_LR, address["kiln_read_byte"] | 1)
        self._core.reg_write(arm_const.UC_ARM_REG_R0, argument)
        self._core.emu_start(address[function] | 1, address["kiln_read_byte"], count=20_000_000)
        assert self._core.reg_read(arm_const.UC_ARM_REG_PC) == address["kiln_read_byte"], "it hangs"
        low, high = map(self._core.reg_read, (arm_const.UC_ARM_REG_R0, arm_const.UC_ARM_REG_R1))
        return high << 32 | low

    def __getitem__(self, field):
        register, bits = self._locate(field)
        return self.values[register] >> bits.start & (1 << len(bits)) - 1

    def __setitem__(self, field, value):
        register, bits = self._locate(field)
        self.values[register] ^= (self[field] ^ value) << bits.start

    def written(self, register):
        return [value for name, value in self.writes if name == register]

    def baud(self, usart):
        clock = 256 * self.apb_hz(1) if usart == "LPUART1" else self.apb_hz(2 if usart[-1] in "16" else 1)
        return clock / self.values[f"{usart}.BRR"]

    def _locate(self, field):
        register, _, name = field.rpartition(".")
        return register, self.REGISTERS[register].fields[name]

    def _reach(self, address):
        assert address in self._at, f"no register is at {address:#x}"
        register = self._at[address]
        gate = register.name.partition(".")[0] + "EN"
        for control in self.REGISTERS.values():
            if "ENR" in control.name and gate in control.fields:
                assert self[f"{control.name}.{gate}"], f"{register.name} has no clock"
        return register

    def _read(self, _core, offset, _size, page):
        if page + offset == self._settled_address:
            return self.values[self._at[page + offset].name]
        register = self._reach(page + offset)
        unsettled = {
            field: value
            for field, value in self.status().items()
            if field.startswith(f"{register.name}.") and field != self._stuck and self[field] != value
        }
        for field, value in unsettled.items():
            self._polls[field] += 1
            if self._polls[field] % POLLS_TO_SETTLE == 0:
                self[field] = value
        self._settled_address = None if unsettled else register.address
        return self.values[register.name]

    def _write(self, _core, offset, _size, value, page):
        register = self._reach(page + offset)
        known = sum(1 << bit for bits in register.fields.values() for bit in bits)
        changed = value ^ self.values[register.name]
        assert not changed & ~known, f"{value:#x} changes other bits of {register.name}"
        status = {field: self[field] for field in self.status()}
        if changed:
            if register.name.endswith((".BRR", ".CR3")) and "ART" in register.name:
                assert not self[register.name[:-3] + "CR1.UE"], "the USART is running"
            self.check_change(register.name, changed)
        self.values[register.name] = value
        for field, kept in status.items():
            self[field] = kept
        self.writes.append((register.name, value))
        self._settled_address = None
        self.after_write(register.name, changed)


def _divisor(prescaler, width):
    """A prescaler's top bit turns it on, and the others give a power of two."""
    on, power = divmod(prescaler, 1 << width - 1)
    return 2 << power if on else 1


class Stm32F4(Chip):
    REGISTERS, CORE = stm32_registers.F4, arm_const.UC_CPU_ARM_CORTEX_M4

    def status(self):
        return {
            "RCC.CR.HSIRDY": self["RCC.CR.HSION"],
            "RCC.CR.PLLRDY": self["RCC.CR.PLLON"],
            "RCC.CFGR.SWS": self["RCC.CFGR.SW"],
            "PWR.CSR.VOSRDY": self["RCC.CR.PLLON"],
            "PWR.CSR.ODRDY": self["PWR.CR.ODEN"],
            "PWR.CSR.ODSWRDY": self["PWR.CR.ODSWEN"],
        }

    def vco_hz(self):
        assert self["RCC.PLLCFGR.PLLSRC"] == 0
        assert 1 * MHZ <= 16 * MHZ / self["RCC.PLLCFGR.PLLM"] <= 2 * MHZ
        return 16 * MHZ * self["RCC.PLLCFGR.PLLN"] / self["RCC.PLLCFGR.PLLM"]

    def core_hz(self):
        on_pll = 2 in (self["RCC.CFGR.SW"], self["RCC.CFGR.SWS"])
        source = self.vco_hz() / (2 * self["RCC.PLLCFGR.PLLP"] + 2) if on_pll else 16 * MHZ
        return source / _divisor(self["RCC.CFGR.HPRE"], 4)

    def apb_hz(self, bus):
        return self.core_hz() / _divisor(self[f"RCC.CFGR.PPRE{bus}"], 3)

    def check_change(self, register, changed):
        if register == "RCC.PLLCFGR" or (register == "PWR.CR" and changed & 0xC000):
            assert not self["RCC.CR.PLLON"] | self["RCC.CR.PLLRDY"], f"{register} changes while the PLL runs"

    def after_write(self, _register, _changed):
        if self["RCC.CR.PLLON"]:
            assert 100 * MHZ <= self.vco_hz() <= 432 * MHZ
            assert 2 <= self["RCC.PLLCFGR.PLLQ"] >= self.vco_hz() / (48 * MHZ)
        assert self["PWR.CR.ODSWEN"] <= self["PWR.CSR.ODRDY"]
        if self.core_hz() > 16 * MHZ:
            assert (self["RCC.CR.PLLRDY"], self["PWR.CR.VOS"], self["PWR.CSR.VOSRDY"]) == (1, 3, 1)
        assert self.core_hz() <= self.MHZ_BY_LATENCY[self["FLASH.ACR.LATENCY"]] * MHZ
        assert self.core_hz() <= 168 * MHZ or self["PWR.CSR.ODSWRDY"]
        assert self.apb_hz(1) <= self.APB1_MHZ * MHZ
        assert self.apb_hz(2) <= 2 * self.APB1_MHZ * MHZ


class Stm32F411(Stm32F4):
    MHZ_BY_LATENCY, APB1_MHZ = (30, 64, 90, 100), 50

    def check_change(self, register, changed):
        assert register != "PWR.CR" or changed < 1 << 16, "the F411 has no overdrive"
        super().check_change(register, changed)


class Stm32F429(Stm32F4):
    MHZ_BY_LATENCY, APB1_MHZ = (30, 60, 90, 120, 150, 180), 45


class Stm32H743(Chip):
    REGISTERS, CORE = stm32_registers.H7, arm_const.UC_CPU_ARM_CORTEX_M7
    AXI_MHZ_BY_LATENCY = (70, 140, 210, 225, 240, 240, 240, 240)
    APB_PRESCALERS = ("D2CFGR.D2PPRE1", "D2CFGR.D2PPRE2", "D1CFGR.D1PPRE", "D3CFGR.D3PPRE")

    def status(self):
        supplied = int(self["PWR.CR3.LDOEN"] and not self["PWR.CR3.SCUEN"])
        return {
            "RCC.CR.HSIRDY": self["RCC.CR.HSION"],
            "RCC.CR.PLL1RDY": self["RCC.CR.PLL1ON"],
            "RCC.CFGR.SWS": self["RCC.CFGR.SW"],
            "PWR.CSR1.ACTVOSRDY": supplied,
            "PWR.D3CR.VOSRDY": supplied,
        }

    def hsi_hz(self):
        return 64 * MHZ >> self["RCC.CR.HSIDIV"]

    def vco_hz(self):
        assert self["RCC.PLLCKSELR.PLLSRC"] == 0
        reference = self.hsi_hz() / self["RCC.PLLCKSELR.DIVM1"]
        assert MHZ << self["RCC.PLLCFGR.PLL1RGE"] <= reference <= 2 * MHZ << self["RCC.PLLCFGR.PLL1RGE"]
        return reference * (self["RCC.PLL1DIVR.DIVN1"] + 1)

    def core_hz(self):
        on_pll = 3 in (self["RCC.CFGR.SW"], self["RCC.CFGR.SWS"])
        return self.vco_hz() / (self["RCC.PLL1DIVR.DIVP1"] + 1) if on_pll else self.hsi_hz()

    def axi_hz(self):
        return self.core_hz() / _divisor(self["RCC.D1CFGR.HPRE"], 4)

    def apb_hz(self, bus):
        return self.axi_hz() / _divisor(self[f"RCC.{self.APB_PRESCALERS[bus - 1]}"], 3)

    def check_change(self, register, _changed):
        if register.startswith("RCC.PLL"):
            assert not self["RCC.CR.PLL1ON"] | self["RCC.CR.PLL1RDY"], f"{register} changes while it runs"
        if register == "PWR.D3CR":
            assert self["PWR.CSR1.ACTVOSRDY"]
        if register == "SYSCFG.PWRCR":
            assert self["DBGMCU.IDC.REV_ID"] >= 0x2000
            assert (self["PWR.D3CR.VOS"], self["PWR.D3CR.VOSRDY"]) == (3, 1)

    def after_write(self, register, changed):
        if changed and register in ("PWR.D3CR", "SYSCFG.PWRCR"):
            self["PWR.D3CR.VOSRDY"] = 0
        if self["RCC.CR.PLL1ON"]:
            assert 192 * MHZ <= self.vco_hz() <= (960 if self["SYSCFG.PWRCR.ODEN"] else 836) * MHZ
        if self.core_hz() > 64 * MHZ:
            assert (self["RCC.CR.PLL1RDY"], self["RCC.PLLCFGR.DIVP1EN"]) == (1, 1)
            assert (self["PWR.D3CR.VOS"], self["PWR.D3CR.VOSRDY"]) == (3, 1)
        rated = (480 if self["SYSCFG.PWRCR.ODEN"] else 400) * MHZ
        assert self.core_hz() <= rated
        assert self.axi_hz() <= min(rated / 2, self.AXI_MHZ_BY_LATENCY[self["FLASH.ACR.LATENCY"]] * MHZ)
        assert all(self.apb_hz(bus) <= rated / 4 for bus in (1, 2, 3, 4))


class LowPowerChip(Chip):
    def status(self):
        return {
            "RCC.CR.HSIRDY": self["RCC.CR.HSION"],
            "RCC.CR.PLLRDY": self["RCC.CR.PLLON"],
            "RCC.CFGR.SWS": self["RCC.CFGR.SW"],
        }

    def core_hz(self):
        sources = {0: lambda: 4 * MHZ, 1: lambda: 16 * MHZ, 3: self.pll_hz}
        fastest = max(sources[self[f"RCC.CFGR.{field}"]]() for field in ("SW", "SWS"))
        return fastest / _divisor(self[f"{self.PRESCALERS}.HPRE"], 4)

    def apb_hz(self, bus):
        return self.core_hz() / _divisor(self[f"{self.PRESCALERS}.PPRE{bus}"], 3)

    def check_change(self, register, _changed):
        if register.startswith("RCC.PLL"):
            assert not self["RCC.CR.PLLON"] | self["RCC.CR.PLLRDY"], f"{register} changes while it runs"

    def _pll_hz(self, source, enabled, m, n, r):
        assert (source, enabled, self["RCC.CR.PLLRDY"]) == (2, 1, 1)
        assert 4 * MHZ <= 16 * MHZ / m <= 8 * MHZ
        assert 64 * MHZ <= 16 * MHZ / m * n <= 344 * MHZ
        return 16 * MHZ / m * n / r


class Stm32L4R5(LowPowerChip):
    REGISTERS, CORE, PRESCALERS = stm32_registers.L4, arm_const.UC_CPU_ARM_CORTEX_M4, "RCC.CFGR"
    last_hz = 0

    def pll_hz(self):
        source, enabled, m, n, r = (self[f"RCC.PLLCFGR.PLL{name}"] for name in ("SRC", "REN", *"MNR"))
        return self._pll_hz(source, enabled, m + 1, n, 2 * r + 2)

    def after_write(self, register, _changed):
        assert self.core_hz() <= 20 * MHZ * (self["FLASH.ACR.LATENCY"] + 1)
        if self.core_hz() > 80 * MHZ:
            assert (self["PWR.CR1.VOS"], self["PWR.CR5.R1MODE"]) == (1, 0)
            assert self.last_hz >= self.core_hz() / 2, "the regulator undershoots"
        assert self["PWR.CR2.IOSV"] or not register.startswith("GPIOG")
        self.last_hz = self.core_hz()


class Stm32U575(LowPowerChip):
    REGISTERS, CORE, PRESCALERS = stm32_registers.U5, arm_const.UC_CPU_ARM_CORTEX_M33, "RCC.CFGR2"

    def status(self):
        boosted = int(self["PWR.VOSR.BOOSTEN"] and self["RCC.PLL1CFGR.PLL1SRC"] == 2)
        settled = {"PWR.VOSR.VOSRDY": 1, "PWR.SVMSR.ACTVOSRDY": 1, "ICACHE.SR.BUSYF": 0}
        return super().status() | settled | {"PWR.VOSR.BOOSTRDY": boosted}

    def pll_hz(self):
        source, enabled, m = (self[f"RCC.PLL1CFGR.PLL1{name}"] for name in ("SRC", "REN", "M"))
        n, r = (self[f"RCC.PLL1DIVR.PLL1{name}"] for name in "NR")
        return self._pll_hz(source, enabled, m + 1, n + 1, r + 1)

    def check_change(self, register, changed):
        super().check_change(register, changed)
        assert register != "RCC.PLL1CFGR" or not self["PWR.VOSR.BOOSTEN"]

    def after_write(self, register, changed):
        if register == "PWR.VOSR" and changed & 3 << 16:
            self["PWR.VOSR.VOSRDY"] = self["PWR.SVMSR.ACTVOSRDY"] = 0
        step = 32 if self["PWR.VOSR.VOS"] == 3 and self["PWR.SVMSR.ACTVOSRDY"] else 8
        assert self.core_hz() <= step * MHZ * (self["FLASH.ACR.LATENCY"] + 1)
        assert self.core_hz() <= 55 * MHZ or self["PWR.VOSR.BOOSTRDY"]
