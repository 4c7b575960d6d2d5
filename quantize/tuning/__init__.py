"""Choosing weights so that the quantized model reproduces the float one on the calibration data."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    """What `tune` gained."""

    samples: int
    """How many samples it used."""
    held_out: int
    """How many were held out, to measure the gain on."""
    snr_before_db: float
    """The outputs' signal-to-noise ratio before tuning. A final softmax is measured at its input."""
    snr_after_db: float
    """The same after tuning."""
