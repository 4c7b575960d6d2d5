"""When things happen in recordings: Audacity's label files, tables, and MLPerf's JSON."""

import io
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from tinykiln.errors import InputError
from tinykiln.formats import limits
from tinykiln.formats.files import NOT_ASCII, read_json, reading
from tinykiln.formats.samples.audio_file import FORMATS, AudioFile
from tinykiln.formats.samples.columns import column_words
from tinykiln.formats.samples.numbers import any_number, decimal_marks, read_number
from tinykiln.formats.samples.table import Row, first_rows, text_rows

SUFFIXES = (".txt", ".csv", ".tsv", ".json")
_UNIT = r"(?: ?(?:in )?(s|secs?|seconds|ms|millis|milliseconds|samples?|frames?))?"
_ROLES = {
    "file": re.compile(r"((audio|wav|sound) ?)?(file ?(name|path)?|path|recording|clip|audio|wav)"),
    "start": re.compile(rf"(?:(?:start|begin|onset|from)(?: ?time)?|time(?: ?stamp)?|t){_UNIT}"),
    "end": re.compile(rf"(?:end|stop|offset|to)(?: ?time)?{_UNIT}"),
    "duration": re.compile(rf"(?:duration|length){_UNIT}"),
    "label": re.compile(
        r"(event ?)?(label|class|category)( name)?|event|(key|wake ?)?word|text|name|annotation"
    ),
}
_CLOCK = re.compile(r"(?:(\d{1,4}):)?(\d{1,4}):(\d\d?(?:[.,]\d*)?)")
_START_BYTES = 2**16
_SLACK = 0.05
"""Seconds by which a label may run past the end, as rounding makes it."""
_FORM = "Give each event a line with its start and end in seconds, and a name; or pass --labels none."


@dataclass(frozen=True)
class Mark:
    """An event, in seconds. Without times, the label is for the whole file."""

    times: tuple[float, float] | None
    label: str
    place: str
    """Its file and line."""


@dataclass(frozen=True)
class _Entry:
    """What a line says, before its recording is known."""

    place: str
    file: str
    label: str = ""
    times: tuple[float, float] | None = None
    in_samples: bool = False


def find_marks(
    audio: Sequence[AudioFile], beside: Sequence[Path], chosen: Path | None
) -> dict[Path, list[Mark]]:
    """For each recording that has labels, which may say that nothing happens in it.

    `beside` are the files that may hold labels. With `chosen`, only that one counts.
    """
    index, marks = _Index(audio), dict[Path, list[Mark]]()
    for path in [chosen] if chosen else beside:
        own = index.owner_of(path) or (audio[0] if chosen and len(audio) == 1 else None)
        if not (own or chosen or _holds_labels(path)):
            continue
        if own and path.is_file() and not path.stat().st_size:
            marks.setdefault(own.path, [])
            continue
        with reading(path):
            limits.enforce(
                path.stat().st_size,
                limits.EVENT_LABEL_BYTES,
                "bytes of labels",
                "Give the labels of fewer recordings.",
            )
            entries = list(_from_json(path) if path.suffix.lower() == ".json" else _from_table(path))
            if own and not any(entry.file for entry in entries):
                marks.setdefault(own.path, [])
            for entry in entries:
                target = index.find(entry, path) if entry.file else own
                if target is None and not entry.file:
                    raise InputError(f"{entry.place} names no recording", "Add a column named file.")
                if target is None and chosen:
                    continue
                if target is None:
                    raise InputError(
                        f"{entry.place} is for {entry.file!r}, which is not among the recordings",
                        "Correct that line, or name this file with --events to skip such lines.",
                    )
                known = marks.setdefault(target.path, [])
                if entry.times or entry.label:
                    known.append(Mark(_checked_times(entry, target), entry.label, f"{path}, {entry.place}"))
            if chosen and not marks:
                raise InputError("it names none of the recordings", "Check the names in its column of files.")
    return {path: list({(x.times, x.label): x for x in each}.values()) for path, each in marks.items()}


def named_after(recording: Path) -> list[Path]:
    """The label files beside it."""
    own = {_folded(recording.stem), _folded(recording.name)}
    with reading(recording):
        others = sorted(recording.parent.iterdir())
    return [path for path in others if path.suffix.lower() in SUFFIXES and own.intersection(_stems(path))]


def _stems(path: Path) -> tuple[str, str]:
    """What the recording may be called, if this file has its labels."""
    return _folded(path.stem), re.sub(r"[-_. ]labels?$", "", _folded(path.stem))


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold().replace("\\", "/")


class _Index:
    def __init__(self, audio: Sequence[AudioFile]) -> None:
        self._by_name = defaultdict[str, list[AudioFile]](list)
        for each in audio:
            for name in (each.path.name, each.path.stem):
                self._by_name[_folded(name)].append(each)

    def owner_of(self, path: Path) -> AudioFile | None:
        """The recording that a label file is named after."""
        named = (each for stem in _stems(path) for each in self._by_name.get(stem, ()))
        found = (each for each in named if each.path.parent == path.parent)
        return None if path.suffix.lower() == ".json" else next(found, None)

    def find(self, entry: _Entry, table: Path) -> AudioFile | None:
        """By as much of the end of its path as tells it from the others."""
        *folders, name = PurePosixPath(_folded(entry.file)).parts or [""]
        found = self._by_name.get(name, [])
        for depth in range(1, len(folders) + 1):
            if len(found) > 1:
                tail = "/" + "/".join(folders[-depth:])
                found = [x for x in found if _folded(str(x.path.absolute().parent)).endswith(tail)] or found
        if len(found) > 1 and len(found := [x for x in found if x.path.parent == table.parent]) != 1:
            raise InputError(f"{entry.place}: several recordings are named {entry.file!r}", "Add its folder.")
        return found[0] if found else None


def _holds_labels(path: Path) -> bool:
    """And is not a note or a list of files. The ASCII at its start tells, whatever its encoding or size."""
    try:
        with path.open("rb") if path.is_file() else io.BytesIO() as file:
            start = file.read(_START_BYTES).translate(None, NOT_ASCII).decode()
    except OSError:
        return False
    if path.suffix.lower() == ".json":
        return '"detection_windows"' in start
    rows, is_table = first_rows(start, _is_known), path.suffix.lower() != ".txt"
    return any(
        {"file", "start"} <= _roles(cells).keys()
        or (_is_audio(cells[0]) and len(cells) > 1 and _is_time(cells[1]))
        or (is_table and {"file", "label"} <= _roles(cells).keys())
        for cells in rows
    ) or (is_table and _are_clips(rows))


def _checked_times(entry: _Entry, audio: AudioFile) -> tuple[float, float] | None:
    if entry.times is None:
        return None
    start, end = (each / (audio.sample_rate if entry.in_samples else 1) for each in entry.times)
    event = f"{entry.place}: the event runs from {start:g} s to {end:g} s"
    if not (math.isfinite(end) and 0 <= start <= end):
        raise InputError(
            f"{event}, which cannot be", "Give a start of 0 or more, and an end that is not before it."
        )
    if end > audio.seconds + _SLACK:
        raise InputError(
            f"{event}, but {audio.path} ends at {audio.seconds:.3f} s",
            "Check that the recording is whole, that these are its labels, and that they are in seconds.",
        )
    return start, end


def _from_json(path: Path) -> Iterator[_Entry]:
    found, fault = read_json(path), "this is not a list of recordings with their events"
    try:
        for number, each in enumerate(found, start=1):
            place = f"entry {number}"
            fault = f'{place} is not a "wav_file" with its "detection_windows" in seconds'
            yield _Entry(place, file := str(each["wav_file"]))
            yield from (_Entry(place, file, "", (float(a), float(b))) for a, b in each["detection_windows"])
    except (KeyError, OverflowError, TypeError, ValueError):
        remedy = 'Write [{"wav_file": "a.wav", "detection_windows": [[1.0, 1.6]]}], or a CSV file.'
        raise InputError(fault, remedy) from None


def _roles(cells: Sequence[str]) -> dict[str, tuple[int, str]]:
    """If this is a header: the column of each role, and its unit."""
    roles: dict[str, tuple[int, str]] = {}
    for column, cell in enumerate(cells):
        for role, pattern in _ROLES.items():
            if found := pattern.fullmatch(column_words(cell)):
                roles.setdefault(
                    role, (column, found[1] or "" if role in ("start", "end", "duration") else "")
                )
    if "start" not in roles and roles.keys() >= {"end", "duration"}:  # an offset into the recording
        roles["start"] = roles.pop("end")
    return roles


def _is_time(cell: str) -> bool:
    return any_number(cell) is not None or bool(_CLOCK.fullmatch(cell))


def _is_audio(cell: str) -> bool:
    return cell.lower().endswith(tuple(FORMATS))


def _is_known(cells: Sequence[str]) -> bool:
    """A header, or a row that starts with its recording."""
    return len(_roles(cells)) > 1 or (len(cells) > 1 and _is_audio(cells[0]))


def _are_clips(rows: Sequence[Sequence[str]]) -> bool:
    """Each has a recording and its class's name. A second recording would be a noisy copy, say."""
    return bool(rows) and all(
        len(x) == 2 and _is_audio(x[0]) and not (_is_time(x[1]) or _is_audio(x[1])) for x in rows
    )


def _from_table(path: Path) -> Iterator[_Entry]:
    # Audacity puts a label's frequencies on a line of their own, after a backslash.
    rows = [row for row in text_rows(path, _is_known) if row[1][0] != "\\"]
    mark = decimal_marks(cell for _, cells in rows for cell in cells)
    decimal = mark.pop() if len(mark) == 1 else None
    for at, (_, cells) in enumerate(rows):
        roles = _roles(cells)
        if ("start" in roles or roles.keys() >= {"file", "label"}) and not any(map(_is_time, cells)):
            yield from (_entry(row, roles, decimal) for row in rows[at + 1 :] if row[1] != cells)
            return
    titles = next((at for at, (_, x) in enumerate(rows) if _is_audio(x[0]) or any(map(_is_time, x))), 0)
    if _are_clips([cells for _, cells in rows[titles:]]):
        yield from (_Entry(f"line {line}", file, label) for line, (file, label) in rows[titles:])
        return
    for line, cells in rows[titles:]:
        first = int(_is_audio(cells[0]))
        times = 2 if len(cells) > first + 1 and _is_time(cells[first + 1]) else 1
        names = [*["file"] * first, *("start", "end")[:times], "label"]
        joined = [*cells[: first + times], " ".join(cells[first + times :])]
        yield _entry((line, joined), {name: (column, "") for column, name in enumerate(names)}, decimal)


def _entry(row: Row, roles: dict[str, tuple[int, str]], decimal: str | None) -> _Entry:
    place, cells = f"line {row[0]}", {role: "".join(row[1][at : at + 1]) for role, (at, _) in roles.items()}
    file, label = cells.get("file", ""), cells.get("label", "")

    def time(role: str) -> float:
        cell, unit = cells[role], roles[role][1] or roles["start"][1]
        if clock := _CLOCK.fullmatch(cell):
            return 3600 * int(clock[1] or 0) + 60 * int(clock[2]) + float(clock[3].replace(",", "."))
        if not _is_time(cell):
            raise InputError(f"{place}: the {role} is {cell[:40]!r}, which is not a time", _FORM)
        try:
            return read_number(cell, decimal) / (1000 if unit.startswith("m") else 1)
        except InputError as error:
            raise InputError(f"{place}: {error.message}", error.remedy) from None

    if file and not any(cells.get(role) for role in ("start", "end")):
        return _Entry(place, file, label)
    cells.setdefault("start", "")
    roles = {"start": (0, "")} | roles
    start = time("start")
    end = time("end") if "end" in cells else start + time("duration") if "duration" in cells else start
    return _Entry(place, file, label, (start, end), roles["start"][1].startswith(("sa", "f")))
