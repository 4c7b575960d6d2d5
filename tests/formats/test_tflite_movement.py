"""The forms of the data-moving operators that the writer never uses, held to tflite-runtime."""

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from support import oracle
from support import random_graphs as draw
from support.branching_graphs import random_branching_graph
from tinykiln.errors import InputError, UnsupportedError
from tinykiln.formats import load_model, seeded_samples
from tinykiln.formats.source_check import check_against_source
from tinykiln.formats.source_check.tflite import compare
from tinykiln.formats.tflite import parse, serialize
from tinykiln.formats.tflite.operators import OPERATORS


class File:
    """Tensor 0 is the input."""

    def __init__(self, shape, type=schema.TensorType.INT8):
        self.main = schema.SubGraphT([], [0], [], [])
        self.model = schema.ModelT(3, [], [self.main], buffers=[schema.BufferT()])
        self.type = type
        self.tensor(shape)

    def tensor(self, shape=()):
        scales = schema.QuantizationParametersT(scale=[0.5], zeroPoint=[3])
        quantization = scales if self.type == schema.TensorType.INT8 else None
        self.main.tensors.append(schema.TensorT(list(shape), self.type, quantization=quantization))
        return len(self.main.tensors) - 1

    def constant(self, values):
        data = np.array(values, np.int32)
        self.model.buffers.append(schema.BufferT(np.frombuffer(data.tobytes(), np.uint8)))
        buffer = len(self.model.buffers) - 1
        self.main.tensors.append(schema.TensorT(list(data.shape), schema.TensorType.INT32, buffer))
        return len(self.main.tensors) - 1

    def add(self, name, inputs, results=1, **options):
        number, codec = getattr(schema.BuiltinOperator, name), OPERATORS[name]
        self.model.operatorCodes.append(schema.OperatorCodeT(number, builtinCode=number))
        self.main.outputs = [self.tensor() for _ in range(results)]
        table = getattr(schema.BuiltinOptions, codec.options_table), codec.make_options(**options)
        self.main.operators.append(
            schema.OperatorT(len(self.main.operators), inputs, self.main.outputs, *table)
        )
        return self.main.outputs

    def packed(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())

    def imported_exactly(self, note=""):
        graph = parse(self.packed())
        x = graph.inputs[0]
        samples = draw.random_int8(np.random.default_rng(0), (2, *x.shape)).astype(x.element_type.dtype)
        check = compare(oracle.runtime(), self.packed(), graph, [samples])
        assert check.status == "match", f"{note} {check.detail}"
        return [node.op.kind for node in graph.layers]


@pytest.mark.slow
def test_strided_slices_with_every_mask():
    compared = 0
    for seed in range(500):
        rng = np.random.default_rng(seed)
        rank = draw.between(rng, 1, 4)
        file = File(rng.integers(3, 7, rank).tolist())
        roles = [draw.pick(rng, ["range", "range", "shrinkAxis"]) for _ in range(rank)]
        if rng.random() < 0.3:
            first = draw.between(rng, 0, rank - 1)
            roles[first : draw.between(rng, first + 1, rank)] = ["ellipsis"]
        if rng.random() < 0.3:
            roles.insert(draw.between(rng, 0, len(roles)), "newAxis")
        starts = [draw.between(rng, -7, 7) if role == "range" else draw.between(rng, -3, 2) for role in roles]
        steps = [draw.pick(rng, [1, 1, 2, -1, -3]) if role == "range" else 1 for role in roles]
        masks = {
            f"{name}Mask": sum(1 << i for i, role in enumerate(roles) if role == name)
            for name in ("ellipsis", "newAxis", "shrinkAxis")
        }
        masks |= {f"{name}Mask": int(rng.integers(1 << len(roles))) for name in ("begin", "end")}
        operands = starts, rng.integers(-7, 8, len(roles)), steps
        file.add("STRIDED_SLICE", [0, *map(file.constant, operands)], **masks)
        try:
            parse(file.packed())
        except UnsupportedError:
            continue
        file.imported_exactly(f"seed {seed} {roles}")
        compared += 1
    assert compared > 250


def test_a_strided_slice_whose_ends_are_offsets():
    file = File((6, 7))
    file.add("STRIDED_SLICE", [0, *map(file.constant, ([1, 2], [2, 4], [1, 2]))], offset=True)
    assert file.imported_exactly() == ["SLICE"]


@pytest.mark.parametrize("type", [schema.TensorType.INT8, schema.TensorType.FLOAT32, schema.TensorType.INT32])
def test_a_chain_of_moves_with_negative_axes_and_open_sizes(type):
    file = File((2, 6, 4), type)
    thirds = file.add("SPLIT", [file.constant(-2), 0], results=3, numSplits=3)
    (x,) = file.add("CONCATENATION", thirds[::-1], axis=-1)
    a, b = file.add("SPLIT_V", [x, file.constant([-1, 5]), file.constant(-1)], results=2, numSplits=2)
    (x,) = file.add("SLICE", [a, file.constant([0, 1, 2]), file.constant([-1, 1, -1])])
    (x,) = file.add("PAD", [x, file.constant([[0, 1], [2, 0], [1, 1]])])
    file.main.outputs = [*file.add("TRANSPOSE", [x, file.constant([-1, 0, 1])]), b]
    assert file.imported_exactly().count("SLICE") == 6


def test_an_empty_piece_is_dropped_or_refused():
    file = File((2, 6))
    pieces = file.add("SPLIT_V", [0, file.constant([2, 0, 4]), file.constant(1)], results=3, numSplits=3)
    with pytest.raises(UnsupportedError, match="SPLIT_V: empty tensors"):
        parse(file.packed())
    file.add("CONCATENATION", pieces[::-1], axis=1)
    assert file.imported_exactly() == ["SLICE", "SLICE", "CONCATENATION"]


@pytest.mark.parametrize("axes", [[1, 2], [-1], [2, 1, -2], [0, 1, 2, 3], 1, []])
@pytest.mark.parametrize("keep", [False, True])
def test_means(axes, keep):
    file = File((2, 5, 3, 4))
    file.add("MEAN", [0, file.constant(axes)], keepDims=keep)
    assert file.imported_exactly()[0] == "MEAN"


@pytest.mark.parametrize(
    ("name", "operands", "cause"),
    [
        ("TRANSPOSE", [[0, 0]], "not a permutation of the axes"),
        ("TRANSPOSE", [[0, 2]], "no axis 2"),
        ("PAD", [[[0, -1], [0, 0]]], "negative"),
        ("PAD", [[[0, 2**30], [0, 0]]], "limit"),
        ("SLICE", [[0, 4], [1, 3]], "does not lie inside"),
        ("STRIDED_SLICE", [[0], [1], [0]], "stride cannot be 0"),
        ("STRIDED_SLICE", [[0] * 3, [1] * 3, [1] * 3], "does not fit"),
        ("SPLIT_V", [[5], 1], "cannot be split"),
        ("MEAN", [[-3]], "no axis -3"),
    ],
)
def test_bad_operands_are_named(name, operands, cause):
    file = File((2, 6))
    file.add(name, [0, *map(file.constant, operands)])
    with pytest.raises(InputError, match=cause):
        parse(file.packed())


@pytest.mark.slow
def test_the_source_check_passes_branching_graphs(tmp_path):
    for seed in range(6):
        path = tmp_path / f"{seed}.tflite"
        path.write_bytes(serialize(random_branching_graph(np.random.default_rng(seed), steps=20)))
        graph = load_model(path)
        check = check_against_source(path, graph, seeded_samples(graph, 2).inputs)
        assert check.status == "match", check.detail
