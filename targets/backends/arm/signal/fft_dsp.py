"""The int16 transform with a complex number in each register, and KISS FFT's very roundings."""

from tinykiln.cores import Core
from tinykiln.graph import Array, ElementType
from tinykiln.targets.backends.arm.signal.fft import FftWriter
from tinykiln.targets.backends.arm.signal.loops import counted

_POINTS, _TWIDDLES = ("r4", "r5", "r6", "r7"), ("r0", "r10", "r11")
_HALF, _FACTORS = "lr", "r12"
"""32768, which rounds a product's upper half; and twice the factors that divide by 4, below, and by 2."""


class FftDsp(FftWriter):
    name = "dsp fft"

    def __init__(self, core: Core, length: int) -> None:
        super().__init__(core, ElementType.INT16, length, 1)

    def start(self, radix: int, places: Array) -> None:
        self.tabulate(places)
        self.asm.move(_HALF, 1 << 15)
        self.asm.move(_FACTORS, 2 * (32767 // 2) << 16 | 2 * (32767 // 4))

    def _divide(self, z: str, radix: int, imaginary: str | None = None) -> None:
        half = "b" if radix == 4 else "t"
        self.asm(f"smlat{half} r9, {imaginary or z}, {_FACTORS}, {_HALF}")
        self.asm(f"smlab{half} {z}, {z}, {_FACTORS}, {_HALF}")
        self.asm(f"pkhtb {z}, r9, {z}, asr #16")

    def _join(self, radix: int) -> tuple[str, ...]:
        asm, (a, b, c, d) = self.asm, _POINTS
        if radix == 2:
            asm(f"ssub16 {c}, {a}, {b}")
            asm(f"sadd16 {a}, {a}, {b}")
            return a, c
        for difference, first, second in (("r8", a, c), ("r9", b, d), (c, a, b)):
            asm(f"ssub16 {difference}, {first}, {second}")
            asm(f"sadd16 {first}, {first}, {second}")
        asm(f"ssax {b}, r8, r9")
        asm(f"sasx {d}, r8, r9")
        return _POINTS

    def first_pass(self, radix: int, count: int, given: int) -> None:
        asm, stride = self.asm, self.points // radix * self.size
        with counted(asm, count, "r3"):
            for index in reversed(range(radix)):
                place = f"[r0, #{index * stride}]" if index else "[r0], #4"
                asm(f"ldr {_POINTS[index]}, {place}" if index < given else f"mov {_POINTS[index]}, #0")
            asm("ldrh r10, [r2], #2")
            for z in _POINTS[:given]:
                self._divide(z, radix)
            asm("add r10, r1")
            asm(f"stm r10, {{{', '.join(self._join(radix))}}}")

    def later_pass(self, span: int, twiddles: Array) -> None:
        """Each set of twiddles serves every group before the next is loaded."""
        asm, stride, groups = self.asm, span * self.size, self.points // (4 * span)
        self.tabulate(twiddles)
        with asm.repeat(span, {}, "r3", in_slot=groups > 1):
            asm(f"ldm r2!, {{{', '.join(_TWIDDLES)}}}")
            with asm.repeat(groups, {}, "r3", in_slot=False):
                for index, z in enumerate(_POINTS):
                    asm(f"ldr {z}, [r1, #{index * stride}]")
                for z in _POINTS:
                    self._divide(z, 4)
                for z, w in zip(_POINTS[1:], _TWIDDLES, strict=True):
                    asm(f"sadd16 {z}, {z}, {z}")
                    asm(f"smladx r8, {z}, {w}, {_HALF}")
                    asm(f"smlsd {z}, {z}, {w}, {_HALF}")
                    asm(f"pkhtb {z}, r8, {z}, asr #16")
                self._store(self._join(4), stride, 4 * stride if groups > 1 else self.size)
            asm.add("r1", (self.size - self.points * self.size) * (groups > 1))
        asm.add("r1", -stride)
        asm.barrier()

    def _store(self, results: tuple[str, ...], stride: int, advance: int) -> None:
        for index in (3, 2, 1):
            self.asm(f"str {results[index]}, [r1, #{index * stride}]")
        self.asm(f"str {results[0]}, [r1]" + f", #{advance}" * (advance < 256))
        self.asm.add("r1", advance * (advance >= 256))

    def split(self, twiddles: Array) -> None:
        asm = self.asm
        self.tabulate(twiddles)
        self.integer_ends()
        asm.move("r11", 1 << 14)
        with counted(asm, len(twiddles), "r3"):
            asm("ldr r4, [r1, #4]!")
            asm("ldr r6, [r5, #-4]!")
            asm("ldr r0, [r2], #4")
            asm(f"ssub16 r8, {_HALF}, r6")
            self._divide("r4", 2)
            self._divide("r6", 2, imaginary="r8")
            asm("ssub16 r7, r4, r6")
            asm("sadd16 r4, r4, r6")
            asm("smladx r8, r7, r0, r11")
            asm("smlsd r7, r7, r0, r11")
            asm("lsl r8, r8, #1")
            asm("pkhtb r7, r8, r7, asr #15")
            asm("shadd16 r6, r4, r7")
            asm("shsub16 r8, r4, r7")
            asm("shsub16 r9, r7, r4")
            asm("pkhbt r8, r8, r9")
            asm("str r6, [r1]")
            asm.barrier()  # the last two bins are one
            asm("str r8, [r5]")
