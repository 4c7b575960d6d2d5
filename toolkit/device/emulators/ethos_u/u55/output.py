"""The end of every operation: scaling, the zero point, clamping, and the table."""

import numpy as np

from tinykiln.device.emulators.ethos_u.arithmetic import Rounding, interpolated, rescale
from tinykiln.device.emulators.ethos_u.commands import Registers
from tinykiln.device.emulators.ethos_u.faults import Fault
from tinykiln.device.emulators.ethos_u.feature_map import FeatureMap, Values
from tinykiln.device.emulators.ethos_u.memory import NpuMemory

GLOBAL_SCALE = 1 << 8
TANH, SIGMOID, FIRST_TABLE, TABLES = 3, 4, 16, 8
_FORCED_RANGES = {2: "u1", 3: "i1", 5: "<i2"}


def rounding_of(registers: Registers, precision: str) -> Rounding:
    if (mode := registers[precision] >> 14) == 3:
        raise Fault(f"rounding mode {mode} is reserved")
    return (Rounding.DOUBLE, Rounding.TRUNCATE, Rounding.NATURAL)[mode]


class OutputStage:
    def __init__(self, registers: Registers, memory: NpuMemory) -> None:
        self._registers, self._memory = registers, memory
        self._map = FeatureMap("OFM", registers, memory)
        self.rounding = rounding_of(registers, "OFM_PRECISION")
        self.has_global_scale = bool(registers["OFM_PRECISION"] & GLOBAL_SCALE)

    def scaled(self, values: Values, *, shift_only: bool = False) -> Values:
        if not self.has_global_scale:
            raise Fault("this operation is modelled only with a global scale")
        multiplier, shift = self._registers.scale("OFM_SCALE")
        return rescale(values, 1 if shift_only else multiplier, shift, self.rounding)

    def require_no_scale(self) -> None:
        if self.has_global_scale:
            multiplier, shift = self._registers.scale("OFM_SCALE")
            if multiplier != 1 << shift:
                raise Fault("this operation is modelled only with a scale of 1")

    def write(self, values: Values) -> None:
        forced, function = divmod(self._registers["ACTIVATION"], 1 << 12)
        if forced and forced not in _FORCED_RANGES:
            raise Fault(f"clipping range {forced} is reserved")
        limits = np.iinfo(np.dtype(_FORCED_RANGES[forced]) if forced else self._map.dtype)
        low, high = limits.min, limits.max
        if limits.bits > self._map.bits:
            raise Fault("a clipping range that is wider than the output is not modelled")
        if limits.bits < 32:
            values = values + self._map.zero_point
            low = max(low, self._map.number("ACTIVATION_MIN"))
            high = min(high, self._map.number("ACTIVATION_MAX"))
            if low > high:
                raise Fault("ACTIVATION_MIN and ACTIVATION_MAX leave no value of the output's type")
        values = values.clip(low, high)
        if FIRST_TABLE <= function < FIRST_TABLE + TABLES:
            values = self._look_up(function - FIRST_TABLE, values - limits.min, limits.bits)
        elif function in (TANH, SIGMOID):
            raise Fault(
                "the built-in tanh and sigmoid are not modelled, since their tables are not published"
            )
        elif function:
            raise Fault(f"activation function {function} is reserved")
        self._map.write(values)

    def _look_up(self, table: int, index: Values, index_bits: int) -> Values:
        if (index_bits, self._map.bits) in ((8, 8), (8, 32)):
            entries = np.frombuffer(self._memory.table(table, 32 * self._map.bits), self._map.dtype)
            return entries[index].astype(np.int64)
        if index_bits == 16 and self._map.dtype == "<i2":
            return interpolated(self._memory.table(table, 2048), index)
        raise Fault(f"a table from {index_bits} bits to {self._map.dtype.name} is not modelled")
