"""What the packages' own files ask of the tools that read them."""

import re
from xml.etree import ElementTree

import pytest

import tinykiln
from support import needs
from support.application import call
from support.example import MODEL
from tinykiln.boards import find_board

pytestmark = pytest.mark.slow
CORSTONE = """
MEMORY { FLASH : o = 0x10000000, l = 512K  RAM : o = 0x30000000, l = 512K
         SRAM : o = 0x11000000, l = 1M  ISRAM : o = 0x31000000, l = 2M }
SECTIONS { .text : { *(.text .text.*) } > FLASH
%s
           .rodata : { *(.rodata .rodata.*) } > FLASH  .bss (NOLOAD) : { *(.bss .bss.*) } > RAM }
"""
"""Zephyr's regions there, and the place of a ROM_SECTIONS snippet among its sections."""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages")
    tinykiln.compile_model(
        MODEL, board="corstone-300", output=folder, package="zephyr,arduino,cmsis-pack", agent=True
    )
    return folder


def test_the_zephyr_sample_puts_the_weights_and_the_arena_where_a_corstone_s_npu_reaches(folder, tmp_path):
    module, main = folder / "zephyr" / "model", tmp_path / "main.c.obj"
    snippet = re.search(r"\[\[(.*)\]\]", (module / "samples/run/CMakeLists.txt").read_text(), re.DOTALL)[1]
    (tmp_path / "link.ld").write_text(CORSTONE % snippet)
    gcc = [needs.program("arm-none-eabi-gcc"), "-mcpu=cortex-m55", "-mfloat-abi=hard", f"-I{module}"]
    call(*gcc, "-fdata-sections", "-c", module / "samples/run/src/main.c", "-o", main)
    parts = [main, module / "tinykiln_npu.c", module / "libmodel.a"]
    call(*gcc, "-nostartfiles", "-Wl,-e,main", "-T", tmp_path / "link.ld", *parts, "-o", tmp_path / "elf")
    found = re.findall(
        r"(\w+) \w (?:arena|model_constants)$", call("arm-none-eabi-nm", tmp_path / "elf"), re.M
    )
    windows = find_board("corstone-300").npu_windows
    assert [any(window.holds(int(at, 16), 1) for window in windows) for at in found] == [True, True]


def test_the_pack_has_a_url_and_is_offered_only_to_the_toolchains_that_link_it(folder):
    pack = ElementTree.parse(folder / "cmsis-pack/model/tinykiln.model.pdsc")
    name = pack.find(".//file[@category='library']").get("condition")
    assert {each.get("Tcompiler") for each in pack.iterfind(f".//condition[@id='{name}']/accept")} == {
        "GCC",
        "CLANG",
    }
    assert pack.find(f".//condition[@id='Core']/require[@condition='{name}']") is not None
    assert pack.findtext("url").endswith("/")


def test_each_package_builds_the_agent(folder, tmp_path):
    pack = ElementTree.parse(folder / "cmsis-pack/model/tinykiln.model.pdsc")
    listed = [folder / "cmsis-pack/model" / each.get("name") for each in pack.iter("file")]
    assert all(path.is_file() for path in listed)
    assert "model_agent.c" in [path.name for path in listed]
    assert "/model_agent.c" in (folder / "zephyr/model/zephyr/CMakeLists.txt").read_text()
    assert (folder / "zephyr/model/model_agent.c").read_bytes() == (folder / "model_agent.c").read_bytes()

    (core := tmp_path / "Arduino.h").write_text(
        "struct { void begin(long); int available(), read(); void write(unsigned char); } Serial;\n"
        "void yield(); unsigned long micros();\n"
    )
    includes = [f"-I{folder / 'arduino' / library / 'src'}" for library in ("model", "tinykiln_npu")]
    gcc = ["arm-none-eabi-gcc", "-mcpu=cortex-m55", "-mfloat-abi=hard", "-fsyntax-only", *includes]
    call(*gcc, "-include", core, "-xc++", folder / "arduino/model/examples/model_agent/model_agent.ino")
    call(*gcc, folder / "arduino/model/src/model_agent.c")
