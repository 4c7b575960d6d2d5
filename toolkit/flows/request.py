"""What a call asks for: a model file or an exported folder, and options."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tinykiln.errors import InputError
from tinykiln.flows.chip import with_chip
from tinykiln.flows.folder.exported import Exported, open_exported
from tinykiln.flows.options import OPTIONS, Options, Progress, StrPath, flag_of
from tinykiln.flows.options.option import RUNNING
from tinykiln.output.writing import check_folder

_OF_FRAMES = ("mean", "std", "resize", "colour")
"""A camera's front end compiles these into the library."""


@dataclass(frozen=True)
class Request:
    path: Path
    """Of the model file, which lies in the folder if there is one."""
    options: Options
    """For a folder, with those that its manifest restores."""
    progress: Progress
    exported: Exported | None = None

    def announce(self, step: str) -> None:
        self.progress(step, 0, 0)


def open_request(
    command: str, model: StrPath, keywords: Mapping[str, Any], progress: Progress | None = None
) -> Request:
    path, options, progress = Path(model), Options.parse(command, keywords), progress or (lambda *_: None)
    options = with_chip(options, command)
    if output := options.export.output:  # first, since it mends what a killed run left of a folder
        check_folder(output.parent if command == "quantize" else output)
    if not (command in RUNNING | {"plugin"} and path.is_dir()):
        return Request(path, options, progress)
    _refuse_compiled_in(path, [name for name in options.given if OPTIONS[name].is_compiled_in])
    exported = open_exported(path, options.build.name)
    if exported.library.frame:
        own = Options().updated(exported.restored)
        _refuse_compiled_in(path, [x for x in _OF_FRAMES if options.value(x) not in (None, own.value(x))])
    restored = {name: value for name, value in exported.restored.items() if name not in options.given}
    return Request(exported.model, options.updated(restored), progress, exported)


def _refuse_compiled_in(folder: Path, names: list[str]) -> None:
    if names:
        raise InputError(
            f"{folder} is checked as it was compiled, so {' and '.join(map(flag_of, names))} cannot apply.",
            "Leave that out, or give the model file in place of the folder.",
        )
