"""The library's float functions over the whole range, and the corners of integers and conversions."""

import io
import math
import re

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

from support import cores
from tinykiln import ops
from tinykiln.graph import ElementType, Graph, Quantization, TensorType
from tinykiln.ops.elementwise import BOOL, NUMBERS

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("cpu", ["cortex-m0plus", "cortex-m4", "cortex-m55"])]
COUNT = 512
SPECIAL = np.float32([0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 0.5, -0.5, 2, -2, 3, -3, 1e-40, 3e38, -2.5])
UNITS_IN_THE_LAST_PLACE = {
    **dict.fromkeys([ops.Sqrt(), ops.Floor(), ops.Ceil(), ops.Round(), ops.Sign(), ops.FloorMod()], 0),
    **dict.fromkeys([ops.Maximum(), ops.Minimum(), ops.Less(), ops.NotEqual(), ops.Equal()], 0),
    **dict.fromkeys([ops.Exp(), ops.Log(), ops.Rsqrt()], 2),
    **dict.fromkeys([ops.Sin(), ops.Cos(), ops.Tanh(), ops.Erf(), ops.Logistic(), ops.Elu()], 4),
    ops.Pow(): 8,
}


def pairs_of_floats(rng):
    def bit_patterns():
        values = rng.integers(0, 2**32, COUNT, np.uint32).view(np.float32)
        return np.where(np.isnan(values), np.float32(np.nan), values)

    yield [np.resize(each, COUNT) for each in np.meshgrid(SPECIAL, SPECIAL)]
    yield [bit_patterns(), bit_patterns()]
    yield [np.float32(np.arange(COUNT) * math.pi / 2), rng.uniform(-13, 13, COUNT).astype(np.float32)]
    for reach, other in ((1, 100), (2, 200), (5, 5), (100, 20)):
        yield [rng.uniform(-each, each, COUNT).astype(np.float32) for each in (reach, other)]


def results(graph, cpu, samples):
    """For each output: its operator, and all that the core and the executor gave."""
    got, _ = cores.run(cores.build(graph, cpu), samples)
    expected = [ops.execute(graph, sample) for sample in samples]
    for position, output in enumerate(graph.outputs):
        yield output.node.op, *(np.concatenate([each[position] for each in side]) for side in (got, expected))


def two_inputs(type):
    graph = Graph()
    return graph, [graph.add_input(TensorType(type, (COUNT,))) for _ in range(2)]


def test_functions_are_within_a_few_units(cpu):
    graph, inputs = two_inputs(ElementType.FLOAT32)
    graph.outputs = [graph.add(op, *inputs[: op.arity]) for op in UNITS_IN_THE_LAST_PLACE]
    samples, least_normal = list(pairs_of_floats(np.random.default_rng(0))), np.finfo(np.float32).tiny
    for op, got, expected in results(graph, cpu, samples):
        if UNITS_IN_THE_LAST_PLACE[op] == 0:
            np.testing.assert_array_equal(got, expected, err_msg=op.kind)
            continue
        finite = np.isfinite(expected)
        np.testing.assert_array_equal(got[~finite], expected[~finite], err_msg=op.kind)
        flushed = (cpu == "cortex-m55") & (abs(expected) < least_normal) & (got == 0)
        got, expected = got[finite & ~flushed], expected[finite & ~flushed]
        units = abs(got.astype(np.float64) - expected) / np.spacing(abs(expected))
        assert units.max() <= UNITS_IN_THE_LAST_PLACE[op], (op.kind, expected[units.argmax()])


def test_no_function_comes_from_a_math_library(cpu):
    graph, inputs = two_inputs(ElementType.FLOAT32)
    graph.outputs = [graph.add(op, *inputs[: op.arity]) for op in (*UNITS_IN_THE_LAST_PLACE, ops.Gelu())]
    graph.outputs.append(graph.add(ops.Cast(ElementType.INT64), inputs[0]))
    archive = cores.build(graph, cpu).archive
    table = ELFFile(io.BytesIO(archive[archive.index(b"\x7fELF") :])).get_section_by_name(".symtab")
    needed = {symbol.name for symbol in table.iter_symbols() if symbol["st_shndx"] == "SHN_UNDEF"} - {""}
    assert [name for name in needed if not re.match(r"mem|__aeabi_(?!d|\w+2d)", name)] == []


def test_conversions_of_any_float_are_exact(cpu):
    graph, (x, _) = two_inputs(ElementType.FLOAT32)
    graph.outputs = [graph.add(ops.Cast(type), x) for type in (*NUMBERS, *BOOL) if type is not x.element_type]
    for type, scale in ((ElementType.INT8, 0.1), (ElementType.UINT8, 0.25), (ElementType.INT16, 0.003)):
        for half_to_even in (False, True):
            quantization = Quantization.per_tensor(scale, 7 * (type.size == 1))
            graph.outputs.append(
                graph.add(ops.Quantize(half_to_even), x, element_type=type, quantization=quantization)
            )
    samples = list(pairs_of_floats(np.random.default_rng(1)))
    for scale in (0.1, 0.25, 0.003):
        halves = np.float32((np.arange(COUNT) - 255.5) * np.float32(scale))
        samples += [[np.nextafter(halves, halves * np.float32(toward))] * 2 for toward in (0, 1, 2)]
    for op, got, expected in results(graph, cpu, samples):
        np.testing.assert_array_equal(got, expected, err_msg=str(op))


@pytest.mark.parametrize("type", [ElementType.INT8, ElementType.UINT8, ElementType.INT32, ElementType.INT64])
def test_plain_integers_wrap_and_divide_by_zero(cpu, type):
    graph, inputs = two_inputs(type)
    kinds = (
        ops.Add,
        ops.Sub,
        ops.Mul,
        ops.Div,
        ops.FloorDiv,
        ops.FloorMod,
        ops.Abs,
        ops.Neg,
        ops.Sign,
        ops.Less,
    )
    graph.outputs = [graph.add(kind(), *inputs[: kind.arity]) for kind in kinds]
    corners = np.array([*type.limits, 0, 1, -1, 2, -7, 100]).astype(type.dtype)
    drawn = np.random.default_rng(2).integers(*type.limits, (2, COUNT), type.dtype)
    samples = [[np.resize(each, COUNT) for each in np.meshgrid(corners, corners)], list(drawn)]
    for op, got, expected in results(graph, cpu, samples):
        np.testing.assert_array_equal(got, expected, err_msg=op.kind)
