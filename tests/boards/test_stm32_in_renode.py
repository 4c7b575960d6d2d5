"""The very images that the Nucleo boards get, on Renode's models of their chips."""

from types import SimpleNamespace

import pytest

import tinykiln
from support import renode
from support.example import MODEL, SAMPLES
from tinykiln.boards import find_board
from tinykiln.device import connect
from tinykiln.device.transport import ports
from tinykiln.firmware.image import Segment

pytestmark = pytest.mark.boards

H743_ADDITIONS = """
sysbus:
    init add:
        Tag <0x58024804, 0x58024807> "ACTVOSRDY" 0x2000
        Tag <0x5C001000, 0x5C001003> "REVISION_V" 0x20036450
"""
"""Renode has no power controller or chip revision for it, so start-up would stay on the slow clock."""
F429_ADDITIONS = "ccm: Memory.MappedMemory @ sysbus 0x10000000\n    size: 0x10000"
MACHINES = {
    "nucleo-f411re": {"platform": "cpus/stm32f412.repl", "uart": "usart2"},
    "nucleo-f429zi": {"platform": "cpus/stm32f429.repl", "uart": "usart3", "additions": F429_ADDITIONS},
    "nucleo-h743zi": {"platform": "cpus/stm32h743.repl", "uart": "usart3", "additions": H743_ADDITIONS},
}
for board, base in (
    ("nucleo-l4r5zi", 0x4000_8000),
    ("nucleo-u575zi-q", 0x4001_3800),
):  # Renode has neither chip
    uart = f"uart: UART.STM32F7_USART @ sysbus {base:#x}\n    frequency: 16000000"
    MACHINES[board] = {
        "platform": None,
        "uart": "uart",
        "additions": renode.bare_machine(find_board(board)) + uart,
    }


@pytest.mark.parametrize("name", MACHINES)
def test_the_example_passes_validation(name, tmp_path, monkeypatch):
    monkeypatch.setattr(ports, "usb_ports", list)
    monkeypatch.setattr(connect, "flash", lambda *_: pytest.fail("the image did not identify itself"))
    built = tinykiln.compile_model(MODEL, board=name, firmware=True, output=tmp_path)
    (binary,) = (path for path in built.files if path.suffix == ".bin")
    flash = Segment(find_board(name).flash.origin, binary.read_bytes())
    with renode.running(image=SimpleNamespace(segments=[flash]), **MACHINES[name]) as port:
        result = tinykiln.deploy(MODEL, board=name, port=port, data=SAMPLES, samples=10)
    assert (result.verdict, result.samples, result.mismatches) == ("pass", 10, 0)
    assert result.stack <= result.stack_reserved
    assert result.cycles is None, "an emulator's count must not pass for a measurement"


def test_the_h743_runs_from_both_of_its_tcms_and_its_sram(tmp_path, monkeypatch):
    monkeypatch.setattr(ports, "usb_ports", list)
    name, banks = "nucleo-h743zi", {"memory": "dtcm=1K,ram", "code_memory": "itcm"}
    built = tinykiln.compile_model(MODEL, board=name, firmware=True, output=tmp_path, **banks)
    assert [each.bank for each in built.banks if each.size > 16] == ["dtcm", "ram", "itcm"]
    flash = Segment(find_board(name).flash.origin, (tmp_path / "firmware.bin").read_bytes())
    with renode.running(image=SimpleNamespace(segments=[flash]), **MACHINES[name]) as port:
        assert tinykiln.deploy(MODEL, board=name, port=port, samples=4, **banks).verdict == "pass"
