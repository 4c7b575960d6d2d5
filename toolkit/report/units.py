"""Figures as people read them."""

import shlex

from tinykiln.cores import PORTABLE
from tinykiln.flows.results import CompileResult, DeployResult, InspectResult, ProfileResult

EMULATORS = {"unicorn": "Unicorn", "qemu": "QEMU"}
REPLANNED = "the fastest plan does not fit the board, so this is the fastest that does"
PORTABLE_ONLY = "this verdict covers the portable code only, and not a chip's library or its timing"
OTHER_PLAN = (
    "the layers were measured in a slightly different plan, as the code that times them changed what fits "
    "the limits"
)


def size(count: int) -> str:
    for unit, scale in (("MiB", 1 << 20), ("KiB", 1 << 10)):
        if count >= scale:
            return f"{count / scale:.1f}".removesuffix(".0") + f" {unit}"
    return f"{count} B"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def share(used: int, available: int | None) -> str:
    return f"{size(used)} of {size(available)} ({used / available:.1%})" if available else size(used)


def ram_parts(result: CompileResult | InspectResult) -> str:
    stack_name = "stack allowance" if result.cpu == PORTABLE.name else "worst-case stack"
    parts = {"arena": result.arena, "state": result.state, stack_name: result.stack}
    return ", ".join(f"{name} {size(count)}" for name, count in parts.items() if count) + _aside(result.frame)


def in_banks(result: CompileResult | DeployResult | InspectResult) -> str:
    return ", ".join(f"{each.holds} {size(each.size)} in {each.bank}" for each in result.banks)


def _aside(frame: int) -> str:
    return f"; this leaves out the camera frame's {size(frame)}" if frame else ""


def without_code(cpu: str) -> str:
    return ", without the code, which your compiler makes" * (cpu == PORTABLE.name)


def milliseconds(value: float, like: float | None = None) -> str:
    """With `like`, the parts of that total all get the same decimals."""
    return f"{value:,.{(3 if value < 1 else 1) if like is None else (3 if like < 10 else 2)}f}"


def clock(cycles: int, duration: float) -> str:
    return f"{cycles / duration / 1000:g} MHz"


def time_taken(result: DeployResult | ProfileResult) -> str:
    if result.ticks is not None:
        ticks = f"{result.ticks:,} ticks of the firmware's own clock"
        if not result.milliseconds:
            return ticks
        rate = clock(result.ticks, result.milliseconds)
        return f"{ticks}, or {milliseconds(result.milliseconds)} ms at the {rate} that it states"
    if result.cycles is None:
        return ""
    cycles = f"{result.cycles:,} {result.timing} cycles"
    if not result.milliseconds:
        return cycles
    return (
        f"{cycles}, or {milliseconds(result.milliseconds)} ms at {clock(result.cycles, result.milliseconds)}"
    )


def _estimate_basis(result: InspectResult) -> str:
    if result.tuned_on:
        return f"from the cycles that --autotune counted on {result.tuned_on}"
    chip = "this board" if result.board else f"a typical {result.cpu} chip"
    part = ", without the NPU's jobs" * bool(result.npu and result.npu.jobs)
    return f"by the compiler's estimate for {chip}{part}"


def estimated_time(result: InspectResult) -> str:
    cycles, duration = result.estimated_cycles, result.estimated_milliseconds
    time = f", or {milliseconds(duration)} ms at {clock(cycles, duration)}" if duration else ""
    return f"{cycles:,} cycles{time}, {_estimate_basis(result)}"


def estimate_beside_run(result: DeployResult | ProfileResult) -> str:
    """An emulator that models cycles is a better model than the compiler's, and needs no second one."""
    if not result.estimated_cycles or result.timing == "modelled":
        return ""
    ratio = f"; measured is {result.cycles / result.estimated_cycles:.2f}x that" if result.cycles else ""
    return estimated_time(result.inspection) + ratio


def autotune_facts(result: DeployResult) -> list[tuple[str, str]]:
    if (tuned := result.autotune) is None:
        return []
    tried = f"{counted(tuned.kernels, 'kernel')} timed in {counted(tuned.trials, 'image')}"
    gain, sizes, plan = "the compiler's own choices are the best", "", result.inspection
    if tuned.cycles_after != tuned.cycles_before or tuned.changed_layers:
        gain = (
            f"{tuned.changed_layers:,} of {counted(len(plan.layers), 'layer')} changed, from "
            f"{tuned.cycles_before:,} to {tuned.cycles_after:,} {result.timing} cycles "
            f"({tuned.cycles_before / max(1, tuned.cycles_after):.2f}x)"
        )
        sizes = (
            f"the library's RAM went from {size(tuned.ram_before)} to {size(plan.ram)}, "
            f"and its flash from {size(tuned.flash_before)} to {size(plan.flash)}"
        )
    saved = f"repeat this build with --kernels {shlex.quote(str(tuned.file))}" if tuned.file else ""
    return [("Autotune", f"{tried}; {gain}"), ("", sizes), ("", saved)]


def counts_only_the_cpu(result: DeployResult | ProfileResult) -> bool:
    return bool(result.npu and result.npu.functional_model)


def instructions_taken(result: DeployResult | ProfileResult) -> str:
    if not result.instructions:
        return ""
    part = " on the CPU, without the NPU's work" * counts_only_the_cpu(result)
    return f"{result.instructions:,} instructions{part}"


def where_it_ran(result: DeployResult | ProfileResult) -> str:
    if isinstance(result, DeployResult) and result.portable_only:
        return f"{result.board} (portable C, on this computer)"
    emulated = f", emulated by {EMULATORS[result.emulator]}" if result.emulator else ""
    return f"{result.board or 'your own firmware'} ({result.cpu}{emulated})"


def memory_notes(result: DeployResult) -> tuple[str, str]:
    """What its RAM and its flash include."""
    aside = _aside(result.inspection.frame)
    if result.portable_only:
        return (
            f"for the library alone, with an allowance for its stack{aside}",
            "for the constants, without the code",
        )
    if result.board is None:
        return f"for the library alone, with its stack{aside}", "for the library alone"
    return f"with the agent and the stack{aside}", "with the agent"


def board_share(result: DeployResult) -> str:
    """Which of the data the board ran, if not all."""
    if result.host is None:
        return ""
    return "spread over the data" if result.host.spread else "from the start of the recording"


def accuracy_source(result: DeployResult) -> str:
    return "on the host" if result.host or result.portable_only else "on the board"


def source_check(result: CompileResult | DeployResult) -> str:
    return {
        "match": f"the reference matches {result.source_runtime}",
        "differs": f"the reference differs from {result.source_runtime}",
        "not run": f"not checked: {result.source_detail}",
    }[result.source_check]
