"""Runs an image on rp2040js or rp2350js, with its UART on a loopback port."""

import json
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from support import needs

FOLDER = Path(__file__).with_name("rp2040js")


@contextmanager
def running(image, board="pico"):
    """Gives the pyserial URL, and how the firmware has set up the chip."""
    node = needs.program("node")
    if not (FOLDER / "node_modules" / "rp2350js").is_dir():
        needs.missing("rp2040js is not installed; run `make rp2040js`")
    with tempfile.TemporaryDirectory() as folder:
        flash = Path(folder, "flash.bin")
        flash.write_bytes(image.flash.data)
        command = [node, FOLDER / f"{board}.js", flash]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            try:
                chip = json.loads(process.stdout.readline())
                yield f"socket://127.0.0.1:{chip['port']}", chip
            finally:
                process.kill()
