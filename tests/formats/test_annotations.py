"""Files of boxes, as people and their tools write them."""

import json

import numpy as np
import pytest
from PIL import Image

from support.detectors import giving, loaded
from tinykiln.errors import InputError

DETECTOR = giving(np.repeat([[[9]] * 4 + [[0.5]] * 3], 42, axis=2))
YOLO = "2 0.25 0.5 0.125 0.75\n"
CORNERS = [[12, 4, 20, 28]]
NO_COCO = {"images": [], "annotations": [], "categories": []}
COCO = NO_COCO | {
    "images": [{"id": 1, "file_name": "a.png"}],
    "categories": [{"id": at, "name": name} for at, name in enumerate("abc")],
}


def truth(folder, name, text, **keywords):
    (folder / "set").mkdir(exist_ok=True)
    Image.new("RGB", (64, 32)).save(folder / "set" / "a.png")
    (folder / "set" / name).write_text(text)
    model, data = loaded(DETECTOR, folder, data=folder / "set", **keywords)
    task = data.task(model)
    return task and (task.truth[0].classes.tolist(), task.truth[0].corners.tolist())


@pytest.mark.parametrize("mark", ".,")
@pytest.mark.parametrize("separator", [" ", "  ", "\t", ";", ", "])
def test_yolo_with_any_separator_and_decimal_mark(tmp_path, separator, mark):
    text = "# class x y w h\n\n" + YOLO.replace(".", mark).replace(" ", separator)
    assert truth(tmp_path, "a.txt", text) == ([2], CORNERS)


def test_yolo_with_bare_commas(tmp_path):
    assert truth(tmp_path, "a.txt", YOLO.replace(" ", ",")) == ([2], CORNERS)


@pytest.mark.parametrize("box", [[12, 4, 8, 24], [20, 28, -8, -24], [12, 28, 8, -24]])
def test_a_coco_box_may_be_drawn_from_any_corner(tmp_path, box):
    marks = [{"image_id": 1, "category_id": 2, "bbox": box}]
    assert truth(tmp_path, "a.json", json.dumps(COCO | {"annotations": marks})) == ([2], CORNERS)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "a.json: the file is empty"),
        ("{}", r"a.json: this is not COCO JSON \(images"),
        (json.dumps(NO_COCO), "a.json: it has no labels for the pictures"),
    ],
)
def test_an_empty_coco_file_is_named(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        truth(tmp_path, "a.json", text, annotations=tmp_path / "set" / "a.json")


@pytest.mark.parametrize("coco", [COCO, COCO | {"categories": []}])
def test_coco_may_list_pictures_that_show_nothing(tmp_path, coco):
    assert truth(tmp_path, "a.json", json.dumps(coco)) == ([], [])


def test_a_class_too_large_to_be_one_is_refused(tmp_path):
    with pytest.raises(InputError, match="line 1 is not a class and a box"):
        truth(tmp_path, "a.txt", "1e30 .5 .5 .1 .1")
    np.savez(tmp_path / "a.npz", x=np.zeros((1, 32, 64, 3)), boxes=[[[1e30, 0, 0, 9, 9]]])
    with pytest.raises(InputError, match="is not a class and two corners"):
        loaded(DETECTOR, tmp_path, data=tmp_path / "a.npz")


@pytest.mark.parametrize("shape", [(1, 0, 32), (1, 32, 0), (0, 32), (0, 32, 32), (0,)])
def test_masks_with_no_pixels_are_refused(tmp_path, shape):
    np.savez(tmp_path / "a.npz", x=np.zeros((1, 32, 64, 3)), masks=np.zeros(shape, int))
    with pytest.raises(InputError, match="the masks have the shape"):
        loaded(giving(np.zeros((1, 8, 16, 3))), tmp_path, data=tmp_path / "a.npz")
