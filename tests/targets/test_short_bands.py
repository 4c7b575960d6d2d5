import numpy as np
import pytest

from support import cores
from tinykiln import ops
from tinykiln.graph import ElementType, Graph, TensorType
from tinykiln.targets.kernel import Kernel
from tinykiln.targets.plan.choice import Choice, Chooser


@pytest.mark.slow
@pytest.mark.parametrize("cpu", ["cortex-m4", "cortex-m55"])
def test_a_last_band_of_one_row_when_rows_are_innermost(cpu, monkeypatch):
    def last_with_bands_of_four(_, candidates):
        kernels = [each for each in candidates if isinstance(each, Kernel) and each.output.rows.advance == 4]
        return Choice(kernels[-1], kernels[-1])

    monkeypatch.setattr(Chooser, "choose", last_with_bands_of_four)
    graph, rng = Graph(), np.random.default_rng(0)
    x, y = (graph.add_input(TensorType(ElementType.FLOAT32, (6, 5, 1))) for _ in range(2))
    graph.outputs = [graph.add(ops.Add(), x, y), graph.add(ops.Concatenation(1), x, y)]
    sample = [rng.normal(size=x.shape).astype(np.float32) for _ in range(2)]
    cores.assert_exact(graph, cores.build(graph, cpu), [sample])
