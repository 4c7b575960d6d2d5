"""What the readers of users' files share."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tinykiln.errors import InputError

NOT_ASCII = bytes([0, *range(128, 256)])
"""Without these bytes, the ASCII of a text is left, in any of the encodings."""
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
"""What editors and spreadsheets save, the strictest first."""


def text_encoding(path: Path) -> str:
    from charset_normalizer import from_path

    possible = from_path(path, threshold=1, cp_isolation=_ENCODINGS)
    if (found := min(possible, key=lambda each: _ENCODINGS.index(each.encoding), default=None)) is None:
        raise InputError("this is not text in UTF-8, UTF-16 or Windows-1252", "Save it as UTF-8.")
    return "utf_8_sig" if found.encoding == "utf_8" else found.encoding


def read_json(path: Path) -> Any:
    try:
        found = json.loads(path.read_text(text_encoding(path)))
        json.dumps(found, ensure_ascii=False).encode()  # An escape may stand for half of a character.
        return found
    except (ValueError, RecursionError) as error:
        remedy = "Correct it there. JSON takes double quotes, and no comment or trailing comma."
        raise InputError(f"this is not valid JSON: {error}", remedy) from None


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Refuse what is not a file with contents, and name the file in every fault met while reading it."""
    try:
        size = path.stat().st_size
        if not path.is_file():
            raise InputError("this is not a file", "Give the path of the file itself.")
        if not size:
            raise InputError("the file is empty", "Save or download it again.")
        yield
    except OSError as error:
        raise InputError(
            f"{path}: {error.strerror or error}", "Check the path and its permissions."
        ) from None
    except InputError as error:
        raise type(error)(f"{path}: {error.message}", error.remedy) from None
