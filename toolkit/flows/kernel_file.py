"""The file in which `deploy --autotune` saves its choices, and from which --kernels repeats them."""

import hashlib
import json
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from tinykiln.cores import CORES
from tinykiln.errors import InputError
from tinykiln.formats import limits
from tinykiln.formats.files import reading
from tinykiln.output.writing import check_folder, explained, write_files
from tinykiln.targets.choices import Assumption, ChosenKernel, KernelChoices, KernelSignature
from tinykiln.targets.options import BuildOptions, Goal

FORMAT = 1
KIND = "tinykiln kernels"
_AGAIN = "Write it again with `tinykiln deploy --autotune`, or leave out --kernels."


class _Layer(BaseModel, frozen=True):
    layer: str
    kernel: KernelSignature
    assumption: int
    stage: int
    cycles: int


class _Contents(BaseModel, frozen=True):
    kind: str = KIND
    format: int = FORMAT
    tinykiln: str
    model_sha256: str
    board: str
    cpu: str
    optimize: Goal
    assumptions: tuple[Assumption, ...]
    """The first picked the layouts."""
    layers: tuple[_Layer, ...]


@dataclass(frozen=True)
class KernelFile:
    path: Path
    model_sha256: str
    """Of the model that was compiled, which is the quantized one if there was calibration data."""
    board: str
    cpu: str
    optimize: Goal
    choices: KernelChoices

    def check_options(self, options: BuildOptions, goal: Goal | None) -> None:
        """`goal` is the one that the user gave, if any."""
        if options.npu:
            raise InputError(
                f"{self.path} chooses kernels for the CPU alone, and this build has an NPU.",
                "Add --npu none, or leave out --kernels.",
            )
        if options.cpu.name != self.cpu:
            message = (
                f"{self.path} was tuned for the {self.cpu} of {self.board}, not for a {options.cpu.name}."
            )
            raise InputError(message, _AGAIN)
        if goal not in (None, self.optimize):
            raise InputError(f"{self.path} was tuned with --optimize {self.optimize}, not {goal}.", _AGAIN)

    def applied(self, options: BuildOptions, model_sha256: str) -> BuildOptions:
        if model_sha256 != self.model_sha256:
            raise InputError(
                f"{self.path} was tuned for another model, or this one quantized another way: its SHA-256 "
                f"starts {self.model_sha256[:12]}, not {model_sha256[:12]}.",
                _AGAIN,
            )
        return replace(options, choices=self.choices)

    def write(self) -> None:
        chosen = self.choices.layers
        assumptions = tuple(dict.fromkeys([self.choices.layouts, *(each.assumption for each in chosen)]))
        contents = _Contents(
            tinykiln=metadata.version("tinykiln"),
            model_sha256=self.model_sha256,
            board=self.board,
            cpu=self.cpu,
            optimize=self.optimize,
            assumptions=assumptions,
            layers=tuple(
                _Layer.model_validate(vars(x) | {"assumption": assumptions.index(x.assumption)})
                for x in chosen
            ),
        ).model_dump(mode="json")
        text = json.dumps(contents | {"checksum": _checksum(contents)}, indent=1) + "\n"
        write_files(self.path.parent, {self.path.name: text.encode()})


def _checksum(contents: dict[str, Any]) -> str:
    """Of the values, so that an editor or Git may change the spacing and the line ends."""
    return hashlib.sha256(json.dumps(contents, sort_keys=True).encode()).hexdigest()


def check_destination(path: Path) -> None:
    """An earlier tuning may be replaced, even a damaged one, but nothing else."""
    check_folder(path.parent)
    with explained(path):
        if path.exists() and not (path.is_file() and _is_replaceable(path)):
            raise InputError(
                f"{path} is not a file of tuned kernels, and --autotune would replace it.",
                "Give --kernels another name.",
            )


def _is_replaceable(path: Path) -> bool:
    with path.open("rb") as stream:
        start = stream.read(200)
    return not start or f'"{KIND}"'.encode() in start


def read_kernel_file(path: Path) -> KernelFile:
    with reading(path):
        limits.enforce(path.stat().st_size, limits.MANIFEST_BYTES, "bytes of tuned kernels", _AGAIN)
        try:
            return _parsed(path, json.loads(path.read_bytes()))
        except (ValueError, LookupError, RecursionError):
            raise InputError("this is not a file of tuned kernels, or it is damaged", _AGAIN) from None


def _parsed(path: Path, found: Any) -> KernelFile:
    if not isinstance(found, dict) or found.get("kind") != KIND:
        raise InputError("this is not a file of tuned kernels", _AGAIN)
    if isinstance(version := found.get("format"), int) and version > FORMAT:
        raise InputError(
            f"the file has format {version}, and this release reads {FORMAT}", "Upgrade tinykiln."
        )
    if found.pop("checksum", None) != _checksum(found):
        raise InputError("the file is damaged or was edited (its checksum is wrong)", _AGAIN)
    contents, release = _Contents.model_validate(found), metadata.version("tinykiln")
    if contents.tinykiln != release:
        message = f"it was written by tinykiln {contents.tinykiln}, and this is {release}"
        raise InputError(message, _AGAIN)
    assumptions = [replace(each, pipeline=CORES[each.pipeline].name) for each in contents.assumptions]
    layers = (
        ChosenKernel(x.layer, assumptions[x.assumption], x.kernel, x.stage, x.cycles) for x in contents.layers
    )
    choices = KernelChoices(assumptions[0], tuple(layers))
    return KernelFile(path, contents.model_sha256, contents.board, contents.cpu, contents.optimize, choices)
