"""The counted loops of the signal microkernels."""

from collections.abc import Iterator
from contextlib import contextmanager

from tinykiln.targets.backends.arm.assembler import Assembly


@contextmanager
def counted(asm: Assembly, passes: int, counter: str = "lr") -> Iterator[None]:
    """With Helium, a loop that lr counts has no branch."""
    if passes > 1 and asm.helium and counter == "lr":
        asm.move("lr", passes)
        with asm.loop(passes) as label:
            yield
            asm(f"le lr, {label}")
    else:
        with asm.repeat(passes, {}, counter, in_slot=False):
            yield
    asm.barrier()


def in_chunks(asm: Assembly, count: int, chunk: int) -> Iterator[int]:
    """The size of a loop's chunk, and then what is left over."""
    if count >= chunk:
        with counted(asm, count // chunk):
            yield chunk
    if count % chunk:
        yield count % chunk
