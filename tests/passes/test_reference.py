"""The reference gives the same for a block of a recording as for one call after another."""

import numpy as np
import pytest

from tinykiln import ops
from tinykiln.graph import ElementType, Graph, TensorType
from tinykiln.passes.reference import Reference


@pytest.mark.parametrize("is_fed_back", [False, True])
def test_a_step_follows_the_cores_float_in_each_call(is_fed_back):
    """The product is so large that its logarithm's last bit decides the whole number."""
    graph = Graph()
    x = graph.add_input(TensorType(ElementType.FLOAT32, (64,)), "x")
    held = graph.add_variable(np.ones(64, np.float32))
    logarithm = graph.add(ops.Log(), graph.add(ops.Add(), x, held))
    steps = graph.add(ops.Floor(), graph.add(ops.Mul(), logarithm, graph.add_constant(np.float32([1e7]))))
    graph.updates[held], graph.outputs = steps if is_fed_back else x, [steps]
    calls = np.random.default_rng(0).uniform(1, 9, (40, 64)).astype(np.float32)
    singly, in_blocks, state = Reference(graph, True, True), Reference(graph, True, True), {}
    wanted = np.stack([singly.outputs([call])[0] for call in calls])
    got = [in_blocks.many([block], [block])[0] for block in np.split(calls, [1, 25])]
    np.testing.assert_array_equal(np.concatenate(got), wanted, strict=True)
    assert (wanted != [ops.execute(graph, [call], state)[0] for call in calls]).any()
