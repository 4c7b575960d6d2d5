"""Files that list a model's classes: a name on each line, a numbered table, or JSON."""

import re
from collections.abc import Sequence
from pathlib import Path

from tinykiln.errors import InputError
from tinykiln.formats import limits
from tinykiln.formats.files import read_json, reading, text_encoding

_NUMBERED = (
    re.compile(r'"?(?P<number>\d{1,9})"?[\s:,;]+(?P<name>.+)'),
    re.compile(r'(?P<name>.+?)\s*[\t:,;]\s*"?(?P<number>\d{1,9})"?'),
)


def read_class_names(path: Path) -> str | list[str]:
    """In the model's order. A lone line is given as it is, since it may list several."""
    with reading(path):
        limits.enforce(path.stat().st_size, limits.LABEL_BYTES, "bytes of labels", "Give only the names.")
        text = path.read_text(text_encoding(path))
        if path.suffix.lower() == ".json" or text.lstrip().startswith("{"):
            return _from_json(read_json(path))
        lines = list(filter(None, (line.strip().rstrip(",;") for line in text.splitlines())))
    if len(lines) == 1:
        return lines[0]
    names = _numbered(lines) or (len(lines) > 2 and _numbered(lines[1:])) or lines  # below a header
    return [x[1:-1].replace('""', '"') if re.fullmatch(r'".*"', x) else x for x in names]


def _numbered(lines: Sequence[str]) -> list[str]:
    """Empty unless each line has a class's number, first or last."""
    for pattern in _NUMBERED:
        found = [each for each in map(pattern.fullmatch, lines) if each]
        if len(found) == len(lines) and (names := _in_order([(x["number"], x["name"]) for x in found])):
            return names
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
