"""Resizing, by the nearest pixel or between the four around."""

from typing import NamedTuple

import numpy as np

from tinykiln.device.emulators.ethos_u.commands import Registers
from tinykiln.device.emulators.ethos_u.faults import Fault, require_at_most
from tinykiln.device.emulators.ethos_u.feature_map import MAX_ELEMENTS, Values, output_shape
from tinykiln.device.emulators.ethos_u.u85.output import OutputStage
from tinykiln.device.emulators.ethos_u.u85.state import State, U85Map

BILINEAR, NEAREST = 0, 2
FRACTION_BITS = 16
"""Of the result, before the output's scale."""


class _Axis(NamedTuple):
    """Each output lies between two inputs, `past` parts in `whole` from the first."""

    first: Values
    second: Values
    past: Values
    whole: int


def _axis(registers: Registers, letter: str, extent: str) -> _Axis:
    name, whole = f"RESIZE_{letter}_STEP", registers.count(f"RESIZE_{letter}_SCALE_N")
    step = registers.field(name, 32, 4) * whole + registers.field(name, 0, 16)
    block_step = registers.field(name, 36, 11) * whole + registers.field(name, 16, 16)
    offset = registers.signed(f"RESIZE_{letter}_OFFSET", 12)
    if block_step != step * registers[f"OFM_BLK_{extent}_M1"] or not -whole <= offset < whole:
        raise Fault(f"{name} and the offset do not fit the scale and the block")
    first, past = np.divmod(np.arange(registers.count(f"OFM_{extent}")) * step + offset, whole)
    last = registers[f"KERNEL_{extent}_M1"]
    return _Axis(first.clip(0, last), (first + 1).clip(0, last), past, whole)


def resize(state: State, mode: int) -> None:
    """The kernel's registers hold the size of the input."""
    registers, source, output = state.registers, U85Map("IFM", state), OutputStage(state)
    if mode not in (BILINEAR, NEAREST) or source.bits > 16 or registers["IFM_UPSCALE"]:
        raise Fault(f"resize mode {mode} is not modelled for this input")
    if output.global_scale.multiplier != 1 or registers["IFM2_ZERO_POINT"]:
        raise Fault("a resize is modelled only with a shift for its scale, and no IFM2_ZERO_POINT")
    height, _, depth = output_shape(registers)
    require_at_most(height * registers.count("KERNEL_WIDTH") * depth, MAX_ELEMENTS, "elements of IFM")
    values = source.read((registers.count("KERNEL_HEIGHT"), registers.count("KERNEL_WIDTH"), depth))
    for number, axis in enumerate((_axis(registers, "Y", "HEIGHT"), _axis(registers, "X", "WIDTH"))):
        if mode == NEAREST:
            values = values.take(np.where(2 * axis.past < axis.whole, axis.first, axis.second), number)
        else:
            past = axis.past.reshape(-1, *[1] * (2 - number))
            values = (
                values.take(axis.first, number) * (axis.whole - past)
                + values.take(axis.second, number) * past
            )
    output.write(output.scale.applied(values << FRACTION_BITS))
