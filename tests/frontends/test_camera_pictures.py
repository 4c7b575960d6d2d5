"""The picture that a camera's front end gives, against Pillow's decoders and ONNX Runtime's resizing."""

import itertools

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper
from PIL import Image

from support.cameras import alone, input_of, scene
from support.cores import seeds
from tinykiln import InputError, ops
from tinykiln.formats import SampleOptions, load_samples
from tinykiln.frontends.files import read_camera, read_front_end
from tinykiln.ops.pixels import PIXEL_FORMATS


def decoded(frame, name, width):
    """Pillow rounds RGB565 down, and has YUV only with three bytes for each pixel."""
    height, stride = frame.shape
    if name in ("yuyv", "uyvy"):
        pairs = frame[:, : 2 * width].reshape(height, -1, 4)
        pairs = pairs[..., [0, 1, 3, 2, 1, 3] if name == "yuyv" else [1, 0, 2, 3, 0, 2]]
        return np.asarray(Image.frombytes("YCbCr", (width, height), pairs.tobytes()).convert("RGB"))
    data = frame.view("u2").byteswap() if name == "rgb565be" else frame
    mode, raw = {"rgb888": ("RGB",) * 2, "bgr888": ("RGB", "BGR"), "grey": "LL"}.get(name, ("RGB", "BGR;16"))
    return np.asarray(
        Image.frombytes(mode, (width, height), data.tobytes(), "raw", raw, stride).convert("RGB")
    )


def resized(picture, width, height, interpolation):
    if interpolation == "area":
        fine = picture.repeat(height, 0).reshape(height, len(picture), -1, 3).mean(1)
        return fine.repeat(width, 1).reshape(height, width, -1, 3).mean(2)
    mode = {"bilinear": "linear"}.get(interpolation, interpolation)
    node = helper.make_node(
        "Resize", ["x", "", "", "sizes"], ["y"], mode=mode, nearest_mode="round_prefer_ceil"
    )
    x, y = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in "xy")
    sizes = helper.make_tensor("sizes", TensorProto.INT64, [4], [1, 3, height, width])
    graph = helper.make_graph([node], "resize", x, y, [sizes])
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 18)])
    planes = picture.transpose(2, 0, 1)[None].astype(np.float32)
    return (
        onnxruntime.InferenceSession(model.SerializeToString())
        .run(None, {"x": planes})[0][0]
        .transpose(1, 2, 0)
    )


@pytest.mark.parametrize("seed", seeds(1))
@pytest.mark.parametrize("name", PIXEL_FORMATS)
def test_the_picture_is_within_3_of_255_of_decoding_and_then_resizing(name, seed):
    rng = np.random.default_rng([seed, *name.encode()])
    for interpolation in ("nearest", "bilinear", "area"):
        # Odd targets leave no centre halfway between two pixels, where floats decide for ONNX Runtime.
        (width, height), (columns, rows) = 2 * rng.integers(8, 80, 2), 2 * rng.integers(8, 30, 2) + 1
        width, height = (int(x) | (interpolation == "nearest") for x in (width, height))
        keys = {"pixels": name, "width": width + 6 + width % 2, "height": height + 3, "stride": 520}
        keys |= {"window": [3, 2, width, height], "interpolation": interpolation}
        camera, graph = alone(input_of((1, int(rows), int(columns), 3)), keys)
        picture = scene(rng, keys["width"], keys["height"])
        if "y" in name:  # Colours outside RGB's range are clipped before resizing there, and after it here.
            picture = picture[:, ::2].repeat(2, axis=1)
        frame = camera.frames.of_image(Image.fromarray(picture))
        whole = decoded(frame, name, keys["width"])
        meant = np.asarray(Image.fromarray(picture).convert("L" if name == "grey" else "RGB").convert("RGB"))
        assert np.abs(whole - meant.astype(int)).max() <= (5 if "565" in name else 2)
        expected = resized(whole[2:, 3:][:height, :width], columns, rows, interpolation)
        error = ops.execute(graph, [frame])[0][0] - expected
        assert np.abs(error).max() <= 3
        assert np.abs(error).mean() < 0.75


def test_a_limited_range_has_the_colour_bars_of_bt601():
    bars = {(255, 255, 255): (235, 128, 128), (0, 0, 0): (16, 128, 128), (255, 0, 0): (81, 90, 240)}
    bars |= {(0, 255, 0): (145, 54, 34), (0, 0, 255): (41, 240, 110), (255, 255, 0): (210, 16, 146)}
    _, graph = alone(input_of((1, 6, 2, 3)), {"pixels": "yuyv", "width": 2, "height": 6, "range": "limited"})
    (got,) = ops.execute(graph, [np.array([[y, u, y, v] for y, u, v in bars.values()], np.uint8)])
    assert np.abs(got[0, :, 0] - np.array(list(bars))).max() <= 1


@pytest.mark.parametrize(
    ("x", "options"),
    [
        (((1, 9, 12, 3), "int8", 0.0187, -14), {"mean": (123.7, 116.3, 103.5), "std": (58.4, 57.1, 57.4)}),
        (((1, 3, 9, 12), "float32"), {"mean": (1, 2, 3), "std": (255,), "colour": "bgr"}),
        (((1, 3, 9, 12), "int16", 2**-15, 0), {"std": (255,), "colour": "grey"}),
        (((1, 1, 9, 12), "uint8", 1 / 128, 128), {}),
        (((1, 9, 12), "float32"), {}),
    ],
)
def test_a_frame_of_the_inputs_size_gives_what_an_image_gives_with_no_camera(x, options, tmp_path):
    picture, x = scene(np.random.default_rng(0), 12, 9), input_of(*x)
    if 3 not in x.shape or options.get("colour") == "grey":
        picture = picture[..., :1].repeat(3, axis=2)
    Image.fromarray(picture).save(tmp_path / "a.png")
    plain = options or ({"mean": (128,), "std": (128,)} if x.quantization else {})
    (expected,) = load_samples(tmp_path / "a.png", x.node.graph, SampleOptions(**plain)).inputs
    _, graph = alone(x, {"pixels": "rgb888", "width": 12, "height": 9}, **options)
    np.testing.assert_array_equal(ops.execute(graph, [picture.reshape(9, -1)])[0], expected[0])


@pytest.mark.parametrize(
    ("resize", "size"), list(itertools.product(("stretch", "crop", "letterbox"), ((48, 48), (64, 20))))
)
def test_the_geometry_takes_a_box_back_to_the_frame(resize, size):
    keys = {"pixels": "grey", "width": 160, "height": 120, "window": [10, 4, 140, 100], "border": 0}
    camera, graph = alone(input_of((1, size[1], size[0], 1)), keys, resize=resize)
    frame, geometry = np.zeros((120, 160), np.uint8), camera.frames.geometry
    frame[40:70, 50:100] = 255
    rows, columns = np.nonzero(ops.execute(graph, [frame])[0][0, ..., 0] > 127)
    box = np.array([[columns.min(), rows.min()], [columns.max() + 1, rows.max() + 1]])
    assert (
        abs(box * geometry.scale + geometry.offset - [[50, 40], [100, 70]]) <= np.array(geometry.scale) / 2
    ).all()
    assert resize == "stretch" or geometry.scale[0] == pytest.approx(geometry.scale[1], rel=0.03)


def test_a_letterbox_is_the_same_with_a_camera_and_without(tmp_path):
    Image.new("RGB", (40, 20), (10, 20, 30)).save(tmp_path / "a.png")
    x, expected = input_of((1, 16, 16, 3)), np.full((1, 16, 16, 3), 114)
    expected[:, 4:12] = 10, 20, 30
    (plain,) = load_samples(tmp_path / "a.png", x.node.graph, SampleOptions(resize="letterbox")).inputs
    camera, graph = alone(x, {"pixels": "bgr888", "width": 40, "height": 20}, resize="letterbox")
    (frame,) = load_samples(tmp_path / "a.png", graph, SampleOptions(frames=camera.frames)).inputs
    np.testing.assert_array_equal([plain[0], ops.execute(graph, frame)[0]], [expected, expected])


def frames_in(array, folder, **keys):
    camera, graph = alone(input_of((1, 8, 8, 3)), {"pixels": "rgb565", "width": 10, "height": 6, **keys})
    np.save(folder / "a.npy", array)
    return load_samples(folder / "a.npy", graph, SampleOptions(frames=camera.frames, std=(255,))).inputs[0]


def test_raw_frames_are_taken_as_they_are_in_any_usual_shape(tmp_path):
    rows = np.random.default_rng(0).integers(0, 256, (4, 6, 20), np.uint8)
    padded = np.pad(rows, ((0, 0), (0, 0), (0, 4)))
    forms = [rows.reshape(4, -1), rows.reshape(4, 6, 10, 2), rows.view("<u2"), rows.view(">u2")]
    for array in (rows, *forms, padded, padded.view("<u2"), np.asfortranarray(rows)):
        np.testing.assert_array_equal(frames_in(array, tmp_path, stride=24), padded)
    np.testing.assert_array_equal(frames_in(rows[0], tmp_path), rows[:1])


def test_arrays_of_pictures_become_frames(tmp_path):
    red = np.zeros((2, 7, 9, 3), np.uint8) + np.uint8([255, 0, 0])
    for array in (red, red.transpose(0, 3, 1, 2), red.astype(np.float32), red.astype(np.int64), red[0]):
        assert (frames_in(array, tmp_path).view("<u2") == 0xF800).all()
    for array in (red / 256, red - 128.0, red * np.nan):
        with pytest.raises(InputError, match="whole numbers from 0 to 255"):
            frames_in(array, tmp_path)
    for shape, type in (((2, 12, 20), "u2"), ((2, 6, 22), "u1"), ((2, 12, 20, 2), "u1"), ((), "u1")):
        with pytest.raises(InputError, match="neither frames nor pictures"):
            frames_in(np.zeros(shape, type), tmp_path)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("RGB565:320X240", "rgb565"),
        ("rgb565-be: 320 x 240", "rgb565be"),
        ("YUV422@320x240", "yuyv"),
        ("gray:320x240", "grey"),
    ],
)
def test_the_short_form_is_read_as_people_type_it(text, name):
    frames = read_camera(text).fitted(input_of((1, 8, 8, 3)), SampleOptions()).frames
    assert (frames.pixels.name, frames.width, frames.height) == (name, 320, 240)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("rgb565", "does not give the frame's width and height"),
        ("rgb565:320", "does not give the frame's width and height"),
        ("nv12:320x240", "no pixel format 'nv12'"),
        ("yuyv:321x240", "pairs of pixels"),
        ("grey:0x240", "width cannot be 0"),
        ("grey:99999x240", "width cannot be 99999"),
        ("rgb888:4096x4096", "bytes in a frame"),
        ("stride = 320", "stride cannot be 320"),
        ("stride = 641", "stride cannot be 641"),
        ("window = [0, 0, 321, 240]", "not inside the frame"),
        ("window = [0, 0, 0, 240]", "not inside the frame"),
        ("window = [0, 0, 240]", "window cannot be"),
        ("strides = 640", "no key 'strides'"),
        ("range = 'limited'", "for YUV"),
        ("[[stage]]", "no key 'stage'"),
    ],
)
def test_a_camera_that_cannot_be_is_refused(given, message, tmp_path):
    if "=" in given or "[" in given:
        (tmp_path / "c.toml").write_text(
            f"format = 1\n[camera]\npixels = 'rgb565'\nwidth = 320\nheight = 240\n{given}"
        )
        given = str(tmp_path / "c.toml")
    with pytest.raises(InputError, match=message):
        read_camera(given).fitted(input_of((1, 8, 8, 3)), SampleOptions())


def test_a_model_that_the_camera_does_not_suit_is_refused():
    keys = {"pixels": "grey", "width": 16, "height": 16}
    for x, options, message in (
        (input_of((1, 10)), {}, "pictures of 1 or 3 channels"),
        (input_of((1, 8, 8, 3)), {"resize": "none"}, "the model takes 8x8"),
        (input_of((1, 8, 8, 3), "int8", 1 / 128, 0), {}, "would be clipped"),
        (input_of((1, 8, 8, 3), "int8", 1, -128), {"std": (255,)}, "would leave little"),
    ):
        with pytest.raises(InputError, match=message):
            alone(x, keys, **options)
    with pytest.raises(InputError, match="takes a camera's frames"):
        read_front_end("grey:16x16")
