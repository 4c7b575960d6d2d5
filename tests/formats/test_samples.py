import contextlib
import tracemalloc

import numpy as np
import pytest

from support import sample_models
from tinykiln import ops
from tinykiln.errors import InputError
from tinykiln.formats import limits, load_samples, open_samples, seeded_samples
from tinykiln.graph import ElementType, Graph, Quantization, TensorType

STORED = np.arange(-12, 12, dtype=np.int8).reshape(4, 1, 2, 3, 1)
REAL = (STORED - 3) * 0.5
LABELS = np.array([5, 0, 2, 2])


def model(*names):
    graph = Graph()
    for name in names or ["image"]:
        graph.add_input(TensorType(ElementType.INT8, STORED.shape[1:], Quantization.per_tensor(0.5, 3)), name)
    scores = sample_models.edges(1, 6)
    graph.outputs = [scores.add(ops.Softmax(), scores.inputs[0])]
    return graph


@pytest.fixture
def load(tmp_path):
    def save_and_load(graph=None, **arrays):
        np.savez(tmp_path / "mine.npz", **arrays)
        return load_samples(tmp_path / "mine.npz", graph or model())

    return save_and_load


@pytest.mark.parametrize("shape", [(4, 1, 2, 3, 1), (4, 2, 3, 1), (4, 2, 3), (4, 1, 1, 2, 3)])
@pytest.mark.parametrize("x", [STORED, REAL, REAL.astype(">f4"), REAL.astype(np.float16)])
def test_every_form_gives_the_same_samples(load, x, shape):
    samples = load(x=np.asfortranarray(x.reshape(shape)))
    np.testing.assert_array_equal(samples.inputs[0], STORED, strict=True)
    assert samples.labels is None


def test_one_sample_needs_no_sample_axis(tmp_path):
    np.save(tmp_path / "one.npy", REAL[0].squeeze())
    np.testing.assert_array_equal(load_samples(tmp_path / "one.npy", model()).inputs[0], STORED[:1])


def test_real_values_round_away_from_zero_and_saturate(load):
    x = np.array([[0.25, -0.25, 0.74], [1e300, -1e300, 0]])
    assert load(x=x).inputs[0].ravel().tolist() == [4, 2, 4, 127, -128, 3]


def test_other_integers_are_real_values(load):
    assert (load(x=np.full((2, 3), 10, np.uint8)).inputs[0] == 23).all()


@pytest.mark.parametrize(
    "y", [LABELS, LABELS[:, None], LABELS * 1.0, np.eye(6)[LABELS], np.eye(6, dtype=bool)[LABELS]]
)
def test_every_form_gives_the_same_labels(load, y):
    np.testing.assert_array_equal(load(x=REAL, y=y).labels, LABELS, strict=True)


@pytest.mark.parametrize("names", [("serving_default_b:0", "serving_default_a:0"), ("b", "a"), ("x0", "x1")])
def test_several_inputs_go_by_name(load, names):
    graph = model("serving_default_b:0", "serving_default_a:0")
    samples = load(graph, **{names[1]: -STORED, names[0]: STORED})
    np.testing.assert_array_equal(samples.inputs, [STORED, -STORED])


def test_inputs_need_equally_many_samples(load):
    with pytest.raises(InputError, match="'a' has 4, 'b' has 3"):
        load(model("a", "b"), a=REAL, b=REAL[:3])


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": np.where(STORED == 1, np.nan, REAL)}, "sample 2 holds NaN"),
        ({"x": REAL[:0]}, "no samples"),
        ({"x": REAL.reshape(4, 3, 2)}, r"\[4, 3, 2\].*int8\[1,2,3,1\]"),
        ({"x": REAL.astype(str)}, "not real numbers"),
        ({"x": REAL.astype(object)}, "pickled"),
        ({"train": REAL, "test": REAL}, "'train', 'test'.* needs 'x'"),
        ({}, "needs 'x'"),
        ({"x": REAL, "y": LABELS[:3]}, "for 4 samples"),
        ({"x": REAL, "y": LABELS + 1}, "sample 0: the label '6'"),
        ({"x": REAL, "y": [0, 0.5, 1, 1]}, "sample 1: the label '0.5'"),
        ({"x": REAL, "y": np.zeros((4, 6))}, "label of sample 0"),
        ({"x": REAL, "y": list("abcd")}, "4 classes .* the model has 6"),
    ],
)
def test_a_fault_names_the_file_and_the_cause(load, arrays, cause):
    with pytest.raises(InputError, match=f"mine.npz[:,] .*{cause}"):
        load(**arrays)


@pytest.mark.slow
@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_a_damaged_file_gives_only_input_errors(tmp_path, save):
    path = tmp_path / "data"
    with path.open("wb") as file:
        save(file, REAL)
    data = path.read_bytes()
    for position in range(len(data)):
        path.write_bytes(data[:position])
        with pytest.raises(InputError):
            load_samples(path, model())
        path.write_bytes(data[:position] + bytes([data[position] ^ 0x55]) + data[position + 1 :])
        with contextlib.suppress(InputError):
            load_samples(path, model())


def test_a_header_or_a_label_that_cannot_be_is_refused(tmp_path):
    (tmp_path / "a.npy").write_bytes(b"\x93NUMPY\x02\x00\xff\xff\xff\xff{}")
    np.savez(tmp_path / "b.npz", x=REAL, y=np.full(len(REAL), 2**31, "<u4").view("<U1"))
    tracemalloc.start()
    try:
        for name in ("a.npy", "b.npz"):
            with pytest.raises(InputError, match="not an intact"):
                load_samples(tmp_path / name, model())
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()


def test_the_limit_counts_unpacked_bytes(tmp_path, monkeypatch):
    np.savez_compressed(tmp_path / "zeros.npz", x=np.zeros((10_000, 2, 3)))
    monkeypatch.setattr(limits, "SAMPLE_BYTES", 100_000)
    with pytest.raises(InputError, match="limit of 100,000"):
        load_samples(tmp_path / "zeros.npz", model())


def test_seeded_samples_repeat_and_cover_the_range():
    a, b = seeded_samples(model("a", "b"), 500).inputs
    assert (a.shape, a.dtype, a.min(), a.max()) == ((500, 1, 2, 3, 1), np.int8, -128, 127)
    assert (a != b).any()
    np.testing.assert_array_equal(seeded_samples(model("a", "b"), 3).inputs, [a[:3], b[:3]])
    assert (seeded_samples(model(), 3, seed=1).inputs[0] != a[:3]).any()


@pytest.mark.parametrize("count", [0, -1, 10**12])
def test_an_absurd_count_is_refused(count):
    with pytest.raises(InputError):
        seeded_samples(model(), count)


@pytest.mark.parametrize("channels_first", [False, True])
@pytest.mark.parametrize("shape", [(5, 3), (4, 5, 3), (3, 3, 3)])
def test_channels_are_moved_and_normalised_in_either_order(tmp_path, shape, channels_first):
    last = np.random.default_rng(0).integers(0, 99, (2, *shape)).astype(np.float32)
    expected = (last - [1, 2, 3]) / [1, 2, 4]
    expected = np.moveaxis(expected, -1, 1) if channels_first else expected
    graph = sample_models.edges(1, *expected.shape[1:], channels_first=channels_first)
    for order, x in (("last", last), ("first", np.moveaxis(last, -1, 1))):
        for form, shape_tells in ((x, len(set(shape)) > 1), (x.reshape(2, -1), False)):
            np.save(tmp_path / "x.npy", form)
            told = None if shape_tells else order
            samples = sample_models.load(
                tmp_path / "x.npy", graph, mean="1,2,3", std=[1, 2, 4], channels=told
            )
            np.testing.assert_array_equal(samples.inputs[0][:, 0], expected)


def test_numbered_subfolders_are_class_numbers(tmp_path):
    for name, x in (("10/a.npy", REAL[2:]), ("2/a.NPY", REAL[0]), ("03/a.npy", REAL[1].squeeze())):
        (tmp_path / name).parent.mkdir()
        with (tmp_path / name).open("wb") as file:
            np.save(file, x)
    samples = load_samples(tmp_path, sample_models.edges(*REAL.shape[1:], classes=11))
    np.testing.assert_array_equal(samples.inputs[0], REAL)
    assert samples.labels.tolist() == [2, 3, 10, 10]


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"mean": "1,2,3,4"}, "for 4 channels"),
        ({"mean": "1,2", "std": "1,2,3"}, "--mean has 2 numbers"),
        ({"mean": "nan"}, "--mean cannot"),
        ({"std": "1,0"}, "--std cannot"),
        ({"hop": 0}, "--hop cannot"),
        ({"labels": "a,b,a"}, "'a' twice"),
        ({"labels": "a,b,c,d"}, "names 4 classes"),
        ({"labels": "gone.txt"}, "gone.txt"),
    ],
)
def test_bad_options_are_refused_by_name(tmp_path, keywords, cause):
    np.save(tmp_path / "x.npy", REAL)
    with pytest.raises(InputError, match=cause):
        sample_models.load(tmp_path / "x.npy", model(), **keywords)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "save", "count"),
    [("x.npy", np.save, 200), ("x.npz", np.savez_compressed, 200), ("x.csv", np.savetxt, 15)],
)
def test_memory_stays_flat_at_ten_times_the_samples(tmp_path, name, save, count):
    peaks = []
    for rows in (count, 10 * count):
        save(tmp_path / name, np.random.default_rng(0).integers(0, 9, (rows, 900)).astype(np.float32))
        samples = open_samples(tmp_path / name, sample_models.edges(1, 900))
        tracemalloc.start()
        assert sum(1 for _ in samples) == len(samples) == rows
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]
