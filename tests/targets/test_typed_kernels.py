"""Convolutions and dense layers in float, int16, int4 and uint8 equal the executor."""

import numpy as np
import pytest

from support import cores, typed_layers
from support import random_graphs as draw
from tinykiln import ops
from tinykiln.graph import ElementType, Graph, Quantization, TensorType
from tinykiln.targets.backends.arm import llvm


@pytest.mark.slow
@pytest.mark.parametrize("seed", cores.seeds(1))
@pytest.mark.parametrize("cpu", cores.CORES)
@pytest.mark.parametrize("type", typed_layers.TYPES)
def test_typed_kernel_equals_executor(type, cpu, seed, monkeypatch):
    rng, graph = np.random.default_rng([seed, cores.CORES.index(cpu)]), Graph()
    kinds = typed_layers.KINDS * (2 if type == "uint8" else 5)
    graph.outputs = [typed_layers.add_typed_layer(graph, kind, type, rng) for kind in kinds]
    for number, output in enumerate(graph.outputs):
        output.annotations["name"] = f"layer{number}"
    cores.take_any_kernel(monkeypatch, rng)
    samples = [[typed_layers.random_values(rng, x.type) for x in graph.inputs] for _ in range(2)]
    cores.assert_exact(graph, cores.build(graph, cpu), samples)


@pytest.mark.sampled
@pytest.mark.parametrize("cpu", cores.CORES)
def test_four_bit_weights_take_half_the_flash(cpu):
    rng, graph = np.random.default_rng(0), Graph()
    x = draw.add_input(graph, (1, 4, 4, 64), rng)
    weights = rng.integers(-8, 8, (64, 3, 3, 64), np.int8)
    constants = (
        graph.add_constant(weights, Quantization((0.001,), (0,), bits=4)),
        graph.add_constant(np.zeros(64, np.int32)),
    )
    graph.outputs = [graph.add(ops.Conv2D(ops.Window((3, 3))), x, *constants)]
    assert cores.build(graph, cpu).flash < 0.65 * weights.size


@pytest.mark.slow
@pytest.mark.parametrize("cpu", ["cortex-m4", "cortex-m55"])
def test_a_uint8_block_runs_on_the_microkernels(cpu):
    """The layers between them follow into int8, so only the model's edges are converted."""
    rng, graph = np.random.default_rng(0), Graph()

    def layer(op, x, shape):
        weights = np.clip(rng.normal(100, 50, shape), 0, 255).astype(np.uint8)
        constants = (
            graph.add_constant(weights, Quantization.per_tensor(0.004, 100)),
            graph.add_constant(np.zeros(32, np.int32)),
        )
        return graph.add(op, x, *constants, quantization=Quantization.per_tensor(0.06, 120))

    x = graph.add_input(TensorType(ElementType.UINT8, (1, 8, 8, 32), Quantization.per_tensor(0.05, 131)))
    y = layer(ops.DepthwiseConv2D(ops.Window((3, 3), before=(1, 1), after=(1, 1))), x, (1, 3, 3, 32))
    y = layer(ops.Conv2D(), y, (32, 1, 1, 32))
    y = graph.add(
        ops.Add(activation=ops.Activation.RELU), x, y, quantization=Quantization.per_tensor(0.07, 9)
    )
    y = graph.add(
        ops.Mul(),
        y,
        graph.add_constant(rng.integers(0, 256, 32, np.uint8), Quantization.per_tensor(0.01, 90)),
    )
    graph.outputs = [
        graph.add(ops.MaxPool(ops.Window((2, 2))), graph.add(ops.Concatenation(3), y, y), name="result")
    ]
    library = cores.build(graph, cpu)
    assert sum(each.operator == "QUANTIZE" for each in library.layers) == 2
    assert any("nine-bit" in each.kernel for each in library.layers)
    assert [port.name for port in library.outputs] == ["result"]
    cores.assert_exact(graph, library, [[typed_layers.random_values(rng, x.type)]])


@pytest.mark.slow
@pytest.mark.parametrize("cpu", ["cortex-m4", "cortex-m55"])
def test_integers_wrap_and_llvm_is_not_told_otherwise(cpu, monkeypatch):
    written, write = set(), llvm._wrapping_function
    monkeypatch.setattr(llvm, "_wrapping_function", lambda op, type: written.add(op) or write(op, type))
    graph = Graph()
    x = graph.add_input(TensorType(ElementType.INT32, (8,)))
    for op in (ops.Add(), ops.Sub(), ops.Mul()):
        for value in (-1, 0, -(2**31)):
            constant = graph.add_constant(np.array(value, np.int32))
            graph.outputs += [graph.add(op, x, constant), graph.add(op, constant, x)]
    sample = np.array([0, 1, -1, 7, -300, 2**31 - 1, -(2**31), 2**30], np.int32)
    cores.assert_exact(graph, cores.build(graph, cpu), [[sample]])
    assert written == {"add", "sub", "mul"}
