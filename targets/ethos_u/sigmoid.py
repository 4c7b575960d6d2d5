"""int16 LOGISTIC and TANH, bit for bit, from the NPU's tables and its 16-bit arithmetic.

The reference scales its input to a position of 18 bits, and interpolates between knots that are 512 or 256
positions apart. The NPU's own interpolation has only 7 bits of fraction, so its tables only look up. For each
segment between two knots they give a slope, an anchor where the line is a whole number, and that number:

    result = level + round((position - anchor) * slope)

No tensor holds the position, which would not fit. Each scale below only sets a multiplier.
"""

import math

import numpy as np

from tinykiln import ops
from tinykiln.graph import Array, Node, Op, Output, Quantization
from tinykiln.ops.tables import sigmoid_knots
from tinykiln.ops.unary import Sigmoidal
from tinykiln.targets.ethos_u.tables import PIECE, Tables

_SLOPE_BITS = 4
"""MUL rounds twice. With these spare bits, the first time changes nothing."""
_BRICK = 16
_LEAST_GAIN, _MOST_GAIN = 1 / 16, 2048


def _gain(op: Sigmoidal, node: Node) -> float:
    """The positions in one step of the input."""
    factor, shift = op.input_scaling(node)
    return math.ldexp(factor, -shift)


def out_of_range(op: Sigmoidal, node: Node) -> str | None:
    if _LEAST_GAIN <= _gain(op, node) <= _MOST_GAIN:
        return None
    return "at this int16 input scale, the NPU's arithmetic cannot give the reference's results"


def _segments(op: Sigmoidal) -> tuple[Array, Array, Array]:
    """The anchors, slopes and levels of 512 segments. An anchor is in 128ths of a segment.

    It lies towards zero from its segment, so that halves round away from zero, as the reference's do.
    """
    bits, (above, below, down) = op.fraction_bits, op.finish
    knots = np.append(sigmoid_knots()[:-1], [op.ceiling >> bits] * 2)
    slopes, back = np.diff(knots), np.arange(PIECE + 1)
    lines = (knots[:-1, None] << bits) - slopes[:, None] * (back << bits) // PIECE
    first = np.argmax(lines % (1 << down) == 0, axis=1)
    anchors, lines = PIECE * np.arange(256) - first, lines[np.arange(256), first]
    return (
        np.concatenate([-anchors[::-1], anchors]),
        np.concatenate([slopes[::-1], slopes]),
        np.concatenate([(below - lines[::-1]) >> down, (above + lines) >> down]),
    )


def add_sigmoidal(op: Sigmoidal, node: Node, x: Output, tables: Tables) -> Output:
    """The NPU pads the channels to whole bricks, which a flatter shape avoids."""
    graph, (rows, rest) = x.node.graph, divmod(math.prod(x.shape), _BRICK)
    if rest or x.shape[-1] % _BRICK == 0:
        return _add(op, node, x, tables)
    width = math.gcd(rows, 64)
    flat = graph.add(ops.Reshape((1, rows // width, width, _BRICK)), x)
    return graph.add(ops.Reshape(x.shape), _add(op, node, flat, tables))


def _add(op: Sigmoidal, node: Node, x: Output, tables: Tables) -> Output:
    graph, unit, gain = x.node.graph, node.output.type.scale, _gain(op, node)
    position, index = 2.0**-15, 2.0**-15 * (1 << op.fraction_bits) / PIECE

    def add(op: Op, scale: float, *operands: Output) -> Output:
        return graph.add(op, *operands, quantization=Quantization.per_tensor(scale, 0))

    def scalar(value: int, scale: float) -> Output:
        return graph.add_constant(np.array(value, np.int16), Quantization.per_tensor(scale, 0))

    def times(factor: float) -> Output:
        """The same stored values at another scale, which Vela allows of a slice and not of a reshape."""
        return add(ops.Slice(tuple(map(range, x.shape))), factor * position, x)

    def look_up(values: Array, scale: float) -> Output:
        """Each finds the segment again, since a table costs nothing at the end of an ADD."""
        segment = add(ops.Add(), index, times(gain), scalar(-1, index / 2))
        return tables.add_pieces(segment, values, np.zeros_like(values), Quantization.per_tensor(scale, 0))

    def rounded(factor: float) -> Output:
        """x * factor, with halves rounded up. MUL does that only from 0.5 to 1."""
        if abs(factor) >= 0.5:
            return add(ops.Mul(), position, times(1), scalar(int(np.sign(factor)), abs(factor)))
        return add(ops.Add(), position, times(factor), scalar(1, factor * position / 2**14))

    anchors, slopes, levels = _segments(op)
    anchor = look_up(anchors, index)
    # Near -1, the product of the fraction would leave 16 bits no room for the distance.
    whole = math.floor(gain) + (_LEAST_GAIN <= gain % 1 < 0.5)
    if whole:
        distance = add(ops.Sub(), position, times(whole), anchor)
        if gain != whole:
            distance = add(ops.Add(), position, distance, rounded(gain - whole))
    else:
        distance = add(ops.Sub(), position, rounded(gain), anchor)
    slope = look_up(slopes << _SLOPE_BITS, unit / position / 2 ** (op.finish[2] + _SLOPE_BITS))
    return add(ops.Add(), unit, add(ops.Mul(), unit, distance, slope), look_up(levels, unit))
