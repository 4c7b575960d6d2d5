import numpy as np
import pytest

from support import cores
from support.random_streams import Recipe
from tinykiln import ops
from tinykiln.errors import GraphError, InputError, UnsupportedError
from tinykiln.graph import ElementType, Graph, TensorType
from tinykiln.passes.streaming import stream
from tinykiln.passes.streaming.pulser import resized
from tinykiln.passes.streaming.recording import after_delay, cut, expected_outputs, pulses

WINDOW, FRAMES = 48, 144
EDGES = ("window", "continuous")


def drawn(seed, head=False, edges="window", layers=4):
    """A stream, and its recipes for a window and for a recording. Layers that do not fit are drawn again."""
    while True:
        try:
            short, long = (
                Recipe(seed, n, quantized=seed % 2 == 0, head=head, layers=layers) for n in (WINDOW, FRAMES)
            )
        except GraphError:
            seed += 1000
        else:
            pulse = short.stride * int(np.random.default_rng(seed).choice([1, 1, 2, 3, 5]))
            return stream(short.graph, short.axis, pulse, edges=edges), short, long


def in_the_executor(streamed, calls):
    state = {}
    return [ops.execute(streamed.graph, sample, state) for sample in calls]


def assert_equals_the_whole_sequence(streamed, long, run):
    recording = [long.noise()]
    results = run(streamed, list(pulses(streamed, recording)))
    for index, (tensor, whole) in enumerate(
        zip(streamed.windowed.outputs, ops.execute(long.graph, recording), strict=True)
    ):
        axis, skipped = long.axis, int(streamed.delay / streamed.rate(tensor))
        got = np.concatenate([outputs[index] for outputs in results], axis).swapaxes(0, axis)[skipped:]
        expected = whole.swapaxes(0, axis)
        count = min(len(got), len(expected) * 7 // 8)  # the stream does not know that the recording ends
        assert count > len(expected) // 2
        cores.assert_agrees(got[:count], expected[:count])
    return results, recording


def assert_as_expected(streamed, recording, results):
    """Gives how many outputs were defined."""
    defined = 0
    for outputs, wanted in zip(results, expected_outputs(streamed, recording), strict=True):
        for tensor, got, each in zip(streamed.windowed.outputs, outputs, wanted, strict=True):
            if each is not None:
                value, skipped = each
                if streamed.runs_along_time(tensor):
                    axis = streamed.facts[tensor].axis
                    got = got.take(range(skipped, skipped + value.shape[axis]), axis)
                np.testing.assert_allclose(got, value, rtol=0, atol=1e-3 * (got.dtype.kind == "f"))
                defined += 1
    return defined


@pytest.mark.sampled
@pytest.mark.parametrize("seed", cores.seeds(30))
def test_pulsed_output_less_the_delay_is_the_whole_sequences(seed):
    streamed, _, long = drawn(seed)
    results, recording = assert_equals_the_whole_sequence(streamed, long, in_the_executor)
    assert assert_as_expected(streamed, recording, results) > len(results) // 2
    for tensor, fact in streamed.facts.items():
        assert fact.length.at(WINDOW) == tensor.shape[fact.axis]
    assert streamed.facts[streamed.windowed.outputs[0]].length.at(FRAMES) == long.features.shape[long.axis]


@pytest.mark.sampled
@pytest.mark.parametrize("seed", cores.seeds(24))
def test_a_continuous_head_differs_from_each_window_only_where_it_says(seed):
    streamed, short, long = drawn(seed, head=True, edges="continuous")
    recording = [long.noise()]
    results = in_the_executor(streamed, pulses(streamed, recording))
    assert assert_as_expected(streamed, recording, results) > len(results) // 3
    for call in range(len(results) // 2, len(results))[:3] if not streamed.edge_layers else ():
        window = cut(streamed, recording, call * streamed.pulse - streamed.lag, WINDOW)
        np.testing.assert_allclose(results[call][0], ops.execute(short.graph, window)[0], rtol=0, atol=1e-3)


def assert_equals_each_window(streamed, graph, recording, index=0):
    results = in_the_executor(streamed, pulses(streamed, recording))
    first, spare = -(-streamed.delay // streamed.pulse), recording[0].shape[streamed.axis] - streamed.window
    calls = range(first, min((spare + streamed.lag) // streamed.pulse + 1, len(results)))
    for call in {*calls[:2], calls[len(calls) // 2], calls[-1]}:
        window = cut(streamed, recording, call * streamed.pulse - streamed.lag, streamed.window)
        cores.assert_agrees(results[call][index], ops.execute(graph, window)[index])
    return results


@pytest.mark.sampled
@pytest.mark.parametrize("seed", cores.seeds(40))
def test_a_head_gives_what_each_window_gives_on_its_own(seed):
    streamed, short, long = drawn(seed, head=True, layers=6)
    assert not streamed.edge_layers
    assert_equals_each_window(streamed, short.graph, [long.noise()])


@pytest.mark.sampled
@pytest.mark.parametrize("seed", cores.seeds(6))
def test_an_output_along_time_stays_continuous_beside_a_head(seed):
    alone, short, long = drawn(seed)
    short.graph.outputs.append(short.head(short.features))
    streamed, recording = stream(short.graph, short.axis, alone.pulse), [long.noise()]
    results = assert_equals_each_window(streamed, short.graph, recording, -1)
    assert_as_expected(streamed, recording, results)
    ours = after_delay(streamed, results)[0]
    theirs = after_delay(alone, in_the_executor(alone, pulses(alone, recording)))[0]
    cores.assert_agrees(ours, theirs.take(range(ours.shape[short.axis]), short.axis))


@pytest.mark.slow
@pytest.mark.parametrize("seed", cores.seeds(12))
def test_streams_on_a_core(seed):
    streamed, _, long = drawn(100 + seed, head=seed % 3 != 1, edges=EDGES[seed % 3 == 0])
    library, recording = cores.build(streamed.graph, cores.CORES[seed // 2 % 4]), [long.noise()]
    results, _ = cores.run(library, list(pulses(streamed, recording)))
    assert assert_as_expected(streamed, recording, results) > len(results) // 3


def sequence(*shape):
    graph = Graph()
    return graph, graph.add_input(TensorType(ElementType.FLOAT32, shape), "x")


def test_a_pulse_that_does_not_fit_is_told_those_that_do():
    graph, x = sequence(1, 36, 1, 2)
    for stride in (2, 3):
        x = graph.add(ops.MaxPool(ops.Window((stride, 1), (stride, 1))), x, name=f"by {stride}")
    graph.outputs = [x]
    with pytest.raises(
        UnsupportedError, match=r"MAX_POOL_2D 'by 3'.* steps 3 frames at a time, and gets 2"
    ) as caught:
        stream(graph, 1, 4)
    assert "--pulse 6, 12, 18" in caught.value.remedy


def flat(graph, x):
    return graph.add(ops.Reshape((1, int(np.prod(x.shape)))), x)


def pooled(graph, x, size, stride=1):
    return graph.add(ops.MaxPool(ops.Window((size, 1), (stride, 1))), x)


AFTER_A_FLATTEN = {
    "another branch": lambda g, x, y: g.add(ops.Concatenation(1), y, flat(g, pooled(g, x, 4, 2))),
    "a global pool": lambda g, x, y: g.add(ops.Concatenation(1), y, flat(g, g.add(ops.Mean((1,)), x))),
    "another input": lambda g, x, y: g.add(
        ops.Concatenation(1), y, g.add_input(TensorType(ElementType.FLOAT32, (1, 3)), "extra")
    ),
    "batch norm": lambda g, x, y: g.add(
        ops.Mul(), g.add(ops.Tanh(), y), g.add_constant(np.arange(20, dtype=np.float32))
    ),
    "layer norm": lambda g, x, y: g.add(ops.Sub(), y, g.add(ops.Mean((1,)), y)),
    "softmax": lambda g, x, y: g.add(ops.Softmax(), y),
}


@pytest.mark.parametrize("layer", AFTER_A_FLATTEN)
@pytest.mark.parametrize("pulse", [2, 6])
def test_any_layer_can_follow_a_flatten(layer, pulse):
    graph, x = sequence(1, 12, 1, 2)
    graph.outputs = [AFTER_A_FLATTEN[layer](graph, x, flat(graph, pooled(graph, x, 3)))]
    streamed, random = stream(graph, 1, pulse), np.random.default_rng(0)
    shapes = [(1, 36, 1, 2), *(each.shape for each in graph.inputs[1:])]
    recording = [random.normal(size=shape).astype(np.float32) for shape in shapes]
    results = in_the_executor(streamed, pulses(streamed, recording))
    assert assert_as_expected(streamed, recording, results) > len(results) // 2
    window = cut(streamed, recording, 36 - pulse - streamed.lag, 12)
    np.testing.assert_allclose(results[-1][0], ops.execute(graph, window)[0], atol=1e-5)


@pytest.mark.parametrize("axis", [1, 2])
@pytest.mark.parametrize("stride", [(2, 1), (1, 2), (3, 2)])
def test_a_transposed_convolution_streams_along_either_axis(axis, stride):
    random = np.random.default_rng(0)
    weights = random.normal(size=(2, 4, 3, 2)).astype(np.float32)

    def model(frames):
        graph, x = sequence(*resized((1, 3, 3, 2), axis, frames))
        op = ops.TransposeConv(ops.Window((4, 3), stride), (x.shape[1] * stride[0], x.shape[2] * stride[1]))
        graph.outputs = [graph.add(op, x, *map(graph.add_constant, (weights, np.ones(2, np.float32))))]
        return graph

    streamed, long = stream(model(6), axis), model(16)
    recording = [random.normal(size=long.inputs[0].shape).astype(np.float32)]
    (got,) = after_delay(streamed, in_the_executor(streamed, pulses(streamed, recording)))
    np.testing.assert_allclose(got, ops.execute(long, recording)[0], atol=1e-4)


@pytest.mark.parametrize("op", [ops.Mul(), ops.Concatenation(1)])
@pytest.mark.parametrize("is_input", [False, True])
@pytest.mark.parametrize("pulse", [1, 3])
def test_a_value_that_is_the_same_at_every_frame_joins_the_stream(op, is_input, pulse):
    random = np.random.default_rng(0)
    setting = random.normal(size=(1, 1, 2)).astype(np.float32)

    def model(frames):
        graph, x = sequence(1, 2, frames)
        y = graph.add_constant(setting.reshape(1, 2, 1).repeat(frames, 2))
        if is_input:
            y = graph.add(ops.Tile((1, frames, 1)), graph.add_input(TensorType(x.element_type, (1, 1, 2))))
            y = graph.add(ops.Transpose((0, 2, 1)), graph.add(ops.Tanh(), y))
        graph.outputs = [graph.add(op, x, y)]
        return graph

    streamed = stream(model(5), 2, pulse)
    recording = [random.normal(size=(1, 2, 12)).astype(np.float32), *[setting] * is_input]
    results = in_the_executor(streamed, pulses(streamed, recording))
    assert assert_as_expected(streamed, recording, results) == len(results)
    np.testing.assert_allclose(after_delay(streamed, results)[0], ops.execute(model(12), recording)[0], 1e-5)


def ones(graph, *shape):
    return graph.add_constant(np.ones(shape, np.float32))


AT_THE_EDGES = {
    "a join with constants": lambda g, x: g.add(
        ops.Concatenation(1), ones(g, 1, 2, 1, 2), x, ones(g, 1, 3, 1, 2)
    ),
    "a join after the end": lambda g, x: g.add(ops.Concatenation(1), x, ones(g, 1, 3, 1, 2)),
    "more padding than taps": lambda g, x: g.add(
        ops.Conv2D(ops.Window(before=(2, 0), after=(3, 0))), x, ones(g, 2, 1, 1, 2), ones(g, 2)
    ),
    "only padding is kept": lambda g, x: g.add(
        ops.Slice((range(1), range(2), range(1), range(2))),
        g.add(ops.Tanh(), g.add(ops.Pad(((0, 0), (3, 0), (0, 0), (0, 0)), 2), x)),
    ),
    "a setting at each frame": lambda g, x: g.add(ops.Concatenation(3), x, ones(g, 1, 12, 1, 2)),
    "time last": lambda g, x: g.add(ops.Tanh(), g.add(ops.Transpose((0, 2, 3, 1)), x)),
    "time first": lambda g, x: g.add(ops.Softmax(), g.add(ops.Reshape((12, 2)), x)),
    "frames in groups": lambda g, x: g.add(ops.Softmax(), g.add(ops.Reshape((1, 4, 6)), x)),
    "frames in parts": lambda g, x: pooled(g, g.add(ops.Reshape((1, 24, 1, 1)), x), 3),
    "a transposed convolution": lambda g, x: g.add(
        ops.TransposeConv(ops.Window((4, 1), (2, 1)), (24, 1)), x, ones(g, 2, 4, 1, 2), ones(g, 2)
    ),
}


@pytest.mark.parametrize("layer", AT_THE_EDGES)
@pytest.mark.parametrize("pulse", [3, 15])
def test_any_layer_can_be_recomputed_at_the_edges(layer, pulse):
    graph, x = sequence(1, 12, 1, 2)
    x = graph.add(ops.AveragePool(ops.Window((4, 1), before=(1, 0), after=(2, 0))), x)
    y, random = flat(graph, AT_THE_EDGES[layer](graph, x)), np.random.default_rng(0)
    weights = graph.add_constant(random.normal(size=(3, y.shape[1])).astype(np.float32))
    graph.outputs = [graph.add(ops.FullyConnected(), y, weights, ones(graph, 3))]
    streamed = stream(graph, 1, pulse)
    assert streamed.recomputed
    assert_equals_each_window(streamed, graph, [random.normal(size=(1, 45, 1, 2)).astype(np.float32)])


def test_only_the_frames_that_padding_touches_are_recomputed():
    graph, x = sequence(1, 40, 1, 2)
    for _ in range(3):
        window = ops.Window((3, 1), before=(1, 0), after=(1, 0))
        x = graph.add(ops.Conv2D(window), x, ones(graph, 2, 3, 1, 2), ones(graph, 2))
    graph.outputs = [graph.add(ops.Mean((1, 2)), x)]
    streamed = stream(graph, 1)
    rows = [node.output.shape[1] for node in streamed.graph.layers if isinstance(node.op, ops.Conv2D)]
    assert (streamed.delay, sorted(rows)) == (39, [1, 1, 1, 1, 1, 2, 2, 3, 3])


def backward_loop(graph, x):
    loop = ops.LoopBuilder(graph, 8, "culprit")
    loop.concatenate(loop.iterate(x, 2, reverse=True))
    return loop.finish()[0]


@pytest.mark.parametrize(
    ("layer", "rule"),
    [
        (lambda graph, x: graph.add(ops.Softmax(), x, name="culprit"), "normalises over time"),
        (backward_loop, "runs backward"),
        (
            lambda graph, x: graph.add(ops.Sub(), x, graph.add(ops.Mean((2,)), x), name="culprit"),
            "of the whole window",
        ),
        (
            lambda graph, x: graph.add(
                ops.Add(), x, graph.add_constant(np.arange(8, dtype=np.float32)), name="culprit"
            ),
            "for each of a window's frames",
        ),
        (lambda graph, x: graph.add(ops.Concatenation(2), x, x, name="culprit"), "joins along time"),
        (
            lambda graph, x: graph.add(
                ops.BatchMatMul(), graph.add(ops.Transpose((0, 2, 1)), x), x, name="culprit"
            ),
            "attention",
        ),
    ],
)
def test_what_cannot_stream_is_refused_with_the_layer_and_the_rule(layer, rule):
    graph, x = sequence(1, 3, 8)
    graph.outputs = [layer(graph, x)]
    with pytest.raises(UnsupportedError, match=f"'culprit' cannot stream at any pulse: .*{rule}"):
        stream(graph, 2)


@pytest.mark.parametrize("op", [ops.Concatenation(2), ops.Add()])
def test_a_model_with_its_own_history_is_told_that_it_streams_already(op):
    graph, x = sequence(1, 3, 8)
    history = graph.add_variable(np.zeros(x.shape, np.float32))
    graph.outputs, graph.updates[history] = [graph.add(op, graph.add(ops.Neg(), history), x)], x
    with pytest.raises(UnsupportedError, match="state of its own"):
        stream(graph, 2)


@pytest.mark.parametrize(("axis", "pulse"), [(0, 1), (3, 1), (-4, 1), (1, 0), (1, 10**9)])
def test_a_bad_axis_or_pulse_is_refused(axis, pulse):
    graph, x = sequence(1, 3, 8)
    graph.outputs = [graph.add(ops.Neg(), x)]
    with pytest.raises(InputError, match=r"--stream|--pulse"):
        stream(graph, axis, pulse)
