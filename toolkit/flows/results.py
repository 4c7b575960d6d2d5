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
    """The precision chosen for a layer that has weights, or whose activations were widened."""

    name: str
    operator: str
    weights: str | None
    """The weights' type, or `None` for a layer that has none."""
    activations: str
    """The activations' type."""
    weight_count: int
    reason: str
    """Why it got this precision."""
    int4_snr_db: float | None
    """The outputs' signal-to-noise ratio if only this layer had int4 weights, or `None` if not measured."""


@dataclass(frozen=True, kw_only=True)
class MixPoint:
    """One mix of precisions that was measured on the calibration data."""

    size: int
    int4_layers: int
    int16_layers: int
    chosen: bool
    """Whether this is the mix that was kept."""
    accuracy: float | None
    agreement: float | None
    snr_db: float
    """The signal-to-noise ratio of the worst output."""


@dataclass(frozen=True, kw_only=True)
class Mix:
    """How the precisions of the layers were chosen to meet the limits."""

    cpu: str | None
    """The core whose library `max_flash` and `size` count, or `None` if they count the .tflite file."""
    max_flash: int | None
    max_accuracy_drop: float | None
    size: int
    chosen_on: Literal["calibration", "data"]
    """Which samples decided the mix."""
    data_measurements: int
    """How many models were measured on `data`, this one included."""
    layers: tuple[LayerChoice, ...]
    """Empty if the model met its limits as it was."""
    points: tuple[MixPoint, ...]
    """The mixes that were measured, by size. Empty if the layers were not examined."""
    point_samples: int
    """How many calibration samples each of `points` was measured on."""


@dataclass(frozen=True, kw_only=True)
class ChangedClass:
    """A sample on which the float and the quantized model choose different classes."""

    index: int
    name: str
    """The sample's file, and its place there."""
    label: int | None
    float_class: int
    quantized_class: int


@dataclass(frozen=True, kw_only=True)
class QuantizeResult:
    """How a quantized model compares with the float one. Shares run from 0 to 1, and sizes are in bytes."""

    verdict: Literal["pass", "fail"]
    """It is "fail" if `min_fidelity`, `max_accuracy_drop` or `require` is missed."""
    failures: tuple[str, ...]
    """Why the verdict is "fail", in one sentence for each reason."""
    warnings: tuple[str, ...]
    model: Path
    """The float model."""
    compared: Path | None
    """The file given as `compare`, if that is what was measured."""
    calibration_samples: int | None
    evaluated_on: Literal["data", "calibration"]
    """Which samples the figures come from."""
    samples: int
    """How many of those were measured."""
    float_accuracy: float | None
    """The float model's top-1 accuracy, given labels."""
    accuracy: float | None
    """The quantized model's top-1 accuracy, given labels."""
    accuracy_output: str | None = None
    """The output that names the class."""
    float_metrics: dict[str, Any] = field(default_factory=dict)
    """The float model's metrics by name, given labels."""
    metrics: dict[str, Any] = field(default_factory=dict)
    """The quantized model's metrics by name, given labels."""
    float_scorecard: "Scorecard | None" = field(default=None, repr=False)
    scorecard: "Scorecard | None" = field(default=None, repr=False)
    agreement: float | None
    """The share of samples on which both models choose the same class, or `None` if there are no classes."""
    fidelity: float | None = None
    """How closely the outputs follow the float model's, from 0 to 1. `None` if no sample could be judged."""
    weakest_part: str | None = None
    """The part of an output where the fidelity is lowest, which is the one that `fidelity` gives."""
    repairs: tuple[str, ...] = ()
    """The changes that were made automatically to reach `min_fidelity`, in a sentence each."""
    outputs: "tuple[OutputError, ...]"
    """The error in each output."""
    float_size: int
    """The size of the float model's file."""
    size: int
    """The size of the quantized file."""
    sha256: str
    """The hash of the quantized file."""
    worst_layers: "tuple[Advice, ...]"
    """The layers that cause the most error, worst first."""
    layers: "tuple[LayerError, ...]"
    """Each layer's error. Outside `quantize_model`, this and `worst_layers` need `deploy(profile=True)`."""
    labels: tuple[str, ...] | None
    """The class names."""
    confusion: tuple[tuple[int, ...], ...] | None
    """The confusion matrix. Rows are the labels or, with none, the float model's classes, and columns are the
    quantized model's classes.
    """
    changed: tuple[ChangedClass, ...]
    """The first 200 samples whose class changed."""
    files: tuple[Path, ...] = ()
    """The files that were written."""
    tuning: "Tuning | None" = None
    """What `tune` gained, if it was given."""
    mix: Mix | None = None
    """Set if there are int4 weights, a flash budget, or layers that were widened for accuracy."""

    @property
    def passed(self) -> bool:
        return self.verdict == "pass"


@dataclass(frozen=True, kw_only=True)
class PulsedTensor:
    """A tensor of a streaming model."""

    name: str
    operator: str
    element_type: str
    shape: tuple[int, ...]
    """The shape of the part that one call computes."""
    axis: int
    """Its time axis."""
    length: str
    """How many frames it has for a recording of S frames, such as "(S-2)//2"."""
    delay: int
    """Its delay, counted in its own frames."""
    head: bool
    """Whether a later layer, such as a global pool, reads a whole window of it."""


@dataclass(frozen=True, kw_only=True)
class EdgeLayer:
    """A layer whose results in a stream differ from its results on each window alone."""

    name: str
    operator: str
    cause: Literal["padding", "state"]


@dataclass(frozen=True, kw_only=True)
class StreamResult:
    """How a model was turned into a stream. `frames` and the fields after it are `None` without a verdict."""

    axis: int
    """The input's time axis."""
    pulse: int
    """The input frames that each call takes."""
    window: int
    """The input frames that the original model takes."""
    delay: int
    """The input frames that are needed before the outputs are valid."""
    edge_layers: tuple[EdgeLayer, ...]
    """The layers that make the results differ from those of single windows."""
    recomputed_layers: tuple[EdgeLayer, ...] = ()
    """The layers whose frames each call computes again, so that a classifier's results do not differ."""
    tensors: tuple[PulsedTensor, ...]
    macs: int
    """The multiply-accumulates of one call."""
    window_macs: int
    """The multiply-accumulates of the original model on a whole window."""
    saving: float | None
    """The cost of a whole window divided by the cost of one call."""
    saving_basis: Literal["estimated", "measured"] = "estimated"
    """"estimated" from multiply-accumulates, or "measured" in instructions on the board."""
    window_instructions: int | None = None
    """The instructions that a whole window takes, if they were measured."""
    frames: int | None = None
    """How many frames ran on the board."""
    windows: int | None = None
    """How many windows were also run alone, for comparison."""
    edge_difference: float | None = None
    """The largest difference from those windows in any output, dequantized."""
    edge_agreement: float | None = None
    """The share of those windows that keep their class."""
    labelled: int | None = None
    """How many results the accuracy was measured on."""


@dataclass(frozen=True, kw_only=True)
class NpuResult:
    """How a model is split between the NPU and the CPU. Sizes are in bytes."""

    name: str
    """The NPU, such as "ethos-u55-128"."""
    driver: str
    system_config: str
    memory_mode: str
    vela_config: str
    vela_version: str
    clock_hz: int
    """The NPU's clock in the system configuration."""
    jobs: "tuple[NpuRegion, ...]"
    """Each job is one layer of the library. Empty if nothing runs on the NPU."""
    cpu_layers: "tuple[CpuLayer, ...]"
    """The layers that stay on the CPU."""
    macs: int
    """The multiply-accumulates that the NPU does."""
    cpu_macs: int
    """The multiply-accumulates that the CPU does, over every step of its loops."""
    estimated_cycles: int
    """Vela's estimate for all jobs, without the CPU's layers."""
    estimated_milliseconds: float
    """That estimate at `clock_hz`."""
    fast_memory: int
    """The dedicated SRAM that the driver needs outside the arena."""
    functional_model: bool
    """Whether the outputs came from tinykiln's emulation of the NPU, which has no timing."""
    warnings: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class AutotuneResult:
    """What `autotune` gained. Cycles are the sum over the layers, as the board counted them."""

    trials: int
    """How many images were flashed and timed."""
    kernels: int
    """How many different kernels they held, over all layers."""
    changed_layers: int
    """How many layers got another kernel."""
    cycles_before: int
    cycles_after: int
    ram_before: int
    """The untuned library's RAM, in bytes."""
    flash_before: int
    """The untuned library's flash, in bytes."""
    file: Path | None = None
    """Where the choices were saved, or `None` if the board's outputs were wrong."""


@dataclass(frozen=True, kw_only=True)
class BankUse:
    """A part of the library that is placed in a memory bank of its own."""

    bank: str
    holds: str
    """An arena's name in the header, or "state", "weights" or "code"."""
    size: int


@dataclass(frozen=True, kw_only=True)
class CompileResult:
    """A library that was written. Sizes are in bytes."""

    model: Path
    cpu: str
    replanned: bool
    """True if the fastest plan did not fit the board, so that this is the fastest that does."""
    float_abi: str | None
    """`None` if the library links with every float ABI."""
    ram: int
    """The sum of `arena`, `state` and `stack`."""
    arena: int
    """The working memory of a run, summed over all banks."""
    state: int
    """The memory that is kept between runs."""
    stack: int
    """The worst-case depth of the stack."""
    flash: int
    """The size of the code and the weights."""
    library_sha256: str
    """The hash of the archive."""
    files: tuple[Path, ...]
    """The files that were written."""
    source_check: Literal["match", "not run"] = "not run"
    """Whether the imported model was checked against the original file in `source_runtime`."""
    source_runtime: str | None = None
    """The runtime that ran the original model file."""
    source_detail: str = ""
    """What that check found."""
    library_equals: str = ""
    """The runtime whose outputs equal the library's bit for bit, and so the one to use in your own tests.
    Empty for a float model.
    """
    note: str = ""
    """Anything else that the summary notes, such as that the model computes in float."""
    quantization: QuantizeResult | None = field(default=None, repr=False)
    """The result of quantizing, with `calibration`."""
    npu: NpuResult | None = None
    """Set for a model that was compiled for an NPU."""
    stream: StreamResult | None = None
    """Set with `stream`."""
    frame: int = 0
    """The size of a camera's frame, or 0. The frame stays in your own buffer, and `ram` does not count it."""
    banks: tuple[BankUse, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Layer:
    """A layer as it runs, with whatever was fused into it. Sizes are in bytes."""

    index: int
    name: str
    operator: str
    shape: tuple[int, ...]
    """The shape of its output."""
    layout: str
    """The layout of its output."""
    kernel: str
    """The code that was chosen for it."""
    remark: str
    """Why it has no faster kernel, or empty."""
    macs: int
    """Its multiply-accumulates, without any channels that the compiler removed."""
    weights: int
    """The size of its weights."""
    live_ram: int
    """The most of the arena that is in use while its stage runs."""
    peak: bool
    """True if no layer has more live RAM."""
    stage: int
    """Layers with the same number run depth first, taking turns a few rows at a time."""
    ring_rows: int
    """How many rows of its output are kept at once, or 0 if the output is kept whole."""
    estimate: int
    """The cycles that the compiler expects on the board, or on a typical chip. It is 0 for portable C."""
    loop: str = ""
    """The innermost loop that it is in, or empty."""
    repeats: int = 1
    """The most times that it runs. `macs`, `estimate` and the costs cover them all."""
    npu_cycles: int | None = None
    """Vela's estimate, if the layer is a job of the NPU."""


@dataclass(frozen=True, kw_only=True)
class InspectResult:
    """A compiled model's layers, memory and estimated time. Sizes are in bytes, for the library alone."""

    model: Path
    cpu: str
    board: str | None
    """`None` if only a CPU was given."""
    board_ram: int | None
    """The board's RAM, over all banks."""
    board_flash: int | None
    """The board's flash, over all banks."""
    replanned: bool
    """True if the fastest plan did not fit the board, so that this is the fastest that does."""
    ram: int
    """The sum of `arena`, `state` and `stack`."""
    arena: int
    """The working memory of a run, summed over all banks."""
    state: int
    """The memory that is kept between runs."""
    stack: int
    """The worst-case depth of the stack."""
    flash: int
    """The size of the code and the weights."""
    macs: int
    """The model's multiply-accumulates."""
    layers: tuple[Layer, ...]
    """The layers, in the order in which they run."""
    regions: "tuple[Region, ...]" = field(repr=False)
    """For the report to draw. Its form may change."""
    note: str = ""
    """Anything else that the summary notes, such as that the model computes in float."""
    quantization: QuantizeResult | None = field(default=None, repr=False)
    """The result of quantizing, with `calibration`."""
    npu: NpuResult | None = None
    """Set for a model that was compiled for an NPU."""
    stream: StreamResult | None = None
    """Set with `stream`."""
    estimated_cycles: int = 0
    """The sum of the layers' estimates, which leaves out the jobs of an NPU."""
    estimated_milliseconds: float | None = None
    """That estimate as a time, for a board with a known clock."""
    clock_hz: int | None = None
    """The board's clock."""
    tuned_on: str | None = None
    """With `kernels`, the board that was autotuned. The estimates are then the cycles that it counted."""
    call_seconds: float | None = None
    """The time between calls on a signal, given a front end."""
    frame: int = 0
    """The size of a camera's frame, or 0. The frame stays in your own buffer, and `ram` does not count it."""
    banks: tuple[BankUse, ...] = ()
    failures: tuple[str, ...] = ()
    """A sentence if `max_latency` was missed."""

    @property
    def passed(self) -> bool:
        return not self.failures


@dataclass(frozen=True, kw_only=True)
class ProfiledLayer(Layer):
    """A layer, and what it cost on a board."""

    cost: int
    """Its cost, in the profile's `unit`."""
    cost_per_mac: float | None
    share: float
    """Its share of the cost of all layers, from 0 to 1."""
    instructions: int | None
    cycles: int | None
    milliseconds: float | None


@dataclass(frozen=True, kw_only=True)
class ProfileResult:
    """The cost of one inference on a board. The totals leave out the calls that time each layer."""

    failures: tuple[str, ...] = ()
    """A sentence if `max_latency` was missed."""
    model: Path
    board: str | None
    """`None` in your own firmware."""
    cpu: str
    emulator: str | None
    """The emulator that ran it, or `None` for real hardware."""
    replanned: bool
    """True if the fastest plan did not fit the board, so that this is the fastest that does."""
    same_plan: bool
    """False if the calls that time each layer changed which plan meets a budget. `layers` is then for that
    other plan.
    """
    unit: Literal["cycles", "instructions", "ticks"]
    """"cycles" if the board counts them, "ticks" in your own firmware, or else "instructions"."""
    timing: Timing | None
    """Where the time comes from: "modelled" by the cycle model, "measured" by a real board's counter, or
    "reported" by your own firmware's clock.
    """
    cost: int
    """The cost of one inference, in `unit`."""
    instructions: int | None
    cycles: int | None
    ticks: int | None = None
    """The cost on your own firmware's clock, which gives no `cycles`."""
    milliseconds: float | None
    layers: tuple[ProfiledLayer, ...]
    """Empty for an exported library that was compiled without `profile`."""
    inspection: InspectResult = field(repr=False)
    """The library's layers and memory. It is not in the JSON."""
    note: str = ""
    """Anything else that the summary notes, such as that the model computes in float."""
    quantization: QuantizeResult | None = field(default=None, repr=False)
    """The result of quantizing, with `calibration`."""
    npu: NpuResult | None = None
    """Set for a model that was compiled for an NPU."""
    stream: StreamResult | None = None
    """Set with `stream`."""
    estimated_cycles: int | None = None
    """The compiler's estimate. `None` for an exported folder, in your own firmware, and with NPU jobs."""
    estimated_milliseconds: float | None = None
    """That estimate as a time."""

    @property
    def passed(self) -> bool:
        return not self.failures


@dataclass(frozen=True, kw_only=True)
class HostScore:
    """The run of all the data on this computer, with `board_samples`."""

    samples: int
    mismatches: int
    spread: bool
    """True if the board's samples are spread evenly over the data. If state carries on, they are the first.
    """


@dataclass(frozen=True, kw_only=True)
class DeployResult:
    """A model's run on a board. Sizes are in bytes and include the agent, and an unknown value is `None`."""

    verdict: Literal["pass", "fail"]
    failures: tuple[str, ...]
    """Why the verdict is "fail", in one sentence for each reason."""
    model: Path
    board: str | None
    """`None` in your own firmware. The sizes are then those of the library alone."""
    cpu: str
    portable_only: bool = False
    """True for the board `host`, where the verdict covers the portable C and no chip. There is then no cost,
    and `flash` counts only the constants.
    """
    emulator: str | None
    """The emulator that ran it, or `None` for real hardware."""
    replanned: bool
    """True if the fastest plan did not fit the board, so that this is the fastest that does."""
    samples: int
    """How many samples ran on the board."""
    mismatches: int
    """How many of them gave outputs that differ from the reference."""
    first_differing_layer: str | None = None
    """The name of the layer where the board first goes wrong, if it was found."""
    host: HostScore | None = None
    """Set with `board_samples`. `accuracy` and `metrics` then come from this computer."""
    accuracy: float | None
    """The top-1 accuracy from 0 to 1, given labels."""
    accuracy_output: str | None = None
    """The output that the accuracy was read from."""
    metrics: dict[str, Any] = field(default_factory=dict)
    """The task's metrics by name. Empty without labels."""
    scorecard: "Scorecard | None" = field(default=None, repr=False)
    """The task, and the details behind its metrics."""
    source_check: Literal["match", "differs", "not run"]
    """How the imported model compares with the original file in `source_runtime`. It is "not run" if any
    layer could not be compared.
    """
    source_runtime: str | None
    """The runtime that ran the original model file."""
    source_detail: str
    """What that check found."""
    library_equals: str = ""
    """The runtime whose outputs equal the library's bit for bit, and so the one to use in your own tests.
    Empty for a float model.
    """
    ram: int
    """The RAM that the firmware uses, over all banks. It includes `stack_reserved`."""
    board_ram: int | None
    """The RAM that the board has."""
    frame: int = 0
    """The size of a camera's frame, or 0. The frame stays in your own buffer, and `ram` does not count it."""
    banks: tuple[BankUse, ...] = ()
    flash: int
    """The flash that the firmware uses, over all banks."""
    board_flash: int | None
    """The flash that the board has."""
    stack: int | None
    """The measured depth of the stack."""
    stack_reserved: int
    """The size of the stack."""
    instructions: int | None
    """The instructions of the first sample. With an emulated NPU, they are the CPU's alone."""
    cycles: int | None
    """The cycles of the first sample. `None` with an emulated NPU."""
    ticks: int | None = None
    """The cost on your own firmware's clock, which gives no `cycles`."""
    milliseconds: float | None
    """The time of the first sample. `None` with an emulated NPU."""
    timing: Timing | None
    """Where the time comes from: "modelled" by the cycle model, "measured" by a real board's counter, or
    "reported" by your own firmware's clock.
    """
    model_sha256: str
    """The hash of the model file."""
    library_sha256: str
    """The hash of the archive."""
    inspection: InspectResult = field(repr=False)
    """The library's layers and memory. It is not in the JSON."""
    profile: ProfileResult | None = field(default=None, repr=False)
    """The cost of each layer, with `profile=True` or --report."""
    files: tuple[Path, ...] = ()
    """The files that were written to `output`."""
    note: str = ""
    """Anything else that the summary notes, such as that the model computes in float."""
    quantization: QuantizeResult | None = field(default=None, repr=False)
    """The result of quantizing, with `calibration`."""
    npu: NpuResult | None = None
    """Set for a model that was compiled for an NPU."""
    sequence: bool = False
    """True if the samples ran as one recording, with no reset between them."""
    stream: StreamResult | None = None
    """Set with `stream`. A sample is then one call after the delay."""
    estimated_cycles: int | None = None
    """The compiler's estimate. `None` for an exported folder, in your own firmware, and with NPU jobs."""
    estimated_milliseconds: float | None = None
    """That estimate as a time."""
    autotune: AutotuneResult | None = None
    saved_outputs: Path | None = None
    """The file that `save_outputs` wrote."""
    call_seconds: float | None = None
    """The time between calls on a signal, if its rate is known."""
    core_share: float | None = None
    """The share of the core's time that is needed to keep up with that signal. Above 1, it cannot keep up."""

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
