"""Cortex-M as a back end: what each core can do, and the way from TIR to an archive."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from tinykiln.cores import CORES, Core
from tinykiln.targets.backends.arm import copying, intrinsics, matrices, microkernels
from tinykiln.targets.backends.arm.archive import build_archive
from tinykiln.targets.backends.arm.helium import microkernels as helium
from tinykiln.targets.backends.arm.llvm import generate_assembly
from tinykiln.targets.backends.arm.signal.family import signal_family
from tinykiln.targets.codegen.module import Module
from tinykiln.targets.matrices import MatrixFamily
from tinykiln.targets.microkernel import AsmBlock, WinogradMicrokernel, WinogradShape
from tinykiln.targets.options import FloatAbi
from tinykiln.targets.signal import SignalFamily
from tinykiln.targets.sweep import SweepFamily
from tinykiln.targets.target import (
    Compiled,
    DepthwiseFamily,
    DepthwiseLayer,
    GemmFamily,
    GemvFamily,
    Intrinsics,
    Overheads,
)
from tinykiln.targets.toolchain import scratch_folder
from tinykiln.targets.weights import Filters

_DSP_OVERHEADS = Overheads(unaligned=4)
_V6M_OVERHEADS = Overheads(requantization=48, copy=5.5, strided_copy=6, pairing=9, product=3)
_HELIUM_OVERHEADS = Overheads(
    step=30,
    gemm_call=10,
    depthwise_call=8,
    requantization=18,
    copy=2.3,
    integer_load=1,
    float_load=1,
    widening=1,
    pool_tap=2.5,
    reduction=2.2,
    addition=6,
    elementwise_loop=1,
    product_loop=3,
    work=0.25,
)


@dataclass(frozen=True)
class ArmBackend:
    core: Core
    vector_name = "helium"

    @cached_property
    def vector_bytes(self) -> int:
        return 16 * ("helium" in self.core.features)

    @cached_property
    def unaligned(self) -> bool:
        return "thumb2" in self.core.features

    @property
    def long_multiply(self) -> bool:
        return "thumb2" in self.core.features

    @property
    def halfword_multiply(self) -> bool:
        return "dsp" in self.core.features and not self.vector_bytes

    @property
    def few_registers(self) -> bool:
        return "thumb2" not in self.core.features

    @cached_property
    def overheads(self) -> Overheads:
        return (
            _HELIUM_OVERHEADS
            if self.vector_bytes
            else _V6M_OVERHEADS
            if self.few_registers
            else _DSP_OVERHEADS
            if self.halfword_multiply
            else Overheads()
        )

    @cached_property
    def intrinsics(self) -> Intrinsics:
        return intrinsics.of(self.core)

    def gemms(self, filters: Filters) -> Sequence[GemmFamily | str]:
        return list((helium if self.vector_bytes else microkernels).gemms(self.core, filters))

    def depthwise(self, layer: DepthwiseLayer) -> Sequence[DepthwiseFamily | str]:
        return list((helium if self.vector_bytes else microkernels).depthwise(self.core, layer))

    @property
    def sweeps(self) -> SweepFamily | None:
        return helium.SWEEPS if self.vector_bytes else None

    @property
    def matrices(self) -> MatrixFamily | None:
        return matrices.family(self.core)

    def gemv(self, filters: Filters) -> GemvFamily | None:
        return None if self.vector_bytes else microkernels.gemv(filters)

    def winograd(self, shape: WinogradShape) -> WinogradMicrokernel | None:
        return microkernels.winograd(shape) if self.halfword_multiply else None

    @cached_property
    def signal(self) -> SignalFamily:
        return signal_family(self.core)

    def copy(self, size: int) -> AsmBlock:
        return copying.copy(self.core, size)

    def compile(self, module: Module, float_abi: FloatAbi | None, exact_floats: bool) -> Compiled:
        cpu = CORES[self.core.name]
        assembly = generate_assembly(module, cpu, float_abi, exact_floats)
        with scratch_folder() as work:
            return build_archive(assembly, module, cpu, float_abi, work)
