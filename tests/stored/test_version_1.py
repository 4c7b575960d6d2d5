"""What commit dbaae18 wrote still opens, and what its manual showed still runs. make.py wrote the archive."""

import doctest
import json
import shlex
import shutil
import zipfile
from pathlib import Path

import pytest

import tinykiln
from support import handmade
from support.example import MODEL, SAMPLES, run_json
from support.manual import enter_copy_of_bundled_files, is_synopsis, runs_here
from tinykiln.boards import find_board
from tinykiln.cli import main
from tinykiln.firmware import build_image
from tinykiln.testing.rack import read_rack


@pytest.fixture
def stored(tmp_path):
    with zipfile.ZipFile(Path(__file__).with_name("version_1.zip")) as archive:
        archive.extractall(tmp_path / "stored")
    return tmp_path / "stored"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["plain", "quantized", "streamed", "recurrent", "npu"])
def test_a_folder_validates_as_it_is(stored, name):
    folder = stored / "folders" / name
    (archive,) = folder.glob("*.a")
    before = archive.read_bytes()
    result = tinykiln.deploy(folder, samples=3, output=folder)
    assert (result.failures, result.source_check, archive.read_bytes()) == ((), "match", before)
    assert not list(folder.rglob("*.bak"))


@pytest.mark.slow
def test_a_folder_is_renewed_and_its_verdict_keeps_every_field(stored):
    folder = stored / "folders" / "quantized"
    old = json.loads((folder / "verdict.json").read_text())
    shutil.copy(folder / "digits_quantized.tflite", model := stored / "kept.tflite")
    assert tinykiln.deploy(model, data=SAMPLES, samples=20, output=folder).accuracy >= 0.9
    new = json.loads((folder / "verdict.json").read_text())
    assert (old.keys() - new.keys(), new["format"]) == (set(), old["format"])
    assert not list(folder.rglob("*.bak"))


def test_board_files_open(stored):
    for path in stored.glob("boards/*/board.toml"):
        old, new = find_board(path), find_board(path.parent.name)
        assert (old.cpu, old.flash.origin, old.flasher) == (new.cpu, new.flash.origin, new.flasher)
    assert find_board(stored / "shown/boards-0.toml").ram.size == 16 << 10


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "code", "name"),
    [("own-board-0", "own-board-1", "power.c"), ("own-board-2", "own-board-3", "uart.c")],
)
def test_a_board_with_its_own_c_builds(stored, keys, code, name):
    shutil.copy(stored / f"shown/{code}.c", stored / "shown" / name)
    board = find_board(stored / f"shown/{keys}.toml")
    assert build_image(handmade.library(board.cpu), board).flash.data


def test_rack_files_open(stored):
    (stored / "shown/boards").mkdir()
    shutil.copy(stored / "shown/boards-0.toml", stored / "shown/boards/sensor.toml")
    for rack in (stored / "testing/rack.toml", stored / "shown/testing-0.toml"):
        assert read_rack(rack)[0].probe == "683000001"


@pytest.mark.slow
def test_the_project_file_compiles(stored, capfd):
    shown = stored / "shown"
    for path, source in (("models/kws.onnx", "digits.onnx"), ("data/calibration.npz", "calibration.npz")):
        (shown / path).parent.mkdir()
        shutil.copy(MODEL.with_name(source), shown / path)
    assert run_json(capfd, "compile", "--project", shown / "projects-0.toml")[0] == 0
    assert (shown / "firmware/kws/zephyr/kws/libkws.a").is_file()


@pytest.mark.parametrize("page", ["graph", "gradients"])
def test_the_python_examples_run(stored, page):
    blocks = sorted(stored.glob(f"shown/{page}-*.pycon"), key=lambda path: (len(path.name), path.name))
    (joined := stored / "page.txt").write_text("\n".join(path.read_text() for path in blocks))
    result = doctest.testfile(str(joined), module_relative=False)
    assert (result.failed, result.attempted > 20) == (0, True)


@pytest.mark.slow
def test_the_commands_run(stored, tmp_path, monkeypatch, capfd):
    enter_copy_of_bundled_files(tmp_path, monkeypatch)
    ran = 0
    for line in (stored / "shown/commands.txt").read_text().splitlines():
        if not is_synopsis(line) and runs_here(line):
            if "-o out" in line:
                shutil.rmtree("out", ignore_errors=True)
            status, ran = main(shlex.split(line)[1:]), ran + 1
            assert status == 0, f"{line}\n{capfd.readouterr()}"
    assert ran >= 20
