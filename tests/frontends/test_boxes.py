"""From each kind of head to boxes, against ONNX Runtime's suppression, and from a frame to C."""

import re
import shlex
import shutil

import numpy as np
import pytest
from scipy.special import logit

import tinykiln
from support import needs, onnx_models
from support.application import call
from support.detectors import centred, giving, loaded, random_corners
from tinykiln import InputError, ops
from tinykiln.frontends.class_map import find_class_map
from tinykiln.graph import ElementType, Graph, Quantization, TensorType

EXAMPLE = needs.CHECKOUT / "examples" / "blocks"
SIZE, ANCHORS = (64, 32), 8 * 4 + 4 * 2 + 2


def decoded(model):
    inputs = [np.zeros(x.shape, x.element_type.dtype) for x in model.reference.inputs]
    corners, scores, classes = ops.execute(model.reference, inputs)[-3:]
    assert not corners[classes < 0].any()
    assert not scores[classes < 0].any()
    return np.column_stack([corners, scores, classes])[classes >= 0]


def suppressed(corners, scores, threshold=0.25, overlap=0.45):
    """By ONNX Runtime, with each box's best class."""
    scores = np.where(scores == scores.max(axis=1, keepdims=True), scores, 0)
    text = """(float[1, n, 4] a, float[1, c, n] b) => (int64[k, 3] y) {
        y = NonMaxSuppression(a, b, most, iou, least)
    }"""
    made = onnx_models.model(text, most=[999], iou=[float(overlap)], least=[threshold])
    _, classes, rows = (
        onnx_models.session(made).run(None, {"a": np.float32([corners]), "b": np.float32([scores.T])})[0].T
    )
    found = np.column_stack([corners[rows], scores[rows, classes], classes])
    return found[np.argsort(-found[:, 4])][:20]


@pytest.mark.parametrize("in_shares", [False, True])
@pytest.mark.parametrize("layout", ["columns", "rows", "split", "objectness", "listed"])
def test_yolo_heads_are_found_and_decoded(tmp_path, layout, in_shares):
    rng, count = np.random.default_rng(0), ANCHORS * (3 if layout == "objectness" else 1)
    corners, scores, objectness = (
        random_corners(rng, count),
        rng.random((count, 3)) ** 3,
        rng.random((count, 1)),
    )
    stored = corners / (np.tile(SIZE, 2) if in_shares else 1)
    outputs = {
        "columns": [np.hstack([centred(stored), scores]).T],
        "rows": [np.hstack([centred(stored), scores])],
        "split": [scores.T, centred(stored).T],
        "objectness": [np.hstack([centred(stored), objectness, scores])],
        "listed": [np.column_stack([stored, scores.max(axis=1), scores.argmax(axis=1)])],
    }[layout]
    named = {"decode": "nms-free"} if layout == "listed" else {"task": "detect"}
    model, _ = loaded(giving(*(x[None] for x in outputs)), tmp_path, **named)
    wanted = suppressed(
        corners,
        scores * (objectness if layout == "objectness" else 1),
        0.25,
        1 if layout == "listed" else 0.45,
    )
    np.testing.assert_allclose(decoded(model), wanted, atol=1e-4)


@pytest.mark.parametrize("decode", ["yolov8", "nms-free"])
def test_boxes_take_each_class_its_threshold_and_land_in_the_frame(tmp_path, decode):
    corners, scores = np.array([[0, 4, 20, 12], [40, 8, 70, 20], [30, 8, 34, 20]]), np.diag([0.9, 0.6, 0.7])
    rows = (
        np.hstack([centred(corners), scores])
        if decode == "yolov8"
        else np.column_stack([corners, scores.max(1), range(3)])
    )
    flags = {
        "frontend": "rgb565:320x80",
        "resize": "letterbox",
        "labels": "a,b,c",
        "threshold": "a=0.5,b=0.5,c=0.8",
    }
    model, _ = loaded(giving(np.pad(rows, ((0, 9), (0, 0)))[None]), tmp_path, decode=decode, std=255, **flags)
    np.testing.assert_allclose(
        decoded(model), [[0, 0, 100, 20, 0.9, 0], [200, 0, 320, 60, 0.6, 1]], atol=1e-4
    )


def test_a_heat_map_gives_the_cell_of_each_peak(tmp_path):
    chances = np.zeros((1, 4, 8, 3))
    chances[0, 1, 1:3, 1], chances[0, 2, 3, 1], chances[0, 1, 3, 2], chances[0, 3, 7, 1] = (
        (0.7, 0.9),
        0.8,
        0.75,
        0.6,
    )
    chances[..., 0] = 1 - chances.sum(axis=3)
    graph = giving(np.log(chances + 1e-9), last=ops.Softmax())
    model, data = loaded(graph, tmp_path, task="detect", labels="background,nut,bolt")
    wanted = [[16, 8, 24, 16, 0.9, 0], [24, 8, 32, 16, 0.75, 1], [56, 24, 64, 32, 0.6, 0]]
    np.testing.assert_allclose(decoded(model), wanted, atol=1e-4)
    assert data.class_names == ("nut", "bolt")


def test_mediapipe_boxes_are_shifts_from_their_anchors(tmp_path):
    boxes, logits = [np.zeros((1, n, 16)) for n in (64, 48)], [np.full((1, n, 1), -9.0) for n in (64, 48)]
    fine, coarse = 2 * (1 * 8 + 2) + 1, 6 * (1 * 4 + 3) + 4
    boxes[0][0, fine, :4], boxes[1][0, coarse, :4] = (1, -1, 10, 6), (-2, 0, 8, 8)
    logits[0][0, fine], logits[1][0, coarse] = logit(0.6), logit(0.8)
    model, _ = loaded(giving(boxes[0], logits[0], logits[1], boxes[1]), tmp_path, task="detect")
    np.testing.assert_allclose(decoded(model), [[50, 20, 58, 28, 0.8, 0], [16, 8, 26, 14, 0.6, 0]], atol=1e-4)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"task": "detect", "labels": "a,b"}, "names 2 classes, but as yolov8 the model has 3"),
        ({"task": "detect", "threshold": 25}, "must be from 0 to 1"),
        ({"task": "detect", "smoothing": 3}, "--smoothing does not apply"),
        ({"max_boxes": 5000}, "the limit is 1,000"),
        ({"decode": "ssd"}, "not those of a ssd head"),
        ({"decode": "none", "iou": 0.5}, "--iou does not apply"),
    ],
)
def test_refusals(tmp_path, keywords, message):
    with pytest.raises(InputError, match=message):
        loaded(giving(np.full((1, 7, ANCHORS), 0.5)), tmp_path, **keywords)


def test_raw_grids_are_refused_and_nothing_is_decoded_unasked(tmp_path):
    with pytest.raises(InputError, match="not those of a known detector"):
        loaded(giving(np.full((1, 7, ANCHORS), -3)), tmp_path, task="detect")
    plain = giving(np.full((1, 7, ANCHORS), 0.5))
    assert loaded(plain, tmp_path)[0].chain is None
    assert loaded(plain, tmp_path, frontend="grey:64x32", std=255)[0].decoder.kind == "yolov8"


@pytest.mark.parametrize("shape", [(1, 6, 6, 4), (1, 4, 6, 6), (1, 6, 6, 1)])
@pytest.mark.parametrize("scale", [None, Quantization.per_tensor(0.3, 5)])
def test_a_class_map_is_the_best_channel_or_a_threshold(shape, scale):
    graph, kind = Graph(), ElementType.INT8 if scale else ElementType.FLOAT32
    graph.add_input(TensorType(ElementType.FLOAT32, (1, 6, 6, 3)))
    graph.outputs = [graph.add_input(TensorType(kind, shape, scale))]
    graph.outputs = find_class_map(graph).add(graph.outputs)
    values = np.random.default_rng(0).integers(-9, 9, shape).astype(kind.dtype)
    (found,) = ops.execute(graph, [np.zeros((1, 6, 6, 3), np.float32), values])
    wanted = values.argmax(shape.index(4)) if 4 in shape else values > (5 if scale else 0)
    np.testing.assert_array_equal(found, np.uint8(wanted).reshape(6, 6), strict=True)


@pytest.mark.slow
def test_the_example_prints_its_boxes_under_qemu(tmp_path):
    for name in ("blocks", "whistle"):
        shutil.copytree(EXAMPLE.with_name(name), tmp_path / "examples" / name)
    folder, data = tmp_path / "build" / "blocks", EXAMPLE / "pictures"
    flags = {"task": "detect", "frontend": "rgb565:160x120", "std": 255, "labels": "red,green,blue"}
    result = tinykiln.deploy(
        EXAMPLE / "blocks.onnx", calibration=EXAMPLE / "calibration.npz", data=data, output=folder, **flags
    )
    assert (result.verdict, result.metrics["map50"], result.metrics["f1"]) == ("pass", 1, 1)
    assert "coordinates are computed in float32" in result.quantization.repairs[0]
    assert result.quantization.float_metrics["map50_95"] - result.metrics["map50_95"] < 0.02
    manual = (EXAMPLE / "README.md").read_text().replace("\\\n", "")
    for line in re.findall(r"^    ((?:arm|qemu)-.*)", manual, re.MULTILINE):
        printed = call(*shlex.split(line), cwd=tmp_path)
    assert f"```text\n{printed}```" in manual
    found = sorted([float(x) for x in re.findall(r"[\d.]+", line)[1:]] for line in printed.splitlines())
    np.testing.assert_allclose(
        centred(np.array(found)), np.loadtxt(data / "3.txt")[:, 1:] * (160, 120, 160, 120), atol=2.5
    )
    again = tinykiln.validate(folder, data=data)
    assert (again.verdict, again.metrics) == ("pass", result.metrics)


def test_one_class_needs_no_file_for_its_name(tmp_path):
    _, data = loaded(giving(np.full((1, 5, ANCHORS), 0.5)), tmp_path, task="detect", labels="person")
    assert data.class_names == ("person",)
