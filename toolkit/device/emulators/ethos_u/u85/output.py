"""The end of every operation: scaling, the zero point, clamping, the table, and the order of the axes."""

from typing import Any, NamedTuple

import numpy as np

from tinykiln.device.emulators.ethos_u.arithmetic import Rounding, interpolated, rescale
from tinykiln.device.emulators.ethos_u.commands import Registers
from tinykiln.device.emulators.ethos_u.faults import Fault
from tinykiln.device.emulators.ethos_u.feature_map import Values
from tinykiln.device.emulators.ethos_u.u85.state import CHAINED, State, U85Map

GLOBAL_SCALE, NO_CLIPPING = 1 << 8, 1 << 12
TANH, SIGMOID = 10, 11
_TABLES = {1: ("u1", "u1"), 4: ("i1", "i1"), 7: ("i1", "<i4"), 8: ("<i2", "<i2")}
"""The types of each function's index and result."""
_AXES = {0: (0, 1, 2), 1: (1, 0, 2), 2: (0, 2, 1), 3: (1, 2, 0), 6: (2, 0, 1), 7: (2, 1, 0)}


class Scale(NamedTuple):
    multiplier: int
    shift: int
    rounding: Rounding
    headroom: int

    @classmethod
    def of(cls, registers: Registers, name: str) -> "Scale":
        multiplier, shift = registers.scale(name)
        headroom, mode = registers.field(name, 38, 5), registers.field(name, 45, 3)
        if mode > max(Rounding):
            raise Fault(f"rounding mode {mode} is reserved")
        if multiplier >> 31 or headroom > 30:
            raise Fault(f"{name} has a multiplier or a point of double rounding that is out of range")
        return cls(multiplier, shift, Rounding(mode), headroom)

    @property
    def is_one(self) -> bool:
        return self.multiplier == 1 << self.shift

    def require_one(self) -> None:
        if not self.is_one:
            raise Fault("this operation is modelled only with a scale of 1")

    def applied(self, values: Values) -> Values:
        return values if self.is_one else rescale(values, *self)


class OutputStage:
    def __init__(self, state: State) -> None:
        self._registers, self._memory = state.registers, state.memory
        self.map = U85Map("OFM", state)
        self.has_global_scale = bool(state.registers["OFM_PRECISION"] & GLOBAL_SCALE)
        self.scale = Scale.of(state.registers, "OFM_SCALE")
        """Scales by channel round as it does."""

    @property
    def global_scale(self) -> Scale:
        if not self.has_global_scale:
            raise Fault("this operation is modelled only with a global scale")
        return self.scale

    def write(self, values: Values) -> None:
        function, table = self._registers.field("ACTIVATION", 0, 5), self._registers.field("ACTIVATION", 5, 3)
        if function in (TANH, SIGMOID):
            raise Fault("the built-in tanh and sigmoid are not modelled, since their steps are not published")
        if function and function not in _TABLES:
            raise Fault(f"activation function {function} is not modelled")
        index, result = map(np.dtype, _TABLES[function]) if function else (self.map.dtype,) * 2
        if result != self.map.dtype:
            raise Fault(f"a table of {result.name} for an output of {self.map.dtype.name} is not modelled")
        values = self._clipped(values + self.map.zero_point, index)
        if function:
            values = self._look_up(table, values - np.iinfo(index).min, index.itemsize)
        self.map.write(self._arranged(values))

    def _clipped(self, values: Values, dtype: np.dtype[Any]) -> Values:
        limits, registers = np.iinfo(dtype), self._registers
        if registers["ACTIVATION"] & NO_CLIPPING:
            if not limits.min <= values.min() <= values.max() <= limits.max:
                raise Fault(f"a result overflows {dtype.name}, which is not modelled")
            return values
        names = "ACTIVATION_MIN", "ACTIVATION_MAX"
        low, high = (registers.signed(name) if limits.min else registers[name] for name in names)
        if not limits.min <= low <= high <= limits.max:
            raise Fault("ACTIVATION_MIN and ACTIVATION_MAX are no range of the output's type")
        return values.clip(low, high)

    def _look_up(self, table: int, index: Values, index_size: int) -> Values:
        size = 256 * self.map.dtype.itemsize if index_size == 1 else 2048
        data = self._memory.table(table * size // 256, size)
        if index_size == 1:
            return np.frombuffer(data, self.map.dtype)[index].astype(np.int64)
        return interpolated(data, index)

    def _arranged(self, values: Values) -> Values:
        reverse, order = (
            self._registers.field("OFM_PRECISION", 9, 2),
            self._registers.field("OFM_PRECISION", 11, 3),
        )
        if order not in _AXES:
            raise Fault(f"transposition {order} is reserved")
        if reverse == 3:
            raise Fault("reversing the channels is not modelled")
        if bool(reverse) + bool(order) + (self.map.storage == CHAINED) > 1:
            raise Fault("an output can be only one of reversed, transposed and chained")
        return np.flip(values, reverse - 1) if reverse else values.transpose(_AXES[order])
