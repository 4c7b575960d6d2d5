from dataclasses import replace

import numpy as np
import pytest

import tinykiln
from support import needs
from tinykiln import ops
from tinykiln.flows import build
from tinykiln.formats import load_model, seeded_samples, tflite
from tinykiln.graph import ElementType, Graph, Quantization, TensorType
from tinykiln.stimulus import default_samples, outputs_respond


def with_dead_layer(graph, index):
    dead = graph.copy()
    weights = [node for node in dead.layers if isinstance(node.op, ops.Linear)][index].inputs[1]
    weights.replace(dead.add_constant(np.zeros_like(weights.value), weights.quantization))
    return dead


def assert_every_dead_layer_shows(graph):
    samples = list(default_samples(graph, 8))
    right = [ops.execute(graph, sample) for sample in samples]
    for index in range(sum(isinstance(node.op, ops.Linear) for node in graph.layers)):
        dead = with_dead_layer(graph, index)
        assert any(
            not np.array_equal(ops.execute(dead, sample), outputs)
            for sample, outputs in zip(samples, right, strict=True)
        ), index


@pytest.mark.sampled
@pytest.mark.parametrize("name", ["kws", "resnet", "vww", "ad01", "sww"])
def test_a_dead_layer_shows_in_each_mlperf_model(name):
    assert_every_dead_layer_shows(load_model(needs.corpus() / "models" / f"mlperf_{name}_int8.tflite"))


def detector(seed, offset):
    """Any strong input, and a dead layer too, means the last class."""
    rng, graph = np.random.default_rng(seed), Graph()
    x = graph.add_input(TensorType(ElementType.INT8, (1, 24), Quantization.per_tensor(0.05)), "x")
    last = np.abs(rng.integers(-127, 128, (3, 16))) * np.array([[0], [-1], [1]])
    for weights, bias, activation in (
        (rng.integers(-127, 128, (16, 24)), np.zeros(16), ops.Activation.RELU),
        (last, np.array([0, 0, offset / 0.001]), ops.Activation.NONE),
    ):
        x = graph.add(
            ops.FullyConnected(activation=activation),
            x,
            graph.add_constant(weights.astype(np.int8), Quantization.per_tensor(0.01)),
            graph.add_constant(bias.astype(np.int32), Quantization.per_tensor(x.type.scale * 0.01)),
            quantization=Quantization.per_tensor(0.1),
            name=f"dense{len(weights)}",
        )
    graph.outputs = [graph.add(ops.Softmax(), x, quantization=Quantization.per_tensor(1 / 256, -128))]
    return graph


@pytest.mark.parametrize("seed", range(5))
def test_samples_are_found_where_noise_saturates(seed):
    graph = detector(seed, offset=-1)
    assert not outputs_respond(graph, seeded_samples(graph, 8))
    assert outputs_respond(graph, default_samples(graph, 8))
    assert_every_dead_layer_shows(graph)


def test_one_sample_is_enough_if_the_outputs_respond_to_it():
    graph = detector(0, offset=-1)
    noise, responsive = default_samples(graph, 2)
    assert outputs_respond(graph, [responsive])
    assert not outputs_respond(graph, [noise])
    assert not outputs_respond(graph, [responsive, responsive])


@pytest.mark.slow
def test_inner_layers_are_compared_where_no_sample_moves_the_outputs(tmp_path, monkeypatch):
    (path := tmp_path / "stuck.tflite").write_bytes(tflite.serialize(detector(0, offset=12)))
    result = tinykiln.deploy(path)
    assert result.passed
    assert "inner layers were compared" in result.note

    compile_graph = build._compile

    def miscompiled(graph, options):
        wrong = graph.copy()
        weights = wrong.layers[0].inputs[1]
        weights.replace(wrong.add_constant(weights.value[::-1], weights.quantization))
        return replace(compile_graph(wrong, options), schedule=compile_graph(graph, options).schedule)

    monkeypatch.setattr(build, "_compile", miscompiled)
    result = tinykiln.deploy(path)
    assert (result.verdict, result.mismatches, result.first_differing_layer) == ("fail", 0, "dense16")


def chain(*operators):
    graph = Graph()
    x = graph.add_input(TensorType(ElementType.FLOAT32, (1, 40)), "x")
    for op in operators:
        x = graph.add(op, x)
    graph.outputs = [x]
    return graph


@pytest.mark.parametrize("op", [ops.Log(), ops.Sqrt(), ops.Rsqrt()])
def test_samples_lie_where_the_model_is_defined(op):
    graph = chain(op, ops.Sum((1,)))
    assert all(np.isfinite(ops.execute(graph, sample)[0]).all() for sample in default_samples(graph, 8))


def test_nan_does_not_match_nan(tmp_path):
    (path := tmp_path / "nan.tflite").write_bytes(tflite.serialize(chain(ops.Exp(), ops.Neg(), ops.Log())))
    result = tinykiln.deploy(path)
    assert not result.passed
    assert "NaN for every sample" in result.failures[0]
