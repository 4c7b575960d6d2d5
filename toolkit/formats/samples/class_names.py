"""Files that list a model's classes: a name on each line, a numbered table, or JSON."""

import re
from collections.abc import Sequence
from pathlib import Path

from tinykiln.errors import InputError
from tinykiln.formats import limits
from tinykiln.formats.files import read_json, reading, text_encoding
from tinykiln.formats.samples.classes import plain_label
from tinykiln.formats.samples.columns import column_words
from tinykiln.formats.samples.table import TITLE_LINES, text_rows

_NUMBERED = re.compile(r"(\d{1,9})[\s:,;]+(.+)")
_NAME_COLUMN = re.compile(r"((class|display|label|category) )?name|label|class|category")


def read_class_names(path: Path) -> str | list[str]:
    """In the model's order. A lone line is given as it is, since it may list several."""
    with reading(path):
        limits.enforce(path.stat().st_size, limits.LABEL_BYTES, "bytes of labels", "Give only the names.")
        text = path.read_text(text_encoding(path))
        if path.suffix.lower() == ".json" or text.lstrip().startswith("{"):
            return _from_json(read_json(path))
        lines = list(filter(None, (line.strip() for line in text.splitlines())))
        if len(lines) == 1:
            return lines[0]
        if path.suffix.lower() in (".csv", ".tsv"):
            lines = list(filter(None, (line.rstrip(",;").strip('"') for line in lines)))
            if not any(separator in line for line in lines for separator in "\t;|,"):
                return [x for at, x in enumerate(lines) if at or not _NAME_COLUMN.fullmatch(column_words(x))]
            if names := _from_table(path):
                return names
    numbered = [(each[1], each[2]) for each in map(_NUMBERED.fullmatch, lines) if each]
    return (_in_order(numbered) if len(numbered) == len(lines) else []) or lines


def _has_number(cells: Sequence[str]) -> bool:
    return len(cells) > 1 and any(plain_label(cell).isdecimal() for cell in cells)


def _from_table(path: Path) -> list[str]:
    """Empty unless a column numbers all rows below its title."""
    rows = [cells for _, cells in text_rows(path, _has_number)]
    for start in range(min(len(rows) - 1, TITLE_LINES)):
        columns = list(zip(*rows[start:], strict=False))
        numbers = [[plain_label(cell) for cell in column] for column in columns]
        counting = [at for at, each in enumerate(numbers) if _in_order([(x, x) for x in each])]
        if counting and (others := [at for at in range(len(columns)) if at not in counting]):
            titles = [column_words(cell) for cells in rows[:start][-1:] for cell in cells]
            named = [at for at in others if at < len(titles) and _NAME_COLUMN.fullmatch(titles[at])] or others
            if len(named) > 1:
                raise InputError("several columns could hold the classes' names", "Give one the title name.")
            return _in_order(list(zip(numbers[counting[0]], columns[named[0]], strict=True)))
    return []


def _in_order(pairs: Sequence[tuple[object, object]]) -> list[str]:
    """Empty unless the numbers count from 0, and each has a name."""
    named = {str(number): name for number, name in pairs if isinstance(name, str)}
    numbers = list(map(str, range(len(pairs))))
    return [named[number] for number in numbers] if named.keys() == set(numbers) else []


def _from_json(found: object) -> list[str]:
    """Keras maps names to numbers, and Hugging Face numbers to names."""
    if isinstance(found, list) and found and all(type(each) in (str, int) for each in found):
        return list(map(str, found))
    pairs = list(found.items()) if isinstance(found, dict) else []
    if names := _in_order(pairs) or _in_order([(number, name) for name, number in pairs]):
        return names
    raise InputError(
        "this JSON is neither a list of names nor a map between names and the numbers from 0",
        'Write ["no", "yes"] or {"no": 0, "yes": 1}, in the model\'s order.',
    )
