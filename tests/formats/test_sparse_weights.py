"""Pruned layers, in each way that a file may store their weights."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from onnx import helper, numpy_helper

from support import onnx_models
from support.tflite_files import operator_code, packed, saved, unpacked
from tinykiln import ops
from tinykiln.errors import InputError
from tinykiln.formats import load_model, onnx, tflite
from tinykiln.formats.source_check import check_against_source
from tinykiln.graph import ElementType, Graph, Quantization, TensorType


def pruned(shape, block, dtype):
    rng = np.random.default_rng(1)
    kept = np.kron(rng.random(np.floor_divide(shape, block)) < 0.4, np.ones(block))
    return (rng.integers(-127, 128, shape) * kept).astype(dtype)


def layer(weights, kind):
    graph, is_int8 = Graph(), kind == "int8"
    x = graph.add_input(
        TensorType(
            ElementType.INT8 if is_int8 else ElementType.FLOAT32,
            (1, *weights.shape[1:]),
            Quantization.per_tensor(0.1, 3) if is_int8 else None,
        )
    )
    constants = (
        graph.add_constant(weights, Quantization.per_tensor(0.01) if is_int8 else None, "weights"),
        graph.add_constant(np.ones(len(weights), "i4" if is_int8 else "f4")),
    )
    op = ops.FullyConnected() if weights.ndim == 2 else ops.Conv2D(ops.Window(weights.shape[1:3]))
    graph.outputs = [
        graph.add(op, x, *constants, quantization=Quantization.per_tensor(0.5) if is_int8 else None)
    ]
    return graph


def sparse_model(graph, weights, block, index_type, densify):
    """The last axis is compressed, as the converter does it."""
    model, rank = unpacked(graph), weights.ndim
    (main,), blocked = model.subgraphs, [axis for axis in range(rank) if block[axis] > 1]
    outer = [size // part for size, part in zip(weights.shape, block, strict=True)]
    split = weights.reshape([n for pair in zip(outer, block, strict=True) for n in pair])
    blocks = split.transpose(*range(0, 2 * rank, 2), *range(1, 2 * rank, 2)).reshape(
        -1, outer[-1], np.prod(block)
    )
    kept = blocks.any(axis=2)
    levels = [schema.DimensionMetadataT(denseSize=size) for size in (*outer, *(block[i] for i in blocked))]
    kind, vector = getattr(schema.SparseIndexVector, index_type), getattr(schema, f"{index_type}T")
    segments, indices = vector([0, *kept.sum(1).cumsum().tolist()]), vector(np.nonzero(kept)[1].tolist())
    levels[rank - 1] = schema.DimensionMetadataT(
        schema.DimensionType.SPARSE_CSR, 0, kind, segments, kind, indices
    )
    index = int(main.operators[0].inputs[1])
    tensor = main.tensors[index]
    tensor.sparsity = schema.SparsityParametersT(list(range(len(levels))), blocked, levels)
    model.buffers[tensor.buffer].data = np.frombuffer(blocks[kept].tobytes(), np.uint8)
    if densify:
        main.operators[0].inputs = [len(main.tensors) if i == index else i for i in main.operators[0].inputs]
        main.operators.insert(0, schema.OperatorT(len(model.operatorCodes), [index], [len(main.tensors)]))
        main.tensors.append(schema.TensorT(tensor.shape, tensor.type, 0, "dense", tensor.quantization))
        model.operatorCodes.append(operator_code("DENSIFY"))
    return model


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("shape", "block", "kind", "index_type", "densify"),
    [
        ((8, 32), (1, 1), "float32", "Int32Vector", False),
        ((8, 32), (1, 4), "float32", "Uint8Vector", False),
        ((8, 32), (1, 16), "int8", "Uint8Vector", False),
        ((8, 32), (2, 4), "float32", "Uint16Vector", True),
        ((8, 2, 3, 6), (4, 1, 1, 1), "int8", "Uint16Vector", True),
    ],
)
def test_tflite_weights_are_made_dense(tmp_path, shape, block, kind, index_type, densify):
    weights = pruned(shape, block, kind)
    path = saved(
        sparse_model(layer(weights, kind), weights, block, index_type, densify), tmp_path / "m.tflite"
    )
    graph = load_model(path)
    np.testing.assert_array_equal(graph.layers[0].inputs[1].value, weights)
    x = np.random.default_rng(0).integers(-50, 50, (2, *graph.inputs[0].shape)).astype(kind)
    check = check_against_source(path, graph, [x])
    assert check.status == "match", check.detail


@pytest.mark.parametrize(
    ("stored", "shape", "block", "densify"),
    [
        ("int8", (8, 32), (1, 16), False),
        ("int8", (8, 2, 3, 6), (1, 1, 1, 1), True),
        ("float16", (8, 32), (1, 1), True),
    ],
)
def test_sparse_weights_of_a_float_layer_may_be_narrower(tmp_path, stored, shape, block, densify):
    weights = pruned(shape, block, stored)
    model = sparse_model(layer(np.float32(weights), "float32"), weights, block, "Int32Vector", densify)
    (main,) = model.subgraphs
    for tensor in (each for each in main.tensors if each.name in (b"weights", "dense")):
        tensor.type = getattr(schema.TensorType, stored.upper())
        if stored == "int8":
            tensor.quantization = schema.QuantizationParametersT(scale=[1.0], zeroPoint=[0])
    if stored == "float16":
        x, narrow, bias = main.operators[1].inputs
        main.operators[1].inputs = [x, len(main.tensors), bias]
        main.operators.insert(1, schema.OperatorT(len(model.operatorCodes), [narrow], [len(main.tensors)]))
        main.tensors.append(schema.TensorT(shape, schema.TensorType.FLOAT32))
        model.operatorCodes.append(operator_code("DEQUANTIZE"))
    graph = load_model(path := saved(model, tmp_path / "m.tflite"))
    np.testing.assert_array_equal(graph.layers[0].inputs[1].value, weights)
    x = np.random.default_rng(0).standard_normal((2, *graph.inputs[0].shape), np.float32)
    check = check_against_source(path, graph, [x])
    assert check.status == "match", check.detail


@pytest.mark.parametrize(("part", "value"), [("arrayIndices", 32), ("arraySegments", 200)])
def test_wild_tflite_indices_are_refused(part, value):
    weights = pruned((8, 32), (1, 1), "f")
    model = sparse_model(layer(weights, "float32"), weights, (1, 1), "Int32Vector", False)
    getattr(model.subgraphs[0].tensors[1].sparsity.dimMetadata[1], part).values[1] = value
    with pytest.raises(InputError, match="indices do not fit"):
        tflite.parse(packed(model))


@pytest.mark.parametrize("places", [np.flatnonzero, np.argwhere])
def test_onnx_weights_are_made_dense(places):
    weights, made = (
        pruned((6, 4), (1, 1), "f"),
        onnx_models.model("(float[1,6] x) => (y) { y = MatMul(x, w) }"),
    )
    parts = numpy_helper.from_array(weights[weights != 0], "w"), numpy_helper.from_array(places(weights))
    made.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, weights.shape))
    onnx_models.assert_like_runtime(made, [np.arange(6, dtype="f")[None]])
    made.graph.sparse_initializer[0].dims[0] = 2
    with pytest.raises(InputError, match="indices of 'w' do not fit"):
        onnx.parse(made)
