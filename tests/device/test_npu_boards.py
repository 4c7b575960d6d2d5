"""The real firmware and driver, on boards with an NPU and on some without."""

import random
import re
from dataclasses import replace

import pytest
from unicorn import UC_HOOK_MEM_WRITE

from support import needs, npu_library
from support.desk import serving
from tinykiln import BoardError, InputError
from tinykiln.boards import find_board
from tinykiln.device.connect import connect, start_board, timing
from tinykiln.device.emulators import qemu, unicorn
from tinykiln.device.protocol.agent import Agent
from tinykiln.device.protocol.link import Link
from tinykiln.device.protocol.npu_status import NpuFaultError
from tinykiln.device.transport.ports import open_port
from tinykiln.device.transport.serial import SerialTransport
from tinykiln.device.unit import BoardUnit
from tinykiln.firmware import build_image, link_image
from tinykiln.firmware.image import Segment

COMMANDS = 32
"""Where they start in Vela's payload."""
CCR, DCIMVAC, DCCMVAC, NPU_CMD, DATA_CACHE_ON = 0xE000_ED14, 0xE000_EF5C, 0xE000_EF68, 0x4810_2008, 1 << 16


@pytest.fixture(scope="module")
def built():
    library = npu_library.library(npu_library.job())
    return build_image(library, find_board("virtual-u55")), library


def extended(folder, parent, *lines):
    (folder / "mine.toml").write_text("\n".join(["format = 1", f'extends = "{parent}"', *lines]))
    return find_board(folder / "mine.toml")


def run(board, image, library, holding=None):
    """`holding` is what the board's flash really has."""
    with connect(board, holding or image) as agent:
        return npu_library.run_samples(agent, image, library)


def patched(image, job, damaged):
    data = image.flash.data.replace(job.record(), damaged.record())
    assert data != image.flash.data
    return replace(image, flash=Segment(image.flash.address, data))


def with_command(job, offset, word):
    payload = bytearray(job.payload)
    payload[offset : offset + 4] = word.to_bytes(4, "little")
    return replace(job, payload=bytes(payload))


def test_the_npu_matches_the_reference_and_the_counters_cover_the_cpu(built):
    image, library = built
    result = run(find_board("virtual-u55"), image, library)
    assert (result.samples, result.failures) == (2, [])
    assert 100 < result.counters.instructions < 1000
    assert result.counters.stack <= library.stack
    assert image.objects["arena"] % 32 == 0


def test_a_data_cache_is_cleaned_before_the_job_and_invalidated_after_it(built):
    image, library = built
    machine, writes = unicorn.Machine(find_board("virtual-u55"), image), []
    machine._core.mem_write(CCR, DATA_CACHE_ON.to_bytes(4, "little"))
    for register in (DCCMVAC, DCIMVAC, NPU_CMD):
        span = {"begin": register, "end": register + 3}
        machine._core.hook_add(UC_HOOK_MEM_WRITE, lambda *access: writes.append(access[2:5:2]), **span)
    with unicorn.running(machine) as url, open_port(url, 115_200) as port:
        assert (
            npu_library.run_samples(
                Agent(Link(SerialTransport(port)), image), image, library, count=1
            ).failures
            == []
        )
    lines = range(image.objects["arena"], image.objects["arena"] + library.arena, 32)
    assert writes[1:-1] == [*((DCCMVAC, at) for at in lines), (NPU_CMD, 1), *((DCIMVAC, at) for at in lines)]


@pytest.mark.slow
def test_a_u65_uses_its_fast_memory_at_the_address_where_it_sees_it(tmp_path):
    windows = [
        (0x0800_0000, "64M", 0x81_0000_0000),
        (0x2000_0000, "64M", 0x6000_0000),
        (0x3100_0000, "1M", 0),
    ]
    reaches = ", ".join(
        f'{{ origin = {at}, size = "{size}", seen_at = {seen} }}' for at, size, seen in windows
    )
    board = extended(tmp_path, "virtual-u65", f"npu.reaches = [{reaches}]", "npu.secure = false")
    library = npu_library.library(npu_library.job(board.npu.name, board.npu.memory_mode), board.npu.name)
    assert library.npu.fast_memory
    assert run(board, build_image(library, board), library).failures == []
    with pytest.raises(InputError, match=r"needs [\d,]+ bytes of fast memory, and mine has 32\."):
        link_image(library, extended(tmp_path, "virtual-u65", "npu.fast_memory.size = 32"))


def test_the_bus_reaches_only_what_the_board_says(built, tmp_path):
    reaches = '[{ origin = 0x0800_0000, size = "64M" }, { origin = 0x2000_0000, size = "16M", seen_at = 0 }]'
    with connect(extended(tmp_path, "virtual-u55", f"npu.reaches = {reaches}"), built[0]) as agent:
        agent.identify()
        with pytest.raises(NpuFaultError, match=r"bus fault\. The functional model says: .* at 0x2000"):
            agent.run(seconds=30)


@pytest.mark.sampled
@pytest.mark.parametrize("npu", ["ethos-u55-64", "ethos-u55-256", "ethos-u65-256", "ethos-u85-128"])
def test_the_driver_refuses_a_stream_for_another_npu(built, tmp_path, npu):
    board = extended(tmp_path, "virtual-u55", f'npu.name = "{npu}"')
    with pytest.raises(BoardError, match=f"built for an ethos-u55-128: the board has an {npu}") as caught:
        run(board, *built)
    assert not isinstance(caught.value, NpuFaultError)
    with pytest.raises(InputError, match=f"is for an ethos-u55-128, and mine has an {npu}"):
        link_image(built[1], board)


def test_a_board_with_no_npu_is_refused_and_its_firmware_says_so_too(built):
    with pytest.raises(InputError, match="virtual-m33 has no NPU"):
        link_image(built[1], find_board("virtual-m33"))
    with pytest.raises(BoardError, match="there is no NPU at 0x48102000"):
        run(find_board("virtual-m33"), *built)


def damaged_jobs(job):
    yield with_command(job, COMMANDS, 0x3FF), "a command that it cannot run"
    yield with_command(job, 0, 0), "cannot read the header"
    weights = bytearray(job.weights)  # they start with ten bytes for each channel, of which four are its bias
    weights[2:80:10] = bytes(byte ^ 0x55 for byte in weights[2:80:10])
    yield replace(job, weights=bytes(weights)), "differs from the reference"
    yield replace(job, weights=random.Random(0).randbytes(len(job.weights))), "weights"


@pytest.fixture(scope="module", params=["virtual-u55", "virtual-u85"])
def intact(request):
    board = find_board(request.param)
    job = npu_library.job(board.npu.name)
    library = npu_library.library(job, board.npu.name)
    return board, build_image(library, board), library, job


@pytest.mark.slow
def test_damage_in_flash_fails_validation(intact):
    board, image, library, job = intact
    assert run(board, image, library).failures == []
    for damaged, symptom in damaged_jobs(job):
        failures = " ".join(run(board, image, library, patched(image, job, damaged)).failures)
        assert "flash differs" in failures
        assert symptom in failures


def test_damage_from_before_the_checksum_was_taken_fails_validation(intact):
    board, image, library, job = intact
    for damaged, symptom in damaged_jobs(job):
        failures = " ".join(run(board, patched(image, job, damaged), library).failures)
        assert "flash differs" not in failures
        assert symptom in failures


@pytest.mark.slow
def test_corstone_320_links_with_its_npus_memory_in_reach():
    board = find_board("corstone-320")
    library = npu_library.library(npu_library.job(board.npu.name), board.npu.name, board.cpu)
    image = build_image(library, board)
    for address in (image.flash.address, image.objects["arena"]):
        assert any(window.holds(address, library.arena) for window in board.npu_windows)


@pytest.fixture(scope="module")
def corstone():
    needs.program("qemu-system-arm")
    library = npu_library.library(npu_library.job(), cpu="cortex-m55")
    return build_image(library, find_board("corstone-300")), library


@pytest.mark.slow
def test_corstone_300_boots_on_qemu_at_its_baud_rate_and_finds_no_npu(corstone, monkeypatch, tmp_path):
    trace = ["-trace", "cmsdk_apb_uart_set_params", "-D", str(tmp_path / "trace")]
    monkeypatch.setattr(qemu, "OPTIONS", qemu.OPTIONS + trace)
    with pytest.raises(BoardError, match="booted on QEMU's mps3-an547, but there is no NPU"):
        run(find_board("corstone-300"), *corstone)
    *_, baud = re.findall(r"(\d+) 8N1", (tmp_path / "trace").read_text())
    assert int(baud) == pytest.approx(115_200, rel=0.01)


@pytest.mark.slow
def test_at_a_port_corstone_300_is_a_real_board_that_the_user_loads(corstone, built):
    board = find_board("corstone-300")
    with start_board(board, corstone[0]) as (url, _):
        unit = BoardUnit(board, url)
        assert (unit.board.emulator, timing(unit.board)) == (None, "measured")
        with pytest.raises(BoardError, match="firmware runs, but there is no NPU at its base address"):
            run(unit, *corstone)
    other = serving(find_board("virtual-u55"), lambda: built[0].flash.data)
    with other as url, pytest.raises(BoardError, match="tinykiln cannot load corstone-300"):
        run(BoardUnit(board, url), *corstone)


@pytest.mark.parametrize(
    ("parent", "line", "message"),
    [
        ("corstone-300", 'ram = { origin = 0x3000_0000, size = "512K" }', "the NPU cannot reach ram"),
        ("corstone-300", 'flash = { origin = 0, size = "512K" }', "the NPU cannot reach flash"),
        ("virtual-u55", 'npu.name = "ethos-u85-64"', "npu.name: it must be one of ethos-u55-32"),
        ("virtual-u55", "npu.base = 0x2000_0000", "ram and npu.base overlap"),
        ("virtual-u55", 'npu.vela_config = "vendor.ini"', "there is no file .*vendor.ini"),
        (
            "virtual-u55",
            "npu.reaches = [{ origin = 0, size = 1, seen_at = 0x1_0000_0000 }]",
            "32-bit addresses",
        ),
        ("virtual-u65", "npu.fast_memory.origin = 0x2000_0000", "ram and npu.fast_memory overlap"),
        ("virtual-m33", 'npu.name = "Ethos_U55-64"', "^[^;]*the key 'npu.base' is missing"),
    ],
)
def test_a_board_file_that_cannot_work_is_refused(tmp_path, parent, line, message):
    with pytest.raises(InputError, match=message):
        extended(tmp_path, parent, line)
