"""A float model from ONNX's text, quantized with default flags and run on tflite-runtime."""

import numpy as np

import tinykiln
from support import onnx_models, oracle
from tinykiln import ops
from tinykiln.formats import load_model
from tinykiln.formats.tflite import serialize
from tinykiln.quantize.values import meant, stored


class Case:
    """A float model from ONNX's text, with constants drawn for the shapes that are given as tuples."""

    def __init__(self, folder, text, x, *, as_tflite=False, **constants):
        rng = np.random.default_rng(0)
        values = {
            name: rng.normal(0, np.prod(each[1:] if len(each) > 2 else each[0]) ** -0.5, each)
            if isinstance(each, tuple)
            else each
            for name, each in constants.items()
        }
        self.folder, self.x = folder, np.float32(x)
        self.path = onnx_models.saved(onnx_models.model(text, **values), folder)
        self.graph = load_model(self.path)
        if as_tflite:
            self.path = folder / "float.tflite"
            self.path.write_bytes(serialize(self.graph))
        self.samples, self.saved = folder / "x.npz", folder / "q.tflite"
        np.savez(self.samples, x=self.x)

    def quantize(self, **keywords):
        return tinykiln.quantize_model(self.path, calibration=self.samples, output=self.saved, **keywords)

    def edges(self):
        graph = load_model(self.saved)
        return [x.element_type.value for x in graph.inputs + graph.outputs]

    def run(self, x):
        """The float model's first output, and the saved one's."""
        graph, (_, (edge, *_)) = load_model(self.saved), oracle.runtime().load(self.saved.read_bytes())
        x = np.float32(x).reshape(-1, *graph.inputs[0].shape)
        got = [oracle.runtime().run([stored(each, graph.inputs[0].type)], [edge.tensor])[0] for each in x]
        wanted = [ops.execute(self.graph, [each])[0] for each in x]
        return np.stack(wanted), meant(np.stack(got), graph.outputs[0].type)


def noise(*shape, seed=1):
    return np.random.default_rng(seed).normal(size=shape)
