"""The product of two panels of bytes, with VMLADAVA. Terms for each row and column undo the zero points."""

from collections.abc import Iterator, Sequence

from tinykiln.targets.backends.arm.assembler import Assembly, Pointer
from tinykiln.targets.backends.arm.unrolling import unrolled
from tinykiln.targets.matrices import PRODUCT_WIDTH, ProductShape

CHUNK = 16
_SUMS = ("r0", "r2", "r4", "r6"), ("r8", "r10", "r12", "lr")
_COUNTER, _MANTISSA = "r9", "r11"
_MOST_UNROLLED, _WORD_REACH, _BYTE_REACH, _LONGEST_NARROWING_SHIFT = 16, 508, 127, 16


def _addresses(pointer: Pointer, offsets: Sequence[int], end: int) -> Iterator[str]:
    """Operands for VLDRW, each of which moves the pointer on to the next."""
    for offset, following in zip(offsets, [*offsets[1:], end], strict=True):
        distance = following - offset
        yield pointer.through(offset, distance if abs(distance) <= _WORD_REACH else 0)


class ProductHelium:
    def __init__(self, shape: ProductShape) -> None:
        self.shape, self.asm = shape, (asm := Assembly(shape.core, shape.code_cache))
        self.left, self.right, self.out = (Pointer(asm, each) for each in ("r1", "r7", "r3"))
        self.chunks = range(shape.depth // CHUNK)
        self.loops = len(self.chunks) > _MOST_UNROLLED
        self._find_row_terms()
        asm.move(_MANTISSA, shape.mantissa)
        whole, rest = divmod(shape.columns, PRODUCT_WIDTH)
        if whole:
            advances = {self.left: 0, self.out: PRODUCT_WIDTH * shape.output_strides[1]}
            with asm.repeat(
                whole, advances | {self.right: PRODUCT_WIDTH * shape.depth}, _COUNTER, self.loops
            ):
                self._columns(range(PRODUCT_WIDTH))
        if rest:
            self._columns(range(shape.columns - rest, shape.columns))
        self.block = asm.block("r1", "r7", "r3", "r5")

    def _find_row_terms(self) -> None:
        """Into q6 and q7. Rows of one chunk then stay in q0 and q1."""
        asm, shape = self.asm, self.shape
        asm.move("r4", -shape.right_zero_point)
        for row, total in enumerate(_SUMS[0][: shape.rows]):
            asm(f"mov {total}, #0")
            self.left.move_to(row * shape.depth)
            for chunks in unrolled(asm, self.chunks, 8, {self.left: CHUNK}, _COUNTER):
                for chunk in chunks:
                    asm(f"vldrw.32 q{row}, {self.left.through(row * shape.depth + CHUNK * chunk, CHUNK)}")
                    asm(f"vaddva.s8 {total}, q{row}")
            asm(f"mul {total}, {total}, r4")
            asm(f"vdup.32 q{6 + row}, {total}")
        self.left.move_to(0)

    def _columns(self, columns: range) -> None:
        if self.loops:
            self._multiply(columns, self.chunks[:1])
            sizes = dict.fromkeys((self.left, self.right), CHUNK)
            for chunks in unrolled(self.asm, self.chunks[1:], _MOST_UNROLLED, sizes, _COUNTER):
                self._multiply(columns, chunks)
        else:
            self._multiply(columns, self.chunks)
        self._requantize()
        self._store(columns)

    def _multiply(self, columns: range, chunks: range) -> None:
        asm, depth, rows = self.asm, self.shape.depth, range(self.shape.rows)
        ends = CHUNK * chunks.stop, columns.start * depth + CHUNK * chunks.stop
        left_end, right_end = ends if self.loops else (0, columns.stop * depth)
        xs = _addresses(self.left, [row * depth + CHUNK * at for at in chunks for row in rows], left_end)
        ws = _addresses(
            self.right, [at * depth + CHUNK * chunk for chunk in chunks for at in columns], right_end
        )
        for chunk in chunks:
            for lane in range(len(columns)):
                asm(f"vldrw.32 {(w := f'q{2 + lane % 2}')}, {next(ws)}")
                for row in rows:
                    if lane == 0 and len(self.chunks) > 1:
                        asm(f"vldrw.32 q{row}, {next(xs)}")
                    asm(f"vmladav{'a' * bool(chunk)}.s8 {_SUMS[row][lane]}, q{row}, {w}")

    def _requantize(self) -> None:
        """Leaves the last row's bytes at the bottom of q2's words, and the other's two bytes above them."""
        asm, shape = self.asm, self.shape
        rows = list(reversed(range(shape.rows)))
        asm("vldrw.32 q2, [r5], #16")
        for row in rows:
            x, sums = f"q{4 + row}", _SUMS[row]
            for lane in (0, 1):
                asm(f"vmov {x}[{lane + 2}], {x}[{lane}], {sums[lane]}, {sums[lane + 2]}")
            asm(f"vadd.i32 {x}, {x}, q2")
            asm(f"vadd.i32 {x}, {x}, q{6 + row}")
        for row, x, half in zip(rows, ("q2", "q3"), "bt", strict=False):
            asm(f"vshr.s32 {x}, q{4 + row}, #31")  # so that halves round away from zero
            asm(f"vqrdmlah.s32 {x}, q{4 + row}, {_MANTISSA}")
            if shape.shift <= _LONGEST_NARROWING_SHIFT:
                asm(f"vqrshrn{half}.s32 q2, {x}, #{shape.shift}")
            else:
                asm(f"vrshr.s32 {x}, {x}, #{shape.shift}")
                asm(f"vqmovn{half}.s32 q2, {x}")
        if shape.zero_point:
            asm.move("r0", shape.zero_point)
            asm("vqadd.s16 q2, q2, r0")
        asm("vqmovnb.s16 q2, q2")

    def _store(self, columns: range) -> None:
        asm, out, rows, (by_row, by_column) = self.asm, self.out, self.shape.rows, self.shape.output_strides
        if by_column != 1 or len(columns) < PRODUCT_WIDTH:
            for row in range(rows):
                for lane, column in enumerate(columns):
                    asm(f"vmov.u8 {(x := _SUMS[row][lane])}, q2[{4 * lane + 2 * (rows - 1 - row)}]")
                    asm(f"strb {x}, {out.at(row * by_row + column * by_column)}")
            return
        if rows > 1:
            if by_row > _BYTE_REACH:
                asm.offset("r2", out.register, by_row)
            asm(f"vstrb.32 q2, {'[r2]' if by_row > _BYTE_REACH else f'[{out.register}, #{by_row}]'}")
            asm("vrev32.16 q2, q2")
        asm(f"vstrb.32 q2, {out.through(0, PRODUCT_WIDTH)}")
