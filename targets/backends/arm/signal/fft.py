"""What the transforms for DSP, the FPU and Helium share: the order of the passes, and their one table."""

from itertools import pairwise
from typing import ClassVar

import numpy as np

from tinykiln.cores import Core
from tinykiln.graph import Array, ElementType
from tinykiln.ops.signal.butterflies import first_pass_places, pass_twiddles, radices, split_twiddles
from tinykiln.targets.backends.arm.assembler import Assembly
from tinykiln.targets.signal import SignalMicrokernel

LENGTHS = tuple(1 << bits for bits in range(5, 12))
"""In a longer transform, a butterfly's points lie beyond the reach of one base register."""
SOURCES, BASES = ("r0", "r8", "r9", "r10"), ("r4", "r5", "r6", "r7")
"""For the writers that give each point of a butterfly a pointer: into the samples, and into the result."""


class FftWriter:
    """A real transform. r0 is the samples, r1 the result, in which it works, and r2 walks the table."""

    name: ClassVar[str]

    def __init__(self, core: Core, type: ElementType, length: int, lanes: int) -> None:
        self.asm, self.type, self.points, self.lanes = Assembly(core), type, length // 2, lanes
        self.size = 2 * type.size
        """Of a complex number."""
        self._table: list[bytes] = []
        self.asm.in_flash.add("r2")

    def tabulate(self, values: Array) -> None:
        self._table.append(values.tobytes())

    def write(self, samples: int) -> SignalMicrokernel:
        padding, (first, *rest) = -samples % (2 * self.lanes), radices(self.points)
        given, groups = (samples + padding) // 2, self.points // first
        self.start(first, first_pass_places(self.points).astype(np.uint16) * np.uint16(self.size))
        for start, stop in pairwise(sorted({0, given % groups, groups})):
            self.first_pass(first, stop - start, -((start - given) // groups))
        for number in range(len(rest)):
            span = first * 4**number
            self.later_pass(span, pass_twiddles(4, span, self.type, inverse=False))
        self.split(split_twiddles(self.points, self.type, inverse=False))
        table = np.frombuffer(b"".join(self._table), np.uint8)
        return SignalMicrokernel(self.name, self.asm.block("r0", "r1", "r2"), table, padding)

    def start(self, radix: int, places: Array) -> None:
        """`places` are the offsets at which the first pass's butterflies put their results."""
        raise NotImplementedError

    def first_pass(self, radix: int, count: int, given: int) -> None:
        """The next `count` butterflies, whose points after the first `given` are zeros."""
        raise NotImplementedError

    def later_pass(self, span: int, twiddles: Array) -> None:
        raise NotImplementedError

    def split(self, twiddles: Array) -> None:
        raise NotImplementedError

    def point_at_sources(self, radix: int) -> None:
        for index, register in enumerate(SOURCES[1:radix], 1):
            self.asm.offset(register, "r0", index * self.points // radix * self.size)

    def point_at_results(self, radix: int, stride: int) -> None:
        for index, base in enumerate(BASES[:radix]):
            self.asm.offset(base, "r1", index * stride)

    def float_ends(self) -> None:
        """As `integer_ends`."""
        asm = self.asm
        asm("vldmia r1, {s0-s1}")
        asm("vadd.f32 s2, s0, s1")
        asm("vsub.f32 s3, s0, s1")
        asm.move("r4", 0)
        asm.offset("r5", "r1", self.points * self.size)
        for value, place in (("s2", "r1"), ("s3", "r5")):
            asm(f"vstr {value}, [{place}]")
            asm(f"str r4, [{place}, #4]")
        asm.barrier()

    def integer_ends(self) -> None:
        """The first and last bins, which are real. It leaves the last one's address in r5."""
        asm = self.asm
        asm("ldr r4, [r1]")
        asm.move("r5", 16383)
        asm.move("r6", 1 << 14)
        asm("smlatb r7, r4, r5, r6")
        asm("smlabb r4, r4, r5, r6")
        asm("asr r4, r4, #15")
        asm.offset("r5", "r1", self.points * self.size)
        for operation, place in (("add", "r1"), ("sub", "r5")):
            asm(f"{operation} r6, r4, r7, asr #15")
            asm("uxth r6, r6")
            asm(f"str r6, [{place}]")
        asm.barrier()
