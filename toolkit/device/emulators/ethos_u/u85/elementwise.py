"""The operations on one or two feature maps, element by element. Each operand has a scale of its own."""

import numpy as np

from tinykiln.device.emulators.ethos_u.arithmetic import leading_zeros, rescale, shift_counts
from tinykiln.device.emulators.ethos_u.faults import Fault
from tinykiln.device.emulators.ethos_u.feature_map import Shape, Values, broadcast_from, output_shape
from tinykiln.device.emulators.ethos_u.u85.output import OutputStage, Scale
from tinykiln.device.emulators.ethos_u.u85.state import NOWHERE, State, U85Map

MUL, ADD, SUB, MIN, MAX, LRELU, ABS, CLZ, SHR, SHL = range(10)
SCALAR = 8
_OF_SCALED_OPERANDS = {ADD: np.add, SUB: np.subtract, MIN: np.minimum, MAX: np.maximum}


class _Operand:
    def __init__(self, name: str, state: State, shape: Shape) -> None:
        source, broadcast = U85Map(name, state), state.registers[f"{name}_BROADCAST"]
        self.bits, self.scale = source.bits, Scale.of(state.registers, f"{name}_SCALE")
        if broadcast > SCALAR or (broadcast == SCALAR) != (source.storage == NOWHERE) or source.bits > 32:
            raise Fault(f"broadcast mode {broadcast} is not modelled for this {name}")
        if broadcast == SCALAR:
            scalar = np.array(state.registers.signed("OP_SCALAR", 32), np.int64)
            self.values: Values = np.full((1, 1, 1), scalar - source.zero_point)
        else:
            self.values = source.read_operand(broadcast_from(shape, broadcast))

    def scaled(self) -> Values:
        return self.unscaled() if self.bits == 32 else self.scale.applied(self.values)

    def unscaled(self) -> Values:
        self.scale.require_one()
        return self.values


def _unary(mode: int, x: _Operand, state: State) -> Values:
    if mode == LRELU:
        below = Scale.of(state.registers, "IFM2_SCALE").applied(x.values)
        return np.where(x.values < 0, below, x.scaled())
    if mode == ABS:
        return abs(x.scaled())
    return leading_zeros(x.unscaled())


def _binary(mode: int, a: _Operand, b: _Operand, scale: Scale) -> Values:
    if a.bits != b.bits:
        raise Fault(f"operands of {a.bits} and {b.bits} bits are not modelled")
    if mode in _OF_SCALED_OPERANDS:
        return np.asarray(_OF_SCALED_OPERANDS[mode](a.scaled(), b.scaled()))
    if mode == MUL:
        return a.unscaled() * b.unscaled()
    scale.require_one()
    counts = shift_counts(b.unscaled(), 63 if mode == SHR else 31)
    return rescale(a.unscaled(), 1, counts, scale.rounding) if mode == SHR else a.unscaled() << counts


def elementwise(state: State, mode: int) -> None:
    if mode > SHL:
        raise Fault(f"elementwise mode {mode} is not modelled")
    if state.registers["IFM_UPSCALE"]:
        raise Fault("upscaling is not modelled for an elementwise operation")
    shape, output = output_shape(state.registers), OutputStage(state)
    first, scale = _Operand("IFM", state, shape), output.global_scale
    if mode == CLZ and first.bits != 32:
        raise Fault("counts of leading zeros are modelled only for 32-bit values")
    if mode == MUL and first.bits == 32:
        scale = scale._replace(multiplier=1)  # such a product gets only the shift
    if mode in (LRELU, ABS, CLZ):
        values = _unary(mode, first, state)
    else:
        values = _binary(mode, first, _Operand("IFM2", state, shape), scale)
    output.write(np.broadcast_to(scale.applied(values), shape))
