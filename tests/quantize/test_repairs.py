"""Models that plain int8 would ruin, quantized with default flags and run on tflite-runtime."""

import numpy as np
import pytest

import tinykiln
from support import float_graphs as draw
from support.example import SAMPLES, run_json
from support.onnx_cases import Case, noise
from support.quantizing import CALIBRATION, FLOAT_MODEL
from tinykiln import ops
from tinykiln.formats import SampleOptions, load_model
from tinykiln.formats.opened_model import open_model
from tinykiln.formats.tflite import serialize
from tinykiln.formats.tflite.preprocessing import with_remembered
from tinykiln.graph import Graph
from tinykiln.quantize.repair.logits import are_logits

TRUNK = "(float[1,3,6,6] x) => (y) { c = Conv(x, w)  t = Relu(c)  b = Conv(t, wb)  s = Conv(t, ws)  "
JOINED = "p = Sigmoid(s)  box = Mul(b, size)  j = Concat<axis=1>(box, p)  "
DETECTORS = {
    "joined": JOINED + "y = Identity(j) }",
    "flattened": JOINED + "r = Transpose<perm=[0,2,3,1]>(j)  y = Flatten(r) }",
    "clipped": JOINED + "y = Min(j, size) }",
    "flattened and rectified": JOINED + "r = Transpose<perm=[0,2,3,1]>(j)  f = Flatten(r)  y = Relu(f) }",
    "flattened magnitudes": JOINED + "r = Transpose<perm=[0,2,3,1]>(j)  f = Flatten(r)  y = Abs(f) }",
    "scaled last": "j = Concat<axis=1>(b, s)  p = Sigmoid(j)  y = Mul(p, sizes) }",
    "one layer": "j = Conv(t, both)  y = Mul(j, sizes) }",
}


def detector(folder, layout, size, **keywords):
    shapes = {"w": (8, 3, 3, 3), "wb": (4, 8, 1, 1), "ws": (2, 8, 1, 1), "both": (6, 8, 1, 1)}
    sizes = np.reshape([size] * 4 + [1.0] * 2, (6, 1, 1))
    text = TRUNK + DETECTORS[layout]
    return Case(folder, text, noise(30, 3, 6, 6), **shapes, size=np.array(size), sizes=sizes, **keywords)


@pytest.mark.sampled
@pytest.mark.parametrize(("size", "as_tflite"), [(20.0, False), (640.0, True)])
@pytest.mark.parametrize("layout", DETECTORS)
def test_scores_survive_beside_boxes(tmp_path, layout, size, as_tflite):
    case = detector(tmp_path, layout, size, as_tflite=as_tflite)
    result = case.quantize()
    assert (result.failures, "'y'" in result.repairs[0], case.edges()[0]) == ((), True, "int8")
    wanted, got = case.run(case.x)
    by_channel = np.abs(wanted - got).reshape(30, 16, 6).swapaxes(1, 2) if "flattened" in layout else None
    errors = np.abs(wanted - got).reshape(30, 6, 16) if by_channel is None else by_channel
    assert errors[:, 4:].mean() < 0.015
    assert errors[:, :4].mean() < 0.015 * size


@pytest.mark.parametrize("last", ["Identity", "Relu"])
def test_scores_survive_beside_boxes_from_one_dense_layer(tmp_path, last):
    text = f"(float[1,12] x) => (y) {{ t = MatMul(x, w)  h = Relu(t)  d = Gemm(h, v, b)  y = {last}(d) }}"
    is_box = np.arange(30) % 6 < 4
    v, b = noise(32, 30) * np.where(is_box, 25, 0.025), np.where(is_box, 300, 0.5)
    case = Case(tmp_path, text, noise(60, 12), w=(12, 32), v=v, b=b)
    assert case.quantize().passed
    assert np.abs(np.subtract(*case.run(case.x)))[..., ~is_box].mean() < 0.005


MEAN, SPREAD = np.array([101325, 22, 0.5, 0.02]), np.array([800, 6, 0.15, 0.005])
HEAD = "h = Relu(t)  l = MatMul(h, v)  y = Softmax(l) }"
NORMALISERS = {
    "sub, div": "c = Sub(x, mean)  n = Div(c, spread)  t = MatMul(n, w)  ",
    "mul, add": "c = Mul(x, gain)  n = Add(c, shift)  t = MatMul(n, w)  ",
    "batch norm": "n = BatchNormalization<epsilon=0.0>(x, ones, zeros, mean, variance)  t = MatMul(n, w)  ",
    "clipped": "c = Sub(x, mean)  d = Div(c, spread)  n = Tanh(d)  t = MatMul(n, w)  ",
    "folded": "t = Gemm(x, folded, bias)  ",
}


def sensors(folder, normaliser, **keywords):
    w = noise(4, 16, seed=2)
    constants = {"mean": MEAN, "spread": SPREAD, "gain": 1 / SPREAD, "shift": -MEAN / SPREAD, "w": w}
    constants |= {"ones": np.ones(4), "zeros": np.zeros(4), "variance": SPREAD**2, "v": (16, 3)}
    constants |= {"folded": w / SPREAD[:, None], "bias": -MEAN / SPREAD @ w}
    text = f"(float[1,4] x) => (y) {{ {NORMALISERS[normaliser]}{HEAD}"
    return Case(folder, text, noise(150, 4) * SPREAD + MEAN, **constants, **keywords)


@pytest.mark.sampled
@pytest.mark.parametrize("as_tflite", [False, True])
@pytest.mark.parametrize("normaliser", NORMALISERS)
def test_raw_inputs_are_normalised_first(tmp_path, normaliser, as_tflite):
    case = sensors(tmp_path, normaliser, as_tflite=as_tflite)
    assert (case.quantize().failures, case.edges()) == ((), ["float32", "int8"])
    weighted = [node for node in load_model(case.saved).layers if isinstance(node.op, ops.Linear)]
    assert {node.output.element_type.value for node in weighted} == {"int8"}
    wanted, got = case.run(noise(200, 4, seed=3) * SPREAD + MEAN)
    assert np.mean(wanted.argmax(-1) == got.argmax(-1)) >= 0.96


@pytest.mark.slow
@pytest.mark.parametrize("pad", [0, 1])
def test_raw_channels_of_a_window_are_normalised_first(tmp_path, pad):
    text = f"""(float[1,4,10] x) => (y) {{ c = Sub(x, mean)  n = Div(c, spread)
        f = Conv<pads=[{pad},{pad}]>(n, k)  t = Flatten(f)  {HEAD}"""
    mean, spread = MEAN[:, None], SPREAD[:, None]
    constants = {"mean": mean, "spread": spread, "k": (4, 4, 3), "v": (32 + 8 * pad, 3)}
    case = Case(tmp_path, text, noise(100, 4, 10) * spread + mean, **constants)
    assert (len(case.quantize().repairs), case.edges()) == (1, ["float32", "int8"])
    assert np.abs(np.subtract(*case.run(case.x))).mean() < 0.01


MEASURES = {
    "mean square": "d = Sub(x, r)  s = Mul(d, d)  y = ReduceMean(s) }",
    "mean magnitude": "d = Sub(x, r)  s = Abs(d)  y = ReduceMean(s) }",
    "norm": "d = Sub(r, x)  y = ReduceL2(d) }",
    "worst square": "d = Sub(x, r)  s = Pow(d, two)  y = ReduceMax(s) }",
    "each square": "d = Sub(x, r)  y = Mul(d, d) }",
    "residual layer": "d = MatMul(x, residual)  y = ReduceSumSquare(d) }",
    "squashed": "d = Sub(x, r)  s = ReduceSumSquare(d)  y = Tanh(s) }",
    "summed by weights": "d = Sub(x, r)  s = Mul(d, d)  y = MatMul(s, sum) }",
    "quadratic form": "d = Sub(x, r)  t = MatMul(d, residual)  s = Mul(t, d)  y = ReduceSum(s) }",
    "regression": "h = Relu(x)  y = MatMul(h, sum) }",
    "probability": "h = Abs(x)  t = Gemm(h, slope, low)  y = Sigmoid(t) }",
}


def anomaly_model(folder, head, **keywords):
    basis = np.linalg.qr(noise(16, 3))[0]
    constants = {"e": basis, "f": basis.T, "two": np.array(2.0), "sum": np.ones((16, 1))}
    constants |= {"slope": np.full((16, 1), 0.3), "low": np.array([-5.0])}
    text = f"(float[1,16] x) => (y) {{ z = MatMul(x, e)  r = MatMul(z, f)  {MEASURES[head]}"
    normal = noise(100, 3, seed=2) @ basis.T + 0.03 * noise(100, 16, seed=3)
    return Case(folder, text, normal, residual=np.eye(16) - basis @ basis.T, **constants, **keywords)


@pytest.mark.sampled
@pytest.mark.parametrize(("size", "as_tflite"), [(0.3, True), (1.0, False)])
@pytest.mark.parametrize("head", MEASURES)
def test_anomalies_keep_their_scores(tmp_path, head, size, as_tflite):
    case = anomaly_model(tmp_path, head, as_tflite=as_tflite)
    anomalies = case.x[:20] + size * noise(20, 16, seed=4)
    np.savez(tmp_path / "data.npz", x=anomalies)
    result = case.quantize(data=tmp_path / "data.npz")
    assert (result.failures, "from saturating" in result.repairs[0]) == ((), True)
    wanted, got = (each.reshape(20, -1).sum(axis=1) for each in case.run(anomalies))
    np.testing.assert_allclose(got, wanted, 0.1, 0.002)


def test_regression_targets_of_unlike_sizes_each_survive(tmp_path):
    text = "(float[1,6] x) => (y) { t = MatMul(x, w)  h = Relu(t)  y = Gemm(h, v, mean) }"
    case = Case(tmp_path, text, noise(80, 6), w=(6, 16), v=noise(16, 4) / 4 * SPREAD, mean=MEAN)
    assert case.quantize().passed
    for factor in (1, 5):
        wanted, got = case.run(case.x * factor)
        assert ((wanted - got).std(axis=0) < 0.05 * wanted.std(axis=0)).all()


@pytest.mark.sampled
@pytest.mark.parametrize(
    "v", [(16, 2), (16, 3), (16, 8), noise(16, 3) * 30, noise(16, 24).cumsum(axis=1) / 8], ids=range(5)
)
def test_regression_targets_of_like_size_survive(tmp_path, v):
    text = "(float[1,6] x) => (y) { t = MatMul(x, w)  h = Relu(t)  y = MatMul(h, v) }"
    case = Case(tmp_path, text, noise(80, 6), w=(6, 16), v=v)
    assert case.quantize().passed
    wanted, got = case.run(case.x * 6)
    assert (wanted - got).std() < 0.05 * wanted.std()


def test_one_hot_columns_do_not_make_readings_bounded(tmp_path):
    text = "(float[1,6] x) => (y) { t = MatMul(x, w)  h = Relu(t)  y = MatMul(h, v) }"
    readings, flags = 0.1 * noise(80, 4), np.eye(2)[np.arange(80) % 2]
    case = Case(tmp_path, text, np.c_[0.5 + readings, flags], w=(6, 16), v=(16, 1))
    assert case.quantize().passed
    wanted, got = case.run(np.c_[0.5 + 20 * readings, flags])
    assert (wanted - got).std() < 0.05 * wanted.std()


@pytest.mark.parametrize("outputs", [1, 2, 3, 6])
def test_trained_logits_stay_int8_without_labels(tmp_path, outputs):
    """The weights are the best that there are for normal clusters about the origin."""
    classes = max(2, outputs)
    centres = 1.2 * noise(classes, 12, seed=5)
    centres -= centres.mean(axis=0)
    w, b = centres.T, -np.square(centres).sum(axis=1) / 2
    w, b = (w[:, 1:] - w[:, :1], b[1:] - b[:1]) if outputs == 1 else (w, b)
    x = centres[np.arange(200) % classes] + noise(200, 12)
    case = Case(tmp_path, "(float[1,12] x) => (y) { y = Gemm(x, w, b) }", x, w=w, b=b)
    assert (case.quantize().repairs, case.edges()) == ((), ["int8", "int8"])


@pytest.mark.parametrize("draw", ["normal", "laplace", "uniform"])
def test_independent_targets_are_not_taken_for_logits(draw):
    rng = np.random.default_rng(0)
    shapes = [(count, size) for count in (30, 200) for size in (1, 2, 3, 8)] * 10
    drawn = (getattr(rng, draw)(size=shape) for shape in shapes)
    assert sum(are_logits(4 * (each - each.mean()) / each.std()) for each in drawn) <= 2


def test_doubtful_logits_stay_int8_with_labels_or_when_chosen(tmp_path):
    case = Case(tmp_path, "(float[1,6] x) => (y) { y = MatMul(x, w) }", noise(60, 6), w=np.eye(6)[:, :3])
    assert "--accuracy-output" in case.quantize().repairs[0]
    assert (case.quantize(accuracy_output="y").repairs, case.edges()) == ((), ["int8", "int8"])
    np.savez(case.samples, x=case.x, y=case.x[:, :3].argmax(axis=1))
    assert (case.quantize().repairs, case.edges()) == ((), ["int8", "int8"])


def test_an_output_that_is_named_as_a_regression_gets_room(tmp_path):
    text = "(float[1,6] x) => (forecast) { t = MatMul(x, w)  h = Relu(t)  forecast = MatMul(h, v) }"
    case = Case(tmp_path, text, noise(80, 6), w=(6, 16), v=(16, 3))
    assert case.quantize().passed
    wanted, got = case.run(case.x * 6)
    assert (wanted - got).std() < 0.05 * wanted.std()


@pytest.mark.parametrize("factor", [255, 1 / 255])
def test_data_in_other_units_is_not_taken_for_anomalies(tmp_path, factor):
    case = anomaly_model(tmp_path, "mean square")
    np.savez(tmp_path / "data.npz", x=case.x * factor)
    assert "scaled alike" in case.quantize(data=tmp_path / "data.npz").failures[0]


def test_a_rare_loud_class_is_no_outlier(tmp_path):
    text = "(float[1,6] x) => (y) { t = MatMul(x, w)  y = Softmax(t) }"
    case, labels = Case(tmp_path, text, noise(60, 6), w=(6, 2)), np.arange(60) < 4
    np.savez(case.samples, x=np.where(labels[:, None], 40, case.x), y=labels.astype(int))
    assert not any("outlier" in each for each in case.quantize().repairs)


def test_the_saved_model_remembers_its_preprocessing(tmp_path):
    with np.load(SAMPLES) as file:
        np.savez(path := tmp_path / "raw.npz", x=file["x"][:30] * 255, y=file["y"][:30])
    for std in (510, 255):  # the second must not get the first one's file from the cache
        tinykiln.quantize_model(FLOAT_MODEL, calibration=path, std=std, output=tmp_path / "q.tflite")
    assert with_remembered(SampleOptions(), open_model(tmp_path / "q.tflite").plain).std == (255,)


def test_a_lone_logit_with_labels_stays_int8(tmp_path):
    case = Case(tmp_path, "(float[1,6] x) => (y) { y = MatMul(x, w) }", noise(60, 6), w=np.ones((6, 1)))
    np.savez(case.samples, x=case.x, y=(case.x.sum(axis=1) > 0).astype(int))
    assert (case.quantize().repairs, case.edges()) == ((), ["int8", "int8"])


def test_a_curve_that_is_calibrated_over_its_whole_domain_stays_int8(tmp_path):
    text = "(float[1,1] x) => (y) { t = MatMul(x, w)  h = Tanh(t)  y = MatMul(h, v) }"
    case = Case(tmp_path, text, np.linspace(-2, 2, 50)[:, None], w=(1, 8), v=(8, 1))
    assert (case.quantize().repairs, case.edges()) == ((), ["int8", "int8"])


def planted(folder):
    rng = np.random.default_rng(0)
    (folder / "m.tflite").write_bytes(serialize(draw.with_an_outlier(rng)))
    np.savez(folder / "x.npz", x=np.float32(noise(150, 16)))
    return folder / "m.tflite", folder / "x.npz"


def test_only_the_layers_at_fault_are_widened(tmp_path):
    model, samples = planted(tmp_path)
    result = tinykiln.quantize_model(model, calibration=samples)
    wide = {layer.name for layer in result.layers if layer.precision != "int8"}
    assert (result.agreement > 0.96, "'planted'" in result.repairs[0]) == (True, True)
    assert wide.isdisjoint({"input0", "first", "scores", "classes"})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "flags", "cause"),
    [
        (lambda folder: detector(folder, "joined", 640.0), ["--io", "int8"], "the part of output 'y'"),
        (lambda folder: sensors(folder, "sub, div"), ["--io", "uint8"], "Input 'x'"),
        (lambda folder: anomaly_model(folder, "norm"), ["--io", "int8"], "saturates"),
        (planted, ["--activations", "int8"], "more than 8 bits"),
    ],
)
def test_a_forbidden_repair_fails_unless_the_floor_is_lowered(tmp_path, capfd, make, flags, cause):
    made, saved = make(tmp_path), tmp_path / "q.tflite"
    model, samples = (made.path, made.samples) if isinstance(made, Case) else made
    command = "quantize", model, "--calibration", samples, "-o", saved, *flags
    status, result = run_json(capfd, *command)
    assert (status, saved.exists()) == (1, False)
    assert all(words in result["failures"][0] for words in (cause, f"Leave out {flags[0]}", "--min-fidelity"))
    status, result = run_json(capfd, *command, "--min-fidelity", 0)
    assert (status, saved.exists(), result["repairs"]) == (0, True, [])


@pytest.mark.slow
@pytest.mark.parametrize("spoilt", [{7: 9999}, {0: -40, 50: 300, 51: 1e30}, {3: 6, 4: 30, 5: 150, 6: 700}])
def test_outliers_are_left_out_and_named(tmp_path, spoilt):
    x = np.load(CALIBRATION)["x"].copy()
    for index, value in spoilt.items():
        x[index].flat[20] = value
    np.savez(path := tmp_path / "x.npz", x=x)
    result = tinykiln.quantize_model(FLOAT_MODEL, calibration=path, data=SAMPLES)
    assert (result.passed, result.accuracy > 0.96, len(result.repairs)) == (True, True, 1)
    assert all(f"sample {index} " in result.repairs[0] for index, value in spoilt.items() if abs(value) > 8)
    assert tinykiln.quantize_model(FLOAT_MODEL, calibration=path).passed


def test_an_outlier_in_a_small_channel_is_found(tmp_path):
    case = sensors(tmp_path, "sub, div")
    case.x[9, 3] = 50
    np.savez(case.samples, x=case.x)
    result = case.quantize()
    assert ("sample 9 " in result.repairs[0], result.agreement > 0.96) == (True, True)


@pytest.mark.parametrize(
    ("change", "words"),
    [(np.zeros_like, "constant"), (lambda x: x[[0] * 30], "the same"), (lambda x: x + np.inf, "infinity")],
)
def test_calibration_data_that_shows_no_ranges_is_refused(tmp_path, change, words):
    np.savez(path := tmp_path / "x.npz", x=change(np.load(CALIBRATION)["x"]))
    with pytest.raises(tinykiln.InputError, match=words):
        tinykiln.quantize_model(FLOAT_MODEL, calibration=path)


def test_nan_weights_are_refused(tmp_path):
    graph, weights = Graph(), np.full((2, 4), np.nan)
    operands = draw.float_input(graph, (1, 4)), draw.constant(graph, weights), draw.constant(graph, [0, 0])
    graph.outputs = [graph.add(ops.FullyConnected(), *operands)]
    (tmp_path / "m.tflite").write_bytes(serialize(graph))
    np.savez(tmp_path / "x.npz", x=noise(30, 4))
    with pytest.raises(tinykiln.InputError, match="NaN"):
        tinykiln.quantize_model(tmp_path / "m.tflite", calibration=tmp_path / "x.npz")


@pytest.mark.slow
@pytest.mark.parametrize("factor", [255, 1 / 255])
def test_data_that_is_scaled_otherwise_fails(tmp_path, factor):
    np.savez(path := tmp_path / "x.npz", x=np.load(CALIBRATION)["x"] * factor)
    result = tinykiln.quantize_model(FLOAT_MODEL, calibration=path, data=SAMPLES)
    assert (result.passed, "scaled alike" in result.failures[0]) == (False, True)


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("layers", "stays_float"),
    [
        ("b = HardSigmoid(a)", False),
        ("b = Div(a, two)", False),
        ("b = Neg(a)", False),
        ("b = Exp(a)", False),
        ("b = LayerNormalization(a, ones)", False),
        ("b = Sin(a)", True),
        ("e = Cos(a)  b = Transpose(e)", True),
    ],
)
def test_functions_of_a_byte_get_no_warning_and_common_ones_are_saved_in_int8(tmp_path, layers, stays_float):
    text = f"(float[1,8] x) => (logits) {{ a = Tanh(x)  {layers}  c = Mul(a, b)  logits = MatMul(c, w) }}"
    case = Case(tmp_path, text, noise(40, 8), w=(8, 8), two=np.array(3.0), ones=np.ones(8))
    assert case.quantize().warnings == ()
    assert any(not node.output.quantization for node in load_model(case.saved).layers) == stays_float
    wanted, got = case.run(case.x)
    assert (wanted - got).std() < 0.03 * wanted.std()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("low", [-np.inf, -3.4e38])
def test_a_mask_takes_no_more_blame_than_its_rounding(tmp_path, low):
    text = "(float[1,4,4] x) => (y) { a = MatMul(x, w)  m = Add(a, mask)  p = Softmax(m)  y = MatMul(p, x) }"

    def blame(value):
        case = Case(tmp_path, text, noise(30, 4, 4), w=(4, 4), mask=np.triu(np.full((4, 4), value), 1))
        return max(layer.share for layer in case.quantize().layers if layer.operator == "ADD")

    assert blame(low) == pytest.approx(blame(-30.0), abs=0.03)


def test_a_model_that_only_moves_data_is_quantized_under_its_own_names(tmp_path):
    case = Case(tmp_path, "(float[1,2,3] x) => (y) { t = Transpose(x)  y = Identity(t) }", noise(30, 2, 3))
    assert ([each.name for each in case.quantize().outputs], case.edges()) == (["y"], ["int8", "int8"])


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        lambda folder: detector(folder, "flattened", 640.0),
        lambda folder: sensors(folder, "batch norm"),
        lambda folder: anomaly_model(folder, "mean square"),
    ],
)
def test_a_repaired_model_deploys(tmp_path, make):
    case = make(tmp_path)
    result = tinykiln.deploy(case.path, calibration=case.samples, data=case.samples, samples=10)
    assert (result.failures, result.source_check, len(result.quantization.repairs)) == ((), "match", 1)


def test_near_ties_that_change_places_are_no_loss(tmp_path):
    text = """(float[1, 16] x) => (float[1, 12] picked) {
        scores = MatMul(x, w)
        _, places = TopK(scores, k)
        values = MatMul(x, v)
        picked = GatherElements<axis=1>(values, places)
    }"""
    case = Case(tmp_path, text, noise(64, 16), w=(16, 300), v=(16, 300), k=[12])
    result = case.quantize(accuracy_output="picked")
    assert (result.verdict, result.repairs) == ("pass", ())
    assert result.fidelity > 0.95
