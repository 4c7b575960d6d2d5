"""The user's samples and labels, read for a model as it came from its file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tinykiln.flows.intake import find_intake, sample_graph
from tinykiln.flows.model import Model
from tinykiln.flows.options import Options, set_values
from tinykiln.flows.quantization.evaluation import Evaluation
from tinykiln.flows.recordings import Recording, holds_windows, open_recording
from tinykiln.flows.tasks import Task, Trial, choose_task, task_named
from tinykiln.flows.tasks.classify import Classify
from tinykiln.flows.tasks.detect import Detect
from tinykiln.flows.tasks.events import LABELLED_FIGURES
from tinykiln.flows.tasks.gates import check_headline, check_requirements
from tinykiln.flows.tasks.segment import Segment
from tinykiln.formats import SampleOptions, SampleSet
from tinykiln.formats.samples.classes import check_class_names
from tinykiln.formats.samples.opening import checked_samples
from tinykiln.formats.samples.values import InputNormalization, normalizations
from tinykiln.formats.tflite.preprocessing import with_remembered
from tinykiln.frontends.boxes import BoxDecoder
from tinykiln.graph import Array
from tinykiln.metrics import find_classifier


@dataclass(frozen=True)
class Dataset:
    """With neither `samples` nor `recording`, seeded inputs run."""

    read_for: Model
    options: SampleOptions
    sequence: bool
    normalizations: Sequence[InputNormalization | None]
    count: int | None = None
    samples: SampleSet | None = None
    recording: Recording | None = None
    """For a stream."""
    labels: Array | None = None
    class_names: tuple[str, ...] = ()
    evaluation: Evaluation | None = None
    """What quantizing calibrates on and is measured on."""
    is_scored: bool = False
    """The samples' labels count."""

    def task(self, model: Model) -> Task | None:
        """For the model that the samples were read for, or its quantized form. None without labels."""
        if recording := self.recording:
            if recording.labels is None or not recording.classifier:
                return None
            return Classify(
                recording.classifier, recording.labels[recording.labels >= 0], recording.label_names
            )
        if not (self.samples and self.is_scored):
            return None
        return choose_task(Trial(model, model.reference, self.samples))

    @property
    def notes(self) -> Iterator[str]:
        options = self.samples.options if self.samples else self.options
        if options.is_remembered:
            given = (("--mean", options.mean), ("--std", options.std))
            flags = " ".join(
                f"{flag} {','.join(f'{x:g}' for x in numbers)}" for flag, numbers in given if numbers
            )
            yield f"raw values are scaled with {flags}, as when the model was quantized"
        samples = self.samples if self.is_scored else None
        if samples and (samples.has_boxes or samples.has_masks) and not self.task(self.read_for):
            yield (
                "the data's boxes or masks are not scored, as the outputs do not suit them; add --task "
                "detect or --task segment to see why"
            )
        elif samples and samples.is_labelled and not self.read_for.decoder and not self.task(self.read_for):
            yield (
                "there is no accuracy, as no output looks like class scores; if one is, name it with "
                "--accuracy-output"
            )
        if self.samples and self.samples.is_audio and options.intake and options.intake.sample_rate is None:
            yield "the audio was fed as raw samples at 16,000 Hz; use --sample-rate for another rate"

    def with_samples(self, path: Path | None, count: int | None, *, labelled: bool = False) -> "Dataset":
        """Unless `labelled`, a set's labels are not read, and so cannot be refused."""
        graph, stream = sample_graph(self.read_for), self.read_for.stream
        if path is None:
            return replace(self, count=count)
        if stream:
            recording = open_recording(path, graph, stream, self.options, count)
            return replace(self, count=count, recording=recording, labels=recording.labels)
        return self._holding(checked_samples(path, graph, self.options, count), count, labelled)

    def _holding(self, samples: SampleSet, count: int | None, labelled: bool) -> "Dataset":
        is_unbroken = bool(samples.played and self.read_for.decision)
        is_continuous = bool(
            samples.are_recordings and self.options.intake and self.options.intake.is_continuous
        )
        return replace(
            self,
            count=count,
            samples=samples,
            labels=samples.labels if labelled else None,
            is_scored=labelled,
            sequence=self.sequence or is_continuous or is_unbroken,
        )


def sample_options(options: Options) -> SampleOptions:
    return SampleOptions(**{key: x for key, x in set_values(options.samples).items() if key != "sequence"})


def _options_for(model: Model, options: Options) -> SampleOptions:
    reading = replace(sample_options(options), intake=find_intake(model, options.samples.sample_rate))
    if reading.task is not None:
        reading = replace(reading, task=task_named(reading.task.lower()).kind)
    elif model.decoder:
        reading = replace(
            reading, task=Detect.kind if isinstance(model.decoder, BoxDecoder) else Segment.kind
        )
    elif any(each.figure in LABELLED_FIGURES for each in options.limits.require):
        reading = replace(reading, task="events")
    if camera := model.camera:
        scaled = replace(reading, mean=camera.scaling.mean, std=camera.scaling.std, frames=camera.frames)
        return with_remembered(scaled, model.opened.plain)
    # What a model remembers is how its network's inputs are scaled, and those are not the raw samples.
    return reading if model.signal else with_remembered(reading, model.opened.plain)


def load_dataset(model: Model, options: Options, path: Path | None) -> Dataset:
    reading, graph = _options_for(model, options), sample_graph(model)
    if reading.accuracy_output is not None:
        find_classifier(model.opened.graph, chosen=reading.accuracy_output)
    if not model.anomaly_output:
        check_class_names(reading, graph)
    scaling = normalizations(model.to_compile, reading)
    data = Dataset(
        model, reading, options.samples.sequence or model.is_continuous, scaling, options.data.samples
    )
    is_evaluated = bool(options.quantizer.calibration or options.data.compare)
    if model.stream or not is_evaluated:
        data = data.with_samples(path, data.count, labelled=True)
    task, names = None, None
    if is_evaluated:
        is_whole = path and (not model.stream or holds_windows(path, graph, reading))
        found = Evaluation(model, reading, options, path if is_whole else None)
        if found.raw_data and not data.recording:
            data = data._holding(found.raw_data, data.count, labelled=True)
        data, task, names = replace(data, evaluation=found), found.task, found.label_names
    if data.samples or data.recording:
        task = data.task(model)
    if options.limits.min_accuracy is not None:
        check_headline("--min-accuracy", task if path else None)
    check_requirements(options.limits.require, task)
    if isinstance(task, Detect):
        return replace(data, class_names=task.class_names)
    if isinstance(model.decoder, BoxDecoder):
        return replace(data, class_names=model.decoder.names)
    names = names or (task.class_names if isinstance(task, Classify) else None)
    return replace(data, class_names=reading.labels or names or ())
