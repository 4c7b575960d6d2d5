"""Integer arithmetic for which some cores have no instruction.

TVM tells LLVM that no sum or product overflows, not even an unsigned one, so none here may.
"""

import math

import numpy as np

from tinykiln.targets.codegen.context import KernelContext
from tinykiln.targets.codegen.tir import Code, Expr, cast, maximum, minimum, quotient_of
from tinykiln.targets.kernels.math.float_bits import bits, from_bits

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
    for step in (16, 8, 4, 2, 1):
        shift = code.let(cast((x >> step) > 0, "int32") * step)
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


def _floor_root(context: KernelContext, x: Expr) -> Expr:
    """Of a word from 2**30 up, by a table's estimate and one step of Newton's."""
    code = context.code
    seed = code.let(unsigned(context.table(_SEEDS).load(cast(x >> 24, "int32") - 64)))
    root = code.let(minimum(seed + quotient_of(x, seed) >> 1, unsigned(0xFFFF)))
    return code.let(root - unsigned(root * root > x))


def _spare_pairs(code: Code, x: Expr) -> Expr:
    return code.let(unsigned(32 - bit_length(code, x) >> 1))


def _root_of_word(context: KernelContext, x: Expr) -> Expr:
    code, positive = context.code, context.code.let(maximum(x, unsigned(1)))
    spare = _spare_pairs(code, positive)
    root = code.let(minimum(_floor_root(context, code.let(positive << 2 * spare)) >> spare, x))
    return minimum(root + unsigned(root * root + root < x), unsigned(0xFFFF))


def _root_of_two_words(context: KernelContext, x: Expr) -> Expr:
    """A second step of Newton's gives the lower half, or one more than that."""
    code, upper, lower = context.code, unsigned(x >> 32), unsigned(x)
    spare = _spare_pairs(code, upper)
    high = code.let(upper << 2 * spare | lower >> 1 >> 31 - 2 * spare)
    half = _floor_root(context, high)
    rest = quotient_of((high - half * half << 15) + (lower << 2 * spare >> 17), half)
    root = code.let((half << 16) + minimum(rest, unsigned(0xFFFF)) >> spare)
    root = code.let(root - unsigned(long_product(code, root, root) > x))
    rises = long_product(code, root, root) + cast(root, "uint64") < x
    return root + minimum(unsigned(rises), ~root)


def nearest_root(context: KernelContext, x: Expr) -> Expr:
    """As `IntegerSqrt`, of a uint64."""
    root = context.code.cell(unsigned(0))
    for is_long in context.code.branches(unsigned(x >> 32) > 0):
        root.set(_root_of_two_words(context, x) if is_long else _root_of_word(context, unsigned(x)))
    return root.value


def nearest_float(code: Code, x: Expr) -> Expr:
    """Of a uint64, for which the compiler's own helper would bring double precision in."""
    shift = bit_length(code, unsigned(x >> 32))
    kept = code.let(x >> cast(shift, "uint64"))
    is_inexact = unsigned(kept << cast(shift, "uint64") < x)
    return from_bits(bits(cast(unsigned(kept) | is_inexact, "float32")) + (shift << 23))
