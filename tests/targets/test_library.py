"""The exported library keeps its contract with the firmware that links it."""

import re
import subprocess

import numpy as np
import pytest

from support import cores, needs
from support import random_graphs as draw
from tinykiln import ops
from tinykiln.cores import CORES
from tinykiln.graph import Graph, Quantization


@pytest.fixture(scope="module")
def network():
    graph = draw.random_network(np.random.default_rng(3))
    graph.inputs[0].annotations["name"] = "*/ #error hostile \\\n??/"
    return graph


def gnu(tool, *arguments, cwd):
    command = [needs.program(f"arm-none-eabi-{tool}"), *arguments]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("cpu", CORES)
def test_symbols_are_prefixed_and_nothing_is_writable(network, cpu, tmp_path):
    cores.write_files(cores.build(network, cpu, name="kws"), tmp_path)
    symbols = re.findall(r"^[0-9a-f ]{8} (\w) (\S+)$", gnu("nm", "libkws.a", cwd=tmp_path), re.MULTILINE)
    assert {name for kind, name in symbols if kind.isupper() and kind != "U"} == {
        "kws_run",
        "kws_reset",
        "kws_constants",
    }
    assert all(re.match("mem|__aeabi_", name) for kind, name in symbols if kind == "U")
    assert {kind.lower() for kind, _ in symbols} <= set("tru")


@pytest.mark.slow
@pytest.mark.parametrize("language", ["c", "c++"])
@pytest.mark.parametrize("abi", ["soft", "softfp", "hard"])
def test_an_integer_library_links_under_every_float_abi(network, abi, language, tmp_path):
    cores.write_files(cores.build(network, "cortex-m4", name="kws"), tmp_path)
    (tmp_path / "main.c").write_text(
        '#include "kws.h"\n'
        "static uint8_t arena[KWS_ARENA_SIZE];\n"
        "int main(void) {\n"
        "    kws_reset(0);\n"
        "    return kws_run(arena, 0) + (int)(*kws_output0(arena) * KWS_OUTPUT0_SCALE);\n"
        "}\n"
    )
    flags = f"-mcpu=cortex-m4 -mfloat-abi={abi} -Wall -Wextra -Werror -pedantic -nostartfiles -fno-exceptions"
    flags += " -Wl,-e,main,-z,noexecstack"
    gnu("gcc", *flags.split(), "-x", language, "main.c", "-x", "none", "libkws.a", cwd=tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(("abi", "uses_vectors"), [(None, True), ("softfp", True), ("soft", False)])
def test_helium_follows_the_float_abi(network, abi, uses_vectors, tmp_path):
    cores.write_files(cores.build(network, "cortex-m55", float_abi=abi), tmp_path)
    tags = gnu("readelf", "-A", "libmodel.a", cwd=tmp_path)
    assert ("Tag_MVE_arch" in tags) == uses_vectors
    assert ("VFP registers" in tags) == (abi is None)


@pytest.mark.slow
@pytest.mark.parametrize("goal", ["speed", "ram"])
def test_the_same_model_gives_the_same_bytes(network, goal):
    first, second = (cores.build(network, "cortex-m4", optimize=goal) for _ in range(2))
    assert first.files == second.files


def test_layers_of_one_shape_share_a_kernel(tmp_path):
    rng = np.random.default_rng(0)
    graph = draw.random_layer("FULLY_CONNECTED", rng)
    x = draw.add_fully_connected(graph, graph.outputs[0], rng, channels=32)
    first = draw.add_fully_connected(graph, x, rng, channels=32).node
    x = first.output
    for _ in range(4):
        x = graph.add(first.op, x, *first.inputs[1:], quantization=first.output.quantization)
    graph.outputs = [x]
    cores.write_files(cores.build(graph, "cortex-m4", remove_dead_channels=False), tmp_path)
    assert gnu("nm", "libmodel.a", cwd=tmp_path).count("fully_connected") <= 4


@pytest.mark.slow
@pytest.mark.parametrize("cpu", cores.CORES)
def test_the_steps_of_an_unrolled_loop_share_their_weights(cpu):
    rng, graph = np.random.default_rng(1), Graph()
    first = draw.add_fully_connected(
        graph, draw.add_input(graph, (1, 96), rng), rng, channels=96, per_channel=False
    )
    x, (_, weights, bias) = first, first.node.inputs
    for step in range(12):
        scales = Quantization.per_tensor(first.type.scale * 3 ** (step % 2), step)
        x = graph.add(
            ops.FullyConnected(), x, weights, graph.add_constant(bias.value + step), quantization=scales
        )
        graph.outputs.append(x)
    library = cores.build(graph, cpu, remove_dead_channels=False, optimize="flash")
    assert library.flash < 3 * weights.value.size
    cores.assert_exact(graph, library, [draw.random_inputs(graph, rng)])
