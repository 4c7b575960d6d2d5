from functools import cache
from pathlib import Path

import numpy as np
import pytest

import tinykiln
from support import needs, oracle, tflm
from support.float_graphs import samples_for
from support.recurrent_graphs import MODELS
from tinykiln import ops
from tinykiln.formats import load_model
from tinykiln.formats.tflite import parse, serialize
from tinykiln.graph import ElementType
from tinykiln.ops.loop import all_nodes
from tinykiln.quantize.advice import advise
from tinykiln.quantize.calibrate import calibrate
from tinykiln.quantize.diagnosis import diagnose
from tinykiln.quantize.matching import match_tensors
from tinykiln.quantize.options import QuantizerSettings
from tinykiln.quantize.outcome import compare_outputs
from tinykiln.quantize.values import represented, stored

INT8, INT16, FLOAT = ElementType.INT8, ElementType.INT16, ElementType.FLOAT32


@cache
def calibrated(kind, sequence=False, change=lambda x: x, **options):
    rng = np.random.default_rng(0)
    graph = MODELS[kind](rng, **options)
    samples = [[change(x)] for (x,) in samples_for(graph, 32, rng)]
    return calibrate(graph, samples, len(samples), QuantizerSettings(), sequence=sequence), graph, samples


def snr(graph, quantized, samples, sequence=False):
    return compare_outputs(graph, quantized, samples, None, sequence=sequence).outputs[0].snr_db


def dense_types(graph):
    return {n.name: n.output.element_type for n in all_nodes(graph) if isinstance(n.op, ops.Linear)}


def loops(graph):
    return [node.op for node in all_nodes(graph) if isinstance(node.op, ops.Loop)]


@pytest.mark.sampled
@pytest.mark.parametrize("kind", MODELS)
def test_each_kind_keeps_its_signal_and_runs_alike_in_tflite_runtime(kind):
    calibration, graph, samples = calibrated(kind, sequence=True)
    other = (
        QuantizerSettings(activations="int16")
        if list(MODELS).index(kind) % 2
        else QuantizerSettings(float_edges=True)
    )
    for settings in (QuantizerSettings(), other):
        quantized = calibration.quantized(settings).graph
        saved = parse(serialize(quantized))
        assert [loop.trips for loop in loops(saved)] == [loop.trips for loop in loops(quantized)]
        assert len(saved.updates) == len(quantized.updates)
        assert FLOAT not in dense_types(saved).values()
        assert snr(graph, saved, samples[:8], sequence=True) > 25
        (_, (output,)), state = oracle.runtime().load(serialize(quantized)), {}
        for (sample,) in samples[:3]:
            inputs = [stored(sample, saved.inputs[0].type)]
            theirs = oracle.runtime().run(inputs, [output.tensor])
            np.testing.assert_array_equal(ops.execute(quantized, inputs, state), theirs)


@pytest.mark.parametrize(
    ("kind", "wide"),
    [
        ("lstm", {"lstm/gates"}),
        ("one step a run", {"gru/hidden_gates"}),
        ("ring buffer", set()),
        ("branch", set()),
    ],
)
def test_only_what_feeds_back_gets_16_bits(kind, wide):
    quantized = calibrated(kind, sequence=True)[0].quantized(QuantizerSettings()).graph
    assert {name for name, type in dense_types(quantized).items() if type is INT16} == wide


def test_whole_sequences_stay_8_bit():
    quantized = calibrated("stacked", sequence=True)[0].quantized(QuantizerSettings()).graph
    assert {x.element_type for node in quantized.nodes for x in node.outputs if len(x.shape) == 3} == {INT8}


def test_a_recording_calibrates_the_state_that_it_builds_up():
    options = {"change": lambda x: 0.1 * x + 1, "memory": 5.0}
    (together, graph, samples), (apart, _, _) = (calibrated("carried", on, **options) for on in (True, False))
    state, greatest = {}, 0
    for sample in samples:
        ops.execute(graph, sample, state)
        greatest = max(greatest, *(np.abs(each).max() for each in state.values()))
    roomy, tight = (each.quantized(QuantizerSettings()).graph for each in (together, apart))
    reaches = [max(represented(x.type)[1] for x in each.updates) for each in (roomy, tight)]
    assert reaches[0] > 3 * greatest > 3 * reaches[1]
    (loop,) = (node for node in roomy.layers if isinstance(node.op, ops.Loop))
    assert set(roomy.updates) <= set(loop.inputs), "the state is rescaled on its way in"
    assert set(roomy.updates.values()) <= set(loop.outputs), "the state is rescaled on its way out"


def test_a_packed_state_is_taken_apart_so_that_a_vast_cell_leaves_the_hidden_state_its_steps():
    calibration, graph, samples = calibrated("packed", True, lambda x: 0.1 * x + 1, memory=9.0)
    assert snr(graph, calibration.graph, samples[:10], sequence=True) > 90
    hidden, cell = calibration.quantized(QuantizerSettings()).graph.updates
    assert cell.type.scale > 10 * hidden.type.scale


@pytest.mark.parametrize("scale", [1e-3, 300])
def test_an_input_in_other_units_than_the_state_loses_nothing(scale):
    calibration, graph, samples = calibrated("lstm", change=lambda x: np.float32(scale) * x, gain=1 / scale)
    assert snr(graph, calibration.quantized(QuantizerSettings()).graph, samples) > 30


@pytest.mark.parametrize(("threshold", "unseen"), [(50, "yes"), (-50, "no")])
def test_a_branch_that_calibration_never_takes_stays_float(threshold, unseen):
    calibration, graph, samples = calibrated("branch", threshold=threshold)
    conversion = calibration.quantized(QuantizerSettings())
    assert "never runs" in conversion.left_float[unseen]
    assert dense_types(conversion.graph)[unseen] is FLOAT
    assert snr(graph, conversion.graph, samples) > 30
    assert unseen not in [
        row.name for row in diagnose(calibration.cached, conversion.graph, conversion.origins, {})
    ]


def test_flags_name_a_loop_or_a_layer_in_it():
    calibration, graph, samples = calibrated("stacked", sequence=True)

    def types(**options):
        quantized = calibration.quantized(QuantizerSettings(**options)).graph
        assert snr(graph, quantized, samples) > 25
        return {node.name: node.output.element_type for node in all_nodes(quantized)} | dense_types(quantized)

    one, whole = types(keep_float=("rnn/gates",)), types(keep_float=("rnn",))
    assert (one["rnn/gates"], one["rnn/hidden"], one["lstm/gates"]) == (FLOAT, INT16, INT16)
    assert (whole["rnn/gates"], whole["rnn/hidden"], whole["lstm/gates"]) == (FLOAT, FLOAT, INT16)
    assert (types()["rnn"], types(int16=("rnn",))["rnn"], types(int16=("rnn/hidden",))["rnn"]) == (
        INT8,
        INT16,
        INT16,
    )
    assert types(int16=("lstm/hidden",))["scores"] is INT16


@pytest.mark.parametrize("kind", ["nested", "early exit", "branch", "one step a run"])
def test_every_dense_layer_is_examined(kind):
    calibration = calibrated(kind, sequence=True)[0]
    conversion = calibration.quantized(QuantizerSettings())
    rows = {row.name: row for row in diagnose(calibration.cached, conversion.graph, conversion.origins, {})}
    for name in dense_types(conversion.graph):
        assert 30 < rows[name].snr_db < 99
        assert 20 < rows[name].accumulated_snr_db < rows[name].snr_db + 1
        assert rows[name].share > 0


def test_vast_weights_in_a_loop_rank_first_and_the_advice_mends_it():
    rng = np.random.default_rng(0)
    graph = MODELS["backward gru"](rng)
    (planted,) = (node for node in all_nodes(graph) if node.name == "gru/hidden_gates")
    planted.inputs[1].value[:, 0] = 60
    samples = samples_for(graph, 40, rng)
    calibration = calibrate(graph, samples, len(samples), QuantizerSettings())
    conversion = calibration.quantized(QuantizerSettings())
    rows = diagnose(calibration.cached, conversion.graph, conversion.origins, {})
    first = advise(calibration, QuantizerSettings(), conversion.graph, rows)[0]
    assert first.flags[:2] == ("--keep-float", "gru/hidden_gates")
    mended = calibration.quantized(QuantizerSettings(keep_float=first.flags[1::2])).graph
    assert snr(graph, mended, samples) > snr(graph, conversion.graph, samples) + 10


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["stacked", "carried"])
def test_another_tools_loops_are_matched_layer_by_layer(kind):
    calibration = calibrated(kind, sequence=True)[0]
    theirs = parse(serialize(calibration.quantized(QuantizerSettings()).graph))
    origins = match_tensors(calibration.cached, theirs)
    computing = [n for n in all_nodes(theirs) if isinstance(n.op, ops.Linear | ops.Mul | ops.Add)]
    assert [origins[node.output].name for node in computing] == [
        n.name.removesuffix("/flat") for n in computing
    ]
    assert {node.name for node in computing} <= {
        row.name for row in diagnose(calibration.cached, theirs, origins, {})
    }


@pytest.mark.slow
def test_a_published_lstm_is_compared_gate_by_gate(tmp_path):
    models, calibration = needs.corpus() / "models", tmp_path / "few.npz"
    np.savez(calibration, x=np.load(needs.corpus() / "data" / "mnist_calib.npz")["x"][:20])
    result = tinykiln.quantize_model(
        models / "tflm_mnist_lstm_float.tflite",
        calibration=calibration,
        compare=models / "tflm_mnist_lstm_int8.tflite",
    )
    assert not result.warnings
    assert {"ADD", "LOGISTIC", "TANH", "MUL"} <= {row.operator for row in result.layers}
    assert min(row.snr_db for row in result.layers) > 25  # its gates' sums are cut at 8


@pytest.mark.slow
@pytest.mark.parametrize("name", ["keras_gru_float.tflite", "torch_script_gru.onnx"])
def test_a_frameworks_gru_quantizes_deploys_and_passes(name, tmp_path):
    model, rng = Path(__file__).parents[1] / "models" / name, np.random.default_rng(0)
    shape = load_model(model).inputs[0].shape
    for part, count in (("calibration", 60), ("data", 4)):
        np.savez(tmp_path / f"{part}.npz", x=rng.normal(size=(count, *shape)).astype(np.float32))
    result = tinykiln.deploy(model, calibration=tmp_path / "calibration.npz", data=tmp_path / "data.npz")
    assert (result.verdict, result.source_check) == ("pass", "match")
    assert not result.quantization.warnings
    assert result.quantization.outputs[0].snr_db > 30


def test_tflite_micro_runs_a_quantized_loop_and_its_state_alike():
    calibration, _, samples = calibrated("carried", sequence=True)
    quantized, state = calibration.quantized(QuantizerSettings()).graph, {}
    inputs = [[stored(x, quantized.inputs[0].type)] for (x,) in samples[:4]]
    ours = [ops.execute(quantized, sample, state) for sample in inputs]
    np.testing.assert_array_equal(ours, tflm.run(serialize(quantized), inputs))
