"""The NPU to compile for: the board's, with whatever the flags say instead."""

from pathlib import Path

from tinykiln.boards import Board, find_board, list_boards
from tinykiln.errors import InputError
from tinykiln.flows.options import Options, set_values
from tinykiln.targets.ethos_u.target import Npu, NpuOptions, find_npu

USUAL_HOST = "cortex-m55"
LEAST_HOST = "cortex-m33"
"""Every core that is sold beside an Ethos-U runs this one's code."""
_FOR_VELA = {"vela_config", "system_config", "memory_mode"}


def named_npu(options: Options) -> Npu | None:
    name = options.npu.npu
    return None if name is None or name.strip().lower() == "none" else find_npu(name)


def chosen_npu(options: Options, board: Board | None) -> Npu | None:
    return find_npu(board.npu.name) if board and board.npu and options.npu.npu is None else named_npu(options)


def npu_options(options: Options, board: Board | None) -> NpuOptions | None:
    npu, fitted = chosen_npu(options, board), board.npu if board else None
    if npu is None:
        remedy = "Name one, as in --npu ethos-u55-128, or a --board that has one. Or leave it out."
        options.refuse_idle("npu", "an NPU", remedy)
        return None
    if board:
        require_npu(board, f"--npu {npu.name} cannot apply", "Leave out --npu")
    # One family's sections of vela.ini do not suit the other.
    usual = fitted if fitted and find_npu(fitted.name).family == npu.family else None
    chosen = usual.model_dump(include=_FOR_VELA) if usual else {}
    chosen |= set_values(options.npu)
    from tinykiln.device.emulators.ethos_u import EthosU  # it needs numpy

    config = chosen.get("vela_config")
    return NpuOptions(
        npu,
        system_config=chosen.get("system_config"),
        memory_mode=chosen.get("memory_mode"),
        vela_config=None if config is None else Path(config),
        driver=options.npu.npu_driver or "own",
        simulator=EthosU,
    )


def require_npu(board: Board, consequence: str, remedy: str) -> None:
    if board.npu is None:
        able = ", ".join(each.name for each in list_boards() if each.npu)
        message = f"{board.name} has no NPU, so {consequence}."
        raise InputError(message, f"{remedy}, or choose a --board that has one: {able}.")


def virtual_board(npu: Npu) -> Board:
    """The virtual board of the NPU's family, fitted with this size of it."""
    board = find_board(f"virtual-{npu.family}")
    assert board.npu
    return board.model_copy(update={"npu": board.npu.model_copy(update={"name": npu.name})})
