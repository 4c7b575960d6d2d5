"""What runs on the NPU, and why the rest does not, as plain values."""

from dataclasses import dataclass

from tinykiln.targets.ethos_u.target import NpuDriver


@dataclass(frozen=True)
class NpuLayer:
    """Vela's estimates for one layer of a job. One that is fused into its neighbour costs nothing."""

    name: str
    operator: str
    macs: int
    cycles: int
    sram_bytes: int
    external_bytes: int
    """The traffic to flash or DRAM, as `sram_bytes` is that to SRAM."""
    remark: str | None
    """Why it is slow on this NPU, if it is."""


@dataclass(frozen=True)
class NpuRegion:
    """Layers that the NPU runs in one job. The library's layer of this name makes the call."""

    name: str
    layers: tuple[str, ...]
    operators: tuple[str, ...]
    """One for each layer."""
    macs: int
    cycles: int
    """Vela's estimate, in cycles of the NPU's clock."""
    scratch: int
    """The bytes of the arena that the job works in, with its inputs and outputs."""
    fast_memory: int
    weights: int
    stream: int
    costs: tuple[NpuLayer, ...] = ()
    """One for each layer. Empty in a folder that an earlier version exported."""


@dataclass(frozen=True)
class CpuLayer:
    name: str
    operator: str
    macs: int
    reason: str
    """Why the NPU does not run it."""


@dataclass(frozen=True)
class NpuSummary:
    name: str
    driver: NpuDriver
    system_config: str
    memory_mode: str
    vela_config: str
    """The name of the file that holds those two sections."""
    vela_version: str
    clock: int
    """In hertz, as the system configuration states it."""
    regions: tuple[NpuRegion, ...]
    """Empty when everything stayed on the CPU. The library then calls no driver."""
    cpu_layers: tuple[CpuLayer, ...]
    warnings: tuple[str, ...] = ()

    @property
    def fast_memory(self) -> int:
        """The bytes of dedicated SRAM, outside the arena, that the application must give the driver."""
        return max((region.fast_memory for region in self.regions), default=0)

    @property
    def cycles(self) -> int:
        """Vela's estimate for all regions."""
        return sum(region.cycles for region in self.regions)

    @property
    def macs(self) -> int:
        return sum(region.macs for region in self.regions)
