import re
import signal
import subprocess
import sys
from pathlib import Path

import flatbuffers
import pytest
from ai_edge_litert import schema_py_generated as schema

import tinykiln
from support import needs
from support.example import MODEL, SAMPLES, run_json
from tinykiln.cli import deploy_to_board, main
from tinykiln.cli.terminal import show
from tinykiln.flows.options import flag_of, options_of


@pytest.fixture
def bad_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cut.tflite").write_bytes(MODEL.read_bytes()[:3000])
    model = schema.ModelT.InitFromPackedBuf(MODEL.read_bytes())
    for operator, name in zip(model.subgraphs[0].operators, ("UNIQUE", "WHERE"), strict=False):
        number = getattr(schema.BuiltinOperator, name)
        operator.opcodeIndex = len(model.operatorCodes)
        model.operatorCodes.append(schema.OperatorCodeT(min(number, 127), builtinCode=number))
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    (tmp_path / "odd.tflite").write_bytes(builder.Output())
    return tmp_path


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["deploy", "gone.tflite"], ["gone.tflite", "No such file"]),
        (["deploy", "cut.tflite"], ["cut.tflite", "truncated"]),
        (["deploy", "odd.tflite"], ["UNIQUE", "WHERE"]),
        (["compile", "odd.tflite", "--cpu", "cortex-m4", "-o", "out"], ["UNIQUE", "WHERE"]),
        (["deploy", MODEL, "--board", "uno"], ["'uno'", "virtual-m4"]),
        (["deploy", MODEL, "--board", "gone.toml"], ["gone.toml"]),
        (["deploy", MODEL, "--data", "gone.npz"], ["gone.npz"]),
        (["deploy", MODEL, "--data", SAMPLES, "--samples", "0"], ["at least 1"]),
        (["deploy", MODEL, "--samples", "many"], ["--samples"]),
        (["deploy", MODEL, "-o", "cut.tflite/out"], ["not a folder"]),
        (["deploy", MODEL, "--name", "my-model"], ["'my-model'"]),
        (["deploy", MODEL, "--float-abi", "firm"], ["softfp"]),
        (["deploy", MODEL, "--optimize", "Sped"], ["Did you mean speed?"]),
        (["compile", MODEL, "--cpu", "cortexm4", "-o", "out"], ["Did you mean cortex-m4?"]),
        (["deploy"], ["MODEL", "tinykiln deploy --help"]),
        (["compile", MODEL, "-o", "out"], ["CPU or a board"]),
        (["compile", MODEL, "-o", "out", "--cpu", "m4", "--board", "virtual-m0"], ["CPU or a board"]),
        (["compile", MODEL, "-o", "out", "--cpu", "z80"], ["'z80'", "cortex-m55"]),
        (["inspect", MODEL, "--optimize", "size"], ["--optimize", "'size'", "speed, ram, flash"]),
        (["inspect", MODEL, "--cpu", "m4", "--board", "virtual-m0"], ["CPU or a board"]),
        (["inspect", MODEL, "--output-layout", "bchw"], ["only to tensors of 3 or 4 axes"]),
        (["inspect", MODEL, "--report", "cut.tflite"], ["cut.tflite", "HTML"]),
        (["profile", MODEL, "--report", "cut.tflite/r.html"], ["not a folder"]),
        (["profile", MODEL, "--max-flash", "big"], ["--max-flash", "40K"]),
        (["profile", MODEL, "--input-layout", "chw"], ["--input-layout", "planar"]),
        (["profile", MODEL, "--board", "virtual-m0", "--max-latency", "5"], ["needs cycles"]),
        (["deploy", MODEL, "--board", "virtual-m0", "--max-latency", "5"], ["needs cycles"]),
        (["deploy", MODEL, "--min-accuracy", "0.9"], ["needs labels"]),
        (["deploy", MODEL, "--data", SAMPLES, "--min-accuracy", "90"], ["90%"]),
        (["bake"], ["bake"]),
    ],
)
def test_bad_input_gets_one_message_and_status_2(bad_files, capfd, arguments, named):
    assert main(list(map(str, arguments))) == 2
    out, err = capfd.readouterr()
    assert (out, err.count("Error:")) == ("", 1)
    assert all(word in err for word in named), err
    status, result = run_json(capfd, *arguments)
    assert status == result["exit_status"] == 2
    assert result["error"].splitlines()[0] in err
    assert not (bad_files / "out").exists()


def test_a_missing_emulator_is_board_trouble(monkeypatch, capfd):
    monkeypatch.setenv("PATH", "")
    status, result = run_json(capfd, "deploy", MODEL, "--board", "mps2-an386")
    assert status == 3
    assert "qemu-system-arm" in result["error"]


def test_deploy_to_board_prints_a_summary(capfd):
    assert deploy_to_board([str(MODEL), "--data", str(SAMPLES), "--samples", "4"]) == 0
    out = capfd.readouterr().out
    assert out.startswith("PASS  digits_int8.tflite on virtual-m4")
    assert all(words in out for words in ("4 of 4 samples", "Accuracy", "of 512 KiB", "modelled cycles"))


@pytest.mark.slow
def test_compile_writes_the_named_library(tmp_path, capfd):
    arguments = ["compile", MODEL, "--cpu", "cortex-m55", "--name", "kws", "--float-abi", "softfp"]
    status, result = run_json(capfd, *arguments, "-o", tmp_path)
    assert (status, result["float_abi"]) == (0, "softfp")
    assert sorted(result["files"]) == sorted(map(str, tmp_path.rglob("*.*")))
    assert f"KWS_ARENA_SIZE {result['arena']}" in (tmp_path / "kws.h").read_text()
    assert (tmp_path / "libkws.a").read_bytes().startswith(b"!<arch>")


def test_a_file_that_cannot_be_replaced_leaves_the_others_alone(tmp_path, capfd):
    (tmp_path / "model.h").write_text("old")
    (tmp_path / "libmodel.a").mkdir()
    assert run_json(capfd, "compile", MODEL, "--cpu", "cortex-m4", "-o", tmp_path)[0] == 2
    assert (tmp_path / "model.h").read_text() == "old"


def test_boards_lists_every_board(capfd):
    names = [board.name for board in tinykiln.list_boards()]
    assert [board["name"] for board in run_json(capfd, "boards")[1]["boards"]] == names
    assert main(["boards"]) == 0
    assert [line.split()[0] for line in capfd.readouterr().out.splitlines()[1:-2]] == names


@pytest.mark.parametrize("argument", ["--help", "boards"])
def test_quick_commands_import_nothing_heavy(argument):
    command = [sys.executable, "-X", "importtime", "-m", "tinykiln", argument]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "tvm", "unicorn"}


@pytest.mark.parametrize("command", ["deploy", "validate", "compile", "quantize", "inspect", "profile"])
def test_help_lists_each_flag_once_and_splits_none(command, capfd):
    assert main([command, "--help"]) == 0
    text = capfd.readouterr().out
    listed = re.findall(r"^  (?:-\w, )?(--[-\w]+)", text.partition("Arguments:")[2], re.MULTILINE)
    assert all(listed.count(flag_of(name)) == 1 for name in options_of(command))
    assert text.isascii()
    assert "Main options:" in text
    assert "-\n" not in text


def test_the_public_names_resolve():
    assert all(getattr(tinykiln, name).__doc__ for name in tinykiln.__all__)
    with pytest.raises(TypeError, match="nmae"):
        tinykiln.deploy(MODEL, nmae="x")


def test_control_characters_are_spelled_out(capfd):
    show(["layer \x1b[2J[bold]"])
    assert capfd.readouterr().out == "layer \\x1b[2J[bold]\n"


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it finds child processes in /proc")
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_no_emulator_behind(stop):
    needs.program("qemu-system-arm")
    command = [sys.executable, "-m", "tinykiln", "deploy", MODEL, "--board=mps2-an386", "--samples=5000"]
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    ) as process:
        next(line for line in process.stderr if line.startswith("Running"))
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
        process.send_signal(stop)
        assert process.stderr.read() == "Error: Interrupted.\n"
    assert process.returncode == 130
    assert children
    assert not any(Path("/proc", child).exists() for child in children)
