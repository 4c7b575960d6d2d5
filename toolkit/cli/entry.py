"""The console scripts, which turn every expected failure into a message and an exit status."""

import atexit
import gc
import io
import json
import signal
import sys
from collections.abc import Sequence

import typer

from tinykiln.cli.commands import app, deploy_app
from tinykiln.cli.project import Invocation, add_projects
from tinykiln.cli.terminal import show
from tinykiln.errors import InputError, KilnError

INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    return _run(app, "tinykiln", arguments)


def deploy_to_board(arguments: Sequence[str] | None = None) -> int:
    return _run(deploy_app, "deploy-to-board", arguments)


def _run(program: typer.Typer, name: str, arguments: Sequence[str] | None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    if arguments is None:  # the process is ours, and need not collect its garbage just before it ends
        atexit.register(gc.freeze)
        gc.set_threshold(20_000)  # the compiler makes millions of small objects, and few cycles
    if isinstance(sys.stdout, io.TextIOWrapper):  # a console may lack a letter of a user's names
        sys.stdout.reconfigure(errors="backslashreplace")
    invocation = Invocation(as_json="--json" in words)
    add_projects(app, program)
    # Unwind on SIGTERM as on Ctrl-C, so that a cancelled job stops its emulator.
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        status: int = program(words or ["--help"], prog_name=name, standalone_mode=False, obj=invocation) or 0
    except typer.TyperException as usage:
        context = getattr(usage, "ctx", None)
        remedy = f"See `{context.command_path if context else name} --help`."
        return _fail(InputError(usage.format_message(), remedy), invocation.as_json)
    except KilnError as error:
        return _fail(error, invocation.as_json)
    except OSError as error:  # The machine's trouble, which must not read as a failed verdict.
        place = f"{error.filename}: " if error.filename else ""
        remedy = "Check the free space and the permissions, both there and in the temporary folder (TMPDIR)."
        return _fail(InputError(f"{place}{error.strerror or error}.", remedy), invocation.as_json)
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    if status == INTERRUPTED:
        return _fail(Interrupted("Interrupted."), invocation.as_json)
    return status if words else InputError.exit_status


class Interrupted(KilnError):
    exit_status = INTERRUPTED


def _fail(error: KilnError, as_json: bool) -> int:
    if as_json:
        fields = {"error": error.message, "remedy": error.remedy, "exit_status": error.exit_status}
        print(json.dumps(fields, indent=2))
    show(f"Error: {error}".splitlines(), color="red", error=True)
    return error.exit_status
