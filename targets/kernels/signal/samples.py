"""The integer steps before the transform: the window, and the shift that fills a frame's headroom."""

from tinykiln.graph import ElementType
from tinykiln.ops.signal import ApplyWindow, Headroom
from tinykiln.targets.codegen.context import KernelContext
from tinykiln.targets.codegen.tir import Code, Expr, cast, clamp, select, spread
from tinykiln.targets.kernel import Candidates, LayerSpec
from tinykiln.targets.kernels.math.long_integers import bit_length, long_product, unsigned
from tinykiln.targets.kernels.signal.vectors import long_cost, reading, strips, vectorwise

_HALVES = 0x0001_0001


def window(spec: LayerSpec) -> Candidates:
    op, type = spec.node.op, spec.output.type.element_type
    assert isinstance(op, ApplyWindow)
    count, is_long = len(op.weights), type is ElementType.INT32
    lanes = 4 if spec.has_vectors and not is_long else 1
    by_halves = is_long and not (spec.backend.long_multiply or op.saturates or op.shift > 16)

    def body(context: KernelContext, source: Expr, result: Expr) -> None:
        code, weights = context.code, context.table(op.weights)
        x, y = code.memory(source, type.value), code.memory(result, type.value)
        for at, width in strips(code, count, lanes):
            a, b = x.load(at, width), weights.load(at, width)
            if by_halves:
                y.store(at, ((a >> 16) * b << 16 - op.shift) + ((a & 0xFFFF) * b >> op.shift))
                continue
            product = (long_product(code, a, b, "int32") if is_long else a * b) >> op.shift
            y.store(at, clamp(product, *type.limits) if op.saturates else product)

    cost = (
        count
        * (5.5 + 2 * op.saturates + is_long * (3 + 6 * op.saturates + (3 if by_halves else long_cost(spec))))
        / lanes
    )
    yield vectorwise(
        spec, spec.named("window", lanes), body, reading(op.weights) + cost, 200 + 2 * count, in_place=True
    )


def _word_lanes(spec: LayerSpec) -> int:
    return 4 if spec.has_vectors else 1


def headroom(spec: LayerSpec) -> Candidates:
    """The largest magnitude has as many bits as all of them ORed together, two to a word."""
    op, count, lanes = spec.node.op, spec.inputs[0].layout.shape[-1], _word_lanes(spec)
    assert isinstance(op, Headroom)

    def body(context: KernelContext, source: Expr, result: Expr) -> None:
        code = context.code
        words, totals = (
            code.memory(source, "uint32"),
            {n: code.cell(spread(unsigned(0), n)) for n in (1, lanes)},
        )
        for at, width in strips(code, (count + 1) // 2, lanes):
            pair = words.load(at, width)
            signs = code.let(pair >> 15 & _HALVES)
            totals[width].set(totals[width].value | (pair ^ (signs << 16) - signs) + signs)
        both = totals[1].value
        if lanes > 1:
            spilled = code.memory(context.scratch, "uint32")
            spilled.store(0, totals[lanes].value)
            for lane in range(lanes):
                both |= spilled.load(lane)
        both = code.let(both)
        merged = code.let(cast(both | both >> 16, "int32"))
        peak = code.cell(merged & 0x7FFF)
        if not op.microfrontend:
            with code.when((merged & 0x8000) > 0):
                peak.set(_peak_after_clipping(code, source, count))
        bits = 15 - bit_length(code, peak.value)
        code.memory(result, "int32").store(0, bits if op.microfrontend else select(peak.value > 0, bits, 0))

    name, cost, scratch = spec.named("headroom", lanes), 30 + 3.3 * count / lanes, 16 * (lanes > 1)
    yield vectorwise(spec, name, body, cost, 300, scratch=scratch, in_words=True, padding=count % 2)


def _peak_after_clipping(code: Code, source: Expr, count: int) -> Expr:
    samples, peak = code.memory(source, "int16"), code.cell(0)
    for at in code.loop(count):
        x, before = code.let(samples.load(at)), peak.value
        opposite = cast(cast(-x, "int16"), "int32")
        peak.set(select(x > before, x, select(-x > before, opposite, before)))
    return peak.value


def shift_left(spec: LayerSpec) -> Candidates:
    """Two samples to a word, less the bits that cross from one to the other."""
    count, lanes = spec.inputs[0].layout.shape[-1], _word_lanes(spec)

    def body(context: KernelContext, source: Expr, shifts: Expr, result: Expr) -> None:
        code = context.code
        bits = code.let(unsigned(code.memory(shifts, "int32").load(0) & 15))
        mask = code.let((unsigned(0xFFFF) << bits & 0xFFFF) * _HALVES)
        x, y = code.memory(source, "uint32"), code.memory(result, "uint32")
        for at, width in strips(code, count // 2, lanes):
            y.store(at, x.load(at, width) << spread(bits, width) & spread(mask, width))
        if count % 2:
            last = unsigned(code.memory(source, "int16").load(count - 1))
            code.memory(result, "int16").store(count - 1, last << bits)

    cost = 10 + 2.2 * count / lanes
    yield vectorwise(spec, spec.named("shift", lanes), body, cost, 150, in_words=True, in_place=True)
