"""The emulated boards' cycles: the flash's rules one by one, then whole models."""

import subprocess
import sys

import numpy as np
import pytest

import tinykiln
from support import handmade, needs
from tinykiln.boards import find_board
from tinykiln.device.emulators import qemu_timing
from tinykiln.device.emulators.timer import Timer
from tinykiln.firmware import build_image

MODEL = "examples/digits/digits_int8.tflite"
ADD, LOAD = bytes.fromhex("00f10100"), bytes.fromhex("d1f80000")
BLOCK, FLASH_READ = 0, 1
STM32F4 = "width = 16, data_cache = 128"
NRF52840 = "wait_states = 2, width = 4, code_cache = 2048, data_cache = 0, prefetch = false"
RP2040 = 'wait_states = 55, width = 8, code_cache = "16K", shared_cache = true, ways = 2'


@pytest.fixture
def timed(tmp_path):
    def timed(keys, parent="virtual-m4"):
        text = f'format = 1\nextends = "{parent}"\nemulator.timing = {{ {keys} }}'
        (tmp_path / "timed.toml").write_text(text)
        return find_board(tmp_path / "timed.toml")

    return timed


def last_pass(board, code, passes):
    """The cycles of a loop's last pass. Each pass is the offsets in flash that its instructions read."""
    timer, origin = Timer(board, lambda *_: code), board.flash.origin

    def enter(reads):
        events = [(FLASH_READ, 4, origin + offset, origin + 4 * index) for index, offset in enumerate(reads)]
        timer.replay(np.array([*events, (BLOCK, len(code), origin, 0)], qemu_timing.EVENT))
        return timer.cycles

    timer.start()
    enter([])
    *_, before, after = map(enter, passes)
    return after - before


@pytest.mark.parametrize(
    ("keys", "size", "each_word"),
    [
        ("", 1024, None),
        ("", 2048, (8, 6)),  # the next word is on its way, so a word takes one read of the flash
        ("prefetch = false", 2048, (8, 2 + 5)),
        (STM32F4, 2048, (16, 6)),
        (f"{STM32F4}, wait_states = 3", 2048, (16, 4)),
        (NRF52840, 2048, None),
        (NRF52840, 2052, (4, 1 + 2)),
        ("wait_states = 0", 2048, None),
    ],
)
def test_a_loop_waits_only_if_it_overflows_the_cache(timed, keys, size, each_word):
    cycles = last_pass(timed(keys), ADD * (size // 4), [[]] * 3)
    if each_word:
        assert cycles == pytest.approx(size // each_word[0] * each_word[1], abs=12)
    else:
        assert cycles == size // 4 + 2


@pytest.mark.parametrize(
    ("keys", "offsets", "stall"),
    [
        ("", range(0, 256, 4), 0),
        ("", range(0, 512, 4), 64 * 5),
        ("", [2] * 4, 0),
        (STM32F4, range(0, 256, 4), 16 * 5),
        (NRF52840, [0] * 8, 8 * 2),
        (NRF52840, [2], 2 + 3),  # it straddles two words
    ],
)
def test_constants_wait_unless_they_fit_the_data_cache(timed, keys, offsets, stall):
    code, passes = LOAD * len(offsets), [[4096 + offset for offset in offsets]] * 3
    assert last_pass(timed(keys), code, passes) - last_pass(timed("wait_states = 0"), code, passes) == stall


@pytest.mark.parametrize(("offsets", "misses"), [([8192], 0), ([8192, 16384], 3), ([8200, 16392], 0)])
def test_code_and_constants_evict_each_other_from_a_shared_cache(timed, offsets, misses):
    code, passes = LOAD * 2 + ADD * 2 * (misses > 0), [offsets] * 4
    slow, fast = (last_pass(timed(keys, "virtual-m0"), code, passes) for keys in (RP2040, "wait_states = 0"))
    assert slow - fast == 55 * misses


def test_loads_from_flash_and_ram_do_not_overlap(timed):
    board = timed("wait_states = 0")
    from_ram, mixed, from_flash = (
        last_pass(board, LOAD * 2 + ADD, [reads] * 3) for reads in ([], [64], [64, 68])
    )
    assert from_ram == from_flash == mixed - 1


@pytest.mark.slow
@pytest.mark.parametrize("board", ["virtual-m4", "virtual-m7"])
def test_watching_the_flash_changes_no_result_of_an_it_block(timed, board):
    code = r"""
        uint32_t sum = 0, word = 0;
        __asm__ volatile("movs r3, #9\n1: cmp r3, #5\n itte hi\n ldrhi %1, [%2]\n addhi %0, #1\n"
                         "addls %0, #10\n b 2f\n2: adds %0, #2\n subs r3, #1\n bne 1b"
                         : "+r"(sum), "+r"(word) : "r"("flash") : "r3", "cc");
        arena[SIZE] = sum"""
    board = timed("wait_states = 5", board)
    with handmade.session(board, build_image(handmade.library(board.cpu, code), board)) as agent:
        agent.run(seconds=60, counted=True)
        assert agent.read(handmade.SIZE, 1)[0] == 4 + 5 * 10 + 9 * 2


@pytest.mark.sampled
@pytest.mark.parametrize("name", ["pico", "nrf52840-dk", "nucleo-f429zi", "nucleo-h743zi"])
def test_a_real_board_given_an_emulator_is_modelled_with_its_own_flash(name, tmp_path):
    text = f'format = 1\nextends = "{name}"\ndriver.name = "virtual"\nemulator.kind = "unicorn"\n'
    cycles = []
    for override in ("", "emulator.timing = { wait_states = 0, divider = 1 }"):
        (tmp_path / "twin.toml").write_text(text + override)
        board = find_board(tmp_path / "twin.toml")
        assert board.flash_timing == find_board(name).flash_timing
        with handmade.session(board, build_image(handmade.library(board.cpu), board)) as agent:
            agent.run(seconds=60, counted=True)
            cycles.append(agent.counters().cycles)
    assert cycles[0] > cycles[1]


def test_a_qemu_without_plugins_still_counts_instructions(monkeypatch):
    needs.program("qemu-system-arm")
    monkeypatch.setattr(qemu_timing, "API_VERSIONS", (1000,))
    monkeypatch.setattr(qemu_timing, "plugin_version", qemu_timing.plugin_version.__wrapped__)
    assert qemu_timing.plugin_version("qemu-system-arm") is None
    with handmade.session("mps2-an386") as agent:
        agent.run(seconds=60, counted=True)
        counters = agent.counters()
    assert counters.instructions > handmade.SIZE
    assert counters.cycles is None


@pytest.mark.slow
def test_unicorn_and_qemu_agree_on_each_layer(request):
    needs.program("qemu-system-arm")
    model = request.config.rootpath / MODEL
    ours, theirs = (tinykiln.profile(model, board=board) for board in ("virtual-m4", "mps2-an386"))
    assert ours.cycles > 1.05 * ours.instructions
    assert theirs.cycles == pytest.approx(ours.cycles, rel=0.02)
    expected = pytest.approx([layer.cycles for layer in ours.layers], rel=0.03, abs=100)
    assert [layer.cycles for layer in theirs.layers] == expected


REFEREE = """
import sys
from pathlib import Path
from chip_cycles import CHIPS, time_library
folder = Path(sys.argv[1])
total = time_library(folder / "out", CHIPS[sys.argv[2]], [(folder / "input").read_bytes()]).total
print(total.cycles, total.instructions)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("chip", "board", "keys"),
    [
        ("stm32l4", "virtual-m4", ""),
        ("stm32f4", "virtual-m4", STM32F4),
        ("m33", "virtual-m33", ""),
        ("m7", "virtual-m7", ""),
        ("m55", "mps3-an547", ""),
    ],
)
def test_the_counts_agree_with_the_referee(timed, chip, board, keys, tmp_path):
    for program in ("arm-none-eabi-gcc", "qemu-system-arm", "cc"):
        needs.program(program)
    with np.load(needs.corpus() / "vectors" / "mlperf_kws_int8.npz") as vectors:
        np.savez(tmp_path / "data.npz", x=vectors["in0"][:1])
        (tmp_path / "input").write_bytes(vectors["in0"][0].tobytes())
    model = needs.corpus() / "models" / "mlperf_kws_int8.tflite"
    ours = tinykiln.deploy(
        model, board=timed(keys, board), data=tmp_path / "data.npz", output=tmp_path / "out"
    )
    said = subprocess.check_output([sys.executable, "-B", "-c", REFEREE, tmp_path, chip], cwd=needs.referee())
    cycles, instructions = map(int, said.split())
    assert ours.cycles == pytest.approx(cycles, rel=0.05)
    assert ours.instructions == pytest.approx(instructions, rel=1e-3)
