"""Libraries that take a camera's frame: the kernel on each core, and the way to a verdict and to firmware."""

import json

import numpy as np
import pytest
from PIL import Image
from unicorn import (
    UC_ARCH_ARM,
    UC_HOOK_MEM_READ,
    UC_MODE_MCLASS,
    UC_MODE_THUMB,
    UC_PROT_ALL,
    UC_PROT_READ,
    Uc,
    arm_const,
)

import tinykiln
from support import application, needs, portable
from support.cameras import alone, input_of
from support.cores import build, seeds, write_files
from support.example import MODEL, SAMPLES
from tinykiln import InputError, ops
from tinykiln.boards import find_board
from tinykiln.device.connect import connect
from tinykiln.device.emulators import qemu
from tinykiln.device.unit import BoardUnit
from tinykiln.firmware import link_image
from tinykiln.firmware.image import Image as Flash
from tinykiln.firmware.image import Segment
from tinykiln.flows.validation.running import run_sample
from tinykiln.frontends.grafting import graft
from tinykiln.graph import ElementType, Graph, Quantization
from tinykiln.ops.pixels import PIXEL_FORMATS

pytestmark = pytest.mark.slow
TYPES = [
    ("int8", 1 / 255, -128),
    ("uint8", 1 / 255, 0),
    ("int8", 0.0187, -14),
    ("int16", 2**-13, 0),
    ("float32",),
]
MAIN = """#include <stdlib.h>
#include <string.h>
#include "model.h"
static uint8_t arena[MODEL_ARENA_SIZE] __attribute__((aligned(MODEL_ALIGNMENT)));
static uint8_t frame[MODEL_FRAME_SIZE] __attribute__((aligned(4))), copy[MODEL_FRAME_SIZE];
int main(void) {
    if (model_self_test(arena, NULL, frame)) return 1;
    memcpy(copy, frame, sizeof copy);
    return model_run_frame(arena, NULL, frame) || memcmp(copy, frame, sizeof copy) ? 2 : 0;
}
"""


def many_cameras(rng):
    """Each pixel format reads the same bytes, with a random window, size, border and type."""
    graph, stride, height = Graph(), 2 * int(rng.integers(60, 64)), int(rng.integers(20, 40))
    for name in rng.permutation([*PIXEL_FORMATS, "rgb565", "rgb565be", "yuyv"]).tolist():
        width = stride // PIXEL_FORMATS[name].size & -2
        window = [int(x) for x in (*rng.integers(0, 4, 2), *rng.integers(2, (width - 3, height - 3)))]
        window = window if rng.random() < 0.6 else [0, 0, width, height]
        keys = {"pixels": name, "width": width, "height": height, "stride": stride, "window": window}
        keys["interpolation"] = str(rng.choice(["nearest", "bilinear", "bilinear", "area"]))
        keys["range"] = "limited" if PIXEL_FORMATS[name].is_yuv and rng.random() < 0.5 else "full"
        size = window[:1:-1] if rng.random() < 0.15 else [int(x) for x in rng.integers((2, 5), 36)]
        shape = [(1, *size, 3), (1, *size, 3), (1, 3, size[0], max(5, size[1])), (1, *size, 1)][
            rng.integers(4)
        ]
        type = TYPES[rng.choice(5, p=[0.4, 0.15, 0.25, 0.1, 0.1])]
        options = {"resize": str(rng.choice(["stretch", "crop", "letterbox"]))}
        options |= {"colour": str(rng.choice(["rgb", "rgb", "bgr", "grey"]))} if shape[3] > 1 else {}
        if type not in TYPES[:2]:
            options |= {"mean": (124, 116, 104)[: 1 + 2 * (shape[3] > 1)], "std": (58,)}
        _, one = alone(input_of(shape, *type), keys, **options)
        if not graph.inputs:
            graph.add_input(one.inputs[0].type).annotations.update(one.inputs[0].annotations)
        graph.outputs += graft(one, graph, graph.inputs)
    if rng.random() < 0.5:  # more rows than a kernel has steps
        _, tall = alone(input_of((1, 300, 5, 1)), keys, resize="letterbox")
        graph.outputs += graft(tall, graph, graph.inputs)
    return graph


@pytest.mark.parametrize("seed", seeds(1))
@pytest.mark.parametrize("name", ["virtual-m0", "virtual-m4", "mps3-an547", "host"])
def test_every_core_gives_the_executors_picture(name, seed):
    rng, board = np.random.default_rng([seed, *name.encode()]), find_board(name)
    graph = many_cameras(rng)
    library, shape = build(graph, board.cpu), graph.inputs[0].shape
    with connect(BoardUnit(board), link_image(library, board)) as agent:
        for frame in (rng.integers(0, 256, shape, np.uint8), 255 * rng.integers(0, 2, shape, np.uint8)):
            for got, expected in zip(
                run_sample(agent, library, [frame], 1), ops.execute(graph, [frame]), strict=True
            ):
                np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("seed", seeds(1))
def test_no_byte_outside_the_frame_is_read(seed, tmp_path):
    graph = many_cameras(np.random.default_rng(seed))
    other = graph.add_input(input_of((1, 7), "int8").type)  # which the self-test stores, beside its frame
    graph.outputs.append(graph.add(ops.Add(), other, other))
    write_files(build(graph, "portable", self_test=True), tmp_path)
    (tmp_path / "main.c").write_text(MAIN)
    application.call(
        "gcc", *portable.STRICT, "-O0", *portable.SANITIZERS, "main.c", "model.c", "-o", "main", cwd=tmp_path
    )
    application.call(str(tmp_path / "main"))


@pytest.mark.parametrize("seed", seeds(1))
def test_a_run_only_reads_the_frame_and_never_unaligned(seed):
    """External SDRAM is often mapped as Device memory, where an unaligned access faults."""
    graph = many_cameras(np.random.default_rng(seed))
    _, copy = alone(input_of((1, 5, 9, 3)), {"pixels": "rgb888", "width": 9, "height": 5, "stride": 120})
    for each in (graph, copy):
        library = build(each, "cortex-m4", float_abi="soft")
        image, core = (
            link_image(library, find_board("virtual-m4")),
            Uc(UC_ARCH_ARM, UC_MODE_THUMB | UC_MODE_MCLASS),
        )
        frame, seen = 0x6000_0000, set()
        for start, access in (
            (image.flash.address, UC_PROT_ALL),
            (image.stack.start, UC_PROT_ALL),
            (frame, UC_PROT_READ),
        ):
            core.mem_map(start, 2**20, access)
        core.mem_write(image.flash.address, image.flash.data)
        core.hook_add(
            UC_HOOK_MEM_READ,
            lambda _, kind, at, size, value, seen: seen.add(at % size),
            seen,
            frame,
            frame + 2**20,
        )
        end = image.flash.address + 2**19
        for name, value in {
            "R0": image.objects["arena"],
            "R2": frame,
            "SP": image.stack.stop,
            "LR": end | 1,
        }.items():
            core.reg_write(getattr(arm_const, f"UC_ARM_REG_{name}"), value)
        core.emu_start(next(x.addresses.start | 1 for x in image.functions if x.name == library.entry), end)
        assert seen == {0}


def test_the_input_never_exists_whole_and_its_conversions_cost_no_layer():
    rng = np.random.default_rng(0)
    _, graph = alone(input_of((1, 64, 64, 3), "float32"), {"pixels": "rgb565", "width": 160, "height": 120})
    steps = {"element_type": ElementType.INT8, "quantization": Quantization.per_tensor(1.5, -100)}
    x = graph.add(ops.Quantize(), graph.outputs[0], **steps)
    x = graph.add(ops.LeakyRelu(0.1), x, quantization=Quantization.per_tensor(1.2, -128))
    shifts = graph.add_constant(np.int8([-90, 0, 70]), Quantization.per_tensor(0.5))
    x = graph.add(ops.Add(), x, shifts, quantization=Quantization.per_tensor(1.3, -110))
    graph.outputs = [graph.add(ops.MaxPool(ops.Window((4, 4), (4, 4))), x)]
    library, board = build(graph, "portable", optimize="ram"), find_board("host")
    assert [layer.operator for layer in library.layers] == ["READ_FRAME", "MAX_POOL_2D"]
    assert (library.frame, library.arena < 64 * 64) == (160 * 120 * 2, True)
    frame = rng.integers(0, 256, (120, 320), np.uint8)
    with connect(BoardUnit(board), link_image(library, board)) as agent:
        np.testing.assert_array_equal(run_sample(agent, library, [frame]), ops.execute(graph, [frame]))


def test_visual_wake_words_fits_16_kib_beside_its_frame():
    model = needs.corpus() / "models" / "mlperf_vww_int8.tflite"
    plan = tinykiln.inspect_model(model, cpu="cortex-m4", frontend="rgb565:320x240", optimize="ram")
    assert plan.ram <= 16 * 1024
    assert plan.frame == 320 * 240 * 2


def test_a_float_model_is_calibrated_through_the_camera_and_its_folder_is_checked_again(tmp_path):
    with np.load(SAMPLES) as digits:
        pictures, labels = np.rint(255 * digits["x"][:40, 0]).astype(np.uint8), digits["y"][:40]
    for at, (picture, label) in enumerate(zip(pictures, labels, strict=True)):
        (tmp_path / "data" / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture.repeat(3, 0).repeat(3, 1)).save(tmp_path / "data" / str(label) / f"{at}.png")
    data, folder, keywords = tmp_path / "data", tmp_path / "out", {"std": 255, "resize": "crop"}
    result = tinykiln.deploy(
        MODEL.with_name("digits.onnx"),
        frontend="uyvy:32x24",
        calibration=data,
        data=data,
        board_samples=2,
        self_test=True,
        output=folder,
        **keywords,
    )
    assert result.passed
    assert result.accuracy > 0.9
    assert result.inspection.frame == 32 * 24 * 2
    assert 0 < result.ram - result.inspection.ram < 400
    assert json.loads((folder / "model.json").read_text())["bases"] == [{"name": "frame", "size": 1536}]
    again = tinykiln.validate(folder, data=data, board="virtual-m4", std=255)
    assert (again.passed, again.accuracy) == (True, result.accuracy)
    with pytest.raises(InputError, match="--resize cannot apply"):
        tinykiln.validate(folder, resize="stretch")

    (folder / "main.c").write_text(MAIN)
    assert application.run(application.build(folder, "cortex-m4", "soft", "main.c"), "cortex-m4") == 0
    application.call("gcc", *portable.STRICT, "-O0", "main.c", "portable/model.c", "-o", "main", cwd=folder)
    application.call(str(folder / "main"))


def test_the_exported_agent_writes_frames_to_the_applications_own_buffer(tmp_path):
    sources, folder = needs.CHECKOUT / "tests" / "flows" / "own_firmware", tmp_path / "out"
    tinykiln.compile_model(
        MODEL, cpu="cortex-m4", frontend="bgr888:20x12", name="timed", agent=True, profile=True, output=folder
    )
    main = (
        (sources / "main.cpp").read_text().replace('#include "digits_agent.h"', "alignas(4) char frame[720];")
    )
    main = main.replace("timed_run(", "timed_run_frame(").replace("arena, nullptr)", "arena, nullptr, frame)")
    (tmp_path / "main.cpp").write_text(main)
    flags = [
        "-mcpu=cortex-m4",
        *application.STRICT,
        "-fno-exceptions",
        "-DSERVED=timed",
        "-DDIGITS_AGENT_ARENA_SIZE=0",
    ]
    files = [
        "main.cpp",
        "out/timed_agent.c",
        "out/libtimed.a",
        "-Iout",
        "-nostartfiles",
        f"-T{sources / 'link.ld'}",
    ]
    application.call("arm-none-eabi-gcc", *flags, *files, cwd=tmp_path)
    application.call("arm-none-eabi-objcopy", "-O", "binary", "a.out", "a.bin", cwd=tmp_path)
    needs.program("qemu-system-arm")
    flash = Flash(Segment(0, (tmp_path / "a.bin").read_bytes()), None, b"", 0, range(0), (), ())
    with qemu.running("mps2-an386", flash) as url:
        assert tinykiln.validate(folder, port=url, samples=2).passed
        assert tinykiln.profile(folder, port=url).layers[0].operator == "READ_FRAME"


def test_an_npu_takes_the_picture_from_the_cpu():
    result = tinykiln.deploy(MODEL, frontend="rgb565be:20x12", board="virtual-u55", samples=2)
    assert result.passed
    assert [layer.operator for layer in result.npu.cpu_layers] == ["READ_FRAME"]
