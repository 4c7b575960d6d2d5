"""The scaling, rounding and counting that every operation's results go through."""

from enum import IntEnum

import numpy as np

from tinykiln.device.emulators.ethos_u.faults import Fault
from tinykiln.device.emulators.ethos_u.feature_map import Values


class Rounding(IntEnum):
    """As the U85 numbers them."""

    DOUBLE = 0
    NATURAL = 1
    DOUBLE_UPWARD = 2
    SYMMETRIC = 3
    TRUNCATE = 4
    FLOOR = 5


def rescale(
    values: Values, multiplier: Values | int, shift: Values | int, rounding: Rounding, headroom: int = 0
) -> Values:
    """Double rounding rounds at bit 31 first, as a high multiplication and then a shift would.

    With `headroom`, it does so as if the values had been shifted left by that much.
    """
    largest = max(int(values.max()), -int(values.min())) * int(np.max(multiplier))
    is_wide = largest >= 3 << 61
    product = (values.astype(object) if is_wide else values) * multiplier
    if rounding is Rounding.TRUNCATE:
        result = np.sign(product) * (abs(product) >> shift)
    elif rounding is Rounding.FLOOR:
        result = product >> shift
    else:
        rounds, first = np.minimum(shift, 1), 31 - headroom
        if rounding is Rounding.SYMMETRIC:
            product = product - (product < 0) * rounds
        elif rounding is not Rounding.NATURAL and np.max(shift) > first:
            downward = (product < 0) & (rounding is Rounding.DOUBLE)
            product = product + np.where(downward, -(1 << first - 1), 1 << first - 1) * (shift > first)
        result = (product >> shift - rounds) + rounds >> rounds
    return np.asarray(result.clip(-(1 << 62), 1 << 62) if is_wide else result, np.int64)


def accumulated(sums: Values, bits: int) -> Values:
    if not -(1 << bits - 1) <= sums.min() <= sums.max() < 1 << bits - 1:
        raise Fault(f"a sum overflows the {bits}-bit accumulator, which is not modelled")
    return sums


def leading_zeros(values: Values) -> Values:
    """Of 32 bits."""
    return np.where(values < 0, 0, 32 - np.frexp(values)[1]).astype(np.int64)


def shift_counts(values: Values, most: int) -> Values:
    if values.min() < 0 or values.max() > most:
        raise Fault(f"a shift by {values.min() if values.min() < 0 else values.max()} bits is not modelled")
    return values


def interpolated(table: bytes, index: Values) -> Values:
    """Each of 512 entries is an int16, and its rise over the next 128 inputs."""
    pairs = np.frombuffer(table, "<i2").reshape(512, 2).astype(np.int64)
    values: Values = pairs[index >> 7, 0] + (pairs[index >> 7, 1] * (index & 127) + 64 >> 7)
    return values.clip(-(1 << 15), (1 << 15) - 1)
