"""The units that a test run may use, from its flags or a rack file."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from tinykiln.boards import Board, find_board
from tinykiln.boards.toml import read_toml
from tinykiln.device.transport.ports import canonical
from tinykiln.device.unit import BoardUnit, UserFirmware, is_rtt
from tinykiln.errors import InputError
from tinykiln.flows.chip import chosen_chip, probed_chip
from tinykiln.flows.dut import choose_unit

FORMAT = 1
KEYS_REMEDY = (
    "Each [[unit]] has a board or a chip, and may have port, probe, power_cycle (a list of words), unlock "
    "and overwrite_bootloader. One that runs your own firmware has only a port, and may have baud."
)
_FAULTS_SHOWN = 3
OWN_FIRMWARE = "firmware"
"""In place of a board's name."""
Units = dict[str, list[BoardUnit | UserFirmware]]


class _Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)  # a J-Link's serial is a number

    board: str | None = None
    chip: str | None = None
    cpu: str | None = None
    pack: str | None = None
    port: str | None = None
    baud: int | None = None
    probe: str | None = None
    power_cycle: list[str] = []
    unlock: bool = False
    overwrite_bootloader: bool = False


class _Rack(BaseModel):
    model_config = ConfigDict(extra="forbid")

    unit: Annotated[list[_Entry], Field(min_length=1)]


def choose_units(
    boards: Sequence[str],
    ports: Sequence[str],
    rack: Path | None,
    baud: int | None = None,
    chips: Sequence[str] = (),
) -> Units:
    """By board name. With a rack, `boards` picks from it."""
    found = [find_board(board) for board in boards] + [probed_chip(chip) for chip in chips]
    if baud is not None and (found or not ports):
        raise InputError("--kiln-baud is for a --kiln-port with no board.", "Leave it out.")
    if rack:
        if ports:
            raise InputError("--kiln-port cannot be used with --kiln-rack.", "Put the port in the rack file.")
        units = _by_board(read_rack(rack))
        if absent := [board.name for board in found if board.name not in units]:
            raise InputError(f"{rack} has no {absent[0]}.", f"Its boards are {', '.join(units)}.")
        return {board.name: units[board.name] for board in found} or units
    if ports and not found:
        return _by_board([choose_unit(None, port, baud) for port in ports])
    if not ports:
        return _by_board([BoardUnit(board) for board in found] or [choose_unit(None)])
    if len(found) not in (1, len(ports)):
        raise InputError(
            f"There are {len(found)} of --kiln-board and {len(ports)} of --kiln-port.",
            "Give each board a port, in the same order, or use --kiln-rack.",
        )
    return _by_board([BoardUnit(found[at % len(found)], port) for at, port in enumerate(ports)])


def read_rack(path: Path) -> list[BoardUnit | UserFirmware]:
    keys = read_toml(path)
    if (version := keys.pop("format", None)) != FORMAT:
        has = "no format version" if version is None else f"format {version!r}"
        raise InputError(f"The rack {path} has {has}.", f"This tinykiln reads those with: format = {FORMAT}")
    try:
        entries = _Rack.model_validate(keys).unit
    except ValidationError as error:
        faults = "; ".join(map(_describe, error.errors()[:_FAULTS_SHOWN]))
        raise InputError(f"{path}: {faults}.", KEYS_REMEDY) from None
    return [_unit(entry, path, number) for number, entry in enumerate(entries, 1)]


def _describe(fault: ErrorDetails) -> str:
    place, problem = (
        fault["loc"],
        {"extra_forbidden": "is unknown", "missing": "is missing"}.get(fault["type"]),
    )
    where = f"in unit {int(place[1]) + 1}, " if len(place) > 2 else ""
    key = place[2 if where else 0]
    return f"{where}the key {key!r} {problem}" if problem else f"{where}{key}: {fault['msg']}"


def _unit(entry: _Entry, path: Path, number: int) -> BoardUnit | UserFirmware:
    settings = entry.port, entry.baud, entry.probe, entry.unlock, entry.overwrite_bootloader
    pack = path.parent / entry.pack if entry.pack else None
    try:
        board: Board | Path | str | None = chosen_chip(
            entry.chip, entry.cpu, pack, entry.board, entry.port, entry.probe
        )
        if entry.board is not None:
            beside = path.parent / entry.board
            board = beside if beside.suffix.lower() == ".toml" or "/" in entry.board else entry.board
        if board is None:
            if entry.port is None or entry.power_cycle:
                raise InputError("the key 'board' is missing.", KEYS_REMEDY)
            return choose_unit(None, *settings, pack)
        unit = choose_unit(board, *settings)
        assert isinstance(unit, BoardUnit)
        return replace(unit, power_cycle=tuple(entry.power_cycle))
    except InputError as error:
        raise InputError(f"{path}, unit {number}: {error.message}", error.remedy) from None


def _by_board(units: Sequence[BoardUnit | UserFirmware]) -> Units:
    ports = [canonical(unit.port) for unit in units if unit.port and not is_rtt(unit.port)]
    if twice := [port for port in ports if ports.count(port) > 1]:
        raise InputError(f"Two units have the port {twice[0]}.", "Give each unit its own.")
    grouped: Units = {}
    for unit in units:
        alike = grouped.setdefault(unit.board.name if isinstance(unit, BoardUnit) else OWN_FIRMWARE, [])
        if isinstance(unit, BoardUnit) and alike and getattr(alike[0], "board", None) != unit.board:
            raise InputError(f"Two different boards are named {unit.board.name}.", "Rename one of them.")
        alike.append(unit)
    return grouped
