"""Finding and reading board files."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tinykiln.boards.plain import FOLDER
from tinykiln.boards.toml import read_toml
from tinykiln.errors import InputError, did_you_mean

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

    from tinykiln.boards.any_chip import ChipCore
    from tinykiln.boards.board import Board

FORMAT = 1
FILE_NAME = "board.toml"
HOST = "host"
REASONS = {
    "model_type": "it must be a table",
    "model_attributes_type": "it must be a table",
    "is_instance_of": "it must be a file's name, in quotes",
}
OUTDATES = {"target": "chip_id", "wait_states": "up_to_mhz", "up_to_mhz": "wait_states"}
"""A file that sets the first key does not inherit the second."""
KEYS_REMEDY = "docs/boards.md lists the keys of a board file."


def list_boards() -> "list[Board]":
    """List the built-in boards. The attributes of each `Board` are the keys of a board file."""
    return [_load(path) for path in _built_in().values()]


def built_in_keys() -> dict[str, dict[str, Any]]:
    """What each built-in board's file says, unchecked, which is far quicker than `list_boards`."""
    return {name: _read_keys(path) for name, path in _built_in().items()}


def find_board(board: "Board | str | os.PathLike[str]") -> "Board":
    """A built-in board by name, or the board in a file, or in a folder's board.toml."""
    if not isinstance(board, str | os.PathLike):
        return board
    if isinstance(board, str) and (built_in := _built_in().get(_spelling(board))):
        return _load(built_in)
    path = Path(os.path.expanduser(board))  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    if os.path.isfile(path / FILE_NAME):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
        return _load(path / FILE_NAME)
    if path.suffix.lower() == ".toml":
        return _load(path)
    raise _unknown(str(board), _built_in(), ", or give the path of a board.toml")


def find_chip(name: str, cpu: "str | ChipCore | None" = None, pack: Path | None = None) -> "Board":
    """A bare chip that pyOCD knows, as a board whose link is the debug probe."""
    from tinykiln.boards.any_chip import chip_keys

    return _validated(chip_keys(name, cpu, pack), name)


def _built_in() -> dict[str, Path]:
    paths = {path.parent.name: path for path in FOLDER.glob(f"*/{FILE_NAME}")}
    by_family = sorted(paths, key=lambda name: (name.partition("-")[0], len(name), name))
    return {name: paths[name] for name in by_family}


def _chips() -> dict[str, Path]:
    """Parts of board files, which only `extends` can name."""
    return {path.stem: path for path in sorted(FOLDER.glob("chips/*.toml"))}


def _spelling(name: str) -> str:
    return name.strip().lower().replace("_", "-")


def _unknown(name: str, known: dict[str, Path], alternative: str) -> InputError:
    guess = did_you_mean(_spelling(name), known, cutoff=0.8)
    choices = f"Choose a board from `tinykiln boards`, such as virtual-m4{alternative}."
    return InputError(f"There is no board named {name!r}.", guess + choices)


def _load(path: Path) -> "Board":
    keys = _read_keys(path)
    name = path.resolve().parent.name if path.name.lower() == FILE_NAME else path.stem
    return _validated({"name": name[:64] or "board"} | keys, path)


def _validated(keys: dict[str, Any], path: Path | str) -> "Board":
    from pydantic import ValidationError

    from tinykiln.boards.board import Board

    try:
        return Board.model_validate(keys)
    except ValidationError as error:
        faults = "; ".join(_describe(fault) for fault in error.errors())
        raise InputError(f"{path}: {faults}.", KEYS_REMEDY) from None


def _read_keys(path: Path) -> dict[str, Any]:
    keys = read_toml(path)
    version = keys.pop("format", None)
    if version is None:
        raise InputError(f"{path} has no format version.", f"Start the file with: format = {FORMAT}")
    if version != FORMAT:
        message = f"{path} has format {version!r}, and this tinykiln reads format {FORMAT}."
        raise InputError(message, "Correct the number, which takes no quotes, or upgrade tinykiln.")
    for name, key in (("driver", "file"), ("npu", "vela_config"), ("flasher", "pack")):
        if isinstance(table := keys.get(name), dict) and isinstance(table.get(key), str):
            table[key] = path.absolute().parent / table[key]
    if "extends" not in keys:
        return keys
    parent = _spelling(str(keys.pop("extends")))
    parents = _built_in() | _chips()
    inherited = _read_keys(parents[parent]) if parent in parents else _bare_chip(parent, keys)
    if inherited is None:
        raise _unknown(parent, parents, f", or a chip that pyOCD knows, for `extends` in {path}")
    return _merged(_still_true(inherited, keys) | {"tested": f"Not tested. It extends {parent}."}, keys)


def _still_true(inherited: dict[str, Any], keys: dict[str, Any]) -> dict[str, Any]:
    """A file that draws another memory map may be for another chip, so it lists its own banks."""

    def changes(table: str, *names: str) -> bool:
        own, theirs = keys.get(table), inherited.get(table, {})
        return isinstance(own, dict) and any(name in own and own[name] != theirs.get(name) for name in names)

    is_redrawn = changes("ram", "origin", "size") or changes("flash", "origin") or "vector_table" in keys
    if not (is_redrawn or changes("emulator", "machine") or changes("npu", "fast_memory")):
        return inherited
    ram = {key: value for key, value in inherited.get("ram", {}).items() if key in ("origin", "size")}
    return inherited | {"banks": {}, "ram": ram}


def _bare_chip(name: str, keys: dict[str, Any]) -> dict[str, Any] | None:
    from tinykiln.boards.any_chip import UnknownCoreError, chip_keys
    from tinykiln.boards.targets import UnknownChipError

    cpu, flasher = keys.get("cpu"), keys.get("flasher")
    pack = flasher.get("pack") if isinstance(flasher, dict) else None
    try:
        found = chip_keys(
            name, cpu if isinstance(cpu, str) else None, pack if isinstance(pack, Path) else None
        )
    except UnknownChipError:
        return None
    except UnknownCoreError as error:
        raise InputError(error.message, 'Name it in the board file, as in cpu = "cortex-m4".') from None
    return {key: value for key, value in found.items() if key not in ("name", "description")}


def _merged(base: dict[str, Any], changes: dict[str, Any], table: str = "") -> dict[str, Any]:
    tag = "name" if table == "driver" else "kind"
    if tag in base and changes.get(tag, base[tag]) != base[tag]:
        return changes  # another kind of flasher, emulator or driver has other keys
    if changes.get("format", "uf2") != "uf2":
        base = {key: base[key] for key in base if key != "family"}
    outdated = {OUTDATES.get(key) for key in changes}
    base = {key: base[key] for key in base if key not in outdated}
    tables = [key for key in changes if isinstance(base.get(key), dict) and isinstance(changes[key], dict)]
    return base | changes | {key: _merged(base[key], changes[key], key) for key in tables}


def _describe(fault: "ErrorDetails") -> str:
    location, kind = list(map(str, fault["loc"])), fault["type"]
    if location[:1] in (["flasher"], ["emulator"]):
        del location[1:2]  # the table's kind, which is no key
    key = ".".join(location)
    if kind == "extra_forbidden":
        return f"the key {key!r} is unknown"
    if kind == "missing":
        return f"the key {key!r} is missing"
    if kind == "union_tag_not_found":
        return f"the key '{key}.kind' is missing"
    if kind == "union_tag_invalid":
        return f"{key}.kind must be one of {fault['ctx']['expected_tags']}"
    reason = REASONS.get(kind) or fault["msg"].removeprefix("Value error, ")
    return f"{key}: {reason}" if key else reason
