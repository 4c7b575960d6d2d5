"""A linked firmware image, as plain values."""

import struct
import zlib
from dataclasses import dataclass, field

LAYER_COUNTER = struct.Struct("<3Q")
"""Instructions, cycles and turns, as in c/trace.c."""


@dataclass(frozen=True)
class Segment:
    address: int
    data: bytes


@dataclass(frozen=True)
class FunctionSymbol:
    name: str
    addresses: range


@dataclass(frozen=True)
class LayerCode:
    """The part of the model's run function that calls one layer."""

    layer: str
    addresses: range


@dataclass(frozen=True)
class Image:
    flash: Segment
    vectors: Segment | None
    """The vector table, on a board that boots from outside its flash."""
    digest: bytes
    """The SHA-256 of the library inside."""
    ram: int
    """All that it uses of the board's `ram`, the stack included."""
    stack: range
    functions: tuple[FunctionSymbol, ...]
    layers: tuple[LayerCode, ...]
    layer_counters: range | None = None
    """In a profiling image, the offsets after the arena that hold the cost of each layer."""
    objects: dict[str, int] = field(default_factory=dict, repr=False, compare=False)
    """The addresses of the library's bases, by their names, and of any "npu" and "rtt" block."""
    elf: bytes = field(default=b"", repr=False, compare=False)
    """The linked file, with its debug information."""
    npu: str | None = None
    """The name of the NPU that the library was compiled for."""
    uses_fpu: bool = False
    banks: dict[str, int] = field(default_factory=dict, compare=False)
    """The bytes that it uses of the board's other banks, by their names."""
    homes: dict[str, str] = field(default_factory=dict, compare=False)
    """The bank that holds each of the library's arenas, its state and each of its sections."""
    external: tuple[Segment, ...] = ()
    """Weights in other banks of flash."""
    hot_code: Segment | None = None
    """Where it runs, once start-up has copied it from the flash."""

    @property
    def segments(self) -> tuple[Segment, ...]:
        return tuple(each for each in (self.vectors, self.flash, *self.external) if each)

    @property
    def total_flash(self) -> int:
        return len(self.flash.data) + sum(len(each.data) for each in self.external)

    @property
    def total_ram(self) -> int:
        return self.ram + sum(self.banks.values()) - sum(len(each.data) for each in self.external)

    @property
    def checksum(self) -> int:
        return zlib.crc32(self.flash.data)

    def function_at(self, address: int) -> str | None:
        return next((code.name for code in self.functions if address in code.addresses), None)

    def layer_at(self, address: int) -> str | None:
        return next((code.layer for code in self.layers if address in code.addresses), None)

    def code_at(self, address: int, size: int) -> bytes:
        """Empty where the image has none."""
        for each in filter(None, (self.flash, self.hot_code)):
            if 0 <= (start := address - each.address) < len(each.data):
                return each.data[start : start + size]
        return b""

    def follows_call(self, address: int) -> bool:
        """Whether a word is what a BL or BLX in this image would leave in the link register."""
        end = address - 1 - self.flash.address
        if address % 2 == 0 or not 4 <= end <= len(self.flash.data):
            return False
        halfwords = int.from_bytes(self.flash.data[end - 4 : end], "little")
        return halfwords & 0xD000_F800 == 0xD000_F000 or halfwords & 0xFF87_0000 == 0x4780_0000
