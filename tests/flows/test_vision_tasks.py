"""mAP against faster-coco-eval, mean IoU against scikit-learn, and each form that their labels take."""

import json
from dataclasses import replace

import numpy as np
import pytest
from faster_coco_eval import COCO, COCOeval_faster
from PIL import Image
from sklearn import metrics

from support import cores
from support.detectors import centred, giving, loaded, random_corners
from tinykiln import InputError, ops
from tinykiln.report.pictures import picture_rows

ANCHORS = 42
DETECTOR = giving(np.repeat([[[9]] * 4 + [[0.5]] * 3], ANCHORS, axis=2))
SEGMENTER = giving(np.zeros((1, 32, 64, 4)))
CORNERS, CLASSES = np.array([[10.0, 20, 60, 50], [80, 0, 128, 32]]), [2, 0]
"""In a picture of 128 by 64."""


def task_of(graph, folder, data, **keywords):
    model, dataset = loaded(graph, folder, data=data, **keywords)
    return dataset.task(model)


def scored(task, outputs):
    tally = task.tally()
    for part in np.array_split(outputs, 2):
        tally.add([np.zeros((len(part), 1, 32, 64, 3))], [part])
    return tally.scorecard()


def save_pictures(folder, count, size=(128, 64)):
    folder.mkdir(parents=True)
    for number in range(count):
        Image.new("RGB", size).save(folder / f"{number}.png")


def coco(boxes, names=("c0", "c1", "c2"), ids=(3, 7, 8), size=(128, 64)):
    """`boxes` has a list of (class, corners, is a crowd) for each picture."""
    marks = [
        {
            "image_id": at,
            "category_id": ids[kind],
            "bbox": [*x[:2], *x[2:] - x[:2]],
            "iscrowd": int(crowd),
            "area": 1,
        }
        for at, each in enumerate(boxes)
        for kind, x, crowd in each
    ]
    return {
        "images": [
            {"id": at, "file_name": f"{at}.png", "width": size[0], "height": size[1]}
            for at in range(len(boxes))
        ],
        "annotations": [mark | {"id": at} for at, mark in enumerate(marks, 1)],
        "categories": [{"id": each, "name": name} for each, name in zip(ids, names, strict=True)],
    }


@pytest.mark.parametrize("seed", cores.seeds(4))
def test_map_is_cocos(tmp_path, seed):
    rng, truth, outputs = np.random.default_rng(seed), [], []
    for _ in range(12):
        corners, classes = random_corners(rng, 6), rng.integers(3, size=6)
        truth.append(list(zip(classes, corners, rng.random(6) < 0.15, strict=True))[: rng.integers(7)])
        near, scores = rng.integers(6, size=ANCHORS), rng.integers(0, 20, (ANCHORS, 3)) / 40
        scores[range(ANCHORS), classes[near]] *= 2
        outputs.append([np.hstack([centred(corners[near] + rng.normal(0, 0.6, (ANCHORS, 4))), scores]).T])
    save_pictures(tmp_path / "data", 12, (64, 32))
    (tmp_path / "data" / "boxes.json").write_text(json.dumps(labels := coco(truth, size=(64, 32))))
    task, outputs = task_of(DETECTOR, tmp_path, tmp_path / "data", iou=0.8), np.float32(outputs)
    found = [
        {
            "image_id": at,
            "category_id": (3, 7, 8)[kind],
            "score": float(score),
            "bbox": [*x[:2], *x[2:] - x[:2]],
        }
        for at, each in enumerate(task.decoded([outputs]))
        for kind, x, score in zip(each.classes, each.corners.astype(float), each.scores, strict=True)
    ]
    oracle = COCOeval_faster(known := COCO(labels), known.loadRes(found), "bbox")
    oracle.run()
    card = scored(task, outputs)
    assert 0.02 < card.score < 0.9
    assert [card.figures["map50_95"], card.figures["map50"]] == pytest.approx(oracle.stats[:2], abs=1e-9)
    assert card.figures.keys() == set(task.names)
    qualities = [each.quality for each in card.pictures]
    assert qualities == sorted(qualities)
    assert [x.title for x in picture_rows(card, card)[0].panels] == ["Labels", "Float", "Quantized"]


def test_a_heat_map_is_scored_by_where_its_peaks_lie(tmp_path):
    boxes = [[[0, 0, 0, 20, 20], [0, 57, 25, 59, 27]], [[0, 30, 0, 50, 10], [-1, 0, 0, 0, 0]]]
    np.savez(tmp_path / "data.npz", x=np.zeros((2, 32, 64, 3)), boxes=boxes)
    task = task_of(giving(np.zeros((1, 4, 8, 2)), last=ops.Softmax()), tmp_path, tmp_path / "data.npz")
    chances = np.zeros((2, 1, 4, 8, 2))
    chances[0, 0, [1, 3, 0], [1, 7, 5], 1] = 0.9
    card = scored(task, chances)
    assert card.headline == "f1"
    assert card.figures == pytest.approx(dict.fromkeys(("f1", "box_precision", "box_recall"), 2 / 3))


def write_boxes(root, form):
    """Two pictures, of which the second shows nothing. Gives the keywords."""
    pictures = root / {"beside": "", "roboflow": "", "coco": "val2017", "split": "images/val"}.get(
        form, "images"
    )
    save_pictures(pictures, 2)
    rows = [[kind, *each] for kind, each in zip(CLASSES, centred(CORNERS) / (128, 64, 128, 64), strict=True)]
    if form == "outline":
        rows = [
            [kind, *(x / (128, 64, 128, 64))[[0, 1, 2, 1, 2, 3]]]
            for kind, x in zip(CLASSES, CORNERS, strict=True)
        ]
    text, encoding = "".join(" ".join(map(str, row)) + "\n" for row in rows), "utf-8"
    if form == "windows":
        text, encoding = "\n" + text.replace(" ", "\t").replace(".", ",").replace("\n", "\r\n"), "utf-16"
    marks = coco([[(*each, False) for each in zip(CLASSES, CORNERS, strict=True)], []])
    if form == "roboflow":
        marks["categories"] = [{"id": 0, "name": "all", "supercategory": "none"}] + [
            x | {"supercategory": "all"} for x in marks["categories"]
        ]
    where = {
        "beside": "0.txt",
        "split": "labels/val/0.txt",
        "roboflow": "_annotations.coco.json",
        "coco": "annotations/instances_val2017.json",
        "elsewhere": "other/0.txt",
    }.get(form, "labels/0.txt")
    (root / where).parent.mkdir(parents=True, exist_ok=True)
    (root / where).write_bytes((json.dumps(marks) if where.endswith("json") else text).encode(encoding))
    return {
        "data": root if form == "root" else pictures,
        "annotations": root / "other" if form == "elsewhere" else None,
    }


@pytest.mark.parametrize(
    "form", ["root", "images", "split", "beside", "elsewhere", "outline", "windows", "roboflow", "coco"]
)
def test_every_form_of_boxes_gives_the_same(tmp_path, form):
    task = task_of(DETECTOR, tmp_path, **write_boxes(tmp_path / "set", form))
    assert [each.classes.tolist() for each in task.truth] == [CLASSES, []]
    np.testing.assert_allclose(task.truth[0].corners, CORNERS / 2)


@pytest.mark.parametrize("camera", [None, "rgb888:96x96", "rgb888:128x64"])
@pytest.mark.parametrize("resize", ["stretch", "crop", "letterbox"])
def test_labels_follow_their_picture_into_the_input(tmp_path, resize, camera):
    picture = np.zeros((90, 120, 3), np.uint8)
    picture[10:50, 30:80] = 255
    (tmp_path / "set").mkdir()
    Image.fromarray(picture).save(tmp_path / "set" / "a.png")
    Image.fromarray(picture[..., 0] // 255).save(tmp_path / "set" / "a_mask.png")
    (tmp_path / "set" / "a.txt").write_text(f"0 {55 / 120} {30 / 90} {50 / 120} {40 / 90}")
    flags = {"data": tmp_path / "set", "resize": resize, "frontend": camera, "std": 255}
    model, data = loaded(DETECTOR, tmp_path, task="detect", **flags)
    is_white = next(model.network_inputs(data.samples))[0][0, ..., 0] > 0.6
    rows, columns = np.nonzero(is_white)
    seen = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
    np.testing.assert_allclose(data.task(model).truth[0].corners, [seen], atol=1)
    (mask,) = task_of(SEGMENTER, tmp_path, task="segment", **flags).truth()
    assert metrics.jaccard_score(is_white.ravel(), mask.ravel() == 1) > 0.85
    assert (mask < 0).any() == (resize == "letterbox")


def test_categories_are_matched_by_name_and_others_are_left_out(tmp_path):
    keywords = write_boxes(tmp_path / "set", "coco")
    task = task_of(giving(np.full((1, 6, ANCHORS), 0.5)), tmp_path, labels="C1,c2", **keywords)
    assert task.truth[0].classes.tolist() == [1]
    with pytest.raises(InputError, match="their order in the model is unknown"):
        task_of(giving(np.full((1, 6, ANCHORS), 0.5)), tmp_path, **keywords)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0 35 35 50 30", "0.txt: line 1 has '35', which is not from 0 to 1"),
        ("0 .5 .5 .1 .1\ncat .5 .5 .1 .1", "line 2 is not a class and a box"),
        ("0 .5 .5 .1", "line 1 is not a class and a box"),
        ("3 .5 .5 .1 .1", "has the class 3, but the model has 3 classes"),
    ],
)
def test_bad_yolo_labels_are_named(tmp_path, text, message):
    keywords = write_boxes(tmp_path / "set", "beside")
    (tmp_path / "set" / "0.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        task_of(DETECTOR, tmp_path, **keywords)


@pytest.mark.parametrize(
    ("boxes", "message"),
    [
        ([[[0, 0.1, 0.1, 0.5, 0.5]]] * 2, "not in pixels"),
        ([[[0, 30, 20, 10, 10]]] * 2, "sample 0 is not a class and two corners"),
        ([[0, 1, 2, 3]] * 2, r"the shape \[2, 4\]"),
    ],
)
def test_bad_arrays_of_boxes_are_named(tmp_path, boxes, message):
    np.savez(tmp_path / "data.npz", x=np.zeros((2, 32, 64, 3)), boxes=boxes)
    with pytest.raises(InputError, match=message):
        task_of(DETECTOR, tmp_path, tmp_path / "data.npz")


@pytest.mark.parametrize("form", ["masks", "y", "grey", "palette"])
def test_mean_iou_is_scikit_learns(tmp_path, form):
    rng = np.random.default_rng(0)
    masks, data = np.uint8(rng.choice([0, 1, 3, 255], (3, 32, 64))), tmp_path / "data.npz"
    if form in ("masks", "y"):
        np.savez(data, x=np.zeros((3, 32, 64, 3)), **{form: masks})
    else:
        save_pictures((data := tmp_path / "set") / "images", 3)
        (data / "masks").mkdir()
        for number, mask in enumerate(masks):
            image = Image.fromarray(mask.repeat(2, 0).repeat(2, 1))
            if form == "palette":
                image.putpalette(rng.bytes(768))
            image.save(data / "masks" / f"{number}.png")
    outputs = np.float32(rng.normal(size=(3, 32, 64, 4)) + (masks[..., None] == range(4)))
    card = scored(task_of(SEGMENTER, tmp_path, data), outputs[:, None])
    pair = masks[masks != 255], outputs.argmax(axis=3)[masks != 255]
    assert card.figures["mean_iou"] == pytest.approx(metrics.jaccard_score(*pair, average="macro"))
    assert card.figures["pixel_accuracy"] == pytest.approx(metrics.accuracy_score(*pair))
    assert all(panel.mask for panel in picture_rows(card, replace(card, overlays=()))[0].panels)


def test_white_is_the_class_of_a_mask_in_black_and_white(tmp_path):
    masks = np.uint8(np.random.default_rng(0).choice([0, 255], (2, 32, 64)))
    np.savez(tmp_path / "data.npz", x=np.zeros((2, 32, 64, 3)), masks=masks)
    task = task_of(giving(np.zeros((1, 32, 64, 1))), tmp_path, tmp_path / "data.npz")
    assert scored(task, masks[:, None, ..., None] - 1.0).metrics["iou"] == {"0": 1, "1": 1}
    np.savez(tmp_path / "data.npz", x=np.zeros((2, 32, 64, 3)), masks=masks // 2)
    with pytest.raises(InputError, match="sample 0: its mask has the value 127"):
        task_of(SEGMENTER, tmp_path, tmp_path / "data.npz")
