"""Vela's settings, and its child process."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from support import npu_boards, random_graphs
from support.example import MODEL
from tinykiln.errors import InputError, UnsupportedError
from tinykiln.targets.ethos_u import vela as client
from tinykiln.targets.ethos_u.partition import Partition
from tinykiln.targets.ethos_u.settings import read_settings
from tinykiln.targets.ethos_u.target import find_npu
from tinykiln.targets.ethos_u.vela import Aim

VENDOR = """\
; A vendor's file
[System_Config.Base]
core_clock=400e6
axi0_port=Sram
axi1_port=OffChipFlash
Sram_clock_scale=1.0
Sram_burst_length=32
OffChipFlash_clock_scale=0.01
OffChipFlash_burst_length=128
OffChipFlash_read_latency=300

[System_Config.Slow]
inherit=System_Config.Base
core_clock=160e6

[Memory_Mode.Small]
const_mem_area=Axi1
arena_mem_area=Axi0
cache_mem_area=Axi0
arena_cache_size=1000
"""


def vendor_file(folder, text=VENDOR):
    path = folder / "my vendor's settings.ini"
    path.write_bytes(text.encode())
    return path


@pytest.mark.parametrize("name", ["ethos-u55-128", " Ethos_U55_128", "u55-128"])
def test_an_npu_has_several_spellings(name):
    assert find_npu(name).name == "ethos-u55-128"


@pytest.mark.parametrize(
    ("name", "cause"),
    [("ethos-u85", "ethos-u85-2048"), ("u65", "a size"), ("x", "no NPU")],
)
def test_other_npus_are_refused(name, cause):
    with pytest.raises(InputError, match=cause):
        find_npu(name)


@pytest.mark.slow
@pytest.mark.parametrize("npu", ["ethos-u65-512", "ethos-u85-2048"])
def test_jobs_are_those_of_velas_command_line(tmp_path, npu):
    config = vendor_file(tmp_path)
    flags = f"--accelerator-config {npu} --system-config Slow --memory-mode Small --output-format raw"
    command = [sys.executable, "-m", "ethosu.vela", MODEL, "--config", config, "--output-dir", tmp_path]
    subprocess.run([*command, *flags.split()], check=True, capture_output=True)
    with npu_boards.vela(npu, vela_config=config, system_config="Slow") as vela:
        job = vela.compile(MODEL.read_bytes(), Aim())
        assert vela.compile(MODEL.read_bytes(), Aim()) == job
        assert (vela.settings.clock, vela.settings.memory_mode) == (160_000_000, "Small")
    with np.load(next(tmp_path.glob("*.npz"))) as raw:
        theirs = raw["cmd_data"].tobytes(), raw["weight_data"].tobytes(), raw["scratch_size"]
    assert (job.payload, job.weights, job.scratch) == theirs


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("=", " = ").replace("\n", "  ; note\n   "),
        lambda text: text.replace("Axi", "AXI").replace("=Sram", "=SRAM").replace("Sram_", "sram_"),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, resave):
    clean, resaved = (
        read_settings(npu_boards.options(vela_config=vendor_file(tmp_path, text), system_config="slow"))
        for text in (VENDOR, resave(VENDOR))
    )
    assert resaved.sections() == clean.sections()


@pytest.mark.parametrize(
    ("old", "new", "system", "message"),
    [
        ("", "", "Fast", "no System_Config named 'Fast'.\nGive --system-config one of: Base, Slow"),
        ("", "", None, "several System_Config sections.\nGive --system-config one of: Base, Slow"),
        ("Memory_Mode", "Memory", "Slow", r"no \[Memory_Mode.NAME\] section"),
        ("=System_Config.Base", "=System_Config.Gone", "Slow", "which is not in the file"),
        ("=System_Config.Base", "=System_Config.Slow", "Slow", "which inherits from it"),
        ("160e6", "160 MHz", "Slow", "core_clock as '160 MHz'"),
        ("=1000", "=1 KiB", "Slow", "a whole number"),
        ("=OffChipFlash", "=Mram", "Slow", "one of: Sram, Dram"),
        ("arena_mem_area=Axi0", "arena_mem_area=Axi1", "Slow", "connects to OffChipFlash"),
        ("; A vendor's", "A vendor's", "Slow", "Line 1 of"),
    ],
)
def test_a_bad_file_gets_its_cause(tmp_path, old, new, system, message):
    config = vendor_file(tmp_path, VENDOR.replace(old, new))
    with pytest.raises(InputError, match=message):
        read_settings(npu_boards.options(vela_config=config, system_config=system))


@pytest.mark.parametrize(
    ("mode", "flags"), [("Shared_Sram", 0), ("Sram_Only", 1), ("Dedicated_Sram_384KB", 2)]
)
def test_the_record_describes_the_job(mode, flags):
    with npu_boards.vela("u65-256", memory_mode=mode) as vela:
        job = vela.compile(MODEL.read_bytes(), Aim())
    record = replace(job, payload=job.payload + bytes(4)).record()
    version, payload, _, weights, size, scratch, fast, stated = np.frombuffer(record[:32], "<u4")
    assert (version, stated, bool(fast)) == (1, flags, flags == 2)
    assert (payload % 16, weights % 16, scratch % 32, fast % 32) == (0, 0, 0, 0)
    assert record[payload:].startswith(b"COP1")
    assert record[weights : weights + size] == job.weights


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (
            "import os; print('bad weights', flush=True); os._exit(9)",
            r"crashed \(exit status 9\).*bad weights",
        ),
        ("raise ValueError('out of\\nideas')", "failed with the message 'out of ideas' on CONV_2D 'layer'"),
        ("import time; time.sleep(600)", "gave no answer"),
    ],
)
def test_a_failure_of_vela_is_one_error(tmp_path, monkeypatch, capfd, code, message):
    graph = random_graphs.random_layer("CONV_2D", np.random.default_rng(0))
    graph.outputs[0].annotations["name"] = "layer"
    vela = npu_boards.vela()
    (tmp_path / "ethosu.py").write_text(code)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    if "sleep" in code:
        monkeypatch.setattr(client, "_SECONDS", 0)
    with vela, pytest.raises(UnsupportedError, match=message):
        Partition(graph, vela, Aim())
    assert capfd.readouterr() == ("", "")
