"""A sample of `python -m benchmarks.fuzz` and of `python -m benchmarks.fuzz.files`."""

import os
import subprocess
import sys
from contextlib import suppress

import pytest

from benchmarks.fuzz.readers import readers
from support import cores, needs
from tinykiln.errors import InputError

SCRIPT = """
from benchmarks.fuzz import campaign, cases

for trial in campaign.run_cases(range(48), cases.exported_models(), deploy_every=4):
    print(trial.command, trial.outcome.kind, trial.number, sep=",")
"""


ENDINGS = """
import os, signal
from benchmarks.fuzz import capped

capped.CPU_SECONDS = 0.2
works = [
    lambda: print("Error: no") or 2,
    lambda: 1 // 0,
    int,
    lambda: os.kill(os.getpid(), signal.SIGSEGV),
    lambda: os._exit(0),
    lambda: sum(range(10**12)),
    lambda: len(bytearray(capped.MEMORY)) * 0,
    int,
]
print(*(outcome.kind for outcome in capped.run(works)), sep=",")
"""
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and Linux's caps")


@on_linux
def test_each_case_of_a_fork_gets_its_own_ending():
    kinds = subprocess.check_output([sys.executable, "-c", ENDINGS], cwd=needs.CHECKOUT, text=True)
    assert kinds.strip().split(",") == ["status 2", "fault", "success", *["fault"] * 4, "success"]


@pytest.mark.slow
@on_linux
def test_damaged_models_end_in_success_or_a_message():
    """In a process of its own, since the cap on memory counts all that a test worker has loaded."""
    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    lines = subprocess.check_output(
        [sys.executable, "-c", SCRIPT], cwd=needs.CHECKOUT, env=one_thread, text=True
    )
    ends = {tuple(line.split(",")[:2]) for line in lines.splitlines()}
    assert {("inspect", "status 2"), ("inspect", "success"), ("deploy", "success")} <= ends, lines
    assert "fault" not in lines


@pytest.mark.slow
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_every_other_file_is_read_or_refused_when_damaged_and_refused_past_its_limit(tmp_path):
    """One test, so that one worker makes the valid files."""
    for number, reader in enumerate(readers()):
        path = reader.laid_out(tmp_path / str(number) / "case")
        reader.read(path)
        for seed in cores.seeds(15):
            path.write_bytes(reader.damaged(seed))
            with suppress(InputError):
                reader.read(path)
        if reader.most_bytes and sys.platform == "linux":  # where such a file takes no room
            path.write_bytes(reader.data)
            os.truncate(path, reader.most_bytes + 1)
            with pytest.raises(InputError, match=f"{reader.most_bytes + 1:,}.*limit.*{reader.most_bytes:,}"):
                reader.read(path)
            path.unlink()
