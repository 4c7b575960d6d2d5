"""The operations that slide a window: convolution, depthwise convolution and pooling."""

from tinykiln.device.emulators.ethos_u.arithmetic import accumulated, rescale
from tinykiln.device.emulators.ethos_u.commands import Registers
from tinykiln.device.emulators.ethos_u.faults import Fault
from tinykiln.device.emulators.ethos_u.feature_map import FeatureMap, Values
from tinykiln.device.emulators.ethos_u.memory import NpuMemory
from tinykiln.device.emulators.ethos_u.sliding_window import SlidingWindow
from tinykiln.device.emulators.ethos_u.u55.output import OutputStage
from tinykiln.device.emulators.ethos_u.u55.weights import read_scales, read_weights

MAX, AVERAGE, REDUCE_SUM = range(3)
_ACCUMULATOR_BITS = {0: 32, 1: 40}


def _accumulated(sums: Values, registers: Registers) -> Values:
    bits = _ACCUMULATOR_BITS.get(registers["ACC_FORMAT"])
    if bits is None:
        raise Fault(f"accumulator format {registers['ACC_FORMAT']} is not modelled")
    return accumulated(sums, bits)


def _scaled_by_channel(sums: Values, output: OutputStage, registers: Registers, memory: NpuMemory) -> Values:
    bias, multiplier, shift = read_scales(registers, memory, sums.shape[2])
    return rescale(sums + bias, multiplier, shift, output.rounding)


def convolve(registers: Registers, memory: NpuMemory, *, is_depthwise: bool) -> None:
    window = SlidingWindow(registers, FeatureMap("IFM", registers, memory))
    output = OutputStage(registers, memory)
    if output.has_global_scale:
        raise Fault("a convolution with a global scale is not modelled")
    weights = read_weights(registers, memory, window.kernel(is_depthwise=is_depthwise), window.shape[2])
    sums = _accumulated(window.convolved(weights, is_depthwise=is_depthwise), registers)
    output.write(_scaled_by_channel(sums, output, registers, memory))


def pool(registers: Registers, memory: NpuMemory, mode: int) -> None:
    if mode > REDUCE_SUM:
        raise Fault(f"pooling mode {mode} is reserved")
    window = SlidingWindow(registers, FeatureMap("IFM", registers, memory))
    output = OutputStage(registers, memory)
    window.require_pooling(over_channels=mode == REDUCE_SUM)
    if mode != REDUCE_SUM and window.input.bits == 32:
        raise Fault("only the sum over channels pools 32-bit values")
    if mode == MAX:
        output.require_no_scale()
        output.write(window.maxima())
        return
    sums = _accumulated(window.sums(over_channels=mode == REDUCE_SUM), registers)
    if window.is_padded:
        output.require_no_scale()
        output.write(window.averaged(sums))
    elif output.has_global_scale:
        output.write(output.scaled(sums))
    else:
        output.write(_scaled_by_channel(sums, output, registers, memory))
