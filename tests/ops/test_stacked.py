"""Many samples at once give what each gives alone."""

import numpy as np
import pytest
from operators.rows import all_cases, model_file

from support.branching_graphs import random_branching_graph
from support.random_graphs import random_inputs
from support.random_loops import random_program
from tinykiln import ops
from tinykiln.formats.tflite import parse
from tinykiln.ops.fixed_point import Multiplier, Requantization, doubling_high_multiply, rounding_shift
from tinykiln.ops.stacked import execute_stacked, stacks_of


def assert_same(graph, samples, size, state=None, own_state=None):
    expected = [ops.execute(graph, sample, own_state) for sample in samples]
    parts = [execute_stacked(graph, stacks, state) for stacks in stacks_of(samples, size)]
    for got, wanted in zip(zip(*parts, strict=True), zip(*expected, strict=True), strict=True):
        got, wanted = np.concatenate(got), np.stack(wanted)
        if wanted.dtype.kind == "f":
            largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-5 * largest, strict=True)
        else:
            np.testing.assert_array_equal(got, wanted, strict=True)


@pytest.mark.slow
def test_every_operator_and_type():
    for name, case in all_cases().items():
        if (graph := parse(model_file({name: case}))).inputs:
            assert_same(graph, case.samples(), 3, {}, {})


@pytest.mark.parametrize("seed", range(20))
def test_random_networks(seed):
    graph = random_branching_graph(rng := np.random.default_rng(seed))
    assert_same(graph, [random_inputs(graph, rng) for _ in range(5)], 3)


@pytest.mark.sampled
@pytest.mark.parametrize("seed", range(40))
def test_state_carries_on_or_is_reset(seed):
    graph, samples, _ = random_program(np.random.default_rng(seed), loops=seed % 2, variables=1 + seed % 4)
    assert_same(graph, samples * 2, 3 + seed % 5, {}, {})
    assert_same(graph, samples, 3)


@pytest.mark.parametrize("low", [-128, -4, -3, 5])
def test_requantizing_rounds_twice_whatever_it_clamps(low):
    rng = np.random.default_rng(0)
    multiplier = Multiplier.of(np.append(2.0 ** rng.uniform(-31, 0, 60), [0.5, 0.25, 2**-8, 2**-30]))
    sums = rng.integers(-(2**31), 2**31, (500, 64)) >> rng.integers(32, size=(500, 64))
    scaled = rounding_shift(doubling_high_multiply(sums, multiplier.mantissa), -multiplier.exponent)
    got = Requantization(multiplier, -3, low, 127).apply(sums)
    np.testing.assert_array_equal(got, np.clip(scaled - 3, low, 127))
