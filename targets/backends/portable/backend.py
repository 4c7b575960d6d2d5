"""Portable C as a back end. It writes aligned scalars, and leaves vectors to the C compiler."""

from collections.abc import Sequence

from tinykiln.graph import ElementType
from tinykiln.targets.backends.portable.gemm import GemmC
from tinykiln.targets.backends.portable.source import write_source
from tinykiln.targets.codegen.module import Module
from tinykiln.targets.codegen.tir import Expr
from tinykiln.targets.microkernel import AsmBlock, WinogradShape, cached_writer
from tinykiln.targets.options import FloatAbi
from tinykiln.targets.signal import SignalFamily
from tinykiln.targets.target import (
    Compiled,
    DepthwiseFamily,
    DepthwiseLayer,
    GemmFamily,
    Intrinsics,
    Overheads,
)
from tinykiln.targets.weights import Filters

STACK_ALLOWANCE = 1024
"""The C compiler decides the stack. The tests hold optimized 32-bit builds to this."""
_SIZES = ((2, 4), (4, 2), (1, 4), (1, 2), (1, 1))
_AS_GIVEN, _WIDENED = (
    GemmFamily("dot", cached_writer(GemmC), _SIZES, (1,), chunk, widens=widens, has_epilogue=False)
    for chunk, widens in ((1, False), (8, True))
)


def _widen_pairs(word: Expr) -> tuple[Expr, Expr]:
    even, odd = (each & 0x00FF_00FF | (each & 0x0080_0080) * 0x1FE for each in (word, word >> 8))
    return even, odd


class PortableBackend:
    vector_bytes, vector_name = 0, ""
    unaligned = halfword_multiply = few_registers = False
    long_multiply = True
    signal = SignalFamily()
    overheads, intrinsics = (
        Overheads(requantization=14, copy=1, work=0.3),
        Intrinsics(widen_pairs=_widen_pairs),
    )
    sweeps = matrices = None

    def gemms(self, filters: Filters) -> Sequence[GemmFamily | str]:
        return [_AS_GIVEN, _WIDENED] if filters.element_type is ElementType.INT8 else [_AS_GIVEN]

    def depthwise(self, layer: DepthwiseLayer) -> Sequence[DepthwiseFamily | str]:
        return ()

    def gemv(self, filters: Filters) -> None:
        return None

    def winograd(self, shape: WinogradShape) -> None:
        return None

    def copy(self, size: int) -> AsmBlock:
        raise AssertionError("Constants are staged only from flash that waits.")

    def compile(self, module: Module, float_abi: FloatAbi | None, exact_floats: bool) -> Compiled:
        return Compiled(write_source(module).encode(), len(module.constants), STACK_ALLOWANCE)
