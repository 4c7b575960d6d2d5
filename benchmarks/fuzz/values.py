"""The values that mutations put in."""

import math
import re
from collections.abc import Sequence
from random import Random
from typing import Any, TypeVar

import numpy as np

INTEGERS = (
    *(0, 1, 2, 3, -1, -2, 5, 8, 127, -128, 255, 1000, 4097, 2**15, 2**16),
    *(2**20, 2**24, 2**31 - 1, -(2**31), 2**40, 2**63 - 1, -(2**63)),
)
FLOATS = (
    0.0,
    -0.0,
    -1.0,
    0.5,
    2.0,
    1e-45,
    1e-30,
    1e-9,
    1e9,
    1e30,
    3e38,
    -3e38,
    math.inf,
    -math.inf,
    math.nan,
)
NAMES = (
    "",
    " ",
    "*/ #error\n",
    "\x1b[2J\x9b",
    "[/bold]",
    "<script>",
    "../../x",
    "%s{0}\\",
    "é\u202e",
    "n" * 999,
)
_Item = TypeVar("_Item")


def integer(old: int, rng: Random) -> int:
    return rng.choice((old + 1, old - 1, old * 2, -old, rng.randrange(40), *rng.sample(INTEGERS, 6)))


def number(old: Any, rng: Random) -> Any:
    if isinstance(old, bool):
        return not old
    return rng.choice(FLOATS) if isinstance(old, float) else integer(old, rng)


def rearranged(items: Sequence[_Item], rng: Random) -> list[_Item]:
    """With one of them dropped, doubled or moved, or with none left."""
    result, way = list(items), rng.randrange(7)
    if not result or way == 0:
        return []
    item = result.pop(rng.randrange(len(result)))
    for _ in range(way % 3):
        result.insert(rng.randrange(len(result) + 1), item)
    return result


def with_odd_element(data: bytes, dtype: np.dtype[Any], rng: Random) -> bytes:
    """A tensor's data, with one element or all of them changed."""
    values = np.frombuffer(data, dtype, len(data) // dtype.itemsize).copy()
    if values.size:
        place = rng.randrange(values.size)
        with np.errstate(all="ignore"):
            new = np.array(number(values[place].item(), rng)).astype(dtype)
        values[place if rng.randrange(3) else slice(None)] = new
    return values.tobytes()


def mutate_bytes(data: bytes, rng: Random) -> bytes:
    """With no regard to the format."""
    result = bytearray(data)
    for _ in range(rng.choice((1, 2, 4, 8, 16))):
        at, way, length = rng.randrange(len(result)), rng.randrange(20), rng.randint(1, 16)
        if way < 6:
            result[at] ^= 1 << rng.randrange(8)
        elif way < 12:
            result[at] = rng.choice((0, 1, 0x7F, 0x80, 0xFF, rng.randrange(256)))
        elif way < 16:
            result[at & ~3 : (at & ~3) + 4] = (rng.choice(INTEGERS) % 2**32).to_bytes(4, "little")
        elif way < 18:
            start = rng.randrange(len(data))
            result[at : at + length * (way - 16)] = data[start : start + length]
        else:
            del result[at + 1 : at + 1 + length if way == 18 else None]
    return bytes(result)


def mutate_text(data: bytes, rng: Random) -> bytes:
    """Words, numbers and lines change, so that the file mostly still parses."""
    words = re.findall(r"[\w.+-]+|\W", data.decode())
    odd = [
        *map(str, INTEGERS),
        "",
        "-0.5",
        "1e30",
        "1e-30",
        "nan",
        "inf",
        "true",
        "[]",
        '""',
        "9" * 400,
        "\u00e9",
    ]
    for _ in range(rng.choice((1, 1, 2, 4))):
        values = [at for at, word in enumerate(words) if word[-1:].isdigit()]
        at = rng.choice(values) if values and rng.random() < 0.6 else rng.randrange(len(words))
        words[at] = rng.choice(odd if rng.random() < 0.7 else words)
    lines = "".join(words).splitlines(keepends=True) or [""]
    if rng.random() < 0.3:
        at = rng.randrange(len(lines))
        lines[at : at + 1] = rng.choices(lines, k=rng.choice((0, 1, 3)))
    return "".join(lines).encode()
