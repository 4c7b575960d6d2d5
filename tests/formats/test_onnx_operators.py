"""The forms that ONNX's node cases leave out, against ONNX Runtime: older opsets, and drawn attributes."""

import numpy as np
import pytest

from support import cores
from support.onnx_models import model, saved, session
from tinykiln import ops
from tinykiln.errors import InputError
from tinykiln.formats import seeded_samples
from tinykiln.formats.onnx import parse
from tinykiln.formats.source_check import check_against_source
from tinykiln.passes import simplify


def check(shape, body, opset=19, **constants):
    made = model(f"(float{list(shape)} x) => (y) {{ {body} }}", opset, **constants)
    graph = parse(made)
    (x,) = seeded_samples(graph, 1).inputs[0]
    (expected,) = session(made).run(None, {"x": x})
    for form in (graph, simplify(graph)):
        (got,) = ops.execute(form, [x])
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype), body
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-4, err_msg=f"{body} on {shape}")
    return graph


def spelled(**attributes):
    return ", ".join(f"{key} = {value!r}".replace("'", '"') for key, value in attributes.items())


def drawn_window(rng):
    rank = int(rng.choice([1, 2, 2, 3]))

    def some(low, high, count=rank):
        return rng.integers(low, high, count, endpoint=True).tolist()

    kernel = some(1, 3)
    window = {"kernel_shape": kernel, "strides": some(1, 3)}
    if rng.random() < 0.3:
        window |= {"auto_pad": str(rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"]))}
        window["strides"] = np.minimum(window["strides"], kernel).tolist()
    else:
        window |= {
            "pads": rng.integers(0, kernel * 2).tolist(),
            "dilations": some(1, int(rng.integers(1, 3))),
        }
    return some(5, 8), window


@pytest.mark.slow
@pytest.mark.parametrize("operator", ["Conv", "ConvTranspose"])
def test_convolutions(operator):
    for seed in cores.seeds(60):
        rng = np.random.default_rng(seed)
        (sizes, window), (group, depth, width) = drawn_window(rng), rng.integers(1, 4, 3).tolist()
        channels = (group * width, depth) if operator == "Conv" else (group * depth, width)
        if operator == "ConvTranspose" and "pads" in window:
            window["output_padding"] = rng.integers(0, window["strides"]).tolist()
        body = f"y = {operator}<{spelled(group=group, **window)}>(x, w, b)"
        weights = (*channels, *window["kernel_shape"])
        check((1 + seed % 2, group * depth, *sizes), body, w=weights, b=(group * width,))


@pytest.mark.slow
@pytest.mark.parametrize("operator", ["MaxPool", "AveragePool"])
def test_pools(operator):
    for seed in cores.seeds(80):
        sizes, window = drawn_window(np.random.default_rng(seed))
        window["ceil_mode"] = seed % 2 if "pads" in window else 0
        disputed = window["ceil_mode"] and max(window["dilations"]) > 1  # See docs/dev/checks.md.
        if operator == "AveragePool" and not disputed:
            window["count_include_pad"] = seed // 2 % 2
        check((1, 2, *sizes), f"y = {operator}<{spelled(**window)}>(x)", 22)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("transform", ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"])
def test_resizes(mode, transform):
    body = f'y = Resize<{spelled(mode=mode, coordinate_transformation_mode=transform)}>(x, "", "", sizes)'
    for sizes in ([8, 10], [3, 9], [4, 2], [13, 1]):
        graph = check((1, 2, 4, 5), body, sizes=[1, 2, *sizes])
        assert (
            mode != "linear"
            or sizes[1] == 1
            or any(node.op.kind == "RESIZE_BILINEAR" for node in graph.layers)
        )


@pytest.mark.parametrize(
    ("opset", "body", "constants"),
    [
        (7, 'y = Upsample<scales = [1.0, 1.0, 2.0, 3.0], mode = "linear">(x)', {}),
        (7, "y = BatchNormalization<spatial = 1>(x, s, s, s, v)", {"s": (4,), "v": [1.0, 2, 3, 4]}),
        (7, "y, mask = Dropout<ratio = 0.3>(x)", {}),
        (9, "y = Slice<starts = [1, -9], ends = [99, -1], axes = [3, 1]>(x)", {}),
        (9, "y = Clip<min = -0.5, max = 0.25>(x)", {}),
        (9, "y = Clip<max = 0.25>(x)", {}),
        (9, "y = Pad<pads = [0, 1, -1, 2, 0, 0, 1, 0], value = 2.5>(x)", {}),
        (9, "a, y = Split<axis = 1, split = [1, 3]>(x)", {}),
        (10, "y = Resize(x, s)", {"s": [1.0, 1, 2, 1.5]}),
        (11, "y = Softmax(x)", {}),
        (11, "y = LogSoftmax<axis = -2>(x)", {}),
        (11, "a = Unsqueeze<axes = [-1, 1]>(x) y = Squeeze(a)", {}),
        (11, "y = ReduceMean<axes = [-1, 1], keepdims = 0>(x)", {}),
        (13, "a = Unsqueeze(x, i) y = ReduceL2<axes = [2, 4]>(a)", {"i": [2]}),
        (13, "y = Slice(x, a, b, i, s)", {"a": [-99, 9], "b": [-99, 0], "i": [1, 3], "s": [-1, -2]}),
        (13, "y = Gather<axis = 3>(x, i)", {"i": [[4, 0, 2], [2, -1, 1]]}),
        (13, "y = MatMul(x, w)", {"w": (1, 1, 1, 5, 2)}),
        (13, "y = MatMul(w, x)", {"w": (3,)}),
        (13, "y = Expand(x, s)", {"s": [2, 3, 1, 1, 1]}),
        (13, "a = Reshape(x, s) y = InstanceNormalization(a, g, g)", {"s": [0, 2, -1], "g": (2,)}),
        (13, "a = Reshape(x, s) y = InstanceNormalization(a, g, g)", {"s": [0, 3, -1], "g": (3,)}),
        (13, "y = ScatterND(x, i, u)", {"i": [[0, 1, 1], [0, 1, 2], [0, 2, 1], [0, 2, 2]], "u": (4, 5)}),
        (13, "y = ScatterND(x, i, u)", {"i": [[0, 3, -1], [0, 0, 0], [0, 2, 1]], "u": (3, 5)}),
        (13, "a = Shape(x) b = Cast<to = 1>(a) c = Atan(b) d = ReduceSum(c) y = Mul(x, d)", {}),
        (
            13,
            "y = If<then_branch = t () => (a) {a = Neg(x)}, else_branch = e () => (b) {b = Abs(x)}>(c)",
            {"c": False},
        ),
        (13, 'y = Einsum<equation = "bhqd,bhkd->bhqk">(x, x)', {}),
        (13, 'y = Einsum<equation = "...d,de,ef">(x, w, v)', {"w": (5, 2), "v": (2, 3)}),
        (13, 'y = Einsum<equation = "abcd,ccb->da">(x, w)', {"w": (3, 3, 4)}),
        (21, "y = GroupNormalization<num_groups = 2>(x, g, g)", {"g": (4,)}),
    ],
)
def test_forms(opset, body, constants):
    check((1, 4, 3, 5), body, opset, **constants)


@pytest.mark.parametrize(
    "body",
    [
        "k = Constant<value = int64[1] {2}>() y, at = TopK<largest = 8>(x, k)",
        "y = ReduceMax<keepdims = -1>(x)",
        "y = ArgMax<select_last_index = 2>(x)",
        "y = Attention<is_causal = 2, q_num_heads = 1, kv_num_heads = 1>(x, x, x)",
    ],
)
def test_a_switch_that_is_neither_on_nor_off_is_refused(body):
    with pytest.raises(InputError, match="must be 0 or 1"):
        check((1, 3, 4), body, 23)


@pytest.mark.parametrize("type", ["int32", "int64"])
def test_an_integer_to_a_negative_power_is_cut_toward_zero(type):
    made = model(f"({type}[6,1] x, {type}[7] n) => (y) {{ y = Pow(x, n) }}")
    sample, graph = (
        [np.array([[-3], [-2], [-1], [1], [2], [9]], type), np.arange(-3, 4, dtype=type)],
        parse(made),
    )
    (expected,) = session(made).run(None, dict(zip("xn", sample, strict=True)))
    np.testing.assert_array_equal(ops.execute(graph, sample)[0], expected)
    cores.assert_exact(graph, cores.build(graph, "cortex-m4"), [sample, [sample[0] * 0, sample[1]]])


@pytest.mark.parametrize(
    "text",
    [
        "(int64[64] x, int64[64] n) => (y) { y = Pow(x, n) }",
        "(int32[64] x, int32[64] n) => (y) { y = Pow(x, n) }",
        "(float[64] x, float[64] n) => (y) { large = Pow(x, n) y = Cast<to = 6>(large) }",
    ],
)
def test_integers_that_overflow_are_not_blamed_on_the_import(text, tmp_path):
    graph, rng = parse(made := model(text)), np.random.default_rng(0)
    samples = [rng.choice([-2, 0, 1, 2, 64], (2, 64)).astype(x.element_type.dtype) for x in graph.inputs]
    assert check_against_source(saved(made, tmp_path), graph, samples).status == "match"
    graph.layers[0].op = ops.Maximum()
    assert check_against_source(saved(made, tmp_path), graph, samples).status == "differs"


@pytest.mark.parametrize(
    ("operator", "padding"),
    [("AveragePool", "SAME_UPPER"), ("AveragePool", "SAME_LOWER"), ("MaxPool", "SAME_UPPER")],
)
def test_a_dilated_pool_that_the_runtime_pads_wrongly_is_held_to_the_standard(operator, padding, tmp_path):
    """With SAME_LOWER, ONNX's own evaluator gets a MaxPool wrong too."""
    window = spelled(auto_pad=padding, dilations=[2], kernel_shape=[3], strides=[2])
    graph = parse(made := model(f"(float[1,2,7] x) => (y) {{ y = {operator}<{window}>(x) }}"))
    samples = seeded_samples(graph, 2).inputs
    assert session(made).run(None, {"x": samples[0][0]})[0].shape != graph.outputs[0].shape == (1, 2, 4)
    assert check_against_source(saved(made, tmp_path), graph, samples).status == "match"


def test_a_norm_of_another_order_is_refused():
    with pytest.raises(InputError, match="p must be 1 or 2"):
        check((2, 3), "y = LpNormalization<p = 3>(x)")


@pytest.mark.parametrize("centred", [0, 1])
def test_suppression_takes_boxes_of_negative_size_as_the_runtime_does(centred):
    body = f"y = NonMaxSuppression<center_point_box = {centred}>(boxes, scores, most, overlap)"
    constants = {"most": np.int64([30]), "overlap": np.float32([0.05])}
    made = model(f"(float[1,30,4] boxes, float[1,1,30] scores) => (y) {{ {body} }}", **constants)
    graph, rng = parse(made), np.random.default_rng(0)
    sample = [rng.standard_normal(x.shape, np.float32) for x in graph.inputs]
    (expected,) = session(made).run(None, {"boxes": sample[0], "scores": sample[1]})
    (got,) = ops.execute(graph, sample)
    assert len(expected) < 30
    np.testing.assert_array_equal(got[got[:, 2] >= 0], expected)
    cores.assert_exact(graph, cores.build(graph, "cortex-m4"), [sample])
