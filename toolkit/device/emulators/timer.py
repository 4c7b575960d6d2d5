"""The clock of an emulated board: c/timer.c, set up for its core and its flash."""

import ctypes
from collections.abc import Callable
from ctypes import CFUNCTYPE, c_int, c_uint32, c_uint64, c_void_p
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tinykiln.boards import Board
from tinykiln.cores import find_core
from tinykiln.firmware.host import host_library
from tinykiln.timing.blocks import Block, time_block

SOURCES = Path(__file__).parent / "c"
_MOST_READS, _MOST_BANKS = 1 << 14, 17
_LINK_WORDS = 3
_TimeBlock = CFUNCTYPE(c_void_p)


class _Cache(ctypes.Structure):
    _fields_ = (("links", c_void_p), ("sets", c_uint32), ("ways", c_uint32))


class _Bank(ctypes.Structure):
    _fields_ = tuple((name, c_uint32) for name in ("origin", "size", "wait_states", "cached", "first_word"))


class _State(ctypes.Structure):
    """The start of `struct timer`."""

    _fields_ = (
        *((name, c_uint64) for name in ("instructions", "cycles")),
        ("time_block", _TimeBlock),
        *((name, c_uint32) for name in ("address", "size", "before_address", "before_size")),
        *((name, c_uint32) for name in ("before_ends_in_read", "read_count")),
        *((name, c_uint32) for name in ("origin", "words", "width_bits", "wait_states", "prefetch")),
        *((name, _Cache) for name in ("code", "data")),
        *((name, c_void_p) for name in ("read_register", "write_register")),
        *((name, c_int) for name in ("pc_name", "status_name")),
        ("readers", c_uint32 * _MOST_READS),
        ("banks", _Bank * _MOST_BANKS),
    )


@cache
def timer_library() -> ctypes.CDLL:
    with host_library(SOURCES / "timer.c") as path:
        library = ctypes.CDLL(str(path))
    library.start.argtypes = [c_void_p]
    library.replay.argtypes = [c_void_p, c_void_p, c_uint32]
    return library


def models_cycles(board: Board) -> bool:
    """A small core has no usual memory, so it is timed only if its board describes one."""
    is_described = board.flash.timing or (board.emulator and board.emulator.timing)
    return bool(is_described) or "dsp" in find_core(board.cpu).features


class Timer:
    def __init__(self, board: Board, read_code: Callable[[int, int], bytes]) -> None:
        self._board, self._core, self._read_code = board, find_core(board.cpu), read_code
        self._timing, self._is_timed = board.emulated_timing, models_cycles(board)
        self._library = timer_library()
        self._memory = np.zeros(c_uint32.in_dll(self._library, "timer_size").value // 8, np.uint64)
        self.pointer = self._memory.ctypes.data
        self.state = state = _State.from_address(self.pointer)
        self._times: dict[object, NDArray[np.uint32]] = {}
        self._links: list[NDArray[np.uint32]] = []
        self._error: BaseException | None = None
        state.time_block = self._callback = _TimeBlock(self._answer)
        state.origin, state.words = board.flash.origin, -(-board.flash.size // self._timing.width)
        state.width_bits = self._timing.width.bit_length() - 1
        state.wait_states, state.prefetch = self._timing.wait_states, self._timing.prefetch
        self.slow_banks = [bank for bank in board.all_banks.values() if bank.wait_states and self._is_timed]
        self._words: int = state.words
        for index, bank in enumerate(self.slow_banks):
            state.banks[index] = _Bank(bank.origin, bank.size, bank.wait_states, bank.cached, self._words)
            self._words += bank.cached * (bank.size // self._timing.width + 2)

    @property
    def watches_flash(self) -> bool:
        """Whether a read of the flash can cost more than one of RAM."""
        return self._is_timed and bool(self._timing.wait_states or self._core.pipeline.address_phase)

    @property
    def instructions(self) -> int:
        self._check()
        return int(self.state.instructions)

    @property
    def cycles(self) -> int:
        self._check()
        return int(self.state.cycles) if self._is_timed else 0

    def start(self) -> None:
        """From zero and with empty caches, so that a figure does not depend on what ran before."""
        self._links.clear()
        state, timing = self.state, self._timing
        state.code = self._empty_cache(timing.code_cache)
        is_shared = self._board.emulated_keys.shared_cache
        state.data = state.code if is_shared else self._empty_cache(timing.data_cache)
        self._library.start(self.pointer)

    def replay(self, events: NDArray[np.void]) -> int:
        """As in c/timer.c."""
        return int(self._library.replay(self.pointer, events.ctypes.data, len(events)))

    def _empty_cache(self, size: int) -> _Cache:
        words = size // self._timing.width
        if not (words and (self._timing.wait_states or self.slow_banks)):
            return _Cache()
        ways = min(words, self._board.emulated_keys.ways or words)
        self._links.append(np.zeros((words // ways + self._words, _LINK_WORDS), np.uint32))
        return _Cache(self._links[-1].ctypes.data, words // ways, ways)

    def _check(self) -> None:
        if self._error:
            raise self._error

    def _answer(self) -> int | None:
        state = self.state
        spans = state.address, state.size, state.before_address, state.before_size
        key = *spans, bool(state.before_ends_in_read), frozenset(state.readers[: state.read_count])
        try:
            if key not in self._times:
                self._times[key] = self._block_time(*key)
        except BaseException as error:  # ctypes would print it, and let a wrong figure stand
            self._error = error
            return None
        return self._times[key].ctypes.data

    def _block_time(
        self,
        address: int,
        size: int,
        before: int,
        before_size: int,
        ends_in_read: bool,
        reads: frozenset[int],
    ) -> NDArray[np.uint32]:
        block = Block(address, bytes(self._read_code(address, size)), reads)
        code = bytes(self._read_code(before, before_size)) if before_size else b""
        context = Block(before, code, range(before, before + before_size * ends_in_read))
        time = time_block(self._core.pipeline, "helium" in self._core.features, block, context)
        return np.array([(time.entry, len(time.steps)), *time.steps], np.uint32)
