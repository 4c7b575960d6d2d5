"""A library's functions and constants, before a back end compiles them."""

from dataclasses import dataclass, field
from typing import Any

import tvm_ffi

from tinykiln.targets.bases import Base, entry_symbol
from tinykiln.targets.library import Address
from tinykiln.targets.microkernel import AsmBlock

CONSTANTS_ADDRESS = "constants_address"


@dataclass(frozen=True)
class TirFunction:
    tir: Any
    asm_blocks: dict[str, AsmBlock]


@dataclass
class Module:
    name: str
    bases: tuple[Base, ...] = ()
    functions: dict[str, TirFunction] = field(default_factory=dict)
    constants: bytearray = field(default_factory=bytearray)
    marks: list[str] = field(default_factory=list)
    """Functions that only leave a symbol where they are called."""
    calls: dict[int, tuple[str, tuple[Address, ...]]] = field(default_factory=dict)
    """Each layer's function, and the addresses that it is given."""
    alignment: int = 4
    """Of the constants."""
    external_stacks: dict[str, int] = field(default_factory=dict)
    """What each function that is defined elsewhere may use."""
    _offsets: dict[bytes, int] = field(default_factory=dict)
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

    def add_constants(self, data: bytes, alignment: int = 4) -> int:
        if data not in self._offsets or self._offsets[data] % alignment:
            self.alignment = max(self.alignment, alignment)
            self.constants += bytes(-len(self.constants) % alignment)
            self._offsets[data] = len(self.constants)
            self.constants += data + bytes(-len(data) % 4)
        return self._offsets[data]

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
