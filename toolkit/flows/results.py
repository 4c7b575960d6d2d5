"""What the flows return. With --json, a command prints these fields."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:  # --help must not wait for numpy
    from tinykiln.metrics import Scorecard
    from tinykiln.quantize.advice import Advice
    from tinykiln.quantize.diagnosis import LayerError
    from tinykiln.quantize.outcome import OutputError
    from tinykiln.quantize.tuning import Tuning
    from tinykiln.targets.ethos_u.summary import CpuLayer, NpuRegion
    from tinykiln.targets.library import Region

NOT_IN_JSON = (
    "inspection",
    "regions",
    "figures",
    "findings",
    "headline_title",
    "traces",
    "pictures",
    "overlays",
)
Timing = Literal["modelled", "measured", "reported"]
"""The last is the clock of the user's own firmware, which may or may not run on silicon."""


@dataclass(frozen=True, kw_only=True)
class LayerChoice:
    """A layer with weights, or one whose activations were raised."""

    name: str
    operator: str
    weights: str | None
    """None for a layer that has none."""
    activations: str
    weight_count: int
    reason: str
    int4_snr_db: float | None
    """Of the model's outputs, if rounding these weights to four bits were the only error.

    None where that was not measured.
    """


@dataclass(frozen=True, kw_only=True)
class MixPoint:
    """One mix, measured on the calibration data."""

    size: int
    int4_layers: int
    int16_layers: int
    chosen: bool
    accuracy: float | None
    agreement: float | None
    snr_db: float
    """Of the worst output."""


@dataclass(frozen=True, kw_only=True)
class Mix:
    cpu: str | None
    """Sizes are the flash of the library for this core or, with None, the bytes of the .tflite file."""
    max_flash: int | None
    max_accuracy_drop: float | None
    size: int
    chosen_on: Literal["calibration", "data"]
    data_measurements: int
    """How many models were measured on `data`, this one included."""
    layers: tuple[LayerChoice, ...]
    """Empty for a model that met its limits as it was."""
    points: tuple[MixPoint, ...]
    """By size. Empty where the layers were not examined."""
    point_samples: int


@dataclass(frozen=True, kw_only=True)
class ChangedClass:
    """A sample on which the two models choose different classes."""

    index: int
    name: str
    """Its file, and its place there."""
    label: int | None
    float_class: int
    quantized_class: int


@dataclass(frozen=True, kw_only=True)
class QuantizeResult:
    """A quantized model against the float one. Shares run from 0 to 1, and sizes are of files, in bytes."""

    verdict: Literal["pass", "fail"]
    failures: tuple[str, ...]
    """Why the verdict is "fail", a sentence each."""
    warnings: tuple[str, ...]
    model: Path
    compared: Path | None
    """Another tool's quantized model, if that is what was measured."""
    calibration_samples: int | None
    evaluated_on: Literal["data", "calibration"]
    samples: int
    float_accuracy: float | None
    accuracy: float | None
    """Top-1, given labels."""
    accuracy_output: str | None = None
    """The output that names the class."""
    float_metrics: dict[str, Any] = field(default_factory=dict)
    metrics: dict[str, Any] = field(default_factory=dict)
    """The task's figures by name, given labels."""
    float_scorecard: "Scorecard | None" = field(default=None, repr=False)
    scorecard: "Scorecard | None" = field(default=None, repr=False)
    agreement: float | None
    """The share of samples on which both models choose the same class. None for a model with no classes."""
    fidelity: float | None = None
    """The share of the float model's meaning that is kept in `weakest_part`, on the same samples."""
    weakest_part: str | None = None
    repairs: tuple[str, ...] = ()
    """What was done unasked to keep the model's meaning, a sentence each."""
    outputs: "tuple[OutputError, ...]"
    float_size: int
    size: int
    sha256: str
    worst_layers: "tuple[Advice, ...]"
    layers: "tuple[LayerError, ...]"
    """Empty, as `worst_layers` is, where the layers were not examined."""
    labels: tuple[str, ...] | None
    confusion: tuple[tuple[int, ...], ...] | None
    """Rows are the labels or, with none, the float model's classes. Columns are the quantized model's."""
    changed: tuple[ChangedClass, ...]
    """At most the first 200."""
    files: tuple[Path, ...] = ()
    tuning: "Tuning | None" = None
    mix: Mix | None = None
    """With four-bit weights, a flash budget, or layers raised for the accuracy."""

    @property
    def passed(self) -> bool:
        return self.verdict == "pass"


@dataclass(frozen=True, kw_only=True)
class PulsedTensor:
    name: str
    operator: str
    element_type: str
    shape: tuple[int, ...]
    """Of one pulse."""
    axis: int
    length: str
    """Its frames in a recording of S frames, such as "(S-2)//2"."""
    delay: int
    """In its own frames."""
    head: bool
    """A head takes a whole window of it."""


@dataclass(frozen=True, kw_only=True)
class EdgeLayer:
    """A layer that gives other frames in a stream than in each window on its own."""

    name: str
    operator: str
    cause: Literal["padding", "state"]


@dataclass(frozen=True, kw_only=True)
class StreamResult:
    """The pulse, the window and the delay count input frames."""

    axis: int
    pulse: int
    window: int
    delay: int
    edge_layers: tuple[EdgeLayer, ...]
    """Those that make the results differ."""
    recomputed_layers: tuple[EdgeLayer, ...] = ()
    """Those whose frames are computed again at each call, so that a classifier's results do not."""
    tensors: tuple[PulsedTensor, ...]
    macs: int
    window_macs: int
    saving: float | None
    """How many times a call's cost the whole window takes."""
    saving_basis: Literal["estimated", "measured"] = "estimated"
    """From MACs, or from instructions on the board."""
    window_instructions: int | None = None
    frames: int | None = None
    """That ran on the board. This and the rest come with a verdict."""
    windows: int | None = None
    """That were also run on their own, to give the edge difference."""
    edge_difference: float | None = None
    """The largest over those windows and all outputs, in real values."""
    edge_agreement: float | None = None
    """The share of them that keep their class."""
    labelled: int | None = None
    """The results that the accuracy is of."""


@dataclass(frozen=True, kw_only=True)
class NpuResult:
    """How a model is split between the NPU and the CPU. Sizes are in bytes."""

    name: str
    driver: str
    system_config: str
    memory_mode: str
    vela_config: str
    vela_version: str
    clock_hz: int
    jobs: "tuple[NpuRegion, ...]"
    """Each is one layer of the library. Empty if nothing runs there."""
    cpu_layers: "tuple[CpuLayer, ...]"
    macs: int
    """Those that the NPU does."""
    cpu_macs: int
    estimated_cycles: int
    """Vela's estimate for the jobs alone, as are the milliseconds."""
    estimated_milliseconds: float
    fast_memory: int
    """Dedicated SRAM that the driver needs outside the arena."""
    functional_model: bool
    """The outputs came from tinykiln's model of the NPU, which has no timing."""
    warnings: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class AutotuneResult:
    """Cycles are the sum of the layers, as the board counted them. Sizes are the library's, in bytes."""

    trials: int
    """The images that were timed."""
    kernels: int
    """The different kernels in them, over all layers."""
    changed_layers: int
    cycles_before: int
    cycles_after: int
    ram_before: int
    flash_before: int
    file: Path | None = None
    """Where the choices were saved. None if the board's outputs were wrong."""


@dataclass(frozen=True, kw_only=True)
class BankUse:
    """A part of the library that lies in a bank of its own."""

    bank: str
    holds: str
    """An arena's name in the header, "state", "weights" or "code"."""
    size: int


@dataclass(frozen=True, kw_only=True)
class CompileResult:
    """A library that was written. Sizes are in bytes."""

    model: Path
    cpu: str
    replanned: bool
    """The fastest plan did not fit the board, so this is the fastest that does."""
    float_abi: str | None
    """None when the library fits every float ABI."""
    ram: int
    """The sum of arena, state and stack."""
    arena: int
    state: int
    stack: int
    flash: int
    library_sha256: str
    files: tuple[Path, ...]
    source_check: Literal["match", "not run"] = "not run"
    """How the imported graph compares with the model file in `source_runtime`."""
    source_runtime: str | None = None
    source_detail: str = ""
    library_equals: str = ""
    note: str = ""
    """For a model that computes in float: that quantizing it would be faster."""
    quantization: QuantizeResult | None = field(default=None, repr=False)
    """With calibration data: what quantizing cost."""
    npu: NpuResult | None = None
    stream: StreamResult | None = None
    frame: int = 0
    """A camera's, which stays in the caller's own buffer and is no part of `ram`."""
    banks: tuple[BankUse, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Layer:
    """A layer as it runs, with whatever was fused into it. Sizes are in bytes."""

    index: int
    name: str
    operator: str
    shape: tuple[int, ...]
    """Of its output, as is the layout."""
    layout: str
    kernel: str
    remark: str
    """Why it has no faster kernel, or empty."""
    macs: int
    weights: int
    live_ram: int
    """The most of the arena that is in use during its stage."""
    peak: bool
    """No layer has more live RAM."""
    stage: int
    """Layers of one stage run depth first, taking turns a few rows at a time."""
    ring_rows: int
    """The rows of its output that are kept at once, or 0 if it is kept whole."""
    estimate: int
    """The cycles that the compiler expects, or 0 for portable C."""
    loop: str = ""
    """The innermost loop that it is in."""
    repeats: int = 1
    """The most times that it runs. Its MACs and costs cover them all."""
    npu_cycles: int | None = None
    """For a layer that is a job of the NPU: Vela's estimate."""


@dataclass(frozen=True, kw_only=True)
class InspectResult:
    """A model's plan. Sizes are in bytes, for the library alone."""

    model: Path
    cpu: str
    board: str | None
    board_ram: int | None
    board_flash: int | None
    replanned: bool
    ram: int
    """The sum of arena, state and stack."""
    arena: int
    state: int
    stack: int
    """The worst case."""
    flash: int
    macs: int
    layers: tuple[Layer, ...]
    regions: "tuple[Region, ...]" = field(repr=False)
    """For the report to draw. Its form may change."""
    note: str = ""
    quantization: QuantizeResult | None = field(default=None, repr=False)
    npu: NpuResult | None = None
    stream: StreamResult | None = None
    estimated_cycles: int = 0
    """The sum of the layers' estimates, which leaves out the jobs of an NPU."""
    estimated_milliseconds: float | None = None
    clock_hz: int | None = None
    """The board's."""
    tuned_on: str | None = None
    """The board on which autotuning chose the kernels. The estimates are then what it measured."""
    call_seconds: float | None = None
    """How much of a signal each call takes in, given a front end."""
    frame: int = 0
    """A camera's, which stays in the caller's own buffer and is no part of `ram`."""
    banks: tuple[BankUse, ...] = ()
    failures: tuple[str, ...] = ()
    """The limits that were missed, a sentence each."""

    @property
    def passed(self) -> bool:
        return not self.failures


@dataclass(frozen=True, kw_only=True)
class ProfiledLayer(Layer):
    """A layer, and what it cost on a board."""

    cost: int
    """In the profile's unit."""
    cost_per_mac: float | None
    share: float
    """Of all layers' cost, from 0 to 1."""
    instructions: int | None
    cycles: int | None
    milliseconds: float | None


@dataclass(frozen=True, kw_only=True)
class ProfileResult:
    """The cost of one inference on a board. The totals are those of the library without tracing."""

    failures: tuple[str, ...] = ()
    """The limits that were missed, a sentence each."""
    model: Path
    board: str | None
    """None for the user's own firmware."""
    cpu: str
    emulator: str | None
    replanned: bool
    same_plan: bool
    """False if tracing pushed the library over a budget, so that the layers are those of another plan."""
    unit: Literal["cycles", "instructions", "ticks"]
    timing: Timing | None
    cost: int
    instructions: int | None
    cycles: int | None
    ticks: int | None = None
    milliseconds: float | None
    layers: tuple[ProfiledLayer, ...]
    """Empty for an exported library that was compiled without `profile`."""
    inspection: InspectResult = field(repr=False)
    note: str = ""
    quantization: QuantizeResult | None = field(default=None, repr=False)
    npu: NpuResult | None = None
    stream: StreamResult | None = None
    estimated_cycles: int | None = None
    """The compiler's estimate for the board, as are the milliseconds. None for a library from a folder."""
    estimated_milliseconds: float | None = None

    @property
    def passed(self) -> bool:
        return not self.failures


@dataclass(frozen=True, kw_only=True)
class HostScore:
    """The run of all the data as portable C, where the board ran only some of it."""

    samples: int
    mismatches: int
    spread: bool
    """The board's samples are spread over the data. If not they are the first, since state carries on."""


@dataclass(frozen=True, kw_only=True)
class DeployResult:
    """A model's run on a board. Sizes are in bytes, and include the agent."""

    verdict: Literal["pass", "fail"]
    failures: tuple[str, ...]
    """Why the verdict is "fail", a sentence each."""
    model: Path
    board: str | None
    """None for the user's own firmware. The sizes are then the library's alone."""
    cpu: str
    portable_only: bool = False
    """The board is the host, so the verdict speaks for the portable code, and for no chip."""
    emulator: str | None
    replanned: bool
    samples: int
    """How many samples ran on the board."""
    mismatches: int
    """How many of them gave outputs other than the reference's."""
    first_differing_layer: str | None = None
    """The name of the layer where the first of those went wrong, if it could be found."""
    host: HostScore | None = None
    accuracy: float | None
    """Top-1 from 0 to 1, given labels. It is the board's or, with `host`, the host's."""
    accuracy_output: str | None = None
    """The output that it was read from."""
    metrics: dict[str, Any] = field(default_factory=dict)
    """The task's figures by name, from the same run."""
    scorecard: "Scorecard | None" = field(default=None, repr=False)
    """The task, and what lies behind its figures."""
    source_check: Literal["match", "differs", "not run"]
    """How the imported graph compares with the model file in `source_runtime`."""
    source_runtime: str | None
    source_detail: str
    library_equals: str = ""
    """The runtime whose outputs are the library's, bit for bit. Empty for a model in float."""
    ram: int
    board_ram: int | None
    frame: int = 0
    banks: tuple[BankUse, ...] = ()
    """As in CompileResult, as is the frame."""
    flash: int
    board_flash: int | None
    stack: int | None
    """The deepest that the stack went."""
    stack_reserved: int
    instructions: int | None
    """For the first sample, as are cycles and milliseconds."""
    cycles: int | None
    ticks: int | None = None
    """Of the clock that the user's own firmware gave the agent."""
    milliseconds: float | None
    timing: Timing | None
    """Where cycles and milliseconds come from."""
    model_sha256: str
    library_sha256: str
    inspection: InspectResult = field(repr=False)
    profile: ProfileResult | None = field(default=None, repr=False)
    files: tuple[Path, ...] = ()
    note: str = ""
    quantization: QuantizeResult | None = field(default=None, repr=False)
    npu: NpuResult | None = None
    sequence: bool = False
    """The samples ran as one recording, with no reset between them."""
    stream: StreamResult | None = None
    """With one, a sample is a call after the delay."""
    estimated_cycles: int | None = None
    """The compiler's estimate for the board, as are the milliseconds. None for a library from a folder."""
    estimated_milliseconds: float | None = None
    autotune: AutotuneResult | None = None
    saved_outputs: Path | None = None
    call_seconds: float | None = None
    """How much of a signal each call takes in, where its rate is known."""
    core_share: float | None = None
    """The share of the core's time that keeping up with that signal needs. Above 1 it cannot."""

    @property
    def passed(self) -> bool:
        return self.verdict == "pass"


def to_json(
    result: CompileResult | DeployResult | InspectResult | ProfileResult | QuantizeResult, **first: object
) -> str:
    values = asdict(result, dict_factory=lambda items: {k: v for k, v in items if k not in NOT_IN_JSON})
    return json.dumps(first | values, indent=2, default=str)


def joined_notes(*notes: str) -> str:
    return "; ".join(filter(None, notes))
