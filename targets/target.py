"""What code is compiled for: a core, its memories, and the back end that knows its instructions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from tinykiln.cores import Core, Counts, FlashTiming
from tinykiln.targets.banks import Section
from tinykiln.targets.codegen.module import Module
from tinykiln.targets.matrices import MatrixFamily
from tinykiln.targets.microkernel import (
    UNLIMITED,
    AsmBlock,
    DepthwiseMicrokernel,
    DepthwiseShape,
    GemmMicrokernel,
    GemmShape,
    WinogradMicrokernel,
    WinogradShape,
)
from tinykiln.targets.options import FloatAbi
from tinykiln.targets.signal import SignalFamily
from tinykiln.targets.sweep import SweepFamily
from tinykiln.targets.weights import Filters

_LINE = 32
_CYCLES_PER_BYTE = 0.29
"""That a microkernel's code takes to run, and in which a prefetch goes on unnoticed."""


@dataclass(frozen=True)
class Overheads:
    """Instructions that the compiler spends on each of these, in code that is written as TIR."""

    step: float = 60
    """Calling a kernel and finding its rows."""
    gemm_call: float = 18
    depthwise_call: float = 16
    requantization: float = 26
    copy: float = 2.9
    """For each access of a run."""
    unaligned: float = 0
    """What such an access takes more where it is not aligned."""
    strided_copy: float = 2.5
    pairing: float = 4
    """For each input that is packed with another pixel's."""
    product: float = 1
    integer_load: float = 1.5
    float_load: float = 2
    widening: float = 2
    """Of an integer to a float, with an FPU."""
    pool_tap: float = 4.5
    reduction: float = 3
    addition: float = 3
    elementwise_loop: float = 4
    product_loop: float = 6
    work: float = 1
    """What the same work takes here, for each cycle of a scalar core. It scales the price of memory."""


@dataclass(frozen=True)
class Intrinsics:
    """Functions of TIR expressions. Where one is None, kernels spell it out or keep to scalars."""

    high_multiply: Callable[[Any, Any], Any] | None = None
    """Vectors' a * b / 2**31, with halves rounded up."""
    rounding_shift: Callable[[Any, int], Any] | None = None
    gather: Callable[[Any, str, Any], Any] | None = None
    """From a pointer, its type of element and a vector of indices."""
    scatter: Callable[[Any, int, int, int, Any], Any] | None = None
    """A statement that stores four lanes: to a pointer, with a size of element, a first index and a step."""
    widen_pairs: Callable[[Any], tuple[Any, Any]] | None = None
    """A word's bytes 0 and 2, and its bytes 1 and 3, as halfwords."""
    add_bytes: Callable[[Any, Any], Any] | None = None
    """A word's four unsigned bytes, and a total."""
    upper_product: Callable[[Any, Any, Any], Any] | None = None
    """Scalars' a * b / 2**32, with halves rounded up, plus c."""


@dataclass(frozen=True)
class GemmFamily:
    name: str
    generate: Callable[[GemmShape], GemmMicrokernel]
    sizes: tuple[tuple[int, int], ...]
    """Pixels and channels."""
    unrolls: tuple[int, ...]
    chunk: int
    """Inputs that one step of the reduction takes."""
    narrowest: int = 1
    """A block this wide can serve a layer with fewer channels."""
    lanes: int = 1
    widens: bool = False
    paired: bool = False
    has_epilogue: bool = True
    short_unrolls: tuple[int, ...] = ()
    """To try in turn, for a loop that must fit a cache."""
    stages: bool = False
    """It can copy each block's weights to RAM, and use them for many pixels."""
    takes_lines: bool = False


@dataclass(frozen=True)
class DepthwiseFamily:
    name: str
    generate: Callable[[DepthwiseShape], DepthwiseMicrokernel]
    sizes: tuple[tuple[int, int], ...]
    """Outputs in a call, and the taps held beside them."""
    has_epilogue: bool = True
    reach: int = 1 << 30
    """The longest stride that it can follow."""
    takes_lines: bool = False
    takes_halfwords: bool = False
    """As weights."""


@dataclass(frozen=True)
class DepthwiseLayer:
    filters: Filters
    side_by_side: int
    """The channels that are neighbours in the input."""
    output_columns: int


@dataclass(frozen=True)
class GemvFamily:
    """One pixel of floats. It takes the inputs, the weights (input, channel), the biases and the sums."""

    generate: Callable[[int], AsmBlock]
    """From the depth."""
    width: int
    pack: Callable[[Any], Any]
    unit: float = 1
    """What it makes of a stored weight of 1."""


@dataclass(frozen=True)
class Compiled:
    archive: bytes
    flash: int
    stack: int
    functions: Mapping[str, int] = field(default_factory=dict)
    """The size of each, where it is known."""
    sections: tuple[Section, ...] = ()


class Backend(Protocol):
    @property
    def vector_bytes(self) -> int:
        """0 for a core with no vectors."""

    @property
    def vector_name(self) -> str:
        """What the names of kernels call them."""

    @property
    def unaligned(self) -> bool:
        """Whether a load or store may be."""

    @property
    def long_multiply(self) -> bool:
        """Whether a product's upper word is as cheap as its lower."""

    @property
    def halfword_multiply(self) -> bool:
        """Whether a scalar product can take either half of a register."""

    @property
    def few_registers(self) -> bool: ...

    @property
    def overheads(self) -> Overheads: ...

    @property
    def intrinsics(self) -> Intrinsics: ...

    def gemms(self, filters: Filters) -> Sequence[GemmFamily | str]:
        """The microkernels for integers that can serve, and why any faster kind cannot."""

    def depthwise(self, layer: DepthwiseLayer) -> Sequence[DepthwiseFamily | str]: ...

    @property
    def sweeps(self) -> SweepFamily | None: ...

    @property
    def matrices(self) -> MatrixFamily | None: ...

    def gemv(self, filters: Filters) -> GemvFamily | None: ...

    def winograd(self, shape: WinogradShape) -> WinogradMicrokernel | None: ...

    @property
    def signal(self) -> SignalFamily: ...

    def copy(self, size: int) -> AsmBlock:
        """Of whole words, from flash. It takes the destination and the source."""

    def compile(self, module: Module, float_abi: FloatAbi | None, exact_floats: bool) -> Compiled:
        """With `exact_floats`, every float is rounded as `ops.core_floats` has it."""


@dataclass(frozen=True)
class Target:
    core: Core
    """Without the features that the float ABI rules out."""
    backend: Backend
    has_fpu: bool
    flash: FlashTiming

    @property
    def code_cache(self) -> int:
        """The bytes that a loop may take without missing. Its ends share their lines with other code."""
        return max(0, self.flash.code_cache - _LINE) if self.flash.wait_states else UNLIMITED

    def cycles(self, counts: Counts) -> float:
        cycles, flash = self.core.pace * counts.instructions + counts.cycles, self.flash
        if not flash.wait_states:
            return cycles
        each_byte = flash.wait_states / flash.width
        fetch = max(0, each_byte + 1 / flash.width - _CYCLES_PER_BYTE) if flash.prefetch else each_byte
        return cycles + counts.flash_turns + each_byte * counts.flash_bytes + fetch * counts.code_bytes
