"""Finds the table in a text file: its separator, its header if it has one, and its rows."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from tinykiln.errors import InputError
from tinykiln.formats import limits
from tinykiln.formats.files import text_encoding
from tinykiln.formats.samples.numbers import any_number

Row = tuple[int, list[str]]
"""A line's number, and its cells."""

_SEPARATORS = "\t;|, "
_PROBE_LINES = 100
TITLE_LINES = 20
"""A small table's header lies within so many."""
_PROBE_CHARACTERS = 2**18
_LEAST_PROBE_LINES = 12
_SAVE_REMEDY = 'Save it as "CSV UTF-8", with a row for each sample or time step.'


@dataclass(frozen=True)
class TableFile:
    path: Path
    encoding: str
    separator: str
    header: tuple[str, ...] | None
    width: int
    first_line: int

    def rows(self) -> Iterator[Row]:
        """Each has `width` cells. A header that comes again, as in files that were joined, has none."""
        for line, cells in _rows(_lines(self.path, self.encoding), self.separator):
            if line < self.first_line or _is_comment(cells):
                continue
            if len(cells) > self.width:
                raise InputError(
                    f"line {line} has {len(cells)} cells, but the table has {self.width} columns",
                    "Correct that row. Decimal commas need semicolons between the cells, or quotes.",
                )
            cells += [""] * (self.width - len(cells))
            yield line, [] if tuple(cells) == self.header else cells

    def title(self, column: int) -> str:
        return repr(self.header[column][:40]) if self.header and self.header[column] else str(column + 1)


def find_table(path: Path) -> tuple[TableFile, list[list[str]]]:
    """The table, and its first rows."""
    limits.enforce(path.stat().st_size, limits.SAMPLE_BYTES, "bytes of samples", "Save fewer samples.")
    encoding = text_encoding(path)
    lines = _probe(path, encoding)
    separator = _separator(lines)
    rows = list(_rows(lines, separator, whole=False))
    body = [cells for _, cells in rows if not _is_comment(cells)]
    body = [cells for cells in body if _numeric(cells)]
    if not body:
        raise InputError("it holds no rows of numbers", _SAVE_REMEDY)
    late = body[len(body) // 2 :]
    counts = Counter(column for cells in late for column in _numeric(cells))
    numeric = {column for column, count in counts.items() if 2 * count >= len(late)} or set(counts)
    width = Counter(map(len, reversed(late))).most_common(1)[0][0]
    start = next(
        (i for i, (_, cells) in enumerate(rows) if _is_data(cells, numeric) and not _is_comment(cells)), 0
    )
    if _counts_columns(rows[start][1], [cells for _, cells in rows[start + 1 :]]):
        start += 1
        above = rows[start - 1 : start]
    else:
        above = [row for row in rows[:start] if _could_be_header(row[1], numeric)]
    # A title has fewer different cells than the header, and so has a row of units below it.
    line, names = max(reversed(above), key=lambda row: len(set(row[1]) - {""}), default=(0, []))
    header = None
    if names:
        names = [names[0].lstrip("# "), *names[1:]]
        if len(names) == width - 1:  # R leaves out the name of the index
            names.insert(0, "")
        elif len(names) > width and not names[0] and 0 in numeric:  # a comment mark with a space after it
            del names[0]
        width = max(width, len(names))
        header = (*names, *[""] * (width - len(names)))
    # A damaged first row is reported, not taken for a part of the title.
    while start and rows[start - 1][0] > line and _is_damaged_data(rows[start - 1][1], bool(header)):
        start -= 1
    table = TableFile(path, encoding, separator, header, width, rows[start][0])
    first = [cells for _, cells in rows[start:] if not _is_comment(cells) and tuple(cells) != header]
    return table, [[*cells, *[""] * width][:width] for cells in first]


def text_rows(path: Path, is_known: Callable[[list[str]], bool]) -> list[Row]:
    """All rows but comments, of a small table whose rows may differ in width, and may hold no numbers.

    `is_known` tells a row that was cut at the right separator, such as the header.
    """
    lines = list(_lines(path, text_encoding(path)))
    return [row for row in _rows(lines, _text_separator(lines, is_known)) if not _is_comment(row[1])]


def first_rows(text: str, is_known: Callable[[list[str]], bool]) -> list[list[str]]:
    """As `text_rows`, for the start of a file that may be no table."""
    lines = text.splitlines()
    rows = (cells for _, cells in _rows(lines, _text_separator(lines, is_known), whole=False))
    return list(itertools.islice((cells for cells in rows if not _is_comment(cells)), TITLE_LINES))


def _text_separator(lines: Iterable[str], is_known: Callable[[list[str]], bool]) -> str:
    probe = list(itertools.islice((x for x in lines if x.strip(_SEPARATORS + "\r\n")), _PROBE_LINES))
    for separator in _SEPARATORS.strip(" "):
        if any(is_known(cells) for _, cells in _rows(probe[:TITLE_LINES], separator, whole=False)):
            return separator
    return _separator(probe, next((x for x in "\t;," if all(x in line for line in probe[-2:])), ";"))


def _lines(path: Path, encoding: str) -> Generator[str, None, None]:
    try:
        with path.open(encoding=encoding, newline="") as file:
            while line := file.readline(limits.LINE_CHARACTERS + 1):
                limits.enforce(len(line), limits.LINE_CHARACTERS, "characters in a line", _SAVE_REMEDY)
                yield line
    except UnicodeDecodeError:
        raise InputError("its text is in more than one encoding", _SAVE_REMEDY) from None


def _probe(path: Path, encoding: str) -> list[str]:
    lines, filled, size = [], 0, 0
    with closing(_lines(path, encoding)) as source:
        for line in source:
            lines.append(line)
            filled, size = filled + bool(line.strip(_SEPARATORS + "\r\n")), size + len(line)
            if filled >= (_LEAST_PROBE_LINES if size > _PROBE_CHARACTERS else _PROBE_LINES):
                break
    return lines


def _rows(lines: Iterable[str], separator: str, whole: bool = True) -> Iterator[Row]:
    """The rows that have something in them, without their empty cells at the end."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        if whole:
            raise InputError(f"line {line}: {error}", "Look for a quote that is not closed.") from None


def _separator(lines: Sequence[str], otherwise: str = ";") -> str:
    """The first that cuts numbers out of most rows. Commas come late, as they can be decimal."""
    for separator in _SEPARATORS:
        rows = [cells for _, cells in _rows(lines, separator, whole=False) if not _is_comment(cells)]
        late = rows[len(rows) // 2 :]
        cut = sum(len(cells) > 1 and any(any_number(cell) is not None for cell in cells) for cells in late)
        if late and 2 * cut >= len(late):
            lone_name = len(rows[0]) == 1 and re.fullmatch(r"\w+", rows[0][0]) and not _numeric(rows[0])
            pairs = (",".join(cells) for cells in rows[1:])
            if separator == "," and lone_name and all(re.fullmatch(r"-?\d+(,\d+)?", x) for x in pairs):
                break  # one column, with decimal commas
            return separator
    return otherwise


def _numeric(cells: Sequence[str]) -> set[int]:
    return {column for column, cell in enumerate(cells) if any_number(cell) is not None}


def _is_comment(cells: Sequence[str]) -> bool:
    """A spreadsheet's errors, such as #N/A, are no comments."""
    return cells[0].startswith("#") and not re.fullmatch(r"#(N/A|[A-Z/0]+[!?]|\d+)", cells[0])


def _is_data(cells: Sequence[str], numeric: set[int]) -> bool:
    return 2 * len(numeric & _numeric(cells)) > len(numeric)


def _is_damaged_data(cells: Sequence[str], below_header: bool) -> bool:
    numbers = len(_numeric(cells))
    return not _is_comment(cells) and (numbers > 0 if below_header else numbers == sum(map(bool, cells)))


def _could_be_header(cells: Sequence[str], numeric: set[int]) -> bool:
    filled = sum(map(bool, cells))
    return filled >= max(len(numeric) - 1, min(2, len(numeric))) and 2 * len(_numeric(cells)) < filled


def _counts_columns(cells: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether this is the header 0, 1, 2 that pandas gives to columns with no names."""
    columns = _numeric(cells)
    found = [cells[column] for column in sorted(columns)]
    counting = any(found == [str(first + i) for i in range(len(found))] for first in (0, 1))
    if not (counting and len(found) > 1 and below):
        return False
    others = (cell for row in itertools.islice(below, 10) for cell in row)
    fractions = any(re.fullmatch(r"-?\d+[.,]\d+(e.*)?", cell, re.IGNORECASE) for cell in others)
    named = any(cell.casefold() in ("label", "class", "target") for cell in cells)
    return fractions or named or len(found) > 16 or bool(_numeric(below[0]) - columns)
