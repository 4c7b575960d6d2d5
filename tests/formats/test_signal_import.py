"""Signal operators as their own runtimes compute them: TFLM, LiteRT and ONNX Runtime."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from support import cores, needs, onnx_models, oracle, tflm
from support.signal_graphs import hard_sounds
from support.tflite_files import operator_code, packed
from tinykiln import ops
from tinykiln.errors import KilnError
from tinykiln.formats import onnx
from tinykiln.formats.source_check.tflite import check_against_tflite_runtimes, compare
from tinykiln.formats.tflite import parse, serialize
from tinykiln.ops.signal import tables
from tinykiln.ops.stacked import execute_stacked


class File:
    """A TFLite file. A tensor is given as its type and sizes, or as an array if it is a constant."""

    def __init__(self):
        self.main = schema.SubGraphT([], [], [], [])
        self.model = schema.ModelT(3, [], [self.main], None, [schema.BufferT()])

    def tensor(self, given):
        if isinstance(given, int):
            return given
        is_constant = isinstance(given, np.ndarray)
        type, *shape = (given.dtype.name, *given.shape) if is_constant else given
        buffer = len(self.model.buffers) * is_constant
        self.model.buffers += [schema.BufferT(list(given.tobytes()))] if is_constant else []
        name = f"t{len(self.main.tensors)}"
        self.main.tensors.append(
            schema.TensorT(shape, getattr(schema.TensorType, type.upper()), buffer, name)
        )
        return len(self.main.tensors) - 1

    def input(self, *type):
        self.main.inputs.append(self.tensor(type))
        return self.main.inputs[-1]

    def add(self, name, inputs, *outputs, **options):
        """Every result is an output."""
        is_custom = not name.isupper()
        operands = [[self.tensor(each) for each in side] for side in (inputs, outputs)]
        operator = schema.OperatorT(len(self.model.operatorCodes), *operands)
        operator.customOptions = list(flexbuffers.Dumps(options)) if is_custom else None
        self.model.operatorCodes.append(operator_code("CUSTOM", name) if is_custom else operator_code(name))
        self.main.operators.append(operator)
        self.main.outputs += operands[1]
        return operands[1][0]

    @property
    def data(self):
        return packed(self.model)


def noise_for(graph, count):
    rng = np.random.default_rng(0)
    sounds = [rng.normal(size=(count, *x.shape)) for x in graph.inputs]
    scales = {"float32": 1, "int16": 12000, "int32": 2**28}
    return [
        (sound * scales[x.element_type])
        .astype(np.float32 if x.element_type == "float32" else np.int64)
        .astype(x.element_type.dtype)
        for sound, x in zip(sounds, graph.inputs, strict=True)
    ]


def with_state():
    file = File()
    x = file.input("int16", 2, 12)
    file.add("SignalDelay", [x], ("int16", 2, 12), delay_length=17)
    for size, prefill in ((4, False), (9, True), (22, False)):
        results = ("int16", 2, 3, size), ("bool",)
        file.add("SignalFramer", [x], *results, frame_size=size, frame_step=4, prefill=prefill)
    for left, right, step in ((0, 0, 1), (2, 0, 1), (1, 2, 3)):
        contexts = {"stacker_left_context": left, "stacker_right_context": right, "stacker_step": step}
        results = ("int16", 5 * (left + right + 1)), ("bool",)
        file.add("SignalStacker", [file.input("int16", 5)], *results, num_channels=5, **contexts)
    for type, code, step in (("int16", 7, 2), ("float32", 0, 3), ("int16", 7, 7)):
        file.add(
            "SignalOverlapAdd", [file.input(type, 2, 3, 7)], (type, 2, 3 * step), T=code, frame_step=step
        )
    return file


def transforms():
    file = File()
    for type, code, length in (("int16", 7, 256), ("int16", 7, 32), ("int32", 2, 64), ("float32", 0, 40)):
        options = {"T": code, "fft_length": length}
        file.add("SignalRfft", [file.input(type, 2, length - 3)], (type, 2, length + 2), **options)
        file.add("SignalIrfft", [file.input(type, 2, length + 2)], (type, 2, length), **options)
    x = file.add("SignalWindow", [file.input("int16", 30), tables.hann(30)], ("int16", 30), shift=11)
    file.add("SignalFftAutoScale", [x], ("int16", 30), ("int32",))
    return file


@pytest.mark.slow
@pytest.mark.parametrize("made", [with_state, transforms])
def test_the_signal_library_equals_tflm(made):
    data = made().data
    graph = parse(data)
    stacks = noise_for(graph, 9)
    samples, ours = [list(each) for each in zip(*stacks, strict=True)], execute_stacked(graph, stacks, {})
    theirs = [np.stack(x) for x in zip(*tflm.run(data, samples, len(ours)), strict=True)]
    for at, (got, expected) in enumerate(zip(ours, theirs, strict=True)):
        is_flagged = at + 1 < len(ours) and theirs[at + 1].dtype == bool
        valid = theirs[at + 1] if is_flagged else slice(None)
        assert len(expected[valid]) > 1
        cores.assert_agrees(got[valid], expected[valid], graph.outputs[at].name)
    if not graph.updates:  # the kernels' own tests cover the rest
        return
    assert check_against_tflite_runtimes(data, graph, stacks, True, {}).status == "match"
    results, _ = cores.run(cores.build(graph, "cortex-m4"), samples)
    for got, expected in zip(zip(*results, strict=True), ours, strict=True):
        cores.assert_agrees(np.stack(got), expected)


@pytest.mark.slow
def test_the_preprocessor_equals_tflm_on_hard_sounds():
    data = (needs.corpus() / "audio" / "audio_preprocessor_int8.tflite").read_bytes()
    graph, frames = parse(data), hard_sounds(np.random.default_rng(0)).reshape(-1, 1, 480)
    expected = [x for (x,) in tflm.run(data, [[x] for x in frames])]
    np.testing.assert_array_equal(execute_stacked(graph, [frames], {})[0], expected)
    check = check_against_tflite_runtimes(data, graph, [frames[:4]], True, {})
    assert (check.status, check.equals) == ("match", "TensorFlow Lite Micro")


def spectra():
    file = File()
    for shape, lengths in (((3, 1, 25), (1, 32)), ((2, 5, 20), (8, 16)), ((3, 4), (2, 4))):
        bins = (*shape[:-2], lengths[0], lengths[1] // 2 + 1)
        z = file.add("RFFT2D", [file.input("float32", *shape), np.int32(lengths)], ("complex64", *bins))
        flat = np.prod(bins[:-1]), bins[-1]
        z = file.add("RESHAPE", [z, np.int32(flat)], ("complex64", *flat))
        for name in ("COMPLEX_ABS", "REAL", "IMAG"):
            file.add(name, [z], ("float32", *flat))
    x = file.input("float32", 1000, 2)
    for squared in (False, True):
        options = {"window_size": 200, "stride": 160, "magnitude_squared": squared}
        powers = file.add("AudioSpectrogram", [x], ("float32", 2, 6, 129), **options)
    options = {"lower_frequency_limit": 20, "upper_frequency_limit": 4000, "filterbank_channel_count": 40}
    file.add("Mfcc", [powers, np.int32([16000])], ("float32", 2, 6, 10), dct_coefficient_count=10, **options)
    return file


def test_spectra_equal_litert_as_read_and_as_written():
    data = spectra().data
    graph = parse(data)
    stacks = noise_for(graph, 2)
    check = compare(oracle.litert(), data, graph, stacks)
    assert check.status == "match", check.detail
    sample = [x[0] for x in stacks]
    written = parse(data := serialize(graph))
    assert compare(oracle.litert(), data, written, stacks).status == "match"
    for got, expected in zip(ops.execute(written, sample), ops.execute(graph, sample), strict=True):
        cores.assert_agrees(got, expected)


def test_complex_numbers_are_moved_by_their_parts():
    file = File()
    z = file.add("RFFT2D", [file.input("float32", 3, 1, 8), np.int32([1, 8])], ("complex64", 3, 1, 5))
    z = file.add("TRANSPOSE", [z, np.int32([2, 1, 0])], ("complex64", 5, 1, 3))
    file.add("SLICE", [z, np.int32([1, 0, 1]), np.int32([3, 1, 2])], ("complex64", 3, 1, 2))
    graph = parse(file.data)
    ((x,),) = noise_for(graph, 1)
    got = ops.execute(graph, [x])[-1]
    np.testing.assert_allclose(got[..., 0] + 1j * got[..., 1], np.fft.rfft(x).T[1:4, :, 1:], atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("made", [with_state, transforms, spectra])
def test_damaged_options_are_read_or_refused(made):
    rng = np.random.default_rng(0)
    for _ in cores.seeds(25):
        file = made()
        options = rng.choice([x for x in file.main.operators if x.customOptions]).customOptions
        options[-rng.integers(1, min(len(options), 16) + 1)] = int(rng.choice([0, 255, rng.integers(256)]))
        try:
            graph = parse(file.data)
        except KilnError:
            continue
        results = ops.execute(graph, [x[0] for x in noise_for(graph, 1)])
        assert [x.shape for x in results] == [x.shape for x in graph.outputs]


ONNX_NODES = {
    "real": ("float[2,12,1]", "DFT(x)", {}),
    "one-sided, padded": ("float[2,11,3,1]", "DFT<onesided=1>(x, n)", {"n": 16}),
    "complex, cropped": ("float[2,3,9,2]", "DFT<axis=2>(x, n)", {"n": 7}),
    "inverse": ("float[2,8,2]", "DFT<inverse=1>(x)", {}),
    "inverse of real": ("float[1,6,1]", "DFT<inverse=1>(x)", {}),
    "to real": ("float[2,9,2]", "DFT<inverse=1, onesided=1>(x)", {}),
    "frames": ("float[2,100,1]", "STFT(x, hop, w)", {"hop": 12, "w": (32,)}),
    "frames of two axes": ("float[1,100]", "STFT(x, hop, w, n)", {"hop": 9, "w": (20,), "n": 20}),
    "complex frames": ("float[1,50,2]", "STFT<onesided=0>(x, hop, , n)", {"hop": 5, "n": 16}),
}


@pytest.mark.parametrize("name", ONNX_NODES)
def test_transforms_equal_onnx_runtimes_as_read_and_as_written(name):
    type, node, constants = ONNX_NODES[name]
    made = onnx_models.model(f"({type} x) => (y) {{ y = {node} }}", 17, **constants)
    graph = onnx.parse(made)
    sample = [x[0] for x in noise_for(graph, 1)]
    (expected,) = onnx_models.session(made).run(None, {"x": sample[0]})
    for each in (graph, parse(serialize(graph))):
        np.testing.assert_allclose(ops.execute(each, sample)[0], expected, atol=1e-4, strict=True)


@pytest.mark.parametrize(("length", "square"), [(32, "Mul(s, s)"), (40, "Pow(s, two)"), (25, "Mul(s, s)")])
def test_a_mel_spectrogram_keeps_its_operators_through_a_file_that_litert_runs(length, square):
    body = f"s = STFT(x, hop, w) p = {square} q = ReduceSum<keepdims=0>(p, last) y = MatMul(q, bands)"
    constants = {"hop": 10, "w": (length,), "two": 2.0, "last": [3], "bands": np.eye(length // 2 + 1, 6)}
    made = onnx_models.model(f"(float[1,105,1] x) => (y) {{ {body} }}", 17, **constants)
    graph = onnx.parse(made)
    stacks, written = noise_for(graph, 1), parse(data := serialize(graph))
    assert compare(oracle.litert(), data, written, stacks).status == "match"
    for each in (graph, written):
        kinds = [node.op.kind for node in each.layers if not isinstance(node.op, ops.Reshape | ops.Slice)]
        assert kinds == ["FRAME", "MUL", "RFFT", "POWER", "FILTER_BANK"]
        onnx_models.assert_like_runtime(made, [stacks[0][0]], each)
