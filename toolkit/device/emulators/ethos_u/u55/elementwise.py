"""The operations on one or two feature maps, element by element.

Of OFM_SCALE, 32-bit operands get only the shift.
"""

import numpy as np

from tinykiln.device.emulators.ethos_u.arithmetic import leading_zeros, rescale, shift_counts
from tinykiln.device.emulators.ethos_u.commands import Registers
from tinykiln.device.emulators.ethos_u.faults import Fault
from tinykiln.device.emulators.ethos_u.feature_map import (
    FeatureMap,
    Shape,
    Values,
    broadcast_from,
    output_shape,
)
from tinykiln.device.emulators.ethos_u.memory import NpuMemory
from tinykiln.device.emulators.ethos_u.u55.output import OutputStage, rounding_of

MUL, ADD, SUB, MIN, MAX, LRELU, ABS, CLZ, SHR, SHL = range(10)
SWAPPED, SCALAR = 1 << 6, 1 << 7
_HEADROOM = {8: 20, 16: 15}
"""The bits by which an addition widens its operands before it brings them to one scale."""


def _second_operand(registers: Registers, memory: NpuMemory, shape: Shape) -> Values:
    source, broadcast = FeatureMap("IFM2", registers, memory), registers["IFM2_BROADCAST"]
    if broadcast & SCALAR:
        return np.full((1, 1, 1), source.number("IFM2_SCALAR") - source.zero_point, np.int64)
    return source.read(broadcast_from(shape, broadcast))


def _at_one_scale(a: Values, b: Values, bits: int, registers: Registers) -> tuple[Values, Values]:
    mode, rounding = registers["IFM_PRECISION"] >> 8 & 3, rounding_of(registers, "IFM_PRECISION")
    multiplier, shift = registers.scale("OPA_SCALE")
    if mode == 0:
        if bits == 32:
            return a, b
        return a * (multiplier & 0xFFFF), b * (registers["OPB_SCALE"] & 0xFFFF)
    if mode == 3 or bits == 32:
        raise Fault(f"operand scaling mode {mode} is not modelled for {bits}-bit values")
    room = _HEADROOM[bits]
    if mode == 1:
        return rescale(a, multiplier, shift, rounding, room), b << room - 1
    return a << room - 1, rescale(b, multiplier, shift, rounding, room)


def _unary(mode: int, x: Values, bits: int, output: OutputStage) -> Values:
    if mode == LRELU:
        return np.where(x < 0, output.scaled(x, shift_only=bits == 32), x)
    if mode == ABS:
        return output.scaled(abs(x), shift_only=bits == 32)
    return leading_zeros(x)


def _binary(mode: int, a: Values, b: Values, bits: int, registers: Registers, output: OutputStage) -> Values:
    if mode == MUL:
        return output.scaled(a * b, shift_only=bits == 32)
    if mode in (ADD, SUB):
        a, b = _at_one_scale(a, b, bits, registers)
        return output.scaled(a + b if mode == ADD else a - b, shift_only=bits == 32)
    output.require_no_scale()
    if mode in (MIN, MAX):
        return np.minimum(a, b) if mode == MIN else np.maximum(a, b)
    b = shift_counts(b, 63 if mode == SHR else 31)
    return rescale(a, 1, b, output.rounding) if mode == SHR else a << b


def elementwise(registers: Registers, memory: NpuMemory, mode: int) -> None:
    if mode > SHL:
        raise Fault(f"elementwise mode {mode} is reserved")
    if registers["IFM_UPSCALE"]:
        raise Fault("upscaling is not modelled for an elementwise operation")
    source, output = FeatureMap("IFM", registers, memory), OutputStage(registers, memory)
    if mode in (CLZ, SHR, SHL) and source.bits != 32:
        raise Fault("shifts and counts of leading zeros are modelled only for 32-bit values")
    shape = output_shape(registers)
    a = source.read(shape)
    if mode in (LRELU, ABS, CLZ):
        output.write(_unary(mode, a, source.bits, output))
        return
    b = _second_operand(registers, memory, shape)
    if registers["IFM2_BROADCAST"] & SWAPPED:
        a, b = b, a
    output.write(_binary(mode, a, b, source.bits, registers, output))
