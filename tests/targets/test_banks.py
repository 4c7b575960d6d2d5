"""Several memories: planning across banks, the library that results, and boards that have them."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

import tinykiln
from support import application, cores, needs, npu_boards, random_loops
from support.branching_graphs import random_branching_graph
from support.example import MODEL
from support.random_graphs import random_network
from tinykiln.boards import find_board
from tinykiln.device.connect import connect
from tinykiln.errors import BoardError, BudgetError, InputError
from tinykiln.firmware.build import build_image
from tinykiln.flows.options import Options
from tinykiln.flows.validation.compare import run_and_compare
from tinykiln.formats import seeded_samples
from tinykiln.targets.backends.lookup import target_for
from tinykiln.targets.banks import Bank
from tinykiln.targets.compiler import simplified_for
from tinykiln.targets.options import BuildOptions
from tinykiln.targets.packages.manifest import read_library
from tinykiln.targets.plan.bank_planner import planner_for
from tinykiln.targets.plan.checker import BrokenPlanError, check_plan
from tinykiln.targets.plan.choice import Chooser
from tinykiln.targets.plan.ordering import order_layers
from tinykiln.targets.plan.relayout import lay_out

slow = pytest.mark.slow
BANKED = """
[banks.tcm]
origin = 0x1000_0000
size = "{tcm}"
reach = ["data"]

[banks.itcm]
origin = 0x0000_0000
size = "8K"
reach = ["code"]

[banks.qspi]
kind = "flash"
origin = 0x9000_0000
size = "1M"
wait_states = 20
"""


def board_file(folder, text, parent="virtual-m4"):
    (folder / "banked.toml").write_text(f'format = 1\nextends = "{parent}"\n{text}')
    return folder / "banked.toml"


def program_of(graph, cpu="cortex-m4"):
    options = BuildOptions(cores.find_core(cpu))
    graph = simplified_for(graph, options)
    return lay_out(graph, order_layers(graph), Chooser(target_for(options), 1))


def random_banks(rng, plan):
    """Between them they hold a little or much more than this plan, and one holds its largest buffer."""
    shares = rng.dirichlet(np.ones(rng.integers(2, 5))) * plan.arena * rng.uniform(1.05, 2)
    sizes = [int(share) + 64 for share in shares]
    sizes[np.argmax(sizes)] = max(*sizes, *(size + 16 for size in plan.sizes.values()))
    return tuple(Bank(f"bank{index}", size, index) for index, size in enumerate(sizes))


def assert_exact(graph, library, board):
    image = build_image(library, board := find_board(board))
    with connect(board, image) as agent:
        result = run_and_compare(
            agent, image, library, graph, seeded_samples(graph, 2), lambda _: None, False
        )
    assert (result.samples, result.mismatches) == (2, 0), result


@pytest.mark.slow
@pytest.mark.parametrize("seed", cores.seeds(2))
def test_a_plan_over_random_banks_is_sound_and_fits_where_one_bank_alone_would(seed):
    rng = np.random.default_rng(seed)
    program = program_of(random_branching_graph(rng))
    least = planner_for(program, ()).smallest()
    banks = random_banks(rng, least)
    plan = planner_for(program, banks).fastest()
    check_plan(plan)
    assert len(plan.arenas) == len(banks)
    if max(bank.size for bank in banks) >= least.arena:
        assert all(size <= bank.size for size, bank in zip(plan.arenas, banks, strict=True))


@slow
@pytest.mark.parametrize("seed", cores.seeds(2))
def test_random_graphs_run_over_random_banks(seed):
    rng = np.random.default_rng(100 + seed)
    board = ("host", "virtual-m4", "virtual-m0", "mps3-an547")[seed % 4]
    graph = random_loops.random_program(rng, variables=1)[0] if seed % 3 == 1 else random_branching_graph(rng)
    cpu = find_board(board).cpu
    least = planner_for(program_of(graph, cpu), ()).smallest()
    banks = random_banks(rng, least)
    try:
        library = cores.build(graph, cpu, memory=banks)
    except BudgetError:
        banks = (*banks[:-1], replace(banks[-1], size=least.arena))
        library = cores.build(graph, cpu, memory=banks)
    assert all(size <= bank.size for size, bank in zip(library.arenas.values(), banks, strict=True))
    assert_exact(graph, library, board)


def test_the_checker_finds_a_buffer_that_lies_across_two_banks():
    plan = planner_for(program_of(random_network(np.random.default_rng(0))), ()).fastest()
    largest = max(plan.sizes, key=plan.sizes.get)
    border = plan.offsets[largest] + plan.sizes[largest] // 2
    with pytest.raises(BrokenPlanError, match="outside the arena"):
        check_plan(replace(plan, arenas=(border, plan.arena - border)))


@slow
def test_resnet_runs_depth_first_in_two_small_banks():
    model = needs.corpus() / "models" / "mlperf_resnet_int8.tflite"
    result = tinykiln.deploy(model, memory=["fast=8K", "slow=12K"], samples=1)
    fast, other = result.banks
    assert (result.verdict, fast.bank, other.bank) == ("pass", "fast", "slow")
    assert (fast.size <= 8192, other.size <= 12288) == (True, True)
    assert any(layer.ring_rows for layer in result.inspection.layers)


@slow
def test_one_bank_changes_nothing():
    graph = random_network(np.random.default_rng(1))
    plain, banked = (cores.build(graph, "cortex-m4", memory=x) for x in ((), (Bank("ram", 1 << 20),)))
    assert plain.files == banked.files


@slow
def test_what_cannot_fit_is_refused_with_the_banks_and_the_peak():
    with pytest.raises(BudgetError, match=r"banks a \(64 bytes\), b \(64 bytes\)\. .* The peak is at"):
        tinykiln.inspect_model(MODEL, cpu="cortex-m4", memory={"a": 64, "b": 64})


@slow
def test_a_folder_with_every_kind_of_bank_links_with_gcc_and_validates_again(tmp_path):
    board, folder = board_file(tmp_path, BANKED.format(tcm="4K")), tmp_path / "out"
    whole = tinykiln.inspect_model(MODEL, board=board)
    banks = {"memory": {"tcm": whole.arena // 2, "ram": "64K"}, "code_memory": "itcm"}
    banks["flash_memory"] = f"flash={whole.flash - 500},qspi"
    built = tinykiln.compile_model(MODEL, board=board, output=folder, self_test=True, agent=True, **banks)
    assert {(each.holds, each.bank) for each in built.banks if each.size > 16} == {
        *(("arena0", "tcm"), ("arena1", "ram"), ("weights", "qspi"), ("code", "itcm"))
    }
    header = (folder / "model.h").read_text()
    assert "int model_run_arenas(void *arena0, void *arena1, void *state);" in header
    assert "MODEL_ARENA_SIZE" not in header
    assert re.search(r"MODEL_INPUT0_ARENA \d\n", header)
    assert json.loads((folder / "model.json").read_text())["format"] == 2

    (example,) = folder.glob("examples/**/*.c")
    elf = application.build(folder, "cortex-m4", "soft", example, folder / "model_agent.c")
    assert application.run(elf, "cortex-m4") == 0
    application.call("cc", "-Wall", "-Wextra", "-Werror", "-I.", example, "portable/model.c", cwd=folder)
    application.call(str(folder / "a.out"))
    image = build_image(read_library(folder), find_board(board))
    assert (image.hot_code.address, [each.address for each in image.external]) == (0, [0x9000_0000])
    assert tinykiln.validate(folder, board=board, samples=2).verdict == "pass"


@slow
def test_a_board_spills_by_itself_and_the_fast_bank_saves_cycles(tmp_path):
    whole = tinykiln.inspect_model(MODEL, board="virtual-m4")
    banks = BANKED.format(tcm=whole.arena * 3 // 4)
    board = board_file(tmp_path, f"ram.wait_states = 2\n{banks}")
    split, slow_alone = (tinykiln.profile(MODEL, board=board, memory=x) for x in (None, "ram"))
    assert [each.bank for each in split.inspection.banks] == ["tcm", "ram"]
    assert sum(x.cost for x in split.layers) < 0.9 * sum(x.cost for x in slow_alone.layers)


@slow
def test_weights_that_the_flash_cannot_hold_go_to_external_flash(tmp_path):
    whole = tinykiln.inspect_model(MODEL, board="virtual-m4")
    board = board_file(tmp_path, f"flash.size = {whole.flash + 1500}\n{BANKED.format(tcm='64K')}")
    result = tinykiln.deploy(MODEL, board=board, samples=2)
    assert (result.verdict, result.replanned) == ("pass", False)
    assert [each.bank for each in result.banks] == ["tcm", "qspi"]
    assert result.cycles > 1.1 * whole.estimated_cycles


@slow
@pytest.mark.parametrize("banks", ["", BANKED.format(tcm="64K")], ids=["in one ram", "in two banks"])
def test_a_write_past_the_end_of_an_arena_is_caught(banks, tmp_path):
    graph = random_network(np.random.default_rng(1))
    library = cores.build(graph, "cortex-m4", memory=(Bank("tcm", 1 << 15), Bank("ram", 1 << 15)))
    (first, second) = library.bases
    ports = max(port.offset + port.size for port in (*library.inputs, *library.outputs))
    assert ports <= first.size - 32
    shrunk = replace(library, bases=(replace(first, size=first.size - 32), second))
    with pytest.raises(BoardError, match="wrote past the end"):
        assert_exact(graph, shrunk, board_file(tmp_path, banks))


@slow
def test_an_npu_s_jobs_keep_to_the_banks_that_it_reaches(tmp_path):
    tables = "".join(f'[banks.b{i}]\norigin = {0x1000_0000 + (i << 20)}\nsize = "64K"\n' for i in range(3))
    board = board_file(tmp_path, tables.replace("[banks.b1]", 'reach = ["data"]\n[banks.b1]'), "virtual-u55")
    graph = random_network(np.random.default_rng(2))
    banks = (Bank("b0", 1 << 16, dma=False), Bank("b1", 64, 1), Bank("b2", 1 << 16, 2), Bank("ram", 64, 3))
    library = npu_boards.build(graph, memory=banks)
    assert library.arenas["arena2"] >= library.npu.regions[0].scratch
    assert_exact(graph, library, board)


@slow
@pytest.mark.parametrize(("name", "start"), [("nucleo-h743zi", 0x2000_0000), ("nucleo-f429zi", 0x1000_0000)])
def test_a_built_in_board_puts_a_lone_arena_in_its_fastest_bank(name, start, tmp_path):
    tinykiln.compile_model(MODEL, board=name, firmware=True, output=tmp_path)
    with (tmp_path / "firmware.elf").open("rb") as stream:
        (arena,) = ELFFile(stream).get_section_by_name(".symtab").get_symbol_by_name("kiln_arena")
    assert arena["st_value"] == start
    assert "int model_run(void *arena, void *state);" in (tmp_path / "model.h").read_text()


@pytest.mark.parametrize(
    "given",
    [
        ["fast=8K", "slow=12K"],
        " FAST = 8 KiB, Slow=0x3000",
        "fast=8k;slow=12288",
        {"fast": 8192, "slow": "12K"},
    ],
)
def test_banks_are_read_as_people_type_them(given):
    assert Options.parse("compile", {"memory": given}).build.memory == (
        Bank("fast", 8192),
        Bank("slow", 12288),
    )


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"memory": "8K"}, "cannot be '8K'"),
        ({"memory": "fast=big"}, "size of fast"),
        ({"memory": "fast=8"}, "only 8 bytes"),
        ({"memory": "a=1K,A=2K"}, "twice"),
        ({"memory": "a=1K,b=1K,c=1K,d=1K,e=1K"}, "5 banks"),
        ({"memory": "fast"}, "has no size"),
        ({"memory": "dtcm=129K"}, "has only 131,072"),
        ({"memory": "itcm=8K"}, "cannot hold arenas"),
        ({"code_memory": "dtcm"}, "cannot hold code"),
        ({"flash_memory": "ram"}, "cannot hold weights"),
    ],
)
def test_a_bad_bank_is_refused(keywords, message):
    with pytest.raises(InputError, match=message):
        tinykiln.inspect_model(MODEL, board="nucleo-h743zi", **keywords)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('banks.x = { origin = 0x2000_0400, size = "1K" }', "ram and banks.x overlap"),
        ('banks.ram = { origin = 0x1000_0000, size = "1K" }', "name of the table ram"),
        ('banks.x = { origin = 0x1000_0000, size = "1K", reach = ["gpu"] }', "banks.x.reach"),
        ('banks.x = { origin = 0x1000_0000, size = "1K", kind = "flash", reach = ["code"] }', "only weights"),
    ],
)
def test_a_bad_bank_in_a_board_file_is_refused(text, message, tmp_path):
    with pytest.raises(InputError, match=message):
        find_board(board_file(tmp_path, text))


@pytest.mark.parametrize("text", ['ram = { origin = 0x2000_0000, size = "128K" }', 'ram.size = "64K"'])
def test_a_file_with_a_memory_map_of_its_own_inherits_no_banks(text, tmp_path):
    board = find_board(board_file(tmp_path, text, "nucleo-h743zi"))
    assert (board.banks, board.ram.wait_states) == ({}, 0)
    assert list(find_board(board_file(tmp_path, "clock_hz = 400_000_000", "nucleo-h743zi")).banks) == [
        "dtcm",
        "itcm",
    ]
