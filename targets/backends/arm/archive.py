"""From LLVM's assembly to the archive that a user links."""

import re
from pathlib import Path

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from tinykiln.cores import Core
from tinykiln.targets.codegen.module import Module
from tinykiln.targets.library import Library
from tinykiln.targets.options import FloatAbi
from tinykiln.targets.toolchain import room_explained, run_zig, scratch_folder

_TVM_EXTRAS = re.compile(r"^\s*\.section\s+\.(text\.tvm\.fp16|debug_)", re.MULTILINE)
"""After the functions come TVM's half-float helpers and the debug data of its TIR."""
_UNWANTED = re.compile(
    r"^\s*\.(globl|file|loc|cfi_\w+|fnstart|fnend|cantunwind|save|vsave|pad|setfp|eabi_attribute\s+28,)(?!\w).*\n",
    re.MULTILINE,
)
_C_CONVENTIONS = re.compile(r"^\s*\.(eabi_attribute\s+(18|26|28),|ident|addrsig).*\n", re.MULTILINE)
"""The sizes of wchar_t and of enums, and the float ABI, which linkers hold to the firmware's."""
_FLOAT_ARGUMENTS: dict[FloatAbi | None, int] = {"soft": 0, "softfp": 0, "hard": 1, None: 3}
"""The values of Tag_ABI_VFP_args. 3 says that the object suits either way of passing floats."""


def _status_wrapper(module: Module) -> str:
    status = ("r2", "r3")[len(module.bases)]
    return f"""    .p2align 1
    .type {module.run}, %function
    .thumb_func
{module.run}:
    movs {status}, #0
    push {{{status}, lr}}
    mov {status}, sp
    bl {module.entry}
    pop {{r0, pc}}
    .size {module.run}, . - {module.run}
"""


def _source(assembly: str, module: Module, float_abi: FloatAbi | None) -> str:
    name = module.name
    functions = _UNWANTED.sub("", _TVM_EXTRAS.split(assembly)[0])
    in_section = re.sub(
        r"^\s*\.text$", f'\t.section .text.{name},"ax",%progbits', functions, flags=re.MULTILINE
    )
    return f"""{in_section}
    .eabi_attribute 28, {_FLOAT_ARGUMENTS[float_abi]}
    .globl {module.run}, {name}_reset, {name}_constants
{_status_wrapper(module) if module.external_stacks else ""}
    .section .rodata.{name},"a",%progbits
    .balign {module.alignment}
    .type {name}_constants, %object
{name}_constants:
    .incbin "constants.bin"
    .size {name}_constants, . - {name}_constants
    .section .note.GNU-stack,"",%progbits
"""


def _add_member(member: str, cpu: Core, work: Path) -> None:
    # `zig cc` would leave an entry in its cache for every model. The source names its own core.
    run_zig(
        "clang", f"--target={cpu.architecture}-none-eabi", "-c", f"{member}.s", "-o", f"{member}.o", cwd=work
    )
    run_zig("ar", "rcsD", "--format=gnu", "libmodel.a", f"{member}.o", cwd=work)


def build_archive(
    assembly: str, module: Module, cpu: Core, float_abi: FloatAbi | None, work: Path
) -> tuple[bytes, int]:
    """The archive, and the bytes of flash that it takes."""
    with room_explained():
        (work / "constants.bin").write_bytes(module.constants)
        (work / "model.s").write_text(_source(assembly, module, float_abi), encoding="ascii")
    _add_member("model", cpu, work)
    with (work / "model.o").open("rb") as stream:
        sections = ELFFile(stream).iter_sections()
        flash = sum(section["sh_size"] for section in sections if section["sh_flags"] & SH_FLAGS.SHF_ALLOC)
    return (work / "libmodel.a").read_bytes(), flash


def with_c_member(library: Library, member: str, source: str) -> bytes:
    """The archive with one more object, which a linker takes only if it is called. It may use no float."""
    flags = f"--target={library.cpu.architecture}-none-eabi -mfloat-abi=soft -Os -ffreestanding -nostdinc"
    flags += " -Wall -Wextra -Werror -fomit-frame-pointer -fno-unwind-tables -S"
    with scratch_folder() as work:
        (work / "libmodel.a").write_bytes(library.archive)
        (work / f"{member}.c").write_text(source, encoding="ascii")
        assembly = _C_CONVENTIONS.sub(
            "", run_zig("clang", *flags.split(), f"{member}.c", "-o", "-", cwd=work)
        )
        assembly = re.sub(
            r"^\s*\.(fnstart|fnend|cantunwind|save|pad|setfp)\b.*\n", "", assembly, flags=re.MULTILINE
        )
        assembly += f".eabi_attribute 28, {_FLOAT_ARGUMENTS[None]}\n"
        (work / f"{member}.s").write_text(assembly, encoding="ascii")
        _add_member(member, library.cpu, work)
        return (work / "libmodel.a").read_bytes()
