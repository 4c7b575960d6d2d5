"""Whether this machine can compile, emulate and flash. No port is opened, since that can reset a board."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Literal

from tinykiln.boards import Board, list_boards
from tinykiln.device.emulators import qemu
from tinykiln.device.flash import drives
from tinykiln.device.transport import ports
from tinykiln.errors import BoardError

SECONDS = 180
USB_DEVICES, USB_NODES = Path("/sys/bus/usb/devices"), Path("/dev/bus/usb")
PACKAGES = {
    "Toolchain": (
        "ziglang",
        "from tinykiln.targets.toolchain import run_zig; run_zig('cc', '--version', cwd='.')",
    ),
    "TVM": ("apache-tvm", "import tvm; assert 'thumb' in tvm.target.codegen.llvm_get_targets()"),
    "Vela": ("ethos-u-vela", "import ethosu.regor, ethosu.vela.vela"),
    "LiteRT": ("ai-edge-litert", "import ai_edge_litert.interpreter"),
    "ONNX Runtime": ("onnxruntime", "import onnx, onnxruntime"),
    "Unicorn": ("unicorn", "import unicorn as u; u.Uc(u.UC_ARCH_ARM, u.UC_MODE_THUMB)"),
    "pyOCD": ("pyocd", "import pyocd.core.session"),
}
"""The package behind each, and code that shows it to work."""


@dataclass(frozen=True)
class Check:
    """One line of `tinykiln doctor`."""

    name: str
    status: Literal["ok", "absent", "problem"]
    """"absent" means that it is missing, but only some boards or models need it."""
    detail: str
    """What was found."""
    remedy: str = ""
    """What to do about it, or empty."""


def check_setup() -> list[Check]:
    """Check the toolchain, runtimes, emulators, debug probes, serial ports and their permissions."""
    with ThreadPoolExecutor() as pool:
        software = dict(zip(PACKAGES, pool.map(_package, PACKAGES), strict=True))
    boards = list_boards()
    probes = _probes(boards) if software["pyOCD"].status == "ok" else []
    return [
        *software.values(),
        _tflm(),
        _qemu(),
        *probes,
        *_usb_access(boards),
        *_ports(boards),
        *_drives(boards),
    ]


def _package(name: str) -> Check:
    package, code = PACKAGES[name]
    version = f"import importlib.metadata as m; print('{package}', m.version('{package}'))"
    # In a process of its own, since a broken native library can take one down.
    works, lines = _try([sys.executable, "-P", "-c", f"{code}; {version}"])
    if works:
        return Check(name, "ok", lines[-1])
    return Check(
        name,
        "problem",
        lines[-1],
        f"Reinstall {package}: pip uninstall {package}, then install tinykiln again.",
    )


def _tflm() -> Check:
    try:
        return Check("TFLM", "ok", f"tflite-micro {metadata.version('tflite-micro')}")
    except metadata.PackageNotFoundError:
        remedy = "It is needed only to check quantized LSTM and SVDF layers: pip install tflite-micro"
        return Check("TFLM", "absent", "tflite-micro is not installed", remedy)


def _qemu() -> Check:
    try:
        works, lines = _try([qemu.find_qemu(), "--version"])
    except BoardError as error:
        return Check("QEMU", "absent", "qemu-system-arm is not on the PATH", error.remedy)
    return Check("QEMU", "ok", lines[0]) if works else Check("QEMU", "problem", lines[-1], "Reinstall QEMU.")


def _try(command: list[str]) -> tuple[bool, list[str]]:
    try:
        done = subprocess.run(
            command, capture_output=True, encoding="utf-8", errors="replace", timeout=SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return False, [str(error)]
    lines = (done.stderr if done.returncode else done.stdout).strip().splitlines()
    return done.returncode == 0, lines or [f"it ended with status {done.returncode}"]


def _probes(boards: list[Board]) -> list[Check]:
    from tinykiln.device import probes

    try:
        found = probes.list_probes()
    except BoardError as error:
        return [Check("Probe", "problem", error.message, error.remedy)]
    seen = {ports.plain_serial(probe.unique_id) for probe in found}
    unseen = [
        Check("Probe", "problem", f"pyOCD does not see the probe of {port.name}", probes.NO_PROBE_REMEDY)
        for port in ports.usb_ports()
        if ports.plain_serial(port.serial_number or "") not in seen
        and any(port.fits(board) for board in _flashed_by("pyocd", boards))
    ]
    checks = [*(Check("Probe", "ok", probes.describe(probe)) for probe in found), *unseen]
    return checks or [Check("Probe", "absent", "none found", "Only real boards need one. Plug the board in.")]


def _usb_access(boards: list[Board]) -> list[Check]:
    """On Linux, a probe is a USB device with permissions apart from those of its serial port."""
    ids = {(f"{usb.vendor:04x}", f"{usb.product:04x}") for b in _flashed_by("pyocd", boards) for usb in b.usb}
    checks = []
    for marker in sorted(USB_DEVICES.glob("*/idVendor")):
        vendor, product, bus, number = (
            marker.with_name(name).read_text("ascii", errors="replace").strip()
            for name in ("idVendor", "idProduct", "busnum", "devnum")
        )
        node = USB_NODES / bus.zfill(3) / number.zfill(3)
        if (vendor, product) in ids and not _may_use(node):
            rule = f'ATTR{{idVendor}}=="{vendor}", ATTR{{idProduct}}=="{product}", TAG+="uaccess"'
            remedy = f"Put this in /etc/udev/rules.d/60-tinykiln.rules, and plug it in again: {rule}"
            checks.append(Check("USB", "problem", f"no permission for the probe at {node}", remedy))
    return checks


def _ports(boards: list[Board]) -> list[Check]:
    checks = []
    for port in ports.usb_ports():
        fitting = ", ".join(board.name for board in boards if port.fits(board))
        if sys.platform == "win32" or _may_use(Path(port.name)):
            checks.append(Check("Port", "ok", f"{port} fits {fitting}" if fitting else str(port)))
        else:
            checks.append(
                Check("Port", "problem", f"no permission for {port}", ports.permission_remedy(port.name))
            )
    remedy = "Only real boards need one. Plug the board in with a cable that carries data."
    return checks or [Check("Port", "absent", "no USB serial port found", remedy)]


def _drives(boards: list[Board]) -> list[Check]:
    labels = [label for b in boards if b.flasher and b.flasher.kind == "drive" for label in b.flasher.labels]
    return [
        Check("Drive", "ok", f"{drive.label} at {drive.folder}")
        if _may_use(drive.folder)
        else Check("Drive", "problem", f"no permission for {drive.folder}", "Mount it as your own user.")
        for drive in drives.mounted_drives()
        if drive.has_label(labels)
    ]


def _flashed_by(kind: str, boards: list[Board]) -> list[Board]:
    return [board for board in boards if board.flasher and board.flasher.kind == kind]


def _may_use(path: Path) -> bool:
    return os.access(path, os.R_OK | os.W_OK)
