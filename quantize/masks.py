"""Masks before a softmax. No scale holds -inf or -1e9, but a score need only be low enough to vanish."""

import math
from collections.abc import Mapping

import numpy as np

from tinykiln import ops
from tinykiln.graph import Graph, Node, Output
from tinykiln.ops.elementwise import is_scalar_constant
from tinykiln.passes.engine import changed_constant, rebuilt, substitute
from tinykiln.quantize.observe import MASKED, Moments, mask_depth
from tinykiln.quantize.values import Range

_LOWEST_SCORE = -1000.0
"""Any value below this is a mask's."""


def soften_masks(graph: Graph, moments: Mapping[Output, Moments]) -> bool:
    """Gives whether there were any."""
    found = False
    for node in graph.layers:
        if isinstance(node.op, ops.Softmax) and node.op.beta > 0 and not _is_plain(node.inputs[0], moments):
            depth = mask_depth(node.output) / node.op.beta
            if _softened_scores(node.inputs[0], depth, moments):
                node.inputs[0].annotations[MASKED] = found = True
    graph.prune()
    return found


def _is_plain(x: Output, moments: Mapping[Output, Moments]) -> bool:
    return x not in moments or (moments[x].is_finite and moments[x].range[0] > _LOWEST_SCORE)


def _softened_scores(x: Output, depth: float, moments: Mapping[Output, Moments]) -> Range | None:
    """Masked scores come to lie at least `depth` below the others. Gives the range of those others."""
    if x in moments and _is_plain(x, moments):
        return moments[x].range
    node, op = x.node, x.node.op
    if not x.sole_user or getattr(op, "activation", ops.Activation.NONE) is not ops.Activation.NONE:
        return None
    if isinstance(op, ops.Reshape):
        return _softened_scores(node.inputs[0], depth, moments)
    if isinstance(op, ops.Mul) and is_scalar_constant(factor := node.inputs[1]) and factor.value.item() > 0:
        seen = _softened_scores(node.inputs[0], depth / factor.value.item(), moments)
        return seen and (seen[0] * factor.value.item(), seen[1] * factor.value.item())
    if not isinstance(op, ops.Add | ops.Select):
        return None
    for scores, mask in ((-2, -1), (-1, -2)):
        if _is_mask(node.inputs[mask], moments) and (
            seen := _softened_scores(node.inputs[scores], depth, moments)
        ):
            low, high = seen
            if isinstance(op, ops.Add) and (added := node.inputs[mask]).is_constant:
                biases = added.value[added.value > _LOWEST_SCORE]
                low, high = low + float(biases.min(initial=0)), high + float(biases.max(initial=0))
            floor = low - depth - (high if isinstance(op, ops.Add) else 0)
            softened = _raised(node, mask, floor, moments)
            softened.annotations.update(x.annotations)
            substitute(x, softened)
            return low, high
    return None


def _is_mask(x: Output, moments: Mapping[Output, Moments]) -> bool:
    return (
        bool(x.value.min() < _LOWEST_SCORE) if x.is_constant else _masking_input(x.node, moments) is not None
    )


def _masking_input(node: Node, moments: Mapping[Output, Moments]) -> int | None:
    """Of a layer that computes a mask: the input from which its low values come."""
    op = node.op
    if isinstance(op, ops.Reshape | ops.Tile | ops.Transpose | ops.Slice):
        places = [0]
    elif isinstance(op, ops.Select) and all(x.is_constant for x in node.inputs[1:]):
        places = [1, 2]
    elif isinstance(op, ops.Mul):
        places = [place for place in (0, 1) if _is_binary(moments.get(node.inputs[1 - place]))]
    else:
        return None
    return next((place for place in places if _is_mask(node.inputs[place], moments)), None)


def _is_binary(seen: Moments | None) -> bool:
    if not seen or seen.range[0] < 0 or seen.range[1] > 1:
        return False
    return math.isclose(seen.powers.mean(), seen.mean.mean(), rel_tol=1e-4)


def _raised(node: Node, place: int, floor: float, moments: Mapping[Output, Moments]) -> Output:
    """A copy of the layer, in which the mask at that place goes no lower than `floor`."""
    inputs = list(node.inputs)
    mask = inputs[place]
    if (source := _masking_input(mask.node, moments)) is None:
        inputs[place] = changed_constant(
            mask, np.where(mask.value < _LOWEST_SCORE, np.float32(floor), mask.value)
        )
    else:
        inputs[place] = _raised(mask.node, source, floor, moments)
        inputs[place].annotations["name"] = f"{node.name}/mask"
    return rebuilt(node, node.op, *inputs)
