"""The operations that go through the accumulators: convolutions, matrix products and pooling.

One may leave its sums there for the next to add to, which is how Vela builds large strides and kernels.
"""

from collections.abc import Callable

import numpy as np

from tinykiln.device.emulators.ethos_u.arithmetic import Rounding, accumulated, rescale
from tinykiln.device.emulators.ethos_u.faults import Fault
from tinykiln.device.emulators.ethos_u.feature_map import Shape, Values, output_shape
from tinykiln.device.emulators.ethos_u.sliding_window import SlidingWindow
from tinykiln.device.emulators.ethos_u.u85.output import OutputStage
from tinykiln.device.emulators.ethos_u.u85.state import NOWHERE, State, U85Map
from tinykiln.device.emulators.ethos_u.u85.weights import read_scales, read_weights

MAX, AVERAGE, REDUCE_SUM, SUM, NONE, MIN, ARGMAX_X = range(7)
RESET, KEEP, FROM_IFM2 = range(3)
NO_OUTPUT = 1 << 6
LARGEST_AVERAGE = 8


def _earlier(state: State, shape: Shape) -> Values | None:
    """What the accumulators start with."""
    source, kept = state.registers.field("ACC_FORMAT", 4, 2), state.accumulators
    if source == RESET:
        return None
    if source == FROM_IFM2:
        return U85Map("IFM2", state).read(shape)
    if source != KEEP:
        raise Fault(f"accumulator input {source} is reserved")
    if kept is None or kept.shape != shape:
        raise Fault("the accumulators hold no sums of this shape")
    return kept


def _finish(state: State, values: Values, combine: Callable[[Values, Values], Values] = np.add) -> None:
    registers, output, shape = state.registers, OutputStage(state), output_shape(state.registers)
    earlier, bits = _earlier(state, shape), 48 if registers["ACC_FORMAT"] & 1 else 32
    sums = accumulated(values if earlier is None else combine(earlier, values), bits)
    state.accumulators = None
    if registers["ACC_FORMAT"] & NO_OUTPUT:
        block = (registers.count(f"OFM_BLK_{axis}") for axis in ("HEIGHT", "WIDTH", "DEPTH"))
        if output.map.storage != NOWHERE or any(size > most for size, most in zip(shape, block, strict=True)):
            raise Fault("sums stay in the accumulators only for one block that has no output")
        state.accumulators = sums
    elif output.has_global_scale:
        output.write(output.scale.applied(sums))
    else:
        bias, multiplier, shift = read_scales(registers, state.memory, shape[2], bits)
        output.write(rescale(sums + bias, multiplier, shift, output.scale.rounding, output.scale.headroom))


def convolve(state: State, *, is_depthwise: bool) -> None:
    window = SlidingWindow(state.registers, U85Map("IFM", state))
    kernel = window.kernel(is_depthwise=is_depthwise)
    weights = read_weights(state.registers, state.memory, kernel, window.shape[2])
    _finish(state, window.convolved(weights, is_depthwise=is_depthwise))


def multiply_matrices(state: State) -> None:
    """IFM2 holds the weights, with a column for each output channel."""
    window, weights = SlidingWindow(state.registers, U85Map("IFM", state)), U85Map("IFM2", state)
    kernel = window.kernel(is_depthwise=False)
    is_plain = window.reach == (1, 1) and window.shape[0] == 1 and not state.registers["WEIGHT_FORMAT"]
    if not is_plain or weights.bits != kernel.input_bits:
        raise Fault("weights from IFM2 are modelled only for one row and a 1x1 kernel of the input's type")
    matrix = weights.read((1, window.shape[2], window.depth)).transpose(0, 2, 1)
    _finish(state, window.convolved(matrix[np.newaxis].astype(np.float64), is_depthwise=False))


def _places_of_maxima(state: State, window: SlidingWindow) -> Values:
    """They lie above the 16 bits of the value, which the output's scale must drop."""
    scale = OutputStage(state).global_scale
    if scale[:3] != (1, 16, Rounding.FLOOR) or window.reach[0] != 1 or window.is_padded:
        raise Fault("ARGMAX is modelled only for the index along a row, with no padding")
    places: Values = window.over(window.read()).reshape(*window.shape, -1).argmax(3)
    return places << 16


def pool(state: State, mode: int) -> None:
    if mode > ARGMAX_X:
        raise Fault(f"pooling mode {mode} is not modelled")
    if mode == NONE:
        _finish(state, np.zeros(output_shape(state.registers), np.int64))
        return
    window = SlidingWindow(state.registers, U85Map("IFM", state))
    window.require_pooling(over_channels=mode == REDUCE_SUM)
    if window.input.bits > (32 if mode in (REDUCE_SUM, MAX, MIN) else 16):
        raise Fault(f"pooling mode {mode} is not modelled for {window.input.bits}-bit values")
    if mode in (MAX, MIN):
        _finish(state, window.maxima(1 if mode == MAX else -1), np.maximum if mode == MAX else np.minimum)
    elif mode in (SUM, REDUCE_SUM):
        _finish(state, window.sums(over_channels=mode == REDUCE_SUM))
    elif state.registers.field("ACC_FORMAT", 4, 2) != RESET or state.registers["ACC_FORMAT"] & NO_OUTPUT:
        raise Fault(f"pooling mode {mode} is modelled only as one operation")
    elif mode == AVERAGE:
        if max(window.reach) > LARGEST_AVERAGE:
            raise Fault(f"an average is modelled only for kernels up to {LARGEST_AVERAGE}x{LARGEST_AVERAGE}")
        if window.reach != (1, 1):
            OutputStage(state).global_scale.require_one()
        _finish(state, window.averaged(window.sums()))
    else:
        _finish(state, _places_of_maxima(state, window))
