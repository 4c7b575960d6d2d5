"""The firmware files, read back by GNU objcopy and uf2utils."""

import subprocess

import pytest
from uf2utils.file import UF2File

from support import handmade, needs
from support.desk import noise_image
from tinykiln.boards import find_board, list_boards
from tinykiln.firmware.files import firmware_files, to_hex, to_uf2
from tinykiln.firmware.image import Segment

PLACES = [(0, 1), (0x1000_0000, 256), (0x0800_FC00, 1025), (0x2_6000, 70_001)]


def loaded(path, kind):
    """The parts of memory that a file fills. The padding between two sections reads as zeros."""
    objcopy = [needs.program("arm-none-eabi-objcopy"), "-I", kind, path]
    subprocess.run([*objcopy, "-O", "srec", "--srec-forceS3", f"{path}.srec"], check=True)
    records = path.with_name(f"{path.name}.srec").read_text().split()
    parts = []
    for address, data in sorted(
        (int(r[4:12], 16), bytes.fromhex(r[12:-2])) for r in records if r[:2] == "S3"
    ):
        if not parts or address > parts[-1].address + len(parts[-1].data) + 1024:
            parts.append(Segment(address, bytearray()))
        parts[-1].data.extend(bytes(address - parts[-1].address - len(parts[-1].data)) + data)
    return tuple(parts)


@pytest.mark.parametrize(("address", "size"), PLACES)
def test_hex_decodes_to_the_image(tmp_path, address, size):
    image = noise_image(address, size)
    (tmp_path / "image.hex").write_bytes(to_hex(image))
    assert loaded(tmp_path / "image.hex", "ihex") == (Segment(address, image.flash.data),)


@pytest.mark.parametrize(("address", "size"), PLACES)
def test_uf2_decodes_to_the_image(tmp_path, address, size):
    image, count = noise_image(address, size), -(-size // 256)
    (tmp_path / "image.uf2").write_bytes(to_uf2(image, find_board("pico").flasher.family))
    decoded = UF2File(str(tmp_path / "image.uf2"))
    assert decoded.extract_payload() == image.flash.data.ljust(256 * count, b"\xff")
    assert decoded.family.name == "RP2040"
    headers = [block.header for block in decoded]
    assert [(h.address, h.block_number, h.total_blocks) for h in headers] == [
        (address + 256 * index, index, count) for index in range(count)
    ]
    for index, block in enumerate(decoded):
        assert block.as_bytes == (tmp_path / "image.uf2").read_bytes()[512 * index :][:512]


@pytest.mark.sampled
@pytest.mark.parametrize("board", [board for board in list_boards() if board.flasher], ids=lambda b: b.name)
def test_every_file_of_a_real_board_holds_the_same_image(tmp_path, board):
    image = handmade.image(board.name)
    files = firmware_files(image, board)
    assert files["firmware.bin"] == image.flash.data
    assert ("firmware.uf2" in files) == (board.name.startswith("pico"))
    for name, kind in (("firmware.elf", "elf32-littlearm"), ("firmware.hex", "ihex")):
        (tmp_path / name).write_bytes(files[name])
        assert loaded(tmp_path / name, kind) == image.segments, name
