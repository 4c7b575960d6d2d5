"""Numbers as spreadsheets and loggers write them."""

import re
import unicodedata
from collections.abc import Iterable

from tinykiln.errors import InputError

_EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
"""1,234 is a little over one in Berlin, and over a thousand in Boston."""
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:[{group} ']\d{{3}})+(?:[{mark}]\d*)?")
    for mark, group in (".,", ",.")
}
_TYPOGRAPHY = str.maketrans("\u2212\u2019", "-'")


def _read(cell: str, mark: str) -> float | None:
    cell = unicodedata.normalize("NFKC", cell).translate(_TYPOGRAPHY)
    if _GROUPED[mark].fullmatch(cell):
        cell = re.sub(rf"[^-+\d{mark}]", "", cell)
    try:
        return None if "_" in cell or (mark == "," and "." in cell) else float(cell.replace(mark, "."))
    except ValueError:
        return None


def any_number(cell: str) -> float | None:
    """Enough to tell numbers from text."""
    number = _read(cell, ".")
    return _read(cell, ",") if number is None else number


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The marks of those cells that can be read in only one way."""
    return {
        mark
        for cell in cells
        for mark in ".,"
        if mark in cell and not _EITHER_WAY.fullmatch(cell) and _read(cell, mark) is not None
    }


def read_number(cell: str, mark: str | None) -> float:
    """`mark` is the decimal mark that the rest of the file shows, if any."""
    if mark != "," and "_" not in cell:
        try:
            return float(cell)
        except ValueError:
            pass
    if mark is None and _EITHER_WAY.fullmatch(cell):
        raise InputError(
            f"the comma in {cell!r} could mark decimals or thousands",
            "Save the file with decimal points, and with no separator between thousands.",
        )
    number = _read(cell, mark or ".")
    if number is None and (number := any_number(cell)) is None:
        raise InputError(
            f"{cell[:40]!r} is not a number" if cell else "the value is missing",
            "Correct or remove that row, or choose other columns with --columns.",
        )
    return number
