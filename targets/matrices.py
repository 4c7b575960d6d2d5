"""Microkernels for int8 matrices that are computed at run time: their product, and the softmax of a row.

Both sides of a product are first copied to panels. A panel holds each row of the left side, or each column of
the right, as a run along the depth that zeros fill up to whole chunks.
"""

from collections.abc import Callable
from dataclasses import dataclass

from tinykiln.cores import Core
from tinykiln.targets.microkernel import UNLIMITED, AsmBlock

PRODUCT_WIDTH = 4
"""The columns that a microkernel takes at once."""
PRODUCT_SHIFTS, MOST_DEPTH = range(1, 23), 8192
"""Within these, no sum overflows."""
SOFTMAX_LENGTHS = range(4, 4096)
"""The sum of so many terms cannot saturate."""


@dataclass(frozen=True)
class ProductShape:
    """One or two rows times every column. It takes the left panel, the right panel and the output.

    For panels of bytes, it also takes an int32 to add to each column's sums, and accounts for the right
    side's zero point itself.
    """

    core: Core
    rows: int
    columns: int
    depth: int
    """A multiple of the chunk."""
    output_strides: tuple[int, int]
    right_zero_point: int
    mantissa: int
    shift: int
    zero_point: int
    code_cache: int = UNLIMITED


@dataclass(frozen=True)
class SoftmaxShape:
    """It takes a row, the output, which may be that row, and the address of the greatest input's term.

    The terms of the 255 lesser inputs lie before that one.
    """

    core: Core
    length: int
    widens: bool
    """It writes halfwords without the zero point, as a panel holds them."""
    output_stride: int
    """In bytes."""


@dataclass(frozen=True)
class MatrixFamily:
    name: str
    product: Callable[[ProductShape], AsmBlock]
    softmax: Callable[[SoftmaxShape], AsmBlock]
    chunk: int
    widens: bool
    """Panels hold halfwords without the zero point, and the right one's are doubled. Else they hold bytes."""
