"""Loops over a count that is known, in a bounded amount of code."""

from collections.abc import Iterator, Mapping

from tinykiln.targets.backends.arm.assembler import Assembly, Pointer


def unrolled(
    asm: Assembly, items: range, most: int, sizes: Mapping[Pointer, int], counter: str, in_slot: bool = False
) -> Iterator[range]:
    """The items that stand before the loop, and then those of its first pass: together, at most `most`.

    `sizes` has the bytes by which each pointer advances for an item.
    """
    count = len(items)
    unroll = next((each for each in range(most, 0, -1) if each + count % each <= most), 1)
    passes = count // unroll if count > most else 0
    head = count - passes * unroll
    if head:
        yield items[:head]
    if passes:
        with asm.repeat(passes, {each: size * unroll for each, size in sizes.items()}, counter, in_slot):
            yield items[head : head + unroll]


def batches(items: range, most: int) -> list[range]:
    """As few as can be, and of like sizes."""
    count = -(-len(items) // most)
    return [items[at * len(items) // count : (at + 1) * len(items) // count] for at in range(count)]
