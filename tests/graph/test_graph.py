import doctest

import numpy as np
import pytest

from support import needs
from support import random_graphs as draw
from tinykiln import ops
from tinykiln.errors import GraphError
from tinykiln.graph import ElementType, FeatureLayout, Graph, Input, Quantization, TensorType, verify

VECTOR = TensorType(ElementType.INT8, (1, 6), Quantization.per_tensor(0.5))


@pytest.fixture
def graph():
    graph = Graph()
    x = graph.add_input(VECTOR, "x")
    double = graph.add(ops.Add(), x, x, name="double")
    graph.outputs = [graph.add(ops.Add(), double, x, name="triple"), double]
    return graph


def test_the_documented_examples():
    result = doctest.testfile(str(needs.CHECKOUT / "docs/dev/graph.md"), module_relative=False)
    assert result.attempted
    assert not result.failed


def test_outputs_are_hashable_and_ordered(graph):
    triple, double = graph.outputs
    assert len({double, double.node.output, triple}) == 2
    assert sorted([triple, graph.inputs[0], double]) == [graph.inputs[0], double, triple]


def test_replace_can_insert_a_node(graph):
    triple, double = graph.outputs
    double.annotations["note"] = 1
    inserted = graph.add(ops.Reshape((1, 6)), double, name="copy")
    double.replace(inserted)
    verify(graph)
    assert graph.outputs == [triple, inserted]
    assert (triple.node.inputs[0], double.sole_user) == (inserted, inserted.node)
    assert inserted.annotations == {"name": "copy", "note": 1}


def test_an_output_of_the_graph_has_no_sole_user(graph):
    assert len(graph.outputs[1].target_inputs) == 1
    assert graph.outputs[1].sole_user is None


def test_prune_forgets_dead_readers(graph):
    del graph.outputs[0]
    graph.prune()
    assert [target.node.name for target in graph.inputs[0].target_inputs] == ["double", "double"]


def test_a_copy_is_independent():
    rng = np.random.default_rng(0)
    graph = draw.random_network(rng)
    twin, sample = graph.copy(), draw.random_inputs(graph, rng)
    verify(twin)
    np.testing.assert_array_equal(ops.execute(twin, sample)[0], ops.execute(graph, sample)[0])
    twin.inputs[0].annotations["name"] = "changed"
    assert graph.inputs[0].name == "input0"
    assert set(twin.nodes).isdisjoint(graph.nodes)


def test_a_deep_graph_needs_no_recursion(graph):
    for _ in range(3000):
        graph.outputs[0] = graph.add(ops.Reshape((1, 6)), graph.outputs[0])
    assert len(graph.layers) == 3002


def test_a_partial_shape_is_not_a_shape():
    x = Graph().add_input(TensorType(ElementType.INT8, (None, "time", 3)))
    assert str(x.type) == "int8[?,time,3]"
    with pytest.raises(GraphError, match="not fully known"):
        _ = x.shape


def test_a_layout_must_have_the_shape_of_its_tensor(graph):
    spaced = FeatureLayout((1, 6), (12, 2))
    graph.inputs[0].set_layout(spaced)
    assert graph.inputs[0].layout == spaced
    with pytest.raises(GraphError, match="cannot take a layout"):
        graph.inputs[0].set_layout(FeatureLayout.bc(2, 3))


def rewire(graph, source):
    Input(graph.outputs[1].node, 0).replace_source(source)


@pytest.mark.parametrize(
    ("damage", "rule"),
    [
        (lambda graph: graph.outputs.clear(), "no outputs"),
        (lambda graph: graph.inputs.clear(), "not among the graph's inputs"),
        (lambda graph: rewire(graph, graph.outputs[0]), "its own result"),
        (lambda graph: rewire(graph, Graph().add_input(VECTOR)), "another graph"),
        (lambda graph: rewire(graph, graph.add(ops.Reshape((6, 1)), graph.inputs[0])), "its inputs give"),
    ],
)
def test_verify_finds_broken_structure(graph, damage, rule):
    damage(graph)
    with pytest.raises(GraphError, match=rule):
        verify(graph)


@pytest.mark.parametrize(
    ("quantization", "rule"),
    [
        (Quantization.per_tensor(0), "positive and finite"),
        (Quantization.per_tensor(float("nan")), "positive and finite"),
        (Quantization.per_tensor(1, 128), "zero point"),
        (Quantization.per_axis([1, 2], 1), "needs 6 scales"),
        (Quantization.per_axis([1], 2), "no axis 2"),
    ],
)
def test_verify_finds_broken_quantization(graph, quantization, rule):
    graph.add_input(TensorType(ElementType.INT8, (1, 6), quantization), "odd")
    with pytest.raises(GraphError, match=f"'odd': .*{rule}"):
        verify(graph)
