"""Reads a tinykiln.toml. Its keys and their types are those of the commands' own flags."""

import csv
import io
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_origin

from tinykiln.boards.files import built_in_keys
from tinykiln.boards.toml import read_toml
from tinykiln.errors import InputError, did_you_mean

FILE_NAME = "tinykiln.toml"
FORMAT = 1
_SYNTAX = "Put text in quotes and / in paths, and save the file as UTF-8."
Values = dict[str, Any]
"""By the parameters' names, in the form that the command line's parser gives."""


@dataclass(frozen=True)
class Flag:
    name: str
    spellings: tuple[str, ...]
    type: Any
    metavar: str

    @property
    def keys(self) -> list[str]:
        keys = [each.lstrip("-") for each in self.spellings]
        return keys + [f"no-{key}" for key in keys if self.type is bool]


@dataclass(frozen=True)
class Project:
    path: Path
    shared: Values
    """From the top of the file, for every command that has the flag."""
    own: dict[str, Values]
    """From each command's table."""


def read_project(path: Path, commands: Mapping[str, list[Flag]]) -> Project:
    """The whole file is checked, whichever command runs."""
    every_flag = [flag for flags in commands.values() for flag in flags]
    shared, own = {}, {}
    for key, (typed, value) in _by_spelling(path, read_toml(path, _SYNTAX)).items():
        is_flag = any(key in flag.keys for flag in every_flag)
        if key == "format":
            if value != FORMAT:
                message = f"{path} has format {value!r}, and this tinykiln reads format {FORMAT}."
                raise InputError(message, "Correct the number, which takes no quotes, or upgrade tinykiln.")
        elif key in commands and isinstance(value, dict):
            own[key] = _read_table(path, value, commands[key], key, every_flag)
        elif is_flag or (key not in commands and not isinstance(value, dict)):
            shared[typed] = value
        elif key in commands:
            raise InputError(f"{path}: {typed} must be a table.", f"Write [{key}], with its keys below it.")
        else:
            remedy = (
                f"{did_you_mean(key, commands, 0.5)}A table is named after a command: {', '.join(commands)}."
            )
            raise InputError(f"{path}: the table {typed!r} is unknown.", remedy)
    return Project(path, _read_table(path, shared, every_flag, None, every_flag), own)


def _by_spelling(path: Path, table: Mapping[str, Any]) -> dict[str, tuple[str, Any]]:
    found: dict[str, tuple[str, Any]] = {}
    for typed, value in table.items():
        if (key := "-".join(typed.lower().replace("_", " ").split()).lstrip("-")) in found:
            raise InputError(f"{path}: {found[key][0]!r} and {typed!r} are the same key.", "Keep one.")
        found[key] = typed, value
    return found


def _read_table(
    path: Path, table: Mapping[str, Any], flags: list[Flag], command: str | None, every_flag: list[Flag]
) -> Values:
    known, values = {key: flag for flag in flags for key in flag.keys}, Values()
    for key, (typed, value) in _by_spelling(path, table).items():
        where = f"{path}: the key {typed!r}" + f" in [{command}]" * bool(command)
        if (flag := known.get(key)) is None:
            if key == "format" or any(key in each.keys for each in every_flag):
                remedy = "Move it above the first table, or to a command that has it."
                raise InputError(f"{where} is no option of `tinykiln {command}`.", remedy)
            remedy = f"The keys are the flags of `tinykiln {command or 'COMMAND'} --help`."
            raise InputError(
                f"{where} is unknown.", did_you_mean(key, [*known, *["format"] * (not command)], 0.5) + remedy
            )
        if flag.name in values:
            raise InputError(f"{where} sets an option a second time.", "Keep one.")
        try:
            values[flag.name] = _converted(flag, value, path.parent)
        except _WrongTypeError as wanted:
            raise InputError(f"{where} cannot be {repr(value)[:80]}.", f"Give it {wanted}.") from None
        if flag.type is bool and f"--{key}" not in flag.spellings:
            values[flag.name] = not value
    return values


class _WrongTypeError(Exception):
    """Its text is what the key takes."""


def _converted(flag: Flag, value: Any, folder: Path) -> Any:
    if flag.type in (bool, int, float):
        if type(value) not in (flag.type, *[int] * (flag.type is float)):
            wanted = {bool: "true or false", int: "a whole number", float: "a number"}[flag.type]
            raise _WrongTypeError(f"{wanted}, with no quotes")
        return value
    if flag.type is Path:
        if not (isinstance(value, str) and value and "\0" not in value):
            raise _WrongTypeError("a path in quotes")
        return _beside(folder, value)
    if get_origin(flag.type) is list:
        return _repeated(flag, value)
    if isinstance(value, list) and flag.metavar.startswith(("NAMES", "NUMBERS")):
        return _joined(flag, value)
    text = _text(flag, value)
    return _beside(folder, text) if _names_a_file(flag, text, folder) else text


def _repeated(flag: Flag, value: Any) -> list[str]:
    def one(item: Any) -> str:
        takes_numbers = flag.metavar.endswith(("SIZES", "VALUE"))
        return _joined(flag, item) if takes_numbers and isinstance(item, list) else _text(flag, item)

    if isinstance(value, dict) and "=" in flag.metavar:
        return [f"{name}={one(item)}" for name, item in value.items()]
    is_one_shape = "SIZES" in flag.metavar and isinstance(value, list) and set(map(type, value)) == {int}
    return [one(item) for item in (value if isinstance(value, list) and not is_one_shape else [value])]


def _joined(flag: Flag, items: list[Any]) -> str:
    csv.writer(line := io.StringIO(), lineterminator="").writerow(_text(flag, item) for item in items)
    return line.getvalue()


def _text(flag: Flag, value: Any) -> str:
    if type(value) not in (str, int, float) or "\0" in str(value):
        raise _WrongTypeError(f"text in quotes, as in {flag.spellings[-1]} {flag.metavar}")
    return str(value)


def _names_a_file(flag: Flag, text: str, folder: Path) -> bool:
    """For the flags that take either a word or a path."""
    exists = bool(text) and os.path.exists(_beside(folder, text))  # noqa: PTH110 (Path.exists can raise)
    if flag.metavar == "BOARD" and exists:
        return text not in built_in_keys()
    if flag.metavar == "NAME|FILE":
        return bool(Path(text).suffix)
    if "FILE" in flag.metavar:
        return text.strip().lower() != "none" and (exists or not {",", ";"} & set(text))
    return text.lower().endswith(".toml") if flag.metavar == "BOARD" else flag.metavar == "PROBE" and exists


def _beside(folder: Path, text: str) -> str:
    """A project is shared between systems, so either slash separates folders."""
    path = os.path.expanduser(text.replace("\\", "/"))  # noqa: PTH111 (Path.expanduser can raise)
    return path if folder == Path() else str(folder / path)
