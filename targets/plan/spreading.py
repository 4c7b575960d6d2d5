"""Giving each buffer a bank, and an offset in it.

Buffers go one at a time to the first bank that has room for them. Those that end up past a bank's end, or
in slow memory, go earlier in the next attempt. The search is seeded, so builds repeat.
"""

import random
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tinykiln.targets.banks import Bank, overflow
from tinykiln.targets.plan.layer import Buffer
from tinykiln.targets.plan.placement import attempts_for, fit, neighbours_of, place
from tinykiln.targets.plan.stage import Conflict, Stage

_LOADS_PER_CYCLE = 0.3
_SCRATCH_SHARE = 2 / 3
"""Of a kernel's loads. Its inner loop reads what it has packed or staged there."""
_CACHE_LINE, _WORD = 32, 4


@dataclass
class Traffic:
    """Estimated for one inference."""

    accesses: float = 0
    swept: float = 0
    """The bytes that pass through a cache."""

    def stall(self, bank: Bank) -> float:
        return bank.wait_states * (self.swept / _CACHE_LINE if bank.cached else self.accesses)


def traffic_of(stages: Iterable[Stage]) -> dict[Buffer, Traffic]:
    found: dict[Buffer, Traffic] = {}

    def add(buffer: Buffer, accesses: float, swept: float) -> None:
        traffic = found.setdefault(buffer, Traffic())
        traffic.accesses += accesses
        traffic.swept += swept

    for stage in stages:
        for layer, kernel, scratch in zip(stage.layers, stage.kernels, stage.scratch, strict=True):
            loads = layer.repeats * kernel.cycles * _LOADS_PER_CYCLE
            packed = _SCRATCH_SHARE * loads * bool(scratch.size)
            add(scratch, packed, min(_WORD * packed, layer.repeats * scratch.size * kernel.steps))
            for location, operand in zip(layer.locations, kernel.operands, strict=True):
                size = layer.repeats * operand.layout.size * operand.element_size
                add(location.buffer, size / _WORD, size)
            for location in layer.inputs:
                add(location.buffer, (loads - packed) / len(layer.inputs), 0)
    return found


class Spread(NamedTuple):
    """The least is the best."""

    excess: int
    stall: float
    total: int
    ends: tuple[int, ...]
    offsets: tuple[dict[int, int], ...]
    """In each bank, by the buffers' numbers."""

    @property
    def score(self) -> tuple[int, float, int]:
        return self.excess, self.stall, self.total


@dataclass(frozen=True)
class _Recipe:
    order: Sequence[int]
    on_top: frozenset[int] = frozenset()
    spilled: frozenset[tuple[int, int]] = frozenset()
    """Buffers, each with a bank that it leaves to others."""


class Spreader:
    """`sizes` is in order of first use. The arenas, multiples of `alignment`, may take `room` in all."""

    def __init__(
        self,
        sizes: Mapping[Buffer, int],
        conflicts: Sequence[Conflict],
        banks: Sequence[Bank],
        traffic: Mapping[Buffer, Traffic],
        for_npu: Collection[Buffer],
        alignment: int,
        room: int,
    ) -> None:
        self.buffers, self._sizes, self._conflicts = list(sizes), list(sizes.values()), conflicts
        self._banks = [replace(bank, size=bank.size - bank.size % alignment) for bank in banks]
        self._alignment, self._room = alignment, room
        self._numbers = {buffer: index for index, buffer in enumerate(sizes)}
        self._neighbours = neighbours_of(self._numbers, conflicts)
        self._stalls = [[traffic.get(x, Traffic()).stall(bank) for bank in banks] for x in sizes]
        self._allowed = [
            [index for index, bank in enumerate(banks) if bank.dma or buffer not in for_npu]
            for buffer in sizes
        ]

    def fits(self, attempts: int) -> bool:
        return not self._search(self._room, attempts, settles=True).excess

    def best(self, joined: Mapping[Buffer, int]) -> Spread:
        """`joined` is a tight placement in one arena, which no bank needs to exceed."""
        together = {self._numbers[buffer]: offset for buffer, offset in joined.items()}
        found = [
            self._judged([together if other == bank else {} for other in range(len(self._banks))])
            for bank in range(len(self._banks))
            if all(bank in allowed for allowed in self._allowed)
        ]
        if found and found[0].offsets[0] and not found[0].excess:
            return found[0]
        searched = self._search(self._end(together), attempts_for(self._neighbours), settles=False)
        found += [searched, self._judged([min(x, self._tight(x), key=self._end) for x in searched.offsets])]
        return min(found, key=lambda each: each.score)

    def _search(self, most: int, attempts: int, settles: bool) -> Spread:
        size, by_use = self._sizes, list(range(len(self._sizes)))
        gain = [max(stalls) - min(stalls) for stalls in self._stalls]
        orders = [
            sorted(by_use, key=lambda index: -size[index]),
            sorted(by_use, key=lambda index: -gain[index] / max(1, size[index])),
            sorted(by_use, key=lambda index: -gain[index]),
            by_use,
        ]
        tried = [(self._attempt(recipe, most), recipe) for recipe in map(_Recipe, orders)]
        (best, recipe), rng = min(tried, key=lambda each: each[0].score), random.Random(0)
        for _ in range(attempts * bool(size)):
            if settles and not best.excess:
                break
            changed = self._changed(recipe, best, rng)
            if (found := self._attempt(changed, most)).score <= best.score:
                best, recipe = found, changed
        return best

    def _changed(self, recipe: _Recipe, spread: Spread, rng: random.Random) -> _Recipe:
        homes = {index: bank for bank, offsets in enumerate(spread.offsets) for index in offsets}
        outside = [
            x for x, at in homes.items() if spread.offsets[at][x] + self._sizes[x] > self._banks[at].size
        ]
        waiting = [self._stalls[index][bank] + 1 for index, bank in homes.items()]
        worst = rng.choice(outside) if outside else rng.choices(list(homes), waiting)[0]
        neighbour = rng.choice(self._neighbours[worst] or [(worst,)])[0]
        moved = rng.choice([worst, worst, neighbour, rng.choice(recipe.order)])
        if moved != worst and rng.random() < 0.5:
            return replace(recipe, spilled=recipe.spilled ^ {(moved, rng.choice(self._allowed[moved]))})
        order = [index for index in recipe.order if index != moved]
        order.insert(rng.randint(0, recipe.order.index(moved)), moved)
        spilled = frozenset(each for each in recipe.spilled if each[0] != moved)
        return _Recipe(order, recipe.on_top ^ ({moved} if rng.random() < 0.5 else set()), spilled)

    def _attempt(self, recipe: _Recipe, most: int) -> Spread:
        offsets: list[dict[int, int]] = [{} for _ in self._banks]
        for index in recipe.order:
            size, alignment, options = self._sizes[index], self.buffers[index].alignment, []
            for bank in sorted(self._allowed[index], key=lambda bank: (index, bank) in recipe.spilled):
                room = self._banks[bank].size
                highest = min(room, most) - size if index in recipe.on_top else 0
                offset = fit(self._neighbours[index], offsets[bank], highest, alignment)
                options.append((offset + size - room, bank, offset))
                if offset + size <= room:
                    break
            _, bank, offset = min(options)
            offsets[bank][index] = offset
        return self._judged(offsets)

    def _tight(self, offsets: Mapping[int, int]) -> dict[int, int]:
        sizes = {self.buffers[index]: self._sizes[index] for index in sorted(offsets)}
        conflicts = [each for each in self._conflicts if each.first in sizes and each.second in sizes]
        placed = place(sizes, conflicts, max(sizes.values(), default=0))
        return {self._numbers[buffer]: offset for buffer, offset in placed.items()}

    def _end(self, offsets: Mapping[int, int]) -> int:
        """No arena is empty, since C has no empty arrays."""
        end = max([1, *(offset + self._sizes[index] for index, offset in offsets.items())])
        return end + -end % self._alignment

    def _judged(self, offsets: Sequence[dict[int, int]]) -> Spread:
        ends = tuple(map(self._end, offsets))
        stall = sum(self._stalls[index][bank] for bank, each in enumerate(offsets) for index in each)
        excess = overflow(ends, self._banks) + max(0, sum(ends) - self._room)
        return Spread(excess, stall, sum(ends), ends, tuple(offsets))
