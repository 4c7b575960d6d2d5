"""The ROC curve with its areas, and exact confidence bounds on counts."""

import math
from collections.abc import Callable

import numpy as np

from tinykiln.graph import Array
from tinykiln.metrics.scorecard import CurvePoint

CONFIDENCE = 0.95
PARTIAL_RATE = 0.1
"""The false positive rate up to which the partial AUC runs."""
_CURVE_POINTS = 200


class Roc:
    """Both kinds of sample must be there. A score that is no number counts against the model."""

    def __init__(self, scores: Array, is_positive: Array) -> None:
        scores = np.where(np.isnan(scores), np.where(is_positive, -np.inf, np.inf), scores)
        order = np.argsort(scores)[::-1]
        ranked = scores[order]
        ends = np.flatnonzero(np.append(ranked[1:] != ranked[:-1], True))
        hits = np.cumsum(is_positive[order])[ends]
        self.thresholds = ranked[ends]
        """Falling. At each, the samples with at least that score are called positive."""
        self.recalls, self.false_rates = hits / hits[-1], (ends + 1 - hits) / (len(scores) - hits[-1])

    def area(self, up_to: float = 1.0) -> float:
        """Standardised as McClish does, so that chance gives 0.5 and no error gives 1 for any part."""
        x, y = np.append(0, self.false_rates), np.append(0, self.recalls)
        if (inside := int(np.searchsorted(x, up_to, "right"))) < len(x):
            last = np.interp(up_to, x[inside - 1 : inside + 1], y[inside - 1 : inside + 1])
            x, y = np.append(x[:inside], up_to), np.append(y[:inside], last)
        area, chance = float(np.diff(x) @ (y[1:] + y[:-1])) / 2, up_to**2 / 2
        return round(0.5 * (1 + (area - chance) / (up_to - chance)), 12)

    @property
    def figures(self) -> dict[str, float]:
        return {"auc": self.area(), "partial_auc": self.area(PARTIAL_RATE)}

    @property
    def best_threshold(self) -> float:
        """Where recall less the false positive rate is greatest, halfway to the next lower score."""
        best = int((self.recalls - self.false_rates).argmax())
        return float(self.thresholds[best : best + 2].mean())

    @property
    def curve(self) -> tuple[CurvePoint, ...]:
        """Points at equal distances along it."""
        along = self.recalls + self.false_rates
        chosen = np.unique(np.searchsorted(along, np.linspace(0, 2, _CURVE_POINTS)).clip(max=len(along) - 1))
        points = zip(
            *(x[chosen].tolist() for x in (self.thresholds, self.false_rates, self.recalls)), strict=True
        )
        return tuple(CurvePoint(*point) for point in points if math.isfinite(point[0]))


def poisson_bound(count: int) -> float:
    """The most that the expected count can be, having seen this one."""
    seen = np.arange(count + 1)
    factorials = np.cumsum(np.log(seen.clip(min=1)))
    return _upper_bound(lambda mean: seen * math.log(mean) - mean - factorials, 2 * count + 10)


def binomial_bound(count: int, trials: int) -> float:
    """The most that the chance of each trial can be, by Clopper and Pearson."""
    if count == trials:
        return 1.0
    seen = np.arange(count + 1)
    ways = np.append(0, np.cumsum(np.log((trials - seen[:-1]) / seen[1:])))
    return _upper_bound(lambda p: ways + seen * math.log(p) + (trials - seen) * math.log1p(-p), 1)


def _upper_bound(log_chances: Callable[[float], Array], high: float) -> float:
    """The parameter at which the counts up to the one seen become unlikely."""
    low = 0.0
    for _ in range(48):
        middle = (low + high) / 2
        low, high = (middle, high) if np.exp(log_chances(middle)).sum() > 1 - CONFIDENCE else (low, middle)
    return high
