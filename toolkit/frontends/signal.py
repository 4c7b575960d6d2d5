"""What a library's first input holds, when that is a sensor's samples."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Signal:
    """The input is [1, samples], or [1, samples, channels] for several channels."""

    sample_rate: float
    channels: int
    samples: int
    """For each call and channel."""
    is_continuous: bool
    """The calls are one recording, and each takes only its new samples. Otherwise each takes a whole clip."""
    warm_up: int = 0
    """The calls after a reset whose results still depend on the silence that it left in the history."""

    @property
    def seconds(self) -> float:
        """Of one call."""
        return self.samples / self.sample_rate
