"""Which signal microkernels serve on a core."""

from functools import lru_cache, partial

from tinykiln.cores import Core
from tinykiln.graph import ElementType, Op
from tinykiln.ops import signal
from tinykiln.targets.backends.arm.signal import filter_bank, products
from tinykiln.targets.backends.arm.signal.fft import LENGTHS
from tinykiln.targets.backends.arm.signal.fft_dsp import FftDsp
from tinykiln.targets.backends.arm.signal.fft_fpu import FftFpu
from tinykiln.targets.backends.arm.signal.fft_helium import FftHelium
from tinykiln.targets.codegen.tir import Expr, cast, intrinsic
from tinykiln.targets.signal import SignalFamily, SignalMicrokernel


def signal_family(core: Core) -> SignalFamily:
    return SignalFamily(partial(_microkernel, core), _clz) if "thumb2" in core.features else SignalFamily()


@lru_cache(maxsize=256)
def _microkernel(core: Core, op: Op, type: ElementType, size: int) -> SignalMicrokernel | None:
    has_vectors, has_dsp = "helium" in core.features, "dsp" in core.features
    match op, type:
        case signal.Rfft(length), ElementType.INT16 | ElementType.FLOAT32 if (
            has_vectors and length in LENGTHS
        ):
            return FftHelium(core, type, length).write(size)
        case signal.Rfft(length), ElementType.INT16 if has_dsp and length in LENGTHS:
            return FftDsp(core, length).write(size)
        case signal.Rfft(length), ElementType.FLOAT32 if length in LENGTHS:
            return FftFpu(core, length).write(size)
        case signal.Power(), ElementType.INT16 | ElementType.FLOAT32 if has_vectors:
            return products.vector_power(core, type, size // 2)
        case signal.Power(), ElementType.INT16 if has_dsp:
            return products.power(core, size // 2)
        case signal.ApplyWindow() as window, ElementType.INT16 if has_dsp and not has_vectors:
            return products.window(core, window)
        case signal.FilterBank() as bank, ElementType.UINT32:
            return filter_bank.of_integers(core, bank)
        case signal.FilterBank() as bank, ElementType.FLOAT32 if has_vectors:
            return filter_bank.of_floats(core, bank)
    return None


def _clz(x: Expr) -> Expr:
    return intrinsic("llvm.ctlz", "uint32", x, cast(0, "bool"))
