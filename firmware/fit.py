"""Whether a board can hold an image."""

from tinykiln.boards import Board
from tinykiln.errors import BudgetError
from tinykiln.firmware.image import Image
from tinykiln.targets.bases import STATE
from tinykiln.targets.library import Library


def fits(board: Board, image: Image) -> bool:
    return (
        image.ram <= board.ram.size
        and len(image.flash.data) <= board.flash.size
        and not _overfull(board, image)
    )


def _overfull(board: Board, image: Image) -> dict[str, int]:
    return {name: used for name, used in image.banks.items() if used > board.banks[name].size}


def library_in_ram(library: Library, image: Image) -> int:
    """The library's bytes in the board's `ram`."""
    blocks = library.arenas | {STATE: library.state}
    return library.ram - sum(size for name, size in blocks.items() if image.homes.get(name, "ram") != "ram")


def check_fit(board: Board, library: Library, image: Image, remedy: str) -> None:
    needs = [
        (
            "RAM",
            image.ram,
            library_in_ram(library, image),
            "the agent" + " and the frame" * bool(library.frame),
            board.ram.size,
        ),
        (
            "flash",
            len(image.flash.data),
            library.flash - image.total_flash + len(image.flash.data),
            "the agent",
            board.flash.size,
        ),
    ]
    excesses = [
        f"it needs {needed:,} bytes of {memory} ({alone:,} without {others}) and the board has {size:,}"
        for memory, needed, alone, others, size in needs
        if needed > size
    ]
    excesses += [
        f"it needs {needed:,} bytes of {name} and the board has {board.banks[name].size:,}"
        for name, needed in _overfull(board, image).items()
    ]
    if excesses:
        raise BudgetError(f"The model does not fit {board.name}: {'; '.join(excesses)}.", remedy)
