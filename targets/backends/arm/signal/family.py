"""Which signal microkernels serve on a core."""

from tinykiln.cores import Core
from tinykiln.targets.codegen.tir import Expr, cast, intrinsic
from tinykiln.targets.signal import SignalFamily


def signal_family(core: Core) -> SignalFamily:
    return SignalFamily(leading_zeros=_clz if "thumb2" in core.features else None)


def _clz(x: Expr) -> Expr:
    return intrinsic("llvm.ctlz", "uint32", x, cast(0, "bool"))
