"""The forms that the Python calls' keywords can take, for type checkers. `groups` says what each means."""

from collections.abc import Mapping, Sequence
from typing import TypedDict

from tinykiln.boards import Board
from tinykiln.flows.options import StrPath


class CommonKeywords(TypedDict, total=False):
    calibration: StrPath | None
    weights: str | None
    tune: bool | None
    activations: str | None
    ranges: str | None
    keep_float: Sequence[str] | None
    int16: Sequence[str] | None
    min_fidelity: float | str | None
    sequence: bool | None
    labels: StrPath | Sequence[str] | None
    task: str | None
    sample_rate: float | str | None
    accuracy_output: str | int | None
    mean: float | str | Sequence[float] | None
    std: float | str | Sequence[float] | None
    columns: str | Sequence[str | int] | None
    label_column: str | int | None
    hop: int | None
    resize: str | None
    colour: str | None
    channels: str | None
    signature: str | None
    input_shape: Sequence[str] | None
    input_value: Sequence[str] | None
    end_at: str | Sequence[str] | None
    state: Sequence[str] | None
    max_flash: int | str | None
    io: str | None
    frontend: StrPath | None
    frontend_arithmetic: str | None
    frontend_rate: int | None
    frontend_hop: int | None
    decision: StrPath | None
    threshold: float | str | Sequence[float | str] | Mapping[str, float] | None
    smoothing: int | str | None
    refractory: str | None
    anomaly_score: bool | None
    decode: str | None
    iou: float | str | None
    max_boxes: int | None


class BuildKeywords(CommonKeywords, total=False):
    name: str | None
    optimize: str | None
    max_ram: int | str | None
    memory: str | Sequence[str] | Mapping[str, int | str] | None
    flash_memory: str | Sequence[str] | Mapping[str, int | str] | None
    code_memory: str | None
    input_layout: str | None
    output_layout: str | None
    float_abi: str | None
    self_test: bool | None
    kernels: StrPath | None
    stream: int | None
    pulse: int | None
    stream_edges: str | None
    npu: str | None
    npu_driver: str | None
    vela_config: StrPath | None
    system_config: str | None
    memory_mode: str | None


class TargetKeywords(TypedDict, total=False):
    cpu: str | None
    board: Board | StrPath | None
    chip: str | None
    pack: StrPath | None


class QuantizeKeywords(CommonKeywords, TargetKeywords, total=False):
    data: StrPath | None
    compare: StrPath | None
    output: StrPath | None
    max_accuracy_drop: float | str | None
    require: str | Sequence[str] | None
    events: StrPath | None
    annotations: StrPath | None


class InspectKeywords(BuildKeywords, TargetKeywords, total=False):
    max_latency: float | str | None


class CompileKeywords(InspectKeywords, total=False):
    firmware: bool
    package: str | Sequence[str] | None
    agent: bool
    profile: bool
    allow_unchecked_import: bool


class _RunKeywords(BuildKeywords, TargetKeywords, total=False):
    port: str | None
    baud: int | None
    probe: str | None
    data: StrPath | None
    max_latency: float | str | None


class ProfileKeywords(_RunKeywords, total=False):
    unlock: bool
    overwrite_bootloader: bool


class ValidateKeywords(_RunKeywords, total=False):
    samples: int | None
    board_samples: int | None
    save_outputs: StrPath | None
    output: StrPath | None
    require: str | Sequence[str] | None
    events: StrPath | None
    annotations: StrPath | None
    min_accuracy: float | str | None
    max_accuracy_drop: float | str | None
    allow_unchecked_import: bool


class DeployKeywords(ValidateKeywords, ProfileKeywords, total=False):
    autotune: bool
