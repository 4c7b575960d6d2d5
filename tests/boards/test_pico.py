import itertools
import zlib

import pytest

from support import pico
from support.bare_chip import BareChip
from support.flashed import assert_passes_without_figures, example_image
from support.handmade import SIZE, image
from tinykiln.boards import find_board
from tinykiln.device.connect import attach
from tinykiln.device.unit import BoardUnit
from tinykiln.firmware.boot_header import rom_checksum

SYST_CVR, TIMEHR, TIMELR, XIP_CTR_ACC = 0xE000_E018, 0x4005_4008, 0x4005_400C, 0x1400_0010


def test_the_boot_stage_ends_in_the_checksum_that_the_rom_wants():
    assert rom_checksum(b"123456789") == 0x0376_E6E7  # the catalogued check value of CRC-32/MPEG-2
    stage = image("pico").flash.data[:256]
    mirrored = zlib.crc32(bytes(int(f"{byte:08b}"[::-1], 2) for byte in stage[:252])) ^ 0xFFFF_FFFF
    assert int.from_bytes(stage[252:], "little") == int(f"{mirrored:032b}"[::-1], 2)
    assert stage in image("pico").elf


@pytest.mark.parametrize("cycles", [0, 200, 2**23 + 1, 2**24, 2**32 + 3, 125 * 2**33 + 11])
def test_a_long_run_is_counted_past_each_wrap(cycles):
    start = 2**32 - 5
    fixed = {TIMELR: start, XIP_CTR_ACC: itertools.count().__next__}
    chip = BareChip(find_board("pico"), image("pico"), fixed)
    assert chip.call("kiln_start_cycles") & 0xFF
    now = start + cycles // 125
    chip.fixed |= {SYST_CVR: -cycles % 2**24, TIMELR: now, TIMEHR: now >> 32}
    assert chip.call("kiln_read_cycles") == cycles


@pytest.mark.boards
def test_the_image_boots_and_passes_on_rp2040js(tmp_path):
    with pico.running(example_image("pico", tmp_path)) as (port, chip):
        assert (chip["clock_hz"], chip["flash_divider"], chip["vectors"]) == (125_000_000, 2, 256)
        assert chip["baud"] == pytest.approx(115_200, rel=0.001)
        assert (chip["uart"], chip["functions"]) == ([True, True, True, 8], [2, 2])
        assert not any(chip["in_reset"] >> block & 1 for block in (5, 8, 12, 21, 22))
        # All that it lacks are the cache's control register, and the timer's DBGPAUSE.
        assert all("14000000" in warning or "write to 0x2c" in warning for warning in chip["warnings"])
        assert_passes_without_figures("pico", port)


@pytest.mark.boards
def test_the_pico2_image_boots_through_the_rom_and_serves():
    """The core of rp2350js lacks the DSP instructions and unaligned loads, so it runs no real model."""
    board, built = find_board("pico2"), image("pico2")
    with pico.running(built, "pico2") as (port, chip), attach(BoardUnit(board, port), built) as agent:
        assert chip["pll"] == [125, 5 << 16 | 2 << 12]
        assert 150e6 / 16 / chip["divisor"] == pytest.approx(115_200, rel=0.001)
        assert (chip["uart"], chip["isolated"]) == ([True, True, True, 8], [0, 0])
        assert (chip["flash_command"], chip["flash_divider"]) == (0xEB, board.flash.timing.divider)
        assert agent.identify().checksum == built.checksum
        agent.reset()
        agent.write(2, b"tinykiln")
        agent.run(seconds=30)
        assert agent.read(SIZE + 2, 8) == b"ujozljmo"
