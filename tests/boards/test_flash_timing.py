import pytest

from tinykiln.boards import find_board, list_boards
from tinykiln.cores import SLOW_FLASH, FlashTiming, find_core
from tinykiln.errors import InputError


@pytest.fixture
def extended(tmp_path):
    def extended(parent, *lines):
        (tmp_path / "mine.toml").write_text("\n".join(["format = 1", f'extends = "{parent}"', *lines]))
        return find_board(tmp_path / "mine.toml")

    return extended


def test_an_emulated_board_gets_the_library_of_its_bare_core():
    assert find_board("virtual-m4").flash_timing == SLOW_FLASH
    for board in list_boards():
        if board.emulator:
            assert board.flash_timing == board.emulated_timing == find_core(board.cpu).flash
        else:
            assert board.flash.timing


@pytest.mark.parametrize(
    ("parent", "line", "timing"),
    [
        ("virtual-m4", 'cpu = "cortex-m3"', FlashTiming()),
        ("virtual-m4", "flash.timing.width = 16", FlashTiming(5, 16, 1024, 256, True)),
        ("nucleo-f429zi", "", FlashTiming(5, 16, 1024, 128, True)),
        ("nucleo-f429zi", "clock_hz = 90_000_000", FlashTiming(2, 16, 1024, 128, True)),
        ("nucleo-f429zi", "flash.timing.wait_states = 7", FlashTiming(7, 16, 1024, 128, True)),
        ("nucleo-h743zi", "", FlashTiming(9, 32, 16384, 16384)),
        ("nucleo-h743zi", "clock_hz = 400_000_000", FlashTiming(5, 32, 16384, 16384)),
        ("nrf52840-dk", "", FlashTiming(2, 4, 2048)),
        ("nrf52840-dk", "flash.timing.up_to_mhz = [32, 64]", FlashTiming(1, 4, 2048)),
        ("pico", "", FlashTiming(55, 8, 16384, 16384)),
        ("pico", "driver.defines.FLASH_DIVIDER = 6", FlashTiming(167, 8, 16384, 16384)),
    ],
)
def test_the_timing_follows_the_clock_and_the_driver(extended, parent, line, timing):
    assert extended(parent, line).flash_timing == timing


def test_an_emulator_can_differ_from_what_the_compiler_is_told(extended):
    board = extended("virtual-m4", "flash.timing.width = 16", "emulator.timing.code_cache = 256")
    assert board.flash_timing == FlashTiming(5, 16, 1024, 256, True)
    assert board.emulated_timing == FlashTiming(5, 16, 256, 256, True)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("flash.timing.width = 128", "flash.timing.width"),
        ("flash.timing.wait_states = -1", "flash.timing.wait_states"),
        ("flash.timing = { wait_states = 1, up_to_mhz = [30] }", "not both"),
        ("flash.timing.up_to_mhz = [60, 30]", "must be in rising order"),
        ("emulator.timing.cache = 1", "'emulator.timing.cache' is unknown"),
        ("ram.timing.wait_states = 1", "'ram.timing' is unknown"),
    ],
)
def test_a_wrong_key_is_named(extended, line, words):
    with pytest.raises(InputError, match=words):
        extended("virtual-m4", line)
