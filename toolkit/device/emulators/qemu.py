"""Starts and stops qemu-system-arm."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tinykiln.device.emulators.qemu_npu import QemuNpu
from tinykiln.device.emulators.qemu_timing import QemuTimer
from tinykiln.device.programs import tethered
from tinykiln.errors import BoardError
from tinykiln.firmware import Image

OPTIONS = [
    *("-display", "none", "-monitor", "none", "-nic", "none"),
    *("-icount", "shift=5"),  # 32 ns an instruction, which boards/drivers/qemu-mps.c relies on
    *("-serial", "tcp:127.0.0.1:0,server=on,wait=on,nodelay=on"),  # it picks a free port, and prints it
]


def find_qemu() -> str:
    if program := shutil.which("qemu-system-arm"):
        return program
    raise BoardError(
        "This board runs on qemu-system-arm, which is not on the PATH.",
        "Install it (`apt install qemu-system-arm`, `brew install qemu`), or use a virtual-* board.",
    )


@contextmanager
def running(
    machine: str, image: Image, timer: QemuTimer | None = None, npu: QemuNpu | None = None
) -> Iterator[str]:
    """Run an image, and give the pyserial URL of its UART."""
    with tempfile.TemporaryDirectory(prefix="tinykiln-") as folder, ExitStack() as stack:
        command = [find_qemu(), "-machine", machine, *OPTIONS]
        options, events = stack.enter_context(timer.listening(command[0])) if timer else ([], None)
        command += options + (stack.enter_context(npu.listening()) if npu else [])
        for index, segment in enumerate(image.segments):
            Path(folder, f"{index}.bin").write_bytes(segment.data)
            command += ["-device", f"loader,file={index}.bin,addr={segment.address:#x},force-raw=on"]
        with tethered(command, Path(folder), events) as output:
            yield f"socket://{_listening_address(output)}"


def _listening_address(output: Iterator[str]) -> str:
    said = []
    for line in output:
        if found := re.search(r"waiting for connection on.*?(127\.0\.0\.1:\d+)", line):
            return found[1]
        said.append(line.strip())
    raise BoardError(f"QEMU did not start: {' '.join(said)}", "The built-in boards need QEMU 7.2 or later.")
