"""What TensorFlow's converter and PyTorch's exporters really write. The two make_ scripts made the files."""

from collections import Counter

import pytest

from support import cores, needs
from support.onnx_models import EXPORTED
from tinykiln import ops
from tinykiln.formats import load_model, seeded_samples
from tinykiln.formats.source_check import check_against_source
from tinykiln.graph import Parameter
from tinykiln.passes import simplify

FILES = sorted([*EXPORTED.glob("*.tflite"), *EXPORTED.glob("*.onnx")])
each_file = pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)


def inner_transposes(graph):
    def source(x):
        return source(x.node.inputs[0]) if isinstance(x.node.op, ops.Reshape) else x

    at_outputs = {source(x).node for x in graph.outputs}
    transposes = [
        node for node in graph.layers if isinstance(node.op, ops.Transpose) and node not in at_outputs
    ]
    return [node for node in transposes if not isinstance(source(node.inputs[0]).node.op, Parameter)]


@pytest.mark.sampled
@each_file
def test_no_wrapper_or_transpose_is_left(path):
    graph = simplify(load_model(path))
    assert all(x.shape[0] == 1 for x in (*graph.inputs, *graph.outputs))
    # Attention does move data: three times into its heads, and once out of them.
    assert len(inner_transposes(graph)) <= (4 if "transformer" in path.stem else 0)
    assert not any(node.output.element_type in ("int32", "int64") for node in graph.layers)
    kinds = Counter(node.op.kind for node in graph.layers)
    if "dilated" in path.stem:
        dilations = [max(node.op.window.dilation) for node in graph.layers if isinstance(node.op, ops.Linear)]
        assert dilations == ([2, 3] if "2d" in path.stem else [1, 2, 4, 3])
        assert kinds["PAD"] == kinds["SLICE"] == 0
        assert kinds["RESHAPE"] <= 2
    if "transposed" in path.stem:
        assert (
            sum(isinstance(node.op, ops.Transpose) for node in load_model(path).layers) > kinds["TRANSPOSE"]
        )


@pytest.mark.slow
@each_file
def test_it_matches_its_runtime_and_runs_on_a_core(path):
    graph = load_model(path)
    inputs = seeded_samples(graph, 3).inputs
    source = check_against_source(path, graph, inputs)
    assert source.status == "match", source.detail
    cpu = cores.CORES[FILES.index(path) % len(cores.CORES)]
    cores.assert_exact(graph, cores.build(graph, cpu), list(zip(*inputs, strict=True)))


@pytest.mark.parametrize(
    ("name", "edges", "inside"),
    [
        ("float_edges", "float32", "int8"),
        ("uint8_edges", "uint8", "int8"),
        ("int16", "int16", "int16"),
        ("hybrid", "float32", "float32"),
        ("float16", "float32", "float32"),
    ],
)
def test_types(name, edges, inside):
    graph = load_model(EXPORTED / f"keras_cnn_{name}.tflite")
    assert {x.element_type for x in (*graph.inputs, *graph.outputs)} == {edges}
    assert {node.output.element_type for node in graph.layers if isinstance(node.op, ops.Linear)} == {inside}


@pytest.mark.parametrize(
    "name", ["onnxzoo_mnist8", "mlonmcu_micro_kws_m_float", "nafx_tcn", "espdl_streaming_tcn"]
)
def test_the_corpus_keeps_no_transpose_inside(name):
    path = needs.corpus() / "models" / f"{name}.onnx"
    assert not inner_transposes(simplify(load_model(path, ["1,1,4096"] if name == "nafx_tcn" else [])))
