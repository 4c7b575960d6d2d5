"""Integer arithmetic for which some cores have no instruction."""

import math

import numpy as np

from tinykiln.targets.codegen.context import KernelContext
from tinykiln.targets.codegen.tir import Code, Expr, all_of, cast, maximum, minimum, quotient_of, select

_SEEDS = np.array([math.isqrt(2 * top + 1 << 23) for top in range(64, 256)], np.uint16)
"""The root of a word, by its top byte."""


def unsigned(x: Expr) -> Expr:
    return cast(x, "uint32")


def bit_length(code: Code, x: Expr) -> Expr:
    """An int32, of a uint32."""
    x = code.let(unsigned(x))
    if leading_zeros := code.backend.signal.leading_zeros:
        return code.let(32 - cast(leading_zeros(x), "int32"))
    length = cast(0, "int32")
    for bits in (16, 8, 4, 2, 1):
        shift = code.let(cast((x >> bits) > 0, "int32") * bits)
        x, length = code.let(x >> unsigned(shift)), code.let(length + shift)
    return code.let(length + cast(x, "int32"))


def long_product(code: Code, a: Expr, b: Expr, word: str = "uint32") -> Expr:
    """Of two values that this type holds. A core with no such instruction multiplies their halves."""
    wide = word.replace("32", "64")
    a, b = code.let(cast(a, word)), code.let(cast(b, word))
    if code.backend.long_multiply:
        return code.let(cast(a, wide) * cast(b, wide))
    a_low, a_high, b_low, b_high = a & 0xFFFF, a >> 16, b & 0xFFFF, b >> 16
    lowest = code.let(unsigned(a_low) * unsigned(b_low))
    middle = code.let(a_high * b_low + cast(lowest >> 16, word))
    other = code.let(a_low * b_high + (middle & 0xFFFF))
    high = a_high * b_high + (middle >> 16) + (other >> 16)
    return code.let(cast(high, wide) << 32 | cast(unsigned(other) << 16 | lowest & 0xFFFF, wide))


def nearest_root(context: KernelContext, x: Expr) -> Expr:
    """As `IntegerSqrt`. Each of two steps of Newton's doubles the bits of a table's estimate."""
    code = context.code
    upper = code.let(unsigned(x >> 32))
    top = select(upper > 0, upper, maximum(unsigned(x), unsigned(1)))
    spare = code.let(unsigned(64 - bit_length(code, top) - 32 * cast(upper > 0, "int32") >> 1))
    scaled = code.let(x << cast(2 * spare, "uint64"))
    high, low = code.let(maximum(unsigned(scaled >> 32), unsigned(1 << 30))), code.let(unsigned(scaled))
    seed = code.let(unsigned(context.table(_SEEDS).load(cast(high >> 24, "int32") - 64)))
    most = unsigned(0xFFFF)
    half = code.let(minimum(seed + quotient_of(high, seed) >> 1, most))
    half = code.let(half - unsigned(half * half > high))
    rest = minimum(quotient_of((high - half * half << 15) + (low >> 17), half), most)
    root = code.let((half << 16) + rest >> spare)
    error, bound = code.let(cast(x - long_product(code, root, root), "int64")), cast(root, "int64")
    rises = all_of(error > bound, root < select(upper > 0, unsigned(0xFFFFFFFF), most))
    return code.let(root + unsigned(rises) - unsigned(error + bound <= 0))
