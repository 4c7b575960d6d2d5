"""Whether what a manifest says of a library can be true. No hash covers the manifest itself."""

import re
from collections.abc import Iterator

from tinykiln.cores import BANK_NAME
from tinykiln.errors import GraphError
from tinykiln.graph import FeatureLayout
from tinykiln.graph.verify import verify_quantization
from tinykiln.targets.banks import MOST_BANKS
from tinykiln.targets.bases import FRAME, arena_name
from tinykiln.targets.library import LAYER_MARK, IoTensor, Library

_ADDRESSES = range(2**30)
_COUNTS = range(2**56)
_ALIGNMENTS = (16, 32)


def impossible_parts(library: Library) -> Iterator[str]:
    """By their keys in the manifest."""
    sizes = (library.arena, library.state, library.stack, library.flash, library.ram)
    if not all(size in _ADDRESSES for size in sizes):
        yield "sizes"
    if library.alignment not in _ALIGNMENTS:
        yield "alignment"
    arenas = [arena_name(index) for index in range(len(library.banks)) if len(library.banks) > 1]
    room = {base.name: base.size for base in library.bases} | library.arenas
    if [base.name for base in library.bases] not in (arenas, [*arenas, FRAME]) or not (
        all(size in _ADDRESSES for size in room.values()) and sum(library.arenas.values()) == library.arena
    ):
        yield "bases"
    if len(library.banks) > MOST_BANKS or not all(re.fullmatch(BANK_NAME, x) for x in library.banks):
        yield "banks"
    if not all(re.fullmatch(BANK_NAME, x.bank) and 0 <= x.size <= library.flash for x in library.sections):
        yield "sections"
    for key, ports in (("inputs", library.inputs), ("outputs", library.outputs)):
        if not all(_fits(port, room.get(port.base, 0)) for port in ports):
            yield key
    marked = re.findall(LAYER_MARK.encode() + rb"(\d{1,9})_", library.archive)
    counts = ((x.macs, x.estimate, x.weights, x.live, x.repeats, *x.shape) for x in library.layers)
    if any(int(index) >= len(library.layers) for index in marked) or not all(
        count in _COUNTS for each in counts for count in each
    ):
        yield "layers"
    if library.npu and not (library.npu.clock > 0 and library.npu.fast_memory in _ADDRESSES):
        yield "npu"


def _fits(port: IoTensor, room: int) -> bool:
    try:
        verify_quantization(port.type)
        layout = port.type.layout or FeatureLayout.ordered(port.type.shape)
        is_whole = layout.shape == port.type.shape and port.size == layout.size * port.type.element_type.size
    except (GraphError, ValueError):  # An open size, or a negative one.
        return False
    return is_whole and 0 <= port.offset < port.offset + port.size <= room
