"""Conversions, rectifiers and tables are rewritten only where no value changes."""

import numpy as np
import pytest

from support import cores
from support import random_graphs as draw
from tinykiln import ops
from tinykiln.graph import ElementType, Graph, Quantization, TensorType
from tinykiln.passes import simplify
from tinykiln.passes.elementwise import join_tables

EVERY_BYTE = np.arange(-128, 128, dtype=np.int8).reshape(1, 4, 8, 8)
SCALE = Quantization.per_tensor(0.07, 9)


def start():
    graph = Graph()
    return graph, graph.add_input(TensorType(ElementType.INT8, EVERY_BYTE.shape, SCALE))


def kinds_after(graph, *outputs):
    graph.outputs = list(outputs)
    rewritten = simplify(graph)
    join_tables(rewritten)
    for got, expected in zip(*(ops.execute(each, [EVERY_BYTE]) for each in (rewritten, graph)), strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)
    assert [x.type for x in rewritten.outputs] == [x.type for x in graph.outputs]
    return [node.op.kind for node in rewritten.layers]


@pytest.mark.parametrize(
    ("result", "kinds"), [(SCALE, ["TRANSPOSE"]), (Quantization.per_tensor(0.1), ["LOOKUP", "TRANSPOSE"])]
)
def test_a_trip_through_floats(result, kinds):
    graph, x = start()
    moved = graph.add(ops.Transpose((0, 2, 1, 3)), graph.add(ops.Dequantize(), x))
    assert kinds_after(graph, graph.add(ops.Quantize(), moved, quantization=result)) == kinds


@pytest.mark.parametrize(("scale", "kinds"), [(0.001, ["RESHAPE"]), (0.2, ["LOOKUP"])])
def test_requantizing_there_and_back_cancels_only_if_nothing_is_lost(scale, kinds):
    graph, x = start()
    wide = graph.add(
        ops.Quantize(), x, element_type=ElementType.INT16, quantization=Quantization.per_tensor(scale)
    )
    assert kinds_after(graph, graph.add(ops.Quantize(), wide, quantization=SCALE)) == kinds


def test_rounding_a_float_is_kept():
    graph, x = start()
    coarse = graph.add(
        ops.Quantize(), graph.add(ops.Dequantize(), x), quantization=Quantization.per_tensor(1)
    )
    assert kinds_after(graph, graph.add(ops.Dequantize(), coarse)) == ["LOOKUP", "DEQUANTIZE"]


@pytest.mark.parametrize("rectifier", [ops.Relu(), ops.Relu6(), ops.ReluN1To1(), ops.Relu0To1()])
@pytest.mark.parametrize("activation", ops.Activation)
def test_rectifier_joins_the_layer_before_it(rectifier, activation):
    graph, x = start()
    pooled = graph.add(ops.MaxPool(ops.Window((1, 1)), activation=activation), x)
    kinds = kinds_after(graph, graph.add(rectifier, graph.add(ops.Reshape((256,)), pooled)))
    bounds = max(activation.value[0], rectifier.bounds[0]), min(activation.value[1], rectifier.bounds[1])
    assert (rectifier.kind in kinds) == (bounds == (0, 1))


def test_rectifier_stays_if_it_rescales_or_its_input_is_shared():
    rng, (graph, x) = np.random.default_rng(0), start()
    conv = draw.add_conv(graph, x, rng)
    assert "RELU" in kinds_after(
        graph, graph.add(ops.Relu(), conv, quantization=Quantization.per_tensor(0.3))
    )
    graph, x = start()
    pooled = graph.add(ops.MaxPool(ops.Window((2, 2))), x)
    assert "RELU" in kinds_after(graph, graph.add(ops.Relu(), pooled), pooled)


@pytest.mark.slow
@pytest.mark.parametrize("cpu", ["cortex-m0plus", "cortex-m55"])
def test_swish_is_one_table_and_fuses_into_its_convolution(cpu):
    rng, (graph, x) = np.random.default_rng(1), start()
    conv = draw.add_conv(graph, x, rng, window=ops.Window((3, 3)), channels=8)
    gate = graph.add(ops.Logistic(), conv, quantization=Quantization.per_tensor(1 / 256, -128))
    assert kinds_after(graph, graph.add(ops.Mul(), conv, gate)) == ["CONV_2D", "LOOKUP"]
    library = cores.build(graph, cpu)
    assert [layer.operator for layer in library.layers] == ["CONV_2D+LOOKUP"]
    cores.assert_exact(graph, library, [[EVERY_BYTE]])
