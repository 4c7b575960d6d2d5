import itertools
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tinykiln.errors import InputError
from tinykiln.output.writing import check_folder, write_files

KEPT = {"own.c": b"the user's", "same.txt": b"same"}
OLD = {"m.json": b"old", "m.h": b"old", "libm.a": b"old", "pack/gone.c": b"old"}
NEW = {"m.json": b"new", "m.h": b"new", "libm.a": b"new", "pack/deep/added.c": b"new"}


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def update(folder):
    write_files(folder, NEW | {"same.txt": b"same"}, ["pack/gone.c"])


def states_during(work, folder, copies):
    """Copies of the folder as a kill would leave it, before each rename and removal."""
    found = []

    def copying(plain):
        def step(*arguments, **keywords):
            found.append(shutil.copytree(folder, copies / str(len(found))))
            return plain(*arguments, **keywords)

        return step

    with pytest.MonkeyPatch.context() as patch:
        for name in ("replace", "unlink"):
            patch.setattr(os, name, copying(getattr(os, name)))
        work(folder)
    return found


@pytest.mark.slow
def test_a_kill_at_any_point_leaves_no_mix_and_the_next_run_puts_it_right(tmp_path):
    write_files(tmp_path / "out", KEPT | OLD)
    states = states_during(update, tmp_path / "out", tmp_path / "killed")
    assert contents(tmp_path / "out") == KEPT | NEW
    assert len(states) > len(OLD) + len(NEW)
    for folder in states:
        seen = {name: data for name, data in contents(folder).items() if not name.startswith(".")}
        assert seen.items() >= KEPT.items()
        assert not {b"old", b"new"} <= set(seen.values())
        assert "m.json" not in seen or seen in (KEPT | OLD, KEPT | NEW)
        killed_again = states_during(check_folder, folder, tmp_path / "again" / folder.name)
        assert contents(folder) == KEPT | OLD or contents(folder) == seen == KEPT | NEW
        for each in killed_again:
            check_folder(each)
            assert contents(each) == contents(folder)
            assert not list(each.glob(".*"))


@pytest.mark.parametrize(("fault", "raised"), [(OSError, InputError), (KeyboardInterrupt, KeyboardInterrupt)])
def test_a_fault_at_any_rename_is_undone_at_once(tmp_path, monkeypatch, fault, raised):
    write_files(tmp_path, KEPT | OLD)
    plain = os.replace
    for failing in range(len(OLD) + len(NEW) + 2):
        calls = itertools.count(-failing)

        def replace(source, target, calls=calls):
            if next(calls) == 0:
                raise fault
            plain(source, target)

        monkeypatch.setattr(os, "replace", replace)
        with pytest.raises(raised):
            update(tmp_path)
        assert contents(tmp_path) == KEPT | OLD


def test_parallel_writers_take_turns(tmp_path):
    builds = [dict.fromkeys(NEW, bytes([number])) for number in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda files: write_files(tmp_path, files), builds))
    assert contents(tmp_path) in builds


def test_a_list_of_moves_cannot_reach_outside_the_folder(tmp_path):
    (staging := tmp_path / "out" / ".tinykiln-staging").mkdir(parents=True)
    (staging / "moves-1.json").write_text('["../notes.txt"]')
    Path(tmp_path, "notes.txt").write_text("kept")
    check_folder(tmp_path / "out")
    assert contents(tmp_path) == {"notes.txt": b"kept"}
