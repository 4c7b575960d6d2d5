"""The U85's fast format for weights, which are all 8, 4 or 2 bits wide. The narrow ones index a palette."""

import numpy as np
from numpy.typing import NDArray

from tinykiln.device.emulators.ethos_u.faults import WeightFault
from tinykiln.device.emulators.ethos_u.kernel import round_up

HEADER = 32
"""Bytes. The weights are padded to a multiple of it too."""
_WIDTHS = {0: 4, 1: 8, 2: 2}
"""By the header's first 104 bits, of which all but two are reserved."""


def expand(data: bytes, count: int) -> NDArray[np.int16]:
    """The weights, of which there must be exactly `count`."""
    width = _WIDTHS.get(int.from_bytes(data[:13], "little"))
    if width is None:
        raise WeightFault("the header of the fast weights has a reserved bit set")
    if len(data) != (size := HEADER + round_up(count * width // 8, HEADER)):
        raise WeightFault(f"the fast weights have {len(data):,} bytes, and the kernel takes {size:,}")
    stored = np.frombuffer(data, np.uint8, count * width // 8, HEADER)
    if width == 8:
        return stored.view(np.int8).astype(np.int16) - int.from_bytes(data[13:14], signed=True)
    entries = int.from_bytes(data[14:HEADER], "little")
    codes = np.array([entries >> 9 * n & 0x1FF for n in range(16)], np.int16)
    palette = np.where(codes & 1, -(codes >> 1), codes >> 1)
    indices = stored[:, np.newaxis] >> np.arange(0, 8, width, dtype=np.uint8) & (1 << width) - 1
    return np.asarray(palette[indices.ravel()], np.int16)
