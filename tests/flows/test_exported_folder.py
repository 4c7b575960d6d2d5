"""`deploy`, `validate` and `profile` on a folder that `compile` wrote."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

import tinykiln
from support import needs
from support.example import MODEL, SAMPLES, run_json
from tinykiln.flows.folder.export import plan_export
from tinykiln.formats import load_model
from tinykiln.targets.packages.manifest import read_library

pytestmark = pytest.mark.slow
WITHOUT_TVM = (
    "import sys; sys.modules['tvm'] = None; from tinykiln.cli import main; sys.exit(main(sys.argv[1:]))"
)


def test_a_library_is_checked_without_the_compiler(exported, tmp_path):
    flags = ["--name", "timed", "--board", "virtual-m7", "--data", SAMPLES, "--samples", "3", "-o", tmp_path]
    command = [sys.executable, "-c", WITHOUT_TVM, "deploy", exported, *flags, "--json"]
    result = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert (result["verdict"], result["samples"], result["source_check"]) == ("pass", 3, "match")
    assert result["cpu"] == "cortex-m7"
    assert (tmp_path / "libtimed.a").read_bytes() == (exported / "libtimed.a").read_bytes()
    kept = tinykiln.profile(tmp_path, board="virtual-m7")
    assert kept.cost == sum(layer.cost for layer in kept.layers) > 0


def test_a_calibrated_folder_holds_the_quantized_model(tmp_path):
    model = needs.CHECKOUT / "tests" / "models" / "torch_script_mlp.onnx"
    shape = load_model(model).inputs[0].shape
    np.savez(tmp_path / "x.npz", x=np.random.default_rng(0).normal(size=(8, *shape[1:])).astype(np.float32))
    out = tmp_path / "out"
    tinykiln.compile_model(model, output=out, cpu="cortex-m4", calibration=tmp_path / "x.npz", io="uint8")
    result = tinykiln.validate(out, data=tmp_path / "x.npz", samples=2)
    assert (result.verdict, result.source_check, result.model.suffix) == ("pass", "match", ".tflite")


@pytest.mark.parametrize("file", ["libdigits.a", "digits.h", MODEL.name])
def test_a_changed_or_missing_file_is_named(exported, tmp_path, file):
    folder = shutil.copytree(exported, tmp_path / "copy")
    (folder / file).write_bytes((folder / file).read_bytes() + b" ")
    with pytest.raises(tinykiln.InputError, match=f"{file}.*SHA-256"):
        tinykiln.deploy(folder, name="digits")
    (folder / file).unlink()
    with pytest.raises(tinykiln.InputError, match=file):
        tinykiln.deploy(folder, name="digits")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "--name: digits, timed"),
        ("--name other", "no library named 'other'"),
        ("--name digits --board virtual-m0", "cortex-m0 of virtual-m0 cannot run it"),
        ("--name digits --optimize ram --io float", "--optimize and --io cannot apply"),
        ("--name digits --calibration x.npz", "--calibration cannot apply"),
        ("--name digits --baud 9600", "a --port with no --board"),
        ("--name digits --port loop:// --baud 0", "baud rate cannot be 0"),
        ("--name digits --port loop:// --probe 1", "needs a board"),
    ],
)
def test_bad_usage_gets_one_message(exported, capfd, flags, message):
    for command in ("deploy", "validate", "profile"):
        status, result = run_json(capfd, command, exported, *flags.split())
        assert status == 2
        assert message in f"{result['error']} {result['remedy']}"


def test_the_models_copy_spares_a_file_of_the_users(exported, tmp_path):

    (tmp_path / MODEL.name).write_bytes(b"mine")
    plan_export(tmp_path, read_library(exported, "digits"), MODEL, {}, {}).write({})
    assert (tmp_path / MODEL.name).read_bytes() == b"mine"
    assert (tmp_path / f"digits_{MODEL.name}").read_bytes() == MODEL.read_bytes()
    source = tmp_path / f"digits_{MODEL.name}"
    assert source not in plan_export(tmp_path, read_library(exported, "digits"), source, {}, {}).write({})
