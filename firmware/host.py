"""Builds C that runs on this machine: an emulator's helpers, and the portable code of a model."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from pathlib import Path

import platformdirs

from tinykiln.boards import Board
from tinykiln.boards.board import HEADERS
from tinykiln.errors import BoardError
from tinykiln.firmware.bases import bases_source, lone_arena, run_symbol
from tinykiln.firmware.image import Image, Segment
from tinykiln.targets.library import Library
from tinykiln.targets.toolchain import room_explained, run_zig, scratch_folder

_FLAGS = [
    *("-std=c11", "-O2", "-Wall", "-Wextra", "-Werror"),
    *("-shared", "-fPIC", "-ffreestanding", "-mcpu=baseline"),
]
_SUFFIX, _SYSTEM_FLAGS = {
    "darwin": (".dylib", ["-undefined", "dynamic_lookup"]),
    "win32": (".dll", []),
}.get(
    sys.platform, (".so", ["-nostdlib", "-fno-stack-protector"])
)  # zig is slow to build a C library's stubs


def host_image(library: Library, board: Board) -> Image:
    """For the board `host`, whose flash is a shared library."""
    macros = {
        "RESET": f"{library.name}_reset",
        "RUN": run_symbol(library),
        "BASES": len(library.bases),
        "ARENA_SIZE": lone_arena(library),
        "STATE_SIZE": library.state,
        "ALIGNMENT": library.alignment,
    }
    flags = [f"-DTARGET_{name}={value}" for name, value in macros.items()]
    flags += [f"-I{HEADERS}", f"-I{Path(__file__).with_name('c')}"]
    with scratch_folder() as folder:
        (folder / "library.c").write_bytes(
            library.archive + bases_source(library).encode() * bool(library.bases)
        )
        shared = _compile(folder, "model", "-s", *flags, "library.c", *board.driver.sources)
    ram = library.ram + library.frame
    return Image(Segment(0, shared), None, library.digest, ram, range(library.stack), (), ())


def host_library(source: Path, *flags: str) -> AbstractContextManager[Path]:
    return loadable(source.stem, _build(source, flags))


@contextmanager
def loadable(name: str, library: bytes) -> Iterator[Path]:
    """A shared library, where it can be loaded. The temporary folder may be mounted so that nothing runs."""
    for parent in filter(os.path.isdir, (tempfile.gettempdir(), platformdirs.user_cache_dir())):
        if not os.access(parent, os.W_OK):
            continue
        with tempfile.TemporaryDirectory(
            prefix="tinykiln-", dir=parent, ignore_cleanup_errors=True
        ) as folder:
            path = Path(folder, name + _SUFFIX)
            with room_explained():
                path.touch(0o700)
                path.write_bytes(library)
            if os.access(path, os.X_OK):
                yield path
                return
    raise BoardError(
        "A board that runs on this computer needs a temporary folder from which programs may run.",
        "Name one in the environment variable TMPDIR.",
    )


@cache
def _build(source: Path, flags: tuple[str, ...]) -> bytes:
    with scratch_folder() as folder:
        return _compile(folder, source.stem, *flags, source)


def _compile(folder: Path, name: str, *arguments: str | Path) -> bytes:
    run_zig("cc", *_FLAGS, *_SYSTEM_FLAGS, *arguments, "-o", name + _SUFFIX, cwd=folder)
    return (folder / (name + _SUFFIX)).read_bytes()
