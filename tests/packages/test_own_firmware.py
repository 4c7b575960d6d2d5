"""Libraries inside firmware that GCC and clang build, run under QEMU."""

import re
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from support import cores, float_graphs, needs
from support import random_graphs as draw
from support.application import LINK, SOURCES, STRICT, attempt, build, call, export, run
from support.example import MODEL
from tinykiln import ops
from tinykiln.cores import CORES
from tinykiln.formats import load_model
from tinykiln.graph import Graph
from tinykiln.targets.backends.arm.requirements import cores_that_run
from tinykiln.targets.export.header import write_header
from tinykiln.targets.export.self_test import with_self_test

SAMPLES = 3


@cache
def graph_of(name):
    if name == "kws":
        return load_model(MODEL)
    rng, graph = np.random.default_rng(5), Graph()
    x = draw.add_conv(graph, draw.add_input(graph, (1, 6, 6, 4), rng), rng, channels=8)
    graph.outputs = [draw.add_fully_connected(graph, draw.add_depthwise(graph, x, rng), rng, channels=7)]
    return graph


@cache
def library_of(name, cpu):
    return cores.build(graph_of(name), cpu, name=name)


def two_models(folder, cpu):
    text = f'#include <string.h>\n#include "kws.h"\n#include "wake.h"\n#define SAMPLES {SAMPLES}\n'
    for name in ("kws", "wake"):
        rng, graph = np.random.default_rng(0), graph_of(name)
        inputs = [draw.random_inputs(graph, rng) for _ in range(SAMPLES)]
        outputs = [ops.execute(graph, sample) for sample in inputs]
        assert len({value.tobytes() for (value,) in outputs}) > 1
        for side, samples in (("inputs", inputs), ("outputs", outputs)):
            rows = ",".join("{" + ",".join(map(str, value.tobytes())) + "}" for (value,) in samples)
            text += f"static const uint8_t {name}_{side}[][{samples[0][0].nbytes}] = {{{rows}}};\n"
    export(folder, library_of("kws", cpu), library_of("wake", cpu))
    (folder / "samples.h").write_text(text)
    return folder


def toolchain(compiler, core):
    """CMake's settings. Clang borrows newlib and the helpers from GCC."""
    flags, settings = [*core, *STRICT], {"CMAKE_EXE_LINKER_FLAGS": " ".join([*LINK, "-nostdlib"])}
    runtime = [
        call("arm-none-eabi-gcc", *core, f"-print-file-name={name}") for name in ("libc.a", "libgcc.a")
    ]
    programs = ("arm-none-eabi-gcc", "arm-none-eabi-g++")
    if compiler == "clang":
        needs.program("ld.lld")
        found = attempt("arm-none-eabi-gcc", "-M", "-include", "string.h", "-xc", SOURCES / "start.c").stdout
        headers = Path(re.search(r"(\S+)/string\.h", found)[1]).resolve()
        flags += ["--target=arm-none-eabi", "-fshort-enums", f"-isystem{headers}"]
        settings["CMAKE_EXE_LINKER_FLAGS"] += " -Qunused-arguments"
        programs = ("clang", "clang++")
    for language, program, more in zip(("C", "CXX"), programs, ("", " -fno-exceptions"), strict=True):
        settings[f"CMAKE_{language}_COMPILER"] = needs.program(program)
        settings[f"CMAKE_{language}_COMPILER_WORKS"] = "ON"
        settings[f"CMAKE_{language}_FLAGS"] = " ".join(flags) + more
    return settings | {
        "CMAKE_SYSTEM_NAME": "Generic",
        "CMAKE_TRY_COMPILE_TARGET_TYPE": "STATIC_LIBRARY",
        "RUNTIME": ";".join(path.strip() for path in runtime),
    }


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_cmake_projects_in_c_and_cxx_share_an_arena_between_two_models(compiler, tmp_path):
    settings = toolchain(compiler, ["-mcpu=cortex-m4", "-mfloat-abi=hard"])
    settings["MODELS"] = two_models(tmp_path / "my models", "cortex-m4")
    call("cmake", "-S", SOURCES, "-B", tmp_path / "build", *(f"-D{k}={v}" for k, v in settings.items()))
    call("cmake", "--build", tmp_path / "build")
    assert [run(tmp_path / "build" / program, "cortex-m4") for program in ("in_c", "in_cxx")] == [0, 0]


@pytest.mark.parametrize("abi", ["soft", "softfp", "hard"])
def test_an_integer_library_runs_under_every_float_abi(abi, tmp_path):
    elf = build(two_models(tmp_path, "cortex-m4"), "cortex-m4", abi, SOURCES / "shared_arena.c")
    assert run(elf, "cortex-m4") == 0


def test_a_linker_script_places_the_code_and_the_weights(tmp_path):
    elf = build(two_models(tmp_path, "cortex-m4"), "cortex-m4", "soft", SOURCES / "shared_arena.c")
    symbols = re.findall(r"(\w+) \w (\w+_(?:run|constants))$", call("arm-none-eabi-nm", elf), re.MULTILINE)
    assert {name for address, name in symbols if int(address, 16) >= 256 << 10} == {
        "kws_run",
        "kws_constants",
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cpu", "core"), [("cortex-m0", "cortex-m4"), ("cortex-m4",) * 2, ("cortex-m55",) * 2]
)
def test_a_model_stays_exact_and_within_its_stack_while_another_interrupts_it(cpu, core, tmp_path):
    assert run(build(two_models(tmp_path, cpu), core, "hard", SOURCES / "preempted.c"), core) == 0


@pytest.mark.slow
def test_too_small_a_stack_is_noticed(tmp_path):
    library = library_of("kws", "cortex-m4")
    two_models(tmp_path, "cortex-m4")
    (tmp_path / "kws.h").write_text(write_header(replace(library, stack=library.stack - 32)))
    assert run(build(tmp_path, "cortex-m4", "hard", SOURCES / "preempted.c"), "cortex-m4") == 2


@cache
def float_graph():
    rng, graph = np.random.default_rng(2), Graph()
    x = float_graphs.conv(
        graph, float_graphs.float_input(graph, (1, 5, 5, 3)), 5, rng, activation=ops.Activation.NONE
    )
    graph.outputs = [x, float_graphs.conv(graph, x, 3, rng)]
    return graph


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cpu", "abi", "language", "floats"),
    [
        ("cortex-m0plus", "soft", "c", False),
        ("cortex-m4", "hard", "c++", False),
        ("cortex-m55", "hard", "c", True),
    ],
)
def test_the_example_passes_its_self_test_until_the_weights_are_damaged(cpu, abi, language, floats, tmp_path):
    layouts = {"input_layout": "bchw", "output_layout": "nhcwb16"} if floats else {}
    library = cores.build(
        float_graph() if floats else graph_of("wake"), cpu, name="kws", self_test=True, **layouts
    )
    example = export(tmp_path, library) / "examples" / "kws" / "main.c"
    elf = build(tmp_path, cpu, abi, "-fno-exceptions", "-x", language, example)
    assert run(elf, cpu) == 0
    call("arm-none-eabi-objcopy", "--dump-section", ".weights=weights.bin", elf, cwd=tmp_path)
    weights = (tmp_path / "weights.bin").read_bytes()
    elf.write_bytes(elf.read_bytes().replace(weights, bytes(len(weights))))
    assert run(elf, cpu) == 1


@pytest.mark.sampled
@pytest.mark.parametrize(("error", "status"), [(0.0009, 0), (0.0011, 1), (-0.0009, 0), (-0.0011, 1)])
def test_the_self_test_holds_floats_to_the_bound(error, status, tmp_path):
    def scaled(factor):
        graph = Graph()
        x = float_graphs.float_input(graph, (1, 9))
        graph.outputs = [graph.add(ops.Mul(), x, float_graphs.constant(graph, np.full((1, 9), factor)))]
        return graph

    library = with_self_test(cores.build(scaled(-3 * (1 + error)), "cortex-m4"), scaled(-3))
    example = export(tmp_path, library) / "examples" / "model" / "main.c"
    assert run(build(tmp_path, "cortex-m4", "hard", example), "cortex-m4") == status


def test_an_unused_self_test_costs_nothing(tmp_path):
    plain, images = library_of("wake", "cortex-m4"), []
    for library in (plain, with_self_test(plain, graph_of("wake"))):
        (two_models(tmp_path, "cortex-m4") / "libwake.a").write_bytes(library.archive)
        images.append(build(tmp_path, "cortex-m4", "soft", SOURCES / "shared_arena.c").read_bytes())
    assert images[0] == images[1]


def compile_header(folder, compiler, *flags):
    target = ["--target=arm-none-eabi"] if compiler == "clang" else []
    return attempt(
        compiler, *target, *flags, "-ffreestanding", *STRICT, "-include", "kws.h", "-c", "main.c", cwd=folder
    )


def header_for(folder, cpu, float_abi, floats=False):
    library = replace(
        library_of("kws", "cortex-m4"), cpu=CORES[cpu], float_abi=float_abi, computes_floats=floats
    )
    (folder / "kws.h").write_text(write_header(library))
    (folder / "main.c").write_text("int main(void) { return kws_run(0, 0); }\n")
    return library


@pytest.mark.sampled
@pytest.mark.parametrize("compiler", ["arm-none-eabi-gcc", "clang"])
@pytest.mark.parametrize(
    ("cpu", "float_abi", "core", "abi", "lack"),
    [
        ("cortex-m3", None, "cortex-m0plus", "soft", "needs Thumb-2"),
        ("cortex-m3", None, "cortex-m23", "soft", "needs Thumb-2"),
        ("cortex-m4", None, "cortex-m3", "soft", "needs the DSP"),
        ("cortex-m33", None, "cortex-m33+nodsp", "soft", "needs the DSP"),
        ("cortex-m4", "hard", "cortex-m4", "softfp", "hard float ABI"),
        ("cortex-m4", "softfp", "cortex-m4", "hard", "softfp float ABI"),
        ("cortex-m4", "softfp", "cortex-m4", "soft", "needs an FPU"),
        ("cortex-m7", "hard", "cortex-m4", "hard", "needs an FPv5"),
        ("cortex-m55", "hard", "cortex-m33", "hard", "needs Helium"),
        ("cortex-m55", None, "cortex-m33", "soft", "needs Armv8.1-M"),
    ],
)
def test_the_wrong_core_or_abi_fails_with_the_reason(compiler, cpu, float_abi, core, abi, lack, tmp_path):
    header_for(tmp_path, cpu, float_abi)
    done = compile_header(tmp_path, compiler, f"-mcpu={core}", f"-mfloat-abi={abi}")
    assert done.returncode != 0
    assert re.search(f"libkws.a was compiled for {cpu} .*{lack}", done.stderr), done.stderr


@pytest.mark.sampled
@pytest.mark.parametrize("compiler", ["arm-none-eabi-gcc", "clang"])
@pytest.mark.parametrize(
    ("cpu", "float_abi", "count"),
    [
        ("cortex-m0", None, 8),
        ("cortex-m33", None, 5),
        ("cortex-m33", "hard", 4),
        ("cortex-m85", None, 2),
        ("cortex-m85", "softfp", 2),
    ],
)
def test_any_core_with_the_instructions_is_accepted(compiler, cpu, float_abi, count, tmp_path):
    able = cores_that_run(header_for(tmp_path, cpu, float_abi, floats=True))
    assert len(able) == count
    for core in {each.name.replace("m85", "m55") for each in able}:  # Debian's compilers predate the M85
        done = compile_header(tmp_path, compiler, f"-mcpu={core}", f"-mfloat-abi={float_abi or 'soft'}")
        assert done.returncode == 0, done.stderr


def test_the_header_compiles_where_no_cortex_m_is_named(tmp_path):
    header_for(tmp_path, "cortex-m55", "hard")
    assert "KWS_ARENA_SIZE" in call("arm-none-eabi-gcc", "-E", "-dM", "kws.h", cwd=tmp_path)
    call("clang", *STRICT, "-pedantic", "-include", "kws.h", "-c", "main.c", cwd=tmp_path)
