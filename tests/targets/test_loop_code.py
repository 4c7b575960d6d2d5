import numpy as np
import pytest

from support import cores
from support.random_loops import random_program
from tinykiln import ops
from tinykiln.formats import cells
from tinykiln.graph import ElementType, Graph, TensorType


@pytest.mark.slow
@pytest.mark.parametrize("seed", cores.seeds(16))
def test_loops_and_state_on_a_core_equal_plain_python(seed):
    rng = np.random.default_rng(seed)
    graph, samples, expected = random_program(rng, loops=[1, 2, 0, 1][seed % 4], variables=seed % 4 // 2 * 3)
    library = cores.build(graph, cores.CORES[seed // 4 % 4], optimize="ram" if seed % 3 else "speed")
    results, figures = cores.run(library, samples)
    for outputs, wanted in zip(results, expected, strict=True):
        for pair in zip(outputs, wanted, strict=True):
            np.testing.assert_array_equal(*pair)
    assert figures.stack <= library.stack


def recurrent_layer(kind, steps, features=8, units=16):
    graph, rng = Graph(), np.random.default_rng(0)

    def gates(*names):
        shapes = (units, features), (units, units), (units,)
        return {name: cells.Gate(*(rng.normal(0, 0.3, shape) for shape in shapes)) for name in names}

    loop = ops.LoopBuilder(graph, steps)
    entry = loop.iterate(graph.add_input(TensorType(ElementType.FLOAT32, (1, steps, features))), axis=1)
    hidden, cell = (loop.recur(graph.add_constant(np.zeros((1, units), np.float32))) for _ in range(2))
    if kind == "lstm":
        new = cells.lstm_step(entry, hidden, cell, **gates("input", "forget", "output", "candidate"))
    else:
        new = cells.gru_step(entry, hidden, **gates("update", "reset", "candidate")), cell
    loop.set_next(hidden, new[0])
    loop.set_next(cell, new[1])
    loop.last_value(hidden)
    graph.outputs = list(loop.finish())
    return graph


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_neither_code_nor_arena_grows_with_the_steps(kind):
    short, long = (cores.build(recurrent_layer(kind, steps), "cortex-m4") for steps in (10, 500))
    assert long.flash <= 1.05 * short.flash
    assert long.arena - long.inputs[0].size <= 1.05 * (short.arena - short.inputs[0].size)


def test_a_step_writes_straight_into_the_output():
    graph = Graph()
    loop = ops.LoopBuilder(graph, 6)
    entry = loop.iterate(graph.add_input(TensorType(ElementType.FLOAT32, (1, 6, 8))), axis=1, reverse=True)
    loop.concatenate(loop.body.add(ops.Neg(), entry), axis=1, reverse=True)
    graph.outputs = list(loop.finish())
    assert [(layer.operator, layer.repeats) for layer in cores.build(graph, "cortex-m4").layers] == [
        ("NEG", 6)
    ]


def test_state_is_updated_in_place():
    graph = Graph()
    total = graph.add_variable(np.arange(64, dtype=np.float32))
    graph.outputs = [graph.add(ops.Sum((0,)), total)]
    graph.updates[total] = graph.add(ops.Add(), total, graph.add_input(TensorType(ElementType.FLOAT32, ())))
    library = cores.build(graph, "cortex-m4")
    assert (library.state, library.arena) == (256, 16)
