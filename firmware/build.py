"""Links a library with the agent and a board's start-up code."""

import io
import itertools
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from importlib import resources
from pathlib import Path

import jinja2
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import Symbol, SymbolTableSection

from tinykiln.boards import Board
from tinykiln.boards.board import GENERIC, HEADERS
from tinykiln.errors import InputError
from tinykiln.firmware.bases import bases_source, lone_arena, run_symbol
from tinykiln.firmware.boot_header import HEADER_SIZE, with_boot_header
from tinykiln.firmware.diagnosis import check_driver, check_hooks
from tinykiln.firmware.fit import check_fit
from tinykiln.firmware.host import host_image
from tinykiln.firmware.image import LAYER_COUNTER, FunctionSymbol, Image, LayerCode, Segment
from tinykiln.firmware.layout import Layout, lay_out
from tinykiln.firmware.npu_setup import calls_npu, check_npu, npu_macros
from tinykiln.targets.bases import ARENA, constants_in
from tinykiln.targets.export.templates import render
from tinykiln.targets.library import LAYER_MARK, Library
from tinykiln.targets.toolchain import run_zig, zig_target

SOURCES = Path(str(resources.files("tinykiln.firmware"))) / "c"
ARCH = SOURCES / "arch" / "arm"
"""The start-up code, the cycle counter and the linker script."""
AGENT_STACK = 288
"""The agent's frames under the model's, a compiler helper's above them, and an exception frame."""
FAULT_STACK = 192
TRACE_STACK = 128
TICK_STACK = 112
"""An exception frame with the FPU's registers, for the driver that counts cycles by interrupt."""
C_FLAGS = [
    *("-std=c11", "-Os", "-Wall", "-Wextra", "-Werror", "-ffreestanding", "-fno-builtin"),
    "-g",  # without it, zig strips the symbols too
    *("-ffunction-sections", "-fdata-sections", "-fno-unwind-tables", "-fno-asynchronous-unwind-tables"),
]


def build_image(library: Library, board: Board) -> Image:
    """The firmware for a board. An image that the board cannot hold is a BudgetError."""
    image = link_image(library, board)
    check_fit(board, library, image, "Use a smaller model, or a larger board (see `tinykiln boards`).")
    return image


def link_image(library: Library, board: Board, traced: bool = False) -> Image:
    """The firmware for a board, whether or not it fits. `traced` is for a library built with `trace`."""
    if board.is_host:
        return host_image(library, board)
    check_npu(library, board)
    if library.float_abi and not board.fpu:
        raise InputError(f"{board.name} has no FPU, which the library uses.", "Give --float-abi soft.")
    extra = traced * TRACE_STACK + (board.driver.name == GENERIC) * TICK_STACK
    stack = -(-(library.stack + AGENT_STACK + extra) // 8) * 8
    layer_counters = layer_counter_offsets(library) if traced else None
    layout = lay_out(library, board, layer_counters.stop if layer_counters else lone_arena(library), stack)
    with tempfile.TemporaryDirectory(prefix="tinykiln-") as folder:
        elf = _link(library, board, layout, layer_counters, Path(folder))
    return replace(_read_image(elf, library, board, layout), layer_counters=layer_counters)


def layer_counter_offsets(library: Library) -> range:
    start = -(-lone_arena(library) // 8) * 8
    return range(start, start + LAYER_COUNTER.size * (len(library.layers) + 2))


def _link(
    library: Library, board: Board, layout: Layout, layer_counters: range | None, folder: Path
) -> bytes:
    script = jinja2.Template((ARCH / "link.ld.j2").read_text(encoding="utf-8")).render(
        board=board,
        state=library.state,
        layout=layout,
        stack=layout.stack,
        fault_stack=FAULT_STACK,
        header=HEADER_SIZE if board.boot_header else 0,
        alignment=library.alignment,
    )
    agent = "probe_agent.c" if board.link == "probe" else "agent.c"
    sources = [ARCH / "startup.c", SOURCES / agent, SOURCES / "memory.c"]
    if board.driver.file:
        check_hooks(board.driver.file, [HEADERS, SOURCES])
    if board.driver.for_silicon:
        sources.append(ARCH / "cycles.c")
    defines: dict[str, int | str] = {**_board_macros(board)}
    if calls_npu(library):  # a library is the same for either driver, so the image always has ours
        sources.append(SOURCES / "npu_setup.c")
        defines |= npu_macros(library, board)
    macros = {
        "BOARD": ", ".join(f"(char){byte}" for byte in board.name.encode()),
        "DIGEST": ", ".join(map(str, library.digest)),
        "RESET": f"{library.name}_reset",
        "RUN": run_symbol(library),
        "ARENA_SIZE": layout.arenas[0].size,
        "GUARDS": int(layout.has_guards),
        "HOT_CODE": int(layout.code is not None),
        "BASES": len(library.bases),
    }
    if library.bases:
        (folder / "bases.c").write_text(bases_source(library, library.arenas), encoding="utf-8")
        sources.append(Path("bases.c"))
    if layout.has_guards:
        guards = render(__package__, "c/guards.c.j2", library, layout=layout)
        (folder / "guards.c").write_text(guards, encoding="utf-8")
        sources.append(Path("guards.c"))
    if layer_counters:
        sources.append(SOURCES / "trace.c")
        macros |= {
            "RUN": "kiln_traced_run",
            "MODEL_RUN": macros["RUN"],
            "TRACE": f"{library.name}_trace",
            "LAYERS": len(library.layers),
            "COUNTERS_OFFSET": layer_counters.start,
        }
    (folder / "link.ld").write_text(script, encoding="utf-8")
    (folder / "library.a").write_bytes(library.archive)
    command: list[str | Path] = [
        *("cc", *zig_target(library.cpu, library.float_abi), *C_FLAGS),
        *(f"-I{SOURCES}", f"-I{SOURCES / 'npu'}", f"-I{HEADERS}"),
        *_without_folders(board),
        # Not a generated header: zig's cache would take that of a build running elsewhere for this one's.
        *(f"-DTARGET_{name}={value}" for name, value in macros.items()),
        *(f"-D{name}={value}" for name, value in defines.items()),
        *sources,
        *board.driver.sources,
        *("library.a", "-o", "firmware.elf"),
        *("-Wl,--gc-sections", "-Wl,-T,link.ld", "-Wl,-e,kiln_on_reset"),
    ]
    try:
        run_zig(*command, "-nostdlib", cwd=folder)
    except RuntimeError as error:
        check_driver(board, str(error), has_helpers=False)
        # The library calls arithmetic helpers. zig takes seconds to build them, once for each CPU.
        try:
            run_zig(*command, cwd=folder)
        except RuntimeError as error:
            check_driver(board, str(error), has_helpers=True)
            raise
    return with_boot_header((folder / "firmware.elf").read_bytes(), board)


def _without_folders(board: Board) -> list[str]:
    """Flags that keep this machine's folders out of the debug information, so the ELF file is repeatable."""
    names = {source.parent: "driver" for source in board.driver.sources}
    names |= {SOURCES: "agent", HEADERS: "include", Path(str(resources.files("ziglang"))): "ziglang"}
    return [
        "-fdebug-compilation-dir=.",
        *(f"-ffile-prefix-map={path}={name}" for path, name in names.items()),
    ]


def _board_macros(board: Board) -> dict[str, int]:
    by_probe = board.link == "probe"
    fast_baud = None if by_probe else board.fast_baud
    macros = {"CLOCK_HZ": board.clock_hz, "BAUD": board.baud, "FAST_BAUD": fast_baud or board.baud}
    macros["KILN_PROBE_LINK"] = int(by_probe)
    return {name: value for name, value in macros.items() if value} | board.driver.defines


def _read_image(linked: bytes, library: Library, board: Board, layout: Layout) -> Image:
    elf = ELFFile(io.BytesIO(linked))
    table = elf.get_section_by_name(".symtab")
    assert isinstance(table, SymbolTableSection)
    symbols = list(table.iter_symbols())
    address = {symbol.name: symbol["st_value"] for symbol in symbols}
    contents = {section.name: section.data() for section in elf.iter_sections("SHT_PROGBITS")}

    vectors = Segment(board.boot_address, contents[".vectors"])
    boots_from_flash = vectors.address == board.flash.origin
    text = elf.get_section_by_name(".text")
    assert text is not None
    head = (vectors.data if boots_from_flash else b"").ljust(text["sh_addr"] - board.flash.origin, b"\xff")
    functions = tuple(
        FunctionSymbol(symbol.name, range(_start(symbol), _start(symbol) + symbol["st_size"]))
        for symbol in symbols
        if symbol["st_info"]["type"] == "STT_FUNC"
    )
    objects = {ARENA: address["kiln_arena"], "state": address.get("kiln_state", 0)}
    objects["constants"] = address.get(f"{library.name}_constants", 0)
    objects |= {base.name: address[f"kiln_{base.name}"] for base in library.bases}
    weights = (constants_in(section.bank) for section in library.sections if section.holds == "weights")
    objects |= {base: address[f"{library.name}_{base}"] for base in weights}
    banks = {name: bank for name, bank in board.banks.items() if name in layout.homes.values()}
    code = contents.get(".code", b"")
    objects |= {"rtt": address["kiln_rtt"]} if board.link == "probe" else {}
    return Image(
        flash=Segment(board.flash.origin, head + contents[".text"] + contents.get(".data", b"") + code),
        vectors=None if boots_from_flash else vectors,
        digest=library.digest,
        ram=address["kiln_ram_end"] - board.ram.origin,
        stack=range(address["kiln_stack"], address["kiln_stack_end"]),
        functions=functions,
        layers=_layer_code(symbols, library, functions),
        objects=objects | ({"npu": board.npu.base} if board.npu and library.npu else {}),
        elf=linked,
        npu=library.npu.name if library.npu else None,
        uses_fpu=library.float_abi is not None,
        banks={name: address[f"kiln_end_of_{name}"] - bank.origin for name, bank in banks.items()},
        homes=layout.homes,
        external=tuple(
            Segment(bank.origin, contents[f".bank.{name}"])
            for name, bank in banks.items()
            if bank.kind == "flash"
        ),
        hot_code=Segment(address["kiln_code"], code) if code else None,
    )


def _start(symbol: Symbol) -> int:
    return int(symbol["st_value"]) & ~1


def _layer_code(
    symbols: list[Symbol], library: Library, functions: Sequence[FunctionSymbol]
) -> tuple[LayerCode, ...]:
    marks = sorted(
        (_start(symbol), int(symbol.name.removeprefix(LAYER_MARK).partition("_")[0]))
        for symbol in symbols
        if symbol.name.startswith(LAYER_MARK)
    )
    names = [f"{index} {layer.name!r} ({layer.operator})" for index, layer in enumerate(library.layers)]
    end = next((each.addresses.stop for each in functions if marks and marks[0][0] in each.addresses), 0)
    spans = itertools.pairwise([*marks, (end, 0)])
    return tuple(LayerCode(names[index], range(start, stop)) for (start, index), (stop, _) in spans)
