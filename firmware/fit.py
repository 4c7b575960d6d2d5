"""Whether a board can hold an image."""

from tinykiln.boards import Board
from tinykiln.errors import BudgetError
from tinykiln.firmware.image import Image
from tinykiln.targets.library import Library


def fits(board: Board, image: Image) -> bool:
    return image.ram <= board.ram.size and len(image.flash.data) <= board.flash.size


def check_fit(board: Board, library: Library, image: Image, remedy: str) -> None:
    needs = [
        ("RAM", image.ram, library.ram, "the agent" + " and the frame" * bool(library.frame), board.ram.size),
        ("flash", len(image.flash.data), library.flash, "the agent", board.flash.size),
    ]
    excesses = [
        f"it needs {needed:,} bytes of {memory} ({alone:,} without {others}) and the board has {size:,}"
        for memory, needed, alone, others, size in needs
        if needed > size
    ]
    if excesses:
        raise BudgetError(f"The model does not fit {board.name}: {'; '.join(excesses)}.", remedy)
