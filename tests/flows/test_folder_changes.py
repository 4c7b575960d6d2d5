"""An output folder loses no file of the user's, and holds no verdict or firmware of another library."""

import errno
import json
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from flows.test_staging import states_during

import tinykiln
from support.example import MODEL, SAMPLES, run_json
from support.options import recorded
from tinykiln.errors import InputError
from tinykiln.flows.folder.export import plan_copy, plan_export, plan_failure
from tinykiln.flows.folder.exported import open_exported
from tinykiln.formats import load_model
from tinykiln.formats.tflite import serialize
from tinykiln.output.writing import write_output
from tinykiln.targets.packages.manifest import read_library, read_manifest, sha256

IMAGES = ("firmware.elf", "firmware.hex", "firmware.bin")


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deployed")
    assert tinykiln.deploy(MODEL, samples=1, output=folder).passed
    return folder


@pytest.fixture(scope="module")
def build(deployed):
    """Libraries that differ by `version`, without compiling each."""
    library = read_library(deployed)
    return lambda version, name="model": replace(
        library, name=name, archive=library.archive + f"{name}{version}".encode()
    )


def verdict(library, word="pass"):
    fields = {"format": 1, "tinykiln": "0", "verdict": word, "library_sha256": library.digest.hex()}
    return {"verdict.json": json.dumps(fields | {"files": []}).encode()}


def write(folder, library, model=MODEL, images=IMAGES, judged=True, quantized=None, **options):
    export = plan_export(folder, library, model, {}, quantized or {}, with_model=True, **options)
    export.write(dict.fromkeys(images, library.digest) | (verdict(library) if judged else {}))
    return export.notes


def fail(folder, library, model=MODEL):
    plan_failure(folder, library, model).write(verdict(library, "fail"))


def assert_nothing_stale(folder):
    libraries = {sha256(path.read_bytes()) for path in folder.glob("lib*.a")}
    about = {json.loads(path.read_bytes())["library_sha256"] for path in folder.glob("*verdict.json")}
    about |= {path.read_bytes().hex() for path in folder.glob("firmware.*")}
    assert len(libraries | about) <= 1


def retrained(tmp_path, version=2):
    (path := tmp_path / f"v{version}" / MODEL.name).parent.mkdir()
    path.write_bytes(MODEL.read_bytes() + bytes(4 * version))
    return path


@pytest.mark.parametrize("is_given", [True, False])
def test_the_users_model_in_the_folder_stays_theirs(build, tmp_path, is_given):
    own = Path(shutil.copy(MODEL, tmp_path))
    write(tmp_path, build(1), own if is_given else MODEL)
    for version in (2, 3):
        write(tmp_path, build(version), newer := retrained(tmp_path, version))
        assert own.read_bytes() == MODEL.read_bytes()
        assert open_exported(tmp_path).model.read_bytes() == newer.read_bytes()
    assert not list(tmp_path.glob("*.bak"))


@pytest.mark.parametrize("from_folder", [False, True])
def test_every_file_of_the_users_is_kept_and_named(build, tmp_path, from_folder):
    def export(folder):
        if not from_folder:
            return write(folder, build(1), quantized={"q.tflite": b"q"}, packages=["zephyr"], agent=True)
        plan = plan_copy(folder, open_exported(tmp_path / "library"))
        plan.write(dict.fromkeys(IMAGES, b"image") | verdict(build(1)))
        return plan.notes

    write(tmp_path / "library", build(1))
    export(tmp_path / "first")
    own = {path: f"my {path}".encode() for path in [*contents(tmp_path / "first"), f"model_{MODEL.name}"]}
    for path, data in own.items():
        (tmp_path / "own" / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "own" / path).write_bytes(data)
    notes, after = " ".join(export(tmp_path / "own")), contents(tmp_path / "own")
    for path, data in own.items():
        assert after[path] == data or (after[f"{path}.1.bak"] == data and f"{path}.1.bak" in notes)
    assert read_library(tmp_path / "own") == build(1)
    export(tmp_path / "own")
    assert contents(tmp_path / "own") == after


def test_a_verdict_and_firmware_stay_only_with_their_library(build, tmp_path):
    write(tmp_path, build(1), images=(*IMAGES, "firmware.uf2"))
    before = contents(tmp_path)
    write(tmp_path, build(1), images=(), judged=False)
    assert contents(tmp_path) == before
    write(tmp_path, build(2))
    assert not (tmp_path / "firmware.uf2").exists()
    (tmp_path / "firmware.hex").write_bytes(b"signed")
    assert "verdict.json" in " ".join(write(tmp_path, build(3), images=(), judged=False))
    assert [path for path in contents(tmp_path) if path.startswith(("firmware", "verdict"))] == [
        "firmware.hex"
    ]


def test_a_failed_verdict_sets_the_earlier_library_aside_whole(build, tmp_path):
    write(tmp_path, build(1), packages=["zephyr"])
    before = contents(tmp_path)
    fail(tmp_path, build(2))
    assert {path.name for path in tmp_path.iterdir()} == {"verdict.json", "model.1.bak"}
    assert contents(tmp_path / "model.1.bak") == before
    write(tmp_path, build(1))
    assert contents(tmp_path).items() > before.items()
    fail(tmp_path, build(1))
    assert read_library(tmp_path) == build(1)
    assert json.loads((tmp_path / "verdict.json").read_bytes())["verdict"] == "fail"
    fail(tmp_path, build(2), tmp_path / MODEL.name)
    assert (tmp_path / MODEL.name).exists()


def test_libraries_that_share_a_folder_each_keep_a_verdict(build, tmp_path):
    def verdicts():
        return {path.name: path.read_bytes() for path in tmp_path.glob("*verdict.json")}

    wake, kws = build(1, "wake"), build(1, "kws")
    of_wake, of_kws = (verdict(each)["verdict.json"] for each in (wake, kws))
    write(tmp_path, wake)
    write(tmp_path, kws)
    assert verdicts() == {"verdict.json": of_kws, "kws.verdict.json": of_kws, "wake.verdict.json": of_wake}
    write(tmp_path, build(2, "kws"), images=(), judged=False)
    assert verdicts() == {"wake.verdict.json": of_wake}
    fail(tmp_path, build(3, "kws"))
    assert verdicts()["wake.verdict.json"] == of_wake
    assert open_exported(tmp_path).library == wake
    assert (tmp_path / "CMakeLists.txt").exists()


@pytest.mark.parametrize("change", [write, fail, lambda *both: write(*both, images=(), judged=False)])
def test_a_kill_at_any_point_leaves_nothing_stale(build, tmp_path, change):
    write(tmp_path / "out", build(1), images=(*IMAGES, "firmware.uf2"))
    for folder in states_during(lambda out: change(out, build(2)), tmp_path / "out", tmp_path / "killed"):
        assert_nothing_stale(folder)


def without_later_fields(path):
    manifest = json.loads(path.read_bytes())
    del manifest["firmware"], manifest["model_copied"]
    path.write_text(json.dumps(manifest))


def test_a_folder_whose_manifest_records_no_firmware_is_known_as_ours(deployed, build, tmp_path):
    folder = shutil.copytree(deployed, tmp_path / "out")
    without_later_fields(folder / "model.json")
    (folder / "firmware.uf2").write_bytes(b"mine")
    write(folder, build(2), retrained(tmp_path), images=(), judged=False)
    left = contents(deployed).keys() - {*IMAGES, "verdict.json", "portable/model.c"} | {"firmware.uf2"}
    assert contents(folder).keys() == left


def test_a_stream_records_its_edges_and_a_manifest_without_them_is_continuous(build, tmp_path):
    plan_export(tmp_path, build(1), MODEL, recorded({"stream": 0, "accuracy_output": 0}), {}).write({})
    restored = open_exported(tmp_path).restored
    assert (restored["stream_edges"], restored["accuracy_output"]) == ("window", 0)
    older = read_manifest(tmp_path).model_copy(update={"options": {"stream": 0}})
    (tmp_path / "model.json").write_bytes(older.to_bytes())
    assert open_exported(tmp_path).restored["stream_edges"] == "continuous"


def test_one_output_file_is_replaced_only_if_tinykiln_made_it(deployed, tmp_path):
    report = tmp_path / "r.html"
    tinykiln.write_report(tinykiln.deploy(deployed, samples=1, data=SAMPLES), report)
    for path, ours in ((report, report.read_bytes()), (tmp_path / "q.tflite", serialize(load_model(MODEL)))):
        path.write_bytes(theirs := ours.replace(b"tinykiln", b"somebody"))
        assert f"{path.name}.1.bak" in write_output(path, ours)
        assert write_output(path, ours + b"\0") == ""
        assert [each.read_bytes() for each in tmp_path.glob(f"{path.name}.*")] == [theirs]


@pytest.mark.slow
@pytest.mark.parametrize("where", ["python", "zig"])
def test_a_full_temporary_folder_is_bad_input(where, tmp_path, monkeypatch, capfd, no_cache):
    def refuse(*arguments, **keywords):
        if where == "python":
            raise OSError(errno.ENOSPC, "No space left on device")
        return subprocess.CompletedProcess([], 1, "", "error: NoSpaceLeft")

    monkeypatch.setattr(*((Path, "write_bytes") if where == "python" else (subprocess, "run")), refuse)
    status, result = run_json(capfd, "compile", MODEL, "--cpu", "m4", "-o", tmp_path)
    assert (status, "TMPDIR" in result["remedy"]) == (InputError.exit_status, True)
