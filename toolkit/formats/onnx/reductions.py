"""Reductions, and the softmaxes and normalisations that are built on them."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from tinykiln import ops
from tinykiln.formats.onnx.compose import affine, along, apply, cast, moved, reshaped, sliced
from tinykiln.formats.onnx.layer import Numbers, OnnxLayer, Reader, axes_of, axis_of, ints
from tinykiln.graph import ElementType, Op, Output, require

Axes = tuple[int, ...]
_TINY = float(np.finfo(np.float32).tiny)
_HUGE = float(np.finfo(np.float32).max)


def _over(kind: type[ops.Reduction], x: Output, axes: Iterable[int]) -> Output:
    return apply(kind(axes), x) if (axes := tuple(axes)) else x


def _squared(x: Output) -> Output:
    return apply(ops.Square(), x) if x.element_type is ElementType.FLOAT32 else apply(ops.Mul(), x, x)


def _reduction(compute: Callable[[Output, Axes], Output]) -> Reader:
    def read(
        layer: OnnxLayer, x: Output, axes: Numbers = None, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Output:
        chosen = () if noop_with_empty_axes and not ints(axes) else tuple(sorted(set(axes_of(x, axes))))
        kept = (
            1 if axis in chosen else size
            for axis, size in enumerate(x.shape)
            if keepdims or axis not in chosen
        )
        shape = tuple(kept)
        return reshaped(compute(*_before_unsqueeze(x, chosen)), shape)

    return read


def _before_unsqueeze(x: Output, axes: Axes) -> tuple[Output, Axes]:
    """PyTorch gives a sequence a fourth axis to pool it, which would keep a transpose from cancelling."""
    if not isinstance(x.node.op, ops.Reshape):
        return x, axes
    (source,) = x.node.inputs
    old, new = ([axis for axis, size in enumerate(y.shape) if size != 1] for y in (source, x))
    if [source.shape[axis] for axis in old] != [x.shape[axis] for axis in new]:
        return x, axes
    return source, tuple(axis for axis, renumbered in zip(old, new, strict=True) if renumbered in axes)


def _plain(kind: type[ops.Reduction], of_booleans: type[ops.Reduction] | None = None) -> Reader:
    return _reduction(
        lambda x, axes: _over(
            of_booleans if of_booleans and x.element_type is ElementType.BOOL else kind, x, axes
        )
    )


def _norm(x: Output, axes: Axes, p: int) -> Output:
    if p == 1:
        return _over(ops.Sum, apply(ops.Abs(), x), axes)
    return apply(ops.Sqrt(), _over(ops.Sum, _squared(x), axes))


def _log_sum_exp(x: Output, axes: Axes) -> Output:
    peak = apply(ops.Minimum(), apply(ops.Maximum(), _over(ops.ReduceMax, x, axes), -_HUGE), _HUGE)
    total = _over(ops.Sum, apply(ops.Exp(), apply(ops.Sub(), x, peak)), axes)
    return apply(ops.Add(), apply(ops.Log(), total), peak)


def _arg(kind: type[ops.ArgMax | ops.ArgMin]) -> Reader:
    def read(
        layer: OnnxLayer, x: Output, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Output:
        axis = axis_of(x, axis)
        if select_last_index:
            backward = apply(kind(axis), sliced(x, {axis: range(x.shape[axis])[::-1]}))
            return reshaped(
                cast(apply(ops.Sub(), x.shape[axis] - 1, backward), ElementType.INT64), layer.shape
            )
        return reshaped(apply(kind(axis), x, element_type=ElementType.INT64), layer.shape)

    return read


def _cum_sum(layer: OnnxLayer, x: Output, axis: Output, exclusive: int = 0, reverse: int = 0) -> Output:
    return apply(ops.CumSum(axis_of(x, *ints(axis)), bool(exclusive), bool(reverse)), x)


def _softmax(op: Op) -> Reader:
    def read(layer: OnnxLayer, x: Output, axis: int | None = None) -> Output:
        if layer.opset < 13:
            axis = axis_of(x, 1 if axis is None else axis)
            return reshaped(apply(op, reshaped(x, (*x.shape[:axis], -1))), x.shape)
        axis = axis_of(x, -1 if axis is None else axis)
        return moved(apply(op, moved(x, axis, -1)), -1, axis)

    return read


def _moments(x: Output, axes: Sequence[int]) -> tuple[Output, Output, Output]:
    """The mean, the input less that, and the variance."""
    mean = _over(ops.Mean, x, axes)
    centred = apply(ops.Sub(), x, mean)
    return mean, centred, _over(ops.Mean, _squared(centred), axes)


def _inverse_root(variance: Output, epsilon: float) -> Output:
    return apply(ops.Rsqrt(), affine(variance, 1, epsilon))


def _standardised(x: Output, axes: Sequence[int], epsilon: float) -> Output:
    _, centred, variance = _moments(x, axes)
    return affine(centred, _inverse_root(variance, epsilon))


def _by_channel(x: Output, scale: Output, bias: Output) -> Output:
    shapes = (term.shape if len(term.shape) > 1 else along(x, 1) for term in (scale, bias))
    return affine(x, *map(reshaped, (scale, bias), shapes))


def _batch_normalization(
    layer: OnnxLayer,
    x: Output,
    scale: Output,
    bias: Output,
    mean: Output,
    variance: Output,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Sequence[Output]:
    running = []
    if training_mode:
        own_mean, _, own_variance = _moments(x, (0, *range(2, len(x.shape))))
        own = reshaped(own_mean, (-1,)), reshaped(own_variance, (-1,))
        running = [
            affine(a, momentum, affine(b, 1 - momentum)) for a, b in zip((mean, variance), own, strict=True)
        ]
        mean, variance = own
    gain = affine(scale, _inverse_root(variance, epsilon))
    return [_by_channel(x, gain, apply(ops.Sub(), bias, affine(mean, gain))), *running]


def _instance_normalization(
    layer: OnnxLayer, x: Output, scale: Output, bias: Output, epsilon: float = 1e-5
) -> Output:
    source = x.node.inputs[0] if isinstance(x.node.op, ops.Reshape) else x
    flattened = source != x and len(source.shape) >= len(x.shape) == 3 and source.shape[0] == x.shape[0]
    if flattened and source.shape[1] % x.shape[1] == 0:  # This is how PyTorch writes a group normalisation.
        return reshaped(_group_normalization(layer, source, scale, bias, x.shape[1], epsilon), x.shape)
    return _by_channel(_standardised(x, range(2, len(x.shape)), epsilon), scale, bias)


def _group_normalization(
    layer: OnnxLayer,
    x: Output,
    scale: Output,
    bias: Output,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Output:
    last = moved(x, 1, -1)
    groups = _standardised(
        reshaped(last, (x.shape[0], -1, num_groups, x.shape[1] // num_groups)), (1, 3), epsilon
    )
    # Before opset 21, there is a scale and a bias for each group and not for each channel.
    scaled = affine(groups, reshaped(scale, (num_groups, -1)), reshaped(bias, (num_groups, -1)))
    return moved(reshaped(scaled, last.shape), -1, 1)


def _layer_normalization(
    layer: OnnxLayer,
    x: Output,
    scale: Output,
    bias: Output | None = None,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Sequence[Output]:
    mean, centred, variance = _moments(x, range(axis_of(x, axis), len(x.shape)))
    inverse = _inverse_root(variance, epsilon)
    return [affine(affine(centred, inverse), scale, bias), mean, inverse]


def _rms_normalization(
    layer: OnnxLayer, x: Output, scale: Output, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Output:
    power = _over(ops.Mean, _squared(x), range(axis_of(x, axis), len(x.shape)))
    return affine(affine(x, _inverse_root(power, epsilon)), scale)


def _lp_normalization(layer: OnnxLayer, x: Output, axis: int = -1, p: int = 2) -> Output:
    require(p in (1, 2), f"p must be 1 or 2, not {p}")
    return apply(ops.Div(), x, apply(ops.Maximum(), _norm(x, (axis_of(x, axis),), p), _TINY))


REDUCTIONS: dict[str, Reader] = {
    "ArgMax": _arg(ops.ArgMax),
    "ArgMin": _arg(ops.ArgMin),
    "BatchNormalization": _batch_normalization,
    "CumSum": _cum_sum,
    "GroupNormalization": _group_normalization,
    "InstanceNormalization": _instance_normalization,
    "LayerNormalization": _layer_normalization,
    "LogSoftmax": _softmax(ops.LogSoftmax()),
    "LpNormalization": _lp_normalization,
    "ReduceL1": _reduction(lambda x, axes: _norm(x, axes, 1)),
    "ReduceL2": _reduction(lambda x, axes: _norm(x, axes, 2)),
    "ReduceLogSum": _reduction(lambda x, axes: apply(ops.Log(), _over(ops.Sum, x, axes))),
    "ReduceLogSumExp": _reduction(_log_sum_exp),
    "ReduceMax": _plain(ops.ReduceMax, ops.ReduceAny),
    "ReduceMean": _plain(ops.Mean),
    "ReduceMin": _plain(ops.ReduceMin, ops.ReduceAll),
    "ReduceProd": _plain(ops.ReduceProd),
    "ReduceSum": _plain(ops.Sum),
    "ReduceSumSquare": _reduction(lambda x, axes: _over(ops.Sum, _squared(x), axes)),
    "RMSNormalization": _rms_normalization,
    "Softmax": _softmax(ops.Softmax()),
}
