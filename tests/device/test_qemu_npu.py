"""Helium code and the NPU's jobs in one image, on QEMU joined to the functional model."""

import struct
from dataclasses import replace

import numpy as np
import pytest

from support import needs
from support import random_graphs as draw
from support.options import build_options
from tinykiln import BoardError, ops
from tinykiln.boards import find_board
from tinykiln.device.connect import connect
from tinykiln.firmware import link_image
from tinykiln.flows.build import build_library
from tinykiln.flows.validation.compare import run_and_compare
from tinykiln.formats import seeded_samples
from tinykiln.graph import ElementType, Graph

pytestmark = pytest.mark.slow
NOP = struct.pack("<2H", 0xF3AF, 0x8000)


@pytest.fixture(scope="module", params=["virtual-m55", "virtual-m55-u85"])
def built(request):
    """Two jobs, with a float layer between them."""
    needs.program("qemu-system-arm")
    rng, graph, board = np.random.default_rng(1), Graph(), find_board(request.param)
    x = draw.add_conv(graph, draw.add_input(graph, (1, 8, 8, 8), rng), rng, channels=16, window=ops.Window())
    real = graph.add(ops.Dequantize(), x)
    real = graph.add(ops.Add(), real, graph.add_constant(rng.normal(0, x.type.scale, 16).astype(np.float32)))
    x = graph.add(ops.Quantize(), real, element_type=ElementType.INT8, quantization=x.quantization)
    graph.outputs = [draw.add_conv(graph, x, rng, channels=4)]
    library = build_library(graph, build_options(None, {"board": board}))
    assert len(library.npu.regions) == 2
    return board, graph, library, link_image(library, board)


def run(board, graph, library, image):
    with connect(board, image) as agent:
        return run_and_compare(agent, image, library, graph, seeded_samples(graph, 1), lambda _: None)


def with_flash(built, changes):
    """With a checksum to match, as if the compiler had made the fault."""
    image, data = built[3], bytearray(built[3].flash.data)
    for offset, new in changes.items():
        data[offset : offset + len(new)] = new
    return (*built[:3], replace(image, flash=replace(image.flash, data=bytes(data))))


def part_of_last_job(built, field):
    """The offset in the flash of what this word of the job's header points to."""
    _, _, library, image = built
    job = image.objects["constants"] + library.schedule.layers[-1].addresses[0][1] - image.flash.address
    return job + struct.unpack_from("<I", image.flash.data, job + 4 * field)[0]


def test_both_sides_match_and_the_stops_count_no_instructions(built):
    board, graph, library, image = built
    with connect(board, image) as agent:
        first, second = (
            run_and_compare(agent, image, library, graph, seeded_samples(graph, 1), lambda _: None)
            for _ in range(2)
        )
    assert (first.samples, first.failures, second.failures) == (1, [], [])
    assert abs(first.counters.instructions - second.counters.instructions) <= 3  # the counter's resolution


def test_a_fault_in_helium_code_fails_the_verdict(built):
    _, _, library, image = built
    kernels, stores = {layer.function for layer in library.schedule.layers}, {}
    for function in (each for each in image.functions if each.name in kernels):
        at, end = (x - image.flash.address for x in (function.addresses.start, function.addresses.stop))
        while at < end:
            first, second = struct.unpack_from("<2H", image.flash.data, at)
            if first & 0xFE50 == 0xEC00 and second & 0x0E00 == 0x0E00:  # VSTRB, VSTRH or VSTRW
                stores[at] = NOP
            at += 4 if first >= 0xE800 else 2
    assert stores
    assert "differs from the reference" in " ".join(run(*with_flash(built, stores)).failures)


def test_a_fault_in_a_job_fails_the_verdict(built):
    biases = {part_of_last_job(built, 3) + at: b"\x55\x55\x15" for at in (0, 10)}
    assert "differs from the reference" in " ".join(run(*with_flash(built, biases)).failures)
    command = {part_of_last_job(built, 1) + 32: b"\xff\x03\0\0"}
    assert "The functional model says" in " ".join(run(*with_flash(built, command)).failures)


@pytest.mark.parametrize("built", ["virtual-m55"], indirect=True)
def test_registers_that_are_not_in_ram_are_no_npu(built):
    board, graph, library, _ = built
    board = board.model_copy(update={"npu": board.npu.model_copy(update={"base": 0x5810_2000})})
    with pytest.raises(BoardError, match="there is no NPU there, so nothing was validated"):
        run(board, graph, library, link_image(library, board))
