"""State that is solved for many calls at once equals state that is stepped through."""

import numpy as np
import pytest

from tinykiln import ops
from tinykiln.graph import ElementType, Graph, TensorType
from tinykiln.ops import stacked
from tinykiln.ops.ring import RingAdvance, RingRead, RingWrite
from tinykiln.ops.signal import NoiseEstimate


def tail(graph, x, axis, length):
    ranges = list(map(range, x.shape))
    ranges[axis] = ranges[axis][-length:]
    return graph.add(ops.Slice(tuple(ranges)), x)


def delay_line(graph, rng):
    shape, axis, length = rng.integers(1, 5, 3).tolist(), int(rng.integers(3)), int(rng.integers(1, 9))
    x = graph.add_input(TensorType(ElementType.INT32, tuple(shape)), "x")
    shape[axis] = length
    held = graph.add_variable(rng.integers(99, size=shape, dtype=np.int32))
    line = graph.add(ops.Concatenation(axis), held, x)
    graph.updates[held], graph.outputs = tail(graph, line, axis, length), [line]
    return 99


def ring(graph, rng):
    pulse = int(rng.integers(1, 4))
    rows, x = pulse + int(rng.integers(6)), graph.add_input(TensorType(ElementType.INT32, (2, pulse, 3)), "x")
    held = graph.add_variable(rng.integers(99, size=(2, rows, 3), dtype=np.int32))
    cursor = graph.add_variable(np.int32([-rng.integers(9)]))
    graph.updates[held] = graph.add(RingWrite(), held, x, cursor)
    graph.updates[cursor] = graph.add(RingAdvance(pulse, rows), cursor)
    read = RingRead(int(rng.integers(1 - rows, rows)), int(rng.integers(rows)) + 1)
    graph.outputs = [held, cursor, graph.add(read, graph.updates[held], cursor)]
    return 99


def noise_estimate(graph, rng):
    x = graph.add_input(TensorType(ElementType.UINT32, (1, int(rng.integers(1, 4)), 5)), "x")
    last = graph.add_variable(rng.integers(999, size=(1, 1, 5), dtype=np.uint32))
    estimates = graph.add(NoiseEstimate((409, 983), (15975, 15401), clamping=rng.random() < 0.5), x, last)
    graph.updates[last], graph.outputs = tail(graph, estimates, 1, 1), [estimates]
    return 2**20


def countdown(graph, rng):
    x, wait = graph.add_input(TensorType(ElementType.INT32, (1,)), "x"), graph.add_variable(np.int32([2]))
    zero, one, start = (graph.add_constant(np.int32([each])) for each in (0, 1, 3))
    fires = graph.add(ops.Equal(), graph.add(ops.Add(), x, wait), zero)
    less = graph.add(ops.Maximum(), graph.add(ops.Sub(), wait, one), zero)
    graph.updates[wait], graph.outputs = graph.add(ops.Select(), fires, start, less), [fires, wait]
    return 40


def running_sum(graph, rng):
    """It never rests, so it has to be stepped through."""
    x, total = graph.add_input(TensorType(ElementType.INT32, (2,)), "x"), graph.add_variable(np.int32([2, 0]))
    graph.updates[total], graph.outputs = graph.add(ops.Add(), x, total), [total]
    return 9


@pytest.mark.sampled
@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("make", [delay_line, ring, noise_estimate, countdown, running_sum])
def test_each_kind_of_state(make, seed, monkeypatch):
    rng, graph, state, own = np.random.default_rng(seed), Graph(), {}, {}
    highest, (x,) = make(graph, rng), graph.inputs
    calls = rng.integers(highest, size=(200, *x.shape), dtype=x.element_type.dtype)
    if make is not running_sum:
        monkeypatch.setattr(stacked, "_in_turn", None)
    parts = [stacked.execute_stacked(graph, [each], state) for each in np.split(calls, [90])]
    expected = [ops.execute(graph, [call], own) for call in calls]
    for got, wanted in zip(zip(*parts, strict=True), zip(*expected, strict=True), strict=True):
        np.testing.assert_array_equal(np.concatenate(got), np.stack(wanted), strict=True)
