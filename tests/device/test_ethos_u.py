"""The functional model of the NPU on Vela's own streams, whole and damaged."""

import re
import struct
import tracemalloc
from dataclasses import replace
from itertools import cycle

import numpy as np
import pytest
from operators.rows import all_cases, model_file

from support import needs
from support import vela_streams as vela
from tinykiln import ops
from tinykiln.device.emulators.ethos_u.commands import PAYLOAD
from tinykiln.device.emulators.ethos_u.u55.commands import COMMANDS
from tinykiln.device.emulators.ethos_u.u85.commands import COMMANDS as U85_COMMANDS
from tinykiln.device.emulators.ethos_u.variants import U85, VARIANTS
from tinykiln.formats.tflite import parse

pytestmark = pytest.mark.slow

LEGACY, SMALL = ("--debug-force-legacy-core",), ("--optimise", "Size")
BOTH_CORES = """
    CONV_2D-int8 CONV_2D-int16 DEPTHWISE_CONV_2D-uint8 FULLY_CONNECTED-int8 TRANSPOSE_CONV-int8 ADD-int8
    SUB-int16 SUB-int8-scalar MUL-uint8-broadcast-relu6 MAXIMUM-int8 MEAN-int8 SOFTMAX-int8 SOFTMAX-int16
    LEAKY_RELU-int16 QUANTIZE-int8-to-uint8 RESIZE_BILINEAR-int8 RESIZE_NEAREST_NEIGHBOR-uint8 ABS-int8
    AVERAGE_POOL_2D-int8-padded AVERAGE_POOL_2D-uint8-global MAX_POOL_2D-int8-padded TANH-uint8 EXP-int16
    ARG_MAX-int8-to-int32
"""
NEW_CORE = """
    CONV_2D-uint8 CONV_2D-int16-dilated DEPTHWISE_CONV_2D-int16 FULLY_CONNECTED-int16 MAX_POOL_2D-int8-global
    ADD-int16 MUL-int32 MINIMUM-int16 SQUARED_DIFFERENCE-int8 BATCH_MATMUL-int8 TRANSPOSE-int16
    CONCATENATION-uint8-rescaled MIRROR_PAD-int8
"""
ON_A_U85 = """
    CONV_2D-int8 CONV_2D-int16-dilated DEPTHWISE_CONV_2D-uint8 DEPTHWISE_CONV_2D-int8-2 FULLY_CONNECTED-int8
    TRANSPOSE_CONV-int8 ADD-int8 SUB-int8-scalar MUL-uint8-broadcast-relu6 SQUARED_DIFFERENCE-int8 MEAN-int8
    SOFTMAX-int8 SOFTMAX-int16 LEAKY_RELU-int16 EXP-int16 RESIZE_BILINEAR-int8 RESIZE_NEAREST_NEIGHBOR-uint8
    AVERAGE_POOL_2D-int8-padded MAX_POOL_2D-int8-global REDUCE_MIN-int8 ARG_MAX-int8-to-int64-ties
    BATCH_MATMUL-int8 TRANSPOSE-int32 MIRROR_PAD-int8
"""
U85_ROW = ("--optimise", "Performance")
"""These flags change nothing, and mark the rows that are for a U85."""
ROWS = [
    *((name, flags) for name in BOTH_CORES.split() for flags in ((), LEGACY)),
    *((name, ()) for name in NEW_CORE.split()),
    *((name, U85_ROW) for name in ON_A_U85.split()),
]
NETWORKS = [
    ("mlperf_kws_int8", "ethos-u55-32", "Shared_Sram", ()),
    ("tflm_micro_speech_int8", "ethos-u55-64", "Sram_Only", LEGACY),
    ("mlperf_sww_int8", "ethos-u55-256", "Sram_Only", SMALL),
    ("mlperf_resnet_int8", "ethos-u55-128", "Shared_Sram", SMALL),
    ("mlperf_resnet_int8", "ethos-u65-256", "Dedicated_Sram_384KB", ()),
    ("mlperf_kws_int8", "ethos-u65-512", "Dedicated_Sram_384KB", SMALL),
    ("mlperf_vww_int8", "ethos-u85-128", "Shared_Sram", SMALL),
    ("mlperf_resnet_int8", "ethos-u85-2048", "Dedicated_Sram_384KB", ()),
]


def row_file(name):
    return model_file({name: all_cases()[name]})


@pytest.fixture(scope="module")
def compile_all():
    with vela.child() as compile_all:
        yield compile_all


@pytest.fixture(scope="module")
def rows(compile_all):
    """The rows take turns at the NPU's sizes."""
    sizes = cycle([*(name for name, x in VARIANTS.items() if x.product != U85), "ethos-u65-512"])
    u85s = cycle(name for name, x in VARIANTS.items() if x.product == U85)
    jobs = [
        (row_file(name), next(u85s if flags == U85_ROW else sizes), "Shared_Sram", flags)
        for name, flags in ROWS
    ]
    return dict(zip(ROWS, compile_all(jobs), strict=True))


def assert_exact(compiled, model, samples):
    graph = parse(model)
    for sample in samples:
        expected = ops.execute(graph, sample)
        for got, wanted in zip(vela.infer(compiled, sample, expected), expected, strict=True):
            np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize(
    "row", ROWS, ids=[name + {(): "", LEGACY: "-legacy", U85_ROW: "-u85"}[flags] for name, flags in ROWS]
)
def test_an_operator_equals_the_reference(rows, row):
    assert_exact(rows[row], row_file(row[0]), all_cases()[row[0]].samples(2))


@pytest.mark.parametrize(("name", "npu", "memory_mode", "flags"), NETWORKS)
def test_a_network_equals_the_reference(compile_all, name, npu, memory_mode, flags):
    model = (needs.corpus() / "models" / f"{name}.tflite").read_bytes()
    sample = np.load(needs.corpus() / "vectors" / f"{name}.npz")["in0"][0]
    assert_exact(*compile_all([(model, npu, memory_mode, flags)]), model, [[sample]])


def test_a_u85s_commands_have_the_names_that_vela_prints(capfd):
    flags = ["--verbose-register-command-stream"]
    with vela.child() as compile_all:
        made = compile_all(
            [(row_file(name), "ethos-u85-1024", "Shared_Sram", flags) for name in ON_A_U85.split()]
        )
    ours = [command.name for compiled in made for command in U85_COMMANDS.decode(compiled.stream)]
    assert ours == re.findall(r" - NPU_(?:SET|OP)_(\w+)", capfd.readouterr().out)
    assert set(U85_COMMANDS.registers.values()) - set(ours) == {"DMA0_SIZE1"}


@pytest.mark.parametrize(
    ("row", "npu", "reason"),
    [
        ("TANH-int16", "ethos-u55-128", "tanh and sigmoid are not modelled"),
        ("TANH-int16", "ethos-u85-128", "tanh and sigmoid are not modelled"),
        ("DIV-int32", "ethos-u85-128", "elementwise mode 11 is not modelled"),
        ("GATHER-int8-batched", "ethos-u85-128", "DMA0_SRC_REGION with the parameter"),
    ],
)
def test_what_vela_can_write_and_the_model_lacks_is_a_fault(compile_all, row, npu, reason):
    assert reason in vela.start(*compile_all([(row_file(row), npu)]))[0].fault


def with_register(compiled, name, value):
    """Sets it just before the first operation that computes."""
    commands = U85_COMMANDS if "u85" in compiled.npu else COMMANDS
    (code,) = (code for code, known in commands.registers.items() if known == name)
    words = struct.pack("<HHI", code, value >> 32, value & 0xFFFF_FFFF)
    words = words if code & PAYLOAD else struct.pack("<HH", code, value)
    computing = ("CONV", "DEPTHWISE", "POOL", "ELEMENTWISE", "RESIZE")
    at = next(x.end - 4 for x in commands.decode(compiled.stream) if x.name in computing)
    return replace(compiled, stream=compiled.stream[:at] + words + compiled.stream[at:])


@pytest.mark.parametrize(
    ("row", "register", "value", "status", "reason"),
    [
        ("CONV_2D-int8", "ACC_FORMAT", 2, vela.PARSE_FAULT, "accumulator format 2"),
        ("CONV_2D-int8", "KERNEL_STRIDE", 0x20, vela.PARSE_FAULT, "KERNEL_STRIDE with the parameter 0x0020"),
        ("CONV_2D-int8", "IFM_PRECISION", 0xD, vela.PARSE_FAULT, "no element type"),
        ("CONV_2D-int8", "OFM_PRECISION", 0xC001, vela.PARSE_FAULT, "rounding mode 3"),
        ("CONV_2D-int8", "IFM_UPSCALE", 3, vela.PARSE_FAULT, "upscaling mode 3"),
        ("CONV_2D-int8", "ACTIVATION", 17, vela.PARSE_FAULT, "table 1 were never loaded"),
        ("CONV_2D-int8", "OFM_STRIDE_Y", 0, vela.PARSE_FAULT, "on top of each other"),
        ("CONV_2D-int8", "OFM_REGION", 8, vela.PARSE_FAULT, "no region 8"),
        ("CONV_2D-int8", "SCALE_LENGTH", 16, vela.PARSE_FAULT, "the scales have 16 bytes"),
        ("CONV_2D-int8", "WEIGHT_LENGTH", 16, vela.WEIGHT_FAULT, "end inside a slice"),
        ("CONV_2D-int8", "IFM_DEPTH_M1", 99, vela.WEIGHT_FAULT, "the kernel takes"),
        ("CONV_2D-int8", "IFM_BASE0", 1 << 20, vela.BUS_FAULT, "cannot read"),
        ("ADD-int8", "IFM_UPSCALE", 1, vela.PARSE_FAULT, "not modelled for an elementwise"),
        ("MAX_POOL_2D-int8-global", "OFM_SCALE", 3, vela.PARSE_FAULT, "only with a scale of 1"),
        ("MAX_POOL_2D-int8-global", "KERNEL_WIDTH_M1", 0xFFFF, vela.PARSE_FAULT, "that the model takes"),
    ],
)
def test_a_fault_has_its_bit_and_its_reason(rows, row, register, value, status, reason):
    npu, _ = vela.start(with_register(rows[row, ()], register, value))
    assert reason in npu.fault
    assert npu.interrupt
    assert npu.read_register(vela.STATUS) & (vela.FAULTS | vela.END) == status


@pytest.mark.parametrize(
    ("row", "register", "value", "reason"),
    [
        ("CONV_2D-int8", "KERNEL_STRIDE", 0x20, "KERNEL_STRIDE with the parameter 0x0020"),
        ("CONV_2D-int8", "IFM_PRECISION", 0x4001, "storage mode 1 of IFM"),
        ("CONV_2D-int8", "ACC_FORMAT", 0x500, "no microblock 5"),
        ("CONV_2D-int8", "ACC_FORMAT", 0x110, "hold no sums"),
        ("CONV_2D-int8", "ACC_FORMAT", 0x140, "one block that has no output"),
        ("CONV_2D-int8", "OFM_SCALE", 6 << 45, "rounding mode 6"),
        ("CONV_2D-int8", "OFM_PRECISION", 0x2001, "transposition 4"),
        ("CONV_2D-int8", "OFM_PRECISION", 0x0A01, "only one of reversed, transposed and chained"),
        ("CONV_2D-int8", "ACTIVATION", 0x24, "table 1 were never loaded"),
        ("CONV_2D-int8", "ACTIVATION", 9, "activation function 9"),
        ("CONV_2D-int8", "ACTIVATION_MAX", 200, "no range of the output's type"),
        ("CONV_2D-int8", "WEIGHT_LENGTH", 16, "weights"),
        ("DEPTHWISE_CONV_2D-uint8", "WEIGHT_FORMAT", 1, "neither fast nor sparse"),
        ("ADD-int8", "IFM2_PRECISION", 0x8001, "chained to a buffer that holds no values"),
        ("ADD-int8", "IFM_BROADCAST", 8, "broadcast mode 8"),
        ("MUL-uint8-broadcast-relu6", "IFM_SCALE", 3, "only with a scale of 1"),
        ("AVERAGE_POOL_2D-int8-padded", "OFM_SCALE", 3, "only with a scale of 1"),
        ("RESIZE_BILINEAR-int8", "RESIZE_X_STEP", 1, "do not fit the scale and the block"),
    ],
)
def test_a_u85_has_one_bit_for_these_faults(rows, row, register, value, reason):
    npu, _ = vela.start(with_register(rows[row, U85_ROW], register, value))
    assert reason in npu.fault
    assert npu.read_register(vela.STATUS) & (vela.FAULTS | vela.END) == vela.PARSE_FAULT


def damaged(data, rng):
    data = bytearray(data)
    for at in rng.integers(len(data), size=rng.choice([1, 1, 2, 8])):
        data[at] = rng.choice([data[at] ^ 1 << rng.integers(8), rng.integers(256), 0, 255])
    return bytes(data)


def test_damage_ends_the_stream_or_is_a_fault(rows):
    rng, outcomes = np.random.default_rng(9), set()
    tracemalloc.start()
    try:
        for compiled in [*rows.values()] * 3:
            part = "constants" if compiled.constants and rng.random() < 0.4 else "stream"
            npu, _ = vela.start(replace(compiled, **{part: damaged(getattr(compiled, part), rng)}))
            outcome = npu.read_register(vela.STATUS) & (vela.FAULTS | vela.END)
            assert npu.interrupt
            assert (npu.fault is None) == (outcome == vela.END)
            outcomes.add(outcome)
        assert tracemalloc.get_traced_memory()[1] < 1 << 29
    finally:
        tracemalloc.stop()
    assert outcomes == {vela.END, vela.BUS_FAULT, vela.PARSE_FAULT, vela.WEIGHT_FAULT}


def test_weights_that_change_in_place_are_decoded_again(rows):
    compiled = rows["FULLY_CONNECTED-int8", ()]
    sample = all_cases()["FULLY_CONNECTED-int8"].samples()[0]
    constants = bytearray(compiled.constants)
    constants[-100] ^= 0x55
    (_, before), (npu, after) = (
        vela.start(replace(compiled, constants=x), sample) for x in (compiled.constants, constants)
    )
    output = vela.REGIONS[1] + compiled.outputs[0], 33
    assert npu.fault or before.read(*output) != after.read(*output)
