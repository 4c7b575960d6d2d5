"""Front ends and decision rules in files: presets, TOML stage lists, models and microWakeWord's JSON."""

import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, Field, ValidationError

from tinykiln.boards.toml import MOST_BYTES, read_toml
from tinykiln.errors import InputError, did_you_mean
from tinykiln.formats import limits
from tinykiln.formats.files import read_json, reading
from tinykiln.formats.models import is_onnx, self_contained
from tinykiln.formats.opened_model import OpenedModel, open_model
from tinykiln.frontends import features, micro, spectral, waveform
from tinykiln.frontends.camera import SHORT_FORM, CameraFile, CameraKeys, pixel_format_named
from tinykiln.frontends.flow import FLOAT
from tinykiln.frontends.imported import Imported
from tinykiln.frontends.rule import Duration, Rule, parse_duration, parse_thresholds
from tinykiln.frontends.stage import MOST_SAMPLES, Count, Positive, Record, Stage
from tinykiln.frontends.stage_list import PCM_STEP, StageList
from tinykiln.graph import ElementType
from tinykiln.ops import signal

FORMAT = 1
PRESETS = {path.stem: path for path in sorted(Path(__file__).with_name("presets").glob("*.toml"))}
STAGES: dict[str, type[Stage]] = {
    stage.kind: stage
    for stage in (
        *(waveform.DivideByPeak, waveform.Filter, waveform.PreEmphasis, waveform.RemoveDc),
        *(waveform.Frame, waveform.Window, micro.Micro),
        *(spectral.Fft, spectral.Magnitude, spectral.Power, spectral.Mel),
        *(features.Log, features.Dct, features.Stack, features.Statistics),
        *(features.Scale, features.Normalise, features.Standardise, features.Clip),
        *(spectral.Mask, spectral.InverseFft, spectral.OverlapAdd),
    )
}
_MODEL_RATE = 16000
_MODEL_SUFFIXES = (".tflite", ".lite", ".onnx", ".c", ".cc", ".cpp", ".h")
_Model = TypeVar("_Model", bound=BaseModel)
_Tables = Annotated[list[dict[str, Any]], Field(max_length=64)]


@dataclass(frozen=True)
class FrontEndFile:
    stages: StageList
    suffix: str
    contents: bytes
    rule: Rule | None = None
    """For where it suits the model."""
    has_anomaly_score: bool = False
    model: OpenedModel | None = None
    """The file, if it is one."""
    is_hop_open: bool = False
    """It is TFLM's preprocessor, which takes one frame and does not say how far apart they are."""

    def in_fixed_point(self) -> "FrontEndFile":
        return replace(self, stages=replace(self.stages, is_fixed=True))

    def with_hop(self, hop: int) -> "FrontEndFile":
        stages = [
            x.model_copy(update={"hop": hop}) if isinstance(x, waveform.Frame) else x
            for x in self.stages.stages
        ]
        return replace(self, stages=replace(self.stages, stages=stages), is_hop_open=False)

    @property
    def frame(self) -> waveform.Frame | None:
        return next((stage for stage in self.stages.stages if isinstance(stage, waveform.Frame)), None)


class _RuleKeys(Record):
    threshold: Any
    smoothing: Any = None
    refractory: Any = None
    settling: Any = None
    full_scale: Literal[255, 256] | None = None


class _FileKeys(Record):
    format: int
    sample_rate: Annotated[float, Field(ge=1e-3, le=1e8)]
    channels: Annotated[int, Field(ge=1, le=256)] = 1
    input: Literal["int16", "float32"] = "int16"
    input_scale: Positive | None = None
    clip: Annotated[int, Field(ge=1, le=MOST_SAMPLES)] | None = None
    continuous: bool | None = None
    anomaly_score: bool = False
    stage: _Tables
    after: _Tables = Field(default=[])
    decision: _RuleKeys | None = None


class _CameraFileKeys(Record):
    format: int
    camera: dict[str, Any]


class _WakeWordKeys(BaseModel):
    probability_cutoff: Annotated[float, Field(ge=0, le=1)]
    sliding_window_size: Count | None = None
    sliding_window_average_size: Count | None = None
    """Its name in version 1, whose step is always 20 ms."""
    feature_step_size: Annotated[int, Field(ge=1, le=30)] = 20


def preset_named(text: str) -> Path | None:
    return PRESETS.get(text.strip().lower().replace("_", "-"))


def read_front_end(given: str, sample_rate: float | None = None, hop: int | None = None) -> FrontEndFile:
    """A preset's name comes before a file's. `sample_rate` and `hop` are for a model file."""
    if read_camera(given):
        raise InputError(f"{given} takes a camera's frames, not samples.", "Give a front end with stages.")
    preset = preset_named(given)
    path, name = preset or Path(given), preset.stem if preset else given
    if not (preset or path.suffix or os.path.isfile(path)):  # noqa: PTH113 (Path.is_file raises on a long name)
        others = "a camera such as rgb565:320x240, or a .toml or model file"
        remedy = f"{did_you_mean(given, PRESETS)}Give one of {', '.join(PRESETS)}, {others}."
        raise InputError(f"There is no front end named {given!r}.", remedy)
    if path.suffix.lower() in _MODEL_SUFFIXES:
        return _of_model(path, sample_rate, hop)
    if sample_rate or hop:
        flag = "--frontend-rate" if sample_rate else "--frontend-hop"
        raise InputError(f"{flag} is for a front end that is a model.", f"Change a copy of {name} instead.")
    if path.suffix.lower() != ".json":
        return _of_toml(path, name)
    rule, usual = read_wake_word_rule(path), _of_toml(PRESETS["microwakeword"], name)
    assert rule.frame_seconds
    own = replace(usual, suffix=".json", contents=path.read_bytes(), rule=rule)
    return own.with_hop(round(rule.frame_seconds * usual.stages.sample_rate))


def read_camera(given: str) -> CameraFile | None:
    """None if that names a front end of another kind."""
    path, is_file = Path(given), os.path.isfile(given) and not preset_named(given)  # noqa: PTH113 (as above)
    if short := SHORT_FORM.fullmatch(given):
        keys = f'pixels = "{short[1]}"\nwidth = {int(short[2])}\nheight = {int(short[3])}'
        text = f"format = {FORMAT}\n\n[camera]\n{keys}\n"
        table, contents = tomllib.loads(text), text.encode()
    elif is_file and path.suffix.lower() not in (*_MODEL_SUFFIXES, ".json"):
        table, contents = _read_table(path, given), path.read_bytes()
    elif pixel_format_named(name := given.partition(":")[0]):
        message = f"{given!r:.60} does not give the frame's width and height."
        raise InputError(message, f"Add them, as in {name}:320x240.")
    else:
        return None
    if "camera" not in table:
        return None
    camera = _validated(_CameraFileKeys, table, given).camera
    return CameraFile(given, _validated(CameraKeys, camera, given), contents)


def _read_table(path: Path, name: str) -> dict[str, Any]:
    table: dict[str, Any] = _respelled(read_toml(path))
    if (version := table.get("format")) is None:
        raise InputError(
            f"{name} has no format version, which a front end's file needs.",
            f"Start it with: format = {FORMAT}",
        )
    if type(version) is not int or version < 1:
        raise InputError(
            f"{name}: format cannot be {version!r:.60}.", f"Write format = {FORMAT}, with no quotes."
        )
    if version > FORMAT:
        raise InputError(
            f"{name} has format {version}, and this release reads up to {FORMAT}.", "Upgrade tinykiln."
        )
    return table


def _respelled(value: Any) -> Any:
    """Letter case does not matter, and - equals _ in a key. Only a threshold holds the user's own names."""
    if isinstance(value, list):
        return list(map(_respelled, value))
    if not isinstance(value, dict):
        return value.strip().lower() if isinstance(value, str) else value
    table: dict[str, Any] = {}
    for typed, part in value.items():
        key = typed.lower().replace("-", "_")
        key = typed if key in value or key in table else key  # so that a second spelling is refused
        table[key] = part if key == "threshold" else _respelled(part)
    return table


def _of_toml(path: Path, name: str) -> FrontEndFile:
    keys = _validated(_FileKeys, _read_table(path, name), name)
    if keys.input_scale and keys.input == "float32":
        raise InputError(f"{name}: input_scale is for int16 samples.", "Use a scale stage instead.")
    stages = StageList(
        name,
        keys.sample_rate,
        [_stage(each, f"{name}, stage {at}") for at, each in enumerate(keys.stage, 1)],
        [_stage(each, f"{name}, after {at}") for at, each in enumerate(keys.after, 1)],
        keys.channels,
        ElementType(keys.input),
        keys.input_scale or PCM_STEP,
        keys.clip,
        keys.continuous,
    )
    rule = _rule(keys.decision, name) if keys.decision else None
    return FrontEndFile(stages, ".toml", path.read_bytes(), rule, keys.anomaly_score)


def _stage(table: Mapping[str, Any], where: str) -> Stage:
    kind = str(table.get("kind", ""))
    if (stage := STAGES.get(kind.replace("_", "-").replace("ize", "ise"))) is None:
        fault = f"there is no stage of the kind {kind!r}" if kind else "it has no kind"
        raise InputError(
            f"{where}: {fault}.", f"{did_you_mean(kind, STAGES)}The kinds are {', '.join(STAGES)}."
        )
    return _validated(stage, {key: x for key, x in table.items() if key != "kind"}, f"{where} ({stage.kind})")


def _rule(keys: _RuleKeys, name: str) -> Rule:
    durations: dict[str, Any] = {
        key: parse_duration(value, f"In {name}, {key}", may_be_bare=key == "smoothing")
        for key in ("smoothing", "refractory", "settling")
        if (value := getattr(keys, key)) is not None
    }
    return Rule(
        parse_thresholds(keys.threshold, f"In {name}, threshold"), full_scale=keys.full_scale, **durations
    )


def _validated(keys: type[_Model], table: object, where: str) -> _Model:
    try:
        return keys.model_validate(table)
    except ValidationError as error:
        first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    is_inner = first["loc"][:1] == ("decision",) and len(first["loc"]) > 1
    key, known = str(first["loc"][is_inner]), (_RuleKeys if is_inner else keys).model_fields
    where += ", [decision]" * is_inner
    if first["type"] == "extra_forbidden":
        listed = f"The keys are {', '.join(known)}." if known else "It takes none."
        raise InputError(f"{where}: there is no key {key!r}.", f"{did_you_mean(key, known)}{listed}")
    if first["type"] == "missing":
        raise InputError(f"{where}: it needs the key {key!r}.", "Add it.")
    raise InputError(
        f"{where}: {key} cannot be {first['input']!r:.60}.", first["msg"].replace("Input ", "It ", 1) + "."
    )


def _of_model(path: Path, sample_rate: float | None, hop: int | None) -> FrontEndFile:
    opened = open_model(path)
    graph = opened.graph
    taken = graph.inputs[0].type
    length = max(taken.shape, default=1)
    is_signal = taken.element_type in (ElementType.INT16, FLOAT) or taken.quantization
    if len(graph.inputs) > 1 or len(graph.outputs) > 1 or not is_signal or taken.zeros().size != length:
        edges = [" and ".join(str(x.type) for x in side) for side in (graph.inputs, graph.outputs)]
        raise InputError(
            f"{path} is not a front end: it takes {edges[0]}, and gives {edges[1]}.",
            "A front end takes one channel of int16 or real samples, and gives one tensor.",
        )
    frame = waveform.Frame.model_construct(length=length, hop=hop)
    stages = StageList(str(path), sample_rate or _MODEL_RATE, [frame, Imported(graph=graph)])
    operators = {type(node.op) for node in graph.layers}
    is_hop_open = hop is None and signal.ApplyWindow in operators and signal.Frame not in operators
    suffix = ".onnx" if is_onnx(path) else ".tflite"
    return FrontEndFile(stages, suffix, self_contained(path), model=opened, is_hop_open=is_hop_open)


def read_wake_word_rule(path: Path) -> Rule:
    """ESPHome detects nothing in the 100 frames after a reset or a detection, and counts 255 as certainty."""
    remedy = "Give the JSON file that comes with a microWakeWord model."
    with reading(path):
        limits.enforce(path.stat().st_size, MOST_BYTES, "bytes of JSON", remedy)
        found = read_json(path)
        if not (isinstance(found, dict) and isinstance(found.get("micro"), dict)):
            raise InputError('it has no "micro" object', remedy)
    keys = _validated(_WakeWordKeys, found["micro"], str(path))
    if (window := keys.sliding_window_size or keys.sliding_window_average_size) is None:
        raise InputError(f"{path}: it needs the key 'sliding_window_size'.", remedy)
    step = keys.feature_step_size / 1000
    pause = Duration(100 * step, is_seconds=True)
    return Rule((keys.probability_cutoff,), Duration(window), pause, pause, 255, step)
