"""Giving each buffer an offset.

Buffers go one at a time to the bottom or the top of the room allowed, wherever their conflicts let them.
Those that end up above it go earlier in the next attempt. The search is seeded, so builds repeat.
"""

import random
from collections.abc import Collection, Iterable, Mapping, Sequence

from tinykiln.targets.plan.layer import BUFFER_ALIGNMENT, Buffer
from tinykiln.targets.plan.stage import Conflict

_MOST_ATTEMPTS = 300
_EFFORT = 150_000
"""Conflicts to look at over all attempts, which keeps a large model's search short."""

_Neighbours = Sequence[tuple[int, int, int]]


def fit(neighbours: _Neighbours, offsets: Mapping[int, int], highest: int, alignment: int) -> int:
    """The highest free offset up to `highest`, or if there is none, the lowest."""
    taken = [
        (offsets[other] + low, offsets[other] + high) for other, low, high in neighbours if other in offsets
    ]
    offset = highest - highest % alignment
    for low, high in sorted(taken, key=lambda span: -span[1]) if highest > 0 else ():
        if low < offset < high:
            offset = low - low % alignment
    if highest > 0 and offset >= 0:
        return offset
    offset = 0
    for low, high in sorted(taken):
        if low < offset < high:
            offset = high + -high % alignment
    return offset


def place(
    sizes: Mapping[Buffer, int], conflicts: Sequence[Conflict], floor: int, fillers: Collection[Buffer] = ()
) -> dict[Buffer, int]:
    """`sizes` is in order of first use, and no arena can be smaller than `floor`.

    `fillers` are large and brief. They may do better in the gaps that a tight placement of the others leaves.
    """
    found = [_search(sizes, conflicts, floor)]
    if fillers:
        rest = {buffer: size for buffer, size in sizes.items() if buffer not in fillers}
        found.append(_search(rest, [x for x in conflicts if x.first in rest and x.second in rest], 0))
        number = {buffer: index for index, buffer in enumerate(sizes)}
        neighbours, offsets = neighbours_of(number, conflicts), {number[x]: at for x, at in found[-1].items()}
        for buffer in (each for each in sizes if each in fillers):
            index = number[buffer]
            found[-1][buffer] = offsets[index] = fit(neighbours[index], offsets, 0, buffer.alignment)
    return min(found, key=lambda each: max((each[x] + size for x, size in sizes.items()), default=0))


def neighbours_of(number: Mapping[Buffer, int], conflicts: Iterable[Conflict]) -> Sequence[_Neighbours]:
    neighbours: list[list[tuple[int, int, int]]] = [[] for _ in number]
    for conflict in conflicts:
        first, second = number[conflict.first], number[conflict.second]
        neighbours[first].append((second, conflict.low, conflict.high))
        neighbours[second].append((first, -conflict.high, -conflict.low))
    return neighbours


def attempts_for(neighbours: Sequence[_Neighbours]) -> int:
    return min(_MOST_ATTEMPTS, _EFFORT // (1 + sum(map(len, neighbours))))


def _search(sizes: Mapping[Buffer, int], conflicts: Iterable[Conflict], floor: int) -> dict[Buffer, int]:
    number = {buffer: index for index, buffer in enumerate(sizes)}
    size, alignment = list(sizes.values()), [buffer.alignment for buffer in sizes]
    neighbours = neighbours_of(number, conflicts)

    def attempt(order: Sequence[int], on_top: set[int], room: int) -> tuple[int, dict[int, int]]:
        offsets: dict[int, int] = {}
        for index in order:
            highest = room - size[index] if index in on_top else 0
            offsets[index] = fit(neighbours[index], offsets, highest, alignment[index])
        return max((offsets[index] + size[index] for index in order), default=0), offsets

    by_use = list(range(len(size)))
    orders = [sorted(by_use, key=lambda index: -size[index]), by_use, by_use[::-1]]
    peak, offsets, order = min(
        ((*attempt(order, set(), 0), order) for order in orders), key=lambda found: found[0]
    )
    rng, on_top = random.Random(0), set[int]()
    for _ in range(attempts_for(neighbours)):
        if peak <= floor + 2 * BUFFER_ALIGNMENT:
            break
        room = rng.randint(floor, peak - BUFFER_ALIGNMENT)
        above = rng.choice([index for index in order if offsets[index] + size[index] > room])
        moved = rng.choice([above, rng.choice(neighbours[above] or [(above,)])[0], rng.choice(order)])
        tried, flipped = (
            [index for index in order if index != moved],
            on_top ^ ({moved} if rng.random() < 0.5 else set()),
        )
        tried.insert(rng.randint(0, order.index(moved)), moved)
        if (found := attempt(tried, flipped, room))[0] <= peak:
            (peak, offsets), order, on_top = found, tried, flipped
    return {buffer: offsets[index] for buffer, index in number.items()}
