import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pytest

import tinykiln
from support.example import MODEL, SAMPLES
from tinykiln import cache
from tinykiln.boards import find_board
from tinykiln.cache import keys, remembered
from tinykiln.cache.store import Store
from tinykiln.cache.values import decode, encode
from tinykiln.cli import main
from tinykiln.cores import find_core
from tinykiln.flows import pipeline as flow
from tinykiln.formats import load_model
from tinykiln.graph import ElementType, Quantization, TensorType
from tinykiln.targets.options import BuildOptions


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty cache, which fills even if the checkout is edited while the test runs."""
    monkeypatch.setitem(vars(cache), "source_has_changed", lambda: False)
    monkeypatch.setenv("TINYKILN_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def entries(folder):
    return sorted(folder.glob("*/" + "?" * 64))


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_values_come_back_with_their_types():
    kind = TensorType(ElementType.INT8, (1, "S", None), Quantization((0.1,), (3,)))
    value = {
        1: [kind, b"\0", range(2, 9), frozenset({3})],
        "é\ud800": (float("inf"), True, np.float32(0.1), np.eye(2)),
    }
    assert repr(decode(encode(value))) == repr(value)


@pytest.mark.parametrize(
    "tag",
    [
        "os:system",
        "tinykiln.output.writing:Path",
        "tinykiln.output.writing:check_folder",
        "tinykiln.__main__:main",
    ],
)
def test_reading_calls_nothing_but_records(tag):
    with pytest.raises(ValueError):  # noqa: PT011
        decode(f'{{"{tag}": ["x"]}}'.encode())


def test_every_ingredient_changes_the_key(tmp_path):
    def edited(edit):
        graph = load_model(MODEL)
        edit(graph)
        return graph

    def weights(graph):
        node = next(node for node in graph.nodes if node.output.is_constant)
        node.op = replace(node.op, value=node.op.value ^ 1)

    options, board, file = BuildOptions(find_core("cortex-m4")), find_board("pico"), tmp_path / "vela.ini"
    file.write_text("one")
    different = [
        *(1, 1.0, True, "1", b"1", (1,), [1], ((1,), 2), (1, (2,)), {1: 2}, None, file),
        *(np.zeros(4, np.int8), np.zeros((2, 2), np.int8), np.zeros(4, np.uint8)),
        *(load_model(MODEL), edited(weights), edited(lambda g: g.outputs[0].annotations.update(name="x"))),
        *(options, *(replace(options, **{field.name: "other"}) for field in fields(options))),
        *(board, board.model_copy(update={"baud": 9600})),
    ]
    found = [keys.key_of(each) for each in different]
    file.write_text("two")
    assert len({None, keys.key_of(file), *found}) == len(different) + 2
    assert keys.key_of(load_model(MODEL)) in found
    assert keys.key_of(lambda: None) is keys.key_of(object()) is None


def test_the_key_covers_every_kind_of_source_and_the_dependencies():
    names = {"flows/build.py", "targets/compiler.py", "firmware/c/agent.c", "boards/pico/board.toml"}
    assert {f"tinykiln/{name}" for name in names} <= keys._source_files().keys()
    assert keys._versions().keys() >= {"apache-tvm", "ethos-u-vela", "ziglang", "numpy"}


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:-1] + b"9"])
def test_a_damaged_entry_is_made_again(folder, damage):
    assert [remembered(lambda n=n: n, "key") for n in (11, 12)] == [11, 11]
    [entry] = entries(folder)
    entry.write_bytes(damage(entry.read_bytes()))
    assert [remembered(lambda n=n: n, "key") for n in (13, 14)] == [13, 13]


def test_a_cache_that_cannot_be_written_is_no_error(folder):
    folder.write_text("a file")
    assert [remembered(lambda n=n: n, "key") for n in (1, 2)] == [1, 2]


def test_a_patch_turns_the_cache_off_in_tests(folder, monkeypatch):
    remembered(lambda: "stale", "key")
    monkeypatch.setattr(flow, "connect", None)
    assert remembered(lambda: "fresh", "key") == "fresh"


def test_the_least_recently_used_go_and_nothing_else(tmp_path):
    store = Store(tmp_path, 3500)
    for age, letter in enumerate("abc"):
        store.put(letter * 64, bytes(1000))
        os.utime(store.folder / (letter * 64), (age, age))
    for name in ("notes.txt", f"{'e' * 64}.{'0' * 16}.part"):
        (store.folder / name).write_bytes(bytes(9000))
        os.utime(store.folder / name, (0, 0))
    store.get("a" * 64)
    store.put("d" * 64, bytes(1000))
    store.put("f" * 64, bytes(9000))
    assert {path.name[:3] for path in store.folder.iterdir()} == {"aaa", "ccc", "ddd", "not", "CAC"}


def test_parallel_runs_read_an_entry_whole_or_not_at_all(tmp_path):
    store = Store(tmp_path, 50_000)

    def use(number):
        key, data = str(number % 4) * 64, bytes([number % 4]) * 20_000
        store.put(key, data)
        return store.get(key) in (data, None)

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(use, range(100)))


@pytest.mark.slow
def test_a_cached_library_still_gives_the_first_differing_layer(folder, monkeypatch):
    connect = flow.connect

    def connect_damaged(board, image, _on_step):
        data, start = bytearray(image.flash.data), image.objects["constants"] - image.flash.address
        data[start + 500 : start + 756] = bytes(256)
        return connect(board, replace(image, flash=replace(image.flash, data=bytes(data))))

    monkeypatch.setitem(vars(flow), "connect", connect_damaged)
    fresh = tinykiln.deploy(MODEL, samples=2)
    assert len(entries(folder)) == 2
    assert fresh.first_differing_layer
    assert tinykiln.deploy(MODEL, samples=2) == fresh


@pytest.mark.slow
def test_quantizing_is_reused_for_other_data_but_not_for_other_calibration(folder, tmp_path):
    def quantize(calibration, data):
        steps = []
        for name, count in (("c.npz", calibration), ("d.npz", data)):
            np.savez(tmp_path / name, **{key: value[:count] for key, value in np.load(SAMPLES).items()})
        result = tinykiln.quantize_model(
            MODEL.with_name("digits.onnx"),
            calibration=tmp_path / "c.npz",
            data=tmp_path / "d.npz",
            ranges="min-max",
            progress=lambda step, *_: steps.append(step),
        )
        return result, "Quantizing" in steps

    fresh, has_quantized = quantize(4, 5)
    assert has_quantized
    assert quantize(4, 5) == (fresh, False)
    other, has_quantized = quantize(4, 6)
    assert (other.samples, other.sha256, has_quantized) == (6, fresh.sha256, False)
    assert quantize(3, 5)[1]


@pytest.mark.slow
def test_builds_in_two_folders_are_identical_and_a_cached_one_needs_no_tvm(
    folder, tmp_path, monkeypatch, capfd
):
    words = ["deploy", MODEL.name, "--self-test", "-o", "out"]
    for name in ("first", "second é", "third"):
        (tmp_path / name).mkdir()
        shutil.copy(MODEL, tmp_path / name)
    monkeypatch.chdir(tmp_path / "first")
    assert main([*words, "--no-cache"]) == 0
    assert not folder.exists()
    monkeypatch.chdir(tmp_path / "second é")
    assert main([*words, "--cache-dir", str(tmp_path / "moved")]) == 0
    script = "import sys, tinykiln.cli as cli; sys.exit(cli.main() or 'tvm' in sys.modules)"
    third = subprocess.run(
        [sys.executable, "-c", script, *words, "--cache-dir", tmp_path / "moved"],
        cwd=tmp_path / "third",
        capture_output=True,
        text=True,
    )
    assert third.returncode == 0, third.stderr
    assert capfd.readouterr().out == third.stdout * 2
    assert contents(tmp_path / "first") == contents(Path()) == contents(tmp_path / "third")
    assert b"tinykiln-" not in Path("out/firmware.elf").read_bytes()
