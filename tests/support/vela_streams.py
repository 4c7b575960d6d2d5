"""Vela's own output for a model file, run on the functional model of the NPU with nothing else of ours."""

import contextlib
import io
import struct
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tinykiln.device.emulators.ethos_u import BusError, EthosU
from tinykiln.targets.ethos_u.target import find_npu

STATUS, CMD, RESET, QBASE, QREAD, QSIZE, PROT, CONFIG = 4, 8, 0xC, 0x10, 0x18, 0x20, 0x24, 0x28
REGIONCFG, BASEP = 0x3C, 0x80
BUS_FAULT, PARSE_FAULT, END, WEIGHT_FAULT = 1 << 2, 1 << 4, 1 << 5, 1 << 7
FAULTS = BUS_FAULT | PARSE_FAULT | WEIGHT_FAULT
REGIONS = [0x1000_0000, 0x2000_0000, 0x3000_0000]
COMMANDS = 0x4000_0000


@dataclass
class Compiled:
    npu: str
    config: int
    stream: bytes
    constants: bytes
    scratch_sizes: list
    inputs: list
    """The offset of each in the scratch."""
    outputs: list


def run_vela(model, npu="ethos-u55-128", memory_mode="Shared_Sram", flags=()):
    """None if an operator stays on the CPU. Vela can end its process, so this belongs in a child."""
    from ethosu.vela import tensor, vela, weight_compressor

    # The legacy core would otherwise take these over from the model before.
    tensor.TensorAddressMap.address_map.clear()
    weight_compressor.CompressedWeightCache.cache.clear()
    system = find_npu(npu).system_config
    settings = f"--accelerator-config {npu} --system-config {system} --memory-mode {memory_mode}".split()
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()) as log:
        (path := Path(folder, "m.tflite")).write_bytes(model)
        status = vela.main([str(path), "--output-dir", folder, "--config", "Arm/vela.ini", *settings, *flags])
        assert status == 0, log.getvalue()
        result = schema.ModelT.InitFromPackedBuf(Path(folder, "m_vela.tflite").read_bytes())
    main = result.subgraphs[0]
    if [result.operatorCodes[x.opcodeIndex].customCode for x in main.operators or []] != [b"ethos-u"]:
        return None
    payload, constants, *scratches = (main.tensors[n] for n in main.operators[0].inputs[:4])
    payload, constants = (
        bytes(result.buffers[x.buffer].data) if x.shape[0] else b"" for x in (payload, constants)
    )
    (plan,) = (x.buffer for x in result.metadata if x.name == b"OfflineMemoryAllocation")
    offsets = result.buffers[plan].data.view("<i4")[3:]
    return Compiled(
        npu,
        struct.unpack_from("<I", payload, 8)[0],
        payload[32:],
        constants,
        [int(x.shape[0]) for x in scratches],
        offsets[main.inputs].tolist(),
        offsets[main.outputs].tolist(),
    )


@contextlib.contextmanager
def child():
    """Gives a function that calls `run_vela` in one other process, for each tuple of arguments."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        yield lambda jobs: [future.result() for future in [pool.submit(run_vela, *job) for job in jobs]]


class Ram:
    """Blocks by address. Only the scratch regions can be written."""

    def __init__(self, blocks):
        self.blocks = {address: bytearray(data) for address, data in blocks.items()}

    def _span(self, address, size):
        for start, block in self.blocks.items():
            if start <= address and address + size <= start + len(block):
                return memoryview(block)[address - start : address - start + size]
        raise BusError

    def read(self, address, size):
        return bytes(self._span(address, size))

    def write(self, address, data):
        if not REGIONS[1] <= address < COMMANDS:
            raise BusError
        self._span(address, len(data))[:] = data


def start(compiled, inputs=()):
    """The NPU and its memory, after the stream has run. The scratch begins as noise."""
    noise = [np.random.default_rng(0).bytes(size) for size in compiled.scratch_sizes]
    ram = Ram(dict(zip([*REGIONS, COMMANDS], [compiled.constants, *noise, compiled.stream], strict=True)))
    for offset, value in zip(compiled.inputs, inputs, strict=False):
        ram.write(REGIONS[1] + offset, value.tobytes())
    npu = EthosU(compiled.npu, ram)
    for region, address in enumerate(REGIONS):
        npu.write_register(BASEP + 8 * region, address)
    npu.write_register(QBASE, COMMANDS)
    npu.write_register(QSIZE, len(compiled.stream))
    npu.write_register(CMD, 1)
    return npu, ram


def infer(compiled, inputs, like):
    """The outputs, with the types and shapes of `like`."""
    npu, ram = start(compiled, inputs)
    assert npu.fault is None, npu.fault
    assert npu.read_register(CONFIG) == compiled.config
    return [
        np.frombuffer(ram.read(REGIONS[1] + offset, x.nbytes), x.dtype).reshape(x.shape)
        for offset, x in zip(compiled.outputs, like, strict=True)
    ]
