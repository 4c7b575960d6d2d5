"""Every option, in the order of --help. A field's name is its keyword, its flag and its tinykiln.toml key."""

import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from tinykiln.cores import CORES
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
    title: ClassVar = "Board and target"

    cpu: str | None = option(
        "CPU",
        f"The core to compile for: {', '.join(CORES)}, or portable for C source.",
        commands=_TARGETING,
        wording={
            "quantize": (
                "CPU",
                "Apply --max-flash to the library compiled for this core, and not to the file.",
            ),
            **dict.fromkeys(RUNNING, ("CPU", "The core of --chip, if neither pyOCD nor the probe can tell.")),
        },
    )
    board: "Board | StrPath | None" = option(
        "BOARD",
        "The board: a name from `tinykiln boards`, or the path of a board file. The default is "
        f"{DEFAULT_BOARD}, or with --npu the virtual board that has that NPU.",
        commands=_TARGETING,
        wording={
            "compile": (
                "BOARD",
                "Compile the library that `deploy` would run on this board: a name from `tinykiln "
                "boards`, or the path of a board file.",
            ),
            "inspect": (
                "BOARD",
                "Estimate for this board: a name from `tinykiln boards`, or the path of a board "
                "file. The default is a typical Cortex-M4.",
            ),
            "quantize": (
                "BOARD",
                "Apply --max-flash to the library compiled for this board, and not to the file.",
            ),
        },
    )
    chip: str | None = option(
        "CHIP",
        "Use any chip that pyOCD knows, in place of --board. It needs only a debug probe, and no board file.",
        commands=_TARGETING,
    )
    pack: Path | None = option(
        "FILE",
        "The CMSIS pack that describes the chip, if pyOCD does not know it already.",
        commands=_TARGETING,
        kind=Path,
    )
    port: str | None = _running(
        "PORT",
        "The serial port, such as /dev/ttyACM0 or COM3, or a pyserial URL; by default it is found by the "
        "board's USB id. Without --board, it connects to your own firmware.",
    )
    baud: int | None = _running(
        "RATE", "The baud rate of your own firmware at --port. The default is 115200.", kind=int
    )
    probe: str | None = _running(
        "PROBE",
        "Which debug probe to use: its serial number or a unique part of it, remote:HOST:PORT for a "
        "pyOCD server, or the folder of a USB drive. By default it is the probe that belongs to the port.",
    )
    unlock: bool = _flashing("", "Allow erasing the whole chip if it is locked against the debug probe.")
    overwrite_bootloader: bool = _flashing("", "Allow flashing over a boot loader or a SoftDevice.")


@dataclass(frozen=True)
class DataArgs:
    title: ClassVar = "Test data"

    data: Path | None = option(
        "PATH",
        "The samples to run: an .npz, .npy, CSV, WAV or FLAC file, or a folder of those or of images. If "
        "they have labels, the model is scored too.",
        commands=RUNNING | {"quantize"},
        kind=Path,
        wording={
            "profile": (
                "PATH",
                "Profile the first sample of this file or folder. The default is seeded noise.",
            ),
            "quantize": (
                "PATH",
                "The samples to measure the quantized model on. The default is the calibration samples.",
            ),
        },
    )
    samples: int | None = option(
        "N",
        f"Run only the first N samples. The default is all of --data, or {DEFAULT_SAMPLES} generated "
        "samples without it.",
        parsers.sample_count,
        commands=JUDGING,
        kind=int,
    )
    board_samples: int | None = option(
        "N",
        "Score all of --data on this computer, and check only N of the samples on the board. This saves "
        "time with a large data set.",
        parsers.sample_count,
        commands=JUDGING,
        kind=int,
        needs="data",
    )
    compare: Path | None = option(
        "QUANTIZED",
        "Measure a model that another tool quantized from MODEL, in place of quantizing it. This needs "
        "--data or --calibration, and takes no -o.",
        commands=frozenset({"quantize"}),
        kind=Path,
    )


@dataclass(frozen=True)
class ExportArgs:
    title: ClassVar = "Output"

    output: Path | None = option(
        "DIR",
        "Save the validated library, firmware, model and verdict.json in this folder. After a failure, "
        "only verdict.json is written.",
        commands=JUDGING | {"compile", "quantize"},
        kind=Path,
        spellings=("-o", "--output"),
        wording={
            "compile": ("DIR", "The folder to write the library to."),
            "quantize": ("OUT.tflite", "The file to write the quantized model to."),
        },
    )
    save_outputs: Path | None = option(
        "FILE.npz",
        "Save the board's outputs, dequantized, whether the run passes or fails.",
        commands=JUDGING,
        kind=Path,
    )
    firmware: bool = _exporting(
        "", "Also write the firmware image for --board or --chip, as .elf, .hex and .bin files."
    )
    package: tuple[str, ...] = _exporting(
        "zephyr|arduino|cmsis-pack|esp-idf",
        "Also write the library as a package for this build system; esp-idf needs --cpu portable. Repeat "
        "it for several.",
        parsers.packages,
        kind=list[str],
    )
    agent: bool = _exporting(
        "",
        "Also write the C source of the serial agent, which lets tinykiln test the model inside your own "
        "firmware.",
    )
    profile: bool = _exporting(
        "", "With --agent, build a library that times each layer, for `tinykiln profile`."
    )


@dataclass(frozen=True)
class LimitArgs:
    title: ClassVar = "Pass or fail"

    min_accuracy: float | None = option(
        "SHARE",
        "Fail if the accuracy, or the main metric of another task, is below this: 0.9 or 90%. It needs "
        "labels in --data.",
        parse_share,
        commands=JUDGING,
    )
    max_accuracy_drop: float | None = option(
        "SHARE",
        "The most accuracy that quantizing may cost, where 0.01 or 1% is one percentage point; it needs "
        "labels. Layers get more bits until the limit is met, and the run fails if it cannot be.",
        parse_share,
        commands=JUDGING | {"quantize"},
        is_compiled_in=True,
    )
    require: tuple[Requirement, ...] = option(
        "LIMIT",
        "Fail unless a metric meets a limit, such as 'false_accepts_per_hour<=0.5'. The comparison is <, "
        "<=, ==, >= or >, and the flag can be repeated.",
        requirements,
        commands=JUDGING | {"quantize"},
        kind=list[str],
    )
    max_latency: float | None = option(
        "TIME",
        "Fail if one inference takes longer than this: 12ms, 0.5s, 800us, or a number of milliseconds. "
        "It needs a board with a cycle count and a known clock, and no emulated NPU.",
        parse_milliseconds,
        commands=RUNNING | PLANNING,
        wording={
            **dict.fromkeys(
                PLANNING,
                (
                    "TIME",
                    "Fail if the estimated time of one inference on --board is longer than this: 12ms, "
                    "0.5s or 800us.",
                ),
            ),
        },
    )
    allow_unchecked_import: bool = option(
        "",
        "Accept the model even if no reference runtime can run its file, so that the import cannot be "
        "checked.",
        commands=JUDGING | {"compile"},
    )


@dataclass(frozen=True)
class QuantizerArgs:
    title: ClassVar = "Quantization"

    calibration: Path | None = option(
        "PATH",
        "Quantize a float model, using these samples to find its ranges. Give a few hundred that cover "
        "every class and condition; they need no labels.",
        commands=EVERY,
        kind=Path,
        is_compiled_in=True,
    )
    weights: "Weights | None" = _quantizer(
        OneOf("int8", "int4"),
        "The type of the weights of convolutions and dense layers; depthwise layers keep int8. The "
        "default is int8, with int4 only where --max-flash needs it.",
    )
    tune: bool = _quantizer(
        "",
        "Fine-tune the weights' rounding, scales and biases on the calibration samples. This takes minutes.",
    )
    activations: "Activations | None" = _quantizer(
        OneOf("int8", "int16"),
        "The type of the activations. The default is int8, with wider layers where --min-fidelity needs "
        "them; giving int8 forbids those.",
    )
    ranges: "RangeMethod | None" = _quantizer(
        "METHOD",
        "How each int8 tensor's range is chosen: min-max, percentile or least-error. The default, auto, "
        "takes for each tensor the method that changes the outputs least.",
        parsers.RANGE_METHOD,
    )
    keep_float: tuple[str, ...] = _quantizer(
        "LAYER",
        "Leave a layer in float, given its name or a unique part of it. Repeat it for more layers.",
        parsers.layer_names,
        kind=list[str],
    )
    int16: tuple[str, ...] = _quantizer(
        "LAYER",
        "Give 16-bit activations to a layer and to those that read its result. Give its name or a unique "
        "part of it, and repeat the flag for more layers.",
        parsers.layer_names,
        kind=list[str],
    )
    min_fidelity: float | None = _quantizer(
        "SHARE",
        "Fail if the quantized model's fidelity, a score of how closely its outputs follow the float "
        "model's, is below this. The default is 80%, and 0 accepts any model as it is.",
        parse_share,
    )


@dataclass(frozen=True)
class SampleArgs:
    title: ClassVar = "Reading samples and labels"

    sequence: bool = _sample(
        "",
        "Treat the samples as one recording, in order, and keep the model's state from each to the next. "
        "By default the state is reset before each sample.",
    )
    labels: tuple[str, ...] | None = _preprocessing(
        "NAMES|FILE",
        "The class names in the model's order, as idle,walk,run or as a file with one on each line. "
        "`none` ignores the data's labels.",
        parsers.labels,
        recorded_as=list,
    )
    task: str | None = _sample(
        "TASK",
        "How to score the model: classify, detect, segment, regress, anomaly or events. By default it is "
        "inferred from the model and the labels.",
        parsers.word,
    )
    annotations: Path | None = option(
        "PATH",
        "The boxes or masks of --data: a COCO JSON file, or a folder of YOLO labels or of masks. By "
        "default they are looked for in and beside the data's folder.",
        commands=JUDGING | {"quantize"},
        kind=Path,
    )
    events: Path | None = option(
        "FILE",
        "The times of the events in --data, as Audacity labels or a CSV file. By default they are looked "
        "for beside the recordings.",
        commands=JUDGING | {"quantize"},
        kind=Path,
    )
    sample_rate: float | None = _sample(
        "HZ",
        "The sample rate of a model that takes raw audio with no front end, such as 16000 or 16k.",
        parsers.sample_rate,
    )
    accuracy_output: str | None = _preprocessing(
        "OUTPUT",
        "Which output to score, by name or by position from 0, if the model has several.",
        parsers.word,
    )
    mean: tuple[float, ...] | None = _preprocessing(
        "NUMBERS",
        "Subtract this from the raw values: one number, or one for each channel. Pixels run from 0 to 255.",
        parsers.numbers,
    )
    std: tuple[float, ...] | None = _preprocessing(
        "NUMBERS",
        "Divide the raw values by this, after subtracting --mean. Give one number, or one for each channel.",
        parsers.divisors,
    )
    columns: tuple[str, ...] | None = _sample(
        "NAMES",
        "The CSV columns that hold the input values, by name (x,y,z) or position (2-4). By default they "
        "are the numeric columns other than labels, times and ids.",
        parsers.names,
    )
    label_column: str | None = _sample(
        "NAME",
        "The CSV column that holds the labels: a name, a position from 1, first, last or none. By "
        "default it is found by its name or contents.",
        parsers.word,
    )
    hop: int | None = _sample(
        "ROWS",
        "The step from one window of a recording to the next, in rows or audio samples. By default the "
        "windows do not overlap, except in the events task.",
        parsers.hop,
        kind=int,
    )
    resize: "Resize | None" = _preprocessing(
        OneOf("stretch", "crop", "letterbox", "none"),
        "How images and camera frames are scaled to the input's size. The default, stretch, may distort "
        "them; crop cuts out the middle, letterbox adds a border, and none refuses other sizes.",
    )
    colour: "Colour | None" = _preprocessing(
        parsers.COLOUR,
        "The colour channels that the model expects. The default is grey for one channel and rgb for three.",
        spellings=("--colour", "--color"),
    )
    channels: "ChannelOrder | None" = _sample(
        OneOf("first", "last"),
        "Where the channel axis is in the data, if its shape does not show that. By default such data is "
        "taken to be in the input's own order.",
    )


@dataclass(frozen=True)
class ModelArgs:
    title: ClassVar = "Importing the model"

    signature: str | None = _opening(
        "NAME", "Which signature of a TFLite file to use. The default is its only one, or serving_default."
    )
    input_shape: tuple[str, ...] = _opening(
        "[NAME=]SIZES",
        "Set the sizes that the model file leaves open, such as 1,1,4096; an open batch size is 1 by "
        "default. Repeat it for each such input, by name or in order.",
        parsers.each,
        kind=list[str],
    )
    input_value: tuple[str, ...] = _opening(
        "NAME=VALUE",
        "Replace an input with a constant, such as sr=16000. Give one number, or one for each element, "
        "and repeat the flag for more inputs.",
        parsers.each,
        kind=list[str],
    )
    state: tuple[str, ...] = _opening(
        "IN=OUT",
        "Keep an output as state, and feed it to an input on the next run. Give each by name or by "
        "position from 0, and repeat the flag for more pairs.",
        parsers.each,
        kind=list[str],
    )
    end_at: tuple[str, ...] = _opening(
        "TENSOR",
        "End the model at this tensor, for example before its own post-processing. Repeat it for each "
        "output.",
        parsers.each,
        kind=list[str],
    )


@dataclass(frozen=True)
class BuildArgs:
    """Each is the field of that name in the compiler's BuildOptions."""

    title: ClassVar = "Compiler"

    name: str | None = option(
        "NAME",
        "The prefix of the library's files, symbols and macros. The default is `model`.",
        parsers.identifier,
        commands=COMPILING,
    )
    optimize: "Goal | None" = _build(
        OneOf("speed", "ram", "flash"),
        "What the compiler should favour. The default is speed, as far as the board's memory allows.",
    )
    max_ram: int | None = _build(
        "SIZE",
        "Build the fastest library whose arena, state and stack fit in this much RAM. Write 40K, 1.5M, "
        "40000 or 0xA000, where K is 1024 bytes.",
        parse_bytes,
    )
    max_flash: int | None = _build(
        "SIZE",
        "Build the fastest library whose code and weights fit in this much flash, such as 200K. With "
        "--calibration, some layers get int4 weights if int8 is too large.",
        parse_bytes,
        commands=EVERY,
        wording={
            "quantize": (
                "SIZE",
                "Give some layers int4 weights until the .tflite file fits this size, such as 60K.",
            ),
        },
    )
    memory: "tuple[Bank, ...]" = _banks(
        "A bank of RAM to hold an arena, such as dtcm=64K; a board's own bank needs no size. Repeat it "
        "for each bank, the fastest first."
    )
    flash_memory: "tuple[Bank, ...]" = _banks(
        "A bank of flash to hold weights, such as qspi=8M. Repeat it for each bank, starting with the "
        "one that holds the code."
    )
    code_memory: "Bank | None" = _build(
        "NAME=SIZE",
        "A bank of RAM to run the busiest kernels from, such as itcm=16K.",
        parsers.bank,
        recorded_as=parsers.spelled,
    )
    input_layout: "EdgeLayout | None" = _build(
        "LAYOUT",
        "How your firmware stores inputs of 3 or 4 axes: bhwc (or nhwc, interleaved), bchw (or nchw, "
        "planar) or nhcwb16. The default is the model file's layout, which --data always keeps.",
        parsers.LAYOUT,
    )
    output_layout: "EdgeLayout | None" = _build(
        "LAYOUT",
        "How your firmware reads outputs of 3 or 4 axes, with the same choices as --input-layout. The "
        "default is the model file's layout.",
        parsers.LAYOUT,
    )
    io: "ElementType | None" = _opening(
        "TYPE",
        "The type of the inputs and outputs: int8, uint8, int16 or float; indices and booleans keep "
        "their type. The default is the model file's, or with --calibration the type of the activations.",
        parsers.edge_type,
        wording={
            "quantize": (
                "TYPE",
                "The type of the inputs and outputs, such as float or uint8. The default is the type "
                "of the activations.",
            ),
        },
    )
    float_abi: "FloatAbi | None" = _build(
        OneOf("soft", "softfp", "hard"),
        "The float ABI of a library that uses FPU or Helium registers; the default is hard. Any other "
        "library links with every ABI.",
    )
    self_test: bool = _build(
        "",
        "Add a function, `model_self_test`, that checks the library on a stored sample, for use at boot.",
        record=Record.NEVER,
    )


@dataclass(frozen=True)
class TuningArgs:
    title: ClassVar = "Autotuning"

    autotune: bool = option(
        "",
        "Time several kernels for each layer on the board, and keep the fastest. The choices are saved "
        "for --kernels.",
        commands=frozenset({"deploy"}),
        is_compiled_in=True,
    )
    kernels: Path | None = _build(
        "FILE.json",
        "Build with the kernels that `tinykiln deploy --autotune` chose and saved in this file.",
        kind=Path,
        recorded_as=lambda x: x.name,
        wording={
            "deploy": (
                "FILE.json",
                "Build with the kernel choices in this file or, with --autotune, save them to it.",
            ),
        },
    )


@dataclass(frozen=True)
class StreamArgs:
    title: ClassVar = "Streaming"

    stream: int | None = _stream(
        "AXIS",
        "Build a library that takes a few new frames at each call, in place of a whole window. AXIS is "
        "the input's time axis, counted from 0, and --data is then one recording.",
        parsers.whole,
        kind=int,
    )
    pulse: int | None = _stream(
        "N",
        "How many frames each call takes with --stream. The default is 1, and it must suit the model's "
        "strides.",
        parsers.whole,
        kind=int,
        needs="stream",
    )
    stream_edges: "EdgeMode | None" = _stream(
        "window|continuous",
        "With window, the default, each result equals the model's on that window alone. continuous is "
        "cheaper, but differs where the model pads its input or restarts a loop.",
        parsers.edge_mode,
        needs="stream",
    )


@dataclass(frozen=True)
class ChainArgs:
    title: ClassVar = "Front end and post-processing"

    frontend: str | None = _chain(
        "NAME|FILE",
        "Compile the preprocessing into the library, so that it takes raw samples or camera frames. Give "
        "a preset (microwakeword, micro-speech, mlperf-kws, mlperf-sww, mlperf-ad), a camera format such "
        "as rgb565:320x240, a TOML list of stages, a model, or a microWakeWord JSON file.",
        parsers.word,
        recorded_as=lambda x: Path(x).name,
    )
    frontend_arithmetic: str | None = _chain(
        OneOf("float", "fixed"),
        "The arithmetic of the front end. The default is float on a core with an FPU and in portable C, "
        "and fixed point otherwise.",
        needs="frontend",
    )
    frontend_rate: int | None = _chain(
        "HZ",
        "The sample rate of a front end that is a model. The default is 16000.",
        parsers.positive,
        kind=int,
        needs="frontend",
    )
    frontend_hop: int | None = _chain(
        "SAMPLES",
        "The step from one frame to the next, in samples, of a front end that is a model.",
        parsers.positive,
        kind=int,
        needs="frontend",
    )
    decision: str | None = _chain(
        "FILE.json|none",
        "Take the threshold and smoothing from a microWakeWord model's JSON file. `none` leaves out the "
        "front end's own detection rule.",
        parsers.word,
        recorded_as=lambda x: Path(x).name,
    )
    threshold: object = _chain(
        "NUMBERS",
        "Report a class or a box when its score is above this. Give one number for all classes (0.9), "
        "one for each (off,0.9,0.8), or some by name (yes=0.9,no=0.8).",
    )
    smoothing: object = _chain(
        "N|TIME",
        "Average the latest scores before applying the threshold. Give a count of up to 1024, such as 5, "
        "or a time, such as 200ms.",
    )
    refractory: object = _chain(
        "TIME", "After a detection, report no other for this long: 1s, or '30 calls'."
    )
    anomaly_score: bool = _chain(
        "", "Add an output with an autoencoder's mean squared error, as its anomaly score."
    )
    decode: str | None = _chain(
        "HEAD",
        "How the library turns raw outputs into boxes or a class map: yolov8, yolov5, nms-free, ssd, "
        "mediapipe, fomo or class-map. With --task detect or segment it is inferred, and `none` leaves "
        "decoding out of the library.",
        OneOf("yolov8", "yolov5", "nms-free", "ssd", "mediapipe", "fomo", "class-map", "none"),
    )
    iou: float | None = _chain(
        "SHARE",
        "Drop a box if its intersection over union with a better box of the same class is above this. "
        "The default depends on --decode, and is 0.45 for YOLO.",
        parse_share,
    )
    max_boxes: int | None = _chain(
        "N",
        "The most boxes that the library returns. The default is 20, and the limit is 1000.",
        parsers.positive,
        kind=int,
    )


@dataclass(frozen=True)
class NpuArgs:
    title: ClassVar = "Ethos-U NPU"

    npu: str | None = _build(
        "NPU",
        "Compile for an Ethos-U: ethos-u55-32, -64, -128 or -256; ethos-u65-256 or -512; or "
        "ethos-u85-128, -256, -512, -1024 or -2048. The default is the board's NPU, and `none` uses the "
        "CPU alone.",
    )
    npu_driver: "NpuDriver | None" = _npu(
        OneOf("own", "arm"),
        "Which NPU driver to export: tinykiln's own, which is the default, or one that calls Arm's core "
        "driver.",
    )
    vela_config: Path | None = _npu(
        "FILE.ini",
        "A vendor's configuration file for Vela, the NPU's compiler. The default is the board's, or else "
        "Arm's.",
        kind=Path,
        recorded_as=lambda x: x.name,
    )
    system_config: str | None = _npu(
        "NAME", "Which System_Config section of the Vela configuration to use. The default is the board's."
    )
    memory_mode: str | None = _npu(
        "NAME", "Which Memory_Mode section of the Vela configuration to use. The default is the board's."
    )
