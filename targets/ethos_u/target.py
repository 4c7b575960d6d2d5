"""The NPUs that we compile for, and what a user can ask of Vela."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

from tinykiln.errors import InputError

NpuDriver = Literal["own", "arm"]


class SimulatedNpu(Protocol):
    fault: str | None

    def write_register(self, offset: int, value: int) -> None: ...


Simulator = Callable[[str, Any], SimulatedNpu]
"""Makes an NPU of this name on a bus, as `tinykiln.device.emulators.ethos_u.EthosU` does."""


@dataclass(frozen=True)
class Npu:
    family: str
    macs: int
    """In one cycle."""
    system_config: str
    memory_mode: str
    """With `system_config`, the sections of Arm's vela.ini that serve when none are named."""

    @property
    def name(self) -> str:
        return f"ethos-{self.family}-{self.macs}"

    @property
    def cores(self) -> int:
        """Only the larger U65 is made of two."""
        return self.macs // 256 if self.family == "u65" else 1


NPUS = {
    npu.name: npu
    for npu in (
        *(Npu("u55", macs, "Ethos_U55_High_End_Embedded", "Shared_Sram") for macs in (32, 64, 128, 256)),
        *(Npu("u65", macs, "Ethos_U65_High_End", "Shared_Sram") for macs in (256, 512)),
        *(Npu("u85", macs, "Ethos_U85_SYS_DRAM_Mid", "Shared_Sram") for macs in (128, 256, 512, 1024, 2048)),
    )
}


def find_npu(name: str) -> Npu:
    spelled = name.strip().lower().replace("_", "-").removeprefix("ethos").lstrip("- ")
    if npu := NPUS.get(f"ethos-{spelled}"):
        return npu
    if sizes := [npu.name for npu in NPUS.values() if npu.family == spelled]:
        message = f"{name!r} needs a size, since a command stream runs on one size of NPU only."
        raise InputError(message, f"Choose one of: {', '.join(sizes)}.")
    raise InputError(f"There is no NPU named {name!r}.", f"Choose one of: {', '.join(NPUS)}.")


@dataclass(frozen=True)
class NpuOptions:
    npu: Npu
    system_config: str | None = None
    memory_mode: str | None = None
    """With `system_config`, the names of sections in `vela_config`."""
    vela_config: Path | None = None
    """A vendor's .ini file. By default, the vela.ini that Arm ships with Vela."""
    driver: NpuDriver = "own"
    simulator: Simulator | None = None
    """With it, each job is tried before it goes into the library; see job_check.py."""

    def __post_init__(self) -> None:
        if self.driver not in ("own", "arm"):
            raise InputError(f"There is no NPU driver named {self.driver!r}.", "Choose own or arm.")
