"""The NPU model's registers, command names, weight decoder and rounding."""

import contextlib
import math
import struct
from fractions import Fraction

import numpy as np
import pytest
from ethosu import mlw_codec
from ethosu.vela.ethos_u55_regs import ethos_u55_regs as arm

from support import vela_streams as vela
from support.vela_streams import BASEP, CMD, COMMANDS, PROT, QBASE, QREAD, QSIZE, REGIONCFG, RESET, STATUS
from tinykiln.device.emulators.ethos_u import EthosU
from tinykiln.device.emulators.ethos_u.arithmetic import Rounding, rescale
from tinykiln.device.emulators.ethos_u.faults import WeightFault
from tinykiln.device.emulators.ethos_u.u55 import commands
from tinykiln.device.emulators.ethos_u.weight_stream import decompress

STOP = struct.pack("<HH", 0, 0xFFFF)
IRQ, RESETTING = 1 << 1, 1 << 3


def command(name, parameter=0):
    return struct.pack("<HH", arm.cmd0[f"NPU_{name}"].value, parameter)


def address(name, value):
    return struct.pack("<II", arm.cmd1[f"NPU_SET_{name}"].value | 0x4000, value)


def copy(source=0, target=1):
    regions = command("SET_DMA0_SRC_REGION", source) + command("SET_DMA0_DST_REGION", target)
    places = address("DMA0_SRC", 0) + address("DMA0_DST", 0) + address("DMA0_LEN", 16)
    return regions + places + command("OP_DMA_START") + STOP


def run(stream, registers=(), name="ethos-u55-128"):
    ram = vela.Ram({COMMANDS: stream, vela.REGIONS[0]: range(16), vela.REGIONS[1]: 16, 1 << 32: b"high" * 4})
    npu = EthosU(name, ram)
    settings = {QBASE: COMMANDS, QSIZE: len(stream), BASEP: vela.REGIONS[0], BASEP + 8: vela.REGIONS[1]}
    for offset, value in {**settings, **dict(registers), CMD: 1}.items():
        npu.write_register(offset, value)
    return npu, ram.read(vela.REGIONS[1], 16)


def test_commands_have_arms_numbers():
    theirs = {x.value: x.name for x in arm.cmd0} | {x.value | 0x4000: x.name for x in arm.cmd1}
    ours = {code: f"NPU_OP_{name}" for code, name in commands.COMMANDS.operations.items()}
    assert ours | {code: f"NPU_SET_{name}" for code, name in commands.COMMANDS.registers.items()} == theirs


def test_a_stream_ends_with_an_interrupt_that_can_be_cleared():
    npu, scratch = run(copy())
    assert (scratch, npu.fault, npu.interrupt) == (bytes(range(16)), None, True)
    assert npu.read_register(STATUS) == 0xFFFF_0000 | vela.END | IRQ
    assert npu.read_register(QREAD) == len(copy())
    npu.write_register(CMD, 0xFFFF_000E)
    assert (npu.read_register(STATUS), npu.read_register(CMD), npu.interrupt) == (vela.END, 0xC, False)


def test_a_reset_takes_time_sets_the_protection_and_clears_a_fault():
    npu, _ = run(b"\xff" * 4)
    npu.write_register(CMD, 2 | 1)
    assert npu.read_register(STATUS) == vela.PARSE_FAULT
    npu.write_register(RESET, 3)
    npu.write_register(QSIZE, 4)
    assert [npu.read_register(x) for x in (STATUS, STATUS, PROT, QSIZE, QBASE)] == [RESETTING, 0, 3, 0, 0]
    assert npu.fault == "0xffff is not a command (at byte 0 of the command stream)"


def test_only_the_u65_has_wide_addresses_and_writes_on_axi1():
    registers = {BASEP: 0, BASEP + 4: 1, REGIONCFG: 3 << 2}
    assert run(copy(), registers, "ethos-u65-256")[1] == b"high" * 4
    assert "cannot read 16 bytes of region 0 at 0x0" in run(copy(), registers)[0].fault


@pytest.mark.parametrize(
    ("stream", "registers", "status", "reason"),
    [
        (b"", {}, vela.PARSE_FAULT, "ends without a stop"),
        (STOP + STOP, {}, vela.PARSE_FAULT, "stop before the end"),
        (address("DMA0_LEN", 0)[:4], {}, vela.PARSE_FAULT, "ends inside DMA0_LEN"),
        (command("OP_CONV") + STOP, {}, vela.PARSE_FAULT, "never set IFM_PRECISION"),
        (command("OP_ELEMENTWISE", 10) + STOP, {}, vela.PARSE_FAULT, "mode 10 is reserved"),
        (copy(source=0x200), {}, vela.PARSE_FAULT, "with strides"),
        (copy(target=0x103), {}, vela.PARSE_FAULT, "outside its tables"),
        (copy(target=0), {}, vela.BUS_FAULT, "cannot write 16 bytes of region 0"),
        (copy(), {REGIONCFG: 2 << 2}, vela.BUS_FAULT, "AXI1"),
        (copy(), {BASEP: vela.REGIONS[0] + 4}, vela.BUS_FAULT, "no multiple of 16"),
        (copy(), {QBASE: COMMANDS + 4}, vela.BUS_FAULT, "not aligned"),
        (copy(), {QBASE: 0}, vela.BUS_FAULT, "bytes of commands at 0x0"),
        (copy(), {0x180: 1}, vela.PARSE_FAULT, "register at 0x180"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_stops_the_stream(stream, registers, status, reason):
    npu, scratch = run(stream, registers)
    assert reason in npu.fault
    assert (npu.read_register(STATUS) & 0xFFFF, scratch) == (status | IRQ, bytes(16))


def random_weights(rng):
    """Sections of different kinds, which makes the encoder change palette and mode."""

    def section(size):
        values = [
            rng.integers(-255, 256, size),
            rng.normal(0, 2.0 ** rng.integers(7), size).round().clip(-255, 255),
            rng.choice(rng.integers(-255, 256, rng.integers(1, 34)), size),
        ][rng.integers(3)]
        return values * (rng.random(size) < rng.choice([1, 1, 0.5, 0.1, 0.01, 0]))

    return (
        np.concatenate([section(n) for n in rng.integers(1, 1500, rng.integers(1, 4))]).astype(int).tolist()
    )


def test_weights_equal_those_that_arms_codec_encoded():
    rng = np.random.default_rng(1)
    for weights in (*(random_weights(rng) for _ in range(60)), [0], [1, -2, 0] * 12_000):
        assert decompress(bytes(mlw_codec.encode(weights)), len(weights)).tolist() == weights


def test_any_bytes_give_weights_or_a_fault():
    rng = np.random.default_rng(2)
    weights = random_weights(rng)
    whole = bytes(mlw_codec.encode(weights))
    for count, data in ((len(weights) + 1, whole), (len(weights) - 1, whole), (len(weights), whole[:-17])):
        with pytest.raises(WeightFault):
            decompress(data, count)
    for _ in range(300):
        with contextlib.suppress(WeightFault):
            assert len(decompress(whole[: rng.integers(40)] + rng.bytes(rng.integers(400)), 64)) == 64


def rounded(product, shift, mode):
    def nearest(value, *, away=False):
        return -nearest(-value) if away and value < 0 else math.floor(value + Fraction(1, 2))

    exact = Fraction(product, 1 << shift)
    if mode in (Rounding.TRUNCATE, Rounding.FLOOR):
        return math.trunc(exact) if mode is Rounding.TRUNCATE else math.floor(exact)
    if mode in (Rounding.NATURAL, Rounding.SYMMETRIC) or shift <= 31:
        return nearest(exact, away=mode is Rounding.SYMMETRIC)
    high = nearest(Fraction(product, 1 << 31))
    return nearest(Fraction(high, 1 << shift - 31), away=mode is Rounding.DOUBLE)


@pytest.mark.parametrize("mode", Rounding)
@pytest.mark.parametrize("bits", [4, 30, 40])
def test_scaling_is_exact_however_wide_the_product(mode, bits):
    rng = np.random.default_rng(3)
    values = rng.integers(-(1 << bits), 1 << bits, 300)
    multipliers = np.where(rng.random(300) < 0.5, 1 << 29, rng.integers(1 << 32, size=300))
    shifts = rng.integers(max(0, bits - 20), 64, 300)
    triples = zip(values.tolist(), multipliers.tolist(), shifts.tolist(), strict=True)
    expected = [rounded(value * multiplier, shift, mode) for value, multiplier, shift in triples]
    assert rescale(values, multipliers, shifts, mode).tolist() == expected
