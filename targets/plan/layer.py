"""Buffers, the tensors that lie in them, and the layers that read and write those."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tinykiln.graph import Array, FeatureLayout, Output, TensorType
from tinykiln.ops.loop import MOST_TRIPS
from tinykiln.targets.bases import ARENA, BASE, CONSTANTS, STATE, Base
from tinykiln.targets.block import ExternalCall
from tinykiln.targets.kernel import Kernel
from tinykiln.targets.operand import Operand

BUFFER_ALIGNMENT = 4


@dataclass(frozen=True, eq=False)
class Buffer:
    name: str
    size: int
    constant: Array | None = None
    """What a buffer in flash holds."""
    initial: Array | None = None
    """What a buffer in the state block holds after a reset."""
    alignment: int = BUFFER_ALIGNMENT
    base: str = ARENA

    @property
    def in_arena(self) -> bool:
        return self.base == ARENA


@dataclass(frozen=True, eq=False)
class LoopInfo:
    """A loop around a run of layers."""

    name: str
    trips: int
    condition: "Location | None"

    @property
    def counted_trips(self) -> int:
        """For estimates. A loop with no bound of its own counts once."""
        return 1 if self.trips == MOST_TRIPS else self.trips


@dataclass(frozen=True)
class RingCursor:
    """A tensor's rows lie in a ring of so many `rows`, from `start` rows after the cursor's value."""

    cursor: "Location"
    start: int
    rows: int


@dataclass(frozen=True)
class Location:
    """A tensor in a buffer. Several tensors can be views of one buffer."""

    buffer: Buffer
    offset: int
    layout: FeatureLayout
    moves: tuple[tuple[LoopInfo, int], ...] = ()
    """The bytes by which the offset changes with each step of a loop."""
    turn: RingCursor | None = None

    def operand(self, type: TensorType) -> Operand:
        strides = (stride for _, stride in self.moves)
        by_row = self.layout.strides[1] * type.element_type.size if self.turn else 0
        alignment = math.gcd(BUFFER_ALIGNMENT, self.offset, by_row, *strides)
        return Operand(type, self.layout, alignment, turns=self.turn is not None)


def own_buffer(tensor: Output, layout: FeatureLayout | None = None, **contents: Array) -> Location:
    """Row-major by default. `contents` are those of `Buffer`."""
    layout = layout or FeatureLayout.ordered(tensor.shape)
    size = layout.size * tensor.element_type.size
    constant, initial = contents.get("constant"), contents.get("initial")
    base = CONSTANTS if constant is not None else STATE if initial is not None else ARENA
    return Location(Buffer(tensor.name, size, constant, initial, base=base), 0, layout)


def input_buffer(tensor: Output) -> Location:
    location = own_buffer(tensor, tensor.layout)
    return replace(location, buffer=replace(location.buffer, base=tensor.annotations.get(BASE, ARENA)))


@dataclass(frozen=True)
class Placed:
    """A tensor of the graph where it lies."""

    tensor: Output
    location: Location

    @property
    def span(self) -> tuple[int, int]:
        start = self.location.offset
        return start, start + self.location.layout.size * self.tensor.element_type.size


@dataclass(frozen=True, eq=False)
class PlannedLayer:
    name: str
    operator: str
    macs: int
    weights: int
    inputs: tuple[Location, ...]
    output: Location
    fast: Kernel
    lean: Kernel
    """Gives up a little speed to hold less at once."""
    tensor: Output
    box: Sequence[range] = ()
    """The part of `tensor` that it writes, if not the whole."""
    loops: tuple[LoopInfo, ...] = ()
    """Those around it, the outermost first."""
    roomy: tuple[Kernel, ...] = ()
    overwrites: bool = False
    """It replaces a value that earlier layers read: a variable's or a recurrence's."""
    call: ExternalCall | None = None
    """What runs in place of a kernel. `output` is then its whole block."""
    result: Location | None = None
    """Where `tensor` lies in that block."""

    @property
    def locations(self) -> tuple[Location, ...]:
        return (*self.inputs, self.output)

    @property
    def repeats(self) -> int:
        return math.prod(loop.counted_trips for loop in self.loops)


@dataclass(frozen=True)
class Program:
    """The layers in the order that they run. A loop's body stands in it once."""

    layers: Sequence[PlannedLayer]
    inputs: Sequence[Placed]
    outputs: Sequence[Placed]
    state: Sequence[Buffer] = ()

    @property
    def bases(self) -> tuple[Base, ...]:
        buffers = (each.location.buffer for each in self.inputs)
        return tuple(Base(buffer.base, buffer.size) for buffer in buffers if not buffer.in_arena)

    @cached_property
    def loops(self) -> dict[LoopInfo, range]:
        """The layers in each loop."""
        spans: dict[LoopInfo, range] = {}
        for index, layer in enumerate(self.layers):
            for loop in layer.loops:
                spans[loop] = range(spans[loop].start if loop in spans else index, index + 1)
        return spans

    def may_join(self, index: int) -> bool:
        """Whether a layer can take turns with the one before it."""
        before, layer = self.layers[index - 1], self.layers[index]
        return before.loops == layer.loops and not (layer.overwrites or layer.call or before.call)
