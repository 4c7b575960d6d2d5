"""The keys of a board file for a bare chip, from what pyOCD knows of it."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from pyocd.core.memory_map import MemoryRegion
from pyocd.core.soc_target import SoCTarget
from pyocd.target import normalise_target_type_name

from tinykiln.boards.targets import find_target
from tinykiln.cores import CORES, Core, find_core
from tinykiln.errors import InputError

OWN_FIRMWARE = "Build the agent of `tinykiln compile --agent` into firmware from the vendor's SDK instead."
_EXTERNAL = "it boots from external flash, through a header that describes the flash on your board"
REFUSALS = {
    r"mimxrt|lpc43[1-5]0|lpc18[1-5]0|lpc54s?0\d\d|rw61|stm32n6": _EXTERNAL,
    r"rp2040": f"{_EXTERNAL} (a Pico has --board pico)",
    r"s32k3": "its boot ROM needs a boot header, and its RAM must be set up for error correction",
    r"cy8c6|cyb06|cyt[234]": "its Cortex-M0+ boots first, and has to start the other core",
    r"rtl8|s5js100|ncs36510|cc32|cc13|cc2[367]|da14": "its boot ROM takes only the vendor's own format",
    r"musca": "it is a test chip whose secure boot code sets up its memory",
    r"nrf5[34]|nrf9": "it must be trimmed, and have its debug port opened, by the vendor's start-up code",
}
"""Why an image that is only vectors and code cannot run, by the start of the chip's name."""
SRAM_BOUNDARY = 0x2000_0000
"""An unaligned access must not cross it, since another bus serves each side."""
LARGEST_MEMORY, KIB = 256 << 20, 1024
_ARCHITECTURES = list(dict.fromkeys(core.architecture for core in CORES.values()))
_RUNS_CODE_OF = {
    **dict.fromkeys(("m1", "sc000"), "m0"),
    **dict.fromkeys(("m0p", "m0+", "m23", "armv8mbl"), "m0plus"),
    **dict.fromkeys(("m35p", "star-mc1", "armv8mml"), "m33"),
    **dict.fromkeys(("m52", "star-mc3", "armv81mml"), "m55"),
    "sc300": "m3",
}


@dataclass(frozen=True)
class ChipCore:
    core: Core
    has_fpu: bool

    @staticmethod
    def named(name: str, fpu: bool, dsp: bool = True, helium: bool = True) -> "ChipCore | None":
        """The core of ours whose code it runs. Packs, SVD files and probes each spell names their own way."""
        short = re.sub(r"^(cortex-|c(?=m\d)|securcore )", "", name.strip().lower())
        if (core := CORES.get(f"cortex-{_RUNS_CODE_OF.get(short, short)}")) is None:
            return None
        if "helium" in core.features and not (helium and fpu):
            core = CORES["cortex-m33"]
        if core.name == "cortex-m33" and not dsp:
            core = CORES["cortex-m3"]
        return ChipCore(core, fpu and core.fpu is not None)


class UnknownCoreError(InputError):
    """Only a probe or the user can tell."""


def chip_keys(name: str, cpu: str | ChipCore | None = None, pack: Path | None = None) -> dict[str, Any]:
    """`cpu` is what the user or a probe says of the core."""
    target, name = find_target(name, pack), normalise_target_type_name(name.strip())
    boot = target.memory_map.get_boot_memory()
    if boot is None or not boot.is_flash:
        raise InputError(f"pyOCD has no flash algorithm for {name}, so it cannot be flashed.", OWN_FIRMWARE)
    if reason := next((why for start, why in REFUSALS.items() if re.match(start, name)), None):
        raise InputError(f"tinykiln cannot make firmware for {name}: {reason}.", OWN_FIRMWARE)
    description = _description(target)
    found = _chosen_core(name, cpu, _pack_core(target) or _described_core(description))
    header, defines = _start_up(name, target.vendor, description)
    return {
        "name": name[:64],
        "description": f"A bare {target.part_number or name}, on its reset clock",
        "cpu": found.core.name,
        "fpu": found.has_fpu,
        "flash": _memory(name, "flash", _flash(target, boot)),
        "ram": _memory(name, "RAM", _ram(target, boot, found.core)),
        "boot_header": header,
        "link": "probe",
        "driver": {"name": "generic", "defines": defines},
        "flasher": {"kind": "pyocd", "target": name} | ({"pack": pack.absolute()} if pack else {}),
    }


def ram_ranges(target: SoCTarget) -> list[range]:
    """The memory that can be read without being set up, with the likeliest place for variables first."""
    boot = target.memory_map.get_boot_memory()
    algorithm = getattr(boot, "algo", None) or {}
    loaded_at = algorithm.get("load_address", getattr(boot, "attributes", {}).get("_RAMstart"))
    regions = [each for each in target.memory_map if each.is_ram and each.is_default and not each.alias]
    ranges = [range(each.start, each.end + 1) for each in regions if each.start < 0x4000_0000]
    return sorted(ranges, key=lambda span: loaded_at is None or loaded_at not in span)


def _flash(target: SoCTarget, boot: MemoryRegion) -> range:
    """pyOCD has a region for each size of sector."""
    last = boot
    while (after := target.memory_map.get_region_for_address(last.end + 1)) and after.is_flash:
        last = after
    return range(boot.start, last.end + 1)


def _ram(target: SoCTarget, boot: MemoryRegion, core: Core) -> range:
    """The bank that the flash algorithm runs in, which must therefore work straight after a reset."""
    span = next(iter(ram_ranges(target)), range(0))
    if "thumb2" in core.features and SRAM_BOUNDARY in span[1:]:
        return max(range(SRAM_BOUNDARY, span.stop), range(span.start, SRAM_BOUNDARY), key=len)
    return span


def _memory(name: str, kind: str, span: range) -> dict[str, int]:
    origin = -(-span.start // KIB) * KIB
    if origin >= span.stop or (kind == "flash" and origin != span.start):
        raise InputError(f"pyOCD knows of no {kind} on {name} that firmware could use.", OWN_FIRMWARE)
    return {"origin": origin, "size": min(span.stop - origin, LARGEST_MEMORY)}


def _description(target: SoCTarget) -> bytes:
    """Its SVD file. pyOCD's own reader of those takes seconds."""
    return bytes(svd.filename.read()) if (svd := target._svd_location) else b""


def _pack_core(target: SoCTarget) -> ChipCore | None:
    device = getattr(target, "_pack_device", None)
    for processor in device._info.processors[:1] if device else ():
        has = {key: not re.match(r"0|NO_", processor.get(key, "0")) for key in ("Dfpu", "Ddsp", "Dmve")}
        if found := ChipCore.named(name := processor.get("Dcore", ""), *has.values()):
            return found
        if name:
            message = f"{target.part_number} has a {name}, which tinykiln cannot compile for."
            raise InputError(message, "Use --cpu portable, and your own firmware.")
    return None


def _described_core(description: bytes) -> ChipCore | None:
    if not (cpu := re.search(rb"<cpu>(.*?)</cpu>", description[: 1 << 16], re.DOTALL)):
        return None
    said = dict(re.findall(r"<(\w+)>\s*([^<\s]*)\s*</", cpu[1].decode("ascii", "replace")))
    fpu, dsp = (said.get(key, "1") in ("1", "true") for key in ("fpuPresent", "dspPresent"))
    return ChipCore.named(said.get("name", ""), fpu, dsp)


def _chosen_core(name: str, cpu: str | ChipCore | None, known: ChipCore | None) -> ChipCore:
    if not isinstance(cpu, str):
        if found := cpu or known:
            return found
        raise UnknownCoreError(
            f"pyOCD does not say which core {name} has.", "Name the core too, as in --cpu cortex-m4."
        )
    if (core := find_core(cpu)).name not in CORES:
        raise InputError(f"{name} is a Cortex-M, and does not run {core.name} C.", "Leave out --cpu.")
    if known and _ARCHITECTURES.index(core.architecture) > _ARCHITECTURES.index(known.core.architecture):
        raise InputError(
            f"{name} has a {known.core.name}, which cannot run code for a {core.name}.", "Leave out --cpu."
        )
    return ChipCore(core, core.fpu is not None and (known is None or known.has_fpu))


def _start_up(name: str, vendor: str, description: bytes) -> tuple[str, dict[str, int]]:
    """The boot header, and the macros of drivers/generic.c."""
    if name.startswith("rp235"):
        return "rp2350", {}
    if name.startswith("nrf52"):
        return "blank", {"APPROTECT_DISABLE": 0x4000_0558, "UICR_APPROTECT": 0x1000_1208}
    if not re.match("NXP|Freescale", vendor) or re.match("mcx[anw]", name):
        return "blank", {}
    if re.match("lpc55", name):
        return "lpc", _sram_clocks(_registers(name, description))
    return (
        ("lpc", {}) if name.startswith("lpc") else ("kinetis", _watchdog(name, _registers(name, description)))
    )


_Registers = dict[str, tuple[int, ElementTree.Element]]


def _registers(name: str, description: bytes) -> _Registers:
    """The address and the element of each, by PERIPHERAL.REGISTER."""
    try:
        return {
            f"{peripheral.findtext('name')}.{register.findtext('name')}": (
                int(peripheral.findtext("baseAddress", ""), 0)
                + int(register.findtext("addressOffset", ""), 0),
                register,
            )
            for peripheral in ElementTree.fromstring(description).iter("peripheral")
            for register in peripheral.iter("register")
        }
    except (ElementTree.ParseError, ValueError, LookupError):
        message = f"{name} must be set up at reset, and pyOCD has no readable SVD file that tells how."
        raise InputError(message, OWN_FIRMWARE) from None


def _watchdog(name: str, registers: _Registers) -> dict[str, int]:
    forms = {"WDOG.STCTRLH": "WDOG16", "WDOG.CS": "WDOG32", "WDOG0.CS": "WDOG32", "SIM.COPC": "SIM_COPC"}
    for register, macro in forms.items():
        if register in registers:
            return {macro: registers[register][0]}
    raise InputError(f"{name} starts with a watchdog of a kind that tinykiln cannot stop.", OWN_FIRMWARE)


def _sram_clocks(registers: _Registers) -> dict[str, int]:
    """The register that sets the bits of AHBCLKCTRL0 lies 0x20 after it."""
    if "SYSCON.AHBCLKCTRL0" not in registers:
        return {}
    address, register = registers["SYSCON.AHBCLKCTRL0"]
    fields = [each for each in register.iter("field") if each.findtext("name", "").startswith("SRAM_CTRL")]
    clocks = sum(1 << int(each.findtext("bitOffset", "0")) for each in fields)
    return {"AHBCLKCTRLSET": address + 0x20, "SRAM_CLOCKS": clocks}
