"""Samples that are read from their files anew on each pass, so that memory does not grow with them."""

import bisect
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np

from tinykiln.errors import InputError
from tinykiln.formats.files import reading
from tinykiln.formats.samples.classes import implied_classes, number_classes
from tinykiln.formats.samples.event_labels import Mark
from tinykiln.formats.samples.fit import Misfit, RangeFit
from tinykiln.formats.samples.numbers import any_number
from tinykiln.formats.samples.options import SampleOptions
from tinykiln.formats.samples.values import InputNormalization, normalizations, to_stored
from tinykiln.graph import Array, Graph, Output
from tinykiln.metrics import Top1, find_classifier
from tinykiln.metrics.overlap import Boxes
from tinykiln.ops.conversion import TYPE_IN_FILE, convert_values

_Reading = tuple[list[Array], list[InputNormalization | None], list[Array]]
"""A sample's raw values, what normalises them, and what the inputs store."""
Conversion = Callable[[Iterable[list[Array]]], Iterator[list[Array]]]
"""From the samples since a reset, to as many others."""
_Label = TypeVar("_Label")
_CHECKED_AT_ONCE = 64
_MOST_KEPT_BYTES = 256 * 2**20


@dataclass(frozen=True, slots=True)
class Played:
    """An audio file that is played from a reset, and whose labels are not those of single calls."""

    name: str
    seconds: float
    step: float
    """The seconds from one call to the next."""
    lead: int
    """The calls of silence before it."""
    label: str | None
    """Of the whole file."""
    marks: tuple[Mark, ...] | None
    listens: bool
    """It is scored for events, so there is silence around it."""


@dataclass(frozen=True, slots=True)
class SampleFile:
    """What each reader makes of a file."""

    path: Path
    count: int
    read: Callable[[], Iterator[list[Array]]]
    """Gives each sample's raw values, in the inputs' shapes."""
    place: Callable[[int], str] | None = None
    """Where a sample is in the file, unless it is the whole file."""
    labels: Callable[[], Sequence[str]] | None = None
    """Gives each sample's class, as a name or a number."""
    unsampled: tuple[str, ...] = ()
    """Labels in the file whose runs are all too short for a sample."""
    is_image: bool = False
    targets: Callable[[], Array] | None = None
    """In place of labels: a row of real values for each sample, as a regression gives."""
    blocks: Callable[[int], Iterator[Array]] | None = None
    """For audio: like `read`, but for the one input, and at most so many samples at a time."""
    is_recording: bool = False
    """It starts from a reset, and the state carries on within it."""
    played: Played | None = None
    boxes: Callable[[], Sequence[Boxes]] | None = None
    """For each sample, in the pixels of the network's input."""
    categories: Mapping[int, str] | None = None
    """The names of the boxes' classes, if those are COCO's categories and not the model's numbers."""
    masks: Callable[[int, int], Iterator[Array]] | None = None
    """Gives each sample's, at a height and a width that cover the network's input."""


def _is_stored(raw: Array, tensor: Output) -> bool:
    own = tensor.annotations.get(TYPE_IN_FILE, tensor.type)
    return raw.dtype.kind != "f" and raw.dtype.name in (tensor.element_type, own.element_type)


def _stored(raw: Array, tensor: Output, normalization: InputNormalization | None) -> Array:
    """Values of the model file's own integer type keep their meaning when --io changes that type."""
    own = tensor.annotations.get(TYPE_IN_FILE)
    if own and own.quantization and normalization is None and raw.dtype.name == own.element_type:
        return convert_values(raw, own, tensor.type)
    return to_stored(raw, tensor.type, normalization)


class SampleSet:
    """Iterating gives a list for each sample: an array for each input, of its shape and type."""

    def __init__(
        self,
        path: Path,
        files: Sequence[SampleFile],
        graph: Graph,
        options: SampleOptions,
        limit: int | None = None,
    ) -> None:
        """`path` is the file or the folder that the user gave."""
        self._path, self._files, self._graph, self.options = path, files, graph, options
        self._starts = [0, *itertools.accumulate(file.count for file in files)]
        self._count = self._starts[-1] if limit is None else min(limit, self._starts[-1])
        self._normalizations = normalizations(graph, options)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[list[Array]]:
        """Raises InputError on reaching a sample that cannot be used."""
        return (stored for _, _, stored in self._read())

    def blocks(self, size: int) -> Iterator[list[Array]]:
        """An array for each input, with at most `size` samples along its first axis."""
        if self.is_audio and len(self._files) == 1:
            return (stored for _, _, stored in self._read_blocks(size))
        rest = iter(self)
        groups = iter(lambda: list(itertools.islice(rest, size)), [])
        return ([np.stack(values) for values in zip(*group, strict=True)] for group in groups)

    @property
    def are_recordings(self) -> bool:
        return self._files[0].is_recording

    @cached_property
    def recordings(self) -> Sequence["SampleSet"]:
        """The parts that each start from a reset, if state carries on at all."""
        if not self.are_recordings or len(self._files) == 1:
            return [self]
        starts = zip(self._files, self._starts, strict=False)
        return [self._part([file], self._count - start) for file, start in starts if start < self._count]

    @cached_property
    def played(self) -> Sequence[Played]:
        """For each of `recordings`, if they are audio."""
        return [file.played for file in self._files[: len(self.recordings)] if file.played]

    def converted(self, conversion: Conversion) -> "SampleSet":
        """With the same labels and names, but other values, such as the features of a front end."""
        return _Converted(self, conversion)

    @cached_property
    def is_heard(self) -> Array:
        """For each sample, whether it is free of the silence around a recording, and of that of a reset."""
        if not self.played:
            return np.ones(len(self), bool)
        parts, warm_up = [], self.options.intake.warm_up if self.options.intake else 0
        for each, count in zip(self.played, map(len, self.recordings), strict=True):
            calls, stop = (
                np.arange(count),
                min(count, each.lead + max(1, int(each.seconds / each.step + 1e-6))),
            )
            parts.append((min(each.lead + warm_up, stop - 1) <= calls) & (calls < stop))
        return np.concatenate(parts)

    def heard(self) -> "SampleSet":
        """Only those."""
        return _Chosen(self, np.flatnonzero(self.is_heard)) if self.played else self

    def _part(self, files: Sequence[SampleFile], limit: int) -> "SampleSet":
        return SampleSet(self._path, files, self._graph, self.options, limit)

    @property
    def is_audio(self) -> bool:
        return self._files[0].blocks is not None

    def head(self, count: int | None) -> "SampleSet":
        """The first samples, with their classes numbered as in the whole set. None gives all."""
        if count is None or count >= self._count:
            return self
        return self._part(self._files, count)

    def check(self) -> None:
        """Read every sample, so that a fault shows before any slow work."""
        # Faint samples may be silence, and without labels there is no figure for them to spoil.
        if (misfit := self.misfit()) and (
            misfit.is_clipped or (self.is_labelled and not self.options.intake)
        ):
            raise InputError(f"{self._path}: {misfit.message}", misfit.remedy)

    def misfit(self) -> Misfit | None:
        """How the samples' real values miss the range of a quantized input, if they do."""
        fits = list(map(RangeFit, self._graph.inputs))
        for raw, normalizations_used, _ in (
            self._read_blocks(_CHECKED_AT_ONCE) if self.is_audio else self._read()
        ):
            for fit, values, normalization in zip(fits, raw, normalizations_used, strict=True):
                if normalization or not _is_stored(values, fit.tensor):
                    fit.add(values, normalization)
        return next(filter(None, (fit.misfit() for fit in fits)), None)

    def name_of(self, index: int) -> str:
        position = bisect.bisect_right(self._starts, range(self._count)[index]) - 1
        file, within = self._files[position], range(self._count)[index] - self._starts[position]
        return f"{file.path}, {file.place(within)}" if file.place else str(file.path)

    @property
    def labels(self) -> Array | None:
        """Each sample's class, from 0, if the model names one. Unsuitable labels raise InputError."""
        numbers, _ = self._classes
        return None if numbers is None else numbers[: self._count]

    @property
    def label_names(self) -> tuple[str, ...] | None:
        return self._classes[1]

    @property
    def is_labelled(self) -> bool:
        return self.options.labels != () and any(file.labels for file in self._files)

    @property
    def has_targets(self) -> bool:
        return any(file.targets for file in self._files)

    @property
    def has_boxes(self) -> bool:
        return self.options.labels != () and any(file.boxes for file in self._files)

    @property
    def has_masks(self) -> bool:
        return self.options.labels != () and any(file.masks for file in self._files)

    @property
    def categories(self) -> Mapping[int, str] | None:
        return self._files[0].categories

    @cached_property
    def boxes(self) -> list[Boxes]:
        return list(self._of_each("boxes", lambda file: file.boxes and file.boxes()))

    def masks(self, height: int, width: int) -> Iterator[Array]:
        return self._of_each("masks", lambda file: file.masks and file.masks(height, width))

    def _of_each(self, what: str, read: Callable[[SampleFile], Iterable[_Label] | None]) -> Iterator[_Label]:
        def of_file(file: SampleFile) -> Iterable[_Label]:
            if (found := read(file)) is None:
                message = f"{file.path}: it has no {what}, though other files have"
                raise InputError(message, "Add them, or pass --labels none.")
            return found

        return itertools.islice(itertools.chain.from_iterable(map(of_file, self._files)), self._count)

    @cached_property
    def targets(self) -> Array | None:
        """A row for each sample, if its label is made of numbers."""
        if not self.has_targets and not self.is_labelled:
            return None
        rows = []
        for file in self._files:
            with reading(file.path):
                numbers = [[any_number(label)] for label in file.labels()] if file.labels else [[None]]
                if not file.targets and [None] in numbers:
                    raise InputError("it has no real values as labels", "Add them, or pass --labels none.")
                rows.append(file.targets() if file.targets else np.array(numbers))
                if rows[-1].shape[1] != rows[0].shape[1]:
                    raise InputError(
                        "its labels differ in size from the first file's", "Give every sample as many values."
                    )
        return np.concatenate(rows)[: self._count]

    @cached_property
    def classifier(self) -> Top1 | None:
        """The output that the labels are for. None for a model that names no class."""
        order, chosen = self.options.labels, self.options.accuracy_output
        task, intake = self.options.task, self.options.intake
        if task in ("regress", "anomaly", "detect", "segment") or (
            task is None and intake and intake.scores_anomalies
        ):
            return None
        if self.has_targets and chosen is None:
            return None
        played = [file.played.label for file in self._files if file.played and file.played.label]
        written = self.written_labels if self.is_labelled else played
        count = implied_classes(written, order) if written else len(order) if order else None
        found = find_classifier(self._graph, count, chosen)
        return found or (find_classifier(self._graph, chosen="0") if task == "classify" else None)

    @cached_property
    def _classes(self) -> tuple[Array | None, tuple[str, ...] | None]:
        order = self.options.labels
        if not (self.is_labelled and self.classifier):
            return None, order or None
        numbers = self.classifier.numbers
        if order is None and numbers != tuple(range(len(numbers))):
            order = tuple(map(str, numbers))
        whole = SampleSet(self._path, self._files, self._graph, self.options)
        unsampled = (label for file in self._files for label in file.unsampled)
        return number_classes(self.written_labels, unsampled, self.classifier.classes, order, whole.name_of)

    @cached_property
    def written_labels(self) -> list[str]:
        """Of the whole set, of which this may be the head."""
        found: list[str] = []
        for file in self._files:
            with reading(file.path):
                if file.labels is None:
                    raise InputError(
                        "it has no labels, though other files have",
                        "Give it labels or a class's subfolder, or pass --labels none.",
                    )
                found += file.labels()
        return found

    def _read(self) -> Iterator[_Reading]:
        everything = itertools.chain.from_iterable(map(self._read_file, self._files))
        return everything if self._count == self._starts[-1] else itertools.islice(everything, self._count)

    def _read_blocks(self, size: int) -> Iterator[_Reading]:
        """Of audio, a file at a time."""
        (x,), (normalization,), left = self._graph.inputs, self._normalizations, self._count
        for file in self._files:
            assert file.blocks
            with reading(file.path):
                for block in file.blocks(size):
                    raw, left = block[:left], left - len(block)
                    yield [raw], [normalization], [_stored(raw, x, normalization)]
                    if left <= 0:
                        return

    def _read_file(self, file: SampleFile) -> Iterator[_Reading]:
        inputs = self._graph.inputs
        spares_stored = self.options.is_remembered and not file.is_image
        with reading(file.path):
            for index, raw in enumerate(file.read()):
                used = [
                    None if spares_stored and _is_stored(values, x) else normalization
                    for values, x, normalization in zip(raw, inputs, self._normalizations, strict=True)
                ]
                stored = list(map(_stored, raw, inputs, used))
                if not all(np.isfinite(each).all() for each in (*raw, *stored)):
                    where = file.place(index) if file.place else "it"
                    raise InputError(f"{where} holds NaN or infinity", "Correct or remove that sample.")
                yield raw, used, stored


class _Chosen(SampleSet):
    """Some calls of recordings, as plain samples with no labels."""

    def __init__(self, whole: SampleSet, numbers: Array) -> None:
        super().__init__(whole._path, whole._files, whole._graph, whole.options, len(numbers))
        self._whole, self._numbers, self.played, self.recordings = whole, numbers, (), [self]

    def __iter__(self) -> Iterator[list[Array]]:
        is_chosen = np.bincount(self._numbers, minlength=len(self._whole))
        return itertools.compress(self._whole, is_chosen)

    def name_of(self, index: int) -> str:
        return self._whole.name_of(int(self._numbers[index]))

    def _part(self, files: Sequence[SampleFile], limit: int) -> SampleSet:
        return _Chosen(self._whole, self._numbers[:limit])

    @property
    def is_audio(self) -> bool:
        return False


class _Converted(SampleSet):
    """Quantizing makes many passes, so what the conversion gave is kept, if it is small enough."""

    def __init__(self, raw: SampleSet, conversion: Conversion) -> None:
        super().__init__(raw._path, raw._files, raw._graph, raw.options, len(raw))
        self._raw, self._conversion = raw, conversion
        self._kept: list[list[Array]] | None = None

    def __iter__(self) -> Iterator[list[Array]]:
        return self._convert() if self._kept is None else iter(self._kept)

    def _convert(self) -> Iterator[list[Array]]:
        kept, room = [], _MOST_KEPT_BYTES
        for sample in itertools.chain.from_iterable(map(self._conversion, self._raw.recordings)):
            if (room := room - sum(each.nbytes for each in sample)) > 0:
                kept.append(sample)
            yield sample
        self._kept = kept if room > 0 else None

    def _part(self, files: Sequence[SampleFile], limit: int) -> SampleSet:
        return _Converted(self._raw._part(files, limit), self._conversion)

    @property
    def is_audio(self) -> bool:
        return False
