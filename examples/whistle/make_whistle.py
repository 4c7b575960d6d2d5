"""Writes two synthetic recordings, and trains whistle.onnx on the features that the library will compute."""

import wave
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper, parser
from sklearn.neural_network import MLPClassifier

import tinykiln

HERE = Path(__file__).parent
RATE, HOP = 8000, 160
CLASSES = ("background", "up", "down")
SWEEPS = {"up": (900, 2200), "down": (2200, 900), "background": (1500, 1500)}
"""In Hz. A steady whistle is not to be detected."""
NETWORK = """<ir_version: 8, opset_import: ["": 17]>
whistle (float[1, 180] features) => (float[1, 3] scores) {
    sums = Gemm(features, first_weights, first_bias)
    hidden = Relu(sums)
    logits = Gemm(hidden, second_weights, second_bias)
    scores = Softmax(logits)
}"""
Events = list[tuple[float, float, str]]


def record(kinds: list[str], rng: np.random.Generator) -> tuple[NDArray[np.int16], Events]:
    """A second for each whistle, in noise."""
    sound, events = rng.normal(size=(len(kinds), RATE)) * rng.uniform(0.002, 0.03, (len(kinds), 1)), []
    for second, kind in enumerate(kinds):
        start, length = int(rng.uniform(0.4, 0.5) * RATE), int(rng.uniform(0.25, 0.32) * RATE)
        pitch = np.linspace(*SWEEPS[kind], length) * rng.uniform(0.85, 1.15)
        tone = np.sin(2 * np.pi * np.cumsum(pitch) / RATE) * np.hanning(length) ** 0.3
        sound[second, start : start + length] += rng.uniform(0.1, 0.6) * tone
        if kind != "background":
            events.append((second + start / RATE, second + (start + length) / RATE, kind))
    return (sound.ravel() * 32768).round().astype(np.int16), events


def train(rng: np.random.Generator) -> onnx.ModelProto:
    """A frame has a whistle's class if it ends near the whistle's end. Those on either side are left out."""
    sound, events = record(list(CLASSES) * 100, rng)
    features = tinykiln.compute_features(sound, HERE / "frontend.toml", stream=True)
    ends, labels = np.arange(1, len(features) + 1) * HOP / RATE, np.zeros(len(features), int)
    for _, end, kind in events:
        labels[np.abs(ends - end) < 0.15] = -1
        labels[np.abs(ends - end) < 0.06] = CLASSES.index(kind)
    fitted = MLPClassifier((16,), alpha=0.01, random_state=0).fit(features[labels >= 0], labels[labels >= 0])
    model = parser.parse_model(NETWORK)
    for layer, weights, bias in zip(("first", "second"), fitted.coefs_, fitted.intercepts_, strict=True):
        for name, value in ((f"{layer}_weights", weights), (f"{layer}_bias", bias)):
            model.graph.initializer.append(numpy_helper.from_array(value.astype(np.float32), name))
    return model


def write_recording(name: str, kinds: list[str], rng: np.random.Generator, silence: int = 0) -> Events:
    sound, events = record(kinds, rng)
    with wave.open(str(HERE / name), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes(np.pad(sound, (0, silence)).astype("<i2").tobytes())
    return events


if __name__ == "__main__":
    generator = np.random.default_rng(0)
    onnx.save(train(generator), HERE / "whistle.onnx")
    write_recording("calibration.wav", list(CLASSES), generator, silence=RATE // 2)
    marks = write_recording("recording.wav", ["up", "background", "down", "up"], generator)
    lines = (f"{start:.3f}\t{end:.3f}\t{kind}\n" for start, end, kind in marks)
    (HERE / "recording.txt").write_text("".join(lines), newline="\n")
