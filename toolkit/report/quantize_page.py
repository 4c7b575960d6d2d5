"""The HTML report of quantize, whose sections the report of deploy has too."""

import heapq
from collections.abc import Iterator
from pathlib import Path

from tinykiln.flows.results import QuantizeResult
from tinykiln.report import quantization as words
from tinykiln.report import quantize_mix
from tinykiln.report.page import Figure, write_page
from tinykiln.report.quantize_charts import Histogram, heat_map, noise_chart
from tinykiln.report.score_charts import ScoreSections
from tinykiln.report.scores import score_rows
from tinykiln.report.units import size

_MOST_DRAWN_CLASSES = 36
_MOST_CONFUSIONS = 20


def write_quantize_page(result: QuantizeResult, path: Path) -> str:
    done = "Compared" if result.compared else "Quantized"
    origin = (
        f"{result.compared.name} against the float model"
        if result.compared
        else f"Calibrated on {result.calibration_samples:,} samples"
    )
    return write_page(
        path,
        "quantize.html.j2",
        title=result.model.name,
        subtitle=f"{origin}. Measured on {words.measured_on(result)}.",
        verdict=done if result.passed else "Fail",
        failures=result.failures,
        notes=notes(result),
        figures=list(figures(result)),
        quantization=Sections(result),
        scores=result.scorecard
        and ScoreSections(result.scorecard, result.float_scorecard, with_confusion=False),
    )


def notes(result: QuantizeResult) -> list[str]:
    return [warning.removesuffix(".") for warning in result.warnings]


def figures(result: QuantizeResult) -> Iterator[Figure]:
    if result.accuracy is not None:
        yield Figure("Accuracy", f"{result.accuracy:.2%}", f"from {words.accuracy_change(result)}")
    yield from (Figure(*row) for row in score_rows(result.scorecard, result.float_scorecard))
    yield likeness(result)
    worst = min(result.outputs, key=lambda output: output.snr_db)
    if result.agreement is not None:
        yield _signal_to_noise(result)
    else:
        yield Figure("RMS error", f"{worst.rmse:.3g}", f"at most {worst.max_error:.3g}")
    share = min(1, result.size / result.float_size)
    yield Figure("File", size(result.size), f"from {words.size_change(result)}", share)


def likeness(result: QuantizeResult) -> Figure:
    """The one figure that says how like the float model it is."""
    if result.agreement is None:
        return _signal_to_noise(result)
    return Figure("Agreement with float", f"{result.agreement:.2%}", words.changes(result))


def _signal_to_noise(result: QuantizeResult) -> Figure:
    which = "the output" if len(result.outputs) == 1 else "the worst output"
    least = min(output.snr_db for output in result.outputs)
    return Figure("Signal to noise", f"{least:.1f} dB", f"of {which}, against float")


class Sections:
    """What templates/quantization.html.j2 draws."""

    def __init__(self, result: QuantizeResult) -> None:
        self.result, self.names = result, words.layer_names(result)
        self.measured_on, self.changed_count = words.measured_on(result), words.changed_count(result)
        self.culprits = list(words.culprits(result))
        mix, self.mix_facts = result.mix, list(quantize_mix.facts(result))
        self.mix_headings = [(each, each in quantize_mix.NUMERIC) for each in quantize_mix.HEADINGS]
        self.mix_rows, self.mix_counts = (
            (quantize_mix.rows(mix), quantize_mix.counts(mix)) if mix else ([], "")
        )
        self.curves = list(quantize_mix.curves(mix))
        self.noise_chart = noise_chart(result.layers, self.names)
        self.histograms = [Histogram(layer) for layer in result.layers]
        confusion = result.confusion or ()
        self.heat_map = heat_map(confusion) if len(confusion) <= _MOST_DRAWN_CLASSES else []
        mistakes = (
            (count, row, column)
            for row, counts in enumerate(confusion)
            for column, count in enumerate(counts)
            if count and row != column
        )
        self.confusions = heapq.nlargest(_MOST_CONFUSIONS, mistakes)

    def class_name(self, number: int) -> str:
        labels = self.result.labels or ()
        return labels[number] if number < len(labels) else str(number)
