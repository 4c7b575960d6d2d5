"""The bytes on the wire. docs/dev/protocol.md has the format."""

import struct
import zlib
from dataclasses import dataclass
from enum import IntEnum

VERSION = 1
END, ESCAPE = b"\xc0", b"\xdb"
REQUEST = struct.Struct("<BBHII")
REPLY = struct.Struct("<BBH")


class Command(IntEnum):
    IDENTIFY = 1
    RESET = 2
    WRITE = 3
    RUN = 4
    READ = 5
    COUNTERS = 6
    FASTER = 7
    CALL = 8


class Status(IntEnum):
    OK = 0x80
    DAMAGED = 0x81
    REFUSED = 0x82
    OUT_OF_SEQUENCE = 0x83
    FAULT = 0x84


@dataclass(frozen=True)
class Reply:
    version: int
    status: int
    sequence: int
    payload: bytes


def encode_request(command: Command, sequence: int, argument: int, length: int, data: bytes) -> bytes:
    body = _checked(REQUEST.pack(VERSION, command, sequence, argument, length))
    if command in (Command.WRITE, Command.CALL):
        body += _checked(data)
    return END + body.replace(ESCAPE, ESCAPE + b"\xdd").replace(END, ESCAPE + b"\xdc") + END


def decode_reply(frame: bytes) -> Reply | None:
    """None if the frame is damaged."""
    body = frame.strip(END).replace(ESCAPE + b"\xdc", END).replace(ESCAPE + b"\xdd", ESCAPE)
    if len(body) < REPLY.size + 4 or _checked(body[:-4]) != body:
        return None
    version, status, sequence = REPLY.unpack_from(body)
    return Reply(version, status, sequence, body[REPLY.size : -4])


def _checked(data: bytes) -> bytes:
    return data + zlib.crc32(data).to_bytes(4, "little")
