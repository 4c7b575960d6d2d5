"""Writes a library's folder, which may also hold other libraries and the user's own files."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from tinykiln.boards import Board
from tinykiln.errors import InputError
from tinykiln.firmware import npu_driver_files
from tinykiln.firmware.application import agent_files
from tinykiln.firmware.files import firmware_files
from tinykiln.flows.build import Build, build_library
from tinykiln.flows.folder.chain_files import chain_files, kept_files
from tinykiln.flows.folder.change import Change
from tinykiln.flows.folder.exported import Exported
from tinykiln.flows.folder.holdings import FIRMWARE, VERDICT, Holdings
from tinykiln.flows.model import Model
from tinykiln.flows.options import OPTIONS, Options
from tinykiln.flows.options.option import Record
from tinykiln.flows.request import Request
from tinykiln.flows.results import DeployResult, joined_notes, to_json
from tinykiln.formats.models import is_onnx, plain_model, self_contained, self_contained_name
from tinykiln.frontends.chain import Chain
from tinykiln.output.writing import REMEDY, changing, explained, spare_names
from tinykiln.targets.library import Library
from tinykiln.targets.packages.layouts import NPU_DRIVER, PACKAGES, drop_in, suits
from tinykiln.targets.packages.manifest import (
    Manifest,
    ModelFile,
    as_written,
    describe_library,
    find_manifests,
    load_manifest,
    sha256,
)
from tinykiln.targets.packages.stand_in import stand_in, stand_in_options, stand_in_path

VERDICT_FORMAT = 1
_TOOLS = ("tinykiln", "apache-tvm", "ziglang")


@dataclass
class Export:
    """What is to be written to a folder."""

    folder: Path
    files: dict[str, bytes]
    name: str
    digest: str
    manifest: Manifest | None = None
    """None for a library that failed, of which only the verdict is written."""
    source: str | None = None
    """The model that was given, if it lies in the folder."""
    notes: tuple[str, ...] = ()
    """Writing adds what became of the files that were there."""

    def write(self, more: Mapping[str, bytes]) -> tuple[Path, ...]:
        """`more` has any firmware files and verdict.json."""
        with changing(self.folder) as replace_files:
            change = Change(Holdings(self.folder), self.name, self.digest)
            if self.manifest:
                firmware = {file: data for file, data in more.items() if file != VERDICT}
                change.add_library(self.manifest, self.files, firmware)
            else:
                change.set_last_aside(self.source)
            change.settle_verdicts(more.get(VERDICT))
            replace_files(change.files, change.obsolete)
        self.notes += tuple(change.notes)
        return tuple(self.folder / path for path in change.files)


def check_name(folder: Path, name: str) -> None:
    """Refuse a name whose files would take the place of something else's."""
    if name.lower() == "verdict":
        raise InputError(
            f"--name cannot be {name!r}, because `deploy` writes verdict.json.", "Choose another name."
        )
    if name.lower() == NPU_DRIVER:
        raise InputError(
            f"--name cannot be {name!r}, because the NPU driver has that name.", "Choose another name."
        )
    with explained(folder):
        manifests = find_manifests(folder)
    for other in (path.stem for path in manifests if path.stem != name):
        if other.lower() == name.lower():
            message = (
                f"{folder} holds a library named {other!r}, whose macros would clash with those of {name!r}."
            )
            raise InputError(message, "Choose another --name, or another folder.")
    if (path := folder / f"{name}.json").exists() and path not in manifests:
        raise InputError(
            f"The library's manifest would overwrite {path}, which tinykiln did not write.", REMEDY
        )


def keep_verdict(
    request: Request, model: Model, build: Build, board: Board | None, result: DeployResult
) -> DeployResult:
    """The output folder, if there is one, gets the verdict and, on a pass, all that was validated."""
    if (folder := request.options.export.output) is None:
        return result
    if not result.passed:
        export = plan_failure(folder, build.library, model.path)
    elif request.exported:
        export = plan_copy(folder, request.exported)
    else:
        recorded = recorded_options(request.options, model.chain)
        extras = extra_files(model, build)
        export = plan_export(
            folder, build.library, model.path, recorded, model.files, with_model=True, extras=extras
        )
    images = firmware_files(build.image, board) if board and result.passed else {}
    files = tuple(map(Path, export.files | images))
    relative = replace(result, model=Path(result.model.name), profile=None, files=files)
    if result.quantization:
        brief = replace(result.quantization, model=relative.model, layers=(), changed=())
        relative = replace(relative, quantization=brief)
    if result.autotune and result.autotune.file:
        relative = replace(relative, autotune=replace(result.autotune, file=Path(result.autotune.file.name)))
    verdict = to_json(relative, format=VERDICT_FORMAT, tinykiln=metadata.version("tinykiln")) + "\n"
    written = export.write(images | {VERDICT: verdict.encode()})
    return replace(result, files=written, note=joined_notes(result.note, *export.notes))


def plan_export(
    folder: Path,
    library: Library,
    model: Path,
    recorded: Mapping[str, Any],
    quantized: Mapping[str, bytes],
    *,
    packages: Collection[str] = (),
    with_model: bool = False,
    agent: bool = False,
    extras: Mapping[str, bytes] | None = None,
) -> Export:
    """`quantized` has the .tflite that was made from `model`, if any. The folder gets the model that
    was compiled, and with `with_model` the original too. A package or an agent that is there is renewed.
    """
    _check_packages(library, packages)
    tools = (*_TOOLS, *["ethos-u-vela"] * bool(library.npu))
    given = {**recorded, "signature": _signature(model, recorded.get("signature"))}
    options = {name: value for name, value in sorted(given.items()) if value is not None}
    origin = {"versions": {tool: metadata.version(tool) for tool in tools}, "options": options}
    contents = self_contained(model)
    entry = ModelFile(file=self_contained_name(model), sha256=sha256(contents))
    copies = {"model": (entry.file, contents)} if with_model or not quantized else {}
    if quantized:
        (copies["quantized"],) = quantized.items()
    return _plan(
        folder, library, model, origin | {"model": entry}, copies, packages, agent=agent, extras=extras or {}
    )


def extra_files(model: Model, build: Build) -> dict[str, bytes]:
    """Those that the library alone does not give: its chain's, and its stand-in for the host."""
    files = chain_files(model.chain, build.library.name)
    if build.library.is_portable:
        return files
    portable = build_library(model.to_compile, stand_in_options(build.options))
    return files | {stand_in_path(build.library.name): stand_in(build.library, portable)}


def _check_packages(library: Library, packages: Collection[str]) -> None:
    cpu = "a Cortex-M, such as --cpu cortex-m4" if library.is_portable else "--cpu portable"
    for kind in packages:
        if not suits(kind, library):
            raise InputError(f"--package {kind} cannot hold a library for {library.cpu.name}.", f"Use {cpu}.")


def plan_copy(folder: Path, exported: Exported) -> Export:
    """For a library that passed as it lay in a folder, which may be this one."""
    manifest, model = exported.manifest, exported.model
    with explained(folder):
        if _lies_in(folder, model):
            files = {f"{manifest.name}.json": manifest.to_bytes()}
            is_copy = Holdings(folder).is_ours(manifest.model.file)
            manifest = manifest.model_copy(update={"model_copied": is_copy})
            return Export(folder, files, manifest.name, manifest.library_sha256, manifest)
    origin = {"versions": manifest.versions, "options": manifest.options, "model": manifest.model}
    copies = {"quantized" if manifest.quantized else "model": (model.name, model.read_bytes())}
    held, paths = Holdings(model.parent), (stand_in_path(manifest.name), *kept_files(manifest).values())
    extras = {x: kept for x in paths if (kept := as_written(held.read(x) or b"", manifest.files.get(x, "")))}
    return _plan(folder, exported.library, model, origin, copies, (), agent=False, extras=extras)


def plan_failure(folder: Path, library: Library, model: Path) -> Export:
    """For a library whose verdict failed."""
    source = model.name if _lies_in(folder, model) else None
    return Export(folder, {}, library.name, library.digest.hex(), source=source)


def _lies_in(folder: Path, model: Path) -> bool:
    return _is_same_file(folder / model.name, model)


def _is_same_file(path: Path, other: Path) -> bool:
    with suppress(OSError):
        return path.samefile(other)
    return False


def _plan(
    folder: Path,
    library: Library,
    source: Path,
    origin: Mapping[str, Any],
    copies: Mapping[str, tuple[str, bytes]],
    packages: Iterable[str],
    *,
    agent: bool,
    extras: Mapping[str, bytes],
) -> Export:
    """`origin` has fields of the manifest, and `copies` the model files to write, by their fields there."""
    name = library.name
    with explained(folder):
        held = Holdings(folder)
        others = [each for key, each in held.manifests.items() if key != name]
        had_packages, had_agent = _extras(held, name)
        kinds = [kind for kind in PACKAGES if kind in {*packages, *had_packages} and suits(kind, library)]
        driver = npu_driver_files(library.npu.driver) if library.npu and library.npu.regions else {}
        files = {**drop_in(library, driver), **extras}
        has_agent = not library.is_portable and (agent or library.traced or had_agent)
        files |= (agent_sources := agent_files(library) if has_agent else {})
        for kind in kinds:
            files |= PACKAGES[kind](library, driver, agent_sources)
        hashes = {path: sha256(data) for path, data in files.items()}

        taken = [each for other in others for each in (other.model, other.quantized) if each]
        written = (*(path.split("/")[0] for path in files), f"{name}.json", VERDICT, *FIRMWARE)
        taken += (ModelFile(file=file, sha256=sha256(b"")) for file in written)
        fields: dict[str, Any] = {"quantized": None, **origin}
        for key, (file, data) in copies.items():
            if key == "model" and (own := held.read(file)) is not None and not held.is_ours(file):
                taken.append(ModelFile(file=file, sha256=sha256(own)))
            fields[key] = entry = _model_entry(file, data, name, taken)
            # The user's own stays theirs, and a build tool would take a rewritten source for a changed one.
            is_there = held.read(entry.file) == data and not held.is_ours(entry.file)
            if not (is_there or _is_same_file(folder / entry.file, source)):
                files[entry.file] = data
        copy = fields["model"].file
        is_copy = copy in files or (held.is_ours(copy) and not _is_same_file(folder / copy, source))
        manifest = describe_library(library, packages=kinds, files=hashes, model_copied=is_copy, **fields)
        files[f"{name}.json"] = manifest.to_bytes()
        notes = tuple(_driver_notes(folder, driver, others))
        return Export(folder, files, name, manifest.library_sha256, manifest, notes=notes)


def _extras(held: Holdings, name: str) -> tuple[list[str], bool]:
    """The packages that the last build has, and whether it has the agent. It may have been set aside."""
    folder, last = held.folder, held.manifests.get(name)
    if last is None and (spares := spare_names(folder, name)[:-1]):
        with suppress(InputError):
            folder = folder / spares[-1]
            last = load_manifest(folder / f"{name}.json")
    if last is None:
        return [], False
    source = f"{name}_agent.c"
    kinds = [kind for kind in last.packages if kind in PACKAGES and (folder / kind / name).is_dir()]
    return kinds, source in last.files and (folder / source).is_file()


def _driver_notes(folder: Path, driver: Mapping[str, bytes], others: Collection[Manifest]) -> Iterator[str]:
    """The libraries of a folder share one driver."""
    for path, data in driver.items():
        sharing = [each.name for each in others if each.files.get(path, sha256(data)) != sha256(data)]
        if sharing and (folder / path).is_file():
            yield f"the driver {path} was replaced, which also affects {' and '.join(sharing)}"


def _model_entry(file: str, data: bytes, name: str, taken: Sequence[ModelFile]) -> ModelFile:
    digest = sha256(data)
    clashes = any(other.file.lower() == file.lower() and other.sha256 != digest for other in taken)
    return ModelFile(file=f"{name}_{file}" if clashes else file, sha256=digest)


def _signature(model: Path, asked: str | None) -> str | None:
    """The one that was taken, where there was a choice. A manifest without it means the first subgraph's."""
    if is_onnx(model):
        return None
    plain = plain_model(model, asked)
    return plain.signature if plain.other_signatures else None


def recorded_options(options: Options, chain: Chain | None = None) -> dict[str, Any]:
    """For a manifest: as they were given, but with no path."""
    values: dict[str, Any] = {}
    if options.stream.stream is not None:
        values["stream_edges"] = "window"  # a manifest without it means "continuous"
    if chain and chain.front_end:
        values["frontend_arithmetic"] = "fixed" if chain.front_end.stages.is_fixed else "float"
    if chain and chain.decoder:
        values["decode"] = chain.decoder.kind
    for name, given in options.given.items():
        if (option := OPTIONS[name]).record is not Record.NEVER:
            value = option.recorded_as(options.value(name)) if option.recorded_as else given
            values[name] = np.asarray(value).tolist()
    return {name: value for name, value in values.items() if value != []}
