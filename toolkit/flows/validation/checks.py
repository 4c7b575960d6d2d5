"""What a verdict runs on a DUT, and what it expects back."""

import bisect
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tinykiln.device.protocol.agent import Agent
from tinykiln.firmware import Image
from tinykiln.flows.dataset import Dataset
from tinykiln.flows.model import Model
from tinykiln.flows.options import DEFAULT_SAMPLES
from tinykiln.flows.recordings import seeded_recording
from tinykiln.flows.tasks import Task
from tinykiln.flows.validation.blocks import Calls as Calls
from tinykiln.flows.validation.blocks import blocks_of, recordings_of
from tinykiln.flows.validation.compare import DutRun, run_and_compare, with_layers_checked
from tinykiln.flows.validation.running import Sample, as_rows
from tinykiln.flows.validation.stream_check import StreamCheck
from tinykiln.formats.samples.sample_set import Played
from tinykiln.graph import Array, Graph
from tinykiln.quantize.values import stored
from tinykiln.stimulus import default_samples, outputs_respond
from tinykiln.targets.library import Library


@dataclass(frozen=True)
class QuantizedSamples:
    """A float model's samples, for its quantized model. They hold real values whatever their files' types."""

    real: Calls
    graph: Graph

    def __len__(self) -> int:
        return len(self.real)

    def __iter__(self) -> Iterator[list[Array]]:
        types = [x.type for x in self.graph.inputs]
        return (list(map(stored, sample, types)) for sample in self.real)

    def blocks(self, size: int) -> Iterator[list[Array]]:
        types = [x.type for x in self.graph.inputs]
        return (list(map(stored, block, types)) for block in blocks_of(self.real, size))

    @property
    def recordings(self) -> Sequence[Calls]:
        return [replace(self, real=each) for each in recordings_of(self.real)]


@dataclass(frozen=True)
class ChosenSamples:
    every: Calls
    numbers: Sequence[int]
    """Rising."""

    def __len__(self) -> int:
        return len(self.numbers)

    def __iter__(self) -> Iterator[list[Array]]:
        wanted, reached = set(self.numbers), itertools.islice(self.every, self.numbers[-1] + 1)
        return (sample for number, sample in enumerate(reached) if number in wanted)

    @property
    def recordings(self) -> Sequence[Calls]:
        parts, start = [], 0
        for each in recordings_of(self.every):
            first, last = (bisect.bisect_left(self.numbers, at) for at in (start, start + len(each)))
            if first < last:
                parts.append(ChosenSamples(each, [number - start for number in self.numbers[first:last]]))
            start += len(each)
        return parts


@dataclass(frozen=True)
class SampleCheck:
    """For a model that takes whole samples. `StreamCheck` is its twin for one that streams."""

    graph: Graph
    calls: Calls
    sequence: bool
    task: Task | None = None
    is_default: bool = False
    """The user gave no samples."""
    played: Sequence[Played] = ()
    """For each recording, if the calls are audio."""
    warm_up: int = 0
    """The calls after a reset until a chain's results are valid."""

    @property
    def until_first_result(self) -> Sequence[Sample]:
        return list(itertools.islice(self.calls, 1))

    @property
    def is_spread(self) -> bool:
        """Whether `limited` can skip samples. It cannot where each needs the state that the last one left."""
        return not (self.sequence and self.graph.updates)

    @property
    def numbers(self) -> Sequence[int]:
        """Each call's place in the data."""
        return self.calls.numbers if isinstance(self.calls, ChosenSamples) else range(len(self.calls))

    def limited(self, count: int) -> "SampleCheck":
        """To so many valid samples, which are not scored. It is itself if it has no more."""
        if (count := count + self.warm_up) >= len(self.calls):
            return self
        numbers = np.linspace(0, len(self.calls) - 1, count).round().astype(int).tolist()
        if not self.is_spread:  # The silence before a recording would prove little.
            first = min(self.played[0].lead if self.played else 0, len(self.calls) - count)
            numbers = list(range(first, first + count))
        return replace(self, calls=ChosenSamples(self.calls, numbers), task=None)

    def times(self) -> tuple[Array, Array]:
        """For each call of audio, its recording's position, and how far into that its last sample lies."""
        every = self.calls.every if isinstance(self.calls, ChosenSamples) else self.calls
        starts = np.cumsum([0, *map(len, recordings_of(every))])
        owners = np.searchsorted(starts, numbers := np.array(self.numbers), "right") - 1
        leads = np.array([each.lead for each in self.played])
        return owners, (numbers - starts[owners] + 1 - leads[owners]) * self.played[0].step

    def joined(self, outputs: Calls) -> list[Array]:
        """From each call's outputs, an array for each output, with a row for each sample."""
        return [as_rows(values) for values in zip(*outputs, strict=True)]

    def run(
        self,
        agent: Agent,
        image: Image,
        library: Library,
        on_progress: Callable[[int], None],
        keep_outputs: bool = False,
    ) -> DutRun:
        run = run_and_compare(
            agent,
            image,
            library,
            self.graph,
            self.calls,
            on_progress,
            self.sequence,
            task=self.task,
            numbers=self.numbers,
            keep_outputs=keep_outputs,
        )
        if run.failures or not self.is_default:
            return run
        first = list(itertools.islice(self.calls, DEFAULT_SAMPLES))
        if outputs_respond(self.graph, first):
            return run
        return with_layers_checked(run, agent, image, library, first[-1], first[:-1])


OutputCheck = SampleCheck | StreamCheck


def plan_check(model: Model, data: Dataset, *, needs_accuracy: bool = False) -> OutputCheck:
    """On the user's samples or on seeded ones, in the types of the model's inputs."""
    graph, stream = model.reference, model.stream
    if stream:
        check = StreamCheck(graph, stream, data.recording or seeded_recording(graph, stream, data.count))
        if needs_accuracy:
            check.require_labelled_results()
        return check
    if data.samples is None:
        seeded = default_samples(graph, data.count or model.default_calls)
        return SampleCheck(graph, seeded, data.sequence, is_default=True)
    calls = (
        QuantizedSamples(data.samples, graph)
        if model.quantization and not model.has_front_end
        else data.samples
    )
    warm_up = model.joined.warm_up if model.joined and model.is_continuous else 0
    return SampleCheck(
        graph, calls, data.sequence, data.task(model), played=data.samples.played, warm_up=warm_up
    )
