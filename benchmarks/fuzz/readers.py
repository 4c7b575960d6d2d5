"""Every kind of file that users give, other than a model: a small valid one, and the way that it is read."""

import json
import tempfile
import tomllib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import soundfile
from PIL import Image

from benchmarks.fuzz.cases import TESTS, from_tests
from benchmarks.fuzz.documents import mutate, written, zipped
from tinykiln import compile_model, compute_features, ops
from tinykiln.boards import find_board, find_chip
from tinykiln.boards.targets import LARGEST_DESCRIPTION
from tinykiln.boards.toml import MOST_BYTES
from tinykiln.cli.project import flags_by_command
from tinykiln.cli.project_file import read_project
from tinykiln.cores import SLOW_FLASH
from tinykiln.flows import kernel_file
from tinykiln.flows.dataset import load_dataset
from tinykiln.flows.model import Model, load_model_file
from tinykiln.flows.request import open_request
from tinykiln.formats import limits
from tinykiln.formats.samples.images import FORMATS
from tinykiln.formats.tflite import serialize
from tinykiln.frontends.files import PRESETS
from tinykiln.graph import ElementType, Graph, TensorType
from tinykiln.targets.choices import Assumption, ChosenKernel, KernelChoices, KernelSignature
from tinykiln.targets.ethos_u.settings import read_settings
from tinykiln.targets.ethos_u.target import NpuOptions, find_npu
from tinykiln.testing.rack import choose_units

ROOT = TESTS.parent
WHISTLE = ROOT / "examples" / "whistle"
Files = dict[str, bytes]


@dataclass(frozen=True)
class Reader:
    name: str
    """Of its file, which is also the name of the reader."""
    data: bytes
    read: Callable[[Path], object]
    """It only reads: no port is opened, and no command is run."""
    most_bytes: int | None
    """None for a recording, whose limit is on its seconds, and for a pack, whose members each have one."""
    beside: Files = field(default_factory=dict)
    """Other files of its folder, which stay intact."""
    sealed: Callable[[bytes], bytes] = bytes
    """Gives a damaged file the checksum that lets it be read on."""

    def damaged(self, number: int) -> bytes:
        return self.sealed(mutate(self.name, self.data, Random(f"{self.name} {number}")))

    def laid_out(self, folder: Path) -> Path:
        for name, data in (self.beside | {self.name: self.data}).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)
        return folder / self.name


class _Deploy:
    """All that `deploy` does before it compiles, with the file or its folder as the option `key`."""

    def __init__(self, model: str, key: str, *, is_folder: bool = False, **options: Any) -> None:
        """The model and any Path among the options lie in the file's folder."""
        self._key, self._is_folder, self._options = key, is_folder, {"model": Path(model), **options}
        self._model: Model | None = None

    def __call__(self, path: Path) -> object:
        given = {key: path.parent / x if isinstance(x, Path) else x for key, x in self._options.items()}
        given[self._key] = path.parent if self._is_folder else path
        request = open_request("deploy", given.pop("model"), given)
        if not (self._model and self._model.path == request.path and self._key == "data"):
            self._model = load_model_file(request.path, request.options)
        data = load_dataset(self._model, request.options, request.options.data.data)
        return self._model, data, data.task(self._model)


def _classifier(*shape: int) -> Files:
    """Of three classes, with a score for each channel."""
    graph = Graph()
    x = graph.add_input(TensorType(ElementType.FLOAT32, (1, *shape, 3)), "x")
    graph.outputs = [graph.add(ops.ReduceMax(tuple(range(1, len(shape) + 1))), x, name="scores")]
    return {"model.tflite": serialize(graph)}


def _npz(**arrays: Any) -> bytes:
    return zipped({f"{name}.npy": written(partial(np.save, arr=x)) for name, x in arrays.items()})


def _picture(pixels: Any, kind: str = "PNG") -> bytes:
    return written(partial(Image.fromarray(np.asarray(pixels, np.uint8)).save, format=kind))


def _text(name: str, text: str, *rest: Any) -> Reader:
    return Reader(name, text.encode(), *rest)


def _json(name: str, document: object, *rest: Any) -> Reader:
    return _text(name, json.dumps(document, indent=1), *rest)


def _samples() -> Iterator[Reader]:
    pixels, model = np.random.default_rng(0).integers(0, 256, (3, 2, 2, 3)), _classifier(2, 2)
    x, data, most = (pixels / 64).astype(np.float32), _Deploy("model.tflite", "data"), limits.SAMPLE_BYTES
    yield Reader("samples.npy", written(partial(np.save, arr=x)), data, most, model)
    yield Reader("samples.npz", _npz(x=x, y=np.arange(3)), data, most, model)
    yield Reader("names.npz", _npz(x=pixels, y=["cat", "dog", "owl"]), data, most, model)
    yield Reader("targets.npz", _npz(x=x, y=x[:, 0, 0]), data, most, model)
    rows: list[list[object]] = [
        [*(f"p{at}" for at in range(12)), "label"],
        *([*row.flat, at] for at, row in enumerate(x)),
    ]
    yield _text("samples.csv", "".join(",".join(map(str, row)) + "\n" for row in rows), data, most, model)
    readings = (
        f"{at * 10},{a},{b},{c},{('idle', 'shake', 'wave')[at // 4]}\n"
        for at, (a, b, c) in enumerate(x.reshape(-1, 3))
    )
    recording = "time_ms,x,y,z,label\n" + "".join(readings)
    yield _text("recording.csv", recording, _Deploy("model.tflite", "data", hop=1), most, _classifier(3))
    yield _text("stream.csv", recording, _Deploy("model.tflite", "data", stream=1), most, _classifier(3))
    for suffix in (".bmp", ".gif", ".jpg", ".png", ".ppm", ".tif", ".webp"):
        yield Reader(
            f"picture{suffix}",
            _picture(pixels.reshape(3, 4, 3), FORMATS[suffix]),
            data,
            limits.IMAGE_BYTES,
            model,
        )
    labels = _Deploy("model.tflite", "labels")
    yield _text("classes.txt", "tabby cat\ndog\nowl\n", labels, limits.LABEL_BYTES, model)
    yield _text("classes.csv", "index,name\n0,tabby cat\n1,dog\n2,owl\n", labels, limits.LABEL_BYTES, model)
    yield _json("classes.json", ["tabby cat", "dog", "owl"], labels, limits.LABEL_BYTES, model)
    camera = 'format = 1\n\n[camera]\npixels = "yuyv"\nwidth = 16\nheight = 12\nstride = 40\n'
    camera += 'window = [2, 0, 12, 12]\ninterpolation = "bilinear"\nborder = 114\nrange = "limited"\n'
    yield _text("camera.toml", camera, _Deploy("model.tflite", "frontend", std=255), MOST_BYTES, model)
    frames = _npz(x=np.resize(pixels, (2, 12, 40)).astype(np.uint8), y=[0, 2])
    read = _Deploy("model.tflite", "data", frontend=Path("camera.toml"), std=255)
    yield Reader("frames.npz", frames, read, most, model | {"camera.toml": camera.encode()})
    numbers = ", ".join(map(hex, model["model.tflite"]))
    source = f"// The model.\nconst unsigned char model[] = {{\n  {numbers}\n}};\n"
    yield _text("model.cc", source, _Deploy("model.cc", "model"), limits.MODEL_BYTES)


def _annotations() -> Iterator[Reader]:
    giving, picture = from_tests("support.detectors").giving, np.zeros((32, 32, 3), np.uint8)
    detector, segmenter = (
        {"model.tflite": serialize(giving(scores, size=(32, 32))), "0.png": _picture(picture)}
        for scores in (np.repeat([[[9]] * 4 + [[0.5]] * 3], 21, axis=2), np.zeros((1, 8, 8, 3)))
    )
    in_folder = partial(_Deploy, "model.tflite", "data", is_folder=True)
    yolo = "2 0.25 0.5 0.125 0.75\n0 0.5 0.5 0.875 0.5 0.75 0.875\n1 0.75 0.25 0.5 0.375\n"
    yield _text("yolo.txt", yolo, in_folder(), limits.YOLO_BYTES, detector | {"yolo.png": _picture(picture)})
    coco = {
        "images": [{"id": 1, "file_name": "0.png", "width": 64, "height": 64}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 7, "bbox": [4.5, 8, 20, 30], "iscrowd": 0}],
        "categories": [{"id": at, "name": name} for at, name in ((3, "cat"), (7, "dog"), (8, "owl"))],
    }
    yield _json("coco.json", coco, in_folder(), limits.BOX_LABEL_BYTES, detector)
    boxes = _npz(x=[picture], boxes=[[[2, 4.5, 8, 20, 30], [-1, 0, 0, 0, 0]]])
    yield Reader("boxes.npz", boxes, _Deploy("model.tflite", "data"), limits.SAMPLE_BYTES, detector)
    mask = np.resize([0, 1, 2, 255, 1], (32, 32))
    yield Reader("0_mask.png", _picture(mask), in_folder(), limits.IMAGE_BYTES, segmenter)
    masks = _npz(x=[picture], masks=[mask])
    yield Reader("masks.npz", masks, _Deploy("model.tflite", "data"), limits.SAMPLE_BYTES, segmenter)


def _signals() -> Iterator[Reader]:
    model = {name: (WHISTLE / name).read_bytes() for name in ("whistle.onnx", "frontend.toml")}
    whistle = partial(_Deploy, "whistle.onnx", labels="background,up,down", frontend=Path("frontend.toml"))
    sound = partial(soundfile.write, data=soundfile.read(WHISTLE / "recording.wav", 4000)[0], samplerate=8000)
    for kind in ("wav", "flac"):
        yield Reader(f"sound.{kind}", written(partial(sound, format=kind)), whistle("data"), None, model)
    audio, most = model | {"take.wav": written(partial(sound, format="wav"))}, limits.EVENT_LABEL_BYTES
    in_folder = whistle("data", is_folder=True)
    yield _text("take.txt", "0.1\t0.2\tup\n0.25\t0.3\tup\n0.35\t0.45\tdown\n", in_folder, most, audio)
    events = "file,start,end,label\ntake.wav,0.1,0.2,up\ntake.wav,0.25,0.3,up\ntake.wav,0.35,0.45,down\n"
    yield _text("events.csv", events, in_folder, most, audio)
    windows = [{"wav_file": "take.wav", "detection_windows": [[0.1, 0.2], [0.35, 0.45]]}]
    yield _json("mlperf.json", windows, in_folder, most, audio)
    clips = audio | {"other.wav": audio["take.wav"]}
    yield _text("clips.csv", "file,label\ntake.wav,up\nother.wav,down\n", in_folder, most, clips)
    yield Reader("frontend.toml", model["frontend.toml"], whistle("frontend"), MOST_BYTES, model)
    keys = {"probability_cutoff": 0.9, "sliding_window_size": 3, "feature_step_size": 20}
    decided = whistle("decision", threshold="off,0.5,0.5")
    yield _json("wake_word.json", {"version": 2, "micro": keys}, decided, MOST_BYTES, model)


_MOTION = """format = 1
sample_rate = 100
channels = 3
input_scale = 0.001
stage = [
  {kind = "filter", highpass = 0.5, lowpass = 20.0, order = 2},
  {kind = "filter", sections = [[0.5, 0.5, 0.0, 1.0, -0.2, 0.0]]},
  {kind = "pre-emphasis", coefficient = 0.9},
  {kind = "frame", length = 16, hop = 8, centre = true},
  {kind = "remove-dc"},
  {kind = "statistics", values = ["rms", "kurtosis"], bands = [0.0, 10.0, 50.0], fft_size = 16},
  {kind = "normalise", mean = 0.5, std = [1.0, 2.0, 3.0]},
  {kind = "standardise", variance = true},
  {kind = "clip", low = -4.0, high = 4.0},
]
"""
_DENOISER = """format = 1
sample_rate = 8000
continuous = true
stage = [{kind = "frame", length = 4, hop = 2}, {kind = "window"}, {kind = "fft"}, {kind = "magnitude"}]
after = [{kind = "mask"}, {kind = "inverse-fft"}, {kind = "window"}, {kind = "overlap-add"}]
"""


def _stages() -> Iterator[Reader]:
    """Features are computed too, since a file that need not fit a model gets further."""
    samples = np.random.default_rng(0).integers(-9000, 9000, 600)
    yield _text("motion.toml", _MOTION, partial(compute_features, samples[:96].reshape(-1, 3)), MOST_BYTES)
    for name in ("mlperf-kws", "micro-speech"):
        stages = from_tests("support.damage").as_toml(tomllib.loads(PRESETS[name].read_text()))
        yield _text(f"{name}.toml", stages, partial(compute_features, samples), MOST_BYTES)
    yield _text("denoiser.toml", _DENOISER, _Deploy("model.tflite", "frontend"), MOST_BYTES, _classifier(1))


def _hardware() -> Iterator[Reader]:
    for name in ("corstone-300", "nucleo-h743zi"):
        yield Reader(
            f"{name}.toml", (ROOT / "boards" / name / "board.toml").read_bytes(), find_board, MOST_BYTES
        )
    rack = (ROOT / "examples/testing/rack.toml").read_text() + '\n[[unit]]\nport = "COM4"\nbaud = 9600\n'
    yield _text("rack.toml", rack, partial(choose_units, [], []), MOST_BYTES)
    packs = from_tests("support.packs")
    parts = packs.files('Dcore="Cortex-M4" Dfpu="SP_FPU"')
    for name, data in parts.items():
        yield Reader(
            name, data, lambda path: find_chip(packs.CHIP, pack=path.parent), LARGEST_DESCRIPTION, parts
        )
    yield Reader("acme.pack", zipped(parts), lambda path: find_chip(packs.CHIP, pack=path), None)
    npu = find_npu("ethos-u55-128")
    vela = read_settings(NpuOptions(npu)).sections()
    vela = (
        vela.replace("[Memory_Mode.", "[Memory_Mode.Base]\narena_cache_size=65536\n[Memory_Mode.")
        + "inherit=Memory_Mode.Base\n"
    )
    yield _text(
        "vela.ini", vela, lambda path: read_settings(NpuOptions(npu, vela_config=path)), limits.VELA_BYTES
    )


_PROJECT = """format = 1
model = "models/kws.onnx"
board = "nrf52840-dk"
max-ram = "40K"
labels = ["no", "yes"]
input-shape = {audio = [1, 49, 10]}

[deploy]
data = "data/test.npz"
samples = 20
json = true

[compile]
package = ["zephyr"]
"""


def _own_files(folder: Path) -> Iterator[Reader]:
    yield _text("tinykiln.toml", _PROJECT, partial(read_project, commands=flags_by_command()), MOST_BYTES)
    assumption = Assumption(SLOW_FLASH, "cortex-m4")
    choices = KernelChoices(
        assumption, (ChosenKernel("a", assumption, KernelSignature("k", 1, 0, 64), 0, 900),)
    )
    tuned = kernel_file.KernelFile(
        folder / "kernels.json", "0" * 64, "virtual-m4", "cortex-m4", "speed", choices
    )
    tuned.write()
    kernels = Reader(
        tuned.path.name, tuned.path.read_bytes(), kernel_file.read_kernel_file, limits.MANIFEST_BYTES
    )
    yield replace(kernels, sealed=_with_checksum)
    (model := folder / "model.tflite").write_bytes(_classifier(2, 2)["model.tflite"])
    compile_model(model, output=folder / "library", cpu="cortex-m4", labels="cat,dog,owl", std=255)
    files = {path.name: path.read_bytes() for path in (folder / "library").iterdir() if path.is_file()}
    exported = _Deploy("model.tflite", "model", is_folder=True)
    yield Reader("model.json", files["model.json"], exported, limits.MANIFEST_BYTES, files)


def _with_checksum(data: bytes) -> bytes:
    with suppress(ValueError, AttributeError, KeyError, TypeError):
        (contents := json.loads(data)).pop("checksum")
        return json.dumps(contents | {"checksum": kernel_file._checksum(contents)}).encode()
    return data


def readers() -> list[Reader]:
    with tempfile.TemporaryDirectory() as folder:
        return [
            *_samples(),
            *_annotations(),
            *_signals(),
            *_stages(),
            *_hardware(),
            *_own_files(Path(folder)),
        ]
