"""The signal operators' kernels give the reference's very bits, on every instruction set and in C."""

import numpy as np
import pytest
from scipy.signal import butter

from support import cores, portable
from support.signal_graphs import hard_sounds, integer_front_end
from tinykiln import ops
from tinykiln.graph import ElementType, Graph, TensorType
from tinykiln.ops import signal
from tinykiln.ops.signal import tables
from tinykiln.ops.signal.fixed import band_energies
from tinykiln.ops.stacked import execute_stacked

pytestmark = pytest.mark.slow
MICROKERNELS = [("dsp", "fpu", "helium", "umlal")]
CORES = [cpu for cpu in cores.CORES if cpu != "cortex-m3" or len(cores.seeds(1)) > 1]


class Layers:
    """Separate layers in one graph, each with inputs of its own. Some inputs are strided or misaligned."""

    def __init__(self, seed):
        self.rng, self.graph, self.sample = np.random.default_rng(seed), Graph(), []
        self.leading = ()

    def values(self, type, *shape):
        rng, shape = self.rng, (*self.leading, *shape)
        if type == "float32":
            return rng.normal(size=shape).astype(type)
        info = np.iinfo(type)
        full = rng.integers(info.min, info.max, shape, type, endpoint=True)
        scaled = full >> rng.integers(0, info.bits, (*shape[:-1], 1)).astype(type)
        mixed = full >> rng.integers(0, info.bits, shape).astype(type)
        edges = rng.choice(np.array([info.min, info.max, 0, 1], type), shape)
        return np.choose(rng.choice(4, (*shape[:-1], 1)), [full, scaled, mixed, edges])

    def given(self, values):
        form = self.rng.integers(6)
        stored = [values.T.copy(), np.concatenate([values[..., :1], values], -1), values][min(form, 2)]
        self.sample.append(stored.view(stored.dtype.name.removeprefix("u")))
        x = self.graph.add_input(TensorType(ElementType(self.sample[-1].dtype.name), stored.shape))
        x = self.graph.add(ops.Cast(ElementType(values.dtype.name)), x) if values.dtype.kind == "u" else x
        if form == 0:
            return self.graph.add(ops.Transpose(tuple(range(values.ndim))[::-1]), x)
        kept = (*map(range, values.shape[:-1]), range(1, stored.shape[-1]))
        return self.graph.add(ops.Slice(kept), x) if form == 1 else x

    def add(self, op, *operands):
        """An operand is an array, or a type and the sizes of its last axes."""
        self.leading = [(), (3,), (1, 4), (2, 3), (2, 1, 2)][self.rng.integers(5)]
        arrays = [each if isinstance(each, np.ndarray) else self.values(*each) for each in operands]
        self.graph.outputs = [*self.graph.outputs, self.graph.add(op, *map(self.given, arrays))]

    def size(self, most=40):
        return int(self.rng.integers(1, most + 1))


def transforms(layers):
    rng, types = layers.rng, ["int16", "int32", "float32"]
    sizes = [(type, 1 << int(rng.integers(2, 13))) for type in types]
    sizes.append(("float32", int(rng.choice([1, 2, 3, 15, 6, 28, 60, 126, 400]))))
    for type, length in sizes:
        layers.add(signal.Rfft(length), (type, rng.choice([length, layers.size(length)])))
    type, length = sizes[rng.integers(len(sizes))]
    layers.add(signal.Irfft(length), (type, length // 2 + 1, 2))
    for type in types:
        layers.add(signal.Power(), (type, layers.size(), 2))


def others(layers):
    rng, size = layers.rng, layers.size
    length = size()
    type = rng.choice(["int8", "int16", "float32"])
    layers.add(signal.Frame(length, size()), (type, length + size(90)))
    for type in ("int16", "float32"):
        layers.add(signal.OverlapAdd(size(length)), (type, size(4), length))
    for type, most in (("int16", 4096), ("int16", 32767), ("int32", 4096), ("int32", 32767)):
        weights = rng.integers(-most * (most > 4096), most + 1, size(70)).astype(np.int16)
        layers.add(signal.ApplyWindow(weights, 12 if most == 4096 else size(17) - 1), (type, len(weights)))
    for microfrontend in (False, True):
        layers.add(signal.Headroom(microfrontend), ("int16", size(70)))
    layers.add(signal.ShiftLeft(), ("int16", size(70)), ("int32", 1))
    for type, shift in (("float32", 0), ("uint32", 0), (rng.choice(["uint32", "uint64"]), size(17) - 1)):
        bins, edges = np.arange(size()), np.sort(rng.integers(0, 40, (2, size(9), 1)), axis=0)
        weights = ((edges[0] <= bins) & (bins < edges[1])) * rng.integers(0, 32768, len(bins))
        weights = weights.astype(np.float32 if type == "float32" else np.int16)
        layers.add(signal.FilterBank(weights, shift), (type, len(bins)))
    sections = butter(size(5), 0.3, output="sos").astype(np.float32)
    layers.add(signal.Biquads(sections), ("float32", size()), ("float32", 2 * len(sections)))
    roots = rng.integers(0, 2**32, 150, np.uint64) >> rng.integers(0, 32, 150).astype(np.uint64)
    near = np.stack([roots * roots - 1, roots * roots, roots * roots + roots, roots * roots + roots + 1])
    layers.add(
        signal.IntegerSqrt(), np.append(near, np.array([0, 1, 2, 3, 2**32 - 1, 2**32, 2**64 - 1], np.uint64))
    )
    ties = (roots >> np.uint64(7) << np.uint64(7)) << np.uint64(30)
    layers.add(ops.Cast(ElementType.FLOAT32), np.concatenate([ties, ties + 1, *near]))
    layers.add(signal.IntegerSqrt(), ("uint64", 9), ("int32", 1))
    bands, factors = size(), [tuple(map(int, rng.integers(0, 2**14, 2))) for _ in range(2)]
    noise = signal.NoiseEstimate(*factors, size(12), clamping=bool(rng.integers(2)))
    layers.add(noise, ("uint32", size(5), bands), ("uint32", 1, bands))
    layers.add(signal.SpectralSubtraction(size(2**14), size(12)), *[("uint32", bands)] * 2)
    layers.add(signal.Pcan(tables.pcan_gains(0.95, 80, 21, size(9)), size(12)), *[("uint32", bands)] * 2)
    layers.add(signal.IntegerLog(size(5000), size(4) - 1), ("uint32", size()))


def outputs_on(cpu, graph, samples):
    library = cores.build(graph, cpu)
    results, figures = cores.run(library, samples, build_portable=portable.sanitized)
    assert figures.stack <= library.stack
    return results


@pytest.mark.parametrize("seed", cores.seeds(1))
@pytest.mark.parametrize("fill", [transforms, others])
@pytest.mark.parametrize("cpu", CORES)
def test_random_layers_are_exact(cpu, fill, seed, monkeypatch):
    layers = Layers([seed, cores.CORES.index(cpu)])
    fill(layers)
    if seed % 2 == 0:
        cores.take_any_kernel(monkeypatch, layers.rng, MICROKERNELS)
    graph, sample = layers.graph, layers.sample
    # With a float that decides an integer, the library must round every float as the reference does.
    power = graph.add(signal.Power(), layers.given(np.ones((1, 2), np.float32)))
    graph.outputs = [*graph.outputs, graph.add(ops.Cast(ElementType.INT8), power)]
    (results,) = outputs_on(cpu, graph, [sample])
    for x, got, expected in zip(graph.outputs, results, ops.execute(graph, sample), strict=True):
        np.testing.assert_array_equal(
            got, expected, f"{x.node.op.kind} of {x.node.inputs[0].type} to {x.type}"
        )


@pytest.mark.parametrize(("cpu", "microfrontend"), [("cortex-m4", True), ("cortex-m55", False)])
def test_the_integer_chain_is_exact_on_hard_sounds(cpu, microfrontend):
    graph = integer_front_end(3, 160, microfrontend)
    calls = hard_sounds(np.random.default_rng(0), 1600).reshape(-1, 1, 800)
    results = outputs_on(cpu, graph, [[x] for x in calls])
    np.testing.assert_array_equal([each[0] for each in results], execute_stacked(graph, [calls], {})[0])


def test_the_fixed_point_form_is_exact_without_an_fpu():
    graph, frames = Graph(), hard_sounds(np.random.default_rng(0), 120).reshape(1, -1, 120)
    x = graph.add_input(TensorType(ElementType.INT16, frames.shape))
    weights = tables.mel_weights(10, 128, 16000, 20, 7000) / 4096
    graph.outputs = [band_energies(x, np.hanning(120), 128, weights, power) for power in (False, True)]
    np.testing.assert_array_equal(
        outputs_on("cortex-m0plus", graph, [[frames]])[0], ops.execute(graph, [frames])
    )
