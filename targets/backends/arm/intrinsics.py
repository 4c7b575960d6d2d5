"""The instructions that LLVM does not find by itself."""

from tvm import tirx

from tinykiln.cores import Core
from tinykiln.targets.codegen.tir import Expr, cast, intrinsic, lanes_of
from tinykiln.targets.target import Intrinsics

SMMLAR = "smmlar"
"""LLVM has no intrinsic for it, and misses it wherever a factor is constant in a loop."""


def of(core: Core) -> Intrinsics:
    if "helium" in core.features:
        return Intrinsics(_vqrdmulh, _vrshr, _gather, _scatter, _sxtb16, upper_product=_smmlar)
    if "dsp" in core.features:
        return Intrinsics(widen_pairs=_sxtb16, add_bytes=_usada8, upper_product=_smmlar)
    return Intrinsics()


def _vqrdmulh(a: Expr, b: Expr) -> Expr:
    return intrinsic("llvm.arm.mve.vqrdmulh", str(a.ty.dtype), a, b)


def _vrshr(x: Expr, bits: int) -> Expr:
    return intrinsic("llvm.arm.mve.vrshr.imm", "int32x4", x, bits, 0)


def _gather(start: Expr, element: str, indices: Expr) -> Expr:
    """Sixteen indices are unsigned bytes, and give bytes."""
    size = 2 if element.endswith("16") else 1
    mode = (8 * size, size // 2, int(element.startswith("u")))
    result = "int32x4" if lanes_of(indices) == 4 else f"{element}x16"
    return tirx.call_llvm_intrin(result, "llvm.arm.mve.vldr.gather.offset", start, indices, *mode)


def _scatter(start: Expr, size: int, first: int, step: int, values: Expr) -> Expr:
    operands = start, tirx.Ramp(first, step, 4), values, 8 * size, size // 2
    return tirx.Evaluate(tirx.call_llvm_intrin("void", "llvm.arm.mve.vstr.scatter.offset", *operands))


def _smmlar(a: Expr, b: Expr, c: Expr) -> Expr:
    return tirx.call_extern("int32", SMMLAR, a, b, c)


def _usada8(word: Expr, total: Expr) -> Expr:
    return intrinsic("llvm.arm.usada8", "int32", word, cast(0, "int32"), total)


def _sxtb16(word: Expr) -> tuple[Expr, Expr]:
    rotated = intrinsic("llvm.fshr", "int32", word, word, cast(8, "int32"))
    return intrinsic("llvm.arm.sxtb16", "int32", word), intrinsic("llvm.arm.sxtb16", "int32", rotated)
