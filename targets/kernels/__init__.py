"""A TIR kernel for each operator."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tinykiln import ops
from tinykiln.graph import Node, Op, Output
from tinykiln.ops.attention import Attention
from tinykiln.ops.camera import ReadFrame
from tinykiln.ops.ranking import NonMaxSuppression, TopK
from tinykiln.ops.ring import RingAdvance, RingWrite
from tinykiln.ops.signed import SIGNED
from tinykiln.ops.trees import TreeEnsemble
from tinykiln.targets.kernel import Candidates, Kernel, LayerSpec
from tinykiln.targets.kernels.camera import read_frame
from tinykiln.targets.kernels.conv.convolution import convolution
from tinykiln.targets.kernels.conv.depthwise import depthwise
from tinykiln.targets.kernels.conv.sweeps import sweeps
from tinykiln.targets.kernels.conv.tap_sum import tap_sum
from tinykiln.targets.kernels.conv.winograd import winograd
from tinykiln.targets.kernels.elementwise.dispatch import pointwise
from tinykiln.targets.kernels.elementwise.loops import ElementFunction
from tinykiln.targets.kernels.generic import plain_linear, plain_slice
from tinykiln.targets.kernels.matrix.attention import attention
from tinykiln.targets.kernels.matrix.batch_matmul import batch_matmul
from tinykiln.targets.kernels.movement import ring
from tinykiln.targets.kernels.movement.bilinear import bilinear
from tinykiln.targets.kernels.movement.indexing import gather, gather_nd, selection, update_slice
from tinykiln.targets.kernels.ranking import suppression, top_k
from tinykiln.targets.kernels.reduce.pool import pool
from tinykiln.targets.kernels.reduce.reduction import arg_extreme, reduction, running_sum
from tinykiln.targets.kernels.reduce.softmax import normalization
from tinykiln.targets.kernels.signal import SIGNAL_KERNELS
from tinykiln.targets.kernels.staged import staged
from tinykiln.targets.kernels.trees import tree_ensemble
from tinykiln.targets.target import Target

ELEMENTWISE: dict[type[Op], Callable[[LayerSpec], ElementFunction]] = {
    kind: pointwise
    for kind in vars(ops).values()
    if isinstance(kind, type) and issubclass(kind, ops.Elementwise)
}

KERNELS: dict[type[Op], Sequence[Callable[[LayerSpec], Candidates]]] = {
    ops.ArgMax: [arg_extreme],
    ops.ArgMin: [arg_extreme],
    ops.AveragePool: [pool],
    ops.BatchMatMul: [batch_matmul],
    ops.Conv2D: [sweeps, convolution, winograd, plain_linear],
    ops.CumSum: [running_sum],
    ops.DepthwiseConv2D: [sweeps, depthwise, plain_linear],
    ops.DynamicUpdateSlice: [update_slice],
    ops.FullyConnected: [sweeps, convolution, plain_linear],
    ops.Gather: [gather],
    ops.GatherNd: [gather_nd],
    ops.L2Normalization: [normalization],
    ops.L2Pool: [pool],
    ops.LogSoftmax: [normalization],
    ops.MaxPool: [pool],
    ops.Mean: [reduction],
    ops.MirrorPad: [selection],
    ops.MixedDense: [convolution, plain_linear],
    ops.ReduceAll: [reduction],
    ops.ReduceAny: [reduction],
    ops.ReduceMax: [reduction],
    ops.ReduceMin: [reduction],
    ops.ReduceProd: [reduction],
    ops.ResizeBilinear: [bilinear],
    ops.ResizeNearest: [selection],
    ops.Slice: [plain_slice],
    ops.Softmax: [normalization],
    ops.Sum: [reduction],
    ops.TapSum: [tap_sum],
    ops.Tile: [selection],
    Attention: [attention],
    ReadFrame: [read_frame],
    NonMaxSuppression: [suppression],
    RingAdvance: [ring.advance],
    RingWrite: [ring.write],
    TopK: [top_k],
    TreeEnsemble: [tree_ensemble],
    **SIGNAL_KERNELS,
}
KERNELS |= {signed: KERNELS[kind] for kind, signed in SIGNED.items()}


def runtime_inputs(node: Node) -> Sequence[Output]:
    """The inputs that a kernel gets as tensors. It packs the others into its constants."""
    if isinstance(node.op, RingWrite):
        return node.inputs[1:]
    return node.inputs[:1] if isinstance(node.op, ops.Linear) else node.inputs


def candidates(spec: LayerSpec) -> Candidates:
    kind = type(spec.node.op)
    if kind in ELEMENTWISE:
        yield from ELEMENTWISE[kind](spec).candidates(spec)
    for family in KERNELS.get(kind, ()):
        for each in family(spec):
            yield from [each] if isinstance(each, str) else _on_flash(each, spec.target)


def _on_flash(kernel: Kernel, target: Target) -> Candidates:
    if 0 < kernel.constants <= target.flash.data_cache and kernel.constants < kernel.counts.flash_bytes:
        kernel = replace(kernel, counts=replace(kernel.counts, flash_bytes=kernel.constants))
    yield kernel
    yield from staged(kernel, target)
