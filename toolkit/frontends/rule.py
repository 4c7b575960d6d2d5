"""A decision rule as a user states it, before it is fitted to a model's scores and to a call's length."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace

from tinykiln.errors import InputError
from tinykiln.frontends.decision import NEVER, Decision
from tinykiln.graph import TensorType

MOST_SMOOTHING = 1024
_MOST_CALLS = 2**30
_BACKGROUND = {
    "silence",
    "unknown",
    "background",
    "noise",
    "backgroundnoise",
    "negative",
    "other",
    "none",
    "idle",
}
"""Classes with these names are not detected, unless they are given a threshold of their own."""

Thresholds = float | tuple[float, ...] | Mapping[str, float]
"""One for every class, one for each, or some by the class's name or position."""


@dataclass(frozen=True)
class Duration:
    amount: float
    is_seconds: bool = False

    def calls(self, seconds_a_call: float | None, what: str) -> float:
        if not (self.is_seconds and self.amount):
            return self.amount
        if seconds_a_call is None:
            raise InputError(
                f"The {what} is a time, but the calls are not consecutive parts of a signal.",
                f"Add --stream or --frontend, or count calls: '{math.ceil(self.amount * 10)} calls'.",
            )
        return round(self.amount / seconds_a_call, 6)


def parse_duration(value: object, name: str, *, may_be_bare: bool = False) -> Duration:
    """A bare number could be seconds or calls, unless the caller says that it counts calls."""
    found = re.fullmatch(
        r"(\d{1,9}(?:[.,]\d{0,9})?|\.\d{1,9})\s*(ms|s|sec|calls?|)", str(value).strip().lower()
    )
    number, unit = (float(found[1].replace(",", ".")), found[2]) if found else (math.nan, "")
    if unit in ("ms", "s", "sec"):
        return Duration(number / (1000 if unit == "ms" else 1), is_seconds=True)
    if number.is_integer() and (unit or may_be_bare or not number):
        return Duration(number)
    raise InputError(
        f"{name} cannot be {value!r}.", "Give a time or a count with its unit: 700ms, 1s, '5 calls'."
    )


def parse_thresholds(value: object, name: str) -> Thresholds:
    def number(word: object) -> float:
        text = str(word).strip().lower()
        if text in ("off", "never"):
            return NEVER
        try:
            found = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
        except ValueError:
            found = math.nan
        if not abs(found) < 1e30:
            remedy = "Give one number, one for each class (off,0.9,0.8), or some by name (yes=0.9,no=0.8)."
            raise InputError(f"{name} cannot be {value!r}.", remedy)
        return found

    if isinstance(value, Mapping):
        return {str(key): number(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return tuple(map(number, value))
    words = re.split(r"[,;]", str(value).strip().strip("[]"))
    if all("=" in word for word in words):
        return {key.strip(): number(each) for key, _, each in (word.rpartition("=") for word in words)}
    return tuple(map(number, words)) if len(words) > 1 else number(words[0])


@dataclass(frozen=True)
class Rule:
    threshold: Thresholds | None = None
    smoothing: Duration | None = None
    refractory: Duration | None = None
    settling: Duration | None = None
    full_scale: int | None = None
    """The steps of an 8-bit probability that count as 1, where that is not the 256 of its scale."""
    frame_seconds: float | None = None
    """The hop that the model was trained with."""

    @property
    def needs_recording(self) -> bool:
        return bool(self.smoothing or self.refractory or self.settling)

    def suits(self, scores: TensorType) -> bool:
        return not isinstance(self.threshold, tuple) or len(self.threshold) == math.prod(scores.shape)

    def overridden_by(self, other: "Rule") -> "Rule":
        """One threshold for every class leaves those off that were off."""
        changes = {x.name: value for x in fields(other) if (value := getattr(other, x.name)) is not None}
        if isinstance(other.threshold, float) and isinstance(self.threshold, tuple):
            changes["threshold"] = tuple(NEVER if x == NEVER else other.threshold for x in self.threshold)
        if isinstance(other.threshold, float) and isinstance(self.threshold, Mapping):
            changes["threshold"] = dict.fromkeys(self.threshold, other.threshold)
        return replace(self, **changes)

    def fitted(
        self, output: int, scores: TensorType, seconds: float | None, labels: Sequence[str], earliest: int
    ) -> Decision:
        """`seconds` is the length of a call, and `earliest` the first call whose scores are valid."""
        smoothing = max(1, round((self.smoothing or Duration(1)).calls(seconds, "smoothing")))
        if smoothing > MOST_SMOOTHING:
            message = f"The smoothing is {smoothing:,} calls, and the limit is {MOST_SMOOTHING:,}."
            raise InputError(message, "Give a shorter smoothing.")
        step = scores.scale if scores.quantization else None if scores.element_type.dtype.kind == "f" else 1.0
        is_probability = step == 1 / 256 and scores.element_type.size == 1
        return Decision(
            self._thresholds(math.prod(scores.shape), labels),
            smoothing,
            _calls_within(self.refractory, seconds, "refractory time"),
            max(earliest, _calls_within(self.settling, seconds, "settling time")),
            output,
            step,
            self.full_scale / 256 if self.full_scale and is_probability else 1.0,
        )

    def _thresholds(self, count: int, labels: Sequence[str]) -> tuple[float, ...]:
        names, given = list(labels) if len(labels) == count else [""] * count, self.threshold
        if given is None:
            raise InputError("A decision needs a threshold.", "Add --threshold, such as 0.9.")
        if isinstance(given, Mapping):
            places = {str(at): at for at in range(count)} | {
                name: at for at, name in enumerate(names) if name
            }
            if unknown := [key for key in given if key not in places]:
                remedy = f"Name the classes with --labels, or give a position from 0 to {count - 1}."
                raise InputError(f"There is a threshold for {unknown[0]!r}, which is not a class.", remedy)
            chosen = {places[key]: threshold for key, threshold in given.items()}
            given = tuple(chosen.get(at, NEVER) for at in range(count))
        elif not isinstance(given, tuple):
            given = tuple(NEVER if re.sub(r"[\W_]", "", x.lower()) in _BACKGROUND else given for x in names)
        if len(given) != count:
            raise InputError(
                f"There are {len(given)} thresholds, and the model gives {count} score{'s' * (count > 1)}.",
                "Give one for all, or one for each. Write a decimal point, not a comma.",
            )
        if set(given) == {NEVER}:
            raise InputError(
                "Every threshold is off, so nothing could be detected.",
                "Give a class a threshold, such as 0.9.",
            )
        return given


def _calls_within(duration: Duration | None, seconds: float | None, what: str) -> int:
    """Those that end before a time has passed."""
    if duration is None:
        return 0
    return min(max(0, math.ceil(duration.calls(seconds, what)) - duration.is_seconds), _MOST_CALLS)
