"""Follows "Your own board" in docs/boards.md, then makes the mistakes that its readers will."""

import re

import pytest

from support import needs
from support.flashed import assert_passes_without_figures, example_image
from support.handmade import library
from tinykiln import InputError
from tinykiln.boards import find_board
from tinykiln.device.emulators import qemu
from tinykiln.firmware import build_image

PAGE = (needs.CHECKOUT / "docs" / "boards.md").read_text(encoding="utf-8")


@pytest.fixture
def desk(tmp_path, monkeypatch):
    folder = tmp_path / "my boards é"
    for text, name in re.findall(r"```(?:toml|c)\n((?:#|/\*) (\S+).*?)```", PAGE, re.DOTALL):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    monkeypatch.chdir(folder)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(("board", "machine"), [("sensor", "microbit"), ("fpga", "mps2-an386")])
def test_each_board_of_the_page_passes(desk, board, machine):
    needs.program("qemu-system-arm")
    assert f"--board {board}" in PAGE
    with qemu.running(machine, example_image(board, desk / "out")) as port:
        assert_passes_without_figures(board, port)


def test_a_file_beside_a_built_in_driver_is_linked(desk):
    image = build_image(library("cortex-m0"), find_board("sensor"))
    (hook,) = (function for function in image.functions if function.name == "kiln_prepare_board")
    assert (0x5000_0508).to_bytes(4, "little") in image.flash.data[hook.addresses.start : hook.addresses.stop]


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("sensor/power.c", "POWER_PIN; /* DIR", "POWER_PIN /* DIR", r"power\.c, line 6, .*expected ';'"),
        ("sensor/power.c", '"driver.h"', "<nrfx.h>", r"power\.c, line 2, .*'nrfx.h' file not found"),
        ("sensor/power.c", "(void) {", "(void) { int spare;", "line 4, .*unused variable 'spare'"),
        ("sensor/power.c", "kiln_prepare_board", "kiln_start_board", "defines kiln_start_board, which"),
        ("sensor/power.c", "kiln_prepare_board", "kiln_prepare", "kiln_prepare, which the firmware never"),
        ("fpga/uart.c", "kiln_read_byte", "read_byte", r"uart\.c does not define kiln_read_byte\."),
        ("fpga/uart.c", "CTRL = 3;", "void hal_init(void); hal_init();", "does not define hal_init"),
        ("fpga/board.toml", "clock_hz = 25", "fast_baud = 1_000_000\nclock_hz = 25", "define kiln_set_baud"),
        ("fpga/board.toml", "uart.c", "uarts.c", "there is no C file .*uarts.c"),
        ("fpga/board.toml", ', file = "uart.c"', "", "needs the key file"),
        ("sensor/board.toml", "TX_PIN = 9, ", "", "driver.defines needs TX_PIN"),
        ("sensor/board.toml", "TX_PIN = 9", "TX_PIN = 32", "nrf51: TX_PIN or RX_PIN is not a pin"),
        ("sensor/board.toml", "TX_PIN", "TXD_PIN", "does not use the macro TXD_PIN"),
        ("sensor/board.toml", "usb =", "clock_hz = 32_000_000\nusb =", "runs at a clock_hz of 16000000"),
    ],
)
def test_a_mistake_is_one_clear_message(desk, file, old, new, message):
    (desk / file).write_text((desk / file).read_text().replace(old, new))

    def build():
        board = find_board(file.partition("/")[0])
        build_image(library(board.cpu), board)

    with pytest.raises(InputError, match=message) as caught:
        build()
    assert "\n" not in caught.value.message
