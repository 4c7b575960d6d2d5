"""A functional model of the Ethos-U55, U65 and U85.

It executes a command stream out of the memory behind a bus, one whole operation at a time, and knows nothing
of the network that the stream came from. It has no timing, so it cannot see a missing wait. Its arithmetic
follows what Vela's source expects of the NPU; whatever that leaves open is a fault, with the reason.

The U55 and the U65 have one set of commands, in u55/, and the U85 has another, in u85/.
"""

from tinykiln.device.emulators.ethos_u.memory import Bus, BusError
from tinykiln.device.emulators.ethos_u.npu import EthosU

__all__ = ["Bus", "BusError", "EthosU"]
