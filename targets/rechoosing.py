"""A laid-out program with the kernels that other assumptions about the chip would give its layers."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache

from tinykiln.errors import InputError
from tinykiln.graph import Graph
from tinykiln.targets.backends.lookup import target_for
from tinykiln.targets.choices import Assumption, ChosenKernel, KernelChoices, KernelSignature
from tinykiln.targets.kernel import Kernel
from tinykiln.targets.options import BuildOptions
from tinykiln.targets.plan.bank_planner import planner_for
from tinykiln.targets.plan.choice import Choice, Chooser
from tinykiln.targets.plan.layer import PlannedLayer, Program
from tinykiln.targets.plan.ordering import order_layers
from tinykiln.targets.plan.planner import Plan
from tinykiln.targets.plan.relayout import best_binding

_CLOSE = 1.25
"""A runner-up that is expected to cost more than so many times the best is not worth a run."""
_AS_TUNED = "Give the compiler flags that the file was tuned with, or run `tinykiln deploy --autotune` again."


def signature(kernel: Kernel) -> KernelSignature:
    return KernelSignature(kernel.name, int(kernel.steps), int(kernel.scratch), int(kernel.flash))


def _offered(choice: Choice) -> tuple[Kernel, ...]:
    return (choice.fast, choice.lean, *choice.roomy)


class _RunnerUp(Chooser):
    def choose(self, candidates: Iterable[Kernel | str]) -> Choice:
        found = list(candidates)
        best = super().choose(found)
        taken = {kernel.name for kernel in _offered(best)}
        others = [each for each in found if isinstance(each, str) or each.name not in taken]
        # The best stays, at a higher price, for a layer in which no other comes close.
        return super().choose([*others, replace(best.fast, cycles=_CLOSE * best.fast.cycles)])


class Rechooser:
    """The layouts stay as `layouts` picked them, so a layer has one index under every assumption."""

    def __init__(self, graph: Graph, options: BuildOptions, layouts: Assumption) -> None:
        self.layouts, self._options = layouts, options
        self._chooser = cache(self._new_chooser)
        binding = best_binding(graph, order_layers(graph), self._chooser(layouts))
        self._program, self._questions = binding.program, binding.questions

    def assuming(self, assumption: Assumption) -> Program:
        return self._with([self._ask(index, assumption) for index in range(len(self._questions))])

    def plan(self, choices: KernelChoices) -> Plan:
        """Raises InputError unless the program has these layers, and they have these kernels."""
        chosen = choices.layers
        starts = [at for at, each in enumerate(chosen) if not at or each.stage != chosen[at - 1].stage]
        if [each.layer for each in chosen] != [layer.name for layer in self._program.layers] or not all(
            at in starts or self._program.may_join(at) for at in range(len(chosen))
        ):
            raise InputError(
                "The --kernels file does not match the layers that these flags produce.", _AS_TUNED
            )
        kernels = [self._kernel(index, each) for index, each in enumerate(chosen)]
        return planner_for(self._with([Choice(x, x) for x in kernels]), self._options.memory).cut_at(starts)

    def _new_chooser(self, assumption: Assumption) -> Chooser:
        cpu = replace(self._options.cpu, name=assumption.pipeline)
        target = target_for(replace(self._options, cpu=cpu, flash_timing=assumption.flash))
        return (_RunnerUp if assumption.runner_up else Chooser)(target, assumption.flash_price)

    def _ask(self, index: int, assumption: Assumption) -> Choice:
        return self._questions[index](self._chooser(assumption))

    def _kernel(self, index: int, chosen: ChosenKernel) -> Kernel:
        for kernel in _offered(self._ask(index, chosen.assumption)):
            if signature(kernel) == chosen.kernel:
                return replace(kernel, cycles=chosen.cycles / max(1, self._program.layers[index].repeats))
        raise InputError(
            f"The --kernels file chooses the kernel {chosen.kernel.name!r} for layer {chosen.layer!r}, but "
            "that kernel is not available with these flags.",
            _AS_TUNED,
        )

    def _with(self, choices: Sequence[Choice]) -> Program:
        def given(layer: PlannedLayer, choice: Choice) -> PlannedLayer:
            return replace(layer, fast=choice.fast, lean=choice.lean, roomy=choice.roomy)

        return replace(self._program, layers=list(map(given, self._program.layers, choices)))
