"""The keys of a board.toml."""

import itertools
import os
import re
from dataclasses import fields, replace
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from tinykiln.boards.plain import FOLDER, parse_size
from tinykiln.cores import BANK_NAME, PORTABLE, FlashTiming, find_core

DRIVERS = FOLDER / "drivers"
HEADERS = FOLDER / "include"
CUSTOM, GENERIC = "custom", "generic"
EMULATOR_DRIVERS = {
    "virtual": ("unicorn", []),
    "host": ("host", []),
    "qemu-mps": ("qemu", ["FPGAIO", "FPGAIO_HZ", "UART", "UART_RX_IRQ"]),
}
"""The emulator that each is for, and its macros."""
ADDRESS_SPACE = 1 << 32
NPUS = [
    *(f"ethos-u55-{macs}" for macs in (32, 64, 128, 256)),
    *(f"ethos-u65-{macs}" for macs in (256, 512)),
    *(f"ethos-u85-{macs}" for macs in (128, 256, 512, 1024, 2048)),
]
NPU_REGISTERS_SIZE = 0x1000


Address = Annotated[int, BeforeValidator(parse_size), Field(ge=0, lt=ADDRESS_SPACE, multiple_of=1024)]
Line = Annotated[str, Field(pattern=r"^[^\x00-\x1f\x7f]*$")]
Text = Annotated[Line, Field(min_length=1)]
Word = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]
BankName = Annotated[str, Field(pattern=f"^{BANK_NAME}$")]
Unsigned = Annotated[int, Field(ge=0, lt=1 << 32)]
Baud = Annotated[int, Field(ge=1200, le=12_000_000)]
CacheSize = Annotated[int, BeforeValidator(parse_size), Field(ge=0, le=1 << 20)]


class TomlTable(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)


class MemoryRange(TomlTable):
    origin: Address
    size: Annotated[int, BeforeValidator(parse_size), Field(gt=0, le=256 << 20)]

    @property
    def end(self) -> int:
        return self.origin + self.size

    def holds(self, address: int, size: int) -> bool:
        return self.origin <= address and address + size <= self.end

    def overlaps(self, other: "MemoryRange") -> bool:
        return self.origin < other.end and other.origin < self.end


class TimingKeys(TomlTable):
    """How fast the flash is. What is left out is as in the core's usual `FlashTiming`."""

    wait_states: Annotated[int, Field(ge=0, le=1000)] | None = None
    up_to_mhz: Annotated[list[Annotated[float, Field(gt=0)]], Field(min_length=1, max_length=64)] | None = (
        None
    )
    """In place of `wait_states`: the flash's fastest clock with none, with one, and so on."""
    divider: Annotated[int, Field(ge=1, le=256)] = 1
    """The core's cycles in one of the flash's."""
    width: Literal[4, 8, 16, 32, 64] | None = None
    code_cache: CacheSize | None = None
    data_cache: CacheSize | None = None
    prefetch: bool | None = None
    ways: Annotated[int, Field(ge=1, le=1024)] | None = None
    """Of each cache. By default a word may go anywhere in it."""
    shared_cache: bool = False
    """The code cache holds data too."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.up_to_mhz and self.wait_states is not None:
            raise ValueError("give wait_states or up_to_mhz, and not both")
        if self.up_to_mhz and self.up_to_mhz != sorted(self.up_to_mhz):
            raise ValueError("up_to_mhz must be in rising order")
        return self

    def overridden(self, other: "TimingKeys") -> "TimingKeys":
        changes = other.model_dump(exclude_unset=True)
        return self.model_copy(update=({"wait_states": None} if other.up_to_mhz else {}) | changes)

    def resolve(self, usual: FlashTiming, clock_hz: int | None) -> FlashTiming:
        given = {each.name: getattr(self, each.name, None) for each in fields(usual)}
        timing = replace(usual, **{key: value for key, value in given.items() if value is not None})
        waits = timing.wait_states
        if self.wait_states is None and self.up_to_mhz:
            slower = self.up_to_mhz[:-1]
            waits = sum(not clock_hz or clock_hz > mhz * 1e6 * self.divider for mhz in slower)
        data_cache = timing.code_cache if self.shared_cache else timing.data_cache
        return replace(timing, wait_states=(waits + 1) * self.divider - 1, data_cache=data_cache)


class Flash(MemoryRange):
    timing: TimingKeys | None = None


class TimedMemory(MemoryRange):
    wait_states: Annotated[int, Field(ge=0, le=1000)] = 0
    cached: bool = False
    """It lies behind the data cache of `flash.timing`, so only a miss waits."""


class BoardBank(TimedMemory):
    """A memory beside `ram` and `flash`."""

    kind: Literal["ram", "flash"] = "ram"
    reach: Annotated[list[Literal["data", "code", "dma"]], Field(min_length=1)] = ["data", "dma"]
    """The core's loads and stores, its instruction fetches, and other masters such as an NPU."""


class NpuWindow(MemoryRange):
    """Memory that the NPU can reach. `origin` is the CPU's address for it."""

    seen_at: Annotated[int, BeforeValidator(parse_size), Field(ge=0, multiple_of=1024)] | None = None
    """The NPU's address for it, if that is another."""

    @property
    def npu_origin(self) -> int:
        return self.origin if self.seen_at is None else self.seen_at


def _npu_name(name: object) -> str:
    if (spelled := str(name).strip().lower().replace("_", "-")) not in NPUS:
        raise ValueError(f"it must be one of {', '.join(NPUS)}")
    return spelled


class BoardNpu(TomlTable):
    name: Annotated[str, BeforeValidator(_npu_name)]
    base: Annotated[Address, Field(gt=0)]
    system_config: Word | None = None
    memory_mode: Word | None = None
    """Sections of `vela_config`, or of Vela's own file."""
    vela_config: Path | None = None
    fast_memory: MemoryRange | None = None
    """The NPU's own SRAM, for a Dedicated_Sram memory mode."""
    reaches: Annotated[list[NpuWindow], Field(min_length=1)] | None = None
    secure: bool = True

    @property
    def registers(self) -> MemoryRange:
        return MemoryRange(origin=self.base, size=NPU_REGISTERS_SIZE)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.vela_config and not os.path.isfile(self.vela_config):  # noqa: PTH113
            raise ValueError(f"there is no file {str(self.vela_config)!r}")
        bits = 32 if "u55" in self.name else 40
        if any(window.npu_origin + window.size > 1 << bits for window in self.reaches or ()):
            raise ValueError(f"reaches goes beyond the {bits}-bit addresses of the {self.name}")
        return self


class Driver(TomlTable):
    """The C that gives the agent its clocks, UART and counter, and the macros that it needs."""

    name: Word
    """A file of boards/drivers, or "custom" if `file` does it all."""
    file: Path | None = None
    """The user's own C file."""
    defines: dict[Annotated[str, Field(pattern=r"^[A-Z][A-Z0-9_]*$")], Unsigned] = {}

    @property
    def sources(self) -> list[Path]:
        built_in = [] if self.name == CUSTOM else [DRIVERS / f"{self.name}.c"]
        return [*built_in, self.file] if self.file else built_in

    @property
    def for_silicon(self) -> bool:
        return self.name not in EMULATOR_DRIVERS

    @model_validator(mode="after")
    def _check_sources(self) -> Self:
        names = [*sorted(path.stem for path in DRIVERS.glob("*.c")), CUSTOM]
        if self.name not in names:
            raise ValueError(f"its name must be one of {', '.join(names)}")
        if not self.sources:
            raise ValueError(f'"{CUSTOM}" needs the key file, which names your C file')
        if self.file and (self.file.suffix != ".c" or not os.path.isfile(self.file)):  # noqa: PTH113
            raise ValueError(f"there is no C file {str(self.file)!r}")
        return self

    @model_validator(mode="after")
    def _check_defines(self) -> Self:
        if not self.for_silicon and not self.file:
            return self
        if taken := sorted(self.defines.keys() & {"BAUD", "FAST_BAUD", "CLOCK_HZ"}):
            raise ValueError(f"{taken[0]} comes from the key {taken[0].lower()!r}, at the top of the file")
        headers = [header for source in self.sources for header in source.parent.glob("*.h")]
        try:
            code = b"\n".join(path.read_bytes() for path in [*self.sources, *headers])
        except OSError as error:
            raise ValueError(f"cannot read {error.filename}: {error.strerror}") from None
        if unused := [name for name in self.defines if not re.search(rb"\b%b\b" % name.encode(), code)]:
            raise ValueError(f"its C source does not use the macro {', '.join(unused)}")
        return self


class PyocdFlasher(TomlTable):
    kind: Literal["pyocd"]
    target: Word
    pack: Path | None = None
    """A CMSIS pack that has the target."""
    chip_id: Unsigned | None = None
    """What the chip's id register reads, if that is not what the target implies."""


class DriveFlasher(TomlTable):
    """A boot loader or probe that appears as a USB drive."""

    kind: Literal["drive"]
    format: Literal["uf2", "hex", "bin"]
    family: Unsigned | None = None
    labels: Annotated[list[Text], Field(min_length=1)]

    @model_validator(mode="after")
    def _check_family(self) -> Self:
        if (self.format == "uf2") != (self.family is not None):
            raise ValueError('the format "uf2" needs a family id, and no other format takes one')
        return self


class CommandFlasher(TomlTable):
    kind: Literal["command"]
    arguments: Annotated[list[Text], Field(min_length=1)]
    """The program and its arguments, in which {elf}, {hex}, {bin} and {probe} are replaced."""

    @model_validator(mode="after")
    def _check_placeholders(self) -> Self:
        for name in re.findall(r"(?<!\S)\{(\w+)\}(?!\S)", " ".join(self.arguments)):
            if name not in ("elf", "hex", "bin", "probe"):
                raise ValueError(f"{{{name}}} is not one of {{elf}}, {{hex}}, {{bin}} and {{probe}}")
        return self


class ManualFlasher(TomlTable):
    """The user loads the files of `tinykiln compile --firmware`."""

    kind: Literal["manual"]


class UsbId(TomlTable):
    vendor: Annotated[int, Field(ge=0, le=0xFFFF)]
    product: Annotated[int, Field(ge=0, le=0xFFFF)]


class Emulator(TomlTable):
    timing: TimingKeys | None = None
    """Where the emulated flash differs from `flash.timing`. The compiler is not told."""


class Unicorn(Emulator):
    kind: Literal["unicorn"]


class Qemu(Emulator):
    kind: Literal["qemu"]
    machine: Word
    stand_in: bool = False
    """The board is a real one, and QEMU runs its image only when no port or probe is given."""


class Host(Emulator):
    """No emulator at all: the portable C runs as a process of this computer."""

    kind: Literal["host"]


class Board(TomlTable):
    """A board, as its file describes it."""

    name: Annotated[Line, Field(min_length=1, max_length=64)]
    description: Line = ""
    tested: Line = "Not tested."
    cpu: str
    fpu: bool = True
    """False for a chip whose core was built without the FPU that it usually has."""
    clock_hz: Annotated[int, Field(gt=0)] | None = None
    flash: Flash
    ram: TimedMemory
    banks: Annotated[dict[BankName, BoardBank], Field(max_length=16)] = {}
    vector_table: Address | None = None
    boot_header: Literal["blank", "kinetis", "lpc", "rp2350"] | None = None
    npu: BoardNpu | None = None
    driver: Driver
    emulator: Annotated[Unicorn | Qemu | Host, Field(discriminator="kind")] | None = None
    """None for a real board. A board that has one is never flashed."""
    flasher: (
        Annotated[PyocdFlasher | DriveFlasher | CommandFlasher | ManualFlasher, Field(discriminator="kind")]
        | None
    ) = None
    link: Literal["serial", "probe"] = "serial"
    usb: list[UsbId] = []
    """The ids that its serial port may have."""
    j_link_port: Literal["first", "last"] = "first"
    """Which of a J-Link's serial ports is the chip's UART."""
    baud: Baud = 115_200
    """At reset."""
    fast_baud: Baud | None = None

    @property
    def boot_address(self) -> int:
        return self.flash.origin if self.vector_table is None else self.vector_table

    @property
    def timing_keys(self) -> TimingKeys:
        """A driver that divides the flash's clock has the last word on that."""
        keys = self.flash.timing or TimingKeys()
        divider = self.driver.name == "rp2040" and self.driver.defines.get("FLASH_DIVIDER")
        return keys.model_copy(update={"divider": divider}) if divider else keys

    @property
    def flash_timing(self) -> FlashTiming:
        """What the compiler is told, in the core's cycles."""
        return self.timing_keys.resolve(find_core(self.cpu).flash, self.clock_hz)

    @property
    def emulated_keys(self) -> TimingKeys:
        override = self.emulator.timing if self.emulator else None
        return self.timing_keys.overridden(override) if override else self.timing_keys

    @property
    def emulated_timing(self) -> FlashTiming:
        return self.emulated_keys.resolve(find_core(self.cpu).flash, self.clock_hz)

    @property
    def memories(self) -> dict[str, MemoryRange]:
        """By their keys."""
        fast = {"npu.fast_memory": self.npu.fast_memory} if self.npu and self.npu.fast_memory else {}
        banks = {f"banks.{name}": bank for name, bank in self.banks.items()}
        return {"flash": self.flash, "ram": self.ram, **fast, **banks}

    @property
    def all_banks(self) -> dict[str, BoardBank]:
        """With `ram` and `flash`, the fastest first. A listed bank goes before `ram` if it is as fast."""
        ram = BoardBank.model_construct(**dict(self.ram), reach=["data", "code", "dma"])
        flash = BoardBank.model_construct(origin=self.flash.origin, size=self.flash.size, kind="flash")
        by_speed = sorted([*self.banks.items(), ("ram", ram)], key=lambda each: each[1].wait_states)
        return {"flash": flash, **dict(by_speed)}

    @property
    def total_ram(self) -> int:
        """That can hold data."""
        return sum(x.size for x in self.all_banks.values() if x.kind == "ram" and "data" in x.reach)

    @property
    def total_flash(self) -> int:
        return sum(bank.size for bank in self.all_banks.values() if bank.kind == "flash")

    def npu_reaches(self, memory: MemoryRange) -> bool:
        return any(window.holds(memory.origin, memory.size) for window in self.npu_windows)

    @property
    def npu_windows(self) -> list[NpuWindow]:
        if self.npu and self.npu.reaches:
            return self.npu.reaches
        reached = (x for x in self.memories.values() if not isinstance(x, BoardBank) or "dma" in x.reach)
        return [NpuWindow.model_construct(origin=each.origin, size=each.size) for each in reached]

    @property
    def is_on_reset_clock(self) -> bool:
        """A C file of the user's may set up another."""
        return self.driver.name == GENERIC and not self.driver.file

    @property
    def has_stand_in(self) -> bool:
        return isinstance(self.emulator, Qemu) and self.emulator.stand_in

    @property
    def is_host(self) -> bool:
        return isinstance(self.emulator, Host)

    @model_validator(mode="after")
    def _check_host(self) -> Self:
        if self.is_host != (self.cpu.strip().lower() == PORTABLE.name):
            raise ValueError(f"only the host runs the cpu {PORTABLE.name!r}, and it runs no other")
        if self.is_host and (self.npu or self.clock_hz or self.driver != Driver(name="host")):
            raise ValueError("the host takes no npu, no clock_hz and no other driver")
        return self

    @model_validator(mode="after")
    def _check_memory_map(self) -> Self:
        if max(self.flash.end, self.ram.end) > ADDRESS_SPACE:
            raise ValueError("flash or ram runs past the end of the address space")
        if self.flash.overlaps(self.ram):
            raise ValueError("flash and ram overlap")
        if self.boot_address > self.flash.origin or self.ram.origin <= self.boot_address < self.ram.end:
            raise ValueError("vector_table must lie at or below the start of flash, and outside ram")
        return self

    @model_validator(mode="after")
    def _check_banks(self) -> Self:
        if self.banks and self.is_host:
            raise ValueError("the host takes no banks")
        for name, bank in self.banks.items():
            if name in ("ram", "flash"):
                raise ValueError(f"banks.{name} has the name of the table {name}")
            if bank.end > ADDRESS_SPACE:
                raise ValueError(f"banks.{name} runs past the end of the address space")
            if bank.kind == "flash" and "data" not in bank.reach:
                raise ValueError(f'banks.{name} can hold only weights, so its reach needs "data"')
            if bank.holds(self.boot_address, 1):
                raise ValueError(f"banks.{name} holds the vector table")
            for key, other in self.memories.items():
                if other is not bank and other.overlaps(bank):
                    raise ValueError(f"{key} and banks.{name} overlap")
        return self

    @model_validator(mode="after")
    def _check_npu(self) -> Self:
        if self.npu is None:
            return self
        parts = self.memories | {"npu.base": self.npu.registers}
        for one, other in itertools.combinations(parts, 2):
            if parts[one].overlaps(parts[other]):
                raise ValueError(f"{one} and {other} overlap")
        if max(part.end for part in [*parts.values(), *self.npu_windows]) > ADDRESS_SPACE:
            raise ValueError("a part of npu runs past the end of the address space")
        for key, memory in self.memories.items():
            if not (isinstance(memory, BoardBank) or self.npu_reaches(memory)):
                span = f"{memory.origin:#x} to {memory.end:#x}"
                raise ValueError(f"the NPU cannot reach {key} ({span}): no entry of npu.reaches holds it")
        return self

    @model_validator(mode="after")
    def _check_driver(self) -> Self:
        kind = self.emulator.kind if self.emulator else None
        if self.driver.for_silicon:
            if kind == "unicorn":
                raise ValueError("a unicorn board needs the driver 'virtual', defining nothing")
            if self.clock_hz is None and self.driver.name not in (CUSTOM, GENERIC):
                raise ValueError(f"the driver {self.driver.name!r} needs the key 'clock_hz'")
            return self
        if kind is None:
            raise ValueError(f"the driver {self.driver.name!r} needs the key 'emulator'")
        driver, macros = next((name, row[1]) for name, row in EMULATOR_DRIVERS.items() if row[0] == kind)
        if (self.driver.name, sorted(self.driver.defines)) != (driver, macros):
            defines = ", ".join(macros) or "nothing"
            raise ValueError(f"a {kind} board needs the driver {driver!r}, defining {defines}")
        return self

    @model_validator(mode="after")
    def _check_real_board(self) -> Self:
        if (self.emulator is None or self.has_stand_in) and self.flasher is None:
            raise ValueError("the key 'flasher' is missing")
        if self.fast_baud is not None and self.fast_baud < self.baud:
            raise ValueError("fast_baud must not be below baud")
        return self

    @model_validator(mode="after")
    def _check_link(self) -> Self:
        if self.link == "probe" and not isinstance(self.flasher, PyocdFlasher):
            raise ValueError('the link "probe" needs a flasher of the kind "pyocd", which names the chip')
        if self.link == "probe" and self.emulator:
            raise ValueError('an emulator has no debug port, so its link cannot be "probe"')
        if self.link == "serial" and self.driver.name == GENERIC and not self.driver.file:
            raise ValueError(f'the driver "{GENERIC}" has no UART, so it needs link = "probe" or a C file')
        return self
