import contextlib
import io
import tracemalloc

import numpy as np
import pytest
from PIL import Image

from support.sample_models import edges, load
from tinykiln.errors import InputError
from tinykiln.formats import limits, open_samples

PIXELS = np.random.default_rng(0).integers(0, 256, (5, 6, 3), np.uint8)
PICTURE = Image.fromarray(PIXELS)
GREY = np.asarray(PICTURE.convert("L"))


def only(folder, graph, **keywords):
    return load(folder, graph, **keywords).inputs[0][0, 0]


def test_subfolders_are_classes_and_clutter_is_left_out(tmp_path):
    for name in ("dog/b.PNG", "cat/deep/a.bmp", "dog/a.tiff", ".cache/a.png", "__MACOSX/dog/a.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        PICTURE.save(tmp_path / name)
    for name in (".DS_Store", "dog/._b.PNG", "dog/Thumbs.db", "README.txt", "labels.csv"):
        (tmp_path / name).write_text("clutter")
    samples = open_samples(tmp_path, edges(1, 5, 6, 3))
    np.testing.assert_array_equal([sample[0][0] for sample in samples], [PIXELS] * 3)
    assert (samples.labels.tolist(), samples.label_names) == ([0, 1, 1], ("cat", "dog"))
    assert samples.name_of(2).endswith("b.PNG")
    assert (samples.head(1).labels.tolist(), samples.head(1).label_names) == ([0], ("cat", "dog"))


@pytest.mark.parametrize(
    ("graph", "keywords", "expected"),
    [
        (edges(1, 3, 5, 6, channels_first=True), {}, PIXELS.transpose(2, 0, 1)),
        (edges(1, 3, 5, 6), {}, PIXELS.transpose(2, 0, 1)),
        (edges(1, 1, 5, 6, channels_first=True), {}, GREY[None]),
        (edges(1, 5, 6, 1), {}, GREY[..., None]),
        (edges(1, 5, 6), {}, GREY),
        (edges(1, 5, 6, 3), {"colour": "BGR"}, PIXELS[..., ::-1]),
        (edges(1, 5, 6, 3), {"colour": "gray"}, np.stack([GREY] * 3, -1)),
        (edges(1, 5, 4, 3), {"resize": "crop"}, PIXELS[:, 1:5]),
        (edges(1, 2, 4, 3), {}, np.asarray(PICTURE.resize((4, 2), Image.Resampling.BILINEAR))),
        (edges(1, 5, 6, 3), {"mean": "1,2,3", "std": 2}, (PIXELS - np.array([1, 2, 3])) / 2),
    ],
)
def test_an_image_takes_the_form_of_the_input(tmp_path, graph, keywords, expected):
    PICTURE.save(tmp_path / "a.png")
    np.testing.assert_array_equal(only(tmp_path, graph, **keywords), expected)


def test_orientation_alpha_and_depth_change_nothing(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(GREY)).save(tmp_path / "turned.png", exif=exif)
    Image.fromarray(np.dstack([PIXELS, GREY])).save(tmp_path / "alpha.png")
    Image.fromarray(GREY.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    np.testing.assert_array_equal(load(tmp_path, edges(1, 5, 6)).inputs[0][:, 0], [GREY] * 3)


def test_faults_name_the_image(tmp_path, monkeypatch):
    graph = edges(1, 2, 2, 3)
    with pytest.raises(InputError, match="no samples"):
        load(tmp_path, graph)
    PICTURE.save(tmp_path / "a.png")
    with pytest.raises(InputError, match=r"a\.png: it is 6 by 5 pixels"):
        load(tmp_path, graph, resize="none")
    with pytest.raises(InputError, match="not an image with 1, 3 or 4 channels"):
        load(tmp_path, edges(1, 7))
    for owner, name in ((limits, "IMAGE_PIXELS"), (Image, "MAX_IMAGE_PIXELS")):
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, 10)
            with pytest.raises(InputError, match=r"a\.png: .*pixels.* limit"):
                load(tmp_path, graph)


@pytest.mark.parametrize("suffix", ["png", "jpeg", "bmp", "tiff", "webp"])
def test_a_cut_image_is_refused(tmp_path, suffix):
    PICTURE.save(data := io.BytesIO(), suffix)
    for size in (5, 30, data.tell() // 2):
        (tmp_path / f"a.{suffix}").write_bytes(data.getvalue()[:size])
        with pytest.raises(InputError, match="not an intact image"):
            load(tmp_path, edges(1, 5, 6, 3))


def test_train_and_test_are_not_taken_for_classes(tmp_path):
    for name in ("train/cat", "Test/cat"):
        (tmp_path / name).mkdir(parents=True)
        PICTURE.save(tmp_path / name / "a.png")
    with pytest.raises(InputError, match="not classes"):
        load(tmp_path, edges(1, 5, 6, 3))


def test_a_chunk_that_claims_gigabytes_takes_none(tmp_path):
    Image.new("RGB", (2, 2)).save(path := tmp_path / "a.png")
    path.write_bytes(path.read_bytes()[:-12] + b"\x7f\xff\xff\xffIDAT")
    tracemalloc.start()
    try:
        with contextlib.suppress(InputError):
            load(path, edges(1, 2, 2, 3))
        assert tracemalloc.get_traced_memory()[1] < 2**26
    finally:
        tracemalloc.stop()
