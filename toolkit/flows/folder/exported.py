"""A folder that `compile` wrote, opened so that its library can be checked as it is."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tinykiln.boards import Board, list_boards
from tinykiln.errors import InputError, a_few
from tinykiln.flows.folder.chain_files import with_kept_files
from tinykiln.flows.npu import require_npu
from tinykiln.flows.options import OPTIONS
from tinykiln.flows.options.option import Record
from tinykiln.formats.files import reading
from tinykiln.formats.models import first_signature
from tinykiln.graph import Graph
from tinykiln.targets.backends.arm.requirements import cores_that_run
from tinykiln.targets.library import Library
from tinykiln.targets.options import StreamTiming
from tinykiln.targets.packages.manifest import Manifest, read_library, read_manifest, sha256

_AGAIN = "Write the folder again with `tinykiln compile`."


@dataclass(frozen=True)
class Exported:
    library: Library
    manifest: Manifest
    model: Path
    """The file in the folder that the library was compiled from."""
    restored: Mapping[str, Any]
    """The options that give that model the library's edges, and that read samples for it."""

    @property
    def uses_npu(self) -> bool:
        return bool(self.library.npu and self.library.npu.regions)

    def check_model(self, graph: Graph, timing: StreamTiming | None) -> None:
        """The arguments are what its model and options give."""
        if self.library.stream != timing:
            message = "The pulse or the delay in the manifest does not match the folder's model."
            raise InputError(message, _AGAIN)
        for ports, tensors in ((self.library.inputs, graph.inputs), (self.library.outputs, graph.outputs)):
            if [replace(x.type, layout=None) for x in ports] != [
                replace(x.type, layout=None) for x in tensors
            ]:
                raise InputError(
                    "The inputs and outputs in the manifest do not match the folder's model.", _AGAIN
                )

    def check_board(self, board: Board) -> None:
        if self.library.npu and self.uses_npu:
            require_npu(
                board, f"it cannot run a library for {self.library.npu.name}", "Compile it with no NPU"
            )
        own = self.library.cpu
        cores = [cpu.name for cpu in ([own] if self.library.is_portable else cores_that_run(self.library))]
        if board.cpu not in cores:
            able = [
                each.name for each in list_boards() if each.cpu in cores and (each.npu or not self.uses_npu)
            ]
            runner = board.name if board.is_host else f"the {board.cpu} of {board.name}"
            raise InputError(
                f"The library was compiled for {own.name}, and {runner} cannot run it.",
                f"Compile it with --cpu {board.cpu}, or choose a --board that can: {a_few(able)}.",
            )


def open_exported(folder: Path, name: str | None = None) -> Exported:
    manifest, library = read_manifest(folder, name), read_library(folder, name)
    entry = manifest.quantized or manifest.model
    model, again = folder / entry.file, "Put it back, or write the folder again with `tinykiln compile`."
    if model.name != entry.file or not os.path.isfile(model):  # noqa: PTH113 (Path raises on a long name)
        raise InputError(f"{model} is missing, and the library's outputs are checked against it.", again)
    with reading(model):
        if sha256(model.read_bytes()) != entry.sha256:
            raise InputError(
                "this is not the model that the library was compiled from (its SHA-256 differs)", again
            )
    kept = (Record.RESTORED, *[Record.RESTORED_UNLESS_QUANTIZED] * (not manifest.quantized))
    recorded = {
        key: x for key, x in manifest.options.items() if key in OPTIONS and OPTIONS[key].record in kept
    }
    if not manifest.quantized:
        recorded.setdefault("signature", first_signature(model))
    recorded.setdefault("decode", "none")
    if "stream" in recorded:
        recorded.setdefault("stream_edges", "continuous")
    if not isinstance(recorded.get("labels", []), list):
        raise InputError(f"The manifest in {folder} is damaged at options.labels.", _AGAIN)
    return Exported(library, manifest, model, with_kept_files(recorded, folder, manifest))
