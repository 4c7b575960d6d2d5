"""The steps of TFLM's integer front end that follow the filter bank."""

from collections.abc import Callable

from tinykiln.ops.signal import IntegerLog, NoiseEstimate, Pcan, SpectralSubtraction
from tinykiln.ops.signal.integer import GAINS, LN2, LOG_CORRECTIONS, PCAN_BITS, SNR_BITS
from tinykiln.targets.codegen.context import KernelContext
from tinykiln.targets.codegen.tir import Expr, cast, maximum, minimum, select
from tinykiln.targets.kernel import Candidates, Kernel, LayerSpec
from tinykiln.targets.kernels.math.long_integers import bit_length, long_product, nearest_root, unsigned
from tinykiln.targets.kernels.signal.vectors import long_cost, vectorwise

_SAFE_SCALE = 2048
"""Times any logarithm, it fits a word."""


def _bandwise(spec: LayerSpec, name: str, function: Callable[..., Expr], cost: float, flash: int) -> Kernel:
    """`function` takes the context and a value of each input. An input of one value serves every band."""
    count = spec.output.layout.shape[-1]

    def body(context: KernelContext, *addresses: Expr) -> None:
        *sources, result = (
            x.memory(at) for x, at in zip((*context.inputs, context.output), addresses, strict=True)
        )
        for band in context.code.loop(count):
            pairs = zip(sources, spec.inputs, strict=True)
            values = [source.load(band if x.layout.shape[-1] > 1 else 0) for source, x in pairs]
            result.store(band, function(context, *values))

    return vectorwise(spec, name, body, count * (cost + long_cost(spec)), flash)


def root(spec: LayerSpec) -> Candidates:
    def function(context: KernelContext, x: Expr, shift: Expr = 0) -> Expr:
        return nearest_root(context, x) >> unsigned(shift & 31)

    yield _bandwise(spec, "square root", function, 50 + 10 * long_cost(spec), 750)


def noise_estimate(spec: LayerSpec) -> Candidates:
    op, (frames, count) = spec.node.op, spec.output.layout.shape[-2:]
    assert isinstance(op, NoiseEstimate)

    def body(context: KernelContext, *addresses: Expr) -> None:
        code = context.code
        x, before, result = (code.memory(at, "uint32") for at in addresses)
        for band in code.loop(count):
            smoothing, retention = (
                code.let(even + (band & 1) * (odd - even)) for even, odd in (op.smoothing, op.retention)
            )
            last = code.cell(before.load(band))
            for frame in code.loop(frames, unroll=3 if spec.backend.long_multiply else 1):
                signal = code.let(x.load(frame * count + band) << op.smoothing_bits)
                total = long_product(code, signal, smoothing) + long_product(code, last.value, retention)
                estimate = unsigned(total >> op.bits)
                last.set(minimum(estimate, signal) if op.clamping else estimate)
                result.store(frame * count + band, last.value)

    yield vectorwise(spec, "noise estimate", body, count * (10 + frames * (6 + 2 * long_cost(spec))), 150)


def subtraction(spec: LayerSpec) -> Candidates:
    op = spec.node.op
    assert isinstance(op, SpectralSubtraction)

    def function(context: KernelContext, x: Expr, noise: Expr) -> Expr:
        signal, least = x << op.smoothing_bits, unsigned(long_product(context.code, x, op.floor) >> op.bits)
        return maximum(signal - minimum(noise, signal) >> op.smoothing_bits, least)

    yield _bandwise(spec, "subtraction", function, 15, 80)


def _fraction(x: Expr, length: Expr, bits: int) -> Expr:
    """So many of the bits that follow the first that is set."""
    return cast(x << unsigned(32 - length) << 1 >> 32 - bits, "int32")


def pcan(spec: LayerSpec) -> Candidates:
    op = spec.node.op
    assert isinstance(op, Pcan)

    def function(context: KernelContext, x: Expr, noise: Expr) -> Expr:
        code, gains = context.code, context.table(op.gains[:GAINS])
        gain = code.cell(0)
        for is_small in code.branches(noise < 2):
            if is_small:
                gain.set(gains.load(cast(noise, "int32")))
                continue
            octave = bit_length(code, noise)
            fraction = code.let(_fraction(noise, octave, 10))
            constant, linear, square = (gains.load(4 * octave - 6 + term) for term in range(3))
            curve = ((square * fraction >> 5) + linear * 32) * fraction + (1 << 14)
            gain.set(cast(cast((curve >> 15) + constant, "int16"), "int32"))
        snr = code.let(unsigned(long_product(code, x, gain.value) >> op.snr_shift))
        high = (snr >> SNR_BITS - PCAN_BITS) - (1 << PCAN_BITS)
        return select(snr < 2 << SNR_BITS, snr * snr >> 2 + 2 * SNR_BITS - PCAN_BITS, high)

    yield _bandwise(spec, "pcan", function, 38, 150 + 2 * GAINS)


def logarithm(spec: LayerSpec) -> Candidates:
    op = spec.node.op
    assert isinstance(op, IntegerLog)

    def function(context: KernelContext, x: Expr) -> Expr:
        code, corrections = context.code, context.table(LOG_CORRECTIONS)
        x = code.let(maximum(x << op.correction_bits, unsigned(1)))
        length = bit_length(code, x)
        fraction = code.let(_fraction(x, length, 16))
        before, after = (code.let(corrections.load((fraction >> 9) + i)) for i in (0, 1))
        log2 = (length - 1 << 16) + fraction + before + ((after - before) * (fraction & 511) >> 16)
        natural = unsigned(long_product(code, log2, LN2) + 32768 >> 16)
        scaled = natural * op.scale if op.scale <= _SAFE_SCALE else long_product(code, natural, op.scale)
        return minimum(unsigned(scaled + 32768) >> 16, unsigned(32767))

    yield _bandwise(spec, "logarithm", function, 32, 130 + LOG_CORRECTIONS.nbytes)
