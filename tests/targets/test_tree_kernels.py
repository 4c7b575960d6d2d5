"""Both ways to walk trees, on each instruction set."""

import numpy as np
import pytest

from support import cores, forests
from tinykiln.formats.onnx import parse
from tinykiln.targets.kernels.coarse import coarsened
from tinykiln.targets.plan.choice import Choice, Chooser


@pytest.mark.slow
@pytest.mark.parametrize("name", ["trees", "trees by rank"])
@pytest.mark.parametrize(
    ("cpu", "make"),
    [("cortex-m0plus", forests.classifier), ("cortex-m4", forests.regressor), ("cortex-m55", forests.newer)],
)
def test_trees_equal_the_executor(monkeypatch, cpu, make, name):
    rng, choose = np.random.default_rng(len(name)), Chooser.choose

    def only_named(chooser, candidates):
        found = list(candidates)
        named = [each for each in found if getattr(each, "name", "") == name]
        return Choice(*[coarsened(named[0])] * 2) if named else choose(chooser, found)

    monkeypatch.setattr(Chooser, "choose", only_named)
    library = cores.build(graph := parse(make(rng)), cpu)
    assert name in [layer.kernel for layer in library.layers]
    cores.assert_exact(graph, library, [[forests.rows(rng)] for _ in range(10)])
