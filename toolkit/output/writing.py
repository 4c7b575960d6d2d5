"""Writes a command's files so that a failure leaves the old ones whole."""

import os
import struct
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from tinykiln.errors import InputError
from tinykiln.output.staging import recover, replace_files, sole_use

REMEDY = "Give the output another folder."
_REPORT_FOOTER = b"<p>Made by tinykiln "


@contextmanager
def explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.", REMEDY) from None


def _try_writing(folder: Path) -> None:
    if sys.platform == "win32":  # where tempfile takes a refusal for a name in use, and tries billions more
        probe = folder / f".tinykiln-{os.urandom(8).hex()}"
        os.close(os.open(probe, os.O_CREAT | os.O_EXCL | os.O_WRONLY | os.O_TEMPORARY))
    else:
        tempfile.TemporaryFile(dir=folder).close()


def check_folder(folder: Path) -> None:
    """Refuse a folder that cannot be written, before any slow work and without making it.

    What a killed run left there is put right, so that the rest of this run sees the earlier output.
    """
    with explained(folder):
        existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        if not existing.is_dir():
            raise InputError(f"{existing} is a file, not a folder.", REMEDY)
        _try_writing(existing)
        recover(folder)


def check_report_path(path: Path) -> None:
    """The suffix keeps a slip on the command line from replacing the model or the data."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(
            f"The report is an HTML file, so {path} must end in .html.", "For example: --report report.html"
        )
    check_folder(path.parent)
    with explained(path):
        if path.is_dir():
            raise InputError(f"{path} is a folder.", "Give the report another name.")


@contextmanager
def changing(folder: Path) -> Iterator[Callable[[Mapping[str, bytes], Collection[str]], None]]:
    """Keeps other runs out, so that what is read of the folder holds until it has been changed.

    The function that it gives replaces all the files and removes the obsolete ones, or changes nothing.
    """

    def change(files: Mapping[str, bytes], obsolete: Collection[str]) -> None:
        if blocked := [name for name in files if (folder / name).is_dir()]:
            raise InputError(f"{folder / blocked[0]} is a folder, so it cannot be replaced.", REMEDY)
        replace_files(folder, files, obsolete)

    with explained(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with sole_use(folder):
            yield change


def write_files(folder: Path, files: Mapping[str, bytes], obsolete: Collection[str] = ()) -> tuple[Path, ...]:
    """Whoever wrote the files that are there."""
    with changing(folder) as change:
        change(files, obsolete)
    return tuple(folder / name for name in files)


def write_output(path: Path, data: bytes) -> str:
    """Write a .tflite or a report. A file there that tinykiln did not make is renamed, as the result says."""
    with changing(path.parent) as change:
        if not path.is_file() or (old := path.read_bytes()) == data or _is_made_by_tinykiln(old):
            change({path.name: data}, ())
            return ""
        spare = spare_name(path.parent, path.name)
        change({spare: old, path.name: data}, ())
        return backup_note(path.name, spare)


def _is_made_by_tinykiln(data: bytes) -> bool:
    from ai_edge_litert.schema_py_generated import Model  # --help must not wait for it

    if not Model.ModelBufferHasIdentifier(data, 0):
        return _REPORT_FOOTER in data
    with suppress(struct.error, TypeError):
        return bool(Model.GetRootAs(data).Description() == b"tinykiln")
    return False


def spare_names(folder: Path, path: str) -> list[str]:
    """Those of the backups of `path`, oldest first, and then the one for the next."""
    spares = [f"{path}.1.bak"]
    while os.path.lexists(folder / spares[-1]):
        spares.append(f"{path}.{len(spares) + 1}.bak")
    return spares


def spare_name(folder: Path, path: str) -> str:
    return spare_names(folder, path)[-1]


def backup_note(path: str, spare: str) -> str:
    return f"your own {path} was kept as {spare}"
