"""From LLVM's assembly to the archive that a user links."""

import re
from dataclasses import replace
from pathlib import Path

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from tinykiln.cores import Core
from tinykiln.targets.backends.arm.stack import status_frame, worst_case_stack
from tinykiln.targets.banks import Section
from tinykiln.targets.bases import constants_in, pointers
from tinykiln.targets.codegen.module import Module
from tinykiln.targets.library import Library
from tinykiln.targets.options import FloatAbi
from tinykiln.targets.target import Compiled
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


def _with_status(module: Module) -> str:
    """Calls the entry with one more argument, which points to the status, and returns that."""
    count, frame = len(pointers(module.bases)), status_frame(module) - 8
    if not frame:
        status = f"r{count}"
        lines = [f"movs {status}, #0", f"push {{{status}, lr}}", f"mov {status}, sp"]
        return "\n    ".join([*lines, f"bl {module.entry}", "pop {r0, pc}"])
    lines, last = ["push {r4, lr}", f"sub sp, #{frame}"], 4 * (count - 4)
    for offset in range(0, last, 4):
        lines += [f"ldr r4, [sp, #{frame + 8 + offset}]", f"str r4, [sp, #{offset}]"]
    lines += [
        "movs r4, #0",
        f"str r4, [sp, #{last + 4}]",
        f"add r4, sp, #{last + 4}",
        f"str r4, [sp, #{last}]",
    ]
    lines += [f"bl {module.entry}", f"ldr r0, [sp, #{last + 4}]", f"add sp, #{frame}", "pop {r4, pc}"]
    return "\n    ".join(lines)


def _status_wrapper(module: Module) -> str:
    return f"""    .p2align 1
    .type {module.run}, %function
    .thumb_func
{module.run}:
    {_with_status(module)}
    .size {module.run}, . - {module.run}
"""


def _in_sections(functions: str, module: Module) -> str:
    """The linker adds veneers for the calls between sections that it puts far apart."""
    usual = f'\t.section .text.{module.name},"ax",%progbits'
    functions = re.sub(r"^\s*\.text$", usual, functions, flags=re.MULTILINE)
    for name, bank in module.hot_code.items():
        own = f'\t.section {Section(bank, "code", 0).name_in(module.name)},"ax",%progbits'
        whole = rf"^\s*\.p2align.*\n\s*\.type\s+{name},(?s:.*?)\.size\s+{name},.*$"
        functions, found = re.subn(whole, f"{own}\n\\g<0>\n{usual}", functions, flags=re.MULTILINE)
        assert found == 1, name
    return functions


def _constants(symbol: str, section: str, file: str, alignment: int) -> str:
    return f"""    .section {section},"a",%progbits
    .balign {alignment}
    .type {symbol}, %object
{symbol}:
    .incbin "{file}"
    .size {symbol}, . - {symbol}
"""


def _source(assembly: str, module: Module, float_abi: FloatAbi | None) -> str:
    name = module.name
    pools = [(f"{name}_constants", f".rodata.{name}", "constants.bin")]
    pools += [
        (f"{name}_{constants_in(bank)}", Section(bank, "weights", 0).name_in(name), f"in_{bank}.bin")
        for bank in module.external
    ]
    return f"""{_in_sections(_UNWANTED.sub("", _TVM_EXTRAS.split(assembly)[0]), module)}
    .eabi_attribute 28, {_FLOAT_ARGUMENTS[float_abi]}
    .globl {module.run}, {name}_reset, {", ".join(symbol for symbol, _, _ in pools)}
{_status_wrapper(module) if module.external_stacks else ""}
{"".join(_constants(*pool, module.alignment) for pool in pools)}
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
) -> Compiled:
    with room_explained():
        (work / "constants.bin").write_bytes(module.constants)
        for bank, constants in module.external.items():
            (work / f"in_{bank}.bin").write_bytes(constants)
        (work / "model.s").write_text(_source(assembly, module, float_abi), encoding="ascii")
    _add_member("model", cpu, work)
    with (work / "model.o").open("rb") as stream:
        elf = ELFFile(stream)
        sizes = {x.name: x["sh_size"] for x in elf.iter_sections() if x["sh_flags"] & SH_FLAGS.SHF_ALLOC}
        table = elf.get_section_by_name(".symtab")
        assert isinstance(table, SymbolTableSection)
        functions = {x.name: x["st_size"] for x in table.iter_symbols() if x.name in module.functions}
    sections = [Section(bank, "weights", 0) for bank in module.external]
    sections += [Section(bank, "code", 0) for bank in dict.fromkeys(module.hot_code.values())]
    return Compiled(
        (work / "libmodel.a").read_bytes(),
        sum(sizes.values()),
        worst_case_stack(assembly, module),
        functions,
        tuple(replace(each, size=sizes[each.name_in(module.name)]) for each in sections),
    )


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
