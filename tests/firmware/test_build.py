import struct
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from support import handmade
from tinykiln import BudgetError
from tinykiln.boards import find_board
from tinykiln.firmware import build_image


def resized(board, **sizes):
    memories = {name: getattr(board, name).model_copy(update={"size": sizes[name]}) for name in sizes}
    return board.model_copy(update=memories)


def test_the_agent_is_frugal():
    image, library = handmade.image("virtual-m0"), handmade.library("cortex-m0")
    assert image.ram - library.ram < 400
    assert len(image.flash.data) - library.flash < 2560


def test_the_same_library_gives_the_same_image():
    assert build_image(handmade.library("cortex-m4"), find_board("virtual-m4")) == handmade.image(
        "virtual-m4"
    )


def test_an_image_runs_on_a_board_of_exactly_its_size_and_no_smaller():
    image, library = handmade.image("virtual-m0"), handmade.library("cortex-m0")
    ram, flash = image.ram, len(image.flash.data)
    board = find_board("virtual-m0")
    assert build_image(library, resized(board, ram=ram, flash=flash)) == image
    with pytest.raises(BudgetError) as caught:
        build_image(library, resized(board, ram=ram - 1, flash=flash - 1))
    for figure in (ram, ram - 1, flash, flash - 1):
        assert f"{figure:,}" in caught.value.message


def test_a_model_far_too_large_gets_the_same_refusal():
    with pytest.raises(BudgetError, match="RAM"):
        build_image(replace(handmade.library("cortex-m4"), arena=1 << 30), find_board("virtual-m4"))


def run_with(board_name, statement, data, float_abi=None):
    board = find_board(board_name)
    image = build_image(handmade.library(board.cpu, statement, float_abi), board)
    with handmade.session(board_name, image) as agent:
        agent.write(0, data)
        agent.run(seconds=30)
        return agent.read(0, len(data))


@pytest.mark.slow
def test_compiler_helpers_are_linked_when_a_library_needs_them():
    statement = "int64_t *v = (int64_t *)arena; v[1] = v[1] * v[2] / v[3]"
    result = run_with("virtual-m0", statement, struct.pack("<4q", 0, 3 << 33, -1000, 3))
    assert struct.unpack("<4q", result)[1] == -1000 << 33


@pytest.mark.slow
@pytest.mark.parametrize("board", ["virtual-m7", "mps2-an386"])
def test_a_hard_float_library_finds_the_fpu_on(board):
    result = run_with(board, "((float *)arena)[1] *= 1.5f", struct.pack("<2f", 0, 3), "hard")
    assert struct.unpack("<2f", result)[1] == 4.5


def test_the_memory_functions_handle_every_alignment_and_overlap():
    statement = """for (int i = 0; i < 64; i++) {
        uint8_t *row = arena + 32 * (i + 1);
        __builtin_memmove(row + i % 8, row + i / 8, arena[1]);
        __builtin_memset(row + 20 + i % 4, i, arena[1] - i / 8);
    }"""
    expected = bytearray([0, 9, *(i % 251 for i in range(32 * 66))])
    result = run_with("virtual-m0", statement, bytes(expected))
    for i in range(64):
        row = 32 * (i + 1)
        expected[row + i % 8 : row + i % 8 + 9] = expected[row + i // 8 : row + i // 8 + 9]
        expected[row + 20 + i % 4 : row + 29 + i % 4 - i // 8] = [i] * (9 - i // 8)
    assert result == expected


@pytest.mark.slow
def test_builds_at_the_same_time_do_not_mix():
    """They share zig's cache, which must never give one the objects of another."""
    board, library = find_board("virtual-m4"), handmade.library("cortex-m4")
    boards = [board.model_copy(update={"name": f"board {number:02}"}) for number in range(16)]
    with ThreadPoolExecutor(4) as pool:
        images = pool.map(lambda board: build_image(library, board), boards)
    for board, image in zip(boards, images, strict=True):
        assert board.name.encode() in image.flash.data
