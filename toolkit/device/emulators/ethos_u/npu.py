"""The registers that a driver sees, and the loop that runs a stream."""

from tinykiln.device.emulators.ethos_u.commands import Registers
from tinykiln.device.emulators.ethos_u.faults import BusFault, Fault, WeightFault, require_at_most
from tinykiln.device.emulators.ethos_u.memory import Bus, NpuMemory
from tinykiln.device.emulators.ethos_u.u55.engine import U55Engine
from tinykiln.device.emulators.ethos_u.u85.engine import U85Engine
from tinykiln.device.emulators.ethos_u.variants import U85, VARIANTS

ID, STATUS, CMD, RESET, QBASE, _, QREAD, QCONFIG, QSIZE, PROT, CONFIG, LOCK = range(0, 0x30, 4)
REGIONCFG, AXI_LIMITS, BASES = 0x3C, range(0x40, 0x50, 4), range(0x80, 0xC0, 8)
POWER_CTRL, AXI_SRAM, AXI_EXT = 0x38, 0x50, 0x54
"""A U85's. It has its four MEM_ATTR registers in place of the AXI limits, and no LOCK."""
_ADDRESSES = (QBASE, *BASES)
_STORED = (QCONFIG, QSIZE, REGIONCFG, *AXI_LIMITS, *_ADDRESSES, *(low + 4 for low in _ADDRESSES))

IRQ_RAISED, RESETTING, END_REACHED, FAULTS = 1 << 1, 1 << 3, 1 << 5, 0x194
START, CLEAR_IRQ, GATING, IRQ_HISTORY = 1 << 0, 1 << 1, 0xC, 0xFFFF_0000
MAX_STREAM = 1 << 24


class EthosU:
    """An NPU such as "ethos-u55-128". Starting it runs the stream to its end, or to a fault."""

    def __init__(self, name: str, bus: Bus) -> None:
        if name not in VARIANTS:
            raise ValueError(f"{name} is not modelled; the choices are {', '.join(VARIANTS)}")
        self._variant, self._bus = VARIANTS[name], bus
        self._is_u85 = self._variant.product == U85
        self._stored = (*_STORED, *((POWER_CTRL, AXI_SRAM, AXI_EXT) if self._is_u85 else (LOCK,)))
        self.fault: str | None = None
        """The reason for the last fault. It outlasts the reset that follows, up to the next start."""
        self._reset(0)

    @property
    def interrupt(self) -> bool:
        return bool(self._words[STATUS] & IRQ_RAISED)

    def read_register(self, offset: int) -> int:
        if offset not in self._words:
            self._stop(Fault(f"the register at {offset:#x} is not modelled"))
            return 0
        value = self._words[offset]
        if offset == STATUS:
            # A reset lasts until it has been seen, so a driver that does not wait for it loses its writes.
            self._words[STATUS] &= ~RESETTING
        return value

    def write_register(self, offset: int, value: int) -> None:
        words = self._words
        if offset not in words:
            self._stop(Fault(f"the register at {offset:#x} is not modelled"))
        elif offset == RESET:
            self._reset(value & 3)
            self._words[STATUS] = RESETTING
        elif words[STATUS] & RESETTING:
            return
        elif offset == CMD:
            words[CMD] = value & GATING
            words[STATUS] &= ~(value & (CLEAR_IRQ | IRQ_HISTORY))
            if value & START and not words[STATUS] & FAULTS:
                self._start()
        elif offset in self._stored:
            words[offset] = value
            if offset in (QBASE, QSIZE):
                words[STATUS] &= ~END_REACHED

    def _reset(self, protection: int) -> None:
        self._words = dict.fromkeys((STATUS, QREAD, *self._stored), 0)
        self._words |= {ID: self._variant.id, CONFIG: self._variant.config, CMD: GATING}
        self._words |= {RESET: protection, PROT: protection}

    def _address(self, low: int) -> int:
        return (self._words[low + 4] << 32 | self._words[low]) % (1 << self._variant.address_bits)

    def _stop(self, fault: Fault, place: str = "") -> None:
        self.fault = f"{fault}{place}"
        has_no_bit = self._is_u85 and isinstance(fault, WeightFault)
        self._words[STATUS] |= (Fault.status if has_no_bit else fault.status) | IRQ_RAISED

    def _start(self) -> None:
        words, self.fault = self._words, None
        words[QREAD] = 0
        words[STATUS] &= ~END_REACHED
        memory = NpuMemory(self._variant, self._bus, [self._address(low) for low in BASES], words[REGIONCFG])
        try:
            self._run(memory)
        except Fault as fault:
            self._stop(fault, f" (at byte {words[QREAD]:,} of the command stream)")
        else:
            words[STATUS] |= END_REACHED

    def _run(self, memory: NpuMemory) -> None:
        words, registers = self._words, Registers()
        address, size = self._address(QBASE), words[QSIZE]
        if address % 16 or size % 4:
            raise BusFault(f"a command stream of {size:,} bytes at {address:#x} is not aligned")
        require_at_most(size, MAX_STREAM, "bytes of commands")
        engine = (U85Engine if self._is_u85 else U55Engine)(registers, memory)
        operations = frozenset(engine.commands.operations.values())
        for command in engine.commands.decode(memory.fetch(address, size, "commands")):
            if command.name in ("STOP", "IRQ"):
                words[STATUS] |= command.value << 16 | IRQ_RAISED
            elif command.name in operations:
                # Each operation ends before the next begins, which leaves the waits nothing to do.
                engine.execute(command)
            else:
                registers[command.name] = command.value
            if command.name == "STOP" and command.end < size:
                raise Fault("a stop before the end of the stream is not modelled")
            words[QREAD] = command.end
            if command.name == "STOP":
                return
        raise Fault("the stream ends without a stop")
