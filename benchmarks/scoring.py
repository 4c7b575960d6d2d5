"""How long scoring on the host takes: `python -m benchmarks.scoring audio` or `... keywords`.

`audio` scores a wake word on a tenth of an hour and on an hour of noise with spoken words in it.
`keywords` runs 4,000 samples on `host` and on `virtual-m4`. Each run is a new process with no build cache.
CPU time includes its children, and memory is the peak of the largest of them.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile

from benchmarks.startup import CORPUS

RATE = 16_000
MOST_SECONDS, MOST_GROWTH, LEAST_RATIO = 60, 1.1, 5


class Run(NamedTuple):
    wall: float
    cpu: float
    mebibytes: float
    result: dict[str, Any]


def deployed(title: str, model: str, *flags: str | Path) -> Run:
    command = [sys.executable, "-m", "tinykiln", "deploy", CORPUS / "models" / model, *flags]
    start = time.perf_counter()
    with subprocess.Popen(
        [*command, "--json", "--no-cache", "--no-project"], stdout=subprocess.PIPE
    ) as child:
        assert child.stdout
        printed, (_, status, use) = child.stdout.read(), os.wait4(child.pid, 0)
    if status:
        raise SystemExit(printed.decode())
    peak = use.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    run = Run(time.perf_counter() - start, use.ru_utime + use.ru_stime, peak, json.loads(printed))
    print(f"{title:12} {run.wall:6.1f} s {run.cpu:6.1f} s of CPU {run.mebibytes:6.0f} MiB")
    return run


def write_recording(path: Path, minutes: int) -> None:
    """Each minute has the wake word, and a word that is like it."""
    folder, rng = CORPUS / "audio" / "okay_nabu", np.random.default_rng(0)
    word, other = (soundfile.read(folder / name)[0] for name in ("positive/2.wav", "negative/computer.wav"))
    with soundfile.SoundFile(path, "w", RATE, 1) as file:
        for _ in range(minutes):
            sound = rng.normal(0, 0.002, 60 * RATE)
            sound[10 * RATE :][: len(word)] += word
            sound[40 * RATE :][: len(other)] += other
            file.write(sound)
    starts = range(10, 60 * minutes, 60)
    labels = "".join(f"{at}\t{at + len(word) / RATE}\tokay nabu\n" for at in starts)
    path.with_suffix(".txt").write_text(labels, "utf-8")


def audio() -> bool:
    runs = []
    with tempfile.TemporaryDirectory() as folder:
        for minutes in (6, 60):
            write_recording(path := Path(folder, "talk.wav"), minutes)
            flags = "--frontend", "microwakeword", "--board", "host", "--data", path
            runs.append(deployed(f"{minutes} minutes", "mww_okay_nabu_v2.tflite", *flags))
    short, hour = runs
    print("{hits} of {events} hits, and {false_accepts} false accepts".format(**hour.result["metrics"]))
    return hour.wall < MOST_SECONDS and hour.mebibytes < MOST_GROWTH * short.mebibytes


def keywords() -> bool:
    flags = "--data", CORPUS / "data" / "kws_test.npz", "--samples", "4000", "--board"
    host, virtual = (deployed(x, "mlperf_kws_int8.tflite", *flags, x) for x in ("host", "virtual-m4"))
    print(f"{'Ratio':12} {virtual.wall / host.wall:6.1f}   {virtual.cpu / host.cpu:6.1f}")
    return virtual.wall >= LEAST_RATIO * host.wall


def main() -> int:
    parser, cases = argparse.ArgumentParser(description=__doc__), {"audio": audio, "keywords": keywords}
    parser.add_argument("case", choices=cases)
    case = cases[parser.parse_args().case]
    if not CORPUS.is_dir():
        parser.error(f"there is no {CORPUS}; set TINYKILN_CORPUS")
    return int(not case())


if __name__ == "__main__":
    raise SystemExit(main())
