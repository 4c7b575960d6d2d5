"""What quantizing cost, in the words that the terminal and the page share."""

import os
import shlex
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tinykiln.flows.results import QuantizeResult
from tinykiln.report.names import short_names
from tinykiln.report.units import size


@dataclass(frozen=True)
class Culprit:
    """One of the worst layers."""

    index: int
    name: str
    operator: str
    share: float
    cause: str
    flags: str
    """Quoted for a shell, or empty."""
    effect: str


def shell_words(words: Sequence[str]) -> str:
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def layer_names(result: QuantizeResult) -> list[str]:
    return short_names([each.name for each in result.layers], [each.operator for each in result.layers])


def culprits(result: QuantizeResult) -> Iterator[Culprit]:
    names = layer_names(result)
    ranked = sorted(enumerate(result.layers), key=lambda pair: -pair[1].share)
    for advice, (index, layer) in zip(result.worst_layers, ranked, strict=False):
        if advice.flags:
            effect = f"That raises the outputs' signal-to-noise ratio by {advice.gain_db:.1f} dB."
        elif result.compared:
            effect = "Give it more bits in the tool that made the model, or quantize with tinykiln."
        elif result.mix and any(each.weights == "int4" for each in result.mix.layers):
            effect = ""
        else:
            effect = "Giving more bits to this layer alone does not help much."
        flags = shell_words(advice.flags)
        yield Culprit(index, names[index], layer.operator, layer.share, advice.cause, flags, effect)


def measured_on(result: QuantizeResult) -> str:
    samples = f"{result.samples:,} sample{'s' * (result.samples != 1)}"
    if result.evaluated_on == "data":
        return f"{samples} of --data"
    return f"the calibration data ({samples}); give --data for figures on unseen samples"


def accuracy_change(result: QuantizeResult) -> str:
    if result.accuracy is None or result.float_accuracy is None:
        return ""
    points = 100 * (result.accuracy - result.float_accuracy)
    return f"{result.float_accuracy:.2%} in float ({f'{points:+.2f} points' if points else 'no change'})"


def changed_count(result: QuantizeResult) -> int:
    return 0 if result.agreement is None else round((1 - result.agreement) * result.samples)


def changes(result: QuantizeResult) -> str:
    return f"{changed_count(result):,} of {result.samples:,} samples changed class"


def size_change(result: QuantizeResult) -> str:
    return f"{size(result.float_size)} in float ({result.size / result.float_size:.0%} of it)"
