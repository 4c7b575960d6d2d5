"""The deepest that the stack can grow, from the frames that LLVM declares for unwinding."""

import re
from functools import cache

from tinykiln.targets.bases import pointers
from tinykiln.targets.codegen.module import Module

HELPER_STACK = 64
"""Allowed for a call into libc or the compiler's helpers, whose frames we cannot see."""
_VENEER_FRAME = 8
"""A Cortex-M0 saves registers to branch far."""
_EXCEPTION_FRAME = 104 + 4
"""With the FPU's registers, and the word that aligns it.

A core pushes those once the thread has used any float, in the library or not. Even a library for the
Cortex-M0 can be linked into such firmware.
"""


def _frame(body: str) -> int:
    saved = sum(
        (8 if wide else 4) * len(names.split(","))
        for wide, names in re.findall(r"\.(v?)save\s+\{(.*)\}", body)
    )
    return saved + sum(int(size) for size in re.findall(r"\.pad\s+#(\d+)", body))


def status_frame(module: Module) -> int:
    """Of the code around an entry that can fail. From the fifth, arguments go on the stack."""
    stacked = len(pointers(module.bases)) + 1 - 4
    return 8 + (8 * (stacked // 2 + 1) if stacked > 0 else 0)


def worst_case_stack(assembly: str, module: Module) -> int:
    """With what the core itself pushes, on the same stack, when an interrupt preempts the deepest point."""
    functions = (
        re.search(r"^(\w+):$(.*)", part, re.MULTILINE | re.DOTALL) for part in assembly.split(".fnend")
    )
    bodies = {found[1]: found[2] for found in functions if found and found[1] in module.functions}

    @cache
    def depth(name: str) -> int:
        if name not in bodies:
            return module.external_stacks.get(name, HELPER_STACK)
        callees = set(re.findall(r"^\s*bl?(?:\.w)?\s+([A-Za-z_]\w*)$", bodies[name], re.MULTILINE))
        below = [
            *map(depth, callees),
            *(microkernel.stack for microkernel in module.functions[name].asm_blocks.values()),
        ]
        return _frame(bodies[name]) + max(below, default=0)

    run = depth(module.entry) + (status_frame(module) if module.external_stacks else 0)
    run += _VENEER_FRAME * bool(module.hot_code)
    return max(run, depth(f"{module.name}_reset")) + _EXCEPTION_FRAME
