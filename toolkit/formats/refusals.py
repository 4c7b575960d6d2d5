"""Lets an importer carry on past what it lacks, and then name all of it at once."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tinykiln import ops
from tinykiln.errors import InputError, UnsupportedError
from tinykiln.graph import ElementType, Graph, Op, Output, TensorType
from tinykiln.ops.loop import all_nodes
from tinykiln.ops.trees import TreeEnsemble

UNKNOWN_TYPE = TensorType(ElementType.BOOL, ())
UNKNOWN_REMEDY = (
    "Replace those layers with operators that docs/operators.md lists, or end the model before them with "
    "--end-at TENSOR and do the rest in firmware."
)
_REASONS_SHOWN = 8
_KINDS_SHOWN = 12
_NAMES_SHOWN = 3
_NAME_LENGTH = 48


@dataclass(frozen=True)
class Refused(Op):
    """Stands in for a layer that cannot be imported. It is harmless if no output comes to depend on it."""

    kind = "REFUSED"
    reason: str
    remedy: str
    types: tuple[TensorType, ...] = (UNKNOWN_TYPE,)

    def infer(self, *inputs: Output) -> Sequence[TensorType]:
        return self.types


def raise_refusals(graph: Graph) -> None:
    """One error with a line for each of the first reasons, if the graph holds any refused layer."""
    layers: dict[str, list[str]] = defaultdict(list)
    remedies: dict[str, dict[str, None]] = defaultdict(dict)
    for node in graph.nodes:
        if isinstance(node.op, Refused):
            layers[node.op.reason].append(node.name)
            remedies[node.op.reason] |= dict.fromkeys(node.op.remedy.splitlines())
    if not layers:
        return
    # A reason may quote a shape, so one operator can have hundreds. They must not crowd out the others.
    firsts = {_operator(reason): reason for reason in reversed(layers)}.values()
    chosen = sorted(layers, key=lambda reason: reason not in firsts)[:_REASONS_SHOWN]
    lines = [f"  {reason} ({_some(names)})" for reason, names in layers.items() if reason in chosen]
    if rest := [reason for reason in layers if reason not in chosen]:
        count, kinds = sum(len(layers[reason]) for reason in rest), list(dict.fromkeys(map(_operator, rest)))
        lines.append(
            f"  and {count:,} more: {', '.join(kinds[:_KINDS_SHOWN])}{', ...' * (len(kinds) > _KINDS_SHOWN)}"
        )
    advice = list(dict.fromkeys(line for reason in chosen for line in remedies[reason]))
    message = "\n".join(["tinykiln does not support these parts of the model:", *lines])
    raise UnsupportedError(message, "\n".join(advice[:_REASONS_SHOWN]))


def _operator(reason: str) -> str:
    return reason.partition(": ")[0]


def refuse_nan_weights(graph: Graph) -> None:
    """An infinity may be a mask, and a NaN that is only copied may mark a missing value."""
    products, others = (
        (ops.Linear, ops.BatchMatMul),
        (ops.Add, ops.Sub, ops.Mul, ops.Div, ops.PRelu, ops.Gather),
    )
    names = []
    for node in (node for node in all_nodes(graph) if isinstance(node.op, (*products, *others))):
        floats = [x for x in node.inputs if x.is_constant and x.element_type is ElementType.FLOAT32]
        factors = [x for x in floats if isinstance(node.op, products) and x in node.inputs[:2]]
        if any(np.isnan(x.value).any() for x in floats) or any(np.isinf(x.value).any() for x in factors):
            names.append(node.name)
    if names:
        raise InputError(
            f"the weights of {_some(names)} hold NaN or infinite values",
            "Training has probably diverged. Export a checkpoint whose weights are finite.",
        )


def refuse_trees(graph: Graph) -> None:
    """For a model that is to be quantized. A TFLite file cannot hold them."""
    if names := [node.name for node in all_nodes(graph) if isinstance(node.op, TreeEnsemble)]:
        raise UnsupportedError(
            f"Decision trees are not quantized, and the model has them in {_some(names)}.",
            "Leave out --calibration. Trees only compare their inputs, so it would not speed them up.",
        )


def _some(names: list[str]) -> str:
    clipped = (name if len(name) <= _NAME_LENGTH else f"...{name[-_NAME_LENGTH:]}" for name in names)
    shown = ", ".join(map(repr, list(clipped)[:_NAMES_SHOWN]))
    return shown + (f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else "")
