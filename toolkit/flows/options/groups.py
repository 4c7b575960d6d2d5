"""Every option, in the order of --help. A field's name is its keyword, its flag and its tinykiln.toml key."""

import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tinykiln.cores import CPUS
from tinykiln.flows.options import parsers
from tinykiln.flows.options.option import COMPILING, EVERY, JUDGING, PLANNING, RUNNING, Record, option
from tinykiln.flows.options.parsers import OneOf
from tinykiln.flows.options.requirements import Requirement, requirements
from tinykiln.quantities import parse_bytes, parse_milliseconds, parse_share

if TYPE_CHECKING:  # --help must not wait for numpy
    from tinykiln.boards import Board
    from tinykiln.formats.samples.options import ChannelOrder, Colour, Resize
    from tinykiln.graph import ElementType
    from tinykiln.passes.streaming import EdgeMode
    from tinykiln.quantize.options import Activations, RangeMethod, Weights
    from tinykiln.targets.banks import Bank
    from tinykiln.targets.ethos_u.target import NpuDriver
    from tinykiln.targets.options import EdgeLayout, FloatAbi, Goal

StrPath = str | os.PathLike[str]
DEFAULT_BOARD = "virtual-m4"
DEFAULT_SAMPLES = 8
_BOARD = "A name from `tinykiln boards`, or the path of a board.toml."
_TARGETING = EVERY - {"plugin"}

_running = partial(option, commands=RUNNING)
_flashing = partial(option, commands=RUNNING - {"validate"})
_exporting = partial(option, commands=frozenset({"compile"}))
_sample = partial(option, commands=EVERY, record=Record.NOTED)
_preprocessing = partial(_sample, record=Record.RESTORED)
_build = partial(option, commands=COMPILING, is_compiled_in=True, record=Record.NOTED)
_quantizer = partial(_build, commands=EVERY, needs="calibration")
_opening = partial(_build, commands=EVERY, record=Record.RESTORED_UNLESS_QUANTIZED)
_stream = partial(_build, record=Record.RESTORED)
_chain = partial(_build, commands=EVERY, record=Record.RESTORED)
_npu = partial(_build, needs="npu")
_banks = partial(
    _build, "NAME=SIZE", parse=parsers.banks, kind=list[str], recorded_as=lambda x: [*map(parsers.spelled, x)]
)


@dataclass(frozen=True)
class DeviceArgs:
    cpu: str | None = option(
        "CPU",
        f"One of {', '.join(CPUS)}.",
        commands=_TARGETING,
        wording={
            "quantize": ("CPU", "Make --max-flash count the library compiled for this core."),
            **dict.fromkeys(RUNNING, ("CPU", "The core of --chip, if neither pyOCD nor the probe tells.")),
        },
    )
    board: "Board | StrPath | None" = option(
        "BOARD",
        f"{_BOARD} By default {DEFAULT_BOARD}.",
        commands=_TARGETING,
        wording={"compile": ("BOARD", _BOARD), "quantize": ("BOARD", "Likewise for this board.")},
    )
    chip: str | None = option(
        "CHIP", "In place of a board: any chip that pyOCD knows, through its probe.", commands=_TARGETING
    )
    pack: Path | None = option(
        "FILE", "A CMSIS pack with the chip, or the board's.", commands=_TARGETING, kind=Path
    )
    port: str | None = _running("PORT", "A serial port or a URL. With no --board: your own firmware.")
    baud: int | None = _running("RATE", "Of your own firmware at --port. By default 115200.", kind=int)
    probe: str | None = _running("PROBE", "The probe's serial number, or the folder of a drive.")
    unlock: bool = _flashing("", "Erase the whole chip if it is locked against the probe.")
    overwrite_bootloader: bool = _flashing("", "Flash over a boot loader or a SoftDevice.")


@dataclass(frozen=True)
class DataArgs:
    data: Path | None = option(
        "PATH",
        "Samples: .npz, .npy, CSV, WAV, FLAC, or a folder of those or of images.",
        commands=RUNNING | {"quantize"},
        kind=Path,
        wording={
            "profile": ("PATH", "Samples, of which the first runs. By default seeded noise."),
            "quantize": ("PATH", "Samples to measure on. By default the calibration data."),
        },
    )
    samples: int | None = option(
        "N",
        f"How many to run. By default all of --data, or {DEFAULT_SAMPLES} seeded.",
        parsers.sample_count,
        commands=JUDGING,
        kind=int,
    )
    board_samples: int | None = option(
        "N",
        "Score all of --data on the host, and check only N of them on the board.",
        parsers.sample_count,
        commands=JUDGING,
        kind=int,
        needs="data",
    )
    compare: Path | None = option(
        "QUANTIZED",
        "Report on another tool's quantized model instead.",
        commands=frozenset({"quantize"}),
        kind=Path,
    )


@dataclass(frozen=True)
class ExportArgs:
    output: Path | None = option(
        "DIR",
        "Keep the validated library, firmware, model and verdict.",
        commands=JUDGING | {"compile", "quantize"},
        kind=Path,
        spellings=("-o", "--output"),
        wording={
            "compile": ("DIR", "The folder to write to."),
            "quantize": ("OUT.tflite", "The quantized model to write."),
        },
    )
    save_outputs: Path | None = option(
        "FILE.npz", "Keep the board's outputs, in real values.", commands=JUDGING, kind=Path
    )
    firmware: bool = _exporting("", "Also write the image for --board or --chip: .elf, .hex, .bin.")
    package: tuple[str, ...] = _exporting(
        "zephyr|arduino|cmsis-pack|esp-idf",
        "Also write that ecosystem's layout. Repeatable.",
        parsers.packages,
        kind=list[str],
    )
    agent: bool = _exporting("", "Also write the serial agent, as C for your own firmware.")
    profile: bool = _exporting("", "With --agent: a library that times each layer.")


@dataclass(frozen=True)
class LimitArgs:
    min_accuracy: float | None = option(
        "SHARE",
        "Fail below this accuracy, or the task's own figure: 0.9 or 90%. Needs labels.",
        parse_share,
        commands=JUDGING,
    )
    max_accuracy_drop: float | None = option(
        "SHARE",
        "Give layers more bits until at most this accuracy is lost, or fail: 1%. Needs labels.",
        parse_share,
        commands=JUDGING | {"quantize"},
        is_compiled_in=True,
    )
    require: tuple[Requirement, ...] = option(
        "LIMIT",
        "Fail unless a figure holds: 'false_accepts_per_hour<=0.5'. Repeatable.",
        requirements,
        commands=JUDGING | {"quantize"},
        kind=list[str],
    )
    max_latency: float | None = option(
        "TIME",
        "Fail if an inference takes longer: 12ms, 0.5s. Needs cycles.",
        parse_milliseconds,
        commands=RUNNING | PLANNING,
        wording=dict.fromkeys(PLANNING, ("TIME", "Fail if the estimate for --board is longer: 12ms, 0.5s.")),
    )
    allow_unchecked_import: bool = option(
        "", "Go on if no other runtime can run the model file.", commands=JUDGING | {"compile"}
    )


@dataclass(frozen=True)
class QuantizerArgs:
    calibration: Path | None = option(
        "PATH",
        "Quantize the float model on these samples: a few hundred.",
        commands=EVERY,
        kind=Path,
        is_compiled_in=True,
    )
    weights: "Weights | None" = _quantizer(
        OneOf("int8", "int4"), "By default int8, or int4 where --max-flash needs it."
    )
    tune: bool = _quantizer("", "Learn the rounding on the calibration data. It takes minutes.")
    activations: "Activations | None" = _quantizer(OneOf("int8", "int16"), "By default int8.")
    ranges: "RangeMethod | None" = _quantizer(
        "METHOD", "auto (by measured error), min-max, percentile or least-error.", parsers.RANGE_METHOD
    )
    keep_float: tuple[str, ...] = _quantizer(
        "LAYER", "Leave this layer in float. Once for each layer.", parsers.layer_names, kind=list[str]
    )
    int16: tuple[str, ...] = _quantizer(
        "LAYER", "Likewise for 16-bit activations.", parsers.layer_names, kind=list[str]
    )
    min_fidelity: float | None = _quantizer(
        "SHARE", "The least of the float model's meaning to keep. 0 accepts any model.", parse_share
    )


@dataclass(frozen=True)
class SampleArgs:
    sequence: bool = _sample("", "The samples are one recording: keep the state from each to the next.")
    labels: tuple[str, ...] | None = _preprocessing(
        "NAMES|FILE",
        "The classes in the model's order: cat,dog. `none` ignores labels.",
        parsers.labels,
        recorded_as=list,
    )
    task: str | None = _sample(
        "TASK",
        "classify, detect, segment, regress, anomaly or events. By default it is inferred.",
        parsers.word,
    )
    annotations: Path | None = option(
        "PATH",
        "The boxes or masks of --data: COCO JSON, or a folder of YOLO labels or of masks.",
        commands=JUDGING | {"quantize"},
        kind=Path,
    )
    events: Path | None = option(
        "FILE",
        "The times of events in --data: Audacity labels or a CSV.",
        commands=JUDGING | {"quantize"},
        kind=Path,
    )
    sample_rate: float | None = _sample(
        "HZ", "The rate of a model that takes raw samples with no front end.", parsers.sample_rate
    )
    accuracy_output: str | None = _preprocessing(
        "OUTPUT", "The output with the classes' scores: a name or position.", parsers.word
    )
    mean: tuple[float, ...] | None = _preprocessing(
        "NUMBERS", "Subtract this from raw values: one number, or one a channel.", parsers.numbers
    )
    std: tuple[float, ...] | None = _preprocessing(
        "NUMBERS", "Then divide by this. Images run from 0 to 255.", parsers.divisors
    )
    columns: tuple[str, ...] | None = _sample(
        "NAMES", "A table's columns of values: x,y,z, or 2-4 by position.", parsers.names
    )
    label_column: str | None = _sample(
        "NAME", "A name, a position from 1, first, last or none.", parsers.word
    )
    hop: int | None = _sample(
        "ROWS", "The step between a recording's windows, in rows or samples.", parsers.hop, kind=int
    )
    resize: "Resize | None" = _preprocessing(
        OneOf("stretch", "crop", "letterbox", "none"), "How images and frames get the input's size."
    )
    colour: "Colour | None" = _preprocessing(
        parsers.COLOUR, "By default as the input's channels say.", spellings=("--colour", "--color")
    )
    channels: "ChannelOrder | None" = _sample(
        OneOf("first", "last"), "Where the data's channels are, if its shape cannot tell."
    )


@dataclass(frozen=True)
class ModelArgs:
    signature: str | None = _opening("NAME", "Which of a TFLite file's signatures to take.")
    input_shape: tuple[str, ...] = _opening(
        "[NAME=]SIZES",
        "Fix an input's open sizes: 1,1,4096. Once for each input.",
        parsers.each,
        kind=list[str],
    )
    input_value: tuple[str, ...] = _opening(
        "NAME=VALUE", "Make an input a constant: sr=16000. Once for each input.", parsers.each, kind=list[str]
    )
    state: tuple[str, ...] = _opening(
        "IN=OUT",
        "Make an input and an output state, by name or by position from 0. Once for each pair.",
        parsers.each,
        kind=list[str],
    )
    end_at: tuple[str, ...] = _opening(
        "TENSOR", "End the model at this tensor. Once for each output.", parsers.each, kind=list[str]
    )


@dataclass(frozen=True)
class BuildArgs:
    """Each is the field of that name in the compiler's BuildOptions."""

    name: str | None = option(
        "NAME",
        "Starts the files, symbols and macros. By default model.",
        parsers.identifier,
        commands=COMPILING,
    )
    optimize: "Goal | None" = _build(
        OneOf("speed", "ram", "flash"), "By default speed, as far as the board allows."
    )
    max_ram: int | None = _build(
        "SIZE", "The fastest plan within this RAM, stack included: 40K.", parse_bytes
    )
    max_flash: int | None = _build(
        "SIZE",
        "Likewise for flash: 1.5M. With --calibration, layers may get int4.",
        parse_bytes,
        commands=EVERY,
        wording={"quantize": ("SIZE", "Give layers int4 weights until the .tflite file fits this: 60K.")},
    )
    memory: "tuple[Bank, ...]" = _banks(
        "A bank of RAM, for an arena: dtcm=64K. Once for each, fastest first."
    )
    flash_memory: "tuple[Bank, ...]" = _banks("Likewise for flash. The first holds the code.")
    code_memory: "Bank | None" = _build(
        "NAME=SIZE",
        "RAM that the hottest kernels run from: itcm=16K.",
        parsers.bank,
        recorded_as=parsers.spelled,
    )
    input_layout: "EdgeLayout | None" = _build(
        "LAYOUT", "bhwc (interleaved), bchw (planar) or nhcwb16.", parsers.LAYOUT
    )
    output_layout: "EdgeLayout | None" = _build("LAYOUT", "Likewise for outputs.", parsers.LAYOUT)
    io: "ElementType | None" = _opening(
        "TYPE",
        "int8, uint8, int16 or float inputs and outputs. By default the file's.",
        parsers.edge_type,
        wording={"quantize": ("TYPE", "float or uint8 inputs and outputs, instead of --activations.")},
    )
    float_abi: "FloatAbi | None" = _build(
        OneOf("soft", "softfp", "hard"), "Where FPU or Helium registers are used; hard by default."
    )
    self_test: bool = _build("", "Add NAME_self_test, which checks a stored sample.", record=Record.NEVER)


@dataclass(frozen=True)
class TuningArgs:
    autotune: bool = option(
        "",
        "Time several kernels of each layer on the board, keep the fastest, and save the choices.",
        commands=frozenset({"deploy"}),
        is_compiled_in=True,
    )
    kernels: Path | None = _build(
        "FILE.json",
        "Build with the choices that `deploy --autotune` saved.",
        kind=Path,
        recorded_as=lambda x: x.name,
        wording={
            "deploy": ("FILE.json", "Build with these saved choices or, with --autotune, save them here.")
        },
    )


@dataclass(frozen=True)
class StreamArgs:
    stream: int | None = _stream(
        "AXIS",
        "Take a few frames at each call, along this axis of the input, from 0.",
        parsers.whole,
        kind=int,
    )
    pulse: int | None = _stream(
        "N", "With --stream: the frames a call. By default 1.", parsers.whole, kind=int, needs="stream"
    )
    stream_edges: "EdgeMode | None" = _stream(
        "window|continuous",
        "By default equal to the model on each window.",
        parsers.edge_mode,
        needs="stream",
    )


@dataclass(frozen=True)
class ChainArgs:
    frontend: str | None = _chain(
        "NAME|FILE",
        "A camera's rgb565:320x240, microwakeword, micro-speech, mlperf-{kws,sww,ad}, or a file.",
        parsers.word,
        recorded_as=lambda x: Path(x).name,
    )
    frontend_arithmetic: str | None = _chain(
        OneOf("float", "fixed"), "By default float where the core has an FPU.", needs="frontend"
    )
    frontend_rate: int | None = _chain(
        "HZ",
        "For a front end that is a model. By default 16000.",
        parsers.positive,
        kind=int,
        needs="frontend",
    )
    frontend_hop: int | None = _chain(
        "SAMPLES", "Likewise, the step from frame to frame.", parsers.positive, kind=int, needs="frontend"
    )
    decision: str | None = _chain(
        "FILE.json|none",
        "Detect by a microWakeWord model's JSON, or leave out the front end's rule.",
        parsers.word,
        recorded_as=lambda x: Path(x).name,
    )
    threshold: object = _chain("NUMBERS", "Detect a class whose score is above this: 0.9, or yes=0.9,no=0.8.")
    smoothing: object = _chain("N|TIME", "Take the mean of the last scores first: 5, or 200ms.")
    refractory: object = _chain("TIME", "Detect nothing for so long after a detection: 1s, or '30 calls'.")
    anomaly_score: bool = _chain("", "Add an output: an autoencoder's mean squared error.")
    decode: str | None = _chain(
        "HEAD",
        "Add boxes or a class map: yolov8, yolov5, nms-free, ssd, mediapipe, fomo, class-map or none.",
        OneOf("yolov8", "yolov5", "nms-free", "ssd", "mediapipe", "fomo", "class-map", "none"),
    )
    iou: float | None = _chain("SHARE", "Drop a box that overlaps a better one by more: 0.45.", parse_share)
    max_boxes: int | None = _chain(
        "N", "The most boxes in the list. By default 20.", parsers.positive, kind=int
    )


@dataclass(frozen=True)
class NpuArgs:
    npu: str | None = _build("NPU", "An Ethos-U, such as ethos-u55-128, or none. By default the board's.")
    npu_driver: "NpuDriver | None" = _npu(
        OneOf("own", "arm"), "tinykiln's own (the default), or Arm's core driver."
    )
    vela_config: Path | None = _npu(
        "FILE.ini", "A vendor's settings for Vela. By default Arm's.", kind=Path, recorded_as=lambda x: x.name
    )
    system_config: str | None = _npu("NAME", "A System_Config section of those. By default the board's.")
    memory_mode: str | None = _npu("NAME", "Likewise a Memory_Mode section.")
