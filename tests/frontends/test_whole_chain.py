"""From recordings to a verdict, to a folder and to C, and the faults that the verdict must still see."""

import re
import shlex
import shutil
from dataclasses import replace

import numpy as np
import pytest

import tinykiln
from support import needs
from support.application import call
from support.example import run_json
from support.sounds import chained, network_file, stage_file
from tinykiln import InputError
from tinykiln.flows import model as model_module
from tinykiln.flows.build import spec_for_flags
from tinykiln.flows.chaining import chain_for
from tinykiln.flows.options import Options
from tinykiln.flows.pipeline import load
from tinykiln.flows.request import open_request
from tinykiln.flows.validation import source
from tinykiln.flows.validation.chain import CHAIN_CALLS
from tinykiln.flows.validation.checks import plan_check
from tinykiln.flows.validation.source import check_import
from tinykiln.formats import load_model
from tinykiln.formats.opened_model import open_model

EXAMPLE = needs.CHECKOUT / "examples" / "whistle"
MODEL, FRONT_END, RECORDING = (EXAMPLE / x for x in ("whistle.onnx", "frontend.toml", "recording.wav"))
FRAMES = [{"kind": "frame", "length": 4, "hop": 2}]


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    root = tmp_path_factory.mktemp("whistle")
    given = shutil.copytree(EXAMPLE, root / "examples" / "whistle")
    result = tinykiln.deploy(
        MODEL,
        frontend=given / "frontend.toml",
        labels="background,up,down",
        calibration=EXAMPLE / "calibration.wav",
        data=RECORDING,
        output=root / "build" / "whistle",
    )
    (given / "frontend.toml").unlink()
    return result, root


@pytest.mark.slow
def test_the_example_hits_every_whistle_and_prints_them_under_qemu(example):
    result, root = example
    assert (result.verdict, result.source_check) == ("pass", "match")
    assert [result.metrics[key] for key in ("hits", "misses", "false_accepts")] == [3, 0, 0]
    manual = (EXAMPLE / "README.md").read_text().replace("\\\n", "")
    for line in re.findall(r"^    ((?:arm|qemu)-.*)", manual, re.MULTILINE):
        printed = call(*shlex.split(line), cwd=root)
    assert f"```text\n{printed}```" in manual
    marks = [line.split() for line in RECORDING.with_suffix(".txt").read_text().splitlines()]
    for (start, end, label), line in zip(marks, printed.splitlines(), strict=True):
        assert (float(start) < int(line.split()[0]) / 1000 < float(end) + 0.1, line.split()[-1]) == (
            True,
            label,
        )


@pytest.mark.slow
def test_a_folder_keeps_its_chain_and_notices_a_change_to_it(example, tmp_path):
    result, folder = example[0], example[1] / "build" / "whistle"
    again = tinykiln.validate(folder, data=RECORDING, samples=60, output=tmp_path)
    assert (again.verdict, again.library_sha256) == ("pass", result.library_sha256)
    with pytest.raises(InputError, match="--threshold cannot apply"):
        tinykiln.validate(tmp_path, threshold=0.5)
    copy = tmp_path / "model.frontend.toml"
    assert copy.read_bytes() == FRONT_END.read_bytes()
    copy.write_text(FRONT_END.read_text().replace("0.9", "0.5"))
    with pytest.raises(InputError, match="has changed since"):
        tinykiln.validate(tmp_path)


@pytest.mark.parametrize(
    ("keywords", "is_fixed"),
    [
        ({"cpu": "cortex-m4"}, False),
        ({"cpu": "portable"}, False),
        ({"board": "pico"}, True),
        ({"cpu": "cortex-m4", "float_abi": "soft"}, True),
        ({"cpu": "cortex-m3", "frontend_arithmetic": "Float"}, False),
    ],
)
def test_the_arithmetic_follows_the_core(keywords, is_fixed):
    options = Options.parse("compile", {"frontend": "mlperf-sww", **keywords})
    chain = chain_for(options, open_model(MODEL), spec_for_flags(options).options)
    assert chain.front_end.stages.is_fixed is is_fixed


@pytest.mark.parametrize("name", ["mlperf-kws", "stages.toml"])
def test_a_project_file_names_a_preset_or_a_file_beside_it(tmp_path, capfd, name):
    stage_file(tmp_path, [{"kind": "frame", "length": 7}])
    (tmp_path / "tinykiln.toml").write_text(f'frontend = "{name}"\nthreshold = ["off", 0.9, 0.8]')
    status, found = run_json(capfd, "inspect", MODEL, "--project", tmp_path)
    assert status == 2
    assert re.search(f"does not fit the model.*{name} gives", str(found))


@pytest.mark.slow
@pytest.mark.parametrize("part", ["model", "front end"])
def test_a_fault_in_either_import_shows_through_a_chain(tmp_path, part):
    def files(folder, function):
        folder.mkdir()
        return network_file(folder, f"(float[1, 8] x) => (float[1, 8] y) {{ y = {function}(x) }}")

    network, front_end = files(tmp_path / "a", "Tanh"), files(tmp_path / "b", "Abs")
    request = open_request("compile", network, {"frontend": front_end, "threshold": 0.5})
    model, data = load(request, None)
    opened = model.opened if part == "model" else model.chain.front_end.model
    object.__setattr__(opened, "imported", load_model(files(tmp_path / "c", "Sigmoid")))
    found = check_import(request, model, data)
    assert (found.status, found.detail.count("in the "), found.detail.startswith(f"in the {part}")) == (
        "differs",
        1,
        True,
    )


@pytest.mark.slow
def test_a_fault_in_pulsing_shows_through_a_chain(tmp_path, monkeypatch):
    def network(function):
        pool = "MaxPool<kernel_shape = [3]>"
        return network_file(
            tmp_path, f"(float[1, 4, 3] x) => (float[1, 4, 1] y) {{ z = {function}(x) y = {pool}(z) }}"
        )

    wrong, right = chained(network("Neg"), stream=2).pulsed, model_module.pulsed
    monkeypatch.setattr(model_module, "pulsed", lambda *given: replace(right(*given), graph=wrong.graph))
    result = tinykiln.deploy(network("Abs"), frontend=stage_file(tmp_path, FRAMES), stream=2, board="host")
    assert (result.verdict, result.mismatches, result.source_check) == ("fail", 0, "match")
    assert "without its front end" in result.failures[0]


@pytest.mark.parametrize("has_front_end", [False, True])
def test_the_import_check_does_not_grow_with_the_audio(tmp_path, monkeypatch, has_front_end):
    text = "(float[1, 4] x, float[1, 4] s) => (float[1, 4] y, float[1, 4] t) { y = Add(x, s) t = Neg(x) }"
    taking = {"frontend": stage_file(tmp_path, FRAMES)} if has_front_end else {"sample_rate": 8000}
    request = open_request(
        "deploy",
        network_file(tmp_path, text),
        {"state": ["1=1"], "data": EXAMPLE / "calibration.wav", **taking},
    )
    model, data = load(request, None)
    monkeypatch.setattr(
        source, "check_source", lambda opened, graph, samples, sequence: (len(samples), sequence)
    )
    ran = plan_check(model, data)
    assert len(ran.calls) > 4 * CHAIN_CALLS
    assert check_import(request, model, data, ran) == (CHAIN_CALLS, True)


def test_the_timing_of_a_stream_counts_samples(tmp_path):
    text = "(float[1, 4, 5] x) => (float[1, 4, 1] y) { y = MaxPool<kernel_shape = [5]>(x) }"
    model = chained(network_file(tmp_path, text), frontend=stage_file(tmp_path, FRAMES), stream=2)
    assert (model.timing.pulse, model.timing.window, model.timing.delay, model.signal.warm_up) == (
        2,
        10,
        8,
        5,
    )
    samples = np.arange(20, dtype=np.int16).reshape(-1, 1, 2)
    (last,) = list(model.network_inputs(zip(samples)))[-1]
    np.testing.assert_array_equal(last[0].T * 32768, [np.arange(at, at + 4) for at in range(8, 17, 2)])
