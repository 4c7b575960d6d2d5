import contextlib
from functools import partial

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from support import needs, oracle
from support import random_graphs as draw
from tinykiln import ops
from tinykiln.errors import InputError, UnsupportedError
from tinykiln.formats import limits, load_model, seeded_samples
from tinykiln.formats.source_check.tflite import compare
from tinykiln.formats.tflite import parse, serialize
from tinykiln.graph import Graph


def unpacked(graph):
    model = schema.ModelT.InitFromPackedBuf(serialize(graph))
    return model, model.subgraphs[0]


def packed(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def chain(shape, *steps):
    rng, graph = np.random.default_rng(1), Graph()
    x = draw.add_input(graph, shape, rng)
    for number, step in enumerate(steps):
        x = step(graph, x, rng)
        x.annotations["name"] = f"layer{number}"
    graph.outputs = [x]
    return graph


def flatten(graph, x, rng):
    return draw.add_reshape(graph, x, rng, shape=(2, 12))


def add_operator_code(model, name):
    number = getattr(schema.BuiltinOperator, name)
    model.operatorCodes.append(schema.OperatorCodeT(number, builtinCode=number))
    return len(model.operatorCodes) - 1


def imported_exactly(model):
    data = packed(model)
    graph = parse(data)
    check = compare(oracle.runtime(), data, graph, seeded_samples(graph, 3).inputs)
    assert check.status == "match", check.detail
    return graph


@pytest.mark.sampled
@pytest.mark.parametrize("kind", draw.KINDS)
def test_a_written_layer_reads_back(kind):
    for seed in range(30):
        rng = np.random.default_rng(seed)
        graph = draw.random_layer(kind, rng)
        data, sample = serialize(graph), draw.random_inputs(graph, rng)
        twin = parse(data)
        assert twin.outputs[0].type == graph.outputs[0].type
        np.testing.assert_array_equal(ops.execute(twin, sample), ops.execute(graph, sample))
        assert serialize(twin) == data


def test_written_data_is_aligned():
    data = serialize(draw.random_network(np.random.default_rng(0)))
    model, start = schema.Model.GetRootAs(data), np.frombuffer(data, np.uint8).ctypes.data
    offsets = [model.Buffers(i).DataAsNumpy().ctypes.data - start for i in range(1, model.BuffersLength())]
    assert {offset % 16 for offset in offsets} == {0}


def test_tflite_micro_runs_what_is_written():
    try:
        from tflite_micro.python.tflite_micro import runtime
    except ImportError:
        needs.missing("tflite-micro is not installed; its wheels are for Linux on x86-64")
    for seed in range(10):
        rng = np.random.default_rng(seed)
        graph = draw.random_network(rng)
        sample = draw.random_inputs(graph, rng)
        interpreter = runtime.Interpreter.from_bytes(serialize(graph), arena_size=2**22)
        interpreter.set_input(sample[0], 0)
        interpreter.invoke()
        for position, ours in enumerate(ops.execute(graph, sample)):
            np.testing.assert_array_equal(ours, interpreter.get_output(position))


def test_padding_that_tflite_lacks_is_written_as_a_layer():
    window = ops.Window((3, 3), before=(2, 0), after=(0, 1))
    for step in (draw.add_conv, draw.add_depthwise, partial(draw.add_pool, kind=ops.MaxPool)):
        graph = chain((1, 4, 4, 2), partial(step, window=window))
        sample = draw.random_inputs(graph, np.random.default_rng(0))
        np.testing.assert_array_equal(oracle.run(graph, sample), ops.execute(graph, sample))
        assert [node.name for node in parse(serialize(graph)).layers] == ["layer0/padded", "layer0"]
    with pytest.raises(UnsupportedError, match=r"layer0.*SAME and VALID"):
        serialize(chain((1, 4, 4, 2), partial(draw.add_pool, kind=ops.AveragePool, window=window)))


def test_names_and_indices_are_kept():
    model, main = unpacked(draw.random_network(np.random.default_rng(0)))
    for node in parse(packed(model)).layers:
        assert main.tensors[node.output.annotations["source_tensor"]].name.decode() == node.name


@pytest.mark.parametrize("rest", [[], [-1]])
def test_a_missing_bias_is_zero(rest):
    model, main = unpacked(chain((2, 9), draw.add_fully_connected))
    main.operators[0].inputs = [*main.operators[0].inputs[:2], *rest]
    assert not imported_exactly(model).layers[0].inputs[2].value.any()


def test_a_dense_layer_flattens_its_input():
    model, main = unpacked(chain((2, 12), draw.add_fully_connected))
    main.tensors[main.inputs[0]].shape = [1, 2, 3, 4]
    assert [node.op.kind for node in imported_exactly(model).layers] == ["RESHAPE", "FULLY_CONNECTED"]


def test_a_reshape_takes_its_shape_from_its_options():
    model, main = unpacked(chain((2, 3, 4), flatten))
    main.operators[0].inputs = main.operators[0].inputs[:1]
    main.operators[0].builtinOptions.newShape = [-1, 8]
    assert imported_exactly(model).outputs[0].shape == (3, 8)


def test_a_reshape_to_a_computed_shape_needs_no_shape_operators():
    model, main = unpacked(chain((2, 12), flatten))
    x, shape = main.operators[0].inputs
    main.tensors[shape].buffer = 0
    options = schema.BuiltinOptions.ShapeOptions, schema.ShapeOptionsT(schema.TensorType.INT32)
    main.operators.insert(0, schema.OperatorT(add_operator_code(model, "SHAPE"), [x], [shape], *options))
    assert len(imported_exactly(model).layers) == 1


def test_a_shape_that_depends_on_the_data_is_refused():
    model, main = unpacked(chain((2, 12), flatten))
    shape = main.operators[0].inputs[1]
    main.tensors[shape].buffer, main.inputs = 0, [*main.inputs, shape]
    with pytest.raises(UnsupportedError, match=r"(?s)RESHAPE: input 1 must be a constant.*fixed sizes"):
        parse(packed(model))


def test_everything_unsupported_is_named_at_once():
    model, main = unpacked(chain((2, 12), *[flatten] * 501, draw.add_softmax, draw.add_softmax, flatten))
    unknown = add_operator_code(model, "SEGMENT_SUM")
    for operator in main.operators[:500]:
        operator.opcodeIndex = unknown
    main.operators[500].opcodeIndex = add_operator_code(model, "CUSTOM")
    model.operatorCodes[-1].customCode = "Mine\x1b"
    main.tensors[main.operators[501].outputs[0]].type = schema.TensorType.BOOL
    main.tensors[main.outputs[0]].type = schema.TensorType.FLOAT64
    with pytest.raises(UnsupportedError) as caught:
        parse(packed(model))
    assert caught.value.message.splitlines()[1:] == [
        "  SEGMENT_SUM: the operator is not supported ('layer0', 'layer1', 'layer2' and 497 more)",
        "  custom operator 'Mine\\x1b': the operator is not supported ('layer500')",
        "  SOFTMAX: it takes float32 or int8 or uint8, not int8 with bool ('layer501')",
        "  SOFTMAX: it takes float32 or int8 or uint8, not bool with int8 ('layer502')",
        "  RESHAPE: float64 tensors are not supported ('layer503')",
    ]
    assert "--end-at" in caught.value.remedy
    assert "CONV_2D" not in caught.value.remedy


def test_a_stale_shape_does_not_hide_an_unsupported_layer():
    model, main = unpacked(chain((2, 3, 4), flatten, flatten))
    main.operators[0].opcodeIndex = add_operator_code(model, "SEGMENT_SUM")
    main.tensors[main.operators[0].outputs[0]].shape = [1, 1]
    with pytest.raises(UnsupportedError, match="SEGMENT_SUM"):
        parse(packed(model))


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (None, "No such file"),
        (b"", "empty"),
        (b"hello, world", "not a TFLite"),
        (b"\xff\0\0\0TFL3", "truncated"),
    ],
)
def test_an_unusable_file_is_named(tmp_path, contents, cause):
    path = tmp_path / "mine.tflite"
    if contents is not None:
        path.write_bytes(contents)
    with pytest.raises(InputError, match=f"mine.tflite: .*{cause}"):
        load_model(path)


def test_a_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="not a file"):
        load_model(tmp_path)


def small_model():
    steps = [draw.add_conv, draw.add_depthwise, draw.add_pool, draw.add_add, draw.add_fully_connected]
    narrow = {draw.add_conv: {"channels": 2}, draw.add_fully_connected: {"channels": 2}}
    steps = [lambda *args, step=step: step(*args, **narrow.get(step, {})) for step in steps]
    return serialize(chain((1, 4, 4, 1), *steps, draw.add_reshape, draw.add_softmax))


def test_every_truncation_is_refused():
    data = small_model()
    for size in range(0, len(data) - 4, 7):
        with pytest.raises(InputError):
            parse(data[:size])


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
def test_a_corrupt_file_is_refused_or_runs():
    data, rng, ran = small_model(), np.random.default_rng(0), 0
    for position in range(0, len(data), 3):
        corrupt = bytearray(data)
        corrupt[position] = draw.pick(rng, [0, 1, 0x7F, 0x80, 0xFF, rng.integers(256)])
        with contextlib.suppress(InputError):
            graph = parse(bytes(corrupt))
            if all(np.prod(node.output.shape) < 10_000 for node in graph.nodes):
                ops.execute(graph, [samples[0] for samples in seeded_samples(graph, 1).inputs])
                ran += 1
    assert 0 < ran < len(data) // 3


def test_a_huge_tensor_is_refused():
    model, main = unpacked(chain((1, 4, 4, 2), draw.add_pool))
    main.tensors[main.inputs[0]].shape = [1, 2**30, 2**30, 2]
    with pytest.raises(InputError, match=r"elements in one tensor .* limit"):
        parse(packed(model))


def test_a_huge_window_is_refused():
    model, main = unpacked(chain((1, 4, 4, 2), draw.add_pool))
    main.operators[0].builtinOptions.filterHeight = 2**30
    with pytest.raises(InputError, match="limit"):
        parse(packed(model))


@pytest.mark.parametrize("limit", ["MODEL_BYTES", "LAYERS", "TENSORS"])
def test_a_model_past_a_limit_is_refused(tmp_path, monkeypatch, limit):
    (tmp_path / "model").write_bytes(small_model())
    monkeypatch.setattr(limits, limit, 3)
    with pytest.raises(InputError, match="limit of 3"):
        load_model(tmp_path / "model")


def test_a_file_name_that_is_not_text_is_refused_at_once(tmp_path):
    with pytest.raises(InputError, match="not valid text"):
        load_model(tmp_path / "m\udcff.tflite")
