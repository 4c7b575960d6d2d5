"""--save-outputs: what a board gave, as real values in an .npz."""

import io
import os
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from tinykiln.errors import InputError
from tinykiln.flows.request import Request
from tinykiln.flows.validation.checks import OutputCheck, SampleCheck
from tinykiln.flows.validation.compare import DutRun
from tinykiln.output.writing import check_folder, write_files, write_output
from tinykiln.quantize.values import meant
from tinykiln.targets.library import Library

FORMAT = 1
_FORMAT_KEY = "tinykiln_format"
_EXAMPLE = "For example: --save-outputs outputs.npz"


def check_outputs_path(request: Request) -> None:
    options = request.options
    if (path := options.export.save_outputs) is None:
        return
    if path.suffix.lower() != ".npz" or os.path.isdir(path):  # noqa: PTH112 (Path raises on a long name)
        raise InputError(f"--save-outputs needs the name of an .npz file, not {path}.", _EXAMPLE)
    for flag, source in (("--data", options.data.data), ("--calibration", options.quantizer.calibration)):
        for place in (path, *path.absolute().parents) if source else ():
            with suppress(OSError):
                if source and place.samefile(source):
                    harm = "overwrite" if place is path else "be read as samples of"
                    raise InputError(f"--save-outputs {path} would {harm} {flag}.", "Put it elsewhere.")
    check_folder(path.parent)


def save_outputs(path: Path, check: OutputCheck, run: DutRun, library: Library) -> str:
    """A file there that holds anything else is renamed, as the result says."""
    arrays: dict[str, Any] = {_FORMAT_KEY: FORMAT, "names": [port.name for port in library.outputs]}
    for position, (values, port) in enumerate(zip(check.joined(run.outputs), library.outputs, strict=True)):
        arrays[f"output{position}"] = meant(values, port.type)
    if check.numbers is not None:
        arrays["index"] = np.array(check.numbers[: len(run.outputs)], np.int64)
    if isinstance(check, SampleCheck) and check.played:
        arrays["recordings"] = [each.name for each in check.played]
        arrays["recording"], arrays["seconds"] = (each[: len(run.outputs)] for each in check.times())
    np.savez(data := io.BytesIO(), **arrays)
    if not _holds_outputs(path):
        return write_output(path, data.getvalue())
    write_files(path.parent, {path.name: data.getvalue()})
    return ""


def _holds_outputs(path: Path) -> bool:
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return f"{_FORMAT_KEY}.npy" in archive.namelist()
    return False
