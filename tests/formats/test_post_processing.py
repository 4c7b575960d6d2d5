"""A model's own top-k and suppression against its runtime, and models that are ended before them."""

from dataclasses import replace

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from support import cores, onnx_models, oracle, tflite_files
from support.detectors import centred, random_corners
from tinykiln import InputError, ops
from tinykiln.formats import tflite
from tinykiln.formats.opened_model import open_model
from tinykiln.formats.source_check.tflite import compare
from tinykiln.frontends.boxes import BoxDecoder
from tinykiln.frontends.heads import find_head
from tinykiln.graph import ElementType, Graph, Quantization, TensorType
from tinykiln.ops.ranking import NonMaxSuppression


@pytest.mark.parametrize("seed", cores.seeds(6))
def test_onnx_suppression_and_top_k_equal_the_runtime(seed):
    rng = np.random.default_rng(seed)
    batches, classes, is_centred = rng.integers(1, 3), rng.integers(1, 4), seed % 2
    made = onnx_models.model(
        f"""(float[{batches}, 50, 4] boxes, float[{batches}, {classes}, 50] scores)
        => (int64[n, 3] kept, float[{batches}, 7, 4] best) {{
            kept = NonMaxSuppression<center_point_box={is_centred}>(boxes, scores, most, overlap, threshold)
            _, places = TopK<axis=1, largest={seed // 2 % 2}>(boxes, k)
            best = GatherElements<axis=-2>(boxes, places)
        }}""",
        most=[rng.choice([2, 80])],
        overlap=[rng.uniform(0, 0.6)],
        threshold=[0.25],
        k=[7],
    )
    corners = random_corners(rng, batches * 50).reshape(batches, 50, 4)
    boxes = centred(corners) if is_centred else corners[..., [2, 1, 0, 3]]
    scores = rng.integers(0, 12, (batches, classes, 50)) / 12
    onnx_models.assert_like_runtime(made, [np.float32(boxes), np.float32(scores)])


def ssd_file(rng, is_regular, is_quantized, threshold):
    """Its inputs are the operator's own."""
    graph, kind = Graph(), ElementType.UINT8 if is_quantized else ElementType.FLOAT32
    scales = [Quantization.per_tensor(*x) if is_quantized else None for x in ((0.05, 128), (1 / 256, 0))]
    graph.outputs = [graph.add_input(TensorType(kind, (1, 40, 4), x), f"in{id(x)}") for x in scales]
    anchors = centred(random_corners(rng, 40, (1, 1))) * (256 if is_quantized else 1)
    graph.outputs.append(graph.add_constant(anchors.astype(kind.dtype), scales[1]))
    model = tflite_files.unpacked(graph)
    main = model.subgraphs[0]
    settings = {
        "max_detections": 8,
        "max_classes_per_detection": 1,
        "detections_per_class": 3,
        "num_classes": 3,
    }
    settings |= {"nms_score_threshold": threshold, "nms_iou_threshold": 0.3, "use_regular_nms": is_regular}
    settings |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 6.0}
    results = list(range(len(main.tensors), len(main.tensors) + 4))
    main.tensors += [schema.TensorT([], name=f"result{at}") for at in range(4)]
    main.operators = [
        schema.OperatorT(0, main.outputs, results, customOptions=list(flexbuffers.Dumps(settings)))
    ]
    main.outputs, model.operatorCodes = (
        results,
        [tflite_files.operator_code("CUSTOM", "TFLite_Detection_PostProcess")],
    )
    return tflite_files.packed(model)


@pytest.mark.sampled
@pytest.mark.parametrize("is_regular", [False, True])
@pytest.mark.parametrize("is_quantized", [False, True])
@pytest.mark.parametrize("threshold", [0.1, 0.97])
def test_ssd_post_processing_equals_the_runtime(is_regular, is_quantized, threshold):
    rng = np.random.default_rng(0)
    graph = tflite.parse(data := ssd_file(rng, is_regular, is_quantized, threshold))
    samples = [rng.integers(0, 32, (6, 1, 40, 4)) * 8 + 7 for _ in range(2)]  # with many ties
    samples = [np.uint8(x) if is_quantized else np.float32(x / 256) for x in samples]
    for runtime in (oracle.runtime(), oracle.litert()):
        check = compare(runtime, data, graph, samples)
        assert check.status == "match", check.detail
    if not is_regular:
        again = tflite.parse(written := tflite.serialize(graph))
        first = [x[0] for x in samples]
        np.testing.assert_equal(ops.execute(again, first), ops.execute(graph, first))
        for runtime in (oracle.runtime(), oracle.litert()):
            check = compare(runtime, written, again, samples)
            assert check.status == "match", check.detail


def test_a_wrong_suppression_does_not_pass_as_another_order_of_ties():
    rng = np.random.default_rng(0)
    graph = tflite.parse(data := ssd_file(rng, False, False, 0.1))
    (node,) = (each for each in graph.layers if isinstance(each.op, NonMaxSuppression))
    node.op = replace(node.op, overlap=0.9)
    samples = [np.float32(rng.integers(0, 4, (6, 1, 40, 4)) / 4) for _ in range(2)]
    samples[1] += np.linspace(0, 0.1, 40, dtype=np.float32).round(2)[:, None]
    assert compare(oracle.runtime(), data, graph, samples).status == "differs"


def test_ssd_results_are_decoded_in_any_order():
    rng = np.random.default_rng(0)
    graph = tflite.parse(ssd_file(rng, False, False, 0.1))
    sample = [rng.random((1, 40, 4), np.float32) for _ in range(2)]
    (boxes,), (classes,), (scores,), _ = ops.execute(graph, sample)
    graph.outputs = [graph.outputs[at] for at in (2, 0, 3, 1)]
    head = find_head(graph)
    graph.outputs = BoxDecoder.of(head, (), count=8).add(graph.outputs)
    corners, *rest = ops.execute(graph, sample)
    np.testing.assert_allclose(corners, np.clip(boxes[:, [1, 0, 3, 2]], 0, 1) * np.tile(head.size, 2), 1e-6)
    np.testing.assert_equal(rest, [scores, classes])


@pytest.mark.parametrize("as_tflite", [False, True])
def test_a_model_ends_at_named_tensors(tmp_path, as_tflite):
    last = "Neg" if as_tflite else "Det"
    text = f"(float[2, 2] x) => (float[] y) {{ [a] a = Abs(x) [b] b = Exp(a) [c] c = Sqrt(b) y = {last}(c) }}"
    path = onnx_models.saved(onnx_models.model(text), tmp_path)
    if as_tflite:
        data, path = tflite.serialize(open_model(path).graph), tmp_path / "model.tflite"
        path.write_bytes(data)
    opened, x = open_model(path, end_at=["b", "a"]), np.float32([[1, -2], [3, -4]])
    np.testing.assert_allclose(ops.execute(opened.graph, [x]), [np.exp(abs(x)), abs(x)], 1e-6)
    assert len(opened.graph.layers) == 2
    with pytest.raises(InputError, match="names 'bb', which no layer gives") as raised:
        open_model(path, end_at=["bb"])
    assert "'b'" in raised.value.remedy
