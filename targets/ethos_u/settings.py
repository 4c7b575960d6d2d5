"""The system configuration and the memory mode that Vela plans for, from Arm's .ini file or a vendor's."""

import configparser
import math
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from tinykiln.errors import InputError
from tinykiln.formats import limits
from tinykiln.formats.files import reading
from tinykiln.targets.ethos_u.target import Npu, NpuOptions

_SYSTEM, _MODE = "System_Config", "Memory_Mode"
_FLAGS = {_SYSTEM: "--system-config", _MODE: "--memory-mode"}
_MEMORIES = ("Sram", "Dram", "OnChipFlash", "OffChipFlash")
_AREAS = {"const_mem_area": _MEMORIES, "arena_mem_area": ("Sram", "Dram"), "cache_mem_area": ("Sram",)}
"""Each of a memory mode's keys names a port, which must lead to one of these."""
_PORTS = ("Axi0", "Axi1")
_COUNTS = ("burst_length", "read_latency", "write_latency", "max_reads", "max_writes", "ports_used")
_SPELLINGS = {
    f"{memory}_{key}".lower(): f"{memory}_{key}" for memory in _MEMORIES for key in ("clock_scale", *_COUNTS)
}


@dataclass(frozen=True)
class Settings:
    options: NpuOptions
    file: str
    system_config: str
    memory_mode: str
    system: Mapping[str, str]
    mode: Mapping[str, str]
    """With `system`, the two sections' keys, those that they inherit included."""

    @property
    def npu(self) -> Npu:
        return self.options.npu

    @property
    def clock(self) -> int:
        return round(float(self.system["core_clock"]))

    @property
    def cache_size(self) -> int:
        """The most SRAM that a job should use. By default, all that the NPU can address."""
        return int(self.mode.get("arena_cache_size", 1 << (32 if self.npu.family == "u55" else 40)))

    def memory(self, area: str) -> str:
        return self.system[f"{self.mode[area].lower()}_port"]

    @property
    def weights_in_sram(self) -> bool:
        return self.memory("const_mem_area") == "Sram"

    @property
    def scratch_on_axi1(self) -> bool:
        return self.mode["arena_mem_area"] == "Axi1"

    @property
    def has_fast_memory(self) -> bool:
        """Whether the SRAM is a cache beside the arena, which `cache_size` then limits instead."""
        return self.mode["arena_mem_area"] != self.mode["cache_mem_area"]

    def sections(self) -> str:
        """As an .ini file."""
        named = {f"{_SYSTEM}.{self.system_config}": self.system, f"{_MODE}.{self.memory_mode}": self.mode}
        return "".join(
            f"[{name}]\n" + "".join(f"{_SPELLINGS.get(key, key)}={value}\n" for key, value in keys.items())
            for name, keys in named.items()
        )


def read_settings(options: NpuOptions) -> Settings:
    npu = options.npu
    path = Path(options.vela_config or str(resources.files("ethosu") / "config_files" / "Arm" / "vela.ini"))
    file = _VelaConfigFile(path)
    system_config = file.choose(_SYSTEM, options.system_config, npu.system_config)
    memory_mode = file.choose(_MODE, options.memory_mode, npu.memory_mode)
    system, mode = file.system(f"{_SYSTEM}.{system_config}"), file.mode(f"{_MODE}.{memory_mode}")
    settings = Settings(options, path.name, system_config, memory_mode, system, mode)
    remedy = "Choose another --memory-mode or --system-config."
    for area, allowed in _AREAS.items():
        if (memory := settings.memory(area)) not in allowed:
            raise InputError(
                f"The memory mode {memory_mode} has its {area} on {mode[area]}, which {system_config} "
                f"connects to {memory}. It must be {' or '.join(allowed)}.",
                remedy,
            )
    if npu.family == "u55" and "Axi1" in (mode["arena_mem_area"], mode["cache_mem_area"]):
        raise InputError(
            f"The memory mode {memory_mode} writes through AXI1, which a U55 can only read.", remedy
        )
    return settings


class _VelaConfigFile:
    def __init__(self, path: Path) -> None:
        self.name = path.name
        self.parser = configparser.ConfigParser(
            interpolation=None, inline_comment_prefixes=(";", "#"), strict=False
        )
        remedy = "Give --vela-config the .ini file that the chip's vendor supplies for Vela."
        with reading(path):
            limits.enforce(path.stat().st_size, limits.VELA_BYTES, "bytes of Vela configuration", remedy)
            text = path.read_text("utf-8-sig", errors="replace")
        try:
            self.parser.read_file((line.strip() for line in text.splitlines()), self.name)
        except configparser.ParsingError as error:
            line = getattr(error, "lineno", None) or error.errors[0][0]
            message = f"Line {line} of {self.name} is neither a [section] nor a key=value under one."
            raise InputError(message, f"{remedy} It must be saved as UTF-8.") from None

    def _names(self, kind: str) -> list[str]:
        parts = (section.partition(".") for section in self.parser.sections())
        return [name for prefix, _, name in parts if prefix.lower() == kind.lower()]

    def choose(self, kind: str, wanted: str | None, usual: str) -> str:
        """Without a name, the usual section, or the only one."""
        names = self._names(kind)
        spelled = (wanted or usual).strip().lower().removeprefix(f"{kind.lower()}.")
        if found := [name for name in names if name.lower() == spelled]:
            return wanted if wanted in found else found[0]
        if not names:
            raise InputError(
                f"{self.name} has no [{kind}.NAME] section.",
                f"Give --vela-config a file with both a {_SYSTEM} and a {_MODE} section.",
            )
        if not wanted and len(names) == 1:
            return names[0]
        problem = f"has no {kind} named {wanted!r}" if wanted else f"has several {kind} sections"
        raise InputError(f"{self.name} {problem}.", f"Give {_FLAGS[kind]} one of: {', '.join(names)}.")

    def _keys(self, section: str, heirs: tuple[str, ...] = ()) -> dict[str, str]:
        sections = self.parser.sections()
        if section not in sections:
            section = next((each for each in sections if each.lower() == section.lower()), section)
        if section not in sections or section in heirs:
            problem = "which inherits from it" if section in heirs else "which is not in the file"
            raise InputError(
                f"[{heirs[-1]}] in {self.name} inherits from {section}, {problem}.",
                f"Its sections are: {', '.join(sections)}.",
            )
        keys = dict(self.parser[section])
        parent = keys.pop("inherit", None)
        return (self._keys(parent, (*heirs, section)) if parent else {}) | keys

    def system(self, section: str) -> dict[str, str]:
        keys = self._keys(section)
        for key in ("axi0_port", "axi1_port"):
            keys[key] = self._one_of(section, key, keys, _MEMORIES)
        for key in ("core_clock", *(key for key in keys if key in _SPELLINGS)):
            self._check_number(section, key, keys, whole=key.endswith(_COUNTS))
        return keys

    def mode(self, section: str) -> dict[str, str]:
        keys = self._keys(section)
        for key in _AREAS:
            keys[key] = self._one_of(section, key, keys, _PORTS)
        if "arena_cache_size" in keys:
            self._check_number(section, "arena_cache_size", keys, whole=True)
        return keys

    def _one_of(self, section: str, key: str, keys: Mapping[str, str], choices: tuple[str, ...]) -> str:
        for choice in choices:
            if choice.lower() == keys.get(key, "").lower():
                return choice
        raise self._bad_value(section, key, keys, f"one of: {', '.join(choices)}")

    def _check_number(self, section: str, key: str, keys: Mapping[str, str], *, whole: bool) -> None:
        try:
            fits = 0 <= int(keys[key]) <= 1 << 40 if whole else 0 < float(keys[key]) < math.inf
        except (KeyError, ValueError):
            fits = False
        if not fits:
            raise self._bad_value(section, key, keys, "a whole number" if whole else "a number above 0")

    def _bad_value(self, section: str, key: str, keys: Mapping[str, str], wanted: str) -> InputError:
        found = f"gives {key} as {keys[key]!r}" if key in keys else f"has no {key}"
        return InputError(f"[{section}] in {self.name} {found}.", f"Set it to {wanted}.")
