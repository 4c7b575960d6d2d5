"""Users compare with LiteRT, which is not the authority. No valid layer may fail a verdict for that."""

import os
from importlib import util

import numpy as np
import pytest
from operators import rows
from operators.random_scales import quantized_rows, random_layer
from operators.rows import all_cases, model_file

from support import needs, oracle
from tinykiln import ops
from tinykiln.formats import quirks, runtime_worker
from tinykiln.formats.source_check import check_against_source
from tinykiln.formats.source_check.tflite import compare
from tinykiln.formats.tflite import parse, serialize
from tinykiln.graph import Graph

SEEDS = int(os.environ.get("TINYKILN_SEEDS", 1))
RUNTIMES = {"LiteRT": oracle.litert, "tflite-runtime": oracle.runtime}


def stacked(case):
    return [np.stack(each) for each in zip(*case.samples(), strict=True)]


@pytest.mark.sampled
@pytest.mark.parametrize("name", all_cases())
def test_the_source_check_does_not_differ(name):
    case = all_cases()[name]
    model = model_file({name: case})
    check = compare(oracle.litert(), model, parse(model), stacked(case))
    assert check.status != "differs", check.detail


@pytest.mark.slow
@pytest.mark.parametrize("runtime", RUNTIMES)
def test_no_layer_differs_with_random_scales(runtime):
    matches = 0
    for name in quantized_rows():
        for seed in range(SEEDS):
            model, graph, samples = random_layer(name, seed)
            if runtime == "LiteRT" or not any(map(quirks.needs_litert, graph.layers)):
                check = compare(RUNTIMES[runtime](), model, graph, samples)
                assert check.status != "differs", f"seed {seed}: {check.detail}"
                matches += check.status == "match"
    assert matches > 300


@pytest.mark.parametrize("name", ["MUL-int16", "LEAKY_RELU-int16", "RELU-int16", "SOFTMAX-int16-2"])
def test_another_rounding_is_named_and_is_no_licence_for_an_error(name):
    model, graph, samples = random_layer(name, 0, samples=4)
    kind = graph.layers[0].op.kind
    assert compare(oracle.runtime(), model, graph, samples).equals.endswith("reference kernels")
    equals = compare(oracle.litert(), model, graph, samples).equals
    assert (equals.split()[0], equals.split()[-3:]) == ("tflite-runtime", ["rounds", kind, "differently"])

    (node,) = graph.layers

    class OffByOne(type(node.op)):
        def evaluate(self, node, *values):
            (result,) = super().evaluate(node, *values)
            result.flat[0] ^= 1
            return [result]

    node.op = OffByOne(**vars(node.op))
    assert compare(oracle.litert(), model, graph, samples).status == "differs"


def test_the_rounding_is_reproduced_inside_a_loop():
    _, layer, (a, b) = random_layer("MUL-int16", 0, times=200, samples=1)
    graph = Graph()
    loop = ops.LoopBuilder(graph, 1)
    operands = [loop.capture(graph.add_input(x.type)) for x in layer.inputs]
    product = loop.body.add(ops.Mul(), *operands, quantization=layer.outputs[0].quantization)
    loop.concatenate(product, axis=0)
    graph.outputs = list(loop.finish())
    model = serialize(graph)
    check = compare(oracle.litert(), model, parse(model), [a, b])
    assert (check.status, "own rounding" in check.detail) == ("match", True)


def test_the_authority_that_is_named_is_the_suites():
    names = {
        rows.RUNTIME: runtime_worker.TFLITE_RUNTIME,
        rows.TFLM: runtime_worker.TFLM,
        rows.LITERT: "LiteRT",
    }
    for name in quantized_rows():
        case = all_cases()[name]
        layers = parse(model_file({name: case})).layers
        found = {quirks.authority(x) for x in layers if not isinstance(x.op, ops.DynamicUpdateSlice)}
        assert (
            found - {runtime_worker.TFLITE_RUNTIME} == {names[case.oracle]} - {"tflite-runtime"} or not found
        ), name


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ADD_N-int8", "CUMSUM-int8", "UNIDIRECTIONAL_SEQUENCE_LSTM-int16"])
def test_what_litert_refuses_goes_to_tflm(name, tmp_path, monkeypatch):
    if not util.find_spec("tflite_micro"):
        needs.missing("tflite-micro is not installed")
    case = all_cases()[name]
    (path := tmp_path / "m.tflite").write_bytes(model_file({name: case}))
    check = check_against_source(path, parse(path.read_bytes()), stacked(case))
    assert check.status == "match", check.detail
    assert check.equals.startswith(runtime_worker.TFLM)
    monkeypatch.setattr(util, "find_spec", lambda name: None)
    check = check_against_source(path, parse(path.read_bytes()), stacked(case))
    assert check.status == "not run"
    assert f"it refuses {case.operator}" in check.detail
    assert ".cc" not in check.detail
