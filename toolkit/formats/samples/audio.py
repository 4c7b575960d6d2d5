"""Audio files as a model's calls: a clip for each call, or a recording that is played from a reset."""

import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tinykiln.errors import InputError
from tinykiln.formats.files import reading
from tinykiln.formats.samples.audio_file import AudioFile, open_audio
from tinykiln.formats.samples.classes import is_positive
from tinykiln.formats.samples.event_labels import Mark, find_marks
from tinykiln.formats.samples.options import SampleOptions
from tinykiln.formats.samples.sample_set import Played, SampleFile
from tinykiln.graph import Array, Graph

USUAL_RATE = 16_000
SILENCE_SECONDS = 1.0
"""At least so much is played before and after a recording that is scored for events."""
_WINDOW_STEPS = 10
"""By default, a model that takes clips listens so many times in the length of one."""
_GRAINS = 100
"""The loudest part of a clip is found to within one of so many parts of the window."""
_NAMED_CONDITION = re.compile(r"(?:^|_)(normal|anomaly|abnormal)_", re.IGNORECASE)


class AudioReader:
    """Opens all files of a set at once, since the labels of any decide how each is played."""

    def __init__(self, graph: Graph, options: SampleOptions, root: Path, paths: Sequence[Path]) -> None:
        self._root, self._options, self._tensor = root, options, graph.inputs[0]
        self._audio = []
        for path in paths:
            with reading(path):
                self._audio.append(open_audio(path))
        if options.intake is None:
            raise _not_for_audio(graph, root, paths)
        self._intake = intake = options.intake
        self._rate = intake.sample_rate or USUAL_RATE
        for each in self._audio:
            with reading(each.path):
                self._check(each)

    def open(self, beside: Sequence[Path]) -> list[SampleFile]:
        """`beside` are the files that may hold labels."""
        intake, task, is_labelled = self._intake, self._options.task, self._options.labels != ()
        marks = find_marks(self._audio, beside, self._options.events) if is_labelled else {}
        timed = {path: tuple(each) for path, each in marks.items() if all(x.times for x in each)}
        labels = [self._label(x.path, marks.get(x.path, ())) if is_labelled else None for x in self._audio]
        named = [label for label in labels if label is not None]
        is_anomaly = task == "anomaly" or (task is None and intake.scores_anomalies)
        are_events = intake.decides or all(is_positive(label) is not None for label in named)
        is_plain = any(timed.values()) or (intake.is_continuous and (timed or (named and are_events)))
        listens = task == "events" or (task is None and not is_anomaly and bool(is_plain))
        if not (listens or is_anomaly or intake.is_continuous):
            return list(map(self._clips, self._audio, labels))
        return [
            self._recording(each, label, timed.get(each.path), listens)
            for each, label in zip(self._audio, labels, strict=True)
        ]

    def _check(self, audio: AudioFile) -> None:
        channels = self._intake.channels
        if channels not in (1, audio.channels):
            raise InputError(
                f"the model takes {channels} channels, and it has {audio.channels}",
                "Record a channel for each of the model's.",
            )
        if self._intake.sample_rate is None and audio.sample_rate != USUAL_RATE:
            raise InputError(
                f"it is sampled at {audio.sample_rate:,} Hz, and the model does not say which rate it takes",
                f"Give the rate that it was trained on, such as --sample-rate {USUAL_RATE}.",
            )

    def _name(self, path: Path) -> Path:
        return Path(path.name) if path == self._root else path.relative_to(self._root)

    def _label(self, path: Path, marks: Sequence[Mark]) -> str | None:
        """From a table, a subfolder, or a name that says what it is."""
        if whole := [each for each in marks if not each.times]:
            if len(marks) > 1:
                raise InputError(
                    f"{whole[0].place}: {path.name} has other labels too", "Give each its times."
                )
            return whole[0].label
        folders, task = self._name(path).parts[:-1], self._options.task
        is_anomaly = task == "anomaly" or self._intake.scores_anomalies
        telling = folders if is_anomaly else folders[:1]
        if not folders and (is_anomaly or task == "events" or self._intake.is_continuous):
            telling = (path.absolute().parent.name,)
        if (told := next((each for each in telling if is_positive(each) is not None), None)) is not None:
            return told
        if is_anomaly and (named := _NAMED_CONDITION.search(path.name)):
            return named[1]
        return folders[0] if folders else None

    def _clips(self, audio: AudioFile, label: str | None) -> SampleFile:
        window, frames = self._intake.samples, audio.frames_at(self._rate)
        hop, labels = self._options.hop or window, None
        if label is not None and self._options.hop is None:
            count, start = 1, partial(self._loudest, audio)
        else:
            count, start = max(0, frames - window) // hop + 1, partial(int, 0)
        if label is not None:
            labels = partial(list.__mul__, [label], count)
        place = (lambda index: f"from {index * hop / self._rate:.2f} s") if count > 1 else None
        return self._file(audio, count, hop, start, place, labels, None)

    def _recording(
        self, audio: AudioFile, label: str | None, marks: tuple[Mark, ...] | None, listens: bool
    ) -> SampleFile:
        """Each call ends with `hop` new samples."""
        intake, window, frames = self._intake, self._intake.samples, audio.frames_at(self._rate)
        hop = window if intake.is_continuous or not listens else max(1, window // _WINDOW_STEPS)
        hop = hop if intake.is_continuous and intake.has_frontend else self._options.hop or hop
        lead, count, start = 0, max(1, frames // hop), hop - window
        if listens:
            silence = math.ceil(SILENCE_SECONDS * self._rate / hop)
            lead = max(silence, intake.warm_up, intake.hold_off)
            count, start = lead + math.ceil(frames / hop) + silence, start - lead * hop
        elif not intake.is_continuous:
            count, start = max(0, frames - window) // hop + 1, 0
        step, name = hop / self._rate, self._name(audio.path).as_posix()
        played = Played(name, audio.seconds, step, lead, label, marks, listens)
        place = lambda index: f"at {(index + 1 - lead) * step:.2f} s"  # noqa: E731
        return self._file(audio, count, hop, partial(int, start), place, None, played)

    def _file(
        self,
        audio: AudioFile,
        count: int,
        hop: int,
        start: Callable[[], int],
        place: Callable[[int], str] | None,
        labels: Callable[[], Sequence[str]] | None,
        played: Played | None,
    ) -> SampleFile:
        kind = self._tensor.element_type
        is_pcm = kind.dtype.kind == "i" and not self._tensor.quantization and self._options.std is None

        def blocks(size: int) -> Iterator[Array]:
            source = audio.read(self._rate, self._intake.channels)
            shape = (self._intake.samples, self._intake.channels)
            for windows in _windows(source, shape, start(), hop, count, size):
                values = windows.reshape(len(windows), *self._tensor.shape)
                yield values * np.float32(-kind.limits[0]) if is_pcm else values

        def read() -> Iterator[list[Array]]:
            return ([window] for block in blocks(16) for window in block)

        return SampleFile(
            audio.path, count, read, place, labels, blocks=blocks, is_recording=bool(played), played=played
        )

    def _loudest(self, audio: AudioFile) -> int:
        """Where the window with the most energy starts."""
        window, frames = self._intake.samples, audio.frames_at(self._rate)
        if frames <= window:
            return 0
        grain, channels = max(1, window // _GRAINS), self._intake.channels
        parts = _windows(
            audio.read(self._rate, channels), (grain, channels), 0, grain, -(-frames // grain), 1024
        )
        energy = np.cumsum(
            np.concatenate([[0], *(np.square(x, dtype=float).sum(axis=(1, 2)) for x in parts)])
        )
        within = energy[window // grain :] - energy[: -(window // grain)]
        equals = np.flatnonzero(within >= within.max() * (1 - 1e-3))
        return min(int(equals[len(equals) // 2]) * grain, frames - window)


def _windows(
    source: Iterator[Array], shape: tuple[int, int], start: int, hop: int, count: int, size: int
) -> Iterator[Array]:
    """So many windows of [frames, channels], `size` at a time. There is silence around the source."""
    window, channels = shape
    pieces = itertools.chain(source, itertools.repeat(np.zeros((max(window, 2**14), channels), np.float32)))
    held, skip = np.zeros((max(0, -start), channels), np.float32), max(0, start)
    size = max(1, min(size, 2**22 // hop))
    for first in range(0, count, size):
        taken = min(size, count - first)
        needed, parts, length = (taken - 1) * hop + window, [held], len(held)
        while length < needed:
            piece = next(pieces)
            parts.append(piece[skip:])
            skip, length = max(0, skip - len(piece)), length + len(parts[-1])
        held = np.concatenate(parts)
        yield sliding_window_view(held[:needed], window, axis=0)[::hop].swapaxes(1, 2)
        held, skip = held[taken * hop :], max(0, taken * hop - length)
    for _ in source:  # so that a fault near the end shows
        pass


def _not_for_audio(graph: Graph, root: Path, paths: Sequence[Path]) -> InputError:
    suffixes = " and ".join(sorted({path.suffix.lower() for path in paths}))
    held = (
        "this is audio"
        if paths[0] == root
        else f"it holds {len(paths):,} {suffixes} file{'s' * (len(paths) > 1)}"
    )
    if len(graph.inputs) > 1:
        return InputError(
            f"{root}: {held}, and audio feeds one input, but the model has {len(graph.inputs)}",
            "Make the others state with --state or constants with --input-value, and give any --frontend.",
        )
    x = graph.inputs[0]
    return InputError(
        f"{root}: {held}, but input {x.name!r} is {x.type}, which seems to take features and not samples",
        "Name the front end that makes them with --frontend, such as microwakeword or micro-speech. "
        "If it does take raw samples, give their rate with --sample-rate.",
    )
