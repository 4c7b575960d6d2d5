"""Which weights leave the flash for other banks, and which kernels run from RAM."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from tinykiln.targets.banks import Bank
from tinykiln.targets.codegen.module import Module
from tinykiln.targets.options import BuildOptions
from tinykiln.targets.plan.planner import Plan
from tinykiln.targets.target import Compiled

_PADDING = 32
"""The most that aligning a pool or a function adds."""
_FETCHES_PER_CYCLE = 0.1
"""Bytes of code that are taken to miss, beyond those that a kernel counts."""


def compile_for_banks(
    plan: Plan,
    options: BuildOptions,
    write: Callable[[Mapping[bytes, str]], Module],
    compile: Callable[[Module], Compiled],
) -> tuple[Module, Compiled]:
    """`write` takes the bank of each pool that is not to lie with the code. Only compiling tells a size."""
    module = write({})
    compiled = compile(module)
    hot = _hottest(plan, module, compiled.functions, options.code_memory) if options.code_memory else {}
    if hot:
        module.hot_code = hot
        compiled = compile(module)
    while options.flash_memory:
        own, *others = options.flash_memory
        excess = compiled.flash - sum(map(len, module.external.values())) - own.size
        homes = _coldest(module, excess, others)
        if homes == module.homes:
            break
        module = write(homes)
        module.hot_code = hot
        compiled = compile(module)
    return module, compiled


def _hottest(plan: Plan, module: Module, sizes: Mapping[str, int], bank: Bank) -> dict[str, str]:
    fetched = defaultdict[str, float](float)
    for stage in plan.stages:
        for index, (layer, kernel) in enumerate(zip(stage.layers, stage.kernels, strict=True), stage.start):
            if (function := module.calls[index][0]) in sizes:
                misses = kernel.counts.code_bytes + _FETCHES_PER_CYCLE * kernel.cycles
                fetched[function] += layer.repeats * misses
    chosen, room = {}, bank.size
    for function in sorted(fetched, key=lambda name: -fetched[name] / sizes[name]):
        if sizes[function] + _PADDING <= room:
            chosen[function] = bank.name
            room -= sizes[function] + _PADDING
    return chosen


def _coldest(module: Module, excess: int, banks: Sequence[Bank]) -> dict[bytes, str]:
    """Adds to the module's homes those pools whose bytes are read least often, until `excess` has left."""
    homes = dict(module.homes)
    room = {bank.name: bank.size - len(module.external.get(bank.name, b"")) for bank in banks}
    staying = [pool for pool in module.reads if pool and pool not in homes]
    moved = []
    for pool in sorted(staying, key=lambda pool: (module.reads[pool] / len(pool), -len(pool))):
        able = (x.name for x in banks if x.dma or pool not in module.for_npu)
        if excess > 0 and (bank := next((x for x in able if len(pool) + _PADDING <= room[x]), None)):
            homes[pool] = bank
            room[bank] -= len(pool) + _PADDING
            excess -= len(pool)
            moved.append(pool)
    for pool in reversed(moved):  # a large pool can make the earlier moves needless
        if excess + len(pool) <= 0:
            excess += len(pool)
            del homes[pool]
    return homes
