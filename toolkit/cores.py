"""The cores that we generate code for, and what a piece of code asks of one."""

from dataclasses import dataclass, replace

from tinykiln.errors import InputError, did_you_mean
from tinykiln.timing.pipelines import PIPELINES, PipelineTable

BANK_NAME = "[a-z][a-z0-9_]{0,23}"
"""Of one of a chip's memories. It becomes part of the names of symbols and sections."""


@dataclass(frozen=True, slots=True)
class Counts:
    """They add up, and scale by the times that the code runs. A plain number is so many instructions."""

    instructions: float = 0
    """Estimated, for code that the compiler orders."""
    cycles: float = 0
    """Of code that was scheduled for the core, if its memory never waits."""
    flash_bytes: float = 0
    """Of constants that are read."""
    flash_turns: float = 0
    """Loads that cannot overlap the one before, because one is from flash and the other from RAM."""
    code_bytes: float = 0
    """That miss the cache."""

    def __add__(self, other: "Counts | float") -> "Counts":
        more = other if isinstance(other, Counts) else Counts(other)
        return Counts(
            self.instructions + more.instructions,
            self.cycles + more.cycles,
            self.flash_bytes + more.flash_bytes,
            self.flash_turns + more.flash_turns,
            self.code_bytes + more.code_bytes,
        )

    def __rmul__(self, times: float) -> "Counts":
        return Counts(
            times * self.instructions,
            times * self.cycles,
            times * self.flash_bytes,
            times * self.flash_turns,
            times * self.code_bytes,
        )

    def repeated(self, times: float, is_cached: bool) -> "Counts":
        """In a loop. If all of that fits the cache, only its first pass misses."""
        total = times * self
        return replace(total, code_bytes=self.code_bytes) if is_cached and times > 1 else total


@dataclass(frozen=True)
class FlashTiming:
    """The memory that holds the code and the weights. Sizes are in bytes."""

    wait_states: int = 0
    width: int = 4
    """Of one read."""
    code_cache: int = 0
    data_cache: int = 0
    prefetch: bool = False
    """The next word of code is read while one runs."""


SLOW_FLASH = FlashTiming(wait_states=5, width=8, code_cache=1024, data_cache=256, prefetch=True)
"""An STM32L4's. Code that suits it suits the wider flash of an STM32F4 too."""


@dataclass(frozen=True)
class Core:
    name: str
    architecture: str
    features: frozenset[str]
    """Of "thumb2", "dsp" and "helium"."""
    fpu: str | None = None
    """LLVM's name for the single-precision FPU that the core usually has."""
    pace: float = 1
    """Cycles for each instruction that is only estimated."""
    flash: FlashTiming = FlashTiming()
    """What is assumed where no board says."""

    @property
    def pipeline(self) -> PipelineTable:
        return PIPELINES[self.name]


_BASELINE, _THUMB2 = frozenset[str](), frozenset({"thumb2"})
_DSP = _THUMB2 | {"dsp"}
_HELIUM = _DSP | {"helium"}
_FPV5 = "fp-armv8d16sp"

CORES = {
    core.name: core
    for core in (
        Core("cortex-m0", "thumbv6m", _BASELINE),
        Core("cortex-m0plus", "thumbv6m", _BASELINE),
        Core("cortex-m3", "thumbv7m", _THUMB2),
        Core("cortex-m4", "thumbv7em", _DSP, "vfp4d16sp", 1.1, SLOW_FLASH),
        Core("cortex-m7", "thumbv7em", _DSP, _FPV5, 0.8),
        Core("cortex-m33", "thumbv8m.main", _DSP, _FPV5, 0.95),
        Core("cortex-m55", "thumbv8.1m.main", _HELIUM, _FPV5, 1.4),
        Core("cortex-m85", "thumbv8.1m.main", _HELIUM, _FPV5, 1.3),
    )
}
PORTABLE = Core("portable", "c11", _BASELINE)
"""No core at all: the library is C source."""
CPUS = CORES | {PORTABLE.name: PORTABLE}


def find_core(name: str) -> Core:
    spelled = name.strip().lower().replace("_", "-").replace("+", "plus")
    if core := CPUS.get(spelled) or CORES.get(f"cortex-{spelled}"):
        return core
    raise InputError(
        f"There is no CPU named {name!r}.",
        f"{did_you_mean(spelled, CPUS, cutoff=0.8)}Choose one of: {', '.join(CPUS)}.",
    )
