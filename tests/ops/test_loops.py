from dataclasses import replace

import numpy as np
import pytest

from support.random_loops import random_program
from tinykiln import ops
from tinykiln.errors import GraphError
from tinykiln.graph import ElementType, Graph, Quantization, TensorType, verify
from tinykiln.graph.state import with_explicit_state, with_state_of
from tinykiln.passes import simplify

FLOAT = ElementType.FLOAT32


@pytest.mark.sampled
@pytest.mark.parametrize("seed", range(60))
def test_loops_and_state_equal_plain_python(seed):
    rng = np.random.default_rng(seed)
    graph, samples, expected = random_program(rng, loops=[1, 2, 0, 1][seed % 4], variables=seed % 4 // 2 * 3)
    for form in (graph, simplify(graph), with_state_of(graph, with_explicit_state(graph))):
        state = {}
        for sample, outputs in zip(samples, expected, strict=True):
            for got, wanted in zip(ops.execute(form, sample, state), outputs, strict=True):
                np.testing.assert_array_equal(got, wanted, strict=True)


@pytest.mark.parametrize(
    ("axis", "shape"), [(0, (7, 2, 3, 4)), (1, (2, 7, 3, 4)), (3, (2, 3, 4, 7)), (-1, (2, 3, 4, 7))]
)
def test_the_new_axis_goes_anywhere(axis, shape):
    graph = Graph()
    loop = ops.LoopBuilder(graph, 5)
    loop.concatenate(loop.capture(graph.add_input(TensorType(FLOAT, (2, 3, 4)))), axis, length=7)
    assert loop.finish()[0].shape == shape


def test_steps_that_do_not_run_mean_zero_when_quantized():
    graph = Graph()
    x = graph.add_input(TensorType(ElementType.INT8, (2,), Quantization.per_tensor(0.5, -7)))
    loop = ops.LoopBuilder(graph, 2)
    loop.concatenate(loop.iterate(x), length=3)
    graph.outputs = list(loop.finish())
    assert ops.execute(graph, [np.array([1, 2], np.int8)])[0].tolist() == [1, 2, -7]


def running_sum():
    graph = Graph()
    sequence, first = (
        graph.add_input(TensorType(FLOAT, shape), name) for shape, name in [((4, 3), "x"), ((3,), "h")]
    )
    loop = ops.LoopBuilder(graph, 4)
    entry, total = loop.iterate(sequence), loop.recur(first)
    loop.set_next(total, added := loop.body.add(ops.Add(), entry, total, name="sum"))
    loop.last_value(total)
    loop.concatenate(added)
    graph.outputs = list(loop.finish())
    return graph, graph.outputs[0].node


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"trips": 5}, "'x' has 4 entries for 5 steps"),
        ({"trips": -1}, "cannot take -1 steps"),
        ({"outputs": ()}, "no outputs"),
        ({"outputs": (ops.LastValue(0),)}, "a last value must be a recurrence"),
        ({"outputs": (ops.Concatenated(0, 2, 4),)}, "cannot go on axis 2"),
        ({"outputs": (ops.Reversed(0, 0, 3),)}, "a length of 3 cannot hold 4 steps"),
        ({"outputs": (ops.Concatenated(1, 0, 4),)}, "its body has no output 1"),
        ({"roles": (ops.LoopIterator(2), ops.Recurrence(0))}, "no axis 2 to iterate"),
        ({"roles": (ops.Invariant(), ops.Recurrence(0))}, r"is float32\[4,3\], and must be float32\[3\]"),
        ({"roles": (ops.LoopIterator(0),)}, "2 operands, 1 roles and 2 body inputs"),
        ({"condition": 0}, "the condition must be a recurrence"),
        ({"condition": 1}, "must be one bool"),
    ],
)
def test_each_broken_rule_is_named(change, message):
    graph, node = running_sum()
    with pytest.raises(GraphError, match=f"LOOP 'bad': .*{message}"):
        graph.add(replace(node.op, **change), *node.inputs, name="bad")


def test_a_recurrence_keeps_its_type_and_needs_a_next_value():
    graph = Graph()
    loop = ops.LoopBuilder(graph, 2)
    held = loop.recur(graph.add_input(TensorType(FLOAT, (3,)), "h"))
    loop.last_value(held)
    with pytest.raises(GraphError, match="has no next value"):
        loop.finish()
    loop.set_next(held, loop.body.add(ops.Reshape((1, 3)), held))
    with pytest.raises(GraphError, match=r"next value of 'loop/h' is float32\[1,3\]"):
        loop.finish()


def test_values_cross_the_body_only_through_the_loop():
    graph, node = running_sum()
    graph.outputs.append(graph.add(ops.Neg(), node.op.body.outputs[0]))
    with pytest.raises(GraphError, match="inside a loop, and can leave it only as one of the loop's outputs"):
        verify(graph)
    loop = ops.LoopBuilder(graph, 2)
    loop.concatenate(loop.body.add(ops.Neg(), graph.inputs[1]))
    with pytest.raises(GraphError, match="another graph"):
        loop.finish()


def test_a_variable_keeps_its_type():
    graph = Graph()
    held = graph.add_variable(np.zeros(3, np.float32), name="held")
    graph.outputs = [held]
    graph.updates[held] = graph.add(ops.Reshape((1, 3)), held)
    with pytest.raises(GraphError, match=r"VARIABLE 'held': its next value is float32\[1,3\]"):
        verify(graph)


@pytest.mark.parametrize("flag", [False, True])
def test_only_the_chosen_branch_counts(flag):
    graph = Graph()
    condition, x = graph.add_input(TensorType(ElementType.BOOL, ())), graph.add_input(TensorType(FLOAT, (2,)))
    graph.outputs = list(
        ops.choose(condition, lambda b: [b.body.add(ops.Neg(), b.capture(x))], lambda b: [b.capture(x)])
    )
    (result,) = ops.execute(graph, [np.bool_(flag), np.array([1, 2], np.float32)])
    assert result.tolist() == ([-1, -2] if flag else [1, 2])
