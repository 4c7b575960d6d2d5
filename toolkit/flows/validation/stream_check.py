"""Holds a stream on a board to the unpulsed model: over the whole recording, and on single windows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from tinykiln.device.protocol.agent import Agent
from tinykiln.errors import InputError
from tinykiln.firmware import Image
from tinykiln.flows.pulsing import describe_stream
from tinykiln.flows.recordings import NO_LABEL, Recording, first_result
from tinykiln.flows.results import StreamResult
from tinykiln.flows.tasks.classify import Classify
from tinykiln.flows.validation.blocks import Block, Calls, stacked
from tinykiln.flows.validation.compare import DutRun, Mismatches, first_difference, run_against
from tinykiln.flows.validation.running import Sample, as_rows
from tinykiln.formats import Samples
from tinykiln.graph import Array, Graph, Output
from tinykiln.ops import trace
from tinykiln.passes.reference import Reference
from tinykiln.passes.streaming import Stream
from tinykiln.passes.streaming.recording import after_delay, cut, expected_outputs, pulses
from tinykiln.quantize.values import meant, stored
from tinykiln.targets.library import Library

WINDOWS = range(4, 201)
WINDOW_MACS = 1_000_000_000
"""As many windows are run on their own as fit in this."""


class StreamCheck:
    """`graph` is the model of a window, before any rewrite. `recording` may hold real values for it."""

    sequence, is_spread, numbers = True, False, None

    def __init__(self, graph: Graph, stream: Stream, recording: Recording) -> None:
        self._graph, self._stream, self.recording = graph, stream, recording
        self._inputs = list(map(stored, recording.inputs, (x.type for x in graph.inputs)))
        self._first = first_result(stream)
        self.calls = list(pulses(stream, self._inputs))[: recording.calls and self._first + recording.calls]
        self._reference = Reference(graph, has_fpu=False)
        self.outputs: list[list[Array]] = []
        """What the board gave at each call."""

    @property
    def until_first_result(self) -> Sequence[Sample]:
        """The last of these calls is the one whose cost is counted."""
        return self.calls[: self._first + 1]

    def limited(self, count: int) -> "StreamCheck":
        """To the first calls after the delay. It is itself if it has no more."""
        if self._first + count >= len(self.calls):
            return self
        return StreamCheck(self._graph, self._stream, replace(self.recording, calls=count))

    def joined(self, outputs: Calls) -> list[Array]:
        """From each call's outputs, an array for each output, from the delay on."""
        stream = self._stream
        kept = zip(stream.windowed.outputs, after_delay(stream, list(outputs)), strict=True)
        return [
            each if stream.runs_along_time(x) or not len(each) else as_rows(list(each)) for x, each in kept
        ]

    def run(
        self,
        agent: Agent,
        image: Image,
        library: Library,
        on_progress: Callable[[int], None],
        keep_outputs: bool = False,
    ) -> DutRun:
        """Its samples are the calls of which some output is defined."""
        self._reference = Reference(self._graph, library.float_abi is not None)
        expected = list(expected_outputs(self._stream, self._inputs, self._reference.variant))
        peaks = [_peak([each[0] for each in column if each]) for column in zip(*expected, strict=True)]
        self.outputs = []

        def difference(call: int, outputs: list[Array]) -> str | None:
            self.outputs.append(outputs)
            for index, wanted in enumerate(expected[call]):
                if wanted is None:
                    continue
                (value, skipped), whole = wanted, outputs[index].copy()
                whole[self._frames(index, skipped, value)] = value
                ours = outputs[index]
                if found := first_difference(library.outputs[index].name, ours, whole, peaks[index]):
                    return f"In call {call}, {found}."
            return None

        def judge(block: Block) -> Mismatches | None:
            found = [difference(block.first + at, block.call(at)[1]) for at in range(len(block))]
            wrong = [(at, each) for at, each in enumerate(found) if each]
            return Mismatches(len(wrong), *wrong[0]) if wrong else None

        run = run_against(agent, image, library, judge, self.calls, on_progress, True, counted=self._first)
        run = replace(run, outputs=self.outputs if keep_outputs else ())
        return self.with_findings(replace(run, samples=sum(any(each) for each in expected[: run.samples])))

    def require_labelled_results(self) -> None:
        if not self._labelled():
            raise InputError(
                "The stream cannot be scored, because none of its results lines up with a window that has "
                "a single label.",
                "Give more windows or longer runs of each label, or use a shorter pulse.",
            )

    def with_findings(self, run: DutRun) -> DutRun:
        """What `outputs` show of the edges and of the accuracy."""
        result = replace(describe_stream(self._stream), frames=len(self.outputs) * self._stream.pulse)
        failures = list(self._simplifying_failures())
        if len(self.outputs) < len(self.calls):
            return replace(run, stream=result, stream_failures=tuple(failures))
        result, unequal = self._with_edge_difference(result)
        labelled, metric = self._labelled(), self.recording.classifier
        if labelled and metric:
            tally = Classify(metric, np.array(list(labelled.values())), self.recording.label_names).tally()
            results = stacked(self.outputs[self._call_for(start)] for start in labelled)
            tally.add([], list(map(meant, results, (x.type for x in self._graph.outputs))))
            run = replace(run, scorecard=tally.scorecard())
        result = replace(result, labelled=None if self.recording.labels is None else len(labelled))
        return replace(run, stream=result, stream_failures=(*failures, *unequal))

    def windows(self, most: int) -> Samples:
        """Some of the recording's windows, in the recording's own types."""
        each = [self._window(self.recording.inputs, start) for start in self._sampled(most) or [0]]
        return Samples([np.stack(values) for values in zip(*each, strict=True)])

    def _class(self, outputs: Sequence[Array]) -> int:
        assert self.recording.classifier
        return self.recording.classifier.predict(
            list(map(meant, outputs, (x.type for x in self._graph.outputs)))
        )

    def _labelled(self) -> dict[int, int]:
        """By its first frame, the class of each window that has one, and a result."""
        labels = self.recording.labels
        return {at: labels[at] for at in self._starts() if labels is not None and labels[at] != NO_LABEL}

    def _with_edge_difference(self, result: StreamResult) -> tuple[StreamResult, list[str]]:
        """The board against the model run on single windows. Only edge layers excuse a difference."""
        stream, failures = self._stream, []
        starts = self._sampled(
            int(np.clip(WINDOW_MACS // max(result.window_macs, 1), WINDOWS[0], WINDOWS[-1]))
        )
        if not starts:
            return replace(result, windows=0), []
        results, largest, same, unequal = (
            after_delay(stream, self.outputs),
            0.0,
            list[bool](),
            dict[int, str](),
        )
        peaks = [_peak([each]) for each in results]
        for start in starts:
            alone = self._reference.outputs(self._window(self._inputs, start))
            for index, x in enumerate(self._graph.outputs):
                ours, theirs = self._part(results, index, start, alone[index])
                gaps = np.abs(meant(ours, x.type).astype(np.float64) - meant(theirs, x.type))
                largest = max(largest, float(gaps.max(initial=0, where=np.isfinite(gaps))))
                must_equal = stream.equals_window(stream.windowed.outputs[index])
                if must_equal and (found := first_difference(x.name, ours, theirs, peaks[index])):
                    unequal.setdefault(start, found)
            if self.recording.classifier:
                same.append(self._class(self.outputs[self._call_for(start)]) == self._class(alone))
        if unequal:
            failures.append(
                f"The stream differs from the model on {len(unequal)} of {len(starts)} single windows. "
                f"In the one from frame {min(unequal)}, {unequal[min(unequal)]}."
            )
        agreement = float(np.mean(same)) if same else None
        return replace(
            result, windows=len(starts), edge_difference=largest, edge_agreement=agreement
        ), failures

    def _simplifying_failures(self) -> Iterator[str]:
        """The reference for the whole recording is made from the simplified model."""
        for start in self._sampled(WINDOWS[0]) or [0]:
            window = self._window(self._inputs, start)
            values = trace(self._stream.windowed, window, variant=self._reference.variant)
            both = [values[x] for x in self._stream.windowed.outputs], self._reference.outputs(window)
            for x, ours, theirs in zip(self._graph.outputs, *both, strict=True):
                if found := first_difference(x.name, ours, theirs, _peak([theirs, *self._given(x)])):
                    yield f"The simplified model differs from the imported one: from frame {start}, {found}."
                    return

    def _given(self, x: Output) -> list[Array]:
        """What the board gave for an output, from the delay on."""
        index, first = self._graph.outputs.index(x), -(-self._stream.delay // self._stream.pulse)
        return [outputs[index] for outputs in self.outputs[first:]]

    def _window(self, inputs: Sequence[Array], start: int) -> list[Array]:
        return cut(self._stream, inputs, start, self._stream.window)

    def _starts(self) -> range:
        """The first frames of the whole windows that the calls have a result for, in full or in part."""
        stream = self._stream
        first = -stream.lag % stream.pulse if stream.heads else 0
        last = (len(self.calls) - 1) * stream.pulse - stream.lag
        last = min(last if stream.heads else max(last, 0), self._inputs[0].shape[stream.axis] - stream.window)
        return range(max(first, -stream.lag), last + 1, stream.pulse)

    def _sampled(self, most: int) -> list[int]:
        """Evenly spread, over the user's own windows if there are such."""
        starts = self._starts()
        own = [start for start in self.recording.starts if start in starts] or starts
        return [own[int(at)] for at in np.linspace(0, len(own) - 1, min(most, len(own)))]

    def _call_for(self, start: int) -> int:
        return (start + self._stream.lag) // self._stream.pulse

    def _frames(self, index: int, start: int, like: Array) -> tuple[slice, ...]:
        """As many frames of an output as `like` has, or all of one that does not run along time."""
        x = self._stream.windowed.outputs[index]
        if not self._stream.runs_along_time(x):
            return ()
        axis = self._stream.facts[x].axis
        return (*[slice(None)] * axis, slice(start, start + like.shape[axis]))

    def _part(self, results: Sequence[Array], index: int, start: int, alone: Array) -> tuple[Array, Array]:
        """The board's result for a window, and as much of the window's own."""
        stream, x = self._stream, self._stream.windowed.outputs[index]
        if not stream.runs_along_time(x):
            return self.outputs[self._call_for(start)][index], alone
        ours = results[index][self._frames(index, int(start / stream.rate(x)), alone)]
        return ours, alone[self._frames(index, 0, ours)]


def _peak(values: Sequence[Array]) -> Array:
    """A float output's tolerance is a share of its largest magnitude in the whole recording."""
    floats = [each for each in values if each.dtype.kind == "f"]
    return np.array([np.abs(each).max(initial=0, where=np.isfinite(each)) for each in floats])
