"""Reads a TOML file that a user wrote, within limits that keep the parser's time and memory small."""

import re
import tomllib
from pathlib import Path
from typing import Any

from tinykiln.errors import InputError

MOST_BYTES = 256 * 2**10
MOST_NESTING = 32
_KEY_PART = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
_LONG_KEY = re.compile(rf"^[ \t]*+\[*+(?:{_KEY_PART}\.){{{MOST_NESTING}}}", re.MULTILINE)
"""The parser takes the square of a dotted key's parts in memory."""


def read_toml(path: Path, remedy: str = "Correct it, and save it as UTF-8.") -> dict[str, Any]:
    try:
        if (size := path.stat().st_size) > MOST_BYTES:
            raise InputError(
                f"{path} has {size:,} bytes, and the limit is {MOST_BYTES:,}.", "Check the path."
            )
        if not path.is_file():
            raise InputError(f"{path} is not a file.", "Check the path.")
        text = path.read_text(encoding="utf-8-sig")
        keys = None if _LONG_KEY.search(text) else tomllib.loads(text)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}.", remedy) from None
    except RecursionError:
        keys = None
    if keys is None or _is_deep(keys):
        raise InputError(f"{path} nests its keys or lists more than {MOST_NESTING} deep.", remedy)
    return keys


def _is_deep(keys: dict[str, Any]) -> bool:
    level: list[Any] = [keys]
    for _ in range(MOST_NESTING):
        nested = (each for each in level if isinstance(each, dict | list))
        level = [part for each in nested for part in (each.values() if isinstance(each, dict) else each)]
    return bool(level)
