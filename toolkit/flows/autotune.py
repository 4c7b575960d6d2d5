"""Lets the board choose each layer's kernel.

Each trial is a whole plan within the budgets, flashed with tracing. The first is the untuned plan. The next
assume other flash, two vary the best of those, and the last mixes the kernels that were fastest.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tinykiln.device.connect import await_flasher, connect
from tinykiln.device.unit import BoardUnit
from tinykiln.errors import BoardError, BudgetError, InputError
from tinykiln.firmware import Image
from tinykiln.firmware.fit import fits
from tinykiln.flows.build import Build, BuildSpec
from tinykiln.flows.build_cache import link_image
from tinykiln.flows.dut import Dut
from tinykiln.flows.kernel_file import KernelFile, check_destination
from tinykiln.flows.model import Model
from tinykiln.flows.profile import TRACE_FLASH_PER_LAYER, TRACE_STACK, layer_costs
from tinykiln.flows.request import Request
from tinykiln.flows.results import AutotuneResult
from tinykiln.flows.validation.running import Sample
from tinykiln.targets.choices import KernelChoices
from tinykiln.targets.library import Library
from tinykiln.targets.options import BuildOptions, Goal

if TYPE_CHECKING:
    from tinykiln.targets.trials import Trial

_SPARED_GAIN, _SPARED_TIME = 0.05, 0.01
"""A plan with less RAM wins if it gives up no more than these shares of the best gain and of the time."""
_WITHOUT = "or leave out --autotune."


@dataclass(frozen=True)
class _Measured:
    choices: KernelChoices
    library: Library

    @property
    def cycles(self) -> int:
        return self.choices.cycles


def check_autotune(request: Request, dut: Dut, spec: BuildSpec) -> None:
    """Refuses, before any slow work, a DUT that cannot time one image after another."""
    dut.refuse_on_host("--autotune")
    if not isinstance(unit := dut.unit, BoardUnit):
        raise InputError(
            "--autotune flashes several images, so it cannot work in your own firmware.",
            "Tune on a --board with the same chip, and give its file to `tinykiln compile --kernels`.",
        )
    if spec.options.npu:
        raise InputError(
            "--autotune chooses among the CPU's kernels, and cannot tune a model with jobs for the NPU.",
            f"Add --npu none, {_WITHOUT}",
        )
    if dut.timing is None:
        raise InputError(
            f"--autotune needs cycles, and {dut.name} counts only instructions.",
            f"Use a real board or one that models cycles, such as virtual-m4, {_WITHOUT}",
        )
    flasher = unit.board.flasher
    if not unit.starts_emulator and (dut.emulator or flasher is None or flasher.kind == "manual"):
        raise InputError(
            f"--autotune flashes several images, and tinykiln cannot flash {dut.name} at its port.",
            f"{'Leave out --port' if dut.emulator else 'Give its board file a flasher'}, {_WITHOUT}",
        )
    check_destination(_destination(request, dut))


def _destination(request: Request, dut: Dut) -> Path:
    board = re.sub(r"[^\w.-]+", "-", dut.name)
    usual = (request.options.export.output or Path()) / f"{request.path.stem}.{board}.kernels.json"
    return request.options.tuning.kernels or usual


def autotune(
    request: Request, model: Model, untuned: Build, dut: Dut, calls: Sequence[Sample]
) -> tuple[KernelFile, AutotuneResult]:
    """The file is not yet written. Of the `calls` that follow a reset, the last is timed."""
    from tinykiln.targets.trials import FLASH_TIMINGS, MOST_VARIATIONS, Trials, variations  # with TVM

    assert isinstance(dut.unit, BoardUnit)
    options, goal = untuned.options, untuned.options.optimize
    trials = Trials(model.to_compile, options)
    assumptions = dict.fromkeys([trials.told, *(replace(trials.told, flash=x) for x in FLASH_TIMINGS)])
    timer = _TrialTimer(request, dut.unit, calls, len(assumptions) + MOST_VARIATIONS + 1)
    for assumption in assumptions:
        timer.run(partial(trials.assuming, assumption), options)
        if not timer.measured:
            raise BudgetError(
                f"The model fits {dut.name}, but not with the code that times each layer.",
                f"Tune it on a board with the same chip and more memory, {_WITHOUT}",
            )
    if layers := min(timer.measured, key=lambda each: each.cycles).choices.layers:
        for assumption in variations(layers[0].assumption):
            timer.run(partial(trials.assuming, assumption), options)
    start, measured = _best(timer.measured, goal).choices, [each.choices for each in timer.measured]
    timer.run(partial(trials.mixing, start, measured), options, is_mix=True)

    first, best = timer.measured[0], _best(timer.measured, goal)
    _ready_flasher(request, dut.unit)
    path = _destination(request, dut)
    result = AutotuneResult(
        trials=len(timer.measured),
        kernels=len(timer.timed),
        changed_layers=sum(
            a.code != b.code for a, b in zip(first.choices.layers, best.choices.layers, strict=True)
        ),
        cycles_before=first.cycles,
        cycles_after=best.cycles,
        ram_before=untuned.library.ram,
        flash_before=untuned.library.flash,
    )
    return KernelFile(path, model.compiled_sha256, dut.name, dut.cpu, goal, best.choices), result


def _best(measured: Sequence[_Measured], goal: Goal) -> _Measured:
    """What the goal asks to keep small may not grow past the untuned plan's."""
    first = measured[0]
    allowed = [
        each
        for each in measured
        if (goal != "ram" or each.library.arena <= first.library.arena)
        and (goal != "flash" or each.library.flash <= first.library.flash)
    ]
    least = min(each.cycles for each in allowed)
    spared = min(_SPARED_GAIN * (first.cycles - least), _SPARED_TIME * least)
    near = (each for each in allowed if each.cycles <= least + spared)
    return min(near, key=lambda each: (each.library.arena, each.cycles))


class _TrialTimer:
    def __init__(self, request: Request, unit: BoardUnit, calls: Sequence[Sample], total: int) -> None:
        self._request, self._unit, self._calls, self._total = request, unit, calls, total
        self._done = 0
        self.measured: list[_Measured] = []
        self.timed: set[tuple[int, object]] = set()
        """Each layer's index, with a kernel of it."""

    def run(
        self, plan: Callable[[BuildOptions], "Trial | None"], options: BuildOptions, is_mix: bool = False
    ) -> None:
        """Nothing is flashed for a trial that cannot fit, or that would show nothing new."""
        self._request.progress("Timing kernels", self._done, self._total)
        self._done += 1
        board = self._unit.board
        for _ in range(3):  # the agent's share of the board varies a little with the plan
            if (trial := plan(options)) is None or not self._is_new(trial.choices, is_mix):
                return
            library = trial.build()
            if fits(board, image := link_image(library, board, traced=True)):
                self._measure(trial.choices, library, image)
                return
            ram = library.ram + board.ram.size - image.ram - TRACE_STACK
            flash = library.flash + board.flash.size - len(image.flash.data)
            flash -= TRACE_FLASH_PER_LAYER * (len(library.layers) + 1)
            options = replace(
                options,
                max_ram=max(1, min(ram, options.max_ram or ram)),
                max_flash=max(1, min(flash, options.max_flash or flash)),
            )

    def _is_new(self, choices: KernelChoices, is_mix: bool) -> bool:
        def outline(each: KernelChoices) -> list[object]:
            return [(layer.code, layer.stage) for layer in each.layers]

        if is_mix or not self.measured:
            return all(outline(choices) != outline(each.choices) for each in self.measured)
        return not self.timed.issuperset(enumerate(layer.code for layer in choices.layers))

    def _measure(self, choices: KernelChoices, library: Library, image: Image) -> None:
        request, unit = self._request, self._unit
        _ready_flasher(request, unit)

        def on_step(step: str) -> None:
            request.progress(f"Timing kernels. {step}", self._done - 1, self._total)

        with connect(unit, image, on_step) as agent:
            agent.identify()
            costs = layer_costs(agent, library, self._calls)
        if costs and not any(cost.cycles for cost in costs):
            raise InputError(
                f"--autotune needs cycles, and {unit.board.name} counted none.",
                f"Give its driver a cycle counter (docs/boards.md), {_WITHOUT}",
            )
        layers = (replace(x, cycles=cost.cycles) for x, cost in zip(choices.layers, costs, strict=True))
        self.measured.append(_Measured(replace(choices, layers=tuple(layers)), library))
        self.timed.update(enumerate(layer.code for layer in choices.layers))


def _ready_flasher(request: Request, unit: BoardUnit) -> None:
    if not (unit.starts_emulator or await_flasher(unit, request.announce)):
        raise BoardError(
            f"--autotune flashes several images, and the boot loader of {unit.board.name} did not come back.",
            f"Restart the boot loader whenever you are asked to, flash through a debug probe, {_WITHOUT}",
        )
