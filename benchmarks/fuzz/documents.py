"""Changes that leave a text file, an array or an archive well formed, so that they get past its parser."""

import io
import json
import tomllib
import zipfile
from collections.abc import Callable, Iterator, Mapping
from random import Random

import numpy as np

from benchmarks.fuzz import values
from benchmarks.fuzz.cases import from_tests

Mutate = Callable[[bytes, Random], bytes]
_DTYPES = ("?", "i1", "u1", ">i2", "i8", "u8", "f2", "f8", "c8", "S3", "U3", "M8[s]", "i4,i4")


def mutate(name: str, data: bytes, rng: Random) -> bytes:
    """Three in ten change bytes with no regard to the format."""
    ways = _WAYS.get(name.rpartition(".")[2], [values.mutate_text] * data.isascii())
    return (rng.choice(ways) if ways and rng.random() < 0.7 else values.mutate_bytes)(data, rng)


def written(write: Callable[[io.BytesIO], object]) -> bytes:
    write(file := io.BytesIO())
    return file.getvalue()


def zipped(members: Mapping[str, bytes]) -> bytes:
    def write(file: io.BytesIO) -> None:
        with zipfile.ZipFile(file, "w") as archive:
            for name, data in members.items():
                archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)

    return written(write)


def _places(value: object, path: tuple[object, ...] = ()) -> Iterator[tuple[tuple[object, ...], object]]:
    parts = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, part in parts:
        yield (*path, key), part
        yield from _places(part, (*path, key))


def _with_odd_value(document: object, rng: Random) -> object:
    """Half of the time a number changes to another, which is what gets furthest."""
    damage, places = from_tests("support.damage"), list(_places(document))
    numbers = [(place, old) for place, old in places if isinstance(old, int | float)]
    if numbers and rng.randrange(2):
        place, old = rng.choice(numbers)
        return damage.changed(document, place, values.number(old, rng))
    return damage.changed(document, rng.choice(places)[0], rng.choice((damage.DROPPED, *damage.ODD)))


def _json(data: bytes, rng: Random) -> bytes:
    return json.dumps(_with_odd_value(json.loads(data), rng)).encode()


def _toml(data: bytes, rng: Random) -> bytes:
    text: str = from_tests("support.damage").as_toml(_with_odd_value(tomllib.loads(data.decode()), rng))
    return text.encode()


def _array(data: bytes, rng: Random) -> bytes:
    """Its values, its shape or its type change."""
    array, way = np.load(io.BytesIO(data)), rng.randrange(4)
    if way < 2 and array.dtype.kind in "iuf":
        odd = values.with_odd_element(array.tobytes(), array.dtype, rng)
        array = np.frombuffer(odd, array.dtype).reshape(array.shape)
    elif way == 2 and array.dtype.kind in "iuf":
        with np.errstate(all="ignore"):
            array = array.astype(rng.choice(_DTYPES), order=rng.choice(("C", "F")))
    else:
        sizes = (
            rng.choice((size, size, size, size + 1, 1, 0)) for size in values.rearranged(array.shape, rng)
        )
        array = np.resize(array, tuple(sizes))
    return written(lambda file: np.save(file, array))


def _archive(data: bytes, rng: Random) -> bytes:
    """A member changes, and its checksum with it."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    name = rng.choice(sorted(members))
    return zipped(members | {name: mutate(name, members[name], rng)})


def _riff(data: bytes, rng: Random) -> bytes:
    """Samples may be anything, so the header changes."""
    header = values.mutate_bytes(data[:64], rng)
    return header + data[len(header) :]


_WAYS: dict[str, list[Mutate]] = {
    "json": [_json, _json, values.mutate_text],
    "toml": [_toml, _toml, values.mutate_text],
    "npy": [_array],
    "npz": [_archive],
    "pack": [_archive],
    "wav": [_riff],
}
