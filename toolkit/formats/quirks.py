"""Where the TFLite runtimes disagree: which one decides a layer, and how the others compute it."""

import ctypes
import ctypes.util
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from tinykiln import ops
from tinykiln.formats.runtime_worker import LITERT, TFLITE_RUNTIME, TFLM
from tinykiln.graph import Array, ElementType, Graph, Node, Op, Output
from tinykiln.ops.elementwise import NARROW, centred, is_quantized
from tinykiln.ops.fixed_point import Requantization, round_half_away
from tinykiln.ops.softmax import FLAT_TOTAL
from tinykiln.ops.unary import Rescaled, Unary, erfc
from tinykiln.ops.variants import Variant, changed, through_loops

STORED_AS_CONVOLUTION = "stored as a convolution"
"""The annotation of such a dense layer, which meets none of the dense kernel's quirks."""

_INT8, _INT16 = (ElementType.INT8,), (ElementType.INT16,)
_AUTHORITIES: dict[type[Op], tuple[str, tuple[ElementType, ...]]] = {
    **dict.fromkeys((ops.AddN, ops.CumSum, ops.Div, ops.Elu), (TFLM, _INT8)),
    **dict.fromkeys((ops.PRelu, ops.Rsqrt, ops.SquaredDifference), (TFLM, _INT16)),
    ops.Sum: (TFLM, (*_INT8, *_INT16)),
    **dict.fromkeys((ops.Log, ops.Relu0To1, ops.Sqrt), (LITERT, NARROW)),
    **dict.fromkeys((ops.Gelu, ops.Greater, ops.LessEqual, ops.NotEqual), (LITERT, _INT16)),
}
"""With the quantized types of input that tflite-runtime refuses, or gets wrong."""
_WITH_FACTORS = (
    ops.BatchMatMul,
    ops.Div,
    ops.HardSwish,
    ops.Mul,
    ops.PRelu,
    ops.Rsqrt,
    ops.Softmax,
    Rescaled,
)
_IN_C: dict[object, str] = {
    np.exp: "expf",
    np.expm1: "expm1f",
    np.log: "logf",
    np.tanh: "tanhf",
    erfc: "erfcf",
}


def authority(node: Node) -> str:
    """The runtime whose integers the executor gives for this layer."""
    x = node.inputs[0]
    runtime, types = _AUTHORITIES.get(type(node.op), (TFLITE_RUNTIME, ()))
    if is_quantized(x) and x.element_type in types:
        return runtime
    if isinstance(node.op, ops.Sum) and is_quantized(x):
        return LITERT
    widens = isinstance(node.op, ops.Quantize) and x.element_type.size == 1 < node.output.element_type.size
    return TFLM if widens or breaks_tflite_runtime(node) else TFLITE_RUNTIME


def breaks_tflite_runtime(node: Node) -> bool:
    """Its per-channel dense kernel takes the result for a matrix, and silently gives garbage otherwise."""
    if not _is_quantized_dense(node) or len(node.output.shape) == 2:
        return False
    scales = node.inputs[1].quantization
    return scales is not None and len(scales.scales) > 1


def needs_litert(node: Node) -> bool:
    """Whether tflite-runtime's result is no measure. Its quantized SUM is off by many steps."""
    return breaks_tflite_runtime(node) or (
        isinstance(node.op, ops.Sum) and node.output.quantization is not None
    )


def is_approximated(node: Node, runtime: str) -> bool:
    """LiteRT takes int16 RSQRT from a table that is thousands of steps off for small inputs."""
    is_root = isinstance(node.op, ops.Rsqrt) and node.output.element_type is ElementType.INT16
    return is_root and runtime.startswith(LITERT)


def undefined_results(node: Node, operands: Sequence[Array]) -> Array | None:
    """Of stacks: where a quantized DIV shifts by less than 0 or more than 31 bits, which C leaves open."""
    if not (isinstance(op := node.op, ops.Div) and node.output.quantization):
        return None
    rank = len(node.output.shape)
    a, b = centred(node, [x.reshape(len(x), *[1] * (rank + 1 - x.ndim), *x.shape[1:]) for x in operands])
    shifts = op.reciprocals(abs(b))[1] + op.headroom(np.where(b < 0, -a, a))
    shifts -= op.requantization(node).multiplier.exponent
    return np.asarray((shifts < 0) | (shifts > 31))


def aborting_samples(graph: Graph, samples: Sequence[Array], sequence: bool) -> list[int]:
    """Where an 8-bit SOFTMAX is so flat that the reference kernel would shift by more than 31 bits."""
    wide = {
        node: op
        for node in graph.layers
        if isinstance(op := node.op, ops.Softmax)
        and node.output.element_type.size == 1
        and node.output.shape[-1] >= FLAT_TOTAL
    }
    state: dict[Output, Array] | None = {} if sequence else None
    traces = (ops.trace(graph, sample, state) for sample in zip(*samples, strict=True) if wide)
    return [
        number
        for number, values in enumerate(traces)
        if any(op.is_flat(node, values[node.inputs[0]]) for node, op in wide.items())
    ]


def roundings(runtime: str) -> Sequence[Variant]:
    """The ways in which a runtime departs from the authority. A layer's result must be exactly one of them.

    LiteRT and TFLM form in float64 every factor that tflite-runtime forms in float32, and take an int16
    layer without a bias to have 64-bit sums. LiteRT also scales a dense layer's sums with one rounding, and
    rescales int16 before EQUAL. All of them fill their tables from the system's C library.
    """
    ways = {
        TFLITE_RUNTIME: (_with_system_functions,),
        LITERT: (_as_in_litert, _with_long_sums, _in_float64),
        TFLM: (_with_long_sums, _in_float64),
    }
    return [through_loops(way) for name in ways if runtime.startswith(name) for way in ways[name]]


@cache
def _c_function(name: str) -> Any:
    function = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else ctypes.util.find_library("m"))[name]
    function.argtypes, function.restype = [ctypes.c_float], ctypes.c_float
    return np.vectorize(lambda x: function(float(x)), otypes=[np.float32])


def _from_c(op: Unary, function: Callable[[Array], Array], x: Array) -> Array:
    """Such a function may be a unit off in the last place, which now and then moves an entry of a table."""
    return (
        np.asarray(_c_function(_IN_C[function])(x)) if function in _IN_C else Unary.rounded(op, function, x)
    )


def _with_system_functions(node: Node) -> Op:
    is_table = isinstance(node.op, ops.Elu | ops.Exp | ops.Gelu | ops.Log | ops.Logistic | ops.Tanh)
    return changed(node.op, rounded=_from_c) if is_table and node.output.quantization else node.op


def _in_float64(node: Node) -> Op:
    op = _with_system_functions(node)
    if op is not node.op or not node.output.quantization:
        return op
    if isinstance(op, ops.Linear):
        return changed(op, real_multipliers=staticmethod(_exact_factors))
    if isinstance(op, _WITH_FACTORS):
        return changed(op, wide_factor_types=NARROW)
    return op


def _exact_factors(node: Node) -> Array:
    x, weights = node.inputs[0].type, node.inputs[1].quantization
    assert weights
    return np.asarray(x.scale * np.array(weights.scales) / node.output.type.scale)


def _with_long_sums(node: Node) -> Op:
    op = _in_float64(node)
    if isinstance(op, ops.Equal):
        return changed(op, rescales_int16=True)
    if not isinstance(op, ops.Linear) or node.output.element_type is not ElementType.INT16:
        return op
    to: Requantization = replace(op.requantization(node), wide=True)
    return changed(op, requantization=staticmethod(lambda node: to))


def _as_in_litert(node: Node) -> Op:
    op = _with_long_sums(node)
    if isinstance(op, ops.Gelu) and node.output.quantization:
        return changed(op, cubic_term=lambda op, x: np.float32(op.CUBIC) * x * x * x)
    if isinstance(op, ops.Elu) and node.output.quantization:
        return changed(op, tabulated=Unary.tabulated)
    return changed(node.op, evaluate=_rounded_once) if _is_quantized_dense(node) else op


def _is_quantized_dense(node: Node) -> bool:
    dense = isinstance(node.op, ops.FullyConnected) and STORED_AS_CONVOLUTION not in node.output.annotations
    return dense and node.output.quantization is not None


def _rounded_once(op: ops.Linear, node: Node, *values: Array) -> Sequence[Array]:
    to = op.requantization(node)
    steps = round_half_away(op.accumulators(node, *values) * _exact_factors(node)) + to.zero_point
    return [np.asarray(np.clip(steps, to.low, to.high)).astype(node.output.element_type.dtype)]
