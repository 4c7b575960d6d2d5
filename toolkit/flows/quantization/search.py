"""Quantizes a model within its limits on flash and accuracy, by choosing each layer's precision."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from tinykiln.cache import remembered
from tinykiln.flows.blas import one_blas_thread
from tinykiln.flows.options import Progress
from tinykiln.flows.quantization.accuracy_search import AccuracySearch
from tinykiln.flows.quantization.candidates import examined
from tinykiln.flows.quantization.description import describe_mix
from tinykiln.flows.quantization.evaluation import Candidate, Evaluation
from tinykiln.flows.quantization.flash_budget import FlashBudget
from tinykiln.flows.quantization.mixer import Mixer
from tinykiln.flows.results import QuantizeResult
from tinykiln.formats import tflite
from tinykiln.graph import ElementType
from tinykiln.quantize.calibrate import calibrate, check_quantizable
from tinykiln.quantize.coverage import SCALE_ALIKE
from tinykiln.quantize.options import QuantizerSettings
from tinykiln.quantize.repair.driver import Hints, last_resort, repair, shortfall
from tinykiln.quantize.screening import Screening, screen
from tinykiln.quantize.values import Range

_MOST_NAMED = 10


@dataclass(frozen=True)
class _Choice:
    """What the cache keeps of a search. The model is measured anew in every run."""

    file: bytes
    input_ranges: Mapping[int, Range]
    file_warnings: Sequence[str]
    warnings: tuple[str, ...]
    failures: tuple[str, ...]
    findings: dict[str, Any]
    """Further fields of the result."""
    outliers: dict[int, float]
    repairs: tuple[str, ...]
    losses: tuple[str, ...]
    """Why the model misses --min-fidelity on the calibration data."""


@one_blas_thread()
def quantize_within_limits(
    evaluation: Evaluation,
    settings: QuantizerSettings,
    io: ElementType | None,
    budget: FlashBudget | None,
    report: Progress,
    *,
    examine_layers: bool,
) -> tuple[Candidate, QuantizeResult]:
    """A missed accuracy or fidelity is a failed verdict, and a missed size a BudgetError."""
    search = cache(lambda: _search(evaluation, settings, io, budget, report, examine_layers))
    choice = remembered(
        lambda: search()[0], _search, _steering(evaluation), settings, io, budget, examine_layers
    )
    candidate = Candidate(choice.file, tflite.parse(choice.file), choice.input_ranges, choice.file_warnings)
    measured = search()[1] if search.cache_info().currsize else evaluation.measure(candidate, report)
    losses = choice.losses or tuple(_losses(measured, settings, budget))
    failures = (*losses, *measured.failures, *(() if losses else choice.failures))
    return candidate, replace(
        measured,
        verdict="fail" if failures else "pass",
        repairs=(*_left_out(evaluation, choice.outliers), *choice.repairs),
        warnings=measured.warnings + choice.warnings,
        failures=failures,
        **choice.findings,
    )


def _left_out(evaluation: Evaluation, outliers: Mapping[int, float]) -> Iterator[str]:
    if outliers and (samples := evaluation.calibration):
        named = [f"{samples.name_of(at)} (it holds {value:.4g})" for at, value in outliers.items()]
        more = f"; and {len(named) - _MOST_NAMED:,} more" * (len(named) > _MOST_NAMED)
        yield (
            f"Calibration leaves out {len(named):,} outlier{'s' * (len(named) > 1)}, far beyond the other "
            f"samples: {'; '.join(named[:_MOST_NAMED])}{more}."
        )


def _losses(result: QuantizeResult, settings: QuantizerSettings, budget: FlashBudget | None) -> Iterator[str]:
    """What shows only in the finished model, or only on the verdict's data."""
    if result.fidelity is None or result.fidelity >= settings.min_fidelity:
        return
    if any(SCALE_ALIKE in each for each in result.warnings):
        remedy = f"The calibration data does not cover --data. {SCALE_ALIKE}"
    elif settings.weights == "int4" or budget:
        bits = "raise --max-flash" if budget else "leave out --weights int4"
        remedy = f"Four-bit weights may be too coarse for it: add --tune, or {bits}."
    else:
        remedy = "Calibrate on more samples that cover every condition, or give --activations int16."
    lost = shortfall(str(result.weakest_part), result.fidelity, settings.min_fidelity)
    yield f"{lost} {last_resort([remedy])}"


def _hints(evaluation: Evaluation, screening: Screening) -> Hints:
    """Only the calibration data counts, so that --data changes no choice."""
    assert evaluation.calibration is not None
    classifier, labels = evaluation.calibration_classifier, evaluation.calibration_labels
    if evaluation.max_drop is not None:
        classifier = evaluation.classifier
    is_declared = evaluation.options.accuracy_output or evaluation.max_drop is not None
    is_logit = classifier and (is_declared or (labels is not None and labels.min() < labels.max()))
    logit = classifier.output if classifier and is_logit else None
    return Hints(
        classifier, logit, screening.is_bounded, screening.is_sweep, evaluation.calibration.has_targets
    )


def _steering(evaluation: Evaluation) -> object:
    """All that the search takes from it. The verdict's data counts only under a limit on the accuracy."""
    judged = (
        (evaluation.data, evaluation.labels, evaluation.task) if evaluation.max_drop is not None else None
    )
    return (
        (evaluation.imported, evaluation.calibration, evaluation.calibration_labels, evaluation.sequence),
        (evaluation.max_drop, judged, evaluation.data is None, evaluation.labels is None),
        (evaluation.calibration_classifier, replace(evaluation.options, annotations=None)),
        evaluation.calibration and evaluation.calibration.has_targets,
    )


def _search(
    evaluation: Evaluation,
    settings: QuantizerSettings,
    io: ElementType | None,
    budget: FlashBudget | None,
    report: Progress,
    examine_layers: bool,
) -> tuple[_Choice, QuantizeResult]:
    samples, sequence = evaluation.calibration, evaluation.sequence
    assert samples is not None

    def on_step(step: str) -> None:
        report(step, 0, 0)

    graph = evaluation.imported
    check_quantizable(graph)
    screening = screen(graph, samples, len(samples), evaluation.calibration_labels)
    if not settings.min_fidelity:
        screening = replace(screening, outliers={})
    calibration = calibrate(graph, screening, len(screening), settings, on_step, sequence=sequence)
    repaired = repair(graph, calibration, settings, _hints(evaluation, screening), on_step)
    calibration = repaired.calibration
    mixer = Mixer(calibration, evaluation, repaired.settings, io, budget, report)
    search = AccuracySearch(mixer)
    model, made = search.model, search.model.candidate
    findings: dict[str, Any] = {
        "tuning": model.conversion.tuning,
        "mix": describe_mix(mixer, search, with_points=examine_layers),
    }
    if examine_layers:
        report("Examining each layer", 0, 0)
        layers, advice = examined(calibration, model.settings, model.conversion)
        findings |= {"layers": tuple(layers), "worst_layers": tuple(advice)}
    choice = _Choice(
        made.file,
        made.input_ranges,
        made.warnings,
        (*repaired.warnings, *_warnings(search, settings)),
        search.failures,
        findings,
        screening.outliers,
        repaired.repairs,
        repaired.failures,
    )
    return choice, search.result


def _warnings(search: AccuracySearch, settings: QuantizerSettings) -> Iterator[str]:
    grids = search.model.conversion.grids.values()
    if search.chosen_on_data:
        yield (
            "The calibration data was not enough to choose the layers' precisions, so "
            f"{search.data_measurements} models were tried on --data. The figures on --data are therefore "
            "optimistic: check the model on other samples."
        )
    if settings.tune and not search.model.settings.tune:
        yield (
            "The model is not tuned, because it met --max-accuracy-drop without tuning and missed it "
            "with tuning."
        )
    if search.model.settings.weights == "int4" and not search.tried and all(x.bits > 4 for x in grids):
        yield "No layer has four-bit weights, which need a convolution or dense layer with int8 activations."
