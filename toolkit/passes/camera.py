"""What a network does to each pixel first, as part of the table with which a frame is read."""

from dataclasses import replace

from tinykiln import ops
from tinykiln.graph import ElementType, Graph, Node, Output
from tinykiln.ops.camera import ReadFrame


def fold_into_frames(graph: Graph) -> None:
    for node in graph.layers:
        while isinstance(op := node.op, ReadFrame) and (user := _function_of_colours(node.output)):
            operands = (op.table[None, None] if x == node.output else x.value for x in user.inputs)
            (table,), result = user.op.evaluate(user, *operands), user.output
            folded = replace(op, table=table.reshape(op.table.shape))
            node = graph.add(folded, *node.inputs, quantization=result.quantization, name=node.name).node
            result.replace(node.output)
    graph.prune()


def _function_of_colours(x: Output) -> Node | None:
    """A core may round floats otherwise than the reference, so they are only ever converted here."""
    if (user := x.sole_user) is None or user.output in x.node.graph.results or user.output.shape != x.shape:
        return None
    has_floats = ElementType.FLOAT32 in (x.element_type, user.output.element_type)
    is_exact = isinstance(user.op, ops.Quantize | ops.Dequantize if has_floats else ops.Elementwise)
    by_channel = (each == x or (each.is_constant and set(each.shape[:-1]) <= {1}) for each in user.inputs)
    return user if is_exact and user.output.element_type is not ElementType.BOOL and all(by_channel) else None
