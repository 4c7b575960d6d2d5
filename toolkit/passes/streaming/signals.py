"""Rules for a spectrogram inside a model: framing keeps a history of samples, and the rest goes by frame."""

from dataclasses import replace

from tinykiln.graph import Node
from tinykiln.ops.signal import Frame
from tinykiln.ops.signal.base import SignalOp
from tinykiln.passes.streaming.movement import under_windows
from tinykiln.passes.streaming.pointwise import Operands, Outcome, each_frame
from tinykiln.passes.streaming.pulser import Pulsed, Pulser, refuse


def signal(pulser: Pulser, op: SignalOp, node: Node, operands: Operands) -> Outcome:
    x, *others = operands
    if not isinstance(x, Pulsed) or not all(isinstance(each, Pulsed) for each in others):
        refuse(node, "either all of its inputs are streamed, or none")
    if x.axis < len(x.tensor.shape) - op.axes:
        return [replace(each, axis=x.axis) for each in each_frame(pulser, op, node, operands)]
    if not isinstance(op, Frame) or node.output.shape[x.axis] == 1:
        return None
    spanned = under_windows(pulser, x, node, op.length, op.hop)
    return [spanned.holding(pulser.like(node, op, spanned.tensor))]
