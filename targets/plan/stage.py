"""A stage: one layer, or several that run depth first. It knows which bytes are live at each step.

A buffer's live bytes are taken as one interval: from what has been written so far, the part that is
still to be read. Two buffers then conflict at one range of distances between them, which is all that
placement needs to know. Where an input's interval shrinks as an output's grows, they can overlap.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from tinykiln.graph import Array
from tinykiln.targets.kernel import Kernel
from tinykiln.targets.operand import Operand, Rows
from tinykiln.targets.plan.layer import Buffer, Location, PlannedLayer
from tinykiln.targets.plan.lifetimes import FAR, Lifetimes, Span

_DISPATCH_COST = 14
Live = tuple[Array, Array]
"""A buffer's first live byte and the one after its last, at each step."""


class Conflict(NamedTuple):
    """`first` may not start more than `low` and less than `high` bytes after `second`."""

    first: Buffer
    second: Buffer
    low: int
    high: int


def _touched(location: Location, operand: Operand, steps: int) -> Live:
    """The bytes of each step. The first array never falls, even at steps that touch nothing."""
    return _bands(location.offset, operand.rows, operand.height, operand.row_stride, operand.row_span, steps)


@lru_cache(1024)  # a layer is tried in hundreds of stages
def _bands(offset: int, rows: Rows, height: int, stride: int, span: int, steps: int) -> Live:
    first = rows.first + rows.advance * np.arange(steps)
    top, stop = np.clip(first, 0, height - 1), np.minimum(first + rows.count, height)
    end = offset + (stop - 1) * stride + span
    return offset + top * stride, np.where((stop > 0) & (first < height), end, -FAR)


def _fits_ring(offset: int, operand: Operand, stride: int) -> bool:
    first_row, within = divmod(offset, stride)
    return (
        operand.row_stride == stride
        and within + operand.row_span <= stride
        and first_row % operand.rows.run == 0
    )


def _conflict(first: Live, second: Live) -> Span | None:
    both = (first[0] < first[1]) & (second[0] < second[1])
    if not both.any():
        return None
    return int((second[0] - first[1])[both].min()), int((second[1] - first[0])[both].max())


class Stage:
    def __init__(self, lifetimes: Lifetimes, start: int, kernels: Sequence[Kernel]) -> None:
        self.start, self.stop = start, start + len(kernels)
        self.kernels = kernels
        self.layers: Sequence[PlannedLayer] = lifetimes.program.layers[start : self.stop]
        self._lifetimes = lifetimes

    @cached_property
    def scratch(self) -> list[Buffer]:
        return [Buffer(layer.name, k.scratch) for layer, k in zip(self.layers, self.kernels, strict=True)]

    @cached_property
    def _bytes(self) -> list[list[Live]]:
        return [
            [
                _touched(location, operand, kernel.steps)
                for location, operand in zip(layer.locations, kernel.operands, strict=True)
            ]
            for layer, kernel in zip(self.layers, self.kernels, strict=True)
        ]

    @cached_property
    def cost(self) -> float:
        return self.layers[0].repeats * sum(
            kernel.cycles + _DISPATCH_COST * kernel.steps * (len(self.kernels) > 1) for kernel in self.kernels
        )

    @cached_property
    def order(self) -> Array:
        """The layer that takes its next step at each time. Rows are computed only when they are asked for."""
        needs: list[list[tuple[int, list[int]]]] = [[] for _ in self.layers]
        for (writer, source), (reader, layer) in itertools.combinations(enumerate(self.layers), 2):
            for position, location in enumerate(layer.inputs):
                if location.buffer is source.output.buffer:
                    counts = self._bytes[writer][-1][0].searchsorted(self._bytes[reader][position][1])
                    needs[reader].append((writer, counts.tolist()))
        done, order = [0] * len(self.layers), []

        def take_step(index: int) -> None:
            for writer, counts in needs[index]:
                while done[writer] < counts[done[index]]:
                    take_step(writer)
            done[index] += 1
            order.append(index)

        feeding = {writer for each in needs for writer, _ in each}
        ends = [index for index in range(len(self.layers)) if index not in feeding]
        turns = [
            (step / self.kernels[index].steps, index)
            for index in ends
            for step in range(self.kernels[index].steps)
        ]
        for _, index in sorted(turns):
            take_step(index)
        for index in reversed(range(len(self.layers))):
            while done[index] < self.kernels[index].steps:
                take_step(index)
        return np.array(order)

    def _live_bytes(self, buffer: Buffer, backward: bool = False) -> Live:
        times = len(self.order)
        if buffer not in self._uses:
            written, read = (
                self._lifetimes.written_before(buffer, self.start),
                self._lifetimes.read_from(buffer, self.stop),
            )
            first, last = max(written[0], read[0]), min(written[1], read[1])
            return np.full(times, first if first < last else FAR), np.full(
                times, last if first < last else -FAR
            )
        low, high = np.full((2, times), FAR), np.full((2, times), -FAR)
        for index, position in self._uses.get(buffer, ()):
            is_write, at = (
                int(position == len(self.layers[index].inputs)),
                self._times[index][:: -1 if backward else 1],
            )
            start, end = self._bytes[index][position]
            low[is_write, at] = np.minimum(low[is_write, at], np.where(start < end, start, FAR))
            high[is_write, at] = np.maximum(high[is_write, at], end)
        before, after = (
            self._lifetimes.written_before(buffer, self.start),
            self._lifetimes.read_from(buffer, self.stop),
        )
        start = np.maximum(
            np.minimum(np.minimum.accumulate(low[1]), before[0]),
            np.minimum(np.minimum.accumulate(low[0, ::-1])[::-1], after[0]),
        )
        end = np.minimum(
            np.maximum(np.maximum.accumulate(high[1]), before[1]),
            np.maximum(np.maximum.accumulate(high[0, ::-1])[::-1], after[1]),
        )
        waiting = start < end
        return np.minimum(np.where(waiting, start, FAR), low[1]), np.maximum(
            np.where(waiting, end, -FAR), high[1]
        )

    @cached_property
    def _times(self) -> list[Array]:
        return [np.flatnonzero(self.order == index) for index in range(len(self.layers))]

    @cached_property
    def _uses(self) -> dict[Buffer, list[tuple[int, int]]]:
        """Each layer and operand position that a buffer appears at."""
        uses = defaultdict(list)
        for index, layer in enumerate(self.layers):
            for position, location in enumerate(layer.locations):
                uses[location.buffer].append((index, position))
        return uses

    @cached_property
    def _tensors(self) -> dict[Buffer, Live]:
        return {buffer: self._live_bytes(buffer) for buffer in self._lifetimes.alive(self.start, self.stop)}

    @cached_property
    def rings(self) -> dict[Buffer, tuple[int, int]]:
        """The rows and the bytes of each buffer that is used only here, and only a few rows at a time."""
        rings = {}
        for buffer, (low, high) in self._tensors.items():
            outside = (
                self._lifetimes.written_before(buffer, self.start),
                self._lifetimes.read_from(buffer, self.stop),
            )
            if any(start < end for start, end in outside):
                continue
            uses = [
                (self.layers[i].locations[at].offset, self.kernels[i].operands[at])
                for i, at in self._uses[buffer]
            ]
            stride = uses[0][1].row_stride
            if stride and all(_fits_ring(offset, x, stride) for offset, x in uses):
                rows = int(((high - 1) // stride - low // stride).max()) + 1
                rows += -rows % math.lcm(*(x.rows.run for _, x in uses))
                if rows * stride < buffer.size:
                    rings[buffer] = (rows, rows * stride)
        return rings

    def size_of(self, buffer: Buffer) -> int:
        return self.rings[buffer][1] if buffer in self.rings else buffer.size

    def ring_of(self, location: Location, operand: Operand) -> tuple[int | None, int]:
        """The rows of the ring that a tensor lies in, and the row of the buffer that it starts at."""
        if location.buffer not in self.rings:
            return None, 0
        return self.rings[location.buffer][0], location.offset // operand.row_stride

    @cached_property
    def live(self) -> dict[Buffer, Live]:
        live, time = dict(self._tensors), np.arange(len(self.order))

        def whole(size: int, when: Array) -> Live:
            return np.where(when, 0, FAR), np.where(when, size, -FAR)

        for buffer, (_, size) in self.rings.items():
            live[buffer] = whole(size, live[buffer][0] < live[buffer][1])
        for kernel, scratch, at in zip(self.kernels, self.scratch, self._times, strict=True):
            if scratch.size:
                live[scratch] = whole(
                    scratch.size,
                    (time >= at[0]) & (time <= at[-1]) if kernel.keeps_scratch else np.isin(time, at),
                )
        return live

    def live_as_run(self, backward: bool) -> dict[Buffer, Live]:
        return self.live | {buffer: self._live_bytes(buffer, True) for buffer in self._tensors if backward}

    @cached_property
    def _envelopes(self) -> dict[Buffer, Span]:
        return {
            buffer: (int(low.min()), int(high.max()))
            for buffer, (low, high) in self.live.items()
            if high.max() > 0
        }

    @cached_property
    def _overlap(self) -> tuple[int, list[Conflict]]:
        """For a single layer: the bytes saved by letting the output overlap one input, and that pair's
        conflicts. The layer runs in whichever direction suits the places that the two are given.
        """
        (layer,), (kernel,), best = self.layers, self.kernels, (0, list[Conflict]())
        out = layer.output.buffer
        for position, location in enumerate(layer.inputs):
            if (source := location.buffer) is out or not {source, out} <= self._envelopes.keys():
                continue
            spans = [_conflict(self.live[out], self.live[source])]
            if not kernel.in_order:
                spans.append(_conflict(self._live_bytes(out, True), self._live_bytes(source, True)))
            low, high = (
                max(span[0] if span else 0 for span in spans),
                min(span[1] if span else 0 for span in spans),
            )
            allowed = [low, high]
            if self._runs_in_place(position) and low < location.offset - layer.output.offset < high:
                allowed.insert(1, location.offset - layer.output.offset)
            (out_low, out_high), (in_low, in_high) = self._envelopes[out], self._envelopes[source]
            saved = max(min(out_high + shift, in_high) - max(out_low + shift, in_low) for shift in allowed)
            if saved > best[0]:
                best = saved, [Conflict(out, source, *ends) for ends in itertools.pairwise(allowed)]
        return best

    def _runs_in_place(self, position: int) -> bool:
        (layer,), (kernel,) = self.layers, self.kernels
        source, x, out = layer.inputs[position], kernel.inputs[position], kernel.output
        alike = kernel.in_place and x.layout.matches(out.layout) and x.element_size == out.element_size
        outside = (
            self._lifetimes.read_from(source.buffer, self.stop),
            self._lifetimes.written_before(layer.output.buffer, self.start),
        )
        shared = any(other.buffer is source.buffer and other != source for other in layer.inputs)
        return alike and not shared and all(low >= high for low, high in outside)

    @cached_property
    def peak(self) -> int:
        """About the least arena that the stage can be placed in."""
        if len(self.layers) == 1:
            return sum(high - low for low, high in self._envelopes.values()) - self._overlap[0]
        held = [np.maximum(high - low, 0) for low, high in self.live.values()]
        for index, (buffer, (low, high)) in enumerate(self.live.items()):
            # Outside a ring, a window of live rows sweeps over its whole buffer.
            if buffer in self._envelopes and held[index].max() < (span := high.max() - low.min()):
                held[index] = np.where(held[index] > 0, span, 0)
        return int(np.sum(held, axis=0).max())

    def conflicts(self, before: "Stage | None") -> Iterator[Conflict]:
        """Without those of two buffers that only wait here as they did in the stage `before`."""
        if len(self.layers) > 1:
            for first, second in itertools.combinations(self.live, 2):
                if span := _conflict(self.live[first], self.live[second]):
                    yield Conflict(first, second, *span)
            return
        yield from (overlapping := self._overlap[1])
        known = before._kept_apart if before else {}
        spans = list(self._envelopes.items())
        fresh = {index: each for index, each in enumerate(spans) if known.get(each[0]) != each[1]}
        for index, (first, its) in enumerate(spans):
            others = spans[index + 1 :] if index in fresh else (x for at, x in fresh.items() if at > index)
            for second, theirs in others:
                if not overlapping or {first, second} != {overlapping[0].first, overlapping[0].second}:
                    yield Conflict(first, second, theirs[0] - its[1], theirs[1] - its[0])

    @property
    def _kept_apart(self) -> dict[Buffer, Span]:
        """Envelopes of which no two may overlap."""
        if len(self.layers) > 1:
            return {}
        return {b: span for b, span in self._envelopes.items() if b is not self.layers[0].output.buffer}

    def runs_backward(self, offsets: dict[Buffer, int]) -> bool:
        if len(self.layers) > 1 or not self._overlap[1]:
            return False
        out, source = self._overlap[1][0].first, self._overlap[1][0].second
        distance, span = offsets[out] - offsets[source], _conflict(self.live[out], self.live[source])
        in_place = len(self._overlap[1]) > 1 and distance == self._overlap[1][0].high
        return bool(span and span[0] < distance < span[1] and not in_place)
