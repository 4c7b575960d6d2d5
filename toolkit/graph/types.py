"""What is known of a tensor before any data flows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tinykiln.errors import GraphError
from tinykiln.graph.layout import FeatureLayout

Array = NDArray[Any]
Shape = tuple[int, ...]
Dimension = int | str | None
"""A size, the name of a symbolic size, or None when nothing is known."""


class ElementType(StrEnum):
    BOOL = "bool"
    INT8 = "int8"
    UINT8 = "uint8"
    INT16 = "int16"
    INT32 = "int32"
    UINT32 = "uint32"
    INT64 = "int64"
    UINT64 = "uint64"
    FLOAT32 = "float32"

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.value)

    @cached_property
    def size(self) -> int:
        return self.dtype.itemsize

    @cached_property
    def limits(self) -> tuple[int, int]:
        """The least and greatest value of an integer type."""
        info = np.iinfo(self.dtype)
        return int(info.min), int(info.max)


@dataclass(frozen=True)
class Quantization:
    """real = scale * (stored - zero point), for the whole tensor or for each index along `axis`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None = None
    bits: int | None = None
    """4 for int8 weights that lie from -8 to 7, and are stored two to a byte."""

    @classmethod
    def per_tensor(cls, scale: float, zero_point: int = 0) -> Self:
        return cls((float(np.float32(scale)),), (int(zero_point),))

    @classmethod
    def per_axis(cls, scales: ArrayLike, axis: int) -> Self:
        """Symmetric scales, as weights have them."""
        rounded = tuple(np.asarray(scales, np.float32).tolist())
        return cls(rounded, (0,) * len(rounded), axis)

    def select(self, indices: Sequence[int]) -> "Quantization":
        """The quantization of these indices along the axis."""
        if self.axis is None:
            return self
        scales = tuple(self.scales[i] for i in indices)
        return replace(self, scales=scales, zero_points=tuple(self.zero_points[i] for i in indices))


@dataclass(frozen=True)
class TensorType:
    element_type: ElementType
    partial_shape: tuple[Dimension, ...]
    quantization: Quantization | None = None
    layout: FeatureLayout | None = None
    """Where the elements lie in memory. None leaves it row-major at an edge, and free inside."""

    @cached_property
    def shape(self) -> Shape:
        sizes = tuple(size for size in self.partial_shape if isinstance(size, int))
        if len(sizes) != len(self.partial_shape):
            raise GraphError(f"the shape {list(self.partial_shape)} is not fully known")
        return sizes

    @property
    def scale(self) -> float:
        return self._per_tensor().scales[0]

    @property
    def zero_point(self) -> int:
        return self._per_tensor().zero_points[0]

    @property
    def zero(self) -> int:
        """The stored value that means zero."""
        return self.zero_point if self.quantization else 0

    def zeros(self) -> Array:
        return np.full(self.shape, self.zero, self.element_type.dtype)

    def _per_tensor(self) -> Quantization:
        if self.quantization is None or self.quantization.axis is not None:
            raise GraphError(f"a tensor of {self} needs one scale and one zero point")
        return self.quantization

    def __str__(self) -> str:
        sizes = ",".join("?" if size is None else str(size) for size in self.partial_shape)
        return f"{self.element_type}[{sizes}]"
