"""Gives more bits to the fewest layers that bring the accuracy within its limit.

The layers are ranked on the calibration data, which also decides how many. The verdict's data steers the
search only once a mix that was chosen without it has failed there.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, reduce

from tinykiln.errors import BudgetError
from tinykiln.flows.quantization.mixer import Finished, Mixer
from tinykiln.flows.results import QuantizeResult
from tinykiln.quantize.budget import fewest_that_hold
from tinykiln.quantize.options import QuantizerSettings


class AccuracySearch:
    """`model` is the one as asked if that passes, or if no other does."""

    def __init__(self, mixer: Mixer) -> None:
        self._mixer, self._evaluation = mixer, mixer.evaluation
        self._judged: set[bytes] = set()
        self._fitting = cache(self._fitted)
        self.tried: list[QuantizerSettings] = []
        """The mixes that were measured on the calibration data."""
        self.chosen_on_data = False
        self.failures: tuple[str, ...] = ()
        """What the search adds to those of `result`."""
        self.model = mixer.finish(mixer.asked)
        self.result = self._judge(self.model)
        if not self.result.passed:
            self._promotions = mixer.sensitivity.promotions(from_int4=mixer.asked.weights == "int4")
            if self._promotions:
                self._search()

    @property
    def data_measurements(self) -> int:
        return len(self._judged) if self._evaluation.data else 0

    def _judge(self, model: Finished) -> QuantizeResult:
        self._judged.add(model.candidate.file)
        return self._evaluation.measure(model.candidate, self._mixer.report)

    def _search(self) -> None:
        mixer, limit, failing = self._mixer, self._evaluation.max_drop or 0, 0
        self.tried.append(self.model.settings)
        sketched, finished = (
            mixer.calibration.cached.error_of(each.graph)
            for each in (mixer.sketch(self.model.settings), self.model.conversion)
        )
        # Finishing removes a share of a sketch's error, and so about that share of its drop.
        hopeful = limit * sketched / finished if 0 < finished < sketched else limit
        on_data = cache(self._on_data)
        for drop, allowed in ((self._on_calibration, hopeful), (on_data, hopeful), (on_data, limit)):
            if (count := self._fewest(failing, drop, allowed)) is None:
                continue
            sketch_holds = drop is on_data and allowed == limit
            if self._adopt(count) or (sketch_holds and self._adopt(count, as_sketched=True)):
                self.chosen_on_data = drop is on_data and self._evaluation.data is not None
                return
            failing = count
        failure = (
            "Giving layers more bits does not recover the "
            f"accuracy{' within --max-flash' * bool(mixer.budget)}."
        )
        self.failures = (failure,)

    def _wanted(self, count: int) -> QuantizerSettings:
        return reduce(lambda mix, each: each.applied(mix), self._promotions[:count], self._mixer.asked)

    def _fitted(self, count: int) -> QuantizerSettings | None:
        self._mixer.report(f"Trying more bits in {count} layer{'s' * (count > 1)}", 0, 0)
        with suppress(BudgetError):  # of the RAM
            return self._mixer.fitting(self._wanted(count))
        return None

    def _fewest(self, failing: int, drop: Callable[[QuantizerSettings], float], allowed: float) -> int | None:
        def holds_or_is_too_large(count: int) -> bool:
            return (mix := self._fitting(count)) is None or round(drop(mix), 12) <= allowed

        count = fewest_that_hold(failing, len(self._promotions), holds_or_is_too_large)
        return count if count and self._fitting(count) else None

    def _on_calibration(self, mix: QuantizerSettings) -> float:
        self.tried.append(mix)
        return self._mixer.scorer.drop(self._mixer.score(mix))

    def _on_data(self, mix: QuantizerSettings) -> float:
        self._judged.add(self._mixer.file(mix))
        return self._evaluation.drop(self._mixer.sketch(mix).graph)

    def _adopt(self, count: int, *, as_sketched: bool = False) -> bool:
        with suppress(BudgetError):
            model = self._mixer.finish(self._wanted(count), as_sketched=as_sketched)
            if (result := self._judge(model)).passed:
                self.model, self.result = model, result
        return self.result.passed
