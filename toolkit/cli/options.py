"""A command's flags, made from the declarations of the options, and the few that only the terminal has."""

import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from tinykiln.cli.help import MAIN
from tinykiln.flows.options import OPTIONS, TITLES, flag_of, options_of
from tinykiln.output.writing import check_report_path

_Command = TypeVar("_Command", bound=Callable[..., Any])


def _checked_report(path: Path | None) -> Path | None:
    if path is not None:
        check_report_path(path)
    return path


_MODEL = "A .tflite or .onnx file, or C source that holds a TFLite model in an array."
ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help=_MODEL, readable=False)]
ModelOrFolder = Annotated[
    Path,
    typer.Argument(
        metavar="MODEL|DIR",
        help=f"{_MODEL} It can also be a folder from `compile` or `deploy -o`.",
        readable=False,
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object in place of the summary.")]
Report = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE.html",
        callback=_checked_report,
        help="Also write an HTML report with charts, which opens without a network.",
        rich_help_panel=MAIN,
    ),
]


def with_options(
    command: str, *, main: Sequence[str] = (), required: Sequence[str] = ()
) -> Callable[[_Command], _Command]:
    """Puts the command's options in place of its function's `**keywords`. --help starts with `main`."""

    def decorate(function: _Command) -> _Command:
        model, *own, as_json, _keywords = inspect.signature(function).parameters.values()
        flags = {each.name: each for each in own}
        flags |= {
            name: _parameter(name, command, name in main, name in required) for name in options_of(command)
        }
        parameters = [model, *(flags[name] for name in dict.fromkeys([*main, *flags])), as_json]
        function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        function.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return function

    return decorate


def _parameter(name: str, command: str, is_main: bool, is_required: bool) -> inspect.Parameter:
    option = OPTIONS[name]
    metavar, help = option.wording.get(command, (option.metavar, option.help))
    flag = typer.Option(
        *option.spellings or [flag_of(name)],
        metavar=metavar or None,
        help=help,
        rich_help_panel=MAIN if is_main else TITLES[name],
    )
    kind = option.kind if is_required or option.kind is bool else option.kind | None
    default = inspect.Parameter.empty if is_required else False if kind is bool else None
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, flag]
    )
