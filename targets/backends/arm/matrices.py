"""The table of microkernels for computed matrices."""

from functools import cache

from tinykiln.cores import Core
from tinykiln.targets.backends.arm.dsp import product as dsp
from tinykiln.targets.backends.arm.dsp.softmax import SoftmaxDsp
from tinykiln.targets.backends.arm.helium import product as helium
from tinykiln.targets.backends.arm.helium.softmax import SoftmaxHelium
from tinykiln.targets.matrices import MatrixFamily
from tinykiln.targets.microkernel import cached_writer


@cache
def family(core: Core) -> MatrixFamily | None:
    if "helium" in core.features:
        return MatrixFamily(
            "helium",
            lambda shape: cached_writer(helium.ProductHelium)(shape).block,
            lambda shape: cached_writer(SoftmaxHelium)(shape).block,
            helium.CHUNK,
            widens=False,
        )
    if "dsp" in core.features:
        return MatrixFamily(
            "smlad",
            lambda shape: cached_writer(dsp.ProductDsp)(shape).block,
            lambda shape: cached_writer(SoftmaxDsp)(shape).block,
            dsp.CHUNK,
            widens=True,
        )
    return None
