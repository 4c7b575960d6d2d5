"""The board `host`, --board-samples and --save-outputs."""

import json
from dataclasses import replace

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import tinykiln
from support import needs
from support.example import MODEL, SAMPLES, run_json
from tinykiln import ops
from tinykiln.boards import find_board
from tinykiln.cli import main
from tinykiln.cores import PORTABLE
from tinykiln.device.connect import connect
from tinykiln.device.unit import BoardUnit
from tinykiln.errors import BoardError, InputError
from tinykiln.firmware import link_image
from tinykiln.flows import build
from tinykiln.formats.tflite import serialize
from tinykiln.graph import ElementType, Graph, TensorType
from tinykiln.report.summary import deploy_summary
from tinykiln.targets.library import Library
from tinykiln.testing import Kiln
from tinykiln.testing.bench import Bench

HOST = find_board("host")
MOTION = needs.CHECKOUT / "examples" / "motion"
STEPS = np.arange(1, 37, dtype=np.float32).reshape(12, 3)


@pytest.fixture(scope="module")
def on_host(tmp_path_factory):
    folder = tmp_path_factory.mktemp("host")
    outputs = folder / "outputs.npz"
    return tinykiln.deploy(MODEL, board="host", data=SAMPLES, output=folder, save_outputs=outputs), folder


@pytest.fixture(scope="module")
def running_total(tmp_path_factory):
    graph, folder = Graph(), tmp_path_factory.mktemp("total")
    total, x = (graph.add_input(TensorType(ElementType.FLOAT32, (1, 3)), name) for name in ("total", "x"))
    summed = graph.add(ops.Add(), total, x, name="next")
    graph.outputs = [summed, graph.add(ops.Add(), summed, summed, name="y")]
    (folder / "total.tflite").write_bytes(serialize(graph))
    np.savez(folder / "steps.npz", x=STEPS)
    return {"model": folder / "total.tflite", "data": folder / "steps.npz", "state": ["total=next"]}


@pytest.mark.slow
def test_the_verdict_says_what_it_speaks_for_and_gives_no_time(on_host, tmp_path):
    result, folder = on_host
    verdict = json.loads((folder / "verdict.json").read_text())
    assert (verdict["verdict"], verdict["samples"], verdict["portable_only"]) == ("pass", 200, True)
    unknown = ("instructions", "cycles", "ticks", "milliseconds", "estimated_cycles", "emulator", "board_ram")
    assert {verdict[name] for name in unknown} == {None}
    tinykiln.write_report(result, tmp_path / "report.html")
    for text in ("\n".join(deploy_summary(result)), (tmp_path / "report.html").read_text()):
        assert "the portable code only" in text
        assert "cycles" not in text
    assert (folder / "model.c").is_file()
    assert not list(folder.glob("firmware*"))


@pytest.mark.slow
def test_its_folder_runs_on_the_host_only_when_that_is_typed(on_host, tmp_path, capfd):
    result, folder = on_host
    assert tinykiln.validate(folder, board="host").library_sha256 == result.library_sha256
    with pytest.raises(InputError, match="--board that can: host"):
        tinykiln.validate(folder)
    (project := tmp_path / "tinykiln.toml").write_text('format = 1\nboard = "host"\n')
    status, said = run_json(capfd, "validate", folder, "--project", project)
    assert status == 2
    assert "cannot set board" in said["error"]


@pytest.mark.slow
def test_saved_outputs_are_real_values_in_the_files_own_scale(on_host):
    saved, data = np.load(on_host[1] / "outputs.npz", allow_pickle=False), np.load(SAMPLES)
    assert (saved["names"].tolist(), saved["index"].tolist()) == (["digit"], list(range(200)))
    assert np.mean(saved["output0"].argmax(axis=1) == data["y"]) == on_host[0].accuracy
    scale, zero_point = Interpreter(str(MODEL)).get_output_details()[0]["quantization"]
    steps = saved["output0"] / scale + zero_point
    assert saved["output0"].dtype == np.float32
    np.testing.assert_allclose(steps, np.rint(steps).clip(-128, 127), atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("board", ["virtual-m4", "virtual-u55"])
def test_the_host_scores_all_and_the_board_checks_a_spread(on_host, board, tmp_path):
    (path := tmp_path / "outputs.npz").write_bytes(b"the user's own")
    result = tinykiln.deploy(MODEL, board=board, data=SAMPLES, board_samples=4, save_outputs=path)
    assert (result.verdict, result.samples, result.host.samples) == ("pass", 4, 200)
    assert (result.accuracy, result.portable_only) == (on_host[0].accuracy, False)
    assert result.instructions
    summary = "\n".join(deploy_summary(result))
    assert all(each in summary for each in ("on the board, 4 of 4", "C, 200 of 200", "% on the host"))
    saved, every = np.load(path), np.load(on_host[1] / "outputs.npz")
    assert saved["index"].tolist() == [0, 66, 133, 199]
    np.testing.assert_array_equal(saved["output0"], every["output0"][saved["index"]])
    assert (tmp_path / "outputs.npz.1.bak").read_bytes() == b"the user's own"


@pytest.mark.slow
def test_state_makes_the_board_take_the_first_samples(running_total, tmp_path):
    path = tmp_path / "outputs.npz"
    assert tinykiln.deploy(**running_total, board="host", sequence=True, save_outputs=path).passed
    np.testing.assert_array_equal(np.load(path)["output0"], 2 * STEPS.cumsum(axis=0))
    result = tinykiln.deploy(**running_total, sequence=True, board_samples=3, save_outputs=path)
    assert (result.verdict, result.host.samples, result.host.spread) == ("pass", 12, False)
    np.testing.assert_array_equal(np.load(path)["output0"], 2 * STEPS.cumsum(axis=0)[:3])
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("is_portable", "failure"),
    [(True, "on the host differs from the reference on 11 of 12"), (False, "2 of 3 samples. In sample 6,")],
)
def test_a_wrong_library_fails_on_either_side(running_total, monkeypatch, is_portable, failure):
    """The wrong one squares its sum, which is right only for the first sample."""
    np.savez(data := running_total["data"].with_name("twos.npz"), x=np.vstack([[2, 2, 2], STEPS[1:]]))
    plain = build.build_library

    def build_library(graph, options):
        if (options.cpu == PORTABLE) == is_portable:
            graph = Graph()
            x = graph.add_input(TensorType(ElementType.FLOAT32, (1, 3)), "x")
            graph.outputs = [graph.add(ops.Mul(), x, x, name="y")]
        return plain(graph, options)

    monkeypatch.setattr(build, "build_library", build_library)
    result = tinykiln.deploy(**running_total | {"data": data}, board_samples=3)
    assert (result.mismatches, result.host.mismatches) == ((0, 11) if is_portable else (2, 0))
    assert failure in result.failures[0]


@pytest.mark.slow
def test_a_stream_is_scored_whole_on_the_host(tmp_path):
    flags = {"stream": 2, "pulse": 4, "data": MOTION / "recording.csv", "save_outputs": tmp_path / "y.npz"}
    whole = tinykiln.deploy(MOTION / "motion.onnx", board="host", **flags)
    every = np.load(tmp_path / "y.npz")["output0"]
    part = tinykiln.deploy(MOTION / "motion.onnx", board_samples=2, **flags)
    assert (whole.verdict, part.verdict, part.samples) == ("pass", "pass", 2)
    assert part.host.samples == whole.samples == len(every)
    assert (part.accuracy, part.stream.labelled) == (whole.accuracy, whole.stream.labelled)
    np.testing.assert_allclose(np.load(tmp_path / "y.npz")["output0"], every[:2], atol=1e-4)


@pytest.mark.slow
def test_the_plugin_runs_there_and_checks_no_cost(on_host):
    bench = Bench([BoardUnit(HOST)], 0)
    try:
        model = Kiln(bench).deploy(MODEL)
        model.assert_accuracy("95%", SAMPLES)
        with pytest.raises(AssertionError, match="host counts nothing"):
            model.assert_cost(latency="1s")
        with pytest.raises(AssertionError, match="cannot be checked"):
            model.assert_flash("1M")
    finally:
        bench.release()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("*(volatile int *)16 = 1; return 0;", "(crashed|stopped) on the host"),
        ("for (;;) *(volatile char *)arena = 0;", "did not finish a run"),
        ("return 7;", "returned the error 7"),
    ],
)
def test_a_crash_or_a_hang_is_a_fault_of_the_board(body, message):
    source = (
        "void m_reset(void *state) { (void)state; }\n"
        f"int m_run(void *arena, void *state) {{ (void)arena, (void)state; {body} }}\n"
    )
    library = Library("m", PORTABLE, None, "", b"", (), (), (), arena=16, state=0, stack=0, flash=0)
    image = link_image(replace(library, archive=source.encode()), HOST)
    with connect(HOST, image) as agent, pytest.raises(BoardError, match=message):
        agent.run(seconds=0.3 if "for" in body else 10)


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("deploy --board host --max-latency 1s", "--max-latency needs a chip's timing"),
        ("inspect --board host --max-latency 1s", "--max-latency cannot be checked for portable C"),
        ("deploy --board host --autotune", "--autotune needs a chip's timing"),
        ("profile --board host", "Profiling needs a chip's timing"),
        ("deploy --board host --npu ethos-u55-128", "host has no NPU"),
        ("deploy --board host --port loop://", "has no port"),
        ("deploy --board host --unlock", "is not flashed"),
        ("compile --board host -o out --agent", "--agent needs a Cortex-M"),
        ("compile --board host -o out --firmware", "--firmware needs a Cortex-M"),
        ("deploy --board-samples 3", "Add --data"),
        ("deploy --data data/x.npz --board-samples 0", "at least 1 sample"),
        ("deploy --save-outputs outputs.csv", "an .npz file"),
        ("deploy --data data/x.npz --save-outputs data/x.npz", "would overwrite --data"),
        ("deploy --data data --save-outputs data/y.npz", "be read as samples"),
    ],
)
def test_what_cannot_work_gets_one_error(arguments, message, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "x.npz").write_bytes(SAMPLES.read_bytes())
    command, *flags = arguments.split()
    assert main([command, str(MODEL), *flags]) == 2
    assert message in capfd.readouterr().err


@pytest.mark.parametrize(
    ("parent", "line"), [("virtual-m4", 'cpu = "portable"'), ("host", 'cpu = "cortex-m4"')]
)
def test_only_the_host_runs_portable_code(parent, line, tmp_path):
    (path := tmp_path / "odd.toml").write_text(f'format = 1\nextends = "{parent}"\n{line}\n')
    with pytest.raises(InputError, match="only the host"):
        find_board(path)
