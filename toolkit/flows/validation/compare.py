"""Runs samples on a board, and holds its outputs to the reference executor's."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tinykiln.device.protocol.agent import Agent, Counters, Identity
from tinykiln.device.protocol.npu_status import NpuFaultError
from tinykiln.errors import BoardError
from tinykiln.firmware import Image
from tinykiln.flows.results import HostScore, StreamResult
from tinykiln.flows.tasks import Task
from tinykiln.flows.validation.blocks import Block, Calls, Sample, recordings_of
from tinykiln.flows.validation.locate import LayerMismatch, first_differing_layer
from tinykiln.flows.validation.running import differing, differing_calls, run_blocks
from tinykiln.formats import Samples
from tinykiln.graph import Array, Graph, Output
from tinykiln.metrics import Scorecard
from tinykiln.ops import execute
from tinykiln.ops.loop import Loop, all_nodes
from tinykiln.passes.reference import Reference
from tinykiln.quantize.values import meant
from tinykiln.targets.library import Library, Schedule

REDEPLOY = "Give the model and the options that were deployed, or flash this one with `tinykiln deploy`."
REBUILD = (
    "Give the folder that the firmware was built from, or the model with the same flags. "
    "Or build the firmware again with the library and the agent of one `tinykiln compile --agent`."
)
NO_SEARCH = "To find the layer, run `tinykiln deploy` on the model file, with a board."


@dataclass(frozen=True)
class Mismatches:
    """Of one block."""

    count: int
    first: int
    """Its place in the block."""
    explanation: str


@dataclass(frozen=True)
class DutRun:
    """What running the samples showed."""

    damaged_flash: str | None = None
    """How the damage showed: in the checksum, or as a fault of the NPU."""
    samples: int = 0
    mismatches: int = 0
    first_mismatch: str | None = None
    layer_mismatch: LayerMismatch | None = None
    scorecard: Scorecard | None = None
    counters: Counters | None = None
    has_numbers: bool = True
    """False if an output was NaN throughout, which proves nothing."""
    note: str = ""
    stream: StreamResult | None = None
    stream_failures: tuple[str, ...] = ()
    outputs: Calls = field(default=(), repr=False, compare=False)
    """Of each call, if they were to be kept."""
    mismatch_words: str = "The board differs from the reference on"
    host: HostScore | None = None
    host_failures: tuple[str, ...] = ()

    @property
    def accuracy(self) -> float | None:
        return self.scorecard.figures.get("accuracy") if self.scorecard else None

    @property
    def instructions(self) -> int | None:
        return self.counters.instructions if self.counters else None

    @property
    def has_counted(self) -> bool:
        return bool(self.counters and (self.counters.cycles or self.instructions) and not self.damaged_flash)

    @property
    def failures(self) -> list[str]:
        failures = [self.damaged_flash] if self.damaged_flash else []
        if self.mismatches:
            share = f"{self.mismatches} of {self.samples} samples"
            failures.append(f"{self.mismatch_words} {share}. {self.first_mismatch}")
        elif self.samples and not self.has_numbers:
            failures.append(
                "An output is NaN for every sample, so there was nothing to compare. "
                "Give --data samples for which the model gives numbers."
            )
        failures += [self.layer_mismatch.explanation] if self.layer_mismatch else []
        return [*failures, *self.stream_failures, *self.host_failures]


def run_and_compare(
    agent: Agent,
    image: Image,
    library: Library,
    graph: Graph,
    samples: Calls,
    on_progress: Callable[[int], None],
    sequence: bool = False,
    *,
    task: Task | None = None,
    numbers: Sequence[int] | None = None,
    keep_outputs: bool = False,
) -> DutRun:
    """Run every sample from a fresh state or, with `sequence`, from the last one's.

    `numbers` are the samples' places in the user's data.
    """
    reference = Reference(graph, library.float_abi is not None, sequence)
    tally, kept = task.tally() if task else None, []

    def judge(block: Block) -> Mismatches | None:
        if keep_outputs:
            kept.append(block.outputs)
        if tally:
            inputs = [meant(values, x.type) for values, x in zip(block.inputs, graph.inputs, strict=True)]
            tally.add(
                inputs, [meant(x, port.type) for x, port in zip(block.outputs, library.outputs, strict=True)]
            )
        if not block.since_reset:
            reference.reset()
        expected = reference.many(block.inputs, block.outputs)
        wrong = np.flatnonzero(np.any(list(map(differing_calls, block.outputs, expected)), axis=0))
        if not wrong.size:
            return None
        at, names = int(wrong[0]), (port.name for port in library.outputs)
        found = map(first_difference, names, block.call(at)[1], (x[at, ...] for x in expected))
        number = numbers[block.first + at] if numbers else block.first + at
        return Mismatches(wrong.size, at, f"In sample {number}, {next(filter(None, found))}.")

    if any(isinstance(node.op, Loop) and node.op.is_open_ended for node in all_nodes(graph)):
        ahead: dict[Output, Array] = {}
        for sample in samples:  # The executor refuses an endless loop. A board would just fall silent.
            execute(graph, sample, ahead if sequence else None)
    run = run_against(agent, image, library, judge, samples, on_progress, sequence)
    if kept:
        run = replace(run, outputs=Samples([np.concatenate(each) for each in zip(*kept, strict=True)]))
    return replace(run, scorecard=tally.scorecard()) if tally and run.samples == len(samples) else run


def run_against(
    agent: Agent,
    image: Image,
    library: Library,
    judge: Callable[[Block], Mismatches | None],
    samples: Calls,
    on_progress: Callable[[int], None],
    sequence: bool,
    *,
    counted: int = 0,
) -> DutRun:
    """`judge` gets each block once, in order."""
    run = DutRun(damaged_flash=check_identity(agent.identify(), image))
    suspect: tuple[Sample, int] | None = None
    only_nan = set(range(len(library.outputs)))

    def compare(block: Block, counters: Counters | None) -> None:
        nonlocal run, suspect
        only_nan.intersection_update(at for at, x in enumerate(block.outputs) if np.isnan(x).all())
        run = replace(
            run, samples=run.samples + len(block), counters=counters or run.counters, has_numbers=not only_nan
        )
        if found := judge(block):
            suspect = suspect if run.mismatches else (block.call(found.first)[0], block.first + found.first)
            explanation = run.first_mismatch or found.explanation
            run = replace(run, mismatches=run.mismatches + found.count, first_mismatch=explanation)
        elif run.damaged_flash:  # saturated outputs can hide a layer that is wrong
            suspect = suspect or (block.call(0)[0], block.first)

    try:
        run_blocks(agent, library, samples, sequence, compare, on_progress, counted)
        if counters := run.counters:
            deepest = max(counters.stack, agent.retry_after_reset(agent.counters).stack)
            run = replace(run, counters=replace(counters, stack=deepest))
    except BoardError as error:
        if run.damaged_flash:
            return replace(run, damaged_flash=f"{run.damaged_flash} {error.message}")
        if isinstance(error, NpuFaultError):
            return replace(run, damaged_flash=f"{error.message} {error.remedy}")
        raise
    if suspect is None:
        return run
    wrong = LayerMismatch(None, NO_SEARCH)
    if not library.layers or _can_search(image, library):
        earlier = _since_reset(samples, suspect[1]) if sequence and library.state else []
        try:
            wrong = first_differing_layer(agent, image, library, *suspect, earlier)
        except BoardError as error:  # the verdict stands all the same
            wrong = LayerMismatch(None, f"The search for the layer failed. {error.message}")
    return replace(run, layer_mismatch=wrong if wrong.layer or run.mismatches else None)


def _since_reset(samples: Calls, index: int) -> list[Sample]:
    """The calls of its recording that come before this one."""
    for recording in recordings_of(samples):
        if index < len(recording):
            break
        index -= len(recording)
    return list(itertools.islice(recording, index))


def with_layers_checked(
    run: DutRun, agent: Agent, image: Image, library: Library, sample: Sample, earlier: Sequence[Sample]
) -> DutRun:
    """For outputs that would hide a wrong layer. The `earlier` samples fill the model's state."""
    if not library.layers:
        return run
    if not (_can_search(image, library) and library.schedule.layers):
        return replace(run, note="the outputs hardly vary with the default samples, so give --data too")
    wrong = first_differing_layer(agent, image, library, sample, 1, earlier if library.state else ())
    if wrong.layer:
        return replace(run, layer_mismatch=wrong)
    return replace(run, note="the outputs hardly vary, so inner layers were compared too")


def _can_search(image: Image, library: Library) -> bool:
    return bool(image.functions) and library.schedule != Schedule()


def require_intact(agent: Agent, image: Image) -> None:
    """Where no verdict follows. Only the user's own firmware was not just given its image."""
    identity = agent.identify()
    if identity.firmware_info and (damage := check_identity(identity, image)):
        raise BoardError(damage, REBUILD)


def check_identity(identity: Identity, image: Image) -> str | None:
    """Other firmware is an error. The right firmware with other bytes in it is a reason to fail."""
    if identity.firmware_info:
        return _check_application(identity, image)
    if identity.digest != image.digest:
        raise BoardError(
            f"The board ({identity.board!r}) holds another model, or this one compiled another way: its "
            f"library's SHA-256 starts {identity.digest.hex()[:12]}, not {image.digest.hex()[:12]}.",
            REDEPLOY,
        )
    if identity.size != len(image.flash.data):
        raise BoardError(
            f"The board ({identity.board!r}) holds this model, but it was built with another board file or "
            "another version of tinykiln.",
            "Check --board, or flash it again with `tinykiln deploy`.",
        )
    if identity.checksum == image.checksum:
        return None
    checksums = f"its CRC-32 is {identity.checksum:08x}, not {image.checksum:08x}"
    return f"The board's flash differs from the image that was built: {checksums}."


def _check_application(identity: Identity, image: Image) -> str | None:
    """The hash is the agent's word. The checksum shows that the weights which were linked go with it."""
    if identity.digest != image.digest:
        raise BoardError(
            "The firmware holds another model, or this one compiled another way: its library's SHA-256 "
            f"starts {identity.digest.hex()[:12]}, not {image.digest.hex()[:12]}.",
            REBUILD,
        )
    if image.functions:
        raise BoardError(
            "The board runs your own firmware, not tinykiln's.", "Give --port, and leave out --board."
        )
    if identity.checksum == image.checksum:
        return None
    return (
        f"The weights in the firmware are not the library's: their CRC-32 is {identity.checksum:08x}, not "
        f"{image.checksum:08x}. Either they are damaged, or the firmware links the archive of another build."
    )


def first_difference(name: str, got: Array, expected: Array, whole: Array | None = None) -> str | None:
    if not (wrong := differing(got, expected, whole)).any():
        return None
    at = tuple(np.argwhere(wrong)[0].tolist())
    return f"output {name!r} has {got[at]} at {list(at)}, not {expected[at]}"
