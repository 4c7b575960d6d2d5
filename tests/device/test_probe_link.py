"""Whole commands through pyOCD, to a probe that is backed by an emulator."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from pyocd.debug.rtt import RTTControlBlock

import tinykiln
from support import application, handmade, needs
from support.chips import MVFR0
from support.example import MODEL, SAMPLES, run_json
from support.running_chips import Nrf52840, Stm32f429, behind_probes
from tinykiln import BoardError, InputError
from tinykiln.boards import find_chip
from tinykiln.device.connect import attach, connect
from tinykiln.device.protocol import frames
from tinykiln.device.transport import rtt
from tinykiln.device.transport.probe import attached
from tinykiln.firmware import build_image
from tinykiln.flows import pipeline

pytestmark = pytest.mark.slow
FEW = ("--data", SAMPLES, "--samples", 2)


@pytest.fixture(autouse=True)
def silence_is_seen_sooner(monkeypatch):
    monkeypatch.setattr(rtt, "ALIVE_SECONDS", 0.3)


def test_deploy_validate_and_profile_pass_and_flash_only_what_differs(monkeypatch, capfd):
    (probe,) = behind_probes(monkeypatch, chip := Nrf52840())
    status, result = run_json(capfd, "validate", MODEL, "--chip", "nRF52840", *FEW)
    assert (status, "runs no agent" in result["error"], chip.erased) == (3, True, [])

    status, result = run_json(capfd, "deploy", MODEL, "--chip", "nrf52840", *FEW)
    assert (status, result["samples"], result["mismatches"], result["board"]) == (0, 2, 0, "nrf52840")
    assert (result["timing"], result["milliseconds"], "reset clock" in result["note"]) == (
        "measured",
        None,
        True,
    )
    modelled = tinykiln.deploy(MODEL, data=SAMPLES, samples=1).cycles
    assert result["cycles"] == pytest.approx(modelled, rel=0.05)

    chip.erased.clear()
    for command in ("deploy", "validate"):
        assert run_json(capfd, command, MODEL, "--chip", "nrf52840", *FEW)[0] == 0
    assert not chip.erased

    profile = tinykiln.profile(MODEL, chip="nrf52840")
    assert sum(layer.cost for layer in profile.layers) == pytest.approx(modelled, rel=0.15)
    assert "reset clock" in profile.note
    assert not probe.is_open


def test_a_wrong_weight_fails_even_where_the_checksum_fits(monkeypatch, tmp_path):
    behind_probes(monkeypatch, chip := Stm32f429())
    build = pipeline.build_for_dut

    def with_wrong_weights(*arguments):
        right = build(*arguments)
        image = right.image
        data, at = bytearray(image.flash.data), image.objects["constants"] - image.flash.address
        data[at + 256 : at + 1280] = bytes(1024)
        wrong = replace(image, flash=replace(image.flash, data=bytes(data)))
        return replace(right, linked=wrong)

    assert tinykiln.deploy(
        MODEL, chip="stm32f429xi", samples=2, output=tmp_path
    ).passed  # the probe tells the core
    at = bytes(chip.flash).index((tmp_path / "firmware.bin").read_bytes()[-600:-500])
    chip.load(chip.flash[:at] + bytes([chip.flash[at] ^ 1]))
    assert not tinykiln.validate(MODEL, chip="stm32f429xi", samples=2).passed
    monkeypatch.setattr(pipeline, "build_for_dut", with_wrong_weights)
    assert tinykiln.deploy(MODEL, chip="stm32f429xi", samples=2).mismatches


def test_the_plugin_runs_a_users_suite(tmp_path):
    (tmp_path / "conftest.py").write_text(
        "import pytest\nfrom support.running_chips import Nrf52840, behind_probes\n"
        "behind_probes(pytest.MonkeyPatch(), Nrf52840())\n"
    )
    (tmp_path / "test_it.py").write_text(
        f"def test_it(kiln):\n    kiln.deploy({str(MODEL)!r}).assert_exact(samples=2)\n"
    )
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-o",
        f"pythonpath={needs.CHECKOUT / 'tests'}",
        "--kiln-chip",
        "nrf52840",
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "1 passed" in done.stdout, done.stdout + done.stderr


def test_the_users_own_firmware_is_served_and_never_halted(monkeypatch, tmp_path):
    tinykiln.compile_model(MODEL, cpu="cortex-m4", agent=True, output=tmp_path)
    sources = Path(__file__).with_name("c") / "rtt_application.c", tmp_path / "model_agent.c"
    elf = application.build(tmp_path, "cortex-m4", "soft", *sources)
    application.call("arm-none-eabi-objcopy", "-O", "binary", elf, tmp_path / "own.bin")
    behind_probes(monkeypatch, Nrf52840(), chip := Nrf52840())
    chip.load((tmp_path / "own.bin").read_bytes())
    with pytest.raises(BoardError, match=r"(?s)PROBE1.*PROBE2.*--probe"):
        tinykiln.validate(tmp_path, port="rtt://nrf52840")
    assert tinykiln.validate(tmp_path, port="rtt://nrf52840", probe="PROBE2", samples=2).passed
    address = 0x2000_0000 + chip.ram.raw.index(b"tinykiln RTT")
    assert tinykiln.validate(tmp_path, port=f"rtt://nrf52840/{address:#x}", probe="PROBE2", samples=1).passed
    assert (chip.starts, chip.erased) == (1, [])

    chip.stop()  # as other firmware would leave the rings
    before = chip.ram.raw
    with pytest.raises(BoardError, match="runs no agent"):
        tinykiln.validate(tmp_path, port="rtt://nrf52840", probe="PROBE2")
    assert chip.ram.raw == before


def test_pyocds_own_rtt_reader_understands_the_rings(monkeypatch):
    (probe,) = behind_probes(monkeypatch, chip := Nrf52840())
    board = find_chip("nrf52840")
    chip.load(build_image(handmade.library("cortex-m4"), board).flash.data)
    with attached(probe, board.flasher) as session:
        block = RTTControlBlock.from_target(session.target, 0x2000_0000, 4096)
        block.start()
        block.down_channels[0].write(frames.encode_request(frames.Command.COUNTERS, 7, 0, 0, b""))
        reply = frames.decode_reply(block.up_channels[0].read().strip(frames.END))
    assert (reply.sequence, reply.status) == (7, frames.Status.OUT_OF_SEQUENCE)


def test_another_image_is_found_wherever_it_has_its_rings(monkeypatch):
    behind_probes(monkeypatch, chip := Nrf52840())
    board, library = find_chip("nrf52840"), handmade.library("cortex-m4")
    held, wanted = (build_image(replace(library, stack=stack), board) for stack in (96, 4096))
    chip.load(held.flash.data)
    with attach(board, wanted) as agent:
        assert agent.identify().checksum == held.checksum


def test_a_board_file_can_choose_the_link(monkeypatch, tmp_path):
    behind_probes(monkeypatch, Nrf52840())
    (file := tmp_path / "mine.toml").write_text('format = 1\nextends = "nrf52833"\nclock_hz = 64_000_000')
    with pytest.raises(BoardError, match="does not match mine"):
        tinykiln.deploy(MODEL, board=file)
    with pytest.raises(InputError, match="--port cannot apply"):
        tinykiln.deploy(MODEL, board=file, port="COM3")


def test_a_library_that_needs_an_fpu_is_not_flashed_without_one(monkeypatch):
    behind_probes(monkeypatch, chip := Nrf52840())
    chip.registers[MVFR0] = 0
    board = find_chip("nrf52840")
    image = build_image(handmade.library("cortex-m4", float_abi="hard"), board)
    with pytest.raises(BoardError, match="no FPU"), connect(board, image):
        pass
    assert not chip.erased
