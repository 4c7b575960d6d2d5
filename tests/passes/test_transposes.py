import numpy as np
import pytest

from support import random_graphs as draw
from support.branching_graphs import random_branching_graph
from support.simplified import kinds, simplified
from tinykiln import ops
from tinykiln.graph import Graph, TensorType

PLANAR, INTERLEAVED = (0, 3, 1, 2), (0, 2, 3, 1)


def planar_op(op):
    match op:
        case ops.Pad():
            return ops.Pad(tuple(op.padding[axis] for axis in PLANAR), op.value)
        case ops.Slice():
            return ops.Slice(tuple(op.ranges[axis] for axis in PLANAR))
        case ops.Concatenation():
            return ops.Concatenation(INTERLEAVED[op.axis])
        case ops.Mean():
            return ops.Mean(tuple(sorted(INTERLEAVED[axis] for axis in op.axes)))
    return op if isinstance(op, ops.Elementwise) else None


def exported_as_nchw(original, *, planar_edges):
    """Every feature map is planar, with transposes around each layer that needs it interleaved."""
    graph, twins = Graph(), {}

    def turned(x, order):
        return graph.add(ops.Transpose(order), x) if len(x.shape) == 4 else x

    def planar(x):
        if x.is_constant:
            value = x.value.reshape((1,) * (4 - len(x.shape)) + x.shape).transpose(PLANAR)
            return graph.add_constant(value, x.quantization)
        if len(x.shape) == 4:
            return twins[x]
        return turned(graph.add(ops.Reshape((1,) * (4 - len(x.shape)) + x.shape), twins[x]), PLANAR)

    for x in original.inputs:
        if planar_edges and len(x.shape) == 4:
            shape = tuple(x.shape[axis] for axis in PLANAR)
            twins[x] = graph.add_input(TensorType(x.element_type, shape, x.quantization))
        else:
            twins[x] = turned(graph.add_input(x.type), PLANAR)
    for node in original.layers:
        result = node.output
        if len(result.shape) == 4 and (op := planar_op(node.op)):
            twins[result] = graph.add(op, *map(planar, node.inputs), quantization=result.quantization)
            continue
        operands = [
            graph.add_constant(x.value, x.quantization) if x.is_constant else turned(twins[x], INTERLEAVED)
            for x in node.inputs
        ]
        twins[result] = turned(graph.add(node.op, *operands, quantization=result.quantization), PLANAR)
    graph.outputs = [twins[x] if planar_edges else turned(twins[x], INTERLEAVED) for x in original.outputs]
    graph.prune()
    return graph


def transposes(graph):
    return [node for node in graph.layers if isinstance(node.op, ops.Transpose)]


def graphs_without_transposes(count):
    graphs = ((seed, random_branching_graph(np.random.default_rng(seed))) for seed in range(count))
    return ((seed, graph) for seed, graph in graphs if not transposes(graph))


@pytest.mark.slow
def test_an_nchw_export_with_interleaved_edges_keeps_no_transpose():
    for seed, graph in graphs_without_transposes(120):
        assert not transposes(simplified(exported_as_nchw(graph, planar_edges=False), f"seed {seed}")), seed


@pytest.mark.slow
def test_an_nchw_export_keeps_at_most_one_transpose_for_each_edge():
    for seed, graph in graphs_without_transposes(120):
        result = simplified(exported_as_nchw(graph, planar_edges=True), f"seed {seed}")
        assert len(transposes(result)) <= len(graph.inputs) + len(graph.outputs), seed


@pytest.mark.slow
def test_a_residual_network_keeps_none_inside():
    for seed in range(40):
        graph = draw.random_network(np.random.default_rng(seed))
        result = simplified(exported_as_nchw(graph, planar_edges=True), f"seed {seed}")
        for node in transposes(result):
            assert node.inputs[0] in result.inputs or node.output in result.outputs, seed


@pytest.mark.slow
def test_tangles_of_transposes():
    """Equal sizes let any two tensors join, in whatever order their axes are."""
    for seed in range(150):
        rng, graph = np.random.default_rng(seed), Graph()
        tensors = [draw.add_input(graph, draw.pick(rng, [(3, 3, 3), (1, 3, 3, 3), (3, 1, 3)]), rng)]
        for _ in range(12):
            x, other = draw.pick(rng, tensors[-3:]), draw.pick(rng, tensors)
            if rng.random() < 0.4:
                tensors.append(draw.add_add(graph, x, rng, other=other))
            else:
                add = draw.pick(rng, [*[draw.add_transpose] * 4, draw.add_mean, draw.add_softmax])
                tensors.append(add(graph, x, rng))
        graph.outputs = [tensors[-1], draw.pick(rng, tensors[1:-1])]
        simplified(graph, f"seed {seed}")


@pytest.mark.parametrize("batch", [1, 2])
def test_a_flatten_takes_the_transpose_into_the_weights(batch):
    rng, graph = np.random.default_rng(0), Graph()
    x = graph.add(ops.Transpose(PLANAR), draw.add_input(graph, (batch, 4, 5, 3), rng))
    scales = graph.add_constant(draw.random_int8(rng, (3, 1, 1)), draw.random_quantization(rng))
    flat = graph.add(ops.Reshape((batch, 60)), draw.add_mul(graph, x, rng, other=scales))
    graph.outputs = [draw.add_fully_connected(graph, flat, rng) for _ in range(2)]
    assert not transposes(simplified(graph))


def test_a_pad_after_a_join_of_inputs_reaches_its_convolution():
    rng, graph = np.random.default_rng(0), Graph()
    a, b = (draw.add_input(graph, (1, 3, 5, 6), rng) for _ in range(2))
    x = draw.add_add(graph, a, rng, other=b)
    x = graph.add(ops.Pad(((0, 0), (0, 0), (1, 1), (1, 1)), x.type.zero_point), x)
    graph.outputs = [draw.add_conv(graph, graph.add(ops.Transpose(INTERLEAVED), x), rng)]
    assert kinds(simplified(graph)) == ["ADD", "TRANSPOSE", "CONV_2D"]


def test_a_transpose_across_the_rows_of_a_dense_layer_stays():
    rng, graph = np.random.default_rng(0), Graph()
    x = graph.add(ops.Transpose((1, 0, 2)), draw.add_input(graph, (2, 2, 3), rng))
    graph.outputs = [draw.add_fully_connected(graph, graph.add(ops.Reshape((2, 6)), x), rng)]
    assert transposes(simplified(graph))


def test_transposes_cancel_across_the_reshapes_of_a_sequence_model():
    rng, graph = np.random.default_rng(0), Graph()
    x = draw.add_input(graph, (1, 4, 9), rng)
    for _ in range(3):
        padded = graph.add(ops.Pad(((0, 0), (0, 0), (2, 0)), x.type.zero_point), x)
        image = graph.add(ops.Transpose(INTERLEAVED), graph.add(ops.Reshape((1, 4, 1, 11)), padded))
        y = draw.add_conv(graph, image, rng, channels=4, window=ops.Window((1, 3)))
        y = graph.add(ops.Reshape((1, 4, 9)), graph.add(ops.Transpose(PLANAR), y))
        x = draw.add_add(graph, x, rng, other=y)
    graph.outputs = [x]
    result = simplified(graph)
    assert len(transposes(result)) == 2
    assert "PAD" not in kinds(result)
