"""Reads options in the forms in which people type them. Each parser gets the flag, to name in an error.

What needs numpy is imported late, so that --help does not wait for it.
"""

import csv
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast, get_args

from tinykiln.cores import BANK_NAME
from tinykiln.errors import InputError, did_you_mean
from tinykiln.quantities import parse_bytes
from tinykiln.targets.banks import LEAST_BANK, MOST_BANKS, Bank

if TYPE_CHECKING:
    from tinykiln.graph import ElementType

_FLOAT32_RANGE = 1e-37, 1e38


class OneOf:
    def __init__(self, *names: str, **synonyms: str) -> None:
        self.names, self._meanings = names, {name: name for name in names} | synonyms

    def __call__(self, value: object, flag: str) -> str:
        if name := self._meanings.get(str(value).strip().lower()):
            return name
        raise InputError(
            f"{flag} cannot be {value!r}.",
            f"{did_you_mean(value, self._meanings)}Choose one of: {', '.join(self._meanings)}.",
        )


LAYOUT = OneOf("bhwc", "bchw", "nhcwb16", nhwc="bhwc", interleaved="bhwc", nchw="bchw", planar="bchw")
COLOUR = OneOf("grey", "rgb", "bgr", gray="grey", grayscale="grey", greyscale="grey")
RANGE_METHOD = OneOf("auto", "min-max", "percentile", "least-error", minmax="min-max", mse="least-error")


def edge_type(value: object, flag: str) -> "ElementType":
    from tinykiln.graph import ElementType

    return ElementType(OneOf("int8", "uint8", "int16", float="float32", float32="float32")(value, flag))


def edge_mode(value: object, flag: str) -> str:
    from tinykiln.passes.streaming import EdgeMode

    if (mode := str(value).strip().lower()) in get_args(EdgeMode):
        return mode
    raise InputError(f"{flag} cannot be {value!r}.", f"Choose {' or '.join(get_args(EdgeMode))}.")


def packages(value: str | Sequence[str], flag: str) -> tuple[str, ...]:
    from tinykiln.targets.packages.layouts import PACKAGES

    return tuple(OneOf(*PACKAGES)(word, flag) for word in ",".join(each(value, flag)).split(","))


def word(value: object, flag: str) -> str:
    return str(value).strip()


def each(value: object, flag: str) -> tuple[str, ...]:
    return tuple(map(str, value)) if isinstance(value, list | tuple | set) else (str(value),)


def layer_names(value: str | Sequence[str], flag: str) -> tuple[str, ...]:
    found = (value,) if isinstance(value, str) else tuple(value)
    if not all(name.strip() for name in found):
        raise InputError(f"{flag} has an empty name.", "Give a layer's name, as the report shows it.")
    return found


def bank(value: object, flag: str) -> Bank:
    name, has_size, size = (part.strip() for part in str(value).partition("="))
    name = name.lower().replace("-", "_")
    if not re.fullmatch(BANK_NAME, name):
        raise InputError(
            f"{flag} cannot be {value!r}.",
            "Give a name of up to 24 letters, digits and underscores, and a size, as in dtcm=64K.",
        )
    found = Bank(name, parse_bytes(size, f"The size of {name} in {flag}") if has_size else 0)
    if has_size and found.size < LEAST_BANK:
        raise InputError(f"{flag} gives {name} only {found.size} bytes.", "K is 1024 bytes, as in dtcm=64K.")
    return found


def banks(value: object, flag: str) -> tuple[Bank, ...]:
    given = [f"{name}={size}" for name, size in value.items()] if isinstance(value, Mapping) else value
    found = tuple(bank(word, flag) for word in re.split(r"[,;](?=\s*[A-Za-z])", ",".join(each(given, flag))))
    names([each.name for each in found], flag)
    if len(found) > MOST_BANKS:
        raise InputError(f"{flag} has {len(found)} banks.", f"Give at most {MOST_BANKS}.")
    return found


def spelled(bank: Bank) -> str:
    return f"{bank.name}={bank.size}" if bank.size else bank.name


def sample_count(count: int, flag: str) -> int:
    if count < 1:
        raise InputError(f"A run needs at least 1 sample, not {count}.", f"Raise {flag}.")
    return count


def whole(value: object, flag: str) -> int:
    if re.fullmatch(r"-?\d{1,18}", str(value).strip()):
        return int(str(value))
    raise InputError(f"{flag} cannot be {value!r}.", "Give a whole number, as in --stream 1 --pulse 4.")


def positive(value: object, flag: str) -> int:
    if re.fullmatch(r"[1-9]\d{0,7}", str(value).strip()):
        return int(str(value))
    raise InputError(f"{flag} cannot be {value!r}.", "Give a whole number of 1 or more.")


def identifier(value: str, flag: str) -> str:
    if re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,39}", value):
        return value
    raise InputError(
        f"{flag} cannot be {value!r}, because it is the prefix of C identifiers.",
        "Use up to 40 ASCII letters, digits and underscores, starting with a letter.",
    )


def names(value: str | Iterable[object], flag: str) -> tuple[str, ...]:
    if isinstance(value, str):
        text = " ".join(value.splitlines()).strip().rstrip(",;")
        if bracketed := re.fullmatch(r"\[(.*)\]", text):  # pasted from Python
            text = bracketed[1].replace("'", '"')
        separator = "," if "," in text else ";"
        value = next(csv.reader([text[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True))
    found = tuple(str(name).strip() for name in value)
    if not (found and all(found)):
        raise InputError(f"{flag} has an empty name.", "Separate the names with commas.")
    if len(set(found)) < len(found):
        twice = next(name for i, name in enumerate(found) if name in found[:i])
        raise InputError(f"{flag} has {twice!r} twice.", "Give each name once.")
    return found


def hop(value: object, flag: str) -> int:
    if re.fullmatch(r"[1-9]\d{0,8}", str(value)):
        return int(str(value))
    raise InputError(f"{flag} cannot be {value!r}.", "Give a number of rows, 1 or more.")


def sample_rate(value: object, flag: str) -> float:
    found = re.fullmatch(r"(\d{1,7}(?:\.\d{1,2})?)\s*(k?)(?:hz)?", str(value).strip().lower())
    if found and 1 <= (rate := round(float(found[1]) * (1000 if found[2] else 1), 2)) <= 1e6:
        return rate
    raise InputError(f"{flag} cannot be {value!r}.", "Give the samples in a second, such as 16000 or 16k.")


def labels(value: str | os.PathLike[str] | Sequence[str], flag: str) -> tuple[str, ...]:
    if isinstance(value, str) and value.strip().lower() == "none":
        return ()
    # A detector may have one class. Other text with no comma in it can only be a path.
    if isinstance(value, str) and re.search(r"[,;]|^[\w -]+$", value) and not os.path.isfile(value):  # noqa: PTH113
        return names(value, flag)
    if isinstance(value, str | os.PathLike):
        from tinykiln.formats.samples.class_names import read_class_names

        return names(read_class_names(Path(value)), flag)
    return names(value, flag)


def numbers(value: float | str | Iterable[float], flag: str) -> tuple[float, ...]:
    items: Iterable[Any] = [value] if isinstance(value, Real) else cast(Iterable[Any], value)
    if isinstance(value, str):
        text = value.replace(",", ".") if ";" in value else value
        items = re.findall(r"[^\s,;()\[\]]+", text)
    try:
        found = tuple(map(float, items))
    except (TypeError, ValueError):
        found = ()
    if found and all(math.fabs(number) < _FLOAT32_RANGE[1] for number in found):
        return found
    raise InputError(f"{flag} cannot be {value!r}.", "Give a number, or one for each channel: 0.5,0.4,0.4")


def divisors(value: float | str | Iterable[float], flag: str) -> tuple[float, ...]:
    found = numbers(value, flag)
    if min(found) < _FLOAT32_RANGE[0]:
        raise InputError(f"{flag} cannot be {value!r}.", "Values are divided by it, so it must be above 0.")
    return found
