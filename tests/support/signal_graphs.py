"""TFLM's integer front end as a graph, and sounds that try it hard."""

import numpy as np

from tinykiln import ops
from tinykiln.graph import ElementType, Graph, TensorType
from tinykiln.ops import signal
from tinykiln.ops.signal import tables


def integer_front_end(frames, hop, microfrontend):
    """From the samples of so many frames to int16 [1, frames, 40]. The noise estimate is its state."""
    graph = Graph()
    x = graph.add_input(TensorType(ElementType.INT16, (1, 480 + hop * (frames - 1))), "samples")
    x = graph.add(signal.Frame(480, hop), x)
    x = graph.add(signal.ApplyWindow(tables.hann(480, microfrontend), 12), x)
    bits = graph.add(signal.Headroom(microfrontend), x)
    x = graph.add(signal.Power(), graph.add(signal.Rfft(512), graph.add(signal.ShiftLeft(), x, bits)))
    x = graph.add(signal.FilterBank(tables.mel_weights(40, 512, 16000, 125, 7500, microfrontend)), x)
    x = graph.add(signal.IntegerSqrt(), x, bits)
    before = graph.add_variable(np.zeros((1, 1, 40), np.uint32))
    noise = graph.add(signal.NoiseEstimate((409, 983), (15975, 15401)), x, before)
    graph.updates[before] = graph.add(ops.Slice((range(1), range(frames - 1, frames), range(40))), noise)
    x = graph.add(signal.SpectralSubtraction(819), x, noise)
    x = graph.add(signal.Pcan(tables.pcan_gains(0.95, 80, 21, 7), 6), x, noise)
    graph.outputs = [graph.add(signal.IntegerLog(64, 3), x, name="features")]
    return graph


def hard_sounds(rng, each=1440):
    """Noise at many levels, silence, constants, clipped tones and square waves, one after another."""
    time = np.arange(each)
    parts = [rng.normal(size=each) * level for level in (0.7, 20, 900, 12000, 60000)]
    parts += [np.full(each, level) for level in (0, -32768, 32767, 1)]
    for period in (2, 4, *rng.uniform(3, 300, 3)):
        tone = np.sin(2 * np.pi * (time + 0.5) / period)
        parts += [50000 * tone, 40000 * np.sign(tone)]
    parts.append(np.where(time % 160 == 79, -32768, rng.integers(-3, 3, each)))
    return np.clip(np.concatenate(rng.permutation(parts)), -32768, 32767).astype(np.int16)
