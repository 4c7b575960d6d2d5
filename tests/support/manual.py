"""Running the commands that a manual shows."""

import shlex
import shutil
from pathlib import Path

from support.needs import CHECKOUT
from tinykiln.boards import find_board

BUNDLED = ("examples/", "tests/models/")


def enter_copy_of_bundled_files(folder, monkeypatch):
    for each in BUNDLED:
        shutil.copytree(CHECKOUT / each, folder / each)
    monkeypatch.chdir(folder)


def is_synopsis(line):
    return "MODEL" in line or "DIR" in line


def runs_here(line, chips=()):
    """`chips` are those that the caller simulates behind a probe."""
    _, command, *arguments = shlex.split(line)
    if not arguments:
        return command == "boards"  # `doctor` would look at the probes of whoever runs the tests
    board = arguments[arguments.index("--board") + 1] if "--board" in arguments else "virtual-m4"
    if not (arguments[0].startswith(BUNDLED) or Path(arguments[0]).is_dir()):
        return False
    is_other_chip = "--chip" in arguments and arguments[arguments.index("--chip") + 1] not in chips
    is_real = "--port" in arguments or is_other_chip or not find_board(board).emulator
    needs_hardware = command not in ("compile", "inspect") and is_real
    return not needs_hardware and "--tune" not in arguments
