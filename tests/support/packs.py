"""A CMSIS pack for a chip that does not exist."""

import tempfile
from functools import cache
from pathlib import Path

from support import application

CHIP = "ac-100"
ALGORITHM = """
__attribute__((section("PrgCode"))) int Init(void) { return 0; }
__attribute__((section("PrgCode"))) int UnInit(void) { return 0; }
__attribute__((section("PrgCode"))) int EraseSector(void) { return 0; }
__attribute__((section("PrgCode"))) int ProgramPage(void) { return 0; }
__attribute__((section("PrgData"))) int scratch = 1;
__attribute__((section("DevDscr"))) const struct {
    short version; char name[128]; short kind; unsigned start, size, page, reserved; char empty;
    unsigned program_ms, erase_ms, sectors[4];
} FlashDevice = {0x101, "Flash", 1, 0x08000000, 0x40000, 256, 0, 0xFF, 100, 100, {2048, 0, ~0u, ~0u}};
"""
DESCRIPTION = """<package><vendor>Acme</vendor><name>DFP</name><devices><family Dfamily="A" Dvendor="Acme:1">
<processor {processor}/><device Dname="AC-100">
<memory name="Flash" access="rx" start="0x08000000" size="0x40000" startup="1" default="1"/>
<memory name="Backup" access="rw" start="0x10000000" size="0x1000"/>
<memory name="SRAM" access="rwx" start="0x20000000" size="0x10000" default="1"/>
<algorithm name="flash.flm" start="0x08000000" size="0x40000" default="1"/>
</device></family></devices></package>"""


@cache
def _algorithm():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "flash.c").write_text(ALGORITHM)
        Path(folder, "link.ld").write_text("SECTIONS { PrgCode 0 : { *(PrgCode) } PrgData : { *(PrgData) } }")
        flags = "-mcpu=cortex-m0 -Os -nostdlib -Wl,-n -T link.ld flash.c -o flash.flm"
        application.call("arm-none-eabi-gcc", *flags.split(), cwd=folder)
        return Path(folder, "flash.flm").read_bytes()


def files(processor):
    return {"Acme.DFP.pdsc": DESCRIPTION.format(processor=processor).encode(), "flash.flm": _algorithm()}
