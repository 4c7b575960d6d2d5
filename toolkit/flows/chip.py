"""Turns --chip into a board, so that nothing later need tell the two apart."""

from dataclasses import replace
from pathlib import Path

from tinykiln.boards import Board, find_board, find_chip
from tinykiln.device.unit import is_rtt
from tinykiln.errors import InputError
from tinykiln.flows.options import Options
from tinykiln.flows.options.option import RUNNING


def with_chip(options: Options, command: str) -> Options:
    asked, is_running = options.device, command in RUNNING
    if not (is_running or asked.chip or asked.pack):
        return options
    if asked.board is not None and asked.pack and not asked.chip:
        return options.updated({"board": _with_pack(find_board(asked.board), asked.pack)})
    board = chosen_chip(asked.chip, asked.cpu, asked.pack, asked.board, asked.port, asked.probe, is_running)
    if board is None:
        return options
    return replace(options, device=replace(asked, cpu=None)).updated({"board": board})


def _with_pack(board: Board, pack: Path) -> Board:
    if not (board.flasher and board.flasher.kind == "pyocd"):
        raise InputError(f"--pack is for pyOCD, which does not flash {board.name}.", "Leave it out.")
    return board.model_copy(update={"flasher": board.flasher.model_copy(update={"pack": pack})})


def chosen_chip(
    chip: str | None,
    cpu: str | None,
    pack: Path | None,
    board: object,
    port: str | None,
    probe: str | None,
    may_probe: bool = True,
) -> Board | None:
    if chip is not None and board is not None:
        raise InputError("--chip and --board cannot be used together.", "Leave one of them out.")
    if chip is not None:
        return probed_chip(chip, cpu, pack, probe) if may_probe else find_chip(chip, cpu, pack)
    if pack and not (board is None and port and is_rtt(port)):
        raise InputError(
            "--pack has no effect without --chip.",
            "Name a chip of the pack with --chip, or leave out --pack.",
        )
    if cpu is not None:
        raise InputError("--cpu alone does not say where to run.", "Add --chip, or give --board instead.")
    return None


def probed_chip(
    chip: str, cpu: str | None = None, pack: Path | None = None, probe: str | None = None
) -> Board:
    """The probe is asked for the core only if nothing else tells it."""
    from tinykiln.boards.any_chip import UnknownCoreError
    from tinykiln.boards.board import PyocdFlasher
    from tinykiln.device.probes import named_probe
    from tinykiln.device.transport.lock import holding
    from tinykiln.device.transport.ports import Port
    from tinykiln.device.transport.probe import read_core

    try:
        return find_chip(chip, cpu, pack)
    except UnknownCoreError:
        found = named_probe(probe, chip)
    with holding(Port(f"probe {found.unique_id}"), found.unique_id, lambda _: None):
        core = read_core(found, PyocdFlasher(kind="pyocd", target=chip.strip(), pack=pack))
    return find_chip(chip, core, pack)
