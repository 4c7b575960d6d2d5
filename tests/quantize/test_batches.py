import numpy as np
import pytest

from support.float_graphs import BLOCKS, float_input, network, samples_for
from support.recurrent_graphs import MODELS
from tinykiln import ops
from tinykiln.graph import Graph
from tinykiln.ops.stacked import stacks_of
from tinykiln.quantize.calibrate import calibrate
from tinykiln.quantize.options import QuantizerSettings
from tinykiln.quantize.traces import BatchPlayer
from tinykiln.quantize.values import stored


def assert_batches_give_each_samples_own_results(graph, samples, sequence=False):
    samples = [[stored(value, x.type) for value, x in zip(s, graph.inputs, strict=True)] for s in samples]
    stream, state = BatchPlayer(graph, sequence), {} if sequence else None
    batches = [stream.play(inputs) for inputs in stacks_of(samples, 4)]
    wanted = [ops.execute(graph, sample, state) for sample in samples]
    for x, each in zip(graph.outputs, zip(*wanted, strict=True), strict=True):
        got = np.concatenate([values[x] for values in batches])
        np.testing.assert_allclose(got, np.stack(each), *[0 if x.quantization else 1e-4] * 2)


@pytest.mark.sampled
@pytest.mark.parametrize("kind", [*BLOCKS, *MODELS])
def test_a_batch_gives_each_samples_own_results(kind):
    rng = np.random.default_rng(0)
    graph = MODELS[kind](rng) if kind in MODELS else network([kind], rng)
    samples, settings = samples_for(graph, 6, rng), QuantizerSettings(ranges="min-max")
    for each in (graph, calibrate(graph, samples, 6, settings).quantized(settings).graph):
        for sequence in {False, bool(graph.updates)}:
            assert_batches_give_each_samples_own_results(each, samples, sequence)


@pytest.mark.parametrize(
    "op", [ops.Mean((0,)), ops.Transpose((1, 0, 2)), ops.Reshape((24,)), ops.ArgMax(0), ops.Softmax()]
)
def test_a_layer_on_the_first_axis_does_not_mix_samples(op):
    graph = Graph()
    graph.outputs = [graph.add(op, float_input(graph, (2, 3, 4)))]
    assert_batches_give_each_samples_own_results(graph, samples_for(graph, 6, np.random.default_rng(0)))
