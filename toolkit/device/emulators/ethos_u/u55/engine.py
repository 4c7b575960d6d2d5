"""Starts each of a stream's operations."""

from tinykiln.device.emulators.ethos_u.commands import NpuCommand, Registers
from tinykiln.device.emulators.ethos_u.dma import copy
from tinykiln.device.emulators.ethos_u.memory import NpuMemory
from tinykiln.device.emulators.ethos_u.u55.commands import COMMANDS
from tinykiln.device.emulators.ethos_u.u55.elementwise import elementwise
from tinykiln.device.emulators.ethos_u.u55.windows import convolve, pool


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
                copy(registers, memory)
