"""In a very deep model, the sensitivity that is estimated from a stretch is near that of a run to the end."""

import numpy as np
import onnx
import pytest

from benchmarks import scale_models
from tinykiln.formats import load_model
from tinykiln.passes import simplify
from tinykiln.quantize import activation_cache, horizon
from tinykiln.quantize.activation_cache import ActivationCache


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["residual", "unrolled"])
def test_an_estimate_is_near_the_whole_run(kind, tmp_path, monkeypatch):
    onnx.save(scale_models.KINDS[kind](90), tmp_path / "deep.onnx")
    graph, rng = simplify(load_model(tmp_path / "deep.onnx")), np.random.default_rng(0)
    samples = [[rng.normal(size=x.shape).astype(np.float32) for x in graph.inputs] for _ in range(64)]
    monkeypatch.setattr(
        activation_cache, "_EFFORT", 1e15
    )  # with few samples, the whole run is itself a rough measure
    exact = ActivationCache(graph, samples, len(samples))
    monkeypatch.setattr(horizon, "_DEEP", 0)
    estimating = ActivationCache(graph, samples, len(samples))

    ratios = []
    for tensor in [*graph.inputs, *(node.output for node in graph.layers[::11]), *graph.outputs]:

        def changes(trace, tensor=tensor):
            return {tensor: lambda values, _: np.round(values * 32) / 32}

        ratios.append((estimating.sensitivity(changes) + 1e-12) / (exact.sensitivity(changes) + 1e-12))
    assert 1 / 3 < min(ratios) <= max(ratios) < 3
    assert ratios[-1] == pytest.approx(1)
