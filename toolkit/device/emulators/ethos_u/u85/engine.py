"""Starts each of a stream's operations."""

import math
from itertools import product

from tinykiln.device.emulators.ethos_u.commands import NpuCommand, Registers
from tinykiln.device.emulators.ethos_u.faults import Fault, require_at_most
from tinykiln.device.emulators.ethos_u.memory import MAX_TRANSFER, NpuMemory
from tinykiln.device.emulators.ethos_u.u85.commands import COMMANDS
from tinykiln.device.emulators.ethos_u.u85.elementwise import elementwise
from tinykiln.device.emulators.ethos_u.u85.resize import resize
from tinykiln.device.emulators.ethos_u.u85.state import State
from tinykiln.device.emulators.ethos_u.u85.windows import convolve, multiply_matrices, pool

INTERNAL = 1 << 8
MAX_ROWS = 1 << 18


def _copy(registers: Registers, memory: NpuMemory) -> None:
    """Rows of DMA0_LEN bytes, along up to two further axes."""
    axes, source = divmod(registers["DMA0_SRC_REGION"], 1 << 9)
    target, length = registers["DMA0_DST_REGION"], registers["DMA0_LEN"]
    if axes > 2 or (axes and target & INTERNAL):
        raise Fault(f"stride mode {axes} is not modelled for this DMA")
    counts = [registers[f"DMA0_SIZE{axis}"] for axis in range(axes)]
    require_at_most(math.prod(counts), MAX_ROWS, "rows of a DMA")
    require_at_most(math.prod(counts) * length, MAX_TRANSFER, "bytes of a DMA")

    def address(end: str, row: tuple[int, ...]) -> int:
        strides = (registers.signed(f"DMA0_{end}_STRIDE{axis}", 40) for axis in range(axes))
        return registers[f"DMA0_{end}"] + sum(n * stride for n, stride in zip(row, strides, strict=True))

    for row in product(*map(range, counts)):
        data = memory.read(source, address("SRC", row), length)
        if target & INTERNAL:
            memory.load_table(address("DST", row), data)
        else:
            memory.write(target, address("DST", row), data)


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
                _copy(state.registers, state.memory)
