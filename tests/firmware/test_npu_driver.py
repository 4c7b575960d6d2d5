"""The NPU's driver, built for the host. Its registers are plain memory, and the wait hook plays the NPU."""

import ctypes as c
import random
import re
import struct
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import needs
from tinykiln.device.protocol.npu_status import EmulatorNotes, npu_error
from tinykiln.device.protocol.npu_status import NpuStatus as Status
from tinykiln.firmware import npu_driver_files

ID, STATUS, CMD, RESET, QBASE, _, QREAD, QCONFIG, QSIZE, PROT, CONFIG = range(11)
REGIONCFG, AXI_LIMIT, BASEP = 15, 16, 32
RUNNING, IRQ, IN_RESET, END = 1, 2, 8, 32
START, CLEAR_IRQ, MAY_SLEEP = 1, 2, 12
U55_128, U65_256, ARCHITECTURE = 0x1807, 0x1000_3008, 0x1006_0000
U85_256, U85_2048 = 0x2000_0118, 0x2000_261B
JOB, SCRATCH, FAST = 0, 1024, 2048
"""Offsets in the memory, which the NPU sees from SEEN_AT."""
SEEN_AT = 0x6000_0000
STRICT = ["-Wall", "-Wextra", "-Wshadow", "-Wconversion", "-Werror", "-pedantic"]
MAINTAIN, LOCK = c.CFUNCTYPE(None, c.c_void_p, c.c_size_t, c.c_size_t), c.CFUNCTYPE(None, c.c_void_p)
HOOKS = {
    "translate": c.CFUNCTYPE(c.c_uint64, c.c_void_p, c.c_size_t, c.c_size_t),
    "clean": MAINTAIN,
    "invalidate": MAINTAIN,
    "wait": c.CFUNCTYPE(c.c_bool, c.c_void_p, c.c_uint32),
    "lock": LOCK,
    "unlock": LOCK,
}


class Config(c.Structure):
    _fields_ = [
        *((name, c.c_size_t) for name in ("base", "fast_memory", "fast_memory_size")),
        *((name, c.c_uint32) for name in ("timeout_ms", "cpu_hz")),
        *((name, c.c_bool) for name in ("non_secure", "unprivileged", "constants_in_rom")),
        ("context", c.c_void_p),
        *HOOKS.items(),
    ]


def record(config=U55_128, architecture=ARCHITECTURE, fast=0, flags=0):
    """16 bytes of commands at 64, and 32 bytes of weights at 80."""
    payload = b"COP1" + struct.pack("<7I", 1, config, architecture, 5, 5, 5, 4 << 16 | 2) + bytes(16)
    return struct.pack("<8I", 1, 32, len(payload), 80, 32, 100, fast, flags) + payload + bytes(32)


def sources(folder, kind):
    for name, data in npu_driver_files(kind).items():
        (folder / name).write_bytes(data)
    return folder / "tinykiln_npu.c"


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    source = sources(tmp_path_factory.mktemp("driver"), "own")
    shared = source.with_suffix(".so")
    command = [needs.program("gcc"), "-std=c99", *STRICT, "-shared", "-fPIC", source, "-o", shared]
    subprocess.run(command, check=True)
    loaded = c.CDLL(str(shared))
    loaded.tinykiln_npu_status_text.restype = c.c_char_p
    return loaded


class Chip:
    def __init__(self, driver, config=U55_128, without=(), **settings):
        self.driver, self.calls, self.ends_with = driver, [], [IRQ | END]
        self.registers = registers = (c.c_uint32 * 64)()
        registers[ID], registers[CONFIG], registers[PROT] = ARCHITECTURE | 0x6001, config, 1
        self._memory = c.create_string_buffer(4096)
        self.start, self.seen_at = -(-c.addressof(self._memory) // 32) * 32, SEEN_AT
        self._hooks = {name: HOOKS[name](getattr(self, name)) for name in HOOKS if name not in without}
        settings = {"base": c.addressof(registers), "fast_memory": self.start + FAST, "context": 7} | settings
        driver.tinykiln_npu_init(c.byref(Config(**settings, **self._hooks)))

    def run(self, job=None, scratch=SCRATCH):
        job = job or record()
        c.memmove(self.start + JOB, job, len(job))
        return self.driver.tinykiln_npu_run(c.c_size_t(self.start + JOB), c.c_size_t(self.start + scratch))

    def translate(self, _context, address, _size):
        return self.seen_at + address - self.start

    def clean(self, _context, address, size):
        self.calls.append(("clean", address - self.start, size))

    def invalidate(self, _context, address, size):
        self.calls.append(("invalidate", address - self.start, size))
        self.was_reset = self.registers[RESET] != 0xFF

    def wait(self, _context, milliseconds):
        """Each wake-up shows the next status, and raises the interrupt if that has one."""
        self.calls.append(("wait", milliseconds, self.registers[CMD]))
        self.registers[RESET] = 0xFF
        if not self.ends_with:
            return False
        self.registers[STATUS], self.registers[QREAD] = self.ends_with.pop(0), 12
        self.driver.tinykiln_npu_interrupt()
        if self.registers[CMD] & CLEAR_IRQ:
            self.registers[STATUS] &= ~IRQ
        return True

    def lock(self, context):
        self.calls.append(("lock", context))

    def unlock(self, context):
        self.calls.append(("unlock", context))
        self.registers[STATUS] &= IN_RESET


def test_the_hooks_come_in_order_around_a_job(driver):
    chip = Chip(driver, timeout_ms=250, fast_memory_size=512)
    assert chip.run() == 0
    assert chip.calls == [
        ("clean", FAST, 512),
        ("lock", 7),
        *(("clean", 64, 16), ("clean", 80, 32), ("clean", SCRATCH, 128)),
        ("wait", 250, START),
        ("invalidate", SCRATCH, 128),
        ("unlock", 7),
    ]
    assert (chip.registers[CMD], chip.was_reset) == (CLEAR_IRQ | MAY_SLEEP, False)


@pytest.mark.parametrize(
    ("config", "fast", "flags", "queue", "regions", "limits"),
    [
        (U55_128, 0, 0, 2, 0b00_00_11, [0x0F1F_0000] * 4),
        (U55_128, 0, 1, 1, 0b00_00_01, [0x0F1F_0000] * 4),
        (U65_256, 64, 2, 2, 0b01_10_11, [0x1F3F_0000] * 4),
        (U65_256, 0, 2, 2, 0b10_10_11, [0x1F3F_0000] * 4),
        (U85_256, 0, 0, 2, 0b00_00_11, [0, 0, 4, 4, 0x2_0F0B, 0x2_1F3F]),
        (U85_2048, 64, 2, 2, 0b01_10_11, [0, 0, 4, 4, 0x2_0F0B, 0x2_1F3F]),
    ],
)
def test_each_memory_mode_gets_its_ports_and_addresses(driver, config, fast, flags, queue, regions, limits):
    chip = Chip(driver, config, fast_memory_size=64)
    high = 0 if config == U55_128 else 0xAB
    chip.seen_at += high << 32
    assert chip.run(record(config, fast=fast, flags=flags)) == 0
    got = chip.registers
    assert (got[QCONFIG], got[REGIONCFG], got[QSIZE]) == (queue, regions, 16)
    assert got[AXI_LIMIT : AXI_LIMIT + 6] == [*limits, 0, 0][:6]
    places = {QBASE: 64, BASEP: 80, BASEP + 2: SCRATCH, BASEP + 4: FAST if fast else SCRATCH}
    assert [got[low : low + 2] for low in places] == [[SEEN_AT + at, high] for at in places.values()]


@pytest.mark.parametrize(
    ("statuses", "expected"),
    [
        ([RUNNING, RUNNING, IRQ | END], 0),
        ([], Status.TIMEOUT),
        ([RUNNING], Status.TIMEOUT),
        ([IRQ | 1 << 2], Status.BUS_FAULT),
        ([RUNNING | 1 << 2], Status.BUS_FAULT),
        ([IRQ | 1 << 4], Status.BAD_COMMAND),
        ([IRQ | 1 << 9], Status.BAD_COMMAND),
        ([IRQ | END | 1 << 7], Status.BAD_WEIGHTS),
        ([IRQ | END | 1 << 8], Status.ECC_FAULT),
        ([IRQ], Status.STOPPED_EARLY),
    ],
)
def test_a_fault_is_decoded_and_the_next_job_runs(driver, statuses, expected):
    chip = Chip(driver)
    chip.ends_with = list(statuses)
    assert chip.run() == expected
    assert [call[0] for call in chip.calls[-2:]] == ["invalidate", "unlock"]
    assert chip.was_reset == bool(expected)
    driver.tinykiln_npu_last_report(report := (c.c_uint32 * 3)())
    assert list(report) == [U55_128, *((statuses[-1] & ~IRQ, 12) if statuses else (0, 0))]
    chip.ends_with = [IRQ | END]
    assert chip.run() == 0


def test_polling_times_out(driver):
    assert Chip(driver, without=["wait"], timeout_ms=3, cpu_hz=1_000_000).run() == Status.TIMEOUT


@pytest.mark.parametrize(
    ("registers", "job", "expected"),
    [
        ({ID: 0, CONFIG: 0}, {}, Status.ABSENT),
        (dict.fromkeys((ID, STATUS, CONFIG), 0xFFFF_FFFF), {}, Status.ABSENT),
        ({STATUS: IN_RESET}, {}, Status.RESET_FAILED),
        ({PROT: 3}, {}, Status.DENIED),
        *(({}, {"config": U55_128 ^ 1 << bit}, Status.WRONG_NPU) for bit in (0, 4, 27, 28)),
        *(({CONFIG: U85_256}, {"config": U85_256 ^ 1 << bit}, Status.WRONG_NPU) for bit in (0, 4, 8, 10)),
        ({CONFIG: 3 << 28 | 8}, {"config": 3 << 28 | 8}, Status.WRONG_NPU),
        ({}, {"architecture": ARCHITECTURE + (1 << 20)}, Status.WRONG_NPU),
        ({ID: 2 << 28}, {}, Status.WRONG_NPU),
        ({}, {"fast": 32}, Status.NO_FAST_MEMORY),
        ({}, {"flags": 4}, Status.BAD_JOB),
    ],
)
def test_a_job_that_cannot_run_is_never_started(driver, registers, job, expected):
    chip = Chip(driver)
    for index, value in registers.items():
        chip.registers[index] = value
    assert chip.run(record(**job)) == expected
    assert [call[0] for call in chip.calls] == ["lock", "unlock"]


def test_a_later_revision_runs_an_earlier_stream(driver):
    chip = Chip(driver, U55_128 | 1 << 27, non_secure=True, unprivileged=True, constants_in_rom=True)
    chip.registers[ID] += 1 << 20
    chip.registers[PROT] = 2
    assert chip.run() == 0
    assert [call for call in chip.calls if call[0] == "clean"] == [("clean", SCRATCH, 128)]


def test_memory_that_the_npu_cannot_use_is_refused(driver):
    assert Chip(driver, base=0).run() == Status.NOT_INITIALIZED
    chip = Chip(driver)
    assert chip.run(scratch=SCRATCH + 16) == Status.MISALIGNED
    for chip.seen_at, expected in ((SEEN_AT + 8, Status.MISALIGNED), (1 << 32, Status.UNREACHABLE)):
        assert chip.run() == expected


def test_a_damaged_header_never_starts_other_commands(driver):
    chip, noise, refused = Chip(driver), random.Random(0), 0
    for _ in range(500):
        job = bytearray(record())
        job[noise.choice([*range(4), *range(8, 12), *range(32, 64)])] ^= noise.randrange(1, 256)
        chip.ends_with = [IRQ | END]
        status = chip.run(bytes(job))
        refused += bool(status)
        assert status in (0, Status.BAD_JOB, Status.WRONG_NPU)
        assert status or (chip.registers[QBASE], chip.registers[QSIZE]) == (SEEN_AT + 64, 16)
    assert refused > 200


def test_tasks_take_turns_under_the_lock(driver):
    mutex = threading.Lock()

    class Shared(Chip):
        def lock(self, _context):
            mutex.acquire()

        def wait(self, *_):
            time.sleep(0)
            self.calls.append(("ran", self.registers[BASEP + 2] - SEEN_AT, 128))
            self.registers[STATUS] = END
            return True

        def unlock(self, _context):
            mutex.release()

    chip = Shared(driver, constants_in_rom=True)
    with ThreadPoolExecutor(2) as pool:
        assert set(pool.map(lambda scratch: chip.run(scratch=scratch), [SCRATCH, FAST] * 50)) == {0}
    turns = [chip.calls[at : at + 3] for at in range(0, len(chip.calls), 3)]
    assert len(turns) == 100
    assert all(len({call[1:] for call in turn}) == 1 for turn in turns)


def test_the_host_and_the_driver_have_a_sentence_for_each_status(driver):
    header = npu_driver_files("own")["tinykiln_npu.h"].decode()
    declared = {name: int(value) for name, value in re.findall(r"TINYKILN_NPU_(\w+) = (\d+)", header)}
    assert declared == {"OK": 0, **Status.__members__}
    assert len({driver.tinykiln_npu_status_text(status) for status in [-1, 0, *Status]}) == len(Status) + 2
    assert len({npu_error(status, b"", None, EmulatorNotes()).message for status in Status}) == len(Status)


@pytest.mark.parametrize(("compiler", "level"), [("c -std=c99", "-O0"), ("c++", "-Os")])
def test_it_builds_for_a_cortex_m_within_the_stack_that_a_library_counts(tmp_path, compiler, level):
    flags = ["-mcpu=cortex-m55", level, *STRICT, "-fstack-usage", "-fcallgraph-info", "-x", *compiler.split()]
    gcc = needs.program("arm-none-eabi-gcc")
    subprocess.run([gcc, *flags, "-c", sources(tmp_path, "own")], cwd=tmp_path, check=True)
    frames = dict(re.findall(r":(\d+):\d+:.*\t(\d+)\t", (tmp_path / "tinykiln_npu.su").read_text()))
    graph = (tmp_path / "tinykiln_npu.ci").read_text()
    lines = dict(re.findall(r'node: \{ title: "(.*?)" label: ".*?\.c:(\d+):', graph))
    calls = re.findall(r'sourcename: "(.*?)" targetname: "(.*?)"', graph)

    def depth(function):
        below = [depth(callee) for caller, callee in calls if caller == function]
        return int(frames.get(lines.get(function), 0)) + max(below, default=0)

    assert 0 < depth("tinykiln_npu_run") <= 256


ARM_INTERFACE = """
#include <stddef.h>
#include <stdint.h>
struct ethosu_driver { uint64_t fast_memory; size_t fast_memory_size; };
struct ethosu_hw_info { struct { uint32_t macs_per_cc; } cfg; };
struct ethosu_driver *ethosu_reserve_driver(void);
void ethosu_release_driver(struct ethosu_driver *);
void ethosu_get_hw_info(struct ethosu_driver *, struct ethosu_hw_info *);
int ethosu_invoke_v3(struct ethosu_driver *, const void *, int, uint64_t *, const size_t *, int, void *);
"""
ARM_DOUBLE = """
#include "ethosu_driver.h"
struct ethosu_driver only;
int held, result;
uint64_t seen[8];
struct ethosu_driver *ethosu_reserve_driver(void) { return held++, &only; }
void ethosu_release_driver(struct ethosu_driver *d) { held -= d == &only; }
void ethosu_get_hw_info(struct ethosu_driver *d, struct ethosu_hw_info *hw) { hw->cfg.macs_per_cc = 7; }
int ethosu_invoke_v3(struct ethosu_driver *d, const void *payload, int size, uint64_t *bases,
                     const size_t *sizes, int count, void *user) {
    seen[0] = (uintptr_t)payload, seen[1] = size;
    for (int i = 0; i < 3; i++) seen[2 + 2 * i] = bases[i], seen[3 + 2 * i] = i < count ? sizes[i] : 0;
    if (d->fast_memory && count >= 2 && sizes[2] > d->fast_memory_size) return -1; /* as older ones do */
    return result;
}
"""


def test_the_adapter_hands_each_job_to_arms_driver(tmp_path):
    (tmp_path / "ethosu_driver.h").write_text(ARM_INTERFACE)
    (tmp_path / "double.c").write_text(ARM_DOUBLE)
    gcc = [needs.program("gcc"), "-std=c99", "-fPIC"]
    subprocess.run([*gcc, *STRICT, "-c", sources(tmp_path, "arm")], cwd=tmp_path, check=True)
    subprocess.run([*gcc, "-shared", "tinykiln_npu.o", "double.c", "-o", "arm.so"], cwd=tmp_path, check=True)
    arm = c.CDLL(str(tmp_path / "arm.so"))
    arm.tinykiln_npu_init = lambda _config: None
    chip, seen = Chip(arm), (c.c_uint64 * 8).in_dll(arm, "seen")
    scratch = [chip.start + SCRATCH, 128]
    assert (chip.run(), list(seen)) == (0, [chip.start + 32, 48, chip.start + 80, 32, *scratch, *scratch])
    assert chip.run(record(U55_128 + 1)) == Status.WRONG_NPU
    assert chip.run(record(fast=64)) == Status.NO_FAST_MEMORY
    (c.c_uint64 * 2).in_dll(arm, "only")[:] = [chip.start + FAST, 64]
    assert (chip.run(record(fast=64)), seen[7]) == (0, 64)
    assert (chip.run(), seen[7]) == (0, 0)
    c.c_int.in_dll(arm, "result").value = -1
    assert chip.run() == Status.ARM_DRIVER_FAILED
    assert c.c_int.in_dll(arm, "held").value == 0
