"""The softmax of one row of int8, as `ops.Softmax` rounds it.

A rounding shift by n bits is a rounded product with 2**-n, so each rounding is one multiplication.
"""

from collections.abc import Iterator

from tinykiln.ops import softmax as rules
from tinykiln.targets.backends.arm.assembler import Assembly, Pointer
from tinykiln.targets.backends.arm.unrolling import batches, unrolled
from tinykiln.targets.matrices import SoftmaxShape

TERMS, RESULT, FACTOR, COUNTER = "r2", "r3", "r4", "r5"
_SPARE = ("r6", "r7", "r8", "r9", "r10", "r11", "r12", "lr")
_MOST_WORDS, _MOST_ELEMENTS = 10, 16
"""Unrolled, so that the whole fits a cache of 1 KiB."""


class SoftmaxDsp:
    def __init__(self, shape: SoftmaxShape) -> None:
        self.shape, self.asm = shape, (asm := Assembly(shape.core))
        self.source, self.out = Pointer(asm, "r0"), Pointer(asm, "r1")
        self.find_greatest()
        asm(f"sub {TERMS}, {TERMS}, {RESULT}, lsl #2")
        self.add_terms(range(shape.length))
        self._invert()
        self.write_shares(range(shape.length))
        self.block = asm.block("r0", "r1", TERMS)

    def find_greatest(self) -> None:
        """Into RESULT, four bytes at a time."""
        asm, length = self.asm, self.shape.length
        asm(f"ldr {RESULT}, {self.source.at(length - 4)}")
        self.source.move_to(0)
        for words in unrolled(asm, range((length - 1) // 4), _MOST_WORDS, {self.source: 4}, COUNTER):
            for batch in batches(words, len(_SPARE)):
                for word, x in zip(batch, _SPARE, strict=False):
                    asm(f"ldr {x}, {self.source.at(4 * word)}")
                for x in _SPARE[: len(batch)]:
                    self._keep_greater(x)
        for bits in (16, 8):
            asm(f"ror r6, {RESULT}, #{bits}")
            self._keep_greater("r6")
        asm(f"sxtb {RESULT}, {RESULT}")

    def _keep_greater(self, x: str) -> None:
        self.asm(f"ssub8 {FACTOR}, {x}, {RESULT}")
        self.asm(f"sel {RESULT}, {x}, {RESULT}")

    def _terms(self, elements: range, sizes: dict[Pointer, int]) -> Iterator[tuple[int, str]]:
        """Each element, and the register that holds its term."""
        if len(elements) > _MOST_ELEMENTS:
            self.source.move_to(elements.start)
        for part in unrolled(self.asm, elements, _MOST_ELEMENTS, sizes, COUNTER):
            for batch in batches(part, len(_SPARE)):
                held = list(zip(batch, _SPARE, strict=False))
                for element, x in held:
                    self.asm(f"ldrsb {x}, {self.source.at(element)}")
                for _, x in held:
                    self.asm(f"ldr {x}, [{TERMS}, {x}, lsl #2]")
                yield from held

    def add_terms(self, elements: range) -> None:
        """Into RESULT, which already has the sum of any before them."""
        if not elements.start:
            self.asm(f"mov {RESULT}, #0")
        self.asm(f"mov {FACTOR}, #{1 << 32 - rules.SUM_INTEGER_BITS}")
        for _, x in self._terms(elements, {self.source: 1}):
            self.asm(f"smmlar {RESULT}, {x}, {FACTOR}, {RESULT}")

    def _invert(self) -> None:
        """From the sum in RESULT to a scale there. FACTOR / 2**32 is then the last shift."""
        asm = self.asm
        asm(f"clz r6, {RESULT}")
        asm(f"lsl r7, {RESULT}, r6")  # x + x * r7 / 2**32 is the product of x with the normalised sum
        asm(f"mov {FACTOR}, #1")
        asm(f"lsl {FACTOR}, {FACTOR}, r6")
        asm(f"lsr {FACTOR}, {FACTOR}, #{rules.SUM_INTEGER_BITS - 9}")
        asm.move("r8", rules.MINUS_THIRTY_TWO_SEVENTEENTHS % 2**32)
        asm.move("r9", (rules.MINUS_THIRTY_TWO_SEVENTEENTHS + rules.FORTY_EIGHT_SEVENTEENTHS) % 2**32)
        asm(f"smmlar {RESULT}, r8, r7, r9")
        asm(f"mov r9, #{2**30}")
        for _ in range(3):
            asm(f"smmlar r8, {RESULT}, r7, {RESULT}")
            asm("sub r8, r9, r8, lsl #1")
            asm(f"smmulr r8, {RESULT}, r8")
            asm(f"add {RESULT}, {RESULT}, r8, lsl #2")
        asm(f"qadd {RESULT}, {RESULT}, {RESULT}")

    def write_shares(self, elements: range) -> None:
        """Unless every share is 0, the scale is at least 2**30. So twice it wraps to itself less 2**32."""
        asm, shape = self.asm, self.shape
        asm(f"lsl {RESULT}, {RESULT}, #1")
        for element, x in self._terms(elements, {self.source: 1, self.out: shape.output_stride}):
            asm(f"smmlar {x}, {x}, {RESULT}, {x}")
            asm(f"smmulr {x}, {x}, {FACTOR}")
            asm(f"usat {x}, #8, {x}")
            if not shape.widens:
                asm(f"sub {x}, {x}, #128")
            asm(f"str{'bh'[shape.widens]} {x}, {self.out.at(element * shape.output_stride)}")
