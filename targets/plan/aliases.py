"""Where each tensor of a graph is written. Wherever that is safe, it is the place that it must end up in."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from tinykiln import ops
from tinykiln.graph import FeatureLayout, Node, Output, Parameter
from tinykiln.ops.ring import RingAdvance, RingWrite
from tinykiln.targets import kernels
from tinykiln.targets.block import BlockOp
from tinykiln.targets.plan import views
from tinykiln.targets.plan.layer import Buffer, Location, input_buffer, own_buffer
from tinykiln.targets.plan.timeline import BEFORE_ALL, Timeline


@dataclass(frozen=True)
class Carry:
    """A variable or a recurrence: `new` takes the place of `old`."""

    old: Output
    new: Output
    location: Location


@dataclass(frozen=True)
class _Home:
    location: Location
    taken_until: int = BEFORE_ALL
    """Another value is read from there until this time."""
    lost_at: int | None = None
    """The time of a layer that may write all over it."""


class BufferAliases:
    """A tensor in `layouts` is written that way if it can be. The first offer that is safe is taken."""

    def __init__(self, timeline: Timeline, layouts: Mapping[Output, FeatureLayout]) -> None:
        self._timeline, self._layouts = timeline, layouts
        self._homes: dict[Output, _Home] = {}
        self.blocks: dict[Node, Buffer] = {}

    def of(self, tensor: Output) -> Location:
        if tensor not in self._homes:
            layout = self._layouts.get(tensor)
            in_parts = isinstance(tensor.node.op, (*views.ASSEMBLIES, ops.Loop))
            indivisible = layout and layout.block_stride and in_parts
            self._homes[tensor] = _Home(own_buffer(tensor, None if indivisible else layout))
        return self._homes[tensor].location

    def of_input(self, tensor: Output) -> Location:
        """Where the caller writes one of the model's inputs."""
        return self._homes[tensor].location if tensor in self._homes else input_buffer(tensor)

    def offer(self, tensor: Output, location: Location) -> None:
        self._offer(tensor, _Home(location))

    def offer_carry(self, carry: Carry) -> None:
        timeline, node = self._timeline, carry.new.node
        last_read = timeline.last_read(carry.old)
        in_place = (
            (type(node.op) in kernels.ELEMENTWISE or isinstance(node.op, RingAdvance | RingWrite))
            and timeline.written(carry.new) == last_read
            and all(x == carry.old for x in node.inputs if timeline.base(x) == carry.old)
        )
        self._offer(carry.new, _Home(carry.location, last_read - in_place))

    def house_operands(self, *, with_inputs: bool) -> None:
        """In the assemblies and blocks that take them. `with_inputs` lets the caller write into a block."""
        for node in reversed(self._timeline.order):
            if isinstance(node.op, views.ASSEMBLIES):
                self._house_pieces(node)
            elif isinstance(node.op, BlockOp):
                self._house_in_block(node.op, node, with_inputs)

    def _house_pieces(self, node: Node) -> None:
        whole = self.of(node.output)
        for tensor, box in views.pieces(node):
            if tensor is not None:
                part = views.part(whole, box, tensor.element_type.size)
                self._offer(tensor, replace(self._homes[node.output], location=part))

    def _house_in_block(self, op: BlockOp, node: Node, with_inputs: bool) -> None:
        block, time = op.block(node), self._timeline.written(node.output)
        size = block.size + -block.size % block.alignment
        self.blocks[node] = Buffer(node.name, size, alignment=block.alignment)
        for tensor, offset in zip(node.inputs, block.inputs, strict=True):
            home = _Home(in_block(self.blocks[node], offset, tensor), lost_at=time)
            if not isinstance(tensor.node.op, Parameter):
                self._offer(tensor, home)
            elif with_inputs and tensor.layout.matches(home.location.layout) and self._fits(tensor, home):
                self._homes[tensor] = home

    def _offer(self, tensor: Output, home: _Home) -> None:
        node = tensor.node
        is_written_freely = not (views.is_view(node) or isinstance(node.op, BlockOp))
        if (
            is_written_freely
            and self._timeline.written(tensor) > home.taken_until
            and self._fits(tensor, home)
        ):
            self._homes[tensor] = home

    def _fits(self, tensor: Output, home: _Home) -> bool:
        is_lost = home.lost_at is not None and self._timeline.is_needed_after(tensor, home.lost_at)
        return not (is_lost or tensor in self._homes or tensor in self._layouts)

    def keep_apart(self, tensor: Output) -> None:
        """Refuse later offers, as for an output of the model."""
        self.of(tensor)


def in_block(block: Buffer, offset: int, tensor: Output) -> Location:
    return Location(block, offset, FeatureLayout.ordered(tensor.shape))
