"""Gives a command the options of the project's file that its own flags leave open."""

import os
import shlex
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option, Typer
from typer.core import TyperGroup
from typer.main import get_command

from tinykiln.boards import find_board, list_boards
from tinykiln.cli.commands import app
from tinykiln.cli.help import SectionedCommand
from tinykiln.cli.project_file import FILE_NAME, Flag, Project, Values, read_project
from tinykiln.cli.terminal import show
from tinykiln.errors import InputError
from tinykiln.flows.options import OPTIONS, flag_of, options_that_need
from tinykiln.flows.options.option import PLANNING, RUNNING

_DISPLACED = {
    "cpu": {"board"},
    "board": {"cpu", "baud", "chip", "pack"},
    "chip": {"board", "baud", "port"},
    "port": {"chip"},
    "baud": {"board", "probe"},
    "kernels": {"autotune"},
    "output": {"compare"},
    "compare": {"output", "io", "max_flash", *options_that_need("calibration")},
}
"""The keys that cannot stand beside a flag, or beside a key of the command's own table."""
_CHOOSE_THE_FILE = ("project", "no_project")


def _project_flags(
    project: Annotated[
        Path | None,
        Option(metavar="FILE", help=f"Read options from this project file. The default is ./{FILE_NAME}."),
    ] = None,
    no_project: Annotated[bool, Option("--no-project", help="Ignore the project file.")] = False,
) -> None: ...


def _cache_flags(
    cache_dir: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="The folder of the build cache. The default is TINYKILN_CACHE_DIR, or else "
            "tinykiln in your user cache folder.",
        ),
    ] = None,
    cache: Annotated[
        bool | None,
        Option(
            "--cache/--no-cache",
            show_default=False,
            help="Reuse and keep builds in the cache, which is the default, or turn it off.",
        ),
    ] = None,
) -> None: ...


@dataclass
class Invocation:
    as_json: bool
    """Whether an error is to be JSON too, which the file can ask for."""


def _quick(help_option: Any) -> Any:
    """Typer imports pydantic, which `boards` must not wait for, to check any value that is not a bool."""
    help_option.default = False
    return help_option


class _Program(TyperGroup):
    def get_help_option(self, ctx: Any) -> Any:
        return _quick(super().get_help_option(ctx))


class _ProjectCommand(SectionedCommand):
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        builds = any(parameter.name == "model" for parameter in self.params)
        self._added = [*_parameters(_project_flags), *(_parameters(_cache_flags) if builds else ())]
        self.params = [*self.params, *self._added]

    def get_help_option(self, ctx: Any) -> Any:
        return _quick(super().get_help_option(ctx))

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if not set(args) & set(ctx.help_option_names):
            for switch in (each for each in self.params if _flag(each).type is bool):
                if switch.name not in _CHOOSE_THE_FILE:  # so that a flag can undo a key
                    switch.secondary_opts = [f"--no-{switch.opts[-1][2:]}"]
            parsed = self.make_parser(ctx).parse_args(args=list(args))[0]
            typed = {name: value for name, value in parsed.items() if value is not None}
            if path := _find_file(typed):
                ctx.default_map = self._options_in(path, typed, ctx.obj)
            if "project" not in typed:  # its None would cost that import too
                self.params = [each for each in self.params if each.name != "project"]
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        added = {parameter.name: ctx.params.pop(parameter.name, None) for parameter in self._added}
        if "cache" not in added:
            return super().invoke(ctx)
        from tinykiln.cache.settings import chosen

        with chosen(added["cache"], added["cache_dir"]):
            return super().invoke(ctx)

    def _options_in(self, path: Path, typed: Values, invocation: Invocation) -> Values:
        flags = flags_by_command()
        own = {flag.name: flag for flag in flags[str(self.name)]}
        taken = _taken(read_project(path, flags), str(self.name), own, typed)
        invocation.as_json = bool((taken | typed).get("as_json"))
        _refuse_what_needs_asking(path, taken, (taken | typed).get("model", ""), may_flash="unlock" in own)
        words = [word for name, flag in own.items() if name in taken for word in _words(flag, taken[name])]
        if words or "model" in own:
            show([f"Using {path}: {shlex.join(words) or 'none of its options applies'}"], error=True)
        return taken


def flags_by_command() -> dict[str, list[Flag]]:
    """Those that a file may set."""
    commands: Mapping[str, Any] = getattr(get_command(app), "commands", {})
    return {
        name: [_flag(each) for each in command.params if each.name not in _CHOOSE_THE_FILE]
        for name, command in commands.items()
    }


def add_projects(*programs: Typer) -> None:
    for program in programs:
        program.info.cls = _Program
        for command in program.registered_commands:
            command.cls = _ProjectCommand


def _parameters(flags: Any) -> list[Any]:
    holder = Typer(add_completion=False)
    holder.command()(flags)
    return list(get_command(holder).params)


def _flag(parameter: Any) -> Flag:
    return Flag(
        parameter.name, tuple(parameter.opts), parameter.type_descriptor.annotation, parameter.metavar or ""
    )


def _find_file(typed: Values) -> Path | None:
    if typed.get("no_project"):
        if "project" in typed:
            raise InputError("--project and --no-project contradict each other.", "Leave one of them out.")
        return None
    if "project" not in typed:
        return Path(FILE_NAME) if os.path.isfile(FILE_NAME) else None  # noqa: PTH113 (Path.is_file can raise)
    named = Path(typed["project"])
    return named / FILE_NAME if os.path.isdir(named) else named  # noqa: PTH112


def _taken(project: Project, command: str, flags: Collection[str], typed: Values) -> Values:
    """Flags come first, then the command's table, then the top of the file."""
    own = project.own.get(command, {})
    shared = {name: value for name, value in project.shared.items() if name in flags}
    # To `quantize`, the output is a file, and a target only says what a limit counts.
    if shared.get("output", "").lower().endswith(".tflite") != (command == "quantize"):
        shared.pop("output", None)
    if command in PLANNING:  # at the top of the file it is a limit on a run, and these only estimate
        shared.pop("max_latency", None)
    chosen = dict(typed)
    for lower in (own, shared):
        displaced = set(_displaced(chosen, lower))
        chosen = {name: value for name, value in lower.items() if name not in displaced} | chosen
    idle = {"cpu", "board", "chip", "pack"} if command == "quantize" and "max_flash" not in chosen else set()
    if command in RUNNING and "chip" not in chosen:
        idle.add("cpu")
    if "data" not in chosen:
        idle.update(options_that_need("data"))
    if os.path.isdir(chosen.get("model", "")):  # noqa: PTH112
        idle |= {name for name, option in OPTIONS.items() if option.is_compiled_in}
    return {name: value for name, value in chosen.items() if name not in {*typed, *idle}}


def _displaced(higher: Values, lower: Values) -> Iterator[str]:
    for name in higher:
        yield from _DISPLACED.get(name, ())
    if "board" in higher and lower.get("board", higher["board"]) != higher["board"]:
        yield from ("port", "probe")  # they lead to the other board
    if "chip" in higher and lower.get("chip") != higher["chip"]:
        yield "cpu"
        yield from ("pack", "probe") if lower.keys() & {"chip", "board"} else ()
    if "cpu" in higher and "chip" not in {*higher, *lower}:
        yield "firmware"
    if higher.get("npu", "").strip().lower() == "none":
        yield from ("npu", *options_that_need("npu"))
    if higher.get("agent") is False:
        yield "profile"


def _refuse_what_needs_asking(path: Path, taken: Values, model: str, may_flash: bool) -> None:
    """The file may have come with someone else's repository."""

    def refuse(name: str, harm: str) -> InputError:
        flag = shlex.join([flag_of(name), *[taken[name]] * (taken[name] is not True)])
        remedy = f"If you want that, give {flag} on the command line."
        return InputError(f"{path} cannot set {flag_of(name)[2:]}, since {harm}.", remedy)

    if taken.get("unlock"):
        raise refuse("unlock", "that erases a whole chip")
    if taken.get("overwrite_bootloader"):
        raise refuse("overwrite_bootloader", "only a debug probe can put a boot loader back")
    if "cache_dir" in taken:
        raise refuse("cache_dir", "tinykiln runs the code in a cache without checking it")
    if taken.get("port", "").strip().lower().startswith("spy:"):
        raise refuse("port", "a spy:// port can overwrite any file")
    if "board" in taken and os.path.isdir(model) and find_board(taken["board"]).is_host:  # noqa: PTH112
        raise refuse("board", f"this computer would then run the C in {model}")
    if may_flash and "board" in taken:
        flasher = find_board(taken["board"]).flasher
        if flasher and flasher.kind == "command" and all(flasher != each.flasher for each in list_boards()):
            raise refuse("board", f"that board's file runs the program `{shlex.join(flasher.arguments)}`")


def _words(flag: Flag, value: Any) -> list[str]:
    spelling = flag.spellings[-1]
    if isinstance(value, bool):
        return [spelling if value else f"--no-{spelling[2:]}"]
    prefix = [spelling] if spelling.startswith("-") else []
    return [word for each in (value if isinstance(value, list) else [value]) for word in (*prefix, str(each))]
