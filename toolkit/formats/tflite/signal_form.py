"""The float signal operators, spelled with those that a TFLite file can hold."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tinykiln import ops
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
        return self.add(ops.Gather(len(leading)), pieces, places.ravel().astype(np.int32))

    def parts(self, x: Output, length: int) -> Sequence[Output]:
        rows = self.reshaped(x, math.prod(x.shape[:-1]), 1, x.shape[-1])
        return self.add(RfftParts(length), rows).node.outputs

    def spectrum(self, op: signal.Rfft, x: Output) -> Output:
        columns = (self.reshaped(part, math.prod(part.shape), 1) for part in self.parts(x, op.length))
        return self.add(ops.Concatenation(1), *columns)

    def hartley(self, real: Output, imaginary: Output, length: int) -> Output:
        """The difference of a spectrum's parts, over both of its halves."""
        lower, bins = self.add(ops.Sub(), real, imaginary), real.shape[2]
        both = self.add(ops.Concatenation(2), lower, self.add(ops.Add(), real, imaginary))
        places = np.concatenate([np.arange(bins), bins + np.arange(length - bins, 0, -1)])
        return self.add(ops.Gather(2), both, places.astype(np.int32))

    def samples(self, op: signal.Irfft, z: Output) -> Output:
        """TFLite has no inverse, but Hartley's transform is its own."""
        rows, bins = math.prod(z.shape[:-2]), np.arange(op.bins)
        factors = np.stack([np.ones(op.bins), 2 * bins % op.length > 0]) / op.length
        turned = self.add(ops.Transpose((0, 2, 1)), self.reshaped(z, rows, op.bins, 2))
        scaled = self.add(ops.Mul(), turned, factors.astype(np.float32))
        real, imaginary = (
            self.add(ops.Slice((range(rows), range(i, i + 1), range(op.bins))), scaled) for i in (0, 1)
        )
        real, imaginary = self.parts(self.hartley(real, imaginary, op.length), op.length)
        return self.hartley(real, imaginary, op.length)

    def of(self, op: Op, x: Output) -> Output | None:
        match op:
            case signal.Frame():
                return self.frames(op, x)
            case signal.Rfft():
                return self.spectrum(op, x)
            case signal.Irfft():
                return self.samples(op, x)
            case signal.Power():
                return self.add(
                    ops.Sum((1,)), self.add(ops.Square(), self.reshaped(x, math.prod(x.shape[:-1]), 2))
                )
            case signal.FilterBank():
                rows = self.reshaped(x, math.prod(x.shape[:-1]), x.shape[-1])
                return self.add(ops.FullyConnected(), rows, op.weights, np.zeros(len(op.weights), np.float32))
        return None


def spell_out_signals(graph: Graph) -> None:
    for node in graph.layers:
        is_float = node.output.element_type is ElementType.FLOAT32
        if is_float and (result := _Spelling(graph, node.name).of(node.op, node.inputs[0])):
            node.output.replace(graph.add(ops.Reshape(node.output.shape), result))
