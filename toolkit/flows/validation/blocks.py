"""Calls of a model, many at a time, so that no Python object is made or kept for each one."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from tinykiln.graph import Array
from tinykiln.ops.stacked import stacks_of
from tinykiln.targets.library import Library

Sample = Sequence[Array]
_MOST_CALLS = 2048
_MOST_ELEMENTS = 2**20


class Calls(Protocol):
    """Each call's inputs. It can be gone through many times."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[list[Array]]: ...


@runtime_checkable
class InBlocks(Protocol):
    def blocks(self, size: int) -> Iterator[list[Array]]:
        """An array for each input, with at most `size` calls along its first axis."""


@runtime_checkable
class InRecordings(Protocol):
    @property
    def recordings(self) -> Sequence[Calls]:
        """Each starts from a reset."""


@dataclass(frozen=True)
class Block:
    """Calls that follow each other, along the first axis of each array."""

    first: int
    """The place of its first call in the whole run."""
    since_reset: int
    """How many calls of its recording came before it."""
    inputs: Sequence[Array]
    outputs: Sequence[Array]

    def __len__(self) -> int:
        return len(self.outputs[0])

    def call(self, at: int) -> tuple[list[Array], list[Array]]:
        return [x[at, ...] for x in self.inputs], [x[at, ...] for x in self.outputs]


def recordings_of(calls: Calls) -> Sequence[Calls]:
    return calls.recordings if isinstance(calls, InRecordings) else [calls]


def blocks_of(calls: Iterable[Sample], size: int) -> Iterator[list[Array]]:
    yield from calls.blocks(size) if isinstance(calls, InBlocks) else stacks_of(calls, size)


def stacked(calls: Iterable[Sample]) -> list[Array]:
    return [np.stack(values) for values in zip(*calls, strict=True)]


def block_size(library: Library) -> int:
    elements = sum(math.prod(port.type.shape) for port in (*library.inputs, *library.outputs))
    return max(1, min(_MOST_CALLS, _MOST_ELEMENTS // max(1, elements)))
