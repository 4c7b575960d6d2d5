"""A window's products and a spectrum's powers, several at a time."""

import numpy as np

from tinykiln.cores import Core
from tinykiln.graph import ElementType
from tinykiln.ops.signal import ApplyWindow
from tinykiln.targets.backends.arm.assembler import Assembly
from tinykiln.targets.backends.arm.signal.loops import counted, in_chunks
from tinykiln.targets.signal import SignalMicrokernel

_WORDS = tuple(f"r{number}" for number in range(3, 13))
_NO_TABLE = np.zeros(0, np.uint8)


def _move(asm: Assembly, instruction: str, base: str, registers: tuple[str, ...]) -> None:
    if len(registers) > 1:
        asm(f"{instruction}m {base}!, {{{', '.join(registers)}}}")
    else:
        asm(f"{instruction}r {registers[0]}, [{base}], #4")


def window(core: Core, op: ApplyWindow) -> SignalMicrokernel | None:
    if op.saturates or len(op.weights) % 2 or not 0 < op.shift < 16:
        return None
    asm = Assembly(core)
    asm.in_flash.add("r2")
    for count in in_chunks(asm, len(op.weights) // 2, 4):
        samples, weights = _WORDS[:count], _WORDS[4 : 4 + count]
        _move(asm, "ld", "r0", samples)
        _move(asm, "ld", "r2", weights)
        for x, w in zip(samples, weights, strict=True):
            asm(f"smultt r12, {x}, {w}")
            asm(f"smulbb {x}, {x}, {w}")
            asm(f"lsl {w}, r12, #{16 - op.shift}")
            asm(f"pkhtb {x}, {w}, {x}, asr #{op.shift}")
        _move(asm, "st", "r1", samples)
    return SignalMicrokernel("dsp window", asm.block("r0", "r1", "r2"), op.weights, in_place=True)


def power(core: Core, bins: int) -> SignalMicrokernel:
    asm = Assembly(core)
    for count in in_chunks(asm, bins, len(_WORDS)):
        _move(asm, "ld", "r0", _WORDS[:count])
        for z in _WORDS[:count]:
            asm(f"smuad {z}, {z}, {z}")
        _move(asm, "st", "r1", _WORDS[:count])
    return SignalMicrokernel("dsp power", asm.block("r0", "r1", "r2"), _NO_TABLE)


def vector_power(core: Core, type: ElementType, bins: int) -> SignalMicrokernel | None:
    """The last vector steps back over the one before."""
    if bins < 4:
        return None
    asm = Assembly(core)
    lines = [
        "vldrw.u32 q0, [r0], #16",
        "vmullb.s16 q1, q0, q0",
        "vmullt.s16 q2, q0, q0",
        "vadd.i32 q1, q1, q2",
    ]
    if type is ElementType.FLOAT32:
        lines = ["vld20.32 {q0, q1}, [r0]", "vld21.32 {q0, q1}, [r0]!"]
        lines += ["vmul.f32 q0, q0, q0", "vmul.f32 q1, q1, q1", "vadd.f32 q1, q0, q1"]
    for vectors, back in [(bins // 4, 0), *[(1, -bins % 4)] * (bins % 4 > 0)]:
        asm.add("r0", -2 * type.size * back)
        asm.add("r1", -4 * back)
        with counted(asm, vectors):
            for line in [*lines, "vstrw.32 q1, [r1], #16"]:
                asm(line)
    return SignalMicrokernel("helium power", asm.block("r0", "r1", "r2"), _NO_TABLE)
