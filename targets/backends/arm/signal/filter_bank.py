"""Filter banks that follow a table: where a band's bins start, how many steps it takes, and its weights."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from tinykiln.cores import Core
from tinykiln.graph import Array
from tinykiln.ops.signal import FilterBank
from tinykiln.targets.backends.arm.assembler import Assembly
from tinykiln.targets.backends.arm.signal.loops import counted
from tinykiln.targets.signal import SignalMicrokernel

_CHUNK = 4


def _widened(op: FilterBank, band: int, width: int) -> tuple[int, Array]:
    """The offset of so many bins that hold a band's own, and their weights."""
    start = min(int(op.spans[0][band]), op.weights.shape[1] - width)
    return 4 * start, op.weights[band, start : start + width]


@contextmanager
def _steps(asm: Assembly, counts: list[int]) -> Iterator[None]:
    """As many as lr says. It is timed by their mean."""
    with asm.loop(max(round(sum(counts) / len(counts)), 2)) as label:
        yield
        for line in [f"le lr, {label}"] if asm.helium else ["subs lr, #1", f"bne {label}"]:
            asm(line)


def _finished(name: str, asm: Assembly, records: list[Array]) -> SignalMicrokernel:
    table = np.frombuffer(b"".join(each.tobytes() for each in records), np.uint8)
    return SignalMicrokernel(name, asm.block("r0", "r1", "r2"), table)


def of_integers(core: Core, op: FilterBank) -> SignalMicrokernel | None:
    """From uint32, four bins a step."""
    counts = [max(-(-int(width) // _CHUNK), 1) for width in op.spans[1]]
    if op.shift or max(counts) * _CHUNK > op.weights.shape[1]:
        return None
    asm, records = Assembly(core), list[Array]()
    for band, count in enumerate(counts):
        offset, weights = _widened(op, band, count * _CHUNK)
        records += [
            np.array([offset, count], np.uint32),
            weights,
        ]
    asm.in_flash.add("r2")
    with counted(asm, len(counts), "r3"):
        asm("ldm r2!, {r12, lr}")
        asm("add r12, r0")
        asm.move("r4", 0)
        asm.move("r5", 0)
        with _steps(asm, counts):
            if asm.helium:
                asm("vldrw.u32 q0, [r12], #16")
                asm("vldrh.u32 q1, [r2], #8")
                asm("vmlaldava.u32 r4, r5, q0, q1")
            else:
                asm("ldm r12!, {r6, r7, r8, r9}")
                for first, second in (("r6", "r7"), ("r8", "r9")):
                    asm("ldrh r10, [r2], #2")
                    asm("ldrh r11, [r2], #2")
                    asm(f"umlal r4, r5, {first}, r10")
                    asm(f"umlal r4, r5, {second}, r11")
        asm("stm r1!, {r4, r5}")
    return _finished(f"{'helium' if asm.helium else 'umlal'} filter bank", asm, records)


def of_floats(core: Core, op: FilterBank) -> SignalMicrokernel | None:
    """Helium gives each of four bands a lane, so that each sum keeps the order of its terms."""
    bands = len(op.weights)
    if bands < 4:
        return None
    fours = [range(first, first + 4) for first in (*range(0, bands - 4, 4), bands - 4)]
    counts = [max(int(op.spans[1][four].max()), 1) for four in fours]
    asm, records = Assembly(core), list[Array]()
    for four, count in zip(fours, counts, strict=True):
        offsets, weights = zip(*(_widened(op, band, count) for band in four), strict=True)
        records += [np.array([4 * four.start, count, *offsets], np.uint32), np.stack(weights, axis=1)]
    asm.in_flash.add("r2")
    with counted(asm, len(fours), "r3"):
        asm("ldm r2!, {r4, lr}")
        asm("vldrw.u32 q3, [r2], #16")
        asm("vadd.i32 q3, q3, r0")
        asm.move("r5", 4)
        asm("vsub.i32 q3, q3, r5")
        asm("vmov.i32 q2, #0")
        with _steps(asm, counts):
            asm("vldrw.u32 q0, [q3, #4]!")
            asm("vldrw.u32 q1, [r2], #16")
            asm("vmul.f32 q0, q0, q1")
            asm("vadd.f32 q2, q2, q0")
        asm("add r4, r1")
        asm("vstrw.32 q2, [r4]")
    return _finished("helium filter bank", asm, records)
