"""Reading and writing the feature maps IFM, IFM2 and OFM, as arrays of rows, columns and channels."""

import math
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tinykiln.device.emulators.ethos_u.commands import Registers
from tinykiln.device.emulators.ethos_u.faults import Fault, require_at_most
from tinykiln.device.emulators.ethos_u.memory import NpuMemory

Values = NDArray[np.int64]
Shape = tuple[int, int, int]

MAX_ELEMENTS = 1 << 24
BRICK = 16


def output_shape(registers: Registers) -> Shape:
    shape = registers.count("OFM_HEIGHT"), registers.count("OFM_WIDTH"), registers.count("OFM_DEPTH")
    require_at_most(math.prod(shape), MAX_ELEMENTS, "elements of OFM")
    return shape


def broadcast_from(shape: Shape, axes: int) -> Shape:
    """The shape of an operand that is repeated along the axes whose bits are set."""
    height, width, depth = (1 if axes >> axis & 1 else size for axis, size in enumerate(shape))
    return height, width, depth


class _Piece(NamedTuple):
    """A box of the map whose addresses have even strides. Its channels are split into bricks."""

    box: tuple[slice, slice, slice]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    first: int
    """The offset of its first element from `start`, which is not 0 if a stride is negative."""
    start: int
    size: int

    def view(self, data: bytes | bytearray, dtype: np.dtype[Any]) -> NDArray[Any]:
        return np.ndarray(self.shape, dtype, data, self.first, self.strides)


class FeatureMap:
    TYPES: ClassVar = {(0, 0): "u1", (0, 1): "i1", (1, 0): "<u2", (1, 1): "<i2", (2, 1): "<i4"}
    """By the log2 of their size, and their sign."""

    def __init__(self, name: str, registers: Registers, memory: NpuMemory) -> None:
        self._name, self._registers, self._memory = name, registers, memory
        precision = registers[f"{name}_PRECISION"]
        kind = precision >> (1 if name == "OFM" else 2) & 3, precision & 1
        if kind not in self.TYPES:
            raise Fault(f"{name}_PRECISION {precision:#06x} names no element type")
        self.dtype: np.dtype[Any] = np.dtype(self.TYPES[kind])
        self.bits = 8 * self.dtype.itemsize
        self._in_bricks = bool(precision & 0x40)

    def number(self, register: str) -> int:
        """A 16-bit register that holds a value of this map's sign."""
        return self._registers.signed(register) if self.dtype.kind == "i" else self._registers[register]

    @property
    def zero_point(self) -> int:
        return self.number(f"{self._name}_ZERO_POINT")

    def read(self, shape: Shape) -> Values:
        """Less the zero point."""
        require_at_most(math.prod(shape), MAX_ELEMENTS, f"elements of {self._name}")
        region = self._registers[f"{self._name}_REGION"]
        values = np.empty(shape, np.int64)
        for piece in self._pieces(shape):
            stored = piece.view(self._memory.read(region, piece.start, piece.size), self.dtype)
            values[piece.box] = stored.reshape(*piece.shape[:2], -1)
        values -= self.zero_point
        return values

    def write(self, values: Values) -> None:
        region = self._registers[f"{self._name}_REGION"]
        height, width, depth = values.shape
        for piece in self._pieces((height, width, depth)):
            if math.prod(piece.shape) * self.dtype.itemsize > piece.size:
                raise Fault(f"the strides of {self._name} put its elements on top of each other")
            data = bytearray(self._memory.read(region, piece.start, piece.size))
            piece.view(data, self.dtype)[...] = values[piece.box].reshape(piece.shape)
            self._memory.write(region, piece.start, bytes(data))

    def _tiles(self, height: int, width: int) -> Iterator[tuple[int, range, range]]:
        """Tiles 0 and 2 are on the left, and 1 and 3 on the right. Each side has its own break."""
        split = min(width, self._registers.count(f"{self._name}_WIDTH0"))
        for side, columns in enumerate((range(split), range(split, width))):
            if columns:
                top = min(height, self._registers.count(f"{self._name}_HEIGHT{side}"))
                for tile, rows in ((side, range(top)), (side + 2, range(top, height))):
                    if rows:
                        yield self._registers[f"{self._name}_BASE{tile}"], rows, columns

    def _stride(self, axis: str) -> int:
        return self._registers.signed(f"{self._name}_STRIDE_{axis}", self._memory.variant.address_bits)

    def _pieces(self, shape: Shape) -> Iterator[_Piece]:
        height, width, depth = shape
        item = self.dtype.itemsize
        if self._in_bricks:
            strides = (self._stride("Y"), BRICK * item, self._stride("C"), item)
            whole, rest = divmod(depth, BRICK)
            runs = [(0, whole, BRICK), (whole, 1, rest)]
        else:
            strides = (self._stride("Y"), self._stride("X"), 0, item)
            runs = [(0, 1, depth)]
        for base, rows, columns in self._tiles(height, width):
            for brick, bricks, channels in runs:
                if not bricks * channels:
                    continue
                sizes = (len(rows), len(columns), bricks, channels)
                reaches = [(size - 1) * stride for size, stride in zip(sizes, strides, strict=True)]
                first = -sum(reach for reach in reaches if reach < 0)
                box = (
                    slice(rows.start, rows.stop),
                    slice(columns.start, columns.stop),
                    slice(BRICK * brick, BRICK * brick + bricks * channels),
                )
                start = base + brick * strides[2] - first
                yield _Piece(box, sizes, strides, first, start, sum(map(abs, reaches)) + item)
