"""Convolutions and dense layers in every type equal tflite-runtime's, and survive a file."""

import numpy as np
import pytest

from support import oracle, typed_layers
from tinykiln import ops
from tinykiln.formats.tflite import parse, serialize
from tinykiln.graph import Graph


@pytest.mark.sampled
@pytest.mark.parametrize("kind", typed_layers.KINDS)
@pytest.mark.parametrize("type", typed_layers.TYPES)
def test_executor_equals_tflite_runtime(kind, type):
    for seed in range(25):
        rng, graph = np.random.default_rng(seed), Graph()
        graph.outputs = [typed_layers.add_typed_layer(graph, kind, type, rng)]
        sample = [typed_layers.random_values(rng, x.type) for x in graph.inputs]
        (expected,) = oracle.run(graph, sample)
        tolerance = 1e-5 * np.abs(expected).max() if type == "float32" else 0
        for each in (graph, parse(serialize(graph))):
            np.testing.assert_allclose(
                ops.execute(each, sample)[0], expected, 0, tolerance, err_msg=f"seed {seed}"
            )
