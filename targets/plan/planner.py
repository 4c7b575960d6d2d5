"""Cutting the layers into stages, and placing their buffers."""

import itertools
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial

from tinykiln.targets.bases import ARENA, Base, arena_name
from tinykiln.targets.library import ALIGNMENT, Address
from tinykiln.targets.plan.layer import BUFFER_ALIGNMENT, Buffer, LoopInfo, Program
from tinykiln.targets.plan.lifetimes import Lifetimes
from tinykiln.targets.plan.placement import place
from tinykiln.targets.plan.stage import Conflict, Stage

_LONGEST_STAGE = 24
_RAM_WEIGHT = 0.27
"""By default, 1% more RAM is spent where that saves at least this many percent of the time."""
_OTHER_RAM = 300
_TRIM, _TRIM_COST, _LEAST_TRIMMED = 0.8, 1.02, 8192
_GROWTHS = (1, 1.03, 1.06, 1.1, 1.15, 1.2, 1.25, 1.3, 1.4, 1.5, 1.6, 1.8, 2)


@dataclass(frozen=True)
class Repeated:
    loop: LoopInfo
    parts: Sequence["Part"]


Part = Stage | Repeated


def _nested(stages: Iterable[Stage], depth: int = 0) -> list[Part]:
    parts: list[Part] = []
    for loops, group in itertools.groupby(stages, lambda stage: stage.layers[0].loops[depth : depth + 1]):
        inside = list(group)
        parts += [Repeated(loops[0], _nested(inside, depth + 1))] if loops else inside
    return parts


def alignment_of(buffers: Iterable[Buffer]) -> int:
    return max([ALIGNMENT, *(buffer.alignment for buffer in buffers)])


@dataclass(frozen=True)
class Plan:
    program: Program
    stages: Sequence[Stage]
    offsets: dict[Buffer, int]
    sizes: dict[Buffer, int]
    backward: frozenset[Stage]
    """The stages whose one layer takes its steps from the last to the first."""
    arenas: tuple[int, ...] = ()
    """Their sizes, if there are several. `offsets` then count through one after another."""
    stall: float = 0
    """The cycles that slow banks are expected to cost."""

    @property
    def arena_sizes(self) -> tuple[int, ...]:
        return self.arenas or (self.arena,)

    @property
    def bases(self) -> tuple[Base, ...]:
        return (*(Base(arena_name(i), size) for i, size in enumerate(self.arenas)), *self.program.bases)

    @property
    def arena(self) -> int:
        if self.arenas:
            return sum(self.arenas)
        end = max((self.offsets[buffer] + size for buffer, size in self.sizes.items()), default=1)
        return end + -end % self.alignment

    @property
    def alignment(self) -> int:
        return alignment_of(self.sizes)

    @cached_property
    def state_offsets(self) -> dict[Buffer, int]:
        sizes = (buffer.size + -buffer.size % BUFFER_ALIGNMENT for buffer in self.program.state)
        return dict(zip(self.program.state, itertools.accumulate(sizes, initial=0), strict=False))

    @property
    def state(self) -> int:
        end = max((offset + buffer.size for buffer, offset in self.state_offsets.items()), default=0)
        return end + -end % self.alignment

    def address(self, buffer: Buffer, offset: int = 0) -> Address:
        """Of a byte in any buffer but a constant."""
        if not buffer.in_arena:
            return buffer.base, self.state_offsets.get(buffer, 0) + offset
        start, index = self.offsets[buffer], 0
        while index + 1 < len(self.arenas) and start >= self.arenas[index]:
            start, index = start - self.arenas[index], index + 1
        return arena_name(index) if self.arenas else ARENA, start + offset

    @property
    def parts(self) -> list[Part]:
        """The stages, within their loops."""
        return _nested(self.stages)

    @property
    def cost(self) -> float:
        return sum(stage.cost for stage in self.stages) + self.stall

    def steps(self, stage: Stage) -> Iterator[tuple[int, int]]:
        """Each layer of the stage and its step, in the order that they run."""
        counters = [
            itertools.count(k.steps - 1, -1) if stage in self.backward else itertools.count()
            for k in stage.kernels
        ]
        return ((index, next(counters[index])) for index in stage.order.tolist())


def merit(cycles: float, arena: int) -> float:
    return float(cycles * (arena + _OTHER_RAM) ** _RAM_WEIGHT)


class Planner:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._lifetimes = Lifetimes(program)
        self._stage = cache(self._build_stage)
        self._of_kernels = cache(partial(Stage, self._lifetimes))
        self._peak = cache(self._measure)
        self._placed = cache(self._place)
        self._held = [self._lifetimes.held_before(index) for index in range(len(program.layers) + 1)]
        self._singles = tuple(self._stage(index, index + 1, False) for index in range(len(program.layers)))

    def fastest(self) -> Plan:
        """With as much RAM for staging as pays for itself."""
        plain = self._placed(self._singles)
        if not self._has_roomy:
            return plain
        peak = max(stage.peak for stage in plain.stages)
        cuts = {self._with_room(plain.stages, int(peak * growth)): None for growth in _GROWTHS}
        likeliest = sorted(cuts, key=lambda cut: merit(sum(x.cost for x in cut), max(x.peak for x in cut)))[
            :2
        ]
        best = min([plain, *map(self._placed, likeliest)], key=lambda plan: merit(plan.cost, plan.arena))
        return self._trimmed(best)

    def _trimmed(self, plan: Plan) -> Plan:
        """Where only a few layers make the peak, running those depth first can cost next to nothing."""
        limit = int(_TRIM * plan.arena)
        is_few = 0 < 4 * sum(stage.peak > limit for stage in plan.stages) <= len(plan.stages)
        if not (is_few and limit > _LEAST_TRIMMED and (stages := self._cut(limit))):
            return plan
        trimmed = self._placed(self._with_room(stages, limit))
        return trimmed if trimmed.arena < plan.arena and trimmed.cost <= _TRIM_COST * plan.cost else plan

    def smallest(self) -> Plan:
        low, high = 0, max((stage.peak for stage in self._singles), default=0)
        while high - low > 8:
            if (stages := self._cut((low + high) // 2)) is None:
                low = (low + high) // 2
            else:
                high = max(stage.peak for stage in stages)
        # A stage's peak is only a bound, so a cut with a higher one may place better.
        cuts = [self._cut(int(high * slack)) for slack in (1, 1.02, 1.05, 1.1, 1.2)]
        plans = [
            self._placed(self._singles),
            *(self._placed(stages) for stages in cuts if stages is not None),
        ]
        least = min(plans, key=lambda plan: (plan.arena, plan.cost))
        return self._filling(least, least.arena)

    def within(self, arena: int) -> Plan:
        """The fastest plan that fits, or the smallest if none does."""
        limit = arena
        while (stages := self._cut(limit)) is not None:
            if (plan := self._placed(stages)).arena <= arena:
                return self._filling(plan, arena)
            if not stages:
                break
            limit = int(max(stage.peak for stage in stages) * 0.995) - 1
        return self.smallest()

    def cut_at(self, starts: Sequence[int]) -> Plan:
        """Each layer's fast kernel, in stages that start at these layers."""
        spans = itertools.pairwise([*starts, len(self._singles)])
        return self._placed(tuple(self._stage(start, stop, False) for start, stop in spans))

    @cached_property
    def _has_roomy(self) -> bool:
        return any(layer.roomy for layer in self._program.layers)

    def _filling(self, plan: Plan, arena: int) -> Plan:
        """The same stages, with the faster kernels that the arena has room for."""
        for share in (1, 0.98, 0.95, 0.9) if self._has_roomy else ():
            if (filled := self._placed(self._with_room(plan.stages, int(share * arena)))).arena <= arena:
                return filled
        return plan

    def _with_room(self, stages: Sequence[Stage], limit: int) -> tuple[Stage, ...]:
        roomier = []
        for stage in stages:
            for index, layer in sorted(enumerate(stage.layers), key=lambda each: -each[1].fast.cycles):
                tried = (
                    self._of_kernels(
                        stage.start, (*stage.kernels[:index], kernel, *stage.kernels[index + 1 :])
                    )
                    for kernel in layer.roomy
                    if kernel.scratch < limit
                )
                stage = next((each for each in tried if self._admits(each, limit)), stage)
            roomier.append(stage)
        return tuple(roomier)

    def _build_stage(self, start: int, stop: int, lean: bool) -> Stage:
        kernels = [layer.lean if lean else layer.fast for layer in self._program.layers[start:stop]]
        return Stage(self._lifetimes, start, kernels)

    def _admits(self, stage: Stage, limit: int) -> bool:
        return self._peak(stage) <= limit

    def _measure(self, stage: Stage) -> int:
        """On a copy: most stages are turned down, and one that knows its peak holds many arrays."""
        return (stage if len(stage.kernels) == 1 else Stage(self._lifetimes, stage.start, stage.kernels)).peak

    def _cut(self, limit: int) -> tuple[Stage, ...] | None:
        """The cheapest stages whose peaks are all within `limit`."""
        count, costs, last = len(self._singles), {0: 0.0}, dict[int, Stage]()
        for stop in range(1, count + 1):
            stages = self._ending_at(stop, costs, limit) if self._held[stop] <= limit else ()
            # A peak takes far longer to find than a cost.
            by_cost = sorted(stages, key=lambda stage: costs[stage.start] + stage.cost)
            if stage := next((stage for stage in by_cost if self._admits(stage, limit)), None):
                costs[stop], last[stop] = costs[stage.start] + stage.cost, stage
        if count not in costs:
            return None
        cut = []
        while count:
            cut.append(last[count])
            count = cut[-1].start
        return tuple(reversed(cut))

    def _ending_at(self, stop: int, starts: Container[int], limit: int) -> Iterator[Stage]:
        """Layers take turns only if one of them would not fit alone."""
        too_large = has_lean = False
        for start in reversed(range(max(0, stop - _LONGEST_STAGE), stop)):
            if stop - start > 1 and not self._program.may_join(start + 1):
                return
            layer = self._program.layers[start]
            too_large |= not self._admits(self._singles[start], limit)
            has_lean |= layer.lean is not layer.fast
            if start in starts and (too_large or stop - start == 1):
                yield from (self._stage(start, stop, lean) for lean in (False, True)[: 1 + has_lean])

    def _needs(self, stages: Sequence[Stage]) -> tuple[dict[Buffer, int], list[Conflict]]:
        inputs = [(x.location.buffer, *x.span) for x in self._program.inputs if x.location.buffer.in_arena]
        sizes = {buffer: buffer.size for buffer, _, _ in inputs}
        conflicts = [
            Conflict(a, b, b_start - a_stop, b_stop - a_start)
            for (a, a_start, a_stop), (b, b_start, b_stop) in itertools.combinations(inputs, 2)
            if a is not b
        ]
        for before, stage in zip((None, *stages), stages, strict=False):
            sizes |= {buffer: stage.size_of(buffer) for buffer in stage.live}
            conflicts += stage.conflicts(before)
        return sizes, list(dict.fromkeys(conflicts))

    def _place(self, stages: tuple[Stage, ...]) -> Plan:
        sizes, conflicts = self._needs(stages)
        floor = max([0, *sizes.values(), *(stage.peak for stage in stages)])
        large = {
            x
            for stage in stages
            for x, kernel in zip(stage.scratch, stage.kernels, strict=True)
            if kernel.roomy
        }
        offsets = place(sizes, conflicts, floor, large & sizes.keys())
        backward = frozenset(stage for stage in stages if stage.runs_backward(offsets))
        return Plan(self._program, stages, offsets, sizes, backward)
