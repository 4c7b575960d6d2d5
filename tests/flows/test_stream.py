"""--stream, from the flags and the user's recordings to the verdict and the firmware's C."""

import subprocess
from dataclasses import replace

import numpy as np
import pytest
import unicorn
from elftools.elf.elffile import ELFFile
from PIL import Image
from unicorn import arm_const

import tinykiln
from support import cores, needs, onnx_models, oracle
from support.example import run_json
from tinykiln import ops
from tinykiln.boards import find_board
from tinykiln.device.unit import BoardUnit
from tinykiln.errors import InputError
from tinykiln.flows.pipeline import load
from tinykiln.flows.request import open_request
from tinykiln.flows.validation import stream_check
from tinykiln.flows.validation.checks import plan_check
from tinykiln.flows.validation.compare import DutRun
from tinykiln.formats import load_model
from tinykiln.quantize.values import stored
from tinykiln.report.stream import stream_facts
from tinykiln.testing import Kiln
from tinykiln.testing.bench import Bench

EXAMPLE = needs.CHECKOUT / "examples" / "motion"
MODEL, RECORDING = EXAMPLE / "motion.onnx", EXAMPLE / "recording.csv"
FRAMES = np.loadtxt(RECORDING, np.float32, delimiter=",", skiprows=1, usecols=(0, 1, 2))


def check_of(model=MODEL, data=None, count=None, **keywords):
    keywords = {"stream": 2, "data": data, "samples": count} | keywords
    loaded, dataset = load(open_request("deploy", model, keywords), None)
    return plan_check(loaded, dataset), loaded


def findings_in_the_executor(check, loaded):
    state = {}
    check.outputs = [ops.execute(loaded.to_compile, call, state) for call in check.calls]
    return check.with_findings(DutRun())


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    flags = {"calibration": EXAMPLE / "calibration.csv", "hop": 8, "self_test": True}
    folder = tmp_path_factory.mktemp("motion")
    return tinykiln.deploy(MODEL, stream=2, data=RECORDING, output=folder, **flags), folder


@pytest.mark.slow
def test_the_example_passes_and_says_what_streaming_gave(example, tmp_path):
    result, folder = example
    stream = result.stream
    assert (result.verdict, result.source_check, result.samples) == ("pass", "match", 300 - 63)
    assert (stream.delay, stream.edge_layers, stream.edge_difference) == (63, (), 0)
    assert (stream.labelled, result.accuracy > 0.9) == (3 * (100 - 63), True)
    assert (stream.saving_basis, stream.saving > 3) == ("measured", True)
    assert "#define MODEL_STREAM_DELAY 63\n" in (folder / "model.h").read_text()
    tinykiln.write_report(result, tmp_path / "page.html")
    assert "63 frames before the outputs are valid" in (tmp_path / "page.html").read_text("utf-8")


@pytest.mark.slow
def test_the_examples_c_gives_each_windows_class(example, tmp_path):
    folder, elf, base, frame_at = example[1], tmp_path / "motion.elf", 0x8000, 0x80000
    flags = "-mcpu=cortex-m4 -O2 -Wall -Wextra -Werror -nostartfiles -Wl,-e,motion_push,-u,model_self_test"
    sources = [EXAMPLE / "motion.c", folder / "libmodel.a"]
    subprocess.run(
        [needs.program("arm-none-eabi-gcc"), *flags.split(), f"-I{folder}", *sources, "-o", elf], check=True
    )
    core = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB)
    core.mem_map(0, 1 << 20)
    with elf.open("rb") as file:
        image = ELFFile(file)
        for segment in image.iter_segments("PT_LOAD"):
            core.mem_write(segment["p_vaddr"], segment.data())
        symbols = {x.name: x["st_value"] for x in image.get_section_by_name(".symtab").iter_symbols()}

    def call(function, *arguments):
        registers = {"SP": 1 << 20, "LR": base - 3} | {f"R{i}": x for i, x in enumerate(arguments)}
        for name, value in registers.items():
            core.reg_write(getattr(arm_const, f"UC_ARM_REG_{name}"), value)
        core.emu_start(symbols[function], base - 4)
        return int(np.uint32(core.reg_read(arm_const.UC_ARM_REG_R0)).view(np.int32))

    assert call("model_self_test", symbols["arena"], symbols["state"]) == 0
    call("motion_start")
    classes = [core.mem_write(frame_at, x.tobytes()) or call("motion_push", frame_at) for x in FRAMES]
    assert classes[:63] == [-1] * 63
    assert [classes[at] for at in (63, 99, 199, 299)] == [0, 0, 1, 2]


@pytest.mark.slow
def test_an_exported_stream_validates_later_and_in_the_plugin(example, capfd, monkeypatch):
    folder = example[1]
    status, found = run_json(capfd, "validate", folder, "--samples", "5")
    assert (status, found["samples"], found["stream"]["frames"]) == (0, 5, 68)
    bench = Bench([BoardUnit(find_board("virtual-m4"))], 0)
    try:
        model = Kiln(bench).deploy(folder)
        assert model.run(FRAMES[:70]).argmax(1).tolist() == [0] * 7
        model.assert_accuracy(0.9, RECORDING, samples=3)
        model.assert_cost(instructions=example[0].instructions * 11 // 10)
        right = stream_check.expected_outputs

        def wrong_at_the_end(*arguments):
            *calls, ((value, skipped),) = right(*arguments)
            return [*calls, [(value ^ 1, skipped)]]

        monkeypatch.setattr(stream_check, "expected_outputs", wrong_at_the_end)
        with pytest.raises(AssertionError, match=r"on 1 of 3 samples\. In call 65, output 'scores'"):
            model.assert_exact(samples=3)
    finally:
        bench.release()


FORMS = {
    "frames.npy": FRAMES[:128],
    "channels.npy": FRAMES[:128].T,
    "like_the_input.npy": FRAMES[:128].T[None],
    "channels_last.npy": FRAMES[None, :128],
    "windows.npy": FRAMES[:128].reshape(2, 64, 3).swapaxes(1, 2),
    "frames.csv": FRAMES[:128],
    "windows.csv": FRAMES[:128].reshape(2, 64, 3).swapaxes(1, 2).reshape(2, -1),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_a_recording_gives_the_same_frames(name, tmp_path):
    (np.save if name.endswith("npy") else np.savetxt)(tmp_path / name, FORMS[name])
    check, _ = check_of(data=tmp_path / name, pulse=2)
    np.testing.assert_array_equal(np.concatenate([x for (x,) in check.calls], 2)[0].T, FRAMES[:128])


def test_images_are_whole_windows(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (2, 6, 5), np.uint8)
    (folder := tmp_path / "images").mkdir()
    for number, each in enumerate(pixels):
        Image.fromarray(each).save(folder / f"{number}.png")
    made = onnx_models.model("(float[1, 1, 6, 5] x) => (float[1, 1, 6, 5] y) { y = Neg(x) }")
    check, _ = check_of(onnx_models.saved(made, tmp_path), folder)
    np.testing.assert_array_equal(check.recording.inputs[0][0, 0], pixels.reshape(12, 5))


@pytest.mark.parametrize(("pulse", "labelled"), [(1, 3), (2, 3), (3, 1), (128, 1)])
def test_joined_windows_have_an_accuracy_where_a_result_is_for_one(pulse, labelled, tmp_path):
    np.savez(tmp_path / "x.npz", x=FRAMES.reshape(3, 100, 3)[:, :64], y=[0, 1, 2])
    findings = findings_in_the_executor(*check_of(data=tmp_path / "x.npz", pulse=pulse))
    assert (findings.failures, findings.accuracy, findings.stream.labelled) == ([], 1, labelled)


def test_padding_is_named_and_measured_and_must_not_be_left_unsaid(tmp_path):
    text = "(float[1, 2, 9] x) => (float[1, 2, 9] y) { y = Conv<pads = [1, 1]>(x, w) }"
    path = onnx_models.saved(onnx_models.model(text, w=np.ones((2, 2, 3), np.float32)), tmp_path)
    check, loaded = check_of(path, count=12, pulse=2)
    findings = findings_in_the_executor(check, loaded)
    assert (findings.failures, findings.stream.edge_difference > 0.1) == ([], True)
    assert "padding at a window's edges in y" in dict(stream_facts(findings.stream))["Window edges"]
    silent = stream_check.StreamCheck(
        loaded.reference, replace(loaded.stream, edge_layers=()), check.recording
    )
    assert "single windows" in findings_in_the_executor(silent, loaded).failures[0]


@pytest.mark.parametrize("name", ["keras_gru_float.tflite", "torch_dynamo_gru.onnx"])
def test_a_loops_state_is_named_as_the_cause_of_a_difference(name):
    path = needs.CHECKOUT / "tests" / "models" / name
    findings = findings_in_the_executor(*check_of(path, count=3, stream=1, stream_edges="continuous"))
    assert (findings.failures, {layer.cause for layer in findings.stream.edge_layers}) == ([], {"state"})


@pytest.mark.parametrize("name", ["keras_gru_float.tflite", "torch_dynamo_gru.onnx"])
def test_a_loop_restarts_for_each_window(name):
    findings = findings_in_the_executor(
        *check_of(needs.CHECKOUT / "tests" / "models" / name, count=3, stream=1)
    )
    assert (findings.failures, [layer.cause for layer in findings.stream.recomputed_layers]) == (
        [],
        ["state"],
    )
    assert "restarts the loop" in dict(stream_facts(findings.stream))["Window edges"]


@pytest.mark.parametrize("outputs", ["float[1, 2, 1] z", "float[1, 2, 1] z, float[1, 2, 9] y"])
def test_a_classifier_that_differs_from_its_window_fails_unless_the_edges_are_continuous(outputs, tmp_path):
    text = f"(float[1, 2, 9] x) => ({outputs}) {{ y = Conv<pads = [1, 1]>(x, w)  z = GlobalAveragePool(y) }}"
    path = onnx_models.saved(onnx_models.model(text, w=(2, 2, 3)), tmp_path)
    check, loaded = check_of(path, count=6)
    assert findings_in_the_executor(check, loaded).failures == []
    cheaper = findings_in_the_executor(*check_of(path, count=6, stream_edges=" Continuous"))
    assert (cheaper.failures, cheaper.stream.delay, loaded.stream.delay) == ([], 9, 8)
    assert cheaper.stream.edge_difference > 0.001
    check.outputs[-1][0] += 1
    assert "single windows" in check.with_findings(DutRun()).failures[0]


@pytest.mark.slow
def test_frames_with_time_last_wait_for_a_head_beside_an_input_that_is_not_streamed(tmp_path):
    text = """(float[1, 2, 9] x, float[1, 2, 1] gain) => (float[1, 2, 7] y, float[1, 2, 1] z) {
        c = Conv(x, w)  y = Mul(c, gain)  z = GlobalMaxPool(y) }"""
    path = onnx_models.saved(onnx_models.model(text, w=(2, 2, 3)), tmp_path)
    np.savez(tmp_path / "x.npz", x=FRAMES[None, :40, :2], gain=[[2.0], [3.0]])
    result = tinykiln.deploy(path, stream=2, pulse=3, data=tmp_path / "x.npz")
    assert (result.failures, result.samples, result.stream.windows) == ((), 11, 11)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"stream": None, "pulse": 2}, "--pulse has no effect without --stream"),
        ({"stream": None, "stream_edges": "window"}, "--stream-edges has no effect without --stream"),
        ({"stream_edges": "padded"}, "--stream-edges cannot be 'padded'"),
        ({"stream": "time"}, "--stream cannot be 'time'"),
        ({"pulse": 1.5}, "--pulse cannot be 1.5"),
        ({"count": 10**9}, "frames in one recording"),
        ({"data": FRAMES[:63]}, "has 63 frames, and the stream needs 64"),
        ({"data": FRAMES[:, :2]}, r"has the shape \[300, 2\]"),
    ],
)
def test_bad_flags_and_recordings_are_refused(keywords, message, tmp_path):
    if "data" in keywords:
        np.save(tmp_path / "x.npy", keywords["data"])
        keywords = {"data": tmp_path / "x.npy"}
    with pytest.raises(InputError, match=message):
        check_of(**keywords)


@pytest.mark.slow
def test_the_keyword_spotter_equals_tflite_runtime_on_each_window(tmp_path):
    path = needs.corpus() / "models" / "mlperf_kws_int8.tflite"
    runtime, referee, (x,) = oracle.runtime(), cores.referee_module(), load_model(path).inputs
    tinykiln.compile_model(path, output=tmp_path, cpu="cortex-m4", stream=1, pulse=2)
    with np.load(needs.corpus() / "data" / "kws_calib.npz") as clips:
        frames = stored(clips["x"][:3].reshape(-1, 10, 1), x.type)[:146]
    run = referee.run_library(tmp_path, "cortex-m4", [[pulse.tobytes()] for pulse in np.split(frames, 73)])
    assert referee.header_numbers(tmp_path)["STREAM_DELAY"] == 48
    _, (output,) = runtime.load(path.read_bytes(), [x.shape])
    wanted = [
        runtime.run([frames[None, at : at + 49]], [output.tensor])[0].tobytes() for at in range(0, 98, 2)
    ]
    assert [each for (each,) in run.outputs[24:]] == wanted
    assert len(set(wanted)) > 20
    assert max(run.instructions) < 1_700_000


@pytest.mark.slow
def test_the_wake_word_model_equals_tflite_runtime_on_each_window(tmp_path):
    path = needs.corpus() / "models" / "mlperf_sww_int8.tflite"
    runtime, referee = oracle.runtime(), cores.referee_module()
    tinykiln.compile_model(path, output=tmp_path, cpu="cortex-m4", stream=1)
    frames = np.random.default_rng(0).integers(-128, -60, (50, 1, 40), np.int8)
    run = referee.run_library(tmp_path, "cortex-m4", [[frame.tobytes()] for frame in frames])
    assert referee.header_numbers(tmp_path)["STREAM_DELAY"] == 29
    _, (output,) = runtime.load(path.read_bytes(), [load_model(path).inputs[0].shape])
    wanted = [runtime.run([frames[None, at : at + 30]], [output.tensor])[0].tobytes() for at in range(21)]
    assert [each for (each,) in run.outputs[29:]] == wanted
    assert len(set(wanted)) > 1
    assert run.ram < 6000
    assert max(run.instructions) < 1_833_549 / 15
