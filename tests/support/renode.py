"""Runs an image on one of Renode's chip models, with its UART on a pty.

Renode's monitor stays on standard input, since its sockets listen on every interface. Its platform files
name register descriptions to download, so it reads a copy of them without those lines.
"""

import os
import re
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import serial

from support import needs
from tinykiln.device.protocol.link import Command, Link
from tinykiln.device.transport.serial import SerialTransport

START_SECONDS = 240
DOWNLOAD = re.compile(r"ApplySVD @https?://\S+")


def installation() -> Path:
    """The conda environment that holds renode-cli."""
    prefix = Path(os.environ.get("TINYKILN_RENODE") or needs.CHECKOUT / ".venv-renode")
    if not (prefix / "bin" / "renode").exists():
        needs.missing(f"Renode is not at {prefix}; run `make renode`, or set TINYKILN_RENODE")
    return prefix.resolve()


def copy_platforms(folder):
    for part in ("platforms", "scripts/pydev"):
        shutil.copytree(installation() / "share" / "renode-cli" / part, folder / part)
    for path in folder.glob("platforms/**/*.repl"):
        # An `init:` block may not be empty, so a query takes the line's place.
        path.write_text(DOWNLOAD.sub("UnhandledAccessBehaviour", path.read_text("utf-8")), "utf-8")


@contextmanager
def running(platform, uart, image, additions=""):
    """Boot the bytes that a flasher would write, and give the UART's pty once the agent answers.

    `platform` is a path such as "cpus/stm32f429.repl", and `uart` a peripheral's name in it. `additions`
    is text in the same format, for what that model lacks. With no platform, it is the whole machine.
    """
    prefix = installation()
    with tempfile.TemporaryDirectory(prefix="renode-") as name:
        folder = Path(name)
        copy_platforms(folder)
        (folder / "board.repl").write_text(
            (f'using "./platforms/{platform}"\n\n' if platform else "") + additions + "\n"
        )
        (folder / "board.resc").write_text(_script(folder, uart, image))
        environment = os.environ | {
            "CONDA_PREFIX": str(prefix),
            "DOTNET_ROOT": str(prefix / "lib" / "dotnet"),
            "DOTNET_EnableDiagnostics": "0",  # a Unix socket
            "XDG_CONFIG_HOME": name,
            "TMPDIR": name,
        }
        command = [prefix / "bin" / "renode", "--disable-gui", "--console", "--plain", "board.resc"]
        log = folder / "renode.log"
        with (
            log.open("wb") as output,
            subprocess.Popen(
                command, cwd=folder, env=environment, stdin=subprocess.PIPE, stdout=output, stderr=output
            ) as process,
        ):
            try:
                _await_start(process, log)
                _await_agent(folder / "uart")
                yield str(folder / "uart")
            finally:
                process.kill()
                print(log.read_text(errors="replace")[-6000:])  # pytest shows it if the test fails


def bare_machine(board):
    """A description of only a board's core and memory."""
    memories = (
        f"{name}: Memory.MappedMemory @ sysbus {memory.origin:#x}\n    size: {memory.size:#x}\n"
        for name, memory in (("flash", board.flash), ("ram", board.ram))
    )
    core = f'cpu: CPU.CortexM @ sysbus\n    cpuType: "{board.cpu}"\n    nvic: nvic\n'
    return "\n".join(["nvic: IRQControllers.NVIC @ sysbus 0xE000E000\n    -> cpu@0\n", core, *memories, ""])


def _script(folder, uart, image):
    lines = [
        "mach create",
        "machine LoadPlatformDescription @board.repl",
        f'emulation CreateUartPtyTerminal "terminal" "{folder / "uart"}"',
        f"connector Connect sysbus.{uart} terminal",
    ]
    for index, segment in enumerate(image.segments):
        (folder / f"{index}.bin").write_bytes(segment.data)
        lines.append(f"sysbus LoadBinary @{index}.bin {segment.address:#x}")
    return "\n".join([*lines, f"cpu VectorTableOffset {image.segments[0].address:#x}", "start", ""])


def _await_start(process, log):
    deadline = time.monotonic() + START_SECONDS
    while "Machine started" not in (said := log.read_text(errors="replace")):
        failed = process.poll() is not None or "There was an error" in said
        if failed or time.monotonic() > deadline:
            raise RuntimeError(f"Renode did not start:\n{said}")
        time.sleep(0.2)


def _await_agent(path):
    """Renode's first reply can take longer than tinykiln waits before it decides to flash."""
    with serial.Serial(str(path), timeout=0.1) as port:
        Link(SerialTransport(port)).request(Command.IDENTIFY, seconds=30)
