"""Tells a fault in a user's C file or board file from a bug of ours, by what the compiler said."""

import re
from collections.abc import Sequence
from pathlib import Path

from tinykiln.boards.board import DRIVERS, Board
from tinykiln.errors import InputError

COMPILER_ERROR = re.compile(r"^(.+?):(\d+):\d+: (?:fatal )?error: (.*)", re.MULTILINE)
LINKER_ERROR = re.compile(r"error: (undefined|duplicate) symbol: (\S+)")
HOOK = rb"\bkiln_\w+"
GUIDE = "docs/boards.md says what a board's files must define."


def check_hooks(file: Path, folders: Sequence[Path]) -> None:
    """The linker would drop a misspelt optional function without a word."""
    headers = [path for folder in folders for path in folder.glob("*.h")]
    known = {name for path in headers for name in re.findall(HOOK, path.read_bytes())}
    for name in re.findall(rb"(%b)\s*\([^()]*\)\s*\{" % HOOK, file.read_bytes()):
        if name not in known:
            raise InputError(f"{file} defines {name.decode()}, which the firmware never calls.", GUIDE)


def check_driver(board: Board, said: str, has_helpers: bool) -> None:
    """Raise InputError if the board's files are why a build failed.

    Without `has_helpers`, the compiler's arithmetic routines were left out, and may be all that is missing.
    """
    file = board.driver.file
    if found := COMPILER_ERROR.search(said):
        path, line, cause = found.groups()
        if Path(path).parent.resolve() == DRIVERS.resolve():
            raise _unsuitable(board, cause)
        if file:
            message = f"{path}, line {line}, does not compile: {cause}."
            raise InputError(message, f"Correct it. Warnings count as errors, and there is no libc. {GUIDE}")
    if file is None:
        return
    symbols = LINKER_ERROR.findall(said)
    if twice := [name for kind, name in symbols if kind == "duplicate"]:
        remedy = 'Rename or remove it. To replace the built-in driver, set driver.name = "custom".'
        raise InputError(f"{file} defines {', '.join(twice)}, which the firmware already has.", remedy)
    if absent := [name for _, name in symbols if has_helpers or name.startswith("kiln_")]:
        raise InputError(f"{file} does not define {', '.join(absent)}.", GUIDE)
    if has_helpers:
        cause = next((line for line in said.splitlines() if "error" in line), said)
        raise InputError(f"The firmware does not build with {file}: {cause.strip()}.", GUIDE)


def _unsuitable(board: Board, cause: str) -> InputError:
    if found := re.match(r"use of undeclared identifier '([A-Z0-9_]+)'", cause):
        cause = f"driver.defines needs {found[1]}"
    cause = re.sub(r"^static assertion failed(?: due to requirement '.*?')?: ", "", cause)
    return InputError(
        f"The file of {board.name} does not suit the driver {board.driver.name}: {cause}.", GUIDE
    )
