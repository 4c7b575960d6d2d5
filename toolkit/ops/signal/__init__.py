"""The operators of audio and vibration front ends.

None has state of its own, and each works on the last axis or two, whatever axes lead. Floats are added in the
order of the kernels, so that a quantizer after them gives the same steps on every core.
"""

from tinykiln.ops.signal.filters import Biquads, FilterBank, filtered
from tinykiln.ops.signal.fourier import Irfft, Power, Rfft
from tinykiln.ops.signal.frames import Frame, OverlapAdd
from tinykiln.ops.signal.integer import (
    ApplyWindow,
    Headroom,
    IntegerLog,
    IntegerSqrt,
    NoiseEstimate,
    Pcan,
    ShiftLeft,
    SpectralSubtraction,
)

__all__ = [
    "ApplyWindow",
    "Biquads",
    "FilterBank",
    "Frame",
    "Headroom",
    "IntegerLog",
    "IntegerSqrt",
    "Irfft",
    "NoiseEstimate",
    "OverlapAdd",
    "Pcan",
    "Power",
    "Rfft",
    "ShiftLeft",
    "SpectralSubtraction",
    "filtered",
]
