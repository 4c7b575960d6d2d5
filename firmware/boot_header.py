"""What a chip reads from the start of its flash, besides the vectors, before it runs an image."""

import io
import struct

from elftools.elf.elffile import ELFFile

from tinykiln.boards import Board

STAGE_SIZE = 256
"""Of an RP2040's second boot stage."""
VECTORS_SIZE = 64
HEADER_SIZE = 0x500
"""Chips keep settings up to here, such as an LPC's read protection at 0x2FC. Erased, they are harmless."""
LPC_CHECKSUM, KINETIS_FSEC, UNSECURED = 0x1C, 0x40C, 0xFE
RP2350_BLOCK = struct.pack("<5I", 0xFFFF_DED3, 0x1021_0142, 0x0000_01FF, 0, 0xAB12_3579)
"""The least IMAGE_DEF: a secure Arm executable for the RP2350, in a block that links to itself."""


def rom_checksum(code: bytes) -> int:
    """CRC-32/MPEG-2, which unlike zlib's is not reflected."""
    crc = 0xFFFF_FFFF
    for byte in code:
        crc ^= byte << 24
        for _ in range(8):
            crc = (crc << 1) ^ (0x1_04C1_1DB7 if crc >> 31 else 0)
    return crc


def with_boot_header(linked: bytes, board: Board) -> bytes:
    """An ELF file in which the room that c/arch/arm/link.ld.j2 leaves around the vectors is filled in."""
    section = ELFFile(io.BytesIO(linked)).get_section_by_name(".vectors")
    assert section is not None
    start, head = section["sh_offset"], bytearray(section.data())
    if board.boot_header:
        head[VECTORS_SIZE:] = _header(board.boot_header)[VECTORS_SIZE:]
    elif len(head) > STAGE_SIZE:
        struct.pack_into("<I", head, STAGE_SIZE - 4, rom_checksum(bytes(head[: STAGE_SIZE - 4])))
    if board.boot_header == "lpc":
        struct.pack_into("<I", head, LPC_CHECKSUM, -sum(struct.unpack_from("<7I", head)) % (1 << 32))
    return linked[:start] + head + linked[start + len(head) :]


def _header(kind: str) -> bytearray:
    header = bytearray(b"\xff" * HEADER_SIZE)
    if kind == "kinetis":  # where the erased value would lock the chip
        header[KINETIS_FSEC] = UNSECURED
    elif kind == "rp2350":
        header[VECTORS_SIZE : VECTORS_SIZE + len(RP2350_BLOCK)] = RP2350_BLOCK
    return header
