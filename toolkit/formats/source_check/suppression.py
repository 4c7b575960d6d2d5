"""What TFLite leaves open about the results of suppression, so that a comparison takes neither for a fault.

Equal scores come in an order that depends on the runtime's C++ library. And the rows after the last box
hold whatever was in its arena.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from tinykiln.formats.tflite.ranking import LISTED_IN, UNWRITTEN_ROWS
from tinykiln.graph import Array, Node, Output
from tinykiln.ops.ranking import NonMaxSuppression
from tinykiln.ops.stacked import Stacks, repeated

SOURCE = "source_tensor"


def _by_index(theirs: Mapping[Output, Array]) -> dict[object, Array]:
    return {x.annotations[SOURCE]: values for x, values in theirs.items()}


def without_leftovers(theirs: Stacks) -> Stacks:
    by_index = _by_index(theirs)
    for x, values in theirs.items():
        if (counts := by_index.get(x.annotations.get(UNWRITTEN_ROWS))) is not None and values.ndim > 2:
            theirs[x] = values = values.copy()
            values[np.arange(values.shape[2]) >= counts.reshape(-1, 1, 1)] = 0
    return theirs


def with_their_ties(node: Node, operands: Sequence[Array], theirs: Stacks) -> Array | None:
    """A stack of the layer's results if, of equal scores, those that the runtime listed go first."""
    op, listed = node.op, node.output.annotations.get(LISTED_IN)
    if not (
        isinstance(op, NonMaxSuppression) and listed and (by_index := _by_index(theirs)).keys() >= {*listed}
    ):
        return None
    stacks, results = [by_index[index] for index in listed], []
    for boxes, scores, found, *classes in zip(
        *(repeated(x, len(stacks[0])) for x in (*operands, *stacks)), strict=True
    ):
        if found.dtype.kind == "f":  # SSD lists the boxes themselves
            found = np.abs(found.reshape(-1, 1, 4) - boxes).sum(axis=2).argmin(axis=1)
        kinds = classes[0].ravel().astype(np.int64) if classes else np.zeros_like(found)
        results.append(op.kept(node, [boxes, scores], list(zip(found.tolist(), kinds.tolist(), strict=True))))
    return np.stack(results)
