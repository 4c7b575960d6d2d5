"""The product of two panels of halfwords, with SMLAD: sixteen products in sixteen cycles, and no bias."""

from collections.abc import Sequence

from tinykiln.targets.backends.arm.assembler import Assembly, Pointer, RegisterAllocator, loaded
from tinykiln.targets.backends.arm.unrolling import unrolled
from tinykiln.targets.matrices import PRODUCT_WIDTH, ProductShape

CHUNK = 2
_SPARE, _SUMS = ("r0", "r1", "r2", "r3"), ("r6", "r7", "r8", "r9", "r10", "r11", "r12", "lr")
_CHUNK_CODE, _OTHER_CODE = 54, 220
"""In bytes of one block."""
_MOST_UNROLLED = 24


class ProductDsp:
    def __init__(self, shape: ProductShape) -> None:
        self.shape, self.asm = shape, (asm := Assembly(shape.core, shape.code_cache))
        self.left, self.right, self.stride = Pointer(asm, "r4"), Pointer(asm, "r5"), 2 * shape.depth
        self.slots = [asm.slot("r0")]
        for constant in (shape.mantissa, (2 * shape.zero_point + 1) << shape.shift - 1):
            asm.move("r1", constant % 2**32)
            self.slots.append(asm.slot("r1"))
        whole, rest = divmod(shape.columns, PRODUCT_WIDTH)
        if whole:
            with asm.repeat(whole, {self.left: 0, self.right: PRODUCT_WIDTH * self.stride}, "r0", True):
                self._columns(range(PRODUCT_WIDTH))
        if rest:
            self._columns(range(shape.columns - rest, shape.columns))
        self.block = asm.block("r4", "r5", "r0")

    def _columns(self, columns: range) -> None:
        shape, registers = self.shape, iter(_SUMS)
        sums = [[next(registers) for _ in range(shape.rows)] for _ in columns]
        fitting = (shape.code_cache - _OTHER_CODE) // _CHUNK_CODE
        most = min(fitting, _MOST_UNROLLED) if fitting > 4 else 8
        self._multiply(columns, sums, range(1))
        later, sizes = range(1, shape.depth // CHUNK), {self.left: 4, self.right: 4}
        for chunks in unrolled(self.asm, later, most - 1, sizes, "r0", in_slot=True):
            self._multiply(columns, sums, chunks)
        self._store(sums)

    def _multiply(self, columns: range, sums: Sequence[Sequence[str]], chunks: range) -> None:
        asm, pipeline = self.asm, RegisterAllocator(self.asm)
        for chunk in chunks:
            xs = [
                loaded(asm, "ldr", self.left.at, row * self.stride + 4 * chunk)
                for row in range(self.shape.rows)
            ]
            for column, totals in zip(columns, sums, strict=True):
                w = loaded(asm, "ldr", self.right.at, column * self.stride + 4 * chunk)
                for x, total in zip(xs, totals, strict=True):
                    pipeline(
                        f"smlad {total}, {{}}, {{}}, {total}" if chunk else f"smuad {total}, {{}}, {{}}", x, w
                    )
        pipeline.emit([*_SPARE, *_SUMS[len(sums) * self.shape.rows :]])

    def _store(self, sums: Sequence[Sequence[str]]) -> None:
        """The sums are doubled, so SMMLAR is TFLite's first rounding. It also adds the second one's half."""
        asm, (by_row, by_column) = self.asm, self.shape.output_strides
        for register, slot in zip(_SPARE, self.slots, strict=False):
            asm(f"ldr {register}, {slot}")
        out, free = Pointer(asm, "r0"), ["r3"]
        for row, totals in enumerate(zip(*sums, strict=True)):
            for column, total in enumerate(totals):
                asm(f"smmlar {(x := free.pop(0))}, {total}, r1, r2")
                asm(f"add {x}, {x}, {total}, asr #31")
                asm(f"ssat {x}, #8, {x}, asr #{self.shape.shift}")
                asm(f"strb {x}, {out.at(row * by_row + column * by_column)}")
                free += [total, x]
        out.move_to(len(sums) * by_column)
        asm(f"str r0, {self.slots[0]}")
