"""Whether what a manifest says of a library can be true. No hash covers the manifest itself."""

import re
from collections.abc import Iterator

from tinykiln.errors import GraphError
from tinykiln.graph import FeatureLayout
from tinykiln.graph.verify import verify_quantization
from tinykiln.targets.bases import ARENA, FRAME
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
    if [base.name for base in library.bases] not in ([], [FRAME]) or any(
        x.size not in _ADDRESSES for x in library.bases
    ):
        yield "bases"
    room = {base.name: base.size for base in library.bases} | {ARENA: library.arena}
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
