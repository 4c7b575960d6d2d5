"""One step of a front end: a small validated record that adds graph operators."""

from typing import Annotated, ClassVar

from pydantic import BaseModel, ConfigDict, Field

from tinykiln.errors import InputError
from tinykiln.frontends.flow import Domain, Flow

MOST_SAMPLES = 2**22
"""In one call."""
Count = Annotated[int, Field(ge=1, le=2**14)]
Number = Annotated[float, Field(gt=-1e30, lt=1e30)]
Positive = Annotated[float, Field(gt=1e-37, lt=1e30)]
NotNegative = Annotated[float, Field(ge=0, lt=1e30)]
ROWS: tuple[Domain, ...] = ("frames", "bins", "values")
REAL: tuple[Domain, ...] = ("samples", *ROWS)
_MEANINGS: dict[Domain, str] = {
    "samples": "samples that are not in frames yet",
    "frames": "frames of samples",
    "spectrum": "a complex spectrum",
    "bins": "a spectrum's magnitudes or powers",
    "values": "features",
}


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)


class Stage(Record):
    kind: ClassVar[str]
    takes: ClassVar[tuple[Domain, ...]] = REAL

    def add(self, flow: Flow) -> Flow:
        raise NotImplementedError

    def rows_for(self, rows: int, is_continuous: bool) -> int:
        """The samples or frames that one call must bring for this stage to give so many."""
        return rows

    def check(self, flow: Flow) -> None:
        if flow.domain not in self.takes:
            wanted = " or ".join(_MEANINGS[each] for each in self.takes)
            raise InputError(
                f"it takes {wanted}, and is given {_MEANINGS[flow.domain]}",
                "Check the order of the stages, which is usually frame, window, fft, power, mel, log.",
            )


def require(holds: object, rule: str, remedy: str = "") -> None:
    if not holds:
        raise InputError(rule, remedy)


def require_clip(flow: Flow) -> None:
    require(
        not flow.is_continuous,
        "it needs a whole clip, so it cannot stream",
        "Leave out --stream, or use a copy of the front end without this stage.",
    )
