"""Runs uint8 layers on int8 activations, which are what the microkernels take. No result changes."""

from dataclasses import fields

import numpy as np

from tinykiln import ops
from tinykiln.graph import ElementType, Graph, Node, Op, Output, Quantization, TensorType
from tinykiln.ops.conversion import converted
from tinykiln.ops.signed import SIGNED
from tinykiln.passes.elementwise import CONVERSIONS
from tinykiln.passes.engine import rewrite, rewrite_bodies, substitute

_ALIKE_IN_BOTH = (ops.Add, ops.Sub, ops.Mul, ops.MaxPool, ops.Concatenation)
"""These follow a signed layer, which saves converting there and back. An average would round otherwise."""


def sign_activations(graph: Graph) -> None:
    """No file can hold the result, so this is the compiler's step and not one of `simplify`'s."""
    rewrite_bodies(graph, sign_activations)
    signed: dict[Output, Output] = {}
    for node in graph.layers:
        if op := _signed_op(node, follows=any(x in signed for x in node.inputs)):
            _replace(node, op, signed)
    if signed:
        rewrite(graph, CONVERSIONS)


def _signed_op(node: Node, follows: bool) -> Op | None:
    op, result = node.op, node.outputs[0]
    if result.element_type is not ElementType.UINT8 or not result.quantization:
        return None
    if isinstance(op, ops.Linear):
        return SIGNED[type(op)](**{each.name: getattr(op, each.name) for each in fields(op)})
    rescales = isinstance(op, ops.Concatenation) and any(
        x.quantization != result.quantization for x in node.inputs
    )
    return op if follows and isinstance(op, _ALIKE_IN_BOTH) and not rescales else None


def _signed_type(x: Output) -> TensorType:
    return TensorType(
        ElementType.INT8, x.shape, Quantization.per_tensor(x.type.scale, x.type.zero_point - 128)
    )


def _replace(node: Node, op: Op, signed: dict[Output, Output]) -> None:
    graph, old, inputs = node.graph, node.output, list(node.inputs)
    for place, x in enumerate(inputs[:1] if isinstance(op, ops.Linear) else node.inputs):
        if x.is_constant:
            inputs[place] = graph.add_constant((x.value ^ 128).astype(np.int8), _signed_type(x).quantization)
        else:
            inputs[place] = signed[x] = signed.get(x) or converted(x, _signed_type(x), f"{x.name}/int8")
    name = old.name
    result = graph.add(
        op, *inputs, element_type=ElementType.INT8, quantization=_signed_type(old).quantization, name=name
    )
    restored = converted(result, old.type)
    if old.type.layout:
        restored.set_layout(old.layout)
    substitute(old, restored)
    restored.annotations.setdefault("output_name", name)
    restored.annotations["name"], signed[restored] = f"{name}/uint8", result
