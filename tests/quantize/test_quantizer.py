from dataclasses import replace

import numpy as np
import pytest

from support import float_graphs as draw
from support import oracle
from tinykiln import ops
from tinykiln.errors import InputError
from tinykiln.formats.tflite import parse, serialize
from tinykiln.graph import ElementType, Graph
from tinykiln.metrics import find_classifier
from tinykiln.quantize.advice import advise
from tinykiln.quantize.calibrate import calibrate
from tinykiln.quantize.diagnosis import diagnose
from tinykiln.quantize.matching import match_tensors
from tinykiln.quantize.options import QuantizerSettings
from tinykiln.quantize.outcome import compare_outputs, real_outputs
from tinykiln.quantize.values import stored


def quantized(graph, samples, **options):
    settings = QuantizerSettings(**options)
    return calibrate(graph, samples, len(samples), settings).quantized(settings)


def snr(graph, conversion, samples):
    return compare_outputs(graph, conversion.graph, samples, None).outputs[0].snr_db


@pytest.mark.sampled
@pytest.mark.parametrize(("activations", "least_snr"), [("int8", 22), ("int16", 33)])
@pytest.mark.parametrize("block", draw.BLOCKS)
def test_each_block_keeps_its_signal_and_runs_alike_in_tflite_runtime(block, activations, least_snr):
    rng = np.random.default_rng(0)
    graph = draw.network([block], rng)
    conversion = quantized(graph, draw.samples_for(graph, 60, rng), activations=activations, ranges="min-max")
    unseen, saved = draw.samples_for(graph, 20, rng), parse(serialize(conversion.graph))
    assert {x.element_type for x in saved.inputs + saved.outputs} == {ElementType(activations)}
    assert snr(graph, conversion, unseen) > least_snr
    for sample in unseen[:4]:
        inputs = [stored(value, x.type) for value, x in zip(sample, saved.inputs, strict=True)]
        steps = 1 if conversion.left_float else 0
        np.testing.assert_allclose(
            ops.execute(saved, inputs)[0], oracle.run(conversion.graph, inputs)[0], 0, steps
        )


@pytest.mark.sampled
@pytest.mark.parametrize("seed", range(12))
def test_any_mix_of_precisions_saves_and_runs(seed):
    rng = np.random.default_rng(seed)
    graph = draw.network(rng.choice([name for name in draw.BLOCKS if name != "product"], 3), rng)
    samples = draw.samples_for(graph, 30, rng)
    calibration = calibrate(graph, samples, len(samples), QuantizerSettings())
    names = [node.name for node in calibration.graph.layers if isinstance(node.op, ops.Linear | ops.Add)]
    settings = QuantizerSettings(
        int16=(rng.choice(names),), keep_float=(rng.choice(names),), float_edges=seed % 2 == 1
    )
    conversion = calibration.quantized(settings)
    kept = next(node for node in conversion.graph.layers if node.name == settings.keep_float[0])
    assert kept.output.element_type is ElementType.FLOAT32
    assert (conversion.graph.inputs[0].element_type is ElementType.FLOAT32) == settings.float_edges
    assert snr(graph, conversion, samples) > 20
    inputs = [stored(samples[0][0], conversion.graph.inputs[0].type)]
    ours, theirs = ops.execute(conversion.graph, inputs)[0], oracle.run(conversion.graph, inputs)[0]
    np.testing.assert_allclose(ours, theirs, 0, 0.02 * np.abs(theirs.astype(float)).max())


def unbalanced(rng):
    graph = Graph()
    widths = np.geomspace(1, 300, 16)
    weights = draw.constant(graph, rng.normal(size=(16, 8)) * widths[:, None])
    relu = ops.FullyConnected(activation=ops.Activation.RELU)
    x = graph.add(relu, draw.float_input(graph, (1, 8)), weights, draw.constant(graph, np.zeros(16)))
    weights = draw.constant(graph, rng.normal(size=(4, 16)) / widths)
    graph.outputs = [graph.add(ops.FullyConnected(), x, weights, draw.constant(graph, np.zeros(4)))]
    return graph


def test_equalization_keeps_the_function_and_rescues_narrow_channels():
    rng = np.random.default_rng(0)
    graph = unbalanced(rng)
    samples = draw.samples_for(graph, 200, rng)
    equalized = calibrate(graph, samples, len(samples), QuantizerSettings()).graph
    np.testing.assert_allclose(ops.execute(equalized, samples[0])[0], ops.execute(graph, samples[0])[0], 1e-4)
    with_it, without = (snr(graph, quantized(graph, samples, equalize=on), samples) for on in (True, False))
    assert with_it > without + 15


def test_bias_correction_removes_the_mean_error():
    rng, graph = np.random.default_rng(0), Graph()
    graph.outputs = [draw.dense(graph, draw.float_input(graph, (1, 400)), 16, rng)]
    samples = [[x + 30] for (x,) in draw.samples_for(graph, 100, rng)]

    def mean_error(correct):
        result = quantized(graph, samples, activations="int16", correct_bias=correct).graph
        batch = [np.stack([x for (x,) in samples])]
        return np.abs((real_outputs(result)(batch)[0] - real_outputs(graph)(batch)[0]).mean(axis=0)).mean()

    assert mean_error(True) < mean_error(False) / 20


@pytest.mark.parametrize(("depth", "bias"), [(200_000, 0.0), (8, 1e7)])
def test_no_accumulator_can_overflow(depth, bias):
    rng, graph = np.random.default_rng(0), Graph()
    constants = draw.constant(graph, np.ones((2, depth))), draw.constant(graph, [bias, -bias])
    graph.outputs = [graph.add(ops.FullyConnected(), draw.float_input(graph, (1, depth)), *constants)]
    (layer,) = quantized(graph, draw.samples_for(graph, 4, rng)).graph.layers
    _, weights, whole_bias = layer.inputs
    assert (
        255 * np.abs(weights.value.astype(int)).sum(axis=1) + np.abs(whole_bias.value.astype(int))
    ).max() < 2**31


def test_least_error_ranges_ignore_a_rare_outlier_that_min_max_spends_its_steps_on():
    rng, graph = np.random.default_rng(0), Graph()
    graph.outputs = [draw.dense(graph, draw.float_input(graph, (1, 4000)), 4, rng)]
    samples = draw.samples_for(graph, 100, rng)
    samples[3][0][0, 0] = 100
    scales = {
        each: quantized(graph, samples, ranges=each).graph.inputs[0].type.scale
        for each in ("min-max", "percentile", "least-error")
    }
    assert scales["percentile"] < 0.1 * scales["min-max"]
    assert scales["least-error"] < 0.9 * scales["min-max"]


@pytest.mark.parametrize("seed", range(3))
def test_the_planted_outlier_ranks_first_and_the_advice_recovers_the_accuracy(seed):
    rng = np.random.default_rng(seed)
    graph, settings = draw.with_an_outlier(rng), QuantizerSettings()
    calibration = calibrate(graph, draw.samples_for(graph, 200, rng), 200, settings)
    conversion, unseen = calibration.quantized(settings), draw.samples_for(graph, 300, rng)
    layers = diagnose(calibration.cached, conversion.graph, conversion.origins, {})
    first = advise(calibration, settings, conversion.graph, layers)[0]
    assert (first.layer, first.flags[1]) == ("planted", "planted")
    assert "one channel" in first.cause
    advised = replace(settings, **{first.flags[0][2:].replace("-", "_"): ("planted",)})
    before, after = (
        compare_outputs(graph, each.graph, unseen, None, classifier=find_classifier(graph))
        for each in (conversion, calibration.quantized(advised))
    )
    assert before.agreement < 0.9 < 0.96 < after.agreement


def test_another_tools_layers_are_matched_without_their_names():
    rng = np.random.default_rng(0)
    graph = draw.network(["residual", "depthwise", "max pool"], rng)
    settings = QuantizerSettings(equalize=False)
    calibration = calibrate(graph, draw.samples_for(graph, 20, rng), 20, settings)
    theirs = parse(serialize(calibration.quantized(settings).graph))
    origins = match_tensors(calibration.cached, theirs)
    assert [origins[node.output].name for node in theirs.layers] == [node.name for node in theirs.layers]


@pytest.mark.parametrize(
    ("name", "message"), [("nothing", "No layer is named"), ("layer0", r"matches \d layers")]
)
def test_a_name_must_fit_one_layer(name, message):
    rng = np.random.default_rng(0)
    graph = draw.network(["residual"], rng)
    with pytest.raises(InputError, match=message):
        quantized(graph, [], int16=(name,))


def test_a_quantized_model_is_refused():
    rng = np.random.default_rng(0)
    graph = draw.network([], rng)
    with pytest.raises(InputError, match="quantized already"):
        quantized(quantized(graph, draw.samples_for(graph, 3, rng), float_edges=True).graph, [])


def test_layers_that_must_rise_together_are_advised_together():
    rng, graph = np.random.default_rng(0), Graph()
    x, widths = draw.float_input(graph, (1, 16)), np.r_[300, np.ones(15)]
    weights, bias = (
        draw.constant(graph, rng.normal(0, 0.25, (16, 16)) * widths[:, None]),
        draw.constant(graph, np.zeros(16)),
    )
    x = graph.add(ops.Add(), x, graph.add(ops.FullyConnected(), x, weights, bias, name="wide"), name="join")
    graph.outputs = [
        graph.add(
            ops.FullyConnected(),
            x,
            draw.constant(graph, rng.normal(size=(16, 16)) / widths),
            bias,
            name="last",
        )
    ]
    calibration = calibrate(graph, draw.samples_for(graph, 100, rng), 100, QuantizerSettings())
    conversion = calibration.quantized(QuantizerSettings())
    layers = diagnose(calibration.cached, conversion.graph, conversion.origins, {})
    first = advise(calibration, QuantizerSettings(), conversion.graph, layers)[0]
    assert {"wide", "join"} <= set(first.flags)
    assert first.gain_db > 4


def test_a_saved_model_remembers_that_its_channels_come_first():
    rng = np.random.default_rng(0)
    graph = draw.network([], rng)
    graph.inputs[0].annotations["channel_axis"] = 1
    saved = parse(serialize(quantized(graph, draw.samples_for(graph, 3, rng)).graph))
    assert [x.annotations.get("channel_axis") for x in saved.inputs + saved.outputs] == [1, None]


@pytest.mark.parametrize("ranges", ["auto", "min-max", "percentile", "least-error"])
def test_a_tensor_that_is_always_zero_still_quantizes(ranges):
    rng, graph = np.random.default_rng(0), Graph()
    x, constants = draw.float_input(graph, (1, 4)), (np.ones((4, 4)), np.full(4, -100))
    dead = graph.add(
        ops.FullyConnected(activation=ops.Activation.RELU),
        x,
        *(draw.constant(graph, each) for each in constants),
    )
    graph.outputs = [draw.dense(graph, dead, 3, rng)]
    samples = draw.samples_for(graph, 10, rng)
    conversion = quantized(graph, samples, ranges=ranges)
    assert not conversion.left_float
    assert snr(graph, conversion, samples) > 30
