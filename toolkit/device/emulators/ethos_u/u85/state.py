"""What a U85 keeps from one operation to the next, and its feature maps, which may lie there."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from tinykiln.device.emulators.ethos_u.commands import Registers
from tinykiln.device.emulators.ethos_u.faults import Fault
from tinykiln.device.emulators.ethos_u.feature_map import FeatureMap, Shape, Values
from tinykiln.device.emulators.ethos_u.memory import NpuMemory

TILED, _, CHAINED, NOWHERE = range(4)


@dataclass
class State:
    registers: Registers
    memory: NpuMemory
    chain: dict[int, Values] = field(default_factory=dict)
    """The results that elementwise operations take straight from the one before, by buffer."""
    accumulators: Values | None = None
    """Those of an operation that had no output."""


class U85Map(FeatureMap):
    TYPES: ClassVar = FeatureMap.TYPES | {(3, 1): "<i8"}

    def __init__(self, name: str, state: State) -> None:
        super().__init__(name, state.registers, state.memory)
        self._chain = state.chain
        self.storage = state.registers[f"{name}_PRECISION"] >> 14

    def read(self, shape: Shape) -> Values:
        self._require_tiles()
        return super().read(shape)

    def read_operand(self, shape: Shape) -> Values:
        """Only an elementwise operation can read from the chain."""
        if self.storage != CHAINED:
            return self.read(shape)
        values = self._chain.get(self._registers[f"{self._name}_REGION"])
        if values is None or values.shape != shape or values.dtype != self.dtype:
            raise Fault(f"{self._name} is chained to a buffer that holds no values of its shape and type")
        return values.astype(np.int64) - self.zero_point

    def write(self, values: Values) -> None:
        if self.storage == CHAINED:
            self._chain[self._registers[f"{self._name}_REGION"]] = values.astype(self.dtype)
        else:
            self._require_tiles()
            super().write(values)
            self._chain.clear()

    def _require_tiles(self) -> None:
        if self.storage != TILED:
            raise Fault(f"storage mode {self.storage} of {self._name} is not modelled for this operation")
