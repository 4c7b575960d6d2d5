"""Loops, branches and variables as TensorFlow's converter writes them, and files that break their rules."""

import contextlib
import copy

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from support import oracle
from support.onnx_models import EXPORTED
from support.recordings import assert_same, in_runtime, recording, samples_for
from tinykiln import ops
from tinykiln.errors import InputError, UnsupportedError
from tinykiln.formats.limits import NESTING
from tinykiln.formats.tflite import parse, serialize
from tinykiln.formats.tflite.hybrid import with_float_weights
from tinykiln.graph import ElementType, Graph, Quantization, TensorType
from tinykiln.ops.loop import MOST_TRIPS, LastValue, LoopIterator, Reversed, all_nodes

FILES = {path.stem: path.read_bytes() for path in sorted((EXPORTED / "loops").glob("*.tflite"))}
KINDS = schema.BuiltinOperator


def loops_of(graph):
    return [node.op for node in all_nodes(graph) if isinstance(node.op, ops.Loop)]


def edited(data, change):
    change(model := schema.ModelT.InitFromPackedBuf(data))
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def operators(model, kind):
    every = ((subgraph, op) for subgraph in model.subgraphs for op in subgraph.operators or [])
    return [pair for pair in every if model.operatorCodes[pair[1].opcodeIndex].builtinCode == kind]


def any_version(model):
    """tflite-runtime's reference resolver has kernels that it does not list under their later versions."""
    for code in model.operatorCodes:
        code.version = 1


@pytest.mark.sampled
@pytest.mark.parametrize("name", FILES)
def test_a_converted_model_matches_tflite_runtime_before_and_after_saving(name):
    graph = parse(FILES[name])
    samples = samples_for(graph, 5)
    samples[0][0][:, 1] = 0  # a step for Masking to skip
    for model in (edited(with_float_weights(FILES[name]) or FILES[name], any_version), serialize(graph)):
        assert_same(in_runtime(oracle.runtime(), model, samples), recording(graph, samples), within=1e-5)


@pytest.mark.parametrize("name", [name for name in FILES if name.startswith("keras")])
def test_a_keras_layer_keeps_no_counter_and_copies_no_sequence(name):
    graph = parse(FILES[name])
    for loop in loops_of(graph):
        assert (loop.trips, loop.condition) == (5, None)
        assert any(isinstance(role, LoopIterator) for role in loop.roles)
        assert not any(x.element_type == "int32" or 5 in x.shape for x in loop.body.inputs)
    for node in graph.layers:
        if isinstance(node.op, ops.Slice | ops.Transpose) and 5 in node.output.shape:
            # The int8 converter can make a reversal restate its input's scale, and that one must stay.
            assert node.output.quantization != node.inputs[0].quantization
    if "stacked" in name:
        assert [type(x) for x in loops_of(graph)[-1].outputs] == [LastValue]
    if name.endswith("stacked"):
        assert any(isinstance(x, Reversed) for loop in loops_of(graph) for x in loop.outputs)
    if "int8" in name:
        assert {x.element_type for loop in loops_of(graph) for x in loop.body.inputs} == {"int8"}


def test_a_condition_on_the_data_stays_a_condition():
    (loop,) = loops_of(parse(FILES["until"]))
    assert loop.trips == MOST_TRIPS
    assert loop.condition is not None


@pytest.mark.slow
def test_only_variables_that_are_assigned_are_state():
    assert len(parse(FILES["variables"]).updates) == 1
    assert len(parse(FILES["keras_stateful"]).updates) == 3


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("quantized", [False, True])
def test_a_sequence_of_which_only_the_last_step_is_used_is_not_kept(reverse, quantized):
    graph = Graph()
    loop = ops.LoopBuilder(graph, 7)
    steps = loop.iterate(graph.add_input(TensorType(ElementType.FLOAT32, (7, 2))))
    loop.concatenate(loop.body.add(ops.Neg(), steps), reverse=reverse)
    for place in (0, 6):
        (whole,) = loop.finish()
        whole = (
            graph.add(ops.Quantize(), whole, quantization=Quantization.per_tensor(0.01))
            if quantized
            else whole
        )
        graph.outputs = [graph.add(ops.Slice((range(place, place + 1), range(2))), whole)]
        loaded, samples = parse(serialize(graph)), samples_for(graph)
        assert isinstance(loops_of(loaded)[0].outputs[0], LastValue) == (place == (0 if reverse else 6))
        assert_same(recording(loaded, samples), recording(graph, samples))


@pytest.mark.parametrize("relation", ["LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL", "NOT_EQUAL", "EQUAL"])
def test_the_trip_count_follows_from_any_comparison_of_a_counter(relation):
    kind = next(op for op in ops.Comparison.__subclasses__() if op.kind == relation)
    for start, stride, end in [(0, 1, 4), (7, -2, 1), (1, 3, 9), (2, 1, 2), (9, -4, 0)]:
        held = [kind.relation(start + stride * step, end) for step in range(20)]
        if all(held):
            continue
        graph = Graph()
        loop, constant = ops.LoopBuilder(graph, 50), lambda owner, x: owner.add_constant(np.int32(x))
        body, counter = loop.body, loop.recur(constant(graph, start))
        total = loop.recur(graph.add_input(TensorType(ElementType.INT32, ())))
        loop.set_next(total, body.add(ops.Add(), total, counter))
        loop.set_next(counter, body.add(ops.Add(), counter, constant(body, stride)))
        loop.last_value(total)
        graph.outputs = list(loop.finish())

        def compare_the_counter(model, end=end):
            (condition, test), *_ = operators(model, KINDS.LESS)
            model.operatorCodes[test.opcodeIndex] = schema.OperatorCodeT(builtinCode=getattr(KINDS, relation))
            model.buffers[condition.tensors[test.inputs[1]].buffer].data = np.array([end], "<i4").view("u1")
            test.inputs = [0, test.inputs[1]]

        loaded = parse(edited(serialize(graph), compare_the_counter))
        (found,), trips = loops_of(loaded), held.index(False)
        assert (found.trips, found.condition) == (trips, None)
        assert ops.execute(loaded, [np.int32(0)])[0] == sum(start + stride * step for step in range(trips))


@pytest.mark.parametrize("bare", [KINDS.READ_VARIABLE, KINDS.ASSIGN_VARIABLE])
@pytest.mark.parametrize("scale", [None, 0.5])
def test_a_variable_holds_bytes_whatever_scale_its_reads_and_writes_state(bare, scale):
    graph, steps = Graph(), Quantization.per_tensor(0.1, 3)
    x, held = graph.add_input(TensorType(ElementType.INT8, (3,), steps)), np.array([1, 2, 3], np.int8)
    graph.outputs = [graph.add(ops.Reshape((3,)), graph.add_variable(held, steps), quantization=steps)]
    graph.updates[next(iter(graph.updates))] = graph.add(ops.Reshape((3,)), x)

    def rescale(model):
        for subgraph, op in operators(model, bare):
            stated = scale and schema.QuantizationParametersT(scale=[scale], zeroPoint=[-7])
            subgraph.tensors[[*op.inputs, *op.outputs][-1]].quantization = stated

    model, samples = edited(serialize(graph), rescale), samples_for(graph)
    assert_same(recording(parse(model), samples), in_runtime(oracle.runtime(), model, samples))


def nested(depth):
    def level(graph, x, left):
        if not left:
            return graph.add(ops.Neg(), x)
        loop = ops.LoopBuilder(graph, 1)
        loop.set_next(held := loop.recur(x), level(loop.body, held, left - 1))
        loop.last_value(held)
        return loop.finish()[0]

    graph = Graph()
    graph.outputs = [level(graph, graph.add_input(TensorType(ElementType.FLOAT32, (1,))), depth)]
    return serialize(graph)


def test_nesting_has_a_limit():
    assert len(loops_of(parse(nested(NESTING)))) == NESTING
    with pytest.raises(InputError, match="9 levels of loops and branches are more than the limit of 8"):
        parse(nested(NESTING + 1))


@pytest.mark.parametrize(("number", "message"), [(0, "calls itself"), (2, "calls itself"), (9, "not exist")])
def test_a_subgraph_cannot_call_itself_or_nothing(number, message):
    def redirect(model):
        operators(model, KINDS.WHILE)[-1][1].builtinOptions.bodySubgraphIndex = number

    with pytest.raises(InputError, match=message):
        parse(edited(nested(2), redirect))


@pytest.mark.parametrize("name", ["variables", "keras_stateful", "until"])
def test_a_layer_that_is_lacking_inside_is_named(name):
    def replace_products(model):
        for _, op in operators(model, KINDS.MUL):
            model.operatorCodes[op.opcodeIndex] = schema.OperatorCodeT(builtinCode=KINDS.ATAN2)

    with pytest.raises(UnsupportedError, match="ATAN2: the operator is not supported") as caught:
        parse(edited(FILES[name], replace_products))
    assert len(caught.value.message.splitlines()) == 2


def damage(model, rng):
    subgraph = rng.choice([each for each in model.subgraphs if each.operators])
    owner = rng.choice([subgraph, *subgraph.operators])
    field = rng.choice(["inputs", "outputs"])
    indices = [] if getattr(owner, field) is None else list(getattr(owner, field))
    place, how = rng.integers(len(indices) + 1), rng.integers(4)
    if how == 3:
        first, second = rng.choice(subgraph.tensors, 2)
        first.type, first.shape = second.type, copy.copy(second.shape)
    indices[place : place + (how < 2)] = [rng.integers(len(subgraph.tensors))] * (how in (1, 2))
    setattr(owner, field, indices)


@pytest.mark.parametrize("name", ["variables", "windows"])
def test_a_damaged_file_is_refused_or_saves(name):
    rng, count, saved = np.random.default_rng(0), 15, 0
    for _ in range(count):
        with contextlib.suppress(InputError):
            saved += bool(serialize(parse(edited(FILES[name], lambda model: damage(model, rng)))))
    assert 0 < saved < count
