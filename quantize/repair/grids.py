"""A detector's last layers add small distances to a grid that spans the picture.

In 8 bits the grid takes most of the sum's steps, so each edge of a box moves by up to a 500th of the picture
in each such layer. That is little of the output's power, and much of a small box.
"""

import numpy as np

from tinykiln import ops
from tinykiln.graph import Graph, Node
from tinykiln.ops.ranking import NonMaxSuppression
from tinykiln.quantize.loops import downstream, upstream

_LEAST_CELLS = 16


def _adds_grid(node: Node) -> bool:
    """A grid has several values, and each stands in a whole row or column of cells."""
    constants = [x.value for x in node.inputs if x.is_constant]
    if not isinstance(node.op, ops.Add | ops.Sub) or len(constants) != 1 or constants[0].size < _LEAST_CELLS:
        return False
    values, counts = np.unique(constants[0], return_counts=True)
    return bool(
        constants[0].dtype.kind == "f" and len(values) > 3 < counts.min() and np.isfinite(values).all()
    )


def box_layers(graph: Graph) -> frozenset[Node]:
    """After the last weights: those that add a grid or make a suppression's boxes, and all that follow."""
    products = (x.output for x in graph.layers if isinstance(x.op, ops.Linear | ops.BatchMatMul | ops.Loop))
    weighed = upstream(products)
    making = upstream(x.inputs[0] for x in graph.layers if isinstance(x.op, NonMaxSuppression))
    first = [
        node.output
        for node in graph.layers
        if node not in weighed
        and (
            _adds_grid(node)
            or isinstance(node.op, NonMaxSuppression)
            or (node in making and not isinstance(node.op, ops.Movement))
        )
    ]
    return frozenset(x.node for x in (*first, *downstream(graph.layers, first))) if weighed else frozenset()
