"""Runs samples on a board."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from tinykiln.device.host import HostAgent
from tinykiln.device.protocol.agent import Agent, Counters
from tinykiln.device.protocol.link import DisturbedError
from tinykiln.firmware.bases import agent_address
from tinykiln.flows.validation.blocks import Block, Calls, block_size, blocks_of, recordings_of, stacked
from tinykiln.flows.validation.blocks import Sample as Sample
from tinykiln.graph import Array, FeatureLayout
from tinykiln.targets.library import FLOAT_TOLERANCE, IoTensor, Library

BASE_SECONDS = 10.0
SECONDS_PER_OPERATION = 2e-6
SECONDS_PER_ESTIMATED_CYCLE = 5e-7
COUNTING_SLOWDOWN = 10
_BOARD_BLOCK = 64

OnOutputs = Callable[[int, Sample, list[Array], Counters | None], None]
"""Gets each sample's index, inputs and outputs once, in order. One also has its cost."""


def run_blocks(
    agent: Agent,
    library: Library,
    calls: Calls,
    sequence: bool,
    on_block: Callable[[Block, Counters | None], None],
    on_progress: Callable[[int], None],
    counted: int = 0,
) -> None:
    """`on_block` gets every call once, in order. One block also has the cost of a call."""
    done = 0
    for recording in recordings_of(calls):
        if isinstance(agent, HostAgent):
            for block in _on_host(agent, library, recording, sequence and bool(library.state), done):
                on_progress(block.first + len(block) - 1)
                on_block(block, agent.counters())
        else:
            gathered = _Gathered(done, min(_BOARD_BLOCK, block_size(library)), on_block, on_progress)
            try:
                run_samples(agent, library, recording, sequence, gathered.add, -1 if done else counted)
            finally:  # what a board gave before it failed is judged too
                gathered.flush()
        done += len(recording)


def _on_host(agent: HostAgent, library: Library, calls: Calls, carries: bool, start: int) -> Iterator[Block]:
    places = [(agent_address(library, x.address), x.size) for x in library.outputs]
    seconds, done = run_seconds(library), 0
    agent.reset(fill=_rubbish(start))
    for inputs in blocks_of(calls, block_size(library)):
        count, pieces = len(inputs[0]), []
        fills = bytes(_rubbish(start + done + at) for at in range(count))
        for begin, end in itertools.pairwise(
            [0, 1, count] if carries and not done and count > 1 else [0, count]
        ):
            if carries and done + begin:  # to show up state that is kept in the arena
                _fill_arenas(agent, library, fills[begin])
            given = [
                (agent_address(library, x.address), _to_bytes(x, v[begin:end]))
                for x, v in zip(library.inputs, inputs, strict=True)
            ]
            pieces.append(
                agent.run_many(given, places, fills[begin:end], resets=not carries, seconds=seconds)
            )
        outputs = [
            _from_bytes(x, b"".join(data), count) for x, *data in zip(library.outputs, *pieces, strict=True)
        ]
        yield Block(start + done, done, inputs, outputs)
        done += count


class _Gathered:
    """Makes blocks of the calls that a board runs one by one."""

    def __init__(
        self,
        start: int,
        size: int,
        on_block: Callable[[Block, Counters | None], None],
        on_progress: Callable[[int], None],
    ) -> None:
        self._start, self._size, self._on_block, self._on_progress = start, size, on_block, on_progress
        self._calls: list[tuple[Sample, Sample]] = []
        self._done = 0
        self._counters: Counters | None = None

    def add(self, index: int, sample: Sample, outputs: list[Array], counters: Counters | None) -> None:
        self._on_progress(self._start + index)
        self._calls.append((sample, outputs))
        self._counters = counters or self._counters
        if len(self._calls) == self._size:
            self.flush()

    def flush(self) -> None:
        if not self._calls:
            return
        calls, self._calls, done = self._calls, [], self._done
        self._done += len(calls)
        inputs, outputs = map(stacked, zip(*calls, strict=True))
        self._on_block(
            Block(self._start + done, done, inputs, outputs), None if self._start else self._counters
        )


def run_samples(
    agent: Agent,
    library: Library,
    samples: Iterable[Sample],
    sequence: bool,
    on_outputs: OnOutputs,
    counted: int = 0,
) -> None:
    """With `sequence`, the state carries on, so a restart of the board makes `samples` start again.

    `counted` is the sample of such a recording whose cost is wanted.
    """
    if not (sequence and library.state):
        for index, sample in enumerate(samples):
            if index == 0:
                on_outputs(index, sample, *measure_sample(agent, library, sample))
            else:
                on_outputs(index, sample, run_sample(agent, library, sample, index), None)
        return None
    done = 0

    def play() -> None:
        nonlocal done
        resumes_at = done
        replay(agent, library, itertools.islice(samples, resumes_at))
        for index, sample in enumerate(itertools.islice(samples, resumes_at, None), resumes_at):
            if index == 1:  # once, to show up state that is kept in the arena
                _fill_arenas(agent, library, _rubbish(index))
            outputs = _step(agent, library, sample, counted=index == counted)
            on_outputs(index, sample, outputs, agent.counters() if index == counted else None)
            done += 1

    while True:
        before = done
        try:
            return agent.retry_after_reset(play)
        except DisturbedError:
            if done == before:
                raise


def replay(agent: Agent, library: Library, earlier: Iterable[Sample], index: int = 0) -> None:
    """Reset the model, and bring it to the state that the `earlier` samples of a recording leave."""
    agent.reset(fill=_rubbish(index))
    for sample in earlier:
        write_inputs(agent, library, sample)
        agent.run(seconds=run_seconds(library))


def _fill_arenas(agent: Agent, library: Library, byte: int) -> None:
    for base, size in library.arenas.items():
        agent.write(agent_address(library, (base, 0)), bytes([byte]) * size)


def _rubbish(index: int) -> int:
    """The arena gets another each time, which shows up a kernel that reads what nothing wrote."""
    return (0x5A + 37 * index) % 256


def run_sample(agent: Agent, library: Library, sample: Sequence[Array], index: int = 0) -> list[Array]:
    """From a fresh state. Sample 0 is the one whose cost is counted."""
    return agent.retry_after_reset(lambda: run_once(agent, library, sample, index))


def measure_sample(
    agent: Agent, library: Library, sample: Sequence[Array], earlier: Sequence[Sample] = ()
) -> tuple[list[Array], Counters]:
    """A restart clears the counters, so they are read in the same session as the run."""
    return agent.retry_after_reset(lambda: (run_once(agent, library, sample, 0, earlier), agent.counters()))


def write_inputs(agent: Agent, library: Library, sample: Sample) -> None:
    for port, value in zip(library.inputs, sample, strict=True):
        agent.write(agent_address(library, port.address), _to_bytes(port, value[None]))


def run_seconds(library: Library, counted: bool = False) -> float:
    """Enough for a Cortex-M0 at 16 MHz."""
    operations = library.arena + sum(layer.macs for layer in library.layers)
    estimate = sum(layer.estimate for layer in library.layers)
    seconds = max(operations * SECONDS_PER_OPERATION, estimate * SECONDS_PER_ESTIMATED_CYCLE)
    return BASE_SECONDS + seconds * (COUNTING_SLOWDOWN if counted else 1)


def differing(got: Array, expected: Array, whole: Array | None = None) -> Array:
    """Where two arrays disagree. `whole` is the tensor that `expected` is a part of."""
    if expected.dtype.kind != "f":
        return np.asarray(got != expected)
    whole = expected if whole is None else whole
    bound = FLOAT_TOLERANCE * np.abs(whole[np.isfinite(whole)]).max(initial=0)
    return np.asarray(~np.isclose(got, expected, rtol=0, atol=bound, equal_nan=True))


def differing_calls(got: Array, expected: Array) -> Array:
    """For each call along the first axis, whether `differing` finds anything."""
    got, expected = (x.reshape(len(x), math.prod(x.shape[1:])) for x in (got, expected))
    if expected.dtype.kind != "f":
        return np.asarray((got != expected).any(axis=1))
    largest = np.abs(expected).max(axis=1, keepdims=True, initial=0, where=np.isfinite(expected))
    with np.errstate(invalid="ignore", over="ignore"):
        near = np.abs(got - expected) <= FLOAT_TOLERANCE * largest
    return np.asarray(~(near | (got == expected) | (np.isnan(got) & np.isnan(expected))).all(axis=1))


def as_rows(values: Sequence[Array]) -> Array:
    """A batch axis of 1 becomes the axis of samples."""
    return np.concatenate(values) if values[0].shape[:1] == (1,) else np.stack(values)


def run_once(
    agent: Agent, library: Library, sample: Sequence[Array], index: int, earlier: Sequence[Sample] = ()
) -> list[Array]:
    replay(agent, library, earlier, index)
    return _step(agent, library, sample, counted=index == 0)


def _step(agent: Agent, library: Library, sample: Sample, counted: bool) -> list[Array]:
    write_inputs(agent, library, sample)
    agent.run(seconds=run_seconds(library, counted), counted=counted)
    stored = (agent.read(agent_address(library, port.address), port.size) for port in library.outputs)
    return [_from_bytes(port, data, 1)[0, ...] for port, data in zip(library.outputs, stored, strict=True)]


def _to_bytes(port: IoTensor, calls: Array) -> bytes:
    if layout := port.type.layout:
        plain = FeatureLayout.ordered(port.type.shape)
        return b"".join(plain.convert(value, layout).tobytes() for value in calls)
    return calls.tobytes()


def _from_bytes(port: IoTensor, data: bytes, count: int) -> Array:
    calls = np.frombuffer(data, port.type.element_type.dtype)
    if layout := port.type.layout:
        plain = FeatureLayout.ordered(port.type.shape)
        calls = np.stack([layout.convert(value, plain) for value in calls.reshape(count, -1)])
    return calls.reshape(count, *port.type.shape)
