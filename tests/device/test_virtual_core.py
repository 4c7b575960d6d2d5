import gc
import random
import socket
import struct
import time
from types import SimpleNamespace

import psutil
import pytest

from tinykiln.boards import find_board
from tinykiln.device.emulators.unicorn import PERIPHERALS, Machine, running
from tinykiln.device.transport.serial import open_serial
from tinykiln.firmware.image import Segment


@pytest.mark.parametrize("name", ["virtual-m4", "virtual-m7", "virtual-m33"])
@pytest.mark.parametrize("access", ["2060", "2068"], ids=["strne", "ldrne"])
def test_a_first_access_to_a_page_inside_an_it_block_skips_nothing_after_it(name, access):
    board = find_board(name)
    code = bytes.fromhex(
        "054c 064d 0022 0120 0028"  # ldr r4, =ram; ldr r5, =uart; movs r2, #0; movs r0, #1; cmp r0, #0
        f"18bf {access} 0021 ffe7"  # it ne; the access to [r4]; movs r1, #0; b to the next block
        "0132 2a60 30bf"  # adds r2, #1; str r2, [r5]; wfi
    )
    vectors = struct.pack("<4I", board.ram.end, board.flash.origin + 17, 0, 0)
    flash = vectors + code + struct.pack("<2I", board.ram.origin + 4096, PERIPHERALS)
    image = SimpleNamespace(hot_code=None, segments=[Segment(board.flash.origin, flash)])
    with running(Machine(board, image)) as url:
        host, port = url.removeprefix("socket://").split(":")
        with socket.create_connection((host, int(port)), timeout=20) as uart:
            assert uart.recv(1) == b"\x01"


@pytest.mark.parametrize("name", ["virtual-m4", "virtual-u55"])
def test_a_machine_gives_its_address_space_back_without_the_cycle_collector(name):
    board, sizes = find_board(name), []
    gc.disable()
    try:
        for _ in range(4):
            with running(Machine(board, SimpleNamespace(hot_code=None, segments=[]))):
                pass
            sizes.append(psutil.Process().memory_info().vms)
    finally:
        gc.enable()
    assert sizes[-1] - sizes[0] < 1 << 29


@pytest.mark.sampled
@pytest.mark.parametrize("size", [1, 4095, 4096, 4097, 50_000])
def test_the_uart_carries_every_byte_in_order_and_the_transport_cuts_them_at_each_end(size):
    board = find_board("virtual-m4")
    code = bytes.fromhex(
        "034d 2868 ff28 01d9"  # ldr r5, =uart; again: ldr r0, [r5]; cmp r0, #255; bls echo
        "30bf fae7 2860 f8e7"  # wfi; b again; echo: str r0, [r5]; b again
    )
    flash = (
        struct.pack("<4I", board.ram.end, board.flash.origin + 17, 0, 0)
        + code
        + struct.pack("<I", PERIPHERALS)
    )
    image, sent = (
        SimpleNamespace(hot_code=None, segments=[Segment(board.flash.origin, flash)]),
        random.Random(size).randbytes(size),
    )
    with running(Machine(board, image)) as url, open_serial(url, 115_200) as transport:
        transport.write(sent)
        pieces, deadline = [], time.monotonic() + 20
        while sum(map(len, pieces)) < size and time.monotonic() < deadline:
            pieces.append(transport.read(until=b"\xc0"))
        assert transport.read(until=b"\xc0") == b""
    assert b"".join(pieces) == sent
    assert not any(b"\xc0" in piece[:-1] for piece in pieces)
