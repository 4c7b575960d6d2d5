"""Every operator and type against its outside oracle: in the executor, written back, and on cores."""

import pytest
from operators.rows import LITERT, TFLM, all_cases, model_file

from support import cores, oracle, tflm
from tinykiln import ops
from tinykiln.formats.tflite import parse, serialize

ROWS_IN_A_LIBRARY = 24
CASES = all_cases()
STATELESS = [name for name, case in CASES.items() if not case.has_state]
BATCHES = [
    STATELESS[start : start + ROWS_IN_A_LIBRARY] for start in range(0, len(STATELESS), ROWS_IN_A_LIBRARY)
]
STATEFUL = {
    (case.operator, *(x.type for x in case.inputs if x and x.is_state)): name
    for name, case in CASES.items()
    if case.has_state
}
"""One row for each operator and type of state."""


def run_outside(name, model, samples, output_count):
    if name == TFLM:
        return tflm.run(model, samples, output_count)
    runtime = oracle.litert() if name == LITERT else oracle.runtime()
    _, outputs = runtime.load(model)
    return [runtime.run(sample, [edge.tensor for edge in outputs]) for sample in samples]


def in_a_row(graph, samples):
    state = {}
    return [ops.execute(graph, sample, state) for sample in samples]


@pytest.mark.sampled
@pytest.mark.parametrize("name", CASES)
def test_executor_and_writer_equal_the_oracle(name):
    case, model = CASES[name], model_file({name: CASES[name]})
    graph, samples, count = parse(model), case.samples(), len(case.outputs)
    expected = run_outside(case.oracle, model, samples, count)
    results = {"executor": in_a_row(graph, samples)}
    if case.is_writable:
        written = serialize(graph)
        results["read back"] = in_a_row(parse(written), samples)
        if graph.layers:
            results["written"] = run_outside(case.rewritten_for or case.oracle, written, samples, count)
    for what, outputs in results.items():
        for ours, theirs in zip(outputs, expected, strict=True):
            for got, wanted in zip(ours, theirs, strict=True):
                assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), what
                cores.assert_agrees(got, wanted, what)


def side_by_side(names):
    graph = parse(model_file({name: CASES[name] for name in names}))
    drawn = [CASES[name].samples() for name in names]
    return graph, [[value for sample in each for value in sample] for each in zip(*drawn, strict=True)]


@pytest.mark.slow
@pytest.mark.parametrize("cpu", ["cortex-m0plus", "cortex-m4", "cortex-m55"])
@pytest.mark.parametrize("names", BATCHES, ids=[names[0] for names in BATCHES])
def test_cores_equal_the_executor(names, cpu):
    graph, samples = side_by_side(names)
    cores.assert_exact(graph, cores.build(graph, cpu), samples)


@pytest.mark.slow
@pytest.mark.parametrize("cpu", ["cortex-m0plus", "cortex-m4", "cortex-m55"])
def test_cores_carry_state_as_the_executor_does(cpu):
    graph, samples = side_by_side(STATEFUL.values())
    results, _ = cores.run(cores.build(graph, cpu), samples)
    for outputs, expected in zip(results, in_a_row(graph, samples), strict=True):
        for tensor, got, wanted in zip(graph.outputs, outputs, expected, strict=True):
            cores.assert_agrees(got, wanted, tensor.name)
