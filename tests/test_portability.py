"""Other consoles, locales and systems, as far as Linux can stand in for them."""

import ast
import io
import os
import shutil
import sys
from pathlib import Path

import pytest

from support import example, needs
from tinykiln.cli import main
from tinykiln.targets import toolchain

SOURCES = [
    path
    for folder in ("toolkit", "targets", "quantize", "firmware", "boards")
    for path in sorted((needs.CHECKOUT / folder).rglob("*.py"))
]
POSIX_MODULES = {"fcntl", "grp", "pty", "pwd", "resource", "termios", "tty"}
POSIX_NAMES = {
    *(f"os.{name}" for name in ("fork", "getuid", "geteuid", "killpg", "mkfifo", "setsid", "uname")),
    *(f"signal.{name}" for name in ("SIGALRM", "SIGHUP", "SIGKILL", "SIGPIPE", "alarm", "setitimer")),
    *("select.poll", "select.select", "socket.AF_UNIX", "tempfile.NamedTemporaryFile"),
}
"""Windows has the last, but cannot open such a file a second time; and it selects only sockets."""
POSIX_KEYWORDS = {"pass_fds", "preexec_fn", "dir_fd"}


def unportable(tree):
    for node in tree.body:  # an import inside a function may be for one system
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [node.module] if isinstance(node, ast.ImportFrom) else [x.name for x in node.names]
            yield from POSIX_MODULES.intersection(names)
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            yield from POSIX_NAMES & {f"{node.value.id}.{node.attr}"}
        elif isinstance(node, ast.Call):
            keywords = {each.arg for each in node.keywords}
            yield from POSIX_KEYWORDS & keywords
            least = {"read_text": 1, "write_text": 2}.get(getattr(node.func, "attr", None), 0)
            piped = any(x.arg == "text" and ast.unparse(x.value) == "True" for x in node.keywords)
            if "encoding" not in keywords and (len(node.args) < least or piped):
                yield f"text in the locale's encoding, line {node.lineno}"


@pytest.mark.slow
def test_the_source_uses_nothing_that_only_posix_or_one_locale_has():
    assert [(path, what) for path in SOURCES for what in unportable(ast.parse(path.read_bytes()))] == []


def test_the_check_of_the_source_sees_each_kind():
    source = "import fcntl\nos.fork()\nPopen(x, preexec_fn=f)\npath.write_text(x)\nrun(x, text=True)"
    assert len(list(unportable(ast.parse(source)))) == 5


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["cp1252", "cp932"])
def test_a_console_that_lacks_a_letter_still_gets_the_summary(tmp_path, encoding):
    name = "modèle 模型 \N{ROCKET}"
    model = shutil.copy(example.MODEL, tmp_path / f"{name}.tflite")
    console = io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)
    saved, sys.stdout, sys.stderr = (sys.stdout, sys.stderr), console, console
    try:
        statuses = [
            main(["compile", str(model), "--cpu", "cortex-m4", "-o", str(tmp_path / name)]),
            main(["inspect", str(tmp_path / f"no {name}.tflite")]),
        ]
    finally:
        sys.stdout, sys.stderr = saved
    assert statuses == [0, 2]
    assert b"no mod" in console.buffer.getvalue()


@pytest.mark.parametrize(
    ("platform", "variable"), [("linux", "HOME"), ("darwin", "XDG_CACHE_HOME"), ("win32", "LOCALAPPDATA")]
)
def test_zig_gets_another_cache_only_if_its_own_cannot_be_written(tmp_path, monkeypatch, platform, variable):
    for name in ("HOME", "XDG_CACHE_HOME", "LOCALAPPDATA", "ZIG_GLOBAL_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(toolchain, "sys", type("System", (), {"platform": platform}))
    assert os.access(toolchain._environment()["ZIG_GLOBAL_CACHE_DIR"], os.W_OK)
    monkeypatch.setenv(variable, str(tmp_path))
    assert toolchain._environment() is None
    monkeypatch.setenv(variable, str(Path(__file__, "home")))
    assert os.access(toolchain._environment()["ZIG_GLOBAL_CACHE_DIR"], os.W_OK)
