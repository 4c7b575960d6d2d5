"""What a user can ask of the compiler."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from tinykiln.cores import PORTABLE, Core, FlashTiming
from tinykiln.errors import InputError
from tinykiln.targets.banks import Bank
from tinykiln.targets.choices import KernelChoices
from tinykiln.targets.ethos_u.target import NpuOptions

if TYPE_CHECKING:  # --help must not wait for numpy
    from tinykiln.graph import ElementType

FloatAbi = Literal["soft", "softfp", "hard"]
EdgeLayout = Literal["bhwc", "bchw", "nhcwb16"]
Goal = Literal["speed", "ram", "flash"]


@dataclass(frozen=True)
class StreamTiming:
    """What firmware must know of a pulsed model. All but the axis count input frames."""

    axis: int
    pulse: int
    window: int
    delay: int


@dataclass(frozen=True)
class BuildOptions:
    cpu: Core
    name: str = "model"
    float_abi: FloatAbi | None = None
    """None is hard where the library needs FPU or Helium registers."""
    optimize: Goal = "speed"
    max_ram: int | None = None
    """For the arena, the state and the stack together."""
    max_flash: int | None = None
    input_layout: EdgeLayout | None = None
    output_layout: EdgeLayout | None = None
    io: "ElementType | None" = None
    """The type of the inputs and outputs that hold real values. By default, the model file's."""
    remove_dead_channels: bool = True
    self_test: bool = False
    trace: bool = False
    """Call `void NAME_trace(int layer)` whenever a layer takes over, and with -1 at the end."""
    npu: NpuOptions | None = None
    stream: StreamTiming | None = None
    """For a graph that was pulsed already."""
    flash_timing: FlashTiming | None = None
    """By default, what is usual for the core."""
    choices: KernelChoices | None = None
    """They settle the plan, so the budgets are only checked."""
    memory: tuple[Bank, ...] = ()
    """An arena goes in each. The fastest comes first."""
    flash_memory: tuple[Bank, ...] = ()
    """The first holds the code. Weights that it has no room for go in the others."""
    code_memory: Bank | None = None
    """For the hottest kernels."""

    def __post_init__(self) -> None:
        for_chips = {"--npu": self.npu, "--float-abi": self.float_abi}
        flags = for_chips | {"--flash-memory": self.flash_memory, "--code-memory": self.code_memory}
        if self.cpu == PORTABLE and (flag := next((flag for flag in flags if flags[flag]), None)):
            raise InputError(f"{flag} is for a Cortex-M, and not for portable C.", f"Leave out {flag}.")
        if self.float_abi in ("softfp", "hard") and not self.cpu.fpu:
            raise InputError(f"{self.cpu.name} has no FPU.", f"Leave out --float-abi {self.float_abi}.")

    @property
    def core(self) -> Core:
        """Helium's registers are the FPU's, which soft-float firmware leaves switched off."""
        if "helium" in self.cpu.features and self.float_abi == "soft":
            return replace(self.cpu, features=self.cpu.features - {"helium"}, pace=1)
        return self.cpu

    @property
    def has_fpu(self) -> bool:
        return self.cpu.fpu is not None and self.float_abi != "soft"

    def library_float_abi(self, computes_floats: bool) -> FloatAbi | None:
        """None when the code uses no FPU or Helium register, and so fits every ABI."""
        needs_fpu = self.has_fpu and (computes_floats or "helium" in self.core.features)
        return (self.float_abi or "hard") if needs_fpu else None
