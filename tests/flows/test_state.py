"""--state, --sequence and --input-value, from the flags to both legs of the verdict."""

import numpy as np
import pytest

import tinykiln
from support import needs
from support.example import run_json
from tinykiln import ops
from tinykiln.boards import find_board
from tinykiln.device.connect import connect
from tinykiln.device.protocol.link import DisturbedError
from tinykiln.device.unit import BoardUnit
from tinykiln.errors import InputError
from tinykiln.firmware import link_image
from tinykiln.flows.validation.running import run_samples
from tinykiln.flows.validation.source import check_source
from tinykiln.formats import seeded_samples, source_check
from tinykiln.formats.opened_model import open_model
from tinykiln.formats.tflite import serialize
from tinykiln.graph import ElementType, Graph, Quantization, TensorType, Variable
from tinykiln.targets.packages.manifest import read_library
from tinykiln.testing import Kiln
from tinykiln.testing.bench import Bench

FLAGS = {"input_value": ["gain=2"], "state": ["total=next"]}
STEPS = np.arange(1, 37, dtype=np.float32).reshape(12, 1, 3)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A running total, between a gain and the samples, so that positions shift."""
    graph = Graph()
    gain, total, x = (
        graph.add_input(TensorType(ElementType.FLOAT32, shape), name)
        for name, shape in {"gain": (1,), "total": (1, 3), "x": (1, 3)}.items()
    )
    summed = graph.add(ops.Add(), total, x, name="summed")
    graph.outputs = [
        graph.add(ops.Reshape((3,)), summed, name="next"),
        graph.add(ops.Mul(), summed, gain, name="y"),
    ]
    (path := tmp_path_factory.mktemp("state") / "total.tflite").write_bytes(serialize(graph))
    return path


@pytest.fixture(scope="module")
def folder(model):
    tinykiln.compile_model(model, output=model.parent / "out", cpu="cortex-m4", **FLAGS)
    return model.parent / "out"


@pytest.mark.parametrize("pair", ["total=next", "1=0", " total = 0 "])
def test_a_pair_by_name_or_position_is_state_that_starts_at_zero(model, pair):
    opened, state = open_model(model, **FLAGS | {"state": [pair]}), {}
    results = [ops.execute(opened.graph, [step], state)[0] for step in STEPS]
    np.testing.assert_array_equal(results, 2 * STEPS.cumsum(axis=0))
    given = list(opened.with_state_inputs(([step] for step in STEPS), sequence=True))
    np.testing.assert_array_equal([total + x for total, x in given], STEPS.cumsum(axis=0))


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        (["total"], "not an input and an output"),
        (["sum=next"], "'sum', which is not an input.*\n.*1 'total'"),
        (["total=2"], "'2', which is not an output"),
        (["gain=next"], "cannot be the next value"),
        (["total=next", "x=next"], "output 'next' twice"),
    ],
)
def test_a_bad_pair_is_refused(model, pairs, message):
    with pytest.raises(InputError, match=message):
        open_model(model, state=pairs)


def test_state_must_leave_an_input(model):
    with pytest.raises(InputError, match="no input"):
        open_model(model, **FLAGS | {"state": ["total=next", "x=y"]})


def test_a_cell_whose_only_output_is_its_state_still_gives_it(tmp_path):
    graph = Graph()
    x, hidden = (graph.add_input(TensorType(ElementType.FLOAT32, (1, 3)), name) for name in ("x", "h"))
    graph.outputs = [graph.add(ops.Add(), x, hidden, name="new")]
    (path := tmp_path / "cell.tflite").write_bytes(serialize(graph))
    result = tinykiln.deploy(path, state=["h=new"], sequence=True, samples=3)
    assert (result.verdict, result.source_check) == ("pass", "match")
    assert [x.name for x in open_model(path, state=["h=new"]).graph.outputs] == ["new"]


def test_an_output_with_another_scale_is_requantized(tmp_path):
    graph, whole = Graph(), TensorType(ElementType.INT8, (1,), Quantization.per_tensor(1.0, 5))
    x, total = graph.add_input(whole, "x"), graph.add_input(whole, "total")
    graph.outputs = [graph.add(ops.Add(), x, total, quantization=Quantization.per_tensor(0.5)) for _ in "ab"]
    (tmp_path / "m.tflite").write_bytes(serialize(graph))
    graph, state = open_model(tmp_path / "m.tflite", state=["1=1"]).graph, {}
    assert [ops.execute(graph, [np.int8([8])], state)[0].item() for _ in range(3)] == [6, 12, 18]


def test_a_fault_in_the_import_that_only_state_shows_needs_a_sequence(model):
    opened = open_model(model, **FLAGS)
    summed = next(node for node in opened.imported.layers if node.name == "summed")
    summed.inputs[0].target_inputs[0].replace_source(opened.imported.add_constant(np.zeros((1, 3), "f")))
    checks = [check_source(opened, opened.graph, ([x] for x in STEPS), each) for each in (False, True)]
    assert [check.status for check in checks] == ["match", "differs"]


@pytest.mark.slow
def test_a_folder_remembers_its_state_and_says_how_it_ran(folder, capfd):
    for flags in ([], ["--sequence"]):
        status, result = run_json(capfd, "deploy", folder, *flags)
        assert (status, result["source_check"], result["sequence"]) == (0, "match", bool(flags))
        assert ("--sequence" in result["note"]) != bool(flags)


@pytest.mark.parametrize("restarts", [(), (0,), (5,), (3, 9, 10, 21, 30, 41)])
def test_a_restart_in_a_recording_replays_it(folder, restarts):
    library, board, results, runs = read_library(folder), find_board("virtual-m4"), [], []
    with connect(board, link_image(library, board, False)) as agent:
        agent.identify()
        run = agent.run

        def losing_power(**options):
            runs.append(run(**options))
            if len(runs) - 1 in restarts:
                agent.reset()
                raise DisturbedError("The board restarted.")

        agent.run = losing_power
        run_samples(agent, library, [[x] for x in STEPS], True, lambda *each: results.append(each[2][0]))
    assert len(runs) > max(restarts, default=0)
    np.testing.assert_array_equal(results, 2 * STEPS.cumsum(axis=0))


def test_the_plugin_runs_a_recording(folder):
    bench = Bench([BoardUnit(find_board("virtual-m4"))], 0)
    try:
        model = Kiln(bench).deploy(folder, sequence=True)
        np.testing.assert_array_equal(model.run(STEPS), 2 * STEPS.cumsum(axis=0)[:, 0])
        np.testing.assert_array_equal(model.run(STEPS, sequence=False), 2 * STEPS[:, 0])
    finally:
        bench.release()


def test_state_stays_state_through_quantizing_and_is_calibrated_on_the_recording(model, tmp_path):
    np.save(tmp_path / "steps.npy", STEPS)
    saved = tmp_path / "q.tflite"
    tinykiln.quantize_model(
        model, calibration=tmp_path / "steps.npy", output=saved, io="float", sequence=True, **FLAGS
    )
    graph, state = open_model(saved).graph, {}
    results = [ops.execute(graph, [step], state)[0] for step in STEPS]
    np.testing.assert_allclose(results, 2 * STEPS.cumsum(axis=0), atol=0.03 * 2 * STEPS.sum(axis=0).max())


@pytest.mark.slow
def test_quantized_svdf_is_held_to_tflm_or_else_to_litert_within_a_bound(monkeypatch):
    if not source_check.tflite.util.find_spec("tflite_micro"):
        needs.missing("tflite-micro is not installed")
    opened = open_model(needs.corpus() / "models/tflm_keyword_scrambled_cut.tflite")
    samples = seeded_samples(opened.graph, 3)
    right = check_source(opened, opened.graph, samples, sequence=True)
    assert (right.status, "Micro" in right.runtime) == ("match", True)

    variable = next(iter(opened.graph.updates))
    variable.node.op = Variable(variable.node.op.initial + 99)
    assert check_source(opened, opened.graph, samples, sequence=True).status == "differs"
    monkeypatch.setattr(source_check.tflite.util, "find_spec", lambda name: None)
    assert check_source(opened, opened.graph, samples).status == "not run"
    variable.node.op = Variable(variable.node.op.initial - 99)
    assert check_source(opened, opened.graph, samples).status == "match"
