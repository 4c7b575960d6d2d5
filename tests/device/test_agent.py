import random
import re
import threading
from dataclasses import replace

import pytest
import serial

from support import handmade, needs
from support.handmade import BOARDS, SIZE, session
from tinykiln import BoardError
from tinykiln.boards import find_board
from tinykiln.device.connect import start_board
from tinykiln.firmware import build_image


def run(agent, *first_bytes, **options):
    agent.write(0, bytes(first_bytes))
    agent.run(**{"seconds": 30} | options)


@pytest.mark.slow
@pytest.mark.parametrize("board", BOARDS)
def test_every_board_identifies_itself_runs_and_counts(board):
    image = handmade.image(board)
    data = b"\0" + random.Random(0).randbytes(SIZE - 1)
    with session(board) as agent:
        identity = agent.identify()
        assert (identity.board, identity.digest, identity.checksum) == (board, image.digest, image.checksum)
        run(agent, *data)
        assert agent.read(SIZE, SIZE) == bytes((byte + 1) % 256 for byte in data)

        counts = []
        for spins in (0, 100):
            run(agent, handmade.SPIN, spins, counted=True)
            counts.append(agent.counters())
    assert counts[1].instructions - counts[0].instructions == pytest.approx(200_000, abs=3)
    if board == "virtual-m0":
        assert counts[1].cycles is None
    else:
        each_pass = {"virtual-m33": 3, "virtual-m7": 1}.get(board, 4)
        assert counts[1].cycles - counts[0].cycles == pytest.approx(100_000 * each_pass, abs=20)
    exception_frame = 32
    assert 64 < counts[1].stack <= len(image.stack) - exception_frame


@pytest.mark.parametrize("board", ["virtual-m0", "virtual-m4", "mps2-an386", "mps3-an547"])
@pytest.mark.parametrize("action", [handmade.WILD_STORE, handmade.UNDEFINED])
def test_a_fault_names_its_pc_and_layer(board, action):
    with session(board) as agent, pytest.raises(BoardError) as caught:
        run(agent, action)
    found = re.search(r"in layer 1 'second' \(TEST\), at PC (0x\w+) in model_kernel", caught.value.message)
    assert found, caught.value.message
    flash = handmade.image(board).flash
    opcode = flash.data[int(found[1], 16) - flash.address + 1]
    assert opcode in ([0xDE] if action == handmade.UNDEFINED else range(0x60, 0x68))  # UDF or STR
    if board != "virtual-m0":
        cause = "undefined instruction" if action == handmade.UNDEFINED else "access to 0x3f000000"
        assert cause in caught.value.message


@pytest.mark.parametrize("board", ["virtual-m4", "mps3-an547"])
@pytest.mark.parametrize(
    ("action", "message"),
    [
        (handmade.WILD_JUMP, "layer 1 'second'.*PC 0xe0100000: a jump"),
        (handmade.OVERFLOW, "stack of 384 bytes overflowed in layer 1 'second'"),
        (handmade.FAIL, "returned the error -7"),
    ],
)
def test_other_failures_are_explained(board, action, message):
    with session(board) as agent, pytest.raises(BoardError, match=message):
        run(agent, action)


def test_an_m0_faults_on_an_unaligned_load():
    with session("virtual-m0") as agent, pytest.raises(BoardError, match="faulted in layer 1"):
        run(agent, handmade.UNALIGNED)


@pytest.mark.slow
@pytest.mark.parametrize("board", ["virtual-m4", "mps2-an386"])
def test_an_endless_run_times_out_and_its_emulator_stops(board):
    threads = threading.active_count()
    with session(board) as agent, pytest.raises(BoardError, match="did not finish"):
        run(agent, handmade.HANG, seconds=0.1)
    assert threading.active_count() == threads


@pytest.mark.parametrize("board", ["virtual-m4", "mps2-an386"])
def test_an_interrupt_stops_the_emulator(board):
    if board == "mps2-an386":
        needs.program("qemu-system-arm")
    with pytest.raises(KeyboardInterrupt), start_board(find_board(board), handmade.image(board)) as (url, _):
        raise KeyboardInterrupt
    with pytest.raises(serial.SerialException, match="refused"):
        serial.serial_for_url(url)


def test_a_machine_that_qemu_lacks_is_reported():
    needs.program("qemu-system-arm")
    board = find_board("mps2-an386")
    board = board.model_copy(update={"emulator": board.emulator.model_copy(update={"machine": "nonesuch"})})
    with (
        pytest.raises(BoardError, match="unsupported machine"),
        start_board(board, handmade.image(board.name)),
    ):
        pass


def test_the_checksum_covers_the_last_byte_of_flash():
    ends_with_data = handmade.library("cortex-m4", "static volatile int last = 5; last++")
    image = build_image(ends_with_data, find_board("virtual-m4"))
    data = image.flash.data[:-1] + bytes([image.flash.data[-1] ^ 1])
    damaged = replace(image, flash=replace(image.flash, data=data))
    with session("virtual-m4", damaged) as agent:
        assert agent.identify().checksum == damaged.checksum != image.checksum
