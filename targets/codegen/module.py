"""A library's functions and constants, before a back end compiles them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import tvm_ffi

from tinykiln.targets.bases import CONSTANTS, Base, constants_in, entry_symbol
from tinykiln.targets.library import Address
from tinykiln.targets.microkernel import AsmBlock


def address_function(base: str = CONSTANTS) -> str:
    """A back end defines it, for each base of constants."""
    return f"{base}_address"


@dataclass(frozen=True)
class TirFunction:
    tir: Any
    asm_blocks: dict[str, AsmBlock]


@dataclass
class Module:
    name: str
    bases: tuple[Base, ...] = ()
    homes: Mapping[bytes, str] = field(default_factory=dict)
    """The bank of each pool of weights that is not to lie in `constants`."""
    hot_code: Mapping[str, str] = field(default_factory=dict)
    """The bank of each function that is to run from RAM."""
    functions: dict[str, TirFunction] = field(default_factory=dict)
    constants: bytearray = field(default_factory=bytearray)
    external: dict[str, bytearray] = field(default_factory=dict)
    """The constants of each other bank."""
    reads: dict[bytes, float] = field(default_factory=dict)
    """The bytes that an inference reads from each pool of weights."""
    for_npu: set[bytes] = field(default_factory=set)
    marks: list[str] = field(default_factory=list)
    """Functions that only leave a symbol where they are called."""
    calls: dict[int, tuple[str, tuple[Address, ...]]] = field(default_factory=dict)
    """Each layer's function, and the addresses that it is given."""
    alignment: int = 4
    """Of the constants."""
    external_stacks: dict[str, int] = field(default_factory=dict)
    """What each function that is defined elsewhere may use."""
    _offsets: dict[tuple[str, bytes], int] = field(default_factory=dict)
    _names: dict[int, list[str]] = field(default_factory=dict)

    @property
    def run(self) -> str:
        return entry_symbol(self.name, self.bases)

    @property
    def entry(self) -> str:
        """TVM's functions can return only 0. Where a call can fail, this one stores the status at its last
        argument, and `run` is a few instructions around it.
        """
        return f"{self.name}_layers" if self.external_stacks else self.run

    @property
    def constant_bases(self) -> list[str]:
        return [CONSTANTS, *map(constants_in, dict.fromkeys(self.homes.values()))]

    def add_weights(self, data: bytes, reads: float, alignment: int = 4) -> Address:
        """Constants that may lie in any bank."""
        self.reads[data] = self.reads.get(data, 0) + reads
        bank = self.homes.get(data, "")
        return constants_in(bank) if bank else CONSTANTS, self.add_constants(data, alignment, bank)

    def add_constants(self, data: bytes, alignment: int = 4, bank: str = "") -> int:
        if (bank, data) not in self._offsets or self._offsets[bank, data] % alignment:
            stored = self.external.setdefault(bank, bytearray()) if bank else self.constants
            self.alignment = max(self.alignment, alignment)
            stored += bytes(-len(stored) % alignment)
            self._offsets[bank, data] = len(stored)
            stored += data + bytes(-len(data) % 4)
        return self._offsets[bank, data]

    def add_kernel(self, function: TirFunction, operator: str) -> str:
        """Layers whose code is the same share one function."""
        tir = function.tir
        alike = self._names.setdefault(tvm_ffi.structural_hash(tir), [])
        for name in alike:
            if tvm_ffi.structural_equal(tir, self.functions[name].tir):
                return name
        alike.append(f"{self.name}_{operator.lower().replace('+', '_')}_{len(self.functions)}")
        self.functions[alike[-1]] = function
        return alike[-1]
