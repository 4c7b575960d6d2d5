"""Starts each of a stream's operations."""

from tinykiln.device.emulators.ethos_u.commands import NpuCommand, Registers
from tinykiln.device.emulators.ethos_u.faults import Fault
from tinykiln.device.emulators.ethos_u.memory import NpuMemory
from tinykiln.device.emulators.ethos_u.u55.commands import COMMANDS
from tinykiln.device.emulators.ethos_u.u55.elementwise import elementwise
from tinykiln.device.emulators.ethos_u.u55.windows import convolve, pool

INTERNAL = 1 << 8


def _copy(registers: Registers, memory: NpuMemory) -> None:
    source, target = registers["DMA0_SRC_REGION"], registers["DMA0_DST_REGION"]
    if source >= INTERNAL or target >= 2 * INTERNAL:
        raise Fault("a DMA from SHRAM, or with strides, is not modelled")
    data = memory.read(source, registers["DMA0_SRC"], registers["DMA0_LEN"])
    if target < INTERNAL:
        memory.write(target, registers["DMA0_DST"], data)
    elif target == INTERNAL | 3:
        memory.load_table(registers["DMA0_DST"], data)
    else:
        raise Fault("a DMA to the SHRAM of only some cores is not modelled")


class U55Engine:
    commands = COMMANDS

    def __init__(self, registers: Registers, memory: NpuMemory) -> None:
        self._registers, self._memory = registers, memory

    def execute(self, command: NpuCommand) -> None:
        registers, memory = self._registers, self._memory
        match command.name:
            case "CONV" | "DEPTHWISE":
                convolve(registers, memory, is_depthwise=command.name == "DEPTHWISE")
            case "POOL":
                pool(registers, memory, command.value)
            case "ELEMENTWISE":
                elementwise(registers, memory, command.value)
            case "DMA_START":
                _copy(registers, memory)
