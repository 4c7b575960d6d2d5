"""How each TFLite operator is read and written. To add one, give it a line in OPERATORS."""

import re

from tinykiln.errors import UnsupportedError
from tinykiln.formats.refusals import UNKNOWN_REMEDY
from tinykiln.formats.tflite import (
    audio,
    elementwise,
    linear,
    movement,
    ranking,
    recurrent,
    signal_library,
    structure,
)
from tinykiln.formats.tflite.codec import Codec
from tinykiln.formats.tflite.container import custom_name

OPERATORS = {
    **elementwise.CODECS,
    **ranking.CODECS,
    **recurrent.CODECS,
    **structure.CODECS,
    "CONCATENATION": Codec(
        "ConcatenationOptions", movement.read_concatenation, lambda op, node: {"axis": op.axis}
    ),
    "CONV_2D": Codec("Conv2DOptions", linear.read_convolution, linear.convolution_options, version=3),
    "DEPTHWISE_CONV_2D": Codec(
        "DepthwiseConv2DOptions",
        linear.read_depthwise,
        linear.depthwise_options,
        version=3,
    ),
    "FULLY_CONNECTED": Codec(
        "FullyConnectedOptions", linear.read_fully_connected, linear.fully_connected_options, version=5
    ),
    "PAD": Codec(
        "PadOptions", movement.read_pad, operands=movement.pad_operands, written_as=movement.pad_name
    ),
    "PADV2": Codec("PadV2Options", movement.read_pad, operands=movement.pad_operands),
    "RESHAPE": Codec(
        "ReshapeOptions",
        movement.read_reshape,
        operands=lambda op, node: movement.indices(node, op.shape),
        version=1,
    ),
    "SLICE": Codec(
        "SliceOptions", movement.read_slice, operands=movement.slice_operands, written_as=movement.slice_name
    ),
    "SPLIT": Codec("SplitOptions", movement.read_split),
    "SPLIT_V": Codec("SplitVOptions", movement.read_split_v),
    "STRIDED_SLICE": Codec(
        "StridedSliceOptions",
        movement.read_strided_slice,
        movement.strided_slice_options,
        movement.strided_slice_operands,
    ),
    "TRANSPOSE": Codec(
        "TransposeOptions",
        movement.read_transpose,
        operands=lambda op, node: movement.indices(node, op.permutation),
    ),
}
"""By TFLite's name for the operator, which is also the `kind` of ours."""
CUSTOM_READERS = {**audio.READERS, **ranking.READERS, **signal_library.READERS}
CUSTOM = {custom_name(code): Codec("", read) for code, read in CUSTOM_READERS.items()}
OF_CONSTANTS = {"DENSIFY": Codec("DensifyOptions", movement.read_densify)}
"""Operators that only say how a constant is stored, and never become a layer."""

_BUILTINS_ONLY = "converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]"
_FLEX = "it is a TensorFlow operator from SELECT_TF_OPS (Flex), which no microcontroller runs"
_FOREIGN = {
    "custom operator 'ethos-u'": (
        "Vela has already compiled this file",
        "Give the .tflite file from before Vela, with --npu or a board that has one: tinykiln runs Vela.",
    ),
    "custom operator 'edgetpu-custom-op'": (
        "the Edge TPU compiler has already compiled this file",
        "Give the .tflite file from before that compiler.",
    ),
    "custom operator 'FlexTensor(List|Array)": (
        _FLEX,
        "A recurrent layer with an open batch size leaves these. Convert with a fixed batch size, as in "
        f"keras.Input(shape, batch_size=1), and with {_BUILTINS_ONLY}",
    ),
    "custom operator 'Flex": (
        _FLEX,
        f"Replace the layers that need it, or move them out of the model, and convert with {_BUILTINS_ONLY}",
    ),
}


def unknown_operator(name: str) -> UnsupportedError:
    for pattern, (reason, remedy) in _FOREIGN.items():
        if re.match(pattern, name):
            return UnsupportedError(reason, remedy)
    return UnsupportedError("the operator is not supported", UNKNOWN_REMEDY)
