"""The float signal operators, spelled with those that a TFLite file can hold."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tinykiln import ops
from tinykiln.formats.spectra import LONGEST_MATRIX, transform_matrix
from tinykiln.graph import Array, ElementType, Graph, Op, Output, TensorType
from tinykiln.ops import signal


@dataclass(frozen=True)
class RfftParts(Op):
    """RFFT2D of [..., 1, samples], and then REAL and IMAG."""

    kind = "RFFT2D"
    length: int

    def infer(self, *inputs: Output) -> Sequence[TensorType]:
        return [TensorType(ElementType.FLOAT32, (*inputs[0].shape[:-1], self.length // 2 + 1))] * 2


class _Spelling:
    def __init__(self, graph: Graph, name: str) -> None:
        self._graph, self._name = graph, name

    def add(self, op: Op, *operands: Output | Array) -> Output:
        inputs = (x if isinstance(x, Output) else self._graph.add_constant(x) for x in operands)
        return self._graph.add(op, *inputs, name=f"{self._name}/{op.kind.lower()}")

    def reshaped(self, x: Output, *shape: int) -> Output:
        return self.add(ops.Reshape(shape), x)

    def frames(self, op: signal.Frame, x: Output) -> Output:
        """As tf.signal.frame does, it gathers the longest pieces that both frames and hops are made of."""
        piece, (*leading, samples) = math.gcd(op.length, op.hop), x.shape
        kept = self.add(ops.Slice((*map(range, leading), range(samples - samples % piece))), x)
        places = np.add.outer(range(0, samples - op.length + 1, op.hop), range(0, op.length, piece)) // piece
        pieces = self.reshaped(kept, *leading, samples // piece, piece)
        return self.add(ops.Gather(len(leading)), pieces, places.astype(np.int32))

    def dense(self, x: Output, weights: Array) -> Output:
        return self.add(ops.FullyConnected(), x, weights, np.zeros(len(weights), np.float32))

    def spectrum(self, op: signal.Rfft, x: Output) -> Output:
        """The runtimes' RFFT2D takes only powers of two. The reader knows another transform by its matrix."""
        shape = (*x.shape[:-1], op.bins)
        if op.length.bit_count() > 1 and op.length <= LONGEST_MATRIX:
            return self.reshaped(self.dense(x, transform_matrix(op.length, x.shape[-1])), *shape, 2)
        parts = self.add(RfftParts(op.length), self.reshaped(x, *x.shape[:-1], 1, x.shape[-1])).node.outputs
        return self.add(ops.Concatenation(len(shape)), *(self.reshaped(part, *shape, 1) for part in parts))

    def hartley(self, z: Output, length: int) -> Output:
        """The real parts less the imaginary, over both halves of [rows, bins, 2]."""
        (rows, bins, _), places = z.shape, np.arange(length)
        real, imaginary = (
            self.add(ops.Slice((range(rows), range(bins), range(i, i + 1))), z) for i in (0, 1)
        )
        both = self.add(
            ops.Concatenation(1), *(self.add(op, real, imaginary) for op in (ops.Sub(), ops.Add()))
        )
        places = np.where(places < bins, places, bins + length - places).astype(np.int32)
        return self.reshaped(self.add(ops.Gather(1), both, places), rows, length)

    def samples(self, op: signal.Irfft, z: Output) -> Output:
        """TFLite has no inverse, but Hartley's transform is its own."""
        factors = np.stack([np.ones(op.bins), 2 * np.arange(op.bins) % op.length > 0], axis=1) / op.length
        rows = self.reshaped(z, math.prod(z.shape[:-2]), op.bins, 2)
        turned = self.hartley(self.add(ops.Mul(), rows, factors.astype(np.float32)), op.length)
        return self.hartley(self.spectrum(signal.Rfft(op.length), turned), op.length)

    def of(self, op: Op, x: Output) -> Output | None:
        match op:
            case signal.Frame():
                return self.frames(op, x)
            case signal.Rfft():
                return self.spectrum(op, x)
            case signal.Irfft():
                return self.samples(op, x)
            case signal.Power():
                return self.add(ops.Sum((len(x.shape) - 1,)), self.add(ops.Square(), x))
            case signal.FilterBank():
                return self.dense(x, op.weights)
        return None


def spell_out_signals(graph: Graph) -> None:
    for node in graph.layers:
        is_float = node.output.element_type is ElementType.FLOAT32
        if is_float and (result := _Spelling(graph, node.name).of(node.op, node.inputs[0])):
            node.output.replace(graph.add(ops.Reshape(node.output.shape), result))
