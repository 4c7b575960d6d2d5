"""Any function of one byte, as a table of its 256 results."""

import numpy as np

from tinykiln.graph import Array
from tinykiln.targets.codegen.context import KernelContext
from tinykiln.targets.codegen.tir import Expr, cast, clamp, lanes_of
from tinykiln.targets.kernel import LayerSpec
from tinykiln.targets.kernels.elementwise.loops import ElementFunction, Function


def lookup(spec: LayerSpec, position: int, table: Array) -> ElementFunction:
    """`table` has the result for each value of the input at `position`, from the least."""
    least, greatest = spec.inputs[position].type.element_type.limits
    stored = table.astype(np.uint8) if table.dtype == np.bool_ else table
    if stored.dtype.kind in "iu" and stored.itemsize <= 2:
        low, high, inputs = int(stored[0]), int(stored[-1]), np.arange(least, greatest + 1)
        offset = int((stored - inputs)[np.argmax(stored > low)])
        if np.array_equal(stored, np.clip(inputs + offset, low, high)):
            if high - low == 255:
                lanes = 16 if stored.itemsize == 1 else 4
                return ElementFunction(
                    "offset", lambda context: lambda *xs: xs[position] + offset, 1, True, lanes=lanes
                )
            return ElementFunction(
                "clamp", lambda context: lambda *xs: clamp(xs[position] + offset, low, high), 3, True
            )

    def prepare(context: KernelContext) -> Function:
        entries = context.table(np.roll(stored, least))

        def entry(*values: Expr) -> Expr:
            index = values[position] & 255
            index = cast(index, "uint8") if lanes_of(index) == 16 else index
            return entries.load(index) if lanes_of(index) == 1 else entries.gather(index)

        return entry

    lanes = 16 if stored.itemsize == 1 else 4
    return ElementFunction("table", prepare, 2, stored.itemsize <= 2, stored.nbytes, lanes)
