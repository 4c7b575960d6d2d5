"""A plan's proof: replay it byte by byte, and see that nothing is overwritten while it is needed.

It shares no reasoning with the planner. It takes only the order of the steps, the rows that each
kernel declares, and the addresses that the generated code will use. A loop is replayed twice, and a
tensor that moves with a loop's step is taken to be in all its places at once.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tinykiln.graph import Array
from tinykiln.targets.bases import ARENA
from tinykiln.targets.operand import Operand
from tinykiln.targets.plan.layer import Buffer, Location, Placed
from tinykiln.targets.plan.planner import Part, Plan
from tinykiln.targets.plan.stage import Stage


class BrokenPlanError(AssertionError):
    """A bug in the planner, caught before it could give wrong results."""


@dataclass(frozen=True, eq=False)
class _Bytes:
    addresses: Array
    labels: Array
    """What each address should hold: which buffer, and which byte of it."""

    @cached_property
    def bounds(self) -> tuple[int, int]:
        return (int(self.addresses.min()), int(self.addresses.max())) if self.addresses.size else (0, -1)


class _Arena:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._labels = np.full(plan.arena, -1, np.int64)
        names = [base.name for base in plan.bases if base.is_arena] or [ARENA]
        ends = itertools.pairwise(itertools.accumulate(plan.arena_sizes, initial=0))
        self._bounds = dict(zip(names, ends, strict=True))
        self._numbers = {buffer: number << 32 for number, buffer in enumerate(plan.offsets)}
        self.intact: set[_Bytes] = set()
        """Found right, with no write near them since. A large operand may be read whole at every step."""

    def span(self, buffer: Buffer, start: int, stop: int) -> _Bytes:
        return self._bytes(buffer, np.arange(start, stop), np.arange(start, stop))

    def tensor(self, location: Location, element_size: int) -> _Bytes:
        offsets = _offsets(location, _bytes_of(location.layout.positions(), element_size))
        return self._bytes(location.buffer, offsets, offsets)

    def rows(self, stage: Stage, location: Location, operand: Operand, first_row: Array, step: int) -> _Bytes:
        rows = np.array(operand.rows.of(step, operand.height), np.int64)
        ring, ring_start = stage.ring_of(location, operand)
        slots = (rows + ring_start) % ring - ring_start if ring else rows
        if np.any((np.diff(slots) != 1) & (rows[1:] % operand.rows.run != 0)):
            raise BrokenPlanError(f"the ring of {location.buffer.name!r} wraps inside a band")
        stored, meant = (np.add.outer(each * operand.row_stride, first_row).ravel() for each in (slots, rows))
        return self._bytes(location.buffer, stored, meant)

    def _bytes(self, buffer: Buffer, stored: Array, meant: Array) -> _Bytes:
        if not buffer.in_arena:
            if stored.size and not 0 <= stored.min() <= stored.max() < buffer.size:
                raise BrokenPlanError(f"{buffer.name!r} is used past its end")
            return _Bytes(stored[:0], stored[:0])
        addresses = self._plan.offsets[buffer] + stored
        start, end = self._bounds[self._plan.address(buffer)[0]]
        if addresses.size and not start <= addresses.min() <= addresses.max() < end:
            raise BrokenPlanError(f"{buffer.name!r} lies outside the arena")
        return _Bytes(addresses, self._numbers[buffer] + meant)

    def write(self, *written: _Bytes) -> None:
        for each in written:
            self._labels[each.addresses] = each.labels
            if self.intact:
                first, last = each.bounds
                self.intact = {x for x in self.intact if x.bounds[1] < first or last < x.bounds[0]}

    def expect(self, user: str, *needed: _Bytes) -> None:
        for each in (each for each in needed if each not in self.intact):
            if (wrong := self._labels[each.addresses] != each.labels).any():
                name = list(self._numbers)[int(each.labels[0]) >> 32].name
                raise BrokenPlanError(
                    f"{user} needs {name!r}, but offset {each.addresses[wrong][0]} does not hold it"
                )


def _bytes_of(positions: Array, element_size: int) -> Array:
    return np.ravel(np.add.outer(positions.ravel() * element_size, np.arange(element_size)))


def _offsets(location: Location, within: Array) -> Array:
    offsets: Array = location.offset + within
    for loop, stride in location.moves:
        offsets = np.add.outer(stride * np.arange(loop.trips), offsets).ravel()
    return offsets


def _first_row(location: Location, operand: Operand) -> Array:
    return _offsets(location, _bytes_of(operand.layout.positions()[:, 0], operand.element_size))


def check_plan(plan: Plan) -> None:
    arena = _Arena(plan)
    inputs = [arena.span(each.location.buffer, *each.span) for each in plan.program.inputs]
    arena.write(*inputs)
    arena.expect("the caller", *inputs)
    _replay(plan, arena, plan.parts)
    arena.expect("the caller", *(_elements(arena, each) for each in plan.program.outputs))


def _elements(arena: _Arena, placed: Placed) -> _Bytes:
    return arena.tensor(placed.location, placed.tensor.element_type.size)


def _replay(plan: Plan, arena: _Arena, parts: Sequence[Part]) -> None:
    for part in parts:
        if isinstance(part, Stage):
            _replay_stage(plan, arena, part)
            continue
        for _ in range(min(part.loop.trips, 2)):
            if part.loop.condition:
                arena.expect(f"the condition of {part.loop.name!r}", arena.tensor(part.loop.condition, 1))
            _replay(plan, arena, part.parts)


def _replay_stage(plan: Plan, arena: _Arena, stage: Stage) -> None:
    uses = [
        [
            (location, operand, _first_row(location, operand))
            for location, operand in zip(layer.locations, kernel.operands, strict=True)
            if location.buffer.constant is None
        ]
        for layer, kernel in zip(stage.layers, stage.kernels, strict=True)
    ]
    same_at_each_step = [
        {
            place: arena.rows(stage, *use, 0)
            for place, use in enumerate(used[:-1])
            if kernel.steps > 1
            and len({use[1].rows.of(step, use[1].height) for step in range(kernel.steps)}) == 1
        }
        for used, kernel in zip(uses, stage.kernels, strict=True)
    ]
    started: set[int] = set()
    for index, step in plan.steps(stage):
        layer, kernel, scratch = stage.layers[index], stage.kernels[index], stage.scratch[index]
        same = same_at_each_step[index]
        *read, written = (same.get(at) or arena.rows(stage, *use, step) for at, use in enumerate(uses[index]))
        temporary = [arena.span(scratch, 0, scratch.size)] if scratch.size else []
        user = f"step {step} of {layer.name!r}"
        arena.expect(user, *read, *(temporary if kernel.keeps_scratch and index in started else ()))
        started.add(index)
        arena.intact.update(same.values())
        arena.write(written, *temporary)
        apart = [
            each
            for each in read
            if not (kernel.in_place and np.array_equal(each.addresses, written.addresses))
        ]
        arena.expect(user, written, *apart)
    arena.intact.clear()
