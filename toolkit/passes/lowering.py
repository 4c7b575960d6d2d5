"""Rewrites operators as the convolutions, dense layers and views that have tuned kernels or cost nothing."""

from dataclasses import replace

import numpy as np

from tinykiln import ops
from tinykiln.graph import ElementType, Node, Output
from tinykiln.ops.blocks import Blocks
from tinykiln.passes.engine import Rule, changed_constant, rebuilt


def _blocks_as_views(op: Blocks, node: Node) -> Output:
    (x,), (*steps, last) = node.inputs, op.steps_of(node)
    for step in steps:
        x = node.graph.add(step, x)
    return rebuilt(node, last, x)


def _nothing_to_repeat(op: ops.Selection, node: Node) -> Output | None:
    (x,) = node.inputs
    same = all(np.array_equal(op.sources(axis, size), range(size)) for axis, size in enumerate(x.shape))
    return rebuilt(node, ops.Reshape(x.shape), x) if same else None


def _gather_as_slice(op: ops.Gather, node: Node) -> Output | None:
    x, indices = node.inputs
    if op.batch_dims or not indices.is_constant:
        return None
    places = indices.value.ravel().tolist()
    step = places[1] - places[0] if len(places) > 1 else 1
    kept = range(places[0], places[-1] + 1, max(step, 1))
    if step < 1 or kept.start < 0 or kept.stop > x.shape[op.axis] or list(kept) != places:
        return None
    ranges = tuple(kept if axis == op.axis else range(size) for axis, size in enumerate(x.shape))
    return rebuilt(node, ops.Reshape(node.output.shape), node.graph.add(ops.Slice(ranges), x))


def _product_as_dense_layer(op: ops.BatchMatMul, node: Node) -> Output | None:
    x, matrix = node.inputs
    if not matrix.is_constant or max(matrix.shape[:-2], default=1) > 1:
        return None
    real = matrix.element_type is ElementType.FLOAT32
    if not real and (matrix.element_type is not ElementType.INT8 or matrix.type.zero_point):
        return None
    weights = changed_constant(matrix, matrix.value.reshape(matrix.shape[-2:]).T.copy())
    bias = node.graph.add_constant(np.zeros(matrix.shape[-1], np.float32 if real else np.int32))
    rows = node.graph.add(ops.Reshape((*node.output.shape[:-1], x.shape[-1])), x)
    return rebuilt(node, ops.FullyConnected(), rows, weights, bias)


def _transposed_as_convolutions(op: ops.TransposeConv, node: Node) -> Output:
    """The results whose places are alike modulo the stride use the same taps, so they are a convolution.

    Each such phase of the rows is a layer, with the phases of the columns as further channels. Laid side by
    side, their results are in the order of the whole.
    """
    (x, weights, bias), graph, window = node.inputs, node.graph, op.window
    # A stride that leaves the result after the first input may as well end there, with fewer phases.
    down, across = (min(window.stride[i], window.before[i] + op.size[i]) for i in (0, 1))
    window, channels = replace(window, stride=(down, across)), weights.shape[0]
    skipped = [
        min(window.before[i] // window.stride[i], max(window.size[i] // window.stride[i], 1) - 1)
        for i in (0, 1)
    ]
    rows, columns = (
        max(0, -(-(window.before[i] + op.size[i]) // window.stride[i]) - x.shape[1 + i]) for i in (0, 1)
    )
    zero = weights.type.zero_point if weights.element_type is ElementType.UINT8 else 0
    spare = ((0, 0), (0, max(0, down - window.size[0])), (0, -window.size[1] % across), (0, 0))
    taps, copies = np.pad(weights.value, spare, constant_values=zero), list(range(channels)) * across
    biases, phases = changed_constant(bias, bias.value[copies]), []
    for phase in range(down):
        filters = np.concatenate([taps[:, phase::down, column::across] for column in range(across)])[
            :, ::-1, ::-1
        ]
        size = (filters.shape[1], filters.shape[2])
        before = (size[0] - 1 - skipped[0], size[1] - 1 - skipped[1])
        conv = ops.Conv2D(ops.Window(size, before=before, after=(rows, columns)), activation=op.activation)
        phases.append(rebuilt(node, conv, x, changed_constant(weights, filters.copy(), copies), biases))
        phases[-1].annotations["name"] = f"{node.name}/{phase}"
    batch, height, width, _ = phases[0].shape
    whole = graph.add(
        ops.Reshape((batch, height * down, width * across, channels)),
        graph.add(ops.Concatenation(2), *phases),
    )
    top, left = (window.before[i] - skipped[i] * window.stride[i] for i in (0, 1))
    kept = (range(batch), range(top, top + op.size[0]), range(left, left + op.size[1]), range(channels))
    return graph.add(ops.Slice(kept), whole)


LOWERINGS: list[Rule] = [
    (Blocks, _blocks_as_views),
    (ops.Selection, _nothing_to_repeat),
    (ops.Gather, _gather_as_slice),
    (ops.BatchMatMul, _product_as_dense_layer),
    (ops.TransposeConv, _transposed_as_convolutions),
]
