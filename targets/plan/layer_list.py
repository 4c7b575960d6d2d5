"""A program's layers as they are found, each with its choice of kernels."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from tinykiln import ops
from tinykiln.cores import Counts
from tinykiln.graph import Array, ElementType, FeatureLayout, Node, Output, TensorType
from tinykiln.ops.trees import TreeEnsemble
from tinykiln.ops.work import products
from tinykiln.targets import kernels
from tinykiln.targets.block import ExternalBlock
from tinykiln.targets.kernel import Kernel, LayerSpec
from tinykiln.targets.operand import Operand
from tinykiln.targets.plan import views
from tinykiln.targets.plan.choice import Choice, Chooser
from tinykiln.targets.plan.layer import Buffer, Location, LoopInfo, PlannedLayer, own_buffer

Question = Callable[[Chooser], Choice]
"""Asks for one layer's kernels. A chooser for another target can answer it too."""


def _aimed(spec: LayerSpec, chooser: Chooser) -> LayerSpec:
    return spec if spec.target is chooser.target else replace(spec, target=chooser.target)


class LayerList:
    def __init__(self, chooser: Chooser) -> None:
        self.layers: list[PlannedLayer] = []
        self.questions: list[Question] = []
        self.price = 0.0
        self.carried: set[Buffer] = set()
        """The buffers of variables and recurrences."""
        self._chooser = chooser
        self._loops: tuple[LoopInfo, ...] = ()

    @contextmanager
    def repeated(self, loop: LoopInfo) -> Iterator[None]:
        outside = self._chooser, self._loops
        self._loops += (loop,)
        if loop.trips > 1:
            self._chooser = self._chooser.in_loop
        yield
        self._chooser, self._loops = outside

    def add(self, node: Node, inputs: Sequence[Location], output: Location) -> None:
        spec = self._spec(node, inputs, output)
        choice = self._ask(lambda chooser: chooser.for_layer(_aimed(spec, chooser)))
        self._add_nodes([node], choice, inputs, output)

    def add_pair(
        self, first: Node, source: Location, second: Node, others: Sequence[Location], output: Location
    ) -> None:
        """`others` are the second layer's operands besides the first one's result."""
        remaining = iter(others)
        operands = [output if x == first.output else next(remaining) for x in second.inputs]
        specs = self._spec(first, [source], output), self._spec(second, operands, output)
        choice = self._ask(lambda chooser: chooser.for_pair(*(_aimed(spec, chooser) for spec in specs)))
        self._add_nodes([first, second], choice, [source, *others], output)

    def add_copy(
        self, tensor: Output, operator: str, source: Location, target: Location, box: views.Box = ()
    ) -> None:
        """Nothing is added if the two are one place."""
        if source != target and target.layout.size:
            operands = (source.operand(tensor.type),), target.operand(tensor.type)
            choice = self._ask(
                lambda chooser: chooser.for_copy(LayerSpec(tensor.node, *operands, chooser.target))
            )
            self._append(
                PlannedLayer(
                    tensor.name, operator, 0, 0, (source,), target, choice.fast, choice.lean, tensor, box
                )
            )

    def add_fill(
        self, tensor: Output, operator: str, value: Array | float, target: Location, box: views.Box = ()
    ) -> None:
        shape, constant = target.layout.shape, np.array(value, tensor.element_type.dtype)
        source = own_buffer(tensor, FeatureLayout(shape, (0,) * len(shape)), constant=constant)
        self.add_copy(tensor, operator, source, target, box)

    def add_block(
        self, node: Node, block: ExternalBlock, inputs: Sequence[Location], result: Location
    ) -> None:
        """`result` is where the first output lies."""
        shape = (1, 1, result.buffer.size)
        whole = Location(result.buffer, 0, FeatureLayout.ordered(shape))
        operands = tuple(_one_row(at, x) for at, x in zip(inputs, node.inputs, strict=True))
        written = whole.operand(TensorType(ElementType.UINT8, shape))
        kernel = Kernel(block.kernel, operands, written, 1, lambda context: None, Counts(), 0)
        self._ask(lambda _: Choice(kernel, kernel))
        self._append(
            PlannedLayer(
                node.name,
                node.op.kind,
                block.macs,
                block.weights,
                tuple(inputs),
                whole,
                kernel,
                kernel,
                node.output,
                call=block.call,
                result=result,
            )
        )

    def _ask(self, question: Question) -> Choice:
        """For the layer that is appended next."""
        is_repeated = any(loop.trips > 1 for loop in self._loops)
        self.questions.append(lambda chooser: question(chooser.in_loop if is_repeated else chooser))
        return question(self._chooser)

    def _spec(self, node: Node, inputs: Sequence[Location], output: Location) -> LayerSpec:
        operands = tuple(
            at.operand(x.type) for at, x in zip(inputs, kernels.runtime_inputs(node), strict=True)
        )
        return LayerSpec(node, operands, output.operand(node.output.type), self._chooser.target)

    def _add_nodes(
        self, nodes: Sequence[Node], choice: Choice, inputs: Sequence[Location], output: Location
    ) -> None:
        first = nodes[0]
        macs = products(first)
        weights = sum(_stored_size(node, x) for node in nodes for x in node.inputs if x.is_constant)
        if isinstance(first.op, TreeEnsemble):  # its kernel chooses the tables
            weights = choice.fast.flash
        operator = "+".join(node.op.kind for node in nodes)
        fast, lean, result = choice.fast, choice.lean, nodes[-1].output
        self._append(
            PlannedLayer(
                first.name,
                operator,
                macs,
                weights,
                tuple(inputs),
                output,
                fast,
                lean,
                result,
                roomy=choice.roomy,
            )
        )

    def _append(self, layer: PlannedLayer) -> None:
        self.layers.append(replace(layer, loops=self._loops, overwrites=layer.output.buffer in self.carried))
        self.price += self._chooser.price(layer.fast)


def _stored_size(node: Node, constant: Output) -> int:
    if isinstance(node.op, ops.Linear) and constant == node.inputs[1] and node.op.int8_weights(node):
        return constant.value.size
    is_packed = constant.quantization is not None and constant.quantization.bits == 4
    return (constant.value.size + 1) // 2 if is_packed else constant.value.nbytes


def _one_row(location: Location, tensor: Output) -> Operand:
    return replace(location, layout=FeatureLayout.ordered((1, 1, location.layout.size))).operand(tensor.type)
