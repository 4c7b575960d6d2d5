"""The layouts that firmware asks for at the model's inputs and outputs."""

from collections.abc import Sequence

from tinykiln.errors import InputError
from tinykiln.graph import FeatureLayout, Graph, Output
from tinykiln.targets.options import EdgeLayout


def with_edge_layouts(graph: Graph, inputs: EdgeLayout | None, outputs: EdgeLayout | None) -> Graph:
    """A layout applies to each edge that is a feature map or a sequence. Vectors have only one."""
    graph = graph.copy()
    if inputs:
        for tensor in _feature_maps(graph.inputs, "input"):
            tensor.set_layout(_layout(tensor, inputs))
    if outputs:
        for tensor in _feature_maps(graph.outputs, "output"):
            tensor.set_layout(_layout(tensor, outputs))
    return graph


def _feature_maps(tensors: Sequence[Output], side: str) -> list[Output]:
    if maps := [tensor for tensor in tensors if len(tensor.shape) in (3, 4)]:
        return maps
    types = ", ".join(str(tensor.type) for tensor in tensors)
    raise InputError(
        f"--{side}-layout applies only to tensors of 3 or 4 axes, and the model's {side}s are {types}.",
        f"Leave out --{side}-layout.",
    )


def _layout(tensor: Output, name: EdgeLayout) -> FeatureLayout:
    shape = tensor.shape
    channels = tensor.annotations.get("channel_axis", len(shape) - 1)
    pixels = [axis for axis in range(1, len(shape)) if axis != channels]
    if name != "nhcwb16":
        return FeatureLayout.ordered(
            shape, (0, *pixels, channels) if name == "bhwc" else (0, channels, *pixels)
        )
    if channels != 3:
        message = (
            f"NHCWB16 needs 4 axes with the channels last, but {tensor.name!r} has {len(shape)} axes with "
            f"the channels on axis {channels}."
        )
        raise InputError(message, "Choose bhwc or bchw.")
    return FeatureLayout.nhcwb16(shape[0], shape[3], shape[1], shape[2])
