"""The agent as C for the user's own firmware, and what the host can know of that firmware.

The sources are those of our images. Their blocks under `#ifdef KILN_EXPORTED` are kept, and those under
`#ifndef KILN_EXPORTED` are cut out, so that no build flag can bring back the hook that calls any address.
Those under `#ifdef KILN_NPU` are kept for a library that calls the NPU's driver.
"""

import io
import re
from functools import partial

from elftools.elf.elffile import ELFFile

from tinykiln.boards.board import HEADERS
from tinykiln.firmware.bases import run_symbol
from tinykiln.firmware.build import SOURCES, layer_counter_offsets
from tinykiln.firmware.image import Image, Segment
from tinykiln.firmware.npu_setup import calls_npu
from tinykiln.targets.export.templates import render
from tinykiln.targets.library import Library

_PLATFORM = "agent_platform.h"
_OURS_ALONE = re.compile(r'^#ifndef KILN_EXPORTED\n.*?^#endif\n|^#include "agent.h"\n', re.M | re.S)
_EXPORTED = re.compile(r"^#ifdef KILN_EXPORTED\n(.*?)^#endif\n", re.M | re.S)
_NPU = re.compile(r"^#ifdef KILN_NPU\n(.*?)^#endif\n", re.M | re.S)


def agent_files(library: Library) -> dict[str, bytes]:
    source = partial(_exported, library)
    values = {"source": source, "layer_counters": _layer_counters(library), "weights": len(_weights(library))}
    return {
        f"{library.name}_agent.{kind}": render(
            __package__, f"c/application.{kind}.j2", library, None, run=run_symbol(library), **values
        ).encode()
        for kind in "hc"
    }


def application_image(library: Library) -> Image:
    """Its checksum covers only the weights, since the user's linker changes the code."""
    return Image(
        flash=Segment(0, _weights(library)),
        vectors=None,
        digest=library.digest,
        ram=library.ram + library.frame,
        stack=range(library.stack),
        functions=(),
        layers=(),
        layer_counters=_layer_counters(library),
        npu=library.npu.name if library.npu else None,
    )


def _layer_counters(library: Library) -> range | None:
    return layer_counter_offsets(library) if library.traced else None


def _exported(library: Library, file: str) -> str:
    code, platform = (path.read_text(encoding="utf-8") for path in (SOURCES / file, HEADERS / _PLATFORM))
    code = _EXPORTED.sub(r"\1", _OURS_ALONE.sub("", code.replace(f'#include "{_PLATFORM}"\n', platform)))
    return _NPU.sub(r"\1" if calls_npu(library) else "", code)


def _weights(library: Library) -> bytes:
    """The bytes of NAME_constants, from the archive's first object."""
    elf = ELFFile(io.BytesIO(library.archive[library.archive.index(b"\x7fELF") :]))
    (symbol,) = elf.get_section_by_name(".symtab").get_symbol_by_name(f"{library.name}_constants")  # type: ignore[union-attr]
    return bytes(elf.get_section(symbol["st_shndx"]).data()[symbol["st_value"] :][: symbol["st_size"]])
