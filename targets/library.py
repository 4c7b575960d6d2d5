"""The compiler's result, as plain values."""

import hashlib
from dataclasses import dataclass, field

from tinykiln.cores import PORTABLE, Core
from tinykiln.graph import FeatureLayout, Output, TensorType
from tinykiln.targets.banks import Section
from tinykiln.targets.bases import ARENA, FRAME, Base, c_parameters, entry_symbol, pointers
from tinykiln.targets.ethos_u.summary import NpuSummary
from tinykiln.targets.options import FloatAbi, StreamTiming

ALIGNMENT = 16
FLOAT_TOLERANCE = 1e-3
"""How far a float output may be from the reference's, as a share of its largest magnitude."""
LAYER_MARK = "tinykiln_layer_"
"""Local symbols named `tinykiln_layer_INDEX_SERIAL` stand just before each call of a layer's kernel.

Layers share kernels, so a PC does not identify one. The return address into NAME_run does: its
layer is that of the nearest mark below it.
"""


@dataclass(frozen=True)
class IoTensor:
    """An input or output of the model, and its bytes from its base."""

    name: str
    type: TensorType
    offset: int
    size: int
    base: str = ARENA

    @property
    def in_arena(self) -> bool:
        return self.base != FRAME

    @property
    def address(self) -> "Address":
        return self.base, self.offset


@dataclass(frozen=True)
class LayerSummary:
    name: str
    operator: str
    kernel: str
    macs: int
    estimate: int = 0
    """Cycles on the chip that it was compiled for: the cost model's, or those that autotuning measured."""
    remark: str = ""
    """Why the layer has no faster kernel."""
    shape: tuple[int, ...] = ()
    layout: str = ""
    weights: int = 0
    live: int = 0
    """The bytes of the arena in use at the peak of the layer's stage."""
    stage: int = 0
    """Layers of one stage run depth first, taking turns a few rows at a time."""
    ring_rows: int = 0
    """The rows of the output that are kept at once, or 0 if it is kept whole."""
    loop: str = ""
    """The innermost loop that it is in."""
    repeats: int = 1
    """The most times that it runs. `macs` and `estimate` cover them all."""


@dataclass(frozen=True)
class Region:
    """The bytes of the arena that one buffer holds during one stage."""

    name: str
    kind: str
    """One of "tensor", "ring" and "scratch"."""
    slices: tuple[tuple[float, float, int, int], ...]
    """From a time, to a time, from an offset, to an offset. Time counts layers."""


Address = tuple[str, int]
"""The name of a base, and an offset from it. That of the constants is the symbol NAME_constants."""


@dataclass(frozen=True)
class LayerCall:
    """How NAME_run calls one layer's kernel, and what that leaves in the arena."""

    function: str
    addresses: tuple[Address, ...]
    """Its arguments. The step's number comes before them if there are several steps."""
    tensor: Output
    """In the graph as compiled. The layer writes its value, or the part of it in `box`."""
    box: tuple[slice, ...]
    result: Address | None
    """None if the value is not to be found in an arena."""
    layout: FeatureLayout
    row_layout: FeatureLayout
    """The same memory as the kernel sees it, with the rows on axis 1."""
    rows: tuple[range, ...]
    """What each step writes."""
    slots: tuple[int, ...]
    """Where each row lies, counted in rows. Only a ring moves them."""


@dataclass(frozen=True)
class Schedule:
    """What NAME_run does, so that a host can have it done one step at a time."""

    layers: tuple[LayerCall, ...] = ()
    turns: tuple[tuple[int, int], ...] = ()
    """Each layer and step, in the order that they run."""
    first_loop: str = ""
    """The schedule ends before this loop."""


@dataclass(frozen=True)
class Library:
    name: str
    cpu: Core
    float_abi: FloatAbi | None
    """None when the library fits every float ABI."""
    header: str
    archive: bytes
    """Or, for portable C, the source."""
    inputs: tuple[IoTensor, ...]
    outputs: tuple[IoTensor, ...]
    layers: tuple[LayerSummary, ...]
    arena: int
    """Of all its arenas together."""
    state: int
    stack: int
    flash: int
    regions: tuple[Region, ...] = ()
    computes_floats: bool = False
    self_test: bool = False
    traced: bool = False
    """It calls NAME_trace, which the agent defines."""
    schedule: Schedule = field(default=Schedule(), repr=False, compare=False)
    alignment: int = ALIGNMENT
    """Of the arena and the state. With an NPU it is a cache line, and their sizes are multiples of it."""
    npu: NpuSummary | None = None
    stream: StreamTiming | None = None
    bases: tuple[Base, ...] = ()
    banks: tuple[str, ...] = ()
    """The memory that each arena was planned for, if any was named."""
    sections: tuple[Section, ...] = ()

    @property
    def arenas(self) -> dict[str, int]:
        """The size of each, by the name of its base."""
        return {base.name: base.size for base in self.bases if base.is_arena} or {ARENA: self.arena}

    @property
    def external_flash(self) -> int:
        """The part of `flash` that lies in other banks than the code."""
        return sum(section.size for section in self.sections if section.holds == "weights")

    @property
    def entry(self) -> str:
        return entry_symbol(self.name, self.bases)

    @property
    def parameters(self) -> str:
        """Of the entry, in C."""
        return c_parameters(self.bases)

    @property
    def arguments(self) -> str:
        return ", ".join(pointers(self.bases))

    @property
    def frame(self) -> int:
        """The bytes of inputs that stay in the caller's own buffers. `ram` leaves them aside."""
        return sum(port.size for port in self.inputs if not port.in_arena)

    @property
    def peak_layer(self) -> str:
        """The layer, or the depth-first run of them, that needs the most RAM."""
        peak = max(self.layers, key=lambda layer: layer.live, default=None)
        names = [repr(layer.name) for layer in self.layers if peak and layer.stage == peak.stage]
        if len(names) > 1:
            return f"the layers from {names[0]} to {names[-1]}, which run together"
        return f"layer {names[0]}" if names else "the inputs"

    @property
    def is_portable(self) -> bool:
        return self.cpu == PORTABLE

    @property
    def ram(self) -> int:
        return self.arena + self.state + self.stack

    @property
    def digest(self) -> bytes:
        return hashlib.sha256(self.archive).digest()

    @property
    def files(self) -> dict[str, bytes]:
        return {f"{self.name}.h": self.header.encode(), code_file(self.name, self.cpu): self.archive}


def code_file(name: str, cpu: Core) -> str:
    return f"{name}.c" if cpu == PORTABLE else f"lib{name}.a"
