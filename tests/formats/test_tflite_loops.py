"""Loops and state that we save: the runtimes agree with the executor, and the file loads as it was."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from support import oracle, tflm
from support.recordings import assert_same, in_runtime, recording, samples_for
from tinykiln import ops
from tinykiln.formats.tflite import parse, serialize
from tinykiln.graph import ElementType, Graph, Quantization, TensorType
from tinykiln.ops.loop import Concatenated, LoopIterator, all_nodes

TYPES = [
    TensorType(ElementType.FLOAT32, ()),
    TensorType(ElementType.INT8, (), Quantization.per_tensor(0.03, 5)),
    TensorType(ElementType.INT16, (), Quantization.per_tensor(0.0003)),
]


def noise(rng, type):
    if type.quantization:
        return rng.integers(*type.element_type.limits, type.shape).astype(type.element_type.dtype)
    return rng.uniform(-1, 1, type.shape).astype(np.float32)


def with_axis(shape, axis, size):
    return (*shape[:axis], size, *shape[axis:])


def is_small(x):
    graph = x.node.graph
    first = graph.add(ops.Slice((range(1),)), graph.add(ops.Reshape((int(np.prod(x.shape)),)), x))
    real = graph.add(ops.Dequantize(), first) if x.quantization else first
    return graph.add(ops.Less(), real, graph.add_constant(np.float32(0.6)))


def random_loop(rng, graph, source, type, depth):
    """`source` gives a tensor of `graph` in any shape. Gives the loop's outputs."""
    loop, rank = ops.LoopBuilder(graph, int(rng.integers(1, 5)), f"loop{depth}"), len(type.shape)
    body, spare = loop.body, int(rng.integers(2))
    states = [loop.recur(source(type.shape)) for _ in range(rng.integers(1, 4))]
    value = body.add(ops.Add(), states[0], loop.capture(source(type.shape)))
    for state in states[1:]:
        value = body.add(ops.Sub(), value, state)
    for axis in rng.integers(0, rank + 1, rng.integers(3)).tolist():
        sequence = source(with_axis(type.shape, axis, loop.trips + spare))
        value = body.add(ops.Add(), value, loop.iterate(sequence, axis, bool(rng.integers(2))))
    if depth and rng.random() < 0.4:
        inner = random_loop(rng, body, lambda shape: loop.capture(source(shape)), type, depth - 1)
        value = body.add(ops.Sub(), value, inner[0])
    loop.set_next(states[0], value)
    for position, state in enumerate(states[1:]):
        loop.set_next(state, states[position] if rng.random() < 0.7 else value)
    if rng.random() < 0.4:
        flag = loop.recur(is_small(source(type.shape)))
        loop.set_next(flag, is_small(value))
        loop.run_while(flag)
    for state in states[: rng.integers(1, 2 + depth)]:
        loop.last_value(state)
    for axis in rng.integers(0, rank + 1, rng.integers(3) * depth).tolist():
        collected = states[0] if rng.random() < 0.3 else value
        loop.concatenate(collected, axis, bool(rng.integers(2)), loop.trips + spare)
    return loop.finish()


def random_model(seed):
    rng, graph = np.random.default_rng(seed), Graph()
    type = replace(TYPES[seed % 3], partial_shape=tuple(rng.integers(1, 4, rng.integers(1, 4)).tolist()))

    def source(shape):
        shaped = replace(type, partial_shape=shape)
        if shape == type.shape and rng.random() < 0.25:
            return graph.add_variable(noise(rng, shaped), type.quantization, f"state{len(graph.updates)}")
        return graph.add_input(shaped, f"x{len(graph.inputs)}")

    first = graph.add_input(type, "first")
    graph.outputs = list(random_loop(rng, graph, source, type, depth=1))
    graph.outputs.append(graph.add(ops.Add(), graph.outputs[0], first))
    for variable in graph.updates:
        graph.updates[variable] = [graph.outputs[-1], first, *graph.updates][rng.integers(3)]
    return graph


def structure(graph):
    """All of each loop, but for the order of its operands and of its body's outputs."""
    return [
        (
            loop.trips,
            loop.condition is None,
            Counter(role if isinstance(role, LoopIterator) else type(role) for role in loop.roles),
            [replace(x, value=0) if isinstance(x, Concatenated) else None for x in loop.outputs],
            Counter(node.op.kind for node in loop.body.layers if not isinstance(node.op, ops.Reshape)),
        )
        for loop in (node.op for node in all_nodes(graph))
        if isinstance(loop, ops.Loop)
    ]


def check_round_trip(graph, in_tflm=True):
    model, samples = serialize(graph), samples_for(graph)
    expected, loaded = recording(graph, samples), parse(model)
    assert_same(recording(loaded, samples), expected)
    assert_same(in_runtime(oracle.runtime(), model, samples), expected)
    if in_tflm:
        assert_same(tflm.run(model, samples, len(graph.outputs)), expected)
    return loaded


@pytest.mark.sampled
@pytest.mark.parametrize("seed", range(18))
def test_a_saved_loop_runs_alike_and_loads_as_the_same_loop(seed):
    graph = random_model(seed)
    loaded = check_round_trip(graph)
    assert structure(loaded) == structure(graph)
    assert [(x.name, x.type) for x in loaded.updates] == [(x.name, x.type) for x in graph.updates]
    assert [x.name for x in loaded.outputs] == [x.name for x in graph.outputs]


# Only the Signal operators give the wide unsigned types, and no runtime collects those in a loop.
@pytest.mark.parametrize("element_type", [x for x in ElementType if x not in ("uint32", "uint64")])
@pytest.mark.parametrize(("shape", "trips"), [((2, 3), 0), ((1, 2, 1, 2, 3, 2), 3)])
def test_every_type_and_rank_is_iterated_and_collected(element_type, shape, trips):
    graph, axis = Graph(), shape.index(3)
    scale = Quantization.per_tensor(0.5, 9) if element_type in ("int8", "uint8") else None
    loop = ops.LoopBuilder(graph, trips)
    entry = loop.iterate(graph.add_input(TensorType(element_type, shape, scale)), axis, reverse=True)
    loop.concatenate(entry, length=4)
    graph.outputs = list(loop.finish())
    loaded = check_round_trip(graph, in_tflm=element_type not in ("uint8", "int64"))
    # Runtimes slice five axes at most, so a longer shape is flattened around the one that is walked.
    assert loaded.outputs[0].node.op.roles == (LoopIterator(min(axis, 1), reverse=True),)
    assert loaded.outputs[0].node.op.outputs == graph.outputs[0].node.op.outputs


def test_a_branch_saves_as_its_two_loops():
    graph = Graph()
    x = graph.add_input(TensorType(ElementType.FLOAT32, (1, 2)))
    graph.outputs = list(
        ops.choose(
            is_small(x),
            lambda branch: [branch.body.add(ops.Neg(), branch.capture(x))],
            lambda branch: [branch.capture(x)],
        )
    )
    assert [loop[:2] for loop in structure(check_round_trip(graph))] == [(1, False)] * 2
