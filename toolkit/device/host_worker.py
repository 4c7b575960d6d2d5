"""Calls a model in a shared library, as a child process; see host.py.

It imports nothing of tinykiln, so it starts at once. Only RUN, READ and RUN_MANY have a reply.
"""

import ctypes
import faulthandler
import struct
import sys
import time
from typing import BinaryIO

REQUEST = struct.Struct("<BII")
"""A command, its argument, and a size in bytes. The data of WRITE and RUN_MANY follow."""
RESULT = struct.Struct("<i")
MANY = struct.Struct("<III?")
"""The calls, the inputs, the outputs, and whether each call starts from a reset.

Then come a PLACE for each input and output, a byte for each call to fill the arena with at a reset, and
each input's bytes for all calls. The reply is a RESULT, and each output's bytes for all calls.
"""
PLACE = struct.Struct("<II")
RESET, WRITE, RUN, READ, RUN_MANY = range(5)
TIMED_OUT = b"Timeout"
"""How faulthandler starts its report."""
_REARM_SHARE = 0.05
"""Setting the timer takes longer than a small model's run, so it is set again only after this share of it."""


def serve(path: str) -> None:
    library, requests, replies = ctypes.CDLL(path), sys.stdin.buffer, sys.stdout.buffer
    library.kiln_bytes.restype = ctypes.c_void_p
    while request := requests.read(REQUEST.size):
        command, argument, size = REQUEST.unpack(request)
        if command == RESET:
            library.kiln_reset(argument)
        elif command == WRITE:
            data = requests.read(size)
            ctypes.memmove(library.kiln_bytes(argument), data, len(data))
        elif command == READ:
            replies.write(ctypes.string_at(library.kiln_bytes(argument), size))
        elif command == RUN_MANY:
            replies.write(_run_many(library, requests, argument / 1000))
        else:
            # The limit is kept here, so that a model that hangs cannot outlive a parent that was killed.
            faulthandler.dump_traceback_later(argument / 1000, exit=True)
            replies.write(RESULT.pack(library.kiln_run()))
            faulthandler.cancel_dump_traceback_later()
        replies.flush()


def _run_many(library: ctypes.CDLL, requests: BinaryIO, seconds: float) -> bytes:
    count, inputs, outputs, resets = MANY.unpack(requests.read(MANY.size))
    places = [
        memoryview((ctypes.c_uint8 * size).from_address(library.kiln_bytes(offset))).cast("B")
        if size
        else bytearray()
        for offset, size in PLACE.iter_unpack(requests.read(PLACE.size * (inputs + outputs)))
    ]
    fills = requests.read(count)
    given = [(place, len(place), requests.read(count * len(place))) for place in places[:inputs]]
    taken = [(place, bytearray()) for place in places[inputs:]]
    result, rearm_at = 0, 0.0
    for call in range(count):
        if (now := time.monotonic()) >= rearm_at:
            faulthandler.dump_traceback_later(seconds * (1 + _REARM_SHARE), exit=True)
            rearm_at = now + seconds * _REARM_SHARE
        if resets:
            library.kiln_reset(fills[call])
        for place, size, data in given:
            place[:] = data[call * size : (call + 1) * size]
        result = result or library.kiln_run()
        for place, kept in taken:
            kept += place
    faulthandler.cancel_dump_traceback_later()
    return b"".join([RESULT.pack(result), *(kept for _, kept in taken)])


if __name__ == "__main__":
    serve(sys.argv[1])
