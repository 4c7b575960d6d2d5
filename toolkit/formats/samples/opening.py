"""From the path of a file or a folder to its samples."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from tinykiln.errors import InputError
from tinykiln.formats import limits
from tinykiln.formats.files import reading
from tinykiln.formats.samples import annotations, audio_file, event_labels
from tinykiln.formats.samples.arrays import open_arrays
from tinykiln.formats.samples.audio import AudioReader
from tinykiln.formats.samples.classes import check_class_names
from tinykiln.formats.samples.images import FORMATS, image_reader
from tinykiln.formats.samples.options import NO_OPTIONS, SampleOptions
from tinykiln.formats.samples.sample_set import SampleFile, SampleSet
from tinykiln.formats.samples.tables import TableReader
from tinykiln.graph import Array, Graph

_KINDS = (
    dict.fromkeys(FORMATS, "images")
    | dict.fromkeys(audio_file.FORMATS, "audio")
    | {
        ".csv": "tables",
        ".tsv": "tables",
        ".npy": "arrays",
        ".npz": "arrays",
    }
)
_LOOSE_TABLES = (".txt", ".dat", ".log", ".tab")
"""In a folder, these are more often notes."""
_SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation"}
_FIT_SAMPLES = 100
_KINDS_REMEDY = "Give an .npz, .npy, .csv, .tsv, .wav or .flac file, or a folder of those or of images."


@dataclass(frozen=True, eq=False)
class Samples:
    inputs: list[Array]
    """An array for each input. Along its first axis lie samples of that input's shape and type."""
    labels: Array | None = None
    """The class of each sample, counted from 0."""
    label_names: tuple[str, ...] | None = None

    def __len__(self) -> int:
        return len(self.inputs[0])

    def __iter__(self) -> Iterator[list[Array]]:
        return map(list, zip(*self.inputs, strict=True))


def open_samples(
    path: str | os.PathLike[str], graph: Graph, options: SampleOptions = NO_OPTIONS
) -> SampleSet:
    """Open an .npz, .npy, CSV or TSV file, audio or an image, or a folder with a subfolder for each class.

    An array of an input's own integer type is taken as it is, unless the options have a mean or a
    standard deviation. Anything else holds raw values, which are normalised and quantized.
    """
    path = Path(path)
    check_class_names(options, graph)
    readers = _Readers(graph, options)
    is_folder = os.path.isdir(path)  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
    may_have_boxes = is_folder and annotations.may_be_annotated(graph, options)
    path = annotations.picture_folder(path) if may_have_boxes else path
    paths, beside = _sample_files(path, options) if is_folder else ([path], [])
    if is_audio(paths[0]):
        reader = AudioReader(graph, options, path, paths)
        files = reader.open(beside if is_folder else event_labels.named_after(path))
    elif may_have_boxes and (pictures := _annotated(paths, path, readers)):
        files = pictures
    elif options.annotations:
        raise InputError(
            f"--annotations is for a folder of pictures, and {path} is not one.", "Leave it out."
        )
    else:
        files = [
            _in_class(readers.open(x), x.relative_to(path)) if is_folder else readers.open(x) for x in paths
        ]
        if options.intake and options.intake.has_frontend and options.intake.is_continuous:
            files = [replace(file, is_recording=True) for file in files]
    if not any(file.count for file in files):
        raise InputError(
            f"{path}: it holds no samples: {readers.tables.shortfall}",
            "Record for longer, or name the right label with --label-column.",
        )
    options = replace(options, column_order=readers.tables.column_order)
    files = [file for file in files if file.count]
    samples = SampleSet(path, files, graph, options)
    if options.is_remembered and samples.head(_FIT_SAMPLES).misfit():
        normalised_already = SampleSet(
            path, files, graph, replace(options, mean=None, std=None, is_remembered=False)
        )
        return samples if normalised_already.head(_FIT_SAMPLES).misfit() else normalised_already
    return samples


def _annotated(paths: list[Path], folder: Path, readers: "_Readers") -> list[SampleFile] | None:
    if _KINDS[paths[0].suffix.lower()] != "images":
        return None
    files = [readers.open(x) for x in paths if not annotations.is_mask(x)]
    try:
        return annotations.annotated(files, folder, readers.graph, readers.options) if files else None
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}", "Check its permissions.") from None


def is_audio(path: Path) -> bool:
    return path.suffix.lower() in audio_file.FORMATS


def checked_samples(path: Path, graph: Graph, options: SampleOptions, count: int | None = None) -> SampleSet:
    """The first `count`, each of which is read once so that a fault shows now."""
    samples = open_samples(path, graph, options).head(count)
    samples.check()
    return samples


def load_samples(path: str | os.PathLike[str], graph: Graph, options: SampleOptions = NO_OPTIONS) -> Samples:
    """All that `open_samples` gives, in memory."""
    samples = open_samples(path, graph, options)
    return Samples(
        [np.stack(values) for values in zip(*samples, strict=True)], samples.labels, samples.label_names
    )


class _Readers:
    def __init__(self, graph: Graph, options: SampleOptions) -> None:
        self.graph, self.options, self.tables = graph, options, TableReader(graph, options)

    @cached_property
    def images(self) -> Callable[[Path], SampleFile]:
        return image_reader(self.graph, self.options)

    def open(self, path: Path) -> SampleFile:
        suffix = path.suffix.lower()
        kind = "tables" if suffix in _LOOSE_TABLES else _KINDS.get(suffix) if suffix else "arrays"
        with reading(path):
            if suffix in (".json", ".yaml", ".yml"):
                remedy = (
                    "Give the folder of pictures, and name COCO JSON with --annotations if it lies elsewhere."
                )
                raise InputError("it holds no samples itself", remedy)
            if kind is None:
                raise InputError(f"samples are not read from {suffix} files", _KINDS_REMEDY)
            if kind == "arrays":
                return open_arrays(path, self.graph, self.options)
            if len(self.graph.inputs) != 1:
                raise InputError(
                    f"{kind} feed one input, but the model has {len(self.graph.inputs)}",
                    "Save an .npz file with an array named after each input.",
                )
            return self.tables.open(path) if kind == "tables" else self.images(path)


def _in_class(file: SampleFile, relative: Path) -> SampleFile:
    """A file's own labels come before its subfolder's name."""
    if file.labels or file.targets or len(relative.parts) == 1:
        return file
    return replace(file, labels=partial(list.__mul__, [relative.parts[0]], file.count))


def _sample_files(folder: Path, options: SampleOptions) -> tuple[list[Path], list[Path]]:
    """With the files that may hold the labels of recordings."""
    by_kind: dict[str, list[Path]] = {}
    beside, unread = [], []
    try:
        for count, path in enumerate(_walk(folder, frozenset()), start=1):
            limits.enforce(count, limits.SAMPLE_FILES, f"files in {folder}", "Give a smaller folder.")
            if kind := _KINDS.get(path.suffix.lower()):
                by_kind.setdefault(kind, []).append(path)
            if path.suffix.lower() in event_labels.SUFFIXES:
                beside.append(path)
            elif path.suffix.lower() in audio_file.OTHER_AUDIO:
                unread.append(path)
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}", "Check its permissions.") from None
    if "audio" in by_kind and options.intake:
        by_kind.pop("tables", None)
    elif len(by_kind) > 1:  # features, with the audio that they were made from
        by_kind.pop("audio", None)
    # Beside subfolders of samples, files of another kind are notes on them, such as labels.csv.
    nested = {kind: paths for kind, paths in by_kind.items() if any(x.parent != folder for x in paths)}
    kinds = nested or by_kind
    if unread and kinds.keys() <= {"audio"}:
        converted = {path.with_suffix("") for path in by_kind.get("audio", ())}
        if left := [path for path in unread if path.with_suffix("") not in converted]:
            raise InputError(
                f"{left[0]}: samples are not read from {left[0].suffix} files",
                "Convert it to WAV or FLAC, or remove it.",
            )
    if not kinds:
        raise InputError(f"{folder}: it holds no samples", _KINDS_REMEDY)
    if len(kinds) > 1:
        examples = " and ".join(f"{kind} ({paths[0].relative_to(folder)})" for kind, paths in kinds.items())
        raise InputError(f"{folder}: it holds {examples}", "Keep one kind of sample in a folder.")
    (paths,) = kinds.values()
    if (parts := {path.relative_to(folder).parts[0].lower() for path in paths}) <= _SPLITS:
        raise InputError(
            f"{folder}: its subfolders ({', '.join(sorted(parts))}) are parts of a data set, not classes",
            "Give the path of one of them.",
        )
    return paths, beside


def _walk(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    """In an order that no file system changes. Links are followed, though not in circles."""
    if (real := folder.resolve()) in above:
        return
    for path in sorted(folder.iterdir(), key=_natural_order):
        if not path.name.startswith((".", "~$", "__MACOSX")):
            yield from _walk(path, above | {real}) if path.is_dir() else [path]


def _natural_order(path: Path) -> tuple[str, str]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name), path.name
