"""The copies of a front end and of a decision rule with which a folder can be validated later."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tinykiln.errors import InputError
from tinykiln.formats.files import reading
from tinykiln.frontends.chain import Chain
from tinykiln.targets.packages.manifest import Manifest, as_written

_OPTIONS = ("frontend", "decision")


def chain_files(chain: Chain | None, name: str) -> dict[str, bytes]:
    """A preset is copied too, so that a later release cannot change what the folder means."""
    files = {}
    if chain and chain.front_end:
        files[f"{name}.frontend{chain.front_end.suffix}"] = chain.front_end.contents
    if chain and chain.camera:
        files[f"{name}.frontend.toml"] = chain.camera.file.contents
    if chain and chain.rule_file:
        files[f"{name}.decision.json"] = chain.rule_file
    return files


def kept_files(manifest: Manifest) -> dict[str, str]:
    """By the option that named the original."""
    return {
        option: file
        for option in _OPTIONS
        for file in manifest.files
        if file.startswith(f"{manifest.name}.{option}.") and "/" not in file
    }


def with_kept_files(recorded: Mapping[str, Any], folder: Path, manifest: Manifest) -> dict[str, Any]:
    """A manifest's options, with the folder's copies in place of the files that they name."""
    again, kept = "Put it back, or write the folder again with `tinykiln compile`.", kept_files(manifest)
    for option in _OPTIONS:
        is_named = option in recorded and (option, str(recorded[option]).lower()) != ("decision", "none")
        if is_named and option not in kept:
            raise InputError(f"The manifest in {folder} lists no file for its --{option}.", again)
    for file in kept.values():
        with reading(folder / file):
            if as_written((folder / file).read_bytes(), manifest.files[file]) is None:
                raise InputError("the file has changed since it was exported (its SHA-256 differs)", again)
    return {**recorded, **{option: str(folder / file) for option, file in kept.items()}}
