"""What a check against a file's own runtime finds."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from tinykiln.formats.runtime import RuntimeFailure

ONLY_NAN = "every output is NaN on every sample, which matches nothing; give --data that suits the model"
ONLY_FLAT = (
    "TFLite aborts where an 8-bit SOFTMAX gives no class more than 1/512, as it does here on every sample; "
    "give --data that suits the model"
)
UNSUITED_SAMPLES = (ONLY_NAN, ONLY_FLAT)


@dataclass(frozen=True)
class SourceCheck:
    runtime: str
    """Its name and version."""
    status: Literal["match", "differs", "not run"]
    detail: str
    """What was compared, the first layer that differs, or why no runtime can run the file."""
    equals: str = ""
    """The runtime with which a test of the library's exact outputs should compare, and what differs in the
    one that ran. It follows "The library equals", and is empty where no runtime gives the same bits."""


def first_opinion(checks: Iterable[SourceCheck]) -> SourceCheck:
    """That of the first runtime that runs the file, or else why none does."""
    refusals = []
    for check in checks:
        if check.status != "not run" or check.detail == ONLY_NAN:
            return check
        refusals.append(check)
    return replace(refusals[0], detail="; ".join(check.detail for check in refusals))


def refusal(runtime: str, failure: RuntimeFailure) -> SourceCheck:
    return SourceCheck(runtime, "not run", f"{runtime} cannot run the file: {failure}")
