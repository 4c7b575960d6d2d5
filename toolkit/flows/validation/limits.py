"""The limits that a run, or an estimate of one, can be held to. Each is first checked for sense."""

from tinykiln.cores import PORTABLE
from tinykiln.errors import InputError
from tinykiln.flows.build import Build, BuildSpec
from tinykiln.flows.describe import estimate
from tinykiln.flows.dut import Dut
from tinykiln.flows.options.groups import LimitArgs
from tinykiln.flows.tasks.gates import headline_failures, requirement_failures
from tinykiln.flows.tasks.task import ADD_LABELS
from tinykiln.flows.validation.compare import DutRun
from tinykiln.graph import Graph
from tinykiln.ops.loop import Loop, all_nodes


def check_limits(limits: LimitArgs, dut: Dut, *, has_data: bool = True) -> None:
    if limits.require and not has_data:
        raise InputError("--require needs --data to score the model on.", ADD_LABELS)
    if limits.max_latency is not None:
        _require_clock(dut)


def _require_clock(dut: Dut) -> None:
    dut.refuse_on_host("--max-latency")
    if dut.board is None and not dut.clock_hz:
        raise InputError(f"--max-latency needs the clock of {dut.name}.", "Set clock_hz in the agent's port.")
    if dut.untimed_npu:
        raise InputError(
            f"--max-latency cannot be checked on {dut.name}, whose emulator does not time the NPU.",
            "Use a real board, or leave it out. The summary gives Vela's estimate for the NPU's part.",
        )
    if dut.timing is None:
        raise InputError(
            f"--max-latency needs cycles, and {dut.name} counts only instructions.",
            "Use a real board or one that models cycles, or check the estimate with `tinykiln inspect "
            "--max-latency`.",
        )
    if not dut.clock_hz:
        raise InputError(f"--max-latency needs the clock of {dut.name}.", "Add clock_hz to the board file.")


def limit_failures(limits: LimitArgs, run: DutRun, dut: Dut) -> list[str]:
    slow = latency_failures(dut.cost(run.counters)["milliseconds"], limits.max_latency, dut)
    if (card := run.scorecard) is None and run.failures:
        return slow
    score, title = (card.score, card.headline_title) if card else (None, "accuracy")
    low = headline_failures(score, limits.min_accuracy, title)
    return low + requirement_failures(limits.require, card) + slow


def latency_failures(milliseconds: float | None, limit: float | None, dut: Dut) -> list[str]:
    if limit is None:
        return []
    if milliseconds is None:
        return [f"{dut.name} counted no time, so the limit of {limit:,.7g} ms cannot be checked."]
    if milliseconds <= limit:
        return []
    return [f"An inference takes {milliseconds:,.7g} ms ({dut.timing}), and the limit is {limit:,.7g} ms."]


def check_estimable(limit: float | None, spec: BuildSpec, graph: Graph) -> None:
    """For a command that runs nothing, and so holds the compiler's estimate to --max-latency."""
    if limit is None:
        return
    if spec.options.cpu == PORTABLE:
        raise InputError(
            "--max-latency cannot be checked for portable C, which has no time estimate.",
            "Name a Cortex-M board with --board, or leave it out.",
        )
    if spec.board is None:
        raise InputError(
            "--max-latency needs a board, because the time depends on its clock and its flash.",
            "Name one with --board.",
        )
    if not spec.board.clock_hz:
        raise InputError(
            f"--max-latency needs the clock of {spec.board.name}.", "Add clock_hz to the board file."
        )
    if spec.kernels and spec.kernels.board != spec.board.name:
        raise InputError(
            f"--max-latency is for {spec.board.name}, and the times of --kernels were measured on "
            f"{spec.kernels.board}.",
            "Tune on this board, or give the limit to `tinykiln deploy`.",
        )
    is_endless = any(isinstance(node.op, Loop) and node.op.is_open_ended for node in all_nodes(graph))
    if spec.options.npu or is_endless:
        part = "a loop with no bound" if is_endless else "the jobs of an NPU"
        raise InputError(
            f"--max-latency cannot be checked on an estimate, which does not cover {part}.",
            "Give it to `tinykiln deploy` on a real board.",
        )


def estimate_failures(limit: float | None, build: Build) -> list[str]:
    milliseconds = estimate(build)["estimated_milliseconds"]
    if limit is None or milliseconds is None or milliseconds <= limit:
        return []
    return [f"An inference takes {milliseconds:,.7g} ms (estimated), and the limit is {limit:,.7g} ms."]
