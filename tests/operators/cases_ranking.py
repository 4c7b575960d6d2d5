"""Operators that pick the best of many scores."""

import numpy as np
from operators.rows import Case, Tensor, constant


def top_k():
    for type, scale in (("float32", None), ("int8", 0.1), ("uint8", 0.1), ("int32", None)):
        results = [Tensor(type, (2, 3, 7), scale), Tensor("int32", (2, 3, 7))]
        yield Case("TOPK_V2", [Tensor(type, (2, 3, 40), scale), constant(7)], results)


def suppression():
    boxes, scores = Tensor("float32", (30, 4), span=(0, 1)), Tensor("float32", (30,), span=(0, 1))
    inputs = [boxes, scores, constant(12), *(constant(np.float32(x), "float32") for x in (0.2, 0.5))]
    places, count = Tensor("int32", (12,)), Tensor("int32", ())
    yield Case("NON_MAX_SUPPRESSION_V4", inputs, [places, count])
    results = [places, Tensor("float32", (12,)), count]
    yield Case("NON_MAX_SUPPRESSION_V5", [*inputs, constant(0, "float32")], results)


CASES = [*top_k(), *suppression()]
