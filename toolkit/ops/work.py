"""How much a layer asks for, from its shapes alone."""

import math

from tinykiln.graph import Node, Shape
from tinykiln.ops.linear import Conv2D, DepthwiseConv2D
from tinykiln.ops.loop import Loop
from tinykiln.ops.pool import Pool
from tinykiln.ops.products import TransposeConv

_LEAST_WORK = 256
"""What it costs to start a layer, however small."""


def products(node: Node) -> int:
    """Its MACs, without those of a loop's body."""
    return int(node.op.macs(node)) if hasattr(node.op, "macs") else 0


def work(node: Node) -> int:
    """Its products, or the taps of its windows, and the elements that it writes and reads."""
    op, written = node.op, sum(math.prod(x.shape) for x in node.outputs)
    if isinstance(op, Loop):
        return written + (1 if op.is_open_ended else op.trips) * (
            _LEAST_WORK + sum(map(work, op.body.layers))
        )
    inner = written * math.prod(op.window.size) if isinstance(op, Pool) else 0
    return _LEAST_WORK + written + sum(math.prod(x.shape) for x in node.inputs) + inner + products(node)


def reach(node: Node) -> Shape:
    """The feature map that its window slides over, with the padding, and with room for one stride."""
    op = node.op
    if isinstance(op, TransposeConv):
        window, (batch, *sizes, _) = op.window, node.inputs[0].shape
        spread = (sizes[i] * window.stride[i] + window.size[i] + window.before[i] for i in (0, 1))
        return batch, *spread, node.output.shape[3]
    if not isinstance(op, Conv2D | DepthwiseConv2D | Pool):
        return ()
    window, (batch, *sizes, channels) = op.window, node.inputs[0].shape
    padded = (window.before[i] + sizes[i] + window.after[i] for i in (0, 1))
    return batch, *map(max, padded, window.stride, window.dilation), channels
