"""The softmax of one row of int8, with a gather for each four terms. Scalar code takes what is left over."""

from collections.abc import Iterator

from tinykiln.ops.softmax import SUM_INTEGER_BITS
from tinykiln.targets.backends.arm.assembler import Pointer
from tinykiln.targets.backends.arm.dsp.softmax import COUNTER, FACTOR, RESULT, TERMS, SoftmaxDsp
from tinykiln.targets.backends.arm.unrolling import batches, unrolled

_LANES, _MOST_VECTORS = 4, 12
_REGISTERS = (("q0", "q1"), ("q2", "q3"), ("q4", "q5"))


class SoftmaxHelium(SoftmaxDsp):
    def find_greatest(self) -> None:
        asm, length = self.asm, self.shape.length
        lanes = next(each for each in (16, 8, 4) if each <= length)
        bits = 128 // lanes
        load = "vldrb.8" if bits == 8 else f"vldrb.s{bits}"
        asm(f"{load} q7, {self.source.vector_at(length - lanes)}")
        self.source.move_to(0)
        for vectors in unrolled(asm, range((length - 1) // lanes), 8, {self.source: lanes}, COUNTER):
            for vector in vectors:
                asm(f"{load} q{vector % 2}, {self.source.through(vector * lanes, lanes)}")
                asm(f"vmax.s{bits} q7, q7, q{vector % 2}")
        asm.move(RESULT, -128)
        asm(f"vmaxv.s{bits} {RESULT}, q7")

    def _vector_terms(self, sizes: dict[Pointer, int]) -> Iterator[tuple[int, str]]:
        """The first element of each vector, and the register of its terms. Negative offsets wrap around."""
        asm = self.asm
        self.source.move_to(0)
        for part in unrolled(asm, range(self.shape.length // _LANES), _MOST_VECTORS, sizes, COUNTER):
            for batch in batches(part, len(_REGISTERS)):
                held = list(zip(batch, _REGISTERS, strict=False))
                for vector, (x, _) in held:
                    asm(f"vldrb.s32 {x}, {self.source.through(vector * _LANES, _LANES)}")
                for vector, (x, terms) in held:
                    asm(f"vldrw.u32 {terms}, [{TERMS}, {x}, uxtw #2]")
                    yield vector * _LANES, terms

    def add_terms(self, elements: range) -> None:
        asm = self.asm
        asm("vmov.i32 q7, #0")
        asm(f"mov {FACTOR}, #{1 << 31 - SUM_INTEGER_BITS}")
        for _, x in self._vector_terms({self.source: _LANES}):
            asm(f"vqrdmlah.s32 q7, {x}, {FACTOR}")
        asm("vaddv.s32 r6, q7")
        asm(f"mov {RESULT}, r6")
        if rest := elements[len(elements) & -_LANES :]:
            super().add_terms(rest)

    def write_shares(self, elements: range) -> None:
        asm, stride, rest = self.asm, self.shape.output_stride, elements
        if stride == 1:
            asm(f"lsr r6, {FACTOR}, #1")
            asm("vdup.32 q6, r6")
            asm("vmov.i32 q7, #127")
            asm.move("r6", -128)
            for first, x in self._vector_terms({self.source: _LANES, self.out: _LANES}):
                asm(f"vqrdmulh.s32 {x}, {x}, {RESULT}")
                asm(f"vqrdmlash.s32 {x}, q6, r6")
                asm(f"vmin.s32 {x}, {x}, q7")
                asm(f"vstrb.32 {x}, {self.out.through(first, _LANES)}")
            rest = elements[len(elements) & -_LANES :]
        if rest:
            super().write_shares(rest)
