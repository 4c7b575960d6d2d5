"""Firmware for bare chips, from pyOCD's own targets and from packs."""

import struct
import zipfile

import pytest
from elftools.elf.elffile import ELFFile
from pyocd.target import BUILTIN_TARGETS, TARGET

import tinykiln
from support import application, handmade, packs
from support.bare_chip import BareChip
from support.example import MODEL, run_json
from tinykiln import InputError
from tinykiln.boards import find_board, find_chip
from tinykiln.boards.any_chip import UnknownCoreError
from tinykiln.boards.targets import find_target
from tinykiln.firmware.build import link_image


def image_for(board):
    return link_image(handmade.library(board.cpu), board)


@pytest.fixture
def make_pack(tmp_path_factory):
    def make(processor):
        with zipfile.ZipFile(path := tmp_path_factory.mktemp("pack") / "acme.pack", "w") as pack:
            for name, data in packs.files(processor).items():
                pack.writestr(name, data)
        return path

    return make


@pytest.mark.slow
def test_every_built_in_target_gets_an_image_that_its_rom_accepts_or_a_reason():
    images, refused = {}, 0
    for name in BUILTIN_TARGETS:
        try:
            try:
                board = find_chip(name)
            except UnknownCoreError:
                board = find_chip(name, "cortex-m0")
        except InputError as error:
            refused += 1
            has_reason = name in error.message and error.remedy
            assert has_reason
            continue
        kind = (board.flash.origin, board.ram.origin // (1 << 20), board.boot_header, *board.driver.defines)
        if kind not in images:
            images[kind] = image_for(board.model_copy(update={"name": "chip"}))
        data, memory = images[kind].flash.data, find_target(name).memory_map
        stack, reset = struct.unpack_from("<2I", data)
        assert memory.get_region_for_address(board.ram.origin + 512).is_ram, name
        assert stack == images[kind].stack.stop
        assert memory.get_region_for_address(reset).is_boot_memory, name
        assert data[0x2FC:0x300] == b"\xff" * 4, name
        is_kinetis = "Kinetis" in [base.__name__ for base in BUILTIN_TARGETS[name].__mro__]
        assert data[0x400:0x410] == b"\xff" * 12 + (b"\xfe" if is_kinetis else b"\xff") + b"\xff" * 3, name
        if name.startswith("lpc"):
            assert sum(struct.unpack_from("<8I", data)) % (1 << 32) == 0, name
    assert refused < len(BUILTIN_TARGETS) / 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("chip", "cpu", "ram"), [("k64f", "cortex-m4", 192), ("LPC55S69", "cortex-m33", 272)]
)
def test_compile_writes_the_firmware(capfd, tmp_path, chip, cpu, ram):
    status, result = run_json(
        capfd, "compile", MODEL, "--chip", chip, "--cpu", cpu, "--firmware", "-o", tmp_path
    )
    assert (status, result["cpu"], find_chip(chip).ram.size) == (0, cpu, ram << 10)
    application.call(
        "arm-none-eabi-objcopy", "-Obinary", "--gap-fill=255", "firmware.elf", "gnu.bin", cwd=tmp_path
    )
    assert (tmp_path / "gnu.bin").read_bytes() == (tmp_path / "firmware.bin").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("chip", "fixed", "writes"),
    [
        ("k64f", {0x4005_2000: 0x1D3}, [(0x4005_200E, 0xC520), (0x4005_200E, 0xD928), (0x4005_2000, 0x1D2)]),
        ("kl25z", {}, [(0x4004_8100, 0)]),
        (
            "ke15z7",
            {0x4005_2000: 0x2980},
            [(0x4005_2004, 0xD928_C520), (0x4005_2008, 0xFFFF), (0x4005_2000, 0x2920)],
        ),
        ("lpc55s69", {}, [(0x4000_0220, 0x78)]),
        ("nrf52833", {0x1000_1208: 0x5A}, [(0x4000_0558, 0x5A)]),
        ("max32670", {}, []),
    ],
)
def test_what_a_chip_needs_at_reset_is_done(chip, fixed, writes):
    board = find_chip(chip, "cortex-m0")
    bare = BareChip(board, image_for(board), fixed)
    bare.call("kiln_leave_reset")
    assert bare.writes == writes


def test_cycles_are_counted_past_each_wrap_of_systick():
    board = find_chip("nrf52840")
    bare = BareChip(board, image_for(board), {0xE000_E018: -1234 % (1 << 24)})
    bare.call("kiln_start_cycles")
    for wraps in range(300):
        assert bare.call("kiln_read_cycles") == (wraps << 24) + 1234
        bare.call("kiln_on_tick")


def test_an_rp2350_has_its_image_definition_in_the_first_page():
    data = image_for(find_chip("rp2350", "cortex-m33")).flash.data
    start = data.index(struct.pack("<I", 0xFFFF_DED3), 0, 4096)
    assert struct.unpack_from("<4I", data, start + 4) == (0x1021_0142, 0x1FF, 0, 0xAB12_3579)


@pytest.mark.parametrize(
    ("processor", "cpu", "fpu"),
    [
        ('Dcore="Cortex-M4" Dfpu="SP_FPU"', "cortex-m4", True),
        ('Dcore="Cortex-M4" Dfpu="0"', "cortex-m4", False),
        ('Dcore="Cortex-M0+"', "cortex-m0plus", False),
        ('Dcore="Cortex-M23"', "cortex-m0plus", False),
        ('Dcore="Cortex-M33" Dfpu="SP_FPU" Ddsp="DSP"', "cortex-m33", True),
        ('Dcore="Cortex-M33" Dfpu="NO_FPU" Ddsp="NO_DSP"', "cortex-m3", False),
        ('Dcore="Cortex-M55" Dfpu="DP_FPU" Ddsp="DSP" Dmve="FP_MVE"', "cortex-m55", True),
        ('Dcore="Cortex-M55" Dfpu="DP_FPU" Ddsp="DSP" Dmve="NO_MVE"', "cortex-m33", True),
    ],
)
def test_a_pack_tells_the_core_and_the_memory(make_pack, processor, cpu, fpu):
    board = find_chip("ac-100", pack=make_pack(processor))
    assert (board.cpu, board.fpu) == (cpu, fpu)
    assert (board.flash.origin, board.flash.size, board.ram.origin) == (0x0800_0000, 256 << 10, 0x2000_0000)
    assert "ac_100" not in TARGET


def test_a_board_file_extends_a_chip(make_pack, tmp_path):
    (tmp_path / "acme.pack").write_bytes(make_pack('Dcore="Cortex-M4"').read_bytes())
    (tmp_path / "mine.toml").write_text(
        'format = 1\nextends = "AC-100"\nram.size = "8K"\nflasher.pack = "acme.pack"'
    )
    board = find_board(tmp_path / "mine.toml")
    assert (board.name, board.link, board.ram.size, board.flasher.target) == ("mine", "probe", 8192, "ac_100")


def test_a_damaged_pack_is_named(make_pack, tmp_path):
    whole = make_pack('Dcore="Cortex-M4"').read_bytes()
    for data in (
        b"",
        b"text",
        whole[:-40],
        whole.replace(b"<family", b"<famil<"),
        whole.replace(b"\x7fELF", b"    "),
    ):
        (tmp_path / "bad.pack").write_bytes(data)
        with pytest.raises(InputError, match=r"bad\.pack"):
            find_chip("ac-100", pack=tmp_path / "bad.pack")
    with pytest.raises(InputError, match="closest names are ac_100"):
        find_chip("ac-200", pack=make_pack('Dcore="Cortex-M4"'))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--chip", "k46f"], "Did you mean"),
        (["--chip", "stm32f103rc"], "--cpu cortex-m4"),
        (["--chip", "kl25z", "--cpu", "cortex-m4"], "cannot run code for a cortex-m4"),
        (["--chip", "mimxrt1060"], "external flash"),
        (["--chip", "k64f", "--board", "pico"], "Leave one of them out"),
        (["--cpu", "cortex-m4", "--pack", "a.pack"], "--chip"),
    ],
)
def test_a_wrong_choice_is_explained(capfd, tmp_path, flags, words):
    status, result = run_json(capfd, "compile", MODEL, *flags, "-o", tmp_path)
    assert (status, words in " ".join(map(str, result.values()))) == (2, True), result


@pytest.mark.slow
def test_a_chip_with_no_fpu_gets_soft_floats(tmp_path):
    floats = MODEL.with_name("digits.onnx")
    assert tinykiln.compile_model(floats, chip="kw24d5", firmware=True, output=tmp_path).float_abi is None
    with pytest.raises(InputError, match="no FPU"):
        tinykiln.compile_model(floats, chip="kw24d5", float_abi="hard", output=tmp_path)


def test_a_flash_algorithm_that_reaches_too_far_is_not_laid_out(tmp_path):
    for name, data in packs.files('Dcore="Cortex-M4"').items():
        (tmp_path / name).write_bytes(data)
    with (tmp_path / "flash.flm").open("r+b") as file:
        elf = ELFFile(file)
        file.seek(elf["e_shoff"] + elf["e_shentsize"] * elf.get_section_index("PrgData") + 12)
        file.write(struct.pack("<I", 2**28))  # its address
    with pytest.raises(InputError, match=r"flash\.flm takes 268,435,460 bytes of RAM"):
        find_chip("ac-100", pack=tmp_path)
