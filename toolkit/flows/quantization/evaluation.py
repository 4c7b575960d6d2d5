"""Measures a quantized model against its float one, on the samples that the user gave."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tinykiln.errors import InputError
from tinykiln.flows.blas import one_blas_thread
from tinykiln.flows.intake import sample_graph
from tinykiln.flows.options import Options, Progress
from tinykiln.flows.results import ChangedClass, QuantizeResult
from tinykiln.flows.tasks import Task, Trial, choose_task
from tinykiln.flows.tasks.gates import check_headline, drop_between, drop_failures, requirement_failures
from tinykiln.formats import SampleOptions, SampleSet
from tinykiln.formats.models import self_contained
from tinykiln.formats.samples.opening import checked_samples
from tinykiln.graph import Array, Graph
from tinykiln.metrics import Scorecard, Top1, find_classifier
from tinykiln.ops.stacked import stacks_of
from tinykiln.passes import simplify
from tinykiln.quantize.advice import Advice
from tinykiln.quantize.coverage import Coverage
from tinykiln.quantize.diagnosis import LayerError
from tinykiln.quantize.outcome import Measurement, Watch, compare_outputs, real_outputs
from tinykiln.quantize.traces import batch_size
from tinykiln.quantize.values import Range

if TYPE_CHECKING:
    from tinykiln.flows.model import Model


@dataclass(frozen=True)
class Candidate:
    """A quantized model, and what is known of it before it is measured."""

    file: bytes
    graph: Graph
    """As read from `file`."""
    input_ranges: Mapping[int, Range]
    """What it was calibrated for, by the input's position."""
    warnings: Sequence[str] = ()
    layers: Sequence[LayerError] = ()
    worst_layers: Sequence[Advice] = ()


class Evaluation:
    """Opening one checks the samples, the labels and the limit, so that a fault shows before slow work.

    The figures come from `data` or, without it, from the calibration data. Both are as the network takes
    them, after any front end.
    """

    def __init__(self, model: "Model", options: SampleOptions, asked: Options, data: Path | None) -> None:
        imported, calibration, count = model.opened.graph, asked.quantizer.calibration, asked.data.samples
        self._model, self._warnings, self._requirements = model.path, list[str](), asked.limits.require
        self.max_drop = asked.limits.max_accuracy_drop
        self.imported, self.reference = imported, simplify(imported, remove_dead_channels=False)
        takes_calls = bool(model.has_front_end or (model.is_chain and model.pulsed))
        edges = sample_graph(model) if takes_calls else imported
        unscored = replace(
            options, events=None, annotations=None, task=None if options.task == "events" else options.task
        )
        typical = None
        if calibration:
            typical = checked_samples(
                calibration, edges if model.has_front_end else imported, unscored if data else options
            )
        self.options = replace(
            typical.options if typical else options,
            events=options.events,
            annotations=options.annotations,
            task=options.task,
        )
        """With the calibration data's order of columns, so that those of `data` are matched by name."""
        self.raw_data = None if data is None else checked_samples(data, edges, self.options, count)
        typical = typical.converted(model.network_inputs) if typical and model.has_front_end else typical
        self.calibration = typical.heard() if typical else None
        self.data = self.raw_data and (
            self.raw_data.converted(model.network_inputs) if takes_calls else self.raw_data
        )
        samples = self.data or typical
        if samples is None:
            raise InputError("There are no samples to measure on.", "Give --data or --calibration.")
        self.samples = samples
        has_recordings = any(each.are_recordings for each in (typical, self.data) if each)
        self.sequence = (
            asked.samples.sequence or model.is_continuous or (has_recordings and bool(imported.updates))
        )
        self.task, self.classifier, self.labels, self.label_names = self._read_labels(model, options)
        if self.max_drop is not None:
            check_headline("--max-accuracy-drop", self.task)

    @cached_property
    def calibration_classifier(self) -> Top1 | None:
        with suppress(InputError):
            return self.calibration.classifier if self.calibration else None
        return find_classifier(self.imported, chosen=self.options.accuracy_output)

    @cached_property
    def calibration_labels(self) -> Array | None:
        """None too if they do not suit the model."""
        with suppress(InputError):
            if self.calibration and self.calibration.classifier == self.classifier:
                return self.calibration.labels
        return None

    def _read_labels(
        self, model: "Model", options: SampleOptions
    ) -> tuple[Task | None, Top1 | None, Array | None, tuple[str, ...] | None]:
        samples, unlabelled = self.samples, find_classifier(self.imported, chosen=options.accuracy_output)
        try:
            return (
                choose_task(Trial(model, self.imported, samples)),
                samples.classifier,
                samples.labels,
                samples.label_names,
            )
        except InputError as error:
            if self.data or self.max_drop is not None or self._requirements:
                raise
            self._warnings.append(f"The calibration data's labels are not used: {error.message.rstrip('.')}.")
            return None, unlabelled, None, options.labels or None

    def drop(self, quantized: Graph) -> float:
        """In the task's headline figure, on the samples that give the verdict."""
        return drop_between(*self._scored(quantized, self.samples, lambda *_: None)[1])

    def gated(self, result: QuantizeResult) -> QuantizeResult:
        """With --require, where no board gives the figures."""
        failures = (*result.failures, *requirement_failures(self._requirements, result.scorecard))
        return replace(result, verdict="fail" if failures else "pass", failures=failures)

    def _scored(
        self, quantized: Graph, samples: Iterable[list[Array]], watch: Watch
    ) -> tuple[Measurement, list[Scorecard | None]]:
        """With the scorecards of the float model and of the quantized one."""
        task, graphs = self.task, (self.reference, quantized)
        needs_resets = self.sequence and bool(self.reference.updates) and len(self.samples.recordings) > 1
        tallies = [task.tally() for _ in graphs] if task and not needs_resets else []

        def count(inputs: Sequence[Array], wanted: Sequence[Array], got: Sequence[Array]) -> None:
            for tally, outputs in zip(tallies, (wanted, got), strict=False):
                tally.add(inputs, outputs)

        outcome = compare_outputs(
            *graphs,
            samples,
            self.labels,
            sequence=self.sequence,
            classifier=self.classifier,
            watch=watch,
            score=count,
        )
        if task is None:
            return outcome, [None, None]
        cards = [each.scorecard() for each in tallies] or [
            _from_resets(task, x, self.samples) for x in graphs
        ]
        return outcome, [replace(card, traces=()) for card in cards]

    def compare(self, quantized: Graph, samples: Iterable[list[Array]], labels: Array | None) -> Measurement:
        return compare_outputs(
            self.reference, quantized, samples, labels, sequence=self.sequence, classifier=self.classifier
        )

    @one_blas_thread()
    def measure(self, candidate: Candidate, report: Progress, compared: Path | None = None) -> QuantizeResult:
        """The verdict is on the accuracy alone."""
        samples, coverage = self.samples, Coverage(self.reference, candidate.input_ranges, self.classifier)

        def counted() -> Iterator[list[Array]]:
            for done, sample in enumerate(samples):
                report("Comparing with the float model", done, len(samples))
                yield sample

        are_heard = iter(samples.is_heard)

        def cover(*batches: Sequence[Array]) -> None:
            if (kept := np.fromiter(are_heard, bool, len(batches[0][0]))).any():
                coverage.add(*([x[kept] for x in each] for each in batches))

        outcome, (before, after) = self._scored(candidate.graph, counted(), cover)
        strays = coverage.warnings(samples.heard()) if self.data or compared else []
        part = coverage.weakest_part(candidate.graph, centred=not self.data or bool(strays))
        failures = tuple(drop_failures(before, after, self.max_drop))
        return QuantizeResult(
            verdict="fail" if failures else "pass",
            failures=failures,
            warnings=(*strays, *candidate.warnings, *self._warnings),
            model=self._model,
            compared=compared,
            calibration_samples=len(self.calibration) if self.calibration else None,
            evaluated_on="data" if self.data else "calibration",
            samples=outcome.samples,
            float_accuracy=before.figures.get("accuracy") if before else None,
            accuracy=after.figures.get("accuracy") if after else None,
            float_metrics=before.metrics if before else {},
            metrics=after.metrics if after else {},
            float_scorecard=before,
            scorecard=after,
            accuracy_output=self.classifier.name if self.classifier else None,
            agreement=outcome.agreement,
            fidelity=part.share if part else None,
            weakest_part=part.name if part else None,
            outputs=outcome.outputs,
            float_size=len(self_contained(self._model)),
            size=len(candidate.file),
            sha256=hashlib.sha256(candidate.file).hexdigest(),
            worst_layers=tuple(candidate.worst_layers),
            layers=tuple(candidate.layers),
            labels=self.label_names,
            confusion=(after and after.confusion) or outcome.confusion,
            changed=tuple(
                ChangedClass(name=samples.name_of(each.index), **asdict(each)) for each in outcome.changed
            ),
        )


def _from_resets(task: Task, graph: Graph, samples: SampleSet) -> Scorecard:
    """Each recording starts from one, as on a board."""
    tally, rest = task.tally(), iter(samples)
    for recording in samples.recordings:
        run = real_outputs(graph, sequence=True)
        for inputs in stacks_of(itertools.islice(rest, len(recording)), batch_size(graph)):
            tally.add(inputs, run(inputs))
    return tally.scorecard()
