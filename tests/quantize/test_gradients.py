"""Blocks, loops, sequences and saved activations."""

import doctest
import re
import weakref
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pytest

from support import needs
from support.differences import check_graph
from support.random_loops import Maker
from tinykiln import ops
from tinykiln.errors import InputError
from tinykiln.graph import ElementType, Graph, TensorType
from tinykiln.quantize.gradients import Block, Rounding, ScaleOf, differentiable_kinds, has_rule
from tinykiln.quantize.gradients.saved import SavedBuffers

DOCUMENT = needs.CHECKOUT / "docs/dev/gradients.md"
STEPS = 6


def floats(graph, *shape):
    return graph.add_input(TensorType(ElementType.FLOAT32, shape))


def drawn(rng, *shape):
    return rng.normal(0, 0.7, shape).astype(np.float32)


def batches_for(graph, rng, count=3):
    return [drawn(rng, count, *x.shape) for x in graph.inputs]


def dense(x, rng, width=3, **options):
    graph = x.node.graph
    constants = map(graph.add_constant, (drawn(rng, width, x.shape[-1]), drawn(rng, width)))
    return graph.add(ops.FullyConnected(**options), x, *constants)


def gated_cell(rng, reverse=False):
    """A graph whose outputs are every state, as [2, STEPS, 3], and the last."""
    graph = Graph()
    loop = ops.LoopBuilder(graph, STEPS)
    body, x, state = loop.body, loop.iterate(floats(graph, STEPS, 2, 4)), loop.recur(floats(graph, 2, 3))
    gate = body.add(ops.Logistic(), dense(body.add(ops.Concatenation(1), x, state), rng))
    new = body.add(ops.Add(), body.add(ops.Mul(), gate, state), body.add(ops.Tanh(), dense(x, rng)))
    loop.set_next(state, new)
    loop.concatenate(new, axis=1, reverse=reverse)
    loop.last_value(state)
    graph.outputs = list(loop.finish())
    return graph


def test_the_documented_examples():
    result = doctest.testfile(str(DOCUMENT), module_relative=False)
    assert result.attempted
    assert not result.failed


def test_the_manual_lists_every_rule():
    section = DOCUMENT.read_text().split("## Operators")[1].split("\n## ")[0]
    rows = "".join(line for line in section.splitlines() if line.startswith("|"))
    assert sorted(re.findall(r"`(\w+)`", rows)) == differentiable_kinds()


@pytest.mark.parametrize("reverse", [False, True])
def test_a_cell_is_differentiated_through_time(reverse):
    rng = np.random.default_rng(0)
    graph = gated_cell(rng, reverse)
    assert check_graph(graph, batches_for(graph, rng), rng, most=6) == 1


class RealMaker(Maker):
    def numbers(self, shape):
        return np.asarray(self.rng.uniform(-9, 9, shape), np.float32)


def check_random_loop(seed):
    rng = np.random.default_rng(seed)
    maker = RealMaker(rng, ElementType.FLOAT32)
    graph, shape = maker.graph, tuple(rng.integers(1, 4, rng.integers(3)).tolist())
    graph.outputs = [x.tensor for x in maker.loop(graph, maker.grown(graph, [maker.input(shape)], 1))]
    return check_graph(graph, [maker.numbers((4, *x.shape)) for x in graph.inputs], rng, most=3)


@pytest.mark.slow
def test_random_loops_with_every_role_output_condition_and_nesting():
    assert np.mean([check_random_loop(seed) for seed in range(16)]) > 0.9


def test_a_branch_that_a_sample_skips_cannot_spoil_its_gradient():
    graph = Graph()
    x, gain = floats(graph, 1), graph.add_constant(np.float32([1.5]))

    def then(loop):
        return [loop.body.add(ops.Mul(), loop.body.add(ops.Log(), loop.capture(x)), loop.capture(gain))]

    is_positive = graph.add(ops.Greater(), x, graph.add_constant(np.float32(0)))
    graph.outputs = list(
        ops.choose(is_positive, then, lambda loop: [loop.body.add(ops.Sin(), loop.capture(x))])
    )
    for values in ([2, -1, 3], [-2, 1, -3], [1, 2, 3], [-1, -2, -3]):
        assert check_graph(graph, [np.float32(values)[:, None]], np.random.default_rng(0)) == 1


def sliced(steps):
    return steps.node.graph.add(ops.Slice((range(2), range(2, 3), range(1, 2))), steps)


def gathered(steps):
    graph = steps.node.graph
    return graph.add(ops.Gather(1), steps, graph.add_constant(np.int32([2 - STEPS, 2])))


def rearranged(steps):
    graph = steps.node.graph
    turned = graph.add(ops.Transpose((2, 1, 0)), graph.add(ops.Transpose((0, 2, 1)), steps))
    flat = graph.add(ops.Reshape((1, STEPS, 6)), turned)
    backward = graph.add(ops.Slice((range(1), range(STEPS - 1, 0, -1), range(6))), flat)
    return graph.add(ops.Slice((range(1), range(3, 4), range(6))), backward)


@pytest.mark.parametrize("indexed", [sliced, gathered, rearranged])
def test_the_gradient_of_one_indexed_step_holds_only_that_step(indexed):
    rng = np.random.default_rng(0)
    graph = gated_cell(rng)
    steps, frames = graph.outputs[0], graph.inputs[0]
    graph.outputs, batches = [indexed(steps)], batches_for(graph, rng)
    inputs = dict(zip(graph.inputs, batches, strict=True))
    run = Block(graph.layers, graph.outputs).forward(inputs, wanted=[steps, frames])
    run.backward([np.ones_like(run.outputs[0])])
    assert {index: delta.shape for index, delta in run.watched[steps].gradient.deltas.items()} == {
        2: (3, 2, 3)
    }
    assert sorted(run.watched[frames].gradient.deltas) == [0, 1, 2]
    assert check_graph(graph, batches, rng, most=4) == 1


def test_sparse_and_dense_gradients_of_one_sequence_add_up():
    rng = np.random.default_rng(0)
    graph = gated_cell(rng)
    steps, across = graph.outputs[0], ops.LoopBuilder(graph, 3)
    across.concatenate(across.body.add(ops.Sin(), across.iterate(steps, axis=2)))
    graph.outputs += [sliced(steps), rearranged(steps), *across.finish(), steps]
    assert check_graph(graph, batches_for(graph, rng), rng, most=4) == 1


def test_constants_and_roundings_reach_a_loops_body():
    graph = Graph()
    loop = ops.LoopBuilder(graph, 3)
    start, factor = floats(graph), loop.body.add_constant(np.float32(1))
    state = loop.recur(start)
    loop.set_next(state, product := loop.body.add(ops.Mul(), state, factor))
    loop.last_value(state)
    graph.outputs = list(loop.finish())
    block = Block(graph.layers, graph.outputs)
    assert block.constants == [factor]
    run = block.forward(
        {start: np.float32([1])},
        constants={factor: np.float32(1.7)},
        roundings={factor: Rounding(0.5), product: Rounding(1.0)},
        wanted=[factor, ScaleOf(product)],
    )
    # The products are 1.5, 3 and 4.5, which round to 2, 3 and 4.
    assert run.outputs[0].tolist() == [4]
    assert run.backward([np.float32([1])]) == {
        factor: 3 + 2 * 1.5 + 1.5**2,
        ScaleOf(product): 0.5 * 1.5**2 - 0.5,
    }


@pytest.mark.parametrize("reached", [0, 1, None])
def test_every_saved_buffer_is_released_once_and_then_freed(monkeypatch, reached):
    references, ends, alive, retain, release = (
        Counter(),
        Counter(),
        [],
        SavedBuffers.retain,
        SavedBuffers.release,
    )

    def retained(buffers, array):
        references[id(array)] += 1
        alive.append(weakref.ref(array))
        retain(buffers, array)

    def released(buffers, array):
        references[id(array)] -= 1
        assert references[id(array)] >= 0
        ends[id(array)] += not references[id(array)]
        release(buffers, array)

    monkeypatch.setattr(SavedBuffers, "retain", retained)
    monkeypatch.setattr(SavedBuffers, "release", released)
    rng = np.random.default_rng(0)
    graph = gated_cell(rng)
    graph.outputs = [sliced(graph.outputs[0]), graph.outputs[1]]
    block, inputs = (
        Block(graph.layers, graph.outputs),
        dict(zip(graph.inputs, batches_for(graph, rng), strict=True)),
    )
    run = block.forward(inputs, wanted=block.constants)
    buffers = run.tape.buffers
    assert max(references.values()) > 1
    assert buffers.held_bytes == buffers.peak_bytes > 0
    run.backward([np.ones_like(y) if index == reached else None for index, y in enumerate(run.outputs)])
    assert ends == dict.fromkeys(references, 1)
    assert (buffers.released, buffers.held_bytes) == (buffers.saved, 0)
    given = list(inputs.values())
    assert all(array() is None or any(array() is x for x in given) for array in alive)
    with pytest.raises(InputError, match="released"):
        run.backward([None, None])


def test_only_what_a_wanted_gradient_needs_is_saved():
    rng, graph = np.random.default_rng(0), Graph()
    y = x = floats(graph, 8)
    for _ in range(5):
        y = dense(y, rng, 8, activation=ops.Activation.RELU)
    graph.outputs, batch = [y], drawn(rng, 100, 8)
    block = Block(graph.layers, graph.outputs)

    def held(wanted):
        return block.forward({x: batch}, wanted=wanted).tape.buffers.held_bytes / batch.nbytes

    assert [held([]), held(y.node.inputs[2:]), held(y.node.inputs[1:])] == [0, 1, 2]
    # A result is saved by its own activation and by the next layer, and held once. Four weights join them.
    assert held(block.constants) == pytest.approx(6 + 4 * 8 / 100)


@dataclass(frozen=True)
class Cube(ops.Unary):
    kind = "CUBE"

    def function(self, x):
        return x**3


def test_a_layer_without_a_rule_runs_and_stops_the_gradient():
    graph = Graph()
    x, loop = floats(graph, 1), ops.LoopBuilder(graph, 1)
    cube = graph.add(Cube(), x)
    loop.concatenate(loop.body.add(Cube(), loop.iterate(x)))
    (looped,) = loop.finish()
    graph.outputs = [graph.add(ops.AddN(), x, cube, looped)]
    block = Block(graph.layers, graph.outputs)
    assert (
        block.without_rule == [node for node in graph.nodes if not has_rule(node)] == [cube.node, looped.node]
    )
    run = block.forward({x: np.float32([[2], [3]])}, wanted=[x])
    assert run.outputs[0].tolist() == [[18], [57]]
    assert run.backward([np.ones((2, 1))])[x].tolist() == [[1], [1]]


def test_misuse_is_named():
    rng = np.random.default_rng(0)
    graph = gated_cell(rng)
    block, (frames, state) = Block(graph.layers, graph.outputs), graph.inputs
    inputs = dict(zip(graph.inputs, batches_for(graph, rng), strict=True))
    for message, given, options in [
        ("not among the inputs", {frames: inputs[frames]}, {}),
        ("must have the shape", inputs | {state: inputs[state][0]}, {}),
        ("unequal numbers", inputs | {state: inputs[state][:2]}, {}),
        ("must have the shape", inputs, {"constants": {block.constants[0]: np.zeros(9)}}),
        ("no rounding", inputs, {"wanted": [ScaleOf(state)]}),
        ("at each step", inputs, {"wanted": graph.layers[0].op.body.outputs}),
    ]:
        with pytest.raises(InputError, match=message):
            block.forward(given, **options)
