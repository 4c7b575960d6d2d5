"""Model files."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

from tinykiln.errors import InputError
from tinykiln.formats import limits
from tinykiln.formats.c_array import model_in
from tinykiln.formats.ending import onnx_ended_at, tflite_ended_at
from tinykiln.formats.files import reading
from tinykiln.formats.foreign import refuse_other_frameworks
from tinykiln.formats.input_values import Imported
from tinykiln.graph import Graph

_TFLITE = b"TFL3"
_C_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".inc", ".ino")


@dataclass(frozen=True)
class PlainModel:
    """A user's file as the importer and the model's own runtime take it."""

    path: Path
    data: bytes
    """A TFLite file whose first subgraph is the model, or an ONNX file that takes and gives only numbers."""
    signature: str | None = None
    other_signatures: tuple[str, ...] = ()
    class_names: tuple[str, ...] = ()
    """Of a classifier whose labels were strings."""

    @property
    def is_onnx(self) -> bool:
        return self.data[4:8] != _TFLITE

    def ended_at(self, tensors: Sequence[str]) -> "PlainModel":
        """With these as its outputs, if there are any."""
        if not tensors:
            return self
        with reading(self.path):
            return replace(
                self, data=(onnx_ended_at if self.is_onnx else tflite_ended_at)(self.data, tensors)
            )

    def imported(self, input_shapes: Sequence[str] = (), input_values: Sequence[str] = ()) -> Imported:
        with reading(self.path):
            if self.is_onnx:
                from onnx import load_model_from_string

                from tinykiln.formats import onnx

                return onnx.read_model(load_model_from_string(self.data), input_shapes, input_values)
            from tinykiln.formats import tflite

            return tflite.read_model(self.data, input_shapes, input_values)


def load_model(
    path: str | PathLike[str],
    input_shapes: Sequence[str] = (),
    *,
    input_values: Sequence[str] = (),
    signature: str | None = None,
) -> Graph:
    """Read a TFLite or ONNX file, or C source with a TFLite file in an array.

    `input_shapes` fixes open sizes, each as "1,1,4096" or "NAME=1,1,4096". An open batch becomes 1.
    `input_values` turns inputs into constants, each as "NAME=16000" or "NAME=1,2,3".
    `signature` chooses among a TFLite file's. The default is its only one, or "serving_default".
    Raises UnsupportedError, which names the unsupported layers, or InputError for an unusable file.
    """
    return plain_model(path, signature).imported(input_shapes, input_values).graph


def import_model(
    path: str | PathLike[str], input_shapes: Sequence[str] = (), input_values: Sequence[str] = ()
) -> Imported:
    """As `load_model`, and with the values that the file's own runtime must be given too."""
    return plain_model(path).imported(input_shapes, input_values)


def plain_model(path: str | PathLike[str], signature: str | None = None) -> PlainModel:
    file = Path(path)
    if any("\ud800" <= letter <= "\udfff" for letter in file.name):
        raise InputError(f"The name {file.name!a} is not valid text.", "Rename the file.")
    refuse_other_frameworks(file)
    with reading(file):
        limits.enforce(file.stat().st_size, limits.MODEL_BYTES, "bytes in a model file")
        if is_onnx(file):
            from tinykiln.formats.onnx import class_labels, read_file

            if signature is not None:
                raise InputError("an ONNX file has no signatures", "Leave out --signature.")
            model = read_file(file)
            names = class_labels.number_classes(model)
            return PlainModel(file, model.SerializeToString(), class_names=names)
        from tinykiln.formats.tflite import signatures

        data = _tflite_bytes(file)
        found = signatures.read_signatures(data)
        chosen = signatures.choose(found, signature)
        others = tuple(each.key for each in found if each is not chosen)
        return PlainModel(file, signatures.with_only(data, signature), chosen.key if chosen else None, others)


def first_signature(path: Path) -> str | None:
    """The signature of a file's first subgraph, if it has one."""
    with reading(path):
        if is_onnx(path):
            return None
        from tinykiln.formats.tflite.signatures import read_signatures

        return next((each.key for each in read_signatures(_tflite_bytes(path)) if not each.subgraph), None)


def is_onnx(path: Path) -> bool:
    """A TFLite file has an identifier. An ONNX file has none, but starts with the field for its version."""
    start = _start(path)
    return start[4:] != _TFLITE and (path.suffix.lower() == ".onnx" or start.startswith(b"\x08"))


def self_contained(path: Path) -> bytes:
    """A file that `load_model` has read, with any external data inside it, and out of any C array."""
    if not is_onnx(path):
        return _tflite_bytes(path)
    from tinykiln.formats.onnx.container import with_data_inside

    return with_data_inside(path)


def self_contained_name(path: Path) -> str:
    """The name for a file that holds `self_contained(path)`."""
    return path.name if is_onnx(path) or _start(path)[4:] == _TFLITE else f"{path.stem}.tflite"


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(8)


def _tflite_bytes(path: Path) -> bytes:
    data = path.read_bytes()
    if data[4:8] == _TFLITE:
        return data
    found = model_in(data)
    if found is None and path.suffix.lower() in _C_SUFFIXES:
        remedy = (
            "Give the source file that lists the model's bytes, and not a header that only declares them."
        )
        raise InputError("it has no array of bytes that is a TFLite model", remedy)
    return found or data
