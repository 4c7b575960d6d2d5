"""The commands. Each calls the Python API, which imports what it needs when it is first used."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option, Typer

import tinykiln
from tinykiln.boards.files import built_in_keys
from tinykiln.cli.doctor import doctor
from tinykiln.cli.options import Json, ModelOrFolder, ModelPath, Report, with_options
from tinykiln.cli.present import present
from tinykiln.cli.terminal import progress_line, show
from tinykiln.errors import InputError
from tinykiln.flows.results import DeployResult
from tinykiln.report.quantize_summary import quantize_summary
from tinykiln.report.summary import (
    boards_summary,
    compile_summary,
    deploy_summary,
    inspect_summary,
    profile_summary,
)

app, deploy_app = (
    Typer(
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    for _ in range(2)
)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib import metadata

        print(f"tinykiln {metadata.version('tinykiln')}")
        raise Exit


@app.callback()
def program(
    version: Annotated[
        bool, Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """From a trained network to a validated Cortex-M microcontroller.

    Start with `tinykiln deploy MODEL`, which needs no hardware. `tinykiln COMMAND --help` lists a command's
    flags, and a tinykiln.toml in the current folder can hold them.
    """


def _judge(
    flow: Callable[..., DeployResult], model: Path, report: Path | None, as_json: bool, **keywords: Any
) -> int:
    with progress_line() as progress:
        result = flow(model, progress=progress, profile=report is not None, **keywords)
    present(result, deploy_summary(result), report, as_json, color="green" if result.passed else "red")
    return 0 if result.passed else 1


_DEPLOY_EXAMPLE = "Example: tinykiln deploy model.tflite --board virtual-m4 --data samples.npz -o build"


@app.command(epilog=_DEPLOY_EXAMPLE)
@deploy_app.command(epilog=_DEPLOY_EXAMPLE)
@with_options("deploy", main=["board", "data", "calibration", "min_accuracy", "output"])
def deploy(model: ModelOrFolder, *, report: Report = None, as_json: Json = False, **keywords: Any) -> int:
    """Compile a model, run it on a board, and check every output."""
    return _judge(tinykiln.deploy, model, report, as_json, **keywords)


@app.command("compile", epilog="Example: tinykiln compile model.tflite --cpu cortex-m4 -o build")
@with_options("compile", main=["output", "cpu", "board", "calibration"], required=["output"])
def compile_(model: ModelPath, *, as_json: Json = False, **keywords: Any) -> int:
    """Compile a model to a C header and a static library. It needs --cpu, --board, --chip or --npu."""
    with progress_line() as progress:
        result = tinykiln.compile_model(model, progress=progress, **keywords)
    present(result, compile_summary(result), None, as_json)
    return 0


@app.command(epilog="Example: tinykiln quantize model.onnx --calibration train.npz -o model_int8.tflite")
@with_options(
    "quantize", main=["calibration", "output", "data", "max_accuracy_drop", "max_flash", "io", "compare"]
)
def quantize(model: ModelPath, *, report: Report = None, as_json: Json = False, **keywords: Any) -> int:
    """Quantize a float model, and measure the accuracy that it loses. The result is a .tflite file."""
    if keywords["output"] is None and keywords["compare"] is None:
        raise InputError("Missing option '-o'.", "For example: -o model_int8.tflite")
    with progress_line() as progress:
        result = tinykiln.quantize_model(model, progress=progress, **keywords)
    present(result, quantize_summary(result), report, as_json, color=None if result.passed else "red")
    return 0 if result.passed else 1


@app.command(epilog="Example: tinykiln inspect model.tflite --board virtual-m4")
@with_options("inspect", main=["cpu", "board"])
def inspect(model: ModelPath, *, report: Report = None, as_json: Json = False, **keywords: Any) -> int:
    """Show each layer's kernel, memory and estimated time. This compiles the model, but runs nothing."""
    with progress_line() as progress:
        result = tinykiln.inspect_model(model, progress=progress, **keywords)
    present(result, inspect_summary(result), report, as_json, color=None if result.passed else "red")
    return 0 if result.passed else 1


@app.command(epilog="Example: tinykiln profile model.tflite --board virtual-m4 --report profile.html")
@with_options("profile", main=["board", "data"])
def profile(model: ModelOrFolder, *, report: Report = None, as_json: Json = False, **keywords: Any) -> int:
    """Measure the time that each layer takes on a board. The outputs are not checked."""
    with progress_line() as progress:
        result = tinykiln.profile(model, progress=progress, **keywords)
    present(result, profile_summary(result), report, as_json, color=None if result.passed else "red")
    return 0 if result.passed else 1


@app.command()
def boards(as_json: Json = False) -> None:
    """List the built-in boards, and how each was tested."""
    if as_json:
        known = tinykiln.list_boards()
        fields = {"name", "description", "tested", "cpu", "clock_hz", "flash", "ram", "emulator", "npu"}
        print(json.dumps({"boards": [board.model_dump(include=fields) for board in known]}, indent=2))
    else:
        show(boards_summary(built_in_keys()))


@app.command(epilog="Example: tinykiln validate build --port /dev/ttyACM0 --data samples.npz")
@with_options("validate", main=["board", "port", "data", "min_accuracy", "output"])
def validate(model: ModelOrFolder, *, report: Report = None, as_json: Json = False, **keywords: Any) -> int:
    """Check a board that already holds a model, without flashing it. Use the flags it was deployed with."""
    return _judge(tinykiln.validate, model, report, as_json, **keywords)


app.command()(doctor)
