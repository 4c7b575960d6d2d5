"""From one ONNX node to its constant results, or to the layers that its operator's reader makes."""

import inspect
from functools import cache

import numpy as np
from onnx import NodeProto, TypeProto

from tinykiln.errors import UnsupportedError
from tinykiln.formats.onnx import folding
from tinykiln.formats.onnx.compose import unquantized
from tinykiln.formats.onnx.container import (
    attributes,
    element_type,
    operator_name,
)
from tinykiln.formats.onnx.layer import (
    FILE_TYPE,
    STEPS,
    Bodies,
    OnnxLayer,
    Reader,
)
from tinykiln.formats.onnx.operators import (
    KEEP_QUANTIZATION,
    NEVER_FOLDED,
    OPERATORS,
    require_known,
)
from tinykiln.formats.onnx.recurrent import RECURRENT
from tinykiln.formats.onnx.trees import TREES
from tinykiln.graph import Graph, Output


def convert(
    graph: Graph,
    opset: int,
    bodies: Bodies,
    node: NodeProto,
    name: str,
    operands: list[Output | None],
    types: list[TypeProto],
) -> list[Output]:
    """`types` are those that ONNX infers for the results."""
    operator, shapes = operator_name(node), tuple(map(folding.shape_of, types))
    fixed = all(x.is_constant for x in operands if x)
    code = types[0].tensor_type.elem_type
    kind = element_type(code, constant=fixed) if code else None
    is_foldable = fixed and operator not in NEVER_FOLDED
    if is_foldable and (values := folding.fold(node, opset, operands, shapes)):
        folded = [graph.add_constant(value, name=node.output[0]) for value in values]
        if operands and operands[0] and STEPS in operands[0].annotations:
            folded[0].annotations[STEPS] = operands[0].annotations[STEPS]
        folded[0].annotations[FILE_TYPE] = code
        return folded
    require_known(operator)
    if kind and all(shape is not None and 0 in shape for shape in shapes):
        return [graph.add_constant(np.zeros(shape or (), kind.dtype)) for shape in shapes]
    read, options = OPERATORS[operator], attributes(node)
    for option in options.keys() - _parameters(read) if operator not in RECURRENT | TREES else ():
        raise UnsupportedError(f"the attribute {option} is not supported", "Export with an older opset.")
    if operator not in KEEP_QUANTIZATION:
        operands = [x and unquantized(x) for x in operands]
    layer = OnnxLayer(graph, opset, tuple(map(bool, node.output)), shapes, kind, name, bodies)
    result = read(layer, *operands, **options)
    return [result] if isinstance(result, Output) else list(result)


@cache
def _parameters(read: Reader) -> set[str]:
    return set(inspect.signature(read).parameters)
