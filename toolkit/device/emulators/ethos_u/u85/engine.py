"""Starts each of a stream's operations."""

from tinykiln.device.emulators.ethos_u.commands import NpuCommand, Registers
from tinykiln.device.emulators.ethos_u.dma import copy
from tinykiln.device.emulators.ethos_u.memory import NpuMemory
from tinykiln.device.emulators.ethos_u.u85.commands import COMMANDS
from tinykiln.device.emulators.ethos_u.u85.elementwise import elementwise
from tinykiln.device.emulators.ethos_u.u85.resize import resize
from tinykiln.device.emulators.ethos_u.u85.state import State
from tinykiln.device.emulators.ethos_u.u85.windows import convolve, multiply_matrices, pool


class U85Engine:
    commands = COMMANDS

    def __init__(self, registers: Registers, memory: NpuMemory) -> None:
        self._state = State(registers, memory)

    def execute(self, command: NpuCommand) -> None:
        state = self._state
        match command.name:
            case "CONV" if command.value:
                multiply_matrices(state)
            case "CONV" | "DEPTHWISE":
                convolve(state, is_depthwise=command.name == "DEPTHWISE")
            case "POOL":
                pool(state, command.value)
            case "ELEMENTWISE":
                elementwise(state, command.value)
            case "RESIZE":
                resize(state, command.value)
            case "DMA_START":
                copy(state.registers, state.memory)
