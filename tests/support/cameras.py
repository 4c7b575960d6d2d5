"""Cameras' front ends with no network behind them, and pictures for them."""

import numpy as np
from PIL import Image

from tinykiln.formats import SampleOptions
from tinykiln.frontends.camera import CameraFile, CameraKeys
from tinykiln.graph import ElementType, Graph, Quantization, TensorType


def input_of(shape, type="uint8", scale=1.0, zero_point=0):
    quantization = None if type == "float32" else Quantization.per_tensor(scale, zero_point)
    graph = Graph()
    graph.outputs = [graph.add_input(TensorType(ElementType(type), shape, quantization), "picture")]
    return graph.inputs[0]


def alone(x, keys, **options):
    """The camera for the input `x`, and a graph whose output is what `x` would get."""
    camera, graph = CameraFile("camera", CameraKeys(**keys), b"").fitted(x, SampleOptions(**options)), Graph()
    graph.outputs = [camera.add(graph, x)]
    return camera, graph


def scene(rng, width, height):
    """Smooth colours under sharp blocks of the strongest ones."""
    coarse = Image.fromarray(rng.integers(0, 256, (5, 7, 3), np.uint8))
    picture = np.array(coarse.resize((width, height), Image.Resampling.BICUBIC))
    for x, y in rng.integers(0, (width, height), (12, 2)):
        picture[y : y + height // 5, x : x + width // 5] = 255 * rng.integers(0, 2, 3)
    return picture
