"""Folds a float scale or offset for each channel, such as a batch normalisation, into a linear layer.

The result differs only by float rounding. Quantized layers are left alone, since each of them rounds.
"""

from dataclasses import replace

import numpy as np

from tinykiln import ops
from tinykiln.graph import Array, ElementType, Node, Output
from tinykiln.ops.hybrid import int8_form
from tinykiln.passes.engine import Rule, changed_constant, rebuilt

_Arithmetic = ops.Add | ops.Sub | ops.Mul | ops.Div


def _as_affine(node: Node) -> tuple[Output, Array, Array] | None:
    """The input, scale and offset of a float layer that treats every pixel's channels alike."""
    op, result = node.op, node.output
    if not isinstance(op, _Arithmetic) or result.element_type is not ElementType.FLOAT32 or not result.shape:
        return None
    constant_first = node.inputs[0].is_constant
    x, constant = node.inputs[::-1] if constant_first else node.inputs
    if not constant.is_constant or x.shape != result.shape or any(size > 1 for size in constant.shape[:-1]):
        return None
    values = np.broadcast_to(constant.value.ravel().astype(np.float64), x.shape[-1:])
    ones, zeros = np.ones_like(values), np.zeros_like(values)
    if not np.isfinite(values).all() or (isinstance(op, ops.Div) and (constant_first or not values.all())):
        return None
    if isinstance(op, ops.Mul | ops.Div):
        return x, values if isinstance(op, ops.Mul) else 1 / values, zeros
    if isinstance(op, ops.Add):
        return x, ones, values
    return (x, -ones, values) if constant_first else (x, ones, -values)


def _with_constants(layer: Node, op: ops.Linear, x: Output, weights: Array, bias: Array) -> Output:
    constants = zip(layer.inputs[1:], (weights, bias), strict=True)
    return rebuilt(layer, op, x, *(changed_constant(old, new.astype(np.float32)) for old, new in constants))


def _into_layer_before(op: _Arithmetic, node: Node) -> Output | None:
    if not (affine := _as_affine(node)):
        return None
    x, scale, offset = affine
    linear = x.node.op
    if (
        not isinstance(linear, ops.Linear)
        or linear.activation is not ops.Activation.NONE
        or x.sole_user is not node
    ):
        return None
    source, weights, bias = x.node.inputs
    by_channel = scale.reshape(
        [-1 if axis == linear.channel_axis else 1 for axis in range(linear.weight_rank)]
    )
    fused = replace(linear, activation=op.activation)
    folded = _with_constants(x.node, fused, source, weights.value * by_channel, bias.value * scale + offset)
    folded.annotations["name"] = x.name
    return folded


def _keeps_channels(node: Node) -> bool:
    return isinstance(node.op, ops.Reshape) and node.inputs[0].shape[-1:] == node.output.shape[-1:]


def _only_dense_layers_read(x: Output) -> bool:
    """As the three projections of attention read a layer norm."""
    return x not in x.node.graph.results and all(
        isinstance(node.op, ops.FullyConnected)
        or (_keeps_channels(node) and _only_dense_layers_read(node.output))
        for node in (target.node for target in x.target_inputs)
    )


def _into_layer_after(op: ops.Conv2D | ops.FullyConnected, node: Node) -> Output | None:
    """Padding would stand for the offset instead of zero, so a padded layer takes only a scale."""
    operand, weights, bias = node.inputs
    scaled = operand.node.inputs[0] if _keeps_channels(operand.node) else operand
    if not (affine := _as_affine(scaled.node)):
        return None
    if scaled.sole_user is not node and not _only_dense_layers_read(scaled):
        return None
    x, scale, offset = affine
    padded = isinstance(op, ops.Conv2D) and any(op.window.before + op.window.after)
    assert isinstance(scaled.node.op, _Arithmetic)
    if scaled.node.op.activation is not ops.Activation.NONE or (padded and offset.any()):
        return None
    if np.ptp(scale) and int8_form(op.filters(node)):
        return None  # a scale for each input would take hybrid weights off their grid
    shifts = (weights.value * offset).reshape(len(bias.value), -1).sum(axis=1)
    x = x if scaled == operand else node.graph.add(operand.node.op, x)
    return _with_constants(node, op, x, weights.value * scale, bias.value + shifts)


AFFINE: list[Rule] = [
    *((kind, _into_layer_before) for kind in (ops.Add, ops.Sub, ops.Mul, ops.Div)),
    (ops.Conv2D, _into_layer_after),
    (ops.FullyConnected, _into_layer_after),
]
