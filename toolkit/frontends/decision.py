"""The rule that turns a run of scores into detections."""

import math
from dataclasses import dataclass, replace

import numpy as np

from tinykiln.graph import Array

NO_DETECTION = -1
NEVER = math.inf
"""The threshold of a class that is not to be detected, such as silence."""


@dataclass(frozen=True)
class Decision:
    """A class is detected when the mean of its last `smoothing` scores is above its threshold.

    If several are, the one with the highest mean wins. Scores from before a reset count as zero.
    Every duration is in calls.
    """

    thresholds: tuple[float, ...]
    """One for each of the scores."""
    smoothing: int = 1
    refractory: int = 0
    """The calls after a detection in which there is none."""
    settling: int = 0
    """Likewise after a reset."""
    output: int = 0
    """The position of the output that has the scores."""
    step: float | None = None
    """The scale of those scores, if they are quantized. They are then summed exactly."""
    unit: float = 1.0
    """The score that a threshold of 1 stands for."""

    @property
    def classes(self) -> tuple[int, ...]:
        """Those that can be detected."""
        return tuple(at for at, threshold in enumerate(self.thresholds) if threshold != NEVER)

    def at(self, threshold: float) -> "Decision":
        """With one threshold for all of `classes`."""
        return replace(self, thresholds=tuple(NEVER if x == NEVER else threshold for x in self.thresholds))

    @property
    def limits(self) -> Array:
        """What each class's sum must exceed."""
        sums = np.array(self.thresholds) * self.unit * self.smoothing
        return np.asarray(np.floor(np.round(sums / self.step, 6)) if self.step else sums.astype(np.float32))

    def sums(self, scores: Array) -> Array:
        """For the real values of a recording's scores, with a row for each call since the reset."""
        rows = np.reshape(scores, (len(scores), len(self.thresholds)))
        rows = np.rint(rows / self.step) if self.step else rows.astype(np.float32)
        padded = np.concatenate([np.zeros((self.smoothing - 1, rows.shape[1]), rows.dtype), rows])
        return np.asarray(sum(padded[age : age + len(rows)] for age in range(self.smoothing)))

    def means(self, scores: Array) -> Array:
        """The smoothed scores, on the scale of the thresholds."""
        return self.sums(scores) * ((self.step or 1) / (self.unit * self.smoothing))

    def detections(self, scores: Array) -> tuple[Array, Array]:
        """The calls, from 0, in which the library detects something, and the class of each."""
        return self.detections_in(self.sums(scores))

    def detections_in(self, sums: Array) -> tuple[Array, Array]:
        """Likewise from `sums`, which are the same at every threshold."""
        is_above = sums > self.limits
        candidates, calls, earliest = np.flatnonzero(is_above.any(axis=1)), [], self.settling
        while (position := np.searchsorted(candidates, earliest)) < len(candidates):
            calls.append(candidates[position])
            earliest = calls[-1] + self.refractory + 1
        found = np.array(calls, np.int64)
        return found, np.where(is_above[found], sums[found], -np.inf).argmax(axis=1)
