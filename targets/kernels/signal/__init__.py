"""Kernels for the operators of audio and vibration front ends."""

from collections.abc import Callable, Sequence

from tinykiln.graph import Op
from tinykiln.ops import signal
from tinykiln.targets.kernel import Candidates, LayerSpec
from tinykiln.targets.kernels.signal import bands, filters, fourier, frames, samples
from tinykiln.targets.kernels.signal.vectors import by_microkernel

SIGNAL_KERNELS: dict[type[Op], Sequence[Callable[[LayerSpec], Candidates]]] = {
    signal.ApplyWindow: [by_microkernel, samples.window],
    signal.Biquads: [filters.biquads],
    signal.FilterBank: [by_microkernel, filters.filter_bank],
    signal.Frame: [frames.frame],
    signal.Headroom: [samples.headroom],
    signal.IntegerLog: [bands.logarithm],
    signal.IntegerSqrt: [bands.root],
    signal.Irfft: [fourier.irfft],
    signal.NoiseEstimate: [bands.noise_estimate],
    signal.OverlapAdd: [frames.overlap_add],
    signal.Pcan: [bands.pcan],
    signal.Power: [by_microkernel, fourier.power],
    signal.Rfft: [by_microkernel, fourier.rfft],
    signal.ShiftLeft: [samples.shift_left],
    signal.SpectralSubtraction: [bands.subtraction],
}
