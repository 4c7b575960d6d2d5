"""TFLite's integer arithmetic in TIR, on int32 scalars or vectors."""

from tinykiln.ops.fixed_point import Multiplier, Requantization
from tinykiln.targets.codegen.tir import Code, Expr, cast, clamp, lanes_of, spread


def high_multiply(code: Code, a: Expr, b: Expr) -> Expr:
    """a * b / 2**31, with halves rounded up."""
    a, b = code.let(a), code.let(b)
    if (lanes := lanes_of(a)) > 1 and (instruction := code.backend.intrinsics.high_multiply):
        return code.let(instruction(a, spread(b, lanes)))
    if isinstance(b, int) and b == 2**30:
        return code.let(a - (a >> 1))
    if isinstance(b, int) and b > 2**30 and (instruction_with_sum := code.backend.intrinsics.upper_product):
        return code.let(instruction_with_sum(a, 2 * b - 2**32, a))
    if isinstance(b, int) and b > 2**30 and code.backend.long_multiply:
        # The upper word of a product, with no shift, is one instruction. LLVM would take a negative
        # constant for an unsigned one, and then need five.
        factor = cast(code.opaque(2 * b - 2**32), "int64")
        upper = (cast(a, "int64") * factor + cast(2**31, "int64")) >> 32
        return code.let(cast(upper, "int32") + a)
    if code.backend.long_multiply:
        return code.let(cast((cast(a, "int64") * cast(b, "int64") + 2**30) >> 31, "int32"))
    # The core keeps only the low word of a product, so multiply the halves.
    a_low, a_high, b_low, b_high = a & 0xFFFF, a >> 16, b & 0xFFFF, b >> 16
    carried = cast((cast(a_low, "uint32") * cast(b_low, "uint32")) >> 16, "int32")
    middle = code.let(a_low * b_high + carried + 2**14)
    return code.let(a_high * b_high * 2 + (middle >> 15) + ((a_high * b_low + (middle & 0x7FFF)) >> 15))


def rounding_shift(code: Code, x: Expr, bits: Expr, signed: bool = True) -> Expr:
    """x / 2**bits for 1 to 32 bits, with halves away from zero; unless `signed`, with halves up."""
    x = code.let(x)
    x = x + (x >> 31) if signed else x
    if isinstance(bits, int) and lanes_of(x) == 4 and (instruction := code.backend.intrinsics.rounding_shift):
        return code.let(instruction(x, bits))
    halves = code.let(x >> (bits - 1))
    return halves - (halves >> 1)


def rescale(code: Code, x: Expr, multiplier: Multiplier) -> Expr:
    """By one multiplier that is known now."""
    mantissa, exponent = int(multiplier.mantissa), int(multiplier.exponent)
    if mantissa == 2**30 and exponent > 0:
        return (x << exponent) >> 1
    product = high_multiply(code, x << max(exponent, 0), mantissa)
    return rounding_shift(code, product, -exponent) if exponent < 0 else product


def rescale_halfword(code: Code, x: Expr, multiplier: Multiplier) -> Expr:
    """`rescale` of x * 2**15, for an x of 16 bits and a multiplier below 1."""
    mantissa, exponent = int(multiplier.mantissa), int(multiplier.exponent)
    if mantissa == 2**30 and exponent >= -14:
        return x << (14 + exponent)
    if code.backend.long_multiply:
        return rescale(code, x << 15, multiplier)
    product = x * (mantissa >> 16) + ((x * (mantissa & 0xFFFF) + 2**15) >> 16)
    return rounding_shift(code, product, -exponent) if exponent < 0 else product


def requantize(code: Code, x: Expr, to: Requantization) -> Expr:
    return clamp(rescale(code, x, to.multiplier) + to.zero_point, to.low, to.high)


def rescale_doubled(code: Code, doubled: Expr, multiplier: Multiplier, offset: int = 0) -> Expr:
    """`rescale` of half of an even value, plus an offset within a byte's range.

    Where the core has the instruction, one multiply-add rounds once and prepares the second rounding.
    """
    mantissa, shift, doubled = int(multiplier.mantissa), -int(multiplier.exponent), code.let(doubled)
    instruction = code.backend.intrinsics.upper_product
    if not instruction or lanes_of(doubled) > 1 or not 0 <= shift < 22:
        return rescale(code, doubled >> 1, multiplier) + offset
    upper = code.let(instruction(doubled, mantissa, ((2 * offset + 1) << shift) >> 1))
    return (upper + (doubled >> 31)) >> shift if shift else upper


def rescale_product(code: Code, a: Expr, b: Expr, multiplier: Multiplier, offset: int = 0) -> Expr:
    """`rescale` of a * b, which must fit 31 bits, plus an offset. Work on `b` alone can leave a loop."""
    if lanes_of(a) > 1 or not code.backend.intrinsics.upper_product or multiplier.exponent > 0:
        return rescale(code, a * b, multiplier) + offset
    return rescale_doubled(code, a * code.let(2 * b), multiplier, offset)


def requantize_product(code: Code, a: Expr, b: Expr, to: Requantization) -> Expr:
    return clamp(rescale_product(code, a, b, to.multiplier, to.zero_point), to.low, to.high)


def rescale_wide(x: Expr, multiplier: Multiplier) -> Expr:
    """From an int64 scalar to int32, rounding once."""
    halves = (x * cast(int(multiplier.short_mantissa), "int64")) >> cast(
        14 - int(multiplier.exponent), "int64"
    )
    return cast((halves + 1) >> 1, "int32")
