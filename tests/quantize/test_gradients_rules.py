"""Every backward rule against finite differences."""

from dataclasses import dataclass

import numpy as np
import pytest

from support.differences import assert_matches_differences, check_graph
from tinykiln import ops
from tinykiln.graph import ElementType, Graph, Quantization, TensorType
from tinykiln.ops import Activation, Window
from tinykiln.quantize.gradients import Block, Rounding, ScaleOf
from tinykiln.quantize.gradients.table import RULES

COUNT = 3


@dataclass
class Operand:
    shape: tuple
    low: float = -2
    high: float = 2
    type: ElementType = ElementType.FLOAT32
    is_constant: bool = False

    def drawn(self, rng, *leading):
        values = rng.uniform(self.low, self.high, (*leading, *self.shape))
        return np.asarray(values > 0 if self.type is ElementType.BOOL else values, self.type.dtype)


def fixed(*shape):
    return Operand(shape, -1, 1, is_constant=True)


def positive(*shape):
    return Operand(shape, 0.5, 2)


def indices(*shape, is_constant=False):
    return Operand(shape, -3, 5, ElementType.INT32, is_constant)


IMAGE = (2, 5, 6, 2)
WINDOWS = [
    Window(),
    Window((3, 3), before=(1, 1), after=(1, 1)),
    Window((3, 2), stride=(2, 3), before=(0, 1), after=(1, 0)),
    Window((1, 1), stride=(2, 2)),
    Window((5, 5)),
]
DILATED = [
    Window((2, 3), dilation=(3, 2), before=(2, 0), after=(0, 1)),
    Window((3, 2), stride=(2, 1), dilation=(2, 2), before=(1, 1)),
    Window((2, 1), before=(3, 1), after=(0, 2)),
]
UNARY = "Neg Abs Square Sin Cos Erf Exp Elu Gelu Logistic Tanh Sign Ceil Floor Round Relu ReluN1To1 Relu0To1"
BINARY = "Add Sub Mul Maximum Minimum SquaredDifference PRelu"
CASES = [
    *((ops.Conv2D(w), IMAGE, fixed(3, *w.size, 2), fixed(3)) for w in WINDOWS + DILATED),
    *((ops.DepthwiseConv2D(w), IMAGE, fixed(1, *w.size, 2), fixed(2)) for w in WINDOWS + DILATED),
    *((ops.DepthwiseConv2D(w), IMAGE, fixed(1, *w.size, 6), fixed(6)) for w in WINDOWS[1:3]),
    *(
        (ops.TransposeConv(w, size), (2, 3, 2, 2), fixed(3, *w.size, 2), fixed(3))
        for w in WINDOWS[1:4]
        for size in ((3, 2), (8, 9))
    ),
    *((ops.FullyConnected(), shape, fixed(3, 4), fixed(3)) for shape in ((4,), (2, 4), (1, 2, 3, 4))),
    *((pool(w), IMAGE) for pool in (ops.AveragePool, ops.MaxPool, ops.L2Pool) for w in WINDOWS[1:]),
    *(
        case
        for clamp in (Activation.RELU, Activation.RELU6, Activation.RELU_N1_TO_1)
        for case in (
            (ops.Conv2D(WINDOWS[1], activation=clamp), IMAGE, fixed(3, 3, 3, 2), fixed(3)),
            (ops.MaxPool(WINDOWS[2], activation=clamp), IMAGE),
            (ops.AveragePool(WINDOWS[2], activation=clamp), IMAGE),
            (ops.Sub(activation=clamp), Operand((5,), -9, 9), (5,)),
            (ops.Mul(activation=clamp), Operand((5,), -9, 9), (5,)),
            (ops.Div(activation=clamp), Operand((5,), -9, 9), positive(5)),
        )
    ),
    (ops.BatchMatMul(), (2, 1, 3, 4), (3, 4, 2)),
    (ops.BatchMatMul(), (2, 3, 4), fixed(4, 2)),
    *((getattr(ops, name)(), (2, 3)) for name in UNARY.split()),
    *((op, Operand((8,), -8, 8)) for op in (ops.Relu6(), ops.HardSwish())),
    *((op, (2, 3)) for op in (ops.Gelu(True), ops.LeakyRelu(0.2), ops.Cast(ElementType.FLOAT32))),
    *((op, positive(2, 3)) for op in (ops.Log(), ops.Sqrt(), ops.Rsqrt())),
    *(
        (getattr(ops, name)(), *operands)
        for name in BINARY.split()
        for operands in (((2, 1, 3), (4, 1)), ((2, 3), fixed(3)), (fixed(), ()))
    ),
    *((op, positive(2, 3), positive(3)) for op in (ops.Div(), ops.Pow(), ops.FloorDiv(), ops.FloorMod())),
    (ops.AddN(), (2, 3), fixed(2, 3), (2, 3)),
    (ops.Select(), Operand((2, 3), type=ElementType.BOOL), (3,), fixed(2, 1)),
    *(
        (reduction(axes), (2, 3, 2))
        for reduction in (ops.Sum, ops.Mean, ops.ReduceMax, ops.ReduceMin, ops.ReduceProd)
        for axes in ((0, 2), (1,))
    ),
    *(
        (ops.CumSum(1, exclusive, reverse), (2, 4))
        for exclusive in (False, True)
        for reverse in (False, True)
    ),
    *((op, (2, 4)) for op in (ops.Softmax(0.7), ops.LogSoftmax(), ops.L2Normalization())),
    (ops.Reshape((3, 4)), (2, 6)),
    (ops.Transpose((1, 2, 0)), (2, 3, 4)),
    (ops.Slice((range(1, 2), range(4, -1, -2))), (2, 5)),
    (ops.Concatenation(1), (2, 1), fixed(2, 3), (2, 2)),
    (ops.Pad(((1, 0), (2, 1)), 0.5), (2, 3)),
    (ops.SpaceToBatch((2, 3), ((1, 0), (0, 0))), IMAGE),
    (ops.BatchToSpace((2, 1), ((1, 0), (0, 2))), IMAGE),
    (ops.Tile((2, 1, 3)), (2, 2, 2)),
    (ops.MirrorPad(((1, 0), (2, 1))), (2, 3)),
    *(
        (resize((8, 4), *flags), IMAGE)
        for resize in (ops.ResizeNearest, ops.ResizeBilinear)
        for flags in ((), (True,), (False, True))
    ),
    (ops.Gather(1), (2, 4, 2), indices(2, 3)),
    (ops.Gather(1), (2, 4, 2), indices(2, 3, is_constant=True)),
    (ops.Gather(1), fixed(2, 4, 2), indices(2, 3)),
    (ops.Gather(0), (4,), indices()),
    (ops.Gather(1, batch_dims=1), (2, 4), indices(2, 3)),
    (ops.GatherNd(), (3, 4, 2), indices(5, 2)),
    (ops.DynamicUpdateSlice(), (4, 3), fixed(2, 2), indices(2)),
]
STRAIGHT_THROUGH = {ops.Quantize, ops.Dequantize}


def check_case(op, operands, rng, most=12):
    graph, tensors, batches = Graph(), [], []
    for operand in (x if isinstance(x, Operand) else Operand(x) for x in operands):
        if operand.is_constant:
            tensors.append(graph.add_constant(operand.drawn(rng)))
        else:
            tensors.append(graph.add_input(TensorType(operand.type, operand.shape)))
            batches.append(operand.drawn(rng, COUNT))
    graph.outputs = [graph.add(op, *tensors)]
    return check_graph(graph, batches, rng, most)


def test_every_rule_has_a_case():
    assert {type(op) for op, *_ in CASES} | STRAIGHT_THROUGH == set(RULES)


@pytest.mark.sampled
@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0].kind)
def test_a_rule_matches_finite_differences(case):
    assert check_case(case[0], case[1:], np.random.default_rng(0)) >= 0.75


def gradient_at(op, values):
    graph = Graph()
    x = graph.add_input(TensorType(ElementType.FLOAT32, np.shape(values)))
    y = graph.add(op, x)
    run = Block([y.node], [y]).forward({x: np.float32([values])}, wanted=[x])
    return run.backward([np.ones_like(run.outputs[0])])[x].ravel().tolist()


def test_ties_and_zeros_keep_the_gradient_whole_and_finite():
    assert gradient_at(ops.MaxPool(Window((1, 3))), [[[[0], [1], [1]]]]) == [0, 1, 0]
    assert gradient_at(ops.ReduceMax((0,)), [0, 1, 1]) == [0, 0.5, 0.5]
    assert gradient_at(ops.ReduceProd((1,)), [[2, 0, 3], [0, 0, 3]]) == [0, 6, 0, 0, 0, 0]
    assert gradient_at(ops.Sqrt(), [0, 4]) == [0, 0.25]
    assert gradient_at(ops.Logistic(), [-200, 200]) == [0, 0]


@pytest.mark.parametrize("scale", [0.25, [[0.25], [0.1], [0.5]]])
def test_rounding_matches_differences_with_its_error_held_still(scale):
    rng, graph, scale = np.random.default_rng(0), Graph(), np.array(scale, np.float32)
    x = graph.add_input(TensorType(ElementType.FLOAT32, (3, 4)))
    batch, delta = rng.normal(0, 1.5, (2, COUNT, 3, 4)).astype(np.float32)
    rounding = Rounding(scale, zero_point=2, low=-8, high=7)
    run = Block([], [x]).forward({x: batch}, roundings={x: rounding}, wanted=[x, ScaleOf(x)])
    gradients, nearest = run.backward([delta]), np.rint(batch / scale)
    error, steps = nearest - batch / scale, np.clip(nearest, -10, 5)
    assert 0 < (steps != nearest).mean() < 0.5
    np.testing.assert_array_equal(run.outputs[0], steps * scale)
    np.testing.assert_array_equal(rounding.apply(batch), steps * scale)

    def loss():
        return np.vdot(np.where(steps == nearest, batch.astype(float) / scale + error, steps) * scale, delta)

    assert all(assert_matches_differences(loss, batch, gradients[x], rng, batch.size))
    assert all(assert_matches_differences(loss, scale, gradients[ScaleOf(x)], rng))


def test_quantize_and_dequantize_match_differences_of_their_saturation():
    rng, graph = np.random.default_rng(0), Graph()
    x = graph.add_input(TensorType(ElementType.FLOAT32, (8,)))
    wide = graph.add(ops.Quantize(), x, quantization=Quantization.per_tensor(1 / 64, 64))
    narrow = graph.add(ops.Quantize(), wide, quantization=Quantization.per_tensor(1 / 128))
    graph.outputs = [graph.add(ops.Dequantize(), narrow)]
    batch, delta = rng.normal(0, 2, (2, COUNT, 8)).astype(np.float32)
    run = Block(graph.layers, graph.outputs).forward({x: batch}, wanted=[x])
    np.testing.assert_array_equal(run.outputs[0][0], ops.execute(graph, [batch[0]])[0])

    def loss():
        return np.vdot(np.clip(batch.astype(float), -1, 63 / 64), delta)

    assert all(assert_matches_differences(loss, batch, run.backward([delta])[x], rng, batch.size))
