"""Take seeded mutations of every other file that users give through its reader, and count how they end."""

import argparse
import gc
import importlib
import io
import json
import sys
import tempfile
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import soundfile
from PIL import Image

from benchmarks.fuzz import capped
from benchmarks.fuzz.cases import TESTS
from benchmarks.fuzz.values import mutate_bytes, mutate_text
from tinykiln.boards import find_board, find_chip
from tinykiln.errors import KilnError
from tinykiln.flows.pipeline import load
from tinykiln.flows.request import open_request
from tinykiln.report.text import table
from tinykiln.testing.rack import read_rack

ROOT = TESTS.parent
DIGITS, WHISTLE = ROOT / "examples" / "digits" / "digits_int8.tflite", ROOT / "examples" / "whistle"


@dataclass(frozen=True)
class Reader:
    name: str
    data: bytes
    """Of a valid file, which has the reader's name."""
    read: Callable[[Path], object]
    beside: dict[str, bytes] = field(default_factory=dict)
    """Other files of its folder, which stay intact."""


def _opened(path: Path, key: str, model: Path = DIGITS, is_folder: bool = False, **options: Any) -> None:
    """All that `deploy` does before it compiles, with the file as the option `key`."""
    given = {"model": model, **options, key: path.parent if is_folder else path}
    loaded, data = load(open_request("deploy", given.pop("model"), given), None)
    data.task(loaded)


def _written(write: Callable[[io.BytesIO], object]) -> bytes:
    write(file := io.BytesIO())
    return file.getvalue()


def _samples() -> Iterator[Reader]:
    pixels = np.random.default_rng(0).integers(0, 17, (4, 8, 8, 1))
    x, data = (pixels / 16).astype(np.float32), partial(_opened, key="data")
    yield Reader("x.npy", _written(lambda file: np.save(file, x)), data)
    yield Reader("x.npz", _written(lambda file: np.savez(file, x=x, y=np.arange(4))), data)
    rows = [[*(f"p{at}" for at in range(64)), "label"], *([*row.flat, at] for at, row in enumerate(x))]
    yield Reader("x.csv", "\n".join(",".join(map(str, row)) for row in rows).encode(), data)
    picture = Image.fromarray(pixels[0, :, :, 0].astype(np.uint8) * 15)
    for kind in ("png", "jpeg", "bmp"):
        yield Reader(f"x.{kind}", _written(partial(picture.save, format=kind)), partial(data, std=255))
    yield Reader(
        "labels.txt", b"".join(b"digit %d\n" % at for at in range(10)), partial(_opened, key="labels")
    )


def _signals() -> Iterator[Reader]:
    front_end, sound = WHISTLE / "frontend.toml", soundfile.read(WHISTLE / "recording.wav", 4000)[0]
    whistle = partial(_opened, model=WHISTLE / "whistle.onnx", labels="background,up,down")
    heard = partial(whistle, key="data", frontend=front_end)
    files = {
        kind: _written(partial(soundfile.write, data=sound, samplerate=8000, format=kind))
        for kind in ("wav", "flac")
    }
    for kind, data in files.items():
        yield Reader(f"x.{kind}", data, heard)
    labelled, audio = partial(heard, is_folder=True), {"x.wav": files["wav"]}
    yield Reader("x.txt", b"0.1\t0.2\tup\n0.3\t0.45\tdown\n", labelled, audio)
    yield Reader(
        "events.csv", b"file,start,end,label\nx.wav,0.1,0.2,up\nx.wav,0.3,0.4,down\n", labelled, audio
    )
    yield Reader("frontend.toml", front_end.read_bytes(), partial(whistle, key="frontend"))
    rule = {
        "version": 2,
        "micro": {"probability_cutoff": 0.9, "sliding_window_size": 3, "feature_step_size": 20},
    }
    yield Reader(
        "rule.json",
        json.dumps(rule).encode(),
        partial(whistle, key="decision", frontend=front_end, threshold="off,0.5,0.5"),
    )
    camera = 'format = 1\n[camera]\npixels = "yuyv"\nwidth = 64\nheight = 48\n'
    camera += "stride = 160\nwindow = [8, 0, 48, 48]\n"
    yield Reader("camera.toml", camera.encode(), partial(_opened, key="frontend", std=255))


def _others() -> Iterator[Reader]:
    numbers = ", ".join(map(hex, (TESTS / "models/loops/branch.tflite").read_bytes()))
    yield Reader(
        "model.cc", f"const unsigned char model[] = {{{numbers}}};\n".encode(), partial(_opened, key="model")
    )
    yield Reader("board.toml", (ROOT / "boards/corstone-300/board.toml").read_bytes(), find_board)
    yield Reader("rack.toml", (ROOT / "examples/testing/rack.toml").read_bytes(), read_rack)
    sys.path.append(str(TESTS))
    packs = importlib.import_module("support.packs")
    parts = packs.files('Dcore="Cortex-M4" Dfpu="SP_FPU"')
    for name, data in parts.items():
        yield Reader(name, data, lambda path: find_chip(packs.CHIP, pack=path.parent), parts)

    def zipped(file: io.BytesIO) -> None:
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in parts.items():
                archive.writestr(name, data)

    yield Reader("acme.pack", _written(zipped), lambda path: find_chip(packs.CHIP, pack=path))


def readers() -> list[Reader]:
    return [*_samples(), *_signals(), *_others()]


def _read(reader: Reader, data: bytes) -> int:
    with tempfile.TemporaryDirectory(prefix="tinykiln-fuzz-") as folder:
        for name, contents in (reader.beside | {reader.name: data}).items():
            Path(folder, name).write_bytes(contents)
        try:
            reader.read(Path(folder, reader.name))
        except KilnError as error:
            print(f"Error: {error}")
            return error.exit_status
    return 0


def mutated(reader: Reader, number: int) -> bytes:
    rng = Random(number)
    return (mutate_text if reader.data.isascii() and rng.random() < 0.7 else mutate_bytes)(reader.data, rng)


def run_cases(numbers: Iterable[int], known: list[Reader]) -> Iterator[tuple[int, Reader, capped.Outcome]]:
    for reader in known:  # which also loads what every fork needs
        assert _read(reader, reader.data) == 0, reader.name
    gc.freeze()
    for number in numbers:
        reader = known[number % len(known)]
        yield number, reader, capped.run(partial(_read, reader, mutated(reader, number)))


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fuzz.files", description=__doc__)
    parser.add_argument("--count", type=int, default=90_000)
    parser.add_argument("--first", type=int, default=0, help="the number of the first case")
    parser.add_argument("--keep", type=Path, help="a folder for the files that show a fault")
    arguments, counts, known = parser.parse_args(), Counter[tuple[str, str]](), readers()
    for number, reader, outcome in run_cases(
        range(arguments.first, arguments.first + arguments.count), known
    ):
        counts[reader.name, outcome.kind] += 1
        if outcome.kind == capped.FAULT or "Warning: " in outcome.output:
            print(
                f"case {number}, {reader.name}: {outcome.kind} ({outcome.status})",
                outcome.output[-1500:],
                sep="\n",
                flush=True,
            )
            if arguments.keep:
                arguments.keep.mkdir(parents=True, exist_ok=True)
                (arguments.keep / f"{number}-{reader.name}").write_bytes(mutated(reader, number))
    kinds = (capped.SUCCESS, capped.REFUSED, capped.FAULT)
    rows = [[each.name, *(str(counts[each.name, kind]) for kind in kinds)] for each in known]
    print(*table([["file", *kinds], *rows]), sep="\n")
    return any(kind == capped.FAULT for _, kind in counts)


if __name__ == "__main__":
    sys.exit(main())
