"""The DMA, which copies between regions and loads the tables."""

from tinykiln.device.emulators.ethos_u.commands import Registers
from tinykiln.device.emulators.ethos_u.faults import Fault
from tinykiln.device.emulators.ethos_u.memory import NpuMemory

INTERNAL = 1 << 8


def copy(registers: Registers, memory: NpuMemory) -> None:
    source, target = registers["DMA0_SRC_REGION"], registers["DMA0_DST_REGION"]
    if source >= INTERNAL or target >= 2 * INTERNAL:
        raise Fault("a DMA from the NPU's own memory, or with strides, is not modelled")
    data = memory.read(source, registers["DMA0_SRC"], registers["DMA0_LEN"])
    if target < INTERNAL:
        memory.write(target, registers["DMA0_DST"], data)
    elif target == INTERNAL | 3:
        memory.load_table(registers["DMA0_DST"], data)
    else:
        raise Fault("a DMA to the NPU's own memory is modelled only for the tables of all cores")
