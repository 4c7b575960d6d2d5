"""Functions of a byte or of int16, which the NPU looks up in tables.

Vela has tables for a few functions only, and some of its entries are a step from the reference's. So Vela
is given one of its functions as a stand-in, and that table is then overwritten with the reference's own.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from tinykiln import ops
from tinykiln.graph import Array, ElementType, Graph, Node, Op, Output, Quantization, TensorType
from tinykiln.ops.elementwise import BYTES, is_scalar_constant, sole_byte_operand, tabulate
from tinykiln.targets.ethos_u.vela import Refusal

PIECE = 128
"""The values of int16 that share an entry of a table."""


class _StandIn(Op):
    """Written as the TFLite operator `kind`, whatever its scales."""

    def infer(self, *inputs: Output) -> Sequence[TensorType]:
        return [inputs[0].type]


_BYTE_STAND_INS, _INT16_STAND_INS = (
    [type(kind, (_StandIn,), {"kind": kind})() for kind in kinds]
    for kinds in (("TANH", "LOGISTIC", "HARD_SWISH"), ("EXP", "LOG"))
)


def _knots(node: Node) -> Array | None:
    """Those of an int16 function that the reference interpolates just as the NPU does."""
    op, x = node.op, node.inputs[0]
    if not (isinstance(op, ops.Gelu | ops.Log) and x.element_type is ElementType.INT16 and x.quantization):
        return None
    knots = op.interpolation(node).knots.astype(np.int64)
    return knots if abs(np.diff(knots)).max() < 1 << 15 else None


def is_table(node: Node) -> bool:
    """Whether it is a function of one quantized value that neither a clamp nor a change of sign computes."""
    if _knots(node) is not None:
        return True
    if not isinstance(node.op, ops.Elementwise) or (position := sole_byte_operand(node)) is None:
        return False
    x, result = node.inputs[position], node.output
    if not (
        x.quantization and result.quantization and result.element_type in BYTES and x.shape == result.shape
    ):
        return False
    keeps_scale = _as(x.element_type, result.type).quantization == x.quantization
    return not (keeps_scale and isinstance(node.op, ops.Rectifier | ops.Quantize))


def _as(element_type: ElementType, type: TensorType) -> TensorType:
    """The same real values in a byte of this sign."""
    shift = element_type.limits[0] - type.element_type.limits[0]
    return TensorType(element_type, type.shape, Quantization.per_tensor(type.scale, type.zero_point + shift))


@dataclass
class Tables:
    """Those of one job."""

    constants_of: Callable[[Graph], bytes]
    """What Vela makes of a graph."""

    def __post_init__(self) -> None:
        self._ours: dict[bytes, bytes] = {}
        self._uses = Counter[bytes]()
        self._table_of = cache(self._ask_vela)

    def add(self, node: Node, operands: Sequence[Output]) -> Output:
        """A stand-in for `node` in the operands' graph."""
        (x,) = (operand for operand in operands if not is_scalar_constant(operand))
        if (knots := _knots(node)) is None:
            return self.add_bytes(x, tabulate(node), node.output.type)
        return self.add_pieces(x, knots[:-1], np.diff(knots), node.output.quantization)

    def add_bytes(self, x: Output, values: Array, result: TensorType) -> Output:
        """`values` are those of `result` for each value of `x`, from the least."""
        middle = _as(x.element_type, result)
        shift = middle.zero_point - result.zero_point
        ours = (values.astype(np.int16) + shift).astype(x.element_type.dtype).tobytes()
        y = self._add(_BYTE_STAND_INS, x, middle.quantization, ours)
        if not shift:
            return y
        return x.node.graph.add(
            ops.Quantize(), y, element_type=result.element_type, quantization=result.quantization
        )

    def add_pieces(self, x: Output, starts: Array, rises: Array, result: Quantization | None) -> Output:
        """A function of int16 in 512 straight pieces, from the least."""
        return self._add(_INT16_STAND_INS, x, result, np.stack([starts, rises], 1).astype("<i2").tobytes())

    def _add(self, stand_ins: Sequence[Op], x: Output, result: Quantization | None, ours: bytes) -> Output:
        """The first stand-in with a table that no other function in the job has."""
        for op in stand_ins:
            theirs = self._table_of(op, x.element_type, x.quantization, result)[-len(ours) :]
            if (
                len(theirs) == len(ours)
                and len(set(theirs)) > x.element_type.size**2
                and self._ours.setdefault(theirs, ours) == ours
            ):
                self._uses[theirs] += 1
                return x.node.graph.add(op, x, quantization=result)
        raise Refusal("at these scales, none of Vela's tables can be made to hold it")

    def _ask_vela(
        self, op: Op, type: ElementType, source: Quantization | None, result: Quantization | None
    ) -> bytes:
        graph = Graph()
        x = graph.add_input(TensorType(type, (1, 1, 1, 16), source))
        graph.outputs = [graph.add(op, x, quantization=result, name="table")]
        return self.constants_of(graph)

    def filled(self, constants: bytes) -> bytes:
        """The job's constants, with our tables in place of the stand-ins'."""
        result = bytearray(constants)
        for theirs, ours in self._ours.items():
            places = [at for at in range(0, len(constants), 16) if constants.startswith(theirs, at)]
            if not 1 <= len(places) <= self._uses[theirs]:
                raise Refusal("Vela merges its table with another")
            for at in places:
                result[at : at + len(ours)] = ours
        return bytes(result)
