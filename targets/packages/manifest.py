"""NAME.json, which says what an exported library is and how it was made."""

import hashlib
import json
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, JsonValue, StringConstraints, ValidationError

from tinykiln.cores import find_core
from tinykiln.errors import InputError
from tinykiln.formats import limits
from tinykiln.formats.files import reading
from tinykiln.targets.banks import Section
from tinykiln.targets.bases import Base
from tinykiln.targets.ethos_u.summary import NpuSummary
from tinykiln.targets.library import ALIGNMENT, IoTensor, LayerSummary, Library, Region, code_file
from tinykiln.targets.options import FloatAbi, StreamTiming
from tinykiln.targets.packages.soundness import impossible_parts

FORMAT = 2
"""Only a library with further bases or sections needs it. Any other is written as format 1."""
KIND = "tinykiln library"
_AGAIN = "Write the folder again with `tinykiln compile`."

Sha256 = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
FileName = Annotated[str, StringConstraints(pattern=r"^[^/\x00]+$", max_length=255)]
RelativePath = Annotated[str, StringConstraints(pattern=r"^(\w[\w.+-]*/)*\w[\w.+-]*$")]


class ModelFile(BaseModel, frozen=True):
    file: FileName
    sha256: Sha256


class Sizes(BaseModel, frozen=True):
    arena: int
    state: int
    stack: int
    flash: int


class Manifest(BaseModel, frozen=True):
    """Unknown keys are ignored, so a release can add some without a new format."""

    kind: str = KIND
    format: int = FORMAT
    versions: dict[str, str]
    name: Annotated[str, StringConstraints(pattern=r"^[A-Za-z][A-Za-z0-9_]*$", max_length=255)]
    cpu: str
    float_abi: FloatAbi | None
    computes_floats: bool
    self_test: bool
    traced: bool = False
    model: ModelFile
    model_copied: bool | None = None
    """Whether tinykiln wrote that file, which may instead be the user's source. None if not recorded."""
    quantized: ModelFile | None
    """What was compiled in place of `model`, if tinykiln quantized that."""
    options: dict[str, JsonValue]
    """The keywords of `compile_model` that were given, without the calibration data."""
    sizes: Sizes
    header_sha256: Sha256
    library_sha256: Sha256
    packages: tuple[str, ...]
    files: dict[RelativePath, Sha256]
    """As they were written, which tells a user's edits from an older build."""
    firmware: dict[FileName, Sha256] | None = None
    """Likewise the firmware files that hold this library. None if not recorded."""
    inputs: tuple[IoTensor, ...]
    outputs: tuple[IoTensor, ...]
    layers: tuple[LayerSummary, ...]
    regions: tuple[Region, ...]
    alignment: int = ALIGNMENT
    npu: NpuSummary | None = None
    stream: StreamTiming | None = None
    bases: tuple[Base, ...] = ()
    banks: tuple[str, ...] = ()
    sections: tuple[Section, ...] = ()

    def to_bytes(self) -> bytes:
        return self.model_dump_json(indent=2).encode() + b"\n"


_AS_IN_LIBRARY = ({field.name for field in fields(Library)} & Manifest.model_fields.keys()) - {"cpu"}


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def describe_library(library: Library, **origin: Any) -> Manifest:
    """`origin` has the fields that a Library does not hold."""
    return Manifest(
        format=FORMAT if library.bases or library.sections else 1,
        cpu=library.cpu.name,
        sizes=Sizes.model_validate(library, from_attributes=True),
        header_sha256=sha256(library.header.encode()),
        library_sha256=library.digest.hex(),
        **{key: getattr(library, key) for key in _AS_IN_LIBRARY},
        **origin,
    )


def find_manifests(folder: Path) -> list[Path]:
    """A manifest too damaged to name its kind is known by the archive beside it."""
    return [
        path
        for path in sorted(folder.glob("*.json"))
        if path.is_file() and (path.with_name(f"lib{path.stem}.a").exists() or _names_its_kind(path))
    ]


def _names_its_kind(path: Path) -> bool:
    with path.open("rb") as stream:
        return f'"{KIND}"'.encode() in stream.read(100)


def load_manifest(path: Path) -> Manifest:
    with reading(path):
        limits.enforce(path.stat().st_size, limits.MANIFEST_BYTES, "bytes of a manifest", _AGAIN)
        try:
            found = json.loads(path.read_bytes())
        except (ValueError, RecursionError) as error:
            raise InputError(f"the manifest is damaged: {error}", _AGAIN) from None
        if not isinstance(found, dict) or found.get("kind") != KIND:
            raise InputError("this is not the manifest of a library", _AGAIN)
        if isinstance(version := found.get("format"), int) and version > FORMAT:
            message = f"the manifest has format {version}, and this release reads up to {FORMAT}"
            raise InputError(message, "Upgrade tinykiln.")
        try:
            return Manifest.model_validate(found)
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"]))
            raise InputError(f"the manifest is damaged at {where}: {first['msg']}", _AGAIN) from None


def read_manifest(folder: Path, name: str | None = None) -> Manifest:
    """`name` chooses among several libraries in one folder."""
    names = [path.stem for path in find_manifests(folder)]
    if not names:
        raise InputError(f"{folder} holds no library's manifest, such as model.json.", _AGAIN)
    if name not in names and (name is not None or len(names) > 1):
        what = "several libraries" if name is None else f"no library named {name!r}"
        raise InputError(f"{folder} holds {what}.", f"Choose one with --name: {', '.join(names)}.")
    return load_manifest(folder / f"{name or names[0]}.json")


def read_library(folder: Path, name: str | None = None) -> Library:
    """The library as it was exported, without its schedule, which refers to the compiled graph."""
    manifest = read_manifest(folder, name)
    header = _unchanged(folder / f"{manifest.name}.h", manifest.header_sha256)
    cpu = find_core(manifest.cpu)
    library = Library(
        cpu=cpu,
        header=header.decode(),
        archive=_unchanged(folder / code_file(manifest.name, cpu), manifest.library_sha256),
        **manifest.sizes.model_dump(),
        **{key: getattr(manifest, key) for key in _AS_IN_LIBRARY},
    )
    for key in impossible_parts(library):
        raise InputError(f"{folder / manifest.name}.json: the manifest is damaged at {key}", _AGAIN)
    return library


def as_written(data: bytes, expected: str) -> bytes | None:
    """The bytes that have the hash `expected`, if at most Git on Windows has changed their line ends."""
    return next((each for each in (data, data.replace(b"\r\n", b"\n")) if sha256(each) == expected), None)


def _unchanged(path: Path, expected: str) -> bytes:
    with reading(path):
        if data := as_written(path.read_bytes(), expected):
            return data
        raise InputError(
            "the file has changed since it was exported (its SHA-256 differs from the manifest's)", _AGAIN
        )
