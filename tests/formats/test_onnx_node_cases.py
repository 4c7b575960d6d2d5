"""The onnx package's own cases for each supported operator, in the executor."""

import copy
import re
import warnings
from collections import Counter
from functools import cache

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

from support import cores, needs
from tinykiln import ops
from tinykiln.formats.onnx import parse
from tinykiln.formats.onnx.layer import FILL
from tinykiln.formats.onnx.operators import SUPPORTED
from tinykiln.graph import Graph
from tinykiln.passes import simplify

pytestmark = pytest.mark.slow

TYPES = {getattr(TensorProto, name) for name in ("BOOL", "INT8", "UINT8", "INT16", "INT32", "INT64", "FLOAT")}
BOUND_AFTER_THE_FIRST = {
    *("Conv", "ConvTranspose", "CumSum", "DequantizeLinear", "Expand", "QLinearConv", "QLinearMatMul"),
    *("QuantizeLinear", "Reshape", "Resize", "Slice", "Split", "Squeeze", "Tile", "Trilu", "Unsqueeze"),
    *("DFT", "STFT", "TopK", "Upsample", *(name for name in SUPPORTED if name.startswith("Reduce"))),
}
NOISY = dict.fromkeys(("test_dft_inverse", "test_dft_inverse_opset19"), 2e-7)
"""They expect 1.9e-7, a rounding error of their own, where the transform is 0."""


def is_bound(operator, position):
    """Whether an operand is a shape, axes, a scale, weights or a trip count."""
    if operator in ("GRU", "LSTM", "RNN"):
        return position in (1, 2, 3, 7)
    if operator == "Loop":
        return position == 0
    if operator == "NonMaxSuppression":
        return position > 1
    if operator == "Pad":
        return position in (1, 3)
    return operator in ("ConstantOfShape", "Range") or (position and operator in BOUND_AFTER_THE_FIRST)


@cache
def cases():
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings(action="ignore"):
        found = load_model_tests(kind="node")
    alone = (case for case in found if len(case.model.graph.node) == 1 and "_expanded" not in case.name)
    return [case for case in alone if case.model.graph.node[0].op_type in SUPPORTED]


def excuse(case):
    edges = [edge.type for edge in (*case.model.graph.input, *case.model.graph.output)]
    if not all(edge.HasField("tensor_type") for edge in edges):
        return "sequence"
    return None if {edge.tensor_type.elem_type for edge in edges} <= TYPES else "type"


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def bound(case):
    """Its model with those operands as constants, its other inputs, and its outputs."""
    ((inputs, expected),), model, fed = case.data_sets, copy.deepcopy(case.model), []
    (node,) = model.graph.node
    for edge, value in zip(model.graph.input, map(as_array, inputs), strict=True):
        if is_bound(node.op_type, list(node.input).index(edge.name)):
            model.graph.initializer.append(numpy_helper.from_array(value, edge.name))
        else:
            fed.append(value)
    return model, fed, list(map(as_array, expected))


@cache
def imported(name):
    model, fed, expected = bound(next(case for case in cases() if case.name == name))
    graph = parse(model)
    if FILL in (notes := graph.outputs[0].annotations):
        spare = graph.outputs[0].shape[0] - len(expected[0])
        expected[0] = np.pad(expected[0], ((0, spare), (0, 0)), constant_values=notes[FILL])
    return graph, fed, expected


def assert_each_case(form):
    failures = []
    for case in (case for case in cases() if not excuse(case)):
        try:
            graph, fed, expected = imported(case.name)
            with np.errstate(invalid="ignore"):
                results = ops.execute(form(graph), fed)
            for got, wanted in zip(results, expected, strict=True):
                assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
                if wanted.dtype.kind == "f":
                    np.testing.assert_allclose(got, wanted, case.rtol, NOISY.get(case.name, case.atol))
                else:
                    np.testing.assert_array_equal(got, wanted)
        except Exception as error:
            failures.append(f"{case.name}: {type(error).__name__}: {' '.join(str(error).split())[:250]}")
    assert not failures, "\n".join(failures)


def test_every_case_passes_unless_its_types_excuse_it():
    assert_each_case(lambda graph: graph)


def test_every_case_passes_after_the_passes():
    assert_each_case(simplify)


def side_by_side(graphs):
    whole = Graph()
    for graph in map(Graph.copy, graphs):
        for node in graph.nodes:
            node.graph = whole
        whole.inputs += graph.inputs
        whole.outputs += graph.outputs
    return whole


def test_the_last_small_case_of_each_operator_runs_on_a_core():
    chosen = {}
    for case in (case for case in cases() if not excuse(case)):
        graph, fed, expected = imported(case.name)
        if fed and all(0 < value.size < 500 for value in (*fed, *expected)):
            chosen[case.model.graph.node[0].op_type] = graph, fed
    graphs, inputs = zip(*chosen.values(), strict=True)
    whole = side_by_side(graphs)
    sample = [value for fed in inputs for value in fed]
    with np.errstate(invalid="ignore"):
        cores.assert_exact(whole, cores.build(whole, "cortex-m4"), [sample])


def test_the_docs_give_the_counts():
    text = " ".join((needs.CHECKOUT / "docs/dev/checks.md").read_text().split())
    version = re.search(r"onnx (\d+\.\d+) has", text)[1]
    if not onnx.__version__.startswith(f"{version}."):
        pytest.skip(f"the docs count the cases of onnx {version}, and this is {onnx.__version__}")
    counts = Counter(map(excuse, cases()))
    assert f"has {counts.total()} node cases" in text
    assert f"{counts[None]} pass" in text
    assert f"{counts['type']} use an unsupported element type" in text
    assert f"{counts['sequence']} use a sequence or an optional value" in text
