"""The table of scalar microkernels: which serve a layer on a core, and in which sizes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from tinykiln.cores import Core
from tinykiln.graph import ElementType
from tinykiln.targets.backends.arm.depthwise import DepthwiseWriter
from tinykiln.targets.backends.arm.dsp.depthwise import DepthwiseDsp
from tinykiln.targets.backends.arm.dsp.gemm import GemmS8Dsp
from tinykiln.targets.backends.arm.dsp.gemm_int4 import GemmS4DspMasked, GemmS4DspPeeled, GemmS4DspPeeledBytes
from tinykiln.targets.backends.arm.dsp.winograd import WinogradDsp
from tinykiln.targets.backends.arm.fpu import gemv as float_gemv
from tinykiln.targets.backends.arm.fpu import gemv_hybrid
from tinykiln.targets.backends.arm.gemm import GemmWriter
from tinykiln.targets.backends.arm.int4 import OFFSET
from tinykiln.targets.backends.arm.v6m.depthwise import DepthwiseV6m
from tinykiln.targets.backends.arm.v6m.gemm import GemmS8V6m, GemmS8V6mPaired
from tinykiln.targets.backends.arm.v6m.gemm_int4 import GemmS4V6m, GemmS4V6mPaired
from tinykiln.targets.backends.arm.v7m.depthwise import DepthwiseAcross, DepthwiseMla
from tinykiln.targets.backends.arm.v7m.gemm import GemmS8Mla
from tinykiln.targets.backends.arm.v7m.gemm_int4 import GemmS4MlaPaired
from tinykiln.targets.microkernel import cached_writer
from tinykiln.targets.target import DepthwiseFamily, DepthwiseLayer, GemmFamily, GemvFamily
from tinykiln.targets.weights import Filters

_Sizes = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class _Row:
    writer: type[GemmWriter]
    sizes: _Sizes
    unrolls: tuple[int, ...] | Callable[[Filters], tuple[int, ...]]
    inputs: tuple[ElementType, ...] = (ElementType.INT8, ElementType.INT16)
    serves: Callable[[Filters], bool] = lambda filters: True
    refusal: str = ""
    """What to say where it does not serve."""
    widens: bool = False
    paired: bool = False
    short_unrolls: tuple[int, ...] = ()
    stages: bool = False


def _runs_fit(writer: type[GemmWriter]) -> Callable[[Filters], tuple[int, ...]]:
    """A paired microkernel parts its pairs as seldom as the weights allow, or more often for less code."""

    def unrolls(filters: Filters) -> tuple[int, ...]:
        safe = [inputs for inputs in (64, 48, 32, 16, 4) if filters.runs_fit(inputs, 16)]
        return tuple(inputs // writer.chunk for inputs in safe if inputs <= 32 or inputs == safe[0])

    return unrolls


def _can_peel(writer: type[GemmS4DspPeeled], filters: Filters) -> bool:
    excess = OFFSET * -filters.element_type.limits[0] * filters.weights.shape[1]
    return filters.sums_fit(writer.sum_bits) and excess <= writer.most_excess


def _has_int4_dsp(filters: Filters) -> bool:
    return any(row.serves(filters) for row in _DSP_INT4)


def _widening(row: _Row) -> _Row:
    return replace(row, sizes=row.sizes[:2], inputs=_BYTES, widens=True)


_BYTES, _HALFWORDS = (ElementType.INT8,), (ElementType.INT16,)
_MLA = _Row(
    GemmS8Mla,
    ((2, 4), (3, 2), (1, 8), (1, 4), (1, 2), (4, 1), (1, 1)),
    (32, 4),
    short_unrolls=(24, 16, 12, 8, 4),
    stages=True,
)
_MLA_INT4 = replace(_MLA, unrolls=(32, 8), short_unrolls=(16, 8), stages=False)
"""A pass of its loop takes whole words of weights."""
_NARROW, _PEELED, _DSP_UNROLLS = ((4, 1), (1, 1)), ((2, 4), (1, 8), (1, 4)), (16, 6, 2)
_DSP = _Row(GemmS8Dsp, ((2, 4), (3, 2), (1, 8), (1, 4), (1, 2)), _DSP_UNROLLS, stages=True)
_DSP_INT4 = (
    _Row(GemmS4DspPeeled, _PEELED, _DSP_UNROLLS, serves=lambda x: _can_peel(GemmS4DspPeeled, x)),
    _Row(
        GemmS4DspPeeledBytes,
        _PEELED,
        _DSP_UNROLLS,
        serves=lambda x: _can_peel(GemmS4DspPeeledBytes, x) and not _can_peel(GemmS4DspPeeled, x),
    ),
    _Row(
        GemmS4DspMasked,
        ((3, 2), (2, 2), (1, 4), (1, 2)),
        _DSP_UNROLLS,
        serves=lambda x: x.sums_fit(GemmS4DspMasked.sum_bits),
    ),
)

_GEMMS: dict[tuple[str, int], tuple[_Row, ...]] = {
    ("v6m", 8): (
        _Row(GemmS8V6m, ((1, 4),), (8, 4, 1)),
        _Row(
            GemmS8V6mPaired,
            ((4, 1),),
            (8, 1),
            _BYTES,
            lambda x: x.symmetric,
            "a weight is -128, which the paired multiplication cannot take",
            paired=True,
        ),
    ),
    ("v6m", 4): (
        _Row(GemmS4V6m, ((1, 4), (1, 2), (1, 1)), (8, 4, 1)),
        _Row(GemmS4V6mPaired, ((4, 1),), _runs_fit(GemmS4V6mPaired), _BYTES, paired=True),
    ),
    ("thumb2", 8): (_MLA,),
    ("thumb2", 4): (
        _MLA_INT4,
        _Row(GemmS4MlaPaired, ((4, 4),), _runs_fit(GemmS4MlaPaired), _BYTES, paired=True),
    ),
    ("dsp", 8): (_DSP, _widening(_DSP), replace(_MLA, sizes=_NARROW)),
    ("dsp", 4): (
        *_DSP_INT4,
        *map(_widening, _DSP_INT4),
        replace(
            _MLA_INT4,
            sizes=_NARROW,
            serves=_has_int4_dsp,
            refusal="the sums are too large for the four-bit SMLAD microkernels",
        ),
        replace(_MLA_INT4, serves=lambda x: not _has_int4_dsp(x)),
    ),
}
"""By the core's latest feature, and the bits of a weight."""

_WIDEST_ACROSS = 2
"""In a wider row of outputs, a microkernel does better to use each weight again."""
_V6M_REACH = 2048
"""Armv6-M moves a pointer only 255 bytes at a time."""


def _latest_feature(core: Core) -> str:
    return next((each for each in ("dsp", "thumb2") if each in core.features), "v6m")


def gemms(core: Core, filters: Filters) -> Iterator[GemmFamily | str]:
    feature = _latest_feature(core)
    for row in _GEMMS[feature, 4 if filters.int4 else 8]:
        if filters.element_type not in row.inputs:
            continue
        if not row.serves(filters):
            yield from [row.refusal] * bool(row.refusal)
            continue
        yield GemmFamily(
            row.writer.name,
            cached_writer(row.writer),
            row.sizes,
            row.unrolls(filters) if callable(row.unrolls) else row.unrolls,
            row.writer.chunk,
            row.writer.narrowest,
            1,
            row.widens,
            row.paired,
            has_epilogue=feature != "v6m",
            short_unrolls=row.short_unrolls or (() if row.paired else (12, 10, 8, 7, 6, 5, 4, 3, 2, 1)),
            stages=row.stages,
            takes_lines=feature == "dsp",
        )


def depthwise(core: Core, layer: DepthwiseLayer) -> Iterator[DepthwiseFamily | str]:
    def family(writer: type[DepthwiseWriter], *sizes: tuple[int, int]) -> DepthwiseFamily:
        takes_lines = "dsp" in core.features and writer.width == 1
        return DepthwiseFamily(writer.name, cached_writer(writer), sizes, takes_lines=takes_lines)

    feature = _latest_feature(core)
    in_fours = layer.side_by_side >= 4 and layer.filters.short_epilogue(1)
    if feature == "v6m":
        yield replace(
            family(DepthwiseV6m, (6, 3), (5, 3), (4, 3), (2, 3)), has_epilogue=False, reach=_V6M_REACH
        )
    else:
        if feature == "dsp" and not layer.filters.int4 and layer.filters.weights.shape[1] > 1:
            yield replace(family(DepthwiseDsp, (6, 3), (5, 5), (4, 4), (3, 3)), takes_halfwords=True)
            yield family(DepthwiseMla, (6, 3), (5, 3), (3, 3), (1, 4))
        else:
            yield family(DepthwiseMla, (6, 3), (5, 3), (4, 3), (4, 5), (5, 4), (3, 3), (1, 4))
        if in_fours and layer.output_columns <= _WIDEST_ACROSS:
            yield family(DepthwiseAcross, (1, 1))


winograd = cached_writer(WinogradDsp)


def gemv(filters: Filters) -> GemvFamily | None:
    if filters.steps is None:
        return GemvFamily(cached_writer(float_gemv.float_matvec), float_gemv.WIDTH, np.asarray)
    hybrid = cached_writer(gemv_hybrid.hybrid_matvec)
    return (
        GemvFamily(hybrid, float_gemv.WIDTH, gemv_hybrid.packed, gemv_hybrid.UNIT)
        if filters.symmetric
        else None
    )
