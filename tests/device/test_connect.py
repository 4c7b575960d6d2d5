"""Units that tinykiln takes for real: a flasher, and a virtual core that boots what was flashed."""

import shutil
import subprocess
import sys

import psutil
import pytest

import tinykiln
from support import handmade, needs
from support.chips import Probe, Stm32f429
from support.desk import FileFlash, plug_in, real_board, serving
from support.example import MODEL, run_json
from tinykiln.boards import find_board
from tinykiln.boards.board import CommandFlasher, DriveFlasher, PyocdFlasher
from tinykiln.device.connect import attach, connect
from tinykiln.device.flash import drives
from tinykiln.device.unit import BoardUnit
from tinykiln.errors import BoardError
from tinykiln.firmware import build_image

START_QEMU = """
from tinykiln.device.emulators import qemu
from tinykiln.firmware.image import Image, Segment
spin = bytes.fromhex("00100020 09000000 30bffde7")
with qemu.running("mps2-an386", Image(Segment(0, spin), None, b"", 0, range(0), (), ())):
    print("up", flush=True)
    input()
"""


@pytest.fixture
def desk(tmp_path, monkeypatch):
    plug_in(monkeypatch)
    flash = FileFlash(tmp_path)
    board = real_board(flash.flasher)
    with serving(board, flash.path.read_bytes) as url:
        yield BoardUnit(board, url), flash


@pytest.mark.slow
def test_a_board_is_flashed_only_when_its_image_differs(desk):
    (unit, flash), image = desk, handmade.image("virtual-m4")
    other = build_image(handmade.library("cortex-m4", "arena[SIZE]++"), unit.board)
    for wanted, times in ((image, 1), (image, 1), (other, 2)):
        with connect(unit, wanted) as agent:
            assert (agent.identify().checksum, flash.times_flashed) == (wanted.checksum, times)
    flash.path.write_bytes(other.flash.data[:0x20] + b"\x01" + other.flash.data[0x21:])  # an unused vector
    with attach(unit, image) as agent:
        assert (agent.identify().digest, flash.times_flashed) == (other.digest, 2)
    with connect(unit, other):
        assert flash.path.read_bytes() == other.flash.data


def test_a_flasher_that_reaches_another_board_is_caught(desk):
    unit, flash = desk
    flash.path.write_bytes(handmade.image("virtual-m0").flash.data)
    board = real_board(CommandFlasher(kind="command", arguments=[sys.executable, "-S", "-c", "pass"]))
    with (
        pytest.raises(BoardError, match="same board"),
        connect(BoardUnit(board, unit.port), handmade.image("virtual-m4")),
    ):
        pass


@pytest.mark.slow
def test_a_dead_unit_gets_one_power_cycle_and_is_then_an_error(desk, tmp_path):
    (unit, flash), image = desk, handmade.image("virtual-m4")
    held = tmp_path / "held.bin"
    revive = tuple(str(held) if word == "{bin}" else word for word in flash.flasher.arguments)
    unit = BoardUnit(unit.board, unit.port, power_cycle=revive)
    held.touch()
    with pytest.raises(BoardError), attach(unit, image):
        pass
    assert flash.times_flashed == 1
    held.write_bytes(image.flash.data)
    for _ in range(2):
        with attach(unit, image) as agent:
            assert (agent.identify().checksum, flash.times_flashed) == (image.checksum, 2)


@pytest.mark.slow
def test_deploy_through_pyocd_measures_and_leaves_the_validated_image(monkeypatch, tmp_path):
    chip, board = Stm32f429(), real_board(PyocdFlasher(kind="pyocd", target="stm32f429xi"))
    plug_in(monkeypatch, probes=[Probe(chip, "683000001")])
    with serving(board, lambda: chip.flash[: board.flash.size] if chip.starts else b"") as url:
        unit = {"board": board, "port": url, "probe": "683000001", "samples": 2}
        result = tinykiln.deploy(MODEL, **unit, profile=True, output=tmp_path)
        erases = len(chip.erased)
        again = tinykiln.deploy(MODEL, **unit, max_latency="0.001ms")
    assert (result.verdict, result.emulator, result.timing) == ("pass", None, "measured")
    assert result.profile.timing == "measured"
    assert sum(layer.cycles for layer in result.profile.layers) == pytest.approx(result.cycles, rel=0.1)
    assert chip.flash.startswith((tmp_path / "firmware.bin").read_bytes())
    assert len(chip.erased) == erases
    assert "ms (measured), and the limit" in again.failures[0]


@pytest.mark.slow
@pytest.mark.parametrize(("presses", "note"), [(0, "needs a second image"), (1, "still holds"), (2, "")])
def test_profiling_asks_for_a_drive_that_leaves_and_never_loses_the_verdict(
    monkeypatch, tmp_path, presses, note
):
    board, held, asked = real_board(DriveFlasher(kind="drive", format="bin", labels=["BOOT"])), [b""], []
    folder = tmp_path / "BOOT"

    def mount():
        folder.mkdir()
        (folder / "INFO_UF2.TXT").touch()

    def take(_drive, _name, data):
        held.append(data)
        shutil.rmtree(folder)

    def user(step, *_):
        if "BOOTSEL" in step:
            asked.append(step)
            if len(asked) <= presses:
                mount()

    mount()
    plug_in(monkeypatch)
    monkeypatch.setattr(drives, "copy_to", take)
    monkeypatch.setattr("tinykiln.device.connect.BOOT_LOADER_SECONDS", 0)
    with serving(board, lambda: held[-1]) as url:
        unit = {"board": board, "port": url, "probe": str(folder)}
        result = tinykiln.deploy(MODEL, **unit, samples=1, profile=True, progress=user)
    assert (result.verdict, bool(result.profile.layers)) == ("pass", presses > 0)
    assert (len(held), held[-1] == held[1]) == (2 + presses, presses != 1)
    assert note in result.profile.note if note else not result.profile.note
    tinykiln.write_report(result, tmp_path / "report.html")


@pytest.mark.slow
def test_a_port_stands_in_for_the_emulator(capfd, monkeypatch, tmp_path):
    assert run_json(capfd, "compile", MODEL, "--board", "virtual-m4", "--firmware", "-o", tmp_path)[0] == 0
    monkeypatch.setattr("tinykiln.device.connect.start_board", lambda *_: pytest.fail("an emulator started"))
    with serving(find_board("virtual-m4"), (tmp_path / "firmware.bin").read_bytes) as url:
        status, result = run_json(
            capfd, "deploy", MODEL, "--board", "virtual-m4", "--port", url, "--samples", 2
        )
        assert (status, result["verdict"], result["timing"]) == (0, "pass", "modelled")
        status, result = run_json(
            capfd, "profile", MODEL, "--board", "virtual-m4", "--port", url, "--name", "other"
        )
        assert (status, "another library" in result["error"]) == (3, True)
    status, result = run_json(capfd, "deploy", MODEL, "--board", "virtual-m4", "--port", url)
    assert (status, "Cannot reach" in result["error"]) == (3, True)


def test_qemu_does_not_outlive_a_killed_tinykiln():
    needs.program("qemu-system-arm")
    command = [sys.executable, "-c", START_QEMU]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as owner:
        assert owner.stdout.readline() == "up\n"
        (qemu,) = (p for p in psutil.Process(owner.pid).children(recursive=True) if "qemu" in p.name())
        owner.kill()
    _, alive = psutil.wait_procs([qemu], timeout=30)
    for process in alive:
        process.kill()
    assert not alive
