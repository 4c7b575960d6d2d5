"""The int16 and float transforms on vectors of complex numbers. No product is fused with a sum."""

import numpy as np

from tinykiln.cores import Core
from tinykiln.graph import Array, ElementType
from tinykiln.targets.backends.arm.signal.fft import BASES, SOURCES, FftWriter
from tinykiln.targets.backends.arm.signal.loops import counted

_OFFSETS = "q7"
_FACTORS = {4: "r11", 2: "r12"}


class FftHelium(FftWriter):
    name = "helium fft"

    def __init__(self, core: Core, type: ElementType, length: int) -> None:
        super().__init__(core, type, length, 8 // type.size)
        self._is_float = type is ElementType.FLOAT32
        self._sum = "f32" if self._is_float else "i16"
        self._free = [f"q{number}" for number in range(7)]

    def _made(self, instruction: str, *operands: str, ends: int = 0) -> str:
        """The register of the result, which is none of the operands. The first `ends` are not used again."""
        result = self._free.pop(0)
        self.asm(f"{instruction} {', '.join([result, *operands])}")
        self._free += operands[:ends]
        return result

    def _load(self, place: str) -> str:
        return self._made("vldrw.u32", place)

    def _store(self, z: str, place: str) -> None:
        self.asm(f"vstrw.32 {z}, {place}")
        self._free.append(z)

    def _tabulated(self, register: str, values: Array) -> None:
        self.tabulate(values)
        self.asm(f"vldrw.u32 {register}, [r2], #16")

    def _in_words(self, offsets: Array) -> Array:
        """From the offset of each complex number."""
        return np.asarray(np.add.outer(offsets, np.arange(0, self.size, 4)), offsets.dtype)

    def _divided(self, z: str, radix: int) -> str:
        if not self._is_float:
            self.asm(f"vqrdmulh.s16 {z}, {z}, {_FACTORS[radix]}")
        return z

    def _times(self, z: str, w: str) -> str:
        """Integers that have been divided by 4 cannot saturate."""
        if self._is_float:
            first = self._made("vcmul.f32", z, w, "#0")
            return self._made("vadd.f32", first, self._made("vcmul.f32", z, w, "#90", ends=2), ends=2)
        result = self._made("vqrdmlsdh.s16", z, w, ends=2)
        self.asm(f"vqrdmladhx.s16 {result}, {z}, {w}")
        return result

    def _sum_and_difference(self, a: str, b: str) -> tuple[str, str]:
        return self._made(f"vadd.{self._sum}", a, b), self._made(f"vsub.{self._sum}", a, b, ends=2)

    def _join(self, points: list[str], places: list[str]) -> None:
        """Each result is stored while the next is computed."""
        if len(points) == 4:
            (even, near), (odd, far) = (self._sum_and_difference(*points[i::2]) for i in (0, 1))
            self._store(self._made(f"vcadd.{self._sum}", near, far, "#270"), places[1])
            self._store(self._made(f"vcadd.{self._sum}", near, far, "#90", ends=2), places[3])
            points, places = [even, odd], places[::2]
        self._store(self._made(f"vadd.{self._sum}", *points), places[0])
        self._store(self._made(f"vsub.{self._sum}", *points, ends=2), places[1])

    def start(self, radix: int, places: Array) -> None:
        self.tabulate(self._in_words(places))
        for divisor, register in () if self._is_float else _FACTORS.items():
            self.asm.move(register, 32767 // divisor)
        self.point_at_results(radix, self.size)
        self.point_at_sources(radix)

    def first_pass(self, radix: int, count: int, given: int) -> None:
        with counted(self.asm, count // self.lanes):
            self.asm(f"vldrh.u32 {_OFFSETS}, [r2], #8")
            sources = SOURCES[:given]
            points = [self._divided(self._load(f"[{source}], #16"), radix) for source in sources]
            points += [self._made("vmov.i32", "#0") for _ in range(radix - given)]
            self._join(points, [f"[{base}, {_OFFSETS}]" for base in BASES])

    def later_pass(self, span: int, twiddles: Array) -> None:
        """A span that fills no vector is gathered from two groups."""
        asm, stride, gathers = self.asm, span * self.size, span < self.lanes
        width = max(span, self.lanes)
        vectors, groups = width // self.lanes, self.points // (4 * width)
        if gathers:
            self._tabulated(_OFFSETS, np.add.outer([0, 4 * stride], [0, self.size]).astype(np.uint32))
        self.tabulate(np.resize(twiddles, (vectors, self.lanes, 3, 2)).swapaxes(1, 2))
        self.point_at_results(4, stride)
        reads = [f"[{base}, {_OFFSETS}]" if gathers else f"[{base}]" for base in BASES]
        writes = [place + f", #{16 if vectors > 1 else 64}" * (not gathers) for place in reads]
        with counted(asm, groups, "r3" if vectors > 1 else "lr"):
            with counted(asm, vectors):
                points = [self._divided(self._load(reads[0]), 4)]
                for index, place in enumerate(reads[1:]):
                    z = self._divided(self._load(place), 4)
                    points.append(
                        self._times(z, self._load("[r2], #16" if vectors > 1 else f"[r2, #{16 * index}]"))
                    )
                self._join(points, writes)
            for base in BASES:
                asm.add(base, 64 if gathers else 3 * stride * (vectors > 1 and groups > 1))
            asm.add("r2", -48 * vectors * (vectors > 1))
        asm.add("r2", 48 * vectors)

    def _wrapping_times(self, z: str, w: str) -> str:
        swapped = self._made("vrev32.16", w)
        real = self._made(
            "vsub.i32", self._made("vmullb.s16", z, w), self._made("vmullt.s16", w, z, ends=1), ends=2
        )
        self.asm(f"vrshrnb.i32 {real}, {real}, #15")
        first = self._made("vmullb.s16", z, swapped)
        imaginary = self._made("vadd.i32", first, self._made("vmullt.s16", z, swapped, ends=2), ends=2)
        self.asm(f"vrshrnt.i32 {real}, {imaginary}, #15")
        self._free.append(imaginary)
        return real

    def split(self, twiddles: Array) -> None:
        asm, signs, upper = self.asm, self._free.pop(), f"[r5, {_OFFSETS}]"
        asm.barrier()
        (self.float_ends if self._is_float else self.integer_ends)()
        self._tabulated(_OFFSETS, self._in_words(np.arange(16 - self.size, -1, -self.size).astype(np.uint32)))
        self._tabulated(signs, np.tile(np.array([1, -1], self.type.dtype), self.lanes))
        self.tabulate(twiddles)
        asm.add("r1", self.size)
        if self._is_float:
            asm.move("r6", int(np.float32(0.5).view(np.uint32)))
        with counted(asm, len(twiddles) // self.lanes):
            asm.add("r5", -16)
            mirrored = self._made(f"vmul.{self._sum}", self._load(upper), signs, ends=1)
            even, odd = self._sum_and_difference(
                self._divided(self._load("[r1]"), 2), self._divided(mirrored, 2)
            )
            if self._is_float:
                low, high = self._sum_and_difference(even, self._times(odd, self._load("[r2], #16")))
                for z, factor in ((low, "r6"), (high, "r6"), (high, signs)):
                    asm(f"vmul.f32 {z}, {z}, {factor}")
            else:
                turned = self._wrapping_times(odd, self._load("[r2], #16"))
                low, real = self._made("vhadd.s16", even, turned), self._made("vhsub.s16", even, turned)
                high = self._made("vhsub.s16", turned, even, ends=2)
                asm(f"vmovnb.i32 {high}, {real}")
            self._store(low, "[r1], #16")
            asm.barrier()  # the last two bins are one
            self._store(high, upper)
