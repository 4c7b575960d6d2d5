"""Filters over a spectrum's bins, and over time."""

import numpy as np

from tinykiln.graph import ElementType
from tinykiln.ops.signal import Biquads, FilterBank
from tinykiln.targets.codegen.context import KernelContext
from tinykiln.targets.codegen.tir import Code, Expr, cast
from tinykiln.targets.kernel import Candidates, LayerSpec
from tinykiln.targets.kernels.math.long_integers import unsigned
from tinykiln.targets.kernels.signal.vectors import float_cost, long_cost, reading, vectorwise


def _short_product(code: Code, x: Expr, weight: Expr) -> Expr:
    """A uint64, of an unsigned value and 15 bits."""
    if code.backend.long_multiply:
        return cast(x, "uint64") * cast(unsigned(weight), "uint64")
    low, high = (
        cast(part * unsigned(weight), "uint64") for part in (unsigned(x) & 0xFFFF, unsigned(x) >> 16)
    )
    total = low + (high << 16)
    return (
        total + (cast(unsigned(x >> 32) * unsigned(weight), "uint64") << 32)
        if x.ty.dtype.bits > 32
        else total
    )


def filter_bank(spec: LayerSpec) -> Candidates:
    op, type = spec.node.op, spec.inputs[0].type.element_type
    assert isinstance(op, FilterBank)
    (starts, widths), is_float = op.spans, type is ElementType.FLOAT32
    rows = [row[start : start + width] for row, start, width in zip(op.weights, starts, widths, strict=True)]
    weights = np.concatenate([*rows, np.zeros(1, op.weights.dtype)])
    spans = np.stack([starts, widths], axis=1).astype(np.int16 if op.weights.shape[1] < 2**15 else np.int32)

    def term(code: Code, x: Expr, weight: Expr) -> Expr:
        if is_float:
            return x * weight
        if not op.shift:
            return _short_product(code, x, weight)
        below = (unsigned(x) & (1 << op.shift) - 1) * unsigned(weight) >> op.shift
        return _short_product(code, code.let(x >> op.shift), weight) + cast(below, "uint64")

    def body(context: KernelContext, source: Expr, result: Expr) -> None:
        code, table, first = context.code, context.table(spans), context.code.cell(context.constant(weights))
        for band in code.loop(len(spans)):
            bins = code.memory(source + table.load(2 * band) * type.size, type.value)
            own, width = code.memory(first.value, weights.dtype.name), code.let(table.load(2 * band + 1))
            total = code.cell(cast(0, spec.output.type.element_type.value))
            for tap in code.loop(width):
                total.set(total.value + term(code, bins.load(tap), code.let(own.load(tap))))
            context.output.memory(result).store(band, total.value)
            first.set(first.value + width * weights.itemsize)

    each = 2 * float_cost(spec) if is_float else (type.size / 4 + 4 * bool(op.shift)) + long_cost(spec) / 2
    cost = reading(weights, spans) + 14 * len(spans) + (5 + each) * len(weights)
    yield vectorwise(spec, "filter bank", body, cost, 120 + weights.nbytes + spans.nbytes)


def biquads(spec: LayerSpec) -> Candidates:
    """A section at a time, so that its factors stay in registers. It rounds as SciPy's lfilter does."""
    op, count = spec.node.op, spec.inputs[0].layout.shape[-1]
    assert isinstance(op, Biquads)

    def body(context: KernelContext, source: Expr, before: Expr, result: Expr) -> None:
        code, factors = context.code, context.table(np.delete(op.sections, 3, axis=1))
        delays, y, taken = code.memory(before, "float32"), code.memory(result, "float32"), code.cell(source)
        for section in code.loop(len(op.sections)):
            b0, b1, b2, a1, a2 = (factors.load(5 * section + i) for i in range(5))
            first, second = (code.cell(delays.load(2 * section + i)) for i in (0, 1))
            samples = code.memory(taken.value, "float32")
            for at in code.loop(count):
                x = samples.load(at)
                filtered = code.let(first.value + b0 * x)
                first.set(second.value + x * b1 - filtered * a1)
                second.set(x * b2 - filtered * a2)
                y.store(at, filtered)
            y.store(count + 2 * section, first.value)
            y.store(count + 2 * section + 1, second.value)
            taken.set(result)

    cost = len(op.sections) * (20 + count * (5 + 9 * float_cost(spec)))
    yield vectorwise(spec, "biquads", body, cost, 150 + op.sections.nbytes)
