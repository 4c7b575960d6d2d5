"""Models that take a picture and give fixed outputs, and the tasks that they get with labels."""

import numpy as np

from tinykiln import ops
from tinykiln.flows.pipeline import load
from tinykiln.flows.request import open_request
from tinykiln.formats.tflite import serialize
from tinykiln.graph import ElementType, Graph, TensorType


def giving(*outputs, size=(64, 32), last=None):
    """`size` is the picture's width and height. `last` is an operator that each output goes through."""
    graph = Graph()
    picture = graph.add_input(TensorType(ElementType.FLOAT32, (1, size[1], size[0], 3)), "picture")
    nothing = graph.add(
        ops.Mul(), graph.add(ops.ReduceMax((0, 1, 2, 3)), picture), graph.add_constant(np.float32(0))
    )
    nothing = graph.add(ops.Reshape(()), nothing)
    for number, values in enumerate(outputs):
        x = graph.add(ops.Add(), graph.add_constant(np.float32(values)), nothing, name=f"out{number}")
        graph.outputs.append(graph.add(last, x, name=f"last{number}") if last else x)
    return graph


def loaded(graph, folder, **keywords):
    """The model and its data."""
    (folder / "model.tflite").write_bytes(serialize(graph))
    return load(open_request("deploy", folder / "model.tflite", keywords), None)


def random_corners(rng, count, size=(64, 32)):
    low = rng.uniform(0, 0.6, (count, 2))
    return np.hstack([low, low + rng.uniform(0.1, 0.4, (count, 2))]) * np.tile(size, 2)


def centred(corners):
    return np.concatenate(
        [(corners[..., :2] + corners[..., 2:]) / 2, corners[..., 2:] - corners[..., :2]], -1
    )
