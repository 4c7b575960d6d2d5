"""Thumb machine code as a pipeline sees it.

Capstone does not know Armv8.1-M. So each class of its encodings is spelled here as one instruction
that takes the same pipe, time and registers.
"""

import threading
from collections.abc import Iterator
from functools import lru_cache

from capstone import CS_ARCH_ARM, CS_MODE_MCLASS, CS_MODE_THUMB, CS_MODE_V8, Cs

from tinykiln.timing.instructions import Instruction, parse

_IF_THEN = 0xBF
_FIELDS = {
    "qd": ("q", 13, 0b111),
    "qn": ("q", 17, 0b111),
    "qm": ("q", 1, 0b111),
    "rn": ("r", 16, 0b1111),
    "rn_low": ("r", 16, 0b111),
    "rt": ("r", 12, 0b1111),
    "rt_even": ("r", 12, 0b1110),
    "rd": ("r", 8, 0b1111),
    "rm": ("r", 0, 0b1111),
}
"""The bank, the lowest bit and the mask."""
_ENCODINGS = (
    # Loops, predicates and selects
    ("11110000 00..1111 1100.... .......1", "le lr, #"),
    ("11110000 00001111 11100000 00000001", "nop"),
    ("11110000 00...... 11101000 00000001", "vmov p0, {rn}"),
    ("11110000 0....... 11.0.... .......1", "mov lr, {rn}"),
    ("11101010 01011111 10...... ....1111", "cset {rd}, eq"),
    ("11101010 0101.... 10...... ........", "csel {rd}, {rn}, {rm}, eq"),
    # Loads and stores
    ("11101100 0000.... ...01111 000.....", "vmov {rm}, {rn}, {qd}[2], {qd}[0]"),
    ("11101100 0001.... ...01111 000.....", "vmov {qd}[2], {qd}[0], {rm}, {rn}"),
    ("111.1100 1001.... ...0111. ........", "vldrw {qd}, [{rn}, {qm}]"),
    ("111.1100 1000.... ...0111. ........", "vstrw {qd}, [{rn}, {qm}]"),
    ("11111101 .0.1...0 ...1111. ........", "vldrw {qd}, [{qn}]{back}"),
    ("11111101 .0.0...0 ...1111. ........", "vstrw {qd}, [{qn}]{back}"),
    ("11111100 10.1.... ...1111. ...00000", "vld20 {{{qd}, {qd_1}}}, [{rn}]{back}"),
    ("11111100 10.0.... ...1111. ...00000", "vst20 {{{qd}, {qd_1}}}, [{rn}]{back}"),
    ("11111100 10.1.... ...1111. ...00001", "vld40 {{{qd}-{qd_3}}}, [{rn}]{back}"),
    ("11111100 10.0.... ...1111. ...00001", "vst40 {{{qd}-{qd_3}}}, [{rn}]{back}"),
    ("111.110. .0.1.... ...0111. ........", "vldrb {qd}, [{rn_low}]{back}"),
    ("111.110. .0.0.... ...0111. ........", "vstrb {qd}, [{rn_low}]{back}"),
    ("1110110. .0.1.... ...1111. ........", "vldrw {qd}, [{rn}]{back}"),
    ("1110110. .0.0.... ...1111. ........", "vstrw {qd}, [{rn}]{back}"),
    # To and from core registers
    ("11101110 1.10...0 ....1011 00.10000", "vdup {qn}, {rt}"),
    ("11101110 0..0.... ....1011 0..10000", "vmov {qn}[0], {rt}"),
    ("11101110 ...1.... ....1011 0..10000", "vmov {rt}, {qn}[0]"),
    # Reductions
    ("111.1110 1111..01 ...01111 0000...0", "vaddv {rt_even}, {qm}"),
    ("111.1110 1111..01 ...01111 0010...0", "vaddva {rt_even}, {qm}"),
    ("111.1110 1110.... ....1111 .000...0", "vmaxv {rt}, {qm}"),
    ("111.1110 1111.... ....111. 0000....", "vmladav {rt_even}, {qn}, {qm}"),
    ("111.1110 1111.... ....111. 0010....", "vmladava {rt_even}, {qn}, {qm}"),
    ("111.1110 1...1001 ...01111 0000...0", "vaddlv {rt_even}, {high}, {qm}"),
    ("111.1110 1...1001 ...01111 0010...0", "vaddlva {rt_even}, {high}, {qm}"),
    ("111.1110 1....... ....111. 0000....", "vmlaldav {rt_even}, {high}, {qn}, {qm}"),
    ("111.1110 1....... ....111. 0010....", "vmlaldava {rt_even}, {high}, {qn}, {qm}"),
    # Widening and narrowing
    ("111.1110 101..... ....1111 0100...0", "vshllb {qd}, {qm}, #"),
    ("111.1110 100..... ....1111 .100....", "vshrnb {qd}, {qm}, #"),
    ("111.1110 00110.01 ....1110 0000...1", "vshllb {qd}, {qm}, #"),
    ("111.1110 0011...1 ....1110 .000...1", "vmovnb {qd}, {qm}"),
    # With a scalar
    ("111.1110 0011..01 ...11110 0110....", "vshl {qd}, {rm}"),
    ("111.1110 0011...1 ...11110 .110....", "vrshl {qd}, {rm}"),
    ("111.1110 00.....1 ....1110 0110....", "vmul {qd}, {qn}, {rm}"),
    ("111.1110 00...... ....1110 01.0....", "vmla {qd}, {qn}, {rm}"),
    ("111.1110 0011...0 ....1111 01.0....", "vmul {qd}, {qn}, {rm}"),
    ("111.1110 00.....0 ....1111 01.0....", "vadd {qd}, {qn}, {rm}"),
    ("11111110 00110001 ....1111 01001101", "nop"),
    ("11111110 0......1 ....1111 .1.0....", "vadd p0, {qn}, {rm}"),
    ("11101110 0.11...1 ....1111 .1.0....", "vadd p0, {qn}, {rm}"),
    ("11101110 00.....1 ....1111 0100....", "vadd {qd}, {qn}, {rm}"),
    ("11101110 00.....1 ....1111 0110....", "vdup {qd}, #"),
    # Of two vectors
    ("111.1110 00...... ....1110 0000....", "vmul {qd}, {qn}, {qm}"),
    ("111.1110 0011...0 ....1111 0000...1", "vmul {qd}, {qn}, {qm}"),
    ("111.1110 00.....0 ....1111 0000...0", "vadd {qd}, {qn}, {qm}"),
    ("11111110 0011...1 ...01111 0000...1", "vadd {qd}, {qn}, {qm}"),
    ("111.1110 0......1 ....1111 .0.0....", "vadd p0, {qn}, {qm}"),
    ("111.1111 00.....0 ...00100 0100...0", "vshl {qd}, {qm}, {qn}"),
    ("111.1111 00.....0 ...0010. 010....0", "vrshl {qd}, {qm}, {qn}"),
    ("111.1111 00.....0 ...01100 0101...0", "vfma {qd}, {qn}, {qm}"),
    ("111.1111 00.....0 ...01000 0100...0", "vadd {qd}, {qn}, {qm}"),
    ("111.1111 00.....0 ...01... 010....0", "vmul {qd}, {qn}, {qm}"),
    ("111.1111 00.....0 ...00... 010....0", "vadd {qd}, {qn}, {qm}"),
    # Of one vector, or a constant
    ("111.1111 10000... ...00..1 01.1....", "vorr {qd}, #"),
    ("111.1111 10000... ...010.1 01.1....", "vorr {qd}, #"),
    ("111.1111 10000... ...0.... 01.1....", "vmov {qd}, #"),
    ("11111111 10...... ...0010. 0101...0", "vsli {qd}, {qm}, #"),
    ("111.1111 10...... ...00.1. 0101...0", "vrshr {qd}, {qm}, #"),
    ("111.1111 10...... ...00... 0101...0", "vshr {qd}, {qm}, #"),
    ("111.1111 10...... ...011.. 0101...0", "vcvt {qd}, {qm}, #"),
    ("11111111 1011..1. ...00... .100...0", "vcvt {qd}, {qm}"),
    ("11111111 1011..01 ...001.. .100...0", "vcvt {qd}, {qm}"),
    ("11111111 1011..0. ...00... .100...0", "vabs {qd}, {qm}"),
)
"""The first that fits counts. The two halfwords are as Arm's manual draws them."""


def _mask_and_value(pattern: str) -> tuple[int, int]:
    bits = pattern.replace(" ", "")
    return int(bits.replace("0", "1").replace(".", "0"), 2), int(bits.replace(".", "0"), 2)


_PATTERNS = [(*_mask_and_value(pattern), text) for pattern, text in _ENCODINGS]


def split(code: bytes) -> Iterator[bytes]:
    position = 0
    while position + 1 < len(code):
        size = 4 if code[position + 1] >= 0xE8 else 2
        yield code[position : position + size]
        position += size


@lru_cache(maxsize=1 << 16)
def decode(code: bytes, has_helium: bool) -> Instruction:
    """One instruction."""
    if has_helium and len(code) == 4:
        word = int.from_bytes(code[2:] + code[:2], "little")
        for mask, value, text in _PATTERNS:
            if word & mask == value:
                return parse(text.format_map(_operands(word)))
    # One that has seen an IT instruction would put its conditions on the next.
    capstone = _capstone.__wrapped__(0) if code[1] == _IF_THEN else _capstone(threading.get_ident())
    return parse("".join(f"{name} {rest}" for _, _, name, rest in capstone.disasm_lite(code, 0, 1)))


@lru_cache(maxsize=8)
def _capstone(_thread: int) -> Cs:
    return Cs(CS_ARCH_ARM, CS_MODE_THUMB | CS_MODE_MCLASS | CS_MODE_V8)


def _operands(word: int) -> dict[str, str]:
    names = {13: "sp", 14: "lr", 15: "pc"}
    numbers = {field: (bank, word >> low & mask) for field, (bank, low, mask) in _FIELDS.items()}
    first = numbers["qd"][1]
    numbers |= {"qd_1": ("q", first + 1), "qd_3": ("q", first + 3), "high": ("r", word >> 19 & 0b1110 | 1)}
    operands = {field: names.get(number, f"{bank}{number}") for field, (bank, number) in numbers.items()}
    return operands | {"back": "!" * (word >> 21 & 1)}
