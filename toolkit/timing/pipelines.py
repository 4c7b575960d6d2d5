"""Each core's pipeline as a table, and the in-order issue of instructions by such a table.

docs/dev/timing.md has the sources. None of it was checked on silicon.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tinykiln.timing.instructions import LOADS, STORES, Instruction, Kind


@dataclass(frozen=True)
class Rule:
    latency: int = 1
    """From its last cycle of issue to the first in which another instruction can take its result."""
    cycles: int = 1
    units: tuple[str, ...] = ()
    """It needs one of them."""
    holds: int = 1
    """The cycles for which that unit is busy."""
    leads: bool = False
    """It cannot be the second of a pair."""


@dataclass(frozen=True, eq=False)
class PipelineTable:
    rules: Mapping[Kind, Rule] = field(default_factory=dict)
    width: int = 1
    """Instructions that can issue in one cycle."""
    taken_branch: int = 2
    loop_exit: int = 0
    """Of the branch that ends a loop, where it was predicted to be taken."""
    early: int = 0
    """How much sooner an address or a shifted operand is needed."""
    late: int = 0
    """How much later an accumulator or a value to store is."""
    load_to_multiply: int = 0
    """What a loaded word takes longer to reach the multiplier."""
    address_phase: int = 0
    """What a transfer costs more, unless it follows an unrelated load from the same memory."""
    words_per_cycle: int = 1
    """Of a transfer of several registers."""


def _rules(*rows: tuple[tuple[Kind, ...], Rule]) -> dict[Kind, Rule]:
    return {kind: rule for kinds, rule in rows for kind in kinds}


_SLOW = (
    ((Kind.DIVIDE,), Rule(cycles=7)),
    ((Kind.FLOAT_DIVIDE,), Rule(cycles=14)),
)
_TWO_STAGES = (Kind.SHIFTED_ALU, Kind.BIT_FIELD, Kind.SATURATE, Kind.MULTIPLY, Kind.FLOAT)
_SCALAR_LOADS = (Kind.LOAD, Kind.LOAD_PART, Kind.LOAD_MANY)

CORTEX_M0 = PipelineTable(
    _rules(((*_SCALAR_LOADS, Kind.STORE, Kind.STORE_MANY), Rule(cycles=2))),
)
CORTEX_M0PLUS = PipelineTable(CORTEX_M0.rules, taken_branch=1)
CORTEX_M4 = PipelineTable(
    _rules(*_SLOW, ((Kind.FLOAT,), Rule(latency=2)), ((Kind.FLOAT_MAC,), Rule(latency=2, cycles=3))),
    address_phase=1,
)
CORTEX_M33 = PipelineTable(
    _rules(
        *_SLOW,
        ((*_TWO_STAGES, *_SCALAR_LOADS), Rule(latency=2)),
        ((Kind.FLOAT_MAC,), Rule(latency=3, units=("fpu",), holds=3)),
    ),
    taken_branch=1,
    late=1,
)
CORTEX_M7 = PipelineTable(
    _rules(
        *_SLOW,
        ((Kind.SHIFTED_ALU,), Rule(units=("shifter",))),
        ((Kind.PACKED,), Rule(leads=True)),
        ((Kind.BIT_FIELD,), Rule(units=("shifter",), leads=True)),
        ((Kind.SATURATE,), Rule(latency=2, units=("shifter",), leads=True)),
        ((Kind.MULTIPLY,), Rule(latency=2, units=("multiply or store",))),
        ((Kind.STORE,), Rule(units=("multiply or store",))),
        # Two loads pair only from different banks, which their text does not show.
        ((Kind.LOAD,), Rule(units=("load",))),
        ((Kind.LOAD_PART,), Rule(latency=2, units=("load",))),
        ((Kind.FLOAT, Kind.FLOAT_MOVE), Rule(latency=3, units=("fpu",))),
        ((Kind.FLOAT_MAC,), Rule(latency=4, units=("fpu",))),
    ),
    width=2,
    taken_branch=0,
    loop_exit=6,
    early=1,
    late=1,
    load_to_multiply=1,
    words_per_cycle=2,
)
CORTEX_M55 = PipelineTable(
    _rules(
        *_SLOW,
        ((*_TWO_STAGES, Kind.FLOAT_MAC), Rule(latency=2)),
        ((*_SCALAR_LOADS, Kind.STORE, Kind.STORE_MANY), Rule(latency=2, units=("memory",))),
        ((Kind.VECTOR_LOAD, Kind.VECTOR_STORE), Rule(units=("memory",), holds=2)),
        ((Kind.VECTOR_GATHER,), Rule(latency=2, units=("memory",), holds=2)),
        ((Kind.VECTOR_ALU,), Rule(units=("integer",), holds=2)),
        ((Kind.VECTOR_ROUND,), Rule(latency=2, units=("integer",), holds=2)),
        ((Kind.VECTOR_NARROW,), Rule(latency=3, units=("integer",), holds=2)),
        ((Kind.VECTOR_MULTIPLY,), Rule(latency=2, units=("multiply",), holds=2)),
        ((Kind.VECTOR_INSERT,), Rule(units=("integer", "multiply"), holds=2)),
    ),
    words_per_cycle=2,
)
CORTEX_M85 = PipelineTable(
    _rules(
        *_SLOW,
        ((Kind.MULTIPLY, Kind.SATURATE), Rule(latency=2, units=("scalar multiply",))),
        ((Kind.FLOAT, Kind.FLOAT_MAC), Rule(latency=2, units=("multiply",))),
        (_SCALAR_LOADS, Rule(latency=2, units=("load",))),
        ((Kind.STORE, Kind.STORE_MANY), Rule(units=("store",))),
        # A scalar instruction can pair with a vector one, but two vector ones cannot.
        ((Kind.VECTOR_LOAD,), Rule(units=("load",), holds=2, leads=True)),
        ((Kind.VECTOR_STORE,), Rule(units=("store",), holds=2, leads=True)),
        ((Kind.VECTOR_GATHER,), Rule(latency=2, cycles=2, units=("load",), leads=True)),
        ((Kind.VECTOR_ALU,), Rule(units=("integer",), holds=2, leads=True)),
        ((Kind.VECTOR_ROUND, Kind.VECTOR_NARROW), Rule(latency=2, units=("integer",), holds=2, leads=True)),
        ((Kind.VECTOR_MULTIPLY,), Rule(latency=2, units=("multiply",), holds=2, leads=True)),
        ((Kind.VECTOR_INSERT,), Rule(units=("integer", "multiply"), holds=2, leads=True)),
    ),
    width=2,
    taken_branch=1,
    words_per_cycle=2,
)
PIPELINES = {
    "cortex-m0": CORTEX_M0,
    "cortex-m0plus": CORTEX_M0PLUS,
    "cortex-m3": CORTEX_M4,
    "cortex-m4": CORTEX_M4,
    "cortex-m7": CORTEX_M7,
    "cortex-m33": CORTEX_M33,
    "cortex-m55": CORTEX_M55,
    "cortex-m85": CORTEX_M85,
}

_ORDINARY = Rule()
_MANY = (Kind.LOAD_MANY, Kind.STORE_MANY)


class Pipeline:
    """Issues instructions one after another. `memory` names what a transfer reaches, such as "flash"."""

    def __init__(self, table: PipelineTable) -> None:
        self._table = table
        self.cycles = 0
        """So far. The last instruction issued in the cycle before."""
        self._free_slots = 0
        self._ready: dict[str, int] = {}
        self._loaded: dict[str, int] = {}
        self._units: dict[str, int] = {}
        self._last, self._last_memory = Instruction(Kind.BRANCH), ""

    def start(self, instruction: Instruction, memory: str = "") -> int:
        """The cycle in which it would issue."""
        table, ready, kind = self._table, self._ready, instruction.kind
        rule = table.rules.get(kind, _ORDINARY)
        time = self.cycles - bool(self._free_slots and not (rule.leads or kind in _MANY))
        if table.address_phase and instruction.early and (kind in LOADS or kind in STORES):
            time += self._bus_waits(instruction, memory)
        for register in instruction.operands:
            if (at := ready.get(register, 0)) > time:
                time = at
        if table.load_to_multiply and kind is Kind.MULTIPLY:
            time = max([time, *(self._loaded.get(register, 0) for register in instruction.operands)])
        for register in instruction.early:
            time = max(time, ready.get(register, -1) + table.early)
        for register in instruction.late:
            time = max(time, ready.get(register, 0) - (table.late or kind in STORES))
        if rule.units:
            time = max(time, min([self._units.get(unit, 0) for unit in rule.units]))
        return time

    def issue(self, instruction: Instruction, memory: str = "") -> None:
        table, kind, time = self._table, instruction.kind, self.start(instruction, memory)
        rule = table.rules.get(kind, _ORDINARY)
        cycles = rule.cycles + ((instruction.words - 1) // table.words_per_cycle if kind in _MANY else 0)
        is_alone = kind in _MANY or cycles > 1
        self._free_slots = 0 if is_alone else (self._free_slots if time < self.cycles else table.width) - 1
        self.cycles = time + cycles
        if rule.units:
            unit = min(rule.units, key=lambda each: self._units.get(each, 0))
            self._units[unit] = self.cycles - 1 + rule.holds
        for register in instruction.results:
            self._ready[register] = self.cycles - 1 + rule.latency
            if kind is Kind.LOAD:
                self._loaded[register] = self.cycles + table.load_to_multiply
        for register in instruction.updated:
            self._ready[register] = self.cycles - table.early
        self._last, self._last_memory = instruction, memory

    def _bus_waits(self, instruction: Instruction, memory: str) -> int:
        last = self._last
        is_fresh = any(each in last.results or each in last.updated for each in instruction.early)
        if last.kind in (Kind.LOAD, Kind.LOAD_PART):
            follows = memory == self._last_memory and not is_fresh and instruction.kind not in _MANY
            return not follows and instruction.kind is not Kind.STORE
        behind_a_store = last.kind is Kind.STORE and instruction.kind in LOADS
        return (instruction.kind is not Kind.STORE) + behind_a_store + (is_fresh and last.kind not in _MANY)
