"""Quantize public float models, run the saved files, print their accuracy, and fail if a floor is missed."""

import argparse
import resource
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tinykiln import ops
from tinykiln.flows.blas import one_blas_thread
from tinykiln.formats import load_model, open_samples
from tinykiln.formats.runtime import Runtime
from tinykiln.formats.tflite import parse, serialize
from tinykiln.graph import Array, Graph
from tinykiln.ops.stacked import stacks_of
from tinykiln.quantize.calibrate import calibrate
from tinykiln.quantize.options import QuantizerSettings, Weights
from tinykiln.quantize.outcome import real_outputs
from tinykiln.quantize.traces import batch_size
from tinykiln.quantize.values import decibels, meant, stored

MODELS = {
    "mlperf_resnet_float.tflite": "cifar10",
    "derived_mlperf_kws_float.tflite": "kws",
    "onnxzoo_mnist8.onnx": "mnist",
    "tflm_mnist_lstm_float.tflite": "mnist",
}
"""Each with the name of its data."""
_MOST_SECONDS, _MOST_BYTES = 600, 2e9


@dataclass(frozen=True)
class AccuracyFloor:
    """On the whole test set."""

    accuracy: float
    agreement: float = 0.0
    weights: Weights = "int8"


FLOORS = {
    "mlperf_resnet_float.tflite": AccuracyFloor(0.875, 0.98),
    "derived_mlperf_kws_float.tflite": AccuracyFloor(0.916, 0.98),
    "onnxzoo_mnist8.onnx": AccuracyFloor(0.98, 0.98),
    "tflm_mnist_lstm_float.tflite": AccuracyFloor(0.972, 0.98),
}
TUNED_FLOORS = {
    "mlperf_resnet_float.tflite": AccuracyFloor(0.85, weights="int4"),
    "derived_mlperf_kws_float.tflite": AccuracyFloor(0.91, weights="int4"),
    "tflm_mnist_lstm_float.tflite": FLOORS["tflm_mnist_lstm_float.tflite"],
}


@dataclass(frozen=True)
class Accuracy:
    file: bytes
    graph: Graph
    """As read from the file."""
    inputs: list[Array]
    scores: list[Array]
    """The runtime's, for each of the inputs."""
    before: float
    after: float
    agreement: float
    snr_db: float
    seconds: float
    """Of CPU time, to calibrate and quantize."""


@one_blas_thread()
def accuracy(
    corpus: Path, model: str, runtime: Runtime, settings: QuantizerSettings | None = None
) -> Accuracy:
    def part(name: str) -> tuple[list[list[Array]], Array]:
        samples = open_samples(corpus / "data" / f"{MODELS[model]}_{name}.npz", graph)
        return list(samples), np.asarray(samples.labels)

    graph = load_model(corpus / "models" / model)
    (calibration, _), (test, labels) = part("calib"), part("test")
    settings, start = settings or QuantizerSettings(), time.process_time()
    saved = serialize(calibrate(graph, calibration, len(calibration), settings).quantized(settings).graph)
    seconds = time.process_time() - start
    quantized, (_, (output,)) = parse(saved), runtime.load(saved)
    inputs, scores = [stored(x, quantized.inputs[0].type) for (x,) in test], []
    for x in inputs:
        if quantized.updates:
            runtime.load(saved)  # which resets its state
        scores += runtime.run([x], [output.tensor])
    floats = np.concatenate([run[0] for run in map(real_outputs(graph), stacks_of(test, batch_size(graph)))])
    before, after = (np.reshape(each, (len(test), -1)).argmax(axis=1) for each in (floats, scores))
    was, now, alike = (
        float(np.mean(a == b)) for a, b in ((before, labels), (after, labels), (before, after))
    )
    errors = meant(np.stack(scores), quantized.outputs[0].type) - floats
    snr_db = decibels(float(np.square(floats).sum()), float(np.square(errors).sum()))
    return Accuracy(saved, quantized, inputs, scores, was, now, alike, snr_db, seconds)


def misses(found: Accuracy, floor: AccuracyFloor) -> Iterator[str]:
    for what, share, least in (
        ("top-1", found.after, floor.accuracy),
        ("agreement", found.agreement, floor.agreement),
    ):
        if share < least:
            yield f"{what} is {share:.2%}, under {least:.2%}"
    for x, scores in zip(found.inputs[::25], found.scores[::25], strict=True):
        if not np.array_equal(ops.execute(found.graph, [x])[0], scores):
            yield "the runtime and the executor differ"
            break


def _tuning_misses(found: Accuracy, untuned: Accuracy) -> Iterator[str]:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"  {found.seconds:.0f} s of CPU time to quantize, and at most {peak / 1e6:,.0f} MB")
    if found.snr_db <= untuned.snr_db:
        yield "tuning did not lower the outputs' error"
    if found.seconds > _MOST_SECONDS or peak > _MOST_BYTES:
        yield f"it took over {_MOST_SECONDS} s or {_MOST_BYTES / 1e9:g} GB"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("corpus", type=Path, help="holds models/ and data/")
    parser.add_argument("models", nargs="*", help="file names; by default all")
    parser.add_argument("--python", default=sys.executable, help="a Python that has tflite-runtime")
    parser.add_argument("--tune", action="store_true", help="measure tuning, which takes minutes")
    parser.add_argument("--save", type=Path, help="a folder for the quantized models")
    arguments = parser.parse_args()
    floors, failed = TUNED_FLOORS if arguments.tune else FLOORS, False
    if unknown := set(arguments.models) - floors.keys():
        parser.error(f"{min(unknown)} is none of {', '.join(floors)}")

    def measured(model: str, settings: QuantizerSettings) -> Accuracy:
        found = accuracy(arguments.corpus, model, runtime, settings=settings)
        kind = settings.weights + "_tuned" * settings.tune
        print(
            f"{model}, {kind}: {found.before:.2%} to {found.after:.2%} of {len(found.inputs):,} samples "
            f"on {runtime.name}, {found.agreement:.2%} alike, {found.snr_db:.2f} dB",
            flush=True,
        )
        if arguments.save:
            arguments.save.mkdir(parents=True, exist_ok=True)
            (arguments.save / f"{Path(model).stem}_{kind}.tflite").write_bytes(found.file)
        return found

    with closing(Runtime(arguments.python)) as runtime:
        for model in arguments.models or floors:
            floor = floors[model]
            found = untuned = measured(model, QuantizerSettings(weights=floor.weights))
            if arguments.tune:
                found = measured(model, QuantizerSettings(weights=floor.weights, tune=True))
            for miss in (*misses(found, floor), *(_tuning_misses(found, untuned) if arguments.tune else ())):
                print(f"  MISSED: {miss}")
                failed = True
    sys.exit(int(failed))


if __name__ == "__main__":
    main()
