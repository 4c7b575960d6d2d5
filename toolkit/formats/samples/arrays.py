"""Samples in .npy and .npz files, read a chunk at a time."""

import io
import math
import sys
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from tinykiln.errors import InputError
from tinykiln.formats import limits
from tinykiln.formats.files import reading
from tinykiln.formats.input_shapes import short_name, tensor_names
from tinykiln.formats.samples.classes import listed, most_classes
from tinykiln.formats.samples.options import SampleOptions
from tinykiln.formats.samples.placement import LAST_CLASS, Placement
from tinykiln.formats.samples.sample_set import SampleFile
from tinykiln.formats.samples.shapes import Arrange, arrangement, without_units
from tinykiln.graph import Array, Graph, Output, Shape
from tinykiln.metrics import target_sizes
from tinykiln.metrics.overlap import Boxes

_CHUNK_BYTES = 2**18
_HEADER_BYTES = 2**16
_UNREADABLE = (
    EOFError,
    KeyError,
    RuntimeError,
    SyntaxError,
    TokenError,
    TypeError,
    ValueError,
    zipfile.BadZipFile,
    zlib.error,
)
_LABEL_ARRAYS = ("y", "labels", "label", "Y")
_MARK_ARRAYS = ("boxes", "masks", "mask")
_BOX_REMEDY = "Give [samples, most boxes, 5]: a class, x0, y0, x1 and y1 in pixels, padded with the class -1."
_MASK_REMEDY = "Give [samples, rows, columns], with a class's number in each pixel."
_SAVE_REMEDY = "Save arrays of numbers with numpy.savez(file, x=samples, y=labels)."
_LABEL_REMEDY = "Give y a class's number from 0, its name or a one-hot row for each sample; or leave it out."


@dataclass(frozen=True)
class _Stored:
    """An array in a file, of which only the header has been read."""

    path: Path
    member: str | None
    shape: Shape
    dtype: np.dtype[Any]

    def rows(self, count: int) -> Iterator[Array]:
        """The array in row-major order, cut into so many flat rows."""
        length = math.prod(self.shape) // count
        step = max(1, _CHUNK_BYTES // (length * self.dtype.itemsize))
        with _opened(self.path, self.member) as stream:
            _, column_major, _ = _header(stream)
            if column_major:  # every sample is spread over the whole array
                whole = np.frombuffer(stream.read(count * length * self.dtype.itemsize), self.dtype)
                yield from whole.reshape(self.shape, order="F").reshape(count, length)
                return
            for start in range(0, count, step):
                rows = min(step, count - start)
                chunk = stream.read(rows * length * self.dtype.itemsize)
                yield from np.frombuffer(chunk, self.dtype).reshape(rows, length)


def open_arrays(path: Path, graph: Graph, options: SampleOptions) -> SampleFile:
    arrays = _contents(path)
    taken = {tensor.name for tensor in graph.inputs}
    labels = next((arrays.pop(name) for name in _LABEL_ARRAYS if name in arrays.keys() - taken), None)
    marks = {
        name: arrays.pop(name) for name in _MARK_ARRAYS if name in arrays.keys() - taken and len(arrays) > 1
    }
    if labels and not marks and (kind := _mark_kind(labels, graph, options)):
        marks, labels = {kind: labels}, None
    names = _input_names(arrays, graph)
    fits = [_fit(name, arrays[name], x, options) for name, x in zip(names, graph.inputs, strict=True)]
    count = fits[0][0]
    if any(each != count for each, _ in fits):
        counts = ", ".join(f"{name!r} has {each}" for name, (each, _) in zip(names, fits, strict=True))
        raise InputError(f"the numbers of samples differ: {counts}", "Give each input every sample.")

    def read() -> Iterator[list[Array]]:
        for rows in zip(*(arrays[name].rows(count) for name in names), strict=True):
            yield [arrange(row) for row, (_, arrange) in zip(rows, fits, strict=True)]

    place = "sample {}".format if count > 1 else None
    shape = arrays[names[0]].shape
    placed = partial(Placement.of_array, shape[count > 1 :], graph, options)
    boxes, masks = marks.get("boxes"), marks.get("masks") or marks.get("mask")
    file = SampleFile(
        path,
        count,
        read,
        place,
        boxes=partial(_boxes, boxes, count, placed) if boxes else None,
        masks=partial(_masks, masks, count, placed) if masks else None,
    )
    is_regression = options.task == "regress"
    may_be_targets = options.labels is None and options.task in (None, "regress")
    if labels and may_be_targets and (is_regression or _are_targets(labels, count, graph)):
        return replace(file, targets=lambda: _targets(labels, count))
    classes = most_classes(graph)
    read_labels = None if labels is None else lambda: _labels(labels, count, classes)
    return replace(file, labels=read_labels)


def _mark_kind(array: _Stored, graph: Graph, options: SampleOptions) -> str | None:
    """What y holds, if that is boxes or masks."""
    if options.task is None and array.dtype.kind in "biu" and len(without_units(array.shape[1:])) == 2:
        return None if math.prod(array.shape[1:]) in target_sizes(graph) else "masks"
    return {"detect": "boxes", "segment": "masks"}.get(options.task or "") if len(array.shape) > 2 else None


def _boxes(array: _Stored, count: int, placed: Callable[[], Placement]) -> list[Boxes]:
    with reading(array.path):
        _check_kind("'boxes'", array, "iuf", _BOX_REMEDY)
        if array.shape[-1:] != (5,) or math.prod(array.shape[:-2]) != count:
            raise InputError(
                f"the boxes have the shape {list(array.shape)}, for {count} samples", _BOX_REMEDY
            )
        placement, found, reach = placed(), [], 0.0
        for number, row in enumerate(array.rows(count) if array.shape[-2] else np.zeros((count, 0))):
            table = row.reshape(-1, 5).astype(np.float64)
            table = table[table[:, 0] != -1]
            kinds, corners = table[:, 0], table[:, 1:]
            is_sound = np.isfinite(table).all() and np.array_equal(kinds, np.rint(kinds).clip(0, LAST_CLASS))
            if not is_sound or (corners[:, 2:] < corners[:, :2]).any():
                raise InputError(f"a box of sample {number} is not a class and two corners", _BOX_REMEDY)
            found.append(placement.boxes(kinds, corners))
            reach = max(reach, corners.max(initial=0))
        if 0 < reach <= 1.01 < min(placement.size):
            raise InputError("no box reaches past 1, so they are not in pixels", _BOX_REMEDY)
    return found


def _masks(array: _Stored, count: int, placed: Callable[[], Placement], *shape: int) -> Iterator[Array]:
    with reading(array.path):
        _check_kind("'masks'", array, "biuf", _MASK_REMEDY)
        sizes, placement = without_units(array.shape[count > 1 :]), placed()
        if len(sizes) != 2 or 0 in sizes or math.prod(array.shape) != count * math.prod(sizes):
            raise InputError(
                f"the masks have the shape {list(array.shape)}, for {count} samples", _MASK_REMEDY
            )
        for number, row in enumerate(array.rows(count)):
            if row.dtype.kind == "f" and not np.array_equal(row, np.rint(np.nan_to_num(row))):
                raise InputError(f"the mask of sample {number} is not in whole numbers", _MASK_REMEDY)
            yield placement.mask(row.reshape(sizes), *shape)


def array_sizes(path: Path) -> list[int]:
    """How many values each array holds, by its header."""
    return [math.prod(array.shape) for array in _contents(path).values()]


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except _UNREADABLE:
        raise InputError("this is not an intact .npz or .npy file of numbers", _SAVE_REMEDY) from None


@contextmanager
def _opened(path: Path, member: str | None) -> Iterator[IO[bytes]]:
    with _explained(), path.open("rb") as file:
        if member is None:
            yield file
        else:
            with zipfile.ZipFile(file) as archive, archive.open(member) as stream:
                yield stream


def _header(stream: IO[bytes]) -> tuple[Shape, bool, np.dtype[Any]]:
    """numpy would make room for a header of any length before it looks at it."""
    major, _ = npy.read_magic(stream)
    length = stream.read(2 if major == 1 else 4)
    header = io.BytesIO(length + stream.read(min(int.from_bytes(length, "little"), _HEADER_BYTES)))
    return (npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0)(header)


def _contents(path: Path) -> dict[str, _Stored]:
    sizes: dict[str | None, int] = {None: path.stat().st_size}
    limits.enforce(sizes[None], limits.SAMPLE_BYTES, "bytes of samples", "Save fewer samples.")
    with _opened(path, None) as file:
        if file.read(len(npy.MAGIC_PREFIX)) != npy.MAGIC_PREFIX:
            with zipfile.ZipFile(file) as archive:
                members = [each for each in archive.infolist() if each.filename.endswith(".npy")]
            limits.enforce(len(members), limits.SAMPLE_ARRAYS, "arrays", _SAVE_REMEDY)
            # zipfile bounds what one read unpacks only for the two methods that numpy writes.
            if any(each.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for each in members):
                raise InputError("it is compressed in a way that numpy does not use", _SAVE_REMEDY)
            sizes = {each.filename: each.file_size for each in members}
    limits.enforce(
        sum(sizes.values()), limits.SAMPLE_BYTES, "bytes of unpacked samples", "Save fewer samples."
    )
    arrays = {}
    for member, size in sizes.items():
        with _opened(path, member) as stream:
            shape, _, dtype = _header(stream)
            room = size - stream.tell()
            if not dtype.hasobject and (
                min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize > room
            ):
                raise EOFError
        arrays[member.removesuffix(".npy") if member else "x"] = _Stored(path, member, shape, dtype)
    return arrays


def _input_names(arrays: Collection[str], graph: Graph) -> list[str]:
    count = len(graph.inputs)
    own = [tensor.name for tensor in graph.inputs]
    spelled = [
        list(map(spell, each))
        for spell in (str, short_name)
        for each in (own, tensor_names(graph.inputs, own))
    ]
    numbered = [f"x{position}" for position in range(count)]
    for names in (["x"], *spelled, numbered, list(arrays) if count == 1 else []):
        if len(set(names)) == count and all(name in arrays for name in names):
            return names
    wanted = "'x'" if count == 1 else f"{own} or {numbered}"
    raise InputError(f"its arrays are [{listed(list(arrays))}], but the model needs {wanted}", _SAVE_REMEDY)


def _check_kind(name: str, array: _Stored, kinds: str, remedy: str) -> None:
    if array.dtype.hasobject:
        raise InputError(f"{name} holds pickled Python objects, which are never loaded", remedy)
    if array.dtype.kind not in kinds or not array.dtype.itemsize:
        raise InputError(f"{name} holds {array.dtype.name}, not real numbers", remedy)


def _fit(name: str, array: _Stored, tensor: Output, options: SampleOptions) -> tuple[int, Arrange]:
    """The number of samples, and how each fits the input."""
    _check_kind(repr(name), array, "biuf", _SAVE_REMEDY)
    if not math.prod(array.shape):
        raise InputError(f"{name!r} holds no samples", "Save at least one.")
    frames = options.frames if tensor == tensor.node.graph.inputs[0] else None
    for count, shape in (*((size, array.shape[1:]) for size in array.shape[:1]), (1, array.shape)):
        if (
            arrange := frames.arrangement(shape, array.dtype)
            if frames
            else arrangement(shape, tensor, options.channels)
        ):
            return count, arrange
    if frames:
        raise InputError(
            f"{name!r} is {array.dtype.name}{list(array.shape)}, which is neither frames nor pictures",
            frames.remedy,
        )
    remedy = "Put the samples along the first axis, each in the input's shape. Axes of size 1 are optional."
    if sorted(without_units(array.shape[1:])) == sorted(without_units(tensor.shape)):
        remedy = "The sizes agree, but moving the channels does not give that order. Transpose the array."
    raise InputError(
        f"{name!r} has the shape {list(array.shape)}, but input {tensor.name!r} is {tensor.type}", remedy
    )


def _are_targets(array: _Stored, count: int, graph: Graph) -> bool:
    """A regression's values, which are neither classes' numbers nor one-hot rows."""
    size, rest = divmod(math.prod(array.shape), count)
    if array.dtype.kind not in "biuf" or rest or size not in target_sizes(graph):
        return False
    rows = (row.astype(float) for row in array.rows(count))
    if size == 1:
        return any(np.isfinite(row[0]) and not row[0].is_integer() for row in rows)
    return not all(map(_is_one_hot, rows))


def _targets(array: _Stored, count: int) -> Array:
    _check_kind("the array of labels", array, "biuf", "Give y the real values that the model should give.")
    if not (size := math.prod(array.shape)) or size % count:
        raise InputError(
            f"the labels have the shape {list(array.shape)}, for {count} samples",
            "Give y a row for each sample.",
        )
    return np.fromiter(array.rows(count), (np.result_type(array.dtype, np.float32), (size // count,)), count)


def _is_one_hot(row: Array) -> bool:
    return bool(row.min() >= 0 and abs(float(row.sum()) - 1) <= 0.01)


def _text(row: Array) -> str:
    """numpy would make a string of any numbers, even of those that are no characters."""
    return row.astype(f"<U{row.itemsize}").tobytes().decode("utf-32-le").rstrip("\0")


def _labels(array: _Stored, count: int, classes: int) -> list[str]:
    _check_kind("the array of labels", array, "biufSU", _LABEL_REMEDY)
    is_text = array.dtype.kind in "SU"
    if without_units(array.shape) == without_units((count,)):
        with _explained():
            values = (_text(row) if is_text else row.astype(float).item() for row in array.rows(count))
            return [sys.intern(str(value).strip().removesuffix("" if is_text else ".0")) for value in values]
    if is_text or without_units(array.shape) != without_units((count, classes)):
        raise InputError(
            f"the labels have the shape {list(array.shape)}, for {count} samples of {classes} classes",
            _LABEL_REMEDY,
        )
    labels = []
    for number, row in enumerate(array.rows(count)):
        if not _is_one_hot(row):
            raise InputError(f"the label of sample {number} is not a one-hot row", _LABEL_REMEDY)
        labels.append(sys.intern(str(row.argmax())))
    return labels
