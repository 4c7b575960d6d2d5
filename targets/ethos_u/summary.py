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
    """Its traffic to SRAM."""
    external_bytes: int
    """Its traffic to flash or DRAM."""
    remark: str | None
    """Why it is slow on this NPU, if it is."""


@dataclass(frozen=True)
class NpuRegion:
    """Layers that the NPU runs in one job. Sizes are in bytes."""

    name: str
    """The name of the library's layer that starts the job."""
    layers: tuple[str, ...]
    """The names of the model's layers in it."""
    operators: tuple[str, ...]
    """The operator of each of those layers."""
    macs: int
    cycles: int
    """Vela's estimate, in cycles of the NPU's clock."""
    scratch: int
    """The part of the arena that the job works in, with its inputs and outputs."""
    fast_memory: int
    """The dedicated SRAM that it needs."""
    weights: int
    """The size of its weights."""
    stream: int
    """The size of its command stream."""
    costs: tuple[NpuLayer, ...] = ()
    """The cost of each layer. Empty in a folder that an earlier version exported."""


@dataclass(frozen=True)
class CpuLayer:
    """A layer that stays on the CPU."""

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
