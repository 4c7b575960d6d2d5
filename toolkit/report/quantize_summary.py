"""What quantizing cost, as text for a terminal."""

from tinykiln.flows.results import QuantizeResult
from tinykiln.report import quantization as words
from tinykiln.report import quantize_mix
from tinykiln.report.scores import score_facts
from tinykiln.report.text import facts, paragraph, table, written
from tinykiln.report.units import size

_MOST_OUTPUTS = 8


def quantize_summary(result: QuantizeResult) -> list[str]:
    """The first line starts with the verdict."""
    start = "Compared" if result.compared else "Quantized"
    subject = f"{result.compared.name} with {result.model.name}" if result.compared else result.model.name
    unwritten = "" if result.passed or result.compared else "no model, as a limit was missed"
    rows = facts(*_figures(result), ("Wrote", written(result.files) or unwritten))
    return [
        f"{start if result.passed else 'FAIL '} {subject}",
        *rows,
        *paragraph(_repairs(result)),
        *paragraph(_choices(result)),
        *paragraph(_advice(result)),
        *paragraph(_warnings(result)),
        *paragraph(result.failures),
    ]


def quantization_section(result: QuantizeResult | None) -> list[str]:
    """For the summary of a command that quantized on its way."""
    if result is None:
        return []
    heading = "Quantized from float"
    return [
        "",
        heading,
        *facts(*_figures(result)),
        *paragraph(_repairs(result)),
        *paragraph(_choices(result)),
        *paragraph(_advice(result)),
        *paragraph(_warnings(result)),
    ]


def _figures(result: QuantizeResult) -> list[tuple[str, str]]:
    calibrated = result.calibration_samples and not result.compared
    rows = [
        ("Calibrated on", f"{result.calibration_samples:,} samples" if calibrated else ""),
        ("Measured on", words.measured_on(result)),
    ]
    if result.accuracy is not None:
        source = f", read from output {result.accuracy_output!r}"
        rows.append(("Accuracy", f"{result.accuracy:.2%}, from {words.accuracy_change(result)}{source}"))
    rows += score_facts(result.scorecard, result.float_scorecard)
    if result.agreement is not None:
        rows.append(("Agreement", f"{result.agreement:.2%}: {words.changes(result)}"))
    if result.fidelity is not None:
        rows.append(("Fidelity", f"{result.fidelity:.1%} at its weakest, in {result.weakest_part}"))
    for position, output in enumerate(result.outputs[:_MOST_OUTPUTS]):
        errors = f"RMS error {output.rmse:.3g}, at most {output.max_error:.3g}, cosine {output.cosine:.5f}"
        title = "Output" if len(result.outputs) == 1 else f"Output {position}"
        rows.append((title, f"{output.snr_db:.1f} dB signal to noise; {errors}"))
    return [
        *rows,
        ("File", f"{size(result.size)}, from {words.size_change(result)}"),
        *quantize_mix.facts(result),
    ]


def _choices(result: QuantizeResult) -> list[str]:
    rows = quantize_mix.rows(result.mix) if result.mix else []
    columns = [
        [cell.rjust(max(map(len, column))) for cell in column]
        if column[0] in quantize_mix.NUMERIC
        else column
        for column in zip(quantize_mix.HEADINGS, *rows, strict=True)
        if any(column[1:])
    ]
    return table(list(zip(*columns, strict=True)), "  ")


def _advice(result: QuantizeResult) -> list[str]:
    lines = []
    for each in words.culprits(result):
        lines.append(f"  {each.share:4.0%}  {each.name} ({each.operator}): {each.cause}.")
        lines += [f"        {line}" for line in (each.flags and f"Add {each.flags}", each.effect) if line]
    return ["The worst layers, by their share of the outputs' error", *lines] if lines else []


def _warnings(result: QuantizeResult) -> list[str]:
    return [f"Warning: {warning}" for warning in result.warnings]


def _repairs(result: QuantizeResult) -> list[str]:
    return [f"Repaired: {repair}" for repair in result.repairs]
