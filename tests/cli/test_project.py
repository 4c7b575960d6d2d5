import json
import subprocess
import sys
from pathlib import Path

import pytest
from typer.main import get_command

import tinykiln
from support.example import MODEL, run_json
from tinykiln.cli import deploy_to_board, main
from tinykiln.cli.commands import app


class Called(Exception):
    pass


@pytest.fixture
def given(tmp_path, monkeypatch):
    """Runs a command beside a project file, and gives the keywords that reach the Python API."""

    def flow(model, *, progress, **keywords):
        raise Called({"model": model} | {key: value for key, value in keywords.items() if value})

    for name in ("deploy", "validate", "profile", "compile_model", "quantize_model", "inspect_model"):
        monkeypatch.setitem(vars(tinykiln), name, flow)
    monkeypatch.chdir(tmp_path)

    def run(text, line, file="tinykiln.toml", program=main):
        Path(file).parent.mkdir(exist_ok=True)
        Path(file).write_bytes(text.encode())
        with pytest.raises(Called) as called:
            program(line.split())
        return called.value.args[0]

    return run


@pytest.mark.sampled
@pytest.mark.parametrize("command", ["deploy", "validate", "profile", "compile", "quantize", "inspect"])
def test_every_flag_is_a_key_with_the_same_effect(given, command):
    keys, words = [], []
    for parameter in get_command(app).commands[command].params:
        flag, kind = parameter.opts[-1], parameter.type_descriptor.annotation
        asked = ("--unlock", "--overwrite-bootloader", "--cache-dir")
        if flag not in ("model", *asked, "--cache", "--project", "--no-project"):
            value = {bool: True, int: 3}.get(kind, "x.html")
            keys.append(f"{flag[2:]} = {json.dumps(value)}")
            words.append(flag if value is True else f"{flag} {value}")
    text = "\n".join([f"[{command}]", "model = 'm'", *keys]).replace('board = "x.html"', 'board = "pico"')
    line = " ".join([command, "m", *words]).replace("--board x.html", "--board pico")
    assert given(text, command) == given("not read", f"{line} --no-project")


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("text", "line", "expected"),
    [
        ("name='a'\n[inspect]\nname='b'", "inspect", {"name": "b"}),
        ("name='a'\n[compile]\nname='b'", "inspect", {"name": "a"}),
        ("[inspect]\nname='b'", "inspect --name c", {"name": "c"}),
        ("samples=3", "inspect", {}),
        ("board='pico'", "inspect --cpu m4", {"cpu": "m4"}),
        ("cpu='m4'", "inspect --board pico", {"board": "pico"}),
        ("board='pico'\n[inspect]\ncpu='m4'", "inspect", {"cpu": "m4"}),
        ("board='pico'\nport='COM3'", "deploy --board microbit", {"board": "microbit"}),
        ("board='pico'\nport='COM3'", "deploy --board pico", {"board": "pico", "port": "COM3"}),
        ("npu='u55-128'\nmemory-mode='X'", "inspect --npu none", {"npu": "none"}),
        ("tune=true", "inspect --no-tune", {}),
        ("no-tune=true", "inspect", {}),
        ("state=['a=b','c=d']", "inspect --state e=f", {"state": ["e=f"]}),
        ("board='pico'\noutput='build'", "quantize -o q.tflite", {"output": Path("q.tflite")}),
        ("optimize='ram'\nmean=3", "deploy .", {"model": Path(), "mean": "3"}),
        ("\ufeff[INSPECT]\r\nMax_RAM=4096\r\n--Color='bgr'", "inspect", {"max_ram": "4096", "colour": "bgr"}),
        ("mean=[0.5,1]\nlabels=['a,b','c']", "inspect", {"mean": "0.5,1", "labels": '"a,b",c'}),
        ("input-shape=[1,8]\nint16='x'", "inspect", {"input_shape": ["1,8"], "int16": ["x"]}),
        ("input-shape={x=[1,8]}", "inspect", {"input_shape": ["x=1,8"]}),
        ("unlock=true", "deploy --unlock", {"unlock": True}),
    ],
)
def test_what_reaches_the_flow(given, text, line, expected):
    bom = "\ufeff" * text.startswith("\ufeff")
    assert (
        given(f"{bom}format=1\nmodel='m'\n{text.removeprefix(bom)}", line) == {"model": Path("m")} | expected
    )


def test_paths_are_relative_to_the_file_and_the_output_names_it(given, capfd):
    text = "model='nets\\m.onnx'\ndata='d'\nlabels='names.txt'\nboard='own.toml'"
    found = given(text, "validate --project sub -o out", "sub/tinykiln.toml")
    paths = {key: Path(value).as_posix() for key, value in found.items()}
    assert paths == {
        "model": "sub/nets/m.onnx",
        "data": "sub/d",
        "labels": "sub/names.txt",
        "board": "sub/own.toml",
        "output": "out",
    }
    assert f"Using {Path('sub/tinykiln.toml')}: " in capfd.readouterr().err


def test_deploy_to_board_takes_the_deploy_table(given):
    found = given("[deploy]\nsamples=2\n[compile]\ncpu='m4'", "m", program=deploy_to_board)
    assert found == {"model": Path("m"), "samples": 2}


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("max-rom=1", "Did you mean max-ram?"),
        ("[compile]\noptimise='ram'", "Did you mean optimize?"),
        ("[deplyo]", "Did you mean deploy?"),
        ("[deploy]\nagent=true", "no option of `tinykiln deploy`"),
        ("deploy=1", "must be a table"),
        ("samples='8'", "a whole number"),
        ("samples=true", "a whole number"),
        ("tune='yes'", "true or false"),
        ("data=3", "a path"),
        ("board=['pico']", "text in quotes"),
        ("max-ram=1\nMAX_RAM=2", "the same key"),
        ("colour='rgb'\ncolor='bgr'", "a second time"),
        ("format=2", "upgrade"),
        ("board=pico", "line 1"),
        ("a=" + "[" * 5000, "nests its keys"),
        ("unlock=true", "give --unlock on the command line"),
        ("overwrite-bootloader=true", "give --overwrite-bootloader on the command line"),
        ("cache-dir='here'", "give --cache-dir here on"),
        ("port='spy://loop://?file=notes.txt'", "overwrite"),
        ("board='own.toml'", "runs the program `tool --flash`"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_file_is_one_clear_error(tmp_path, monkeypatch, capfd, text, said):
    monkeypatch.chdir(tmp_path)
    Path("tinykiln.toml").write_text(text)
    Path("own.toml").write_text(
        "format=1\nextends='pico'\n[flasher]\nkind='command'\narguments=['tool','--flash']"
    )
    status, result = run_json(capfd, "deploy", "absent.tflite")
    assert status == 2
    assert result["error"].startswith("tinykiln.toml")
    assert said in f"{result['error']} {result['remedy']}"
    assert main(["deploy", "--help"]) == 0


def test_the_file_can_ask_for_json(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    Path("tinykiln.toml").write_text(f"json=true\nmodel='{MODEL}'\nsamples=0")
    assert main(["deploy"]) == 2
    assert "at least 1 sample" in json.loads(capfd.readouterr().out)["error"]


def test_help_and_boards_import_nothing_heavy():
    script = (
        "import sys, tinykiln.cli as cli; cli.main(['--help']); cli.main(['boards']);"
        "sys.exit(' '.join({'numpy', 'pydantic', 'rich', 'filelock'} & sys.modules.keys()) or 0)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert all(f"{board.name} " in done.stdout for board in tinykiln.list_boards())
