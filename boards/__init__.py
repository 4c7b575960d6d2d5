"""Boards as data."""

from importlib import import_module
from typing import TYPE_CHECKING

from tinykiln.boards.files import find_board, find_chip, list_boards

if TYPE_CHECKING:
    from tinykiln.boards.board import Board, BoardNpu
else:

    def __getattr__(name: str) -> object:
        """They need pydantic, for which `tinykiln boards` must not wait."""
        if name not in __all__:
            raise AttributeError(f"module 'tinykiln.boards' has no attribute {name!r}")
        return getattr(import_module("tinykiln.boards.board"), name)


__all__ = ["Board", "BoardNpu", "find_board", "find_chip", "list_boards"]
