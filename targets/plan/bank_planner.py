"""Planning for several banks of RAM. Each gets an arena, and no buffer lies across two."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

from tinykiln.targets.banks import Bank, overflow
from tinykiln.targets.plan.layer import Buffer, Program
from tinykiln.targets.plan.lifetimes import FAR
from tinykiln.targets.plan.planner import Plan, Planner, alignment_of
from tinykiln.targets.plan.spreading import Spreader, Traffic, traffic_of
from tinykiln.targets.plan.stage import Conflict, Stage

_STAGE_ATTEMPTS = 100
_STEP = 0.97
"""By which the limit falls after a cut that could not be placed."""
_CUTS = (1, 0.85, 0.7)
"""A tighter cut may be the faster one, once the rest of the room holds staged weights."""
_FILLINGS = (1, 0.95, 0.85, 0.7)


def planner_for(program: Program, banks: Sequence[Bank]) -> Planner:
    return BankPlanner(program, banks) if banks else Planner(program)


class BankPlanner(Planner):
    """Where nothing fits, it gives the smallest plan, which then overflows."""

    def __init__(self, program: Program, banks: Sequence[Bank]) -> None:
        super().__init__(program)
        self._banks, self._total = banks, sum(bank.size for bank in banks)
        self._for_npu = {layer.output.buffer for layer in program.layers if layer.call}
        self._packs = cache(self._pack)
        self._spread = cache(self._spread_out)

    def fastest(self) -> Plan:
        plan = super().fastest()
        return self._spread(plan.stages, FAR) if plan.arena <= self._banks[0].size else self.within(FAR)

    def smallest(self) -> Plan:
        least = self._least()
        plans = (self._spread(least.stages, int(slack * least.arena)) for slack in (1.02, 1.1, 1.5, 4))
        return next(filter(self._fits, plans), None) or self.within(FAR)

    def within(self, arena: int) -> Plan:
        """A plan that keeps to the faster banks may beat one that has all the room."""
        limits = dict.fromkeys(min(x, arena) for x in itertools.accumulate(bank.size for bank in self._banks))
        plans = [x for limit in limits for share in _CUTS for x in self._plans_below(limit, share, arena)]
        if not plans:
            return self._spread(self._least().stages, arena)
        return min(plans, key=lambda plan: (plan.cost, plan.arena))

    def cut_at(self, starts: Sequence[int]) -> Plan:
        return self._spread(super().cut_at(starts).stages, FAR)

    def _least(self) -> Plan:
        return Planner(self._program).smallest()

    def _fits(self, plan: Plan, room: int = FAR) -> bool:
        return not overflow(plan.arena_sizes, self._banks) and plan.arena <= room

    def _plans_below(self, limit: int, share: float, room: int) -> Iterator[Plan]:
        """The fastest cut within a share of `limit` that can be placed, and the same with faster kernels."""
        peak = int(share * limit)
        while (stages := self._cut(peak)) is not None:
            if self._fits(plan := self._spread(stages, room), room):
                fillings = (self._spread(self._with_room(stages, int(x * limit)), room) for x in _FILLINGS)
                yield plan
                yield from itertools.islice((each for each in fillings if self._fits(each, room)), 1)
                return
            if not stages:
                return
            peak = int(max(stage.peak for stage in stages) * _STEP) - 1

    def _admits(self, stage: Stage, limit: int) -> bool:
        return super()._admits(stage, limit) and self._packs(stage)

    def _pack(self, stage: Stage) -> bool:
        """Whether the stage alone can be placed. An output overlaps its input only within one bank."""
        if len(self._banks) == 1:
            return True
        sizes = {buffer: stage.size_of(buffer) for buffer in stage.live}
        return self._spreader(sizes, list(stage.conflicts(None)), {}, FAR).fits(_STAGE_ATTEMPTS)

    def _spreader(
        self,
        sizes: Mapping[Buffer, int],
        conflicts: Sequence[Conflict],
        traffic: Mapping[Buffer, Traffic],
        room: int,
    ) -> Spreader:
        return Spreader(sizes, conflicts, self._banks, traffic, self._for_npu, alignment_of(sizes), room)

    def _spread_out(self, stages: Sequence[Stage], room: int) -> Plan:
        joined = self._placed(tuple(stages))
        if len(self._banks) == 1:
            return joined
        spreader = self._spreader(*self._needs(stages), traffic_of(stages), room)
        spread = spreader.best(joined.offsets)
        offsets = {
            spreader.buffers[index]: start + offset
            for start, each in zip(itertools.accumulate(spread.ends, initial=0), spread.offsets, strict=False)
            for index, offset in each.items()
        }
        backward = frozenset(stage for stage in stages if stage.runs_backward(offsets))
        return replace(joined, offsets=offsets, backward=backward, arenas=spread.ends, stall=spread.stall)
