"""Top-k and suppression on each kind of core, with ties, NaN and more candidates than one list holds."""

import numpy as np
import pytest

from support import cores
from tinykiln import ops
from tinykiln.graph import ElementType, Graph, Quantization, TensorType
from tinykiln.ops.ranking import NonMaxSuppression, TopK

TYPES = (ElementType.FLOAT32, ElementType.INT8, ElementType.UINT8, ElementType.INT16)


def random_layers(rng, count):
    graph, sample = Graph(), []

    def given(*shape, turned=False):
        kind = TYPES[rng.integers(len(TYPES))]
        values = rng.integers(0, rng.choice([8, 120]), shape[:: -1 if turned else 1])
        scale = None if kind is ElementType.FLOAT32 else Quantization.per_tensor(1 / 100, int(kind.size == 1))
        if scale is None:
            values = np.where(rng.random(values.shape) < 0.02, rng.choice([np.nan, -1, np.inf]), values / 100)
        sample.append(values.astype(kind.dtype))
        x = graph.add_input(TensorType(kind, values.shape, scale))
        return graph.add(ops.Transpose((1, 0)), x) if turned else x

    for number in range(count):
        rows, classes = int(rng.choice([1, 40, 300])) if number else 300, int(rng.integers(1, 5))
        op = NonMaxSuppression(
            int(rng.choice([1, 9, 200])) if number else 200,
            tuple(rng.choice([0, 0.03, 0.5], classes).tolist()) if number else (0,) * classes,
            float(rng.choice([0, 0.3, 1])),
            centred=bool(rng.integers(2)),
            one_class=bool(number % 2),
            per_class=[None, None, 3][number % 3],
            candidates=[None, 150, 20][rng.integers(3)] if number else None,
        )
        inputs = [given(rows, width, turned=bool(rng.integers(2))) for width in (4, classes, 1)]
        graph.outputs.append(graph.add(op, *inputs[: 3 if number % 4 == 1 else 2]))
        graph.outputs.append(graph.add(TopK(int(rng.integers(1, 9)), bool(number % 2)), given(2, 30)))
    return graph, sample


@pytest.mark.slow
@pytest.mark.parametrize("seed", cores.seeds(1))
@pytest.mark.parametrize("cpu", ["cortex-m0plus", "portable"])
def test_random_layers_equal_the_executor(cpu, seed):
    graph, sample = random_layers(np.random.default_rng([seed, len(cpu)]), 4)
    cores.assert_exact(graph, cores.build(graph, cpu), [sample])


def test_a_threshold_falls_between_the_same_stored_values_as_in_float():
    graph = Graph()
    boxes = graph.add_input(TensorType(ElementType.FLOAT32, (256, 4)))
    scores = graph.add_input(TensorType(ElementType.INT8, (256, 1), Quantization.per_tensor(1 / 256, -128)))
    for threshold, count in ((-1, 256), (0, 255), (0.25, 191), (0.2501, 191), (0.2499, 192), (np.inf, 0)):
        graph.outputs = [graph.add(NonMaxSuppression(256, (threshold,), 1), boxes, scores)]
        sample = [np.zeros((256, 4), np.float32), np.arange(-128, 128, dtype=np.int8)[:, None]]
        assert np.count_nonzero(ops.execute(graph, sample)[0][:, 0] >= 0) == count
