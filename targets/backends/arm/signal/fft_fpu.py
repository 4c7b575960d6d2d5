"""The float transform on a scalar FPU, which moves each complex number in one instruction."""

import numpy as np

from tinykiln.cores import Core
from tinykiln.graph import Array, ElementType
from tinykiln.targets.backends.arm.signal.fft import BASES, SOURCES, FftWriter
from tinykiln.targets.backends.arm.signal.loops import counted

_POINTS, _TWIDDLES, _NEAR, _FAR, _PRODUCTS, _HALF = (0, 2, 4, 6), 8, 14, 16, 18, 30
"""Registers. A complex number takes the one that is named, and the next."""


class FftFpu(FftWriter):
    name = "fpu fft"

    def __init__(self, core: Core, length: int) -> None:
        super().__init__(core, ElementType.FLOAT32, length, 1)

    def _do(self, operation: str, result: int, a: int, b: int) -> None:
        self.asm(f"v{operation}.f32 s{result}, s{a}, s{b}")

    def _both_parts(self, operation: str, result: int, a: int, b: int) -> None:
        for part in (0, 1):
            self._do(operation, result + part, a + part, b + part)

    def _rotate(self, z: int, w: int, products: int) -> None:
        for index, (a, b) in enumerate(((z, w), (z + 1, w + 1), (z, w + 1), (z + 1, w))):
            self._do("mul", products + index, a, b)
        self._do("sub", z, products, products + 1)
        self._do("add", z + 1, products + 2, products + 3)

    def _join(self, radix: int) -> None:
        a, b, c, d = _POINTS
        if radix == 2:
            self._both_parts("sub", d, a, b)
            self._both_parts("add", c, a, b)
            return
        for difference, first, second in ((_NEAR, a, c), (_FAR, b, d), (c, a, b)):
            self._both_parts("sub", difference, first, second)
            self._both_parts("add", first, first, second)
        for result, real, imaginary in ((b, "add", "sub"), (d, "sub", "add")):
            self._do(real, result, _NEAR, _FAR + 1)
            self._do(imaginary, result + 1, _NEAR + 1, _FAR)

    def start(self, radix: int, places: Array) -> None:
        self.tabulate(places)
        self.point_at_sources(radix)
        self.asm.move("r11", 0)

    def first_pass(self, radix: int, count: int, given: int) -> None:
        asm = self.asm
        with counted(asm, count):
            asm("ldrh r4, [r2], #2")
            for source, z in zip(SOURCES[:given], _POINTS, strict=False):
                asm.transfer(f"vldmia {source}!", z, 2)
            for register in range(2 * given, 2 * radix):
                asm(f"vmov s{register}, r11")
            asm("add r4, r1")
            self._join(radix)
            asm.transfer("vstmia r4", 8 - 2 * radix, 2 * radix)

    def later_pass(self, span: int, twiddles: Array) -> None:
        asm, stride = self.asm, span * self.size
        self.tabulate(twiddles)
        self.point_at_results(4, stride)
        with counted(asm, self.points // (4 * span), "r3"):
            asm("mov r8, r2")
            asm.in_flash.add("r8")
            with counted(asm, span):
                for base, z in zip(BASES, _POINTS, strict=True):
                    asm.transfer(f"vldmia {base}", z, 2)
                asm.transfer("vldmia r8!", _TWIDDLES, 6)
                for index, z in enumerate(_POINTS[1:]):
                    self._rotate(z, _TWIDDLES + 2 * index, _PRODUCTS + 4 * index)
                self._join(4)
                for base, z in zip(BASES, _POINTS, strict=True):
                    asm.transfer(f"vstmia {base}!", z, 2)
            for base in BASES:
                asm.add(base, 3 * stride)
        asm("mov r2, r8")

    def split(self, twiddles: Array) -> None:
        asm, (low, high, even, odd) = self.asm, _POINTS
        self.tabulate(twiddles)
        self.float_ends()
        asm.move("r4", int(np.float32(0.5).view(np.uint32)))
        asm(f"vmov s{_HALF}, r4")
        asm.add("r1", self.size)
        with counted(asm, len(twiddles)):
            asm.transfer("vldmia r1", low, 2)
            asm.transfer("vldmdb r5!", high, 2)
            asm.transfer("vldmia r2!", _TWIDDLES, 2)
            for result, real, imaginary in ((odd, "sub", "add"), (even, "add", "sub")):
                self._do(real, result, low, high)
                self._do(imaginary, result + 1, low + 1, high + 1)
            self._rotate(odd, _TWIDDLES, _PRODUCTS)
            self._both_parts("add", low, even, odd)
            self._do("sub", high, even, odd)
            self._do("sub", high + 1, odd + 1, even + 1)
            for register in range(low, high + 2):
                self._do("mul", register, register, _HALF)
            asm.transfer("vstmia r1!", low, 2)
            asm.barrier()  # the last two bins are one
            asm.transfer("vstmia r5", high, 2)
